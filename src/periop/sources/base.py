"""The interfaces of a source table and of a site's table source, and header matching."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.schema.mapping import SiteMapping
from periop.schema.sections import TableSection
from periop.schema.spellings import normalize_header
from periop.sources.parsing.cells import (
    Cells,
    TextCells,
    concatenate_cells,
    match_cells,
    take_cells,
)

BATCH_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 30
# Patterns for the normalized headers of unit columns and code system columns.
UNIT_HEADER_PATTERN = (
    r"(measurement|result|value|lab|test|obs|observation|dose|rate|amount)?"
    r"(units?|uom)(name|nm|ofmeasure(ment)?|sourcevalue)?|einheit|unité|unidad|eenheid"
)
CODE_SYSTEM_HEADER_PATTERN = (
    r"(icd|code|coding|dx|diagnosis)?(version|revision|vocabulary(id)?)"
    r"|(icd|code|coding)system|icd(type|flag)|codetype"
)
_NUMBER_OR_DATE_PATTERN = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")


def score_header(row: Iterable[str], expected_names: Collection[str]) -> tuple[int, int]:
    """Score `row` as a header: return its count of `expected_names`, then of distinct names."""
    names = set(map(normalize_header, row)) - {""}
    return len(names & set(map(normalize_header, expected_names))), len(names)


@dataclass(frozen=True)
class ReadOptions:
    """The mapping settings that control how a file is split into cells."""

    sheet: str | None = None
    encoding: str = "utf-8"
    quoted: bool | None = None
    decimal: str | None = None


class SourceTable(ABC):
    """A file, sheet or frame whose header row has been located."""

    name: str
    header: tuple[str, ...]
    assumes_decimal_point = True  # false where semicolons suggest that 1.234 may be an integer
    is_workbook = False
    is_database_table = False
    expected_names: Collection[str] = ()  # the column names that the caller expects

    @cached_property
    def has_reliable_header(self) -> bool:
        """Whether messages may quote `header`. In a file without a header, it is patient data."""
        match_count, name_count = score_header(self.header, self.expected_names)
        has_value = any(_NUMBER_OR_DATE_PATTERN.fullmatch(name) for name in self.header)
        return not has_value and match_count >= min(2, name_count / 2)

    @property
    def all_column_names(self) -> Sequence[str]:
        """The names to suggest for a missing column, which include any that were not fetched."""
        return self.header

    def describe_column(self, index: int) -> str:
        """Return the quoted name of column `index`, or its number if the header is unreliable."""
        return f"'{self.header[index]:.40}'" if self.has_reliable_header else f"column {index + 1}"

    @abstractmethod
    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield batches of rows, each a list of the columns at `indices`."""

    def describe_row(self, index: int) -> str:
        """Return the location, for messages, of the zero-based row `index` of `read_arrays`."""
        return f"row {index + 1}"

    @cached_property
    def _exact_indices(self) -> dict[str, int]:
        return _index_header(self.header)[0]

    def has_column(self, name: str) -> bool:
        """Return whether a header matches `name`, exactly or after normalization."""
        return (
            name in self._exact_indices or normalize_header(name) in _index_header(self.header)[1]
        )

    def select_columns(self, names: Iterable[str], optional_names: Collection[str]) -> list[str]:
        """Return `names` without the `optional_names` that the table lacks."""
        exact_indices = self._exact_indices
        return [
            name
            for name in names
            if name in exact_indices or name not in optional_names or self.has_column(name)
        ]

    def find_unit_columns(self) -> dict[str, str]:
        """Return headers like "Weight unit", keyed by the normalized name of the value column."""
        return pair_unit_columns(self.header)

    def find_column(self, name: str) -> int:
        """Return the index of the column `name`, preferring an exact to a normalized match.

        Raises:
            PeriopError: If no column matches, or several do.
        """
        if name in self._exact_indices:
            return self._exact_indices[name]
        matches = _index_header(self.header)[1].get(normalize_header(name), ())
        if not matches:
            raise PeriopError(self.describe_missing_column(name))
        if len(matches) > 1:
            raise PeriopError(f"{self.name} has {len(matches)} columns '{name}'. Keep one.")
        return matches[0]

    def describe_missing_column(self, name: str) -> str:
        """Return the error message for the missing column `name`, quoting no patient data."""
        hint = "Check that it has a header row with that name."
        if self.has_reliable_header:
            names = self.all_column_names
            hint = format_suggestion(name, [column[:40] for column in names if column][:100])
        return f"{self.name} has no column '{name}'. {hint}"

    def read_batches(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        """Yield batches of rows, each a dictionary of the columns `names`."""
        exact_indices = self._exact_indices
        for arrays in self.read_arrays(
            [
                exact_indices[name] if name in exact_indices else self.find_column(name)
                for name in names
            ]
        ):
            yield dict(zip(names, arrays, strict=True))

    def read_columns(self, indices: Sequence[int]) -> tuple[list[Cells], np.ndarray]:
        """Read the columns at `indices` in full, without empty rows and repeated header rows.

        Returns:
            The columns, and the original index of each remaining row.
        """
        arrays = concatenate_batches(list(self.read_arrays(indices)), len(indices))
        row_indices = np.arange(len(arrays[0]))
        if (
            len(row_indices) > 1
            and find_filler_rows(arrays, [self.header[index] for index in indices]).any()
        ):
            # A row that has a value only in another column is a row of missing values.
            column_count = len(self.header)
            all_arrays = concatenate_batches(
                list(self.read_arrays(range(column_count))), column_count
            )
            row_indices = row_indices[~find_filler_rows(all_arrays, self.header)]
        return [take_cells(cells, row_indices) for cells in arrays], row_indices


class TableSource(Protocol):
    """A provider of the tables that a mapping names: a site's files, or frames in memory."""

    @property
    def is_in_memory(self) -> bool:
        """Whether the caller supplied the tables, as opposed to a site directory."""

    def partition_table(self, table: TableSection) -> Sequence["TableSource"]:
        """Return sources that partition the files of `table`; empty if the table is absent."""

    def open_tables(
        self, table: TableSection, expected_names: Collection[str]
    ) -> Iterable[SourceTable]:
        """Open each file of `table`. The header is the row with the most `expected_names`."""


class SiteSource(TableSource, Protocol):
    """The stored tables of a site, with the mapping that reads them."""

    @property
    def mapping(self) -> SiteMapping:
        """The site's mapping."""

    @property
    def is_simulated(self) -> bool:
        """Whether the records are simulated."""

    @property
    def local_paths(self) -> list[Path]:
        """The local files that hold the tables, which no output may replace."""

    def compute_fingerprint(self) -> str:
        """Hash the mapping and the content of every table."""

    def require_table(self, table: TableSection) -> None:
        """Raise a `PeriopError` if `table` is absent."""


def find_named_columns(table: SourceTable, names: Iterable[str]) -> list[int]:
    """Return the indices of the columns of `table` that match `names`, and of their units."""
    keys = set(map(normalize_header, names))
    unit_headers = {header for key, header in table.find_unit_columns().items() if key in keys}
    return [
        index
        for index, header in enumerate(table.header)
        if header in unit_headers or normalize_header(header) in keys
    ]


def find_filler_rows(arrays: Sequence[Cells], header: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows that are empty in all of `arrays` or that repeat `header`."""
    is_empty, is_header = np.ones((2, len(arrays[0])), bool)
    for cells, name in zip(arrays, header, strict=True):
        is_empty &= match_cells(cells, "")
        is_header &= match_cells(cells, name)
        if not (is_empty.any() or is_header.any()):
            break
    return is_empty | is_header


def make_unreadable_file_error(file_name: str, cause: Exception) -> PeriopError:
    """Create the error for `file_name`, summarizing `cause` without any cell content."""
    if isinstance(cause, PermissionError):
        return PeriopError(
            f"{file_name} cannot be read: permission denied. Check its permissions, and close any "
            "program that has it open."
        )
    # Quoted or bracketed text in a library's message may be the content of a cell.
    summary = re.split(r"""['"`(\[{\n]""", str(cause))[0].strip(" :") or type(cause).__name__
    return PeriopError(
        f"{file_name} cannot be read. It is damaged or incomplete, or it is encrypted ({summary}). "
        "Export or download it again, without a password."
    )


def concatenate_batches(batches: list[list[Cells]], column_count: int) -> list[Cells]:
    """Join `batches` of rows, each a list of `column_count` columns, into whole columns."""
    if len(batches) == 1:
        return batches[0]
    if not batches:
        return [TextCells.from_strings([])] * column_count
    return [concatenate_cells(chunks) for chunks in zip(*batches, strict=True)]


@lru_cache(256)
def pair_unit_columns(header: tuple[str, ...]) -> dict[str, str]:
    """Return the unit columns in `header`, keyed by the normalized name of the value column."""
    matches = {
        column: re.fullmatch(r"(.+?)[-.(]?(?:units?|uom)\)?", normalize_header(column))
        for column in header
    }
    return {match[1]: name for name, match in matches.items() if match}


@lru_cache(256)
def _index_header(header: tuple[str, ...]) -> tuple[dict[str, int], dict[str, list[int]]]:
    """Return the index of each unique name, and the indices of each normalized name."""
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        indices.setdefault(normalize_header(name), []).append(index)
    counts = Counter(header)
    return {name: index for index, name in enumerate(header) if counts[name] == 1}, indices
