"""Id lookup that links the rows of long tables to entities (cases or patients)."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.row_keys import compute_id_match_key, normalize_id
from periop.sources.parsing.cells import Cells, factorize_cells

# Sentinel entity indices. A mismatched id differs from a known one in leading zeros or letter case.
NO_ID, UNKNOWN_ID, MISMATCHED_ID = -1, -2, -3


class EntityIndex:
    """The distinct `ids` of a case table, numbered in order of first occurrence.

    Args:
        ids: The case id or the patient id of each case.
        patient_ids: The patient id of each case.
        placeholder_ids: Site-specific ids to treat as missing, in lowercase.
    """

    def __init__(
        self, ids: np.ndarray, patient_ids: np.ndarray, placeholder_ids: Collection[str] = ()
    ) -> None:
        self._placeholder_ids, self._patient_ids = placeholder_ids, patient_ids
        self._indices_by_id: dict[str, int] = {}
        entity_indices = [
            self._indices_by_id.setdefault(identifier, len(self._indices_by_id))
            for identifier in ids.tolist()
        ]
        self.entity_by_case = np.array(entity_indices, np.int64)
        # Entity `i` has the cases `case_indices[offsets[i]:offsets[i + 1]]`.
        self.case_indices = self.entity_by_case.argsort(kind="stable")
        self.offsets = np.zeros(len(self._indices_by_id) + 1, np.int64)
        self.offsets[1:] = np.bincount(self.entity_by_case).cumsum()

    def __len__(self) -> int:
        return len(self._indices_by_id)

    @property
    def ids(self) -> list[str]:
        """The distinct ids, in index order."""
        return list(self._indices_by_id)

    def get_patient_ids(self, entity_indices: np.ndarray) -> np.ndarray:
        """Return the patient id of each of `entity_indices`."""
        return self._patient_ids[self.case_indices[self.offsets[entity_indices]]]

    def find_near_match_entity(self, identifier: str) -> int:
        """Return the entity index for an `identifier` that resolved to `MISMATCHED_ID`."""
        return self._indices_by_match_key[
            compute_id_match_key(normalize_id(identifier, (), "") or "")
        ]

    def find_entity_indices(
        self, cells: Cells | None, row_count: int, location: str
    ) -> tuple[np.ndarray, bool]:
        """Return each row's entity index or negative sentinel, and whether any is negative.

        Args:
            cells: The id column. If None, all rows belong to the only entity.
            row_count: The number of rows, used if `cells` is None.
            location: The file and column, for error messages.
        """
        if cells is None:
            if len(self._indices_by_id) > 1:
                raise PeriopError(
                    f"{location} is absent, and there are several operations. Keep one, or give "
                    "both tables that column."
                )
            return np.zeros(row_count, np.int32), False
        indices, values = factorize_cells(cells)
        entity_indices = [
            self._indices_by_id[text]
            if (text := str(value)) in self._indices_by_id and value is not None
            else self._find_entity_index(value, location)
            for value in values
        ]
        return np.array(entity_indices, np.int32)[indices], min(entity_indices) < 0

    def count_unmatched_rows(self, entity_indices: np.ndarray) -> dict[str, int]:
        """Count each negative sentinel in `entity_indices`, by the name of its check."""
        sentinels = {
            "rows_without_id": NO_ID,
            "orphan_rows": UNKNOWN_ID,
            "mismatched_ids": MISMATCHED_ID,
        }
        return {
            check: int(np.count_nonzero(entity_indices == sentinel))
            for check, sentinel in sentinels.items()
        }

    def _find_entity_index(self, cell: object, location: str) -> int:
        identifier = normalize_id(cell, self._placeholder_ids, location)
        if identifier is None:
            return NO_ID
        if identifier in self._indices_by_id:
            return self._indices_by_id[identifier]
        return (
            MISMATCHED_ID
            if compute_id_match_key(identifier) in self._indices_by_match_key
            else UNKNOWN_ID
        )

    @cached_property
    def _indices_by_match_key(self) -> dict[str, int]:
        return {
            compute_id_match_key(identifier): index
            for identifier, index in self._indices_by_id.items()
        }
