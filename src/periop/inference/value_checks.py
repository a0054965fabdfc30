"""Input validation of supplied values: rejected, out of range or in a suspect unit."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import compress

import numpy as np

from periop.bundle.manifest import Manifest
from periop.features.extraction import Features, mask_features
from periop.features.resampling import Readings
from periop.harmonization.plan import DURATION_COLUMN
from periop.harmonization.rejections import RejectionCause, Rejections
from periop.harmonization.values import MIN_VALUE_COUNT_FOR_UNIT_CHECK
from periop.inference.case_batch import CaseBatch
from periop.inference.dose_checks import DoseValidator
from periop.inference.ingestion_plans import get_validated_variables
from periop.inference.refusals import UNIT_MISMATCH_SUFFIX, Refusal, RefusalFormatter
from periop.inference.unit_mismatch import UnitMismatchDetector
from periop.inference.validation_result import ValidationResult
from periop.schema.variables import Variable

_READINGS_PER_CHUNK = 1_000_000
_SKIPPED_READINGS_WARNING = "Unusable readings skipped"
# By kind, the fraction of a series' readings that may be skipped. A skipped dose changes the total.
_MAX_REJECTED_FRACTION_BY_KIND = {"amount": 0.0, "rate": 0.05, "flag": 0.05}
_DEFAULT_MAX_REJECTED_FRACTION = 0.5
_MAX_NO_SIGNAL_READINGS = 3  # zeros from a monitor that was not connected
_RANGE_MARGIN_FRACTION = 0.2

CaseVariableKey = tuple[int, str]  # a case index and a variable name


class ValueValidator:
    """Validator of the values that each case supplies."""

    def __init__(self, manifest: Manifest, formatter: RefusalFormatter) -> None:
        self._manifest, self._formatter = manifest, formatter
        predictors, profiles = manifest.predictors, manifest.inputs
        self._variables = get_validated_variables(manifest)
        self._column_names = [*predictors.numeric_variables, *predictors.series]
        self._first_series_index = len(predictors.numeric_variables)
        self._dose_validator = DoseValidator(predictors.series)
        self._unit_detectors = {
            name: UnitMismatchDetector(name, predictors.variables[name], profiles[name])
            for name in self._column_names
            if name in profiles
        }
        self._importance_ranks = {name: rank for rank, name in enumerate(profiles)}
        # The stored range excludes a few extreme training cases, except in format 1.
        margin = _RANGE_MARGIN_FRACTION if manifest.input_rules else 0
        # Per column: the ends of the training range, then of the range where no unit is suspect.
        self._limits = np.full((4, len(self._column_names)), np.nan, np.float32)
        for column, name in enumerate(self._column_names):
            if detector := self._unit_detectors.get(name):
                low, high = profiles[name].low, profiles[name].high
                if low is None or high is None:
                    low, high = detector.accepted_range
                accepted_range = (
                    min(detector.accepted_range[0], low - margin * abs(low)),
                    max(detector.accepted_range[1], high + margin * abs(high)),
                )
                # A monitor's training range includes artefacts, so it cannot confirm a unit.
                if _is_monitor_signal(predictors.variables[name]):
                    accepted_range = detector.accepted_range
                self._limits[:, column] = (low, high, *accepted_range)
        self._inner_limits = np.fmax(*self._limits[::2]), np.fmin(*self._limits[1::2])

    def check_cases(
        self,
        case_batch: CaseBatch,
        features: Features,
        cutoff_minutes: np.ndarray,
        is_in_progress: np.ndarray,
        result: ValidationResult,
    ) -> None:
        """Check rejected values, ranges, units and doses.

        Args:
            case_batch: The harmonized inputs and their rejections.
            features: The features of `case_batch`, from the data up to `cutoff_minutes`.
            cutoff_minutes: Per case, the prediction time. Later entries are not checked.
            is_in_progress: Per case, whether surgery has not ended at that time.
            result: Receives the refusals and warnings.
        """
        readings, rejections = case_batch.readings, case_batch.rejections
        if readings is not None:
            cutoffs = cutoff_minutes.astype(np.float32)
            is_before_cutoff = readings.minutes <= cutoffs[readings.case_indices]
            if not is_before_cutoff.all():
                readings = Readings(*(array[is_before_cutoff] for array in vars(readings).values()))
        explicit_unit_counts: Counter[CaseVariableKey] = Counter()
        if len(rejections.case):
            rejections = self._filter_rejections(rejections, cutoff_minutes, is_in_progress)
            has_unit = rejections.cause == RejectionCause.EXPLICIT_UNIT
            case_indices, names = rejections.case[has_unit], rejections.variable[has_unit]
            explicit_unit_counts.update(zip(case_indices.tolist(), names, strict=True))
            errors = rejections.take_rows(rejections.cause < RejectionCause.EXPLICIT_UNIT)
            self._check_rejections(errors, features, readings, result)
        if self._manifest.has_intraoperative_inputs:
            for row in ((case_batch.duration_minutes == 0) & ~is_in_progress).nonzero()[0].tolist():
                message = "Duration of surgery is 0 min. Accepted: its length in minutes, above 0"
                refusal = Refusal("Duration of surgery is impossible", message)
                result.add_refusal(row, refusal, DURATION_COLUMN)
        if DURATION_COLUMN in self._column_names and is_in_progress.any():
            # The elapsed time is not a supplied value, so its range is not checked.
            features = mask_features(
                features, {DURATION_COLUMN}, self._manifest.predictors, is_in_progress
            )
        confirmed_units = case_batch.confirmed_units
        self._check_ranges(features, readings, explicit_unit_counts, confirmed_units, result)
        if len(features) >= MIN_VALUE_COUNT_FOR_UNIT_CHECK:
            self._check_column_units(features, explicit_unit_counts, confirmed_units, result)
        if readings is not None:
            self._dose_validator.check_readings(readings, result)

    def _filter_rejections(
        self, rejections: Rejections, cutoff_minutes: np.ndarray, is_in_progress: np.ndarray
    ) -> Rejections:
        """Keep the rejections of validated variables that were recorded by `cutoff_minutes`."""
        ignored_names = set() if self._manifest.has_intraoperative_inputs else {"@end"}
        # Internal columns ("@...") and case-level rejections (an empty name) are kept.
        ignored_names |= {
            name
            for name in set(rejections.variable)
            if name[:1] not in "@" and name not in self._variables
        }
        total_names = {
            name
            for name, variable in self._variables.items()
            if variable.known == "during" and not variable.series
        }
        total_names -= {DURATION_COLUMN}
        name_status_pairs = zip(
            rejections.variable, is_in_progress[rejections.case].tolist(), strict=True
        )
        is_ignored = np.array(
            [
                name in ignored_names or (is_unfinished and name in total_names)
                for name, is_unfinished in name_status_pairs
            ]
        )
        is_after_cutoff = rejections.minute > cutoff_minutes[rejections.case]
        return rejections.take_rows(~is_ignored & ~is_after_cutoff)

    def _check_rejections(
        self,
        rejections: Rejections,
        features: Features,
        readings: Readings | None,
        result: ValidationResult,
    ) -> None:
        """Warn of rejected values that count as artefacts, and refuse the case for any other."""
        # Sort so that the earliest rejection of each input is quoted, whatever the row order.
        rejections = rejections.take_rows(
            np.lexsort((rejections.value, rejections.minute, rejections.case))
        )
        keys = list(zip(rejections.case.tolist(), rejections.variable, strict=True))
        rejected_counts, zero_counts = Counter(keys), Counter(compress(keys, rejections.value == 0))
        first_indices = {key: index for index, key in reversed(list(enumerate(keys)))}
        series = self._manifest.predictors.series
        valid_counts = self._count_readings(
            readings, [key for key in rejected_counts if key[1] in series]
        )
        for key in sorted(
            rejected_counts, key=lambda key: (self._importance_ranks.get(key[1], -1), key[1])
        ):
            row, name = key
            rejected_count, index = rejected_counts[key], first_indices[key]
            total_count = rejected_count + valid_counts[key]
            if name in series:
                is_artefact = is_artefact_count(
                    series[name], rejected_count, zero_counts[key], total_count
                )
            elif name in self._unit_detectors and self._variables[name].group == "ward":
                # A ward observation may be skipped if an earlier valid one replaces it.
                earlier_value = features.numeric_values[row, self._column_names.index(name)]
                is_artefact = not np.isnan(rejections.minute[index] + earlier_value)
            else:
                is_artefact = False
            if is_artefact:
                result.add_warning(row, _SKIPPED_READINGS_WARNING, name, rejected_count)
                continue
            cause = RejectionCause(rejections.cause[index])
            text, value = rejections.text[index], rejections.value[index]
            refusal = self._formatter.describe_rejection(cause, name, text, value)
            if name in series and total_count > 1:
                count_note = f"Unusable: {rejected_count:,} of its {total_count:,} entries"
                refusal = refusal._replace(message=f"{refusal.message}. {count_note}")
            result.add_refusal(row, refusal, name)

    def _check_ranges(
        self,
        features: Features,
        readings: Readings | None,
        explicit_unit_counts: Counter[CaseVariableKey],
        confirmed_units: Collection[str],
        result: ValidationResult,
    ) -> None:
        """Warn of values outside the training range, and refuse those with a suspect unit."""
        rows, columns, values = self._find_out_of_range_values(features, readings)
        if not len(rows):
            return
        low, high, accepted_low, accepted_high = self._limits[:, columns]
        is_outside = (values < low) | (values > high)
        cells = zip(rows[is_outside].tolist(), columns[is_outside].tolist(), strict=True)
        outside_keys = {(row, self._column_names[column]) for row, column in cells}
        for row, name in sorted(outside_keys, key=lambda key: self._importance_ranks[key[1]]):
            result.add_warning(row, "Outside the training range", name)
        is_suspect = (values < accepted_low) | (values > accepted_high)
        suspects_by_key: dict[CaseVariableKey, list[tuple[float, str]]] = {}
        for column in sorted(set(columns[is_suspect].tolist())):
            name, is_selected = self._column_names[column], is_suspect & (columns == column)
            units = self._unit_detectors[name].find_alternative_units(values[is_selected])
            for row, value, unit in zip(
                rows[is_selected].tolist(), values[is_selected].tolist(), units, strict=True
            ):
                if unit is not None and name not in confirmed_units:
                    suspects_by_key.setdefault((row, name), []).append((value, unit))
        series = self._manifest.predictors.series
        reading_counts = self._count_readings(
            readings, [key for key in suspects_by_key if key[1] in series]
        )
        for (row, name), suspects in suspects_by_key.items():
            if 2 * (len(suspects) - explicit_unit_counts[row, name]) > reading_counts[row, name]:
                value, unit = sorted(suspects)[len(suspects) // 2]
                refusal = self._formatter.describe_unit_mismatch(name, value, unit)
                result.add_refusal(row, refusal, name)

    def _find_out_of_range_values(
        self, features: Features, readings: Readings | None
    ) -> tuple[np.ndarray, ...]:
        """Return the case index, column and value of each value outside either of its ranges."""
        static_values, (low, high) = features.numeric_values, self._inner_limits
        static_low, static_high = low[: self._first_series_index], high[: self._first_series_index]
        rows, columns = ((static_values < static_low) | (static_values > static_high)).nonzero()
        chunks = [(rows, columns, static_values[rows, columns])]
        for case_indices, variable_indices, values in _iterate_reading_chunks(readings):
            columns = variable_indices + self._first_series_index
            indices = ((values < low[columns]) | (values > high[columns])).nonzero()[0]
            chunks.append((case_indices[indices], columns[indices], values[indices]))
        return tuple(map(np.concatenate, zip(*chunks, strict=True)))

    def _check_column_units(
        self,
        features: Features,
        explicit_unit_counts: Counter[CaseVariableKey],
        confirmed_units: Collection[str],
        result: ValidationResult,
    ) -> None:
        """Refuse a mostly atypical column, whose typical values are in the same wrong unit."""
        numeric_variables = self._manifest.predictors.numeric_variables
        for column, (name, variable) in enumerate(numeric_variables.items()):
            if name not in self._unit_detectors or name in confirmed_units or not variable.typical:
                continue
            (low, high), values = variable.typical, features.numeric_values[:, column].copy()
            explicit_rows = [row for row, input_name in explicit_unit_counts if input_name == name]
            values[explicit_rows] = np.nan
            rows = (~np.isnan(values)).nonzero()[0]
            atypical_count = max(np.count_nonzero(values < low), np.count_nonzero(values > high))
            is_typical_in_training = all(
                low <= edge <= high for edge in self._manifest.inputs[name].edges
            )
            if (
                is_typical_in_training
                and atypical_count >= MIN_VALUE_COUNT_FOR_UNIT_CHECK
                and 2 * atypical_count > len(rows)
            ):
                for row in rows.tolist():
                    if (row, name) in result.rejected_inputs:
                        continue
                    message = (
                        f"{variable.label} is {values[row]:g}, in a column whose values are mostly "
                        f"outside {low:g} to {high:g} {variable.unit}. State the column's unit"
                    )
                    summary = f"{variable.label} {UNIT_MISMATCH_SUFFIX}"
                    result.add_refusal(row, Refusal(summary, message), name)

    def _count_readings(
        self, readings: Readings | None, case_variable_keys: list[CaseVariableKey]
    ) -> Counter[CaseVariableKey]:
        """Count the readings of each (case index, series name) in `case_variable_keys`."""
        if readings is None or not case_variable_keys:
            return Counter()
        series_names = self._column_names[self._first_series_index :]
        series_count = len(series_names)
        keys = np.array(
            [row * series_count + series_names.index(name) for row, name in case_variable_keys]
        )
        counts = np.zeros(keys.max() + 1, np.int32)
        for case_indices, variable_indices, _ in _iterate_reading_chunks(readings):
            chunk_keys = case_indices.astype(np.int64) * series_count + variable_indices
            np.add.at(counts, chunk_keys[chunk_keys < len(counts)], 1)
        return Counter(dict(zip(case_variable_keys, counts[keys].tolist(), strict=True)))


def _iterate_reading_chunks(
    readings: Readings | None,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield case indices, variable indices and values in chunks, to bound temporary arrays."""
    if readings is None:
        return
    for start in range(0, len(readings.case_indices), _READINGS_PER_CHUNK):
        chunk = slice(start, start + _READINGS_PER_CHUNK)
        yield readings.case_indices[chunk], readings.variable_indices[chunk], readings.values[chunk]


def _is_monitor_signal(variable: Variable) -> bool:
    return variable.series and variable.group == "theatre" and variable.kind == "measurement"


def is_artefact_count(
    variable: Variable, rejected_count: int, zero_count: int, total_count: int
) -> bool:
    """Return whether `rejected_count` of `total_count` readings of `variable` may be skipped.

    `zero_count` of the rejected readings are zeros.
    """
    if _is_monitor_signal(variable) and rejected_count == zero_count <= _MAX_NO_SIGNAL_READINGS:
        return True
    max_fraction = _MAX_REJECTED_FRACTION_BY_KIND.get(variable.kind, _DEFAULT_MAX_REJECTED_FRACTION)
    return rejected_count <= total_count * max_fraction
