"""Builds the bundles of a site's final models."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from periop import __version__
from periop.bundle.bundle import Bundle
from periop.bundle.equation_file import build_equation_predictors
from periop.bundle.input_rules import InputRules, measure_training_completeness
from periop.bundle.manifest import (
    SIMULATED_TRAINING_WARNING,
    Manifest,
    ModelWarningCode,
    PerformanceSummary,
)
from periop.bundle.profiles import profile_inputs
from periop.bundle.required_inputs import select_required_inputs
from periop.bundle.row_sketch import build_row_sketch
from periop.core.parameters import BundleSettings, FeatureSettings, ThresholdSettings
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.results import METRIC_LABELS, Evaluation
from periop.evaluation.sample_size import compute_min_sample_size
from periop.evaluation.study_outputs import DevelopmentSummary
from periop.features.extraction import Features, extract_features
from periop.features.predictors import Predictors
from periop.harmonization.plan import DURATION_COLUMN
from periop.models.equation.model import EquationModel
from periop.models.risk_model import RiskModel
from periop.models.tabular.sklearn_models import PickledClassifier
from periop.models.thresholds import resolve_risk_tiers
from periop.preprocessing.preprocessor import Preprocessor
from periop.schema.cohort import Cohort
from periop.training.cross_validation import FittedFolds
from periop.training.permutation_importance import rank_static_variables

logger = logging.getLogger(__name__)


def build_bundles(
    cohort: Cohort,
    features: Features,
    predictors: Predictors,
    fitted_folds: FittedFolds,
    development: DevelopmentSummary,
    evaluation: Evaluation,
    feature_settings: FeatureSettings,
    threshold_settings: ThresholdSettings,
    settings: BundleSettings,
) -> dict[str, Bundle]:
    """Return a bundle of each final model, by its name.

    A model is skipped with a warning if it requires pickle, or if it holds patients' values and
    `settings.include_training_cases` is false.

    Args:
        cohort: The training site's cohort.
        features: The features of its eligible cases.
        predictors: The study's variables.
        fitted_folds: The models by fold, of which the final fold's are bundled.
        development: The label and method description of each model.
        evaluation: The results from which each manifest's performance is taken.
        feature_settings: How `features` were extracted, which scoring repeats.
        threshold_settings: The rules that select each model's thresholds, and the risk tiers.
        settings: Whether a bundle may hold patients' values.
    """
    final_fold, site = fitted_folds.final_fold, cohort.site
    train_indices = final_fold.prepared_fold.fold.train_indices
    study_cases = cohort.study_cases
    cases = study_cases[train_indices]
    # In a study of several sites, each bundle has its own site's labels.
    variables = {
        name: cohort.variables[name].model_copy(update={"worse": variable.worse})
        for name, variable in predictors.variables.items()
    }
    predictors = Predictors.model_validate(predictors.model_dump() | {"variables": variables})
    y_train = development.select_development_cases(cohort)["outcome"].to_numpy()
    threshold_settings = resolve_risk_tiers(
        threshold_settings, y_train, is_death=site.outcome_is_death
    )
    if development.group_by:
        training = "Refitted on all groups after leave-one-group-out cross-validation."
        performance_source = (
            "Measured on all held-out groups together, by models made as this one was but each "
            f"without one group ({cohort.variables[development.group_by].label})."
        )
    elif development.is_cross_validated:
        training = "Refitted on all rows after cross-validation."
        performance_source = (
            "Measured by cross-validation, on models made as this one was but on fewer rows."
        )
    else:
        training = "Fitted on the training rows; the test rows were never used."
        performance_source = "Measured on patients of the training site who were held out."
    profiles = profile_inputs(cases, cohort.events, predictors.variables)
    row_sketch = build_row_sketch(cases, cohort.events, predictors.variables)
    ranked_models = {
        name: replace(risk_model, encoder=features.embeddings.encoder)
        for name in final_fold.fit_results
        if not isinstance(
            (risk_model := final_fold.build_risk_model(name)).model,
            EquationModel | PickledClassifier,
        )
        if settings.include_training_cases or not risk_model.stores_training_cases
    }
    rankings = rank_static_variables(
        ranked_models, cases, cohort.events.clear(), predictors, feature_settings
    )
    completeness = measure_training_completeness(study_cases, features, train_indices, predictors)
    bundles = {}
    for summary in development.models:
        risk_model = final_fold.build_risk_model(summary.name).attach_encoder(
            features.embeddings.encoder
        )
        alert_rule = final_fold.fit_results[summary.name].build_alert_rule(threshold_settings)
        model, model_predictors, model_completeness = risk_model.model, predictors, completeness
        if isinstance(model, EquationModel):
            if not model.equation.terms:
                logger.warning("%s has no input, so it is not bundled.", summary.label)
                continue
            # It predicts before surgery and from its own inputs, whatever the study does.
            model_predictors = build_equation_predictors(
                model.equation, cohort.variables | variables
            )
            model_features = extract_features(
                study_cases, cohort.events, model_predictors, feature_settings
            )
            model_completeness = measure_training_completeness(
                study_cases, model_features, train_indices, model_predictors
            )
            preprocessor = Preprocessor.create_unfitted(model_predictors)
            risk_model = RiskModel(preprocessor, model, risk_model.calibration)
            alert_rule = replace(alert_rule, landmark_thresholds=())
        if isinstance(risk_model.model, PickledClassifier):
            logger.warning(
                "%s is evaluated but not bundled: %s, and a bundle holds no pickle.",
                summary.name,
                risk_model.model.pickle_reason,
            )
            continue
        if risk_model.stores_training_cases and not settings.include_training_cases:
            logger.warning(
                "The bundle of %s would hold patients' values, so it is not saved. To save it, "
                "set bundle.include_training_cases=true.",
                summary.label,
            )
            continue
        is_asa_only = (model.member_names or (summary.name,)) == ("asa",)
        parameter_count = development.candidate_parameter_count
        if isinstance(model, EquationModel):
            ranked_names = model.equation.input_names
            # Riley's criteria count every candidate, whether or not it was selected.
            columns = final_fold.prepared_fold.preprocessor.feature_schema.static_variables
            parameter_count = sum(name in predictors.preoperative_variables for name in columns)
        elif is_asa_only:
            ranked_names, parameter_count = ["asa"], 1
        else:
            ranked_names = rankings[summary.name]
        input_names = ranked_names if is_asa_only else [*ranked_names, *model_predictors.series]
        inputs = {name: profiles[name] for name in input_names}
        keys = {"train_site": site.name, "test_site": site.name, "model": summary.name}
        warnings: dict[ModelWarningCode, str | None] = {
            "simulated": SIMULATED_TRAINING_WARNING if site.simulated else None,
            "sample_size": _build_sample_size_warning(cases, parameter_count),
            "asa": "It is the ASA class alone, so it does no better than ASA."
            if is_asa_only
            else _build_asa_warning(cohort, evaluation, keys),
        }
        manifest = Manifest(
            periop_version=__version__,
            model=summary.name,
            label=summary.label,
            method=summary.method,
            site=site,
            training=training + _describe_prediction_intervals(evaluation, keys),
            cases=len(cases),
            deaths=int(cases["outcome"].sum()),
            exclusions=tuple(cohort.flow["step"][1:]),
            holds_training_cases=risk_model.stores_training_cases,
            row_sketch=row_sketch,
            warnings={code: text for code, text in warnings.items() if text},
            thresholds=alert_rule.final_thresholds,
            landmark_thresholds=alert_rule.landmark_thresholds,
            max_elapsed_minutes=_find_max_elapsed_minutes(cases, model_predictors),
            threshold_settings=threshold_settings,
            performance=PerformanceSummary.from_evaluation(
                evaluation, performance_source, threshold_settings.alert_rule, **keys
            ),
            required=select_required_inputs(ranked_names, cases, site.eligibility),
            input_rules=InputRules.fit(cases, model_completeness, inputs, model_predictors),
            inputs=inputs,
            predictors=model_predictors,
            features=feature_settings,
        )
        bundles[summary.name] = Bundle(manifest, risk_model)
    return bundles


def _describe_prediction_intervals(evaluation: Evaluation, key_columns: dict[str, str]) -> str:
    """Return a sentence, with a leading space, if the model has any prediction interval."""
    rows = evaluation.group_heterogeneity.filter(**key_columns).drop_nulls("prediction_low")
    intervals = "; ".join(
        "{0}, {prediction_low:.2f} to {prediction_high:.2f}".format(
            METRIC_LABELS[row["metric"]], **row
        )
        for row in rows.to_dicts()
    )
    return intervals and f" That gave 95% prediction intervals for a new group: {intervals}."


def _find_max_elapsed_minutes(cases: pl.DataFrame, predictors: Predictors) -> float | None:
    """Return the end of the last time step that `MIN_PATIENT_COUNT` patients reached."""
    if predictors.prediction_time != "during_surgery":
        return None
    durations = cases.group_by("patient_id").agg(pl.col(DURATION_COLUMN).max())[DURATION_COLUMN]
    duration = durations.fill_null(0).top_k(MIN_PATIENT_COUNT).to_numpy().min()
    return float(np.ceil(duration / predictors.step_minutes) * predictors.step_minutes)


def _build_sample_size_warning(cases: pl.DataFrame, parameter_count: int) -> str | None:
    min_case_count = compute_min_sample_size(
        parameter_count, int(cases["outcome"].sum()) / len(cases)
    )
    if len(cases) >= min_case_count:
        return None
    return (
        f"It fails the sample-size check: it was trained on {len(cases):,} operations, where "
        f"Riley’s criteria ask for {min_case_count:,}."
    )


def _build_asa_warning(
    cohort: Cohort, evaluation: Evaluation, key_columns: dict[str, str]
) -> str | None:
    if "asa" not in cohort.variables:
        return None
    difference = evaluation.differences.filter(
        reference="asa", metric="auroc", method="delong", **key_columns
    )
    if difference.is_empty():
        return "It is not shown to do better than the ASA class, with which it was not compared."
    if (difference["low"].item() or 0) > 0:
        return None
    return "It is not shown to do better than the ASA class alone."
