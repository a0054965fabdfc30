"""Ridge logistic regression under sign constraints, by preconditioned L-BFGS-B."""

import logging
from dataclasses import dataclass

import numpy as np

from periop.core.logistic import logit
from periop.core.thread_limits import limit_blas_to_one_thread
from periop.models.tabular.constraints import SignConstraints

logger = logging.getLogger(__name__)

# After preconditioning, the unit of a parameter is about its conditional posterior SD. The loss
# tolerance is relative, and stops the search above the rounding error of a float32 design matrix.
_SOLVER_OPTIONS = {"gtol": 2e-3, "ftol": 1e-8, "maxiter": 1000}
_ITERATION_LIMIT_STATUS = 1


@dataclass(frozen=True)
class CoefficientPrior:
    """A Gaussian prior under which the coefficients are `scale × (z + shared_direction × s)`.

    The ridge penalty applies to `z`, which has an element per column, and to the scalar `s`.
    """

    scale: np.ndarray
    shared_direction: np.ndarray

    @classmethod
    def create_isotropic(cls, column_count: int) -> "CoefficientPrior":
        """Return the plain ridge prior of `column_count` coefficients."""
        return cls(np.ones(column_count, np.float32), np.zeros(column_count, np.float32))

    def apply_precision(self, coefficients: np.ndarray) -> np.ndarray:
        """Multiply `coefficients` by the prior's precision matrix at a penalty of 1."""
        effects, direction = coefficients / self.scale, self.shared_direction
        shared_effect = effects @ direction / (1 + direction @ direction)
        return (effects - shared_effect * direction) / self.scale


class RidgeSolver:
    """Finds the posterior mode under a prior and constraints. Each fit starts from the last."""

    def __init__(self, prior: CoefficientPrior, constraints: SignConstraints) -> None:
        self.prior, self.constraints = prior, constraints
        self._parameters = np.zeros(len(constraints.signs))
        self._intercept: float | None = None

    def fit(
        self,
        design_matrix: np.ndarray,
        outcome: np.ndarray,
        penalty: float,
        sample_weights: np.ndarray | None = None,
    ) -> tuple[np.ndarray, float]:
        """Minimize the summed log loss plus the prior's penalty. The intercept is not penalized.

        Args:
            design_matrix: Rows × columns. Products with it are computed in its own precision.
            outcome: 0 or 1 for each row; both must occur.
            penalty: The multiplier of the prior's precision, which is scikit-learn's `1 / C`.
            sample_weights: The weight of each row; 1 by default.

        Returns:
            The coefficients and the intercept.
        """
        from scipy.optimize import Bounds, minimize  # not needed to score

        dtype, transform = design_matrix.dtype, self.constraints.transform
        weights = np.ones(len(outcome)) if sample_weights is None else sample_weights
        if self._intercept is None:
            self._intercept = float(logit(np.average(outcome, weights=weights)))
        transposed, error_signs = transform.T, (1 - 2 * outcome).astype(dtype)
        signed_weights = (weights * error_signs).astype(dtype)

        def compute_loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = transform @ (scaled[:-1] * units[:-1])
            intercept = float(scaled[-1] * units[-1] - centres @ coefficients)
            log_odds = design_matrix @ coefficients.astype(dtype) + intercept
            errors, losses = _compute_expit_and_softplus(error_signs * log_odds)
            residuals = signed_weights * errors
            residual_sum = residuals.sum(dtype=np.float64)
            penalty_gradient = penalty * self.prior.apply_precision(coefficients)
            gradient = residuals @ design_matrix - residual_sum * centres + penalty_gradient
            loss = weights @ losses + penalty_gradient @ coefficients / 2
            return loss, np.append(transposed @ gradient, residual_sum) * units

        signs = np.append(self.constraints.signs, 0)
        bounds = Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
        with limit_blas_to_one_thread():
            centres, units = self._compute_preconditioner(design_matrix, weights, penalty)
            centred_intercept = self._intercept + centres @ (transform @ self._parameters)
            result = minimize(
                compute_loss_and_gradient,
                np.append(self._parameters, centred_intercept) / units,
                method="L-BFGS-B",
                jac=True,
                bounds=bounds if signs.any() else None,
                options=_SOLVER_OPTIONS,
            )
        if result.status == _ITERATION_LIMIT_STATUS:
            logger.warning("A regression with penalty=%g reached its iteration limit.", penalty)
        self._parameters = result.x[:-1] * units[:-1]
        coefficients = transform @ self._parameters
        self._intercept = float(result.x[-1] * units[-1] - centres @ coefficients)
        return coefficients.astype(dtype), self._intercept

    def _compute_preconditioner(
        self, design_matrix: np.ndarray, weights: np.ndarray, penalty: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's centre, and the unit of each parameter and of the intercept.

        At the starting point, these make the Hessian's diagonal about 1 and separate the intercept.
        """
        dtype, transform = design_matrix.dtype, self.constraints.transform
        log_odds = design_matrix @ (transform @ self._parameters).astype(dtype)
        risk, _ = _compute_expit_and_softplus(log_odds + self._intercept)
        curvatures = (weights * risk * (1 - risk)).astype(dtype)
        total = float(curvatures.sum())
        centres = (curvatures @ design_matrix).astype(np.float64) / total
        squares = np.einsum("i,ij,ij->j", curvatures, design_matrix, design_matrix)
        diagonal = (squares - total * centres**2).clip(min=0) + penalty / self.prior.scale**2
        return centres, np.append(diagonal @ transform.power(2), total) ** -0.5


def _compute_expit_and_softplus(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `expit(values)` and `log(1 + exp(values))` from one vectorized exponential."""
    exponential = np.exp(-np.abs(values))
    probabilities = np.where(values > 0, 1, exponential) / (1 + exponential)
    return probabilities, np.maximum(values, 0) + np.log1p(exponential)
