"""A random forest, fitted by scikit-learn and stored as arrays so that loading runs no code."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from periop.core.jit import njit
from periop.core.logistic import logit
from periop.core.parallel_execution import map_in_threads
from periop.core.parameters import TabularSettings
from periop.features.sequences import compute_offsets
from periop.models.base import TrainingData, compute_log_loss
from periop.models.tabular.base import (
    Hyperparameters,
    TabularModel,
    expand_parameter_grid,
    is_unweighted_log_loss,
)
from periop.models.tabular.class_imbalance import compute_sample_weights, compute_tree_sampling_rate
from periop.models.tabular.constraints import get_monotone_signs
from periop.preprocessing.preprocessor import ModelInputs

# The weight of the training event rate in a prediction, which keeps the probability above zero.
PRIOR_WEIGHT = 0.02
_MIN_OUT_OF_BAG_TREE_COUNT = 150


@dataclass(frozen=True)
class RandomForestModel(TabularModel):
    """A random forest, with the nodes of all its trees concatenated."""

    root_indices: np.ndarray
    child_indices: np.ndarray  # nodes × (left, right), counted from the root; -1 at a leaf
    split_columns: np.ndarray
    split_thresholds: np.ndarray
    event_fractions: np.ndarray
    hyperparameters: Hyperparameters
    prior_weight: float = field(default_factory=lambda: PRIOR_WEIGHT)

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the parameter grid of `settings.random_forest`."""
        return expand_parameter_grid(settings.random_forest)

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Fit on the `row_indices` of `training_data` with `hyperparameters`."""
        trees, _ = _grow_trees(training_data, row_indices, hyperparameters)
        return cls(*export_trees(trees), hyperparameters)

    @classmethod
    def fit(cls, training_data: TrainingData[TabularSettings]) -> tuple[Self, np.ndarray]:
        """Fit `training_data` once per candidate, and validate on the out-of-bag patients.

        The inner folds are used instead with a single validation set, with resampling or another
        objective, and for a forest so small that its out-of-bag predictions would be noisy.
        """
        settings, outcome = training_data.settings, training_data.outcome
        if (
            len(training_data.inner_splits) == 1
            or not is_unweighted_log_loss(settings)
            or min(settings.random_forest.trees) < _MIN_OUT_OF_BAG_TREE_COUNT
        ):
            return super().fit(training_data)

        def fit_with_logits(hyperparameters: Hyperparameters) -> tuple[Self, np.ndarray]:
            trees, votes = _grow_trees(training_data, np.arange(len(outcome)), hyperparameters)
            model = cls(*export_trees(trees), hyperparameters)
            return model, model.convert_votes(votes)[training_data.validation_indices]

        return min(
            map(fit_with_logits, cls.list_candidates(settings)),
            key=lambda fit: compute_log_loss(training_data.validation_outcome, fit[1]),
        )

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`."""
        nodes = self.child_indices, self.split_columns, self.split_thresholds, self.event_fractions
        return self.convert_votes(_compute_mean_vote(inputs.tabular, self.root_indices, *nodes))

    def convert_votes(self, votes: np.ndarray) -> np.ndarray:
        """Return the log odds of the trees' mean `votes`, shrunk towards the event rate."""
        event_rate = self.event_fractions[self.root_indices].mean()
        return logit(votes + self.prior_weight * (event_rate - votes))

    @property
    def parameter_count(self) -> int:
        """The number of tree nodes."""
        return len(self.split_columns)

    @property
    def method_description(self) -> str:
        """The selected hyperparameters, for the report's Methods section."""
        template = (
            "A random forest of {trees} trees with at least {min_leaf_cases} patients per leaf."
        )
        return template.format(**self.hyperparameters)


def _grow_trees(
    training_data: TrainingData[TabularSettings],
    row_indices: np.ndarray,
    hyperparameters: Hyperparameters,
) -> tuple[list[Any], np.ndarray]:
    """Grow each tree on a bootstrap sample of the patients at `row_indices`.

    A tree reads one random row of each of its patients, so `min_leaf_cases` counts patients.

    Returns:
        scikit-learn's trees, and each row's mean vote among the trees that omit its patient.
    """
    from sklearn import config_context  # not needed to score
    from sklearn.tree import DecisionTreeRegressor  # for a binary target, its criterion is Gini's

    inputs = training_data.inputs.take_tabular_rows(row_indices)
    outcome, signs = training_data.outcome[row_indices], get_monotone_signs(training_data)
    has_keys = inputs.baseline and inputs.baseline.features.patient_keys is not None
    keys = inputs.get_baseline().get_patient_keys() if has_keys else row_indices
    _, patient_indices, row_counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows_by_patient = np.argsort(patient_indices, kind="stable")
    offsets = compute_offsets(row_counts)
    non_event_rate = compute_tree_sampling_rate(training_data.settings, outcome)
    rates = np.where(np.bincount(patient_indices, outcome) > 0, 1, non_event_rate)
    draw_count = min(round(rates.sum()), hyperparameters["max_rows_per_tree"])
    weights = (row_counts / rates)[patient_indices]
    if (class_weights := compute_sample_weights(training_data, row_indices)) is not None:
        weights *= class_weights
    tabular = np.ascontiguousarray(inputs.tabular, np.float32)

    def grow_tree(rng: np.random.Generator) -> tuple[Any, np.ndarray]:
        patient_draws = rng.multinomial(draw_count, rates / rates.sum())
        row_draws = np.zeros(len(outcome))
        row_draws[rows_by_patient[offsets[:-1] + rng.integers(row_counts)]] = patient_draws
        estimator = DecisionTreeRegressor(
            min_samples_leaf=hyperparameters["min_leaf_cases"],
            max_features="sqrt",
            monotonic_cst=signs if signs.any() else None,
            random_state=int(rng.integers(2**31)),
        )
        with config_context(skip_parameter_validation=True):
            tree = estimator.fit(tabular, outcome, row_draws * weights, check_input=False).tree_
        votes = tree.predict(tabular)[:, 0].astype(np.float32)
        return tree, np.where(patient_draws[patient_indices] == 0, votes, np.nan)

    generators = np.random.default_rng(training_data.seed).spawn(hyperparameters["trees"])
    trees, votes = zip(*map_in_threads(grow_tree, generators), strict=True)
    vote_counts = np.count_nonzero(~np.isnan(votes), axis=0)
    return list(trees), np.nansum(votes, axis=0, dtype=np.float64) / vote_counts.clip(min=1)


def export_trees(
    trees: list[Any],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the array fields of `RandomForestModel`, in order, for scikit-learn's `trees`."""
    return (
        compute_offsets(np.array([tree.node_count for tree in trees]))[:-1],
        np.concatenate([np.c_[t.children_left, t.children_right] for t in trees], dtype="i4"),
        np.concatenate([tree.feature for tree in trees], dtype="i4"),
        np.concatenate([tree.threshold for tree in trees]),
        np.concatenate([tree.value[:, 0, -1] for tree in trees]),
    )


@njit(cache=True, nogil=True, boundscheck=True)
def _compute_mean_vote(
    tabular: np.ndarray,
    root_indices: np.ndarray,
    child_indices: np.ndarray,
    split_columns: np.ndarray,
    split_thresholds: np.ndarray,
    event_fractions: np.ndarray,
) -> np.ndarray:
    votes = np.zeros(len(tabular))
    for case in range(len(tabular)):
        for root in root_indices:
            node = root
            while child_indices[node, 0] >= 0:
                is_right = tabular[case, split_columns[node]] > split_thresholds[node]
                node = root + child_indices[node, int(is_right)]
            votes[case] += event_fractions[node]
    return votes / len(root_indices)
