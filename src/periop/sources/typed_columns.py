"""Named columns of a user's file as a Polars frame, for tables that need no site mapping."""

from collections.abc import Sequence

import polars as pl

from periop.core.errors import PeriopError
from periop.schema.codes import normalize_code
from periop.sources.base import SourceTable
from periop.sources.parsing.cells import (
    MISSING_MARKERS,
    Cells,
    TimestampCells,
    factorize_cells,
    format_cell,
)
from periop.sources.parsing.numbers import NumberParser


def read_typed_columns(
    table: SourceTable,
    text_columns: Sequence[str],
    numeric_columns: Sequence[str] = (),
    inferred_columns: Sequence[str] = (),
) -> pl.DataFrame:
    """Read columns as String or Float64. Empty cells and markers such as NA are null.

    Args:
        table: The open table. Its empty rows and repeated header rows are skipped.
        text_columns: Columns to read as text.
        numeric_columns: Columns to read as numbers. Any other non-missing cell is an error.
        inferred_columns: Columns to read as numbers if all cells are numeric, otherwise as text.
    """
    names = list(dict.fromkeys([*numeric_columns, *inferred_columns, *text_columns]))
    arrays, row_indices = table.read_columns([table.find_column(name) for name in names])
    columns = []
    for name, cells in zip(names, arrays, strict=True):
        if name in numeric_columns or (
            name in inferred_columns and not isinstance(cells, TimestampCells)
        ):
            parser = NumberParser(table.name, None, table.assumes_decimal_point)
            values, unreadable = parser.parse_column(cells)
            if not len(unreadable):
                columns.append(pl.Series(name, values, nan_to_null=True))
                continue
            if name in numeric_columns:
                raise PeriopError(
                    f"{table.name}, {table.describe_row(int(row_indices[unreadable[0]]))}, column "
                    f"'{name}': the cell is not a number. Correct it, or remove the row."
                )
        columns.append(convert_to_series(name, cells))
    return pl.DataFrame(columns)


def convert_to_series(name: str, cells: Cells) -> pl.Series:
    """Convert `cells` to a String series called `name`, trimmed, with null for missing values."""
    indices, values = factorize_cells(cells)
    texts = [format_cell(value) for value in values]
    nullable_texts = [None if normalize_code(text) in MISSING_MARKERS else text for text in texts]
    return pl.Series(name, nullable_texts, pl.String).gather(indices)
