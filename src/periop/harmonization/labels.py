"""Mortality labels: died, survived or unknown.

An export may record a death on the fatal admission only, or on all of the patient's admissions.
Either way the death is attributed to the patient, and the times determine which operations it is
the outcome of. If dates leave the order of a death and another time ambiguous, the order that
retains the death as an outcome is used.
"""

from typing import NamedTuple

import numpy as np

from periop.core.parameters import PredictionTime
from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization.columns import coalesce_times, count_rows, get_times, make_missing_column
from periop.harmonization.records import HarmonizedRecords
from periop.harmonization.time_windows import find_preoperative_cutoffs
from periop.schema.sections import OutcomeKind, OutcomeSection
from periop.sources.parsing.calendar import to_day_number
from periop.sources.parsing.times import TimeIntervals

FOLLOW_UP_DAYS = 30
MAX_STAY_DAYS = 1000  # a later discharge is a placeholder for a stay that has not ended
_MAX_BLANK_FRACTION, _MAX_BLANK_COUNT = 0.1, 5


class OutcomeLabels(NamedTuple):
    """The label of each case, with masks of prior deaths and of conflicting records."""

    values: np.ndarray  # 1, 0, or NaN where the outcome is unknown
    died_before_prediction: np.ndarray  # these have no label
    has_conflict: np.ndarray  # another source, or another of the patient's deaths, disagrees


def get_surgery_times(records: HarmonizedRecords) -> tuple[TimeIntervals, TimeIntervals]:
    """Return the start and the end of surgery in `records`, or else their nearest substitutes."""
    date_roles = ("date",) if records.plan.conventions.time.unit == "calendar" else ()
    return (
        coalesce_times(records.cases, "start", "entry", *date_roles, "end"),
        coalesce_times(records.cases, "end", "start", *date_roles),
    )


def is_frequently_blank(blank_count: int, is_eligible: np.ndarray) -> bool:
    """Return whether `blank_count` empty outcome cells among `is_eligible` cases are an error."""
    return blank_count > max(_MAX_BLANK_FRACTION * int(is_eligible.sum()), _MAX_BLANK_COUNT)


class MortalityLabeler:
    """Labels the cases of `records`, from the columns that the mapping's `outcome` names."""

    def __init__(
        self, records: HarmonizedRecords, outcome: OutcomeSection, prediction_time: PredictionTime
    ) -> None:
        cases, self._outcome = records.cases, outcome
        self._cases, self._patient_indices = cases, records.entity_indexes.patients.entity_by_case
        self._is_calendar = records.plan.conventions.time.unit == "calendar"
        date_roles = ("date",) if self._is_calendar else ()
        self._start_times, self._end_times = get_surgery_times(records)
        discharge, death = get_times(cases, "discharge"), get_times(cases, "death")
        max_discharge_time = self._end_times.latest + MAX_STAY_DAYS * MINUTES_PER_DAY
        self.has_placeholder_discharge = discharge.earliest > max_discharge_time
        self.discharge_times = _mask_times(discharge, self.has_placeholder_discharge)
        death = _mask_times(
            death, self.has_placeholder_discharge & (death.earliest > max_discharge_time)
        )
        self.has_death_times = "@death" in cases
        self.first_death_times = self._select_time_per_patient(death)
        self._last_death_times = self._select_time_per_patient(death, select_last=True)
        self.is_coded_died, self._is_coded_survived = self._read_vital_status("@died_in_hospital")
        self._fatal_discharge_times = self._select_time_per_patient(
            _mask_times(self.discharge_times, ~self.is_coded_died)
        )
        self._extraction_day = (
            to_day_number(outcome.extracted_on) if outcome.extracted_on else np.inf
        )
        if prediction_time != "end_of_surgery":
            cutoffs = np.fmin(find_preoperative_cutoffs(cases), self._start_times.earliest)
            has_only_end = np.isnan(coalesce_times(cases, "start", "entry", *date_roles).earliest)
            # A death at the cutoff itself, as at the induction of anaesthesia, is an outcome.
            self._prediction_cutoffs = (
                cutoffs - 1e-6 - has_only_end * records.plan.max_duration_minutes
            )
        else:
            self._prediction_cutoffs = np.fmax(self._end_times.earliest, self._start_times.earliest)

    def compute_labels(self, outcome_kind: OutcomeKind) -> OutcomeLabels:
        """Label each case for `outcome_kind`, from its patient's earliest recorded death."""
        values, died_before, has_conflict = self._compute_labels_from_death_times(
            outcome_kind, self.first_death_times
        )
        if (self._last_death_times.latest > self.first_death_times.latest).any():
            last_death_labels = self._compute_labels_from_death_times(
                outcome_kind, self._last_death_times
            ).values
            has_conflict |= (values != last_death_labels) & ~np.isnan(
                np.fmax(values, last_death_labels)
            )
        # An earlier stay is coded as fatal, as before an organ donor's second admission.
        is_later_stay = self._fatal_discharge_times.latest < self._start_times.earliest
        is_later_stay &= self._fatal_discharge_times.earliest != self.discharge_times.earliest
        is_later_stay &= ~died_before
        check_death_times = self._select_time_per_patient(get_times(self._cases, "check_death"))
        is_during_stay = (
            check_death_times.latest + MINUTES_PER_DAY > self._start_times.earliest
        ) & (check_death_times.earliest + MINUTES_PER_DAY <= self.discharge_times.earliest)
        if outcome_kind == "30_day":
            is_during_stay &= self._is_within_follow_up(check_death_times)
        has_conflict |= is_later_stay | (is_during_stay & (values == 0))
        died_before |= is_later_stay
        return OutcomeLabels(np.where(died_before, np.nan, values), died_before, has_conflict)

    def flag_incomplete_follow_up(self, period_days: float) -> np.ndarray:
        """Return a mask of the cases not known to precede `extracted_on` by `period_days`."""
        days = coalesce_times(self._cases, "date", "start", "end").day
        return ~(days <= self._extraction_day - period_days)

    def _compute_labels_from_death_times(
        self, outcome_kind: OutcomeKind, death_times: TimeIntervals
    ) -> OutcomeLabels:
        died_before = death_times.latest <= self._prediction_cutoffs
        classify_mortality = (
            self._classify_in_hospital_mortality
            if outcome_kind == "in_hospital"
            else self._classify_30_day_mortality
        )
        died, survived, has_conflict = classify_mortality(death_times)
        values = np.where(died, 1, np.where(survived, 0, np.nan))
        if outcome_kind == "30_day" and self._outcome.extracted_on:
            # Early deaths among recent operations are unknown too, or they would inflate the rate.
            values[self.flag_incomplete_follow_up(FOLLOW_UP_DAYS)] = np.nan
        values[died_before] = np.nan
        return OutcomeLabels(values, died_before, has_conflict & ~died_before)

    def _classify_in_hospital_mortality(
        self, death_times: TimeIntervals
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return masks of deaths, survivals and conflicts. A death overrides a survival."""
        discharge, grace_minutes = self.discharge_times, 60 * self._outcome.discharge_grace_hours
        is_discharged = ~np.isnan(discharge.earliest) & ~(discharge.day > self._extraction_day)
        admission = get_times(self._cases, "admission")
        is_readmitted = (
            self._select_time_per_patient(admission, select_last=True).earliest > admission.latest
        )
        died_by_time = np.where(
            is_discharged,
            death_times.earliest <= discharge.latest + grace_minutes,
            ~np.isnan(death_times.earliest) & ~is_readmitted,
        )
        # A status code resolves the order of a discharge and a death if dates leave it ambiguous.
        is_contradicted = self._is_coded_survived & (death_times.latest <= discharge.earliest)
        died = self.is_coded_died | is_contradicted
        has_code = self.is_coded_died | self._is_coded_survived
        survived = self._is_coded_survived
        if self._outcome.died_in_hospital:
            died |= died_by_time & ~has_code & is_discharged
        else:
            died |= died_by_time & ~has_code & ("@discharge" in self._cases)
            survived = survived | (is_discharged & self.has_death_times)
        died_later = death_times.earliest > discharge.latest + grace_minutes + MINUTES_PER_DAY
        return died, survived, is_contradicted | (self.is_coded_died & died_later)

    def _classify_30_day_mortality(
        self, death_times: TimeIntervals
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return masks of deaths, survivals and conflicts. A death overrides a survival."""
        outcome = self._outcome
        stay_conflicts = self._classify_in_hospital_mortality(death_times)[2]
        death_times = TimeIntervals(
            *np.where(np.isnan(death_times.earliest), self._fatal_discharge_times, death_times)
        )
        died = self._is_within_follow_up(death_times)
        died_later = ~died & ~np.isnan(death_times.earliest + self._end_times.earliest)
        if outcome.died_in_30_days:
            coded_died, coded_survived = self._read_vital_status("@died_in_30_days")
            has_conflict = (coded_survived & died) | (coded_died & died_later)
            return coded_died | died, coded_survived, has_conflict
        has_discharge = ~np.isnan(self.discharge_times.earliest)
        is_alive = ~np.isnan(self._end_times.earliest)
        is_alive &= self.has_death_times or not outcome.death_time
        if not (outcome.extracted_on or outcome.deaths_after_discharge):
            is_alive &= has_discharge
        if outcome.died_in_hospital:
            is_ongoing_stay = ~self.is_coded_died & ~has_discharge & bool(outcome.extracted_on)
            is_long_stay = has_discharge & ~self._is_within_follow_up(self.discharge_times)
            is_alive &= self._is_coded_survived | is_ongoing_stay | is_long_stay
            is_alive &= "@died_in_hospital" in self._cases
        affects_label = died | (
            self.is_coded_died & self._is_within_follow_up(self.discharge_times)
        )
        return died, died_later | is_alive, stay_conflicts & affects_label

    def _is_within_follow_up(self, times: TimeIntervals) -> np.ndarray:
        """Test for at most 30 days after surgery, in calendar days if either time is a date."""
        end = self._end_times
        is_within = times.earliest <= end.latest + FOLLOW_UP_DAYS * MINUTES_PER_DAY
        if not self._is_calendar:
            return is_within
        return np.where(
            times.is_date | end.is_date, times.day <= end.day + FOLLOW_UP_DAYS, is_within
        )

    def _read_vital_status(self, column_name: str) -> tuple[np.ndarray, np.ndarray]:
        codes = self._cases.get(
            column_name, make_missing_column(count_rows(self._cases), is_numeric=False)
        )
        return codes == "died", codes == "survived"

    def _select_time_per_patient(
        self, times: TimeIntervals, select_last: bool = False
    ) -> TimeIntervals:
        """Return, for each case, its patient's first of `times`, or the last if `select_last`."""
        timed_rows = (~np.isnan(times.latest)).nonzero()[0]
        sort_keys = times.earliest[timed_rows] if select_last else -times.latest[timed_rows]
        order = timed_rows[np.lexsort((-times.latest[timed_rows], sort_keys))]
        rows = np.full(self._patient_indices.max() + 1, -1)
        rows[self._patient_indices[order]] = order  # the last assignment to an index applies
        rows = rows[self._patient_indices]
        return TimeIntervals(*(np.where(rows >= 0, array[rows], np.nan) for array in times))


def _mask_times(times: TimeIntervals, is_masked: np.ndarray) -> TimeIntervals:
    return TimeIntervals(*np.where(is_masked, np.nan, times))
