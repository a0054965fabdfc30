"""Evaluation of the risk during surgery: by elapsed time, and as alerts per operation."""

# ruff: noqa: RUF009 (`define_table` returns a dataclass field)

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from periop.core.parameters import EvaluationSettings
from periop.core.privacy import MIN_PATIENT_COUNT, can_summarize
from periop.evaluation.bootstrap import (
    BootstrapSample,
    Estimate,
    GroupCounts,
    compute_percentile_interval,
    divide_or_nan,
)
from periop.evaluation.decision_analysis import compute_operating_point
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.performance import record_calibration_plot
from periop.evaluation.recorder import EvaluationRecorder, get_table_schemas
from periop.evaluation.results import define_table
from periop.evaluation.study_outputs import drop_imputed_asa

RISK_METRICS = ("auroc", "auprc", "brier", "calibration_slope", "observed_expected")
THRESHOLD_METRICS = ("alert_rate", "sensitivity", "ppv")
TIMING_MEASURES = {
    "first_alert_minute": pl.col("first_alert_minute"),
    "lead_minutes": pl.col("duration_minutes") - pl.col("first_alert_minute"),
    "alert_minutes": pl.col("alert_minutes"),
}
MAX_CUMULATIVE_STEP_COUNT = 48
_CUMULATIVE_STEP_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)
_COUNT_COLUMNS = "cases deaths alerted alerted_deaths"


@dataclass(frozen=True)
class LandmarkEvaluation:
    """The results of `prediction_time=during_surgery`; every table is empty for other times.

    The conventions are those of `Evaluation`. A landmark, `minute`, includes only the operations
    still under way. `deaths` counts the operations with the outcome, whichever it is. Where fewer
    than `evaluation.min_deaths` patients have the outcome, or lack it, `estimable` is false and
    the metrics that depend on that class are null.

    sizes: at each landmark, `cases` and `deaths`, and how many of each are `alerted` then.
    metrics: at each landmark, RISK_METRICS, and THRESHOLD_METRICS at the frozen threshold.
    calibration_curve, calibration_groups: as in `Evaluation`, at each estimable landmark.
    alert_sizes: as `sizes`, for all operations and an alert at any time.
    alert_metrics: THRESHOLD_METRICS of an alert at any time; "alerts_per_case", which counts each
        onset; "false_alerted_per_100" (operations) and "false_alerts_per_100" (onsets), per 100
        of all operations. An alert is false if the outcome did not follow.
    alert_timing: `median` and quartiles of each `measure` of TIMING_MEASURES, among the alerted
        `cases` with `outcome` 1 or 0. They are null if they could disclose a patient's value.
    cumulative_alerts: of all `cases` with `outcome` 1 or 0, finished or not, the number `alerted`
        up to and including `minute`, and their proportion as `value`.
    """

    sizes: pl.DataFrame = define_table("model", _COUNT_COLUMNS, "minute", "estimable")
    metrics: pl.DataFrame = define_table("model metric", float_columns="minute value low high")
    calibration_curve: pl.DataFrame = define_table(
        "model", float_columns="minute predicted observed low high"
    )
    calibration_groups: pl.DataFrame = define_table(
        "model", "cases deaths", "minute predicted observed low high"
    )
    alert_sizes: pl.DataFrame = define_table("model", _COUNT_COLUMNS, boolean_columns="estimable")
    alert_metrics: pl.DataFrame = define_table("model metric", float_columns="value low high")
    alert_timing: pl.DataFrame = define_table(
        "model measure", "outcome cases", "median lower_quartile upper_quartile"
    )
    cumulative_alerts: pl.DataFrame = define_table(
        "model", "outcome cases alerted", "minute value low high"
    )


@threadpool_limits.wrap(limits=1, user_api="blas")
def evaluate_landmarks(
    landmark_predictions: pl.DataFrame,
    operation_alerts: pl.DataFrame,
    settings: EvaluationSettings,
    seed: int,
) -> LandmarkEvaluation:
    """Compute the results by elapsed time and per operation, for each model and pair of sites.

    Args:
        landmark_predictions: A row for each model, landmark and operation under way: the columns
            of `StudyPredictions.held_out` for one repeat, with `minute` and the Boolean `alert`.
        operation_alerts: A row for each model and operation: `train_site`, `test_site`, `model`,
            `case_id`, `patient_id`, `outcome`, `duration_minutes`, `alert_count` (onsets),
            `first_alert_minute` (null without an alert), `alert_minutes` (time in alert) and
            optionally `asa_imputed`.
        settings: Gives the resample count and the minimum number of patients in each class.
        seed: Seed of the bootstrap, which resamples patients.
    """
    recorder = EvaluationRecorder(schemas=get_table_schemas(LandmarkEvaluation()))
    min_class_size = max(settings.min_deaths, MIN_PATIENT_COUNT)
    for keys, rows, sample in _iterate_samples(
        landmark_predictions, ["minute"], settings.resamples, seed
    ):
        _record_landmark(recorder.bind_keys(**keys), rows, sample, min_class_size)
    for keys, rows, sample in _iterate_samples(operation_alerts, [], settings.resamples, seed):
        model_recorder = recorder.bind_keys(**keys)
        _record_alert_metrics(model_recorder, rows, sample, min_class_size)
        _record_alert_timing(model_recorder, rows)
        _record_cumulative_alerts(model_recorder, rows, sample, min_class_size)
    return LandmarkEvaluation(**recorder.build_tables())


def _iterate_samples(
    table: pl.DataFrame, extra_keys: list[str], resample_count: int, seed: int
) -> Iterator[tuple[dict[str, object], pl.DataFrame, BootstrapSample]]:
    """Yield the keys, rows and bootstrap sample for each pair of sites, `extra_keys` and model."""
    if table.is_empty():
        return
    key_names = ["train_site", "test_site", *extra_keys, "model"]
    # Models with the same cases become adjacent, and share one set of resamples.
    table = drop_imputed_asa(table).sort(key_names[:-1], maintain_order=True)
    sampled_cases = pl.DataFrame()
    for keys, unsorted_rows in table.partition_by(key_names, as_dict=True).items():
        rows = unsorted_rows.sort("patient_id", "case_id")
        cases = rows.select("outcome", pl.col("patient_id").rle_id())
        if not cases.equals(sampled_cases):
            sampled_cases = cases
            sample = BootstrapSample.from_outcomes(
                cases["outcome"].to_numpy(), cases["patient_id"].to_numpy(), resample_count, seed
            )
        yield dict(zip(key_names, keys, strict=True)), rows, sample


def _record_landmark(
    recorder: EvaluationRecorder, rows: pl.DataFrame, sample: BootstrapSample, min_class_size: int
) -> None:
    alert_mask = rows["alert"].to_numpy()
    is_estimable = sample.has_min_class_size(min_class_size)
    recorder.add_row("sizes", **_count_alerts(sample, alert_mask), estimable=is_estimable)
    estimates = dict.fromkeys(RISK_METRICS, Estimate())
    if is_estimable:
        metrics = BootstrapMetrics(sample, rows["risk"].cast(pl.Float64).to_numpy())
        replicates = metrics.primary_metrics | metrics.calibration.compute_slope_and_intercept()
        estimates = {name: compute_percentile_interval(replicates[name]) for name in RISK_METRICS}
        record_calibration_plot(recorder, metrics)
    estimates |= _estimate_classification(sample, alert_mask, is_estimable)
    for metric, value in estimates.items():
        recorder.add_row("metrics", value, metric=metric)


def _count_alerts(sample: BootstrapSample, alert_mask: np.ndarray) -> dict[str, int]:
    return sample.count_columns | {
        "alerted": int(alert_mask.sum()),
        "alerted_deaths": int(alert_mask[sample.is_event].sum()),
    }


def _estimate_classification(
    sample: BootstrapSample, alert_mask: np.ndarray, is_estimable: bool
) -> dict[str, Estimate]:
    operating_point = compute_operating_point(sample, alert_mask) if is_estimable else {}
    return {
        "sensitivity": operating_point.get("sensitivity", Estimate()),
        "ppv": operating_point.get("ppv", Estimate()),
        "alert_rate": _estimate_proportion(sample, alert_mask),
    }


def _estimate_proportion(sample: BootstrapSample, mask: np.ndarray) -> Estimate:
    """Estimate the proportion of all cases of `sample` that `mask` marks."""
    if sample.weights.patient_count < MIN_PATIENT_COUNT:
        return Estimate()
    return GroupCounts(sample, mask, 2).estimate_proportion([2, 3], range(4))


def _estimate_mean(sample: BootstrapSample, values: np.ndarray) -> Estimate:
    if sample.weights.patient_count < MIN_PATIENT_COUNT:
        return Estimate()
    return compute_percentile_interval(
        divide_or_nan(sample.bootstrap_sum(values), sample.case_counts)
    )


def _record_alert_metrics(
    recorder: EvaluationRecorder, rows: pl.DataFrame, sample: BootstrapSample, min_class_size: int
) -> None:
    alert_counts = rows["alert_count"].cast(pl.Float64).to_numpy()
    alert_mask, is_estimable = alert_counts > 0, sample.has_min_class_size(min_class_size)
    recorder.add_row("alert_sizes", **_count_alerts(sample, alert_mask), estimable=is_estimable)
    false_alerted = _estimate_proportion(sample, alert_mask & ~sample.is_event)
    estimates = _estimate_classification(sample, alert_mask, is_estimable) | {
        "alerts_per_case": _estimate_mean(sample, alert_counts),
        "false_alerted_per_100": Estimate(*(100 * value for value in false_alerted)),
        "false_alerts_per_100": _estimate_mean(sample, 100 * alert_counts * ~sample.is_event),
    }
    for metric, value in estimates.items():
        recorder.add_row("alert_metrics", value, metric=metric)


def _record_alert_timing(recorder: EvaluationRecorder, rows: pl.DataFrame) -> None:
    for outcome in (1, 0):
        alerted = rows.filter(pl.col("alert_count") > 0, outcome=outcome)
        for measure, expression in TIMING_MEASURES.items():
            values = alerted.select(expression).to_series()
            lower_quartile, median, upper_quartile = (
                np.quantile(values.to_numpy(), [0.25, 0.5, 0.75])
                if can_summarize(values, alerted["patient_id"])
                else np.full(3, np.nan)
            )
            recorder.add_row(
                "alert_timing",
                outcome=outcome,
                measure=measure,
                cases=len(alerted),
                median=median,
                lower_quartile=lower_quartile,
                upper_quartile=upper_quartile,
            )


def _record_cumulative_alerts(
    recorder: EvaluationRecorder, rows: pl.DataFrame, sample: BootstrapSample, min_class_size: int
) -> None:
    minutes = _build_minute_grid(rows["duration_minutes"].to_numpy())
    # Group g is first alerted in (minutes[g - 1], minutes[g]]; the last group, later or never.
    first_alert_minutes = rows["first_alert_minute"].cast(pl.Float64).fill_null(np.inf).to_numpy()
    group_count = len(minutes) + 1
    groups = GroupCounts(sample, np.searchsorted(minutes, first_alert_minutes), group_count)
    for outcome in (1, 0):
        if sample.count_patients(sample.is_event == outcome) < min_class_size:
            continue
        cells = range(outcome, 2 * group_count, 2)
        cumulative_counts = groups.counts[:, outcome, 0].cumsum().astype(int)
        for index, minute in enumerate(minutes):
            recorder.add_row(
                "cumulative_alerts",
                groups.estimate_proportion(cells[: index + 1], cells),
                outcome=outcome,
                minute=minute,
                cases=cumulative_counts[-1],
                alerted=cumulative_counts[index],
            )


def _build_minute_grid(duration_minutes: np.ndarray) -> np.ndarray:
    """Return round minutes, so that none is a patient's own, that cover 99% of the durations."""
    last_minute = np.quantile(duration_minutes, 0.99)
    min_step_minutes = min(last_minute / MAX_CUMULATIVE_STEP_COUNT, _CUMULATIVE_STEP_MINUTES[-1])
    step_minutes = next(step for step in _CUMULATIVE_STEP_MINUTES if step >= min_step_minutes)
    return step_minutes * np.arange(np.ceil(last_minute / step_minutes) + 1)
