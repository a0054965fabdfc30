"""Median imputation and standardisation of the columns of a matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from periop.preprocessing.patient_statistics import average_nearest_patients, has_min_patients

TAIL_START_SD = 4.0
_TAIL_WEIGHT = 0.1
_SKEWNESS_THRESHOLD = 1.5
# Standardising would give the rarest categories the largest values. This fixed weight gives an
# SD of about 1 at a prevalence of one half.
_INDICATOR_WEIGHT = 1.75
# The root mean square of the non-zero values of a zero-inflated column, after scaling.
_NONZERO_RMS = 1.5
_MAX_FIT_ROW_COUNT = 50_000

_ColumnStatistics = tuple[float, float, float, float]


@dataclass(frozen=True)
class Scaler:
    """Imputes medians and standardizes. A column in which too few patients varied is always zero.

    A scaled value beyond `limit` becomes `limit + tail_weight × log(1 + excess)`. With a positive
    `tail_weight` the order of all values is kept, so trees can split anywhere in the tail, while
    one extreme value still cannot dominate a regression or a network. Zero clips at `limit`.
    """

    median: np.ndarray
    log_unit: np.ndarray  # a skewed column becomes log(1 + x / log_unit); 0 for the others
    mean: np.ndarray
    weight: np.ndarray  # 1 / SD, or less for an indicator or a zero-inflated column
    limit: float | None
    tail_weight: float

    @classmethod
    def fit(cls, matrix: np.ndarray, patient_keys: np.ndarray, *, tame_extremes: bool) -> "Scaler":
        """Fit the statistics of each column.

        Args:
            matrix: Rows × columns; NaN where missing.
            patient_keys: The patient of each row.
            tame_extremes: Whether to log-transform skewed columns, limit the weight of sparse
                columns and compress the tails.
        """
        stride = -(-len(matrix) // _MAX_FIT_ROW_COUNT)
        statistics = np.zeros((4, matrix.shape[1]), np.float32)
        for column, values in enumerate(np.ascontiguousarray(matrix[::stride].T)):
            column_statistics = _fit_column(values, patient_keys[::stride], tame_extremes)
            if column_statistics is None and stride > 1:  # the sample can miss a rare dose
                column_statistics = _fit_column(matrix[:, column], patient_keys, tame_extremes)
            statistics[:, column] = column_statistics or 0
        median, log_unit, mean, weight = statistics
        limit = TAIL_START_SD if tame_extremes else None
        return cls(median, log_unit, mean, weight, limit, _TAIL_WEIGHT)

    def select_columns(self, column_indices: np.ndarray) -> "Scaler":
        """Return the scaler of the columns that `column_indices`, or a boolean mask, selects."""
        arrays = self.median, self.log_unit, self.mean, self.weight
        median, log_unit, mean, weight = (array[column_indices] for array in arrays)
        return Scaler(median, log_unit, mean, weight, self.limit, self.tail_weight)

    @cached_property
    def _skewed_columns(self) -> np.ndarray:
        return np.flatnonzero(self.log_unit)

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Return an imputed and scaled copy of `matrix`."""
        if not matrix.size:  # as for the summaries of a model without series
            return matrix.copy()
        scaled, skewed = np.where(np.isnan(matrix), self.median, matrix), self._skewed_columns
        scaled[:, skewed] = np.log1p(np.maximum(scaled[:, skewed], 0) / self.log_unit[skewed])
        scaled -= self.mean
        scaled *= self.weight
        if self.limit and len(tail := scaled[is_tail := np.abs(scaled) > self.limit]):
            excess = np.log1p(np.abs(tail) - self.limit)
            scaled[is_tail] = np.copysign(self.limit + self.tail_weight * excess, tail)
        return scaled


def _fit_column(
    column: np.ndarray, patient_keys: np.ndarray, tame_extremes: bool
) -> _ColumnStatistics | None:
    """Return the median, log unit, mean and weight; None if too few patients vary."""
    is_observed = ~np.isnan(column)
    values, patient_keys = column[is_observed].astype(np.float64), patient_keys[is_observed]
    if len(values) == 0:
        return None
    median = np.median(values)
    if not has_min_patients(patient_keys[values != median]):
        return None
    if not tame_extremes:
        return median, 0, values.mean(), 1 / values.std()
    median = average_nearest_patients(median, values, patient_keys)
    is_nonzero = values != 0
    if (values[is_nonzero] == 1).all():
        return median, 0, values.mean(), _INDICATOR_WEIGHT
    log_unit = 0.0
    if values.min() >= 0 and _compute_skewness(values) > _SKEWNESS_THRESHOLD:
        positive, keys = values[is_nonzero], patient_keys[is_nonzero]
        log_unit = average_nearest_patients(np.median(positive), positive, keys) / 4
        values = np.log1p(values / log_unit)
    scale = values.std()
    if median == 0:  # zero inflation shrinks the SD, which would inflate the non-zero values
        scale = max(scale, np.sqrt(np.square(values[is_nonzero]).mean()) / _NONZERO_RMS)
    return median, log_unit, values.mean(), 1 / scale


def _compute_skewness(values: np.ndarray) -> float:
    deviation = values - values.mean()
    squares = deviation * deviation
    return squares @ deviation / len(values) / squares.mean() ** 1.5
