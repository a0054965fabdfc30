"""Combines one site's cohorts, which have the same rows and exclusions but other outcomes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from periop.schema.cohort import Cohort

RANK_COLUMN = "@outcome_rank"


def count_events(cohort: Cohort) -> int:
    """Return the number of study cases of `cohort` that have the outcome."""
    return int(cohort.study_cases["outcome"].sum())


def pool_cohorts(cohorts: Sequence[Cohort]) -> Cohort:
    """Return a cohort whose study cases are those of any of `cohorts`, whatever their order.

    A case's `outcome` is that of the rarest outcome that is known for it, and `RANK_COLUMN` is
    that outcome's index in order of rarity. The other attributes are the rarest outcome's.
    """
    ranked = sorted(cohorts, key=lambda cohort: (count_events(cohort), cohort.site.outcome))
    labels = [pl.lit(cohort.cases["outcome"]) for cohort in ranked]
    ranks = (pl.when(label.is_not_null()).then(rank) for rank, label in enumerate(labels))
    cases = ranked[0].cases.with_columns(
        pl.coalesce(ranks).alias(RANK_COLUMN), outcome=pl.coalesce(labels)
    )
    return replace(ranked[0], cases=cases)


def find_study_rows(cases: pl.DataFrame, pooled_cases: pl.DataFrame) -> np.ndarray:
    """Return the indices in `pooled_cases` of one outcome's `cases`, which are in its order."""
    return np.flatnonzero(pooled_cases["case_id"].is_in(cases["case_id"].implode()).to_numpy())


def align_outcomes(cohort: Cohort, other_cohorts: Sequence[Cohort]) -> dict[str, np.ndarray]:
    """Return by name each outcome of `other_cohorts` for the study cases of `cohort`.

    A value is NaN where that outcome is unknown.
    """
    case_indices = cohort.study_cases["case_index"]
    return {
        other.site.outcome: other.cases["outcome"][case_indices].cast(pl.Float32).to_numpy()
        for other in sorted(other_cohorts, key=lambda other: other.site.outcome)
    }
