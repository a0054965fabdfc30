"""Exploratory analysis of performance within subgroups."""

import numpy as np
import polars as pl

from periop.evaluation.bootstrap import BootstrapSample, Estimate, compute_percentile_interval
from periop.evaluation.decision_analysis import compute_operating_point
from periop.evaluation.metrics import METRIC_FUNCTIONS, BootstrapMetrics
from periop.evaluation.rank_statistics import DeLongResult, run_delong_test
from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.subgroup_levels import iterate_shared_levels

COMPARED_MODELS = ("prime_moe", "lstm")
SUBGROUP_METRICS = (*METRIC_FUNCTIONS, "observed_expected", "calibration_slope")


def record_subgroups(
    recorder: EvaluationRecorder,
    metrics_by_model: dict[str, BootstrapMetrics],
    alert_masks: dict[str, np.ndarray],
    subgroup_levels: dict[str, pl.Series],
    min_class_size: int,
) -> None:
    """Record each model's metrics, and the difference of COMPARED_MODELS, in every subgroup.

    Args:
        recorder: Has the site keys bound.
        metrics_by_model: Models that scored the same cases.
        alert_masks: By model, the cases for which its alert rule raises an alert. A model without
            thresholds is absent, and gets no sensitivity or count of missed events.
        subgroup_levels: By variable label, the level of each case.
        min_class_size: Minimum number of patients in each class for a level to be estimable.
    """
    full_sample = next(iter(metrics_by_model.values())).sample
    for variable, values in subgroup_levels.items():
        for level, mask in iterate_shared_levels(values, pl.Series(full_sample.patient_indices)):
            rows = np.flatnonzero(mask)
            sample = full_sample.select_cases(rows)
            is_estimable = sample.has_min_class_size(min_class_size)
            level_recorder = recorder.bind_keys(
                variable=variable, level=level, estimable=is_estimable, **sample.count_columns
            )
            level_metrics = {
                name: BootstrapMetrics(sample, metrics.risk[rows])
                for name, metrics in metrics_by_model.items()
            }
            for name, metrics in level_metrics.items():
                estimates = _compute_risk_metrics(metrics, is_estimable)
                if name in alert_masks:
                    estimates |= _compute_alert_metrics(
                        sample, alert_masks[name][rows], is_estimable
                    )
                for metric, value in estimates.items():
                    level_recorder.add_row("subgroups", value, model=name, metric=metric)
            if all(name in level_metrics for name in COMPARED_MODELS):
                test = DeLongResult(Estimate(), np.nan)
                if is_estimable:
                    first, second = (level_metrics[name].placements for name in COMPARED_MODELS)
                    test = run_delong_test(sample, first - second)
                pair_recorder = level_recorder.bind_keys(
                    model=COMPARED_MODELS[0], reference=COMPARED_MODELS[1]
                )
                pair_recorder.add_row("subgroup_differences", test.estimate, p_value=test.p_value)


def _compute_risk_metrics(metrics: BootstrapMetrics, is_estimable: bool) -> dict[str, Estimate]:
    if not is_estimable:
        return dict.fromkeys(SUBGROUP_METRICS, Estimate())
    replicates = metrics.primary_metrics | metrics.calibration.compute_slope_and_intercept()
    return {metric: compute_percentile_interval(replicates[metric]) for metric in SUBGROUP_METRICS}


def _compute_alert_metrics(
    sample: BootstrapSample, alert_mask: np.ndarray, is_estimable: bool
) -> dict[str, Estimate]:
    if not is_estimable:
        missed = Estimate(float(np.sum(sample.is_event & ~alert_mask)))
        return {"sensitivity": Estimate(), "missed_deaths": missed}
    operating_point = compute_operating_point(sample, alert_mask)
    return {metric: operating_point[metric] for metric in ("sensitivity", "missed_deaths")}
