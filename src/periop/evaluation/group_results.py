"""The tables of a meta-analysis over groups or sites: `group_metrics` and `group_heterogeneity`."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy.special import ndtri

from periop.evaluation.bootstrap import TAIL_PROBABILITY, Estimate
from periop.evaluation.group_statistics import (
    POOLING_SCALES,
    GroupEstimate,
    GroupStatistics,
    PoolingScale,
    compute_group_statistics,
)
from periop.evaluation.meta_analysis import MIN_POOLED_COUNT, RandomEffectsFit, fit_random_effects
from periop.evaluation.recorder import EvaluationRecorder
from periop.features.grouping import POOLED_GROUP

GROUP_TABLE_NAMES = ("group_metrics", "group_heterogeneity")


def record_held_out_groups(recorder: EvaluationRecorder, predictions: pl.DataFrame) -> None:
    """Add to `recorder` the meta-analysis of one model's `predictions`, if they have a `group`."""
    if "group" in predictions.columns and predictions["group"].count():
        rows_by_group = predictions.sort("fold").partition_by("group", as_dict=True)
        record_meta_analysis(
            recorder,
            {group: compute_group_statistics(rows) for (group,), rows in rows_by_group.items()},
        )


def record_meta_analysis(
    recorder: EvaluationRecorder, statistics_by_group: Mapping[str, GroupStatistics]
) -> None:
    """Pool each metric of one model's `statistics_by_group`, and add the rows to `recorder`."""
    for metric, scale in POOLING_SCALES.items():
        metric_recorder = recorder.bind_keys(metric=metric)
        included = {
            group: statistics
            for group, statistics in statistics_by_group.items()
            if statistics.estimates[metric].exclusion is None
        }
        fit = _fit_estimates([s.estimates[metric] for s in included.values()], scale)
        weights = dict(zip(included, fit.weights, strict=True)) if fit else {}
        for group, statistics in statistics_by_group.items():
            estimate = statistics.estimates[metric]
            metric_recorder.add_row(
                "group_metrics",
                _compute_wald_interval(estimate, scale),
                group=group,
                exclusion=estimate.exclusion,
                cases=statistics.case_count,
                deaths=statistics.event_count,
                expected=statistics.expected_events,
                standard_error=estimate.standard_error,
                weight=weights.get(group),
            )
        pooled = list(included.values()) if fit else []
        metric_recorder.add_row(
            "group_metrics",
            _invert_estimate(fit.mean if fit else Estimate(), scale),
            group=POOLED_GROUP,
            exclusion=None if fit else "few_groups",
            cases=sum(statistics.case_count or 0 for statistics in pooled),
            deaths=sum(statistics.event_count or 0 for statistics in pooled),
            expected=sum(statistics.expected_events or 0.0 for statistics in pooled),
            standard_error=fit and fit.standard_error,
            weight=fit and 1.0,
        )
        _, low, high = _invert_estimate(fit.prediction if fit else Estimate(), scale)
        metric_recorder.add_row(
            "group_heterogeneity",
            scale=scale.name,
            groups=len(included),
            tau_squared=fit and fit.tau_squared,
            i_squared=fit and fit.i_squared,
            q=fit and fit.q_statistic,
            p_value=fit and fit.q_p_value,
            prediction_low=low,
            prediction_high=high,
        )


def _fit_estimates(estimates: list[GroupEstimate], scale: PoolingScale) -> RandomEffectsFit | None:
    if len(estimates) < MIN_POOLED_COUNT:
        return None
    values, errors = np.array([(e.value, e.standard_error) for e in estimates], np.float64).T
    return fit_random_effects(np.array([scale.transform(value) for value in values]), errors**2)


def _compute_wald_interval(estimate: GroupEstimate, scale: PoolingScale) -> Estimate:
    if estimate.value is None or estimate.standard_error is None:
        return Estimate() if estimate.value is None else Estimate(estimate.value)
    center = scale.transform(estimate.value)
    margin = -ndtri(TAIL_PROBABILITY) * estimate.standard_error
    interval = _invert_estimate(Estimate(center, center - margin, center + margin), scale)
    return interval._replace(value=estimate.value)


def _invert_estimate(estimate: Estimate, scale: PoolingScale) -> Estimate:
    return Estimate(*map(scale.invert, estimate))
