"""Encoding of each time bin for sequence models."""

from dataclasses import dataclass

import numpy as np

from periop.core.time_units import MINUTES_PER_DAY
from periop.features.predictors import ELAPSED_TIME_VARIABLE, Predictors
from periop.features.sequences import RaggedSequences
from periop.preprocessing.patient_statistics import has_min_patients
from periop.preprocessing.scaling import Scaler


@dataclass(frozen=True)
class TimeStepEncoder:
    """Converts each bin to scaled values, one-hot categories, missing masks and elapsed time."""

    column_variables: tuple[str, ...]  # the source variable of each output column
    numeric_columns: np.ndarray  # the indices of the numeric series
    one_hot_source_columns: np.ndarray  # for each one-hot column, its series,
    one_hot_codes: np.ndarray  # its category code,
    is_mode: np.ndarray  # and whether it is imputed for a case that lacks the series
    scaler: Scaler
    mask_mean: np.ndarray
    time_unit_minutes: float  # the unit of the elapsed-time column

    @classmethod
    def fit(
        cls,
        sequences: RaggedSequences,
        patient_keys: np.ndarray,
        predictors: Predictors,
        tame_extremes: bool,
    ) -> "TimeStepEncoder":
        """Fit the scaler, the category modes and the mask means.

        Args:
            sequences: The resampled series of the training cases.
            patient_keys: The patient of each case.
            predictors: Its `all_series` describes the columns of `sequences`.
            tame_extremes: Passed to `Scaler.fit`.
        """
        bin_keys = patient_keys.repeat(np.diff(sequences.offsets))
        names, variables = list(predictors.all_series), list(predictors.all_series.values())
        numeric_columns = np.flatnonzero([variable.is_numeric for variable in variables])
        one_hot = []
        for column, variable in enumerate(variables):
            if not variable.is_numeric:
                is_observed = sequences.observed[:, column]
                codes = sequences.values[is_observed, column].astype(int)
                mode = int(np.bincount(codes, minlength=1).argmax())
                if not has_min_patients(bin_keys[is_observed][codes == mode]):
                    mode = len(variable.categories)
                levels = range(len(variable.categories) + 1)  # the last is the missing category
                one_hot += [(column, level, level == mode) for level in levels]
        source_columns, one_hot_codes, is_mode = np.array(one_hot, int).reshape(-1, 3).T
        is_ever_observed = np.logical_or.reduceat(sequences.observed, sequences.offsets[:-1])
        observed_fraction = sequences.observed.mean(axis=0, dtype=np.float64).astype(np.float32)
        observed_fraction *= [has_min_patients(patient_keys[rows]) for rows in is_ever_observed.T]
        return cls(
            (
                *(names[column] for column in (*numeric_columns, *source_columns)),
                *names,
                ELAPSED_TIME_VARIABLE,
            ),
            numeric_columns,
            source_columns,
            one_hot_codes,
            is_mode.astype(bool),
            Scaler.fit(sequences.values[:, numeric_columns], bin_keys, tame_extremes=tame_extremes),
            1 - observed_fraction,
            MINUTES_PER_DAY,
        )

    def transform(self, sequences: RaggedSequences) -> np.ndarray:
        """Return `sequences` as a float32 matrix, bins × `column_variables`."""
        codes = sequences.values[:, self.one_hot_source_columns]
        blocks = [
            self.scaler.transform(sequences.values[:, self.numeric_columns]),
            np.where(np.isnan(codes), self.is_mode, codes == self.one_hot_codes),
            # The paper's mask is 0 where observed. Centring makes zero the training mean here too.
            ~sequences.observed - self.mask_mean,
            sequences.minutes[:, None] / self.time_unit_minutes,
        ]
        return np.concatenate(blocks, axis=1, dtype=np.float32)
