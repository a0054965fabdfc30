"""Deterministic single imputation by predictive mean matching."""

from dataclasses import dataclass

import numpy as np

from periop.preprocessing.patient_statistics import has_min_patients
from periop.preprocessing.scaling import Scaler

_RIDGE_PENALTY = 1.0


@dataclass(frozen=True)
class MatchingImputer:
    """Copies a missing value from the training case (the donor) with the nearest predicted value.

    `donor_values` are patient data, so a bundle with this imputer is not saved by default.
    """

    scaler: Scaler
    coefficients: np.ndarray  # column j predicts variable j from the others
    donor_boundaries: tuple[np.ndarray, ...]  # midpoints between adjacent donors' predicted values
    donor_values: tuple[np.ndarray, ...]

    @classmethod
    def fit(cls, matrix: np.ndarray, patient_keys: np.ndarray) -> "MatchingImputer":
        """Fit a ridge regression for each column of `matrix`. `patient_keys` has a key per row."""
        scaler = Scaler.fit(matrix, patient_keys, tame_extremes=True)
        scaled = scaler.transform(matrix).astype(np.float64)
        column_count = matrix.shape[1]
        coefficients = np.zeros((column_count, column_count))
        boundaries, donors = [], []
        for column in range(column_count):
            is_donor = ~np.isnan(matrix[:, column])
            is_donor &= has_min_patients(patient_keys[is_donor])  # or else the column has no donors
            donor_rows, is_predictor = scaled[is_donor], np.arange(column_count) != column
            centred = donor_rows - donor_rows.sum(axis=0) / max(len(donor_rows), 1)
            gram = centred.T @ centred + _RIDGE_PENALTY * np.eye(column_count)
            coefficients[is_predictor, column] = np.linalg.solve(
                gram[np.ix_(is_predictor, is_predictor)], gram[is_predictor, column]
            )
            # Rounding merges donors that differ only by the order of floating-point sums.
            predictions = (donor_rows @ coefficients[:, column]).round(8)
            means, first_indices = np.unique(predictions, return_index=True)
            boundaries.append((means[1:] + means[:-1]) / 2)
            donors.append(matrix[is_donor, column][first_indices])
        return cls(scaler, coefficients, tuple(boundaries), tuple(donors))

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Return a copy of `matrix` with NaNs imputed, except in columns that have no donors."""
        means = self.scaler.transform(matrix).astype(np.float64) @ self.coefficients
        imputed = matrix.copy()
        for column, donors in enumerate(self.donor_values):
            is_missing = np.isnan(matrix[:, column])
            if len(donors):
                nearest = np.searchsorted(self.donor_boundaries[column], means[is_missing, column])
                imputed[is_missing, column] = donors[nearest]
        return imputed
