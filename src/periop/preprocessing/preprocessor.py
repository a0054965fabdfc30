"""The preprocessor, which is fitted on training rows and converts features to model inputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from periop.core.parameters import PreprocessingSettings
from periop.features.extraction import Features
from periop.features.landmarks import expand_features, sample_landmarks
from periop.features.predictors import ELAPSED_TIME_VARIABLE, Predictors
from periop.features.sequences import (
    SequencePrefixes,
    compute_offsets,
    concatenate_ranges,
    select_bin_indices,
)
from periop.features.summaries import get_applicable_statistic_mask, get_summary_risk_directions
from periop.features.text.embeddings import (
    TEXT_SEPARATOR,
    CaseTexts,
    EmbeddingScaler,
    join_text_fields,
)
from periop.preprocessing.baseline_values import BaselineValues
from periop.preprocessing.patient_statistics import has_min_patients
from periop.preprocessing.progress_encoder import ProgressEncoder
from periop.preprocessing.scaling import Scaler
from periop.preprocessing.static_encoder import StaticEncoder
from periop.preprocessing.tfidf import TfidfEncoder
from periop.preprocessing.time_step_encoder import TimeStepEncoder
from periop.schema.variables import RiskDirection

_MAX_FIT_CASE_COUNT = 10_000  # for the scale of a series, which has dozens of bins a case
_SAMPLE_BLOCK_SIZE = 200
_CHUNK_CASE_COUNT = 2000


@dataclass(frozen=True)
class FeatureSchema:
    """The source variable of each column of `ModelInputs`."""

    static_variables: tuple[str, ...]
    text_variables: tuple[str, ...]
    summary_variables: tuple[str, ...]
    sequence_variables: tuple[str, ...]
    risk_directions: tuple[
        RiskDirection | None, ...
    ] = ()  # of each tabular column; None if unknown

    @property
    def tabular_variables(self) -> tuple[str, ...]:
        """The source variable of each column of `ModelInputs.tabular`."""
        return self.static_variables + self.text_variables + self.summary_variables

    @property
    def elapsed_time_column(self) -> int | None:
        """The tabular column of the elapsed time, which exists only for `during_surgery`."""
        if ELAPSED_TIME_VARIABLE not in self.summary_variables:
            return None
        summary_start = len(self.static_variables) + len(self.text_variables)
        return summary_start + self.summary_variables.index(ELAPSED_TIME_VARIABLE)

    def select_columns(self, column_indices: np.ndarray) -> "FeatureSchema":
        """Return the schema with only the tabular columns at the sorted `column_indices`."""
        is_selected = iter(np.isin(np.arange(len(self.tabular_variables)), column_indices))
        static, text, summaries = (
            tuple(name for name in block if next(is_selected))
            for block in (self.static_variables, self.text_variables, self.summary_variables)
        )
        risk_directions = tuple(self.risk_directions[column] for column in column_indices)
        return FeatureSchema(static, text, summaries, self.sequence_variables, risk_directions)


@dataclass(frozen=True)
class ModelInputs:
    """The preprocessed inputs of a model. Columns are scaled so that zero is the training mean."""

    feature_schema: FeatureSchema
    tabular: np.ndarray  # cases × `feature_schema.tabular_variables`
    missing_mask: np.ndarray  # True where a summary in `tabular` is imputed with the median
    sequences: np.ndarray | None  # bins × `feature_schema.sequence_variables`
    offsets: np.ndarray | None
    case_texts: CaseTexts | None = None  # for a model that encodes text itself
    prefixes: SequencePrefixes | None = None  # set if rows are landmarks that share `sequences`
    baseline: BaselineValues | None = None  # unscaled, for an equation

    def __len__(self) -> int:
        return len(self.tabular)

    def get_baseline(self) -> BaselineValues:
        """Return `baseline`, or raise `ValueError` if it is not set."""
        if self.baseline is None:
            raise ValueError("An equation needs ModelInputs.baseline, which a Preprocessor sets.")
        return self.baseline

    def take_rows(self, row_indices: np.ndarray) -> "ModelInputs":
        """Return the inputs of the cases at `row_indices`."""
        subset = self.take_tabular_rows(row_indices)
        if self.sequences is None or self.offsets is None:
            return subset
        if self.prefixes is None:
            bins, offsets = select_bin_indices(self.offsets, row_indices)
        else:  # each row gets a sequence of its own
            starts = self.offsets[self.prefixes.sequence_indices[row_indices]]
            bins, offsets = concatenate_ranges(starts, self.prefixes.bin_counts[row_indices])
        return replace(subset, sequences=self.sequences[bins], offsets=offsets)

    def take_tabular_rows(self, row_indices: np.ndarray) -> "ModelInputs":
        """Return the inputs of the cases at `row_indices`, without their sequences."""
        tabular, missing_mask = self.tabular[row_indices], self.missing_mask[row_indices]
        case_texts = self.case_texts and self.case_texts.take_rows(row_indices)
        baseline = self.baseline and self.baseline.take_rows(row_indices)
        return ModelInputs(
            self.feature_schema, tabular, missing_mask, None, None, case_texts, baseline=baseline
        )


EMPTY_MODEL_INPUTS = ModelInputs(
    FeatureSchema((), (), (), ()), np.empty((0, 0)), np.empty((0, 0)), None, None
)


@dataclass(frozen=True)
class Preprocessor:
    """The fitted encoders and scalers that convert `Features` to `ModelInputs`."""

    static_encoder: StaticEncoder
    tfidf_encoders: dict[str, TfidfEncoder]
    summary_columns: np.ndarray  # of variables × statistics: those in which enough patients varied
    summary_variables: tuple[str, ...]
    summary_scaler: Scaler
    time_step_encoder: TimeStepEncoder | None
    summary_risk_directions: tuple[RiskDirection | None, ...]
    embedding_scalers: dict[str, EmbeddingScaler] = field(default_factory=dict)
    # The fields of `ModelInputs.case_texts`. Each has a placeholder column of zeros in `tabular`.
    raw_text_variables: tuple[str, ...] = ()
    selected_columns: np.ndarray | None = None  # of the tabular columns; None selects all
    text_separator: str = field(default_factory=lambda: TEXT_SEPARATOR)  # joins raw text fields
    progress_encoder: ProgressEncoder | None = None  # its columns follow the summaries

    @classmethod
    def fit(
        cls,
        features: Features,
        row_indices: np.ndarray,
        predictors: Predictors,
        settings: PreprocessingSettings,
    ) -> "Preprocessor":
        """Fit every encoder and scaler on the training rows. No other row is read.

        Args:
            features: The features of the cohort, with `patient_keys`.
            row_indices: The training rows of `features`.
            predictors: The variables that `features` was extracted for.
            settings: The imputation, scaling and text options.
        """
        tame_extremes, constants = settings.tame_extremes, predictors.feature_constants
        static_features = replace(features, sequences=None, summaries=features.summaries[:, :0])
        training = static_features.take_rows(row_indices)
        sample = features.take_rows(_sample_row_blocks(row_indices))
        training_keys, sample_keys = training.get_patient_keys(), sample.get_patient_keys()

        series_names, series = list(predictors.all_series), list(predictors.all_series.values())
        statistic_count = sample.summaries.shape[2]
        summarized, progress_encoder = sample, None
        if sample.progress:
            per_case = settings.landmarks_per_case
            landmarks = sample_landmarks(sample, np.arange(len(sample)), per_case, [0])
            summarized = expand_features(sample, landmarks, constants)
            progress_encoder = ProgressEncoder.fit(landmarks.progress)
        summaries = summarized.summaries.reshape(len(summarized), -1)
        summary_keys = summarized.get_patient_keys()
        columns = np.flatnonzero(get_applicable_statistic_mask(series, statistic_count, constants))
        scaler = Scaler.fit(summaries[:, columns], summary_keys, tame_extremes=tame_extremes)
        columns, scaler = columns[scaler.weight > 0], scaler.select_columns(scaler.weight > 0)
        risk_directions = get_summary_risk_directions(series, statistic_count, constants)
        time_step_encoder = None
        if sample.sequences:
            time_step_encoder = TimeStepEncoder.fit(
                sample.sequences, sample_keys, predictors, tame_extremes
            )

        max_missing_count = settings.max_missing_share * len(training)
        text_names = [
            name
            for name in predictors.text_variables
            if training.string_columns[name].null_count() <= max_missing_count
        ]
        tfidf_names = text_names if settings.text == "words" else []
        embedded_names = text_names if settings.text == "embeddings" else []
        return cls(
            StaticEncoder.fit(training, predictors, settings),
            {n: TfidfEncoder.fit(training.string_columns[n], training_keys) for n in tfidf_names},
            columns,
            tuple(series_names[column // statistic_count] for column in columns),
            scaler,
            time_step_encoder,
            tuple(risk_directions[column] for column in columns),
            {name: _fit_embedding_scaler(training, name) for name in embedded_names},
            tuple(predictors.text_variables) if features.embeddings.encoder else (),
            progress_encoder=progress_encoder,
        )

    @classmethod
    def create_unfitted(cls, predictors: Predictors) -> "Preprocessor":
        """Return the preprocessor of an equation: one unscaled column for each of `predictors`."""
        names, categories = (
            tuple(predictors.numeric_variables),
            tuple(predictors.categorical_variables),
        )
        no_columns, no_values = np.empty(0, np.int64), np.empty(0, np.float32)
        encoder = StaticEncoder(
            numeric_names=names,
            numeric_risk_directions=(None,) * len(names),
            selected_columns=np.arange(len(names)),
            missing_indicator_columns=no_columns,
            levels=dict.fromkeys(categories, ()),
            pooled_variables=categories,
            imputer=None,
            asa_thresholds=(),
        )
        scaler = Scaler(no_values, no_values, no_values, no_values, None, 0)
        return cls(encoder, {}, no_columns, (), scaler, None, ())

    @cached_property
    def feature_schema(self) -> FeatureSchema:
        """The schema of the inputs that `transform` returns."""
        text = tuple(name for name, tfidf in self.tfidf_encoders.items() for _ in tfidf.vocabulary)
        text += tuple(name for name, scaler in self.embedding_scalers.items() for _ in scaler.mean)
        text += self.raw_text_variables
        progress_count = self.progress_encoder.column_count if self.progress_encoder else 0
        schema = FeatureSchema(
            self.static_encoder.column_variables,
            text,
            self.summary_variables + (ELAPSED_TIME_VARIABLE,) * progress_count,
            self.time_step_encoder.column_variables if self.time_step_encoder else (),
            (
                *self.static_encoder.risk_directions,
                *[None] * len(text),
                *self.summary_risk_directions,
                *[None] * progress_count,
            ),
        )
        if self.selected_columns is None:
            return schema
        return schema.select_columns(self.selected_columns)

    def transform(self, features: Features, *, include_sequences: bool = True) -> ModelInputs:
        """Convert `features` to model inputs, omitting sequences unless `include_sequences`."""
        summaries = features.summaries.reshape(len(features), -1)[:, self.summary_columns]
        blocks = [
            self.static_encoder.transform(features),
            *(
                encoder.transform(features.string_columns[name])
                for name, encoder in self.tfidf_encoders.items()
            ),
            *(
                scaler.transform(_embed_text_field(features, name))
                for name, scaler in self.embedding_scalers.items()
            ),
            np.zeros((len(features), len(self.raw_text_variables))),
            self.summary_scaler.transform(summaries),
        ]
        summary_end = sum(block.shape[1] for block in blocks)
        if self.progress_encoder:
            assert features.progress is not None
            blocks.append(self.progress_encoder.transform(features.progress))
        tabular = np.concatenate(blocks, axis=1, dtype=np.float32)
        missing_mask = np.zeros(tabular.shape, bool)
        missing_mask[:, summary_end - summaries.shape[1] : summary_end] = np.isnan(summaries)
        if self.selected_columns is not None:
            tabular = tabular.take(self.selected_columns, axis=1)
            missing_mask = missing_mask.take(self.selected_columns, axis=1)
        case_texts = self._build_case_texts(features)
        sequences = offsets = prefixes = None
        if include_sequences and self.time_step_encoder and features.sequences:
            sequences = self.time_step_encoder.transform(features.sequences)
            offsets, prefixes = features.sequences.offsets, features.prefixes
        arrays, baseline = (
            (tabular, missing_mask, sequences, offsets),
            self._view_baseline(features),
        )
        return ModelInputs(self.feature_schema, *arrays, case_texts, prefixes, baseline)

    def transform_rows(
        self, features: Features, row_indices: np.ndarray, *, include_sequences: bool
    ) -> ModelInputs:
        """Transform `features.take_rows(row_indices)` in chunks, without copying all those rows.

        Sequences are omitted unless `include_sequences`.
        """
        schema = self.feature_schema
        tabular = np.empty((len(row_indices), len(schema.tabular_variables)), np.float32)
        missing_mask = np.empty(tabular.shape, bool)
        sequences = offsets = None
        if include_sequences and features.sequences:
            offsets = compute_offsets(np.diff(features.sequences.offsets)[row_indices])
            sequences = np.empty((offsets[-1], len(schema.sequence_variables)), np.float32)
        else:
            features = replace(features, sequences=None)
        for start in range(0, len(row_indices), _CHUNK_CASE_COUNT):
            end = min(start + _CHUNK_CASE_COUNT, len(row_indices))
            chunk = self.transform(features.take_rows(row_indices[start:end]))
            tabular[start:end], missing_mask[start:end] = chunk.tabular, chunk.missing_mask
            if sequences is not None and offsets is not None:
                sequences[offsets[start] : offsets[end]] = chunk.sequences
        case_texts = self._build_case_texts(features)
        case_texts = case_texts and case_texts.take_rows(row_indices)
        arrays = tabular, missing_mask, sequences, offsets
        baseline = self._view_baseline(features).take_rows(row_indices)
        return ModelInputs(schema, *arrays, case_texts, baseline=baseline)

    def _view_baseline(self, features: Features) -> BaselineValues:
        return BaselineValues.from_features(features, self.static_encoder.numeric_names)

    def _build_case_texts(self, features: Features) -> CaseTexts | None:
        if not self.raw_text_variables:
            return None
        return CaseTexts(
            join_text_fields(features.string_columns, self.raw_text_variables, self.text_separator),
            features.embeddings,
        )


def _sample_row_blocks(row_indices: np.ndarray) -> np.ndarray:
    """Sample evenly spaced blocks of adjacent rows, which a memory-mapped file reads quickly."""
    block_indices = np.arange(len(row_indices)) // _SAMPLE_BLOCK_SIZE
    stride = -(-len(row_indices) // _MAX_FIT_CASE_COUNT)
    return row_indices[block_indices % stride == 0]


def _fit_embedding_scaler(features: Features, variable_name: str) -> EmbeddingScaler:
    """Fit a scaler, or a zero one if so few patients have the field that its mean discloses it."""
    has_text = features.string_columns[variable_name].is_not_null().to_numpy()
    has_enough_patients = has_min_patients(features.get_patient_keys()[has_text])
    return EmbeddingScaler.fit(_embed_text_field(features, variable_name) * has_enough_patients)


def _embed_text_field(features: Features, variable_name: str) -> np.ndarray:
    texts = join_text_fields(features.string_columns, [variable_name])
    return features.embeddings.embed_texts(texts.to_list())
