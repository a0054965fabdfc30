"""The ASA class alone: the clinical baseline that other models are compared with."""

from dataclasses import dataclass

import numpy as np

from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.tabular.base import Hyperparameters
from periop.models.tabular.constraints import SignConstraints
from periop.models.tabular.logistic import LogisticModel
from periop.models.tabular.ridge_solver import CoefficientPrior
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs


@dataclass(frozen=True)
class AsaBaselineModel(LogisticModel):
    """Logistic regression on the ASA class as a continuous predictor."""

    @staticmethod
    def build_design_matrix(inputs: ModelInputs) -> np.ndarray:
        """Return the ASA column of `inputs`."""
        return inputs.tabular[:, [inputs.feature_schema.static_variables.index("asa")]]

    @staticmethod
    def build_prior(
        training_data: TrainingData[TabularSettings], design_matrix: np.ndarray, outcome: np.ndarray
    ) -> CoefficientPrior:
        """Return the plain ridge prior, whatever `training_data`, `design_matrix` and `outcome`."""
        return CoefficientPrior.create_isotropic(1)

    @staticmethod
    def build_constraints(feature_schema: FeatureSchema, signs: np.ndarray) -> SignConstraints:
        """Return the constraint in `signs` for the ASA column of `feature_schema`."""
        return SignConstraints.from_signs(signs[[feature_schema.static_variables.index("asa")]])

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return one weak penalty, regardless of `settings`."""
        return [{"penalty": 0.1}]

    def compute_column_contributions(self, inputs: ModelInputs) -> np.ndarray:
        """Return the log-odds contribution of each column of `inputs`: zero except for ASA."""
        asa_column = inputs.feature_schema.static_variables.index("asa")
        contributions = np.zeros_like(inputs.tabular)
        contributions[:, [asa_column]] = self.build_design_matrix(inputs) * self.coefficients
        return contributions

    @property
    def method_description(self) -> str:
        """A description for the report's Methods section."""
        return "Logistic regression on the ASA class alone, as a continuous predictor."
