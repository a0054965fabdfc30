"""Tables given as plain dictionaries, such as decoded JSON: rows, a single row, or columns."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from periop.core.errors import PeriopError
from periop.schema.spellings import normalize_header
from periop.sources.base import ReadOptions, SourceTable, pair_unit_columns
from periop.sources.memory import TableInput, open_table_input
from periop.sources.parsing.cells import MAX_EXACT_INTEGER, Cells, TextCells, convert_objects

Row = Mapping[str, Any]
TableArgument = TableInput | Sequence[Row] | Row
_FLOAT_TYPES = {int, float, type(None)}
_MIN_KEY_SIMILARITY = 0.85  # exports have many unrelated columns with a common suffix


class RowTable(SourceTable):
    """A sequence of `rows`, each a dictionary. A key that a row lacks is a blank cell.

    Args:
        name: The name of the input in error messages.
        rows: The rows, whose keys together form the header.
        decimal: The decimal mark of text cells, if a site mapping states it.
        header: The columns of a table without rows.
    """

    has_reliable_header = True  # a key is never a misplaced data row

    def __init__(
        self,
        name: str,
        rows: Sequence[Row],
        decimal: str | None = None,
        header: tuple[str, ...] = (),
    ) -> None:
        self.name, self.input_name, self.rows = f"The table '{name}'", name, rows
        self._decimal = decimal
        self.header = tuple(dict.fromkeys(chain.from_iterable(rows))) or header
        self._cells_by_index: dict[int, Cells] = {}
        if not all(issubclass(key_type, str) for key_type in set(map(type, self.header))):
            raise PeriopError(f"{self.name} has a key that is not a string. Use column names.")

    @cached_property
    def has_uniform_keys(self) -> bool:
        """Whether every row has every key."""
        return sum(map(len, self.rows)) == len(self.header) * len(self.rows)

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` as one batch."""
        if len(self.rows) == 1:
            yield list(map(self._single_row_cells.__getitem__, indices))
        elif self.rows:
            yield [self._get_cells(index) for index in indices]

    def flag_rows_with_key(self, key: str | None) -> np.ndarray:
        """Return a mask of the rows that have `key`, even with a null value."""
        return np.array([key in row for row in self.rows], bool)

    def require_one_spelling(self) -> None:
        """Raise `PeriopError` if two keys name the same column, or the unit of the same column."""
        keys_by_column: defaultdict[str, list[str]] = defaultdict(list)
        for key in self.header:
            unit_of = next(iter(pair_unit_columns((key,))), None)
            keys_by_column[f"{unit_of} unit" if unit_of else normalize_header(key)].append(key)
        for keys in keys_by_column.values():
            if len(keys) > 1:
                raise PeriopError(
                    f"{self.name} has the keys '{keys[0]:.40}' and '{keys[1]:.40}' for one "
                    "column. Use one spelling in every row."
                )

    def reject_misspelt_keys(self, names: Collection[str], other_names: Iterable[str]) -> None:
        """Raise `PeriopError` if a row lacks one of `names`, but has a similar key.

        A key among `names` or `other_names` is never taken for a misspelling.
        """
        names_by_key = {normalize_header(name): name for name in names}
        keys = {normalize_header(key): key for key in self.header}
        unknown_keys = keys.keys() - {*names_by_key, *map(normalize_header, other_names)}
        for normalized_name, name in names_by_key.items() if unknown_keys else ():
            if normalized_name in keys and self.has_uniform_keys:
                continue
            for match in get_close_matches(normalized_name, unknown_keys, 3, _MIN_KEY_SIMILARITY):
                self._reject_misspelt_key(keys[match], keys.get(normalized_name, name))

    def _reject_misspelt_key(self, key: str, expected_key: str) -> None:
        for index, row in enumerate(self.rows):
            if expected_key not in row and row.get(key) is not None:
                raise PeriopError(
                    f"{self.input_name}[{index}] has the unknown key '{key:.40}', and no "
                    f"'{expected_key}'. Correct the key, or add '{expected_key}' with a null value."
                )

    @cached_property
    def _single_row_cells(self) -> list[Cells]:
        """The columns of the only row. Its numbers are converted in one call, which is faster."""
        values = list(self.rows[0].values())
        other_cells = {
            index: _convert_values([value], self._decimal)
            for index, value in enumerate(values)
            if type(value) not in _FLOAT_TYPES or (value and abs(value) >= MAX_EXACT_INTEGER)
        }
        for index in other_cells:
            values[index] = None
        numbers = np.array(values, np.float64)[:, None]
        return list(map(other_cells.get, range(len(values)), numbers))

    def _get_cells(self, index: int) -> Cells:
        if index not in self._cells_by_index:
            key = self.header[index]
            values = [row.get(key) for row in self.rows]
            self._cells_by_index[index] = _convert_values(values, self._decimal)
        return self._cells_by_index[index]


def _convert_values(values: list[Any], decimal: str | None) -> Cells:
    """Return `convert_objects(values, decimal)`, without its tests of each cell if types agree."""
    types = set(map(type, values))
    if types == {str}:
        indices_by_text = {text: index for index, text in enumerate(dict.fromkeys(values))}
        cells = TextCells.from_strings([text.strip() for text in indices_by_text])
        if len(cells) == len(values):
            return cells
        return cells.take(np.fromiter(map(indices_by_text.get, values), np.int64, len(values)))
    if types <= _FLOAT_TYPES and (
        int not in types or max(map(abs, filter(None, values)), default=0) < MAX_EXACT_INTEGER
    ):
        return np.array(values, np.float64)
    return convert_objects(values, decimal)


def is_column(value: Any) -> bool:
    """Return whether `value`, in a dictionary, is a column of cells and not one cell."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def convert_to_rows(name: str, table: Sequence[Row] | Row) -> Sequence[Row]:
    """Return the rows of `table`, the input called `name`.

    `table` is a sequence of rows, one row, or a dictionary of equal-length columns in which a
    scalar applies to every row.
    """
    if not isinstance(table, Mapping):
        if not all(issubclass(row_type, Mapping) for row_type in set(map(type, table))):
            raise PeriopError(f"Each item of the list '{name}' must be a dictionary.")
        return table
    for key, value in table.items():
        if isinstance(value, Mapping):
            raise PeriopError(
                f"In '{name}', '{key!s:.40}' is a dictionary. Give a value or a list of values, "
                'as to_dict("list") does.'
            )
    lengths = {key: len(value) for key, value in table.items() if is_column(value)}
    if len(set(lengths.values())) > 1:
        shortest, longest = (select(lengths, key=lengths.__getitem__) for select in (min, max))
        raise PeriopError(
            f"In '{name}', '{shortest}' has {lengths[shortest]} values and '{longest}' has "
            f"{lengths[longest]}. Give every column the same length."
        )
    row_count = max(lengths.values(), default=1)
    columns = [value if key in lengths else [value] * row_count for key, value in table.items()]
    return [dict(zip(table, cells, strict=True)) for cells in zip(*columns, strict=True)]


def open_table_argument(
    name: str, table: TableArgument, expected_names: Collection[str], options: ReadOptions
) -> SourceTable:
    """Open dictionaries as a `RowTable`, and any other `table` with `open_table_input`.

    `name`, `expected_names` and `options` are as for that function.
    """
    if isinstance(table, TableInput):
        return open_table_input(name, table, expected_names, options)
    if isinstance(table, Mapping | list | tuple):
        return RowTable(name, convert_to_rows(name, table), options.decimal)
    raise PeriopError(
        f"'{name}' must be a pandas frame, a dictionary, a list of dictionaries or a file, not "
        f"{type(table).__name__}."
    )
