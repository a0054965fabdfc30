"""The rows of a joined table, indexed by their normalized key."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.row_keys import compute_id_match_key, compute_where_mask, normalize_id
from periop.schema.sections import JoinTable
from periop.sources.base import SourceTable, find_filler_rows
from periop.sources.cell_types import merge_chunks
from periop.sources.parsing.cells import Cells, TextCells, factorize_cells

JoinKey = tuple[str, ...]
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?")


class JoinRows:
    """The rows of a joined table that pass its `where`.

    Args:
        section: The table's entry under `joins`.
        sources: Its files, which are streamed.
        names: The columns to retain.
        decimal: The site's decimal mark.
        selected_keys: The keys whose rows to retain; by default, all.

    Attributes:
        columns: By name, the rows' cells, then `fill` for an unmatched key, then an empty cell.
        row_counts: The number of rows with each retained key.
        keyless_count: The number of rows that lack a part of their key.
    """

    def __init__(
        self,
        section: JoinTable,
        sources: Sequence[SourceTable],
        names: Sequence[str],
        decimal: str | None,
        selected_keys: Collection[JoinKey | None] | None = None,
    ) -> None:
        keys, chunks = list[JoinKey](), {name: list[Cells]() for name in names}
        self.keyless_count, self._other_keys = 0, set[JoinKey]()
        for source in sources:
            column_names = list(dict.fromkeys([*section.column_names, *names]))
            headers = [source.header[source.find_column(name)] for name in column_names]
            for batch in source.read_batches(column_names):
                batch_keys = combine_keys(
                    normalize_keys(batch[name], f"{source.name}, column '{name}'")
                    for name in section.on.values()
                )
                is_selected = compute_where_mask(batch, section.where)
                is_selected &= ~find_filler_rows(list(batch.values()), headers)
                rows = []
                for row in is_selected.nonzero()[0].tolist():
                    if (key := batch_keys[row]) is None:
                        self.keyless_count += 1
                    elif selected_keys is None or key in selected_keys:
                        rows.append(row)
                        keys.append(key)
                    else:
                        self._other_keys.add(key)
                for name in names:
                    chunks[name].append(batch[name].take(np.array(rows, np.int64)))
        find_column = sources[0].find_column
        fill_values = {find_column(name): value for name, value in section.fill.items()}
        self.columns = {
            name: merge_chunks(
                [*cells, TextCells.from_strings([fill_values.get(find_column(name), ""), ""])],
                decimal,
            )
            for name, cells in chunks.items()
        }
        self.row_counts, self.row_count = Counter(keys), len(keys)
        self._indices: dict[JoinKey | None, int] = {key: row for row, key in enumerate(keys)}
        ambiguous_keys = [key for key, count in self.row_counts.items() if count > 1]
        self._indices |= dict.fromkeys([None, *ambiguous_keys], len(keys) + 1)

    def find_row_indices(self, keys: Iterable[JoinKey | None]) -> np.ndarray:
        """Return the index in `columns` of each of `keys`; at least `row_count` if unmatched."""
        return np.array([self._indices.get(key, self.row_count) for key in keys], np.int64)

    def count_near_matches(self, keys: Iterable[JoinKey | None]) -> int:
        """Count the unmatched `keys` that match a row without leading zeros and letter case."""
        if not (unmatched_keys := [key for key in keys if key and key not in self._indices]):
            return 0
        match_keys = set(map(_compute_match_key, self._other_keys))
        return sum(_compute_match_key(key) in match_keys for key in unmatched_keys)


def normalize_keys(
    cells: Cells, location: str, placeholder_ids: Collection[str] = ()
) -> np.ndarray:
    """Return `cells` as `read_ids` does, with one spelling for each ISO 8601 date or time."""
    indices, values = factorize_cells(cells)
    keys = [normalize_id(value, placeholder_ids, location) for value in values]
    for index, key in enumerate(keys):
        if key and _ISO_DATE_PATTERN.fullmatch(key):
            with suppress(ValueError):
                keys[index] = datetime.fromisoformat(key).isoformat()
    return np.array(keys, object)[indices]


def combine_keys(columns: Iterable[np.ndarray]) -> list[JoinKey | None]:
    """Return the key of each row of `columns`; None if any part of it is missing."""
    keys = zip(*(column.tolist() for column in columns), strict=True)
    return [None if None in key else key for key in keys]


def make_absent_table_error(key_path: str, section: JoinTable) -> PeriopError:
    """Create the error for the absent table of `section`, at `key_path` in the mapping."""
    return PeriopError(
        f"{key_path}: there is no table '{section.source_name}'. Supply it, or correct "
        f"`{'dataset' if section.dataset else 'file'}` in the site mapping."
    )


def _compute_match_key(key: JoinKey) -> JoinKey:
    return tuple(map(compute_id_match_key, key))
