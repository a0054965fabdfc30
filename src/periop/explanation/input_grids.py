"""The values at which each baseline predictor is evaluated, taken from the training rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.features.extraction import Features
from periop.preprocessing.patient_statistics import average_nearest_patients, has_min_patients
from periop.preprocessing.static_encoder import StaticEncoder
from periop.schema.variables import SIGN_BY_RISK_DIRECTION

_TAIL_PROBABILITY = 0.01  # beyond the first and the last quantile
_MAX_LEVEL_COUNT = 12  # of a categorical predictor: the commonest


@dataclass(frozen=True)
class InputGrid:
    """The values of one baseline predictor in a sweep.

    Attributes:
        name: The variable.
        sign: 1 if a higher value is worse, -1 if a lower one is, and otherwise 0.
        values: Increasing numbers, or the indices of `levels`.
        row_counts: The number of training rows nearest to each value.
        patient_counts: The number of training patients that each value stands for. A value with
            fewer than `MIN_PATIENT_COUNT` may be evaluated, but never shown.
        levels: The levels of a categorical predictor.
    """

    name: str
    sign: int
    values: np.ndarray
    row_counts: np.ndarray
    patient_counts: np.ndarray
    levels: tuple[str, ...] = ()

    @property
    def is_shareable(self) -> np.ndarray:
        """Whether enough patients stand behind each value for it to be shown."""
        return self.patient_counts >= MIN_PATIENT_COUNT

    def find_quantile_index(self, probability: float) -> int:
        """Return the index of the shareable value at the quantile `probability`."""
        cumulative_counts = np.cumsum(self.row_counts * self.is_shareable)
        return int(np.searchsorted(cumulative_counts, probability * cumulative_counts[-1]))

    @property
    def reference_index(self) -> int:
        """The index of the commonest level, of a flag's 0, or of the median."""
        if self.levels:
            return int(self.row_counts.argmax())
        if self.values.tolist() == [0, 1]:
            return int(self.is_shareable.argmax())
        return self.find_quantile_index(0.5)


def build_input_grids(
    encoder: StaticEncoder, features: Features, row_indices: np.ndarray, point_count: int
) -> list[InputGrid]:
    """Build a grid for each baseline predictor that varies among enough patients.

    Args:
        encoder: Gives the predictors that the models read, and their risk directions.
        features: The features of the cohort.
        row_indices: The training rows of `features`.
        point_count: The number of quantiles of a predictor that has more distinct values.
    """
    patient_keys, grids = features.get_patient_keys()[row_indices], []
    for column in encoder.selected_columns:
        values = features.numeric_values[row_indices, column]
        is_observed = ~np.isnan(values)
        values, keys = values[is_observed], patient_keys[is_observed]
        if has_min_patients(keys[values != np.median(values)]):
            sign = SIGN_BY_RISK_DIRECTION.get(encoder.numeric_risk_directions[column], 0)
            name = encoder.numeric_names[column]
            grids.append(_build_numeric_grid(name, sign, values, keys, point_count))
    for name, levels in encoder.levels.items():
        strings = features.string_columns[name].gather(row_indices)
        counts = _count_by_value(strings, patient_keys).filter(
            pl.col("value").is_in([level for level in levels if level is not None])
        )
        counts = counts.sort("rows", descending=True, maintain_order=True).head(_MAX_LEVEL_COUNT)
        if len(counts) > 1:
            rows, patients = counts["rows"].to_numpy(), counts["patients"].to_numpy()
            indices = np.arange(len(counts))
            grids.append(InputGrid(name, 0, indices, rows, patients, tuple(counts["value"])))
    return grids


def _count_by_value(values: np.ndarray | pl.Series, patient_keys: np.ndarray) -> pl.DataFrame:
    """Return each distinct `value` in order, with its numbers of `rows` and of `patients`."""
    table = pl.DataFrame({"value": values, "patient": patient_keys})
    counts = table.group_by("value").agg(rows=pl.len(), patients=pl.col("patient").n_unique())
    return counts.sort("value")


def _build_numeric_grid(
    name: str, sign: int, values: np.ndarray, patient_keys: np.ndarray, point_count: int
) -> InputGrid:
    if len(np.unique(values)) <= point_count:
        levels, rows, patients = (c.to_numpy() for c in _count_by_value(values, patient_keys))
        return InputGrid(name, sign, levels, rows, patients)
    points = _compute_shareable_quantiles(values, patient_keys, point_count)
    nearest_indices = np.searchsorted((points[1:] + points[:-1]) / 2, values)
    counts_by_value = dict(
        zip(points, np.bincount(nearest_indices, minlength=len(points)), strict=True)
    )
    # A direction is checked over the whole range, although the extremes cannot be shown.
    extremes = [values.min(), values.max()] if sign else []
    grid_values = np.union1d(points, np.array(extremes, np.float32))
    row_counts = np.array([counts_by_value.get(value, 0) for value in grid_values])
    patient_counts = np.isin(grid_values, points) * len(np.unique(patient_keys))
    return InputGrid(name, sign, grid_values, row_counts, patient_counts)


def _compute_shareable_quantiles(
    values: np.ndarray, patient_keys: np.ndarray, point_count: int
) -> np.ndarray:
    """Return distinct, rounded quantiles of `values`, each a statistic of several patients.

    They are denser in the tails. If most values are equal, as a rare dose is zero, the result is
    that value and the quantiles of the others.
    """
    probabilities = 0.5 - (0.5 - _TAIL_PROBABILITY) * np.cos(np.linspace(0, np.pi, point_count))
    median = float(np.median(values))
    is_spread = values != median
    if is_spread.mean() >= 0.5:
        is_spread[:] = True
    spread_values, spread_keys = values[is_spread], patient_keys[is_spread]
    points = [
        average_nearest_patients(quantile, spread_values, spread_keys)
        for quantile in np.quantile(spread_values, probabilities)
    ]
    points.append(average_nearest_patients(median, values, patient_keys))
    # Three significant digits, or more where the spread is small beside the values, as for pH.
    magnitude = np.floor(np.log10(np.ptp(points) or 1))
    decimals = int(2 - magnitude) if (values % 1).any() else min(0, int(2 - magnitude))
    return np.unique(np.round(points, decimals).astype(np.float32))
