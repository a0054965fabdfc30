"""Checks of the mortality labels that a mapping's `outcome` gives."""

import numpy as np

from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization.columns import compute_missing_mask
from periop.harmonization.findings import FindingLog, select_severity
from periop.harmonization.labels import (
    MAX_STAY_DAYS,
    MortalityLabeler,
    OutcomeLabels,
    is_frequently_blank,
)
from periop.harmonization.records import HarmonizedRecords
from periop.schema.mapping import SiteMapping
from periop.schema.sections import OutcomeKind

_OUTCOME_DISPLAY_NAMES = {"in_hospital": "in-hospital", "30_day": "30-day"}
_MAX_CONFLICT_FRACTION = 0.05  # of the deaths


def check_labels(
    records: HarmonizedRecords,
    mapping: SiteMapping,
    outcome_kind: OutcomeKind,
    labeler: MortalityLabeler,
    labels: OutcomeLabels,
    is_eligible: np.ndarray,
    findings: FindingLog,
) -> None:
    """Report the labels that another interpretation of the records would change.

    Args:
        records: The harmonized cases.
        mapping: Gives the outcome columns and the available outcome kinds.
        outcome_kind: The kind that `labels` were computed for.
        labeler: The labeler that computed them.
        labels: The label of each case.
        is_eligible: A mask of the cases to count.
        findings: Receives the results.
    """
    outcome = mapping.outcome

    def count_eligible(condition: np.ndarray) -> int:
        return int(np.count_nonzero(condition & is_eligible))

    death_count = count_eligible(labels.values == 1)
    conflict_count = count_eligible(labels.has_conflict)
    patient_count = len(set(records.cases["patient_id"][labels.has_conflict & is_eligible]))
    findings.add_finding(
        select_severity(
            conflict_count > _MAX_CONFLICT_FRACTION * death_count and patient_count > 1
        ),
        "conflicting_deaths",
        "outcome",
        conflict_count,
        "The records of death disagree for these operations: a code contradicts a time of death, "
        "or the patient died twice. The earliest death was taken, and later operations were "
        "excluded; check_death_time changed no label. Correct the records, or map only the "
        "reliable source. A code must describe its own stay, not the patient.",
    )
    _check_missing_outcome_codes(records, mapping, outcome_kind, labels, is_eligible, findings)
    message = f"Discharges over {MAX_STAY_DAYS:,} days after surgery were read as empty cells."
    findings.add_finding(
        "warning",
        "placeholder_times",
        "stay",
        count_eligible(labeler.has_placeholder_discharge),
        message,
    )
    if labeler.has_death_times:
        message = "Stays are coded as fatal and have no time of death, so they end at discharge."
        is_untimed = labeler.is_coded_died & np.isnan(labeler.first_death_times.earliest)
        findings.add_finding(
            "warning", "untimed_deaths", "outcome", count_eligible(is_untimed), message
        )
    for other_kind in mapping.mortality_kinds:
        if other_kind != outcome_kind:
            display_name = _OUTCOME_DISPLAY_NAMES[other_kind]
            message = f"Eligible operations would be fatal under the {display_name} outcome."
            other_count = count_eligible(labeler.compute_labels(other_kind).values == 1)
            findings.add_finding("note", "other_definition", "outcome", other_count, message)
    survived = labels.values == 0
    if outcome_kind == "30_day" and not (outcome.died_in_30_days or outcome.extracted_on):
        is_dated = mapping.time.unit == "calendar" or mapping.cases.date is not None
        message = "Recent operations may lack 30 days of follow-up. Give outcome.extracted_on."
        findings.add_finding(
            "error", "no_extraction_date", "outcome", is_dated and survived.any(), message
        )
    if outcome_kind == "in_hospital" and outcome.death_time:
        delay_minutes = labeler.first_death_times.earliest - labeler.discharge_times.latest
        message = "Operations count as survived, since the patient died after that admission."
        findings.add_finding(
            "note",
            "later_death",
            "outcome",
            count_eligible(survived & (delay_minutes > 0)),
            message,
        )
        near_discharge_count = count_eligible(survived & (delay_minutes <= MINUTES_PER_DAY))
        findings.add_finding(
            select_severity(near_discharge_count > max(death_count / 2, 5)),
            "death_near_discharge",
            "outcome",
            near_discharge_count,
            "Operations count as survived, though death is timed no later than a day after "
            "discharge. If discharge times are only dates, set outcome.discharge_grace_hours: 24.",
        )


def _check_missing_outcome_codes(
    records: HarmonizedRecords,
    mapping: SiteMapping,
    outcome_kind: OutcomeKind,
    labels: OutcomeLabels,
    is_eligible: np.ndarray,
    findings: FindingLog,
) -> None:
    has_30_day_code = outcome_kind == "30_day" and mapping.outcome.died_in_30_days
    key = "died_in_30_days" if has_30_day_code else "died_in_hospital"
    status_column = getattr(mapping.outcome, key)
    if status_column is None or f"@{key}" not in records.cases:
        return
    is_unlabelled = is_eligible & np.isnan(labels.values) & ~labels.died_before_prediction
    count = np.count_nonzero(compute_missing_mask(records.cases[f"@{key}"]) & is_unlabelled)
    findings.add_finding(
        select_severity(is_frequently_blank(int(count), is_eligible)),
        "blank_outcome",
        status_column.column,
        count,
        "Operations have no outcome code, so their outcome is unknown. Say what an empty cell "
        f'means: under outcome.{key}, list "" under survived or under unknown.',
    )
