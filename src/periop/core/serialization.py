"""Dataclasses as directories of JSON, Parquet and safetensors, which run no code when loaded.

The type hints of the requested class determine what is read; a file never names a class. A field
whose type has `save` and `load` methods is stored in a subdirectory.
"""

import json
import mmap
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

T = TypeVar("T")

VALUES_FILENAME = "values.json"
ARRAYS_FILENAME = "arrays.safetensors"
_MIN_MEMORY_MAP_BYTES = 2**26  # a larger array gets a .npy file, which NumPy can memory-map


def save_record(record: Any, directory: Path) -> None:
    """Write `record`, a dataclass or a pydantic model, into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, np.ndarray] = {}

    def write_fields(value: Any, prefix: str) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", by_alias=True)
        names = [field.name for field in fields(value)]
        return {name: write_value(getattr(value, name), prefix + name) for name in names}

    def write_value(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray) and value.nbytes >= _MIN_MEMORY_MAP_BYTES:
            _save_large_array(value, directory / f"{name}.npy")
            return f"{name}.npy"
        if isinstance(value, np.ndarray):
            arrays[name] = np.ascontiguousarray(value)
        elif isinstance(value, pl.DataFrame):
            value.write_parquet(directory / f"{name}.parquet")
        elif isinstance(value, pl.LazyFrame):
            value.sink_parquet(directory / f"{name}.parquet", compression="lz4")
        elif isinstance(value, bytes):  # JSON that another library serialized
            (directory / f"{name}.json").write_bytes(value)
        elif _has_custom_serialization(type(value)):
            value.save(directory / name)
        elif isinstance(value, BaseModel) or is_dataclass(value):
            return write_fields(value, f"{name}.")
        elif isinstance(value, dict):  # keys may be user input, so file names use the index
            items = enumerate(value.items())
            return {key: write_value(item, f"{name}.{index}") for index, (key, item) in items}
        elif isinstance(value, tuple):
            return [write_value(item, f"{name}.{index}") for index, item in enumerate(value)]
        else:
            return value
        return name

    values = write_fields(record, "")
    (directory / VALUES_FILENAME).write_text(json.dumps(values, indent=1), encoding="utf-8")
    if arrays:
        save_arrays(arrays, directory / ARRAYS_FILENAME)


def save_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    """Write `arrays` to `path` as safetensors, with the default mode, not the library's 0600."""
    path.touch()
    mode = path.stat().st_mode
    save_file(arrays, path)
    with suppress(OSError):  # some network file systems have no modes
        path.chmod(mode)


def load_record(record_class: type[T], directory: Path, *, memory_map: bool = False) -> T:
    """Read a `record_class` that `save_record` wrote into `directory`. No other file is read.

    With `memory_map`, large arrays stay on disk, so `directory` must outlive them.
    """

    @cache
    def read_arrays() -> dict[str, np.ndarray]:
        return load_file(directory / ARRAYS_FILENAME)

    def read_fields(hint: Any, stored: Any, prefix: str) -> Any:
        if issubclass(hint, BaseModel):
            return hint.model_validate(stored)
        hints = get_type_hints(hint)
        values = {key: read_value(hints[key], item, prefix + key) for key, item in stored.items()}
        return hint(**values)

    def read_items(hint: Any, items: Any, name: str) -> list[Any]:
        return [read_value(hint, item, f"{name}.{index}") for index, item in enumerate(items)]

    def read_value(hint: Any, stored: Any, name: str) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if stored is None:
            return None
        if origin is UnionType:
            member = next(argument for argument in arguments if argument is not NoneType)
            return read_value(member, stored, name)
        if origin is dict:
            return dict(zip(stored, read_items(arguments[1], stored.values(), name), strict=True))
        if origin is tuple:
            return tuple(read_items(arguments[0], stored, name))
        if hint is np.ndarray and stored == f"{name}.npy":
            return np.asarray(np.load(directory / stored, "c" if memory_map else None))
        if hint is np.ndarray:
            return read_arrays()[name]
        if hint is pl.DataFrame:
            return pl.read_parquet(directory / f"{name}.parquet", glob=False)
        if hint is pl.LazyFrame:
            return pl.scan_parquet(directory.absolute() / f"{name}.parquet", glob=False)
        if hint is bytes:
            return (directory / f"{name}.json").read_bytes()
        if _has_custom_serialization(hint):
            return hint.load(directory / name)
        if is_dataclass(hint) or (isinstance(hint, type) and issubclass(hint, BaseModel)):
            return read_fields(hint, stored, f"{name}.")
        return stored

    return read_fields(record_class, json.loads((directory / VALUES_FILENAME).read_bytes()), "")


def _save_large_array(array: np.ndarray, path: Path) -> None:
    """Write a .npy file in chunks, without making a read-only memory map resident."""
    buffer: Any = array
    while isinstance(buffer, np.ndarray):
        buffer = buffer.base
    is_releasable = isinstance(buffer, mmap.mmap) and memoryview(buffer).readonly

    def write_chunk(chunk: bytes) -> None:
        file.write(chunk)
        if is_releasable and hasattr(mmap, "MADV_DONTNEED"):  # Windows has no madvise
            buffer.madvise(mmap.MADV_DONTNEED)

    with path.open("wb") as file:
        # Given the file itself, NumPy calls `tofile`, which hides the cause of a disk error.
        np.save(SimpleNamespace(write=write_chunk), array, allow_pickle=False)


def _has_custom_serialization(value_type: Any) -> bool:
    return hasattr(value_type, "save") and hasattr(value_type, "load")
