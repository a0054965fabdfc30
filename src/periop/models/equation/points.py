"""The integer points table of the compact model, and the values at which an input is described."""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from math import log

import numpy as np
from scipy.optimize import brentq

from periop.core.logistic import expit
from periop.models.equation.candidates import find_nice_step
from periop.models.equation.notation import format_input_value
from periop.models.equation.terms import Columns, Equation, Term
from periop.schema.variables import Variable

# The points that double the odds are the first of these with enough points to an SD of the log
# odds, so that rounding loses little discrimination.
_POINTS_PER_DOUBLING_CHOICES, _MIN_POINTS_PER_SD = (3, 5, 10), 6
OTHER_LEVEL = "\0other"  # stands for any level that an equation does not name


@dataclass(frozen=True)
class PointsTable:
    """Points for each range or level of each input. The coefficients of `rows` are the points."""

    rows: tuple[Term, ...]
    zero_log_odds: float  # of a total of 0
    points_per_doubling: int  # of the odds

    @property
    def point_size(self) -> float:
        """The log odds of one point."""
        return log(2) / self.points_per_doubling

    def compute_totals(self, columns: Columns) -> np.ndarray:
        """Return the total points of each case in `columns`."""
        return Equation(intercept=0, terms=self.rows).compute_log_odds(columns)

    def look_up_risk(self, totals: np.ndarray) -> np.ndarray:
        """Return the risk for each of `totals`."""
        return expit(self.zero_log_odds + self.point_size * totals)


def list_input_values(equation: Equation, name: str, variable: Variable) -> np.ndarray:
    """Return the values of `variable`, called `name`, between which a compact `equation` changes.

    These are a spline's knots, the lowest grade of each step, or a category's levels.
    """
    terms = [term for term in equation.terms if term.variable == name and not term.missing]
    if not variable.is_numeric:
        return np.array([term.level[0] if term.level else OTHER_LEVEL for term in terms], object)
    if terms[0].is_indicator:
        return np.array([variable.low or 0, *(term.at_least for term in terms)], float)
    return np.array([terms[0].min, *(term.max for term in terms)])


def format_grade_range(grades: list[int], variable: Variable) -> str:
    """Format the consecutive `grades` of `variable`, which is an ordinal or a flag."""
    first, *others = (format_input_value(grade, variable) for grade in grades)
    if not others:
        return first
    return f"{first} or more" if grades[-1] == variable.high else f"{first} to {others[-1]}"


def get_missing_effect(equation: Equation, name: str) -> float:
    """Return the coefficient of a missing value of the input `name` in `equation`."""
    return next(
        term.coefficient for term in equation.terms if term.variable == name and term.missing
    )


def build_points_table(
    equation: Equation, variables: dict[str, Variable], columns: Columns
) -> PointsTable:
    """Round a compact `equation` of `variables` to points, of which an input's lowest are 0.

    The look-up is shifted to give the equation's mean risk for the training cases in `columns`.
    """
    exact_log_odds = equation.compute_log_odds(columns)
    min_points = _MIN_POINTS_PER_SD * log(2) / max(exact_log_odds.std(), 1e-6)
    *choices, finest = _POINTS_PER_DOUBLING_CHOICES
    table = PointsTable((), 0, next((n for n in choices if n >= min_points), finest))
    rows = tuple(
        row
        for name in equation.input_names
        for row in _build_input_rows(
            equation, name, variables[name], columns[name], table.point_size
        )
    )
    table, mean_risk = replace(table, rows=rows), expit(exact_log_odds).mean()
    log_odds = table.point_size * table.compute_totals(columns)
    zero_log_odds = brentq(
        lambda shift: expit(log_odds + shift).mean() - mean_risk, -log_odds.max() - 50, 50
    )
    return replace(table, zero_log_odds=zero_log_odds)


def _build_input_rows(
    equation: Equation,
    name: str,
    variable: Variable,
    training_values: np.ndarray,
    point_size: float,
) -> list[Term]:
    values = list_input_values(equation, name, variable)
    terms = [term for term in equation.terms if term.variable == name]
    lower_bounds, effects = values, equation.compute_effect(name, values)
    if not terms[0].is_indicator:  # each bin of a spline has its training cases' mean effect
        edges, recorded = (
            _select_bin_edges(values, effects / point_size),
            training_values[~np.isnan(training_values)],
        )
        bin_indices = np.searchsorted(
            edges.astype(np.float32), recorded.astype(np.float32), "right"
        )
        used_indices, bin_indices = np.unique(bin_indices, return_inverse=True)
        lower_bounds = np.r_[-np.inf, edges][used_indices]
        effects = np.bincount(bin_indices, equation.compute_effect(name, recorded)) / np.bincount(
            bin_indices
        )
    effects = np.r_[effects, get_missing_effect(equation, name)]
    points = np.round((effects - effects[:-1].min()) / point_size)
    points = (points - points.min()).tolist()
    if not variable.is_numeric:
        return [t.model_copy(update={"coefficient": p}) for t, p in zip(terms, points, strict=True)]
    bins = zip(lower_bounds.tolist(), points[:-1], strict=True)
    merged_bins = [next(group) for _, group in groupby(bins, key=lambda pair: pair[1])]
    bounds = pairwise([None, *(bound for bound, _ in merged_bins[1:]), None])
    rows = [
        Term(variable=name, at_least=low, below=high, coefficient=bin_points)
        if len(merged_bins) > 1
        else Term(variable=name, power=0, coefficient=bin_points)  # 1 for any recorded value
        for (low, high), (_, bin_points) in zip(bounds, merged_bins, strict=True)
    ]
    return [*rows, Term(variable=name, missing=True, coefficient=points[-1])]


def _select_bin_edges(knots: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the `knots`, which have these `points`, and round values up to a point apart."""
    edges, min_step = set(knots.tolist()), float((knots % 1 == 0).all())
    for (low, high), change in zip(pairwise(knots), np.abs(np.diff(points)), strict=True):
        if change > 1:
            step = max(find_nice_step((high - low) / change), min_step)
            multiples = step * np.arange(np.ceil(low / step), high / step)
            edges |= {float(f"{value:.8g}") for value in multiples}
    return np.array(sorted(edges))
