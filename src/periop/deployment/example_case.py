"""An example case, made up from a manifest's input profiles and variable definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, sqrt

import numpy as np
import pandas as pd

from periop.bundle.manifest import Manifest
from periop.bundle.profiles import InputProfile
from periop.deployment.input_fields import InputField, list_input_fields
from periop.features.derived_variables import (
    DIASTOLIC_PRESSURE_VARIABLES,
    MEAN_PRESSURE_VARIABLES,
    SYSTOLIC_PRESSURE_VARIABLES,
)
from periop.harmonization.plan import DURATION_COLUMN
from periop.inference.calculator import RiskCalculator
from periop.inference.ingestion_plans import LONG_FORMAT_COLUMNS
from periop.models.equation.terms import Factor
from periop.schema.variables import Variable

# The example is an older patient with severe systemic disease, if the model accepts these values.
_PREFERRED_CHOICES = {"asa": 3}
_TEXTS = {"diagnosis_text": "Colon cancer", "procedure_text": "Right hemicolectomy"}
_AGE_WITHOUT_PROFILE_YEARS = 70
_MAX_MISSING_FRACTION = 0.5  # an input that more of the training cases lacked is left out
_BOUND_FIELDS = ("below", "at_most", "above", "at_least")  # of an equation's exclusion
_STEP_COUNT = 24  # the length of the operation, if the duration has no profile
# The direction in which each signal moves during the example's episode of hypotension.
_EPISODE_DIRECTIONS = {"hr": 1} | dict.fromkeys(
    (*MEAN_PRESSURE_VARIABLES, *SYSTOLIC_PRESSURE_VARIABLES, *DIASTOLIC_PRESSURE_VARIABLES), -1
)


@dataclass(frozen=True)
class ExampleCase:
    """A case that is no patient's, in the bundle's own layout."""

    values: dict[str, float | str]  # by field name
    record: pd.DataFrame | None  # `LONG_FORMAT_COLUMNS`; None for a model without series


@cache
def build_example_case(calculator: RiskCalculator) -> ExampleCase:
    """Make up a case that passes the input validation of `calculator`."""
    manifest, fields = calculator.manifest, list_input_fields(calculator)
    exclusions = equation.excluded if (equation := calculator.bundle.equation) else ()
    values = {
        field.name: _avoid_exclusions(_select_value(field, manifest), field, exclusions)
        for field in fields
        if field.is_required
        or field.name == DURATION_COLUMN
        or manifest.inputs[field.name].missing_share <= _MAX_MISSING_FRACTION
    } or {fields[0].name: _select_value(fields[0], manifest)}
    for field in fields:  # a score must agree with those of its components that are given
        rule = field.variable.derived
        if rule and (points := [float(values[name]) for name in rule.sum_of if name in values]):
            values[field.name] = sum(points)
    if not manifest.reads_series:
        return ExampleCase(values, None)
    return ExampleCase(values, _build_record(manifest, float(values[DURATION_COLUMN])))


def _select_value(field: InputField, manifest: Manifest) -> float | str:
    name, variable, profile = field.name, field.variable, manifest.inputs.get(field.name)
    if name == DURATION_COLUMN:
        return _select_duration(manifest)
    assert profile is not None
    if variable.kind == "text":
        return _TEXTS.get(name, "Example")
    if variable.kind == "category":
        shares = dict(zip(profile.levels, profile.shares, strict=False))
        eligible_levels = manifest.site.eligibility.anaesthesia if name == "anaesthesia" else None
        levels = [level for level in field.choices if level in (eligible_levels or field.choices)]
        return max(levels, key=lambda level: shares.get(str(level), 0), default="example")
    if name == "age":
        return round(profile.edges[-1] if profile.edges else _AGE_WITHOUT_PROFILE_YEARS)
    if not field.choices:
        return _round_value(_select_number(variable, profile), variable, profile)
    target = _select_number(variable, profile) if profile.edges else 0
    if variable.kind == "flag" and profile.edges:
        target = profile.edges[0]
    elif name in _PREFERRED_CHOICES:
        target = min(_PREFERRED_CHOICES[name], manifest.site.eligibility.max_asa or np.inf)
    return min(field.choices, key=lambda choice: abs(float(choice) - target))


def _avoid_exclusions(
    value: float | str, field: InputField, exclusions: Sequence[Factor]
) -> float | str:
    """Return `value` of `field` or, if one of `exclusions` applies to it, the first other value."""
    factors = [factor for factor in exclusions if factor.variable == field.name]
    candidates = [value, *field.choices]
    if not (field.choices or isinstance(value, str)):
        bounds = (getattr(factor, name) for factor in factors for name in _BOUND_FIELDS)
        candidates += [
            float(f"{bound * scale:.3g}") for bound in bounds if bound for scale in (1.1, 0.9, 1)
        ]
    dtype = float if field.variable.is_numeric else object
    is_excluded = np.zeros(len(candidates), bool)
    for factor in factors:
        is_excluded |= factor.evaluate(np.array(candidates, dtype)) > 0
    return candidates[is_excluded.argmin()]


def _select_duration(manifest: Manifest) -> float:
    profile = manifest.inputs.get(DURATION_COLUMN)
    minutes = _STEP_COUNT * manifest.predictors.step_minutes
    if profile and profile.edges:
        minutes = profile.edges[-1]
    minutes = min(minutes, manifest.max_elapsed_minutes or np.inf)
    return ceil(max(minutes, manifest.site.eligibility.min_duration_minutes or 0))


def _select_number(variable: Variable, profile: InputProfile) -> float:
    """Return the median in `profile`, or the next quintile on the side that is worse."""
    if edges := profile.edges:
        lower, upper = edges[(len(edges) - 1) // 2], edges[len(edges) // 2]
        return {"low": lower, "high": upper}.get(str(variable.worse), (lower + upper) / 2)
    if profile.low is not None:
        return profile.low
    low, high = variable.typical or (variable.low, variable.high)
    if low is None or high is None:
        return min(max(1.0, low or 0), np.inf if high is None else high)
    if low < 0 or variable.kind != "measurement":
        return min(max(0, low), high)
    return sqrt(max(low, high / 1000) * high)  # most such ranges are skewed to the right


def _round_value(value: float, variable: Variable, profile: InputProfile) -> float:
    has_integer_edges = profile.edges and all(edge.is_integer() for edge in profile.edges)
    is_integer = has_integer_edges or variable.kind in ("flag", "ordinal")
    return round(value) if is_integer else float(f"{value:.3g}")


def _build_record(manifest: Manifest, duration_minutes: float) -> pd.DataFrame:
    """Make up the series that most training cases had, with one episode of hypotension."""
    series = {
        name: profile.missing_share
        for name, profile in manifest.inputs.items()
        if name in manifest.predictors.series
    }
    max_missing_fraction = max(_MAX_MISSING_FRACTION, min(series.values()))
    names = [name for name, fraction in series.items() if fraction <= max_missing_fraction]
    variables = {name: manifest.predictors.series[name] for name in names}
    minutes = np.arange(0, duration_minutes, manifest.predictors.step_minutes)
    has_signal = any(variable.kind != "amount" for variable in variables.values())
    rows: list[tuple[float, str, float | str]] = []
    for index, (name, variable) in enumerate(variables.items()):
        profile = manifest.inputs[name]
        if not variable.is_numeric:
            rows += [(minute, name, variable.categories[0]) for minute in minutes]
            continue
        values = np.full(len(minutes), _select_number(variable, profile))
        if variable.kind == "measurement":
            values = _vary_signal(name, values, profile, phase=index)
        readings = [
            (minute, name, _round_value(value, variable, profile))
            for minute, value in zip(minutes, values, strict=True)
        ]
        is_single_dose = variable.kind == "amount" and has_signal
        rows += [readings[len(readings) // 2]] if is_single_dose else readings
    record = pd.DataFrame(rows, columns=list(LONG_FORMAT_COLUMNS))
    return record.sort_values("minute", kind="stable", ignore_index=True)


def _vary_signal(name: str, values: np.ndarray, profile: InputProfile, phase: int) -> np.ndarray:
    """Add an oscillation and the episode to the constant `values`, within the training range."""
    if not profile.edges or profile.low is None or profile.high is None:
        return values
    steps = np.arange(len(values))
    oscillation = np.sin(0.5 * steps + phase) + 0.6 * np.sin(1.7 * steps + 2 * phase)
    episode = np.exp(-(((steps / len(steps) - 0.6) / 0.1) ** 2))
    spread = profile.edges[-1] - profile.edges[0]
    change = spread * (0.12 * oscillation + 1.6 * _EPISODE_DIRECTIONS.get(name, 0) * episode)
    return (values + change).clip(profile.low, profile.high)
