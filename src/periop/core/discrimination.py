"""AUROC and average precision, fast enough to call in a training loop or a bootstrap."""

from typing import NamedTuple

import numpy as np

from periop.core.jit import njit


class CumulativeCounts(NamedTuple):
    """Distinct scores in descending order, with the events and non-events at or above each."""

    thresholds: np.ndarray
    event_counts: np.ndarray
    non_event_counts: np.ndarray


def compute_cumulative_counts(y_true: np.ndarray, y_score: np.ndarray) -> CumulativeCounts:
    """Count the events (`y_true` of 1) and non-events at or above each distinct `y_score`."""
    is_event, y_score = _validate_inputs(y_true, y_score)
    thresholds, case_counts = np.unique(y_score, return_counts=True)
    event_indices = np.searchsorted(thresholds, y_score[is_event])
    event_counts = np.bincount(event_indices, minlength=len(thresholds))
    return CumulativeCounts(
        thresholds[::-1], event_counts[::-1].cumsum(), (case_counts - event_counts)[::-1].cumsum()
    )


def compute_auroc(y_true: np.ndarray, y_score: np.ndarray) -> float:
    """Compute the probability that an event has a higher `y_score` than a non-event.

    A tie counts as one half. The result is NaN unless `y_true` contains both classes.
    """
    cell_indices, cell_count = assign_rank_cells(*_validate_inputs(y_true, y_score))
    cell_counts = np.bincount(cell_indices, minlength=cell_count).astype(np.int32)
    return float(compute_curve_areas(cell_counts.reshape(-1, 1))[0, 0])


def compute_average_precision(y_true: np.ndarray, y_score: np.ndarray) -> float:
    """Compute the mean precision at the `y_score` of each event, without interpolation.

    The result is NaN if `y_true` contains no events.
    """
    # `compute_curve_areas` sums sequentially, so its result differs from NumPy's pairwise sum in
    # the last bits. Hyperparameter selection compares these values, so it could change a model.
    _, event_counts, non_event_counts = compute_cumulative_counts(y_true, y_score)
    if not event_counts.any():
        return np.nan
    terms = np.diff(event_counts, prepend=0) * event_counts / (event_counts + non_event_counts)
    return float(np.sum(terms) / event_counts[-1])


def assign_rank_cells(is_event: np.ndarray, y_score: np.ndarray) -> tuple[np.ndarray, int]:
    """Group the cases into cells whose counts determine the AUROC and the average precision.

    Each distinct score of an event, in descending order, has three cells: the non-events between
    it and the previous one, the non-events tied with it, and its events. A last cell holds the
    non-events below every event.

    Args:
        is_event: Boolean outcome of each case.
        y_score: Score of each case, without NaN. A higher score predicts an event.

    Returns:
        The cell index of each case, and the number of cells.
    """
    levels = np.unique(-y_score[is_event])
    level_indices = np.searchsorted(levels, -y_score)
    is_tied = np.append(levels, np.nan)[level_indices] == -y_score
    return 3 * level_indices + is_tied + is_event, 3 * len(levels) + 1


@njit(cache=True, error_model="numpy")
def compute_curve_areas(cell_counts: np.ndarray) -> np.ndarray:
    """Compute the AUROC and the average precision of each weighted sample.

    Args:
        cell_counts: Total case weights, with a row for each cell of `assign_rank_cells` and a
            column for each sample.

    Returns:
        AUROC in row 0 and average precision in row 1, with NaN where undefined.
    """
    sample_count = cell_counts.shape[1]
    events, non_events = np.zeros(sample_count), np.zeros(sample_count)
    discordant_pairs, precision_sums = np.zeros(sample_count), np.zeros(sample_count)
    for row in range(0, len(cell_counts) - 1, 3):
        for column in range(sample_count):
            tied_count, event_count = cell_counts[row + 1, column], cell_counts[row + 2, column]
            non_events[column] += cell_counts[row, column] + tied_count
            events[column] += event_count
            discordant_pairs[column] += event_count * (non_events[column] - 0.5 * tied_count)
            positive_count = max(events[column] + non_events[column], 1)
            precision_sums[column] += event_count * events[column] / positive_count
    # The pair counts are exact in floating point, so the AUROC is rounded only once.
    pair_counts = events * (non_events + cell_counts[-1])
    return np.vstack(((pair_counts - discordant_pairs) / pair_counts, precision_sums / events))


def _validate_inputs(y_true: np.ndarray, y_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the event mask and the scores as float64."""
    y_score = np.asarray(y_score, dtype=np.float64)
    if np.isnan(y_score).any():
        raise ValueError("y_score contains NaN")
    return np.asarray(y_true) == 1, y_score
