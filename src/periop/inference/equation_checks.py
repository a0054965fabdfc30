"""The cases for which an equation gives no risk, although each of their values is valid."""

from collections.abc import Iterator

import numpy as np

from periop.bundle.bundle import Bundle
from periop.features.extraction import Features
from periop.models.equation.model import EquationModel
from periop.models.equation.notation import describe_exclusion
from periop.models.equation.terms import find_missing_values
from periop.preprocessing.baseline_values import BaselineValues

# A published equation has no training range, and its terms grow without limit. Beyond these log
# odds, a risk is within about 1e-9 of 0 or 1.
_MAX_ABSOLUTE_LOG_ODDS = 20
_EXTREME_RISK_REASON = (
    "The equation gives a risk of almost exactly 0% or 100%. Check the values and their units"
)


def find_equation_exclusions(
    bundle: Bundle, features: Features
) -> Iterator[tuple[np.ndarray, str, tuple[str, ...]]]:
    """Yield masks of `features` with their reasons and inputs, if `bundle` is an equation."""
    model, predictors = bundle.risk_model.model, bundle.manifest.predictors
    if type(model) is not EquationModel:  # a fitted one has constant tails and no exclusions
        return
    equation = model.equation
    baseline = BaselineValues.from_features(features, tuple(predictors.numeric_variables))
    columns = baseline.select_columns(equation.input_names)
    for factor in equation.excluded:
        reason = describe_exclusion(factor, predictors.variables)
        yield factor.evaluate(columns[factor.variable]) > 0, reason, (factor.variable,)
    is_complete = ~np.any(
        [find_missing_values(columns[name]) for name in bundle.manifest.required], axis=0
    )
    log_odds = equation.compute_log_odds(columns)
    yield is_complete & (np.abs(log_odds) > _MAX_ABSOLUTE_LOG_ODDS), _EXTREME_RISK_REASON, ()
