"""Uncertainty of the AUROC and the average precision, by bootstrap and DeLong's method."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from periop.core.discrimination import assign_rank_cells, compute_curve_areas
from periop.evaluation.bootstrap import TAIL_PROBABILITY, BootstrapSample, Estimate

MIN_PATIENTS_FOR_DELONG = 5  # patients of each outcome; the test relies on a normal approximation


class RankStatistics:
    """The ranking of the cases by one score, reduced to the cells of `assign_rank_cells`."""

    def __init__(self, sample: BootstrapSample, score: np.ndarray) -> None:
        self._sample = sample
        self._cell_indices, self._cell_count = assign_rank_cells(sample.is_event, score)

    def compute_replicates(self) -> dict[str, np.ndarray]:
        """Compute the replicates of "auroc" and "auprc"."""
        areas = self._sample.bootstrap_statistic(
            self._cell_indices, self._cell_count, compute_curve_areas
        )
        return {"auroc": areas[0], "auprc": areas[1]}

    def compute_placements(self) -> np.ndarray:
        """Compute, for each case, the fraction of the other class that it ranks correctly with."""
        counts = np.bincount(self._cell_indices, minlength=self._cell_count)
        above, tied, events = counts[:-1].reshape(-1, 3).T
        non_event_total = max(counts.sum() - events.sum(), 1)
        event_total = max(events.sum(), 1)
        by_level = [
            (events.cumsum() - events) / event_total,
            (events.cumsum() - events / 2) / event_total,
            1 - ((above + tied).cumsum() - tied / 2) / non_event_total,
        ]
        return np.append(np.column_stack(by_level), 1.0)[self._cell_indices]


class DeLongResult(NamedTuple):
    """A difference between two AUROCs, with its two-sided P value."""

    estimate: Estimate
    p_value: float


def compute_delong_variance(sample: BootstrapSample, placements: np.ndarray) -> float:
    """Compute the variance of an AUROC for cases clustered by patient (Obuchowski 1997).

    `placements` has a value for each case of `sample`. The difference between two scores'
    placements gives the variance of the difference between their AUROCs.
    """
    deviation = placements - placements[sample.is_event].mean()
    components, patient_counts = [], []
    for mask in (sample.is_event, ~sample.is_event):
        by_patient = np.bincount(
            sample.patient_indices[mask], deviation[mask], sample.weights.patient_count
        )
        components.append(by_patient / mask.sum())
        patient_counts.append(sample.count_patients(mask))
    patient_counts.append(sample.weights.patient_count)
    products = [
        components[0] @ components[0],
        components[1] @ components[1],
        2 * components[0] @ components[1],
    ]
    return float(
        sum(
            product * count / (count - 1)
            for product, count in zip(products, patient_counts, strict=True)
        )
    )


def run_delong_test(sample: BootstrapSample, placement_differences: np.ndarray) -> DeLongResult:
    """Compare two AUROCs, given their `placement_differences` on the cases of `sample`."""
    if not sample.has_min_class_size(1):
        return DeLongResult(Estimate(), np.nan)
    value = float(placement_differences[sample.is_event].mean())
    if not placement_differences.any():
        return DeLongResult(Estimate(value), 1.0)
    variance = (
        compute_delong_variance(sample, placement_differences)
        if sample.has_min_class_size(MIN_PATIENTS_FOR_DELONG)
        else 0
    )
    if variance < 1e-24:
        return DeLongResult(Estimate(value), np.nan)
    standard_error = np.sqrt(variance)
    margin = -ndtri(TAIL_PROBABILITY) * standard_error
    return DeLongResult(
        Estimate(value, value - margin, value + margin), 2 * ndtr(-abs(value) / standard_error)
    )
