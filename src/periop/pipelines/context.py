"""Kedro's context, with validated parameters and a catalog that is bound to the cache index."""

from difflib import get_close_matches
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kedro.config import MissingConfigException
from kedro.framework.context import KedroContext
from kedro.framework.project import pipelines
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline
from kedro.validation.parameter_validator import ParameterValidator
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.parameters import Parameters, load_parameters
from periop.core.paths import parse_path
from periop.core.plugins import load_plugins
from periop.pipelines.cache_index import CacheIndex, IndexEntry
from periop.pipelines.catalog import IndexedCatalog
from periop.pipelines.config_loader import LayeredConfigLoader
from periop.pipelines.load_versions import adopt_parameters, find_pinned_entries, get_parameter
from periop.pipelines.namespaces import remove_outcome_namespace
from periop.pipelines.stages import (
    ALL_STAGES,
    create_reciprocal_validation,
    create_stages,
    get_stage,
)

_HOOKS_NAME = "periop-run-hooks"


class PeriopContext(KedroContext):
    """The context of any project that is built on periop."""

    config_loader: LayeredConfigLoader

    @cached_property
    def settings(self) -> Parameters:
        """The validated parameters of periop. A relative path is under the project's directory."""
        values = {k: v for k, v in self._raw_parameters.items() if k in Parameters.model_fields}
        settings = load_parameters(**values)
        changes: dict[str, Any] = {}
        if settings.text.encoder.startswith("~"):  # any other may be a name on Hugging Face
            changes["text.encoder"] = str(parse_path(settings.text.encoder))
        root = Path() if self.project_path.samefile(".") else self.project_path
        for key in ("data_root", "output_dir"):
            try:
                changes[key] = root / parse_path(getattr(settings, key))
            except PeriopError as error:
                raise PeriopError(f"{key}: {error}") from None
        if {"{", "}"} & set(str(changes["output_dir"].absolute())):
            raise PeriopError("output_dir: Kedro reads { and } as placeholders. Use another path.")
        return settings.copy_with_overrides(changes)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters of periop, and the project's own."""
        return dict(self.settings) | self._project_parameters

    def load_project_plugins(self) -> None:
        """Import the installed plugins, and the `plugins` module of the project's package."""
        module = f"{self._package_name}.plugins"
        load_plugins(*([module] if find_spec(module) else []))

    @cached_property
    def _raw_parameters(self) -> dict[str, Any]:
        try:
            return {str(key): value for key, value in self.config_loader["parameters"].items()}
        except (MissingConfigException, YAMLError, OmegaConfBaseException, ValueError) as error:
            raise PeriopError(f"Cannot read the parameters: {error}") from None
        except (AttributeError, TypeError):  # Kedro's, on a file that holds a list
            raise PeriopError("parameters.yml must consist of `key: value` lines.") from None

    @cached_property
    def _project_parameters(self) -> dict[str, Any]:
        """The other top-level keys. One that nothing reads or declares is taken for a typo."""
        values = {k: v for k, v in self._raw_parameters.items() if k not in Parameters.model_fields}
        if not values:
            return {}
        nodes = [n for pipeline in pipelines.values() for n in pipeline.nodes if not get_stage(n)]
        inputs = {name for node in nodes for name in node.inputs if name.startswith("params:")}
        read_keys = {name.removeprefix("params:").split(".")[0] for name in inputs}
        declared_keys = self.config_loader.list_project_parameters()
        for key in values.keys() - read_keys:
            if key not in declared_keys or get_close_matches(key, Parameters.model_fields, 1, 0.85):
                raise PeriopError(
                    f"Please correct the parameters or --params: unknown key '{key}'. "
                    f"{format_suggestion(key, [*Parameters.model_fields, *sorted(read_keys)])} "
                    "A key of your own must be a node's input, or be in a parameters_*.yml."
                )
        validator = ParameterValidator({"project": Pipeline(set(nodes))})
        validated = validator.validate_raw_params(self._raw_parameters)
        return {key: validated[key] for key in values}

    def _get_catalog(
        self,
        catalog_class: type = DataCatalog,
        save_version: str | None = None,
        load_versions: dict[str, str] | None = None,
    ) -> IndexedCatalog:
        """Create the catalog of a run, which passes `save_version`, or else of the last run."""
        from periop.pipelines.hooks import RunHooks  # these import Polars
        from periop.pipelines.version_resolver import VersionResolver

        self.load_project_plugins()
        index = CacheIndex(self.settings.output_dir)
        reciprocal_validation = create_reciprocal_validation(len(self.settings.external_site))
        names = {*create_stages(ALL_STAGES).all_outputs(), *reciprocal_validation.all_outputs()}
        names.add("overview")  # which only a run with several outcomes produces
        versions = {
            name: version
            for name, version in (load_versions or {}).items()
            if remove_outcome_namespace(name) in names
        }
        if pinned := find_pinned_entries(index, versions):
            self.__dict__["settings"] = adopt_parameters(self.settings, pinned)
        if not issubclass(catalog_class, IndexedCatalog):
            catalog_class = IndexedCatalog
        try:
            catalog = super()._get_catalog(catalog_class, save_version, load_versions)
        except (YAMLError, OmegaConfBaseException, ValueError, KeyError, AttributeError) as error:
            raise PeriopError(f"Cannot read the catalog: {error}") from error
        assert isinstance(catalog, IndexedCatalog)
        catalog.settings, catalog.index, catalog.entries = self.settings, index, pinned
        catalog.indexed_names = frozenset(names)
        catalog.conf_directory = self.config_loader.get_local_directory()
        last_run = self._find_last_run(index)
        if save_version:
            if self._hook_manager.has_plugin(_HOOKS_NAME):
                self._hook_manager.unregister(name=_HOOKS_NAME)
            self._hook_manager.register(RunHooks(catalog, last_run), _HOOKS_NAME)
        elif last_run is None:
            graph = create_stages(ALL_STAGES, outcome_count=len(self.settings.cohort.outcome))
            catalog.resolver = VersionResolver(catalog, graph)
        else:
            catalog.entries = last_run
        return catalog

    def _find_last_run(self, index: CacheIndex) -> dict[str, IndexEntry] | None:
        """Return the last successful run's entries, or None if a runtime parameter differs.

        The runtime parameter `run_name` selects the last run of that name, and never another.
        """
        run_name = (self._runtime_params or {}).get("run_name")
        last_values, entries = index.read_last_run(run_name)
        if run_name and not entries:
            return {}
        values = self.settings.model_dump(mode="json")
        if any(
            get_parameter(last_values, key) != get_parameter(values, key)
            for key in self.config_loader._get_all_keys(self._runtime_params or {})
            if key != "output_dir" and key.split(".")[0] in Parameters.model_fields
        ):
            return None
        return {name: entry for entry in entries for name in entry.outputs}
