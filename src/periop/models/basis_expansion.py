"""The tanh basis expansion of the generalized additive models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

MatrixT = TypeVar("MatrixT", bound=Any)  # NumPy's or PyTorch's


@dataclass(frozen=True)
class TanhBasis:
    """A tanh basis function at each of `centres_sd`, in SDs of a standardised column."""

    centres_sd: tuple[float, ...]
    width_sd: float
    height: float


DEFAULT_BASIS = TanhBasis(centres_sd=(-1.4, 0.0, 1.4), width_sd=0.7, height=0.7)


def evaluate_tanh_basis(
    tabular: MatrixT,
    tanh: Callable[[MatrixT], MatrixT],
    basis: TanhBasis,
    time_column: int | None = None,
) -> list[MatrixT]:
    """Evaluate each basis function on every column. Each is zero at the training mean.

    Args:
        tabular: Cases × standardized columns, as a NumPy array or a PyTorch tensor.
        tanh: `np.tanh` or `torch.tanh`, to match `tabular`.
        basis: The centres, width and height of the functions.
        time_column: The column of the elapsed time, if effects vary with it.

    Returns:
        One matrix of the shape of `tabular` for each basis function. With `time_column`, each
        follows again, multiplied by that column.
    """
    scaled, centres = tabular / basis.width_sd, [c / basis.width_sd for c in basis.centres_sd]
    blocks = [basis.height * (tanh(scaled - centre) + math.tanh(centre)) for centre in centres]
    if time_column is None:
        return blocks
    return [*blocks, *(block * tabular[:, time_column, None] for block in blocks)]
