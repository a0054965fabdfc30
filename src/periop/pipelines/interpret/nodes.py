from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from periop.bundle.bundle import Bundle
from periop.core.parameters import (
    DeviceName,
    DiagnosticSettings,
    EvaluationSettings,
    ExplanationSettings,
    Parameters,
    PreprocessingSettings,
    TabularSettings,
    ThresholdSettings,
    load_parameters,
)
from periop.evaluation.diagnostics import Diagnostics
from periop.evaluation.landmarks import LandmarkEvaluation
from periop.evaluation.results import Evaluation
from periop.evaluation.study_outputs import DevelopmentSummary, StudyExplanations
from periop.features.extraction import Features, extract_features
from periop.features.predictors import Predictors
from periop.pipelines.datasets import collect_written_files
from periop.pipelines.tables import attach_events
from periop.schema.cohort import Cohort
from periop.training.cross_validation import FittedFolds
from periop.training.fold_diagnostics import compute_fold_diagnostics
from periop.training.interpretation import RoutingWeights, explain_models
from periop.training.optimism import estimate_optimism
from periop.training.text_diagnostics import compute_text_diagnostics


def compute_explanations(
    cohort: Cohort,
    fitted_models: FittedFolds,
    features: Features,
    predictors: Predictors,
    routing: RoutingWeights,
    settings: ExplanationSettings,
    seed: int,
    device: DeviceName,
) -> StudyExplanations:
    """Attribute the final models' predictions to their inputs.

    Args:
        cohort: The site's cohort.
        fitted_models: Its models, by fold.
        features: The features of its eligible cases.
        predictors: The study's variables.
        routing: The router weights of PRIME-MoE.
        settings: The sample size, and the tolerance of integrated gradients.
        seed: The seed of the sample.
        device: Where to compute gradients.
    """
    return explain_models(
        cohort, fitted_models, features, predictors, routing, settings, seed, device
    )


def run_diagnostics(
    cohort: Cohort,
    fitted_models: FittedFolds,
    features: Features,
    predictors: Predictors,
    settings: DiagnosticSettings,
    thresholds: ThresholdSettings,
    explanations: ExplanationSettings,
    evaluation: EvaluationSettings,
    preprocessing: PreprocessingSettings,
    tabular: TabularSettings,
    seed: int,
    device: DeviceName,
) -> Diagnostics:
    """Compute the optional analyses of fold stability, optimism and text.

    Args:
        cohort: The site's cohort.
        fitted_models: Its models, by fold.
        features: The features of its eligible cases.
        predictors: The study's variables.
        settings: Which analyses to compute.
        thresholds: The alert rule, for the error analysis.
        explanations: The sample size, for the stability of feature importance.
        evaluation: The number of bootstrap resamples.
        preprocessing: The settings of each bootstrap refit's preprocessor.
        tabular: The settings of each bootstrap refit's models.
        seed: The seed of the resamples.
        device: Where to refit.
    """
    cases, final_fold, folds, text = cohort.study_cases, fitted_models.final_fold, None, None
    if settings.folds:
        outcome, labels = cases["outcome"].to_numpy(), predictors.labels
        folds = compute_fold_diagnostics(
            fitted_models, features, outcome, labels, thresholds, explanations
        )
    if "bert_dnn" in final_fold.fit_results:
        # The text-only reference is the default regression, whatever the study sets for its own.
        defaults = load_parameters().tabular
        text = compute_text_diagnostics(
            fitted_models, features, cases, defaults, evaluation.resamples, seed
        )
    refit_count = settings.bootstrap_refits
    optimism = estimate_optimism(
        final_fold, features, cases, predictors, preprocessing, tabular, refit_count, seed, device
    )
    return Diagnostics(folds, optimism, text, features.embeddings.warnings)


def render_report(
    cohorts: list[Cohort],
    events: list[pl.LazyFrame],
    features: list[Features],
    developments: list[DevelopmentSummary],
    explanations: list[StudyExplanations],
    diagnostics: list[Diagnostics],
    predictors: Predictors,
    evaluation: Evaluation,
    landmarks: LandmarkEvaluation,
    bundles: dict[str, Callable[[], Bundle]],
    parameters: dict[str, Any],
    provenance: dict[str, str],
) -> dict[str, bytes]:
    """Render the report with its tables and figures.

    Args:
        cohorts: Each site's cohort.
        events: Each site's intraoperative readings.
        features: Each site's features.
        developments: Each site's summary of its models.
        explanations: Each site's attributions.
        diagnostics: Each site's optional analyses.
        predictors: The study's variables.
        evaluation: The results.
        landmarks: The results by elapsed time.
        bundles: A loader for each bundle, by `<site>/<model>`.
        parameters: All parameters of the project.
        provenance: The versions, and the cost of each stage.

    Returns:
        The content of each file, by its relative path.
    """
    from periop.reporting.report import write_study_report  # imports Matplotlib

    sites = [cohort.site.name for cohort in cohorts]
    annotated_cohorts = {}
    for index, cohort in enumerate(map(attach_events, cohorts, events)):
        load_bundle = bundles.get(f"{sites[index]}/{developments[index].recommended_model}")
        annotated_cohorts[sites[index]] = (
            _add_refusal_note(cohort, features[index], load_bundle()) if load_bundle else cohort
        )
    return collect_written_files(
        partial(
            write_study_report,
            cohorts=annotated_cohorts,
            predictors=predictors,
            developments=dict(zip(sites, developments, strict=True)),
            evaluation=evaluation,
            landmark_evaluation=landmarks,
            explanations=dict(zip(sites, explanations, strict=True)),
            diagnostics=dict(zip(sites, diagnostics, strict=True)),
            parameters=_parse_parameters(parameters),
            provenance=provenance,
        )
    )


def render_overview(
    cohorts: list[Cohort],
    developments: list[DevelopmentSummary],
    evaluation: Evaluation,
    other_cohorts: list[Cohort],
    other_developments: list[DevelopmentSummary],
    other_evaluations: list[Evaluation],
    predictors: Predictors,
    parameters: dict[str, Any],
) -> dict[str, bytes]:
    """Render the page that compares the outcomes of a run.

    Args:
        cohorts: Each site's cohort for the first outcome.
        developments: Each site's summary of its models for the first outcome.
        evaluation: The results of the first outcome.
        other_cohorts: As `cohorts`, for one further outcome after another.
        other_developments: As `developments`, in the order of `other_cohorts`.
        other_evaluations: The results of each further outcome.
        predictors: The study's variables and prediction time.
        parameters: All parameters of the project.

    Returns:
        The content of each file, by its relative path.
    """
    from periop.reporting.overview import OutcomeStudy, write_overview  # imports Matplotlib

    studies, site_count = [OutcomeStudy(cohorts, developments, evaluation)], len(cohorts)
    for index, other_evaluation in enumerate(other_evaluations):
        sites = slice(index * site_count, (index + 1) * site_count)
        studies.append(
            OutcomeStudy(other_cohorts[sites], other_developments[sites], other_evaluation)
        )
    settings = _parse_parameters(parameters)
    return collect_written_files(
        partial(write_overview, studies=studies, predictors=predictors, parameters=settings)
    )


def _parse_parameters(parameters: dict[str, Any]) -> Parameters:
    return Parameters(**{key: parameters[key] for key in Parameters.model_fields})


def _add_refusal_note(cohort: Cohort, features: Features, bundle: Bundle) -> Cohort:
    """Return `cohort` with a note of how many of its cases `bundle` would refuse to score."""
    from periop.inference.refusal_summary import describe_refusals

    manifest = bundle.manifest
    if bundle.equation:  # which has its own predictors
        features = extract_features(
            cohort.study_cases, cohort.events, manifest.predictors, manifest.features
        )
    notes = (*cohort.site.notes, describe_refusals(manifest, cohort, features))
    return replace(cohort, site=cohort.site.model_copy(update={"notes": notes}))
