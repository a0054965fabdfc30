"""Kedro's sequential runner, which here skips a node whose outputs are already saved."""

import logging
from typing import Any

from kedro.pipeline import Node, Pipeline
from kedro.runner import SequentialRunner

from periop.core.errors import PeriopError
from periop.pipelines.stages import get_stage, sort_by_stage

logger = logging.getLogger(__name__)


class CachingRunner(SequentialRunner):
    """Runs nodes in order, and reuses the indexed outputs of periop's. A user's nodes always run.

    Args:
        is_async: Whether to load and save a node's datasets in threads.
        recompute: Whether to run periop's nodes even if their inputs are unchanged.
    """

    def __init__(self, is_async: bool = False, recompute: bool = False) -> None:
        super().__init__(is_async)
        self._recompute = recompute

    def __str__(self) -> str:
        return str(SequentialRunner())  # Kedro-Viz records run status only under this description

    @property
    def _logger(self) -> logging.Logger:
        return logging.getLogger(SequentialRunner.__module__)

    def _run(
        self, pipeline: Pipeline, catalog: Any, hook_manager: Any = None, run_id: str | None = None
    ) -> None:
        resolver, selected, reused = catalog.resolver, set(pipeline.nodes), []
        for node in (node for node in sort_by_stage(resolver.graph) if node in selected):
            is_pinned = not catalog.entries.keys().isdisjoint(node.outputs)
            if is_pinned or (
                get_stage(node) and not self._recompute and resolver.reuse_outputs(node)
            ):
                reused += node.outputs
                _report_to_kedro_viz(node, hook_manager)
            else:
                _log_reused(reused)
                super()._run(Pipeline([node]), catalog, hook_manager, run_id)
        _log_reused(reused)

    def _suggest_resume_scenario(self, *arguments: Any, **options: Any) -> None:
        """Omit Kedro's advice to use --from-nodes, since the same command resumes the run."""


def check_runner(description: str) -> None:
    """Raise `PeriopError` unless `description`, the `str` of a runner, is a sequential one's."""
    if not description.startswith(f"<{SequentialRunner.__module__}.SequentialRunner "):
        raise PeriopError(
            "--runner must be SequentialRunner. Nodes in parallel threads would share PyTorch's "
            "random generator, so results would not be reproducible, and parallel processes would "
            "not share the index that keeps runs apart. Training already uses compute.threads."
        )


def _log_reused(dataset_names: list[str]) -> None:
    if dataset_names:
        logger.info("Unchanged, so reused: %s.", ", ".join(dataset_names))
        dataset_names.clear()


def _report_to_kedro_viz(node: Node, hook_manager: Any) -> None:
    """Mark a reused node as successful. Other hooks are not called, since it did not run."""
    if status_hook := hook_manager.get_plugin("pipeline-run-hook"):
        status_hook.after_node_run(node)
