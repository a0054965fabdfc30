"""The Gaussian priors of the regressions' coefficients, with sign priors from risk directions."""

import numpy as np

from periop.models.tabular.ridge_solver import CoefficientPrior
from periop.preprocessing.preprocessor import FeatureSchema
from periop.schema.variables import SIGN_BY_RISK_DIRECTION

# Scales up the prior of a linear term for a word, or for a column with a risk direction.
_INFORMATIVE_PRIOR_SCALE = 1.4
# Scales down the prior of summary columns: a series has about a dozen correlated ones, while a
# static variable has one.
_SUMMARY_PRIOR_SCALE = 0.4
# The prior SD of the effect shared by all columns with a risk direction, in SDs of a single effect.
_SHARED_EFFECT_SD = 4.0
# The relevance of a column with no marginal association, as a fraction of the mean relevance.
_MIN_RELEVANCE = 0.3
# The prior SD of an interaction with the elapsed time, relative to that of its main effect.
_TIME_INTERACTION_SCALE = 0.6
_SIGNS_BY_RISK_DIRECTION = {
    "high": (1, 1, 1),
    "low": (-1, -1, -1),
    "both": (-1, 0, 1),
    None: (0, 0, 0),
}


def build_linear_prior(feature_schema: FeatureSchema) -> CoefficientPrior:
    """Build the prior of one coefficient for each tabular column of `feature_schema`.

    Columns with a risk direction are shrunk less, and towards a shared effect rather than zero.
    """
    column_count = len(feature_schema.tabular_variables)
    directions = feature_schema.risk_directions or (None,) * column_count
    summary_start = column_count - len(feature_schema.summary_variables)
    scale = np.array([_INFORMATIVE_PRIOR_SCALE if d else 1 for d in directions], np.float32)
    scale[len(feature_schema.static_variables) : summary_start] = _INFORMATIVE_PRIOR_SCALE
    scale[summary_start:] *= _SUMMARY_PRIOR_SCALE
    signs = np.array([SIGN_BY_RISK_DIRECTION.get(d, 0) for d in directions], np.float32)
    return CoefficientPrior(scale, _scale_shared_direction(signs))


def build_additive_prior(
    feature_schema: FeatureSchema, basis_values: np.ndarray, outcome: np.ndarray
) -> CoefficientPrior:
    """Build the Gaussian prior of an additive model's coefficients.

    Columns with a stronger marginal association with the outcome are shrunk less. Columns with a
    risk direction have a sign prior: they are shrunk towards a shared effect rather than zero.

    Args:
        feature_schema: The tabular columns and their risk directions.
        basis_values: The results of `evaluate_tanh_basis`, concatenated along the columns.
        outcome: 0 or 1 for each row of `basis_values`.
    """
    is_time_varying = feature_schema.elapsed_time_column is not None
    basis_values = basis_values[:, : basis_values.shape[1] // (1 + is_time_varying)]
    mean = basis_values.mean(axis=0)
    variance = np.einsum("ij,ij->j", basis_values, basis_values) / len(basis_values) - mean**2
    event_mean = basis_values[outcome == 1].mean(axis=0)
    association = np.abs(event_mean - mean) / np.sqrt(variance.clip(min=1e-6))
    basis_size = basis_values.shape[1] // len(feature_schema.tabular_variables)
    max_association = association.reshape(basis_size, -1).max(axis=0)
    relevance = max_association / max(max_association.mean(), 1e-6) + _MIN_RELEVANCE
    scale = np.sqrt(relevance / relevance.mean())
    scale[len(scale) - len(feature_schema.summary_variables) :] *= _SUMMARY_PRIOR_SCALE

    directions = feature_schema.risk_directions or (None,) * len(feature_schema.tabular_variables)
    signs = np.array([_SIGNS_BY_RISK_DIRECTION[d] for d in directions], np.float32).T.ravel()
    shared_direction = _scale_shared_direction(signs)
    scale = np.tile(scale, basis_size)
    if is_time_varying:
        scale = np.concatenate([scale, _TIME_INTERACTION_SCALE * scale])
        shared_direction = np.concatenate([shared_direction, np.zeros_like(shared_direction)])
    return CoefficientPrior(scale, shared_direction)


def _scale_shared_direction(signs: np.ndarray) -> np.ndarray:
    return signs * np.float32(_SHARED_EFFECT_SD / np.maximum(1, np.linalg.norm(signs)))
