"""Assignment of cases to the labelled subgroup levels by which results are reported."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.privacy import MIN_PATIENT_COUNT, can_summarize, find_shared_levels, is_id_like
from periop.schema.cohort import Cohort
from periop.schema.variables import Variable

STANDARD_SUBGROUPS = ("surgical_site", "asa", "sex", "age", "emergency", "ethnicity")
NOT_RECORDED = "Not recorded"
POOLED_LEVEL = "All others"
MAX_LEVEL_COUNT = 20  # less frequent levels are pooled
MAX_DISTINCT_VALUES = 8  # a numeric variable with more is binned at its quartiles
_FIXED_BINS = {
    "age": ([45, 65, 80], ["Under 45", "45–64", "65–79", "80 and over"]),
    "emergency": ([1], ["Elective", "Emergency"]),
}
_MIN_HIGH_ASA = 3


def validate_subgroups(cohorts: dict[str, Cohort], subgroup_names: Sequence[str]) -> None:
    """Reject `subgroup_names` that none of `cohorts` has, and any identifier-like subgroup.

    The check is fast enough to run before training.
    """
    known_names = sorted(
        {name for cohort in cohorts.values() for name in _list_groupable_variables(cohort)}
    )
    for name in subgroup_names:
        if name not in known_names:
            raise PeriopError(
                f"evaluation.subgroups names '{name}', which is not a number or category of the "
                f"cases of {' or '.join(cohorts)}. {format_suggestion(name, known_names)}"
            )
    for site, cohort in cohorts.items():
        cases = cohort.study_cases
        sources = dict.fromkeys(cohort.site.subgroups, f"`subgroups` in the mapping of {site}")
        sources |= dict.fromkeys(subgroup_names, "evaluation.subgroups")
        groupable_names = _list_groupable_variables(cohort)
        for name, source in sources.items():
            if name in groupable_names and is_id_like(cases[name], cases["patient_id"]):
                raise make_id_subgroup_error(name, source)


def make_id_subgroup_error(name: str, source: str) -> PeriopError:
    """Build the error for the id-like column `name`, which the setting `source` lists."""
    return PeriopError(
        f"'{name}' cannot be a subgroup: most of its values belong to a single patient, as those "
        f"of an identifier do. Remove it from {source}, or group it into levels that at least "
        f"{MIN_PATIENT_COUNT} patients share."
    )


def assign_subgroup_levels(
    cohort: Cohort, cases: pl.DataFrame, subgroup_names: Sequence[str]
) -> dict[str, pl.Series]:
    """Return the level of each of `cases` for each of `subgroup_names`, by variable label.

    Variables that `cohort` does not record are skipped.
    """
    groupable_names, patient_ids, levels_by_label = (
        _list_groupable_variables(cohort),
        cases["patient_id"],
        {},
    )
    for name in dict.fromkeys(subgroup_names):
        if name not in groupable_names or not cases[name].count():
            continue
        values, variable = cases[name], cohort.variables.get(name)
        if name == "asa" and variable and variable.is_numeric:
            levels = _bin_values(values, [_MIN_HIGH_ASA], _build_asa_bin_labels(variable))
        elif name in _FIXED_BINS and values.dtype.is_numeric():
            levels = _bin_values(values, *_FIXED_BINS[name])
        elif variable and variable.kind == "flag":
            levels = _bin_values(values, [1], ["No", "Yes"])
        elif not values.dtype.is_numeric() or (variable and variable.labels):
            levels = pool_rare_levels(*label_values(values, variable), patient_ids)
        else:
            levels = infer_levels(values, patient_ids)
        levels_by_label[variable.label if variable else "Surgical category"] = levels
    return levels_by_label


def infer_levels(values: pl.Series, patient_ids: pl.Series) -> pl.Series:
    """Return the levels of `values`, a column without metadata, as an Enum in display order.

    `patient_ids` gives the patient of each value, so that rare levels can be pooled.
    """
    if not values.dtype.is_numeric():
        text = values.cast(pl.String).str.strip_chars().str.normalize("NFC")
        return pool_rare_levels(text.replace("", None), [], patient_ids)
    values = values.cast(pl.Float64).fill_nan(None)
    distinct = values.drop_nulls().unique().sort()
    if len(distinct) <= MAX_DISTINCT_VALUES or not can_summarize(values, patient_ids):
        labels = {value: f"{value:.15g}" for value in distinct}
        text = values.replace_strict(labels, default=None, return_dtype=pl.String)
        return pool_rare_levels(text, list(labels.values()), patient_ids)
    quartiles = np.quantile(values.drop_nulls().to_numpy(), [0.25, 0.5, 0.75], method="higher")
    edges = sorted({float(f"{quartile:.4g}") for quartile in quartiles})
    inner_labels = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    return _bin_values(
        values, edges, [f"Under {edges[0]:g}", *inner_labels, f"{edges[-1]:g} and over"]
    )


def label_values(values: pl.Series, variable: Variable | None) -> tuple[pl.Series, list[str]]:
    """Return the label that `variable` gives each of `values`, and the labels that are ordered."""
    if not values.dtype.is_numeric():
        values = values.cast(pl.String)
    distinct = values.drop_nulls().unique().sort().to_list()
    labels = {value: _format_level(value, variable) for value in distinct}
    categories = variable.categories if variable else ()
    ordered = distinct if values.dtype.is_numeric() else categories
    text = values.replace_strict(labels, default=None, return_dtype=pl.String)
    return text, [labels[value] for value in ordered if value in labels]


def pool_rare_levels(
    labels: pl.Series,
    order: Sequence[str],
    patient_ids: pl.Series,
    max_levels: int = MAX_LEVEL_COUNT,
) -> pl.Series:
    """Return `labels` as an Enum, with POOLED_LEVEL for a rare label and NOT_RECORDED for a null.

    A label is rare if fewer than MIN_PATIENT_COUNT of `patient_ids` share it, or if it is not
    among the `max_levels` most frequent. Those in `order` come first, the others alphabetically.
    """
    is_shared = labels.is_in(find_shared_levels(labels, patient_ids).implode())
    counts = labels.filter(is_shared).rename("level").value_counts()
    common = counts.sort("count", "level", descending=[True, False])["level"][:max_levels]
    pooled = labels.set(~labels.is_in(common.implode()).fill_null(True), POOLED_LEVEL)
    common_labels = set(common)
    categories = [
        *(label for label in order if label in common_labels),
        *common.sort(),
        POOLED_LEVEL,
    ]
    return _to_enum(pooled.fill_null(NOT_RECORDED), categories)


def iterate_shared_levels(
    levels: pl.Series, patient_ids: pl.Series
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each of `levels` that MIN_PATIENT_COUNT of `patient_ids` share, with its row mask."""
    for level in find_shared_levels(levels, patient_ids):
        yield level, (levels == level).to_numpy()


def format_category_label(category: str) -> str:
    """Return `category` with spaces for underscores and an initial capital."""
    words = category.replace("_", " ")
    return words[:1].upper() + words[1:]


def _format_level(value: float | str, variable: Variable | None) -> str:
    text = variable.format_value(value) if variable else str(value)
    return text if variable and text in variable.labels.values() else format_category_label(text)


def _build_asa_bin_labels(variable: Variable) -> list[str]:
    """Label the two ASA bins with the site's labels, of which one may cover several classes."""
    codes = [code for code in range(1, 7) if str(code) in variable.labels]
    low = [variable.format_value(code) for code in codes if code < _MIN_HIGH_ASA]
    high = [variable.format_value(code) for code in codes if code >= _MIN_HIGH_ASA]
    if not (low and high):
        return ["ASA 1–2", "ASA 3–6"]
    return [f"ASA {' or '.join(low)}", f"ASA {high[0]} or higher"]


def _list_groupable_variables(cohort: Cohort) -> set[str]:
    static_names = {
        name
        for name, variable in cohort.variables.items()
        if not variable.series and variable.kind != "text"
    }
    return static_names | {"surgical_site"}


def _bin_values(values: pl.Series, edges: Sequence[float], labels: Sequence[str]) -> pl.Series:
    numbers = values.cast(pl.Float64).to_numpy()
    bin_indices = np.where(
        np.isnan(numbers), len(labels), np.searchsorted(edges, numbers, side="right")
    )
    return _to_enum(pl.Series([*labels, NOT_RECORDED]).gather(bin_indices), labels)


def _to_enum(labels: pl.Series, order: Sequence[str]) -> pl.Series:
    return labels.cast(pl.Enum(list(dict.fromkeys([*order, NOT_RECORDED]))))
