"""Extraction of arrays from the canonical tables as of the prediction time. Nothing is fitted."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from periop.core.parameters import FeatureSettings
from periop.features.derived_series import append_derived_series
from periop.features.predictors import Predictors
from periop.features.resampling import Readings, resample_readings
from periop.features.sequences import RaggedSequences, SequencePrefixes
from periop.features.summaries import compute_summaries
from periop.features.text.embeddings import EMPTY_EMBEDDING_CACHE, EmbeddingCache
from periop.harmonization.plan import DURATION_COLUMN


@dataclass(frozen=True)
class Progress:
    """The elapsed time of each row's operation at its prediction time, and whether it has ended."""

    minutes: np.ndarray  # float32, from the start of surgery
    is_finished: np.ndarray

    def take_rows(self, row_indices: np.ndarray) -> "Progress":
        """Return the rows at `row_indices`."""
        return Progress(self.minutes[row_indices], self.is_finished[row_indices])


@dataclass(frozen=True)
class Features:
    """The unscaled predictor values of a set of cases."""

    numeric_values: np.ndarray  # cases × `Predictors.numeric_variables`; NaN where missing
    string_columns: pl.DataFrame  # `case_id`, then the categorical and text variables
    sequences: RaggedSequences | None
    summaries: np.ndarray  # cases × `Predictors.all_series` × statistics
    embeddings: EmbeddingCache = EMPTY_EMBEDDING_CACHE  # of the texts, if a model uses them
    patient_keys: np.ndarray | None = None  # equal for one patient's cases; only fitting needs it
    progress: Progress | None = None  # set only for `prediction_time=during_surgery`
    prefixes: SequencePrefixes | None = None  # set if rows are landmarks that share `sequences`

    def __len__(self) -> int:
        return len(self.numeric_values)

    def take_rows(self, row_indices: np.ndarray) -> "Features":
        """Return the features of the cases at `row_indices`."""
        assert self.prefixes is None, "Select the cases before expanding them to landmarks."
        sequences = self.sequences.take_rows(row_indices) if self.sequences else None
        return replace(
            self,
            numeric_values=self.numeric_values[row_indices],
            string_columns=self.string_columns[row_indices],
            sequences=sequences,
            summaries=self.summaries[row_indices],
            patient_keys=None if self.patient_keys is None else self.patient_keys[row_indices],
            progress=self.progress.take_rows(row_indices) if self.progress else None,
        )

    def get_patient_keys(self) -> np.ndarray:
        """Return `patient_keys`, or raise `ValueError` if it is not set."""
        if self.patient_keys is None:
            raise ValueError("Fitting needs Features.patient_keys, which extract_features sets.")
        return self.patient_keys


def compute_patient_keys(cases: pl.DataFrame) -> np.ndarray:
    """Hash the `patient_id` of each row of `cases`, consistently across a cohort's partitions."""
    return cases["patient_id"].hash().to_numpy(writable=True)


def extract_features(
    cases: pl.DataFrame,
    events: pl.LazyFrame,
    predictors: Predictors,
    settings: FeatureSettings,
    cutoff_minutes: np.ndarray | None = None,
) -> Features:
    """Extract the features of `cases` from the canonical tables.

    Args:
        cases: Rows of `Cohort.cases`.
        events: The cohort's intraoperative readings.
        predictors: The variables to extract.
        settings: How series are filled and summarized.
        cutoff_minutes: Each case's prediction time, in minutes from the start of surgery. None, or
            a NaN element, means the end of surgery.
    """
    numeric_values = np.empty((len(cases), len(predictors.numeric_variables)), np.float32)
    for column, name in enumerate(predictors.numeric_variables):
        numeric_values[:, column] = cases[name].to_numpy()
    string_columns = cases.select(
        "case_id", *predictors.categorical_variables, *predictors.text_variables
    )
    features = build_features(
        numeric_values,
        string_columns,
        cases[DURATION_COLUMN].to_numpy(),
        select_readings(cases, events, predictors),
        np.full(len(cases), np.nan) if cutoff_minutes is None else cutoff_minutes,
        predictors,
        settings,
    )
    return replace(features, patient_keys=compute_patient_keys(cases))


def build_features(
    numeric_values: np.ndarray,
    string_columns: pl.DataFrame,
    duration_minutes: np.ndarray,
    readings: Readings | None,
    cutoff_minutes: np.ndarray,
    predictors: Predictors,
    settings: FeatureSettings,
) -> Features:
    """Build each case's features as of its cutoff. Training, the report and scoring all use this.

    An operation that is unfinished at its cutoff is truncated there, and its totals are missing.

    Args:
        numeric_values: As in `Features`, for the whole operation.
        string_columns: As in `Features`.
        duration_minutes: The length of each operation; NaN if it is unknown.
        readings: The series readings, or None if no predictor is a series.
        cutoff_minutes: For each case, the minute from the start of surgery; NaN for its end.
        predictors: The variables to extract.
        settings: How series are filled and summarized.
    """
    is_unfinished = ~np.isnan(cutoff_minutes) & ~(cutoff_minutes >= duration_minutes)
    last_minutes = np.where(is_unfinished, cutoff_minutes, np.fmax(duration_minutes, 0))
    features = _add_series_features(
        numeric_values, string_columns, readings, last_minutes, is_unfinished, predictors, settings
    )
    if predictors.prediction_time == "during_surgery":  # which has no totals among its predictors
        return replace(features, progress=Progress(last_minutes.astype(np.float32), ~is_unfinished))
    if not is_unfinished.any():
        return features
    total_names = {
        name
        for name, variable in predictors.variables.items()
        if variable.known == "during" and not variable.series
    }
    features = mask_features(features, total_names, predictors, is_unfinished)
    if DURATION_COLUMN in total_names:
        column = list(predictors.numeric_variables).index(DURATION_COLUMN)
        features.numeric_values[is_unfinished, column] = last_minutes[is_unfinished]
    return features


def _add_series_features(
    numeric_values: np.ndarray,
    string_columns: pl.DataFrame,
    readings: Readings | None,
    cutoff_minutes: np.ndarray,
    is_unfinished: np.ndarray,
    predictors: Predictors,
    settings: FeatureSettings,
) -> Features:
    if readings is None:
        summaries = np.empty((len(numeric_values), 0, 0), np.float32)
        return Features(numeric_values, string_columns, None, summaries)
    series, constants = predictors.series, predictors.feature_constants
    step_minutes, fill_by_kind = predictors.step_minutes, settings.filling == "by_kind"
    sequences = resample_readings(
        readings,
        cutoff_minutes,
        step_minutes,
        list(series.values()),
        fill_by_kind=fill_by_kind,
        averages_rates=constants.averages_rates,
        is_causal=predictors.prediction_time == "during_surgery",
        is_unfinished=is_unfinished,
    )
    recorded, derived = tuple(series), tuple(predictors.derived)
    sequences = append_derived_series(sequences, recorded, derived, step_minutes, constants)
    summaries = compute_summaries(sequences, constants, extended=settings.summaries == "extended")
    return Features(numeric_values, string_columns, sequences, summaries)


def select_readings(
    cases: pl.DataFrame, events: pl.LazyFrame, predictors: Predictors
) -> Readings | None:
    """Return the `events` of `cases` for the series in `predictors`, or None if it has none."""
    if not predictors.series:
        return None
    case_indices = cases["case_index"].to_numpy()
    last_index = int(case_indices.max(initial=0))
    first_index = int(case_indices.min(initial=last_index))
    row_by_case_index = np.full(last_index + 1, -1, np.int32)
    row_by_case_index[case_indices] = np.arange(len(case_indices))
    column_by_name = {name: i for i, name in enumerate(predictors.series)}
    variable_dtype = events.collect_schema()["variable"]
    assert isinstance(variable_dtype, pl.Enum)
    column_by_code = pl.Series(
        [column_by_name.get(name, -1) for name in variable_dtype.categories], dtype=pl.Int16
    )
    table = (
        # The range lets the reader skip the row groups that contain none of these cases.
        events.filter(pl.col("case_index").is_between(first_index, last_index))
        .select(
            "minute",
            "value",
            case=pl.lit(pl.Series(row_by_case_index)).gather(pl.col("case_index")),
            variable=pl.lit(column_by_code).gather(pl.col("variable").to_physical()),
        )
        .filter(pl.col("case") >= 0, pl.col("variable") >= 0)
        .collect(engine="streaming")
    )
    column_names = ("case", "minute", "variable", "value")
    return Readings(*(table.drop_in_place(name).to_numpy(writable=True) for name in column_names))


def mask_features(
    features: Features, variable_names: set[str], predictors: Predictors, row_mask: np.ndarray
) -> Features:
    """Return a copy of `features` with some static values set to missing.

    Args:
        features: The features to copy.
        variable_names: The static variables to mask.
        predictors: The variables that `features` was extracted for.
        row_mask: True for each case to mask.
    """
    column_mask = np.array([name in variable_names for name in predictors.numeric_variables], bool)
    return replace(
        features,
        numeric_values=np.where(row_mask[:, None] & column_mask, np.nan, features.numeric_values),
        string_columns=features.string_columns.with_columns(
            pl.when(pl.Series(~row_mask)).then(name).alias(name)
            for name in features.string_columns.columns
            if name in variable_names
        ),
    )


def count_observed_bins(features: Features, predictors: Predictors) -> pl.DataFrame:
    """Count the observed and filled bins in `features` for each recorded series of `predictors`."""
    observed = features.sequences.observed if features.sequences else np.empty((0, 0), bool)
    counts = observed[:, : len(predictors.series)].sum(axis=0)
    return pl.DataFrame(
        {
            "variable": pl.Series(list(predictors.series), dtype=pl.String),
            "observed_bins": counts,
            "filled_bins": len(observed) - counts,
        }
    )
