"""The ranking of baseline variables by permutation importance, which orders a bundle's inputs."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from periop.core.parameters import FeatureSettings
from periop.evaluation.shared_prediction import predict_fold_logits
from periop.features.extraction import extract_features
from periop.features.predictors import Predictors
from periop.models.risk_model import RiskModel

_SAMPLE_SIZE = 100


def rank_static_variables(
    risk_models: Mapping[str, RiskModel],
    cases: pl.DataFrame,
    events: pl.LazyFrame,
    predictors: Predictors,
    settings: FeatureSettings,
) -> dict[str, list[str]]:
    """Order the variables other than series by their effect on each model's log odds.

    Args:
        risk_models: One fold's models, by name.
        cases: Its training rows. Each case in a sample takes another's value of each variable.
        events: An empty table of readings.
        predictors: The study's variables.
        settings: How features are extracted.

    Returns:
        By model, the variable names from the largest mean absolute change to the smallest.
    """
    if not risk_models:
        return {}
    names = [name for name in predictors.variables if name not in predictors.series]
    row_indices = np.random.default_rng(0).integers(len(cases), size=(2, _SAMPLE_SIZE))
    sample, donors = (cases[rows] for rows in row_indices)
    # A case whose donor has the same value keeps its log odds, so it is not predicted again.
    masks = [sample[name].ne_missing(donors[name]) for name in names]
    permuted = [
        sample.with_columns(donors[name]).filter(mask)
        for name, mask in zip(names, masks, strict=True)
    ]
    features = extract_features(pl.concat([sample, *permuted]), events, predictors, settings)
    variable_indices, case_indices = np.array(masks, bool).reshape(-1, _SAMPLE_SIZE).nonzero()
    rankings = {}
    for model_name, log_odds in predict_fold_logits(risk_models, features).items():
        changes = np.abs(log_odds[_SAMPLE_SIZE:] - log_odds[case_indices])
        importance = (np.bincount(variable_indices, changes, len(names)) / _SAMPLE_SIZE).round(5)
        rankings[model_name] = [names[index] for index in np.argsort(-importance, kind="stable")]
    return rankings
