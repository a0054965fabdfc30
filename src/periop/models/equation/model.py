"""A fixed logistic equation as a model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from periop.core.errors import PeriopError
from periop.models.base import Model, TrainingData
from periop.models.calibration import Calibration
from periop.models.equation.terms import Equation
from periop.preprocessing.preprocessor import ModelInputs


@dataclass(frozen=True)
class EquationModel(Model):
    """An equation of the unscaled baseline values.

    Attributes:
        equation: Gives the log odds.
        term_means: The value of each term from which attributions are measured.
    """

    equation: Equation
    term_means: np.ndarray

    @classmethod
    def fit(cls, training_data: TrainingData[Any]) -> tuple[Self, np.ndarray]:
        """Raise `PeriopError` for any `training_data`, since the coefficients are given."""
        raise PeriopError("An imported equation is not trained. Use `periop recalibrate`.")

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`."""
        columns = inputs.get_baseline().select_columns(self.equation.input_names)
        return np.full(len(inputs), self.equation.compute_log_odds(columns))

    def calibrate_equation(self, calibration: Calibration) -> Equation:
        """Return the equation of the log odds after `calibration`, which must be logistic."""
        assert not calibration.knots
        return self.equation.apply_calibration(calibration.intercept, calibration.slope)

    @property
    def intercept(self) -> float:
        """The log odds at `term_means`."""
        return self.equation.intercept + float(self.term_means @ self.equation.coefficients)

    def compute_column_contributions(self, inputs: ModelInputs) -> np.ndarray:
        """Return each term's contribution to `inputs`, in the first column of its variable."""
        equation, names = self.equation, inputs.feature_schema.tabular_variables
        design = equation.build_design_matrix(
            inputs.get_baseline().select_columns(equation.input_names)
        )
        contributions = np.zeros(inputs.tabular.shape)
        for term, values in zip(equation.terms, (design - self.term_means).T, strict=True):
            contributions[:, names.index(term.variable)] += term.coefficient * values
        return contributions

    @property
    def parameter_count(self) -> int:
        """The number of non-zero coefficients, and the intercept."""
        return int(np.count_nonzero(self.equation.coefficients)) + 1

    @property
    def method_description(self) -> str:
        """A description for the model card."""
        return "A logistic equation, imported unchanged."
