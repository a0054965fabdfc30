"""The interface of every model, its training data, and the log loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from periop.core import serialization
from periop.core.errors import PeriopError
from periop.core.parameters import DeviceName, ThresholdSettings
from periop.features.extraction import Progress
from periop.models.calibration import Calibration, compute_clipped_log_odds, fit_calibration
from periop.models.folds import get_validation_indices
from periop.models.landmark_calibration import AlertRule, LandmarkFit
from periop.models.registry import get_model_class, get_model_name
from periop.models.thresholds import Threshold, select_thresholds
from periop.preprocessing.preprocessor import ModelInputs

SettingsT = TypeVar("SettingsT", covariant=True)

MODEL_NAME_FILENAME = "name.txt"

_is_pickle_allowed = ContextVar("is_pickle_allowed", default=True)


@dataclass(frozen=True)
class TrainingData(Generic[SettingsT]):
    """The training rows of one fold. No test row ever reaches a model's `fit`."""

    inputs: ModelInputs
    outcome: np.ndarray
    inner_fold_ids: np.ndarray  # as in `Fold.inner_fold_ids`
    settings: SettingsT
    seed: int
    device: DeviceName = "cpu"
    base_model_fits: dict[str, "FitResult"] = field(default_factory=dict)  # of the same fold
    # By name, the run's commoner outcomes for the same rows; NaN where one is unknown.
    auxiliary_outcomes: dict[str, np.ndarray] = field(default_factory=dict)
    progress: Progress | None = None  # set if each case has a row for each of its landmarks

    @cached_property
    def rows_per_case(self) -> float:
        """The mean number of rows of a case, by which limits on counts of cases are multiplied."""
        return 1 / float(self.progress.is_finished.mean()) if self.progress else 1

    @cached_property
    def inner_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training and validation row indices of each inner fold."""
        fold_ids = self.inner_fold_ids
        return [
            (np.flatnonzero(fold_ids != fold_id), np.flatnonzero(fold_ids == fold_id))
            for fold_id in range(fold_ids.max() + 1)
        ]

    @cached_property
    def validation_indices(self) -> np.ndarray:
        """The validation row indices of `inner_splits`, concatenated."""
        return get_validation_indices(self.inner_fold_ids)

    @property
    def validation_outcome(self) -> np.ndarray:
        """The outcome at `validation_indices`."""
        return self.outcome[self.validation_indices]


class Model(ABC):
    """A frozen dataclass of arrays and plain values, so that saving it needs no code of its own."""

    stores_training_cases: ClassVar[bool] = False  # whether it holds patients' values
    requires_pickle: ClassVar[bool] = False  # whether only a run's cache may hold it

    @classmethod
    @abstractmethod
    def fit(cls, training_data: TrainingData[Any]) -> tuple[Self, np.ndarray]:
        """Fit a model to `training_data`.

        Returns:
            The model, and out-of-fold logits for `training_data.validation_indices`.
        """

    @abstractmethod
    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of each case in `inputs`."""

    @property
    @abstractmethod
    def parameter_count(self) -> int:
        """The number of weights, coefficients or tree nodes."""

    @property
    @abstractmethod
    def method_description(self) -> str:
        """One or two sentences for the report's methods section."""

    @property
    def uses_sequences(self) -> bool:
        """Whether it reads `ModelInputs.sequences`."""
        return False

    @property
    def uses_embeddings(self) -> bool:
        """Whether it embeds `ModelInputs.case_texts` with the run's frozen encoder."""
        return False

    @property
    def member_names(self) -> tuple[str, ...]:
        """The names of the models that it combines."""
        return ()

    @property
    def auxiliary_outcome_names(self) -> tuple[str, ...]:
        """The names of the run's other outcomes that it learned from."""
        return ()

    def save(self, directory: Path) -> None:
        """Write the model's fields and its registry name into `directory`."""
        _check_pickle_allowed(type(self))
        serialization.save_record(self, directory)
        (directory / MODEL_NAME_FILENAME).write_text(get_model_name(type(self)), encoding="utf-8")

    @staticmethod
    def load(directory: Path) -> "Model":
        """Read the built-in or registered model that `save` wrote into `directory`."""
        model_class = get_model_class((directory / MODEL_NAME_FILENAME).read_text(encoding="utf-8"))
        _check_pickle_allowed(model_class)
        return serialization.load_record(model_class, directory)


@contextmanager
def forbid_pickled_models() -> Iterator[None]:
    """Make `Model.save` and `Model.load` refuse a model that requires pickle, at any depth."""
    token = _is_pickle_allowed.set(False)
    try:
        yield
    finally:
        _is_pickle_allowed.reset(token)


def _check_pickle_allowed(model_class: type[Model]) -> None:
    if model_class.requires_pickle and not _is_pickle_allowed.get():
        raise PeriopError(
            "A bundle cannot hold a pickled classifier, since loading a pickle can run any code. "
            "Use a linear classifier, a tree or a forest, or periop.register_model."
        )


@dataclass(frozen=True)
class FitResult:
    """A model with its calibration, both from the training rows of one fold."""

    model: Model
    calibration: Calibration
    oof_logits: np.ndarray  # for `TrainingData.validation_indices`, before calibration
    duration_seconds: float
    calibration_outcome: np.ndarray  # of the validation rows on which it was calibrated
    calibration_risk: np.ndarray  # their calibrated out-of-fold risks
    tuning_description: str = ""  # the result of hyperparameter tuning, for the methods text
    landmark_fit: LandmarkFit | None = None  # if set, `calibration` is for finished operations

    def select_thresholds(self, settings: ThresholdSettings) -> tuple[Threshold, ...]:
        """Apply the rules in `settings` to the out-of-fold risks. No test row is involved."""
        return select_thresholds(self.calibration_outcome, self.calibration_risk, settings)

    def build_alert_rule(self, settings: ThresholdSettings) -> AlertRule:
        """Select the thresholds by `settings`, at the end and, if fitted, by elapsed time."""
        by_minute = self.landmark_fit.select_thresholds(settings) if self.landmark_fit else ()
        return AlertRule(settings.alert_rule, self.select_thresholds(settings), by_minute)


def compute_log_loss(outcome: np.ndarray, logits: np.ndarray) -> float:
    """Return the mean log loss of `logits` against the binary `outcome`."""
    return float(compute_case_log_losses(outcome, logits).mean())


def compute_case_log_losses(outcome: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return each case's log loss of `logits` against the binary `outcome`."""
    return np.logaddexp(0, np.where(outcome == 1, -logits, logits).astype(np.float64))


def compute_calibrated_log_loss(
    outcome: np.ndarray, logits: np.ndarray, calibration: Calibration | None = None
) -> float:
    """Return the mean of `compute_calibrated_case_log_losses`, which has the same parameters."""
    return float(compute_calibrated_case_log_losses(outcome, logits, calibration).mean())


def compute_calibrated_case_log_losses(
    outcome: np.ndarray, logits: np.ndarray, calibration: Calibration | None = None
) -> np.ndarray:
    """Return each case's log loss of `logits` against `outcome`, after `calibration`.

    By default the calibration is fitted here. Risks are clipped as in evaluation.
    """
    calibration = calibration or fit_calibration(outcome, logits)
    log_odds = compute_clipped_log_odds(calibration.compute_risk(logits))
    return compute_case_log_losses(outcome, log_odds)
