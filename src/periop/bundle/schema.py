"""Lookups in schema.yml, which maps the stored keys of a bundle to Python names."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from periop.core.errors import PeriopError
from periop.core.packaged_yaml import read_packaged_yaml
from periop.models.registry import BUILT_IN_CLASS_PATHS


@dataclass(frozen=True)
class RecordSchema:
    """One entry of schema.yml, whose header describes the fields."""

    name: str
    class_path: str | None  # a string, so that the schema imports no model's libraries
    keys: dict[str, str]
    dictionaries: dict[str, str] = field(default_factory=dict)
    network: dict[str, str] = field(default_factory=dict)
    layers: dict[str, str] = field(default_factory=dict)

    def check_python_names(self, names: Collection[str]) -> None:
        """Raise `PeriopError` unless `names` are exactly the right-hand sides of `keys`."""
        if mismatch := _describe_mismatch(names, self.keys.values()):
            raise PeriopError(
                f"Cannot save the record '{self.name}', which has {mismatch}. "
                "Update periop/bundle/schema.yml."
            )

    def check_stored_keys(self, keys: Collection[str]) -> None:
        """Raise `ValueError` unless `keys` match, so that no default replaces a stored value."""
        if mismatch := _describe_mismatch(keys, self.keys):
            raise ValueError(f"the record '{self.name}' has {mismatch}")


@cache
def load_schema() -> dict[str, RecordSchema]:
    """Return every record's schema by record name."""
    records = {}
    for name, entry in read_packaged_yaml(Path(__file__).with_suffix(".yml")).items():
        path = entry.pop("class", None)
        class_path = f"periop.{path}" if path else BUILT_IN_CLASS_PATHS.get(name)
        records[name] = RecordSchema(name, class_path, **entry)
    return records


def has_model_schema(model_name: str) -> bool:
    """Return whether `model_name` is a built-in model that schema.yml lists."""
    return model_name in BUILT_IN_CLASS_PATHS and model_name in load_schema()


def get_class_schema(record_class: type) -> RecordSchema:
    """Return the schema of `record_class`. Raise `PeriopError` if schema.yml does not list it."""
    path = f"{record_class.__module__}.{record_class.__qualname__}"
    for schema in load_schema().values():
        if schema.class_path == path:
            return schema
    raise PeriopError(f"A bundle cannot hold {path}: periop/bundle/schema.yml does not list it.")


def translate_weight_key(key: str, layer_record_name: str, *, to_stored: bool) -> str:
    """Convert a state dict `key` to its stored form if `to_stored`, and otherwise from it.

    `layer_record_name` names the record that lists the network's layers.
    """
    records, parts = load_schema(), []
    schema, default_layers = records["fold_ensemble_layers"], layer_record_name
    for part in key.split("."):
        if part.isdigit():
            parts.append(part)
            continue
        names = {name: stored for stored, name in schema.keys.items()} if to_stored else schema.keys
        if part not in names:
            problem = f"the record '{schema.name}' does not list '{part}' of the weight '{key}'"
            if to_stored:
                raise PeriopError(f"Cannot save: {problem}. Update periop/bundle/schema.yml.")
            raise ValueError(problem)
        parts.append(names[part])
        schema = records[schema.layers.get(names[part] if to_stored else part, default_layers)]
        default_layers = "torch_layers"
    return ".".join(parts)


def _describe_mismatch(actual: Collection[str], expected: Collection[str]) -> str:
    differences = {"unlisted": {*actual} - {*expected}, "missing": {*expected} - {*actual}}
    return " and ".join(f"{kind} keys {sorted(keys)}" for kind, keys in differences.items() if keys)
