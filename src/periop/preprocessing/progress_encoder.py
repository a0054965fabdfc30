"""Encoding of the elapsed time, and of whether surgery has ended, as tabular columns."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from periop.features.extraction import Progress

_KNOT_PROBABILITIES = np.linspace(0, 0.99, 12)


@dataclass(frozen=True)
class ProgressEncoder:
    """Gives the standardized rank of the elapsed time, an end indicator, and their product.

    The rank is bounded, so effects that vary with time are not extrapolated.
    """

    column_count: ClassVar[int] = 3

    knot_minutes: tuple[float, ...]
    knot_values: tuple[float, ...]

    @classmethod
    def fit(cls, progress: Progress) -> "ProgressEncoder":
        """Place knots at quantiles of the grid minutes in the `progress` of training landmarks."""
        grid_minutes = np.r_[0, progress.minutes[~progress.is_finished]]
        quantiles = np.quantile(grid_minutes, _KNOT_PROBABILITIES, method="lower")
        minutes, indices = np.unique(quantiles, return_index=True)
        values = (_KNOT_PROBABILITIES[indices] - 0.5) * np.sqrt(12)
        return cls(tuple(minutes.tolist()), tuple(values.tolist()))

    def transform(self, progress: Progress) -> np.ndarray:
        """Return `progress` as a matrix of rows × `column_count`."""
        elapsed = np.interp(progress.minutes, self.knot_minutes, self.knot_values)
        return np.column_stack([elapsed, progress.is_finished, elapsed * progress.is_finished])
