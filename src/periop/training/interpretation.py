"""Feature attributions of a site's final models, for a sample of cases and for one case."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from periop.core.parameters import DeviceName, ExplanationSettings
from periop.evaluation.study_outputs import StudyExplanations
from periop.explanation.attribution import Attribution, compute_attribution, sum_by_variable
from periop.explanation.sample_attributions import tabulate_attributions
from periop.explanation.specification import build_specification
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.devices import translate_gpu_memory_errors
from periop.preprocessing.preprocessor import ModelInputs
from periop.schema.cohort import Cohort
from periop.training.cross_validation import FittedFold, FittedFolds
from periop.training.model_effects import compute_model_effects

if TYPE_CHECKING:
    from periop.models.neural.prime_moe import PrimeMoeModel

_DEFAULT_EXPLAINED_MODELS = ("prime_moe", "bert_dnn", "xgboost")
_EXACT_SAMPLE_FACTOR = 5


@dataclass(frozen=True)
class RoutingWeights:
    """The weight that PRIME-MoE's router gives each expert for each case."""

    weights: pl.DataFrame  # as `StudyExplanations.routing_weights`


def compute_routing_weights(fitted_folds: FittedFolds, features: Features) -> RoutingWeights:
    """Apply the router of the final PRIME-MoE in `fitted_folds` to its test rows of `features`.

    A fold without test rows uses its training rows. The table is empty without PRIME-MoE.
    """
    final_fold = fitted_folds.final_fold
    if "prime_moe" not in final_fold.fit_results:
        return RoutingWeights(pl.DataFrame())
    rows = _select_explanation_indices(final_fold)
    inputs = final_fold.prepared_fold.preprocessor.transform_rows(
        features, rows, include_sequences=False
    )
    model = cast("PrimeMoeModel", final_fold.fit_results["prime_moe"].model)
    weights = model.compute_routing_weights(inputs)
    case_count, expert_count = weights.shape
    table = {
        "case_id": features.string_columns["case_id"].gather(np.repeat(rows, expert_count)),
        "expert": np.tile(np.arange(1, expert_count + 1), case_count),
        "weight": weights.ravel().astype(np.float64),
    }
    return RoutingWeights(pl.DataFrame(table))


def explain_models(
    cohort: Cohort,
    fitted_folds: FittedFolds,
    features: Features,
    predictors: Predictors,
    routing: RoutingWeights,
    settings: ExplanationSettings,
    seed: int,
    device: DeviceName = "cpu",
) -> StudyExplanations:
    """Compute attributions for the recommended model, PRIME-MoE, BERT-DNN and XGBoost, if trained.

    Also compute the effects of the baseline predictors in every model, and the specification.

    Args:
        cohort: The training site.
        fitted_folds: Only the final fold is explained.
        features: The features of the study cases of `cohort`.
        predictors: Gives the display labels.
        routing: The result of `compute_routing_weights`.
        settings: Gives the sample size and the tolerance of the attributions.
        seed: Seed for sampling the cases.
        device: The device on which network attributions are computed.
    """
    final_fold = fitted_folds.final_fold
    rng = np.random.default_rng(seed)
    shuffled_indices = rng.permutation(_select_explanation_indices(final_fold))
    rows = shuffled_indices[: settings.cases]
    sample = features.take_rows(rows)
    inputs = final_fold.prepared_fold.preprocessor.transform(sample)
    labels, series_names = predictors.labels, inputs.feature_schema.sequence_variables

    raw_attributions: dict[str, Attribution] = {}
    importance, completeness = [], []
    case_attributions = case_expert_weights = pl.DataFrame()
    for name in dict.fromkeys((*_DEFAULT_EXPLAINED_MODELS, final_fold.recommended_model)):
        if name not in final_fold.fit_results:
            continue
        fit = final_fold.fit_results[name]
        with translate_gpu_memory_errors(f"Explaining {name}"):
            raw_attributions[name] = compute_attribution(
                fit.model, inputs, settings.tolerance, raw_attributions, device
            )
        attribution = raw_attributions[name].apply_calibration(fit.calibration)
        log_odds = fit.calibration.compute_log_odds(fit.model.predict(inputs))
        variables, values = attribution.aggregate_by_variable(inputs)
        error = np.abs(attribution.baseline + values.sum(axis=1) - log_odds)
        keys = {"model": name, "method": attribution.method}
        completeness.append(
            keys | {"cases": len(rows), "mean_error": error.mean(), "max_error": error.max()}
        )
        importance += [
            keys
            | {
                "part": "series" if variable in series_names else "static",
                "variable": variable,
                "label": labels[variable],
                "importance": mean,
            }
            for variable, mean in zip(variables, np.abs(values).mean(axis=0), strict=True)
        ]
        if name == "prime_moe":
            case_index = int(log_odds.argmax())
            case_attributions = _build_case_attributions(
                attribution, inputs, sample, case_index, labels
            )
            risk = final_fold.build_risk_model(name).predict_risk(sample)[case_index]
            case_expert_weights = routing.weights.filter(
                case_id=sample.string_columns["case_id"][case_index]
            ).select("expert", "weight", risk=pl.lit(risk))
    risk_models = {name: final_fold.build_risk_model(name) for name in final_fold.fit_results}
    train_indices = final_fold.prepared_fold.fold.train_indices
    recommended_model = risk_models[final_fold.recommended_model]
    attribution = raw_attributions[final_fold.recommended_model]
    if attribution.has_exact_method:  # which is fast enough to show rarer values too
        sample = features.take_rows(shuffled_indices[: _EXACT_SAMPLE_FACTOR * settings.cases])
        inputs = recommended_model.transform_features(sample)
        attribution = compute_attribution(recommended_model.model, inputs, settings.tolerance)
    attribution = attribution.apply_calibration(recommended_model.calibration)
    return StudyExplanations(
        cohort.site.name,
        pl.DataFrame(importance),
        pl.DataFrame(completeness),
        routing.weights,
        case_attributions,
        case_expert_weights,
        tabulate_attributions(attribution, inputs, sample, predictors),
        compute_model_effects(
            risk_models,
            final_fold.prepared_fold,
            features,
            rows,
            predictors,
            final_fold.ineligible_models,
        ),
        build_specification(risk_models, features, train_indices, predictors),
    )


def _select_explanation_indices(final_fold: FittedFold) -> np.ndarray:
    """Return the test rows, or the training rows of a model that was refitted on all rows."""
    fold = final_fold.prepared_fold.fold
    return fold.test_indices if len(fold.test_indices) else fold.train_indices


def _build_case_attributions(
    attribution: Attribution,
    inputs: ModelInputs,
    features: Features,
    case_index: int,
    labels: dict[str, str],
) -> pl.DataFrame:
    assert features.sequences is not None
    assert attribution.sequences is not None
    bins = slice(*features.sequences.offsets[case_index : case_index + 2])
    tabular_names, totals = sum_by_variable(
        attribution.tabular[case_index], inputs.feature_schema.tabular_variables
    )
    series_names, by_bin = sum_by_variable(
        attribution.sequences[bins], inputs.feature_schema.sequence_variables
    )
    tabular_labels = {
        name: f"{labels[name]} (summaries)" if name in series_names else labels[name]
        for name in tabular_names
    }
    rows = [
        (tabular_labels[name], None, value)
        for name, value in zip(tabular_names, totals, strict=True)
    ] + [
        (labels[name], float(minute), value)
        for minute, values in zip(features.sequences.minutes[bins], by_bin, strict=True)
        for name, value in zip(series_names, values, strict=True)
    ]
    schema = {"label": pl.String, "minute": pl.Float64, "attribution": pl.Float64}
    return pl.DataFrame(rows, schema=schema, orient="row")
