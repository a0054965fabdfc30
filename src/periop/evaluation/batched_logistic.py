"""Batched fitting of small logistic regressions, one for each column of weights."""

import numpy as np

from periop.core.logistic import expit

MAX_ITERATIONS = 100
STEP_TOLERANCE = 1e-4  # in log odds; Newton's method squares the error, leaving about 1e-8
# Below this value the outcomes are separated, or the predictor is constant.
MIN_INFORMATION_EIGENVALUE = 1e-7


def fit_batched_logistic(
    design_matrix: np.ndarray,
    is_event: np.ndarray,
    weights: np.ndarray,
    initial_coefficients: np.ndarray,
    offset: np.ndarray,
) -> np.ndarray:
    """Fit a logistic regression by maximum likelihood for each column of `weights`.

    Args:
        design_matrix: A row for each case or cell, and columns of about unit scale.
        is_event: Boolean outcome of each row.
        weights: Frequency weights, of shape (rows, fits).
        initial_coefficients: Starting point of Newton's method, shared by all fits.
        offset: A fixed term in the log odds of each row.

    Returns:
        Coefficients of shape (terms, fits), with NaN where the estimate does not exist.
    """
    row_count, term_count = design_matrix.shape
    outer_products = (design_matrix[:, :, None] * design_matrix[:, None, :]).reshape(row_count, -1)
    solutions = np.full((term_count, weights.shape[1]), np.nan)
    active_columns = np.arange(weights.shape[1])
    coefficients = np.repeat(initial_coefficients[:, None], len(active_columns), axis=1)
    weights = weights.astype(np.float64)
    observed = design_matrix[is_event].T @ weights[is_event]
    for _ in range(MAX_ITERATIONS):
        risk = expit(design_matrix @ coefficients + offset[:, None])
        expected = weights * risk
        gradient = observed - design_matrix.T @ expected
        information = ((expected * (1 - risk)).T @ outer_products).reshape(
            -1, term_count, term_count
        )
        ridge = 1e-12 * (1 + information[:, :1, :1]) * np.eye(term_count)
        step = np.linalg.solve(information + ridge, gradient.T[:, :, None])[:, :, 0].T
        # Shortening a step by log(1 + size) / size always raises a logistic likelihood.
        step_size = np.abs(design_matrix @ step).max(axis=0) + 1e-300
        coefficients += step * (np.log1p(step_size) / step_size)
        is_converged = step_size < STEP_TOLERANCE
        if is_converged.any():
            is_identified = (
                np.linalg.eigvalsh(information[is_converged])[:, 0] > MIN_INFORMATION_EIGENVALUE
            )
            solutions[:, active_columns[is_converged]] = np.where(
                is_identified, coefficients[:, is_converged], np.nan
            )
            if is_converged.all():
                break
            active_columns, coefficients = (
                active_columns[~is_converged],
                coefficients[:, ~is_converged],
            )
            weights, observed = weights[:, ~is_converged], observed[:, ~is_converged]
    return solutions
