"""One type for a column whose batches differ, as they do where a batch is all NULL."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from periop.sources.parsing.cells import (
    MAX_EXACT_INTEGER,
    Cells,
    TextCells,
    TimestampCells,
    concatenate_cells,
    factorize_cells,
    format_cell,
)

# "large_integer" is int64 with a value that float64 would round.
CellType = Literal["empty", "number", "integer", "large_integer", "local_time", "utc_time", "text"]


def get_cell_type(cells: Cells) -> CellType:
    """Return the type of `cells`; "empty" if none has a value."""
    if isinstance(cells, TextCells):
        return "empty" if cells.offsets[0] == cells.offsets[-1] else "text"
    if isinstance(cells, TimestampCells):
        time_type: CellType = "utc_time" if cells.is_utc else "local_time"
        return "empty" if np.isnat(cells.values).all() else time_type
    if cells.dtype == np.int64:
        return "large_integer" if (np.abs(cells) >= MAX_EXACT_INTEGER).any() else "integer"
    return "empty" if np.isnan(cells).all() else "number"


def resolve_cell_type(cell_types: Collection[CellType]) -> CellType:
    """Return the type that represents batches of all `cell_types` exactly."""
    if cell_types and set(cell_types) <= {"integer", "large_integer"}:
        return "integer"
    types = {"number" if name == "integer" else name for name in cell_types} - {"empty"}
    return types.pop() if len(types) == 1 and "large_integer" not in types else "text"


def convert_cell_type(cells: Cells, cell_type: CellType, decimal: str | None) -> Cells:
    """Convert `cells` to `cell_type`, from `resolve_cell_type`, with the decimal mark `decimal`."""
    if cell_type == "integer":
        return cells
    if cell_type == "number":
        is_numeric = isinstance(cells, np.ndarray)
        return np.asarray(cells, np.float64) if is_numeric else np.full(len(cells), np.nan)
    if cell_type != "text":
        is_utc = cell_type == "utc_time"
        if isinstance(cells, TimestampCells):
            return TimestampCells(cells.values, is_utc)
        return TimestampCells(np.full(len(cells), "NaT", "M8[s]"), is_utc)
    if isinstance(cells, TextCells):
        return cells
    indices, values = factorize_cells(cells)
    texts = list(map(format_cell, values))
    if decimal == "," and isinstance(cells, np.ndarray):
        texts = [text.replace(".", ",") for text in texts]
    return TextCells.from_strings(texts).take(indices)


def merge_chunks(chunks: Sequence[Cells], decimal: str | None) -> Cells:
    """Concatenate `chunks` of one column, whatever their types, with the decimal mark `decimal`."""
    cell_type = resolve_cell_type(set(map(get_cell_type, chunks)))
    return concatenate_cells([convert_cell_type(chunk, cell_type, decimal) for chunk in chunks])
