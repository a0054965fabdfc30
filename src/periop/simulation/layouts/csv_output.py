"""Functions that the layouts share: labelling booleans, and writing CSV files in batches."""

import gzip
import io
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import polars as pl


def select_label(condition: str | pl.Expr, true_label: str, false_label: str) -> pl.Expr:
    """Return `true_label` where `condition` (a column name or expression), else `false_label`."""
    return pl.when(condition).then(pl.lit(true_label)).otherwise(pl.lit(false_label))


def write_csv_batches(
    output_directory: Path, batches: Iterable[Mapping[str, pl.DataFrame]]
) -> None:
    """Concatenate the tables of `batches`, keyed by file name, into files in `output_directory`."""
    with ExitStack() as stack:
        files: dict[str, io.BufferedIOBase] = {}
        for batch in batches:
            for name, table in batch.items():
                buffer = io.BytesIO()
                table.write_csv(buffer, include_header=name not in files)
                if name not in files:
                    files[name] = stack.enter_context(_open_binary_writer(output_directory / name))
                files[name].write(buffer.getbuffer())


def _open_binary_writer(path: Path) -> io.BufferedIOBase:
    if path.suffix == ".gz":
        return gzip.GzipFile(path, "wb", compresslevel=1, mtime=0)  # reproducible bytes
    return path.open("wb")
