"""Recalibration of a bundle's risks and thresholds on a site's own patients."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import polars as pl

from periop import __version__
from periop.bundle.bundle import Bundle, require_unused_path
from periop.bundle.input_rules import InputRules, measure_training_completeness
from periop.bundle.manifest import ModelWarningCode, PerformanceSummary, RecalibrationRecord
from periop.bundle.profiles import InputProfile, refit_profiles
from periop.bundle.row_sketch import build_row_sketch
from periop.core.errors import PeriopError
from periop.core.parameters import EvaluationSettings, ThresholdSettings, load_parameters
from periop.deployment.site_dataset import SiteDataset
from periop.evaluation.evaluator import evaluate_study
from periop.evaluation.results import Evaluation
from periop.evaluation.robustness import recalibrate_out_of_fold
from periop.evaluation.study_outputs import StudyPredictions
from periop.features.landmarks import iterate_landmark_features, sample_landmarks
from periop.models.calibration import compute_clipped_log_odds, fit_calibration
from periop.models.landmark_calibration import (
    LandmarkCalibration,
    LandmarkThresholds,
    refit_landmark_calibration,
)
from periop.models.thresholds import select_thresholds
from periop.schema.outcome_terms import OutcomeTerms, get_outcome_terms

RecalibrationMethod = Literal["auto", "intercept", "slope"]

# Counts of patients with the outcome. Ten determine the event rate to within a factor of about two.
MIN_EVENT_COUNT_BY_METHOD = {"intercept": 10, "slope": 50}
RECOMMENDED_EVENT_COUNT = 100


def recalibrate(
    bundle: Path | str,
    site: Path | str,
    data_root: Path | str,
    out: Path | str,
    *,
    method: RecalibrationMethod = "auto",
    sensitivity: float | None = None,
    alerts_per_1000: float | None = None,
) -> pd.DataFrame:
    """Write a bundle recalibrated on a site's outcomes, and return its metrics before and after.

    The thresholds are selected again on the site's cases. Without `sensitivity` or
    `alerts_per_1000`, the alert rule of the bundle is kept.

    Args:
        bundle: Path of the bundle to recalibrate, which is not modified.
        site: Name of a built-in site mapping, or the path of a mapping file.
        data_root: Directory that contains the site's data.
        out: Path of the new bundle, a directory or a .zip file. An existing one is never replaced.
        method: "intercept" adjusts the mean risk, and "slope" the spread of the risks as well.
            "auto" fits the slope if there are enough events and non-events.
        sensitivity: Target sensitivity of the alerts, between 0 and 1.
        alerts_per_1000: Maximum number of alerts per 1,000 cases. Excludes `sensitivity`.

    Returns:
        A table of `stage`, `metric`, `value`, `low` and `high`. The rows of stage "after" are
        cross-validated by patient. `attrs["cautions"]` lists the warnings.

    Raises:
        PeriopError: If an option is invalid, or the site has too few events or non-events.
    """
    require_unused_path(Path(out))
    if method not in ("auto", *MIN_EVENT_COUNT_BY_METHOD):
        raise PeriopError(f"method must be auto, intercept or slope, not '{method}'.")
    dataset = SiteDataset.from_files(bundle, site, data_root)
    parent, cases = dataset.bundle, dataset.cohort.study_cases
    settings = _override_threshold_settings(
        parent.manifest.threshold_settings, sensitivity, alerts_per_1000
    )
    event_count = cases.filter(outcome=1)["patient_id"].n_unique()
    fit_slope = _should_fit_slope(
        method,
        event_count,
        cases.filter(outcome=0)["patient_id"].n_unique(),
        get_outcome_terms(dataset.cohort.site),
    )

    outcome, original_risk = (
        cases["outcome"].to_numpy(),
        parent.risk_model.predict_risk(dataset.features),
    )
    log_odds = compute_clipped_log_odds(original_risk)
    adjustment = fit_calibration(outcome, log_odds, fit_slope=fit_slope)
    thresholds = select_thresholds(outcome, adjustment.compute_risk(log_odds), settings)
    parameters = load_parameters()
    evaluation = _evaluate_recalibration(
        dataset, original_risk, fit_slope, settings, parameters.evaluation, parameters.seed
    )
    calibration = parent.risk_model.calibration.apply_adjustment(
        adjustment.intercept, adjustment.slope
    )
    landmark_calibration, landmark_thresholds = _recalibrate_landmarks(dataset, fit_slope, settings)
    risk_model = replace(
        parent.risk_model, calibration=calibration, landmark_calibration=landmark_calibration
    )
    predictors = parent.manifest.predictors.variables
    variables = {
        name: variable for name, variable in predictors.items() if name in dataset.cohort.variables
    }
    record = RecalibrationRecord(
        parent=parent.fingerprint,
        site=dataset.cohort.site,
        cases=len(cases),
        deaths=int(outcome.sum()),
        intercept=adjustment.intercept,
        slope=adjustment.slope,
        row_sketch=build_row_sketch(cases, dataset.cohort.events, variables),
    )
    performance_source = " ".join(
        [
            f"Measured at {record.site.title}, with the recalibration cross-validated.",
            *dataset.warnings,
        ]
    )
    manifest = parent.manifest.model_copy(
        update={
            "periop_version": __version__,
            "recalibrations": (*parent.manifest.recalibrations, record),
            "warnings": _build_bundle_warnings(dataset, event_count),
            "thresholds": thresholds,
            "landmark_thresholds": landmark_thresholds,
            "threshold_settings": settings,
            "performance": PerformanceSummary.from_evaluation(
                evaluation, performance_source, settings.alert_rule, model="after"
            ),
            "inputs": _refit_input_profiles(dataset),
            **_widen_input_rules(dataset),
        }
    )
    Bundle(manifest, risk_model).save(Path(out))

    columns = (pl.col("model").alias("stage"), "metric", "value", "low", "high")
    alert_rules = {"before": parent.manifest.alert_threshold.rule, "after": settings.alert_rule}
    alert_metrics = evaluation.operating_points.filter(
        pl.col("rule") == pl.col("model").replace(alert_rules)
    )
    results = pl.concat(
        [evaluation.metrics.select(columns), alert_metrics.select(columns)]
    ).to_pandas()
    results.attrs["cautions"] = [*manifest.warnings.values(), *dataset.warnings]
    return results


def _recalibrate_landmarks(
    dataset: SiteDataset, fit_slope: bool, settings: ThresholdSettings
) -> tuple[LandmarkCalibration | None, tuple[LandmarkThresholds, ...]]:
    """Refit the calibration and thresholds by elapsed time, if the bundle has them."""
    risk_model, features = dataset.bundle.risk_model, dataset.features
    if risk_model.landmark_calibration is None:
        return None, ()
    rows, constants = np.arange(len(features)), dataset.bundle.manifest.predictors.feature_constants
    landmarks = sample_landmarks(features, rows, "auto", [0])
    chunks = iterate_landmark_features(features, rows, landmarks, constants)
    raw_logits = np.concatenate([risk_model.predict_raw_logits(chunk) for _, chunk in chunks])
    outcome = dataset.cohort.study_cases["outcome"].to_numpy()[landmarks.case_indices]
    is_under_way = ~landmarks.progress.is_finished
    calibration, fit = refit_landmark_calibration(
        risk_model.landmark_calibration,
        *(array[is_under_way] for array in (outcome, raw_logits, landmarks.progress.minutes)),
        fit_slope=fit_slope,
    )
    return calibration, fit.select_thresholds(settings)


def _override_threshold_settings(
    settings: ThresholdSettings, sensitivity: float | None, alerts_per_1000: float | None
) -> ThresholdSettings:
    values = settings.model_dump()
    if sensitivity is not None and alerts_per_1000 is not None:
        raise PeriopError("Give a sensitivity or a number of alerts per 1,000, not both.")
    if sensitivity is not None:
        if not 0 < sensitivity < 1:
            raise PeriopError(
                f"The sensitivity must be a proportion such as 0.9, not {sensitivity:g}."
            )
        values["sensitivities"] = sorted({*settings.sensitivities, sensitivity})
        values["alert_rule"] = f"sensitivity_{100 * sensitivity:g}"
    if alerts_per_1000 is not None:
        values |= {"alerts_per_1000": alerts_per_1000, "alert_rule": "alert_budget"}
    return ThresholdSettings.parse_config(values, "the options")


def _should_fit_slope(
    method: RecalibrationMethod, event_count: int, non_event_count: int, terms: OutcomeTerms
) -> bool:
    """Resolve `method`, and raise if either class has too few patients for it."""
    minority_count, outcome_label = min(
        (event_count, terms.had_event), (non_event_count, terms.had_no_event)
    )
    fit_slope = (
        minority_count >= MIN_EVENT_COUNT_BY_METHOD["slope"]
        if method == "auto"
        else method == "slope"
    )
    term = "slope" if fit_slope else "intercept"
    required_count = MIN_EVENT_COUNT_BY_METHOD[term]
    if minority_count < required_count:
        raise PeriopError(
            f"Too few {terms.events} or {terms.non_events}: {minority_count} eligible patients "
            f"{outcome_label}, and recalibrating the {term} takes {required_count}. "
            "Supply more cases" + (", or recalibrate the intercept alone." if fit_slope else ".")
        )
    return fit_slope


def _evaluate_recalibration(
    dataset: SiteDataset,
    original_risk: np.ndarray,
    fit_slope: bool,
    threshold_settings: ThresholdSettings,
    settings: EvaluationSettings,
    seed: int,
) -> Evaluation:
    """Evaluate the models "before" and "after", with out-of-fold calibration and thresholds."""
    manifest, cohort = dataset.bundle.manifest, dataset.cohort
    cases, site_name = cohort.study_cases, cohort.site.name
    outcome, patient_keys = (
        cases["outcome"].to_numpy(),
        cases["patient_id"].rank("dense").to_numpy(),
    )
    oof_risk, fold_ids, calibrations = recalibrate_out_of_fold(
        outcome, patient_keys, original_risk, seed, fit_slope=fit_slope
    )
    parent_thresholds = list(manifest.thresholds)
    # Subgroups are evaluated at `alert_rule`, so the parent needs a threshold under that name.
    if threshold_settings.alert_rule not in (threshold.rule for threshold in parent_thresholds):
        update = {"rule": threshold_settings.alert_rule}
        parent_thresholds.append(manifest.alert_threshold.model_copy(update=update))
    log_odds, threshold_rows = compute_clipped_log_odds(original_risk), []
    for fold_id, calibration in enumerate(calibrations):
        is_train = fold_ids != fold_id
        train_risk = calibration.compute_risk(log_odds[is_train])
        fold_thresholds = select_thresholds(outcome[is_train], train_risk, threshold_settings)
        threshold_rows += [
            {"train_site": site_name, "model": stage, "fold": fold_id, **dict(threshold)}
            for stage, thresholds in (("before", parent_thresholds), ("after", fold_thresholds))
            for threshold in thresholds
        ]
    rows = cases.select("case_id", "patient_id", "outcome", train_site="site", test_site="site")
    held_out = pl.concat(
        rows.with_columns(model=pl.lit(stage), risk=risk, raw_score=risk, fold=fold_ids, repeat=1)
        for stage, risk in (("before", original_risk), ("after", oof_risk))
    )
    predictions = StudyPredictions(held_out, held_out.clear(), pl.DataFrame(threshold_rows))
    cohorts = {site_name: cohort}
    return evaluate_study(
        predictions, cohorts, manifest.predictors, {}, threshold_settings, settings, seed
    )


def _build_bundle_warnings(dataset: SiteDataset, event_count: int) -> dict[ModelWarningCode, str]:
    warnings = dict(dataset.bundle.manifest.warnings)
    if dataset.cohort.site.simulated:
        text = (
            "It was recalibrated on SIMULATED data, so its risks say nothing about real patients."
        )
        warnings.setdefault("simulated", text)
    for code in ("few_local_deaths", "imported"):
        warnings.pop(code, None)
    if event_count < RECOMMENDED_EVENT_COUNT:
        had_event = get_outcome_terms(dataset.cohort.site).had_event
        warnings["few_local_deaths"] = (
            f"It was recalibrated on {event_count} patients who {had_event}. With fewer than "
            f"{RECOMMENDED_EVENT_COUNT}, its risks and thresholds are imprecise."
        )
    return warnings


def _refit_input_profiles(dataset: SiteDataset) -> dict[str, InputProfile]:
    """Keep the training ranges, but make this site's patients the reference for drift."""
    manifest, cohort = dataset.bundle.manifest, dataset.cohort
    variables = {name: manifest.predictors.variables[name] for name in manifest.inputs}
    return refit_profiles(manifest.inputs, cohort.study_cases, cohort.events, variables)


def _widen_input_rules(dataset: SiteDataset) -> dict[str, Any]:
    """Return manifest updates that accept the missingness and record density usual at the site."""
    manifest, cases = dataset.bundle.manifest, dataset.cohort.study_cases
    rows = np.arange(len(cases))
    completeness = measure_training_completeness(cases, dataset.features, rows, manifest.predictors)
    site_rules = InputRules.fit(cases[rows], completeness, manifest.inputs, manifest.predictors)
    required = [name for name in manifest.required if 2 * cases[name].null_count() < len(cases)]
    return {
        "input_rules": manifest.effective_input_rules.widen_limits(site_rules),
        "required": tuple(required),
    }
