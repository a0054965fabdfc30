"""Case-mix differences between the study cases of two sites."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT, can_summarize, count_patients, has_rare_level
from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.subgroup_levels import (
    NOT_RECORDED,
    iterate_shared_levels,
    label_values,
    pool_rare_levels,
)
from periop.features.predictors import Predictors
from periop.schema.cohort import Cohort
from periop.schema.variables import Variable

OUTCOME_ROW_LABELS = {True: "Death", False: "Outcome"}  # by whether the outcome is death


class Moments(NamedTuple):
    """The mean and variance of a variable in one group of cases."""

    mean: float
    variance: float

    @classmethod
    def from_proportion(cls, proportion: float) -> Self:
        """Return the moments of a binary variable that is true with `proportion`."""
        return cls(proportion, proportion * (1 - proportion))

    @classmethod
    def from_values(cls, values: pl.Series) -> Self:
        """Return the moments of the non-null `values`, of which there are at least two."""
        recorded = values.drop_nulls().cast(pl.Float64).to_numpy()
        if values.dtype == pl.Boolean:
            return cls.from_proportion(recorded.mean())
        # The variance of a constant would otherwise be a rounding error, and not zero.
        return cls(recorded.mean(), (recorded - recorded[0]).var(ddof=1))


def compute_standardized_difference(reference: Moments, other: Moments) -> float:
    """Return `other` minus `reference`, over the root of their mean variance; NaN if that is 0."""
    pooled_sd = np.sqrt((reference.variance + other.variance) / 2)
    return (other.mean - reference.mean) / pooled_sd if pooled_sd > 0 else np.nan


def record_case_mix(
    recorder: EvaluationRecorder, train_cohort: Cohort, test_cohort: Cohort, predictors: Predictors
) -> None:
    """Add the standardised differences between two sites to `cohort_differences`.

    Args:
        recorder: Has the site keys bound.
        train_cohort: The reference site.
        test_cohort: The site that is compared with it.
        predictors: The variables to compare, besides the outcome. Text is skipped.
    """
    site_cases = train_cohort.study_cases, test_cohort.study_cases
    patient_ids = [cases["patient_id"] for cases in site_cases]
    outcomes = [cases["outcome"] == 1 for cases in site_cases]
    is_death = train_cohort.site.outcome_is_death and test_cohort.site.outcome_is_death
    _record_standardized_difference(
        recorder.bind_keys(label=OUTCOME_ROW_LABELS[is_death], level=None), outcomes, patient_ids
    )
    for name, variable in predictors.variables.items():
        if variable.kind == "text" or not all(name in cases.columns for cases in site_cases):
            continue
        variable_recorder = recorder.bind_keys(label=variable.label)
        values = [cases[name] for cases in site_cases]
        if variable.kind in ("category", "ordinal"):
            _record_level_differences(variable_recorder, values, patient_ids, variable)
            continue
        if variable.kind == "flag":
            values = [column == 1 for column in values]
            if has_rare_level(pl.concat(values), pl.concat(patient_ids)):
                continue
        _record_standardized_difference(
            variable_recorder.bind_keys(level=None), values, patient_ids
        )

    series = {name: variable for name, variable in predictors.series.items() if variable.is_numeric}
    summaries = (
        [_summarize_series(cohort) for cohort in (train_cohort, test_cohort)] if series else []
    )
    for name, variable in series.items():
        statistic = "total" if variable.kind == "amount" else "mean"
        values = [
            cases.select("case_index").join(
                summary.filter(variable=name), on="case_index", how="left", maintain_order="left"
            )[statistic]
            for cases, summary in zip(site_cases, summaries, strict=True)
        ]
        variable_recorder = recorder.bind_keys(label=f"{variable.label} ({statistic})", level=None)
        _record_standardized_difference(variable_recorder, values, patient_ids)


def _record_level_differences(
    recorder: EvaluationRecorder,
    values_by_site: Sequence[pl.Series],
    patient_ids: Sequence[pl.Series],
    variable: Variable,
) -> None:
    all_ids, train_count = pl.concat(patient_ids), len(values_by_site[0])
    labels, order = label_values(pl.concat(values_by_site), variable)
    for level, mask in iterate_shared_levels(pool_rare_levels(labels, order, all_ids), all_ids):
        if level != NOT_RECORDED:
            indicators = pl.Series(mask).set(labels.is_null(), None)
            site_indicators = [indicators[:train_count], indicators[train_count:]]
            _record_standardized_difference(
                recorder.bind_keys(level=level), site_indicators, patient_ids
            )


def _summarize_series(cohort: Cohort) -> pl.DataFrame:
    """Compute the total and the mean of each series for each case."""
    value = pl.col("value").cast(pl.Float64)
    by_series = cohort.events.filter(pl.col("minute") >= 0).group_by("case_index", "variable")
    return by_series.agg(total=value.sum(), mean=value.mean()).collect(engine="streaming")


def _record_standardized_difference(
    recorder: EvaluationRecorder,
    values_by_site: Sequence[pl.Series],
    patient_ids: Sequence[pl.Series],
) -> None:
    """Record the standardised difference of the test site from the training site."""
    train, test = map(_compute_reportable_moments, values_by_site, patient_ids)
    recorder.add_row(
        "cohort_differences",
        train_mean=train.mean,
        test_mean=test.mean,
        train_missing=values_by_site[0].is_null().mean(),
        test_missing=values_by_site[1].is_null().mean(),
        standardised_difference=compute_standardized_difference(train, test),
    )


def _compute_reportable_moments(values: pl.Series, patient_ids: pl.Series) -> Moments:
    """Return the mean and variance of `values`, or NaN if they come from too few patients."""
    if values.dtype == pl.Boolean:
        is_reportable = count_patients(values, patient_ids) >= MIN_PATIENT_COUNT
    else:
        is_reportable = can_summarize(values, patient_ids)
    return Moments.from_values(values) if is_reportable else Moments(np.nan, np.nan)
