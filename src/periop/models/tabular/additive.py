"""A penalized generalized additive model with a tanh basis and sign priors."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.basis_expansion import (
    DEFAULT_BASIS,
    TanhBasis,
    evaluate_tanh_basis,
)
from periop.models.priors import build_additive_prior
from periop.models.tabular.constraints import SignConstraints
from periop.models.tabular.logistic import LogisticModel
from periop.models.tabular.ridge_solver import CoefficientPrior
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs


@dataclass(frozen=True)
class AdditiveModel(LogisticModel):
    """Ridge logistic regression on a tanh basis expansion of each tabular column."""

    typical_penalty: ClassVar[float] = 22

    basis: TanhBasis = field(default_factory=lambda: DEFAULT_BASIS)

    @staticmethod
    def build_design_matrix(inputs: ModelInputs) -> np.ndarray:
        """Expand `inputs` with `DEFAULT_BASIS`, for fitting."""
        return _expand_basis(inputs, DEFAULT_BASIS)

    def build_prediction_matrix(self, inputs: ModelInputs) -> np.ndarray:
        """Expand `inputs` with the stored `basis`, which may differ from the current default."""
        return _expand_basis(inputs, self.basis)

    @staticmethod
    def build_prior(
        training_data: TrainingData[TabularSettings], design_matrix: np.ndarray, outcome: np.ndarray
    ) -> CoefficientPrior:
        """Return `build_additive_prior` for `training_data`, `design_matrix` and `outcome`."""
        return build_additive_prior(training_data.inputs.feature_schema, design_matrix, outcome)

    @staticmethod
    def build_constraints(feature_schema: FeatureSchema, signs: np.ndarray) -> SignConstraints:
        """Give each basis function of `feature_schema` its column's `signs`, as all increase."""
        basis_signs = np.tile(signs, len(DEFAULT_BASIS.centres_sd))
        if feature_schema.elapsed_time_column is None:
            return SignConstraints.from_signs(basis_signs)
        return SignConstraints.from_time_varying_signs(basis_signs)

    @property
    def method_description(self) -> str:
        """The basis, penalty and priors, for the report's Methods section."""
        return (
            "A penalized generalized additive model with a logit link and "
            f"{len(self.basis.centres_sd)} hyperbolic tangent (tanh) basis functions per "
            f"predictor column. The ridge penalty ({self.penalty:g}) is weaker for columns with a "
            "stronger marginal association with the outcome. Columns with a sign prior, if any, "
            "are shrunk towards a shared effect in their direction of risk."
        )


def _expand_basis(inputs: ModelInputs, basis: TanhBasis) -> np.ndarray:
    time_column = inputs.feature_schema.elapsed_time_column
    return np.concatenate(evaluate_tanh_basis(inputs.tabular, np.tanh, basis, time_column), axis=1)
