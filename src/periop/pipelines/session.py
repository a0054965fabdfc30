"""Kedro's session, with reuse by default, thread limits, and errors without a traceback."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kedro.framework.context import KedroContext
from kedro.framework.project import pipelines
from kedro.framework.session import KedroSession
from kedro.io import DatasetError
from kedro.pipeline import Pipeline
from kedro.runner import SequentialRunner

from periop.core.configuration import format_suggestion
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.parallel_execution import apply_compute_settings
from periop.core.parameters import Parameters
from periop.pipelines.cache_index import CacheIndex
from periop.pipelines.context import PeriopContext
from periop.pipelines.runner import CachingRunner, check_runner
from periop.pipelines.stages import (
    RECIPROCAL_VALIDATION,
    create_reciprocal_validation,
    expand_outcomes,
)

_FILTER_OPTIONS = ("tags", "from_nodes", "to_nodes", "node_names", "from_inputs", "to_outputs")
_RECOMPUTE_OPTIONS = ("from_nodes", "node_names", "from_inputs")


class PeriopSession(KedroSession):
    """The session of any project that is built on periop."""

    _run_context: PeriopContext | None = None

    def load_context(self) -> KedroContext:
        """Create a context. A run creates only one, so that hooks are called once."""
        return self._run_context or super().load_context()

    def run(self, pipeline_name: str | None = None, **options: Any) -> dict[str, Any]:  # type: ignore[override]
        """Run `pipeline_name`, with the keyword `options` of `KedroSession.run`."""
        # Kedro would log each failure a second time.
        logging.getLogger("kedro.pipeline.node").addFilter(_is_below_error)
        names = [pipeline_name] if pipeline_name else options.pop("pipeline_names", None) or []
        try:
            with translate_disk_errors():
                return self._run_pipelines(names, options)
        except (PeriopError, DatasetError) as error:
            if "cli" not in self.store:
                raise
            raise SystemExit(f"Error: {error}") from None
        finally:
            self._run_context = None

    def _run_pipelines(self, names: list[str], options: dict[str, Any]) -> dict[str, Any]:
        context = self.load_context()
        assert isinstance(context, PeriopContext)
        self._run_context = context
        settings, runner = context.settings, options.get("runner") or SequentialRunner()
        check_runner(str(runner))
        # This precedes the imports, since Polars reads its thread limit once.
        with apply_compute_settings(settings.compute), ExitStack() as stack:
            from periop.models.devices import resolve_device
            from periop.models.registry import check_model_names
            from periop.pipelines.latest import check_output_dir

            context.load_project_plugins()
            check_model_names(settings.models)
            if settings.device == "cuda" and not settings.compute.scheduler:
                resolve_device(settings.device)
            stack.enter_context(_resize_pipelines(names, settings))
            _check_filters(names, options)
            check_output_dir(settings.output_dir)
            self._store["session_id"] = CacheIndex(settings.output_dir).reserve_version()
            recompute = any(map(options.get, _RECOMPUTE_OPTIONS))
            recompute = recompute and not options.get("only_missing_outputs")
            options |= {
                "pipeline_names": names,
                "runner": CachingRunner(runner._is_async, recompute),
            }
            return super().run(**options)


@contextmanager
def _resize_pipelines(names: list[str], settings: Parameters) -> Iterator[None]:
    """Check the pipeline `names`, and size them for the sites and outcomes in `settings`."""
    pipelines.set_requested(names or None)
    for name in names:
        if name not in pipelines:
            raise PeriopError(f"No pipeline '{name}'. {format_suggestion(name, pipelines)}")
    registered = {name: pipelines[name] for name in names or ["__default__"]}
    resized, outcome_count = {}, len(settings.cohort.outcome)
    if RECIPROCAL_VALIDATION in names:
        if len(names) > 1:
            raise PeriopError(f"Run {RECIPROCAL_VALIDATION} on its own: it includes every stage.")
        sites = (settings.site, *settings.external_site)
        if len(set(sites)) < max(2, len(sites)):
            raise PeriopError("site and external_site must name different sites.")
        resized[RECIPROCAL_VALIDATION] = create_reciprocal_validation(len(sites) - 1, outcome_count)
    elif outcome_count > 1:
        resized = {name: expand_outcomes(registered[name], outcome_count) for name in registered}
    try:
        for name, pipeline in resized.items():
            pipelines[name] = pipeline
        yield
    finally:
        for name in resized:
            pipelines[name] = registered[name]


def _check_filters(pipeline_names: list[str], options: dict[str, Any]) -> None:
    """Raise `PeriopError` if an option such as `--tags` names nothing, even beside a valid one."""
    pipeline = Pipeline(pipelines[name] for name in pipeline_names or ["__default__"])
    tags = sorted({tag for node in pipeline.nodes for tag in node.tags})
    remedy = "`kedro registry describe` lists the nodes."
    for tag in options.get("tags") or ():
        if tag not in tags:
            raise PeriopError(
                f"--tags: no node has the tag '{tag}'. {format_suggestion(tag, tags)} {remedy}"
            )
    try:
        filters = {key: options.get(key) for key in _FILTER_OPTIONS}
        pipeline.filter(**filters, node_namespaces=options.get("namespaces"))
    except ValueError as error:
        names = ", ".join(node.name for node in pipeline.nodes[:1])
        raise PeriopError(
            f"{str(error).rstrip('.')}. {remedy} A full name is like {names}."
        ) from None


def _is_below_error(record: logging.LogRecord) -> bool:
    return record.levelno < logging.ERROR
