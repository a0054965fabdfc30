"""Landmarks: the minutes of an operation at which a `during_surgery` model predicts.

Series are resampled causally for such a model, so the sequence at a grid minute is a prefix of the
whole operation's. All landmarks of a case therefore share one sequence, and cost linear time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from periop.features.constants import FeatureConstants
from periop.features.extraction import Features, Progress
from periop.features.sequences import SequencePrefixes, concatenate_ranges
from periop.features.summaries import compute_summaries

_MAX_AUTO_LANDMARKS_PER_CASE = 4
_AUTO_LANDMARK_BUDGET = 100_000  # bounds memory, since each landmark is a row of a tabular model
_ROWS_PER_CHUNK = 5000


@dataclass(frozen=True)
class Landmarks:
    """Prefixes of cases' sequences, by case and time. Each case's last is its whole sequence."""

    prefixes: SequencePrefixes
    progress: Progress

    @property
    def case_indices(self) -> np.ndarray:
        """The case of each landmark."""
        return self.prefixes.sequence_indices


def sample_landmarks(
    features: Features, row_indices: np.ndarray, per_case: int | str, seed: list[int]
) -> Landmarks:
    """Sample grid minutes at which each case was under way, and add its end.

    Minutes are drawn from one distribution for all cases, and kept if the case was still under
    way. Drawing within each case's duration would overrepresent short operations at early minutes.

    Args:
        features: The features of finished operations, from `prediction_time=during_surgery`.
        row_indices: The cases to sample, in the order of the result. No other is read.
        per_case: The mean number of landmarks before the end, or "auto".
        seed: The seed of the draw.
    """
    assert features.sequences is not None
    lengths = np.diff(features.sequences.offsets)[row_indices]
    mean_count = (
        float(np.clip(_AUTO_LANDMARK_BUDGET / len(lengths), 1, _MAX_AUTO_LANDMARKS_PER_CASE))
        if isinstance(per_case, str)
        else per_case
    )
    # The fraction of cases that are under way after each number of bins.
    under_way = 1 - np.bincount(lengths).cumsum()[1:-1] / len(lengths)
    # The square root gives the late minutes, which few cases reach, more than their share.
    density = np.sqrt(under_way)
    expected_counts = np.r_[0, density.cumsum()] * mean_count / max(density @ under_way, 1e-9)
    # Systematic sampling, which spreads each case's landmarks over time.
    offsets = np.random.default_rng(seed).random(len(lengths))
    draws = offsets[:, None] + np.arange(int(expected_counts[-1]) + 1)
    bin_counts = np.column_stack([np.searchsorted(expected_counts, draws, "right"), lengths])
    is_kept = (bin_counts < lengths[:, None]) & (np.diff(bin_counts, prepend=0) != 0)
    is_kept[:, -1] = True
    prefixes = SequencePrefixes(is_kept.nonzero()[0], bin_counts[is_kept])
    return _build_landmarks(features, row_indices, prefixes)


def list_grid_landmarks(features: Features, row_indices: np.ndarray) -> Landmarks:
    """Return each grid minute after 0, and the cutoff, of the `row_indices` of `features`."""
    assert features.sequences is not None
    lengths = np.diff(features.sequences.offsets)[row_indices]
    point_counts = np.maximum(lengths - 1, 1)
    bin_counts, _ = concatenate_ranges(lengths - point_counts + 1, point_counts)
    prefixes = SequencePrefixes(np.arange(len(lengths)).repeat(point_counts), bin_counts)
    return _build_landmarks(features, row_indices, prefixes)


def iterate_landmark_features(
    features: Features, row_indices: np.ndarray, landmarks: Landmarks, constants: FeatureConstants
) -> Iterator[tuple[np.ndarray, Features]]:
    """Yield the result of `expand_features` in chunks of whole cases.

    Args:
        features: The features of the cases at their cutoffs.
        row_indices: The rows of `features` to which `landmarks.case_indices` refers.
        landmarks: The rows to build.
        constants: The constants with which `features` were built.

    Yields:
        For each row of the chunk, its case's index in `features`; and the rows' features.
    """
    case_indices = landmarks.case_indices
    for start, end in pairwise([*np.unique(case_indices[::_ROWS_PER_CHUNK]), len(row_indices)]):
        rows = np.arange(*np.searchsorted(case_indices, [start, end]))
        prefixes = SequencePrefixes(case_indices[rows] - start, landmarks.prefixes.bin_counts[rows])
        chunk = Landmarks(prefixes, landmarks.progress.take_rows(rows))
        cases = features.take_rows(row_indices[start:end])
        yield row_indices[case_indices[rows]], expand_features(cases, chunk, constants)


def iterate_trajectories(
    features: Features, row_indices: np.ndarray, constants: FeatureConstants
) -> Iterator[tuple[np.ndarray, Features]]:
    """Apply `iterate_landmark_features` to the whole grid of the `row_indices` of `features`.

    `constants` are those with which `features` were built.
    """
    landmarks = list_grid_landmarks(features, row_indices)
    return iterate_landmark_features(features, row_indices, landmarks, constants)


def expand_features(
    features: Features, landmarks: Landmarks, constants: FeatureConstants
) -> Features:
    """Return one row for each of `landmarks`, as `build_features` would at its minute.

    `features` has the cases that `landmarks` refers to, and was built with `constants`.
    """
    assert features.sequences is not None
    without_series = replace(features, sequences=None, summaries=features.summaries[:, :0])
    return replace(
        without_series.take_rows(landmarks.case_indices),
        sequences=features.sequences,
        summaries=compute_summaries(
            features.sequences, constants, extended=True, prefixes=landmarks.prefixes
        ),
        progress=landmarks.progress,
        prefixes=landmarks.prefixes,
    )


def _build_landmarks(
    features: Features, row_indices: np.ndarray, prefixes: SequencePrefixes
) -> Landmarks:
    assert features.sequences is not None
    assert features.progress is not None
    rows, offsets = row_indices[prefixes.sequence_indices], features.sequences.offsets
    end_offsets = offsets[rows] + prefixes.bin_counts
    is_finished = features.progress.is_finished[rows] & (end_offsets == offsets[rows + 1])
    return Landmarks(prefixes, Progress(features.sequences.minutes[end_offsets - 1], is_finished))
