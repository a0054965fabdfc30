"""Deferred imports of slow libraries, for modules that scoring loads without needing them."""

from importlib import import_module
from typing import Any


class LazyModule:
    """A proxy that imports the module `name` when one of its attributes is read.

    Import the same module under `TYPE_CHECKING`, for type checkers and the code fingerprint.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # as `inspect` and `pickle` probe for
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)
