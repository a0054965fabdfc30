"""Fits the preprocessor in every fold, and builds the rows on which its models are trained."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from periop.core.parameters import DeviceName, PreprocessingSettings
from periop.features.constants import DEFAULT_FEATURE_CONSTANTS, FeatureConstants
from periop.features.extraction import Features
from periop.features.landmarks import Landmarks, sample_landmarks
from periop.features.predictors import Predictors
from periop.models.base import TrainingData
from periop.preprocessing.feature_selection import select_columns_by_importance
from periop.preprocessing.landmark_inputs import transform_landmarks
from periop.preprocessing.preprocessor import ModelInputs, Preprocessor
from periop.training.splits import Fold, Splits


@dataclass(frozen=True)
class PreparedFold:
    """A fold with the preprocessor that was fitted on its training rows."""

    fold: Fold
    preprocessor: Preprocessor
    outcome: np.ndarray  # of the training rows alone
    landmarks: Landmarks | None = None  # of the training rows, for `during_surgery`
    feature_constants: FeatureConstants = DEFAULT_FEATURE_CONSTANTS
    auxiliary_outcomes: dict[str, np.ndarray] = field(default_factory=dict)  # of the training rows

    def attach_auxiliary_outcomes(self, outcomes: dict[str, np.ndarray]) -> "PreparedFold":
        """Return a copy with the training rows of those `outcomes` that are commoner in them."""
        training = {name: labels[self.fold.train_indices] for name, labels in outcomes.items()}
        event_count = self.outcome.sum()
        commoner = {n: labels for n, labels in training.items() if np.nansum(labels) > event_count}
        return replace(self, auxiliary_outcomes=commoner)

    def repeat_by_landmark(self, values: np.ndarray) -> np.ndarray:
        """Convert `values`, one for each training case, to one for each row that models fit."""
        return values if self.landmarks is None else values[self.landmarks.case_indices]

    def build_training_data(
        self, inputs: ModelInputs, settings: Any, seed: int, device: DeviceName = "cpu"
    ) -> TrainingData[Any]:
        """Combine the fold's labels with the `inputs`, `settings`, `seed` and `device` of a fit."""
        return TrainingData(
            inputs,
            self.repeat_by_landmark(self.outcome),
            self.repeat_by_landmark(self.fold.inner_fold_ids),
            settings,
            seed,
            device,
            auxiliary_outcomes={
                name: self.repeat_by_landmark(labels)
                for name, labels in self.auxiliary_outcomes.items()
            },
            progress=None if self.landmarks is None else self.landmarks.progress,
        )


@dataclass(frozen=True)
class PreparedFolds:
    """Every prepared fold of a site."""

    folds: tuple[PreparedFold, ...]  # the final fold first


def prepare_folds(
    features: Features,
    outcome: np.ndarray,
    splits: Splits,
    predictors: Predictors,
    settings: PreprocessingSettings,
) -> PreparedFolds:
    """Fit a preprocessor for each fold in `splits`.

    `features`, `outcome`, `predictors` and `settings` are as for `prepare_fold`.
    """
    return PreparedFolds(
        tuple(prepare_fold(features, outcome, fold, predictors, settings) for fold in splits.folds)
    )


def prepare_fold(
    features: Features,
    outcome: np.ndarray,
    fold: Fold,
    predictors: Predictors,
    settings: PreprocessingSettings,
) -> PreparedFold:
    """Fit a preprocessor of `predictors` with `settings` on the training rows of `fold`.

    `features` and `outcome` cover all eligible cases. Only feature selection reads `outcome`.
    """
    train_indices = fold.train_indices
    preprocessor = Preprocessor.fit(features, train_indices, predictors, settings)
    if importance_fraction := settings.keep_importance:
        preprocessor = select_columns_by_importance(
            preprocessor, features, train_indices, outcome[train_indices], importance_fraction
        )
    landmarks = None
    if features.progress:
        seed = [fold.repeat, fold.number]
        landmarks = sample_landmarks(features, train_indices, settings.landmarks_per_case, seed)
    return PreparedFold(
        fold, preprocessor, outcome[train_indices], landmarks, predictors.feature_constants
    )


def build_fold_training_data(
    prepared_fold: PreparedFold,
    features: Features,
    settings: Any,
    seed: int,
    device: DeviceName,
    *,
    with_sequences: bool = False,
) -> TrainingData[Any]:
    """Preprocess the training rows of one fold.

    Args:
        prepared_fold: The fold's rows and fitted preprocessor.
        features: The features of all eligible cases.
        settings: The model family's section of the parameters.
        seed: The study's seed, which is combined with the fold's repeat and number.
        device: Where to train.
        with_sequences: Whether to include the intraoperative sequences.
    """
    fold, preprocessor = prepared_fold.fold, prepared_fold.preprocessor
    if prepared_fold.landmarks is None:
        inputs = preprocessor.transform_rows(
            features, fold.train_indices, include_sequences=with_sequences
        )
    else:
        inputs = transform_landmarks(
            preprocessor,
            features,
            fold.train_indices,
            prepared_fold.landmarks,
            prepared_fold.feature_constants,
            include_sequences=with_sequences,
        )
    fold_seed = int(np.random.default_rng([seed, fold.repeat, fold.number]).integers(2**31))
    return prepared_fold.build_training_data(inputs, settings, fold_seed, device)
