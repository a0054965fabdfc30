"""Rules for rows of dictionaries, so that a case's result does not depend on other rows' keys."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.plan import CaseTablePlan, HarmonizationPlan, LongTablePlan
from periop.harmonization.records import HarmonizedRecords
from periop.inference.column_matching import ColumnMatcher, InputColumn
from periop.inference.ingestion_plans import ELIGIBILITY_VARIABLES, LONG_FORMAT_COLUMNS
from periop.schema.units import find_unit_conversion
from periop.schema.variables import Variable
from periop.sources.base import SourceTable
from periop.sources.dictionaries import RowTable
from periop.sources.parsing.numbers import DECIMAL_MARK_PER_CELL

_MAX_CACHED_PLANS = 32


@lru_cache(_MAX_CACHED_PLANS)
def decide_decimal_mark_per_cell(plan: HarmonizationPlan) -> HarmonizationPlan:
    """Return a copy of `plan` in which no cell's decimal mark decides how another is parsed."""
    plan = copy(plan)
    decimal = plan.conventions.decimal or DECIMAL_MARK_PER_CELL
    plan.conventions = replace(plan.conventions, decimal=decimal)
    return plan


def flag_omitted_inputs(table: SourceTable, records: HarmonizedRecords) -> dict[str, np.ndarray]:
    """Return, by input of an eligibility rule, a mask of the cases whose row has no key for it.

    `records` were read from the cases in `table`. The result is empty if all rows have equal keys.
    """
    if not isinstance(table, RowTable) or table.has_uniform_keys:
        return {}
    plan, source_rows = records.plan, records.cases["@source_row"]
    masks = {name: np.zeros(len(source_rows), bool) for name in ELIGIBILITY_VARIABLES}
    names = masks.keys() - {*plan.timestamped_targets, *plan.derived_bindings.targets}
    for binding in plan.cases.binding_table.bindings:
        if binding.target in names and not binding.is_override and table.has_column(binding.source):
            key = table.header[table.find_column(binding.source)]
            masks[binding.target] = ~table.flag_rows_with_key(key)[source_rows]
    return masks


def check_site_rows(
    table: SourceTable, plans: Sequence[CaseTablePlan | LongTablePlan]
) -> SourceTable:
    """Check the keys of `table`, if it has dictionaries, against the columns that `plans` read.

    Returns:
        `table` or, for an empty list, a table with those columns and no rows.
    """
    if not isinstance(table, RowTable):
        return table
    names = dict.fromkeys(name for plan in plans for name in plan.columns)
    if not table.rows:
        return RowTable(table.input_name, [], header=tuple(names))
    if not table.has_uniform_keys:
        table.require_one_spelling()
    table.reject_misspelt_keys(names, (name for plan in plans for name in plan.table.column_names))
    return table


def unify_input_keys(table: RowTable, matcher: ColumnMatcher) -> RowTable:
    """Return `table` with one key for each input of `matcher` that its rows spell differently.

    Such an input gets its variable's name and unit. A row with two keys for it is left unchanged.
    """
    columns_by_name: defaultdict[str, list[InputColumn]] = defaultdict(list)
    for key in table.header:
        if match := matcher.match_header(key):
            columns_by_name[match[0]].append(match[1])
    conflicts = {name: columns for name, columns in columns_by_name.items() if len(columns) > 1}
    if not conflicts or table.find_unit_columns():  # a unit column is paired with one spelling
        return table
    rows = [dict(row) for row in table.rows]
    for name, columns in conflicts.items():
        for row in rows:
            present = [column for column in columns if column.header in row]
            if len(present) == 1:
                header, unit = present[0]
                row[name] = _convert_cell(row.pop(header), unit, matcher.variables[name])
    return RowTable(table.input_name, rows)


def _convert_cell(cell: Any, unit: str | None, variable: Variable) -> Any:
    """Return `cell`, whose key stated `unit`, as a cell for a key that states no unit."""
    if unit is None or cell is None or isinstance(cell, bool) or cell != cell:
        return cell
    conversion = find_unit_conversion(unit, variable)
    if isinstance(cell, int | float) and conversion and not conversion.weight_power:
        return cell * conversion.scale + conversion.offset
    text = str(cell).strip()
    return f"{text} {unit}" if text.rstrip(".,+")[-1:].isdigit() else cell


def require_long_format_keys(events: RowTable, unused_keys: list[str]) -> None:
    """Reject a row of the long table `events` that has one of `unused_keys` but lacks a field.

    Such a row is in wide format or has a misspelt key, and its reading would be lost.
    """
    unused = set(unused_keys)
    fields = {
        name: events.header[events.find_column(name)] if events.has_column(name) else name
        for name in LONG_FORMAT_COLUMNS
    }
    for index, row in enumerate(events.rows if unused else ()):
        if absent_name := _find_absent_field(row, fields):
            for key in row:
                if key in unused and row[key] is not None:
                    raise PeriopError(
                        f"{events.input_name}[{index}] has the key '{key:.40}', and no "
                        f"'{absent_name}'. Give every row minute, variable and value, or give "
                        "every row minute and a key for each variable."
                    )


def _find_absent_field(row: Mapping[str, Any], keys_by_field: Mapping[str, str]) -> str | None:
    return next((name for name, key in keys_by_field.items() if key not in row), None)
