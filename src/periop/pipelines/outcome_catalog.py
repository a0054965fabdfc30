"""The catalog entries of a run's further outcomes, which are derived from the first outcome's."""

from functools import cache
from pathlib import PurePosixPath
from typing import Any

from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from periop.core.errors import PeriopError
from periop.pipelines.namespaces import (
    ALL_OUTCOMES,
    POOLED_DATASETS,
    is_outcome_specific,
    remove_outcome_namespace,
)
from periop.pipelines.stages import ALL_STAGES, create_stages, get_stage

_OUTCOME_PATTERN = "outcome_{number:d}"


def derive_outcome_entries(entries: dict[str, Any]) -> dict[str, Any]:
    """Return a factory `outcome_<number>.<name>` for each outcome-specific entry in `entries`.

    Its file is beside the entry's, with the namespace before its name. An entry that is stored
    elsewhere than at a `filepath` gets none, since the outcomes would overwrite each other.
    """
    derived = {}
    for name in _list_outcome_specific_outputs():
        if not isinstance(entry := entries.get(name), dict):
            continue
        for namespace in (_OUTCOME_PATTERN, *([ALL_OUTCOMES] if name in POOLED_DATASETS else [])):
            if isinstance(path := entry.get("filepath"), str):
                filename = PurePosixPath(path.replace("\\", "/")).name
                directory = path.rpartition(filename)[0]
                changes = {"filepath": f"{directory}{namespace}.{filename}"}
                derived[f"{namespace}.{name}"] = entry | changes
            elif str(entry.get("type")).endswith("MemoryDataset"):
                derived[f"{namespace}.{name}"] = entry
    return derived


def check_outcome_entries(catalog: DataCatalog, pipeline: Pipeline) -> None:
    """Raise `PeriopError` if `catalog` lacks a further outcome's output of `pipeline`."""
    for name in sorted(name for n in pipeline.nodes if get_stage(n) for name in n.outputs):
        if name != (first_name := remove_outcome_namespace(name)) and name not in catalog:
            raise PeriopError(
                f"The catalog entry '{first_name}' has no filepath from which to derive one for "
                f"each outcome of cohort.outcome. Add an entry '{name}'."
            )


@cache
def _list_outcome_specific_outputs() -> list[str]:
    return sorted(filter(is_outcome_specific, create_stages(ALL_STAGES).all_outputs()))
