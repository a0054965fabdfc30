"""Pairwise squared Euclidean distances in bounded memory."""

from collections.abc import Iterator

import numpy as np

_CHUNK_CELL_COUNT = 2**22


def iterate_squared_distances(
    query_matrix: np.ndarray, reference_matrix: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield float64 squared distances from row chunks of `query_matrix` to `reference_matrix`."""
    reference_matrix = reference_matrix.astype(np.float64)
    norms = np.einsum("ij,ij->i", reference_matrix, reference_matrix)
    chunk_size = max(1, _CHUNK_CELL_COUNT // len(reference_matrix))
    for start in range(0, max(len(query_matrix), 1), chunk_size):
        chunk = query_matrix[start : start + chunk_size].astype(np.float64)
        yield np.einsum("ij,ij->i", chunk, chunk)[:, None] - 2 * chunk @ reference_matrix.T + norms
