"""Random-effects meta-analysis of estimates whose sampling variances are known."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, stdtrit

from periop.evaluation.bootstrap import TAIL_PROBABILITY, Estimate

MIN_POOLED_COUNT = 2
MIN_PREDICTION_COUNT = 3  # the prediction interval has count - 2 degrees of freedom
_TAU_GRID_SIZE = 200


@dataclass(frozen=True)
class RandomEffectsFit:
    """A fitted random-effects model, on the scale of its estimates.

    Attributes:
        mean: The weighted mean, with its 95% Hartung-Knapp confidence interval.
        standard_error: The Hartung-Knapp standard error of the mean.
        prediction: The mean, with the 95% prediction interval for a new group's true value. The
            limits are NaN with fewer than MIN_PREDICTION_COUNT estimates.
        weights: The fraction of the total weight that each estimate has.
        tau_squared: The between-group variance, by restricted maximum likelihood (REML).
        i_squared: `tau_squared` as a fraction of itself plus the typical sampling variance.
        q_statistic: Cochran's Q.
        q_p_value: The P value of the chi-squared test of no heterogeneity.
    """

    mean: Estimate
    standard_error: float
    prediction: Estimate
    weights: np.ndarray
    tau_squared: float
    i_squared: float
    q_statistic: float
    q_p_value: float


def fit_random_effects(estimates: np.ndarray, variances: np.ndarray) -> RandomEffectsFit:
    """Pool MIN_POOLED_COUNT or more `estimates`, whose positive sampling `variances` are known.

    The Hartung-Knapp variance factor is truncated at 1. Otherwise estimates that agree by chance
    would give a confidence interval narrower than that of the common-effect model.
    """
    count = len(estimates)
    tau_squared = _estimate_tau_squared(estimates, variances)
    weights = 1 / (variances + tau_squared)
    mean = float(np.average(estimates, weights=weights))
    variance_factor = max(1.0, weights @ (estimates - mean) ** 2 / (count - 1))
    mean_variance = variance_factor / weights.sum()

    precisions = 1 / variances
    q_statistic = precisions @ (estimates - np.average(estimates, weights=precisions)) ** 2
    typical_variance = (count - 1) / (precisions @ (1 - precisions / precisions.sum()))
    return RandomEffectsFit(
        mean=_build_t_interval(mean, mean_variance, count - 1),
        standard_error=float(np.sqrt(mean_variance)),
        prediction=_build_t_interval(mean, mean_variance + tau_squared, count - 2),
        weights=weights / weights.sum(),
        tau_squared=tau_squared,
        i_squared=float(tau_squared / (tau_squared + typical_variance)),
        q_statistic=float(q_statistic),
        q_p_value=float(chdtrc(count - 1, q_statistic)),
    )


def _build_t_interval(mean: float, variance: float, degrees_of_freedom: int) -> Estimate:
    if degrees_of_freedom < 1:
        return Estimate(mean)
    margin = float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * np.sqrt(variance))
    return Estimate(mean, mean - margin, mean + margin)


def _estimate_tau_squared(estimates: np.ndarray, variances: np.ndarray) -> float:
    """Maximize the restricted likelihood, which can have several modes, over `tau_squared >= 0`."""

    def compute_terms(tau_squared: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = 1 / np.add.outer(tau_squared, variances)
        means = (weights @ estimates / weights.sum(axis=-1))[..., None]
        return weights, weights * (estimates - means) ** 2

    def compute_score(tau_squared: float | np.ndarray) -> np.ndarray:
        weights, squared_residuals = compute_terms(tau_squared)
        leverages = weights / weights.sum(axis=-1, keepdims=True)
        return np.sum(weights * (squared_residuals + leverages - 1), axis=-1)

    def compute_deviance(tau_squared: float) -> float:
        weights, squared_residuals = compute_terms(tau_squared)
        return float(np.sum(squared_residuals - np.log(weights)) + np.log(weights.sum()))

    upper_bound = 10 * (np.ptp(estimates) ** 2 + variances.max())  # the score is negative there
    grid = np.r_[0, np.geomspace(variances.min() / 1e4, upper_bound, _TAU_GRID_SIZE)]
    is_rising = compute_score(grid) > 0
    modes = [
        brentq(compute_score, grid[index], grid[index + 1], xtol=1e-12 * grid[index + 1])
        for index in np.flatnonzero(is_rising[:-1] & ~is_rising[1:])
    ]
    return float(min([0.0, *modes], key=compute_deviance))
