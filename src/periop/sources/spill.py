"""Temporary Parquet storage for long tables, which are processed one batch at a time."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

from periop.core.errors import PeriopError
from periop.core.parallel_execution import prefetch_items

BATCH_ROWS = 250_000
_FILE_NAME = "rows.parquet"


class SpillFile:
    """A Parquet table in an open file, pickled as its bytes for transfer within a cluster.

    A new spill file is anonymous, so even a killed process leaves nothing on disk.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, Lock()
        weakref.finalize(self, file.close)  # a scan keeps the file open independently

    @classmethod
    def from_bytes(cls, content: bytes = b"") -> "SpillFile":
        """Create an anonymous spill file with the Parquet bytes `content`."""
        with _translate_errors():
            spill = cls(tempfile.TemporaryFile())  # noqa: SIM115
            spill._file.write(content)
        return spill

    @classmethod
    def from_frames(cls, frames: Iterable[pl.DataFrame], schema: Mapping[str, Any]) -> "SpillFile":
        """Write `frames`, cast to `schema`, to an anonymous spill file, one frame at a time."""
        spill, polars_schema = cls.from_bytes(), pl.Schema(schema)
        enum_columns = [name for name, dtype in polars_schema.items() if dtype == pl.Enum]
        with (
            _translate_errors(),
            pq.ParquetWriter(
                spill._file,
                pl.DataFrame(schema=polars_schema).to_arrow().schema,
                compression="lz4",
                use_dictionary=enum_columns,
                write_statistics=False,
                write_batch_size=2**16,
            ) as writer,
        ):
            for frame in prefetch_items(frames):
                if frame.height:
                    writer.write_table(
                        frame.select(*polars_schema).cast(polars_schema).rechunk().to_arrow()
                    )
        return spill

    @classmethod
    def load(cls, directory: Path) -> "SpillFile":
        """Open the spill file that `save` wrote to `directory`."""
        return cls((directory / _FILE_NAME).open("rb"))

    def save(self, directory: Path) -> None:
        """Copy the file into `directory`, which must not exist yet."""
        directory.mkdir()
        with (directory / _FILE_NAME).open("wb") as output_file:
            shutil.copyfileobj(self._rewind_file(), output_file)

    def to_lazy_frame(self) -> pl.LazyFrame:
        """Return a lazy scan of the file, which remains valid after this object is deleted."""
        if sys.platform != "win32":
            return pl.scan_parquet(self._rewind_file())
        # Polars uses a file object's descriptor only on Unix, and elsewhere reads it into memory.
        schema = pl.Schema(pq.read_schema(self._rewind_file()))
        return register_io_source(partial(_iterate_frames, self), schema=schema)

    def iterate_row_groups(self, columns: list[str] | None) -> Iterator[pa.Table]:
        """Yield each row group with the given `columns`, or all columns if None. Thread-safe."""
        with self._lock:  # simultaneous scans share the file's position
            file = pq.ParquetFile(self._rewind_file(), pre_buffer=False)
        for index in range(file.num_row_groups):
            with self._lock:
                table = file.read_row_group(index, columns, use_threads=False)
            yield table

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Return a prefetching iterator over batches of up to `BATCH_ROWS` rows."""
        file = pq.ParquetFile(self._rewind_file(), pre_buffer=False)
        return prefetch_items(file.iter_batches(BATCH_ROWS, use_threads=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillFile.from_bytes, (self._rewind_file().read(),)

    def _rewind_file(self) -> IO[bytes]:
        with _translate_errors():  # seeking flushes the write buffer
            self._file.seek(0)
        return self._file


def _iterate_frames(
    spill: SpillFile,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    row_count: int | None,
    _batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    """Yield frames as a Polars IO source, applying the `row_count` limit before `predicate`."""
    for table in spill.iterate_row_groups(columns):
        frame = pl.DataFrame(table.slice(0, row_count))
        yield frame if predicate is None else frame.filter(predicate)
        if row_count is not None and (row_count := row_count - frame.height) <= 0:
            return


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PeriopError(
            f"Cannot write a temporary file ({error}). Set TMPDIR to a directory with free space."
        ) from None
