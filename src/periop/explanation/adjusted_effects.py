"""Unconstrained, adjusted effects of the baseline predictors, to test their risk directions."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy.special import expit, ndtri

from periop.explanation.input_grids import InputGrid
from periop.features.extraction import Features
from periop.models.equation.solver import sum_scores_by_patient
from periop.models.tabular.constraints import SignConstraints
from periop.models.tabular.ridge_solver import CoefficientPrior, RidgeSolver
from periop.preprocessing.scaling import Scaler
from periop.preprocessing.static_encoder import StaticEncoder
from periop.schema.variables import Variable

_FAMILY_ERROR_RATE = 0.05
_POINT_PROBABILITIES = (0.05, 0.5, 0.95)
# A standard normal prior on each scaled coefficient keeps it finite under separation.
_RIDGE_PENALTY = 1.0


def estimate_adjusted_effects(
    encoder: StaticEncoder,
    training_features: Features,
    outcome: np.ndarray,
    grids: Sequence[InputGrid],
    numeric_variables: Mapping[str, Variable],
) -> pl.DataFrame:
    """Estimate odds ratios of each directed predictor, adjusted for the baseline predictors.

    Each predictor has a linear spline with a knot at its median, so that a reversal in half of its
    range is found too. A predictor is not adjusted for a grade or sum derived from it, nor the
    reverse, since the two cannot change separately.

    Args:
        encoder: The fitted encoder of the baseline predictors.
        training_features: The training rows.
        outcome: 0 or 1 for each of those rows.
        grids: The predictors to test, each with a sign and at least two shareable values.
        numeric_variables: Their definitions, with any derivation rules.

    Returns:
        The table `ModelEffects.adjusted_effects`.
    """
    if not grids:
        return pl.DataFrame()
    assert encoder.scaler is not None
    design, variables = encoder.transform(training_features), np.array(encoder.column_variables)
    is_usable = encoder.scaler.weight > 0
    if "asa" in encoder.numeric_names:  # its threshold indicators would take part of its trend
        is_usable[len(variables) - len(encoder.asa_thresholds) :] = False
    sources_by_derived = {
        name: sources
        for name, variable in numeric_variables.items()
        if variable.derived and (sources := set(variable.derived.source_variables) & set(variables))
    }
    grids_by_exclusion: dict[frozenset[str], list[InputGrid]] = {}
    for grid in grids:
        excluded = _find_excluded_variables(grid.name, sources_by_derived)
        grids_by_exclusion.setdefault(excluded, []).append(grid)

    patient_keys, rows = training_features.get_patient_keys(), []
    for excluded, tested_grids in grids_by_exclusion.items():
        columns = np.flatnonzero(is_usable & ~np.isin(variables, list(excluded)))
        indices = [variables[columns].tolist().index(grid.name) for grid in tested_grids]
        scaler = encoder.scaler.select_columns(columns[indices])
        rows += _estimate_contrasts(
            design[:, columns], outcome, patient_keys, tested_grids, indices, scaler
        )
    names = ["variable", "better_value", "worse_value", "effect", "error"]
    effect, margin = pl.col("effect"), -ndtri(_FAMILY_ERROR_RATE / 2 / len(rows)) * pl.col("error")
    return pl.DataFrame(rows, schema=names, orient="row").select(
        *names[:3], value=effect.exp(), low=(effect - margin).exp(), high=(effect + margin).exp()
    )


def _estimate_contrasts(
    design: np.ndarray,
    outcome: np.ndarray,
    patient_keys: np.ndarray,
    grids: Sequence[InputGrid],
    column_indices: list[int],
    scaler: Scaler,
) -> list[tuple[str, float, float, float, float]]:
    """Return the variable, values, log odds ratio and standard error of each contrast of `grids`.

    `column_indices` locates them in `design`, and `scaler` has a column for each. The standard
    error is the larger of two, since the robust one is too small where events are few.
    """
    points = np.array([_select_points(grid) for grid in grids])
    scaled_points = scaler.transform(points.T).T
    knots, width = scaled_points[:, 1], design.shape[1]
    has_knot = np.diff(points).min(axis=1) > 0
    hinges = np.maximum(design[:, column_indices] - knots, 0)[:, has_knot]
    coefficients, *covariances = fit_clustered_regression(
        np.hstack([design, hinges], dtype=np.float32), outcome, patient_keys
    )
    rows = []
    for index, grid in enumerate(grids):
        terms = np.zeros((3, len(coefficients)))  # the design at each of the three points
        terms[:, column_indices[index]] = scaled_points[index]
        if has_knot[index]:
            terms[2, width + has_knot[:index].sum()] = scaled_points[index, 2] - knots[index]
        for pair in ((0, 2), (0, 1), (1, 2)) if has_knot[index] else ((0, 2),):
            better, worse = pair[:: grid.sign]
            contrast = terms[worse] - terms[better]
            error = max(contrast @ covariance @ contrast for covariance in covariances) ** 0.5
            values = points[index, [better, worse]].tolist()
            rows.append((grid.name, values[0], values[1], contrast @ coefficients, error))
    return rows


def fit_clustered_regression(
    design_matrix: np.ndarray, outcome: np.ndarray, patient_keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit a weakly penalized logistic regression of `outcome` on `design_matrix`.

    Returns:
        The coefficients, their model-based covariance, and their sandwich covariance clustered by
        `patient_keys`. All omit the intercept.
    """
    row_count, column_count = design_matrix.shape
    constraints = SignConstraints.from_signs(np.zeros(column_count))
    solver = RidgeSolver(CoefficientPrior.create_isotropic(column_count), constraints)
    coefficients, intercept = solver.fit(design_matrix, outcome, _RIDGE_PENALTY)
    risk = expit(design_matrix @ coefficients + np.float64(intercept))
    design = np.column_stack([design_matrix, np.ones(row_count)])
    information = (design.T * (risk * (1 - risk))) @ design
    covariance = np.linalg.inv(information + np.diag([_RIDGE_PENALTY] * column_count + [0]))
    patient_scores = sum_scores_by_patient(design, outcome - risk, patient_keys)
    sandwich = covariance @ (patient_scores.T @ patient_scores) @ covariance
    return coefficients, covariance[:-1, :-1], sandwich[:-1, :-1]


def _find_excluded_variables(name: str, sources_by_derived: dict[str, set[str]]) -> frozenset[str]:
    """Return the other derived variables, and the direct and indirect sources of `name`."""
    excluded, pending = set(sources_by_derived) - {name}, [name]
    while pending:
        sources = sources_by_derived.get(pending.pop(), set())
        excluded |= sources
        pending += sources
    return frozenset(excluded)


def _select_points(grid: InputGrid) -> np.ndarray:
    """Return the low end, the median and the high end of the common values of `grid`."""
    low, median, high = (grid.find_quantile_index(p) for p in _POINT_PROBABILITIES)
    if low == high:  # nearly all rows have one value
        low, high = np.flatnonzero(grid.is_shareable)[[0, -1]]
    return grid.values[[low, median, high]]
