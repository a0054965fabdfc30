"""The statistics of one group or site that a meta-analysis pools.

Standard errors are analytic and clustered by patient, so they depend on no seed or row order.
"""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator
from scipy.special import expit, logit

from periop.core.configuration import FrozenModel
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.batched_logistic import fit_batched_logistic
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.rank_statistics import RankStatistics, compute_delong_variance
from periop.models.calibration import compute_clipped_log_odds

# Why an estimate is not pooled. The first three apply to every metric of a group.
Exclusion = Literal["few_patients", "few_events", "few_non_events", "no_variance", "no_convergence"]
_MIN_STANDARD_ERROR = 1e-6


class PoolingScale(NamedTuple):
    """The scale on which a metric is pooled, with the functions to it and back from it."""

    name: str
    transform: Callable[[float], float]
    invert: Callable[[float], float]


POOLING_SCALES = {
    "auroc": PoolingScale("logit", logit, expit),
    "calibration_slope": PoolingScale("identity", float, float),
    "observed_expected": PoolingScale("log", np.log, np.exp),
}


class GroupEstimate(FrozenModel):
    """A metric's `value`, with its `standard_error` on the pooling scale or else an `exclusion`."""

    value: FiniteFloat | None = None
    standard_error: Annotated[FiniteFloat, Field(ge=_MIN_STANDARD_ERROR)] | None = None
    exclusion: Exclusion | None = None

    @model_validator(mode="after")
    def _validate_exclusion(self) -> Self:
        if (self.exclusion is None) == (self.value is None or self.standard_error is None):
            raise ValueError("give either value and standard_error, or exclusion")
        return self


class GroupStatistics(FrozenModel):
    """One model's results in one group. The totals are None if the group has too few patients."""

    case_count: NonNegativeInt | None
    event_count: NonNegativeInt | None
    expected_events: FiniteFloat | None  # the sum of the risks
    estimates: dict[str, GroupEstimate]  # by metric of POOLING_SCALES

    @model_validator(mode="after")
    def _validate_estimates(self) -> Self:
        if self.estimates.keys() != POOLING_SCALES.keys():
            raise ValueError(f"estimates must have the keys {', '.join(POOLING_SCALES)}")
        for metric, estimate in self.estimates.items():
            if estimate.exclusion is None and estimate.value is not None:
                with np.errstate(all="ignore"):
                    if not np.isfinite(POOLING_SCALES[metric].transform(estimate.value)):
                        raise ValueError(f"{metric} cannot be {estimate.value}")
                if self.case_count is None or self.event_count is None:
                    raise ValueError(f"{metric} needs case_count and event_count")
        return self

    @property
    def has_estimates(self) -> bool:
        """Whether MIN_PATIENT_COUNT patients have an event, and as many a non-event."""
        return any(estimate.value is not None for estimate in self.estimates.values())


def compute_group_statistics(predictions: pl.DataFrame) -> GroupStatistics:
    """Summarize the `patient_id`, `outcome` and `risk` of one model's `predictions` in a group."""
    rows = predictions.sort("patient_id", "risk", "outcome")  # fixes the order of summation
    risk = rows["risk"].cast(pl.Float64).to_numpy()
    sample = BootstrapSample.from_outcomes(
        rows["outcome"].to_numpy(), rows["patient_id"].rle_id().to_numpy(), 0, 0
    )
    if sample.weights.patient_count < MIN_PATIENT_COUNT:
        return GroupStatistics(
            case_count=None,
            event_count=None,
            expected_events=None,
            estimates=dict.fromkeys(POOLING_SCALES, GroupEstimate(exclusion="few_patients")),
        )
    if sample.has_min_class_size(MIN_PATIENT_COUNT):
        estimates = {
            "auroc": _estimate_auroc(sample, risk),
            "calibration_slope": _estimate_slope(sample, risk),
            "observed_expected": _estimate_observed_expected(sample, risk),
        }
    else:
        has_few_events = sample.count_patients(sample.is_event) < MIN_PATIENT_COUNT
        excluded = GroupEstimate(exclusion="few_events" if has_few_events else "few_non_events")
        estimates = dict.fromkeys(POOLING_SCALES, excluded)
    return GroupStatistics(
        case_count=len(sample),
        event_count=int(sample.is_event.sum()),
        expected_events=float(risk.sum()),
        estimates=estimates,
    )


def _estimate_auroc(sample: BootstrapSample, risk: np.ndarray) -> GroupEstimate:
    """Apply the delta method to DeLong's variance, for the standard error of the logit."""
    placements = RankStatistics(sample, risk).compute_placements()
    auroc = float(placements[sample.is_event].mean())
    if auroc in (0, 1):
        return GroupEstimate(value=auroc, exclusion="no_variance")
    variance = compute_delong_variance(sample, placements)
    return _build_estimate(auroc, variance / (auroc * (1 - auroc)) ** 2)


def _estimate_slope(sample: BootstrapSample, risk: np.ndarray) -> GroupEstimate:
    """Regress the outcome on the log odds of `risk`, with the sandwich variance."""
    log_odds, y_true = compute_clipped_log_odds(risk), sample.is_event
    scale = max(log_odds.std(), 1e-3)
    design = np.column_stack([np.ones(len(risk)), (log_odds - log_odds.mean()) / scale])
    start, ones = np.array([logit(y_true.mean()), 0]), np.ones((len(risk), 1))
    coefficients = fit_batched_logistic(design, y_true, ones, start, np.zeros(len(risk)))[:, 0]
    if np.isnan(coefficients).any():
        return GroupEstimate(exclusion="no_convergence")
    fitted = expit(design @ coefficients)
    information = design.T @ (design * (fitted * (1 - fitted))[:, None])
    influence = (y_true - fitted) * (design @ np.linalg.inv(information)[1]) / scale
    return _build_estimate(coefficients[1] / scale, _compute_clustered_variance(sample, influence))


def _estimate_observed_expected(sample: BootstrapSample, risk: np.ndarray) -> GroupEstimate:
    """Linearize the logarithm of the ratio, in which both totals vary between samples."""
    observed, expected = sample.is_event.sum(), risk.sum()
    if not expected:
        return GroupEstimate(exclusion="no_variance")
    influence = sample.is_event / observed - risk / expected
    return _build_estimate(observed / expected, _compute_clustered_variance(sample, influence))


def _compute_clustered_variance(sample: BootstrapSample, influence: np.ndarray) -> float:
    """Compute the variance of an estimate from the `influence` of each case of `sample`."""
    totals = np.bincount(sample.patient_indices, influence)
    return float(totals @ totals * len(totals) / (len(totals) - 1))


def _build_estimate(value: float, variance: float) -> GroupEstimate:
    if variance <= _MIN_STANDARD_ERROR**2:
        return GroupEstimate(value=float(value), exclusion="no_variance")
    return GroupEstimate(value=float(value), standard_error=float(np.sqrt(variance)))
