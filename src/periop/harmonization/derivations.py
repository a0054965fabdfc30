"""Derived variables: body mass index, grades, summed indices, age and durations."""

from typing import NamedTuple

import numpy as np

from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization.columns import ColumnArrays, coalesce_times, get_numeric_column, get_times
from periop.harmonization.findings import FindingLog
from periop.harmonization.plan import DURATION_COLUMN, HarmonizationPlan
from periop.harmonization.rejections import RejectionCause, Rejections, make_rejections
from periop.harmonization.values import ValueCleaner
from periop.schema.variables import Variable
from periop.sources.parsing.calendar import compute_ages

# To de-identify patients over 89, MIMIC-III and others move the birth back to about 300 years.
_SHIFTED_AGE_RANGE_YEARS, _TOP_CODED_AGE_YEARS = (299, 320), 90
_BMI_RELATIVE_TOLERANCE = 0.1  # the weight may have been measured on another day
_ROUNDING_RELATIVE_TOLERANCE = 0.01  # of a graded value: an eGFR written as 60 may be 59.6


class DerivedValueBounds(NamedTuple):
    """The value and range that a variable's inputs imply for each case; NaN if unconstrained."""

    value: np.ndarray  # NaN unless the inputs determine it
    low: np.ndarray  # the range of values consistent with the inputs
    high: np.ndarray


def add_derived_values(
    plan: HarmonizationPlan, cases: ColumnArrays, findings: FindingLog, rejections: list[Rejections]
) -> None:
    """Fill the missing values of each derived variable of `plan` in `cases`, in place.

    Recorded values are checked against their inputs. Contradictions and implausible derived values
    are added to `findings` and `rejections`.
    """

    def has_input(input_name: str) -> bool:
        return (
            input_name in cases
            or f"@{input_name}" in cases
            or (input_name == "start" and "@date" in cases)
        )

    if "@cause:asa" in cases and "emergency" in plan.variables:
        _apply_asa_suffix(cases, findings, rejections)
    cleaner = ValueCleaner(plan.derived_bindings, rejections)
    for index, name in enumerate(plan.derived_bindings.targets):
        variable = plan.variables[name]
        if not (any if variable.derived else all)(map(has_input, plan.derivation_inputs[name])):
            continue
        if variable.derived or name == "bmi":
            expected = _compute_derived_bounds(variable, cases)
            if name in cases or variable.derived:
                _check_recorded_values(name, variable, cases, expected, findings, rejections)
            values = expected.value.round(4)
        elif name in cases and not np.isnan(cases[name]).any():
            continue
        else:
            values = _derive_from_times(plan, name, cases, findings).round(4)
        if name in cases:
            values[~np.isnan(cases[name])] = np.nan
        cleaner.clean_columns(values, np.zeros(len(values), np.int8), [index], values)
        cases[name] = np.fmax(cases[name], values) if name in cases else values
    cleaner.report_findings(findings)


def _apply_asa_suffix(
    cases: ColumnArrays, findings: FindingLog, rejections: list[Rejections]
) -> None:
    has_suffix = cases["@cause:asa"] == RejectionCause.ASA_EMERGENCY_SUFFIX
    emergency = get_numeric_column(cases, "emergency")
    cases["emergency"] = np.where(has_suffix & np.isnan(emergency), 1, emergency)
    rows = (has_suffix & (emergency == 0)).nonzero()[0]
    texts = [f"the ASA class is '{text}'" for text in cases["@text:asa"][rows]]
    rejections.append(make_rejections(rows, RejectionCause.CONTRADICTION, "emergency", texts, 0))
    message = "The ASA class has the suffix E, but the operation is not an emergency."
    findings.add_finding("warning", "contradiction", "emergency", len(rows), message)


def _check_recorded_values(
    name: str,
    variable: Variable,
    cases: ColumnArrays,
    expected: DerivedValueBounds,
    findings: FindingLog,
    rejections: list[Rejections],
) -> None:
    """Reject the values of `name` that contradict its inputs. A study retains them as recorded."""
    recorded = get_numeric_column(cases, name)
    is_contradicted = (recorded < expected.low) | (recorded > expected.high)
    # A missing score would be imputed as typical, although its inputs imply a higher one.
    is_incomplete = np.isnan(recorded) & np.isnan(expected.value) & (expected.low > 0)
    if not len(rows := (is_contradicted | is_incomplete).nonzero()[0]):
        return
    texts = [
        f"its parts give {_format_derived_bounds(variable, *bounds)}"
        for bounds in zip(*(array[rows].tolist() for array in expected), strict=True)
    ]
    causes = np.where(is_incomplete[rows], RejectionCause.INCOMPLETE, RejectionCause.CONTRADICTION)
    rejections.append(make_rejections(rows, causes, name, texts, recorded[rows]))
    message = "Values disagree with the variables that they follow from, and were kept as recorded."
    findings.add_finding(
        "warning", "contradiction", name, np.count_nonzero(is_contradicted), message
    )


def _format_derived_bounds(variable: Variable, value: float, low: float, high: float) -> str:
    if not np.isnan(value):
        return variable.format_value(round(value, 1))
    return f"at least {low:g}" if np.isinf(high) else f"{low:g} to {high:g}"


def _compute_derived_bounds(variable: Variable, cases: ColumnArrays) -> DerivedValueBounds:
    """Compute the bounds from the rule `variable.derived`, or those of `bmi` if it has none."""
    if (rule := variable.derived) is None:
        bmi = cases["weight"] / (cases["height"] / 100) ** 2
        return DerivedValueBounds(
            bmi, bmi * (1 - _BMI_RELATIVE_TOLERANCE), bmi * (1 + _BMI_RELATIVE_TOLERANCE)
        )
    if rule.formula:  # an estimate, which a measured value does not contradict
        clearance = estimate_creatinine_clearance(cases)
        return DerivedValueBounds(clearance, *np.full((2, len(clearance)), np.nan))
    if rule.sum_of:
        terms = np.array([get_numeric_column(cases, term) for term in rule.sum_of])
        total, is_complete = np.nansum(terms, axis=0), ~np.isnan(terms).any(axis=0)
        value = np.where(is_complete & (rule.other_points == 0), total, np.nan)
        return DerivedValueBounds(
            value, total, np.where(is_complete, total + rule.other_points, np.inf)
        )
    source = get_numeric_column(cases, str(rule.grade_of))
    scaled = np.multiply.outer(
        [1, 1 - _ROUNDING_RELATIVE_TOLERANCE, 1 + _ROUNDING_RELATIVE_TOLERANCE], source
    )
    threshold_counts = rule.count_passed_cutoffs(scaled)
    grades = np.where(np.isnan(source), np.nan, (variable.low or 0) + threshold_counts)
    return DerivedValueBounds(grades[0], grades.min(axis=0), grades.max(axis=0))


def estimate_creatinine_clearance(cases: ColumnArrays) -> np.ndarray:
    """Return the Cockcroft–Gault clearance of `cases` in mL/min; NaN where an input is missing."""
    age, weight, creatinine = (
        get_numeric_column(cases, name) for name in ("age", "weight", "preop_creatinine")
    )
    sex = cases.get("sex", np.array(None))
    sex_factor = np.select([sex == "male", sex == "female"], [1, 0.85], np.nan)
    return (140 - np.floor(age)) * weight * sex_factor / (72 * creatinine)


def _derive_from_times(
    plan: HarmonizationPlan, name: str, cases: ColumnArrays, findings: FindingLog
) -> np.ndarray:
    if name == DURATION_COLUMN:
        start, end = get_times(cases, "start"), get_times(cases, "end")
        is_imprecise = (start.is_date | end.is_date) & ~np.isnan(start.earliest + end.earliest)
        message = "The start or the end of surgery has no time of day, so its duration is unknown."
        findings.add_finding("warning", "date_only", name, np.count_nonzero(is_imprecise), message)
        return np.where(is_imprecise, np.nan, end.earliest - start.earliest)
    is_calendar = plan.conventions.time.unit == "calendar"
    start = coalesce_times(cases, "start", "date") if is_calendar else get_times(cases, "start")
    if name == "days_in_hospital":
        admission = get_times(cases, "admission")
        days = (start.earliest - admission.earliest) / MINUTES_PER_DAY
        return np.where((days < 0) & (admission.earliest <= start.latest), 0, days)
    birth = get_times(cases, "birth")
    if is_calendar:
        ages = compute_ages(birth.day, start.day)
    else:
        ages = (start.earliest - birth.earliest) / (365.25 * MINUTES_PER_DAY)
    findings.add_finding(
        "error",
        "birth_after_surgery",
        name,
        np.count_nonzero((ages < 0) & cases["@selected"]),
        "Births are dated after the operation, as when a spreadsheet turns the year 26 into 2026. "
        "Their ages are unknown. Correct those dates.",
    )
    return restore_shifted_ages(plan, ages, findings)


def restore_shifted_ages(
    plan: HarmonizationPlan, ages: np.ndarray, findings: FindingLog
) -> np.ndarray:
    """Return `ages` with de-identified ages of about 300 years replaced by 90.

    This applies only if `plan` sets `has_shifted_ages`, and adds a warning to `findings`.
    """
    is_shifted = (ages >= _SHIFTED_AGE_RANGE_YEARS[0]) & (ages <= _SHIFTED_AGE_RANGE_YEARS[1])
    if not (plan.conventions.has_shifted_ages and is_shifted.any()):
        return ages
    message = "Ages of about 300, which publishers give to patients over 89, were read as 90."
    findings.add_finding("warning", "shifted_age", "age", is_shifted.sum(), message)
    return np.where(is_shifted, _TOP_CODED_AGE_YEARS, ages)
