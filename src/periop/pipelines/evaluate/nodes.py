import pandas as pd
import polars as pl

from periop.bundle.bundle import Bundle
from periop.core.parameters import (
    BundleSettings,
    EvaluationSettings,
    FeatureSettings,
    ThresholdSettings,
)
from periop.evaluation.evaluator import evaluate_study
from periop.evaluation.landmarks import LandmarkEvaluation
from periop.evaluation.results import Evaluation
from periop.evaluation.study_outputs import DevelopmentSummary, StudyPredictions
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.registry import ResolvedModels
from periop.pipelines.tables import (
    SCENARIO_SCHEMA,
    THRESHOLD_SCHEMA,
    attach_events,
    convert_predictions,
    convert_table,
)
from periop.schema.cohort import Cohort
from periop.training.cross_validation import FittedFolds
from periop.training.development_summary import summarize_development
from periop.training.export import build_bundles
from periop.training.held_out_prediction import (
    build_fold_predictors,
    build_threshold_table,
    predict_site,
)
from periop.training.interpretation import RoutingWeights, compute_routing_weights
from periop.training.landmark_prediction import (
    LandmarkPredictions,
    predict_during_surgery,
    resolve_landmark_minutes,
)
from periop.training.splits import Splits


def predict_held_out(
    cohorts: list[Cohort],
    events: list[pl.LazyFrame],
    features: list[Features],
    fitted_models: list[FittedFolds],
    predictors: Predictors,
    settings: FeatureSettings,
    lead_minutes: tuple[float, ...],
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Score every site's held-out cases with every site's models.

    Args:
        cohorts: Each site's cohort.
        events: Each site's intraoperative readings.
        features: Each site's features.
        fitted_models: Each site's models, by fold.
        predictors: The study's variables.
        settings: How series are filled and summarized.
        lead_minutes: The times before the end of surgery at which cases are also scored.

    Returns:
        The predictions of the first repeat, those of later repeats, and those on altered inputs.
    """
    results = [
        predict_site(
            build_fold_predictors(train_cohort.site.name, models, test_cohort),
            attach_events(test_cohort, test_events),
            test_features,
            predictors,
            settings,
            lead_minutes,
        )
        for train_cohort, models in zip(cohorts, fitted_models, strict=True)
        for test_cohort, test_events, test_features in zip(cohorts, events, features, strict=True)
    ]
    held_out, scenarios = (
        pl.concat(tables, how="diagonal") for tables in zip(*results, strict=True)
    )
    return (
        held_out.filter(repeat=1).drop("repeat").to_pandas(),
        held_out.filter(pl.col("repeat") > 1).to_pandas(),
        scenarios.to_pandas(),
    )


def predict_landmarks(
    cohorts: list[Cohort],
    events: list[pl.LazyFrame],
    features: list[Features],
    fitted_models: list[FittedFolds],
    predictors: Predictors,
    feature_settings: FeatureSettings,
    threshold_settings: ThresholdSettings,
    settings: EvaluationSettings,
    seed: int,
) -> tuple[LandmarkPredictions, LandmarkEvaluation]:
    """Score and evaluate held-out operations while under way, for `during_surgery` only.

    Args:
        cohorts: Each site's cohort.
        events: Each site's intraoperative readings.
        features: Each site's features at the end of surgery.
        fitted_models: Each site's models, by fold.
        predictors: The study's variables and prediction time.
        feature_settings: How series are filled and summarized.
        threshold_settings: The alert rule.
        settings: The landmarks and the bootstrap.
        seed: The seed of the bootstrap.
    """
    if predictors.prediction_time != "during_surgery":
        return LandmarkPredictions(), LandmarkEvaluation()
    minutes = resolve_landmark_minutes(cohorts, settings)
    parts = [
        predict_during_surgery(
            build_fold_predictors(train_cohort.site.name, models, test_cohort, threshold_settings),
            attach_events(test_cohort, test_events),
            test_features,
            predictors,
            feature_settings,
            minutes,
        )
        for train_cohort, models in zip(cohorts, fitted_models, strict=True)
        for test_cohort, test_events, test_features in zip(cohorts, events, features, strict=True)
    ]
    predictions = LandmarkPredictions.concatenate(parts)
    return predictions, predictions.evaluate_results(settings, seed)


def select_alert_thresholds(
    cohorts: list[Cohort], fitted_models: list[FittedFolds], settings: ThresholdSettings
) -> pd.DataFrame:
    """Apply the rules in `settings` to the out-of-fold risks of the `cohorts`' `fitted_models`."""
    return pl.concat(
        build_threshold_table(cohort.site.name, models, settings)
        for cohort, models in zip(cohorts, fitted_models, strict=True)
    ).to_pandas()


def compute_expert_weights(fitted_models: FittedFolds, features: Features) -> RoutingWeights:
    """Compute the router weights of PRIME-MoE in `fitted_models` for the held-out `features`."""
    return compute_routing_weights(fitted_models, features)


def describe_models(
    cohort: Cohort,
    folds: Splits,
    features: Features,
    predictors: Predictors,
    choice: ResolvedModels,
    fitted_models: FittedFolds,
) -> DevelopmentSummary:
    """Summarize how a site's models were developed, and recommend one.

    Args:
        cohort: The site's cohort.
        folds: The validation design and each case's part.
        features: The features of the eligible cases.
        predictors: The study's variables.
        choice: The models that were trained or skipped.
        fitted_models: The models, by fold.
    """
    return summarize_development(cohort, folds, features, predictors, choice, fitted_models)


def measure_performance(
    cohorts: list[Cohort],
    events: list[pl.LazyFrame],
    routing: list[RoutingWeights],
    developments: list[DevelopmentSummary],
    predictions: pd.DataFrame,
    later_repeats: pd.DataFrame,
    scenario_predictions: pd.DataFrame,
    thresholds: pd.DataFrame,
    predictors: Predictors,
    threshold_settings: ThresholdSettings,
    settings: EvaluationSettings,
    seed: int,
) -> tuple[Evaluation, pd.DataFrame]:
    """Evaluate the held-out predictions.

    Args:
        cohorts: Each site's cohort.
        events: Each site's intraoperative readings.
        routing: Each site's router weights.
        developments: Each site's training rows, for automatic risk tiers.
        predictions: The held-out predictions of the first repeat.
        later_repeats: Those of the other repeats of cross-validation.
        scenario_predictions: Those on altered inputs.
        thresholds: Each model's alert thresholds, by fold.
        predictors: The study's variables.
        threshold_settings: The alert rule and the risk tiers.
        settings: The bootstrap and the subgroups.
        seed: The seed of the bootstrap.

    Returns:
        Every result table, and the table of overall metrics.
    """
    sites = [cohort.site.name for cohort in cohorts]
    evaluation = evaluate_study(
        StudyPredictions(
            convert_predictions(predictions, later_repeats, cohorts),
            convert_table(scenario_predictions, SCENARIO_SCHEMA, "scenario_predictions", cohorts),
            convert_table(thresholds, THRESHOLD_SCHEMA, "thresholds"),
        ),
        dict(zip(sites, map(attach_events, cohorts, events), strict=True)),
        predictors,
        {site: r.weights for site, r in zip(sites, routing, strict=True) if len(r.weights)},
        threshold_settings,
        settings,
        seed,
        developments,
    )
    return evaluation, evaluation.metrics.to_pandas()


def package_models(
    cohorts: list[Cohort],
    events: list[pl.LazyFrame],
    features: list[Features],
    fitted_models: list[FittedFolds],
    developments: list[DevelopmentSummary],
    predictors: Predictors,
    evaluation: Evaluation,
    feature_settings: FeatureSettings,
    threshold_settings: ThresholdSettings,
    settings: BundleSettings,
) -> dict[str, Bundle]:
    """Build a bundle of each site's final models.

    Args:
        cohorts: Each site's cohort.
        events: Each site's intraoperative readings.
        features: Each site's features.
        fitted_models: Each site's models, by fold.
        developments: Each site's summary of its models.
        predictors: The study's variables.
        evaluation: The results, for each manifest.
        feature_settings: How series are filled and summarized.
        threshold_settings: The alert rules and the risk tiers.
        settings: Whether a bundle may hold patients' values.

    Returns:
        The bundles by `<site>/<model>`.
    """
    bundles: dict[str, Bundle] = {}
    for index, cohort in enumerate(map(attach_events, cohorts, events)):
        site_bundles = build_bundles(
            cohort,
            features[index],
            predictors,
            fitted_models[index],
            developments[index],
            evaluation,
            feature_settings,
            threshold_settings,
            settings,
        )
        bundles |= {f"{cohort.site.name}/{model}": bundle for model, bundle in site_bundles.items()}
    return bundles
