"""The logistic function and its inverse in NumPy, since scipy.special is slow to import."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@np.errstate(over="ignore")
def expit(log_odds: ArrayLike) -> Any:
    """Return the probability for each of `log_odds`."""
    return 1 / (1 + np.exp(np.negative(log_odds)))


@np.errstate(divide="ignore", invalid="ignore")
def logit(probability: ArrayLike) -> Any:
    """Return the log odds of each `probability`: infinite at 0 and 1, and NaN outside them."""
    return np.log(np.divide(probability, np.subtract(1, probability)))
