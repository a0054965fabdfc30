"""Input validation of doses and volumes, whose entries are summed."""

from collections.abc import Mapping

import numpy as np

from periop.features.resampling import Readings
from periop.inference.refusals import RECORD_INPUT, Refusal
from periop.inference.validation_result import ValidationResult
from periop.schema.variables import Variable

_MIN_DUPLICATES_TO_REFUSE = 3
_MIN_RUNNING_TOTAL_INCREASES = 5  # six entries ascend by chance with probability 1/720


class DoseValidator:
    """Detector of duplicated entries and running totals in the series of kind "amount"."""

    def __init__(self, series: Mapping[str, Variable]) -> None:
        self._series_names, self._variables = list(series), list(series.values())
        self._is_amount = np.array(
            [variable.kind == "amount" for variable in self._variables], bool
        )

    def check_readings(self, readings: Readings, result: ValidationResult) -> None:
        """Add refusals and warnings to `result` for the doses and volumes in `readings`."""
        is_dose = self._is_amount[readings.variable_indices] & (readings.values > 0)
        dose_indices = is_dose.nonzero()[0]
        if len(dose_indices) < 2:
            return
        case_indices = readings.case_indices[dose_indices].astype(np.int64)
        keys = case_indices * len(self._series_names) + readings.variable_indices[dose_indices]
        minutes, values = readings.minutes[dose_indices], readings.values[dose_indices]
        order = np.lexsort((values, minutes, keys))
        keys, minutes, values = keys[order], minutes[order], values[order]
        # Each entry is compared with the previous one of its case and variable.
        is_same_key = keys[1:] == keys[:-1]
        differences, is_later = values[1:] - values[:-1], minutes[1:] > minutes[:-1]
        if (is_duplicate := is_same_key & ~is_later & (differences == 0)).any():
            self._check_duplicates(keys, keys[1:][is_duplicate], result)
        increase_keys = keys[1:][is_same_key & is_later & (differences > 0)]
        if len(increase_keys) >= _MIN_RUNNING_TOTAL_INCREASES:
            decrease_keys = keys[1:][is_same_key & (differences < 0)]
            self._check_running_totals(increase_keys, decrease_keys, result)

    def _check_duplicates(
        self, keys: np.ndarray, duplicate_keys: np.ndarray, result: ValidationResult
    ) -> None:
        """Warn of duplicates, which are summed as in training. Refuse if most doses repeat."""
        series_count = len(self._series_names)
        for key in np.unique(duplicate_keys).tolist():
            row, column = divmod(key, series_count)
            result.add_warning(row, "Repeated doses added", self._series_names[column])
        entry_counts = np.bincount(keys // series_count)
        duplicate_counts = np.bincount(duplicate_keys // series_count, minlength=len(entry_counts))
        unique_counts = entry_counts - duplicate_counts
        is_mostly_duplicated = (duplicate_counts >= _MIN_DUPLICATES_TO_REFUSE) & (
            2 * duplicate_counts > unique_counts
        )
        for row in is_mostly_duplicated.nonzero()[0].tolist():
            message = (
                f"The record has {duplicate_counts[row]} exact copies among its "
                f"{entry_counts[row]} doses and volumes, which would count twice. Remove the copies"
            )
            result.add_refusal(
                row, Refusal("The record repeats its doses", message, (RECORD_INPUT,))
            )

    def _check_running_totals(
        self, increase_keys: np.ndarray, decrease_keys: np.ndarray, result: ValidationResult
    ) -> None:
        keys, counts = np.unique(increase_keys, return_counts=True)
        ascending_keys = set(keys[counts >= _MIN_RUNNING_TOTAL_INCREASES].tolist())
        for key in ascending_keys - set(decrease_keys.tolist()):
            row, column = divmod(key, len(self._series_names))
            summary = f"{self._variables[column].label} seems to be a running total"
            message = f"{summary}, since it only rises. Give the amount added at each entry"
            result.add_refusal(row, Refusal(summary, message, (self._series_names[column],)))
