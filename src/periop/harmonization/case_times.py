"""Parsing of the case table's times, including separate date columns and date-only precision."""

from collections.abc import Callable, Mapping

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.columns import ColumnArrays, get_times, set_times
from periop.harmonization.findings import FindingLog
from periop.harmonization.outcome_columns import OUTCOME_ROLE_PREFIX
from periop.harmonization.plan import HarmonizationPlan
from periop.harmonization.rejections import RejectionCause, annotate_cases
from periop.harmonization.time_reader import ParsedTimes, TimeColumnReader
from periop.schema.column_sections import TimeColumn
from periop.sources.parsing import times as status
from periop.sources.parsing.calendar import compute_ages, subtract_century
from periop.sources.parsing.cells import Cells, format_cell
from periop.sources.parsing.times import TimeIntervals, WallClockTimes, describe_layout

_MAX_OVERNIGHT_SECONDS = 18 * 3600  # beyond this, an end before its start is a typing error
_MAX_MINUTES_FROM_ENTRY_TO_START = 360
_MAX_AGE_FOR_CENTURY = 110


def read_case_times(
    plan: HarmonizationPlan,
    batch: Mapping[str, Cells],
    time_reader: TimeColumnReader,
    columns: ColumnArrays,
    describe_row: Callable[[int], str],
    findings: FindingLog,
) -> None:
    """Add to `columns` the times of each role whose source columns are in `batch`.

    Args:
        plan: Gives the time column of each role, such as "start".
        batch: Source cells by column name.
        time_reader: The reader for the file that `batch` came from.
        columns: The case table, modified in place. `@<role>_placeholder` marks the rows whose
            cell held a placeholder date.
        describe_row: Formats a row index as its file and line, for messages.
        findings: Receives the unreadable times, if they do not raise.

    Raises:
        PeriopError: If a selected row has an unreadable time, since treating a time of death as
            missing would turn a death into a survival. With `rejects_invalid_rows`, only that
            row is rejected.
    """
    time_columns = {
        role: column
        for role, column in plan.cases.time_columns.items()
        if all(name in batch for name in column.column_names)
    }
    unit = plan.conventions.time.unit
    calendar_columns = {
        role: column
        for role, column in time_columns.items()
        if unit == "calendar" or role == "date"
    }
    wall_clocks = time_reader.parse_wall_clocks(batch, calendar_columns) if calendar_columns else {}
    _combine_times_with_shared_date(wall_clocks, time_columns)
    if "birth" in wall_clocks:
        _resolve_birth_century(plan, wall_clocks, columns, describe_row)
    for role, column in time_columns.items():
        parsed_times = (
            time_reader.localize_wall_clock(wall_clocks[role])
            if role in wall_clocks
            else time_reader.read_times(batch, column, unit)
        )
        if role.startswith(OUTCOME_ROLE_PREFIX):  # labelling reports these
            is_unreadable = (parsed_times.status >= status.TIME_OF_DAY) & columns["@selected"]
            columns[f"@{role}:unreadable"] = 1.0 * is_unreadable
            columns[f"@{role}:placeholder"] = 1.0 * (parsed_times.status == status.PLACEHOLDER)
        elif parsed_times.status.max() > status.BLANK:
            rows = ((parsed_times.status >= status.TIME_OF_DAY) & columns["@selected"]).nonzero()[0]
            if len(rows):
                message = _describe_unreadable_times(
                    parsed_times, batch, column, rows, describe_row
                )
                if not plan.conventions.rejects_invalid_rows:
                    raise PeriopError(message)
                findings.add_finding("error", "unreadable", role, len(rows), message)
                cells = zip(
                    *(batch[name].take(rows).tolist() for name in column.column_names), strict=True
                )
                texts = [" ".join(map(format_cell, row)) for row in cells]
                annotate_cases(columns, f"@{role}", rows, RejectionCause.UNREADABLE, texts)
            columns[f"@{role}_placeholder"] = 1.0 * (parsed_times.status == status.PLACEHOLDER)
        set_times(columns, role, parsed_times.times)
    if plan.cases.has_relative_times:
        zeros = np.zeros(len(columns["@selected"]))
        set_times(columns, "start", TimeIntervals(zeros, zeros, zeros + np.nan))
    if unit == "calendar" and "start" in time_columns:
        _disambiguate_midnight_times(columns)


def _combine_times_with_shared_date(
    clocks: dict[str, WallClockTimes], time_columns: Mapping[str, TimeColumn]
) -> None:
    """Assign times of day to the day of surgery, or to an adjacent day if they cross midnight."""
    needs_date = {}
    for role in clocks.keys() & {"entry", "start", "end"} if "date" in clocks else ():
        needs_date[role] = clocks[role].status == status.TIME_OF_DAY
        clocks[role] = clocks[role].combine_with_dates(clocks["date"])
    if "start" not in clocks:
        return
    start = clocks["start"]
    for role, direction in (("entry", -1), ("end", 1)):
        if role not in clocks:
            continue
        date_column = time_columns[role].date
        start_column = time_columns["start"]
        is_shared = date_column and date_column in (start_column.date, start_column.column)
        if is_shared or role in needs_date:
            clock = clocks[role]
            elapsed = direction * (clock.second - start.second)
            is_overnight = (elapsed < 0) & (elapsed + 86_400 <= _MAX_OVERNIGHT_SECONDS)
            is_overnight &= (clock.day == start.day) & (is_shared or needs_date[role])
            # A blank time of day parses as 00:00, and an unknown one may be written as 00:00.
            is_overnight &= (start.second > 0) & (clock.second > 0)
            clock.day[is_overnight] += direction


def _disambiguate_midnight_times(columns: ColumnArrays) -> None:
    """Treat 00:00 as a time, not a date, if it is within hours after the case's previous time."""
    for previous_role, role, max_elapsed_minutes in (
        ("entry", "start", _MAX_MINUTES_FROM_ENTRY_TO_START),
        ("start", "end", _MAX_OVERNIGHT_SECONDS / 60),
    ):
        times = get_times(columns, role)
        if times.is_date.any():
            previous_times = get_times(columns, previous_role)
            elapsed = times.earliest - previous_times.earliest
            is_timed = (
                times.is_date
                & ~previous_times.is_date
                & (elapsed > 0)
                & (elapsed <= max_elapsed_minutes)
            )
            times.latest[is_timed] = times.earliest[is_timed]


def _resolve_birth_century(
    plan: HarmonizationPlan,
    clocks: dict[str, WallClockTimes],
    columns: ColumnArrays,
    describe_row: Callable[[int], str],
) -> None:
    """Assign each two-digit birth year to the only century that gives a plausible age."""
    birth = clocks["birth"]
    rows = (birth.status == status.TWO_DIGIT_YEAR).nonzero()[0]
    reference_days = [clocks[role].day[rows] for role in ("start", "date") if role in clocks]
    if not (len(rows) and reference_days and "age" in plan.derived_bindings.targets):
        return
    surgery_days, days = np.fmax.reduce(reference_days), birth.day[rows]
    days = np.where(days > surgery_days, subtract_century(days), days)
    ages, variable = compute_ages(days, surgery_days), plan.variables["age"]
    is_young_possible = ages >= (variable.low or 0)
    is_old_possible = ages + 100 <= min(variable.high or np.inf, _MAX_AGE_FOR_CENTURY)
    birth.day[rows] = np.where(is_old_possible & ~is_young_possible, subtract_century(days), days)
    ambiguous_rows = rows[is_young_possible & is_old_possible & columns["@selected"][rows]]
    if "age" in plan.cases.binding_table.targets:
        birth.day[ambiguous_rows] = np.nan
    elif plan.conventions.rejects_invalid_rows:
        annotate_cases(
            columns, "@birth", ambiguous_rows, RejectionCause.UNREADABLE, "a two-digit year"
        )
    elif len(ambiguous_rows):
        raise PeriopError(
            f"{describe_row(ambiguous_rows[0])}: the year of birth has two digits, so the "
            f"patient may be a child or over 100 ({len(ambiguous_rows):,} such rows). Export "
            "four-digit years, or rule one out in the site mapping: variables: {age: {low: 16}} "
            "or {age: {high: 99}}."
        )


def _describe_unreadable_times(
    parsed_times: ParsedTimes,
    batch: Mapping[str, Cells],
    column: TimeColumn,
    row_indices: np.ndarray,
    describe_row: Callable[[int], str],
) -> str:
    time_pattern = " ".join(
        describe_layout(batch[name].take(row_indices[:1]).tolist()[0])
        for name in column.column_names
    )
    if parsed_times.status[row_indices[0]] == status.TIME_OF_DAY:
        problem = (
            "are times of day without a date. Name both columns in the site mapping, as in "
            "start: {date: Day, time: Start}, and fill in any missing date"
        )
    else:
        problem = (
            "are not valid times. Correct them, list them under missing, or correct time.unit or "
            "time.format in the site mapping. A spreadsheet's day numbers, like 45306.35, have to "
            "be formatted as dates"
        )
    return (
        f"{describe_row(row_indices[0])}, column '{column.column_names[-1]}': "
        f"{len(row_indices):,} value(s), the first of the form '{time_pattern}', {problem}."
    )
