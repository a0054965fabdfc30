"""Excel workbooks, which are read into memory in full."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, load_workbook

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.sources.base import (
    HEADER_SEARCH_ROWS,
    ReadOptions,
    SourceTable,
    make_unreadable_file_error,
    score_header,
)
from periop.sources.parsing.cells import Cells, convert_objects, format_cell


class WorkbookTable(SourceTable):
    """The sheet that `options` names, or else the sheet with the most `expected_names`."""

    is_workbook = True

    def __init__(self, path: Path, expected_names: Collection[str], options: ReadOptions) -> None:
        self.name, self._decimal = path.name, options.decimal
        candidates = {}
        for name, sheet in _load_sheets(path, options.sheet).items():
            leading_rows = sheet.to_python(nrows=HEADER_SEARCH_ROWS)
            if rows := [tuple(map(format_cell, row)) for row in leading_rows]:
                index = max(range(len(rows)), key=lambda i: score_header(rows[i], expected_names))
                match_count, _ = score_header(rows[index], expected_names)
                candidates[name] = (match_count, rows[index], index, sheet)
        if not candidates:
            raise PeriopError(f"{path.name} is empty.")
        best_score = max(candidate[0] for candidate in candidates.values())
        names = [name for name, candidate in candidates.items() if candidate[0] == best_score]
        if len(names) > 1 and best_score:
            raise PeriopError(
                f"{path.name} has the expected columns on the sheets '{names[0]}' and "
                f"'{names[1]}'. Put the rows on one sheet, or name one as `sheet` in the mapping."
            )
        _, self.header, header_index, sheet = candidates[names[0]]
        self._rows = _read_rows(sheet)[header_index + 1 :]
        self._first_row_number = (sheet.start or (0, 0))[0] + header_index + 2

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` as a single batch."""
        if self._rows:
            yield [convert_objects([row[i] for row in self._rows], self._decimal) for i in indices]

    def describe_row(self, index: int) -> str:
        """Return the spreadsheet row number of the zero-based row `index`."""
        return f"row {self._first_row_number + index}"


def list_sheets(path: Path) -> list[str]:
    """Return the sheet names of the workbook at `path`."""
    return list(_load_sheets(path, None))


def _load_sheets(path: Path, sheet_name: str | None) -> dict[str, CalamineSheet]:
    try:
        with load_workbook(path) as workbook:
            if sheet_name is not None and sheet_name not in workbook.sheet_names:
                hint = format_suggestion(sheet_name, workbook.sheet_names)
                raise PeriopError(f"{path.name} has no sheet '{sheet_name}'. {hint}")
            names = [sheet_name] if sheet_name else workbook.sheet_names
            return {
                name: workbook.get_sheet_by_name(name, load_merged_cells=True) for name in names
            }
    except (CalamineError, OSError) as error:
        raise make_unreadable_file_error(path.name, error) from None


def _read_rows(sheet: CalamineSheet) -> list[list[Any]]:
    """Return the rows of `sheet`, repeating a vertically merged cell in each of its rows."""
    rows = sheet.to_python(empty_as_none=True)
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        top, bottom, column = top - first_row, bottom - first_row, left - first_column
        if 0 <= top < len(rows) and 0 <= column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    return rows
