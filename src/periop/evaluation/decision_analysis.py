"""Clinical utility of the risks: operating points, decision curves and risk tiers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from periop.core.parameters import ThresholdSettings
from periop.evaluation.bootstrap import (
    BootstrapSample,
    Estimate,
    GroupCounts,
    compute_percentile_interval,
    divide_or_nan,
)
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.performance import summarize_group
from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.results import COMMON_EVENT_RATE
from periop.models.thresholds import RISK_TIERS, compute_tier_indices, select_thresholds

DECISION_CURVE_POINT_COUNT = 60
_TN, _FN, _FP, _TP = _ALL = (0, 1, 2, 3)  # cells of GroupCounts grouped by alert


@dataclass(frozen=True)
class RuleAlerts:
    """A threshold rule, and a mask of the cases for which it raises an alert."""

    rule: str
    origin: str
    threshold: float
    is_supported: bool
    alert_mask: np.ndarray


def compute_in_sample_alerts(
    metrics: BootstrapMetrics, settings: ThresholdSettings
) -> list[RuleAlerts]:
    """Select the thresholds of `settings` on the cases of `metrics`, and apply them there.

    The list is empty unless both classes are present.
    """
    if not metrics.sample.has_min_class_size(1):
        return []
    return [
        RuleAlerts(
            selected.rule,
            "these_data",
            selected.threshold,
            selected.supported,
            metrics.risk >= selected.threshold,
        )
        for selected in select_thresholds(metrics.sample.is_event, metrics.risk, settings)
    ]


def compute_operating_point(sample: BootstrapSample, alert_mask: np.ndarray) -> dict[str, Estimate]:
    """Estimate the confusion-matrix metrics of `alert_mask` on the cases of `sample`."""
    confusion = GroupCounts(sample, alert_mask, 2)
    (tn, fn), (fp, tp) = confusion.counts
    sensitivity = confusion.estimate_proportion([_TP], [_TP, _FN])
    event_count = tp[0] + fn[0]
    marginal_product = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return {
        "accuracy": confusion.estimate_proportion([_TP, _TN], _ALL),
        "sensitivity": sensitivity,
        "specificity": confusion.estimate_proportion([_TN], [_TN, _FP]),
        "ppv": confusion.estimate_proportion([_TP], [_TP, _FP]),
        "npv": confusion.estimate_proportion([_TN], [_TN, _FN]),
        "f1": compute_percentile_interval(divide_or_nan(2 * tp, 2 * tp + fp + fn)),
        "mcc": compute_percentile_interval(
            divide_or_nan(tp * tn - fp * fn, np.sqrt(marginal_product))
        ),
        "hamming_loss": confusion.estimate_proportion([_FP, _FN], _ALL),
        "alerts_per_1000": Estimate(
            *(1000 * x for x in confusion.estimate_proportion([_TP, _FP], _ALL))
        ),
        "false_alerts_per_1000": Estimate(
            *(1000 * x for x in confusion.estimate_proportion([_FP], _ALL))
        ),
        "missed_deaths": Estimate(
            fn[0],
            np.minimum(fn[0], event_count * (1 - sensitivity.high)),
            np.maximum(fn[0], event_count * (1 - sensitivity.low)),
        ),
    }


def record_decision_analysis(
    recorder: EvaluationRecorder,
    metrics: BootstrapMetrics,
    rule_alerts: Sequence[RuleAlerts],
    settings: ThresholdSettings,
) -> None:
    """Record one model's operating points, matched sensitivities, tiers and decision curve.

    Args:
        recorder: Has the site and model keys bound.
        metrics: The model's risks and outcomes.
        rule_alerts: The alerts to evaluate in `operating_points`.
        settings: Gives the target sensitivities and the tier boundaries.
    """
    targets = settings.sensitivity_rules
    matched_alerts = [
        alerts for alerts in compute_in_sample_alerts(metrics, settings) if alerts.rule in targets
    ]
    for table, table_alerts in (
        ("operating_points", rule_alerts),
        ("matched_sensitivity", matched_alerts),
    ):
        for alerts in table_alerts:
            rule_recorder = recorder.bind_keys(
                rule=alerts.rule,
                origin=alerts.origin,
                threshold=alerts.threshold,
                supported=alerts.is_supported,
            )
            for metric, value in compute_operating_point(metrics.sample, alerts.alert_mask).items():
                rule_recorder.add_row(table, value, metric=metric)
    _record_risk_tiers(recorder, metrics, settings.tier_boundaries)
    if metrics.sample.has_min_class_size(1):
        record_decision_curve(recorder, metrics, settings.tier_boundaries)


def compute_net_benefit(metrics: BootstrapMetrics, thresholds: np.ndarray) -> np.ndarray:
    """Compute the replicates of the net benefit of `metrics` at each of the sorted `thresholds`.

    Net benefit is true positives minus false positives weighted by the threshold's odds, per case.
    """
    bin_indices = np.searchsorted(thresholds, metrics.risk, side="right")
    counts = GroupCounts(metrics.sample, bin_indices, len(thresholds) + 1).counts
    cumulative_counts = counts[::-1].cumsum(axis=0)[::-1]
    odds = (thresholds / (1 - thresholds))[:, None]
    return divide_or_nan(
        cumulative_counts[1:, 1] - odds * cumulative_counts[1:, 0], cumulative_counts[0].sum(axis=0)
    )


def record_decision_curve(
    recorder: EvaluationRecorder,
    metrics: BootstrapMetrics,
    tier_boundaries: Sequence[float],
    table_prefix: str = "",
) -> None:
    """Add the net benefit of `metrics` to the table `<table_prefix>decision_curves` of `recorder`.

    The threshold probabilities surround the event rate, and include `tier_boundaries`.
    """
    prevalence = metrics.sample.is_event.mean()
    min_threshold = min(prevalence / 5, tier_boundaries[0])
    max_threshold = min(max(4 * prevalence, 2 * tier_boundaries[1], 0.1), 0.95)
    compute_grid = np.linspace if prevalence >= COMMON_EVENT_RATE else np.geomspace
    rounded = [
        float(f"{t:.2g}")
        for t in compute_grid(min_threshold, max_threshold, DECISION_CURVE_POINT_COUNT)
    ]
    thresholds = np.union1d(rounded, tier_boundaries)
    for threshold, replicates in zip(
        thresholds, compute_net_benefit(metrics, thresholds), strict=True
    ):
        benefit, low, high = compute_percentile_interval(replicates)
        recorder.add_row(
            f"{table_prefix}decision_curves",
            threshold=threshold,
            net_benefit=benefit,
            low=low,
            high=high,
            treat_all=prevalence - (1 - prevalence) * threshold / (1 - threshold),
        )


def _record_risk_tiers(
    recorder: EvaluationRecorder, metrics: BootstrapMetrics, tier_boundaries: Sequence[float]
) -> None:
    tier_indices = compute_tier_indices(metrics.risk, tier_boundaries)
    group_counts = GroupCounts(metrics.sample, tier_indices, len(RISK_TIERS))
    bounds = [0.0, *tier_boundaries, 1.0]
    for index, name in enumerate(RISK_TIERS):
        recorder.add_row(
            "tiers",
            tier=name,
            risk_from=bounds[index],
            risk_to=bounds[index + 1],
            share=np.mean(tier_indices == index),
            **summarize_group(metrics, group_counts, tier_indices, index),
        )
