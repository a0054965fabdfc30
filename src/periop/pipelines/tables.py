"""Conversions between the catalog's tables and the records that the library works with."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import polars as pl

from periop.core.errors import PeriopError
from periop.schema.cohort import Cohort

PREDICTION_SCHEMA = {
    **dict.fromkeys(("train_site", "test_site", "model", "case_id", "patient_id"), pl.String),
    "outcome": pl.Int8,
    "risk": pl.Float64,
    "raw_score": pl.Float64,
    "fold": pl.Int64,
    "repeat": pl.Int64,
    "asa_imputed": pl.Boolean,
}
SCENARIO_SCHEMA = PREDICTION_SCHEMA | {"scenario": pl.String, "lead_minutes": pl.Float64}
THRESHOLD_SCHEMA = {
    "train_site": pl.String,
    "model": pl.String,
    "fold": pl.Int64,
    "rule": pl.String,
    "threshold": pl.Float64,
    "supported": pl.Boolean,
}


def build_cases_table(cohorts: Sequence[Cohort]) -> pl.DataFrame:
    """Return the eligible cases of `cohorts` whose outcome is known."""
    tables = (cohort.study_cases.drop("case_index", "exclusion") for cohort in cohorts)
    return pl.concat(tables, how="diagonal_relaxed")


def build_splits_table(cohort: Cohort, assignment: pl.DataFrame) -> pl.DataFrame:
    """Return `assignment`, the part of each case, with the site of `cohort`."""
    return assignment.select(pl.lit(cohort.site.name).alias("site"), pl.all())


def attach_events(cohort: Cohort, events: pl.LazyFrame) -> Cohort:
    """Return `cohort` with `events`, which the catalog stores as a separate table."""
    return replace(cohort, events=events.select("case_index", "minute", "variable", "value"))


def convert_table(
    table: pd.DataFrame, schema: dict, dataset_name: str, cohorts: Sequence[Cohort] = ()
) -> pl.DataFrame:
    """Convert `table` to Polars with exactly the columns and types of `schema`.

    Args:
        table: A table as its catalog entry loaded it. A user may have changed its format.
        schema: The expected type of each column.
        dataset_name: The name of the entry, for error messages.
        cohorts: If given, each row must be one of their cases.

    Raises:
        PeriopError: If a column is absent, or an id was altered, as a CSV reader alters "007".
    """
    remedy = "Store it as Parquet, or correct its load_args."
    if missing := [column for column in schema if column not in table.columns]:
        raise PeriopError(
            f"The catalog entry '{dataset_name}' lacks the columns {missing}. {remedy}"
        )
    frame = pl.from_pandas(table[list(schema)]).cast(schema)
    if cohorts:
        ids = pl.concat(c.cases.select("case_id", "patient_id", test_site="site") for c in cohorts)
        if len(frame.join(ids, on=ids.columns, how="anti")):
            raise PeriopError(
                f"The catalog entry '{dataset_name}' does not load case_id and patient_id as the "
                f"text that was saved. {remedy}"
            )
    return frame


def convert_predictions(
    first_repeat: pd.DataFrame, later_repeats: pd.DataFrame, cohorts: Sequence[Cohort]
) -> pl.DataFrame:
    """Return the predictions for `cohorts` in `first_repeat` and `later_repeats` as one table."""
    tables = {
        "predictions": first_repeat.assign(repeat=1),
        "predictions_later_repeats": later_repeats,
    }
    schema = PREDICTION_SCHEMA | ({"group": pl.String} if "group" in first_repeat else {})
    return pl.concat(convert_table(table, schema, name, cohorts) for name, table in tables.items())
