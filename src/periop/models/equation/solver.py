"""Logistic regression with a Gaussian prior and non-negativity constraints, by projected Newton."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from periop.core.logistic import expit
from periop.models.base import compute_case_log_losses

_MAX_ITERATION_COUNT = 100
_LOSS_TOLERANCE = 1e-7  # in log-likelihood
_MIN_STEP_SIZE = 1e-6


class Prior(NamedTuple):
    """The Gaussian prior of the weights, and a mask of those that must not be negative."""

    mean: np.ndarray
    precision: np.ndarray
    is_non_negative: np.ndarray


class Posterior(NamedTuple):
    """The mode of the weights, and the Hessian of the penalized loss there."""

    mode: np.ndarray
    precision: np.ndarray


def fit_posterior_mode(
    design_matrix: np.ndarray,
    outcome: np.ndarray,
    prior: Prior,
    initial_weights: np.ndarray,
    sample_weights: np.ndarray | float = 1.0,
) -> Posterior:
    """Minimize the penalized log loss, by the projected Newton method of Bertsekas (1982).

    Args:
        design_matrix: Cases × weights, including any intercept column.
        outcome: 0 or 1 for each case.
        prior: The penalty and the constraints.
        initial_weights: A starting point that meets the constraints.
        sample_weights: The weight of each case in the loss.
    """
    lower_bounds = np.where(prior.is_non_negative, 0, -np.inf)

    def compute_loss(weights: np.ndarray) -> float:
        losses, deviation = (
            compute_case_log_losses(outcome, design_matrix @ weights),
            weights - prior.mean,
        )
        return float(np.sum(sample_weights * losses) + deviation @ prior.precision @ deviation / 2)

    weights, loss = initial_weights, compute_loss(initial_weights)
    for _ in range(_MAX_ITERATION_COUNT):
        risk = expit(design_matrix @ weights)
        gradient = (sample_weights * (risk - outcome)) @ design_matrix
        gradient += prior.precision @ (weights - prior.mean)
        scaled = design_matrix * np.sqrt(sample_weights * risk * (1 - risk))[:, None]
        hessian = scaled.T @ scaled + prior.precision
        # A weight that its own gradient step takes past its bound is left out of the Newton step.
        step = gradient / hessian.diagonal()
        is_free = weights - step > lower_bounds
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        if gradient @ np.where(is_free, step, weights) < _LOSS_TOLERANCE:
            break
        step_size = 1.0
        while step_size >= _MIN_STEP_SIZE:
            candidate = np.maximum(weights - step_size * step, lower_bounds)
            if (candidate_loss := compute_loss(candidate)) < loss:
                weights, loss = candidate, candidate_loss
                break
            step_size /= 2
        else:
            break
    return Posterior(weights, hessian)


def sum_scores_by_patient(
    design_matrix: np.ndarray, residuals: np.ndarray, patient_keys: np.ndarray
) -> np.ndarray:
    """Sum the rows of `design_matrix`, each times its one of `residuals`, by `patient_keys`."""
    _, patient_indices = np.unique(patient_keys, return_inverse=True)
    weights = sparse.csr_array((residuals, (patient_indices, np.arange(len(residuals)))))
    return weights @ design_matrix


def estimate_covariance(
    design_matrix: np.ndarray, outcome: np.ndarray, posterior: Posterior, patient_keys: np.ndarray
) -> np.ndarray:
    """Return the covariance of `posterior`, which was fitted to `design_matrix` and `outcome`.

    This is the inverse Hessian. If `patient_keys` repeat, the likelihood's part of it is replaced
    by the sandwich estimator, clustered by patient.
    """
    inverse = np.linalg.inv(posterior.precision)
    if len(np.unique(patient_keys)) == len(patient_keys):
        return inverse
    risk = expit(design_matrix @ posterior.mode)
    scores = sum_scores_by_patient(design_matrix, outcome - risk, patient_keys)
    prior_precision = posterior.precision - (design_matrix.T * (risk * (1 - risk))) @ design_matrix
    return inverse @ (scores.T @ scores + prior_precision) @ inverse
