"""The `cases` table and the `site` metadata of a cohort, for studies and monitoring."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from periop.core.parameters import EligibilityCriteria
from periop.harmonization.columns import (
    coalesce_times,
    make_missing_column,
    to_frame,
)
from periop.harmonization.plan import DURATION_COLUMN
from periop.harmonization.records import HarmonizedRecords
from periop.schema.cohort import SiteMetadata
from periop.schema.mapping import SiteMapping


def build_case_table(
    records: HarmonizedRecords,
    site_name: str,
    column_names: list[str],
    labels: np.ndarray,
    exclusion_reasons: np.ndarray,
) -> pl.DataFrame:
    """Build the `Cohort.cases` frame.

    Args:
        records: The harmonized cases.
        site_name: The value of the `site` column.
        column_names: The columns to append after the fixed ones; null if `records` lacks them.
        labels: The outcome of each case: 1, 0 or NaN.
        exclusion_reasons: The reason for each case, or None if it is eligible.
    """
    columns, row_count = records.cases, len(labels)
    table = {
        "case_index": np.arange(row_count, dtype=np.uint32),
        "site": np.full(row_count, site_name, object),
        **{name: columns[name] for name in ("case_id", "patient_id")},
        "outcome": labels,
        "exclusion": exclusion_reasons,
        DURATION_COLUMN: columns[DURATION_COLUMN],
        "operation_date": coalesce_times(columns, "date", "start").day,
        **{
            name: columns.get(name, make_missing_column(row_count, is_numeric=False))
            for name in ("assigned_split", "surgical_site")
        },
    }
    table |= {name: columns.get(name, make_missing_column(row_count)) for name in column_names}
    return to_frame(table).with_columns(
        pl.col("outcome").cast(pl.Int8), pl.col("operation_date").cast(pl.Int32).cast(pl.Date)
    )


def build_site_metadata(
    mapping: SiteMapping,
    is_simulated: bool,
    outcome_fields: Mapping[str, Any],
    rules: EligibilityCriteria,
    variables: Collection[str],
) -> SiteMetadata:
    """Build the `Cohort.site` metadata.

    Args:
        mapping: Gives the site's name, title, design and comparators.
        is_simulated: Whether the files are marked as simulated. A demonstration site always is.
        outcome_fields: The value of each of `OUTCOME_FIELDS`.
        rules: The eligibility rules that were applied.
        variables: The names of the available variables. Other subgroups are dropped.
    """
    return SiteMetadata(
        name=mapping.name,
        title=mapping.title,
        credit=mapping.credit,
        simulated=is_simulated or mapping.demonstration is not None,
        **outcome_fields,
        eligibility=rules,
        step_minutes=mapping.step_minutes,
        design=mapping.design,
        subgroups=tuple(name for name in mapping.subgroups if name in variables),
        comparators={name: column.label for name, column in mapping.cases.comparators.items()},
        overlaps=tuple(name for name in mapping.overlaps if name != mapping.name),
        notes=mapping.notes,
        has_patient_ids=mapping.cases.patient_id is not None,
        case_noun=mapping.case_noun,
    )
