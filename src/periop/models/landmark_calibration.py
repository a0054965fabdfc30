"""Calibration and alert thresholds by elapsed time, for operations that are under way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from periop.core.configuration import FrozenModel
from periop.core.logistic import expit
from periop.core.parameters import ThresholdSettings
from periop.features.extraction import Progress
from periop.models.calibration import Calibration, fit_calibration
from periop.models.thresholds import Threshold, get_threshold, select_thresholds

# The number of strata is the square root of the rarer class's row count over this, so that both
# the width of a stratum and its sampling error shrink as the cohort grows.
_STRATUM_ROW_SCALE = 50
_MIN_STRATUM_CLASS_COUNT = 15


class LandmarkCalibration(FrozenModel):
    """A calibration at each of `minutes`, interpolated between them and constant beyond."""

    minutes: tuple[float, ...]
    calibrations: tuple[Calibration, ...]

    def compute_log_odds(self, raw_log_odds: np.ndarray, minutes: np.ndarray) -> np.ndarray:
        """Return the calibrated log odds for `raw_log_odds` at the elapsed `minutes`."""
        log_odds = np.zeros(len(minutes))
        for calibration, indicator in zip(
            self.calibrations, np.eye(len(self.minutes)), strict=True
        ):
            weights = np.interp(minutes, self.minutes, indicator)
            log_odds += weights * calibration.compute_log_odds(raw_log_odds)
        return log_odds


class LandmarkThresholds(FrozenModel):
    """The threshold of each rule for operations that are under way at `minute`."""

    minute: float
    thresholds: tuple[Threshold, ...]


@dataclass(frozen=True)
class AlertRule:
    """The rule `name`, with the thresholds for a finished operation and by elapsed time."""

    name: str
    final_thresholds: tuple[Threshold, ...]
    landmark_thresholds: tuple[LandmarkThresholds, ...]

    @property
    def threshold_by_minute(self) -> dict[float, float]:
        """The rule's threshold at each minute of `landmark_thresholds`."""
        return {
            landmark.minute: get_threshold(landmark.thresholds, self.name).threshold
            for landmark in self.landmark_thresholds
        }

    def flag_alerts(self, risk: np.ndarray, progress: Progress | None) -> np.ndarray:
        """Return whether each `risk` alerts, interpolating the thresholds at its `progress`."""
        return risk >= self.compute_thresholds(progress)

    def compute_thresholds(self, progress: Progress | None) -> np.ndarray:
        """Return the threshold for each row of `progress`, or the final one if that is None."""
        final_threshold = get_threshold(self.final_thresholds, self.name).threshold
        if progress is None:
            return np.array([final_threshold])
        schedule = self.threshold_by_minute
        interpolated = np.interp(progress.minutes, list(schedule), list(schedule.values()))
        return np.where(progress.is_finished, final_threshold, interpolated)


@dataclass(frozen=True)
class LandmarkFit:
    """A `LandmarkCalibration`, with the held-out landmark rows on which it was fitted."""

    calibration: LandmarkCalibration
    stratum_indices: np.ndarray  # into `calibration.minutes`
    outcome: np.ndarray
    risk: np.ndarray

    def select_thresholds(self, settings: ThresholdSettings) -> tuple[LandmarkThresholds, ...]:
        """Apply the rules in `settings` to each stratum of elapsed time."""
        return tuple(
            LandmarkThresholds(
                minute=minute,
                thresholds=select_thresholds(self.outcome[rows], self.risk[rows], settings),
            )
            for index, minute in enumerate(self.calibration.minutes)
            for rows in [self.stratum_indices == index]
        )


def fit_landmark_calibration(
    outcome: np.ndarray,
    raw_log_odds: np.ndarray,
    minutes: np.ndarray,
    fit_stratum: Callable[[np.ndarray, np.ndarray], Calibration],
) -> LandmarkFit:
    """Calibrate each stratum of elapsed time, and place the result at its events' mean minute.

    Args:
        outcome: 0 or 1 for each landmark row of an operation that is under way.
        raw_log_odds: The model's held-out score of each row.
        minutes: The elapsed time of each row.
        fit_stratum: Fits a calibration to outcomes and raw log odds.
    """
    stratum_indices = _assign_strata(outcome, minutes)
    strata = [stratum_indices == index for index in range(stratum_indices.max(initial=0) + 1)]
    calibration = LandmarkCalibration(
        calibrations=tuple(fit_stratum(outcome[rows], raw_log_odds[rows]) for rows in strata),
        minutes=tuple(
            float(minutes[rows & (outcome == 1)].mean(dtype=np.float64)) for rows in strata
        ),
    )
    log_odds = calibration.compute_log_odds(raw_log_odds, minutes)
    return LandmarkFit(calibration, stratum_indices, outcome, expit(log_odds))


def refit_landmark_calibration(
    parent: LandmarkCalibration,
    outcome: np.ndarray,
    raw_log_odds: np.ndarray,
    minutes: np.ndarray,
    *,
    fit_slope: bool,
) -> tuple[LandmarkCalibration, LandmarkFit]:
    """Recalibrate `parent` by elapsed time on another population.

    Args:
        parent: The calibration to adjust, whose minutes are kept.
        outcome: 0 or 1 for each landmark row of an operation that is under way.
        raw_log_odds: The model's score of each row.
        minutes: The elapsed time of each row.
        fit_slope: If false, only the intercepts change.

    Returns:
        The adjusted calibration, and a fit with its risks, from which to select thresholds.
    """
    parent_log_odds = parent.compute_log_odds(raw_log_odds, minutes)
    fit_stratum = partial(fit_calibration, fit_slope=fit_slope)
    fit = fit_landmark_calibration(outcome, parent_log_odds, minutes, fit_stratum)
    intercepts, slopes = (
        np.interp(parent.minutes, fit.calibration.minutes, values)
        for values in zip(
            *((c.intercept, c.slope) for c in fit.calibration.calibrations), strict=True
        )
    )
    calibrations = map(Calibration.apply_adjustment, parent.calibrations, intercepts, slopes)
    adjusted = LandmarkCalibration(minutes=parent.minutes, calibrations=tuple(calibrations))
    return adjusted, replace(fit, risk=expit(adjusted.compute_log_odds(raw_log_odds, minutes)))


def _assign_strata(outcome: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Divide the rows by `minutes` into strata with about equal numbers of the rarer class."""
    is_rarer = outcome == (2 * outcome.sum() < len(outcome))
    rarer_minutes = minutes[is_rarer]
    for count in range(round(np.sqrt(is_rarer.sum() / _STRATUM_ROW_SCALE)), 1, -1):
        edges = np.quantile(rarer_minutes, np.arange(1, count) / count, method="lower")
        indices = np.searchsorted(edges, minutes)
        class_counts = np.bincount(2 * indices + is_rarer, minlength=2 * count)
        if class_counts.min() >= _MIN_STRATUM_CLASS_COUNT:  # tied minutes unbalance the strata
            return indices
    return np.zeros(len(outcome), np.int64)
