"""`joins` of a table of events or diagnoses: lookups that are applied to each batch of rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.join_rows import (
    JoinRows,
    combine_keys,
    make_absent_table_error,
    normalize_keys,
)
from periop.harmonization.plan import ParsingOptions
from periop.harmonization.row_keys import compute_where_mask
from periop.schema.sections import JoinTable, LongTable
from periop.sources.base import SourceTable, TableSource, find_filler_rows
from periop.sources.parsing.cells import Cells


class Lookup(NamedTuple):
    """A joined table in memory."""

    name: str
    key_path: str  # in messages
    section: JoinTable
    rows: JoinRows
    assumes_decimal_point: bool


def load_lookups(
    table_name: str, table: LongTable, source: TableSource, conventions: ParsingOptions
) -> list[Lookup]:
    """Read from `source` the joins of `table`, called `table_name`, with the site's `conventions`.

    A table that the caller supplies in memory may already be joined.

    Raises:
        PeriopError: If a joined table is absent, or has several rows for a key.
    """
    lookups = []
    for name, section in table.joins.items():
        key_path, names = f"{table_name}.joins.{name}", table.list_joined_columns(name)
        if sources := list(source.open_tables(section, [*section.column_names, *names])):
            rows = JoinRows(section, sources, names, conventions.decimal)
            if count := sum(row_count > 1 for row_count in rows.row_counts.values()):
                raise PeriopError(
                    f"{key_path}: {count:,} key(s) have several rows in '{section.source_name}', "
                    "so the join would multiply rows. Add a column to `on`, or use `where`."
                )
            assumes_decimal_point = all(item.assumes_decimal_point for item in sources)
            lookups.append(Lookup(name, key_path, section, rows, assumes_decimal_point))
        elif not source.is_in_memory:
            raise make_absent_table_error(key_path, section)
    return lookups


class LookupJoinedTable(SourceTable):
    """The file `table` of `section`, with the columns of `lookups` as `<join name>.<column>`."""

    def __init__(self, table: SourceTable, section: LongTable, lookups: Sequence[Lookup]) -> None:
        self.name, self.has_reliable_header = table.name, table.has_reliable_header
        self.is_workbook = table.is_workbook
        self.assumes_decimal_point = table.assumes_decimal_point and all(
            lookup.assumes_decimal_point for lookup in lookups
        )
        self._table, self._where, self._lookups = table, section.where, lookups
        names = [f"{lookup.name}.{name}" for lookup in lookups for name in lookup.rows.columns]
        self.header = (*table.header, *names)

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices`, and at the end raise if a join lost rows."""
        names = [self.header[index] for index in indices]
        key_names = [name for lookup in self._lookups for name in lookup.section.on]
        own_names = [
            name
            for name in dict.fromkeys([*names, *key_names, *self._where])
            if self.find_column(name) < len(self._table.header)
        ]
        headers = [self.header[self.find_column(name)] for name in own_names]
        where = {name: values for name, values in self._where.items() if name in own_names}
        row_count, unmatched_counts = 0, np.zeros(len(self._lookups), np.int64)
        for batch in self._table.read_batches(own_names):
            is_selected = compute_where_mask(batch, where)
            is_selected &= ~find_filler_rows(list(batch.values()), headers)
            row_count += int(is_selected.sum())
            for index, lookup in enumerate(self._lookups):
                rows = lookup.rows.find_row_indices(
                    combine_keys(
                        normalize_keys(batch[name], f"{self.name}, column '{name}'")
                        for name in lookup.section.on
                    )
                )
                unmatched_counts[index] += (is_selected & (rows >= lookup.rows.row_count)).sum()
                for name, cells in lookup.rows.columns.items():
                    batch[f"{lookup.name}.{name}"] = cells.take(rows)
            yield [batch[name] for name in names]
        for lookup, count in zip(self._lookups, unmatched_counts.tolist(), strict=True):
            if count and lookup.section.unmatched == "error":
                raise PeriopError(
                    f"{lookup.key_path}: {count:,} of {row_count:,} rows of {self.name} have no "
                    f"row in '{lookup.section.source_name}'. Check `on` and `where`, or give "
                    "unmatched: keep to read the joined cells of those rows as empty."
                )
