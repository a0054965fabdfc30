"""Sensitivity analyses: case subsets, modified inputs, calendar years and local recalibration."""

from typing import NamedTuple

import numpy as np
import polars as pl

from periop.core.privacy import find_shared_levels
from periop.core.stratification import draw_stratified_quantiles
from periop.evaluation.bootstrap import (
    Estimate,
    compute_difference_interval,
    compute_percentile_interval,
)
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.recorder import EvaluationRecorder
from periop.models.calibration import Calibration, compute_clipped_log_odds, fit_calibration

RECALIBRATION_FOLD_COUNT = 5


class OutOfFoldRecalibration(NamedTuple):
    """The result of a cross-validated logistic recalibration."""

    risk: np.ndarray  # of each case, from the calibration that was fitted without its fold
    fold_ids: np.ndarray  # of each case, from 0
    calibrations: list[Calibration]  # indexed by the fold that each was fitted without


def sample_one_case_per_patient(patient_indices: np.ndarray, seed: int) -> np.ndarray:
    """Return the sorted index of one random case for each patient in `patient_indices`.

    The choice is random, from `seed`, since the first or last case would bias the event rate.
    """
    shuffled = np.random.default_rng(seed).permutation(len(patient_indices))
    return np.sort(shuffled[np.unique(patient_indices[shuffled], return_index=True)[1]])


def record_subset_analyses(
    recorder: EvaluationRecorder,
    metrics_by_model: dict[str, BootstrapMetrics],
    cases: pl.DataFrame,
    seed: int,
) -> None:
    """Record the primary metrics on all cases, and on each subset that excludes some.

    Args:
        recorder: Has the site keys bound.
        metrics_by_model: Models that scored the same cases.
        cases: Those cases, in the same order. An `asa` column adds the subset without ASA 6.
        seed: Seed for sampling one case per patient.
    """
    full_sample = next(iter(metrics_by_model.values())).sample
    for name, metrics in metrics_by_model.items():
        _record_analysis(recorder.bind_keys(model=name), "all_cases", metrics)
    subsets = {"one_per_patient": sample_one_case_per_patient(full_sample.patient_indices, seed)}
    if "asa" in cases.columns:
        subsets["without_asa_6"] = np.flatnonzero(cases["asa"].ne_missing(6).to_numpy())
    for analysis, rows in subsets.items():
        if len(rows) < len(full_sample):
            sample = full_sample.select_cases(rows)
            for name, metrics in metrics_by_model.items():
                subset_metrics = BootstrapMetrics(sample, metrics.risk[rows])
                _record_analysis(recorder.bind_keys(model=name), analysis, subset_metrics)


def record_scenario_analyses(
    recorder: EvaluationRecorder,
    metrics: BootstrapMetrics,
    cases: pl.DataFrame,
    scenario_predictions: pl.DataFrame,
) -> None:
    """Record one model's metrics with inputs masked, or at lead times before the end of surgery.

    Args:
        recorder: Has the site and model keys bound.
        metrics: The model's results on the unmodified inputs.
        cases: `case_id` and `duration_minutes`, in the order of `metrics`.
        scenario_predictions: The model's rows of `StudyPredictions.scenarios`.
    """
    scenarios = scenario_predictions.partition_by("scenario", "lead_minutes", as_dict=True)
    for (scenario, lead_minutes), rows in scenarios.items():
        risk = cases["case_id"].replace_strict(rows["case_id"], rows["risk"])
        scenario_metrics = BootstrapMetrics(metrics.sample, risk.to_numpy())
        if scenario != "lead_time":
            _record_analysis(recorder, scenario, scenario_metrics)
            continue
        short_share = (cases["duration_minutes"] <= lead_minutes).mean()
        for metric, replicates in scenario_metrics.primary_metrics.items():
            change = compute_difference_interval(replicates - metrics.primary_metrics[metric])
            recorder.add_row(
                "lead_times",
                compute_percentile_interval(replicates),
                metric=metric,
                lead_minutes=lead_minutes,
                short_share=short_share,
                change=change.value,
                change_low=change.low,
                change_high=change.high,
            )


def record_yearly_calibration(
    recorder: EvaluationRecorder, metrics: BootstrapMetrics, dates: pl.Series, min_class_size: int
) -> None:
    """Add the observed/expected ratio of `metrics` in each year of `dates` to `recorder`.

    A year with fewer than `min_class_size` patients in either class has a null ratio.
    """
    years = dates.dt.year()
    for year in find_shared_levels(years, pl.Series(metrics.sample.patient_indices)):
        mask = years.eq_missing(year).to_numpy()
        year_metrics = BootstrapMetrics(metrics.sample.select_cases(mask), metrics.risk[mask])
        is_estimable = year_metrics.sample.has_min_class_size(min_class_size)
        ratio = (
            compute_percentile_interval(year_metrics.observed_expected_ratio)
            if is_estimable
            else Estimate()
        )
        recorder.add_row(
            "by_year",
            ratio,
            year=year,
            expected=year_metrics.risk.sum(),
            estimable=is_estimable,
            **year_metrics.sample.count_columns,
        )


def record_recalibration(
    recorder: EvaluationRecorder, metrics: BootstrapMetrics, min_class_size: int, seed: int
) -> None:
    """Add `metrics` to `recorder` before and after a cross-validated logistic recalibration.

    `seed` assigns the folds. The values after are null if either class has fewer patients than
    `min_class_size` or than there are folds.
    """
    recorder.add_metrics("recalibration", metrics.all_metrics, stage="before")
    sample = metrics.sample
    if sample.has_min_class_size(max(min_class_size, RECALIBRATION_FOLD_COUNT)):
        result = recalibrate_out_of_fold(
            sample.is_event, sample.patient_indices, metrics.risk, seed
        )
        recalibrated_metrics = BootstrapMetrics(sample, result.risk)
        recorder.add_metrics("recalibration", recalibrated_metrics.all_metrics, stage="after")
    else:
        for metric in metrics.all_metrics:
            recorder.add_row("recalibration", Estimate(), stage="after", metric=metric)


def recalibrate_out_of_fold(
    y_true: np.ndarray,
    patient_keys: np.ndarray,
    risk: np.ndarray,
    seed: int,
    *,
    fit_slope: bool = True,
) -> OutOfFoldRecalibration:
    """Cross-validate a logistic recalibration, in folds of patients stratified by outcome.

    Every fold has an event if at least RECALIBRATION_FOLD_COUNT patients have one.

    Args:
        y_true: Outcome of each case, 1 for an event.
        patient_keys: A sortable key for the patient of each case.
        risk: Predicted probabilities before recalibration.
        seed: Seed of the fold assignment.
        fit_slope: If false, only the intercept is fitted.
    """
    quantiles = draw_stratified_quantiles(patient_keys, y_true, seed)
    fold_ids = (quantiles * RECALIBRATION_FOLD_COUNT).astype(int)
    log_odds, oof_risk, calibrations = compute_clipped_log_odds(risk), np.empty(len(risk)), []
    for fold_id in range(RECALIBRATION_FOLD_COUNT):
        is_test = fold_ids == fold_id
        calibration = fit_calibration(y_true[~is_test], log_odds[~is_test], fit_slope=fit_slope)
        oof_risk[is_test] = calibration.compute_risk(log_odds[is_test])
        calibrations.append(calibration)
    return OutOfFoldRecalibration(oof_risk, fold_ids, calibrations)


def _record_analysis(
    recorder: EvaluationRecorder, analysis_name: str, metrics: BootstrapMetrics
) -> None:
    recorder.add_metrics(
        "robustness",
        metrics.primary_metrics,
        analysis=analysis_name,
        **metrics.sample.count_columns,
    )
