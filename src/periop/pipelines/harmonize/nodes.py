import logging
from dataclasses import replace
from typing import Literal

import pandas as pd
import polars as pl

from periop.core.parameters import CohortSettings, PredictionTime
from periop.harmonization.cohort import (
    CohortDefinition,
    RawTables,
    define_cohort,
    harmonize_outcomes,
    harmonize_tables,
)
from periop.harmonization.cohort_checks import require_trainable_cohort
from periop.pipelines.tables import build_cases_table
from periop.schema.cohort import Cohort
from periop.schema.outcome_pooling import count_events, pool_cohorts
from periop.schema.outcome_terms import get_outcome_terms

logger = logging.getLogger(__name__)


def resolve_cohort_definition(
    raw_tables: list[RawTables],
    prediction_time: Literal["auto", PredictionTime],
    settings: CohortSettings,
) -> CohortDefinition:
    """Resolve `prediction_time` and the cohort `settings` for all sites in `raw_tables`."""
    return define_cohort(raw_tables, prediction_time, settings)


def build_cohort(
    raw_tables: RawTables, definition: CohortDefinition
) -> tuple[Cohort, pd.DataFrame, pl.LazyFrame]:
    """Harmonize a site's `raw_tables` under `definition`.

    Returns:
        The cohort without its events, the table of eligible cases, and the events.
    """
    cohort = harmonize_tables(raw_tables, definition)
    _log_and_validate(cohort, cohort.site.name, set())
    return _detach_events(cohort), concatenate_cases([cohort]), _build_events_table(cohort)


def build_outcome_cohorts(
    raw_tables: RawTables, definition: CohortDefinition
) -> tuple[Cohort | pd.DataFrame | pl.LazyFrame, ...]:
    """Harmonize a site's `raw_tables` once, and label them with each outcome of `definition`.

    Returns:
        Each outcome's cohort and table of eligible cases, then the pooled cohort and the events.
    """
    cohorts = harmonize_outcomes(raw_tables, definition)
    outputs: list[Cohort | pd.DataFrame] = []
    logged_rows: set[tuple] = set()
    for cohort in cohorts:
        _log_and_validate(cohort, f"{cohort.site.name}, {cohort.site.outcome}", logged_rows)
        outputs += [_detach_events(cohort), concatenate_cases([cohort])]
    return *outputs, _detach_events(pool_cohorts(cohorts)), _build_events_table(cohorts[0])


def concatenate_cases(cohorts: list[Cohort]) -> pd.DataFrame:
    """Return the eligible cases of all `cohorts`."""
    return build_cases_table(cohorts).to_pandas()


def concatenate_cohorts(
    cohorts: list[Cohort], events: list[pl.LazyFrame]
) -> tuple[pd.DataFrame, pl.LazyFrame]:
    """Return the eligible cases of all `cohorts`, and all their `events` with a `site` column."""
    return concatenate_cases(cohorts), pl.concat(
        table.select(pl.lit(cohort.site.name).alias("site"), pl.all()).cast({"variable": pl.String})
        for cohort, table in zip(cohorts, events, strict=True)
    )


def _log_and_validate(cohort: Cohort, prefix: str, logged_rows: set[tuple]) -> None:
    """Log the flow and warnings that are not in `logged_rows`, and add them to that set."""
    steps = cohort.flow.select("step", "excluded", "remaining").rows()
    warnings = cohort.findings.filter(severity="warning").drop("severity").rows()
    for row in (row for row in steps if row not in logged_rows):
        logger.info("%s: %s: %d excluded, %d remain.", prefix, *row)
    for row in (row for row in warnings if row not in logged_rows):
        logger.warning("%s: %s:%s (%d). %s", prefix, *row)
    logged_rows.update(steps, warnings)
    require_trainable_cohort(cohort)
    case_count, with_event = len(cohort.study_cases), get_outcome_terms(cohort.site).with_event
    logger.info("%s: %d operations, %d %s.", prefix, case_count, count_events(cohort), with_event)


def _detach_events(cohort: Cohort) -> Cohort:
    return replace(cohort, events=pl.LazyFrame())


def _build_events_table(cohort: Cohort) -> pl.LazyFrame:
    case_id = pl.lit(cohort.cases["case_id"]).gather(pl.col("case_index"))
    return cohort.events.select(case_id.alias("case_id"), pl.all())
