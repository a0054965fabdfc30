"""Selection of the catalog in which the `dataset` names of a mapping are resolved."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kedro.io import DataCatalog

_active_catalog: ContextVar["DataCatalog | None"] = ContextVar("catalog", default=None)
_active_environment: ContextVar[str | None] = ContextVar("environment", default=None)


@contextmanager
def use_catalog(catalog: "DataCatalog") -> Iterator[None]:
    """Within this context manager, resolve the `dataset` names of site mappings in `catalog`.

    Args:
        catalog: A Kedro catalog, which replaces that of ./conf.
    """
    token = _active_catalog.set(catalog)
    try:
        yield
    finally:
        _active_catalog.reset(token)


@contextmanager
def use_environment(name: str | None) -> Iterator[None]:
    """Within the block, read ./conf with the environment `name`. None defers to KEDRO_ENV."""
    token = _active_environment.set(name)
    try:
        yield
    finally:
        _active_environment.reset(token)


def load_catalog() -> "DataCatalog":
    """Return the catalog of `use_catalog`, or else load that of ./conf."""
    if (catalog := _active_catalog.get()) is not None:
        return catalog
    # By name, so that a stage's code fingerprint does not extend to the configuration loader.
    module = import_module("periop.pipelines.project_catalog")
    return module.load_project_catalog(_active_environment.get())
