"""Lookup and reading of the YAML files of site mappings, and merging for `extends`."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.paths import parse_path
from periop.schema.omop_defaults import build_omop_defaults, build_series_defaults
from periop.schema.outcomes import infer_outcome_kind

FORMAT_VERSION = 1


class _MappingYamlLoader(yaml.SafeLoader):
    """A loader that keeps scalars like No, 08 and 10E00 as strings and rejects duplicate keys."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.YAMLError(f"'{key.value}' is repeated on line {key.start_mark.line + 1}")
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


_MappingYamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile("^(~|null|)$"), ["~", "n", ""]
)


def find_mapping_file(name: str, search_directories: list[Path]) -> Path:
    """Return the file for `name`, a path or a site name, from the first of `search_directories`."""
    if name.endswith((".yml", ".yaml")):
        for path in (parse_path(name), *(directory / name for directory in search_directories)):
            if path.is_file():
                return path
        raise PeriopError(f"There is no site mapping at {name}.")
    paths_by_name = {
        path.stem: path
        for directory in reversed(search_directories)
        for path in directory.glob("*.y*ml")
    }
    if name not in paths_by_name:
        raise PeriopError(
            f"There is no site '{name}'. {format_suggestion(name, sorted(paths_by_name))}"
        )
    return paths_by_name[name]


def read_yaml_file(path: Path) -> Any:
    """Return the content of `path`, with each scalar other than null as a string."""
    try:
        return yaml.load(path.read_bytes(), _MappingYamlLoader)
    except yaml.YAMLError as error:
        raise PeriopError(f"{path} is not valid YAML: {error}") from None


def read_mapping_file(
    path: Path, search_directories: list[Path], visited_paths: tuple[Path, ...]
) -> dict[str, Any]:
    """Return the values in `path`, merged over those of the mapping that it `extends`.

    That mapping is looked up in `search_directories`. `visited_paths` are those that extend this.
    """
    if path.resolve() in visited_paths:
        raise PeriopError(f"{path} extends itself. Give the new site a different name.")
    values = read_yaml_file(path)
    if not isinstance(values, dict):
        raise PeriopError(f"{path} is not a site mapping. Start one with `periop draft`.")
    if str(values.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise PeriopError(
            f"{path} has format_version {values['format_version']}, and this periop reads "
            f"version {FORMAT_VERSION}. Upgrade periop."
        )
    inherited_values = {}
    if parent_name := values.pop("extends", None):
        parent_path = find_mapping_file(str(parent_name), [path.parent, *search_directories])
        inherited_values = {"folder": parent_path.stem} | read_mapping_file(
            parent_path, search_directories, (*visited_paths, path.resolve())
        )
    if values.get("format") == "omop" and inherited_values.get("format") != "omop":
        inherited_values = _merge_overrides(build_omop_defaults(), inherited_values)
    series_defaults = build_series_defaults(values)
    if series_defaults and series_defaults != build_series_defaults(inherited_values):
        inherited_values = _merge_overrides(inherited_values, series_defaults)
    try:
        return _merge_overrides(_prepare_inherited_outcomes(inherited_values, values), values)
    except ValueError as error:
        raise PeriopError(f"Please correct {path}: {error}.") from None


def _prepare_inherited_outcomes(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Return the mapping `inherited`, with `outcomes` ready to be merged with those of `own`.

    An entry that `own` redefines with another kind is emptied. If `own` removes `outcome`, its
    entries come first, since the first is then the site's outcome.
    """
    own_outcomes, outcomes = own.get("outcomes"), inherited.get("outcomes")
    if not (isinstance(own_outcomes, dict) and isinstance(outcomes, dict)):
        return inherited
    if own.get("outcome", True) is None:
        outcomes = dict.fromkeys(own_outcomes) | outcomes
    replaced_names = [
        name
        for name, entry in own_outcomes.items()
        if isinstance(entry, dict) and isinstance(base := outcomes.get(name), dict)
        if infer_outcome_kind(entry) not in (None, infer_outcome_kind(base))
    ]
    return inherited | {"outcomes": outcomes | dict.fromkeys(replaced_names)}


def _merge_overrides(base: Any, overrides: Any) -> Any:
    """Merge `overrides` into `base` recursively. A null override removes its key."""
    if not isinstance(overrides, dict):
        return overrides
    base = base if isinstance(base, dict) else {}
    for key, replaced_key in (("dataset", "file"), ("file", "dataset")):  # a table has only one
        if isinstance(overrides.get(key), str):
            base = {name: value for name, value in base.items() if name != replaced_key}
    if isinstance(where := overrides.get("where"), dict):
        for column, value in where.items():
            if value is None and column not in base.get("where", {}):
                raise ValueError(f'where.{column} has no value. To select empty cells, write ""')
    merged = base | {
        key: _merge_overrides(base.get(key), value) for key, value in overrides.items()
    }
    return {key: value for key, value in merged.items() if value is not None}
