"""Feature selection by random forest importance, as the cardiac paper does in each fold."""

from dataclasses import replace

import numpy as np

from periop.features.extraction import Features
from periop.features.predictors import ELAPSED_TIME_VARIABLE
from periop.preprocessing.preprocessor import Preprocessor

_TREE_COUNT = 100
_MAX_ROWS_PER_TREE = 10_000


def select_columns_by_importance(
    preprocessor: Preprocessor,
    features: Features,
    row_indices: np.ndarray,
    outcome: np.ndarray,
    importance_fraction: float,
) -> Preprocessor:
    """Return `preprocessor` restricted to the most important tabular columns.

    Args:
        preprocessor: A fitted preprocessor without a column selection.
        features: The features of the cohort.
        row_indices: The training rows of `features`.
        outcome: The outcome of each of `row_indices`.
        importance_fraction: The fraction of the total importance that the selection must reach.
    """
    from sklearn.ensemble import RandomForestClassifier  # not needed to score

    forest = RandomForestClassifier(
        _TREE_COUNT,
        class_weight="balanced",
        max_samples=min(len(row_indices), _MAX_ROWS_PER_TREE),
        random_state=0,
    )
    inputs = preprocessor.transform_rows(features, row_indices, include_sequences=False)
    forest.fit(inputs.tabular, outcome)
    order = np.argsort(-forest.feature_importances_, kind="stable")
    cumulative_importance = forest.feature_importances_[order].cumsum()
    column_count = np.searchsorted(cumulative_importance, importance_fraction - 1e-9) + 1
    # Some models look these variables up by name, so each keeps a column.
    schema = preprocessor.feature_schema
    required_columns = [
        schema.tabular_variables.index(name)
        for name in {"asa", ELAPSED_TIME_VARIABLE, *schema.text_variables}
        if name in schema.tabular_variables
    ]
    selected_columns = np.union1d(order[:column_count], required_columns).astype(np.int64)
    return replace(preprocessor, selected_columns=selected_columns)
