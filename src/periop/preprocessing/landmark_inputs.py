"""Model inputs with a row for each sampled landmark of each training case."""

from dataclasses import replace

import numpy as np

from periop.features.constants import FeatureConstants
from periop.features.extraction import Features
from periop.features.landmarks import Landmarks, iterate_landmark_features
from periop.preprocessing.preprocessor import ModelInputs, Preprocessor


def transform_landmarks(
    preprocessor: Preprocessor,
    features: Features,
    row_indices: np.ndarray,
    landmarks: Landmarks,
    constants: FeatureConstants,
    *,
    include_sequences: bool,
) -> ModelInputs:
    """Preprocess `landmarks` in chunks. The rows of a case share its sequence.

    Args:
        preprocessor: The fitted preprocessor.
        features: The features of all cases, at the end of surgery.
        row_indices: The rows of `features` to which `landmarks.case_indices` refers.
        landmarks: The rows of the result.
        constants: The constants with which `features` were built.
        include_sequences: Whether to include the sequences.
    """
    inputs = preprocessor.transform_rows(features, row_indices, include_sequences=include_sequences)
    expanded, row_offset = inputs.take_tabular_rows(landmarks.case_indices), 0
    for _, chunk_features in iterate_landmark_features(features, row_indices, landmarks, constants):
        chunk = preprocessor.transform(chunk_features, include_sequences=False)
        rows = slice(row_offset, row_offset := row_offset + len(chunk))
        expanded.tabular[rows], expanded.missing_mask[rows] = chunk.tabular, chunk.missing_mask
    if not include_sequences:
        return expanded
    return replace(
        expanded, sequences=inputs.sequences, offsets=inputs.offsets, prefixes=landmarks.prefixes
    )
