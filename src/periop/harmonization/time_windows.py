"""The time windows that select a case's rows, in minutes from the start of surgery.

A row is excluded if a date leaves its order relative to the operation ambiguous.
"""

from typing import NamedTuple, Protocol

import numpy as np

from periop.core.jit import njit
from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization import kernels
from periop.harmonization.columns import ColumnArrays, get_times
from periop.harmonization.entity_index import EntityIndex
from periop.harmonization.plan import (
    CASE_ATTRIBUTE_WINDOW,
    CHART_WINDOW,
    FORWARD_FILL_WINDOW,
    HISTORY_WINDOW,
    LAB_WINDOW,
    PREOPERATIVE_WINDOW,
    LongTablePlan,
)
from periop.schema.sections import HistoryTable
from periop.sources.parsing.times import MIN_DATE_SPAN_MINUTES

DEFAULT_LOOKBACK_DAYS = 180
# In a table keyed by patient, an older rate or setting may belong to another episode of care.
FORWARD_FILL_LOOKBACK_MINUTES = 180
_EXCLUSIVE_BOUND_EPSILON_MINUTES = 0.5 / 10**kernels.MINUTE_DECIMALS
# A result that has only a date may have come at the end of that day. A theatre chart's 00:00 lies
# in its window only if the operation runs through midnight, and is then a time.
_WINDOW_USES_LATEST_TIME = np.isin(
    np.arange(FORWARD_FILL_WINDOW + 1), (PREOPERATIVE_WINDOW, HISTORY_WINDOW, LAB_WINDOW)
)


def find_preoperative_cutoffs(cases: ColumnArrays) -> np.ndarray:
    """Return the theatre entry time of each of `cases`, or else its earliest start of surgery."""
    entry, start = get_times(cases, "entry"), get_times(cases, "start")
    is_entry_usable = (entry.earliest <= start.latest) | np.isnan(start.earliest)
    return np.where(is_entry_usable, entry.earliest, start.earliest)


class TimestampedRows(Protocol):
    """The fields that `EventBatch` and `RejectedRows` share."""

    @property
    def entity_index(self) -> np.ndarray:
        """The index of each row's case or patient."""

    @property
    def time(self) -> np.ndarray:
        """The earliest possible time, in minutes on the table's clock."""

    @property
    def span(self) -> np.ndarray:
        """The minutes from the earliest to the latest possible time."""

    @property
    def binding_index(self) -> np.ndarray:
        """The index of each row's binding in the table's `BindingTable`."""


class WindowMatches(NamedTuple):
    """The (row, case) pairs within a window, and the number of rows in no pair."""

    row_indices: np.ndarray
    case_indices: np.ndarray
    minutes: np.ndarray
    unselected_count: int


class TimeWindows(NamedTuple):
    """The arguments of `kernels.join_rows_to_windows` for one table."""

    entity_index: EntityIndex
    origins: np.ndarray
    binding_windows: np.ndarray
    bounds: np.ndarray

    def select_rows(self, batch: TimestampedRows) -> WindowMatches:
        """Pair each row of `batch` with every case of its entity whose window contains it."""
        return WindowMatches(
            *kernels.join_rows_to_windows(
                *(batch.entity_index, batch.time, batch.span, batch.binding_index),
                *(self.entity_index.offsets, self.entity_index.case_indices, self.origins),
                *(self.binding_windows, _WINDOW_USES_LATEST_TIME, self.bounds),
            )
        )


class TimeWindowBuilder:
    """Builds each table's time windows from the times in the case table."""

    def __init__(self, cases: ColumnArrays, max_duration_minutes: float) -> None:
        start, entry = get_times(cases, "start"), get_times(cases, "entry")
        admission = get_times(cases, "admission").earliest
        self._max_duration_minutes = float(max_duration_minutes)
        self._case_times = np.array(
            [*start[:2], *entry[:2], admission, find_preoperative_cutoffs(cases)]
        )

    def build_windows(
        self,
        plan: LongTablePlan,
        entity_index: EntityIndex,
        cutoff_minutes: np.ndarray | None = None,
    ) -> TimeWindows:
        """Build the windows for the table of `plan`, whose rows are keyed by `entity_index`.

        With `cutoff_minutes`, they select series readings up to that minute of each case. Without
        it, they select the values of static variables.
        """
        table, lookback_days, from_start, is_all_before = plan.table, None, False, False
        if isinstance(table, HistoryTable):
            is_all_before = table.all_before_surgery
        else:
            lookback_days, from_start = table.lookback_days, table.from_start
        origins, bounds = _compute_window_bounds(
            self._case_times,
            self._case_times[0] if cutoff_minutes is None else cutoff_minutes,
            float(MINUTES_PER_DAY * (lookback_days or DEFAULT_LOOKBACK_DAYS)),
            self._max_duration_minutes,
            bool(table.patient_id),
            bool(lookback_days),
            from_start,
            is_all_before,
        )
        binding_windows = plan.static_windows if cutoff_minutes is None else plan.series_windows
        return TimeWindows(entity_index, origins, binding_windows, bounds)


@njit(cache=True, nogil=True)
def _compute_window_bounds(
    case_times: np.ndarray,
    cutoff_minutes: np.ndarray,
    lookback_minutes: float,
    max_duration_minutes: float,
    is_keyed_by_patient: bool,
    has_explicit_lookback: bool,
    from_start: bool,
    is_all_before_surgery: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `origins` and `bounds` for `join_rows_to_windows`. A NaN bound matches no row."""
    origins = np.zeros(case_times.shape[1])
    bounds = np.empty((FORWARD_FILL_WINDOW + 1, 3, case_times.shape[1]))
    for case in range(case_times.shape[1]):
        start, start_latest, entry, entry_latest, admission, cutoff = case_times[:, case]
        origin = 0.0
        for time in (admission, entry, start):
            origin = origin if np.isnan(time) else time
        if not from_start:
            origins[case] = origin
        cutoff = kernels.round_minutes(cutoff - origin)
        first_minute = cutoff - lookback_minutes
        last_minute = cutoff - _EXCLUSIVE_BOUND_EPSILON_MINUTES
        bounds[PREOPERATIVE_WINDOW, :, case] = first_minute, first_minute, last_minute
        # An ASA class may be dated on the day of surgery. An older one may be another operation's.
        if is_keyed_by_patient and not has_explicit_lookback:
            first_minute = _EXCLUSIVE_BOUND_EPSILON_MINUTES - MINUTES_PER_DAY
        bounds[CASE_ATTRIBUTE_WINDOW, :, case] = first_minute, first_minute, cutoff
        admission_minute = kernels.round_minutes(
            (start if start < admission else admission) - origin
        )
        last_minute = (
            np.inf if is_all_before_surgery else admission_minute - _EXCLUSIVE_BOUND_EPSILON_MINUTES
        )
        bounds[HISTORY_WINDOW, :, case] = -np.inf, -np.inf, last_minute

        is_start_timed = start_latest - start <= MIN_DATE_SPAN_MINUTES
        last_minute = cutoff_minutes[case] if from_start or is_start_timed else np.nan
        bounds[LAB_WINDOW, :, case] = bounds[CHART_WINDOW, :, case] = 0.0, 0.0, last_minute
        first_minute = -max_duration_minutes
        if is_keyed_by_patient:
            first_minute = max(
                first_minute, -FORWARD_FILL_LOOKBACK_MINUTES if np.isnan(entry) else min(cutoff, 0)
            )
        # Between a timed entry to theatre and the start, 00:00 is a time too.
        is_entry_timed = entry_latest - entry <= MIN_DATE_SPAN_MINUTES
        first_date_only_minute = min(cutoff, 0.0) if is_entry_timed else 0.0
        bounds[FORWARD_FILL_WINDOW, :, case] = first_minute, first_date_only_minute, last_minute
    return origins, bounds
