"""EMR-LIP resampling of irregular readings onto a regular grid. Nothing here is fitted.

Readings after a case's cutoff are discarded before any gap is filled, since interpolation uses
later values. Causal resampling instead fills a bin from earlier readings alone, so that later ones
never change it. The kernels are compiled with Numba, and each processes all cases in one call.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from periop.core.jit import njit
from periop.features.sequences import RaggedSequences, compute_offsets
from periop.schema.variables import Variable

_RULE_INTERPOLATE, _RULE_SETTING, _RULE_RATE, _RULE_AMOUNT, _RULE_CATEGORY = range(5)
_RULE_BY_KIND = {
    "setting": _RULE_SETTING,
    "rate": _RULE_RATE,
    "flag": _RULE_RATE,
    "amount": _RULE_AMOUNT,
}


@dataclass(frozen=True)
class Readings:
    """Series readings that passed the plausibility checks, in any order."""

    case_indices: np.ndarray  # int32 index into the cases
    minutes: np.ndarray  # float32, from the start of surgery
    variable_indices: np.ndarray  # int16 index into the series variables
    values: np.ndarray  # float32


def resample_readings(
    readings: Readings,
    cutoff_minutes: np.ndarray,
    step_minutes: float,
    variables: Sequence[Variable],
    *,
    fill_by_kind: bool,
    averages_rates: bool = True,
    is_causal: bool = False,
    is_unfinished: np.ndarray | bool = False,
) -> RaggedSequences:
    """Bin and fill each case's series, then drop the bins in which nothing was observed.

    Args:
        readings: The readings of all cases.
        cutoff_minutes: The last minute of each case, inclusive, from the start of surgery.
        step_minutes: The bin width.
        variables: The series that `readings.variable_indices` refers to.
        fill_by_kind: Whether to sum amounts and forward-fill settings, rates and flags. If false,
            every numeric series is interpolated, as in the paper.
        averages_rates: Whether a forward-filled rate has each bin's mean, which counts a pump's
            boluses, rather than its median.
        is_causal: Whether a bin may depend only on readings up to its end. Bin 0 is then minute 0,
            and bin `b` ends at `b` steps, inclusive. Its `minutes` is that end, or the cutoff.
            Empty bins are kept, gaps hold the last value, and a series is NaN until it begins.
        is_unfinished: For a causal grid, the cases whose bins are shifted to end at the cutoff. A
            short last bin, with no urine or dose yet, would be unlike any landmark in training.
    """
    rules = np.array([_get_fill_rule(variable, fill_by_kind) for variable in variables], np.int8)
    is_averaged = np.array([averages_rates and v.kind == "rate" for v in variables], np.bool_)
    missing_category_codes = np.array([len(v.categories) for v in variables], np.float32)
    cutoffs = cutoff_minutes.astype(np.float32)
    step = float(step_minutes)
    case_offsets = compute_offsets(np.bincount(readings.case_indices, minlength=len(cutoffs)))
    order = _group_by_case(readings.case_indices, case_offsets)
    if is_causal:
        steps = cutoffs.astype(np.float64) / step
        step_counts = np.where(is_unfinished, steps.round(), np.ceil(steps))
        shifts = (cutoffs - step * step_counts) * is_unfinished
        offsets = compute_offsets(step_counts.astype(np.int64) + 1)
    else:
        lengths = _count_nonempty_bins(order, case_offsets, readings.minutes, cutoffs, step)
        shifts, offsets = np.zeros(len(cutoffs)), compute_offsets(lengths)
    values = np.empty((offsets[-1], len(rules)), np.float32)
    observed = np.empty(values.shape, np.bool_)
    minutes = np.empty(len(values), np.float32)
    _resample_cases(
        (order, case_offsets, readings.minutes, readings.variable_indices, readings.values),
        cutoffs,
        step,
        rules,
        is_averaged,
        missing_category_codes,
        is_causal,
        shifts,
        (values, observed, minutes, offsets),
    )
    return RaggedSequences(values, observed, minutes, offsets)


def _get_fill_rule(variable: Variable, fill_by_kind: bool) -> int:
    if variable.kind == "category":
        return _RULE_CATEGORY
    if not fill_by_kind:
        return _RULE_INTERPOLATE
    return _RULE_BY_KIND.get(variable.kind, _RULE_INTERPOLATE)


@njit(cache=True, nogil=True)
def _group_by_case(case_indices: np.ndarray, case_offsets: np.ndarray) -> np.ndarray:
    """Return the indices that stably sort `case_indices`."""
    order = np.empty(len(case_indices), np.uint32)
    cursor = case_offsets[:-1].copy()
    for row in range(len(case_indices)):
        order[cursor[case_indices[row]]] = row
        cursor[case_indices[row]] += 1
    return order


@njit(cache=True, inline="always")
def _compute_grid_size(cutoff_minute: float, step_minutes: float) -> int:
    return max(1, int(np.ceil(cutoff_minute / step_minutes)))


@njit(cache=True, inline="always")
def _get_bin_index(minute: float, cutoff_minute: float, step_minutes: float, bin_count: int) -> int:
    """Return the bin of `minute`, or -1 outside the operation. The cutoff is in the last bin."""
    return min(int(minute / step_minutes), bin_count - 1) if 0 <= minute <= cutoff_minute else -1


@njit(cache=True, nogil=True)
def _count_nonempty_bins(
    reading_order: np.ndarray,
    case_offsets: np.ndarray,
    reading_minutes: np.ndarray,
    cutoff_minutes: np.ndarray,
    step_minutes: float,
) -> np.ndarray:
    lengths = np.empty(len(cutoff_minutes), np.int64)
    for case in range(len(cutoff_minutes)):
        bin_count = _compute_grid_size(cutoff_minutes[case], step_minutes)
        is_nonempty = np.zeros(bin_count, np.bool_)
        for row in reading_order[case_offsets[case] : case_offsets[case + 1]]:
            bin_index = _get_bin_index(
                reading_minutes[row], cutoff_minutes[case], step_minutes, bin_count
            )
            if bin_index >= 0:
                is_nonempty[bin_index] = True
        lengths[case] = max(1, is_nonempty.sum())
    return lengths


@njit(cache=True, nogil=True)
def _resample_cases(
    readings: tuple,
    cutoff_minutes: np.ndarray,
    step_minutes: float,
    fill_rules: np.ndarray,
    is_averaged: np.ndarray,
    missing_category_codes: np.ndarray,
    is_causal: bool,
    shift_minutes: np.ndarray,
    output_arrays: tuple,
) -> None:
    order, case_offsets, reading_minutes, variable_indices, reading_values = readings
    values, observed, minutes, offsets = output_arrays
    column_count = len(fill_rules)
    for case in range(len(cutoff_minutes)):
        rows = order[case_offsets[case] : case_offsets[case + 1]]
        bin_count = _compute_grid_size(cutoff_minutes[case], step_minutes)
        if is_causal:
            bin_count = offsets[case + 1] - offsets[case]

        # Counting sort into (variable, bin) cells. Each variable's first cell holds its readings
        # from before the start of surgery.
        cell_indices = np.full(len(rows), -1)
        cell_edges = np.zeros(column_count * (bin_count + 1) + 1, np.int64)
        is_nonempty = np.full(bin_count, is_causal)
        for i, row in enumerate(rows):
            bin_index = _get_bin_index(
                reading_minutes[row], cutoff_minutes[case], step_minutes, bin_count
            )
            if bin_index >= 0:
                if is_causal and reading_minutes[row] > 0:
                    steps = (reading_minutes[row] - shift_minutes[case]) / step_minutes
                    bin_index = min(int(np.ceil(steps)), bin_count - 1)
                is_nonempty[bin_index] = True
            if bin_index >= 0 or reading_minutes[row] < 0:
                cell_indices[i] = np.int64(variable_indices[row]) * (bin_count + 1) + bin_index + 1
                cell_edges[cell_indices[i] + 1] += 1
        cell_edges = np.cumsum(cell_edges)
        cursor = cell_edges.copy()
        sorted_values = np.empty(cell_edges[-1], np.float32)
        sorted_minutes = np.empty(cell_edges[-1], np.float32)
        for i, row in enumerate(rows):
            if cell_indices[i] >= 0:
                sorted_values[cursor[cell_indices[i]]] = reading_values[row]
                sorted_minutes[cursor[cell_indices[i]]] = reading_minutes[row]
                cursor[cell_indices[i]] += 1

        if not is_nonempty.any():
            is_nonempty[0] = True
        nonempty_bins = np.flatnonzero(is_nonempty)
        offset = offsets[case]
        filled = np.empty(bin_count, np.float32)
        for i, nonempty_bin in enumerate(nonempty_bins):
            minute = max(nonempty_bin * step_minutes + shift_minutes[case], 0)
            minutes[offset + i] = min(minute, cutoff_minutes[case])
        for column in range(column_count):
            edges = cell_edges[column * (bin_count + 1) : (column + 1) * (bin_count + 1) + 1]
            rule = fill_rules[column]
            if rule == _RULE_INTERPOLATE:
                _interpolate_bins(sorted_values, edges, filled)
            elif rule == _RULE_AMOUNT:
                sum_bins(sorted_values, edges, filled)
            elif rule == _RULE_CATEGORY:
                _compute_bin_modes(sorted_values, edges, missing_category_codes[column], filled)
            else:
                starts_at_zero, uses_mean = rule == _RULE_RATE, is_averaged[column]
                forward_fill(
                    sorted_values, sorted_minutes, edges, starts_at_zero, uses_mean, filled
                )
            if is_causal and rule != _RULE_RATE and rule != _RULE_AMOUNT:
                _remove_lookahead(edges, rule, filled)
            for i, nonempty_bin in enumerate(nonempty_bins):
                values[offset + i, column] = filled[nonempty_bin]
                observed[offset + i, column] = edges[nonempty_bin + 2] > edges[nonempty_bin + 1]


# In the kernels below, bin `b` of a variable is `values[bin_edges[b + 1] : bin_edges[b + 2]]`.
# Bin -1 holds the readings from before the start of surgery.


@njit(cache=True, inline="always")
def _compute_median(values: np.ndarray, start: int, end: int) -> float:
    """Return the median of `values[start:end]`, which may be sorted in place."""
    if end - start > 2:
        values[start:end].sort()
    return 0.5 * (values[(start + end - 1) // 2] + values[(start + end) // 2])


@njit(cache=True)
def _interpolate_bins(values: np.ndarray, bin_edges: np.ndarray, output: np.ndarray) -> None:
    """Write each bin's median, interpolating gaps linearly and extending the first and last."""
    previous = -1
    for b in range(len(output)):
        if bin_edges[b + 2] > bin_edges[b + 1]:
            output[b] = _compute_median(values, bin_edges[b + 1], bin_edges[b + 2])
            for gap in range(previous + 1, b):
                if previous < 0:
                    output[gap] = output[b]
                else:
                    fraction = np.float64(gap - previous) / (b - previous)
                    output[gap] = output[previous] + fraction * (output[b] - output[previous])
            previous = b
    output[previous + 1 :] = output[previous] if previous >= 0 else np.nan


@njit(cache=True)
def _remove_lookahead(bin_edges: np.ndarray, rule: int, filled: np.ndarray) -> None:
    """Make `filled` NaN before the first reading, and hold its values instead of interpolating."""
    first_index = bin_edges[0] if rule == _RULE_SETTING else bin_edges[1]
    for b in range(len(filled)):
        if bin_edges[b + 2] == first_index:
            filled[b] = np.nan
        elif rule == _RULE_INTERPOLATE and bin_edges[b + 2] == bin_edges[b + 1]:
            filled[b] = filled[b - 1]


@njit(cache=True)
def sum_bins(values: np.ndarray, bin_edges: np.ndarray, output: np.ndarray) -> None:
    """Write the sum of `values` in each bin of `bin_edges` to `output`; 0 for an empty bin."""
    for b in range(len(output)):
        total = np.float64(0)
        for i in range(bin_edges[b + 1], bin_edges[b + 2]):
            total += values[i]
        output[b] = total


@njit(cache=True)
def _compute_bin_modes(
    values: np.ndarray, bin_edges: np.ndarray, missing_code: float, output: np.ndarray
) -> None:
    """Write each bin's most frequent code: `missing_code` if it is empty, NaN if all bins are."""
    output[:] = missing_code if bin_edges[-1] > bin_edges[1] else np.nan
    for b in range(len(output)):
        if bin_edges[b + 2] > bin_edges[b + 1]:
            codes = values[bin_edges[b + 1] : bin_edges[b + 2]].astype(np.int64)
            output[b] = np.bincount(codes).argmax()


@njit(cache=True)
def forward_fill(
    values: np.ndarray,
    minutes: np.ndarray,
    bin_edges: np.ndarray,
    starts_at_zero: bool,
    uses_mean: bool,
    output: np.ndarray,
) -> None:
    """Write each bin's median or mean, and fill an empty bin with the latest earlier reading.

    Carrying the latest reading rather than the median keeps a stopped infusion at zero.

    Args:
        values: One variable's readings, grouped by bin. A bin may be sorted in place.
        minutes: The time of each of `values`.
        bin_edges: The bounds of each bin in `values`, starting with bin -1.
        starts_at_zero: Whether bins before the first reading are 0, rather than backfilled.
        uses_mean: Whether a bin's value is the mean of its readings, rather than their median.
        output: Receives one value for each bin.
    """
    carried_value = 0.0 if starts_at_zero else np.nan
    for b in range(-1, len(output)):
        start, end = bin_edges[b + 1], bin_edges[b + 2]
        bin_value = carried_value
        if end > start:
            latest = start
            for i in range(start + 1, end):
                if (minutes[i], values[i]) > (minutes[latest], values[latest]):
                    latest = i
            latest_value = values[latest]
            bin_value = _compute_median(values, start, end)
            if uses_mean and end - start > 2:  # now sorted, so the sum ignores the row order
                bin_value = values[start:end].astype(np.float64).mean()
            if np.isnan(carried_value) and b > 0:
                output[:b] = bin_value
            carried_value = latest_value
        if b >= 0:
            output[b] = bin_value
