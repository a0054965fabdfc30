"""The hooks of one run: they index each node's outputs, and publish the results."""

import logging
from collections.abc import Generator
from secrets import token_hex
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.io.core import is_parameter
from kedro.pipeline import Node, Pipeline

from periop.core.checksums import compute_digest
from periop.core.errors import PeriopError
from periop.core.parallel_execution import release_unused_memory
from periop.core.scratch import remove_stale_scratch_directories
from periop.pipelines.cache_index import IndexEntry, OutputRecord
from periop.pipelines.catalog import IndexedCatalog
from periop.pipelines.input_datasets import InputDataset
from periop.pipelines.latest import check_output_dir
from periop.pipelines.load_versions import get_parameter
from periop.pipelines.outcome_catalog import check_outcome_entries
from periop.pipelines.resource_monitor import ResourceMonitor
from periop.pipelines.results import load_site_records, publish_results
from periop.pipelines.runner import check_runner
from periop.pipelines.stages import create_graph, get_stage
from periop.pipelines.version_resolver import VersionResolver

logger = logging.getLogger(__name__)


class RunHooks:
    """The context registers these, so that a project's own `HOOKS` cannot leave them out.

    Args:
        catalog: The run's catalog, whose `entries` are those of `--load-versions` so far.
        last_run: The last successful run's entries; None if `--params` contradicts that run.
    """

    def __init__(self, catalog: IndexedCatalog, last_run: dict[str, IndexEntry] | None) -> None:
        self._catalog, self._pinned, self._last_run = catalog, dict(catalog.entries), last_run
        self._monitor: ResourceMonitor | None = None

    @hook_impl
    def before_pipeline_run(self, run_params: dict[str, Any], pipeline: Pipeline) -> None:
        """Refuse `run_params` that cannot be honoured for `pipeline`, before any node runs."""
        catalog, self._version = self._catalog, run_params["run_id"]
        if run_params["runner"] != "None":  # Kedro's description of the default
            check_runner(run_params["runner"])
        check_output_dir(catalog.settings.output_dir)
        check_outcome_entries(catalog, pipeline)
        if missing := sorted(name for name in pipeline.inputs() if name not in catalog):
            raise PeriopError(
                f"No node, catalog entry or parameter supplies the inputs {missing}. Add them to "
                "conf/catalog.yml or conf/parameters.yml."
            )
        graph = create_graph(pipeline, catalog.settings)
        self._resolver = catalog.resolver = VersionResolver(catalog, graph)
        self._check_load_versions(run_params["load_versions"] or {}, graph)
        if not self._pinned and not any(map(get_stage, pipeline.nodes)):
            self._resolve_project_inputs(set(filter(catalog.is_indexed, pipeline.inputs())))
        catalog.is_running = True
        for name in filter(catalog.is_indexed, pipeline.all_outputs()):
            catalog.check_replaceable(name)
        output_dir = catalog.settings.output_dir
        for directory in (output_dir, output_dir / "runs", *output_dir.glob("[01][0-9]_*")):
            remove_stale_scratch_directories(directory)

    @hook_impl(wrapper=True)
    def before_node_run(self, node: Node) -> Generator[None, list[Any], list[Any]]:
        """Log `node`, and start to measure it."""
        stage = get_stage(node)
        if self._pinned.keys() & set(node.outputs):
            raise PeriopError("--load-versions needs `kedro run`, or `settings.SESSION_CLASS`.")
        if stage in ("train_moe", "train_baselines"):  # rather than after hours of training
            from periop.evaluation.subgroup_levels import validate_subgroups
            from periop.training.landmark_prediction import resolve_landmark_minutes

            cohorts = {c.site.name: c for c in load_site_records(self._catalog, "cohort")}
            validate_subgroups(cohorts, self._catalog.settings.evaluation.subgroups)
            if self._catalog.settings.prediction_time == "during_surgery":
                resolve_landmark_minutes(list(cohorts.values()), self._catalog.settings.evaluation)
        logger.info("[%s] %s", node.namespace or "project", node.name.split(".")[-1])
        replaced_inputs = yield
        if stage:
            # If a user's hook replaced inputs, the fingerprint does not describe the outputs.
            self._fingerprint = (
                token_hex(8) if any(replaced_inputs) else self._resolver.compute_fingerprint(node)
            )
            self._unsaved = set(node.outputs)
            release_unused_memory()
            self._monitor = ResourceMonitor()
        return replaced_inputs

    @hook_impl(tryfirst=True)
    def after_dataset_saved(self, dataset_name: str, node: Node) -> None:
        """Write the index entry of `node` if `dataset_name` is its last output."""
        if get_stage(node):
            self._unsaved.remove(dataset_name)
            if not self._unsaved:
                entry = self._create_entry(node)
                self._catalog.index.write_entry(entry)
                self._catalog.entries |= dict.fromkeys(node.outputs, entry)

    @hook_impl
    def on_pipeline_error(self) -> None:
        """Stop measuring."""
        self._catalog.finish_run()
        if self._monitor:
            self._monitor.stop_sampling()

    @hook_impl(tryfirst=True)
    def after_pipeline_run(self, pipeline: Pipeline) -> None:
        """Publish the results, if `pipeline` has any of periop's nodes."""
        catalog = self._catalog
        catalog.finish_run()
        catalog.resolver = None
        if not any(map(get_stage, pipeline.nodes)):
            return
        publish_results(catalog, self._version)
        entries = dict(catalog.entries)
        # After a partial run, what the previous one made from identical inputs is still valid.
        for entry in catalog.index.read_last_run()[1]:
            digests = {name: other.outputs[name].digest for name, other in entries.items()}
            inputs = {(name, digest) for name, digest in entry.inputs.items() if digest}
            if not digests.keys() & entry.outputs.keys() and inputs and inputs <= digests.items():
                entries |= dict.fromkeys(entry.outputs, entry)
        catalog.index.write_last_run(catalog.settings, entries.values())

    def _resolve_project_inputs(self, names: set[str]) -> None:
        """A user's pipeline that runs alone reads the last run, if none has these parameters."""
        try:
            for name in names:
                self._resolver.resolve_dataset(name)
        except PeriopError:
            if not self._last_run or not names <= self._last_run.keys():
                raise
            self._catalog.entries = self._last_run
            logger.warning(
                "No run has the current files and parameters, so %s comes from the last "
                "successful run.",
                ", ".join(f"{name}:{self._last_run[name].version}" for name in sorted(names)),
            )

    def _check_load_versions(self, load_versions: dict[str, str], graph: Pipeline) -> None:
        catalog = self._catalog
        for name, version in load_versions.items():
            if name not in graph.datasets():
                raise PeriopError(f"--load-versions: this run does not use '{name}'.")
            if not getattr(catalog[name], "_version", None):
                raise PeriopError(f"--load-versions: '{name}' does not have `versioned: true`.")
            if not catalog.exists(name):
                raise PeriopError(f"--load-versions: '{name}:{version}' is absent or damaged.")
        for name, entry in self._pinned.items():
            node = self._resolver.producers.get(name)
            if node is None or set(node.inputs) != set(entry.inputs):
                raise PeriopError(
                    f"--load-versions: '{name}:{entry.version}' comes from another pipeline or "
                    "number of sites. Give the --pipeline and external_site of that run."
                )

    def _create_entry(self, node: Node) -> IndexEntry:
        catalog, outputs, parameter_keys = self._catalog, {}, []
        inputs: dict[str, str | None] = dict.fromkeys(node.inputs)
        for name in node.outputs:
            path = catalog.get_local_path(name, self._version)
            checksums = catalog.compute_checksums(path) if path else None
            content = token_hex() if checksums is None else checksums
            digest = compute_digest([content, catalog.compute_config_digest(name)])
            outputs[name] = OutputRecord(digest=digest, checksums=checksums)
        for name in node.inputs:
            if entry := catalog.entries.get(name):
                inputs[name] = entry.outputs[name].digest
            elif name != "parameters" and is_parameter(name):
                parameter_keys.append(name.removeprefix("params:"))
            elif isinstance(dataset := catalog.get(name), InputDataset):
                parameter_keys += dataset.list_parameter_keys()
        upstream = self._resolver.graph.to_nodes(node.name).all_outputs() - set(node.outputs)
        values = catalog.settings.model_dump(mode="json")
        assert self._monitor is not None
        seconds, peak_bytes = self._monitor.stop_sampling()
        return IndexEntry(
            node=node.name,
            fingerprint=self._fingerprint,
            version=self._version,
            inputs=inputs,
            outputs=outputs,
            parameters={key: get_parameter(values, key) for key in parameter_keys},
            lineage=tuple({e.key: e for n, e in catalog.entries.items() if n in upstream}),
            seconds=seconds,
            peak_bytes=peak_bytes,
        )
