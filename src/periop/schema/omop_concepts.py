"""The built-in map from standard OMOP concepts, which omop_concepts.yml holds."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def load_concept_map() -> dict[str, dict[str, Any]]:
    """Return the sections of omop_concepts.yml, with every scalar as a string."""
    return yaml.load(Path(__file__).with_suffix(".yml").read_bytes(), yaml.BaseLoader)


def get_concept_ids(section: str) -> dict[str, list[int]]:
    """Return the concept ids under each key of `section`, such as each variable of "labs"."""
    return {key: list(map(int, rows)) for key, rows in load_concept_map()[section].items()}


def get_keys_by_concept(section: str) -> dict[int, str]:
    """Return the key of `section` that lists each concept id, such as its unit in "units"."""
    return {concept_id: key for key, ids in get_concept_ids(section).items() for concept_id in ids}


@cache
def get_concept_sets() -> dict[str, list[int]]:
    """Return the ids of each built-in concept set, by the item name that a mapping gives it."""
    sections = ("labs", "body_size", "vitals", "ward_scores", "theatre_signals")
    concept_sets = {"asa": list(get_keys_by_concept("asa_classes"))}
    return concept_sets | {
        name: ids for section in sections for name, ids in get_concept_ids(section).items()
    }
