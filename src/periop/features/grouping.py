"""The groups of `split.group_by`, and the variables that would reveal them to a model."""

import re
from collections.abc import Sequence

import polars as pl

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.privacy import MIN_PATIENT_COUNT, find_shared_levels, is_id_like
from periop.schema.cohort import Cohort
from periop.schema.variables import Variable

POOLED_GROUP = "pooled"  # the `group` of the random-effects estimate
RARE_GROUP = "All others"  # merges the levels that fewer than MIN_PATIENT_COUNT patients share
MAX_GROUP_COUNT = 100  # every model is trained once for each group
_GROUPING_KINDS = ("category", "ordinal", "flag")
_MIN_RECORDED_FRACTION = 0.5  # of the cases; a sparser variable can match the groups by chance


def validate_grouping(cohort: Cohort, name: str) -> None:
    """Raise `PeriopError` unless the variable `name` divides the cases of `cohort` into groups."""
    variable, site = cohort.variables.get(name), cohort.site.name
    if variable is None:
        names = [n for n, v in cohort.variables.items() if _can_define_groups(v)]
        raise PeriopError(
            f"split.group_by: the site '{site}' has no variable '{name}'. Map its column under "
            "cases.columns, as a variable of kind category. "
            + (format_suggestion(name, names) if names else "")
        )
    if not _can_define_groups(variable):
        kind = "a time series" if variable.series else f"of kind {variable.kind}"
        raise PeriopError(
            f"split.group_by: '{name}' is {kind}, and groups need one category, ordinal or flag "
            "for each case. If its values are codes of groups, declare it with `kind: category` "
            f"in the mapping of {site}."
        )
    assign_groups(cohort.study_cases, name, site)


def assign_groups(cases: pl.DataFrame, name: str, site_name: str) -> pl.Series:
    """Return the group of each of `cases`, as an Enum in natural order with RARE_GROUP last.

    Args:
        cases: Has `patient_id` and the grouping variable.
        name: The name of the grouping variable.
        site_name: For error messages.

    Raises:
        PeriopError: If a value is missing, the variable is an identifier, a level is named
            POOLED_GROUP, or there are under 2 or over MAX_GROUP_COUNT groups.
    """
    values, patient_ids = cases[name], cases["patient_id"]
    prefix = f"split.group_by: '{name}' at {site_name}"
    if values.dtype.is_numeric():
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if missing_count := values.null_count():
        raise PeriopError(
            f"{prefix} is missing for {missing_count:,} of {len(values):,} cases, which would "
            "belong to no group. Fill it in, if need be with a level such as 'unknown', or "
            "exclude those cases with cases.where in the mapping."
        )
    if is_id_like(values, patient_ids):
        raise PeriopError(
            f"{prefix} looks like an identifier: most patients have a level of their own. Name a "
            "variable such as the hospital, or merge levels with `codes` in the mapping."
        )
    levels = sorted(find_shared_levels(values, patient_ids), key=_get_natural_sort_key)
    if any(level.casefold() == POOLED_GROUP for level in levels):
        raise PeriopError(
            f"{prefix} has a level '{POOLED_GROUP}', which names the random-effects estimate in "
            "the results. Rename it with `codes` in the mapping."
        )
    if not (is_shared := values.is_in(levels)).all():
        values = values.set(~is_shared, RARE_GROUP)
        levels = [*(level for level in levels if level != RARE_GROUP), RARE_GROUP]
    if len(levels) < 2:
        raise PeriopError(
            f"{prefix} gives a single group. Leave-one-group-out needs at least two, and merges "
            f"levels of fewer than {MIN_PATIENT_COUNT} patients. Name another variable, or use "
            "split.design=cross_validation."
        )
    if len(levels) > MAX_GROUP_COUNT:
        raise PeriopError(
            f"{prefix} gives {len(levels):,} groups, and the limit is {MAX_GROUP_COUNT}. Merge "
            "levels with `codes` in the mapping, for example by region."
        )
    return values.cast(pl.Enum(levels)).rename("group")


def find_group_proxies(cohorts: Sequence[Cohort], name: str) -> dict[str, str]:
    """Return, by variable of `cohorts`, why it stands in for the grouping variable `name`."""
    reasons = {}
    for cohort in cohorts:
        cases = cohort.study_cases
        for other_name, variable in cohort.variables.items():
            if other_name == name or variable.series:
                continue
            if _is_derived_from(variable, name, cohort.variables):
                reasons[other_name] = "it is derived from the variable that defines the groups"
            elif relation := _describe_nesting(cases[other_name], cases[name], variable):
                reasons[other_name] = relation
    return reasons


def _can_define_groups(variable: Variable) -> bool:
    return variable.kind in _GROUPING_KINDS and not variable.series


def _get_natural_sort_key(level: str) -> str:
    """Return a key that sorts "unit 2" before "unit 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), level.casefold())


def _is_derived_from(variable: Variable, name: str, variables: dict[str, Variable]) -> bool:
    return any(
        source == name
        or (source in variables and _is_derived_from(variables[source], name, variables))
        for source in (variable.derived.source_variables if variable.derived else ())
    )


def _describe_nesting(values: pl.Series, groups: pl.Series, variable: Variable) -> str | None:
    pairs = pl.DataFrame({"value": values, "group": groups}).drop_nulls()
    if len(pairs) < _MIN_RECORDED_FRACTION * len(values) or pairs["value"].n_unique() < 2:
        return None
    pairs = pairs.unique()
    if pairs["group"].is_unique().all():
        return "it is constant within each held-out group"
    if variable.kind == "category" and pairs["value"].is_unique().all():
        return "each of its levels occurs in one held-out group only"
    return None
