"""Held-out predictions of a `during_surgery` model, at fixed landmarks and along each case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.core.parameters import EvaluationSettings, FeatureSettings
from periop.core.progress import track_progress
from periop.evaluation.landmarks import LandmarkEvaluation, evaluate_landmarks
from periop.features.extraction import Features, extract_features
from periop.features.landmarks import iterate_trajectories
from periop.features.predictors import Predictors
from periop.harmonization.plan import DURATION_COLUMN
from periop.schema.cohort import Cohort
from periop.training.held_out_prediction import FoldPredictor, predict_cases, sort_predictions

_CANDIDATE_MINUTES = (5, 10, 15, 30, 60, 120, 180, 240, 360, 720, 1440, 2160, 2880, 4320, 7200)
_MIN_UNDER_WAY_FRACTION = 0.1  # of the cases, at the last automatic landmark
_MAX_LANDMARK_RATIO = 12  # of the last automatic landmark to the first
_CASE_COLUMNS = (
    *("train_site", "test_site", "model", "case_id", "patient_id"),
    *("outcome", "fold", "repeat", "asa_imputed"),
)


@dataclass(frozen=True)
class LandmarkPredictions:
    """The two arguments of `evaluate_landmarks`. They are empty for other prediction times."""

    at_landmarks: pl.DataFrame = field(default_factory=pl.DataFrame)
    alerts: pl.DataFrame = field(default_factory=pl.DataFrame)

    @classmethod
    def concatenate(cls, parts: Sequence["LandmarkPredictions"]) -> "LandmarkPredictions":
        """Stack the tables of `parts`."""
        at_landmarks = pl.concat((part.at_landmarks for part in parts), how="diagonal")
        return cls(at_landmarks, pl.concat(part.alerts for part in parts))

    def evaluate_results(self, settings: EvaluationSettings, seed: int) -> LandmarkEvaluation:
        """Apply `evaluate_landmarks` with `settings` and `seed`, unless the tables are empty."""
        if self.alerts.is_empty():
            return LandmarkEvaluation()
        return evaluate_landmarks(self.at_landmarks, self.alerts, settings, seed)

    def build_result_tables(self, evaluation: LandmarkEvaluation) -> dict[str, pl.DataFrame]:
        """Return the published tables of these predictions and their `evaluation`, by file stem."""
        if self.alerts.is_empty():
            return {}
        return {
            "landmark_predictions": self.at_landmarks.drop("repeat", "alert"),
            "landmark_metrics": evaluation.metrics,
            "operation_alerts": self.alerts.drop("repeat"),
        }


def resolve_landmark_minutes(
    cohorts: Sequence[Cohort], settings: EvaluationSettings
) -> tuple[float, ...]:
    """Return `settings.landmark_minutes`, or for "auto" round times that suit the `cohorts`.

    Raises:
        PeriopError: If no case is still under way at a requested minute.
    """
    durations = np.concatenate([c.study_cases[DURATION_COLUMN].fill_null(0) for c in cohorts])
    if settings.landmark_minutes == "auto":
        reached = [
            m for m in _CANDIDATE_MINUTES if (durations > m).mean() >= _MIN_UNDER_WAY_FRACTION
        ]
        return tuple(float(m) for m in reached if m * _MAX_LANDMARK_RATIO >= reached[-1]) or (0.0,)
    if (last_minute := max(settings.landmark_minutes)) >= durations.max():
        raise PeriopError(
            f"evaluation.landmark_minutes: no {cohorts[0].site.case_noun} is still under way at "
            f"minute {last_minute:g}. Give earlier times, in minutes from the start of surgery."
        )
    return tuple(sorted(set(settings.landmark_minutes)))


def predict_during_surgery(
    fold_predictors: list[FoldPredictor],
    cohort: Cohort,
    features: Features,
    predictors: Predictors,
    settings: FeatureSettings,
    landmark_minutes: Iterable[float],
) -> LandmarkPredictions:
    """Predict the held-out cases under way at each landmark, and follow each one's alert.

    Args:
        fold_predictors: One repeat's models and alert rules, with the rows that each fold scores.
        cohort: The test site.
        features: The features of its study cases at the end.
        predictors: The variables to extract.
        settings: How series are filled and summarized.
        landmark_minutes: The minutes from the start of surgery.
    """
    cases = cohort.study_cases
    durations, tables = cases[DURATION_COLUMN].to_numpy(), []
    test_indices = np.unique(np.concatenate([p.row_indices for p in fold_predictors]))
    for minute in landmark_minutes:
        indices = test_indices[durations[test_indices] > minute]
        if not len(indices):
            continue
        cutoff_minutes = np.full(len(indices), minute)
        known = extract_features(
            cases[indices], cohort.events, predictors, settings, cutoff_minutes
        )
        known = replace(known, embeddings=features.embeddings)
        minute_tables = [
            predict_cases(predictor, cases[indices[rows]], known.take_rows(rows))
            for predictor in fold_predictors
            if len(rows := np.flatnonzero(np.isin(indices, predictor.row_indices)))
        ]
        tables.append(pl.concat(minute_tables).with_columns(minute=pl.lit(minute, pl.Float64)))
    return LandmarkPredictions(
        sort_predictions(pl.concat(tables)) if tables else pl.DataFrame(),
        _summarize_alerts(fold_predictors, cohort, features, predictors),
    )


def _summarize_alerts(
    fold_predictors: list[FoldPredictor], cohort: Cohort, features: Features, predictors: Predictors
) -> pl.DataFrame:
    """Follow each held-out case's alert over every grid minute and its end."""
    cases, tables = cohort.study_cases.select("site", "case_id", "patient_id", "outcome"), []
    for predictor in track_progress(fold_predictors, "Trajectories"):
        chunks = iterate_trajectories(features, predictor.row_indices, predictors.feature_constants)
        for row_indices, points in chunks:
            assert points.progress is not None
            minutes = np.tile(points.progress.minutes.astype(np.float64), len(predictor.models))
            trajectories = predict_cases(predictor, cases[row_indices], points)
            tables.append(count_alerts(trajectories.with_columns(minute=minutes), _CASE_COLUMNS))
    return sort_predictions(pl.concat(tables))


def count_alerts(trajectories: pl.DataFrame, case_columns: Sequence[str]) -> pl.DataFrame:
    """Summarize `alert` by ascending `minute` in `trajectories`, for each key in `case_columns`.

    An alert lasts until the next point, and is counted each time that it turns on.
    """
    alert, minute = pl.col("alert"), pl.col("minute")
    return trajectories.group_by(case_columns, maintain_order=True).agg(
        duration_minutes=minute.last(),
        alert_count=(alert & ~alert.shift(fill_value=False)).sum().cast(pl.Int64),
        first_alert_minute=minute.filter(alert).min(),
        alert_minutes=(minute.shift(-1) - minute).filter(alert).sum(),
        alert_at_end=alert.last(),
    )
