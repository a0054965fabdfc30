"""The input validation that every scoring interface shares. docs/scoring.md has its rules."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import compress

import numpy as np

from periop.bundle.input_rules import (
    Completeness,
    compute_missingness_weights,
    list_input_names,
    measure_completeness,
)
from periop.bundle.manifest import Manifest
from periop.features.extraction import Features
from periop.inference.case_batch import CaseBatch
from periop.inference.ingestion_plans import get_model_variables
from periop.inference.refusals import RECORD_INPUT, Refusal, RefusalFormatter, format_list
from periop.inference.validation_result import ValidationResult
from periop.inference.value_checks import ValueValidator

_MIN_ADULT_AGE_YEARS = 18
_MAX_PAEDIATRIC_AGE_YEARS = 21
_MIN_MISSING_RECORD_FRACTION = 0.02  # of training cases; below it, readings are required
_GRACE_PERIOD_BIN_COUNT = 2  # bins in which an operation in progress may lack readings
_MIN_SPELLING_SIMILARITY = 0.85


class InputValidator:
    """Validator of cases against the inputs and input rules of a manifest."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._rules = manifest, manifest.effective_input_rules
        self._predictors = predictors = manifest.predictors
        self._formatter = RefusalFormatter(manifest, get_model_variables(manifest))
        self._value_validator = ValueValidator(manifest, self._formatter)
        self._column_names = names = list_input_names(predictors)
        self._is_model_input = np.array([name in manifest.inputs for name in names])
        self._is_required = np.array([name in manifest.required for name in names])
        variables = [predictors.variables[name] for name in names]
        self._is_intraoperative = np.array([variable.known == "during" for variable in variables])
        self._missing_weights = compute_missingness_weights(manifest.inputs, predictors)
        self._is_usually_observed = self._missing_weights.any(axis=1)
        self._is_always_observed_series = self._is_usually_observed & np.array(
            [
                name in manifest.inputs
                and manifest.inputs[name].missing_share == 0
                and variable.series
                and variable.kind == "measurement"
                for name, variable in zip(names, variables, strict=True)
            ]
        )
        self._importance_order = np.array([names.index(name) for name in manifest.inputs])
        self._paired_column_indices = [
            [names.index(name) for name in pair] for pair in self._rules.paired_inputs
        ]
        limits = self._rules.min_series_coverage
        self._min_series_coverage = np.array(
            [limits.get(name, 0) / 2 for name in predictors.series]
        )
        self._requires_readings = any(
            manifest.inputs[name].missing_share < _MIN_MISSING_RECORD_FRACTION
            for name in predictors.series
            if name in manifest.inputs
        )
        self._unseen_ordinal_values = [
            (names.index(name), float(value))
            for name, values in self._rules.unseen_values.items()
            for value in values
            if name in predictors.numeric_variables
        ]

    def validate_inputs(
        self,
        case_batch: CaseBatch,
        features: Features,
        cutoff_minutes: np.ndarray,
        is_in_progress: np.ndarray,
    ) -> ValidationResult:
        """Collect the refusals and warnings of each case.

        Args:
            case_batch: The harmonized inputs and their rejections.
            features: The features of `case_batch`, from the data up to `cutoff_minutes`.
            cutoff_minutes: Per case, the prediction time in minutes from the start of surgery.
            is_in_progress: Per case, whether surgery has not ended at that time.
        """
        result = ValidationResult()
        completeness = measure_completeness(features, cutoff_minutes, self._predictors)
        self._value_validator.check_cases(
            case_batch, features, cutoff_minutes, is_in_progress, result
        )
        self._check_age_range(features, result)
        if (max_minutes := self._manifest.max_elapsed_minutes) is not None:
            for row in (cutoff_minutes > max_minutes).nonzero()[0].tolist():
                result.add_warning(row, "Longer than nearly all training operations")
        self._check_unseen_levels(features, result)
        # During an operation, absent intraoperative totals and series do not count as missing.
        is_pending = is_in_progress[:, None] & self._is_intraoperative
        is_missing = ~completeness.is_recorded & ~is_pending
        if self._manifest.reads_series:
            has_record = self._check_coverage(completeness, cutoff_minutes, is_in_progress, result)
            first_series_index = len(self._column_names) - len(self._predictors.series)
            is_missing[:, first_series_index:] &= has_record[:, None]
        for row, name in result.rejected_inputs:
            if name in self._column_names:
                is_missing[row, self._column_names.index(name)] = False
        self._check_missing_inputs(is_missing, completeness.is_recorded, result)
        self._check_required_series(is_missing, case_batch.unmapped_inputs, result)
        return result

    def find_coverage_reasons(self, points: Features) -> list[str | None]:
        """Return why the record covers too little at each of a trajectory's `points`, or None."""
        assert points.progress is not None
        result, minutes = ValidationResult(), points.progress.minutes
        completeness = measure_completeness(points, minutes, self._predictors)
        self._check_coverage(completeness, minutes, ~points.progress.is_finished, result)
        return [
            result.refusals[row][0].summary if row in result.refusals else None
            for row in range(len(minutes))
        ]

    def _check_age_range(self, features: Features, result: ValidationResult) -> None:
        profile = self._manifest.inputs.get("age")
        if profile is None or profile.low is None or profile.high is None:
            return
        ages = features.numeric_values[:, self._column_names.index("age")]
        min_age = profile.low / 2 if profile.low < _MIN_ADULT_AGE_YEARS else _MIN_ADULT_AGE_YEARS
        is_outside = ages < min_age
        if profile.high <= _MAX_PAEDIATRIC_AGE_YEARS:
            is_outside |= ages > _MAX_PAEDIATRIC_AGE_YEARS
        for row in is_outside.nonzero()[0].tolist():
            message = (
                f"Age is {ages[row]:g} years, and the model learnt from patients of "
                f"{profile.low:g} to {profile.high:g} years"
            )
            summary = "Age is outside the model's population"
            result.add_refusal(row, Refusal(summary, message, ("age",)))

    def _check_unseen_levels(self, features: Features, result: ValidationResult) -> None:
        for column, value in self._unseen_ordinal_values:
            for row in (features.numeric_values[:, column] == value).nonzero()[0].tolist():
                refusal = self._formatter.describe_unseen_value(self._column_names[column], value)
                result.add_refusal(row, refusal)
        for name in self._predictors.categorical_variables:
            if (profile := self._manifest.inputs.get(name)) is None:
                continue
            known_levels, rows_by_level = {None, *profile.levels}, defaultdict(list)
            for row, level in enumerate(features.string_columns.get_column(name).to_list()):
                if level not in known_levels:
                    rows_by_level[level].append(row)
            for level, rows in rows_by_level.items():
                is_pooled = self._is_pooled_level(name, level)
                for row in rows:
                    if is_pooled:
                        result.add_warning(row, "Category unseen or rare in training", name)
                    else:
                        result.add_refusal(row, self._formatter.describe_unseen_value(name, level))

    def _is_pooled_level(self, name: str, level: str) -> bool:
        """Return whether `level`, which has no feature column, is scored with the rare levels."""
        if self._predictors.variables[name].categories:
            return level not in self._rules.unseen_values[name]
        if name not in self._rules.open_categories:
            return False
        known_levels = self._manifest.inputs[name].levels
        is_misspelt = not any(map(str.isdigit, level)) and get_close_matches(
            level, known_levels, 1, _MIN_SPELLING_SIMILARITY
        )
        return not is_misspelt

    def _check_coverage(
        self,
        completeness: Completeness,
        cutoff_minutes: np.ndarray,
        is_in_progress: np.ndarray,
        result: ValidationResult,
    ) -> np.ndarray:
        """Refuse records with low coverage, and return a mask of the cases with enough."""
        bin_counts, covered_counts = completeness.bin_counts, completeness.covered_bin_counts
        is_empty = covered_counts == 0
        for row in is_empty.nonzero()[0].tolist():
            if self._requires_readings and not (
                is_in_progress[row] and bin_counts[row] <= _GRACE_PERIOD_BIN_COUNT
            ):
                message = (
                    f"The intraoperative record is required, and has no reading in the "
                    f"{cutoff_minutes[row]:g} minutes of surgery: it covers 0%. Check its case id "
                    "and its times"
                )
                summary = "The intraoperative record is required"
                result.add_refusal(row, Refusal(summary, message, (RECORD_INPUT,)))
            else:
                result.add_warning(row, "No intraoperative readings")
        # One bin is tolerated, since the last may be very short. The limits are halved for an
        # operation in progress, whose few bins are weak evidence.
        is_incomplete = np.zeros(len(bin_counts), bool)
        for counts, limit in (
            (covered_counts, self._rules.min_coverage),
            (completeness.spanned_bin_counts, self._rules.min_span),
        ):
            is_below = ~(is_empty | is_incomplete) & (
                counts + 1 < limit * bin_counts / (1 + is_in_progress)
            )
            is_incomplete |= is_below
            for row in is_below.nonzero()[0].tolist():
                subject, coverage = "The intraoperative record", counts[row] / bin_counts[row]
                refusal = _describe_low_coverage(subject, coverage, limit, cutoff_minutes[row])
                result.add_refusal(row, refusal)
        series_bin_counts = completeness.series_bin_counts
        is_checked = ~(is_empty | is_incomplete | is_in_progress)[:, None] & (series_bin_counts > 0)
        is_sparse = series_bin_counts + 1 < self._min_series_coverage * bin_counts[:, None]
        for row, column in zip(*(is_checked & is_sparse).nonzero(), strict=True):
            label = list(self._predictors.series.values())[column].label
            coverage = series_bin_counts[row, column] / bin_counts[row]
            limit = self._min_series_coverage[column]
            refusal = _describe_low_coverage(label, coverage, limit, cutoff_minutes[row])
            result.add_refusal(row, refusal)
        return ~(is_empty | is_incomplete)

    def _check_missing_inputs(
        self, is_missing: np.ndarray, is_observed: np.ndarray, result: ValidationResult
    ) -> None:
        lacks_usual = is_missing & self._is_usually_observed
        lacks_required = (is_missing & self._is_required).any(axis=1)
        is_excessive = lacks_usual @ self._missing_weights > self._rules.max_blank_weights
        for row in lacks_required.nonzero()[0].tolist():
            names = self._list_names(is_missing[row] & self._is_required)
            message = f"Required inputs are unknown: {self._format_labels(names)}"
            result.add_refusal(row, Refusal(message, message, names))
        for row, group in zip(*(is_excessive & ~lacks_required[:, None]).nonzero(), strict=True):
            names = self._list_names(lacks_usual[row] & (self._missing_weights[:, group] > 0))
            summary = "More inputs are blank than in nearly all training cases"
            message = f"{summary}: {self._format_labels(names)}. Give those that are known"
            result.add_refusal(row, Refusal(summary, message, names))
        for pair in self._paired_column_indices:
            for missing_column, observed_column in (pair, pair[::-1]):
                labels = [
                    self._predictors.labels[self._column_names[column]]
                    for column in (missing_column, observed_column)
                ]
                summary = "{} is blank, although {} is given".format(*labels)
                message = f"{summary}. Training never had one without the other: give both"
                is_unpaired = is_missing[:, missing_column] & is_observed[:, observed_column]
                refusal = Refusal(summary, message, (self._column_names[missing_column],))
                for row in is_unpaired.nonzero()[0].tolist():
                    result.add_refusal(row, refusal)
        for row in (~(is_observed & self._is_model_input).any(axis=1)).nonzero()[0].tolist():
            if row not in result.refusals:
                message = "None of the model's inputs is known"
                result.add_refusal(row, Refusal(message, message))
        rows, ranks = lacks_usual[:, self._importance_order].nonzero()
        for row, column in zip(rows.tolist(), self._importance_order[ranks].tolist(), strict=True):
            result.add_warning(row, "Missing", self._column_names[column])

    def _check_required_series(
        self, is_missing: np.ndarray, unmapped_inputs: Collection[str], result: ValidationResult
    ) -> None:
        """Refuse a record that lacks a series that the site maps and training always had."""
        lacks_series = is_missing & self._is_always_observed_series
        for row in lacks_series.any(axis=1).nonzero()[0].tolist():
            names = [
                name
                for name in compress(self._column_names, lacks_series[row])
                if name not in unmapped_inputs
            ]
            if names and row not in result.refusals:
                labels = self._format_labels(names)
                message = f"The record has no readings of {labels}, which training always had"
                result.add_refusal(row, Refusal(message, f"{message}. Give them", tuple(names)))

    def _list_names(self, column_mask: np.ndarray) -> tuple[str, ...]:
        columns: Iterable[int] = self._importance_order[column_mask[self._importance_order]]
        return tuple(self._column_names[column] for column in columns)

    def _format_labels(self, names: Iterable[str]) -> str:
        return format_list([self._predictors.labels[name] for name in names])


def _describe_low_coverage(
    subject: str, coverage: float, min_coverage: float, duration_minutes: float
) -> Refusal:
    return Refusal(
        f"{subject} covers too little of the operation",
        f"{subject} covers {coverage:.0%} of the {duration_minutes:g} minutes of surgery, and the "
        f"model needs {min_coverage:.0%}. Give the whole record, with its times and the duration "
        "in minutes",
        (RECORD_INPUT,),
    )
