"""The cases table with the columns that `cases.joins` adds, and the resolution of their names."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from periop.core.errors import PeriopError
from periop.schema.spellings import normalize_header
from periop.sources.base import SourceTable, find_named_columns, pair_unit_columns
from periop.sources.parsing.cells import Cells, convert_to_text

CASES_QUALIFIER = "cases"


class JoinedColumn(NamedTuple):
    """A column of the cases table or of a joined table, with one cell for each row of cases."""

    table_name: str  # `CASES_QUALIFIER`, or a key of `cases.joins`
    header: str
    cells: Cells
    is_matched: np.ndarray  # false where the table has no row for the operation
    is_key: bool = False  # it equals the cases table's column of the same name by the join

    @property
    def qualified_name(self) -> str:
        """The name that refers to this column alone."""
        return f"{self.table_name}.{self.header}"


class JoinedTable(SourceTable):
    """One file of the cases table, held in memory while columns are added to it.

    Args:
        table: The file.
        names: The names that the mapping may look up, in it or in a joined table.
    """

    def __init__(self, table: SourceTable, names: Sequence[str]) -> None:
        self.name, self.has_reliable_header = table.name, table.has_reliable_header
        self.assumes_decimal_point, self.is_workbook = (
            table.assumes_decimal_point,
            table.is_workbook,
        )
        self._table, self._names = table, names
        self._available_names = list(table.all_column_names)
        indices = select_joined_columns(table, CASES_QUALIFIER, names) or [0]
        arrays, self._source_rows = table.read_columns(indices)
        self.row_count = len(self._source_rows)
        self._columns = [
            JoinedColumn(CASES_QUALIFIER, table.header[index], cells, np.ones(self.row_count, bool))
            for index, cells in zip(indices, arrays, strict=True)
        ]

    @property
    def all_column_names(self) -> list[str]:
        """The columns of the cases table and of every joined table."""
        return self._available_names

    def add_columns(self, columns: list[JoinedColumn], tables: Sequence[SourceTable]) -> None:
        """Add `columns`, which were read from `tables`."""
        self._columns += columns
        self._available_names += tables[0].all_column_names
        self.assumes_decimal_point &= all(table.assumes_decimal_point for table in tables)
        self.is_workbook |= any(table.is_workbook for table in tables)

    def resolve_column(self, name: str) -> JoinedColumn | None:
        """Return the column that `name`, plain or as `table.column`, refers to; None if absent.

        Raises:
            PeriopError: If several columns have that name and their values differ.
        """
        key = normalize_header(name)
        candidates = [
            column
            for column in self._columns
            if (normalize_header(column.header) == key and not column.is_key)
            or normalize_header(column.qualified_name) == key
        ]
        # Within one table, an exact name takes precedence, as in `find_column`.
        exact_tables = {c.table_name for c in candidates if name in (c.header, c.qualified_name)}
        columns = [
            column
            for column in candidates
            if column.table_name not in exact_tables
            or name in (column.header, column.qualified_name)
        ]
        for first, other in combinations(columns, 2):
            if not _has_equal_values(first, other):
                raise PeriopError(
                    f"The column '{name}' is ambiguous: {first.qualified_name} and "
                    f"{other.qualified_name} differ. Write one of those in the site mapping."
                )
        return columns[0] if columns else None

    def resolve_header(self) -> None:
        """Set `header` to the names that resolve, each with any column of its units."""
        columns = {name: column for name in self._names if (column := self.resolve_column(name))}
        for name, column in list(columns.items()):
            siblings = {c.header: c for c in self._columns if c.table_name == column.table_name}
            unit_headers = pair_unit_columns(tuple(siblings))
            unit_header = unit_headers.get(normalize_header(column.header))
            if unit_header and normalize_header(name) not in pair_unit_columns(tuple(columns)):
                columns[f"{name} unit"] = siblings[unit_header]
        self.header, self._arrays = tuple(columns), [column.cells for column in columns.values()]

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` of `header` as a single batch."""
        yield self.read_columns(indices)[0]

    def read_columns(self, indices: Sequence[int]) -> tuple[list[Cells], np.ndarray]:
        """Return the columns at `indices`, and each row's index in the cases table."""
        return [self._arrays[index] for index in indices], self._source_rows

    def describe_row(self, index: int) -> str:
        """Return the location of the row `index` of the cases table."""
        return self._table.describe_row(index)


def select_joined_columns(table: SourceTable, table_name: str, names: Sequence[str]) -> list[int]:
    """Return the indices in `table`, called `table_name`, of `names` and of their unit columns."""
    prefix = normalize_header(f"{table_name}.")
    keys = {normalize_header(name) for name in names}
    return find_named_columns(table, keys | {key.removeprefix(prefix) for key in keys})


def _has_equal_values(first: JoinedColumn, second: JoinedColumn) -> bool:
    """Return whether the columns agree in every row that has a match in `second`."""
    rows = second.is_matched.nonzero()[0]
    first_texts, second_texts = (
        [text.strip() for text in convert_to_text(column.cells.take(rows)).tolist()]
        for column in (first, second)
    )
    return first_texts == second_texts
