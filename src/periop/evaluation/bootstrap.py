"""The patient-clustered bootstrap, computed from counts.

A resample is the number of times that each patient is drawn. No case is copied: a statistic
assigns the cases to cells and is computed from the cell counts. Its *replicates* are an array
whose last axis holds the point estimate and then the value in each resample. All models use the
same resamples, so subtracting replicates gives a paired difference.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from periop.core.jit import njit
from periop.core.privacy import MIN_PATIENT_COUNT

TAIL_PROBABILITY = 0.025
BLOCK_BYTES = 64 << 20
MAX_CACHE_BYTES = 512 << 20
_TILE_WIDTH = 8  # resamples drawn together, so that their counts stay in cache and move as one word


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence interval, with NaN where not estimable."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True)
class BootstrapWeights:
    """The number of draws of each patient, in blocks with a column for each resample."""

    patient_count: int
    resample_count: int
    block_width: int
    make_block: Callable[[int], np.ndarray]  # takes the index of the block's first resample
    max_cache_bytes: int  # blocks beyond this limit are recomputed on each use
    _block_cache: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_seed(
        cls, patient_count: int, case_count: int, resample_count: int, seed: int
    ) -> "BootstrapWeights":
        """Define `resample_count` resamples of `patient_count` patients, drawn lazily from `seed`.

        `case_count` sets the block width, which keeps a block at about BLOCK_BYTES.
        """
        block_width = int(
            np.clip(BLOCK_BYTES // case_count // _TILE_WIDTH * _TILE_WIDTH, _TILE_WIDTH, 256)
        )

        def draw_block(start_index: int) -> np.ndarray:
            return _draw_weights(
                patient_count,
                min(block_width, resample_count - start_index),
                np.random.SFC64([seed, start_index]),
            )

        return cls(patient_count, resample_count, block_width, draw_block, MAX_CACHE_BYTES)

    def select_patients(self, patient_indices: np.ndarray) -> "BootstrapWeights":
        """Restrict the resamples to `patient_indices`, copied since scattered reads are slow."""

        def gather_block(start_index: int) -> np.ndarray:
            return self._get_block(start_index).take(patient_indices, axis=0)

        return BootstrapWeights(
            len(patient_indices),
            self.resample_count,
            self.block_width,
            gather_block,
            self.max_cache_bytes // 4,
        )

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield a column of unit weights for the point estimate, then the blocks of resamples."""
        yield np.ones((self.patient_count, 1), np.uint8)
        yield from map(self._get_block, range(0, self.resample_count, self.block_width))

    def _get_block(self, start_index: int) -> np.ndarray:
        if start_index in self._block_cache:
            return self._block_cache[start_index]
        block = self.make_block(start_index)
        stop_index = min(start_index + self.block_width, self.resample_count)
        if stop_index * self.patient_count <= self.max_cache_bytes:
            self._block_cache[start_index] = block
        return block


@dataclass(frozen=True)
class BootstrapSample:
    """The outcome of each case, and the row of its patient in the bootstrap weights."""

    is_event: np.ndarray
    patient_indices: np.ndarray
    weights: BootstrapWeights

    @classmethod
    def from_outcomes(
        cls, y_true: np.ndarray, patient_keys: np.ndarray, resample_count: int, seed: int
    ) -> "BootstrapSample":
        """Build a sample whose resamples draw whole patients.

        Args:
            y_true: Outcome of each case, 1 for an event.
            patient_keys: A sortable key for the patient of each case.
            resample_count: Number of resamples; 0 gives point estimates only.
            seed: Seed of the resamples.
        """
        unique_keys, patient_indices = np.unique(patient_keys, return_inverse=True)
        return cls(
            y_true == 1,
            patient_indices,
            BootstrapWeights.from_seed(
                len(unique_keys), len(patient_indices), resample_count, seed
            ),
        )

    def __len__(self) -> int:
        return len(self.is_event)

    def select_cases(self, selection: np.ndarray) -> "BootstrapSample":
        """Return the cases in `selection` (a mask or indices), with the same resamples."""
        selected_patients, patient_indices = np.unique(
            self.patient_indices[selection], return_inverse=True
        )
        return BootstrapSample(
            self.is_event[selection],
            patient_indices,
            self.weights.select_patients(selected_patients),
        )

    @property
    def count_columns(self) -> dict[str, int]:
        """The `cases` and `deaths` columns of a result row."""
        return {"cases": len(self), "deaths": int(self.is_event.sum())}

    def find_reportable_maximum(self, values: np.ndarray) -> float:
        """Return the highest of `values` that MIN_PATIENT_COUNT patients reach, or else -inf."""
        patient_maxima = np.full(self.weights.patient_count + MIN_PATIENT_COUNT, -np.inf)
        np.maximum.at(patient_maxima, self.patient_indices, values)
        return float(np.partition(patient_maxima, -MIN_PATIENT_COUNT)[-MIN_PATIENT_COUNT])

    def count_patients(self, case_mask: np.ndarray) -> int:
        """Count the distinct patients among the cases that `case_mask` marks."""
        return int(np.count_nonzero(np.bincount(self.patient_indices[case_mask])))

    def has_min_class_size(self, min_patient_count: int) -> bool:
        """Return whether `min_patient_count` patients have an event, and as many a non-event."""
        return (
            min(self.count_patients(self.is_event), self.count_patients(~self.is_event))
            >= min_patient_count
        )

    def bootstrap_statistic(
        self,
        cell_indices: np.ndarray,
        cell_count: int,
        statistic: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Compute the replicates of a statistic of cell counts.

        Args:
            cell_indices: The cell of each case.
            cell_count: Number of cells, including empty ones.
            statistic: Maps counts of shape (cells, samples) to shape (..., samples).
        """
        cell_indices = cell_indices.astype(np.int64, copy=False)
        blocks = self.weights.iterate_blocks()
        return np.hstack(
            [
                statistic(_count_cells(block, self.patient_indices, cell_indices, cell_count))
                for block in blocks
            ]
        )

    def bootstrap_sum(self, values: np.ndarray) -> np.ndarray:
        """Compute the replicates of the sum of `values`, which has an element for each case."""
        values = values.astype(np.float64, copy=False)
        return np.hstack(
            [
                _compute_weighted_sums(block, self.patient_indices, values)
                for block in self.weights.iterate_blocks()
            ]
        )

    @cached_property
    def case_counts(self) -> np.ndarray:
        """Replicates of the number of cases."""
        return self.bootstrap_sum(np.ones(len(self)))

    @cached_property
    def event_counts(self) -> np.ndarray:
        """Replicates of the number of events."""
        return self.bootstrap_sum(self.is_event)


class GroupCounts:
    """Replicates of each group's non-events (`counts[group, 0]`) and events (`[group, 1]`)."""

    def __init__(
        self, sample: BootstrapSample, group_indices: np.ndarray, group_count: int
    ) -> None:
        self._sample, self._cell_indices = sample, 2 * group_indices + sample.is_event
        self._cell_counts = sample.bootstrap_statistic(
            self._cell_indices, 2 * group_count, lambda counts: counts.astype(np.float64)
        )
        self.counts = self._cell_counts.reshape(group_count, 2, -1)

    def estimate_proportion(
        self, numerator_cells: Sequence[int], denominator_cells: Sequence[int]
    ) -> Estimate:
        """Estimate the count of `numerator_cells` as a proportion of that of `denominator_cells`.

        The index of a cell is 2 × group + is_event.
        """
        proportions = divide_or_nan(
            self._cell_counts[list(numerator_cells)].sum(0),
            self._cell_counts[list(denominator_cells)].sum(0),
        )
        if proportions[0] not in (0, 1):
            return compute_percentile_interval(proportions)
        # The bootstrap interval would have zero width, so use the exact binomial bound.
        bound = TAIL_PROBABILITY ** (
            1 / self._sample.count_patients(np.isin(self._cell_indices, denominator_cells))
        )
        return Estimate(1.0, bound, 1.0) if proportions[0] else Estimate(0.0, 0.0, 1 - bound)

    def estimate_event_rate(self, group_index: int) -> Estimate:
        """Estimate the proportion of events in group `group_index`."""
        return self.estimate_proportion(
            [2 * group_index + 1], [2 * group_index, 2 * group_index + 1]
        )


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide `numerator` by `denominator`, with NaN where `denominator` is zero."""
    with np.errstate(over="ignore"):
        return numerator / np.where(denominator == 0, np.nan, denominator)


def compute_percentile_interval(replicates: np.ndarray) -> Estimate:
    """Compute the percentile interval of `replicates`, widened to contain the point estimate.

    The limits are NaN if all resamples are equal, or if more than TAIL_PROBABILITY of them are
    undefined.
    """
    value, resampled = float(replicates[0]), _select_valid_replicates(replicates)
    if not len(resampled):
        return Estimate(value)
    low, high = np.quantile(resampled, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    return Estimate(value, min(low, value), max(high, value))


def compute_difference_interval(difference: np.ndarray) -> Estimate:
    """Compute the percentile interval of the replicates `difference`, with order statistics.

    It excludes zero exactly when `compute_p_value` is below 0.05. The limits are NaN with fewer
    than 40 resamples, which cannot give such a P value.
    """
    value, resampled = float(difference[0]), np.sort(_select_valid_replicates(difference))
    rank = len(resampled) // round(1 / TAIL_PROBABILITY)
    if not rank:
        return Estimate(value)
    return Estimate(value, min(resampled[rank - 1], value), max(resampled[-rank], value))


def compute_p_value(difference: np.ndarray) -> float:
    """Compute the two-sided P value of the replicates `difference`.

    It counts the resamples that are zero or have the opposite sign to the point estimate.
    """
    if not difference.any():
        return 1.0
    resampled = _select_valid_replicates(difference)
    if not len(resampled):
        return np.nan
    opposite_count = np.sum(resampled * np.sign(difference[0]) <= 0)
    return min(1.0, 2 * (opposite_count + 1) / (len(resampled) + 1))


def _select_valid_replicates(replicates: np.ndarray) -> np.ndarray:
    """Return the finite resampled values, or an empty array if they support no interval."""
    resampled = replicates[1:][np.isfinite(replicates[1:])]
    min_valid_count = (1 - TAIL_PROBABILITY) * (len(replicates) - 1)
    is_estimable = np.isfinite(replicates[0]) and len(resampled) >= min_valid_count
    return resampled if is_estimable and np.ptp(resampled) > 1e-12 else resampled[:0]


def _draw_weights(
    patient_count: int, resample_count: int, generator: np.random.BitGenerator
) -> np.ndarray:
    tiles = np.empty((-(-resample_count // _TILE_WIDTH), patient_count), np.uint64)
    for tile in tiles:
        bits = generator.random_raw(patient_count * _TILE_WIDTH // 2).view(np.uint32)
        tile[:] = _count_draws(bits.reshape(_TILE_WIDTH, -1)).view(np.uint64)[:, 0]
    return np.ascontiguousarray(tiles.T.copy().view(np.uint8)[:, :resample_count])


@njit(cache=True)
def _count_draws(random_bits: np.ndarray) -> np.ndarray:
    """Scale each row of 32-bit integers to patient indices, and count them as one resample."""
    resample_count, patient_count = random_bits.shape
    counts = np.zeros((patient_count, resample_count), np.uint8)
    for resample in range(resample_count):
        for bits in random_bits[resample]:
            counts[(np.uint64(bits) * np.uint64(patient_count)) >> np.uint64(32), resample] += 1
    return counts


@njit(cache=True)
def _count_cells(
    weights: np.ndarray, patient_indices: np.ndarray, cell_indices: np.ndarray, cell_count: int
) -> np.ndarray:
    counts = np.zeros((cell_count, weights.shape[1]), np.int32)
    for case in range(len(cell_indices)):
        cell, row = cell_indices[case], patient_indices[case]
        for resample in range(weights.shape[1]):
            counts[cell, resample] += weights[row, resample]
    return counts


@njit(cache=True)
def _compute_weighted_sums(
    weights: np.ndarray, patient_indices: np.ndarray, values: np.ndarray
) -> np.ndarray:
    totals = np.zeros(weights.shape[1])
    for case in range(len(values)):
        value, row = values[case], patient_indices[case]
        if value != 0:
            for resample in range(weights.shape[1]):
                totals[resample] += value * weights[row, resample]
    return totals
