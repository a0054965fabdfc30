"""Prediction from XGBoost's JSON without XGBoost, whose import also loads scikit-learn."""

import json
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from periop.core.jit import njit


@dataclass(frozen=True)
class BoostedTrees:
    """The nodes of all trees of a `binary:logistic` booster, concatenated."""

    column_count: int
    base_margin: np.float32
    max_depth: int
    root_indices: np.ndarray  # unsigned, as are the others, for which indexing is faster
    child_indices: np.ndarray  # nodes × 3: left, right, and for NaN; a leaf is its own child
    split_columns: np.ndarray
    node_values: np.ndarray  # float32: the threshold of a split, or the log odds of a leaf

    @classmethod
    def from_json(cls, booster_json: bytes) -> Self:
        """Parse `booster_json`. Raise `ValueError` unless it is a sum of numeric trees."""
        learner = json.loads(booster_json)["learner"]
        booster, parameters = learner["gradient_booster"], learner["learner_model_param"]
        if (booster["name"], learner["objective"]["name"]) != ("gbtree", "binary:logistic"):
            raise ValueError("booster_json must be a gbtree with the objective binary:logistic.")
        trees = booster["model"]["trees"]

        def concatenate_nodes(key: str, dtype: type = np.int64) -> np.ndarray:
            return np.array([value for tree in trees for value in tree[key]], dtype)

        if concatenate_nodes("split_type").any():
            raise ValueError("booster_json must not have categorical splits.")
        node_counts = np.array([len(tree["left_children"]) for tree in trees], np.int64)
        root_indices = node_counts.cumsum() - node_counts
        left, right = concatenate_nodes("left_children"), concatenate_nodes("right_children")
        default = np.where(concatenate_nodes("default_left"), left, right)
        children = np.column_stack([left, right, default])
        children += np.repeat(root_indices, node_counts)[:, None]
        node_indices, is_leaf = np.arange(len(left))[:, None], left < 0
        children[is_leaf] = node_indices[is_leaf]
        column_count = int(parameters["num_feature"])
        split_columns = np.where(is_leaf, 0, concatenate_nodes("split_indices")).astype(np.uint32)
        is_valid = is_leaf[:, None] | ((node_indices < children) & (children < len(left)))
        if not is_valid.all() or (split_columns >= column_count).any():
            raise ValueError("booster_json has a node or column index that is out of range.")
        base_risk = np.float32(parameters["base_score"].strip("[]"))
        return cls(
            column_count,
            np.float32(-math.log(1 / base_risk - 1)),
            _compute_max_depth(root_indices, children),
            root_indices.astype(np.uint32),
            children.astype(np.uint32),
            split_columns,
            concatenate_nodes("split_conditions", np.float32),
        )

    def predict_margins(self, tabular: np.ndarray) -> np.ndarray:
        """Return the float32 log odds of each row of `tabular`, in which NaN is missing."""
        if tabular.shape[1] != self.column_count:
            raise ValueError(f"tabular has {tabular.shape[1]} columns, not {self.column_count}.")
        margins = np.full(len(tabular), self.base_margin)
        _add_leaf_values(
            np.ascontiguousarray(tabular, np.float32),
            self.max_depth,
            self.root_indices,
            self.child_indices,
            self.split_columns,
            self.node_values,
            margins,
        )
        return margins


def _compute_max_depth(root_indices: np.ndarray, child_indices: np.ndarray) -> int:
    depth, nodes = 0, root_indices
    while (child_indices[nodes, 0] != nodes).any():
        depth, nodes = depth + 1, np.unique(child_indices[nodes])
    return depth


@njit(cache=True, nogil=True)
def _add_leaf_values(
    tabular: np.ndarray,
    max_depth: int,
    root_indices: np.ndarray,
    child_indices: np.ndarray,
    split_columns: np.ndarray,
    node_values: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Add each row's leaves to `margins`, in float32 and in the order that XGBoost uses.

    All trees descend one level at a time, so that no branch depends on the data.
    """
    nodes = root_indices.copy()
    for row, values in enumerate(tabular):
        nodes[:] = root_indices
        for _ in range(max_depth):
            for tree, node in enumerate(nodes):
                value = values[split_columns[node]]
                branch = 2 * np.isnan(value) + (value >= node_values[node])
                nodes[tree] = child_indices[node, branch]
        for node in nodes:
            margins[row] += node_values[node]
