"""The built-in scores that are logistic equations, in the format of `periop import-model`."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from periop.evaluation.clinical_scores.base import ScoreInputs
from periop.harmonization.derivations import estimate_creatinine_clearance
from periop.models.equation.definition import EquationDefinition
from periop.models.equation.terms import find_missing_values, select_frame_columns

EQUATION_PATHS = {
    "sort": Path(__file__).with_name("sort.yml"),
    "euroscore_2": Path(__file__).with_name("euroscore2.yml"),
}


@cache
def load_score_equation(score_name: str) -> EquationDefinition:
    """Return the equation of `score_name`, a key of `EQUATION_PATHS`."""
    return EquationDefinition.read_file(EQUATION_PATHS[score_name])


def compute_equation_risk(score_name: str, inputs: ScoreInputs) -> pl.Expr:
    """Return the risk by the equation of `score_name` for `inputs`; null where it is undefined."""
    equation, cases = load_score_equation(score_name), inputs.cohort.cases
    columns, is_defined = dict[str, np.ndarray](), np.ones(len(cases), bool)
    for name in equation.input_names:
        rule = equation.dictionary[name].derived
        if inputs.has_variable(name):
            columns |= select_frame_columns(cases, [name])
        elif rule and all(map(inputs.has_variable, rule.source_variables)):
            sources = select_frame_columns(cases, rule.source_variables)
            columns[name] = estimate_creatinine_clearance(sources)
        else:
            columns[name] = np.full(
                len(cases), np.nan if equation.dictionary[name].is_numeric else None
            )
            if name in equation.site_optional:
                inputs.get_optional(name)
            elif name not in equation.optional_names:
                inputs.get_required(name)
            continue
        if name not in equation.optional_names:
            inputs.requested_names.add(name)
            is_defined &= ~find_missing_values(columns[name])
    for factor in equation.excluded:
        is_defined &= factor.evaluate(columns[factor.variable]) == 0
    inputs.approximations += equation.notes
    risk = np.where(is_defined, expit(equation.compute_log_odds(columns)), np.nan)
    return pl.lit(pl.Series(risk, nan_to_null=True))
