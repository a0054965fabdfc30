"""The column representations that every source returns: text, numbers or timestamps."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa

from periop.sources.parsing.text_kernels import factorize_integers, factorize_text, take_text

MISSING_MARKERS = frozenset(("", "na", "n/a", "nan", "null", "#n/a", "#null!", "\\n", "-", "."))
ARROW_TEXT_TYPE = pa.large_string()
MAX_EXACT_INTEGER = 2**53  # float64 rounds integers above this
_IDENTITY_TRANSLATION = np.arange(256, dtype=np.uint8)


class TextCells:
    """UTF-8 text, in which cell `i` is `data[offsets[i]:offsets[i + 1]]`. Null is ""."""

    __slots__ = ("data", "offsets")

    def __init__(self, offsets: np.ndarray, data: np.ndarray) -> None:
        # Arrow's buffers are read-only, and a kernel is compiled again for a writable array.
        offsets.setflags(write=False)
        data.setflags(write=False)
        self.offsets, self.data = offsets, data

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        """Create a column from `strings`, replacing characters that UTF-8 cannot encode."""
        encoded = [text.encode(errors="replace") for text in strings]
        offsets = np.array([0, *accumulate(map(len, encoded))], np.int64)
        return cls(offsets, np.frombuffer(b"".join(encoded), np.uint8))

    @classmethod
    def from_arrow(cls, array: pa.LargeStringArray) -> Self:
        """Create a column from `array`, sharing its buffers unless it contains nulls."""
        if array.null_count == len(array):
            return cls(np.zeros(len(array) + 1, np.int64), np.empty(0, np.uint8))
        array = array.fill_null("") if array.null_count else array
        _, offsets, data = array.buffers()
        return cls(
            np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset),
            np.frombuffer(data or b"", np.uint8),
        )

    @classmethod
    def from_chunks(cls, chunks: Sequence[Self]) -> Self:
        """Concatenate `chunks` into one column."""
        if len(chunks) == 1:
            return chunks[0]
        offsets, data, size = [np.zeros(1, np.int64)], [], 0
        for chunk in chunks:
            start, end = chunk.offsets.item(0), chunk.offsets.item(-1)
            offsets.append(chunk.offsets[1:] + (size - start))
            data.append(chunk.data[start:end])
            size += end - start
        return cls(np.concatenate(offsets), np.concatenate(data))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "TextCells":
        return TextCells(self.offsets[rows.start : rows.stop + 1], self.data)

    def take(self, row_indices: np.ndarray) -> "TextCells":
        """Return the cells at `row_indices`."""
        return TextCells(*take_text(self.offsets, self.data, row_indices))

    def encode_dictionary(
        self, translation_table: np.ndarray = _IDENTITY_TRANSLATION
    ) -> tuple[np.ndarray, "TextCells"]:
        """Return each cell's index among the distinct cells, and the distinct cells.

        Each byte is first mapped through `translation_table`, an array of 256 bytes.
        """
        indices, offsets, data = factorize_text(self.offsets, self.data, translation_table)
        return indices, TextCells(offsets, data)

    def tolist(self) -> list[str]:
        """Return the cells as Python strings."""
        content = self.data.data
        return [str(content[start:end], "utf-8") for start, end in pairwise(self.offsets.tolist())]

    def to_arrow(self) -> pa.Array:
        """Return an Arrow large string array that shares this column's buffers."""
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(ARROW_TEXT_TYPE, len(self), buffers)


class TimestampCells:
    """A datetime64 array, `values`: UTC instants if `is_utc`, and otherwise local times."""

    __slots__ = ("is_utc", "values")

    def __init__(self, values: np.ndarray, is_utc: bool) -> None:
        self.values, self.is_utc = values, is_utc

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> "TimestampCells":
        return TimestampCells(self.values[rows], self.is_utc)

    def take(self, row_indices: np.ndarray) -> "TimestampCells":
        """Return the cells at `row_indices`."""
        return self[row_indices]

    def tolist(self) -> list[str]:
        """Return the cells as ISO 8601 strings, with "" for NaT."""
        texts = np.datetime_as_string(self.values, "auto", "UTC" if self.is_utc else "naive")
        return [text.replace("NaT", "") for text in texts.tolist()]


# An array holds float64, with NaN for an empty cell, or int64.
Cells = TextCells | TimestampCells | np.ndarray


def convert_arrow_array(array: pa.Array | pa.ChunkedArray) -> Cells:
    """Convert `array` to timestamps, to numbers where that is exact, and otherwise to text."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    data_type = array.type
    if data_type.id == ARROW_TEXT_TYPE.id:
        return TextCells.from_arrow(array)
    if pa.types.is_dictionary(data_type):
        return convert_arrow_array(array.dictionary_decode())
    if pa.types.is_date(data_type):
        return convert_arrow_array(array.cast(pa.timestamp("s")))
    if pa.types.is_timestamp(data_type):
        return TimestampCells(array.to_numpy(zero_copy_only=False), data_type.tz is not None)
    if pa.types.is_nested(data_type) or pa.types.is_duration(data_type):
        return convert_objects(array.to_pylist())
    if data_type == pa.float32():  # through text, so that 0.1 does not become 0.10000000149
        array = array.cast(ARROW_TEXT_TYPE).cast(pa.float64())
    if pa.types.is_floating(data_type) or (
        pa.types.is_integer(data_type) and data_type != pa.uint64()
    ):
        values = array.to_numpy(zero_copy_only=False)
        if values.dtype.kind != "f":
            return values.astype(np.int64, copy=False)
        if pa.types.is_floating(data_type) or not (np.abs(values) >= MAX_EXACT_INTEGER).any():
            return values.astype(np.float64, copy=False)
    try:
        return TextCells.from_arrow(array.cast(ARROW_TEXT_TYPE))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # such as bytes that are not UTF-8
        return convert_objects(array.to_pylist())


def convert_objects(values: Sequence[Any], decimal: str | None = None) -> Cells:
    """Convert Python objects to float64 if all are numbers, and to text otherwise.

    Args:
        values: The cells of one column, with None for an empty cell.
        decimal: The decimal mark of the text cells, also used to format floats among them.
    """
    if all(value is None or _is_exact_number(value) for value in values):
        return np.array(values, np.float64)

    def format_value(value: Any) -> str:
        text = format_cell(value)
        return text.replace(".", ",") if decimal == "," and isinstance(value, float) else text

    return TextCells.from_strings([format_value(value) for value in values])


def format_cell(value: Any) -> str:
    """Return `value` as trimmed text: "" if it is missing, and "12" for the float 12.0."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
        return str(int(value))
    if isinstance(value, list | tuple | set):
        return ";".join(map(format_cell, value))
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return format_cell(list(np.ravel(value)))
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    is_equal = value == value  # false for NaN and NaT, and no boolean for pandas' NA
    if value is None or not (isinstance(is_equal, bool | np.bool_) and is_equal):
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, timedelta):
        return str(timedelta(seconds=value.total_seconds()))
    return str(value)


def factorize_cells(cells: Cells) -> tuple[np.ndarray, list[Any]]:
    """Return the index of each of `cells` among the distinct values, and those values."""
    if len(cells) == 1:
        return np.zeros(1, np.int64), cells.tolist()
    if isinstance(cells, TextCells):
        indices, distinct = cells.encode_dictionary()
        return indices, distinct.tolist()
    values = cells.values if isinstance(cells, TimestampCells) else cells
    indices, first_rows = factorize_integers(values.view(np.int64).copy())
    return indices, cells.take(first_rows).tolist()


def factorize_pairs(
    group_indices: np.ndarray, cells: Cells
) -> tuple[np.ndarray, list[tuple[int, Any]]]:
    """Factorize the row-wise pairs of `group_indices` and `cells`, as `factorize_cells` does."""
    cell_indices, values = factorize_cells(cells)
    indices, keys = factorize_cells(group_indices.astype(np.int64) * len(values) + cell_indices)
    return indices, [(key // len(values), values[key % len(values)]) for key in keys]


def convert_to_text(cells: Cells) -> TextCells:
    """Return `cells` as text, formatting numbers and timestamps with `format_cell`."""
    if isinstance(cells, TextCells):
        return cells
    indices, values = factorize_cells(cells)
    return TextCells.from_strings([format_cell(value) for value in values]).take(indices)


def concatenate_cells(chunks: Sequence[Cells]) -> Cells:
    """Concatenate `chunks` of one column. Mixed numeric and text types give text."""
    if len(chunks) == 1:
        return chunks[0]
    numbers = [chunk for chunk in chunks if isinstance(chunk, np.ndarray)]
    if len(numbers) == len(chunks) and len({chunk.dtype for chunk in numbers}) == 1:
        return np.concatenate(numbers)
    if timestamps := [chunk for chunk in chunks if isinstance(chunk, TimestampCells)]:
        return TimestampCells(
            np.concatenate([chunk.values for chunk in timestamps]), timestamps[0].is_utc
        )
    return TextCells.from_chunks([convert_to_text(chunk) for chunk in chunks])


def take_cells(cells: Cells, row_indices: np.ndarray) -> Cells:
    """Return `cells` at `row_indices`, which must be sorted and distinct."""
    return cells if len(row_indices) == len(cells) else cells.take(row_indices)


def match_cells(cells: Cells, text: str) -> np.ndarray:
    """Return a mask of the `cells` that equal `text`, ignoring padding and a byte-order mark.

    An empty `text` matches missing values of any type.
    """
    if isinstance(cells, TextCells):
        indices, values = factorize_cells(cells)
        return np.array([value.lstrip("\ufeff").strip() == text for value in values], bool)[indices]
    return np.isnan(cells.values if isinstance(cells, TimestampCells) else cells) & (text == "")


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    return isinstance(value, float) or abs(float(value)) < MAX_EXACT_INTEGER
