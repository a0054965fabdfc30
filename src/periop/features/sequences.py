"""Sequences of unequal length, stored as one flat array and offsets."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RaggedSequences:
    """Resampled series. Case `i` has the bins `offsets[i]:offsets[i + 1]`, always at least one."""

    values: np.ndarray  # bins × variables, filled; NaN for a variable that the case never had
    observed: np.ndarray  # bins × variables; True where the bin contains a reading
    minutes: np.ndarray  # the start of each bin, from the start of surgery
    offsets: np.ndarray

    def take_rows(self, row_indices: np.ndarray) -> "RaggedSequences":
        """Return the sequences of the cases at `row_indices`."""
        bins, offsets = select_bin_indices(self.offsets, row_indices)
        return RaggedSequences(self.values[bins], self.observed[bins], self.minutes[bins], offsets)


@dataclass(frozen=True)
class SequencePrefixes:
    """Rows that share sequences: each reads the first `bin_counts` bins of its sequence.

    The rows are sorted by sequence, then by `bin_counts`, and every sequence has one at least.
    """

    sequence_indices: np.ndarray
    bin_counts: np.ndarray


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the cumulative sum of `lengths` with a leading zero."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def select_bin_indices(
    offsets: np.ndarray, row_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the bins of the cases `row_indices`, and those cases' new `offsets`."""
    return concatenate_ranges(offsets[row_indices], offsets[row_indices + 1] - offsets[row_indices])


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in the ranges of `starts` and `lengths`, and each range's offset."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets
