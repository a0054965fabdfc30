"""The papers' class-imbalance corrections: class weights, undersampling and SMOTE."""

from dataclasses import replace

import numpy as np

from periop.core.optional_dependencies import require_optional_dependency
from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.folds import TRAIN_ONLY
from periop.preprocessing.preprocessor import ModelInputs

_SMOTE_NEIGHBOUR_COUNT = 5
_MISSING_INDICATOR_SCALE = 1e-3  # too small to affect the nearest-neighbour search


def compute_sample_weights(
    training_data: TrainingData[TabularSettings], row_indices: np.ndarray
) -> np.ndarray | None:
    """Return balanced class weights for the `row_indices` of `training_data`.

    Return None unless `imbalance` is "class_weights".
    """
    if training_data.settings.imbalance != "class_weights":
        return None
    outcome = training_data.outcome[row_indices]
    return 0.5 / np.where(outcome == 1, outcome.mean(), 1 - outcome.mean())


def compute_tree_sampling_rate(settings: TabularSettings, outcome: np.ndarray) -> float:
    """Return the proportion of the non-events in `outcome` that `settings` allow in one tree."""
    if settings.tree_survivors_per_death is None or not 0 < outcome.sum() < len(outcome):
        return 1.0
    return min(1.0, settings.tree_survivors_per_death * outcome.sum() / np.sum(outcome == 0))


def rebalance_training_data(
    training_data: TrainingData[TabularSettings], row_indices: np.ndarray
) -> TrainingData[TabularSettings]:
    """Return the `row_indices` of `training_data`, undersampled or oversampled as configured.

    No other row is read. The result has no sequences and no validation rows.
    """
    if sampling_ratio := training_data.settings.survivors_per_death:
        is_event = training_data.outcome[row_indices] == 1
        rng = np.random.default_rng(training_data.seed)
        non_event_indices = rng.permutation(row_indices[~is_event])
        sample_size = int(sampling_ratio * is_event.sum())
        row_indices = np.sort(np.r_[row_indices[is_event], non_event_indices[:sample_size]])
    inputs = training_data.inputs.take_tabular_rows(row_indices)
    outcome = training_data.outcome[row_indices]
    if training_data.settings.imbalance == "smote":
        inputs, outcome = _oversample_with_smote(inputs, outcome, training_data.seed)
    inner_fold_ids = np.full(len(outcome), TRAIN_ONLY)
    return replace(training_data, inputs=inputs, outcome=outcome, inner_fold_ids=inner_fold_ids)


def _oversample_with_smote(
    inputs: ModelInputs, outcome: np.ndarray, seed: int
) -> tuple[ModelInputs, np.ndarray]:
    require_optional_dependency("imblearn", "tabular.imbalance=smote")
    from imblearn.over_sampling import SMOTE

    neighbour_count = min(_SMOTE_NEIGHBOUR_COUNT, np.bincount(outcome).min() - 1)
    # A synthetic case gets the missing mask of its nearer parent. Otherwise trees could identify
    # synthetic cases by their missingness.
    incomplete_columns = np.flatnonzero(inputs.missing_mask.any(axis=0))
    indicators = _MISSING_INDICATOR_SCALE * inputs.missing_mask[:, incomplete_columns]
    augmented = np.hstack([inputs.tabular, indicators], dtype=np.float32)
    smote = SMOTE(k_neighbors=neighbour_count, random_state=seed)
    augmented, outcome = smote.fit_resample(augmented, outcome)
    tabular, indicators = np.hsplit(augmented, [inputs.tabular.shape[1]])
    missing_mask = np.zeros(tabular.shape, bool)
    missing_mask[:, incomplete_columns] = indicators > _MISSING_INDICATOR_SCALE / 2
    return ModelInputs(inputs.feature_schema, tabular.copy(), missing_mask, None, None), outcome
