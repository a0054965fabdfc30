"""A temporary copy of a dataset's needed columns, which is hashed while it is written.

The dataset is read once, so the rows that are ingested are the rows that were fingerprinted.
"""

import hashlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from periop.core.checksums import compute_digest
from periop.core.disk_errors import translate_disk_errors
from periop.sources.base import SourceTable, concatenate_batches
from periop.sources.cell_types import CellType, convert_cell_type, get_cell_type, resolve_cell_type
from periop.sources.parsing.cells import (
    MAX_EXACT_INTEGER,
    Cells,
    TextCells,
    TimestampCells,
    convert_arrow_array,
)

_IPC_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_MIN_BATCH_CELLS = 500_000  # readers look up each distinct id and item once for each batch


class _BlockFile:
    """An anonymous file of byte blocks, pickled as its content for transfer within a cluster."""

    def __init__(self, content: bytes = b"") -> None:
        self._file, self._lock, self._size = tempfile.TemporaryFile(), Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.append_block(content)

    def append_block(self, content: Any) -> tuple[int, int]:
        """Write the buffer `content`, and return its offset and size."""
        with self._lock, translate_disk_errors():
            offset = self._file.seek(self._size)
            self._size += self._file.write(content)
            self._file.flush()
        return offset, self._size - offset

    def read_block(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`."""
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockFile, (self.read_block(0, self._size),)


class SnapshotTable(SourceTable):
    """The columns at `indices` of `table`, copied to `file`. Each has one type in all batches.

    Attributes:
        row_hash_sum: A hash of the rows that is independent of their order.
        ordered_digest: A hash of the rows in their order.
    """

    def __init__(
        self, table: SourceTable, indices: Sequence[int], file: _BlockFile, decimal: str | None
    ) -> None:
        self.name, self.header = table.name, tuple(table.header[index] for index in indices)
        self.assumes_decimal_point = table.assumes_decimal_point
        self.is_workbook, self.has_reliable_header = table.is_workbook, table.has_reliable_header
        self._source_header, self._file, self._decimal = table.header, file, decimal
        self._omits_empty_rows = self.header == table.header
        self._blocks: list[tuple[int, int]] = []
        self.row_hash_sum, digest = 0, hashlib.sha256()
        cell_types: list[set[CellType]] = [set() for _ in indices]
        for arrays in table.read_arrays(indices) if indices else ():
            batch = pa.record_batch(list(map(_convert_to_arrow, arrays)), list(self.header))
            self._blocks.append(file.append_block(_serialize_batch(batch)))
            row_hashes = _hash_rows(batch)
            self.row_hash_sum += int(row_hashes.sum())
            digest.update(row_hashes.tobytes())
            for types, cells in zip(cell_types, arrays, strict=True):
                types.add(get_cell_type(cells))
        self.ordered_digest = digest.hexdigest()
        self._cell_types = list(map(resolve_cell_type, cell_types))

    @property
    def all_column_names(self) -> tuple[str, ...]:
        """The header of the dataset, including the columns that were not copied."""
        return self._source_header

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices`, with small blocks merged into larger batches."""
        batches, row_count = [], 0
        for block in self._blocks:
            batch = pa.ipc.open_stream(self._file.read_block(*block)).read_next_batch()
            batches.append([self._convert_column(batch, index) for index in indices])
            row_count += batch.num_rows
            if row_count * len(indices) >= _MIN_BATCH_CELLS or block == self._blocks[-1]:
                yield concatenate_batches(batches, len(indices))
                batches, row_count = [], 0

    def read_columns(self, indices: Sequence[int]) -> tuple[list[Cells], np.ndarray]:
        """Read the columns at `indices`. An empty row is retained if it may have other values."""
        if self._omits_empty_rows:
            return super().read_columns(indices)
        arrays = concatenate_batches(list(self.read_arrays(indices)), len(indices))
        return arrays, np.arange(len(arrays[0]))

    def _convert_column(self, batch: pa.RecordBatch, index: int) -> Cells:
        cells = convert_arrow_array(batch.column(index))
        return convert_cell_type(cells, self._cell_types[index], self._decimal)


class Snapshot:
    """Copies of tables, each given with the indices of its needed columns."""

    def __init__(
        self, tables: Iterable[tuple[SourceTable, Sequence[int]]], decimal: str | None
    ) -> None:
        file = _BlockFile()
        self.tables = [SnapshotTable(table, indices, file, decimal) for table, indices in tables]

    def compute_digest(self, is_ordered: bool) -> str:
        """Hash the headers and the rows, and the order of the rows if `is_ordered`."""
        return compute_digest(
            [
                (
                    *(table.name, table.header, table.assumes_decimal_point, table.is_workbook),
                    table.ordered_digest if is_ordered else table.row_hash_sum % 2**64,
                )
                for table in self.tables
            ]
        )


def _convert_to_arrow(cells: Cells) -> pa.Array:
    if isinstance(cells, TextCells):
        return cells.to_arrow()
    if isinstance(cells, TimestampCells):
        data_type = pa.timestamp(np.datetime_data(cells.values.dtype)[0], "UTC" * cells.is_utc)
        return pa.array(cells.values, data_type, from_pandas=True)
    return pa.array(cells, from_pandas=True)


def _serialize_batch(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_IPC_OPTIONS) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _hash_rows(batch: pa.RecordBatch) -> np.ndarray:
    """Return a uint64 for each row of `batch`, whichever type its other rows gave a column."""
    hashes = {}
    for index, array in enumerate(batch.columns):
        values = pl.Series(array)
        if values.dtype == pl.Int64 and (values.abs() < MAX_EXACT_INTEGER).all():
            values = values.cast(pl.Float64)
        is_empty = values == "" if values.dtype == pl.String else values.is_null()
        seed = index + batch.num_columns * bool(getattr(array.type, "tz", None))
        hashes[str(index)] = values.hash(seed) * (~is_empty).cast(pl.UInt64)
    return pl.DataFrame(hashes).hash_rows().to_numpy()
