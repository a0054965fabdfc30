"""Restriction of the ASA baseline to cases with a recorded, not imputed, ASA class."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from periop.features.extraction import Features
from periop.models.base import FitResult, TrainingData
from periop.preprocessing.preprocessor import Preprocessor


def find_scorable_cases(
    model_name: str, preprocessor: Preprocessor, features: Features
) -> np.ndarray:
    """Return a mask of the cases in `features` that count towards the results of `model_name`.

    `preprocessor` locates the ASA column. The mask is all true for models other than "asa".
    """
    if model_name != "asa":
        return np.ones(len(features), bool)
    return ~np.isnan(
        features.numeric_values[:, preprocessor.static_encoder.numeric_names.index("asa")]
    )


def fit_scorable_cases(
    fit_function: Callable[[TrainingData[Any]], FitResult],
    training_data: TrainingData[Any],
    is_scorable: np.ndarray,
) -> FitResult:
    """Call `fit_function` on the rows of `training_data` that `is_scorable` marks.

    `oof_logits` still covers every validation row, so that all models are compared on the same
    rows. All rows are used if the marked ones leave an inner fold without both classes.
    """
    if is_scorable.all() or not _supports_inner_folds(training_data, is_scorable):
        return fit_function(training_data)
    rows = np.flatnonzero(is_scorable)
    inputs = training_data.inputs.take_tabular_rows(rows)
    result = fit_function(
        replace(
            training_data,
            inputs=inputs,
            outcome=training_data.outcome[rows],
            inner_fold_ids=training_data.inner_fold_ids[rows],
            progress=training_data.progress.take_rows(rows) if training_data.progress else None,
        )
    )
    log_odds = result.model.predict(
        training_data.inputs.take_tabular_rows(training_data.validation_indices)
    )
    log_odds[is_scorable[training_data.validation_indices]] = result.oof_logits
    return replace(result, oof_logits=log_odds)


def _supports_inner_folds(training_data: TrainingData[Any], is_scorable: np.ndarray) -> bool:
    row_sets = [
        training_data.validation_indices,
        *(train_rows for train_rows, _ in training_data.inner_splits),
    ]
    return all(
        is_scorable[validation_rows].any() for _, validation_rows in training_data.inner_splits
    ) and all(
        len(np.unique(training_data.outcome[rows[is_scorable[rows]]])) == 2 for rows in row_sets
    )
