"""Gradient-boosted trees with XGBoost."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from periop.core.lazy_imports import LazyModule
from periop.core.parallel_execution import exhaust_in_threads, get_core_count
from periop.core.parameters import TabularSettings
from periop.core.thread_limits import cap_openmp_threads
from periop.models.base import TrainingData, compute_log_loss
from periop.models.devices import resolve_device
from periop.models.tabular.base import (
    Hyperparameters,
    TabularModel,
    compute_search_loss,
    expand_parameter_grid,
    sample_training_rows,
)
from periop.models.tabular.boosted_trees import BoostedTrees
from periop.models.tabular.class_imbalance import compute_sample_weights, compute_tree_sampling_rate
from periop.models.tabular.constraints import get_baseline_signs
from periop.preprocessing.preprocessor import ModelInputs
from periop.schema.variables import SIGN_BY_RISK_DIRECTION

if TYPE_CHECKING:
    import xgboost
else:
    xgboost = LazyModule("xgboost")  # not needed to score

_ROUNDS_PER_CHECK = 10
_MAX_BIN_COUNT = 32
_MIN_GPU_CELL_COUNT = 10**7  # a smaller table trains faster on a CPU
_NON_BOOSTER_PARAMETERS = ("max_rounds", "patience", "monotone")


@dataclass(frozen=True)
class XGBoostModel(TabularModel):
    """An XGBoost booster, with optional monotone constraints from the risk directions."""

    booster_json: bytes  # XGBoost's own JSON
    hyperparameters: Hyperparameters

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the parameter grid of `settings.xgboost`, constrained if both levels say so."""
        is_monotone = settings.monotone and settings.xgboost.monotone
        return expand_parameter_grid(settings.xgboost.model_copy(update={"monotone": is_monotone}))

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit on the `row_indices` of `training_data` with `hyperparameters`, for `max_rounds`."""
        matrices = list(_iterate_training_matrices(training_data, row_indices, xgboost.DMatrix))
        parameters = _build_booster_parameters(training_data, hyperparameters, booster_count=1)
        booster = xgboost.Booster(parameters, matrices)
        for round_index in range(hyperparameters["max_rounds"]):
            booster.update(matrices[round_index % len(matrices)], round_index)
        return cls(bytes(booster.save_raw("json")), hyperparameters)

    @classmethod
    def evaluate_candidates(
        cls, training_data: TrainingData[TabularSettings]
    ) -> Iterator[tuple[Hyperparameters, np.ndarray]]:
        """Evaluate each candidate on `training_data`, with early stopping on the log loss."""
        return cls._search_with_early_stopping(training_data, compute_log_loss)

    @classmethod
    def evaluate_all_candidates(
        cls, training_data: TrainingData[TabularSettings]
    ) -> Iterator[tuple[Hyperparameters, np.ndarray]]:
        """Evaluate each candidate on `training_data`, with early stopping on the calibrated loss.

        If `patience` is None, every candidate is trained for `max_rounds`.
        """
        if training_data.settings.xgboost.patience is None:
            return super().evaluate_all_candidates(training_data)
        return cls._search_with_early_stopping(training_data, compute_search_loss)

    @classmethod
    def _search_with_early_stopping(
        cls,
        training_data: TrainingData[TabularSettings],
        compute_loss: Callable[[np.ndarray, np.ndarray], float],
    ) -> Iterator[tuple[Hyperparameters, np.ndarray]]:
        """Boost the inner folds in lockstep, and stop early on their pooled validation rows.

        These boosters are not shipped, so each reads only its first part of the non-events.
        """
        create_matrix = partial(xgboost.QuantileDMatrix, max_bin=_MAX_BIN_COUNT)
        train_matrices = [
            next(
                _iterate_training_matrices(
                    *sample_training_rows(training_data, rows), create_matrix
                )
            )
            for rows, _ in training_data.inner_splits
        ]
        validation_matrices = [
            xgboost.DMatrix(_restore_missing_values(training_data.inputs.take_tabular_rows(rows)))
            for _, rows in training_data.inner_splits
        ]
        for hyperparameters in cls.list_candidates(training_data.settings):
            parameters = _build_booster_parameters(
                training_data, hyperparameters, len(train_matrices)
            )
            matrix_pairs = zip(train_matrices, validation_matrices, strict=True)
            boosters = [xgboost.Booster(parameters, pair) for pair in matrix_pairs]
            max_rounds, patience = hyperparameters["max_rounds"], hyperparameters["patience"]
            check_interval = min(_ROUNDS_PER_CHECK, patience) if patience else max_rounds
            best_loss, best_rounds = np.inf, 0
            for start in range(0, max_rounds, check_interval):
                rounds = min(start + check_interval, max_rounds)
                exhaust_in_threads(
                    map(partial(booster.update, matrix), range(start, rounds))
                    for booster, matrix in zip(boosters, train_matrices, strict=True)
                )
                pairs = zip(boosters, validation_matrices, strict=True)
                scores = np.concatenate([b.predict(rows, output_margin=True) for b, rows in pairs])
                if (loss := compute_loss(training_data.validation_outcome, scores)) < best_loss:
                    best_loss, best_rounds, best_scores = loss, rounds, scores
                elif rounds - best_rounds >= patience:
                    break
            yield hyperparameters | {"max_rounds": best_rounds}, best_scores

    @cached_property
    def booster(self) -> xgboost.Booster:
        """The deserialized booster."""
        return xgboost.Booster(model_file=bytearray(self.booster_json))

    @cached_property
    def trees(self) -> BoostedTrees:
        """The trees as arrays."""
        return BoostedTrees.from_json(self.booster_json)

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`."""
        return self.trees.predict_margins(_restore_missing_values(inputs))

    def compute_shap_values(self, inputs: ModelInputs) -> np.ndarray:
        """Return exact TreeSHAP values for each column of `inputs`, then the expected log odds."""
        matrix = xgboost.DMatrix(_restore_missing_values(inputs))
        return self.booster.predict(matrix, pred_contribs=True)

    @property
    def parameter_count(self) -> int:
        """The number of tree nodes."""
        return sum(tree.count("\n") for tree in self.booster.get_dump())

    @property
    def method_description(self) -> str:
        """The selected hyperparameters, for the report's Methods section."""
        return (
            "XGBoost with {max_rounds} trees of depth {max_depth} at a learning rate of "
            "{learning_rate:g}."
        ).format(**self.hyperparameters)


def _restore_missing_values(inputs: ModelInputs) -> np.ndarray:
    """Replace imputed summaries with NaN, for which XGBoost learns a default branch."""
    return np.where(inputs.missing_mask, np.nan, inputs.tabular)


def _iterate_training_matrices(
    training_data: TrainingData[TabularSettings],
    row_indices: np.ndarray,
    create_matrix: Callable[..., xgboost.DMatrix],
) -> Iterator[xgboost.DMatrix]:
    """Partition the non-events among `row_indices`, and yield each part with all the events.

    A round's time is proportional to its rows, whatever `subsample` is. The weights make each part
    represent all rows. A `QuantileDMatrix` is the smaller, but is slow to alternate with others.
    """
    outcome = training_data.outcome[row_indices]
    part_count = round(1 / compute_tree_sampling_rate(training_data.settings, outcome))
    part_ids = np.random.default_rng(training_data.seed).permutation(len(outcome)) % part_count
    weights = np.where(outcome == 1, 1.0, part_count)
    if (class_weights := compute_sample_weights(training_data, row_indices)) is not None:
        weights *= class_weights
    for part_id in range(part_count):
        mask = (outcome == 1) | (part_ids == part_id)
        inputs = training_data.inputs.take_tabular_rows(row_indices[mask])
        yield create_matrix(_restore_missing_values(inputs), outcome[mask], weight=weights[mask])


def _build_booster_parameters(
    training_data: TrainingData[TabularSettings],
    hyperparameters: Hyperparameters,
    booster_count: int,
) -> Hyperparameters:
    """Return the parameters of one of `booster_count` boosters, which share the cores."""
    parameters = {
        key: value for key, value in hyperparameters.items() if key not in _NON_BOOSTER_PARAMETERS
    }
    for key in ("min_child_weight", "reg_lambda"):  # both are sums over cases
        parameters[key] *= training_data.rows_per_case
    schema = training_data.inputs.feature_schema
    if hyperparameters["monotone"] and schema.risk_directions:
        baseline_count = len(schema.static_variables)
        parameters["monotone_constraints"] = (
            *get_baseline_signs(schema)[:baseline_count].tolist(),
            *(SIGN_BY_RISK_DIRECTION.get(d, 0) for d in schema.risk_directions[baseline_count:]),
        )
    is_small = training_data.inputs.tabular.size < _MIN_GPU_CELL_COUNT
    prefers_cpu = training_data.device == "auto" and is_small
    return parameters | {
        "objective": "binary:logistic",
        "max_bin": _MAX_BIN_COUNT,
        "seed": training_data.seed,
        "seed_per_iteration": True,  # otherwise the boosters of a thread share one random stream
        "nthread": cap_openmp_threads(max(1, get_core_count() // booster_count)),
        "device": "cpu" if prefers_cpu else resolve_device(training_data.device),
    }
