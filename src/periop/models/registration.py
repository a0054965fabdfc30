"""Registration of users' models, in this process and on Dask workers."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import partial
from inspect import isabstract
from typing import Any, TypeVar

from periop.core.errors import PeriopError
from periop.core.plugins import check_label, check_name, describe_value, record_registration
from periop.models.registry import (
    BUILT_IN_CLASS_PATHS,
    MODELS,
    ModelFamily,
    ModelSpec,
    find_model_name,
)
from periop.models.tabular.base import TabularModel

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


def register_model(
    name: str, model_class: type, *, label: str | None = None, requires_series: bool = False
) -> None:
    """Register a model class, which `models=<name>` then selects.

    Args:
        name: Lower-case letters, digits and underscores.
        model_class: A frozen dataclass that subclasses `TabularModel` or `NetworkModel`.
        label: The model's name in the report and the bundle. Defaults to `name`.
        requires_series: Whether the model reads the intraoperative sequences.

    Raises:
        PeriopError: If an argument is invalid, or `name` already has another definition.
    """
    family = _get_family(name, model_class)
    if isabstract(model_class):
        methods = ", ".join(sorted(vars(model_class)["__abstractmethods__"]))
        raise PeriopError(f"The class of the model '{name}' does not implement {methods}.")
    if not is_dataclass(model_class):
        raise PeriopError(f"Decorate the class of the model '{name}' with @dataclass(frozen=True).")
    if (other_name := find_model_name(model_class)) not in (None, name):
        raise PeriopError(
            f"The class of the model '{name}' is already the model '{other_name}'. "
            "Register a subclass."
        )
    spec = ModelSpec(
        name if label is None else label,
        None,
        family,
        "series" if requires_series else None,
        is_default=False,
        plugin=model_class,
    )
    add_model_spec(name, spec, model_class.__module__)


def add_model_spec(name: str, spec: ModelSpec, module_name: str) -> None:
    """Validate `spec`, whose code is in `module_name`, and add it to the registry as `name`."""
    check_name("model", name, ("auto", *BUILT_IN_CLASS_PATHS))
    check_label("model", name, spec.label, {key: other.label for key, other in MODELS.items()})
    try:
        pickle.dumps(spec)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise PeriopError(
            f"The model '{name}' cannot be pickled for the cache and for Dask workers: {error}. "
            "Define its classes and functions at the top level of a module, without lambda."
        ) from None
    record_registration(f"model:{name}", describe_value(spec), module_name)
    MODELS[name] = spec


def bind_registered_models(
    task_function: Callable[[ItemT], ResultT], model_names: Iterable[str]
) -> Callable[[ItemT], ResultT]:
    """Wrap `task_function` so that it first registers `model_names` wherever it runs.

    A Dask worker has not imported the plugins, or has imported an earlier version of them.
    """
    pickled_specs = {
        name: pickle.dumps(MODELS[name]) for name in model_names if MODELS[name].plugin
    }
    return partial(_run_with_models, pickled_specs, task_function)


def _run_with_models(
    pickled_specs: dict[str, bytes], task_function: Callable[[ItemT], ResultT], item: ItemT
) -> ResultT:
    for name, content in pickled_specs.items():
        try:
            MODELS[name] = pickle.loads(content)
        except (ImportError, AttributeError) as error:
            raise PeriopError(
                f"A Dask worker cannot import the model '{name}': {error}. Install its code on "
                "every worker and restart them, or set compute.scheduler=null."
            ) from None
    return task_function(item)


def _get_family(name: str, model_class: Any) -> ModelFamily:
    if isinstance(model_class, type):
        if issubclass(model_class, TabularModel):
            return "tabular"
        from periop.models.neural.base import NetworkModel  # imports PyTorch

        if issubclass(model_class, NetworkModel):
            return "network"
    raise PeriopError(
        f"The model '{name}' must be a subclass of periop.TabularModel or periop.NetworkModel, "
        f"not {model_class!r}. For a scikit-learn classifier, use periop.register_classifier."
    )
