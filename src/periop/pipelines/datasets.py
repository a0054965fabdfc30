"""Versioned datasets for what `kedro_datasets` cannot store. None has a preview."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from kedro.io import AbstractVersionedDataset, DatasetError, Version
from kedro.io.core import get_protocol_and_path
from kedro.utils import load_obj

from periop.core import serialization
from periop.core.checksums import list_files


class LocalDataset(AbstractVersionedDataset):
    """The base of datasets in a local file or directory.

    Args:
        filepath: The path, under which Kedro adds `<version>/<name>` if the entry is versioned.
        version: The versions to load and save, which Kedro passes.
        metadata: Read by plugins such as Kedro-Viz.
    """

    def __init__(
        self, *, filepath: str, version: Version | None = None, metadata: dict | None = None
    ) -> None:
        protocol, path = get_protocol_and_path(filepath, version)
        if protocol != "file":
            raise DatasetError(f"filepath must be a local path, not a {protocol}:// URL.")
        super().__init__(PurePosixPath(path), version)
        self.metadata = metadata

    def _exists(self) -> bool:
        return Path(self._get_load_path()).exists()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath, "version": self._version}


class StreamingParquetDataset(LocalDataset):
    """A Polars lazy frame. `polars.LazyPolarsDataset` would collect it in memory to save it."""

    def load(self) -> pl.LazyFrame:
        """Scan the file."""
        return pl.scan_parquet(Path(self._get_load_path()), glob=False)

    def save(self, data: pl.LazyFrame) -> None:
        """Stream `data` into the file."""
        data.sink_parquet(Path(self._get_save_path()), compression="lz4", mkdir=True)


class RecordDataset(LocalDataset):
    """A dataclass, such as models with their weights, as JSON, Parquet and safetensors files.

    Args:
        record_class: The dotted path of the dataclass.
        **arguments: Those of `LocalDataset`.
    """

    def __init__(self, *, record_class: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._record_class = record_class

    def load(self) -> Any:
        """Read the record. Large arrays are memory-mapped."""
        return serialization.load_record(
            load_obj(self._record_class), Path(self._get_load_path()), memory_map=True
        )

    def save(self, data: Any) -> None:
        """Write the record `data`."""
        serialization.save_record(data, Path(self._get_save_path()))


class DirectoryDataset(LocalDataset):
    """A directory, as the content of each file by its relative path."""

    def load(self) -> dict[str, bytes]:
        """Read every file."""
        return _read_files(Path(self._get_load_path()))

    def save(self, data: dict[str, bytes]) -> None:
        """Write each file in `data`."""
        directory = Path(self._get_save_path())
        for name, content in data.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)


def collect_written_files(write: Callable[[Path], None]) -> dict[str, bytes]:
    """Call `write` on a temporary directory, and return its files for a `DirectoryDataset`."""
    with TemporaryDirectory() as directory:
        write(Path(directory))
        return _read_files(Path(directory))


def _read_files(directory: Path) -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in list_files(directory).items()}
