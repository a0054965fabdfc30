"""The candidate terms of the compact model, with their prior. No outcome is read."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT, find_shared_levels
from periop.features.predictors import Predictors
from periop.models.equation.terms import Term, find_missing_values
from periop.preprocessing.patient_statistics import has_min_patients
from periop.schema.variables import SIGN_BY_RISK_DIRECTION, RiskDirection, Variable

# The knots of a linear spline, which is constant beyond the outer two. A harmful tail gets more.
_KNOT_QUANTILES: dict[RiskDirection | None, tuple[float, ...]] = {
    "high": (0.01, 0.5, 0.9, 0.998),
    "low": (0.002, 0.1, 0.5, 0.99),
    "both": (0.005, 0.25, 0.75, 0.995),
    None: (0.005, 0.25, 0.75, 0.995),
}
# The prior correlation between the steps of an ordered variable, which favours a smooth effect.
_STEP_CORRELATION = 0.5
_MAX_LEVEL_COUNT = 12  # the rarer levels of a category share one term
_NICE_MANTISSAS = np.array([1, 2, 5])


@dataclass(frozen=True)
class CandidateInput:
    """The terms of one variable, of which the last is the indicator of a missing value.

    Each term's coefficient scales it to the range 0 to 1, and is negative if the risk must fall.

    Attributes:
        terms: The first are ordered steps (spline segments or grade thresholds), or else levels.
        step_signs: For each step, 1 or -1 if the risk must rise or fall along it, and otherwise 0.
        step_correlation: The prior correlation between the steps.
        is_missingness_fitted: Whether enough patients lack a value to estimate that effect.
    """

    terms: tuple[Term, ...]
    step_signs: tuple[int, ...]
    step_correlation: float
    is_missingness_fitted: bool

    @cached_property
    def is_non_negative(self) -> np.ndarray:
        """A mask of the terms whose fitted weight must not be negative."""
        return np.pad(self.step_signs, (0, len(self.terms) - len(self.step_signs))) != 0

    @cached_property
    def prior_precision(self) -> np.ndarray:
        """The inverse of the prior correlation matrix of the terms' weights."""
        correlation = np.zeros((len(self.terms), len(self.terms)))
        correlation[: len(self.step_signs), : len(self.step_signs)] = self.step_correlation
        np.fill_diagonal(correlation, 1)
        return np.linalg.inv(correlation)


def select_candidate_variables(predictors: Predictors) -> dict[str, Variable]:
    """Return the preoperative `predictors`, except a grade of another of them.

    Only the fields that fitting reads are kept, so that a changed label retrains nothing.
    """
    variables = predictors.preoperative_variables
    return {
        name: Variable(label="", **v.model_dump(include={"kind", "known", "low", "high", "worse"}))
        for name, v in variables.items()
        if not (v.derived and v.derived.grade_of in variables)
    }


def build_candidate(
    name: str, variable: Variable, values: np.ndarray, patient_keys: np.ndarray
) -> CandidateInput | None:
    """Return the candidate for `variable`, called `name`, or None if too few patients vary.

    `values` and `patient_keys` have an entry for each training case.
    """
    is_missing = find_missing_values(values)
    recorded, keys = values[~is_missing], patient_keys[~is_missing]
    if not has_min_patients(keys):
        return None
    if not variable.is_numeric:
        terms = _build_level_terms(name, recorded, keys)
    elif variable.kind == "flag" or variable.discrete_grades:
        terms = _build_grade_terms(name, variable, recorded, keys)
    else:
        knots = _select_knots(recorded, keys, _KNOT_QUANTILES[variable.worse])
        terms = [
            Term(variable=name, min=low, max=high, centre=low, coefficient=1 / (high - low))
            for low, high in pairwise(knots)
        ]
    if not terms:
        return None
    signs = [SIGN_BY_RISK_DIRECTION.get(variable.worse, 0)] * len(terms) * variable.is_numeric
    if variable.worse == "both" and len(signs) > 1:  # the risk rises towards either extreme
        signs[0], signs[-1] = -1, 1
    for index in np.flatnonzero(np.array(signs) < 0):
        terms[index] = terms[index].model_copy(update={"coefficient": -terms[index].coefficient})
    return CandidateInput(
        terms=(*terms, Term(variable=name, missing=True, coefficient=1)),
        step_signs=tuple(signs),
        step_correlation=0 if variable.worse == "both" else _STEP_CORRELATION,
        is_missingness_fitted=has_min_patients(patient_keys[is_missing]),
    )


def find_nice_step(limit: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed `limit`."""
    steps = _NICE_MANTISSAS * 10 ** np.floor(np.log10(limit * (1 + 1e-6)))
    return float(f"{steps[steps <= limit * (1 + 1e-6)].max():.1g}")


def _build_level_terms(name: str, values: np.ndarray, patient_keys: np.ndarray) -> list[Term]:
    """Return an indicator of each common level, most frequent first, and one of all others."""
    series = pl.Series("level", values.tolist(), pl.String)
    shared_levels = find_shared_levels(series, pl.Series(patient_keys))
    counts = series.filter(series.is_in(shared_levels.implode())).value_counts()
    levels = counts.sort("count", "level", descending=[True, False])["level"][:_MAX_LEVEL_COUNT]
    if len(levels) < 2:
        return []
    terms = [Term(variable=name, level=(level,), coefficient=1) for level in levels]
    return [*terms, Term(variable=name, other_than=tuple(levels), coefficient=1)]


def _build_grade_terms(
    name: str, variable: Variable, values: np.ndarray, patient_keys: np.ndarray
) -> list[Term]:
    """Return a threshold at each grade that enough patients have, and enough are below."""
    return [
        Term(variable=name, at_least=grade, coefficient=1)
        for grade in variable.discrete_grades or (1,)
        if has_min_patients(patient_keys[values == grade])
        and has_min_patients(patient_keys[values < grade])
    ]


def _select_knots(
    values: np.ndarray, patient_keys: np.ndarray, quantiles: tuple[float, ...]
) -> list[float]:
    """Return rounded `quantiles` of `values`, within the fifth lowest and highest patient's."""
    by_patient = pl.DataFrame({"value": values, "key": patient_keys}).group_by("key")
    extremes = by_patient.agg(low=pl.min("value"), high=pl.max("value"))
    low = extremes["low"].bottom_k(MIN_PATIENT_COUNT).to_numpy().max()
    high = extremes["high"].top_k(MIN_PATIENT_COUNT).to_numpy().min()
    knots = np.unique(np.quantile(values, quantiles).clip(low, high))
    if low >= high or len(knots) < 2:
        return []
    gaps = np.diff(knots)
    min_step = 1 if (values % 1 == 0).all() else 0
    steps = [
        max(find_nice_step(gap / 3), min_step)
        for gap in np.minimum(np.r_[gaps, np.inf], np.r_[np.inf, gaps])
    ]
    return sorted({float(f"{value + 0:.8g}") for value in np.round(knots / steps) * steps})
