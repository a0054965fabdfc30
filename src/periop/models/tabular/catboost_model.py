"""CatBoost's symmetric trees, stored as arrays so that scoring does not need CatBoost."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.tabular.base import Hyperparameters, TabularModel, expand_parameter_grid
from periop.models.tabular.class_imbalance import compute_sample_weights
from periop.models.tabular.constraints import get_monotone_signs
from periop.preprocessing.preprocessor import ModelInputs

_BORDER_COUNT = 32


@dataclass(frozen=True)
class CatBoostModel(TabularModel):
    """Gradient-boosted symmetric (oblivious) trees."""

    split_columns: np.ndarray  # trees × depth; all nodes of a level share one split
    split_thresholds: np.ndarray
    leaf_values: np.ndarray  # trees × 2 ** depth
    bias: float
    hyperparameters: Hyperparameters

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the parameter grid of `settings.catboost`."""
        return expand_parameter_grid(settings.catboost)

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit on the `row_indices` of `training_data` with `hyperparameters`."""
        import catboost

        booster = catboost.CatBoost(
            {
                "loss_function": "Logloss",
                "iterations": hyperparameters["rounds"],
                "learning_rate": hyperparameters["learning_rate"],
                "depth": hyperparameters["depth"],
                "border_count": _BORDER_COUNT,
                "boost_from_average": True,
                "random_seed": training_data.seed,
                "thread_count": int(os.environ.get("OMP_NUM_THREADS", -1)),  # CatBoost ignores it
                "logging_level": "Silent",
                "allow_writing_files": False,
            }
        )
        if (signs := get_monotone_signs(training_data)).any():
            booster.set_params(monotone_constraints=signs.tolist())
        tabular, outcome = (
            training_data.inputs.tabular[row_indices],
            training_data.outcome[row_indices],
        )
        weights = compute_sample_weights(training_data, row_indices)
        booster.fit(tabular, outcome, sample_weight=weights)
        return cls.from_booster(booster, hyperparameters)

    @classmethod
    def from_booster(cls, booster: Any, hyperparameters: Hyperparameters) -> Self:
        """Convert a CatBoost `booster`, which was fitted with `hyperparameters`, to arrays."""
        with TemporaryDirectory() as directory:
            booster.save_model(f"{directory}/trees.json", format="json")
            model_json = json.loads(Path(directory, "trees.json").read_bytes())
        trees, (scale, (bias,)) = model_json["oblivious_trees"], model_json["scale_and_bias"]
        shape = len(trees), hyperparameters["depth"]
        split_columns = np.zeros(shape, np.int32)
        split_thresholds = np.full(shape, np.inf, np.float32)
        leaf_values = np.zeros((len(trees), 2 ** hyperparameters["depth"]))
        for tree_index, tree in enumerate(trees):  # a tree may have fewer levels than `depth`
            for level, split in enumerate(tree["splits"] or ()):
                split_columns[tree_index, level] = split["float_feature_index"]
                split_thresholds[tree_index, level] = split["border"]
            leaf_values[tree_index, : len(tree["leaf_values"])] = tree["leaf_values"]
        return cls(split_columns, split_thresholds, scale * leaf_values, bias, hyperparameters)

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`."""
        leaf_indices = np.zeros((len(inputs), len(self.leaf_values)), np.int32)
        for level in range(self.split_columns.shape[1]):
            values = inputs.tabular[:, self.split_columns[:, level]]
            leaf_indices += (values > self.split_thresholds[:, level]) << level
        tree_indices = np.arange(len(self.leaf_values))
        return self.leaf_values[tree_indices, leaf_indices].sum(axis=1) + self.bias

    @property
    def parameter_count(self) -> int:
        """The number of splits and leaves."""
        return self.split_columns.size + self.leaf_values.size

    @property
    def method_description(self) -> str:
        """The selected hyperparameters, for the report's Methods section."""
        return (
            "CatBoost with {rounds} trees of depth {depth} at a learning rate of {learning_rate:g}."
        ).format(**self.hyperparameters)
