"""Imports the modules that register users' models and scores, and records what they register."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from periop.core.errors import PeriopError

ENTRY_POINT_GROUP = "periop.plugins"

_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,39}")
# Names that YAML and --params parse as another type, then the device names of Windows.
_RESERVED_NAME_PATTERN = re.compile(
    r"null|none|true|false|yes|no|on|off|nan|inf|con|prn|aux|nul|com\d|lpt\d"
)

_modules: set[str] = set()
_registrations: dict[str, str] = {}


def load_plugins(*module_names: str) -> None:
    """Import `module_names`, and each module in the entry point group `periop.plugins`.

    Raises:
        PeriopError: If a module cannot be imported.
    """
    installed = sorted(entry.module for entry in entry_points(group=ENTRY_POINT_GROUP))
    for name in (*installed, *module_names):
        try:
            import_module(name)
        except ImportError as error:
            raise PeriopError(f"Cannot import the plugin '{name}': {error}") from error
        _modules.add(name)


def check_name(kind: str, name: str, built_in_names: Collection[str]) -> None:
    """Raise `PeriopError` if `name` is invalid, or is in the `built_in_names` of its `kind`."""
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        raise PeriopError(
            f"The {kind} name {name!r} is invalid. Use up to 40 lower-case letters, digits and "
            "underscores, starting with a letter."
        )
    if name in built_in_names:
        raise PeriopError(f"The {kind} name '{name}' is built in. Choose another name.")
    if _RESERVED_NAME_PATTERN.fullmatch(name):
        raise PeriopError(
            f"The {kind} name '{name}' is reserved by YAML or by Windows. Choose another name."
        )


def check_label(kind: str, name: str, label: str, labels_by_name: Mapping[str, str]) -> None:
    """Raise `PeriopError` unless the `label` of `name` is one line and is unique for its `kind`.

    `labels_by_name` has the labels in use, and may include `name` itself.
    """
    if not isinstance(label, str) or not label.strip() or not label.isprintable():
        raise PeriopError(f"The label of the {kind} '{name}' must be one line of text: {label!r}.")
    for other_name, other_label in labels_by_name.items():
        if other_label == label and other_name != name:
            raise PeriopError(
                f"The {kind} '{other_name}' already has the label '{label}'. Give '{name}' another."
            )


def record_registration(key: str, description: str, module_name: str | None = None) -> None:
    """Make a registration part of the fingerprints of the nodes that may use it.

    Args:
        key: Identifies the registration, such as `model:my_model`.
        description: Text that changes whenever its settings do, and is the same in every process.
        module_name: The module with its code. An installed library's module is ignored.

    Raises:
        PeriopError: If `key` is already recorded with another description.
    """
    if _registrations.setdefault(key, description) != description:
        kind, _, name = key.partition(":")
        raise PeriopError(
            f"The {kind} '{name}' is already registered with a different definition. "
            "Choose another name or, in a notebook, restart the kernel."
        )
    if module_name in sys.modules and not _is_library_module(module_name):
        _modules.add(module_name)


def list_plugin_modules() -> list[str]:
    """Return the names of the modules that hold plugins' code."""
    return sorted(_modules)


def list_registrations() -> list[tuple[str, str]]:
    """Return the key and description of each registration."""
    return sorted(_registrations.items())


def describe_value(value: Any, ancestor_ids: frozenset[int] = frozenset()) -> str:
    """Describe `value` in full, in text that is the same in every process.

    Unlike `repr`, this never truncates and has no memory addresses. A class or function outside
    the installed libraries is described with its bytecode, since a notebook has no file to hash.
    `ancestor_ids` holds the `id` of each enclosing value, and ends the recursion at a cycle.
    """
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if id(value) in ancestor_ids:
        return "..."
    name, parts = _decompose_value(value)
    descriptions = [describe_value(part, ancestor_ids | {id(value)}) for part in parts]
    if isinstance(value, set | frozenset):
        descriptions.sort()
    return f"{name}({', '.join(descriptions)})"


def _decompose_value(value: Any) -> tuple[str, list[Any]]:
    """Return a name for `value`, and the values that define it."""
    if isinstance(value, list | tuple | set | frozenset):
        return type(value).__name__, list(value)
    if isinstance(value, Mapping):
        return "dict", list(value.items())
    if isinstance(value, CodeType):
        return "code", [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, type | FunctionType):
        path = f"{value.__module__}.{value.__qualname__}"
        if _is_library_module(value.__module__):
            return path, []
        if isinstance(value, type):
            members = (member for key, member in vars(value).items() if not key.startswith("__"))
            functions = (getattr(member, "__func__", member) for member in members)
            return path, [function for function in functions if isinstance(function, FunctionType)]
        closure = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable is not assigned yet
                closure.append(cell.cell_contents)
        return path, [value.__code__, value.__defaults__, closure]
    if hasattr(type(value), "get_params"):  # an estimator, without any fitted state
        return "estimator", [type(value), value.get_params(deep=False)]
    try:
        reduction = value.__reduce_ex__(2)
    except TypeError:  # it cannot be pickled
        return "object", [type(value)]
    if isinstance(reduction, str):  # a global, such as a NumPy ufunc
        return reduction, []
    return "object", [list(part) if isinstance(part, Iterator) else part for part in reduction]


def _is_library_module(module_name: str) -> bool:
    package = str(module_name).partition(".")[0]
    if package == "periop" or package in sys.stdlib_module_names:
        return True
    path = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    return package != "__main__" and bool({"site-packages", "dist-packages"} & set(path.parts))
