"""The `outcomes` section of a draft mapping. Each proposal is a comment for the user to enable."""

import re
from collections.abc import Collection, Iterator
from itertools import chain

from periop.schema.sections import VitalStatusColumn
from periop.sources.drafting.long_tables import (
    format_time_column,
    format_yaml_values,
    quote_yaml,
    to_identifier,
)
from periop.sources.drafting.schema_inference import TableSample, normalize_source_name

BOOLEAN_CODES = set(chain(*VitalStatusColumn(column="").codes.values()))
# Patterns that may occur anywhere in the `normalize_source_name` of a header.
_OUTCOME_HEADER_PATTERN = re.compile(
    "^icu|icu$|intensivecare|complication|readmi|reoperation|reintubation|^aki|aki$|kidneyinjury"
    "|delirium|^mace$|^los|lengthofstay"
)


def format_outcomes_section(
    cases: TableSample, column_names: Collection[str], has_discharge: bool, has_creatinine: bool
) -> Iterator[str]:
    """Yield the YAML lines of the `outcomes` section.

    Args:
        cases: A sample of the cases table.
        column_names: Its columns that the draft does not otherwise use.
        has_discharge: Whether the draft maps a time of discharge.
        has_creatinine: Whether it maps creatinine in a table of events.
    """
    yield "\noutcomes:  # others than death; docs/outcomes.md describes them. Enable any that apply"
    for name in column_names:
        if _OUTCOME_HEADER_PATTERN.search(normalize_source_name(name)):
            keys, comment = _format_outcome_keys(cases, name)
            yield f"  # {to_identifier(name)}: {{label: {quote_yaml(name)}, {keys}}}{comment}"
    if has_discharge:
        yield "  # long_stay: {kind: length_of_stay, above_days: 14}"
    if has_creatinine:
        yield "  # kidney_injury: {kind: kdigo}"


def _format_outcome_keys(cases: TableSample, column_name: str) -> tuple[str, str]:
    """Return the keys that define an outcome from `column_name`, and a trailing comment."""
    codes, column_type = cases.list_codes(column_name), cases.infer_type(column_name)
    if column_type == "dates":
        column = format_time_column(cases, column_name)
        return f"event_time: {column}, within_days: 1", "  # confirm the period"
    keys = f"column: {quote_yaml(column_name)}"
    if codes and {code.lower() for code in cases.rows[column_name].drop_nulls()} <= BOOLEAN_CODES:
        return keys, ""
    if column_type == "numbers":
        return f"{keys}, above: 0", "  # confirm the threshold"
    return f"{keys}, positive: [], negative: []", f"  # assign each of {format_yaml_values(codes)}"
