"""The cardiac paper's multilayer perceptron, fitted by scikit-learn and stored as arrays."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from periop.core.parameters import TabularSettings
from periop.core.thread_limits import limit_blas_to_one_thread
from periop.models.base import TrainingData
from periop.models.tabular.base import Hyperparameters, TabularModel, expand_parameter_grid
from periop.models.tabular.class_imbalance import compute_sample_weights
from periop.preprocessing.preprocessor import ModelInputs

_MAX_ITERATIONS = 60


@dataclass(frozen=True)
class MlpModel(TabularModel):
    """A perceptron with one hidden ReLU layer."""

    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: float
    hyperparameters: Hyperparameters

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the parameter grid of `settings.mlp`."""
        return expand_parameter_grid(settings.mlp)

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit on the `row_indices` of `training_data` with `hyperparameters`."""
        from sklearn.exceptions import ConvergenceWarning  # not needed to score
        from sklearn.neural_network import MLPClassifier

        network = MLPClassifier(
            (hyperparameters["hidden_size"],),
            solver="lbfgs",
            alpha=hyperparameters["penalty"],
            max_iter=_MAX_ITERATIONS,
            random_state=training_data.seed,
        )
        with (
            limit_blas_to_one_thread(),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            tabular = training_data.inputs.tabular[row_indices].astype(np.float64)
            weights = compute_sample_weights(training_data, row_indices)
            network.fit(tabular, training_data.outcome[row_indices], sample_weight=weights)
        hidden_weights, output_weights = network.coefs_
        hidden_bias, output_bias = network.intercepts_
        return cls(
            hidden_weights,
            hidden_bias,
            output_weights[:, 0],
            float(output_bias[0]),
            hyperparameters,
        )

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`."""
        activations = np.maximum(inputs.tabular @ self.hidden_weights + self.hidden_bias, 0)
        return activations @ self.output_weights + self.output_bias

    @property
    def parameter_count(self) -> int:
        """The number of weights and biases."""
        return self.hidden_weights.size + 2 * len(self.output_weights) + 1

    @property
    def method_description(self) -> str:
        """The selected hyperparameters, for the report's Methods section."""
        return (
            "A multilayer perceptron with one hidden layer of {hidden_size} ReLU units and an L2 "
            "penalty of {penalty:g}, fitted with at most {iterations} iterations of L-BFGS."
        ).format(**self.hyperparameters, iterations=_MAX_ITERATIONS)
