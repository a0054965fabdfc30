"""Source tables for the value that a dataset's `load` returns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa

from periop.core.errors import PeriopError
from periop.sources.base import SourceTable
from periop.sources.frames import FrameTable, LazyFrameTable
from periop.sources.parsing.cells import Cells

_FRAME_TYPES = (pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table, pa.RecordBatch)


class _ChunkedTable(SourceTable):
    """Consecutive `chunks` with the same columns as `first_chunk`. It can be read only once."""

    def __init__(self, name: str, first_chunk: SourceTable, chunks: Iterator[SourceTable]) -> None:
        self.name, self.header = name, first_chunk.header
        self._chunks = chain([first_chunk], chunks)

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` of each chunk."""
        for chunk in self._chunks:
            if chunk.header != self.header:
                raise PeriopError(f"{self.name} loads frames with different columns.")
            yield from chunk.read_arrays(indices)


def open_loaded_tables(name: str, data: Any, decimal: str | None) -> Iterator[SourceTable]:
    """Yield `data`, a frame or an iterator or list of frames, as one table called `name`."""
    frames: Iterable[Any] = data if isinstance(data, Iterator | list | tuple) else [data]
    chunks = (_open_frame(name, frame, decimal) for frame in frames)
    if (first_chunk := next(chunks, None)) is not None:
        yield _ChunkedTable(name, first_chunk, chunks)


def _open_frame(name: str, frame: Any, decimal: str | None) -> SourceTable:
    if not isinstance(frame, _FRAME_TYPES):
        raise PeriopError(
            f"{name} loads a {type(frame).__name__}. A table needs a dataset that loads a pandas, "
            "Polars or Arrow frame, or an iterator of frames."
        )
    if isinstance(frame, pd.DataFrame):
        return FrameTable(name, frame, decimal)
    if not isinstance(frame, pl.LazyFrame):
        frame = pl.DataFrame(frame).lazy()
    return LazyFrameTable(name, frame)
