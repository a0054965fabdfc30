"""The generalized additive model as a PyTorch module, used as a branch of PRIME-MoE."""

import numpy as np
import torch
from torch import Tensor, nn

from periop.models.basis_expansion import TanhBasis, evaluate_tanh_basis
from periop.models.priors import build_additive_prior
from periop.models.tabular.constraints import ELAPSED_TIME_BOUND, get_baseline_signs
from periop.preprocessing.preprocessor import FeatureSchema


class AdditiveBranch(nn.Module):
    """Log odds as a sum of tanh basis functions of each column, with a ridge penalty."""

    basis_mean: Tensor
    prior_scale: Tensor
    shared_direction: Tensor
    signs: Tensor  # of each main effect; only training needs them, so they are not stored

    def __init__(
        self,
        column_count: int,
        penalty: float,
        basis: TanhBasis,
        column_scale: float,
        shared_scale: float,
        time_column: int | None = None,
    ) -> None:
        super().__init__()
        self.penalty, self.basis, self.time_column = penalty, basis, time_column
        self.column_scale, self.shared_scale = column_scale, shared_scale
        width = column_count * len(basis.centres_sd) * (1 if time_column is None else 2)
        for name in ("basis_mean", "prior_scale", "shared_direction"):
            self.register_buffer(name, torch.zeros(width))
        signs = torch.zeros(column_count * len(basis.centres_sd))
        self.register_buffer("signs", signs, persistent=False)
        self.column_weights = nn.Parameter(torch.zeros(width))
        self.shared_weight = nn.Parameter(torch.zeros(()))
        self.intercept = nn.Parameter(torch.zeros(()))

    def set_prior(
        self, feature_schema: FeatureSchema, tabular: Tensor, outcome: np.ndarray
    ) -> None:
        """Fit the basis means, prior and signs from `feature_schema`, `tabular` and `outcome`."""
        basis_values = self.expand_basis(tabular)
        prior = build_additive_prior(feature_schema, basis_values.cpu().numpy(), outcome)
        self.basis_mean.copy_(basis_values.mean(0))
        self.prior_scale.copy_(torch.from_numpy(prior.scale))
        self.shared_direction.copy_(torch.from_numpy(prior.shared_direction))
        signs = np.tile(get_baseline_signs(feature_schema), len(self.basis.centres_sd))
        self.signs.copy_(torch.from_numpy(signs))

    def forward(self, tabular: Tensor) -> Tensor:
        """Return the log odds of each row of `tabular`."""
        centred_basis = self.expand_basis(tabular) - self.basis_mean
        return centred_basis @ self._compute_coefficients() + self.shared_scale * self.intercept

    @torch.no_grad()
    def clamp_coefficients(self) -> None:
        """Move `column_weights` so that each effect has its sign in `signs` at any elapsed time.

        The feasible weights form a convex set, so their moving average is feasible too.
        """
        coefficients = self._compute_coefficients()
        main, interactions = coefficients[: len(self.signs)], coefficients[len(self.signs) :]
        clamped = torch.where(self.signs * main < 0, 0, main)
        if self.time_column is not None:
            limit = torch.where(self.signs == 0, torch.inf, clamped.abs() / ELAPSED_TIME_BOUND)
            clamped = torch.cat([clamped, interactions.clamp(-limit, limit)])
        self.column_weights.add_((clamped - coefficients) / (self.column_scale * self.prior_scale))

    def _compute_coefficients(self) -> Tensor:
        whitened = (
            self.column_scale * self.column_weights
            + self.shared_scale * self.shared_weight * self.shared_direction
        )
        return self.prior_scale * whitened

    def compute_ridge_penalty(self) -> Tensor:
        """Return the penalty for the whole training set, not divided by the number of cases."""
        column_effects = self.column_scale * self.column_weights
        shared_effect = self.shared_scale * self.shared_weight
        return self.penalty / 2 * (column_effects.square().sum() + shared_effect.square())

    def compute_linear_terms(self) -> tuple[Tensor, Tensor]:
        """Return the coefficients and intercept of the log odds in the result of `expand_basis`."""
        coefficients = self._compute_coefficients()
        return coefficients, self.shared_scale * self.intercept - self.basis_mean @ coefficients

    def expand_basis(self, tabular: Tensor) -> Tensor:
        """Return the uncentred values of the basis functions for each row of `tabular`."""
        return torch.cat(evaluate_tanh_basis(tabular, torch.tanh, self.basis, self.time_column), 1)
