"""Numba kernels that convert values and select them by time, for both scoring and studies."""

import numpy as np

from periop.core.jit import njit
from periop.sources.parsing.times import MIN_DATE_SPAN_MINUTES

# Calendar times carry rounding errors far below this, which must not move a reading across a bin.
MINUTE_DECIMALS = 4
# The rows of the counters that `clean_values` updates.
TOTAL, IMPLAUSIBLE, BELOW_TYPICAL, ABOVE_TYPICAL, NO_WEIGHT = range(5)
# Which numbers a binding accepts without further decoding.
NO_NUMBER, ANY_INTEGER, ANY_NUMBER = range(3)


@njit(cache=True, inline="always")
def round_minutes(minutes: float) -> float:
    """Round `minutes` to `MINUTE_DECIMALS` decimal places."""
    return np.rint(minutes * 10**MINUTE_DECIMALS) / 10**MINUTE_DECIMALS


@njit(cache=True, nogil=True)
def screen_numeric_values(
    values: np.ndarray,
    binding_indices: np.ndarray,
    numeric_rules: np.ndarray,
    missing_markers: np.ndarray,
) -> np.ndarray:
    """Replace numeric missing-value markers with NaN, and find the values that need decoding.

    Args:
        values: Parsed numbers, modified in place.
        binding_indices: The binding of each value.
        numeric_rules: For each binding, `NO_NUMBER`, `ANY_INTEGER` or `ANY_NUMBER`.
        missing_markers: Bindings × markers, padded with NaN.

    Returns:
        The indices of the values that are infinite or that their binding's rule does not accept.
    """
    is_rejected = np.zeros(len(values), np.bool_)
    for row, binding_index in enumerate(binding_indices):
        value, rule = values[row], numeric_rules[binding_index]
        if rule == NO_NUMBER or np.isinf(value) or (rule == ANY_INTEGER and value % 1 > 0):
            is_rejected[row] = True
            continue
        for column in range(missing_markers.shape[1]):
            if value == missing_markers[binding_index, column]:
                values[row] = np.nan
    return is_rejected.nonzero()[0]


@njit(cache=True, nogil=True)
def gather_events(
    row_indices: np.ndarray,
    binding_indices: np.ndarray,
    values: np.ndarray,
    weight_powers: np.ndarray,
    entity_indices: np.ndarray,
    earliest_minutes: np.ndarray,
    latest_minutes: np.ndarray,
    value_counts: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Join values to the entity and time of their source rows, dropping those that are NaN.

    Args:
        row_indices: The source row of each value.
        binding_indices: The binding of each value.
        values: NaN where missing.
        weight_powers: For each value, as returned by `convert_units`.
        entity_indices: The case or patient of each source row.
        earliest_minutes: The earliest time of each source row. If NaN, its values are dropped.
        latest_minutes: The latest time of each source row.
        value_counts: By binding, incremented for each value that is returned.

    Returns:
        The fields of an `EventBatch`, with the source row of each value instead of `end`.
    """
    valid_indices = (~np.isnan(values + earliest_minutes[row_indices])).nonzero()[0]
    row_indices, binding_indices = row_indices[valid_indices], binding_indices[valid_indices]
    for binding_index in binding_indices:
        value_counts[binding_index] += 1
    times = earliest_minutes[row_indices]
    return (
        entity_indices[row_indices],
        times,
        latest_minutes[row_indices] - times,
        binding_indices,
        values[valid_indices],
        weight_powers[valid_indices],
        row_indices,
    )


@njit(cache=True, nogil=True)
def convert_units(
    values: np.ndarray, conversion_indices: np.ndarray, conversions: np.ndarray
) -> np.ndarray:
    """Convert `values` in place, each by the row of `conversions` in `conversion_indices`.

    Returns:
        For each value, the power of the patient's weight that it has yet to be multiplied by.
    """
    weight_powers = np.empty(len(values), np.int8)
    for row, conversion_index in enumerate(conversion_indices):
        values[row] = (
            values[row] * conversions[conversion_index, 0] + conversions[conversion_index, 1]
        )
        weight_powers[row] = conversions[conversion_index, 2]
    return weight_powers


@njit(cache=True, nogil=True)
def clean_values(
    values: np.ndarray,
    weight_powers: np.ndarray,
    binding_indices: np.ndarray,
    case_indices: np.ndarray,
    weights_kg: np.ndarray,
    limits: np.ndarray,
    counters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply each case's weight to `values`, and set the implausible ones to NaN.

    Args:
        values: Modified in place.
        weight_powers: For each value, as returned by `convert_units`.
        binding_indices: The binding of each value.
        case_indices: The case of each value.
        weights_kg: The weight of each case; NaN if unknown.
        limits: Bindings × 4: the plausible low and high, then the typical low and high.
        counters: A row for each of `TOTAL` to `NO_WEIGHT` × bindings, incremented in place.

    Returns:
        The rows that became NaN, and the value of each: NaN if it needed an unknown weight.
    """
    is_rejected = np.zeros(len(values), np.bool_)
    for row, binding_index in enumerate(binding_indices):
        value = values[row]
        if np.isnan(value):
            continue
        if weight_powers[row]:
            value *= weights_kg[case_indices[row]] ** weight_powers[row]
        is_implausible = value < limits[binding_index, 0] or value > limits[binding_index, 1]
        counters[TOTAL, binding_index] += 1
        counters[IMPLAUSIBLE, binding_index] += is_implausible
        counters[BELOW_TYPICAL, binding_index] += value < limits[binding_index, 2] and value != 0
        counters[ABOVE_TYPICAL, binding_index] += value > limits[binding_index, 3]
        counters[NO_WEIGHT, binding_index] += np.isnan(value)
        values[row], is_rejected[row] = value, is_implausible or np.isnan(value)
    rows = is_rejected.nonzero()[0]
    rejected_values = values[rows]
    values[rows] = np.nan
    return rows, rejected_values


@njit(cache=True, nogil=True)
def join_rows_to_windows(
    entity_indices: np.ndarray,
    times: np.ndarray,
    span_minutes: np.ndarray,
    binding_indices: np.ndarray,
    entity_offsets: np.ndarray,
    entity_case_indices: np.ndarray,
    origins: np.ndarray,
    binding_windows: np.ndarray,
    uses_latest_time: np.ndarray,
    bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Pair each row with every case of its entity whose time window contains it.

    Args:
        entity_indices: The case or patient of each row.
        times: The earliest minute of each row.
        span_minutes: The minutes from each row's earliest time to its latest.
        binding_indices: The binding of each row.
        entity_offsets: Entity `i` has the slice `entity_offsets[i]:entity_offsets[i + 1]`.
        entity_case_indices: Case indices, grouped into those slices.
        origins: For each case, the time that is its minute 0.
        binding_windows: For each binding, the index of its window, or -1 to skip its rows.
        uses_latest_time: For each window, whether it tests a row's latest time.
        bounds: Windows × 3 × cases: the first minute for a row with a time of day, the first
            for a row with only a date, and the last minute. All are inclusive.

    Returns:
        The row, case and minute of each pair, and the number of rows in no pair.
    """
    capacity = len(entity_indices)
    while True:
        rows, cases = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
        minutes = np.empty(capacity)
        pair_count = unpaired_count = 0
        for row, entity_index in enumerate(entity_indices):
            window = binding_windows[binding_indices[row]]
            if window < 0:
                continue
            time = times[row] + (span_minutes[row] if uses_latest_time[window] else 0)
            is_date, previous_count = int(span_minutes[row] > MIN_DATE_SPAN_MINUTES), pair_count
            for index in range(entity_offsets[entity_index], entity_offsets[entity_index + 1]):
                case = entity_case_indices[index]
                minute = round_minutes(time - origins[case])
                if bounds[window, is_date, case] <= minute <= bounds[window, 2, case]:
                    if pair_count < capacity:
                        rows[pair_count], cases[pair_count] = row, case
                        minutes[pair_count] = minute
                    pair_count += 1
            unpaired_count += pair_count == previous_count
        if pair_count <= capacity:
            return rows[:pair_count], cases[:pair_count], minutes[:pair_count], unpaired_count
        capacity = pair_count


@njit(cache=True, nogil=True)
def update_latest_values(
    target_indices: np.ndarray,
    case_indices: np.ndarray,
    minutes: np.ndarray,
    values: np.ndarray,
    latest_readings: np.ndarray,
) -> np.ndarray:
    """Update the most recent reading of each target variable and case.

    Args:
        target_indices: The target variable of each value.
        case_indices: The case of each value.
        minutes: The time of each value.
        values: NaN values are skipped.
        latest_readings: 2 × targets × cases, holding minutes and then values. Modified in place.

    Returns:
        The rows that tied with the latest minute so far, and were therefore not applied.
    """
    is_tied = np.zeros(len(values), np.bool_)
    for row, target in enumerate(target_indices):
        case = case_indices[row]
        if np.isnan(values[row]) or minutes[row] < latest_readings[0, target, case]:
            continue
        is_tied[row] = minutes[row] == latest_readings[0, target, case]
        if not is_tied[row]:
            latest_readings[0, target, case] = minutes[row]
            latest_readings[1, target, case] = values[row]
    return is_tied.nonzero()[0]


@njit(cache=True, nogil=True)
def expand_rows(
    group_indices: np.ndarray, offsets: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row index and member of each pair of a row and a member of its group.

    A row whose value in `group_indices` is `g` has `members[offsets[g]:offsets[g + 1]]`.
    """
    pair_count = 0
    for group in group_indices:
        pair_count += offsets[group + 1] - offsets[group]
    rows, paired_members = np.empty(pair_count, np.int64), np.empty(pair_count, members.dtype)
    pair_index = 0
    for row, group in enumerate(group_indices):
        for index in range(offsets[group], offsets[group + 1]):
            rows[pair_index], paired_members[pair_index] = row, members[index]
            pair_index += 1
    return rows, paired_members
