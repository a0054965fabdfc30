"""Feature extraction for a whole cohort in bounded memory, one partition of cases at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile

import numpy as np
import polars as pl

from periop.core.parallel_execution import stream_tasks
from periop.core.parameters import FeatureSettings
from periop.features.extraction import Features, Progress, compute_patient_keys, extract_features
from periop.features.predictors import Predictors
from periop.features.sequences import RaggedSequences, compute_offsets
from periop.features.text.embeddings import EmbeddingCache

PARTITION_CASE_COUNT = 5000


def extract_cohort_features(
    cases: pl.DataFrame,
    events: pl.LazyFrame,
    predictors: Predictors,
    settings: FeatureSettings,
    embeddings: EmbeddingCache,
) -> Features:
    """Return the result of `extract_features`, with its large arrays in temporary files.

    Args:
        cases: Rows of `Cohort.cases`.
        events: The cohort's intraoperative readings.
        predictors: The variables to extract.
        settings: How series are filled and summarized.
        embeddings: The vectors of the texts in `cases`.
    """
    extract = partial(extract_features, events=events, predictors=predictors, settings=settings)
    if predictors.series:
        partitions = list(cases.iter_slices(PARTITION_CASE_COUNT))
        features = _concatenate_partitions(stream_tasks(extract, partitions, "Resampling"))
    else:
        features = extract(cases)
    return replace(features, embeddings=embeddings, patient_keys=compute_patient_keys(cases))


def take_cohort_rows(features: Features, row_indices: np.ndarray) -> Features:
    """Return `features` at the increasing `row_indices`, with large arrays in temporary files."""
    if len(row_indices) == len(features):
        return features
    if features.sequences is None or len(row_indices) <= PARTITION_CASE_COUNT:
        return features.take_rows(row_indices)
    partitions = np.array_split(row_indices, -(-len(row_indices) // PARTITION_CASE_COUNT))
    subset = _concatenate_partitions(map(features.take_rows, partitions))
    patient_keys = features.get_patient_keys()[row_indices]
    return replace(subset, embeddings=features.embeddings, patient_keys=patient_keys)


def _concatenate_partitions(partitions: Iterator[Features]) -> Features:
    numeric_values, string_columns, lengths, elapsed_minutes = [], [], [], []
    with ExitStack() as stack:
        names = ("values", "observed", "minutes", "summaries")
        files = {name: stack.enter_context(TemporaryFile()) for name in names}
        for partition in partitions:
            assert partition.sequences is not None
            chunks = vars(partition.sequences) | {"summaries": partition.summaries}
            for name, file in files.items():
                file.write(np.ascontiguousarray(chunks[name]).data)
                file.flush()
            numeric_values.append(partition.numeric_values)
            string_columns.append(partition.string_columns)
            lengths.append(np.diff(partition.sequences.offsets))
            if partition.progress:
                elapsed_minutes.append(partition.progress.minutes)
        arrays = {
            name: np.memmap(file, chunks[name].dtype, "r").reshape(-1, *chunks[name].shape[1:])
            for name, file in files.items()
        }
    summaries = arrays.pop("summaries")
    sequences = RaggedSequences(**arrays, offsets=compute_offsets(np.concatenate(lengths)))
    values, progress = np.concatenate(numeric_values), None
    if elapsed_minutes:
        progress = Progress(np.concatenate(elapsed_minutes), np.ones(len(values), bool))
    return Features(values, pl.concat(string_columns), sequences, summaries, progress=progress)
