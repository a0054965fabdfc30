"""Calibration statistics: slope, intercepts, calibration errors and the smooth curve."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.special import logit

from periop.core.logistic import expit
from periop.evaluation.batched_logistic import fit_batched_logistic
from periop.evaluation.bootstrap import BootstrapSample, divide_or_nan
from periop.models.calibration import compute_clipped_log_odds

BasisFunction = Callable[[np.ndarray], np.ndarray]  # log odds -> the columns of a regression

ECE_BIN_COUNT = 10
CELL_EDGE_COUNT = 40  # of each kind: evenly spaced in log odds, and evenly spaced in rank
CURVE_POINT_COUNT = 60
MIN_EVENTS_FOR_FOUR_KNOTS = 100


class CalibrationMetrics:
    """Replicates of the calibration statistics of one set of risks.

    Point estimates are fitted to the cases. Resamples are fitted to narrow cells of risk, each
    represented by its mean, and then shifted by the difference between the case-level and the
    cell-level fit of the original sample.
    """

    def __init__(self, sample: BootstrapSample, risk: np.ndarray) -> None:
        self._sample, self._risk = sample, risk
        self._log_odds = compute_clipped_log_odds(risk)
        self._sorted_log_odds = sorted_values = np.sort(self._log_odds)
        self._log_odds_mean, self._log_odds_std = (
            sorted_values.mean(),
            max(sorted_values.std(), 1e-3),
        )
        self._linear_basis = partial(
            _build_linear_basis, mean=self._log_odds_mean, scale=self._log_odds_std
        )
        ranks = np.linspace(0, len(sorted_values) - 1, CELL_EDGE_COUNT).astype(int)
        edges = np.union1d(
            np.linspace(sorted_values[0], sorted_values[-1], CELL_EDGE_COUNT), sorted_values[ranks]
        )
        ece_bin = np.minimum((risk * ECE_BIN_COUNT).astype(int), ECE_BIN_COUNT - 1)
        # Both terms increase with the risk, so no cell spans two ECE bins.
        cell_indices = 2 * (np.searchsorted(edges, self._log_odds) + ece_bin) + sample.is_event
        case_counts = np.bincount(cell_indices)
        nonempty_cells = np.flatnonzero(case_counts)
        self._cell_counts = sample.bootstrap_statistic(
            cell_indices, len(case_counts), lambda counts: counts[nonempty_cells]
        )
        self._cell_is_event = nonempty_cells % 2 == 1
        self._cell_risk, self._cell_log_odds, self._cell_ece_bin = (
            np.bincount(cell_indices, values)[nonempty_cells] / case_counts[nonempty_cells]
            for values in (risk, self._log_odds, ece_bin)
        )

    def compute_slope_and_intercept(self) -> dict[str, np.ndarray]:
        """Compute the replicates of the jointly fitted slope and intercept, by metric name."""
        centered_intercept, scaled_slope = self._fit_coefficients(self._linear_basis)
        slope = scaled_slope / self._log_odds_std
        return {
            "calibration_slope": slope,
            "calibration_intercept": centered_intercept - slope * self._log_odds_mean,
        }

    def compute_calibration_in_the_large(self) -> np.ndarray:
        """Compute the replicates of the intercept with the slope fixed at 1."""
        return self._fit_coefficients(
            lambda log_odds: np.ones((len(log_odds), 1)), offset_slope=1.0
        )[0]

    def compute_ece(self) -> np.ndarray:
        """Compute the replicates of the expected calibration error, in equal-width bins of risk."""
        in_bin = self._cell_ece_bin == np.arange(ECE_BIN_COUNT)[:, None]
        residual_sums = (in_bin * (self._cell_is_event - self._cell_risk)) @ self._cell_counts
        return divide_or_nan(np.abs(residual_sums).sum(axis=0), self._cell_counts.sum(axis=0))

    def compute_ici(self) -> np.ndarray:
        """Compute the replicates of the mean absolute distance from the risks to the curve."""
        basis, coefficients = self._spline_fit
        errors = np.abs(expit(basis(self._cell_log_odds) @ coefficients) - self._cell_risk[:, None])
        cell_ici = divide_or_nan(
            (errors * self._cell_counts).sum(axis=0), self._cell_counts.sum(axis=0)
        )
        exact_ici = np.abs(expit(basis(self._log_odds) @ coefficients[:, 0]) - self._risk).mean()
        return np.maximum(cell_ici - cell_ici[0] + exact_ici, 0)

    def compute_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a grid of predicted risks, without the sparse tails, and observed replicates."""
        basis, coefficients = self._spline_fit
        lower = max(
            self._sorted_log_odds[len(self._sorted_log_odds) // 100],
            -self._sample.find_reportable_maximum(-self._log_odds),
        )
        upper = self._sample.find_reportable_maximum(self._log_odds)
        grid = np.linspace(lower, upper, CURVE_POINT_COUNT) if lower <= upper else np.empty(0)
        # Use observed values only: a spline is unconstrained between the levels of a coarse score.
        grid = np.unique(self._sorted_log_odds[np.searchsorted(self._sorted_log_odds, grid)])
        return expit(grid), np.maximum(expit(basis(grid) @ coefficients), 1e-12)

    @cached_property
    def _spline_fit(self) -> tuple[BasisFunction, np.ndarray]:
        """A restricted cubic spline in the log odds, or a line if no spline can be fitted."""
        has_many_events = self._sample.is_event.sum() >= MIN_EVENTS_FOR_FOUR_KNOTS
        quantiles = np.array([0.05, 0.35, 0.65, 0.95] if has_many_events else [0.1, 0.5, 0.9])
        # Use quantiles of the expected events: those of the cases would lie where events are rare.
        expected = expit(self._sorted_log_odds).cumsum()
        knots = np.unique(
            self._sorted_log_odds[np.searchsorted(expected, quantiles * expected[-1])]
        )

        if len(knots) >= 3:
            spline = partial(_build_spline_basis, linear_basis=self._linear_basis, knots=knots)
            coefficients = self._fit_coefficients(spline)
            if np.isfinite(coefficients[0, 0]):
                return spline, coefficients
        return self._linear_basis, self._fit_coefficients(self._linear_basis)

    def _fit_coefficients(self, basis: BasisFunction, offset_slope: float = 0.0) -> np.ndarray:
        """Return the replicates of the coefficients of a logistic regression on `basis`."""
        design, offset = basis(self._cell_log_odds), offset_slope * self._cell_log_odds
        is_event, column_count = self._sample.is_event, self._cell_counts.shape[1]
        undefined = np.full((design.shape[1], column_count), np.nan)
        if is_event.all() or not is_event.any():
            return undefined
        start = np.zeros(design.shape[1])
        start[0] = logit(is_event.mean()) - offset_slope * self._log_odds_mean
        cell_fit = fit_batched_logistic(
            design, self._cell_is_event, self._cell_counts[:, :1], start, offset
        )
        case_fit = fit_batched_logistic(
            basis(self._log_odds),
            is_event,
            np.ones((len(is_event), 1)),
            start if np.isnan(cell_fit).any() else cell_fit[:, 0],
            offset_slope * self._log_odds,
        )
        if np.isnan(case_fit + cell_fit).any():
            return np.hstack([case_fit, undefined[:, 1:]])
        resampled = [
            fit_batched_logistic(design, self._cell_is_event, counts, cell_fit[:, 0], offset)
            for counts in np.array_split(self._cell_counts[:, 1:], column_count // 256 + 1, axis=1)
        ]
        return np.hstack([case_fit, np.hstack(resampled) + (case_fit - cell_fit)])


def _build_linear_basis(x: np.ndarray, mean: float, scale: float) -> np.ndarray:
    return np.column_stack([np.ones(len(x)), (x - mean) / scale])


def _build_spline_basis(
    x: np.ndarray, linear_basis: BasisFunction, knots: np.ndarray
) -> np.ndarray:
    """Build the basis of a cubic spline that is linear beyond its outer knots."""
    cubes = [np.square(x - knot) * np.maximum(x - knot, 0) for knot in knots]
    scaled_cubes = [(cubes[k] - cubes[-1]) / (knots[-1] - knots[k]) for k in range(len(knots) - 1)]
    nonlinear_terms = [
        (column - scaled_cubes[-1]) / (knots[-1] - knots[0]) ** 2 for column in scaled_cubes[:-1]
    ]
    return np.column_stack([linear_basis(x), *nonlinear_terms])
