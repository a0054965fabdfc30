"""Predictions for sampled cases as each baseline predictor in turn takes each value of its grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from periop.evaluation.shared_prediction import LogitsByModel, predict_in_chunks
from periop.explanation.input_grids import InputGrid
from periop.features.extraction import Features
from periop.features.sequences import SequencePrefixes
from periop.harmonization.derivations import estimate_creatinine_clearance
from periop.models.risk_model import RiskModel
from periop.schema.variables import Variable

# A smaller fall in log odds is rounding error.
FALL_TOLERANCE_LOG_ODDS = 1e-4
_CHUNK_ROW_COUNT = 3000
# Their recurrent layer reads no baseline predictor, so one pass serves all variants of a case.
_SEQUENCE_SHARING_MODELS = ("lstm",)


def predict_sweeps(
    risk_models: Mapping[str, RiskModel],
    sample: Features,
    grids: Sequence[InputGrid],
    numeric_variables: Mapping[str, Variable],
) -> dict[str, dict[str, np.ndarray]]:
    """Set each predictor to each value of its grid in every case, with the others unchanged.

    Args:
        risk_models: Models with the same preprocessor, by their names in the registry.
        sample: The cases.
        grids: The predictors and their values.
        numeric_variables: A variable that these derive from a changed one changes with it.

    Returns:
        By model and then by predictor, the calibrated log odds as cases × grid values.
    """
    if not grids:
        return {name: {} for name in risk_models}
    grid_ends = np.cumsum([len(grid.values) for grid in grids])
    chunk_count = min(len(sample), -(-len(sample) * grid_ends[-1] // _CHUNK_ROW_COUNT))
    numeric_names = next(iter(risk_models.values())).preprocessor.static_encoder.numeric_names

    def predict_chunk(models: Mapping[str, RiskModel], rows: np.ndarray) -> LogitsByModel:
        variants = _build_variants(sample.take_rows(rows), grids, numeric_names, numeric_variables)
        return _predict_variants(models, variants)

    case_indices = np.arange(len(sample))
    logits = predict_in_chunks(
        risk_models, predict_chunk, np.array_split(case_indices, chunk_count)
    )
    progress = sample.progress and sample.progress.take_rows(case_indices.repeat(grid_ends[-1]))
    sweeps = {}
    for name, risk_model in risk_models.items():
        log_odds = risk_model.calibrate_logits(logits[name], progress).reshape(len(sample), -1)
        blocks = zip(grids, np.hsplit(log_odds, grid_ends[:-1]), strict=True)
        sweeps[name] = {grid.name: block for grid, block in blocks}
    return sweeps


def order_by_severity(log_odds: np.ndarray, grid: InputGrid) -> tuple[np.ndarray, np.ndarray]:
    """Order a sweep's `log_odds` from the best to the worst value of the directed `grid`.

    Returns:
        Their running maximum and the ordered log odds, whose difference is the fall so far.
    """
    ordered = log_odds[:, :: grid.sign]
    return np.maximum.accumulate(ordered, axis=1), ordered


def _build_variants(
    cases: Features,
    grids: Sequence[InputGrid],
    numeric_names: tuple[str, ...],
    numeric_variables: Mapping[str, Variable],
) -> Features:
    """Return a row for each case and grid value, in that order. A case's rows share a sequence."""
    variant_count = sum(len(grid.values) for grid in grids)
    case_indices = np.arange(len(cases)).repeat(variant_count)
    variants = replace(cases, sequences=None).take_rows(case_indices)
    values = variants.numeric_values.reshape(len(cases), variant_count, -1)  # a view
    strings, start = variants.string_columns, 0
    for grid in grids:
        block = slice(start, start := start + len(grid.values))
        columns = dict(zip(numeric_names, np.moveaxis(values[:, block], 2, 0), strict=True))
        if "sex" in strings.columns:  # which a formula reads
            columns["sex"] = cases.string_columns["sex"].to_numpy()[:, None]
        if grid.levels:
            rows = np.arange(len(variants)).reshape(len(cases), -1)[:, block].ravel()
            levels = strings[grid.name].cast(pl.String).scatter(rows, grid.levels * len(cases))
            strings, columns[grid.name] = strings.with_columns(levels), np.array([grid.levels])
            _update_derived(columns, grid.name, np.zeros(1), numeric_variables)
        else:
            _assign_with_derived(columns, grid.name, grid.values, numeric_variables)
    variants = replace(variants, string_columns=strings)
    if cases.sequences is None:
        return variants
    prefixes = SequencePrefixes(case_indices, np.diff(cases.sequences.offsets)[case_indices])
    return replace(variants, sequences=cases.sequences, prefixes=prefixes)


def _assign_with_derived(
    columns: dict[str, np.ndarray],
    name: str,
    new_values: np.ndarray,
    variables: Mapping[str, Variable],
) -> None:
    """Write `new_values` into `columns[name]`, and update each variable derived from it."""
    change = new_values - np.nan_to_num(columns[name])
    columns[name][...] = new_values
    _update_derived(columns, name, change, variables)


def _update_derived(
    columns: dict[str, np.ndarray], name: str, change: np.ndarray, variables: Mapping[str, Variable]
) -> None:
    """Recompute the `columns` that `variables` derive from `name`, which rose by `change`."""
    for derived_name, variable in variables.items():
        if not (rule := variable.derived) or name not in rule.source_variables:
            continue
        if rule.grade_of:
            derived = (variable.low or 0) + rule.count_passed_cutoffs(columns[name])
        elif rule.sum_of:  # a missing sum stays missing
            derived = columns[derived_name] + change
        elif set(rule.source_variables) <= set(columns):
            estimate = estimate_creatinine_clearance(columns)
            derived = np.where(np.isnan(estimate), columns[derived_name], estimate)
        else:
            continue
        _assign_with_derived(columns, derived_name, derived, variables)


def _predict_variants(risk_models: Mapping[str, RiskModel], variants: Features) -> LogitsByModel:
    """Return each model's uncalibrated log odds."""
    reader = max(risk_models.values(), key=lambda risk_model: risk_model.model.uses_sequences)
    inputs, logits = reader.transform_features(variants), {}
    for name, risk_model in risk_models.items():
        model = risk_model.model
        needs_own_sequences = model.uses_sequences and name not in _SEQUENCE_SHARING_MODELS
        model_inputs = inputs.take_rows(np.arange(len(inputs))) if needs_own_sequences else inputs
        logits[name] = model.predict(model_inputs).astype(np.float64)
    return logits
