"""The stored forms of a fitted classifier. The array forms do not need scikit-learn."""

import pickle
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from periop.core.logistic import logit
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.models.base import Model, TrainingData
from periop.preprocessing.preprocessor import ModelInputs


@dataclass(frozen=True)
class FittedClassifier(Model):
    """The result of fitting a registered classifier."""

    description: str

    @classmethod
    def fit(cls, training_data: TrainingData[Any]) -> tuple[Self, np.ndarray]:
        """Raise `TypeError`: only the registered classifier can be fitted to `training_data`."""
        raise TypeError(f"{cls.__name__} is fitted through periop.register_classifier")

    @property
    def method_description(self) -> str:
        """The estimator and its parameters, for the report."""
        return self.description


@dataclass(frozen=True)
class LinearClassifier(FittedClassifier):
    """A linear classifier, with any affine pipeline steps folded into its coefficients."""

    coefficients: np.ndarray
    intercept: float

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the linear predictor for each case of `inputs`."""
        return self.compute_column_contributions(inputs).sum(axis=1) + self.intercept

    def compute_column_contributions(self, inputs: ModelInputs) -> np.ndarray:
        """Return each term of the linear predictor, in the shape of `inputs.tabular`."""
        return inputs.tabular * self.coefficients

    @property
    def parameter_count(self) -> int:
        """The number of coefficients, with the intercept."""
        return len(self.coefficients) + 1


@dataclass(frozen=True)
class TreeClassifier(FittedClassifier):
    """A decision tree, or the mean of several. The arrays are those of `RandomForestModel`."""

    root_indices: np.ndarray
    child_indices: np.ndarray
    split_columns: np.ndarray
    split_thresholds: np.ndarray
    event_fractions: np.ndarray
    min_probability: float  # probabilities are clipped to this distance from 0 and 1
    min_leaf_row_count: int

    @property
    def stores_training_cases(self) -> bool:  # type: ignore[override]
        """Whether a leaf is so small that its splits and outcome could describe a patient."""
        return self.min_leaf_row_count < MIN_PATIENT_COUNT

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the logit of the clipped mean leaf probability for each case of `inputs`."""
        from periop.models.tabular.random_forest import RandomForestModel  # imports Numba

        splits = self.child_indices, self.split_columns, self.split_thresholds
        forest = RandomForestModel(self.root_indices, *splits, self.event_fractions, {}, 0.0)
        return clip_logits(forest.predict(inputs), self.min_probability)

    @property
    def parameter_count(self) -> int:
        """The number of tree nodes."""
        return len(self.split_columns)


@dataclass(frozen=True)
class PickledClassifier(FittedClassifier):
    """A classifier that has no array form. A run's cache can hold it, but a bundle cannot."""

    requires_pickle: ClassVar[bool] = True

    pickled_estimator: np.ndarray  # bytes
    pickle_reason: str  # why it has no array form
    min_probability: float | None  # None for a classifier without `predict_proba`
    array_element_count: int

    @cached_property
    def estimator(self) -> Any:
        """The fitted estimator."""
        return pickle.loads(self.pickled_estimator.tobytes())

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the clipped logit, or else the decision function, for each case of `inputs`."""
        scores = compute_estimator_scores(self.estimator, inputs.tabular)
        return clip_logits(scores, self.min_probability)

    @property
    def parameter_count(self) -> int:
        """The number of array elements in the fitted estimator, as a measure of its size."""
        return self.array_element_count


def compute_estimator_scores(estimator: Any, matrix: np.ndarray) -> np.ndarray:
    """Apply `estimator` to `matrix`: the logit of `predict_proba`, or else `decision_function`.

    A probability of 0 or 1 gives an infinite score.
    """
    matrix = matrix.astype(np.float64)
    if hasattr(estimator, "predict_proba"):
        return logit(np.asarray(estimator.predict_proba(matrix), np.float64)[:, 1].clip(0, 1))
    return np.asarray(estimator.decision_function(matrix), np.float64).reshape(len(matrix))


def clip_logits(logits: np.ndarray, min_probability: float | None) -> np.ndarray:
    """Limit `logits` to those of `min_probability` and its complement, unless that is None."""
    if min_probability is None:
        return logits
    return logits.clip(logit(min_probability), -logit(min_probability))
