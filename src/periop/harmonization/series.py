"""Selection of time-series readings, from the start of surgery to a per-case cutoff."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from periop.core.jit import njit
from periop.harmonization.array_tuples import concatenate_fields
from periop.harmonization.columns import ColumnArrays, get_numeric_column
from periop.harmonization.entity_index import EntityIndex
from periop.harmonization.event_ingestion import (
    EntityIndexes,
    EventRows,
    EventTables,
    iterate_event_batches,
)
from periop.harmonization.event_reader import EventBatch
from periop.harmonization.findings import FindingLog, select_severity
from periop.harmonization.kernels import MINUTE_DECIMALS
from periop.harmonization.plan import FORWARD_FILL_WINDOW, HarmonizationPlan
from periop.harmonization.recovery import RecoveryFilter
from periop.harmonization.rejected_rows import join_rejected_rows_to_cases
from periop.harmonization.rejections import RejectionCause, Rejections, make_rejections
from periop.harmonization.time_windows import TimeWindowBuilder, TimeWindows
from periop.harmonization.values import ValueCleaner
from periop.schema.sections import EventsTable

_MIN_DUPLICATE_COUNT_FOR_ERROR = 20
_TIME_UNIT_MISMATCH_RATIO_RANGE, _MIN_LATE_ROW_FRACTION = (40, 80), 0.9


class SeriesBatch(NamedTuple):
    """Readings as equal-length arrays, with times in minutes from the start of surgery."""

    case: np.ndarray
    minute: np.ndarray
    variable: np.ndarray  # the index in `HarmonizationPlan.series`
    value: np.ndarray

    def take_rows(self, row_indices: np.ndarray) -> "SeriesBatch":
        """Return the readings at `row_indices`, which may be a boolean mask."""
        return SeriesBatch(*(array[row_indices] for array in self))


def concatenate_series(batches: list[SeriesBatch]) -> SeriesBatch:
    """Concatenate `batches`, which may be empty. A single batch is returned without a copy."""
    if len(batches) == 1:
        return batches[0]
    empty = SeriesBatch(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64), np.empty(0))
    return concatenate_fields([empty, *batches])


def select_series(
    plan: HarmonizationPlan,
    cases: ColumnArrays,
    events: EventTables,
    entity_indexes: EntityIndexes,
    window_builder: TimeWindowBuilder,
    cutoff_minutes: np.ndarray,
    findings: FindingLog,
    rejections: list[Rejections],
) -> Iterator[SeriesBatch]:
    """Yield the plausible readings within each case's time window, in batches.

    Args:
        plan: Gives each table's bindings, and the order of the series variables.
        cases: Gives the weights for per-kilogram conversions.
        events: From `read_events`.
        entity_indexes: The indexes that linked `events` to `cases`.
        window_builder: Built from the times of `cases`.
        cutoff_minutes: The last minute to include for each case; NaN selects no readings.
        findings: Extended, and complete only once the iterator is exhausted.
        rejections: Extended, and complete only once the iterator is exhausted.
    """
    iterate_batches = partial(
        _iterate_readings_in_range,
        plan,
        cases,
        events,
        entity_indexes,
        window_builder,
        cutoff_minutes,
    )
    series = {name: plan.variables[name] for name in plan.series}
    if not any(variable.recovery_seconds for variable in series.values()):
        yield from iterate_batches(findings, rejections)
        return
    # Rows come in any order, so a first pass must find every reading that is out of range.
    first_pass_rejections: list[Rejections] = []
    for _ in iterate_batches(FindingLog(), first_pass_rejections):
        pass
    recovery_filter = RecoveryFilter(series, first_pass_rejections, rejections)
    for batch in iterate_batches(findings, rejections):
        yield batch.take_rows(~recovery_filter.reject_readings(*batch))
    recovery_filter.report_findings(findings)


def _iterate_readings_in_range(
    plan: HarmonizationPlan,
    cases: ColumnArrays,
    events: EventTables,
    entity_indexes: EntityIndexes,
    window_builder: TimeWindowBuilder,
    cutoff_minutes: np.ndarray,
    findings: FindingLog,
    rejections: list[Rejections],
) -> Iterator[SeriesBatch]:
    """Yield the readings of `select_series`, including those within a recovery time."""
    weights_kg = get_numeric_column(cases, "weight")
    amount_hashes, intervals, interval_ends = [], [], []
    for name, rows in events.rows.items():
        table_plan = plan.tables[name]
        if not table_plan.has_series:
            continue
        entity_index = entity_indexes.get_entity_index(table_plan)
        cleaner = ValueCleaner(table_plan.binding_table, rejections)
        windows = window_builder.build_windows(table_plan, entity_index, cutoff_minutes)
        if name in events.rejected:
            rejections.append(
                join_rejected_rows_to_cases(events.rejected[name], table_plan, windows)
            )
        outside_count = 0
        for batch in iterate_event_batches(rows):
            row_indices, case_indices, minutes, unselected_count = _select_readings(windows, batch)
            outside_count += unselected_count
            binding_indices, values = batch.binding_index[row_indices], batch.value[row_indices]
            weight_powers = batch.weight_power[row_indices]
            cleaner.clean_values(
                values, weight_powers, binding_indices, case_indices, weights_kg, minutes
            )
            readings = SeriesBatch(
                case_indices, minutes, plan.series_indices[name][binding_indices], values
            )
            is_retained = ~np.isnan(values)
            amount_hashes.append(_hash_amounts(*readings, table_plan.is_amount[binding_indices]))
            if batch.end is not None:
                is_interval = is_retained & table_plan.is_forward_filled[binding_indices]
                ends = (batch.end[row_indices] - windows.origins[case_indices]).round(
                    MINUTE_DECIMALS
                )
                intervals.append(readings.take_rows(is_interval))
                interval_ends.append(ends[is_interval])
                is_retained &= ~is_interval
            yield readings if is_retained.all() else readings.take_rows(is_retained)
        cleaner.report_findings(findings)
        message = "Rows from before the start of surgery or after its end are part of no series."
        findings.add_finding("note", "outside_surgery", name, outside_count, message)
        if (
            outside_count
            and isinstance(table_plan.table, EventsTable)
            and table_plan.table.from_start
        ):
            rejections.append(_find_time_unit_mismatches(rows, entity_index, cutoff_minutes))
    if intervals:
        is_rate = np.array([plan.variables[name].kind == "rate" for name in plan.series])
        steps = _convert_intervals_to_steps(
            concatenate_series(intervals), np.concatenate(interval_ends), is_rate, findings
        )
        yield steps.take_rows(steps.minute <= cutoff_minutes[steps.case])
    if amount_hashes:
        _report_duplicate_amounts(np.concatenate(amount_hashes), findings)


def _find_time_unit_mismatches(
    event_rows: EventRows, entity_index: EntityIndex, duration_minutes: np.ndarray
) -> Rejections:
    """Find records 60 times as long as their operation: times in seconds or a duration in hours."""
    ends = np.full(len(entity_index), np.nan)
    ends[entity_index.entity_by_case] = duration_minutes
    last_times, row_counts, late_counts = np.zeros((3, len(entity_index)))
    for batch in iterate_event_batches(event_rows):
        np.maximum.at(last_times, batch.entity_index, batch.time)
        row_counts += np.bincount(batch.entity_index, minlength=len(entity_index))
        late_counts += np.bincount(
            batch.entity_index, batch.time > ends[batch.entity_index], len(entity_index)
        )
    low, high = _TIME_UNIT_MISMATCH_RATIO_RANGE
    is_mismatched = (last_times >= low * ends) & (last_times <= high * ends)
    is_mismatched &= late_counts > _MIN_LATE_ROW_FRACTION * row_counts
    cases = is_mismatched[entity_index.entity_by_case].nonzero()[0]
    return make_rejections(
        cases,
        RejectionCause.TIME_UNIT_MISMATCH,
        value=last_times[entity_index.entity_by_case[cases]],
    )


def _select_readings(
    windows: TimeWindows, batch: EventBatch
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Extend `TimeWindows.select_rows` to rates of any age that end after the start of surgery."""
    if batch.end is None:
        return windows.select_rows(batch)
    bounds = windows.bounds.copy()
    bounds[FORWARD_FILL_WINDOW, 0] = -np.inf
    rows, cases, minutes, _ = windows._replace(bounds=bounds).select_rows(batch)
    is_forward_filled = windows.binding_windows[batch.binding_index[rows]] == FORWARD_FILL_WINDOW
    ends = batch.end[rows] - windows.origins[cases]
    is_retained = (
        ~is_forward_filled | (ends > 0) | (minutes >= windows.bounds[FORWARD_FILL_WINDOW, 0, cases])
    )
    considered_count = np.count_nonzero(windows.binding_windows[batch.binding_index] >= 0)
    unselected_count = int(considered_count - len(np.unique(rows[is_retained])))
    return rows[is_retained], cases[is_retained], minutes[is_retained], unselected_count


def _convert_intervals_to_steps(
    interval_starts: SeriesBatch, end_minutes: np.ndarray, is_rate: np.ndarray, findings: FindingLog
) -> SeriesBatch:
    """Convert intervals to a reading at each change of level, summing concurrent infusions.

    A row with no end stops where its variable's next row starts. A setting stops there at the
    latest.
    """
    case, minute, variable, value = interval_starts
    rows = np.column_stack([case, variable, minute, value, end_minutes])
    rows[:, 4] = np.nan_to_num(end_minutes, nan=np.inf)
    distinct_rows = np.unique(rows, axis=0)
    message = "Infusions that repeat another's operation, times and rate were counted once."
    findings.add_finding(
        "warning", "repeated_rows", "events", len(rows) - len(distinct_rows), message
    )
    case, variable, start, value, end = distinct_rows.T
    series = (case * len(is_rate) + variable).astype(np.int64)
    next_start = np.where(np.diff(series, append=-1) == 0, np.roll(start, -1), np.inf)
    ends_at_next_row = np.isinf(end) | ~is_rate[variable.astype(np.int64)]
    end = np.where(ends_at_next_row, np.minimum(end, next_start), end)
    series, minute = np.tile(series, 2), np.concatenate([start, end])
    order = np.lexsort((minute, series))
    series, minute = series[order], minute[order]
    # In integers, each series' changes sum to exactly zero, so no error carries over to the next.
    change = (np.concatenate([value, -value])[order] * 1e9).round().astype(np.int64)
    is_last = (np.diff(series, append=-1) != 0) | (minute != np.roll(minute, -1))
    case, variable = np.divmod(series, len(is_rate))
    return SeriesBatch(case, minute, variable, change.cumsum() / 1e9).take_rows(is_last)


@njit(cache=True, nogil=True)
def _hash_amounts(
    case_indices: np.ndarray,
    minutes: np.ndarray,
    variable_indices: np.ndarray,
    values: np.ndarray,
    is_amount: np.ndarray,
) -> np.ndarray:
    """Hash each positive amount to 64 bits, since a site's full dose rows may not fit in memory."""
    rows = (is_amount & (values > 0)).nonzero()[0]
    hashes = np.zeros(len(rows), np.uint64)
    minute_bits, value_bits = minutes.view(np.int64), values.view(np.int64)
    for index, row in enumerate(rows):
        for key in (case_indices[row], variable_indices[row], minute_bits[row], value_bits[row]):
            mixed = hashes[index] ^ (hashes[index] >> np.uint64(29)) ^ np.uint64(key)
            hashes[index] = mixed * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _report_duplicate_amounts(hashes: np.ndarray, findings: FindingLog) -> None:
    """Report duplicate amounts, which are summed twice. Duplicate measurements are harmless."""
    hashes.sort()
    repeat_count = np.count_nonzero(hashes[1:] == hashes[:-1])
    findings.add_finding(
        select_severity(repeat_count > max(len(hashes) / 10, _MIN_DUPLICATE_COUNT_FOR_ERROR)),
        "repeated_amounts",
        "events",
        repeat_count,
        "Doses, fluids or losses repeat another's operation, time and value, and were added to it. "
        "If the export repeats rows, or its files overlap, remove the copies.",
    )
