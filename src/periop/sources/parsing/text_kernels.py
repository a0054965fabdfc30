"""Compiled loops over columns of UTF-8 text, in which cell `i` is `data[offsets[i]:offsets[i+1]]`.

A call takes microseconds, whereas the equivalent Arrow and Polars functions take tens. That
overhead dominates the latency for a single operation, whose record has few rows and many columns.
"""

import numpy as np

from periop.core.jit import njit

_FNV_PRIME = np.uint64(0x100000001B3)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MAX_EXACT_DIGITS = 15  # such an integer and its power of ten are exact, so their quotient is too
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MAX_EXACT_DIGITS + 1)])


@njit(cache=True, inline="always")
def _make_hash_table(row_count: int) -> tuple[np.ndarray, np.uint64]:
    """Return empty slots for `row_count` keys, and the shift that maps a hash to a slot."""
    bit_count = 1
    while 1 << bit_count < 2 * row_count:
        bit_count += 1
    return np.zeros(1 << bit_count, np.int32), np.uint64(64 - bit_count)


@njit(cache=True, inline="always")
def _are_cells_equal(
    offsets: np.ndarray, data: np.ndarray, translation_table: np.ndarray, row: int, other_row: int
) -> bool:
    start, other_start = offsets[row], offsets[other_row]
    length = offsets[row + 1] - start
    if length != offsets[other_row + 1] - other_start:
        return False
    for position in range(length - 1, -1, -1):
        if (
            translation_table[data[start + position]]
            != translation_table[data[other_start + position]]
        ):
            return False
    return True


@njit(cache=True, nogil=True)
def factorize_text(
    offsets: np.ndarray, data: np.ndarray, translation_table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Factorize the cells (`offsets`, `data`) after mapping each byte through `translation_table`.

    Returns:
        Each cell's index among the distinct cells, then their offsets and translated bytes.
    """
    row_count = len(offsets) - 1
    slots, shift = _make_hash_table(row_count)
    indices, first_rows = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    distinct_count = 0
    for row in range(row_count):
        # Fast path: ids and times occur in runs of equal cells.
        if row and _are_cells_equal(offsets, data, translation_table, row, row - 1):
            indices[row] = indices[row - 1]
            continue
        hash_value = np.uint64(0)
        for position in range(offsets[row], offsets[row + 1]):
            hash_value = (hash_value ^ np.uint64(translation_table[data[position]])) * _FNV_PRIME
        slot = np.int64((hash_value * _GOLDEN_RATIO) >> shift)
        while slots[slot] and not _are_cells_equal(
            offsets, data, translation_table, row, first_rows[slots[slot] - 1]
        ):
            slot = (slot + 1) % len(slots)
        if not slots[slot]:
            first_rows[distinct_count] = row
            distinct_count += 1
            slots[slot] = distinct_count
        indices[row] = slots[slot] - 1
    distinct_offsets, distinct_data = take_text(offsets, data, first_rows[:distinct_count])
    return indices, distinct_offsets, translation_table[distinct_data]


@njit(cache=True, nogil=True)
def factorize_integers(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each of `keys` among the distinct keys, and the first row of each."""
    slots, shift = _make_hash_table(len(keys))
    indices, first_rows = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    distinct_count = 0
    for row, key in enumerate(keys):
        slot = np.int64((np.uint64(key) * _GOLDEN_RATIO) >> shift)
        while slots[slot] and keys[first_rows[slots[slot] - 1]] != key:
            slot = (slot + 1) % len(slots)
        if not slots[slot]:
            first_rows[distinct_count] = row
            distinct_count += 1
            slots[slot] = distinct_count
        indices[row] = slots[slot] - 1
    return indices, first_rows[:distinct_count]


@njit(cache=True, nogil=True)
def take_text(
    offsets: np.ndarray, data: np.ndarray, row_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and bytes of the cells (`offsets`, `data`) at `row_indices`."""
    taken_offsets = np.zeros(len(row_indices) + 1, np.int64)
    for index, row in enumerate(row_indices):
        taken_offsets[index + 1] = taken_offsets[index] + offsets[row + 1] - offsets[row]
    taken_data = np.empty(taken_offsets[-1], np.uint8)
    for index, row in enumerate(row_indices):
        for position in range(offsets[row + 1] - offsets[row]):
            taken_data[taken_offsets[index] + position] = data[offsets[row] + position]
    return taken_offsets, taken_data


@njit(cache=True, nogil=True)
def parse_decimals(
    offsets: np.ndarray, data: np.ndarray, decimal_mark: int
) -> tuple[np.ndarray, np.ndarray]:
    """Parse the cells (`offsets`, `data`) that are plain decimal numbers.

    Such a cell has an optional minus sign, up to 15 digits and at most one `decimal_mark` byte.

    Returns:
        The values, and the rows of the other non-empty cells, whose values are NaN.
    """
    values = np.full(len(offsets) - 1, np.nan)
    unparsed, unparsed_count = np.empty(len(values), np.int64), 0
    for row in range(len(values)):
        start, end = offsets[row], offsets[row + 1]
        if start == end:
            continue
        is_negative = data[start] == ord("-")
        mantissa = digit_count = 0
        integer_digit_count = -1
        for position in range(start + is_negative, end):
            byte = int(data[position])
            if ord("0") <= byte <= ord("9"):
                mantissa, digit_count = 10 * mantissa + byte - ord("0"), digit_count + 1
            elif byte == decimal_mark and integer_digit_count < 0:
                integer_digit_count = digit_count
            else:
                digit_count = 0
                break
        if 0 < digit_count <= _MAX_EXACT_DIGITS:
            fraction_digit_count = (
                0 if integer_digit_count < 0 else digit_count - integer_digit_count
            )
            values[row] = (-mantissa if is_negative else mantissa) / _POWERS_OF_TEN[
                fraction_digit_count
            ]
        else:
            unparsed[unparsed_count] = row
            unparsed_count += 1
    return values, unparsed[:unparsed_count]
