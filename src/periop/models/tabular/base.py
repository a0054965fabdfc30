"""The base class of tabular models: a grid search on the inner folds, then a refit."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np

from periop.core.configuration import FrozenModel
from periop.core.discrimination import compute_average_precision
from periop.core.parameters import TabularSettings
from periop.models.base import Model, TrainingData, compute_log_loss
from periop.models.calibration import fit_calibration
from periop.models.tabular.class_imbalance import rebalance_training_data
from periop.models.thresholds import compute_recall_precision_objective

Hyperparameters = dict[str, Any]


class TabularModel(Model):
    """A model of `ModelInputs.tabular`, whose hyperparameters are chosen on the inner folds."""

    outputs_logits: ClassVar[bool] = True  # rather than a score on another scale

    @classmethod
    @abstractmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the hyperparameter candidates, given the `tabular` parameters in `settings`."""

    @classmethod
    @abstractmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit a model with `hyperparameters` on the `row_indices` of `training_data`."""

    @classmethod
    def evaluate_candidates(
        cls, training_data: TrainingData[TabularSettings]
    ) -> Iterator[tuple[Hyperparameters, np.ndarray]]:
        """Yield each candidate with its out-of-fold logits on `training_data`.

        This is called only for the unweighted log loss. Override it with a faster search.
        """
        return cls.evaluate_all_candidates(training_data)

    @classmethod
    def evaluate_all_candidates(
        cls, training_data: TrainingData[TabularSettings]
    ) -> Iterator[tuple[Hyperparameters, np.ndarray]]:
        """Yield each candidate with its out-of-fold scores on `training_data`.

        This supports any `imbalance`, `survivors_per_death` and `objective`.
        """
        candidates, scores = cls.list_candidates(training_data.settings), []
        for train_indices, validation_indices in training_data.inner_splits:
            rebalanced = rebalance_training_data(training_data, train_indices)
            inputs = training_data.inputs.take_tabular_rows(validation_indices)
            row_indices = np.arange(len(rebalanced.outcome))
            scores.append(
                [
                    cls.fit_candidate(rebalanced, row_indices, candidate).predict(inputs)
                    for candidate in candidates
                ]
            )
        return zip(candidates, np.concatenate(scores, axis=1), strict=True)

    @classmethod
    def compute_candidate_loss(
        cls,
        training_data: TrainingData[TabularSettings],
        hyperparameters: Hyperparameters,
        oof_logits: np.ndarray,
    ) -> float:
        """Return the log loss of `oof_logits` on `training_data`, for `hyperparameters`."""
        return compute_log_loss(training_data.validation_outcome, oof_logits)

    @classmethod
    def select_hyperparameters(
        cls, training_data: TrainingData[TabularSettings]
    ) -> tuple[Hyperparameters, np.ndarray]:
        """Return the best candidate for `training_data`, and its out-of-fold scores."""
        if cls.outputs_logits and is_unweighted_log_loss(training_data.settings):
            return min(
                cls.evaluate_candidates(training_data),
                key=lambda result: cls.compute_candidate_loss(training_data, *result),
            )
        return min(
            cls.evaluate_all_candidates(training_data),
            key=lambda result: compute_objective(training_data, result[1]),
        )

    @classmethod
    def refit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit with `hyperparameters` on the `row_indices` of `training_data`, after resampling."""
        return cls.fit_candidate(*sample_training_rows(training_data, row_indices), hyperparameters)

    @classmethod
    def fit(cls, training_data: TrainingData[TabularSettings]) -> tuple[Self, np.ndarray]:
        """Tune on `training_data`, and return the refitted model and its out-of-fold scores."""
        hyperparameters, scores = cls.select_hyperparameters(training_data)
        # A single validation set stays out of the refit, so that its calibration applies.
        splits = training_data.inner_splits
        row_indices = splits[0][0] if len(splits) == 1 else np.arange(len(training_data.outcome))
        return cls.refit_candidate(training_data, row_indices, hyperparameters), scores


def is_unweighted_log_loss(settings: TabularSettings) -> bool:
    """Return whether `settings` select by the log loss, with no correction for class imbalance."""
    is_sampled = settings.survivors_per_death is not None
    return settings.imbalance == "none" and settings.objective == "log_loss" and not is_sampled


def sample_training_rows(
    training_data: TrainingData[TabularSettings], row_indices: np.ndarray
) -> tuple[TrainingData[TabularSettings], np.ndarray]:
    """Resample the `row_indices` of `training_data` as its settings specify.

    Returns:
        The training data to fit, and the indices of its rows to use.
    """
    if is_unweighted_log_loss(training_data.settings):
        return training_data, row_indices
    sampled = rebalance_training_data(training_data, row_indices)
    return sampled, np.arange(len(sampled.outcome))


def compute_search_loss(outcome: np.ndarray, scores: np.ndarray) -> float:
    """Return the log loss of `scores` against `outcome`, calibrated to undo any rebalancing.

    It is not clipped, so that a candidate's extreme errors count in full.
    """
    return compute_log_loss(outcome, fit_calibration(outcome, scores).compute_log_odds(scores))


def compute_objective(training_data: TrainingData[TabularSettings], scores: np.ndarray) -> float:
    """Compute the objective of `training_data` for out-of-fold `scores`. Lower is better."""
    outcome, settings = training_data.validation_outcome, training_data.settings
    if settings.objective == "log_loss":
        return compute_search_loss(outcome, scores)
    # The alert threshold is a raw probability of 0.5 with balanced classes, else the event rate.
    if settings.imbalance == "none":
        alerts = fit_calibration(outcome, scores).compute_risk(scores) >= outcome.mean()
    else:
        alerts = scores >= 0
    return -compute_recall_precision_objective(
        alerts[outcome == 1].mean(), compute_average_precision(outcome, scores)
    )


def expand_parameter_grid(settings: FrozenModel) -> list[Hyperparameters]:
    """Return the Cartesian product of the fields of `settings`. A tuple lists a field's choices."""
    choices = {key: value if isinstance(value, tuple) else (value,) for key, value in settings}
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
