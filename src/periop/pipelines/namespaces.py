"""The names of datasets in a run with several sites or outcomes: `[<site>.][<outcome>.]<name>`."""

import re

from kedro.io.core import is_parameter

SINGLE_SITE = ("",)
SINGLE_OUTCOME = ("",)  # the first outcome has no namespace, whether or not others follow
ALL_OUTCOMES = "all_outcomes"  # the namespace of the cases that any outcome's study includes
POOLED_DATASETS = ("cohort", "embeddings", "features")  # those that exist in `ALL_OUTCOMES`

# Datasets that all sites of a study share. Every other one gets its site's namespace.
_SHARED_DATASETS = (
    *("encoder_request", "provenance", "cohort_definition", "predictors", "model_choice"),
    *("predictions", "predictions_later_repeats", "scenario_predictions", "thresholds"),
    *("evaluation", "metrics", "bundles", "report", "landmark_results", "landmark_evaluation"),
)
# Datasets that all outcomes of a run share. Every other one gets its outcome's namespace.
_OUTCOME_INDEPENDENT_DATASETS = (
    *("site_files", "encoder_request", "provenance", "raw_tables", "cohort_definition"),
    *("events", "overview"),
)
_OUTCOME_NAMESPACE = re.compile(rf"\b(outcome_\d+|{ALL_OUTCOMES})\.")


def list_site_namespaces(external_site_count: int) -> tuple[str, ...]:
    """Return the namespaces of `site` and of `external_site_count` external sites."""
    return ("site_home", *(f"site_external_{number + 1}" for number in range(external_site_count)))


def list_outcome_namespaces(outcome_count: int) -> tuple[str, ...]:
    """Return the namespaces of the `outcome_count` names in `cohort.outcome`."""
    return (*SINGLE_OUTCOME, *(f"outcome_{number}" for number in range(2, outcome_count + 1)))


def is_outcome_specific(name: str) -> bool:
    """Return whether each outcome has its own dataset `name`, which has no namespace yet."""
    return not is_parameter(name) and "." not in name and name not in _OUTCOME_INDEPENDENT_DATASETS


def qualify_dataset(name: str, site: str, outcome: str = "") -> str:
    """Return the dataset `name` in the namespaces `site` and `outcome`, unless they share it."""
    if is_parameter(name):
        return name
    has_site = name.split(".")[-1] not in _SHARED_DATASETS
    has_outcome = name in POOLED_DATASETS if outcome == ALL_OUTCOMES else is_outcome_specific(name)
    return join_names(site if has_site else "", outcome if has_outcome else "", name)


def remove_outcome_namespace(name: str) -> str:
    """Return the first outcome's counterpart of the dataset `name`."""
    return _OUTCOME_NAMESPACE.sub("", name, count=1)


def join_names(*names: str) -> str:
    """Join the non-empty `names` with dots."""
    return ".".join(filter(None, names))
