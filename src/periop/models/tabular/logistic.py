"""Ridge logistic regression, with monotone constraints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from periop.core.parallel_execution import map_in_threads
from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.priors import build_linear_prior
from periop.models.tabular.base import Hyperparameters, TabularModel
from periop.models.tabular.class_imbalance import compute_sample_weights
from periop.models.tabular.constraints import SignConstraints, get_monotone_signs
from periop.models.tabular.ridge_solver import CoefficientPrior, RidgeSolver
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs

# The prior SD of the log penalty. Cross-validation on a few dozen events selects it too noisily.
_LOG_PENALTY_PRIOR_SD = 0.6


@dataclass(frozen=True)
class LogisticModel(TabularModel):
    """Ridge logistic regression. A subclass can override the design, prior and constraints."""

    typical_penalty: ClassVar[float] = 55  # the median of the penalty's prior

    coefficients: np.ndarray
    intercept: float
    penalty: float

    @staticmethod
    def build_design_matrix(inputs: ModelInputs) -> np.ndarray:
        """Return the design matrix of `inputs`, which the coefficients multiply."""
        return inputs.tabular

    @staticmethod
    def build_prior(
        training_data: TrainingData[TabularSettings], design_matrix: np.ndarray, outcome: np.ndarray
    ) -> CoefficientPrior:
        """Return the sign prior for `training_data`, or plain ridge without `tabular.monotone`.

        `design_matrix` and `outcome` are the rows to fit, for a prior that depends on them.
        """
        if training_data.settings.monotone:
            return build_linear_prior(training_data.inputs.feature_schema)
        return CoefficientPrior.create_isotropic(design_matrix.shape[1])

    @staticmethod
    def build_constraints(feature_schema: FeatureSchema, signs: np.ndarray) -> SignConstraints:
        """Return the constraints that give each tabular column of `feature_schema` its `signs`."""
        return SignConstraints.from_signs(signs)

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the penalties in `settings.logistic`, strongest first."""
        return [{"penalty": value} for value in sorted(settings.logistic.penalty, reverse=True)]

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit on the `row_indices` of `training_data` with the penalty in `hyperparameters`."""
        design = cls.build_design_matrix(training_data.inputs.take_tabular_rows(row_indices))
        outcome = training_data.outcome[row_indices]
        weights = compute_sample_weights(training_data, row_indices)
        solver = cls._create_solver(training_data, design, outcome)
        penalty = hyperparameters["penalty"]
        return cls(*solver.fit(design, outcome, penalty, weights), penalty)

    @classmethod
    def _create_solver(
        cls, training_data: TrainingData[TabularSettings], design: np.ndarray, outcome: np.ndarray
    ) -> RidgeSolver:
        schema = training_data.inputs.feature_schema
        constraints = cls.build_constraints(schema, get_monotone_signs(training_data))
        return RidgeSolver(cls.build_prior(training_data, design, outcome), constraints)

    @classmethod
    def evaluate_candidates(
        cls, training_data: TrainingData[TabularSettings]
    ) -> Iterator[tuple[Hyperparameters, np.ndarray]]:
        """Yield each penalty with its out-of-fold log odds on `training_data`.

        The regularization path uses warm starts, and ends once the validation loss increases.
        """
        design = cls.build_design_matrix(training_data.inputs)
        outcome, splits = training_data.outcome, training_data.inner_splits
        solvers = [
            cls._create_solver(training_data, design[rows], outcome[rows]) for rows, _ in splits
        ]

        def predict_fold(penalty: float, fold_index: int) -> np.ndarray:
            train, validation = splits[fold_index]
            coefficients, intercept = solvers[fold_index].fit(
                design[train], outcome[train], penalty
            )
            return np.einsum("ij,j->i", design[validation], coefficients) + intercept

        best_loss = np.inf
        for hyperparameters in cls.list_candidates(training_data.settings):
            predict_folds = partial(predict_fold, hyperparameters["penalty"])
            oof_logits = np.concatenate(map_in_threads(predict_folds, range(len(splits))))
            yield hyperparameters, oof_logits
            loss = cls.compute_candidate_loss(training_data, hyperparameters, oof_logits)
            if loss > best_loss:
                return
            best_loss = loss

    @classmethod
    def compute_candidate_loss(
        cls,
        training_data: TrainingData[TabularSettings],
        hyperparameters: Hyperparameters,
        oof_logits: np.ndarray,
    ) -> float:
        """Add the log-normal prior of the penalty in `hyperparameters` to the loss of `oof_logits`.

        Like the other priors, it applies only if `training_data` has `tabular.monotone` set.
        """
        loss = super().compute_candidate_loss(training_data, hyperparameters, oof_logits)
        if not training_data.settings.monotone:
            return loss
        penalty_per_case = hyperparameters["penalty"] / training_data.rows_per_case
        deviation = np.log(penalty_per_case / cls.typical_penalty) / _LOG_PENALTY_PRIOR_SD
        return loss + deviation**2 / 2 * training_data.rows_per_case / len(oof_logits)

    def build_prediction_matrix(self, inputs: ModelInputs) -> np.ndarray:
        """Return the design matrix of `inputs` for prediction.

        Override this if `build_design_matrix` uses constants that a fitted model must store.
        """
        return self.build_design_matrix(inputs)

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`."""
        design = self.build_prediction_matrix(inputs)
        return np.einsum("ij,j->i", design, self.coefficients, dtype=np.float64) + self.intercept

    def compute_column_contributions(self, inputs: ModelInputs) -> np.ndarray:
        """Return the log-odds contribution of each tabular column of `inputs`, cases × columns."""
        terms = self.build_prediction_matrix(inputs) * self.coefficients
        return terms.reshape(len(inputs), -1, inputs.tabular.shape[1]).sum(axis=1)

    @property
    def parameter_count(self) -> int:
        """The number of coefficients, including the intercept."""
        return len(self.coefficients) + 1

    @property
    def method_description(self) -> str:
        """The selected penalty, for the report's Methods section."""
        return (
            f"Logistic regression with a ridge penalty of {self.penalty:g}. Columns with a sign "
            "prior, if any, are shrunk towards a shared effect in their direction of risk."
        )
