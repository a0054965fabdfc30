"""Labels of the entries of a mapping's `outcomes`, with death as a competing event."""

import numpy as np

from periop.core.errors import PeriopError
from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization.column_outcomes import ColumnOutcomeReader, report_unknown_labels
from periop.harmonization.columns import count_rows, get_numeric_column, get_times
from periop.harmonization.findings import FindingLog
from periop.harmonization.kdigo import compute_kdigo_labels
from periop.harmonization.labels import MAX_STAY_DAYS, MortalityLabeler, get_surgery_times
from periop.harmonization.outcome_columns import get_outcome_column_name
from periop.harmonization.records import PLACEHOLDER_TIMES_MESSAGE, HarmonizedRecords
from periop.schema.mapping import SiteMapping
from periop.schema.outcomes import CREATININE_ITEMS, NamedOutcome, format_days
from periop.sources.parsing.times import TimeIntervals

_COLUMN_KINDS = ("coded", "threshold", "time_to_event")
_DEFAULT_EARLY_DEATH_DAYS = 1  # for an outcome that has no period of its own
_DAY_DECIMALS = 8  # calendar times carry rounding errors far below this
_EARLY_DEATH_LABELS = {"unknown": np.nan, "positive": 1.0, "negative": 0.0}
_EARLY_DEATH_EFFECTS = {
    "unknown": "Their outcome is unknown",
    "positive": "They count as having the outcome",
    "negative": "Their recorded outcome was retained",
}


def get_early_death_days(outcome: NamedOutcome) -> float:
    """Return the days after surgery in which a death competes with `outcome`."""
    candidates = (outcome.early_death_days, outcome.period_days, _DEFAULT_EARLY_DEATH_DAYS)
    return next(days for days in candidates if days is not None)


def depends_on_deaths(outcome: NamedOutcome) -> bool:
    """Return whether a death can change a label of `outcome`."""
    return _get_early_death_policy(outcome) != "negative"


def _get_early_death_policy(outcome: NamedOutcome) -> str:
    # The site's own record of an outcome already accounts for death.
    return outcome.early_death or ("negative" if outcome.kind in _COLUMN_KINDS else "unknown")


class NamedOutcomeLabeler:
    """Labels the cases of `records` for the `outcomes` of `mapping`.

    `mortality` labels the same cases for its `outcome`.
    """

    def __init__(
        self, records: HarmonizedRecords, mapping: SiteMapping, mortality: MortalityLabeler
    ) -> None:
        self._records, self._mapping, self._mortality = records, mapping, mortality
        self._start_times, self._end_times = get_surgery_times(records)

    def compute_labels(
        self, name: str, is_eligible: np.ndarray, findings: FindingLog
    ) -> np.ndarray:
        """Return 1, 0 or NaN for each case, for the outcome `name`.

        The causes of unknown labels among the cases in `is_eligible` are added to `findings`.

        Raises:
            PeriopError: If the files or the mapping lack what the outcome needs.
        """
        outcome = self._mapping.outcomes[name]
        if problem := self.find_missing_input(name):
            raise PeriopError(
                f"The site '{self._mapping.name}' cannot give the outcome {name}. {problem}"
            )
        if outcome.kind in _COLUMN_KINDS:
            cases = self._records.cases
            labels = ColumnOutcomeReader(
                cases, name, outcome, is_eligible, findings
            ).compute_labels()
        elif outcome.kind == "kdigo":
            labels = compute_kdigo_labels(self._records, name, is_eligible, findings)
        else:
            labels = self._compute_timed_labels(name, is_eligible, findings)
        if not outcome.denotes_death(name):
            labels = self._apply_early_deaths(name, labels, is_eligible, findings)
        if outcome.kind in _COLUMN_KINDS:
            return labels
        return self._mask_incomplete_follow_up(name, labels, is_eligible, findings)

    def find_missing_input(self, name: str) -> str | None:
        """Return what the outcome `name` needs and the site lacks; None if it can be labelled."""
        outcome, cases = self._mapping.outcomes[name], self._mapping.cases
        for finding in self._records.findings.to_list():
            if (finding.check, finding.subject) == ("absent_outcome_column", name):
                return finding.message
        if outcome.kind == "kdigo":
            plan_tables = [self._records.plan.tables[table] for table in self._records.table_names]
            if any({*CREATININE_ITEMS} & {*table.binding_table.targets} for table in plan_tables):
                return None
            for table in self._mapping.events.values():
                if any(item in CREATININE_ITEMS for item, _ in table.variable_item_pairs):
                    return f"There is no '{table.source_name}', which has the creatinine results."
            return f"Under events, map one of {', '.join(CREATININE_ITEMS)}."
        if outcome.kind == "length_of_stay" and not (outcome.discharge or cases.discharge):
            return f"Give cases.discharge, or outcomes.{name}.discharge."
        if outcome.kind not in _COLUMN_KINDS and np.isnan(self._end_times.earliest).all():
            return "No operation has a time of surgery. Give cases.end."
        return None

    def _mask_incomplete_follow_up(
        self, name: str, labels: np.ndarray, is_eligible: np.ndarray, findings: FindingLog
    ) -> np.ndarray:
        """Make every label unknown whose period had not ended on `extracted_on`.

        Retaining those that are already decided would bias the rate.
        """
        mapping, outcome = self._mapping, self._mapping.outcomes[name]
        period = format_days(outcome.period_days or 0)
        if not mapping.outcome.extracted_on:
            findings.add_finding(
                "warning",
                "no_extraction_date",
                name,
                outcome.kind == "event_time" and mapping.time.unit == "calendar",
                f"Recent operations may lack {period} of follow-up. Give outcome.extracted_on.",
            )
            return labels
        is_recent = self._mortality.flag_incomplete_follow_up(outcome.period_days or 0)
        cause = f"Operations are undated, or less than {period} before outcome.extracted_on"
        report_unknown_labels(findings, "censored_outcome", name, is_recent & is_eligible, cause)
        return np.where(is_recent, np.nan, labels)

    def _compute_timed_labels(
        self, name: str, is_eligible: np.ndarray, findings: FindingLog
    ) -> np.ndarray:
        """Label an outcome of kind length_of_stay or event_time."""
        outcome, cases = self._mapping.outcomes[name], self._records.cases
        times = self._get_outcome_times(name)
        days = self._compute_days_after_surgery(times)
        is_unreadable, is_placeholder = (
            get_numeric_column(cases, get_outcome_column_name(name, field)) == 1
            for field in ("unreadable", "placeholder")
        )
        placeholder_count = np.count_nonzero(is_placeholder & is_eligible)
        findings.add_finding(
            "warning", "placeholder_times", name, placeholder_count, PLACEHOLDER_TIMES_MESSAGE
        )
        if outcome.time_column:
            findings.add_finding(
                "error",
                "unknown_outcome_code",
                outcome.time_column.column_names[-1],
                np.count_nonzero(is_unreadable),
                "Cells are not valid times, so their outcome is unknown. Correct them, list them "
                "under missing, or correct time.unit or time.format.",
            )
        if outcome.kind == "length_of_stay":
            labels = days > outcome.above_days
            is_reversed = times.latest < self._end_times.earliest
            is_untimed = ~(days <= MAX_STAY_DAYS)
            reversed_cause = "Discharge comes before the end of surgery"
            untimed_cause = "Operations have no time of surgery, or no plausible time of discharge"
        else:
            labels = days <= outcome.within_days
            is_reversed = times.latest < self._start_times.earliest
            is_untimed = np.isnan(self._end_times.earliest)
            reversed_cause = "The event comes before the start of surgery"
            untimed_cause = "Operations have no time of surgery"
        is_counted = is_eligible & ~is_unreadable
        report_unknown_labels(
            findings, "outcome_time_order", name, is_reversed & is_counted, reversed_cause
        )
        report_unknown_labels(
            findings, "untimed_outcome", name, is_untimed & is_counted, untimed_cause
        )
        return np.where(is_reversed | is_untimed | is_unreadable, np.nan, labels)

    def _apply_early_deaths(
        self, name: str, labels: np.ndarray, is_eligible: np.ndarray, findings: FindingLog
    ) -> np.ndarray:
        """Apply `early_death` to the cases that died within its period without the outcome."""
        outcome = self._mapping.outcomes[name]
        period_days, death_days = get_early_death_days(outcome), self._compute_death_days()
        if outcome.kind == "length_of_stay":
            stay_days = self._compute_days_after_surgery(self._get_outcome_times(name))
            stay_labels = self._mortality.compute_labels("in_hospital").values
            # A death after discharge did not shorten the stay. An untimed one may have ended it.
            death_days[(death_days > stay_days) | (stay_labels == 0)] = np.nan
            ends_at_discharge = (stay_labels == 1) | np.isneginf(death_days)
            ends_at_discharge &= ~np.isnan(stay_days)
            death_days[ends_at_discharge] = stay_days[ends_at_discharge]
        is_timed = np.isfinite(death_days)
        is_early = is_timed & (death_days <= period_days) & (labels != 1)
        policy = _get_early_death_policy(outcome)
        findings.add_finding(
            "note" if policy == "negative" else "warning",
            "early_death",
            name,
            np.count_nonzero(is_early & is_eligible),
            f"Operations ended in death within {format_days(period_days)}, with no record of the "
            f"outcome. {_EARLY_DEATH_EFFECTS[policy]}.",
        )
        if depends_on_deaths(outcome):
            findings.add_finding(
                "note",
                "untimed_deaths",
                name,
                np.count_nonzero(np.isneginf(death_days) & (labels == 0) & is_eligible),
                "Operations without the outcome ended in death at an unknown time. Their label "
                "was retained.",
            )
        if policy == "negative":
            return labels
        return np.where(is_early, _EARLY_DEATH_LABELS[policy], labels)

    def _compute_death_days(self) -> np.ndarray:
        """Return the days from surgery to death: NaN if none is recorded, -inf if it is untimed."""
        mortality, cases = self._mortality, self._records.cases
        is_untimed = mortality.is_coded_died | (cases.get("@died_in_30_days") == "died")
        discharge_days = self._compute_days_after_surgery(mortality.discharge_times)
        sources = [
            self._compute_days_after_surgery(mortality.first_death_times),
            np.where(mortality.is_coded_died, discharge_days, np.nan),
        ]
        for name, outcome in self._mapping.outcomes.items():
            if not outcome.denotes_death(name) or self.find_missing_input(name):
                continue
            if outcome.kind in _COLUMN_KINDS:
                no_cases = np.zeros(count_rows(cases), bool)
                reader = ColumnOutcomeReader(cases, name, outcome, no_cases, FindingLog())
                days = reader.compute_event_days()
            else:
                days = self._compute_days_after_surgery(self._get_outcome_times(name))
            is_untimed = is_untimed | np.isneginf(days)
            sources.append(np.where(np.isneginf(days), np.nan, days))
        death_days = np.fmin.reduce(sources)
        return np.where(np.isnan(death_days) & is_untimed, -np.inf, death_days)

    def _get_outcome_times(self, name: str) -> TimeIntervals:
        has_own_column = self._mapping.outcomes[name].time_column is not None
        role = get_outcome_column_name(name)[1:] if has_own_column else "discharge"
        return get_times(self._records.cases, role)

    def _compute_days_after_surgery(self, times: TimeIntervals) -> np.ndarray:
        """Return the days from the end of surgery to `times`; calendar days if either is a date."""
        end = self._end_times
        days = np.round((times.earliest - end.earliest) / MINUTES_PER_DAY, _DAY_DECIMALS)
        if self._mapping.time.unit != "calendar":
            return days
        return np.where(times.is_date | end.is_date, times.day - end.day, days)
