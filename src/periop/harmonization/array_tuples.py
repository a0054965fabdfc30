"""Helpers for named tuples whose fields are equal-length arrays, such as `Rejections`."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

ArrayTuple = TypeVar("ArrayTuple", bound=tuple[np.ndarray, ...])


def broadcast_fields(
    fields: Sequence[ArrayLike | None], dtypes: Sequence[DTypeLike], row_count: int
) -> list[np.ndarray]:
    """Cast `fields`, scalars or arrays, to `dtypes`, as read-only views of length `row_count`."""
    return [
        np.broadcast_to(np.asarray(field, dtype), row_count)
        for field, dtype in zip(fields, dtypes, strict=True)
    ]


def concatenate_fields(chunks: Sequence[ArrayTuple]) -> ArrayTuple:
    """Concatenate one or more `chunks` of one type, field by field, into new arrays."""
    return type(chunks[0])(*map(np.concatenate, zip(*chunks, strict=True)))
