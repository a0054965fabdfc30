"""A support vector machine with a radial basis function kernel."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.tabular.base import Hyperparameters, TabularModel, expand_parameter_grid
from periop.models.tabular.class_imbalance import compute_sample_weights
from periop.models.tabular.distances import iterate_squared_distances
from periop.preprocessing.preprocessor import ModelInputs

MAX_CASES_PER_CLASS = 5000  # fitting time is quadratic in the number of cases


@dataclass(frozen=True)
class SvmModel(TabularModel):
    """A support vector machine, which stores training cases as its support vectors."""

    stores_training_cases: ClassVar[bool] = True
    outputs_logits: ClassVar[bool] = False

    support_vectors: np.ndarray
    dual_coefficients: np.ndarray
    intercept: float
    hyperparameters: Hyperparameters

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the parameter grid of `settings.svm`."""
        return expand_parameter_grid(settings.svm)

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit on a sample of the `row_indices` of `training_data` with `hyperparameters`."""
        from sklearn.svm import SVC  # not needed to score

        shuffled = np.random.default_rng(training_data.seed).permutation(row_indices)
        class_samples = [
            shuffled[training_data.outcome[shuffled] == value][:MAX_CASES_PER_CLASS]
            for value in (0, 1)
        ]
        row_indices = np.sort(np.concatenate(class_samples))
        tabular = training_data.inputs.tabular[row_indices]
        classifier = SVC(
            C=hyperparameters["cost"], gamma=hyperparameters["gamma"] / tabular.shape[1]
        )
        weights = compute_sample_weights(training_data, row_indices)
        classifier.fit(tabular, training_data.outcome[row_indices], sample_weight=weights)
        intercept = float(classifier.intercept_[0])
        support_vectors = tabular[classifier.support_]
        return cls(support_vectors, classifier.dual_coef_[0], intercept, hyperparameters)

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the decision function for `inputs`, which calibration converts to log odds."""
        gamma = self.hyperparameters["gamma"] / self.support_vectors.shape[1]
        distance_chunks = iterate_squared_distances(inputs.tabular, self.support_vectors)
        margins = [np.exp(-gamma * chunk) @ self.dual_coefficients for chunk in distance_chunks]
        return np.concatenate(margins) + self.intercept

    @property
    def parameter_count(self) -> int:
        """The number of dual coefficients, plus the intercept."""
        return len(self.dual_coefficients) + 1

    @property
    def method_description(self) -> str:
        """The selected hyperparameters, for the report's Methods section."""
        return (
            "A support vector machine with a radial basis function kernel (cost {cost:g}, gamma "
            "{gamma:g} divided by the number of columns), fitted on at most {max_cases:,} cases "
            "per class."
        ).format(**self.hyperparameters, max_cases=MAX_CASES_PER_CLASS)
