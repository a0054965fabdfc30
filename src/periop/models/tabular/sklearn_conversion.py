"""Conversion of a fitted scikit-learn classifier to arrays, or else to a pickle."""

import pickle
import re
from io import BytesIO
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from periop.models.calibration import RISK_EPSILON
from periop.models.tabular.sklearn_models import (
    FittedClassifier,
    LinearClassifier,
    PickledClassifier,
    TreeClassifier,
    clip_logits,
    compute_estimator_scores,
)
from periop.preprocessing.preprocessor import ModelInputs

# Types are matched exactly: a subclass could agree on the training rows and differ on others.
_TREE_TYPES = (DecisionTreeClassifier, ExtraTreeClassifier)
_FOREST_TYPES = (RandomForestClassifier, ExtraTreesClassifier)
_AFFINE_TYPES = (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler, PCA, TruncatedSVD)

# A forest's probability of 0 means "under one vote". A logit of -16 for all such cases would
# flatten the calibration slope, so the bound is as loose as the training predictions allow.
_MAX_CLIPPING_BOUND = 1e-3
_SCORE_TOLERANCE = 1e-6


class _ConversionError(Exception):
    """The estimator has no array form. The message is the reason."""


def convert_estimator(estimator: Any, training_inputs: ModelInputs) -> FittedClassifier:
    """Convert the fitted `estimator` to arrays if they reproduce it on `training_inputs`.

    Returns:
        The array form, or else a `PickledClassifier` with the reason.

    Raises:
        ValueError: If a score is NaN, or a decision function is infinite.
    """
    scores = compute_estimator_scores(estimator, training_inputs.tabular)
    bound = _select_clipping_bound(scores) if hasattr(estimator, "predict_proba") else None
    expected = clip_logits(scores, bound)
    if not np.isfinite(expected).all():
        raise ValueError("its predictions for the training rows are not finite")
    representation = " ".join(re.sub(r" at 0x\w+", "", repr(estimator)).split())
    description = f"The scikit-learn-compatible classifier {representation}."
    try:
        model = _convert_to_arrays(estimator, description, training_inputs.tabular.shape[1], bound)
        actual = clip_logits(model.predict(training_inputs), bound)
        if not np.allclose(actual, expected, rtol=0, atol=_SCORE_TOLERANCE):
            raise _ConversionError("its array form does not reproduce its predictions")
    except _ConversionError as reason:
        buffer = BytesIO()
        pickler = _CountingPickler(buffer)
        pickler.dump(estimator)
        content = np.frombuffer(buffer.getvalue(), np.uint8)
        description += " Its parameter count is the number of array elements that it holds."
        return PickledClassifier(description, content, str(reason), bound, pickler.element_count)
    return model


def _select_clipping_bound(logits: np.ndarray) -> float:
    """Return half of the smallest nonzero distance of a probability from 0 or 1, within limits."""
    distances = expit(-np.abs(logits[np.isfinite(logits)]))
    return float(np.clip(distances.min(initial=1) / 2, RISK_EPSILON, _MAX_CLIPPING_BOUND))


def _convert_to_arrays(
    estimator: Any, description: str, column_count: int, min_probability: float | None
) -> FittedClassifier:
    *transformers, classifier = _flatten_steps(estimator)
    if type(classifier) in (*_TREE_TYPES, *_FOREST_TYPES) and min_probability is not None:
        if transformers:
            raise _ConversionError("trees are stored as arrays only without preceding steps")
        members = classifier.estimators_ if type(classifier) in _FOREST_TYPES else [classifier]
        return _convert_trees([member.tree_ for member in members], description, min_probability)
    if not (_is_sklearn_type(classifier) and hasattr(classifier, "coef_")):
        raise _ConversionError(f"{type(classifier).__name__} has no array form")
    # An affine function is determined by its values at the origin and at the unit vectors.
    points = np.eye(column_count + 1, column_count, k=-1)
    for transformer in transformers:
        if not _is_affine(transformer):
            raise _ConversionError(f"its step {type(transformer).__name__} has no array form")
        points = np.asarray(transformer.transform(points))
    values = points @ np.ravel(classifier.coef_) + np.ravel(classifier.intercept_)[0]
    return LinearClassifier(description, values[1:] - values[0], float(values[0]))


def _flatten_steps(estimator: Any) -> list[Any]:
    """List the estimators that a prediction passes through, inside pipelines and searches."""
    if estimator is None or isinstance(estimator, str):  # "passthrough"
        return []
    if type(estimator) is Pipeline:
        return [step for _, child in estimator.steps for step in _flatten_steps(child)]
    if _is_sklearn_type(estimator) and hasattr(estimator, "best_estimator_"):
        return _flatten_steps(estimator.best_estimator_)
    return [estimator]


def _is_sklearn_type(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.")


def _is_affine(transformer: Any) -> bool:
    if type(transformer) is SimpleImputer:  # the inputs have no NaN
        return isinstance(marker := transformer.missing_values, float) and np.isnan(marker)
    if type(transformer) in _AFFINE_TYPES:
        return not getattr(transformer, "clip", False)
    return _is_sklearn_type(transformer) and isinstance(transformer, SelectorMixin)


def _convert_trees(trees: list[Any], description: str, min_probability: float) -> TreeClassifier:
    from periop.models.tabular.random_forest import export_trees  # imports Numba

    min_leaf_row_count = min(int(tree.n_node_samples.min()) for tree in trees)
    return TreeClassifier(description, *export_trees(trees), min_probability, min_leaf_row_count)


class _CountingPickler(pickle.Pickler):
    """Counts the elements of the arrays that it pickles."""

    element_count = 0

    def persistent_id(self, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self.element_count += value.size
        elif isinstance(value, bytes | bytearray):  # the state of a native library
            self.element_count += len(value)
