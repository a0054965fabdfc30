"""Write and read a bundle's records under the stored keys of schema.yml.

An array, a `bytes` value or a model is stored outside values.json, under the dotted path of stored
keys that leads to it. Dictionary keys may be user input, so they appear in that path as indices.
"""

import json
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json
from safetensors.numpy import load_file

from periop.bundle.manifest import Manifest
from periop.bundle.migrations import migrate_record
from periop.bundle.schema import (
    RecordSchema,
    get_class_schema,
    has_model_schema,
    load_schema,
    translate_weight_key,
)
from periop.core.serialization import ARRAYS_FILENAME, VALUES_FILENAME, save_arrays
from periop.models.base import MODEL_NAME_FILENAME, Model
from periop.models.registry import find_model_name, get_model_class

T = TypeVar("T")


def encode_manifest(manifest: Manifest) -> bytes:
    """Encode `manifest` as strict JSON, in which a non-finite number becomes null."""
    values = _RecordWriter(Path()).encode_record(manifest)  # a manifest holds only JSON values
    return to_json(values, indent=1, inf_nan_mode="null")


def write_record(record: Any, directory: Path) -> None:
    """Write `record`, whose class schema.yml must list, into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    writer = _RecordWriter(directory)
    (directory / VALUES_FILENAME).write_text(
        json.dumps(writer.encode_record(record), indent=1), "utf-8"
    )
    if writer.arrays:
        save_arrays(writer.arrays, directory / ARRAYS_FILENAME)


def _write_model(model: Model, directory: Path) -> None:
    name = find_model_name(type(model))
    if name is not None and not has_model_schema(name):
        model.save(directory)  # a plugin's model is stored under its field names
        return
    write_record(model, directory)
    if name is not None:  # a component of a model is identified by its type hint instead
        (directory / MODEL_NAME_FILENAME).write_text(name, "utf-8")


class _RecordWriter:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.arrays: dict[str, np.ndarray] = {}

    def encode_record(self, record: Any, prefix: str = "") -> dict[str, Any]:
        schema = get_class_schema(type(record))
        attributes = {name: getattr(record, name) for name in get_field_types(type(record))}
        return self._encode_fields(schema, attributes, prefix)

    def _encode_fields(
        self, schema: RecordSchema, attributes: dict[str, Any], prefix: str
    ) -> dict[str, Any]:
        schema.check_python_names(attributes)
        stored = {}
        for key, name in schema.keys.items():
            value = attributes[name]
            if nested := schema.dictionaries.get(key):
                stored[key] = self._encode_fields(load_schema()[nested], value, f"{prefix}{key}.")
                continue
            if network := schema.network.get(key):
                value = {
                    translate_weight_key(weight_key, network, to_stored=True): array
                    for weight_key, array in value.items()
                }
            stored[key] = self._encode_value(value, prefix + key)
        return stored

    def _encode_value(self, value: Any, key_path: str) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            items = enumerate(value.items())
            return {
                key: self._encode_value(item, f"{key_path}.{index}") for index, (key, item) in items
            }
        if isinstance(value, tuple | list):
            return [
                self._encode_value(item, f"{key_path}.{index}") for index, item in enumerate(value)
            ]
        if isinstance(value, np.ndarray):
            self.arrays[key_path] = np.ascontiguousarray(value)
        elif isinstance(value, bytes):  # another library's own JSON
            (self.directory / f"{key_path}.json").write_bytes(value)
        elif isinstance(value, Model):
            _write_model(value, self.directory / key_path)
        else:
            return self.encode_record(value, f"{key_path}.")
        return key_path


class RecordReader:
    """Reads the records in `directory`, migrating each from `format_version`.

    Type hints and the model registry decide which classes are built; a file never names a class.
    """

    def __init__(self, directory: Path, format_version: int) -> None:
        self.directory, self.format_version = directory, format_version

    def read_record(self, record_class: type[T]) -> T:
        """Read the `record_class` instance that `write_record` wrote."""
        return self.decode_record(
            record_class, json.loads((self.directory / VALUES_FILENAME).read_bytes())
        )

    def decode_record(
        self, record_class: type[T], stored_record: dict[str, Any], prefix: str = ""
    ) -> T:
        """Build a `record_class` instance from the JSON values in `stored_record`.

        `prefix` is the dotted path of stored keys that leads to it, and locates its arrays.
        """
        schema, types = get_class_schema(record_class), get_field_types(record_class)
        attributes = self._decode_fields(schema, types, stored_record, prefix)
        if issubclass(record_class, BaseModel):
            return record_class.model_validate(attributes, by_name=True)
        return record_class(**attributes)

    def _decode_fields(
        self,
        schema: RecordSchema,
        field_types: dict[str, Any],
        stored_record: dict[str, Any],
        prefix: str,
    ) -> dict[str, Any]:
        stored_record = migrate_record(schema.name, stored_record, self.format_version)
        schema.check_stored_keys(stored_record)
        attributes = {}
        for key, name in schema.keys.items():
            if nested := schema.dictionaries.get(key):
                value = self._decode_fields(
                    load_schema()[nested], {}, stored_record[key], f"{prefix}{key}."
                )
            else:
                value = self._decode_value(
                    field_types.get(name, Any), stored_record[key], prefix + key
                )
            if network := schema.network.get(key):
                value = {
                    translate_weight_key(weight_key, network, to_stored=False): array
                    for weight_key, array in value.items()
                }
            attributes[name] = value
        return attributes

    def _decode_value(self, type_hint: Any, stored_value: Any, key_path: str) -> Any:
        if stored_value is None or type_hint in (str, int, float, bool):
            return stored_value
        origin, arguments = get_origin(type_hint), get_args(type_hint)
        if origin in (UnionType, Union):
            return self._decode_value(
                next(argument for argument in arguments if argument is not NoneType),
                stored_value,
                key_path,
            )
        if origin is dict:
            items = enumerate(stored_value.items())
            return {
                key: self._decode_value(arguments[1], item, f"{key_path}.{index}")
                for index, (key, item) in items
            }
        if origin is tuple:
            items = enumerate(stored_value)
            return tuple(
                self._decode_value(arguments[0], item, f"{key_path}.{index}")
                for index, item in items
            )
        if type_hint is np.ndarray:
            return self._arrays[key_path]
        if type_hint is bytes:
            return (self.directory / f"{key_path}.json").read_bytes()
        if isinstance(type_hint, type) and issubclass(type_hint, Model):
            return self._read_model(type_hint, self.directory / key_path)
        if isinstance(type_hint, type) and (
            is_dataclass(type_hint) or issubclass(type_hint, BaseModel)
        ):
            return self.decode_record(type_hint, stored_value, f"{key_path}.")
        return stored_value

    def _read_model(self, type_hint: type[Model], directory: Path) -> Model:
        if type_hint is Model:
            name = (directory / MODEL_NAME_FILENAME).read_text("utf-8")
            if not has_model_schema(name):
                return Model.load(directory)  # a plugin's model, or else an error
            type_hint = get_model_class(name)
        return RecordReader(directory, self.format_version).read_record(type_hint)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return load_file(self.directory / ARRAYS_FILENAME)


def get_field_types(record_class: Any) -> dict[str, Any]:
    """Return the type hint of each field of `record_class`, a dataclass or a pydantic model."""
    if issubclass(record_class, BaseModel):
        return {name: field.annotation for name, field in record_class.model_fields.items()}
    hints = get_type_hints(record_class)
    return {field.name: hints[field.name] for field in fields(record_class)}
