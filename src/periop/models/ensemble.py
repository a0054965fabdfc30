"""The stacking ensemble of one fold's models, and the choice of the recommended model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from periop.core.logistic import expit
from periop.models.base import (
    FitResult,
    Model,
    TrainingData,
    compute_calibrated_case_log_losses,
    compute_calibrated_log_loss,
    compute_case_log_losses,
)
from periop.models.registry import ENSEMBLE_MEMBERS, MODELS
from periop.preprocessing.preprocessor import ModelInputs

# The prior SD of a weight around its prior share. A few dozen events hardly move a weight.
_WEIGHT_PRIOR_SD = 0.15
# Each member's relative prior share with very few and with very many events. Boosted trees need
# events to find the effects that the regressions' priors supply. Other members have 1 throughout.
_PRIOR_SHARE_RANGES = {"logistic": (1, 0), "xgboost": (0, 1.5)}
_MIDPOINT_EVENT_COUNT = 150  # at which a share is halfway between the two
# The standard errors by which a model's validation loss must be lower to replace the ensemble.
_MARGIN_SE = 2


@dataclass(frozen=True)
class StackingEnsemble(Model):
    """A weighted sum of other models' log odds."""

    members: dict[str, Model]
    weights: dict[str, float]

    @classmethod
    def fit(cls, training_data: TrainingData[None]) -> tuple[Self, np.ndarray]:
        """Fit weights to the out-of-fold logits in `training_data.base_model_fits`.

        If a single model's calibrated log loss is lower by a margin, it becomes the only member.
        """
        base_fits, outcome = training_data.base_model_fits, training_data.validation_outcome
        names = list(ENSEMBLE_MEMBERS)
        if "multitask" in base_fits and base_fits["multitask"].model.auxiliary_outcome_names:
            names[names.index("additive")] = "multitask"  # which then has a lower validation loss
        fits = {name: base_fits[name] for name in names if name in base_fits}
        slopes = np.array([fit.calibration.slope for fit in fits.values()])
        member_logits = np.column_stack([fit.oof_logits for fit in fits.values()]) * slopes
        event_count = training_data.outcome.sum() / training_data.rows_per_case
        fit_weights = partial(
            _fit_stacking_weights,
            prior_shares=compute_prior_shares(list(fits), event_count),
            rows_per_case=training_data.rows_per_case,
        )
        weights = fit_weights(member_logits, outcome)
        oof_logits = _cross_fit_logits(training_data, member_logits, weights, fit_weights)

        candidates = {name: base_fits[name] for name in ("asa", *fits) if name in base_fits}
        if better_fits := _find_better_models(training_data, candidates, oof_logits):
            best_name = select_best_single_model(better_fits, outcome)
            best_fit = better_fits[best_name]
            return cls({best_name: best_fit.model}, {best_name: 1.0}), best_fit.oof_logits
        named_weights = zip(fits, weights * slopes, strict=True)
        nonzero_weights = {name: float(weight) for name, weight in named_weights if weight > 0}
        members = {name: fits[name].model for name in nonzero_weights}
        return cls(members, nonzero_weights), oof_logits

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the weighted sum of the members' log odds for `inputs`."""
        return self.combine_logits({name: m.predict(inputs) for name, m in self.members.items()})

    def combine_logits(self, logits_by_name: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the weighted sum of the members' entries in `logits_by_name`."""
        terms = [self.weights[name] * logits_by_name[name] for name in self.members]
        return np.array(terms, np.float64).sum(axis=0)

    @property
    def uses_sequences(self) -> bool:
        """Whether any member reads the sequences."""
        return any(member.uses_sequences for member in self.members.values())

    @property
    def member_names(self) -> tuple[str, ...]:
        """The names of the members."""
        return tuple(self.members)

    @property
    def auxiliary_outcome_names(self) -> tuple[str, ...]:
        """The auxiliary outcomes of all members."""
        return tuple(name for m in self.members.values() for name in m.auxiliary_outcome_names)

    @property
    def parameter_count(self) -> int:
        """The total parameter count of the members."""
        return sum(member.parameter_count for member in self.members.values())

    @property
    def method_description(self) -> str:
        """The members and their weights, for the report."""
        if len(self.members) == 1:
            label = MODELS[next(iter(self.members))].label
            return f"{label} alone, since no combination did better on held-out training rows."
        terms = ", ".join(
            f"{MODELS[name].label} {weight:.2f}" for name, weight in self.weights.items()
        )
        return (
            f"A weighted sum of other models' log odds ({terms}). The weights were fitted on "
            "held-out predictions and shrunk towards prior shares, "
            "which favour the regressions if events are few."
        )


def compute_prior_shares(member_names: list[str], event_count: float) -> np.ndarray:
    """Return the prior weight of each of `member_names`, given `event_count` training events."""
    few, many = np.array([_PRIOR_SHARE_RANGES.get(name, (1, 1)) for name in member_names]).T
    shares = few + (many - few) * event_count / (event_count + _MIDPOINT_EVENT_COUNT)
    return shares / shares.sum()


def recommend_model(fit_results: dict[str, FitResult], validation_outcome: np.ndarray) -> str:
    """Return the name of the recommended model in `fit_results`, without using any test row.

    This is the ensemble or its only member. Without an ensemble, it is the best model for
    `validation_outcome`.
    """
    if "ensemble" not in fit_results:
        return select_best_single_model(fit_results, validation_outcome)
    members = fit_results["ensemble"].model.member_names
    return members[0] if len(members) == 1 else "ensemble"


def select_best_single_model(
    fit_results: dict[str, FitResult], validation_outcome: np.ndarray
) -> str:
    """Return the name in `fit_results` with the lowest calibrated loss on `validation_outcome`."""
    losses = {
        name: compute_calibrated_log_loss(validation_outcome, fit.oof_logits, fit.calibration)
        for name, fit in fit_results.items()
    }
    return min(losses, key=losses.__getitem__)


def _find_better_models(
    training_data: TrainingData[None], candidates: dict[str, FitResult], ensemble_logits: np.ndarray
) -> dict[str, FitResult]:
    """Return the `candidates` whose loss is below that of `ensemble_logits` by the margin."""
    outcome = training_data.validation_outcome
    case_starts = np.arange(len(outcome))
    if training_data.progress:  # a case's landmarks are adjacent, and the last is its end
        is_finished = training_data.progress.is_finished[training_data.validation_indices]
        case_starts = np.flatnonzero(np.r_[True, is_finished[:-1]])

    ensemble_losses = compute_calibrated_case_log_losses(outcome, ensemble_logits)
    better_fits = {}
    for name, fit in candidates.items():
        losses = compute_calibrated_case_log_losses(outcome, fit.oof_logits, fit.calibration)
        gains = np.add.reduceat(ensemble_losses - losses, case_starts)
        if gains.mean() >= _MARGIN_SE * gains.std() / np.sqrt(len(gains)):
            better_fits[name] = fit
    return better_fits


def _cross_fit_logits(
    training_data: TrainingData[None],
    member_logits: np.ndarray,
    weights: np.ndarray,
    fit_weights: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Refit `weights` without each inner fold, for a fair comparison with the single models."""
    oof_logits, mean_logits = member_logits @ weights, member_logits.mean(axis=0)
    if (fold_count := len(training_data.inner_splits)) == 1:
        return oof_logits
    outcome = training_data.validation_outcome
    fold_ids = training_data.inner_fold_ids[training_data.validation_indices]
    for fold_id in range(fold_count):
        is_held_out = fold_ids == fold_id
        fold_weights = fit_weights(member_logits[~is_held_out], outcome[~is_held_out])
        centred_logits = member_logits[is_held_out] - mean_logits
        oof_logits[is_held_out] = centred_logits @ fold_weights + mean_logits @ weights
    return oof_logits


def _fit_stacking_weights(
    member_logits: np.ndarray, outcome: np.ndarray, prior_shares: np.ndarray, rows_per_case: float
) -> np.ndarray:
    """Fit non-negative weights by penalized logistic regression, counting each case once."""
    from scipy.optimize import minimize  # not needed to score

    member_count = member_logits.shape[1]
    design_matrix = np.column_stack(
        [member_logits - member_logits.mean(axis=0), np.ones(len(member_logits))]
    )
    prior_mean = np.r_[prior_shares, np.log(outcome.mean())]
    precision = np.r_[np.full(member_count, _WEIGHT_PRIOR_SD**-2 * rows_per_case), 0]

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, penalty_gradient = (
            design_matrix @ coefficients,
            precision * (coefficients - prior_mean),
        )
        loss = (
            compute_case_log_losses(outcome, log_odds).sum()
            + penalty_gradient @ (coefficients - prior_mean) / 2
        )
        return loss, design_matrix.T @ (expit(log_odds) - outcome) + penalty_gradient

    bounds = [(0, None)] * member_count + [(None, None)]
    return minimize(
        compute_loss_and_gradient, prior_mean, jac=True, bounds=bounds, method="L-BFGS-B"
    ).x[:-1]
