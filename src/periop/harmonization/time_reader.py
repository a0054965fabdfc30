"""Parsing of calendar or relative time columns into intervals on the site's clock."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization.plan import ParsingOptions
from periop.schema.column_sections import TimeColumn, TimeUnit
from periop.sources.base import SourceTable
from periop.sources.parsing import times as status
from periop.sources.parsing.calendar import localize_times
from periop.sources.parsing.cells import Cells
from periop.sources.parsing.numbers import NumberParser
from periop.sources.parsing.times import TimeIntervals, TimeParser, WallClockTimes

_MINUTES_PER_UNIT = {"seconds": 1 / 60, "minutes": 1, "hours": 60, "days": MINUTES_PER_DAY}


class ParsedTimes(NamedTuple):
    """The time interval and parse status of each row."""

    times: TimeIntervals
    status: np.ndarray  # as in `WallClockTimes`


class TimeColumnReader:
    """Reads the time columns of one file."""

    def __init__(self, table: SourceTable, conventions: ParsingOptions) -> None:
        self.number_parser = NumberParser(
            table.name,
            conventions.decimal,
            table.assumes_decimal_point,
            conventions.rejects_invalid_rows,
        )
        self._time_parser = TimeParser(
            table.name, conventions.time, conventions.missing_markers, table.is_workbook
        )
        self._conventions = conventions

    def read_times(
        self, batch: Mapping[str, Cells], column: TimeColumn, unit: TimeUnit
    ) -> ParsedTimes:
        """Parse `column` of `batch`, whose times are in `unit`, into intervals in minutes."""
        if unit == "calendar":
            return self.localize_wall_clock(self.parse_wall_clocks(batch, {"": column})[""])
        return self._read_relative_times(batch[column.column_names[0]], unit)

    def parse_wall_clocks(
        self, batch: Mapping[str, Cells], columns: Mapping[str, TimeColumn]
    ) -> dict[str, WallClockTimes]:
        """Parse `columns` of `batch` by role, without applying the time zone.

        The role "birth" accepts very old dates.
        """
        names_by_formats: dict[tuple[str, ...], dict[str, None]] = {}
        for column in columns.values():
            names_by_formats.setdefault(column.format, {}).update(
                dict.fromkeys(column.column_names)
            )
        birth_name = columns["birth"].column_names[0] if "birth" in columns else None
        parsed: dict[tuple[tuple[str, ...], str], WallClockTimes] = {}
        for formats, names in names_by_formats.items():
            birth_index = list(names).index(birth_name) if birth_name in names else None
            clocks = self._time_parser.parse_columns(
                [batch[name] for name in names], formats, birth_index
            )
            parsed |= {(formats, name): clock for name, clock in zip(names, clocks, strict=True)}
        clocks_by_role = {}
        for role, column in columns.items():
            clock, *time_of_day = (parsed[column.format, name] for name in column.column_names)
            clocks_by_role[role] = (
                time_of_day[0].combine_with_dates(clock).fill_missing_times(clock)
                if time_of_day
                else clock
            )
        return clocks_by_role

    def localize_wall_clock(self, wall_clock: WallClockTimes) -> ParsedTimes:
        """Convert `wall_clock` to intervals, using the site's time zone."""
        zone_table = self._conventions.zone_table
        return ParsedTimes(
            TimeIntervals(*localize_times(wall_clock.matrix, zone_table)), wall_clock.status
        )

    def _read_relative_times(self, cells: Cells, unit: TimeUnit) -> ParsedTimes:
        values, unreadable_rows = self.number_parser.parse_column(
            cells, self._conventions.missing_markers
        )
        for marker in self._conventions.numeric_missing_markers:
            values[values == marker] = np.nan
        earliest = latest = values * _MINUTES_PER_UNIT[unit]
        if unit == "days":  # a whole number of days is a date
            latest = earliest + (values % 1 == 0) * (MINUTES_PER_DAY - 1 / 60)
        status_codes = np.isnan(values) * np.int8(status.BLANK)
        status_codes[unreadable_rows] = status.UNREADABLE
        return ParsedTimes(
            TimeIntervals(earliest, latest, np.full(len(values), np.nan)), status_codes
        )
