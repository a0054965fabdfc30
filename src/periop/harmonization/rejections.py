"""Per-case records of the supplied values that could not be used.

A study treats them as missing. Scoring returns a reason instead of a risk for their cases.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from periop.harmonization.array_tuples import broadcast_fields, concatenate_fields
from periop.harmonization.columns import ColumnArrays, count_rows, make_missing_column


class RejectionCause(IntEnum):
    """The reason that a value was rejected or annotated."""

    UNREADABLE = auto()
    UNKNOWN_UNIT = auto()
    OUT_OF_RANGE = auto()
    MISSING_WEIGHT = auto()  # its conversion needs the patient's weight
    MISSING_TIME = auto()
    END_BEFORE_START = auto()
    CONFLICT = auto()  # another row at the same time has another value
    CONTRADICTION = auto()  # `value` differs from the derived value, which `text` states
    INCOMPLETE = auto()  # a missing score, whose inputs give the points that `text` states
    UNKNOWN_ITEM = auto()
    AMBIGUOUS_CODE = auto()
    UNMATCHED_ID = auto()  # rows whose id, `text`, is probably a mistake for this case's
    TIME_UNIT_MISMATCH = auto()  # the record runs to minute `value`, about 60 times the duration
    MIXED_UNITS = auto()  # some rows of the item `text` state no unit, and others several
    MISSING_DOSE_TABLE = auto()  # no table has the doses that `text` lists
    AMBIGUOUS_PATIENT_ID = auto()
    # The last two annotate a value without rejecting it.
    EXPLICIT_UNIT = auto()  # it states its unit, so an atypical value implies no unit error
    ASA_EMERGENCY_SUFFIX = auto()  # an ASA class with the suffix E


class CellAnnotations(NamedTuple):
    """The cells of an array that were rejected, or that had a unit or suffix with their number."""

    index: np.ndarray  # type: ignore[assignment]
    cause: np.ndarray
    text: np.ndarray
    value: np.ndarray  # in the canonical unit; NaN if the cell was rejected
    weight_power: np.ndarray

    def take_rows(self, row_indices: np.ndarray) -> "CellAnnotations":
        """Return the annotations at `row_indices`, which may be a boolean mask."""
        return CellAnnotations(*(array[row_indices] for array in self))


def concatenate_annotations(*chunks: CellAnnotations | None) -> CellAnnotations | None:
    """Concatenate the `chunks` that are not None; return None if there are none."""
    non_null_chunks = [chunk for chunk in chunks if chunk is not None]
    if len(non_null_chunks) <= 1:
        return non_null_chunks[0] if non_null_chunks else None
    return concatenate_fields(non_null_chunks)


class Rejections(NamedTuple):
    """Rejected values as equal-length arrays. `case` is a row index in the case table."""

    case: np.ndarray
    cause: np.ndarray
    variable: np.ndarray  # its name; "@start" for a time; "" if it concerns the whole case
    text: np.ndarray  # as written, or None
    value: np.ndarray
    minute: np.ndarray  # from the start of surgery; NaN if it has no time

    def take_rows(self, row_indices: np.ndarray) -> "Rejections":
        """Return the rejections at `row_indices`, which may be a boolean mask."""
        return Rejections(*(array[row_indices] for array in self))


_FIELD_DTYPES = (np.int64, np.int8, object, object, np.float64, np.float64)
EMPTY_REJECTIONS = Rejections(*(np.empty(0, dtype) for dtype in _FIELD_DTYPES))


def make_rejections(
    case_indices: np.ndarray,
    cause: ArrayLike,
    variable: ArrayLike = "",
    text: ArrayLike | None = None,
    value: ArrayLike = np.nan,
    minute: ArrayLike = np.nan,
) -> Rejections:
    """Build a read-only rejection for each of `case_indices`.

    `cause`, `variable`, `text`, `value` and `minute` are each a scalar or one value per rejection.
    """
    fields = case_indices, cause, variable, text, value, minute
    return Rejections(*broadcast_fields(fields, _FIELD_DTYPES, len(case_indices)))


def concatenate_rejections(chunks: list[Rejections]) -> Rejections:
    """Concatenate `chunks`, which may be empty."""
    return concatenate_fields(chunks) if chunks else EMPTY_REJECTIONS


def annotate_cases(
    cases: ColumnArrays,
    variable_name: str,
    row_indices: np.ndarray,
    cause: ArrayLike,
    text: ArrayLike | None = None,
) -> None:
    """Store `cause` and `text` for `variable_name` at `row_indices` of `cases`, in place.

    They are stored as the columns `@cause:<name>` and `@text:<name>`, so they survive reordering.
    """
    if len(row_indices):
        row_count = count_rows(cases)
        causes = cases.setdefault(f"@cause:{variable_name}", make_missing_column(row_count))
        texts = cases.setdefault(
            f"@text:{variable_name}", make_missing_column(row_count, is_numeric=False)
        )
        causes[row_indices], texts[row_indices] = cause, text


def collect_case_rejections(cases: ColumnArrays) -> list[Rejections]:
    """Return the rejections that `annotate_cases` stored in `cases`, one chunk per variable."""
    chunks = []
    for key in cases:
        if key.startswith("@cause:"):
            name, rows = key.removeprefix("@cause:"), (cases[key] > 0).nonzero()[0]
            chunks.append(
                make_rejections(rows, cases[key][rows], name, cases[f"@text:{name}"][rows])
            )
    return chunks
