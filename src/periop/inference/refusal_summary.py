"""Counts of the study cases that scoring would refuse, although a study evaluates them all."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from periop.bundle.manifest import Manifest
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.features.extraction import Features, select_readings
from periop.harmonization.columns import from_frame
from periop.harmonization.plan import DURATION_COLUMN
from periop.harmonization.rejections import EMPTY_REJECTIONS, Rejections
from periop.inference.case_batch import CaseBatch
from periop.inference.input_validation import InputValidator
from periop.schema.cohort import Cohort
from periop.sources.parsing.times import TimeIntervals

_CASES_PER_CHUNK = 10_000
_MAX_REPORTED_REASONS = 3


def describe_refusals(manifest: Manifest, cohort: Cohort, features: Features) -> str:
    """Return a report note on how many cases of `cohort` the model of `manifest` would refuse.

    `features` has one row per study case.
    """
    counts = count_refusals(manifest, cohort, features)
    return (
        f"Scoring with {manifest.label} at {cohort.site.title} would refuse {counts.total():,} "
        f"cases of the {len(features):,} that are eligible and have an outcome. The results here "
        f"leave none of them out.{format_top_reasons(counts)}"
    )


def format_top_reasons(reason_counts: Mapping[str, int]) -> str:
    """Format the most frequent `reason_counts` as a sentence with a leading space.

    Counts below `MIN_PATIENT_COUNT` are suppressed. The result is empty if none remains.
    """
    top_reasons = [
        pair
        for pair in Counter(reason_counts).most_common(_MAX_REPORTED_REASONS)
        if pair[1] >= MIN_PATIENT_COUNT
    ]
    reasons = "; ".join(f"“{reason}” ({count:,} cases)" for reason, count in top_reasons)
    return f" The commonest reasons: {reasons}." if top_reasons else ""


def count_refusals(manifest: Manifest, cohort: Cohort, features: Features) -> Counter[str]:
    """Count, by first reason, the study cases of `cohort` that fail validation for `manifest`.

    `features` has one row per study case.
    """
    cases, validator, counts = cohort.study_cases, InputValidator(manifest), Counter[str]()
    rejections = (
        Rejections(**from_frame(cohort.rejections)) if len(cohort.rejections) else EMPTY_REJECTIONS
    )
    # A study runs only if its mapping acknowledges every `wrong_unit` error.
    confirmed_units = cohort.findings.filter(check="wrong_unit")["subject"].to_list()
    for row_indices in np.array_split(np.arange(len(cases)), -(-len(cases) // _CASES_PER_CHUNK)):
        chunk, chunk_features = cases[row_indices], features.take_rows(row_indices)
        chunk_indices = np.full(len(cohort.cases), -1)
        chunk_indices[chunk["case_index"].to_numpy()] = np.arange(len(row_indices))
        reindexed = rejections._replace(case=chunk_indices[rejections.case])
        durations, all_false = chunk[DURATION_COLUMN].to_numpy(), np.zeros(len(row_indices), bool)
        case_batch = CaseBatch(
            numeric_values=chunk_features.numeric_values,
            string_columns=chunk_features.string_columns,
            readings=select_readings(chunk, cohort.events, manifest.predictors),
            start_times=TimeIntervals(*np.zeros((3, len(row_indices)))),
            duration_minutes=durations,
            is_in_progress=all_false,
            exclusion_reasons=[None] * len(row_indices),
            rejections=reindexed.take_rows(reindexed.case >= 0),
            is_duplicate=all_false,
            unmapped_inputs=manifest.inputs.keys() - cohort.variables.keys(),
            confirmed_units=confirmed_units,
        )
        result = validator.validate_inputs(
            case_batch, chunk_features, np.nan_to_num(durations), all_false
        )
        counts.update(refusals[0].summary for refusals in result.refusals.values())
    return counts
