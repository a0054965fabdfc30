"""Typed access to a batch of rows of a CDM table: ids, text and times."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.schema.mapping import SiteMapping
from periop.schema.omop import DEFAULT_ZONE
from periop.sources.base import SourceTable
from periop.sources.parsing import times as status
from periop.sources.parsing.calendar import SECONDS_PER_DAY, build_zone_table, localize_times
from periop.sources.parsing.cells import MAX_EXACT_INTEGER, Cells, TextCells, take_cells
from periop.sources.parsing.times import TimeParser, WallClockTimes, describe_layout
from periop.sources.typed_columns import convert_to_series

TIME_TYPE = pl.Datetime("ms")  # local time; midnight represents a date


class CdmTimes(NamedTuple):
    """The times that a pair of date and datetime columns give."""

    times: pl.Series
    is_unreadable: np.ndarray  # the time is null
    is_conflicting: np.ndarray  # the datetime is not on the date


@dataclass(frozen=True)
class CdmBatch:
    """Rows of `table`. An optional column that the table lacks reads as null."""

    mapping: SiteMapping
    table: SourceTable
    time_parser: TimeParser
    cells: Mapping[str, Cells]
    row_indices: np.ndarray  # in `table`, for messages

    def __len__(self) -> int:
        return len(self.row_indices)

    def filter_rows(self, mask: np.ndarray | pl.Series) -> "CdmBatch":
        """Return the rows where `mask` is true."""
        rows = np.flatnonzero(mask.fill_null(False) if isinstance(mask, pl.Series) else mask)
        cells = {name: take_cells(column, rows) for name, column in self.cells.items()}
        return replace(self, cells=cells, row_indices=self.row_indices[rows])

    def read_ids(self, *names: str) -> pl.DataFrame:
        """Return the columns `names` as Int64, without a conversion to float.

        Raises:
            PeriopError: If a cell is not an exact integer.
        """
        return pl.DataFrame([self._read_integers(name).alias(name) for name in names])

    def read_texts(self, name: str) -> pl.Series:
        """Return the column `name` as trimmed text, with null for a missing value."""
        if name not in self.cells:
            return pl.repeat(None, len(self), dtype=pl.String, eager=True).alias(name)
        cells = self.cells[name]
        texts = convert_to_series(name, cells)
        if self.mapping.decimal == "," and isinstance(cells, np.ndarray):
            return texts.str.replace(".", ",", literal=True)
        return texts

    def read_times(self, prefix: str, prefers_later: bool = True) -> CdmTimes:
        """Combine the columns `prefix`_date, `prefix`_datetime and any `prefix`_time.

        If the datetime is not on the date, the result is the later of the two if `prefers_later`,
        and otherwise the earlier.
        """
        dates, datetimes = (self._parse_times(f"{prefix}_{part}") for part in ("date", "datetime"))
        days = self._convert_to_local_seconds(dates, is_date=True) // SECONDS_PER_DAY
        seconds = self._convert_to_local_seconds(datetimes, is_date=False)
        is_conflicting = np.abs(seconds // SECONDS_PER_DAY - days) > 0
        select_time = np.fmax if prefers_later else np.fmin
        seconds = np.where(
            is_conflicting | np.isnan(seconds),
            select_time(seconds, days * SECONDS_PER_DAY),
            seconds,
        )
        if f"{prefix}_time" in self.cells and (is_date := seconds % SECONDS_PER_DAY == 0).any():
            clock = self._parse_times(f"{prefix}_time")
            seconds += np.where(is_date & (clock.status == status.TIME_OF_DAY), clock.second, 0)
        is_unreadable = np.maximum(dates.status, datetimes.status) >= status.TIME_OF_DAY
        milliseconds = np.where(is_unreadable, np.nan, np.round(1000 * seconds))
        times = pl.Series(prefix, milliseconds, nan_to_null=True).cast(pl.Int64).cast(TIME_TYPE)
        return CdmTimes(times, is_unreadable, is_conflicting)

    def describe_unreadable_time(self, prefix: str, row: int) -> str:
        """Return the location and the masked layout of the time of `prefix` in `row`."""
        name = f"{prefix}_date"
        if self._parse_times(name).status[row] < status.TIME_OF_DAY:
            name = f"{prefix}_datetime"
        layout = describe_layout(self.cells[name].take(np.array([row])).tolist()[0])
        return (
            f"{self.describe_cell(row, name)}: a value of the form '{layout}' is not a valid time. "
            "Correct it, or give time.format in the site mapping."
        )

    def describe_cell(self, row: int, name: str) -> str:
        """Return the table, line and column `name` of the batch's `row`, for messages."""
        line = self.table.describe_row(int(self.row_indices[row]))
        return f"{self.table.name}, {line}, column '{name}'"

    def _read_integers(self, name: str) -> pl.Series:
        cells = self.cells.get(name)
        if isinstance(cells, np.ndarray):
            values = pl.Series(cells, nan_to_null=True)
            if values.dtype.is_integer():
                return values
            integers = values.cast(pl.Int64, strict=False)
            is_invalid = (values % 1 != 0) | (values.abs() >= MAX_EXACT_INTEGER)
        else:
            if isinstance(cells, TextCells):
                integers = pl.Series(cells.to_arrow()).cast(pl.Int64, strict=False)
                if integers.null_count() == np.count_nonzero(np.diff(cells.offsets) == 0):
                    return integers
            texts = self.read_texts(name)
            integers = texts.str.replace(r"[.,]0+$", "").cast(pl.Int64, strict=False)
            # An id that is written as 12.0 has been a float, which rounds a large one.
            is_invalid = texts.str.contains(r"[.,]") & (integers.abs() >= MAX_EXACT_INTEGER)
            is_invalid |= texts.is_not_null() & integers.is_null()
        if is_invalid.any():
            raise PeriopError(
                f"{self.describe_cell(is_invalid.arg_true()[0], name)}: the value is not an exact "
                "integer, which the OMOP CDM requires. A spreadsheet or a floating-point type "
                "rounds large ids, so export the column again as an integer."
            )
        return integers

    def _parse_times(self, name: str) -> WallClockTimes:
        if name not in self.cells or not len(self):
            matrix = np.full((4, len(self)), np.nan)
            WallClockTimes(matrix).status[:] = status.BLANK
            return WallClockTimes(matrix)
        return self.time_parser.parse_columns([self.cells[name]])[0]

    def _convert_to_local_seconds(self, clock: WallClockTimes, is_date: bool) -> np.ndarray:
        seconds = clock.day * SECONDS_PER_DAY + clock.second
        _, _, offsets, _ = clock.matrix
        has_offset = ~np.isnan(offsets + seconds) & ~(is_date & (clock.second == 0))
        if not has_offset.any():
            return seconds
        if (zone := str(self.mapping.time.zone)) == DEFAULT_ZONE:
            raise PeriopError(
                f"{self.table.name} has times with a UTC offset, so a date without a time can be "
                "recognized only in the hospital's time zone. Give it in the site mapping, as in "
                "time: {zone: Europe/London}, or write UTC if its local times are stored as UTC."
            )
        transitions, zone_offsets = zone_table = build_zone_table(zone)
        instants = np.round(60 * localize_times(clock.matrix, zone_table)[0], 3)
        local_seconds = instants + zone_offsets[transitions.searchsorted(instants, "right") - 1]
        return np.where(has_offset, local_seconds, seconds)


def get_day(time: pl.Expr) -> pl.Expr:
    """Return midnight of the day of `time`."""
    return time.dt.truncate("1d")


def has_time_of_day(time: pl.Expr) -> pl.Expr:
    """Return whether `time` is not midnight, which represents a date."""
    return time != get_day(time)


def get_latest_time(time: pl.Expr) -> pl.Expr:
    """Return `time`, or the end of its day if it is a date."""
    end_of_day = time + pl.duration(seconds=SECONDS_PER_DAY - 1, time_unit="ms")
    return pl.when(has_time_of_day(time)).then(time).otherwise(end_of_day)
