"""Rows of a long table whose id matches no case, and the cases that they probably belong to."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from periop.harmonization.entity_index import MISMATCHED_ID, NO_ID, UNKNOWN_ID, EntityIndex
from periop.harmonization.plan import LongTablePlan
from periop.harmonization.rejected_rows import make_rejected_rows
from periop.harmonization.rejections import RejectionCause
from periop.harmonization.row_keys import compute_id_match_key
from periop.harmonization.table_counts import TableCounts
from periop.sources.parsing.cells import Cells, factorize_cells, format_cell, take_cells

_MAX_ID_LENGTH = 64


def record_unmatched_rows(
    ids: Cells,
    entity_indices: np.ndarray,
    entity_index: EntityIndex,
    table_plan: LongTablePlan,
    counts: TableCounts,
) -> None:
    """Record the rows whose id matches no entity.

    Args:
        ids: The id cell of each row.
        entity_indices: The result of looking up `ids`; negative if unmatched.
        entity_index: The index in which they were looked up.
        table_plan: Orphan ids are counted only for a table of series that is keyed by case.
        counts: Receives the orphan counts, and a rejected row for each probable entity.
    """

    def reject_rows(probable_entities: np.ndarray, source_ids: list[str] | None) -> None:
        if len(probable_entities):
            rows = make_rejected_rows(
                probable_entities, np.nan, 0, 0, RejectionCause.UNMATCHED_ID, source_ids
            )
            counts.rejected_rows.append(rows)

    def count_ids(sentinel: int) -> dict[str, int]:
        if not len(rows := (entity_indices == sentinel).nonzero()[0]):
            return {}
        indices, cells = factorize_cells(take_cells(ids, rows))
        return dict(zip(map(format_cell, cells), np.bincount(indices).tolist(), strict=True))

    # A row without an id, as under merged cells, probably continues the row above it.
    rows_with_id = (entity_indices != NO_ID).nonzero()[0]
    rows_without_id = (entity_indices == NO_ID).nonzero()[0]
    if len(rows_with_id):
        preceding_entities = np.unique(
            entity_indices[rows_with_id[(rows_with_id.searchsorted(rows_without_id) - 1).clip(0)]]
        )
        reject_rows(preceding_entities[preceding_entities >= 0], None)
    else:
        reject_rows(np.arange(len(entity_index) * bool(len(rows_without_id))), None)
    mismatched_ids = list(count_ids(MISMATCHED_ID))
    reject_rows(
        np.array(
            [entity_index.find_near_match_entity(identifier) for identifier in mismatched_ids]
        ),
        mismatched_ids,
    )
    if table_plan.table.case_id and table_plan.has_series:
        counts.orphan_counts.update(count_ids(UNKNOWN_ID))


def find_mistyped_ids(
    orphan_counts: Mapping[str, int], case_ids: Sequence[str], row_counts: np.ndarray
) -> list[tuple[int, str]]:
    """Return (case index, orphan id) pairs in which the orphan is probably a typo of the case id.

    A table may validly hold the records of cases that are not being scored. An orphan id is thus
    a typo only if it is malformed, or if it has too few rows to be a record and the table holds
    few complete records of other cases.

    Args:
        orphan_counts: The number of rows of each id that no case has.
        case_ids: The id of each case.
        row_counts: The number of rows of each case.
    """
    median_row_count = np.median(row_counts[row_counts > 0]) if row_counts.any() else 0
    min_record_row_count = min(median_row_count / 2, max(median_row_count / 10, 5))
    fragments = {orphan for orphan, count in orphan_counts.items() if count < min_record_row_count}
    is_superset = 2 * len(fragments) <= len(orphan_counts) and len(orphan_counts) > 2
    # An id pattern is valid if a case has it, or if more orphan ids have it than there are cases.
    pattern_counts = Counter(map(_compute_id_pattern, orphan_counts))
    valid_patterns = {
        *map(_compute_id_pattern, case_ids),
        *(pattern for pattern, count in pattern_counts.items() if count > len(case_ids)),
    }
    candidates = [
        orphan
        for orphan in orphan_counts
        if _compute_id_pattern(orphan) not in valid_patterns
        or (orphan in fragments and not is_superset)
    ]
    if len(case_ids) == 1:
        return [
            (0, candidate)
            for candidate in candidates
            if candidate in fragments
            or _list_deletion_variants(candidate) & _list_deletion_variants(case_ids[0])
        ]
    candidates_by_variant: dict[str, list[str]] = {}
    for candidate in candidates:
        for variant in _list_deletion_variants(candidate):
            candidates_by_variant.setdefault(variant, []).append(candidate)
    return sorted(
        {
            (index, candidate)
            for index, case_id in enumerate(case_ids if candidates else ())
            for variant in _list_deletion_variants(case_id)
            for candidate in candidates_by_variant.get(variant, ())
        }
    )


def _compute_id_pattern(identifier: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", identifier))


def _list_deletion_variants(identifier: str) -> set[str]:
    """Return the single-deletion variants, which ids one insertion, edit or move apart share."""
    text = compute_id_match_key(identifier)[:_MAX_ID_LENGTH]
    return {text, *(text[:index] + text[index + 1 :] for index in range(len(text)))}
