"""Additive attributions of log odds to inputs, by the method that suits each model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from periop.core.parameters import DeviceName
from periop.models.base import Model
from periop.models.calibration import Calibration
from periop.models.devices import resolve_device
from periop.models.ensemble import StackingEnsemble
from periop.models.equation.model import EquationModel
from periop.models.registry import MODELS, get_model_name
from periop.models.tabular.logistic import LogisticModel
from periop.models.tabular.sklearn_models import LinearClassifier
from periop.preprocessing.preprocessor import ModelInputs

if TYPE_CHECKING:
    from periop.models.neural.base import NetworkModel
    from periop.models.neural.bert_dnn import BertDnnModel
    from periop.models.tabular.xgboost_model import XGBoostModel


@dataclass(frozen=True)
class Attribution:
    """For each case, `baseline` and its attributions add up to the log odds."""

    method: str
    baseline: np.ndarray
    tabular: np.ndarray  # in the shape of `ModelInputs.tabular`
    sequences: np.ndarray | None = None  # in the shape of `ModelInputs.sequences`
    offsets: np.ndarray | None = None  # as in `ModelInputs.offsets`

    @property
    def has_exact_method(self) -> bool:
        """Whether it comes only from a model's terms and TreeSHAP, which need no approximation."""
        return set(self.method.split(" and ")) <= {"model terms", "SHAP"}

    def apply_affine_transform(self, factor: float, shift: float = 0) -> "Attribution":
        """Return the attribution of `factor × log odds + shift`."""
        sequences = None if self.sequences is None else factor * self.sequences
        baseline = factor * self.baseline + shift
        return replace(self, baseline=baseline, tabular=factor * self.tabular, sequences=sequences)

    def apply_calibration(self, calibration: Calibration) -> "Attribution":
        """Return the attribution of the log odds after `calibration`."""
        if not calibration.knots:
            return self.apply_affine_transform(calibration.slope, calibration.intercept)
        # A nonlinear calibration scales each case by the secant slope from its baseline.
        change, sequences = self.tabular.sum(axis=1), self.sequences
        if sequences is not None and self.offsets is not None:
            change = change + np.add.reduceat(sequences.sum(axis=1), self.offsets[:-1])
        change = np.where(np.abs(change) < 1e-9, 1e-9, change)
        baseline = calibration.compute_log_odds(self.baseline)
        calibrated_change = calibration.compute_log_odds(self.baseline + change) - baseline
        factor = (calibrated_change / change)[:, None]
        if sequences is not None and self.offsets is not None:
            sequences = sequences * factor.repeat(np.diff(self.offsets), axis=0)
        return replace(self, baseline=baseline, tabular=factor * self.tabular, sequences=sequences)

    def aggregate_by_variable(self, inputs: ModelInputs) -> tuple[list[str], np.ndarray]:
        """Sum over each variable's columns and bins in `inputs`, returning as `sum_by_variable`."""
        columns, values = inputs.feature_schema.tabular_variables, self.tabular
        if self.sequences is not None and inputs.offsets is not None:
            columns += inputs.feature_schema.sequence_variables
            values = np.hstack([values, np.add.reduceat(self.sequences, inputs.offsets[:-1])])
        return sum_by_variable(values, columns)


def sum_by_variable(
    values: np.ndarray, column_variables: tuple[str, ...]
) -> tuple[list[str], np.ndarray]:
    """Sum the columns of `values` that have the same entry in `column_variables`.

    Returns:
        The variable names, and an array of cases × variables.
    """
    names, membership = _build_membership_matrix(column_variables)
    return names, values @ membership.astype(np.float64)


def compute_attribution(
    model: Model,
    inputs: ModelInputs,
    tolerance: float,
    cached_attributions: Mapping[str, Attribution] | None = None,
    device: DeviceName = "cpu",
) -> Attribution:
    """Attribute the uncalibrated log odds of `model` to `inputs`.

    Args:
        model: A linear or additive model gives its terms, XGBoost gives TreeSHAP values, and a
            network gives integrated gradients. Any other gets permutation SHAP values.
        inputs: The preprocessed cases to explain.
        tolerance: The largest completeness error of integrated gradients, in log odds.
        cached_attributions: Attributions of `inputs` by model name, which an ensemble reuses.
        device: Where to compute the gradients of a network.
    """
    name = get_model_name(type(model))
    if isinstance(model, StackingEnsemble):
        parts = []
        for member_name, member in model.members.items():
            cached = (cached_attributions or {}).get(member_name)
            attribution = cached or compute_attribution(member, inputs, tolerance)
            parts.append(attribution.apply_affine_transform(model.weights[member_name]))
        sequences = [part.sequences for part in parts if part.sequences is not None]
        return Attribution(
            " and ".join(dict.fromkeys(part.method for part in parts)),
            np.sum([part.baseline for part in parts], axis=0),
            np.sum([part.tabular for part in parts], axis=0),
            np.sum(sequences, axis=0) if sequences else None,
            inputs.offsets,
        )
    if isinstance(model, LogisticModel | LinearClassifier | EquationModel):
        return Attribution(
            "model terms",
            np.full(len(inputs), model.intercept),
            model.compute_column_contributions(inputs),
        )
    if name == "xgboost":
        values = cast("XGBoostModel", model).compute_shap_values(inputs)
        return Attribution("SHAP", values[:, -1], values[:, :-1])
    if name in MODELS and MODELS[name].family in ("mixture", "network"):
        # Imported here, since it loads PyTorch and Captum.
        from periop.explanation.integrated_gradients import compute_integrated_gradients

        gradients = compute_integrated_gradients(
            cast("NetworkModel", model), inputs, tolerance, resolve_device(device)
        )
        return Attribution("integrated gradients", *gradients, inputs.offsets)
    if name == "bert_dnn":
        from periop.explanation.text_attribution import compute_text_attribution

        text_attribution = compute_text_attribution(cast("BertDnnModel", model), inputs, tolerance)
        return Attribution(
            "integrated gradients, shared equally among the texts", *text_attribution
        )
    return _compute_permutation_shap(model, inputs)


def _build_membership_matrix(column_variables: tuple[str, ...]) -> tuple[list[str], np.ndarray]:
    names = list(dict.fromkeys(column_variables))
    return names, np.array(column_variables)[:, None] == np.array(names)


def _compute_permutation_shap(model: Model, inputs: ModelInputs) -> Attribution:
    """Explain any tabular model by masking whole variables to their training mean."""
    import shap

    names, membership = _build_membership_matrix(inputs.feature_schema.tabular_variables)
    tabular, baseline = np.zeros(inputs.tabular.shape), np.empty(len(inputs))
    for row_index in range(len(inputs)):

        def predict_masked(variable_mask: np.ndarray, row_index: int = row_index) -> np.ndarray:
            column_mask = (variable_mask > 0)[:, membership.argmax(axis=1)]
            values, missing_mask = (
                column_mask * inputs.tabular[row_index],
                column_mask & inputs.missing_mask[row_index],
            )
            return model.predict(
                ModelInputs(inputs.feature_schema, values, missing_mask, None, None)
            )

        explainer = shap.PermutationExplainer(predict_masked, np.zeros((1, len(names))), seed=0)
        result = explainer(
            np.ones((1, len(names))), max_evals=4 * (2 * len(names) + 1), silent=True
        )
        tabular[row_index, membership.argmax(axis=0)], baseline[row_index] = (
            result.values[0],
            result.base_values[0],
        )
    return Attribution("SHAP by permutation", baseline, tabular)
