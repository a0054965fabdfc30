"""Monotone constraints on the baseline predictors, from their risk directions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from periop.core.lazy_imports import LazyModule
from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.preprocessing.preprocessor import FeatureSchema
from periop.schema.variables import SIGN_BY_RISK_DIRECTION

if TYPE_CHECKING:
    from scipy import sparse
else:
    sparse = LazyModule("scipy.sparse")  # not needed to score

# The elapsed time is a standardized rank, whose magnitude is at most the square root of 3.
ELAPSED_TIME_BOUND = 1.7321


def get_baseline_signs(feature_schema: FeatureSchema) -> np.ndarray:
    """Return 1 or -1 for each tabular column in which risk must rise or fall, and otherwise 0.

    Only baseline columns of `feature_schema` have a sign. A variable's first column is its value,
    whose direction also applies to its threshold indicators but not to its missing indicator.
    """
    signs = np.zeros(len(feature_schema.tabular_variables), np.int8)
    sign_by_variable: dict[str, int] = {}
    columns = zip(feature_schema.static_variables, feature_schema.risk_directions, strict=False)
    for column, (name, direction) in enumerate(columns):
        sign = sign_by_variable.setdefault(name, SIGN_BY_RISK_DIRECTION.get(direction, 0))
        signs[column] = sign if direction else 0
    return signs


def get_monotone_signs(training_data: TrainingData[TabularSettings]) -> np.ndarray:
    """Return `get_baseline_signs` for `training_data`, or zeros if `tabular.monotone` is false."""
    signs = get_baseline_signs(training_data.inputs.feature_schema)
    return signs if training_data.settings.monotone else np.zeros_like(signs)


@dataclass(frozen=True)
class SignConstraints:
    """Restricts coefficients to `transform @ parameters`, where `signs × parameters ≥ 0`."""

    signs: np.ndarray
    transform: "sparse.csr_array"

    @classmethod
    def from_signs(cls, signs: np.ndarray) -> "SignConstraints":
        """Give each coefficient the sign in `signs`, where 0 leaves it free."""
        return cls(signs, sparse.eye_array(len(signs), format="csr"))

    @classmethod
    def from_time_varying_signs(cls, signs: np.ndarray) -> "SignConstraints":
        """Give each effect `main + interaction × elapsed time` the sign in `signs` at all times.

        The coefficients are the main effects, then the interactions. The effect is linear in time,
        so its parameters are its values at the two bounds of the elapsed time.
        """
        is_signed = signs != 0
        half, slope = is_signed / 2, is_signed / (2 * ELAPSED_TIME_BOUND)
        diagonals = [[1 - half, half], [slope, ~is_signed - slope]]
        blocks = [[sparse.diags_array(diagonal) for diagonal in row] for row in diagonals]
        return cls(np.tile(signs, 2), sparse.block_array(blocks, format="csr"))
