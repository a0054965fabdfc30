"""`--load-versions`. A version comes with the versions and parameters that it was made from."""

import logging
from typing import Any

from periop.core.errors import PeriopError
from periop.core.parameters import Parameters
from periop.pipelines.cache_index import CacheIndex, IndexEntry

logger = logging.getLogger(__name__)


def find_pinned_entries(index: CacheIndex, load_versions: dict[str, str]) -> dict[str, IndexEntry]:
    """Return by dataset name the entries in `index` for `load_versions` and all their inputs.

    Raises:
        PeriopError: If a version is unknown, or two were made from different data.
    """
    pinned: dict[str, IndexEntry] = {}
    for name, version in load_versions.items():
        if not (entry := index.find_version(name, version)):
            versions = [other.version for other in index.find_entries() if name in other.outputs]
            raise PeriopError(
                f"--load-versions: '{name}' has no finished version '{version}'. The newest are: "
                f"{', '.join(versions[:5]) or 'none'}."
            )
        lineage = index.read_entries(entry.lineage)
        if len(lineage) < len(entry.lineage):
            raise PeriopError(
                f"--load-versions: {index.directory} no longer records what version '{version}' "
                f"of '{name}' was made from. Run again without it."
            )
        for ancestor in (*lineage, entry):
            for output, record in ancestor.outputs.items():
                if pinned.setdefault(output, ancestor).outputs[output].digest != record.digest:
                    raise _make_conflict_error(f"versions of '{output}'")
    return pinned


def adopt_parameters(settings: Parameters, pinned: dict[str, IndexEntry]) -> Parameters:
    """Return `settings` with the values that the `pinned` entries were made with.

    The report and `parameters.yml` would otherwise describe settings that were not used.
    """
    recorded: dict[str, Any] = {}
    for entry in pinned.values():
        for key, value in entry.parameters.items():
            if recorded.setdefault(key, value) != value:
                raise _make_conflict_error(f"values of the parameter '{key}'")
    adopted = settings.copy_with_overrides(recorded)
    if len(outcomes := adopted.cohort.outcome) != len(settings.cohort.outcome):
        raise PeriopError(
            "--load-versions: the loaded version comes from a run with another number of "
            f"outcomes. Give that run's cohort.outcome={'+'.join(outcomes)}."
        )
    new_values, old_values = adopted.model_dump(mode="json"), settings.model_dump(mode="json")
    for key in recorded:
        if (value := get_parameter(new_values, key)) != (current := get_parameter(old_values, key)):
            logger.warning(
                "--load-versions: the loaded version was made with %s=%s, which replaces %s.",
                *(key, value, current),
            )
    return adopted


def get_parameter(values: dict[str, Any], key: str) -> Any:
    """Return the value of the dotted `key` in the nested `values`, or None if it is absent."""
    value: Any = values
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _make_conflict_error(subject: str) -> PeriopError:
    return PeriopError(
        f"--load-versions: these versions were made from different {subject}, and cannot be "
        "mixed. Name only the last dataset, whose inputs are then loaded with it."
    )
