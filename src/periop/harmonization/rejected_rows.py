"""Rejected rows of long tables, and their join to the affected cases."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from periop.harmonization import kernels
from periop.harmonization.array_tuples import broadcast_fields
from periop.harmonization.plan import LongTablePlan
from periop.harmonization.rejections import RejectionCause, Rejections, make_rejections
from periop.harmonization.time_windows import TimeWindows

# These concern no single variable. Their `binding_index` only selects the time window.
_CASE_LEVEL_CAUSES = (
    RejectionCause.UNKNOWN_ITEM,
    RejectionCause.AMBIGUOUS_CODE,
    RejectionCause.UNMATCHED_ID,
)
_FIELD_DTYPES: tuple[DTypeLike, ...] = (np.int32, np.float64, np.float64, np.int16, np.int8, object)


class RejectedRows(NamedTuple):
    """Unusable rows. The first four fields are as in `EventBatch`; an unknown `time` is NaN."""

    entity_index: np.ndarray
    time: np.ndarray
    span: np.ndarray
    binding_index: np.ndarray
    cause: np.ndarray
    text: np.ndarray


def make_rejected_rows(entity_indices: np.ndarray, *fields: ArrayLike | None) -> RejectedRows:
    """Build a read-only rejected row for each of `entity_indices`.

    `fields` are the other fields of `RejectedRows`, in order: each a scalar or one value per row.
    """
    all_fields = entity_indices, *fields
    return RejectedRows(*broadcast_fields(all_fields, _FIELD_DTYPES, len(entity_indices)))


def join_rejected_rows_to_cases(
    rejected_rows: RejectedRows, table_plan: LongTablePlan, windows: TimeWindows
) -> Rejections:
    """Pair each of `rejected_rows` with the cases whose `windows` contain it.

    A row with no time is paired with every case of its entity. `table_plan` gives variable names.
    """
    rows, cases, minutes, _ = windows.select_rows(rejected_rows)
    is_untimed = np.isnan(rejected_rows.time) & (
        windows.binding_windows[rejected_rows.binding_index] >= 0
    )
    untimed_rows, entity_index = is_untimed.nonzero()[0], windows.entity_index
    pair_rows, untimed_cases = kernels.expand_rows(
        rejected_rows.entity_index[untimed_rows].astype(np.int64),
        entity_index.offsets,
        entity_index.case_indices,
    )
    rows = np.concatenate([rows, untimed_rows[pair_rows]])
    causes = rejected_rows.cause[rows]
    targets = np.array(table_plan.binding_table.targets, object)[rejected_rows.binding_index[rows]]
    return make_rejections(
        np.concatenate([cases, untimed_cases]),
        causes,
        np.where(np.isin(causes, _CASE_LEVEL_CAUSES), "", targets),
        rejected_rows.text[rows],
        minute=np.concatenate([minutes, np.full(len(pair_rows), np.nan)]),
    )
