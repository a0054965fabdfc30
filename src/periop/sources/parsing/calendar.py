"""Calendar and time-zone arithmetic on arrays. A day number counts days since 1970-01-01."""

from datetime import UTC, date, datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from periop.core.jit import njit

SECONDS_PER_DAY = 86_400
_SCAN_STEP_SECONDS = 7 * SECONDS_PER_DAY
_SCAN_YEARS = (1970, 2263)


def to_day_number(day: date) -> int:
    """Return the number of days from 1970-01-01 to `day`."""
    return (day - date(1970, 1, 1)).days


@cache
def build_zone_table(zone: str) -> np.ndarray:
    """Return the UTC offset transitions of `zone`, from 1970 to 2262.

    Returns:
        Two rows, in seconds: the UTC instant of each transition (-inf for the initial offset),
        and the offset that applies from then on.
    """
    zone_info = ZoneInfo(zone)

    def get_offset(instant: int) -> float:
        offset = datetime.fromtimestamp(instant, zone_info).utcoffset()
        return offset.total_seconds() if offset else 0

    scan_start, scan_end = (
        int(datetime(year, 1, 2, tzinfo=UTC).timestamp()) for year in _SCAN_YEARS
    )
    transitions = [(-np.inf, get_offset(scan_start))]
    for instant in range(scan_start, scan_end, _SCAN_STEP_SECONDS):
        if (offset := get_offset(instant)) != transitions[-1][1]:
            low, high = instant - _SCAN_STEP_SECONDS, instant
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if get_offset(middle) == offset else (middle, high)
            transitions.append((high, offset))
    return np.ascontiguousarray(np.array(transitions).T)


@njit(cache=True)
def compute_day_number(year: int, month: int, day: int) -> int:
    """Return the day number of the Gregorian date `year`-`month`-`day`.

    `month` may be 13, and `day` may exceed the length of the month.
    """
    year, month = (year - 1, month + 9) if month < 3 else (year, month - 3)
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 + day - 719_469


@njit(cache=True)
def split_day_number(day_number: int) -> tuple[int, int, int]:
    """Return the year, month and day of `day_number`."""
    year = 1971 + int(day_number / 365.2425)
    while compute_day_number(year, 1, 1) > day_number:
        year -= 1
    month = 12
    while compute_day_number(year, month, 1) > day_number:
        month -= 1
    return year, month, day_number - compute_day_number(year, month, 0)


@njit(cache=True)
def compute_ages(birth_days: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Compute ages in years on `days` from `birth_days`, both day numbers; NaN if either is NaN.

    An age is the completed years plus the elapsed fraction of the current year of life.
    """
    ages = np.full(len(days), np.nan)
    for row in range(len(days)):
        if np.isnan(birth_days[row] + days[row]):
            continue
        birth_year, month, day = split_day_number(int(birth_days[row]))
        year = split_day_number(int(days[row]))[0]
        if compute_day_number(year, month, day) > days[row]:
            year -= 1
        birthday = compute_day_number(year, month, day)
        year_length = compute_day_number(year + 1, month, day) - birthday
        ages[row] = year - birth_year + (days[row] - birthday) / year_length
    return ages


@njit(cache=True)
def subtract_century(days: np.ndarray) -> np.ndarray:
    """Return the day numbers 100 years before `days`, which must not contain NaN."""
    shifted = np.empty(len(days))
    for row in range(len(days)):
        year, month, day = split_day_number(int(days[row]))
        shifted[row] = compute_day_number(year - 100, month, day)
    return shifted


@njit(cache=True, inline="always")
def _get_utc_offset(zone_table: np.ndarray, instant: float) -> float:
    return zone_table[1, np.searchsorted(zone_table[0], instant, "right") - 1]


@njit(cache=True, inline="always")
def _convert_to_utc(zone_table: np.ndarray, local_seconds: float) -> tuple[float, float]:
    """Return the earliest and latest UTC instants of the wall-clock time `local_seconds`."""
    offset_before = _get_utc_offset(zone_table, local_seconds - SECONDS_PER_DAY)
    offset_after = _get_utc_offset(zone_table, local_seconds + SECONDS_PER_DAY)
    if (
        offset_before == offset_after
        or _get_utc_offset(zone_table, local_seconds - offset_after) != offset_after
    ):
        return local_seconds - offset_before, local_seconds - offset_before
    if _get_utc_offset(zone_table, local_seconds - offset_before) != offset_before:
        return local_seconds - offset_after, local_seconds - offset_after
    # The hour that repeats when daylight saving time ends.
    return local_seconds - offset_before, local_seconds - offset_after


@njit(cache=True, nogil=True)
def localize_times(wall_clock: np.ndarray, zone_table: np.ndarray) -> np.ndarray:
    """Convert wall-clock times to UTC intervals.

    Args:
        wall_clock: The `matrix` of a `WallClockTimes`.
        zone_table: The result of `build_zone_table`.

    Returns:
        Three rows: the earliest and the latest instant in minutes, and the local day number.
        Local midnight represents the entire day.
    """
    day, second, offset = wall_clock[0], wall_clock[1], wall_clock[2]
    result = np.full((3, len(day)), np.nan)
    for row in range(len(day)):
        local_seconds = day[row] * SECONDS_PER_DAY + second[row]
        if np.isnan(local_seconds):
            continue
        if np.isnan(offset[row]):
            earliest, latest = _convert_to_utc(zone_table, local_seconds)
        else:
            earliest = latest = local_seconds - offset[row]
            local_seconds = earliest + _get_utc_offset(zone_table, earliest)
        local_day = np.floor(local_seconds / SECONDS_PER_DAY)
        # Midnight represents a date, but 24:00 is an exact time.
        if local_seconds == local_day * SECONDS_PER_DAY and second[row] != SECONDS_PER_DAY:
            latest = _convert_to_utc(zone_table, local_seconds + SECONDS_PER_DAY - 1)[1]
        result[0, row], result[1, row], result[2, row] = earliest / 60, latest / 60, local_day
    return result
