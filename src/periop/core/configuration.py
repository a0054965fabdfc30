"""Validated, immutable models of the YAML that users write."""

import reprlib
from collections.abc import Mapping
from difflib import get_close_matches
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from periop.core.errors import PeriopError

T = TypeVar("T")

# YAML aliases can make the text of a small file's value enormous.
_INPUT_REPR = reprlib.Repr()
_INPUT_REPR.maxlevel, _INPUT_REPR.maxstring, _INPUT_REPR.maxother = 2, 200, 200


def _coerce_to_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split("+") if item.strip()]
    if value is None:  # a YAML key without a value
        return []
    return value if isinstance(value, list | tuple) else [value]


# Kedro's --params splits at commas, so a list may also be one value or a+b.
CoercedTuple = Annotated[tuple[T, ...], BeforeValidator(_coerce_to_list)]


def format_suggestion(unknown_name: str, known_names: Any) -> str:
    """Suggest the closest of `known_names` to `unknown_name`, or list them if none is close."""
    matches = get_close_matches(unknown_name, list(known_names), n=1)
    if matches:
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(known_names)}."


def flatten_keys(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested `values` by their dotted keys, each after `prefix`."""
    leaves: dict[str, Any] = {}
    for key, value in values.items():
        is_section = isinstance(value, Mapping)
        leaves |= (
            flatten_keys(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
        )
    return leaves


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys with a spelling suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            known_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in known_keys and key not in cls.model_fields:
                    suggestion = format_suggestion(str(key), known_keys)
                    raise ValueError(f"unknown key '{key}'. {suggestion}")
        return values

    def copy_with_overrides(self, overrides: dict[str, Any]) -> Self:
        """Return a validated copy with `overrides`, whose keys are dotted as in `--params`."""
        values = self.model_dump()
        for path, value in overrides.items():
            *sections, key = path.split(".")
            reduce(getitem, sections, values)[key] = value
        return self.model_validate(values)

    @classmethod
    def parse_config(cls, values: Any, source_name: str) -> Self:
        """Validate `values`, or raise a `PeriopError` naming `source_name` and each invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            errors_by_key: dict[str, list[str]] = {}
            for details in error.errors():
                key = _format_key_path(details["loc"])
                errors_by_key.setdefault(key, []).append(_format_validation_error(details))
            lines = [f"  {key}: {'; or '.join(errors)}" for key, errors in errors_by_key.items()]
            raise PeriopError("\n".join([f"Please correct {source_name}:", *lines])) from None


def _format_key_path(location: tuple[int | str, ...]) -> str:
    # Pydantic adds the name of each union member that it tried; users wrote none of them.
    parts = [str(part) for part in location]
    keys = [part for part in parts if "[" not in part and not part.startswith("constrained-")]
    return ".".join(keys) or "top level"


def _format_validation_error(error_details: Any) -> str:
    message = str(error_details["msg"]).removeprefix("Value error, ")
    if error_details["type"] in ("missing", "value_error"):
        return message
    return f"{message}, not {_INPUT_REPR.repr(error_details['input'])}"
