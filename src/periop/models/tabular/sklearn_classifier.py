"""Any scikit-learn-compatible classifier as a tabular model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.registration import add_model_spec
from periop.models.registry import ModelSpec
from periop.models.tabular.base import Hyperparameters, TabularModel
from periop.models.tabular.class_imbalance import compute_sample_weights
from periop.models.tabular.sklearn_conversion import convert_estimator

ParameterChoices = Mapping[str, Sequence[Any] | np.ndarray]


def register_classifier(
    name: str,
    estimator: Any,
    *,
    label: str | None = None,
    param_grid: ParameterChoices | Sequence[ParameterChoices] | None = None,
) -> None:
    """Register a scikit-learn-compatible classifier, which `models=<name>` then selects.

    Args:
        name: Lower-case letters, digits and underscores.
        estimator: A classifier or pipeline with `predict_proba` or `decision_function`. It is
            cloned for each fit, and each `random_state` that is None gets the fold's seed.
        label: The model's name in the report and the bundle. Defaults to `name`.
        param_grid: The candidates to compare on the inner folds, as for `GridSearchCV`.

    Raises:
        PeriopError: If an argument is invalid, or `name` already has another definition.
    """
    _check_classifier(name, estimator)
    try:
        candidates = tuple(ParameterGrid(param_grid or {}))
        for candidate in candidates:
            _check_parameter_names(name, estimator, candidate)
            _check_classifier(name, _clone_with_parameters(estimator, candidate))
    except (TypeError, ValueError, RuntimeError) as error:
        raise PeriopError(
            f"The estimator or param_grid of the classifier '{name}' is invalid: {error}"
        ) from error
    definition = ClassifierDefinition(name, clone(estimator), candidates)
    label = name if label is None else label
    spec = ModelSpec(label, None, "tabular", is_default=False, plugin=definition)
    add_model_spec(name, spec, type(estimator).__module__)


@dataclass(frozen=True)
class ClassifierDefinition:
    """A registered classifier: an unfitted estimator, and the parameters to choose among."""

    name: str
    estimator: Any
    candidates: tuple[Hyperparameters, ...]

    def create_model_class(self) -> type:
        """Return a `TabularModel` subclass whose class methods fit this classifier."""
        return type(self.name, (_ClassifierAdapter,), {"definition": self})


class _ClassifierAdapter(TabularModel):
    """Never instantiated: each fit returns a `FittedClassifier`, which needs no registration."""

    outputs_logits: ClassVar[bool] = False  # its probabilities need not be calibrated
    definition: ClassVar[ClassifierDefinition]

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        return list(cls.definition.candidates)

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Any:
        name = cls.definition.name
        estimator = _clone_with_parameters(cls.definition.estimator, hyperparameters)
        for key, value in estimator.get_params().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                estimator.set_params(**{key: training_data.seed})
        fit_parameters = {}
        if (weights := compute_sample_weights(training_data, row_indices)) is not None:
            fit_parameters[_get_sample_weight_key(name, estimator)] = weights
        inputs = training_data.inputs.take_tabular_rows(row_indices)
        outcome = training_data.outcome[row_indices].astype(np.int64)
        try:
            estimator.fit(inputs.tabular.astype(np.float64), outcome, **fit_parameters)
            return convert_estimator(estimator, inputs)
        except ValueError as error:
            raise PeriopError(f"Cannot fit the classifier '{name}': {error}") from error


def _check_classifier(name: str, estimator: Any) -> None:
    if isinstance(estimator, type):
        raise PeriopError(
            f"The classifier '{name}' must be an instance, such as {estimator.__name__}(), "
            "not a class."
        )
    has_methods = all(hasattr(estimator, method) for method in ("fit", "get_params", "set_params"))
    has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
    # Outlier detectors and mixtures have these methods too. Their tags tell them apart.
    has_tags = hasattr(estimator, "__sklearn_tags__")
    if not (has_methods and has_scores) or (has_tags and not is_classifier(estimator)):
        raise PeriopError(
            f"The estimator of '{name}', a {type(estimator).__name__}, is not a classifier with "
            "predict_proba or decision_function. A class of your own must inherit "
            "ClassifierMixin and then BaseEstimator."
        )


def _check_parameter_names(name: str, estimator: Any, candidate: Hyperparameters) -> None:
    """Check the keys here, since some libraries' `set_params` accepts any key."""
    valid_keys = estimator.get_params()
    for key in candidate:
        is_in_replaced_step = any(key.startswith(f"{other}__") for other in candidate)
        if key not in valid_keys and not is_in_replaced_step:
            raise PeriopError(
                f"The param_grid of the classifier '{name}' has the key '{key}', which its "
                f"estimator lacks. {format_suggestion(key, valid_keys)}"
            )


def _clone_with_parameters(estimator: Any, parameters: Hyperparameters) -> Any:
    copy = clone(estimator)
    copy.set_params(**clone(parameters, safe=False))
    return copy


def _get_sample_weight_key(name: str, estimator: Any) -> str:
    """Return the keyword of `fit` that passes sample weights to the final classifier."""
    if isinstance(estimator, Pipeline):
        step_name, step = estimator.steps[-1]
        return f"{step_name}__{_get_sample_weight_key(name, step)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise PeriopError(
            f"tabular.imbalance=class_weights cannot be applied to the classifier '{name}': "
            f"{type(estimator).__name__}.fit has no sample_weight. Use smote or none."
        )
    return "sample_weight"
