"""Overall performance tables: metrics, curves, and variability across folds."""

import numpy as np
import polars as pl

from periop.core.discrimination import compute_cumulative_counts
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.bootstrap import Estimate, GroupCounts, compute_percentile_interval
from periop.evaluation.metrics import METRIC_FUNCTIONS, BootstrapMetrics
from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.results import COMMON_EVENT_RATE

CURVE_STEP_COUNT = 150  # along each axis
EVENTS_PER_GROUP = 5
LINEAR_BIN_COUNT = 40  # of the risk histogram of a common outcome
LOG_BINS_PER_DECADE = 8  # of a rare outcome
MIN_RELATIVE_RISK = 1 / 50  # of the event rate; the first logarithmic bin includes all lower risks


def record_performance(recorder: EvaluationRecorder, metrics: BootstrapMetrics) -> None:
    """Add the sample sizes, metrics and curves of one model's `metrics` to `recorder`."""
    sample = metrics.sample
    recorder.add_row(
        "sizes",
        **sample.count_columns,
        patients=sample.weights.patient_count,
        patients_died=sample.count_patients(sample.is_event),
    )
    recorder.add_metrics("metrics", metrics.all_metrics)
    record_calibration_plot(recorder.bind_keys(scale="risk"), metrics)
    if sample.has_min_class_size(1):
        _record_roc_and_pr_curves(recorder, metrics)
        _record_risk_histogram(recorder, metrics)


def record_calibration_plot(
    recorder: EvaluationRecorder, metrics: BootstrapMetrics, table_prefix: str = ""
) -> None:
    """Add the smooth calibration curve and the calibration groups of `metrics` to `recorder`.

    The names of both tables start with `table_prefix`.
    """
    for predicted, replicates in zip(*metrics.calibration.compute_curve(), strict=True):
        observed, low, high = compute_percentile_interval(replicates)
        if np.isfinite(observed):
            recorder.add_row(
                f"{table_prefix}calibration_curve",
                predicted=predicted,
                observed=observed,
                low=low,
                high=high,
            )

    # The groups are quantiles of the cases and the expected events, weighted equally. At a low
    # event rate, nine in ten quantile groups of the cases alone would have almost no events.
    risk, sample = metrics.risk, metrics.sample
    group_count = int(np.clip(sample.is_event.sum() // EVENTS_PER_GROUP, 3, 10))
    sorted_risk = np.sort(risk)
    cumulative_weight = np.cumsum(sorted_risk + sorted_risk.mean())
    edges = sorted_risk[
        np.searchsorted(
            cumulative_weight, cumulative_weight[-1] * np.arange(1, group_count) / group_count
        )
    ]
    case_groups = np.searchsorted(edges, risk)
    group_counts = GroupCounts(sample, case_groups, group_count)
    for index in np.flatnonzero(np.bincount(case_groups)):
        recorder.add_row(
            f"{table_prefix}calibration_groups",
            **summarize_group(metrics, group_counts, case_groups, int(index)),
        )


def summarize_group(
    metrics: BootstrapMetrics, group_counts: GroupCounts, case_groups: np.ndarray, group_index: int
) -> dict[str, float]:
    """Return the size of one group, with its predicted and observed event rate.

    Both rates are NaN for a group of fewer than MIN_PATIENT_COUNT patients.

    Args:
        metrics: The risks and outcomes of all cases.
        group_counts: The counts built from `case_groups`.
        case_groups: The group index of each case.
        group_index: The group to summarize.
    """
    non_event_count, event_count = group_counts.counts[group_index, :, 0].astype(int)
    is_reportable = metrics.sample.count_patients(case_groups == group_index) >= MIN_PATIENT_COUNT
    observed, low, high = (
        group_counts.estimate_event_rate(group_index) if is_reportable else Estimate()
    )
    return {
        "cases": non_event_count + event_count,
        "deaths": event_count,
        "predicted": metrics.risk[case_groups == group_index].mean() if is_reportable else np.nan,
        "observed": observed,
        "low": low,
        "high": high,
    }


def record_fold_variability(recorder: EvaluationRecorder, predictions: pl.DataFrame) -> None:
    """Add the mean and SD of the metrics across folds and across repeats to `recorder`.

    `predictions` holds one model's rows in all repeats. Risks are never averaged.
    """
    table = predictions.select("repeat", "fold", "outcome", "risk")
    for over, keys in (("folds", ["repeat", "fold"]), ("repeats", ["repeat"])):
        if table[keys[-1]].n_unique() < 2:
            continue
        partitions = [
            (rows["outcome"].to_numpy(), rows["risk"].to_numpy())
            for rows in table.partition_by(keys)
        ]
        for metric, function in METRIC_FUNCTIONS.items():
            values = pl.Series([function(*part) for part in partitions]).drop_nans()
            summary = {"count": len(values), "mean": values.mean(), "sd": values.std()}
            recorder.add_row("spread", metric=metric, over=over, **summary)


def _record_risk_histogram(recorder: EvaluationRecorder, metrics: BootstrapMetrics) -> None:
    """Count the cases in fixed bins of risk, merged until each has enough patients."""
    sample = metrics.sample
    if (event_rate := sample.is_event.mean()) >= COMMON_EVENT_RATE:
        edges = np.arange(LINEAR_BIN_COUNT + 1) / LINEAR_BIN_COUNT
    else:
        first_step = np.floor(np.log10(event_rate * MIN_RELATIVE_RISK) * LOG_BINS_PER_DECADE)
        edges = 10 ** (np.arange(first_step, 1) / LOG_BINS_PER_DECADE)
    bin_indices = np.searchsorted(edges[1:-1], metrics.risk, side="right")
    first_index = -sample.find_reportable_maximum(-bin_indices)
    bin_indices = np.clip(bin_indices, first_index, sample.find_reportable_maximum(bin_indices))
    start_index = None
    for index in np.unique(bin_indices[np.isfinite(bin_indices)]).astype(int):
        start_index = index if start_index is None else start_index
        in_bin = (start_index <= bin_indices) & (bin_indices <= index)
        if sample.count_patients(in_bin) >= MIN_PATIENT_COUNT:
            recorder.add_row(
                "risk_histogram",
                risk_from=edges[start_index],
                risk_to=edges[index + 1],
                cases=in_bin.sum(),
                deaths=sample.is_event[in_bin].sum(),
            )
            start_index = None


def _record_roc_and_pr_curves(recorder: EvaluationRecorder, metrics: BootstrapMetrics) -> None:
    _, event_counts, non_event_counts = compute_cumulative_counts(
        metrics.sample.is_event, metrics.risk
    )
    sensitivity, false_positive_rate = (
        np.r_[0, event_counts / event_counts[-1]],
        np.r_[0, non_event_counts / non_event_counts[-1]],
    )
    # The point before each step preserves the corners, so a curve with few events is exact.
    step_indices = _find_step_indices(sensitivity)
    for index in np.unique(
        np.r_[0, step_indices - 1, step_indices, _find_step_indices(false_positive_rate)]
    ):
        recorder.add_row(
            "roc", false_positive_rate=false_positive_rate[index], sensitivity=sensitivity[index]
        )
    precision = event_counts / (event_counts + non_event_counts)
    recorder.add_row("precision_recall", recall=0.0, precision=precision[step_indices[0] - 1])
    for index in step_indices:
        recorder.add_row(
            "precision_recall", recall=sensitivity[index], precision=precision[index - 1]
        )


def _find_step_indices(cumulative_fraction: np.ndarray) -> np.ndarray:
    """Return the indices at which `cumulative_fraction` enters a new 1 / CURVE_STEP_COUNT step."""
    return np.flatnonzero(np.diff(np.floor(cumulative_fraction * CURVE_STEP_COUNT))) + 1
