"""The columns of a table that a mapping can read, so that no other has to be fetched."""

import re
from collections.abc import Collection

from periop.schema.mapping import SiteMapping
from periop.schema.sections import CasesTable, TableSection
from periop.schema.spellings import normalize_header
from periop.sources.base import (
    CODE_SYSTEM_HEADER_PATTERN,
    UNIT_HEADER_PATTERN,
    SourceTable,
    find_named_columns,
)


def list_mapped_columns(mapping: SiteMapping, table: TableSection) -> list[str]:
    """Return the names that `mapping` may look up in `table`, one of its sections."""
    own_names = table.column_names + [
        column
        for long_table in mapping.long_tables.values()
        for name, join in long_table.joins.items()
        if join == table
        for column in long_table.list_joined_columns(name)
    ]
    if not isinstance(table, CasesTable) and table not in mapping.cases.joins.values():
        return own_names
    names = [*mapping.cases.column_names, *mapping.outcome.column_names]
    names += [name for outcome in mapping.outcomes.values() for name in outcome.column_names]
    # Any of the joined tables may supply a name, which may be qualified as `table.column`.
    return [*own_names, *names, *(name.partition(".")[2] or name for name in names)]


def find_needed_columns(table: SourceTable, names: Collection[str]) -> list[int]:
    """Return the indices in `table` of `names`, and of the columns that are detected by header."""
    pattern = re.compile(f"{UNIT_HEADER_PATTERN}|{CODE_SYSTEM_HEADER_PATTERN}")
    detected_names = [name for name in table.header if pattern.fullmatch(normalize_header(name))]
    return find_named_columns(table, [*names, *detected_names])
