"""Formatting of numbers, estimates and text for display."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from periop.schema.outcome_terms import OutcomeTerms

NOT_ESTIMABLE = "not estimable"
MISSING_CELL = "–"
SIMULATED_CAUTION = "These results are from SIMULATED data."

# As in "Parsonnet score", "Hartmann's solution", "D-dimer" and "Revised Cardiac Risk Index".
_PROPER_NAME_PATTERN = re.compile(r"^\S+(?:['’]s| score| index| scale| coma)\b| [A-Z][a-z]{3}|^.-")

PERCENTAGE_METRICS = ("accuracy", "sensitivity", "specificity", "ppv", "npv", "alert_rate")
DECIMALS_BY_METRIC = {
    "brier": 4,
    "brier_reference": 4,
    "log_loss": 4,
    "alerts_per_case": 2,
    "false_alerted_per_100": 1,
    "false_alerts_per_100": 1,
    "ici": 4,
    "ece": 4,
    "calibration_slope": 2,
    "calibration_intercept": 2,
    "calibration_in_the_large": 2,
    "observed_expected": 2,
    "alerts_per_1000": 1,
    "false_alerts_per_1000": 1,
    "missed_deaths": 0,
}


def format_number(value: float | None, decimals: int = 0) -> str:
    """Format `value` to `decimals` places, with thousands separators and a Unicode minus."""
    if value is None:
        return MISSING_CELL
    return f"{value:z,.{decimals}f}".replace("-", "−")


def format_measurement(value: float) -> str:
    """Format `value` to about three significant digits, without trailing zeros."""
    text = format_number(value, 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2)
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage that is never rounded to 0% or 100%."""
    if fraction is None:
        return MISSING_CELL
    if 0 < fraction < 0.00005:
        return "<0.01%"
    if 0.99995 < fraction < 1:
        return ">99.99%"
    decimals = 2 if 0 < min(fraction, 10 * (1 - fraction)) < 0.01 else 1
    return f"{format_number(100 * fraction, decimals)}%"


def format_metric_value(metric: str, value: float | None) -> str:
    """Format `value` as a percentage or with the number of decimals that `metric` uses."""
    return (
        format_percent(value)
        if metric in PERCENTAGE_METRICS
        else format_number(value, DECIMALS_BY_METRIC.get(metric, 3))
    )


def format_interval(metric: str, row: Mapping[str, Any]) -> str:
    """Format the confidence limits `low` and `high` in `row` as values of `metric`."""
    return " to ".join(format_metric_value(metric, row[limit]) for limit in ("low", "high"))


def format_estimate(metric: str, row: Mapping[str, Any] | None) -> str:
    """Format the `value` of `metric` in `row`, with its confidence interval if it has one."""
    if row is None or row["value"] is None:
        return NOT_ESTIMABLE
    value = format_metric_value(metric, row["value"])
    if row["low"] is None or row["high"] is None:
        return value
    return f"{value} ({format_interval(metric, row)})"


def format_difference(metric: str, row: Mapping[str, Any] | None) -> str:
    """Format the difference in `metric` in `row`, as `format_estimate` does.

    If the confidence interval excludes zero, add decimals until neither limit rounds to zero.
    """
    if row is None or not get_interval_sign(row):
        return format_estimate(metric, row)
    decimals = DECIMALS_BY_METRIC.get(metric, 3)
    nearest_limit = min(abs(row["low"]), abs(row["high"]))
    while not round(nearest_limit, decimals):
        decimals += 1
    value, low, high = (format_number(row[key], decimals) for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"


def extract_estimate(row: Mapping[str, Any], column: str) -> dict[str, Any]:
    """Return `column` of `row` and its confidence limits as `value`, `low` and `high`."""
    return {"value": row[column], "low": row[f"{column}_low"], "high": row[f"{column}_high"]}


def format_mean_and_sd(row: Mapping[str, Any]) -> str:
    """Format the `mean` and `sd` of the `metric` in `row`, omitting either if it is None."""
    values = [row[key] for key in ("mean", "sd") if row[key] is not None]
    return " ± ".join(format_metric_value(row["metric"], value) for value in values) or MISSING_CELL


def get_interval_sign(row: Mapping[str, Any]) -> int:
    """Return 1 or -1 if the interval in `row` lies entirely above or below zero, otherwise 0."""
    if row["low"] is None or row["high"] is None:
        return 0
    return int(row["low"] > 0) - int(row["high"] < 0)


def format_p_value(value: float | None) -> str:
    """Format the P `value` without rounding it up to 0.05."""
    if value is None:
        return MISSING_CELL
    if 0.0495 <= value < 0.05:  # would round up to 0.050
        return "<0.05"
    return "<0.001" if value < 0.001 else format_number(value, 3 if value < 0.1 else 2)


def format_setting(value: Any) -> str:
    """Format the `value` of a parameter, which may be a list or None."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(str(item) for item in items if item is not None) or "none"


def join_with_and(items: Iterable[str]) -> str:
    """Join one or more `items` as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def capitalize_first_letter(text: str) -> str:
    """Capitalize the first letter of `text` and leave the others unchanged."""
    return text[:1].upper() + text[1:]


def format_inline_label(label: str) -> str:
    """Return `label` for the middle of a sentence. An initial acronym keeps its capitals."""
    return label and OutcomeTerms(label).inline_label


def format_variable_label(label: str) -> str:
    """Return a variable's `label` for the middle of a sentence, unless it looks like a name."""
    return label if _PROPER_NAME_PATTERN.search(label) else format_inline_label(label)


def format_sentence(text: str) -> str:
    """Capitalize `text` and end it with a period, unless it is empty."""
    return capitalize_first_letter(text) + ("" if text.endswith(".") or not text else ".")
