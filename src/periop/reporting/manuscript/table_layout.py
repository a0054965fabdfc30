"""Column widths and page orientation that fit a table to a page, for Word and LaTeX alike."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Literal, Self

import numpy as np

from periop.reporting.blocks import Table
from periop.reporting.formatting import NOT_ESTIMABLE
from periop.reporting.html_writer import detect_numeric_columns

PAGE_WIDTH_POINTS, PAGE_HEIGHT_POINTS, MARGIN_POINTS = 595, 842, 54  # A4
FONT_SIZE_POINTS = 8
CELL_PADDING_POINTS = 3  # on each side
MEMBER_INDENT_POINTS = 8
MAX_STRETCH = 1.4  # beyond its text, so that a narrow table's rows are easy to follow
MAX_UNBROKEN_ROWS = 22  # a longer table may continue on the next page
MAX_WORD_WIDTH_POINTS = 80  # a longer word may be broken
MAX_UNWRAPPED_TEXT_POINTS = 110  # longer text wraps before any interval moves to a second line

_NARROW_PATTERN = re.compile(r"[ .,:;()/’ijltfr]")
_WIDE_PATTERN = re.compile(r"[%mwMW−±<>\u2e80-\uffff]")
_CAPITAL_PATTERN = re.compile(r"[A-Z]")


@dataclass(frozen=True)
class LayoutRow:
    """A row whose `cells` are lists of lines. A "group" row has one cell, across all columns."""

    kind: Literal["header", "group", "member", "plain"]
    cells: list[list[str]]
    is_bold: bool


@dataclass(frozen=True)
class TableLayout:
    """A table's rows, the first being its header, and the width and alignment of each column."""

    rows: list[LayoutRow]
    widths_points: list[float]
    is_numeric: list[bool]
    is_landscape: bool

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """Lay out `table`. If it is wide, stack each interval under its estimate, then rotate."""
        is_numeric = detect_numeric_columns(table)[table.is_grouped :]
        for is_landscape, is_stacked in (
            (False, False),
            (False, True),
            (True, False),
            (True, True),
        ):
            rows = _build_rows(table, [is_stacked and numeric for numeric in is_numeric])
            minimum, preferred = _measure_columns(rows, is_numeric)
            available = get_text_width_points(is_landscape)
            required = np.clip(preferred, minimum, np.maximum(minimum, MAX_UNWRAPPED_TEXT_POINTS))
            if (minimum if is_stacked else required).sum() <= available:
                break
        widths = minimum
        for target in (required, preferred):
            shortfall = target - widths
            spare = max(available - widths.sum(), 0)
            widths = widths + shortfall * min(spare / max(shortfall.sum(), 1), 1)
        total = np.clip(MAX_STRETCH * widths.sum(), available / 2, available)
        return cls(rows, (widths * total / widths.sum()).tolist(), is_numeric, is_landscape)


def get_text_width_points(is_landscape: bool = False) -> int:
    """Return the width between the margins of a page, which is rotated if `is_landscape`."""
    return (PAGE_HEIGHT_POINTS if is_landscape else PAGE_WIDTH_POINTS) - 2 * MARGIN_POINTS


def _build_rows(table: Table, is_stacked: list[bool]) -> list[LayoutRow]:
    rows = [LayoutRow("header", [[cell] for cell in table.header[table.is_grouped :]], True)]
    for group, members in groupby(table.rows, lambda row: row[0] if table.is_grouped else ""):
        if group:
            rows.append(LayoutRow("group", [[group]], True))
        for row in members:
            cells = [
                re.split(r" (?=\()", cell, maxsplit=1) if is_split else [cell]
                for cell, is_split in zip(row[table.is_grouped :], is_stacked, strict=True)
            ]
            is_bold = bool(table.highlighted_label) and cells[0] == [table.highlighted_label]
            rows.append(LayoutRow("member" if group else "plain", cells, is_bold))
    return rows


def _measure_columns(
    rows: list[LayoutRow], is_numeric: list[bool]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the width of each column that breaks no word or estimate, and that wraps no cell."""
    minimum, preferred = np.zeros((2, len(is_numeric)))
    for row in (row for row in rows if row.kind != "group"):
        for index, lines in enumerate(row.cells):
            indent = MEMBER_INDENT_POINTS * (row.kind == "member" and index == 0)
            width = _measure_text(max(lines, key=len), row.is_bold) + indent
            if row.kind != "header":
                preferred[index] = max(preferred[index], width)
            if row.kind == "header" or not is_numeric[index] or lines[0] == NOT_ESTIMABLE:
                word = max(lines[0].split(" "), key=len)
                width = min(_measure_text(word, row.is_bold), MAX_WORD_WIDTH_POINTS) + indent
            minimum[index] = max(minimum[index], width)
    padding = 2 * CELL_PADDING_POINTS + 1  # and a margin for the error of the estimate
    return minimum + padding, np.maximum(minimum, preferred) + padding


@lru_cache(maxsize=4096)
def _measure_text(text: str, is_bold: bool) -> float:
    """Estimate the width of `text` in DejaVu Serif, the widest likely substitute for Times."""
    narrow, wide, capitals = (
        len(pattern.findall(text)) for pattern in (_NARROW_PATTERN, _WIDE_PATTERN, _CAPITAL_PATTERN)
    )
    ems = 0.64 * len(text) - 0.27 * narrow + 0.3 * wide + 0.12 * capitals
    return ems * FONT_SIZE_POINTS * (1.12 if is_bold else 1)
