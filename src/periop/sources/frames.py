"""Tables with typed cells: pandas frames and lazy Polars frames, such as Parquet scans."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from periop.sources import base
from periop.sources.base import SourceTable, make_unreadable_file_error
from periop.sources.parsing.cells import Cells, TimestampCells, convert_arrow_array, convert_objects

if TYPE_CHECKING:
    import pandas as pd

_NUMERIC_DTYPES = (np.dtype(np.float64), np.dtype(np.int64))


class FrameTable(SourceTable):
    """A pandas frame, in which a named index counts as a column."""

    def __init__(self, name: str, frame: "pd.DataFrame", decimal: str | None = None) -> None:
        if frame.index.name is not None or frame.index.nlevels > 1:
            index_names = [
                key for key in frame.index.names if key is not None and key not in frame.columns
            ]
            frame = frame.reset_index(index_names) if index_names else frame
        self.name, self._decimal, self._row_count = f"The frame '{name}'", decimal, len(frame)
        names: Any = frame.columns.array
        if hasattr(names, "__arrow_array__"):  # for which `tolist` takes five times as long
            names = names.__arrow_array__().to_pylist()
        self.header = tuple(map(str, names))
        # Every public accessor builds a Series for each column, which takes 20 times as long.
        self._get_values: Callable[[int], Any] = frame._mgr.iget_values

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` in batches of about `BATCH_CELLS` cells."""
        arrays = [self._convert_column(self._get_values(index)) for index in indices]
        batch_size = max(base.BATCH_CELLS // len(indices), 1)
        if self._row_count <= batch_size:
            yield from [arrays] if self._row_count else []
            return
        for start in range(0, self._row_count, batch_size):
            yield [cells[start : start + batch_size] for cells in arrays]

    def _convert_column(self, values: Any) -> Cells:
        if isinstance(values, np.ndarray):
            if values.dtype in _NUMERIC_DTYPES:
                return values
            if values.dtype != object:
                return convert_arrow_array(pa.array(values))
        elif hasattr(values, "__arrow_array__"):
            return convert_arrow_array(values.__arrow_array__())
        elif values.dtype.kind == "M":
            return TimestampCells(values.asi8.view(f"M8[{values.unit}]"), values.tz is not None)
        import pandas as pd

        objects = np.array(values, object)
        objects[pd.isna(objects)] = None
        return convert_objects(objects.tolist(), self._decimal)


class LazyFrameTable(SourceTable):
    """A lazy Polars frame, collected one batch at a time."""

    def __init__(self, name: str, frame: pl.LazyFrame) -> None:
        self.name, self._frame = name, frame
        try:
            self.header = tuple(frame.collect_schema().names())
        except (pl.exceptions.PolarsError, OSError) as error:
            raise make_unreadable_file_error(name, error) from None

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` in batches of about `BATCH_CELLS` cells."""
        columns = self._frame.select(
            pl.nth(index).alias(str(position)) for position, index in enumerate(indices)
        )
        batch_size = max(base.BATCH_CELLS // len(indices), 1)
        try:
            for batch in columns.collect_batches(chunk_size=batch_size):
                if batch.height:
                    yield [convert_arrow_array(cells.to_arrow()) for cells in batch]
        except (pl.exceptions.PolarsError, OSError) as error:
            raise make_unreadable_file_error(self.name, error) from None
