"""Parsing of calendar times from text or typed cells, preserving the precision of each."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from periop.core.errors import PeriopError
from periop.core.jit import njit
from periop.schema.codes import normalize_code
from periop.schema.column_sections import TimeSettings
from periop.sources.parsing import time_layouts as layout
from periop.sources.parsing.calendar import (
    SECONDS_PER_DAY,
    compute_day_number,
    split_day_number,
    to_day_number,
)
from periop.sources.parsing.cells import (
    MISSING_MARKERS,
    Cells,
    TextCells,
    TimestampCells,
    convert_to_text,
    format_cell,
)

# The parse status of a cell. TWO_DIGIT_YEAR is a valid time whose century was assumed.
VALID, TWO_DIGIT_YEAR, BLANK, PLACEHOLDER, TIME_OF_DAY, UNREADABLE = range(6)
MIN_DATE_SPAN_MINUTES = 1000

_DAY_ROW, _SECOND_ROW, _OFFSET_ROW, _STATUS_ROW = range(4)
_NOT_A_TIME = np.iinfo(np.int64).min
_TICKS_PER_SECOND = {
    np.dtype(f"M8[{unit}]"): 1000**power for power, unit in enumerate(("s", "ms", "us", "ns"))
}
_CENTURY_PIVOT = 69  # as in POSIX, two-digit years are 1969 to 2068
_YEAR_1750, _YEAR_1902, _YEAR_2099, _YEAR_2263 = (
    to_day_number(date(year, 1, 1)) for year in (1750, 1902, 2099, 2263)
)
_EXCEL_EPOCH = to_day_number(date(1899, 12, 30))
# The epochs of SAS and Unix, which are also plausible birth dates.
_RECENT_EPOCHS = (to_day_number(date(1960, 1, 1)), 0)
# The epoch of Excel for Mac, and the maxima of SQL Server's smalldatetime and of pandas.
_SENTINEL_DAYS = tuple(
    to_day_number(date(*day)) for day in ((1904, 1, 1), (2079, 6, 6), (2262, 4, 11))
)


class TimeIntervals(NamedTuple):
    """Intervals in minutes on the site's time axis. A date spans its day; NaN is unknown."""

    earliest: np.ndarray
    latest: np.ndarray
    day: np.ndarray  # the local day number, for calendar times

    @property
    def is_date(self) -> np.ndarray:
        """A mask of the intervals that span a day, because only the date is known."""
        return self.latest - self.earliest > MIN_DATE_SPAN_MINUTES


class WallClockTimes:
    """Times as written, before a time zone is applied.

    `matrix` has one column per time. Its rows are the day number (NaN if there is none), the
    seconds since that day began, the explicit UTC offset in seconds (NaN if none) and the status.
    """

    __slots__ = ("matrix",)

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    @property
    def day(self) -> np.ndarray:
        """The day numbers, with NaN where there is no date."""
        return self.matrix[_DAY_ROW]

    @property
    def second(self) -> np.ndarray:
        """The seconds since the start of each day."""
        return self.matrix[_SECOND_ROW]

    @property
    def status(self) -> np.ndarray:
        """The parse status of each cell, from `VALID` to `UNREADABLE`."""
        return self.matrix[_STATUS_ROW]

    def combine_with_dates(self, dates: "WallClockTimes") -> "WallClockTimes":
        """Return a copy in which each time of day takes its date from the same row of `dates`."""
        needs_date = (self.status == TIME_OF_DAY) & (dates.status <= TWO_DIGIT_YEAR)
        combined = WallClockTimes(self.matrix.copy())
        combined.day[needs_date], combined.status[needs_date] = dates.day[needs_date], VALID
        return combined

    def fill_missing_times(self, fallback: "WallClockTimes") -> "WallClockTimes":
        """Return a copy with blank and placeholder times replaced by those of `fallback`."""
        is_blank = (self.status == BLANK) | (self.status == PLACEHOLDER)
        return WallClockTimes(np.where(is_blank, fallback.matrix, self.matrix))


class TimeParser:
    """A parser for the calendar times of one file, which infers the order of day and month.

    Args:
        file_name: The name of the file in error messages.
        settings: The mapping's `time` section.
        missing_markers: The site's normalized missing-value markers.
        is_workbook: Whether a spreadsheet may have converted dates in any of the columns.
    """

    def __init__(
        self,
        file_name: str,
        settings: TimeSettings,
        missing_markers: frozenset[str] = frozenset(),
        is_workbook: bool = False,
    ) -> None:
        self._file_name = file_name
        self._settings = settings
        self._missing_markers = missing_markers
        self._is_workbook = is_workbook
        self._date_order: str | None = settings.date_order

    def parse_columns(
        self,
        columns: Sequence[Cells],
        formats: tuple[str, ...] = (),
        birth_index: int | None = None,
    ) -> list[WallClockTimes]:
        """Parse equally long `columns` together, so that all inform the inferred date order.

        Args:
            columns: Text, numbers such as 20240131, or timestamps.
            formats: strptime formats to try before those of the site.
            birth_index: The index of a column of birth dates, which may be much older.
        """
        text_columns = [
            convert_to_text(column) for column in columns if not isinstance(column, TimestampCells)
        ]
        parsed_text = iter(
            self._parse_text(text_columns, formats + self._settings.format) if text_columns else ()
        )
        missing_days = _parse_missing_days(self._missing_markers)
        parsed_columns = []
        for index, cells in enumerate(columns):
            if isinstance(cells, TimestampCells):
                ticks_per_second = _TICKS_PER_SECOND[cells.values.dtype]
                ticks = cells.values.view(np.int64).copy()
                matrix = _split_timestamps(ticks, ticks_per_second, cells.is_utc)
            else:
                matrix = next(parsed_text)
            _mark_placeholders(matrix, missing_days, index == birth_index)
            parsed_columns.append(WallClockTimes(matrix))
        return parsed_columns

    def _parse_text(self, columns: list[TextCells], formats: tuple[str, ...]) -> list[np.ndarray]:
        """Return the `WallClockTimes` matrix of each of `columns`."""
        indices, distinct = TextCells.from_chunks(columns).encode_dictionary()
        indices = indices.reshape(len(columns), -1)
        fields = layout.extract_fields(distinct, formats)
        kinds = set(fields[:, layout.LAYOUT_KIND].tolist())
        if layout.AMBIGUOUS_ORDER in kinds:
            if layout.YEAR_FIRST in kinds:
                groups = [indices.ravel()] if self._is_workbook else indices
                self._reject_swapped_dates(fields, groups)
            if self._settings.date_order != "dmy":
                self._apply_date_order(fields)
        matrix = _combine_fields(fields)
        if layout.INVALID in kinds or self._missing_markers:
            invalid_indices = (matrix[_STATUS_ROW] >= TIME_OF_DAY).nonzero()[0]
            codes = map(normalize_code, distinct.take(invalid_indices).tolist())
            is_missing = [
                code in MISSING_MARKERS or code in self._missing_markers for code in codes
            ]
            matrix[_STATUS_ROW, invalid_indices[is_missing]] = BLANK
        return [matrix.take(column_indices, axis=1) for column_indices in indices]

    def _apply_date_order(self, fields: np.ndarray) -> None:
        rows = (fields[:, layout.LAYOUT_KIND] == layout.AMBIGUOUS_ORDER).nonzero()[0]
        first, second, third, year_digits = (
            fields[rows, field]
            for field in (layout.DAY, layout.MONTH, layout.YEAR, layout.YEAR_DIGITS)
        )
        has_full_year = year_digits == 4
        if self._settings.date_order is None:
            for order, day, month in (("dmy", first, second), ("mdy", second, first)):
                if (has_full_year & (day > 12) & (day <= 31) & (month <= 12)).any():
                    if self._date_order not in (None, order):
                        raise PeriopError(
                            f"{self._file_name} mixes day-first and month-first dates. Export it "
                            "again with dates like 2024-01-31, or give each column a `format`."
                        )
                    self._date_order = order
            is_ambiguous = ~has_full_year | ((first != second) & (self._date_order is None))
            if (is_ambiguous & (first > 0)).any():
                raise PeriopError(
                    f"{self._file_name}: the dates do not show which part is the day. Under time "
                    "in the site mapping, write date_order: dmy, mdy or ymd."
                )
        if self._date_order == "mdy":
            fields[rows, layout.DAY], fields[rows, layout.MONTH] = second, first
        elif self._date_order == "ymd":
            fields[rows, layout.DAY], fields[rows, layout.YEAR] = third, first

    def _reject_swapped_dates(self, fields: np.ndarray, groups: Collection[np.ndarray]) -> None:
        """Reject dates whose day and month a spreadsheet has swapped.

        A spreadsheet in another locale swaps 03/04/2024 as it converts it, and leaves 25/04/2024
        as text.
        """
        kind = fields[:, layout.LAYOUT_KIND]
        day, month = fields[:, layout.DAY], fields[:, layout.MONTH]
        is_converted, is_text = kind == layout.YEAR_FIRST, kind == layout.AMBIGUOUS_ORDER
        is_swappable = np.maximum(day, month) <= 12
        is_counterexample = (is_converted & ~is_swappable) | (is_text & is_swappable)
        is_counterexample &= fields[:, layout.YEAR] < 2099  # placeholders are not evidence
        is_changed = is_converted & (day != month)
        for rows in groups if is_changed.any() else ():
            if is_text[rows].any() and is_changed[rows].any() and not is_counterexample[rows].any():
                raise PeriopError(
                    f"{self._file_name} mixes dates in text, whose days are all over 12, with "
                    "converted dates, whose days are all 12 or less. A spreadsheet has probably "
                    "swapped day and month in those, and no `date_order` can undo that. Export "
                    "the table again, without opening it in a spreadsheet."
                )


def describe_layout(cell: object) -> str:
    """Return `cell` with its digits and letters masked, so that a message may quote it."""
    text = format_cell(cell)[:40]
    return "".join("9" if char.isdigit() else "a" if char.isalpha() else char for char in text)


@lru_cache(32)
def _parse_missing_days(missing_markers: frozenset[str]) -> np.ndarray:
    """Return the day numbers of the `missing_markers` that are dates."""
    days = []
    for marker in missing_markers:
        with suppress(PeriopError):
            cells = TextCells.from_strings([marker])
            days.append(TimeParser("", TimeSettings())._parse_text([cells], ())[0][_DAY_ROW, 0])
    return np.array([day for day in days if not np.isnan(day)], np.float64)


@njit(cache=True, nogil=True)
def _split_timestamps(ticks: np.ndarray, ticks_per_second: int, is_utc: bool) -> np.ndarray:
    matrix = np.full((4, len(ticks)), np.nan)
    for row, tick in enumerate(ticks):
        matrix[_STATUS_ROW, row] = BLANK if tick == _NOT_A_TIME else VALID
        if tick != _NOT_A_TIME:
            day, remainder = divmod(tick, SECONDS_PER_DAY * ticks_per_second)
            matrix[_DAY_ROW, row], matrix[_SECOND_ROW, row] = day, remainder / ticks_per_second
            matrix[_OFFSET_ROW, row] = 0 if is_utc else np.nan
    return matrix


@njit(cache=True, nogil=True)
def _combine_fields(fields: np.ndarray) -> np.ndarray:
    matrix = np.full((4, len(fields)), np.nan)
    days, seconds = matrix[_DAY_ROW], matrix[_SECOND_ROW]
    offsets, status = matrix[_OFFSET_ROW], matrix[_STATUS_ROW]
    status[:] = UNREADABLE
    for row, field in enumerate(fields):
        year, month, day = field[layout.YEAR], field[layout.MONTH], field[layout.DAY]
        hour = field[layout.HOUR]
        if field[layout.MERIDIEM] and hour <= 12:
            hour = hour % 12 + 12 * (field[layout.MERIDIEM] == layout.PM)
        second = 3600 * hour + 60 * field[layout.MINUTE] + field[layout.SECOND]
        second += field[layout.FRACTION] / 10.0 ** field[layout.FRACTION_DIGITS]
        is_valid_time = max(field[layout.MINUTE], field[layout.SECOND]) < 60
        if (
            field[layout.LAYOUT_KIND] == layout.INVALID
            or not is_valid_time
            or second > SECONDS_PER_DAY
        ):
            continue
        seconds[row] = second
        if field[layout.OFFSET_SIGN]:
            offset_minutes = 60 * field[layout.OFFSET_HOURS] + field[layout.OFFSET_MINUTES]
            offsets[row] = 60 * field[layout.OFFSET_SIGN] * offset_minutes
        if field[layout.LAYOUT_KIND] == layout.TIME_OF_DAY:
            status[row] = TIME_OF_DAY
        elif year == month == day == 0 or (month == day == 99):
            status[row] = PLACEHOLDER
        elif 1 <= month <= 12 and day >= 1:
            has_two_digit_year = field[layout.YEAR_DIGITS] == 2
            year += has_two_digit_year * (2000 if year < _CENTURY_PIVOT else 1900)
            day_number = compute_day_number(year, month, day)
            if day_number < compute_day_number(year, month + 1, 1):
                days[row], status[row] = day_number, TWO_DIGIT_YEAR if has_two_digit_year else VALID
    return matrix


@njit(cache=True, nogil=True)
def _mark_placeholders(matrix: np.ndarray, missing_days: np.ndarray, is_birth: bool) -> None:
    """Update the status, and clear the day, where a date is a sentinel or is out of range."""
    days, seconds, status = matrix[_DAY_ROW], matrix[_SECOND_ROW], matrix[_STATUS_ROW]
    for row, day in enumerate(days):
        if np.isnan(day):
            continue
        is_midnight = seconds[row] == 0
        if not is_midnight and not is_birth and _EXCEL_EPOCH <= day <= _EXCEL_EPOCH + 2:
            status[row] = TIME_OF_DAY  # spreadsheets and SQL Server store times on their epoch
        elif day in _SENTINEL_DAYS or (day in _RECENT_EPOCHS and is_midnight and not is_birth):
            status[row] = PLACEHOLDER
        elif not _YEAR_1902 <= day < _YEAR_2099:
            year, month, day_of_month = split_day_number(int(day))
            is_year_boundary = 100 * month + day_of_month in (101, 1230, 1231)
            # De-identified records are shifted into the 22nd century, and their births back by 300.
            if (is_year_boundary and not 2100 < year < 2262) or year % 1111 == 0:
                status[row] = PLACEHOLDER
            elif not (_YEAR_1750 if is_birth else _YEAR_1902) <= day < _YEAR_2263:
                status[row] = UNREADABLE
        for missing_day in missing_days:
            if day == missing_day:
                status[row] = BLANK
        if status[row] > TWO_DIGIT_YEAR:
            days[row] = np.nan
