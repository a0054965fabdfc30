"""Logistic recalibration that preserves the ranking of cases."""

import numpy as np
from pydantic import PositiveFloat

from periop.core.configuration import FrozenModel
from periop.core.errors import PeriopError
from periop.core.logistic import expit, logit

RISK_EPSILON = 1e-7
# The slope has a gamma prior with its mode at 1 and a curvature there of an SD of 0.5. That is
# about as informative as five events, and excludes a slope of zero or less.
SLOPE_PRIOR_STRENGTH = 4.0


class Calibration(FrozenModel):
    """A monotone map from a model's raw log odds to calibrated log odds."""

    intercept: float
    slope: PositiveFloat
    # Histogram calibration first adds a shift to the log odds, interpolated between the knots.
    knots: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()

    def compute_log_odds(self, raw_log_odds: np.ndarray) -> np.ndarray:
        """Return the calibrated log odds for `raw_log_odds`."""
        raw_log_odds = np.asarray(raw_log_odds, dtype=np.float64)
        shift = np.interp(raw_log_odds, self.knots, self.shifts) if self.knots else 0
        return self.intercept + self.slope * (raw_log_odds + shift)

    def compute_risk(self, raw_log_odds: np.ndarray) -> np.ndarray:
        """Return the calibrated probability for `raw_log_odds`."""
        return expit(self.compute_log_odds(raw_log_odds))

    def apply_adjustment(self, intercept: float, slope: float) -> "Calibration":
        """Return the map whose log odds are `intercept` plus `slope` times this one's."""
        changes = {"intercept": intercept + slope * self.intercept, "slope": slope * self.slope}
        return self.model_copy(update={key: float(value) for key, value in changes.items()})


def compute_clipped_log_odds(risk: np.ndarray) -> np.ndarray:
    """Return the log odds of `risk`, clipped by `RISK_EPSILON` so that 0 and 1 stay finite."""
    return logit(np.clip(np.asarray(risk, dtype=np.float64), RISK_EPSILON, 1 - RISK_EPSILON))


def fit_calibration(
    y_true: np.ndarray, log_odds: np.ndarray, *, fit_slope: bool = True
) -> Calibration:
    """Fit the posterior mode of a logistic recalibration.

    The intercept has no prior, so the mean calibrated risk equals the event rate.

    Args:
        y_true: 0 or 1 for each case.
        log_odds: The raw score of each case, which must be finite.
        fit_slope: If false, the slope is 1 and only the intercept is fitted.

    Raises:
        PeriopError: If `y_true` has only one class.
    """
    from scipy.optimize import brentq  # not needed to score

    outcome = np.asarray(y_true, dtype=np.float64)
    scores = np.asarray(log_odds, dtype=np.float64)
    if not 0 < outcome.sum() < len(outcome):
        raise PeriopError(
            "Calibration needs both events and non-events among the cases that fit it. "
            "Supply more cases, or use split.design=cross_validation."
        )
    if not np.isfinite(scores).all():
        raise ValueError("log_odds must be finite, but contains NaN or infinity.")
    event_count, event_rate = outcome.sum(), outcome.mean()
    event_score_sum = scores[outcome == 1].sum()
    # Pooling scores within 1/500 of an SD changes the fit by about 1e-6, and makes its
    # cost independent of the number of cases.
    bin_indices = np.rint((scores - scores.min()) * 500 / (scores.std() + 1e-9)).astype(np.int64)
    counts, sums = np.bincount(bin_indices), np.bincount(bin_indices, scores)
    counts, bin_means = counts[counts > 0], sums[counts > 0] / counts[counts > 0]

    def solve_intercept(slope: float) -> float:
        shifted = slope * bin_means
        low, high = logit(event_rate) - np.array([shifted.max() + 1, shifted.min() - 1])
        return brentq(
            lambda shift: np.sum(counts * expit(shifted + shift)) - event_count, low, high
        )

    def compute_gradient(slope: float) -> float:
        expected_sum = np.sum(
            counts * bin_means * expit(solve_intercept(slope) + slope * bin_means)
        )
        return float(event_score_sum - expected_sum + SLOPE_PRIOR_STRENGTH * (1 / slope - 1))

    slope = 1.0
    if fit_slope:
        # The posterior is log-concave, so its gradient changes sign once: bracket it, then solve.
        low, high = 0.5, 2.0
        while compute_gradient(low) < 0:
            low, high = low / 4, low
        while compute_gradient(high) > 0:
            low, high = high, high * 4
        slope = brentq(compute_gradient, low, high, xtol=1e-14, rtol=1e-10)
    return Calibration(intercept=solve_intercept(slope), slope=slope)
