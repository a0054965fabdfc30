"""Per-variable counts of cases with no value, for the console report and the study report."""

import polars as pl

from periop.schema.variables import Variable


def count_missing_cases(
    cases: pl.DataFrame, events: pl.LazyFrame, variables: dict[str, Variable]
) -> dict[str, int]:
    """Count, for each variable, the rows of `cases` with no value (static) or reading (series).

    Args:
        cases: Any subset of the rows of `Cohort.cases`.
        events: `Cohort.events`. Readings of cases that are not in `cases` are ignored.
        variables: Definitions by name. A static variable that is not a column of `cases` is
            omitted from the result.

    Returns:
        The count by variable name, in the order of `variables`.
    """
    observed_counts: dict[str, int] = {}
    if any(variable.series for variable in variables.values()):
        readings = events.join(cases.lazy().select("case_index"), on="case_index", how="semi")
        counts = readings.select("variable", "case_index").unique().group_by("variable").len()
        observed_counts = dict(counts.collect(engine="streaming").rows())
    missing_counts = {}
    for name, variable in variables.items():
        if variable.series:
            missing_counts[name] = cases.height - observed_counts.get(name, 0)
        elif name in cases.columns:
            missing_counts[name] = cases[name].null_count()
    return missing_counts
