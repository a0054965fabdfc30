"""Attribution of each case's calibrated log odds to its inputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from periop.bundle.bundle import Bundle
from periop.explanation.attribution import compute_attribution, sum_by_variable
from periop.inference.scoring import FeatureSnapshot
from periop.models.base import Model
from periop.models.ensemble import StackingEnsemble
from periop.models.registry import get_model_name
from periop.preprocessing.preprocessor import ModelInputs

if TYPE_CHECKING:
    from periop.models.neural.prime_moe import PrimeMoeModel

BASELINE_VARIABLE = "baseline"
_CASES_PER_CHUNK = 500


@dataclass(frozen=True)
class Explanation:
    """Attributions in calibrated log odds, as returned by `RiskCalculator.explain`.

    Only the cases that have a `risk` or a `score_if_ended_now` are included. Attributions
    describe the model, and are not causal effects.

    Attributes:
        method: Name of the attribution method: SHAP, integrated gradients or the model's own
            additive terms. For an ensemble, the methods of its members.
        attributions: One row per case and input, with `case_id`, `variable`, `label` and
            `attribution`. A case's first row is the variable `baseline`, and its rows sum to
            `log(risk / (1 - risk))`.
        by_minute: The same columns and `minute`, for the part of each series' attribution that
            a network reads from each time step. Empty for a model that reads no sequences.
        experts: One row per case and expert, with `case_id`, `expert` (numbered from 1) and the
            `weight` that PRIME-MoE's router gives it. Empty unless the model is or includes
            PRIME-MoE.
    """

    method: str
    attributions: pd.DataFrame
    by_minute: pd.DataFrame
    experts: pd.DataFrame


def explain_snapshot(bundle: Bundle, snapshot: FeatureSnapshot, tolerance: float) -> Explanation:
    """Explain the predictions of `bundle` for the scored cases of `snapshot`.

    `tolerance` bounds the completeness error of integrated gradients, in uncalibrated log odds.
    """
    risk_model, labels = bundle.risk_model, bundle.manifest.predictors.labels
    labels = labels | {BASELINE_VARIABLE: "Baseline"}
    scored_indices = snapshot.get_scored_indices()
    method, total_frames, minute_frames, expert_frames = "", [], [], []
    for start in range(0, len(scored_indices), _CASES_PER_CHUNK):
        features = snapshot.features.take_rows(scored_indices[start : start + _CASES_PER_CHUNK])
        case_ids = features.string_columns["case_id"].to_numpy()
        inputs = risk_model.transform_features(features)
        attribution = compute_attribution(risk_model.model, inputs, tolerance)
        raw_logits = risk_model.predict_raw_logits(features)
        baseline = risk_model.calibrate_logits(attribution.baseline, features.progress)
        # The secant slope of the calibration map makes attributions sum to the calibrated log
        # odds, whether or not that map is logistic.
        calibrated_delta = risk_model.calibrate_logits(raw_logits, features.progress) - baseline
        raw_delta = raw_logits - attribution.baseline
        slope = np.divide(
            calibrated_delta, raw_delta, out=np.ones(len(case_ids)), where=raw_delta != 0
        )[:, None]

        method, (names, values) = attribution.method, attribution.aggregate_by_variable(inputs)
        values = np.column_stack([baseline, slope * values])
        case_keys, row_labels = {"case_id": case_ids}, [BASELINE_VARIABLE, *names]
        total_frames.append(_build_long_frame(case_keys, "variable", row_labels, values))
        if attribution.sequences is not None and features.sequences is not None:
            step_cases = np.repeat(np.arange(len(case_ids)), np.diff(features.sequences.offsets))
            names, values = sum_by_variable(
                attribution.sequences, inputs.feature_schema.sequence_variables
            )
            step_keys = {"case_id": case_ids[step_cases], "minute": features.sequences.minutes}
            minute_frames.append(
                _build_long_frame(step_keys, "variable", names, slope[step_cases] * values)
            )
        if (weights := _compute_router_weights(risk_model.model, inputs)) is not None:
            expert_numbers = list(range(1, weights.shape[1] + 1))
            expert_frames.append(
                _build_long_frame(case_keys, "expert", expert_numbers, weights, "weight")
            )

    def concatenate_frames(frames: list[pd.DataFrame], *columns: str) -> pd.DataFrame:
        if not frames:
            return pd.DataFrame(columns=list(columns))
        table = pd.concat(frames, ignore_index=True)
        if "label" in columns:
            table["label"] = table["variable"].map(labels)
        return table[list(columns)]

    return Explanation(
        method,
        concatenate_frames(total_frames, "case_id", "variable", "label", "attribution"),
        concatenate_frames(minute_frames, "case_id", "minute", "variable", "label", "attribution"),
        concatenate_frames(expert_frames, "case_id", "expert", "weight"),
    )


def _build_long_frame(
    id_columns: dict[str, np.ndarray],
    variable_column: str,
    column_labels: list[str] | list[int],
    values: np.ndarray,
    value_column: str = "attribution",
) -> pd.DataFrame:
    """Melt the matrix `values` into one row per cell, repeating `id_columns`."""
    repeated_ids = {key: np.repeat(ids, len(column_labels)) for key, ids in id_columns.items()}
    value_columns = {
        variable_column: np.tile(column_labels, len(values)),
        value_column: values.ravel().astype(np.float64),
    }
    return pd.DataFrame(repeated_ids | value_columns)


def _compute_router_weights(model: Model, inputs: ModelInputs) -> np.ndarray | None:
    """Return the cases × experts weights of PRIME-MoE, or None if `model` does not include it."""
    if isinstance(model, StackingEnsemble):
        members = model.members
    else:
        members = {get_model_name(type(model)): model}
    if "prime_moe" not in members:
        return None
    return cast("PrimeMoeModel", members["prime_moe"]).compute_routing_weights(inputs)
