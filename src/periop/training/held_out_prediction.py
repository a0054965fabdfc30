"""Prediction for each fold's held-out rows, on the original and on modified inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy.special import expit

from periop.core.errors import PeriopError
from periop.core.parameters import FeatureSettings, ThresholdSettings
from periop.evaluation.shared_prediction import map_predictions, predict_fold_logits
from periop.evaluation.study_outputs import drop_imputed_asa
from periop.features.extraction import Features, extract_features, mask_features
from periop.features.predictors import Predictors
from periop.models.folds import FINAL_FOLD
from periop.models.landmark_calibration import AlertRule
from periop.models.risk_model import RiskModel
from periop.schema.cohort import Cohort
from periop.training.asa_baseline import find_scorable_cases
from periop.training.cross_validation import FittedFolds


@dataclass(frozen=True)
class FoldPredictor:
    """One fold's models, and the indices of the study cases that they score."""

    train_site: str
    models: dict[str, RiskModel]
    row_indices: np.ndarray
    repeat: int = 1
    fold: int = FINAL_FOLD
    alert_rules: dict[str, AlertRule] = field(default_factory=dict)  # by model
    group: str | None = None  # the held-out group, under leave-one-group-out


def build_fold_predictors(
    train_site: str,
    fitted_folds: FittedFolds,
    test_cohort: Cohort,
    threshold_settings: ThresholdSettings | None = None,
) -> list[FoldPredictor]:
    """Assign the study cases of `test_cohort` to the `fitted_folds` of `train_site`.

    At the training site each fold scores its test rows. At another site the final fold scores all.
    With `threshold_settings`, only the first repeat is returned, with its alert rules.
    """
    is_internal = test_cohort.site.name == train_site
    fold_predictors = []
    for fitted_fold in fitted_folds.folds if is_internal else [fitted_folds.final_fold]:
        fold = fitted_fold.prepared_fold.fold
        if (is_internal and not len(fold.test_indices)) or (threshold_settings and fold.repeat > 1):
            continue
        row_indices = fold.test_indices if is_internal else np.arange(len(test_cohort.study_cases))
        models = {name: fitted_fold.build_risk_model(name) for name in fitted_fold.fit_results}
        alert_rules = {
            name: fit.build_alert_rule(threshold_settings)
            for name, fit in fitted_fold.fit_results.items()
            if threshold_settings
        }
        fold_predictors.append(
            FoldPredictor(
                train_site, models, row_indices, fold.repeat, fold.number, alert_rules, fold.group
            )
        )
    return fold_predictors


def predict_site(
    fold_predictors: list[FoldPredictor],
    cohort: Cohort,
    features: Features,
    predictors: Predictors,
    settings: FeatureSettings,
    lead_minutes: tuple[float, ...],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Predict a site's held-out cases, and those of the first repeat again in each scenario.

    Args:
        fold_predictors: The models of one training site, with the rows that each fold scores.
        cohort: The test site.
        features: The features of its study cases.
        predictors: Determines which scenarios apply.
        settings: Used to extract the features again for a scenario.
        lead_minutes: Times before the end of surgery at which to truncate the series.

    Returns:
        The `held_out` and `scenarios` tables of `StudyPredictions`.

    Raises:
        PeriopError: If the ASA baseline must be evaluated and no test case has an ASA class.
    """
    cases = cohort.study_cases
    held_out = _predict_folds(fold_predictors, cases, features, np.arange(len(cases)))
    model_count = drop_imputed_asa(held_out)["model"].n_unique()
    is_internal = fold_predictors[0].train_site == cohort.site.name
    if model_count < (len(fold_predictors[0].models) if is_internal else 1):
        raise PeriopError(
            f"No test case of {cohort.site.name} has a value of 'asa', so the ASA baseline "
            "cannot be evaluated. Map the ASA class, or use another model."
        )

    first_repeat = [predictor for predictor in fold_predictors if predictor.repeat == 1]
    test_indices = np.unique(np.concatenate([predictor.row_indices for predictor in first_repeat]))
    null_columns = {"scenario": pl.lit(None, pl.String), "lead_minutes": pl.lit(None, pl.Float64)}
    scenario_tables = [held_out.clear().with_columns(**null_columns)]
    for scenario, lead_time, scenario_features in _iterate_scenarios(
        cohort, test_indices, features, predictors, settings, lead_minutes
    ):
        scenario_features = replace(scenario_features, embeddings=features.embeddings)
        scenario_tables.append(
            _predict_folds(first_repeat, cases, scenario_features, test_indices).with_columns(
                scenario=pl.lit(scenario), lead_minutes=pl.lit(lead_time, pl.Float64)
            )
        )
    return sort_predictions(held_out), sort_predictions(pl.concat(scenario_tables))


def _predict_folds(
    fold_predictors: list[FoldPredictor],
    cases: pl.DataFrame,
    features: Features,
    case_indices: np.ndarray,
) -> pl.DataFrame:
    """Predict each fold's rows of `cases`. `features` has those at the sorted `case_indices`."""

    def predict_fold(predictor: FoldPredictor) -> pl.DataFrame:
        rows = predictor.row_indices
        fold_features = features.take_rows(np.searchsorted(case_indices, rows))
        return predict_cases(predictor, cases[rows], fold_features)

    return pl.concat(map_predictions(predict_fold, fold_predictors, fold_predictors[0].models))


def build_threshold_table(
    train_site: str, fitted_folds: FittedFolds, settings: ThresholdSettings
) -> pl.DataFrame:
    """Return the thresholds by `settings` of `train_site`'s `fitted_folds`, in the first repeat."""
    return pl.DataFrame(
        {"train_site": train_site, "model": name, "fold": fold.number, **dict(threshold)}
        for fitted_fold in fitted_folds.folds
        if (fold := fitted_fold.prepared_fold.fold).repeat == 1
        for name, fit_result in fitted_fold.fit_results.items()
        for threshold in fit_result.select_thresholds(settings)
    )


def _iterate_scenarios(
    cohort: Cohort,
    row_indices: np.ndarray,
    features: Features,
    predictors: Predictors,
    settings: FeatureSettings,
    lead_minutes: tuple[float, ...],
) -> Iterator[tuple[str, float | None, Features]]:
    """Yield the name, the lead time and the features of each applicable scenario."""
    lab_names = {
        name
        for name, variable in predictors.variables.items()
        if variable.group == "lab" and not variable.series
    }
    if lab_names:
        all_rows = np.ones(len(row_indices), bool)
        yield (
            "without_labs",
            None,
            mask_features(features.take_rows(row_indices), lab_names, predictors, all_rows),
        )
    if not predictors.series:
        return
    cases = cohort.study_cases[row_indices]
    yield (
        "without_series",
        None,
        extract_features(cases, cohort.events.clear(), predictors, settings),
    )
    if predictors.prediction_time == "during_surgery":
        return  # landmarks replace lead times, which depend on the final duration
    duration = cases["duration_minutes"].to_numpy()
    for lead in lead_minutes:
        cutoff_minutes = np.maximum(duration - lead, np.minimum(duration, predictors.step_minutes))
        yield (
            "lead_time",
            lead,
            extract_features(cases, cohort.events, predictors, settings, cutoff_minutes),
        )


def predict_cases(
    fold_predictor: FoldPredictor, cases: pl.DataFrame, features: Features
) -> pl.DataFrame:
    """Apply each model of `fold_predictor` to `features`, whose rows `cases` identifies.

    Returns:
        The columns of `StudyPredictions.held_out`, with `alert` if there are alert rules.
    """
    tables = []
    for name, log_odds in predict_fold_logits(fold_predictor.models, features).items():
        model = fold_predictor.models[name]
        risk = expit(model.calibrate_logits(log_odds, features.progress))
        table = cases.select(
            pl.lit(fold_predictor.train_site).alias("train_site"),
            pl.col("site").alias("test_site"),
            pl.lit(name).alias("model"),
            "case_id",
            "patient_id",
            "outcome",
            risk=risk,
            raw_score=expit(log_odds),
            fold=pl.lit(fold_predictor.fold, pl.Int64),
            repeat=pl.lit(fold_predictor.repeat, pl.Int64),
            asa_imputed=~find_scorable_cases(name, model.preprocessor, features),
        )
        if fold_predictor.group is not None:
            table = table.with_columns(group=pl.lit(fold_predictor.group))
        if rule := fold_predictor.alert_rules.get(name):
            table = table.with_columns(alert=rule.flag_alerts(risk, features.progress))
        tables.append(table)
    return pl.concat(tables)


def sort_predictions(predictions: pl.DataFrame) -> pl.DataFrame:
    """Sort `predictions` by repeat, by model in order of appearance, and by case."""
    models = pl.Enum(predictions["model"].unique(maintain_order=True))
    return predictions.sort("repeat", pl.col("model").cast(models), "case_id", maintain_order=True)
