"""A regression of a rare outcome that borrows from regressions of the run's commoner outcomes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData, compute_calibrated_log_loss
from periop.models.basis_expansion import TanhBasis, evaluate_tanh_basis
from periop.models.tabular.additive import AdditiveModel
from periop.models.tabular.logistic import LogisticModel
from periop.preprocessing.preprocessor import ModelInputs

_CANDIDATE_SHARES = (0, 0.15, 0.3, 0.5, 0.7)  # of an auxiliary outcome in the mean log odds
_MIN_CLASS_ROW_COUNT = 8  # of an auxiliary outcome, in the training rows of each inner fold


@dataclass(frozen=True)
class MultitaskModel(LogisticModel):
    """A weighted mean of the log odds of the outcome's own regression and of auxiliary ones.

    All are linear in their coefficients, which are merged. Scoring needs no auxiliary outcome.

    Attributes:
        basis: That of the outcome's own regression, if it is an `AdditiveModel`.
        auxiliary_weights: The share in the mean of each auxiliary outcome that is used, by name.
    """

    basis: TanhBasis | None
    auxiliary_weights: dict[str, float]

    @classmethod
    def fit(cls, training_data: TrainingData[TabularSettings]) -> tuple[Self, np.ndarray]:
        """Add each auxiliary outcome of `training_data` that lowers the out-of-fold log loss.

        An inner fold's scores come from regressions that read none of its rows' outcomes.
        """
        own_model, oof_logits = _select_own_regression(training_data)
        splits, own_mean = training_data.inner_splits, float(oof_logits.mean())
        # A single validation set stays out of the refit, as in `TabularModel.fit`.
        refit_indices = splits[0][0] if len(splits) == 1 else np.arange(len(training_data.outcome))
        linear_coefficients = np.zeros(training_data.inputs.tabular.shape[1])
        intercept, own_share, shares = own_model.intercept, 1.0, dict[str, float]()
        for name, labels in training_data.auxiliary_outcomes.items():
            if not _has_both_classes(training_data, labels):
                continue
            logits = _predict_out_of_fold(training_data, labels, own_model.penalty)
            shift = own_mean - float(logits.mean())  # to the level of the outcome's own event rate
            if share := _select_share(training_data, oof_logits, logits + shift):
                model = _fit_labels(training_data, labels, refit_indices, own_model.penalty)
                oof_logits = (1 - share) * oof_logits + share * (logits + shift)
                linear_coefficients = (1 - share) * linear_coefficients + share * model.coefficients
                intercept = (1 - share) * intercept + share * (model.intercept + shift)
                shares = {key: (1 - share) * value for key, value in shares.items()} | {name: share}
                own_share *= 1 - share

        own_coefficients = own_share * own_model.coefficients
        basis = own_model.basis if isinstance(own_model, AdditiveModel) else None
        coefficients = (
            np.r_[own_coefficients, linear_coefficients]
            if basis
            else own_coefficients + linear_coefficients
        )
        return cls(coefficients, intercept, own_model.penalty, basis, shares), oof_logits

    def build_prediction_matrix(self, inputs: ModelInputs) -> np.ndarray:
        """Return the columns of `inputs`, after their expansion by `basis` if there is one."""
        if self.basis is None:
            return inputs.tabular
        time_column = inputs.feature_schema.elapsed_time_column
        blocks = evaluate_tanh_basis(inputs.tabular, np.tanh, self.basis, time_column)
        return np.concatenate([*blocks, inputs.tabular], axis=1)

    @property
    def auxiliary_outcome_names(self) -> tuple[str, ...]:
        """The names of the auxiliary outcomes that it learned from."""
        return tuple(self.auxiliary_weights)

    @property
    def method_description(self) -> str:
        """The auxiliary outcomes and their weights, for the report's Methods section."""
        own = "generalized additive model" if self.basis else "logistic regression"
        if not self.auxiliary_weights:
            return (
                f"The {own} alone: no commoner outcome of this run clearly lowered its log loss on "
                "held-out training rows, so no auxiliary target was used."
            )
        terms = ", ".join(f"{name} {share:.2f}" for name, share in self.auxiliary_weights.items())
        return (
            f"A weighted mean of the log odds of the {own} and of a ridge regression for each "
            f"auxiliary target, a commoner outcome of this run (weights: {terms}). These were "
            "fitted on training rows only, and weighted on held-out training rows. Scoring does "
            "not need them."
        )


def _select_own_regression(
    training_data: TrainingData[TabularSettings],
) -> tuple[LogisticModel, np.ndarray]:
    """Return the better of the fold's regressions with its out-of-fold logits, or fit one."""
    fits = [
        (fit.model, fit.oof_logits)
        for fit in training_data.base_model_fits.values()
        if isinstance(fit.model, LogisticModel)
        and type(fit.model) in (LogisticModel, AdditiveModel)
    ]
    return min(
        fits or [LogisticModel.fit(training_data)],
        key=lambda fit: compute_calibrated_log_loss(training_data.validation_outcome, fit[1]),
    )


def _select_share(
    training_data: TrainingData[TabularSettings], logits: np.ndarray, auxiliary_logits: np.ndarray
) -> float:
    """Return the best share of `auxiliary_logits` in a mean with the out-of-fold `logits`.

    By Akaike's criterion, a non-zero share must raise the cases' log-likelihood by more than 1.
    """
    outcome = training_data.validation_outcome
    case_count = len(outcome) / training_data.rows_per_case

    def compute_criterion(share: float) -> float:
        mean_logits = (1 - share) * logits + share * auxiliary_logits
        return case_count * compute_calibrated_log_loss(outcome, mean_logits) + (share > 0)

    return min(_CANDIDATE_SHARES, key=compute_criterion)


def _has_both_classes(training_data: TrainingData[TabularSettings], labels: np.ndarray) -> bool:
    return all(
        np.count_nonzero(labels[rows] == value) >= _MIN_CLASS_ROW_COUNT
        for rows, _ in training_data.inner_splits
        for value in (0, 1)
    )


def _predict_out_of_fold(
    training_data: TrainingData[TabularSettings], labels: np.ndarray, penalty: float
) -> np.ndarray:
    return np.concatenate(
        [
            _fit_labels(training_data, labels, train_indices, penalty).predict(
                training_data.inputs.take_tabular_rows(validation_indices)
            )
            for train_indices, validation_indices in training_data.inner_splits
        ]
    )


def _fit_labels(
    training_data: TrainingData[TabularSettings],
    labels: np.ndarray,
    row_indices: np.ndarray,
    penalty: float,
) -> LogisticModel:
    """Fit `labels` with `penalty` on those of `row_indices` where they are known."""
    known_indices = row_indices[~np.isnan(labels[row_indices])]
    return LogisticModel.fit_candidate(
        replace(training_data, outcome=labels), known_indices, {"penalty": penalty}
    )
