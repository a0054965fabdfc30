"""Tables that the caller supplies instead of a site directory."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from periop.core.errors import PeriopError
from periop.schema.sections import CasesTable, TableSection
from periop.sources.base import ReadOptions, SourceTable
from periop.sources.files import open_table
from periop.sources.frames import FrameTable

TableInput = pd.DataFrame | Path | str  # a frame, or a CSV, Parquet or Excel file
TableKey = tuple[bool, str, str | None]


def get_table_key(table: TableSection) -> TableKey:
    """Return the key of the input that `table` reads. Sections with equal keys share an input."""
    return isinstance(table, CasesTable), table.source_name, table.sheet


def open_table_input(
    name: str, table: TableInput, expected_names: Collection[str], options: ReadOptions
) -> SourceTable:
    """Open a pandas frame or a file as a `SourceTable`.

    Args:
        name: The name of the input in error messages. An opened file uses its file name.
        table: A pandas frame, or the path of a CSV, Parquet or Excel file.
        expected_names: The column names that identify the header row.
        options: The read options. Only `decimal` applies to a frame.
    """
    if isinstance(table, pd.DataFrame):
        frame = FrameTable(name, table, options.decimal)
        frame.expected_names = expected_names
        return frame
    if isinstance(table, Path | str):
        return open_table(Path(table), expected_names, options)
    raise PeriopError(f"'{name}' must be a pandas frame or a file, not {type(table).__name__}.")


@dataclass(frozen=True)
class MemorySource:
    """A `TableSource` for tables that are already open."""

    tables: dict[TableKey, SourceTable]

    @property
    def is_in_memory(self) -> bool:
        """Always true."""
        return True

    def partition_table(self, table: TableSection) -> list["MemorySource"]:
        """Return this source as the only partition of `table`; empty if the table is absent."""
        return [self] if get_table_key(table) in self.tables else []

    def open_tables(
        self, table: TableSection, expected_names: Collection[str]
    ) -> list[SourceTable]:
        """Return the already open input for `table`, if any. `expected_names` is unused."""
        return [self.tables[key]] if (key := get_table_key(table)) in self.tables else []
