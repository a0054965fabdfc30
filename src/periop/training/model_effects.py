"""The effects of the baseline predictors in a fold's models, and the check of their directions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

from periop.evaluation.study_outputs import ModelEffects
from periop.explanation.adjusted_effects import estimate_adjusted_effects
from periop.explanation.input_grids import InputGrid, build_input_grids
from periop.explanation.sweeps import FALL_TOLERANCE_LOG_ODDS, order_by_severity, predict_sweeps
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.risk_model import RiskModel
from periop.training.fold_preparation import PreparedFold

# The quantiles in a grid, and the rows in all sweeps. Recurrent networks and kernel methods are
# slow, so their limits are lower, and their rows are also limited in proportion to the cohort.
_POINT_COUNT, _SLOW_POINT_COUNT = 17, 9
_MAX_ROW_COUNT, _SLOW_MAX_ROW_COUNT, _SLOW_ROWS_PER_CASE = 60_000, 20_000, 4
_MIN_CASE_COUNT = 10
# A predictor without a direction needs only a mean curve, so it is swept in fewer cases.
_UNDIRECTED_CASE_DIVISOR = 4
_ELIGIBILITY_CASE_COUNT = 100

Sweeps = dict[str, dict[str, np.ndarray]]


def compute_model_effects(
    risk_models: Mapping[str, RiskModel],
    prepared_fold: PreparedFold,
    features: Features,
    sample_indices: np.ndarray,
    predictors: Predictors,
    ineligible_models: tuple[str, ...] = (),
) -> ModelEffects:
    """Sweep each baseline predictor in every model, and test the directions against the data.

    Args:
        risk_models: The models of `prepared_fold`, by name.
        prepared_fold: Its training rows give the grids and the adjusted effects.
        features: The features of the cohort.
        sample_indices: The cases to sweep, in random order. A limit on rows may cut it short.
        predictors: Gives the rules of derived variables.
        ineligible_models: Copied to the result.
    """
    encoder, variables = prepared_fold.preprocessor.static_encoder, predictors.numeric_variables
    train_indices = prepared_fold.fold.train_indices
    is_slow = _has_slow_model(risk_models)
    point_count = _SLOW_POINT_COUNT if is_slow else _POINT_COUNT
    grids = build_input_grids(encoder, features, train_indices, point_count)
    directed, undirected = [g for g in grids if g.sign], [g for g in grids if not g.sign]
    rows_per_case = _count_values(directed) + _count_values(undirected) / _UNDIRECTED_CASE_DIVISOR
    rows = sample_indices[: _compute_case_limit(is_slow, len(features), rows_per_case)]
    sweeps = predict_sweeps(risk_models, features.take_rows(rows), directed, variables)
    direction_checks = _summarize_falls(sweeps, directed)
    sample = features.take_rows(rows[: max(_MIN_CASE_COUNT, len(rows) // _UNDIRECTED_CASE_DIVISOR)])
    for name, sweep in predict_sweeps(risk_models, sample, undirected, variables).items():
        sweeps[name] |= sweep

    shareable_grids = [grid for grid in grids if grid.is_shareable.sum() > 1]
    static_features = replace(features, sequences=None, summaries=features.summaries[:, :0])
    adjusted_effects = estimate_adjusted_effects(
        encoder,
        static_features.take_rows(train_indices),
        prepared_fold.outcome,
        [grid for grid in shareable_grids if grid.sign],
        variables,
    )
    curves = _tabulate_curves(sweeps, shareable_grids)
    return ModelEffects(curves, direction_checks, adjusted_effects, ineligible_models)


def find_non_monotone_models(
    risk_models: Mapping[str, RiskModel], features: Features, train_indices: np.ndarray, seed: int
) -> tuple[str, ...]:
    """Return the names of the models whose risk falls as a predictor worsens in a training case.

    Args:
        risk_models: Models with the same preprocessor, by name.
        features: The features of the cohort.
        train_indices: The only rows that are read.
        seed: Seed for sampling the cases.
    """
    encoder = next(iter(risk_models.values())).preprocessor.static_encoder
    grids = build_input_grids(encoder, features, train_indices, _SLOW_POINT_COUNT)
    grids = [grid for grid in grids if grid.sign]
    limit = _compute_case_limit(_has_slow_model(risk_models), len(features), _count_values(grids))
    rows = np.random.default_rng(seed).permutation(train_indices)
    sample = features.take_rows(rows[: min(limit, _ELIGIBILITY_CASE_COUNT)])
    if encoder.imputer:  # a change of donor would count against every model alike
        sample = replace(sample, numeric_values=encoder.imputer.transform(sample.numeric_values))
    checks = _summarize_falls(predict_sweeps(risk_models, sample, grids, {}), grids)
    violations = (row["model"] for row in checks.to_dicts() if row["affected_cases"])
    return tuple(dict.fromkeys(violations))


def _has_slow_model(risk_models: Mapping[str, RiskModel]) -> bool:
    return any(
        r.model.uses_sequences or r.model.stores_training_cases for r in risk_models.values()
    )


def _count_values(grids: Sequence[InputGrid]) -> int:
    return sum(len(grid.values) for grid in grids)


def _compute_case_limit(is_slow: bool, cohort_size: int, rows_per_case: float) -> int:
    slow_row_count = min(_SLOW_MAX_ROW_COUNT, _SLOW_ROWS_PER_CASE * cohort_size)
    row_count = slow_row_count if is_slow else _MAX_ROW_COUNT
    return max(_MIN_CASE_COUNT, int(row_count / max(rows_per_case, 1)))


def _summarize_falls(sweeps: Sweeps, directed_grids: Sequence[InputGrid]) -> pl.DataFrame:
    """Return the table `ModelEffects.direction_checks`."""
    if not directed_grids:
        return pl.DataFrame()
    rows = []
    for model, log_odds in sweeps.items():
        falls: dict[str | None, np.ndarray] = {}  # in log odds and in risk, for each case
        for grid in directed_grids:
            peak, ordered = order_by_severity(log_odds[grid.name], grid)
            falls[grid.name] = np.array([peak - ordered, expit(peak) - expit(ordered)]).max(axis=2)
        falls[None] = np.max(list(falls.values()), axis=0)
        for variable, case_falls in falls.items():
            is_affected = case_falls[0] > FALL_TOLERANCE_LOG_ODDS
            max_falls = (case_falls * is_affected).max(axis=1).tolist()
            rows.append((model, variable, len(is_affected), int(is_affected.sum()), *max_falls))
    names = ["model", "variable", "cases", "affected_cases", "max_log_odds_fall", "max_risk_fall"]
    return pl.DataFrame(rows, schema=names, orient="row")


def _tabulate_curves(sweeps: Sweeps, grids: Sequence[InputGrid]) -> pl.DataFrame:
    """Return the table `ModelEffects.curves`, which has only the shareable values of `grids`."""
    rows = []
    for grid in grids:
        reference_index = grid.reference_index
        for model, log_odds in sweeps.items():
            means = log_odds[grid.name].mean(axis=0)
            rows += [
                {
                    "model": model,
                    "variable": grid.name,
                    "value": float(grid.values[index]),
                    "level": grid.levels[index] if grid.levels else None,
                    "log_odds_ratio": float(means[index] - means[reference_index]),
                    "is_reference": bool(index == reference_index),
                    "row_count": int(grid.row_counts[index]),
                    "patient_count": int(grid.patient_counts[index]),
                }
                for index in np.flatnonzero(grid.is_shareable)
            ]
    return pl.DataFrame(rows, schema_overrides={"level": pl.String} if rows else None)
