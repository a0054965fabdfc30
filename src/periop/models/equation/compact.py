"""The compact model: a monotone penalized spline regression on a few baseline inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import block_diag

from periop.core.logistic import logit
from periop.core.parameters import CompactSettings
from periop.core.thread_limits import limit_blas_to_one_thread
from periop.models.base import TrainingData, compute_log_loss
from periop.models.equation.candidates import CandidateInput, build_candidate
from periop.models.equation.model import EquationModel
from periop.models.equation.solver import Posterior, Prior, estimate_covariance, fit_posterior_mode
from periop.models.equation.terms import Equation
from periop.schema.variables import Variable

# The prior of the full model from which inputs are eliminated, and the prior mean of a step in
# its harmful direction, in prior SDs.
_SELECTION_PENALTY = 10.0
_HARM_PRIOR_MEAN_SD = 0.5
_INTERCEPT_PRECISION = 1e-6
# Below `max_inputs`, an input is eliminated only if that raises the penalized deviance by less.
_MIN_DEVIANCE_GAIN = 1.0
# Selection undersamples the commoner class, and weights it, beyond the larger of these limits.
_MAX_SELECTION_CLASS_RATIO, _MIN_SELECTION_ROW_COUNT = 20, 2000


class CompactTrainingSettings(CompactSettings):
    """The `compact` section, with the variables that the model may select."""

    trials: ClassVar[int] = 0  # only its grid is searched
    variables: dict[str, Variable]


@dataclass(frozen=True)
class CompactModel(EquationModel):
    """An equation whose inputs remain after backward elimination from a penalized full model.

    Attributes:
        covariance: The approximate posterior covariance of the terms' coefficients.
        penalty: The selected ridge penalty.
        candidate_count: The number of variables from which the inputs were selected.
    """

    covariance: np.ndarray
    penalty: float
    candidate_count: int

    @classmethod
    def fit(cls, training_data: TrainingData[CompactTrainingSettings]) -> tuple[Self, np.ndarray]:
        """Select inputs and fit them, in each inner fold of `training_data` and then finally."""
        settings, splits = training_data.settings, training_data.inner_splits
        design, rng = _CandidateDesign(training_data), np.random.default_rng(training_data.seed)
        penalties, fold_logits = sorted(settings.penalty, reverse=True), []
        if not design.candidates:  # none varies among enough patients
            equation = Equation(intercept=logit(training_data.outcome.mean()), terms=())
            model = cls(equation, np.empty(0), np.empty((0, 0)), penalties[0], 0)
            return model, np.full(len(training_data.validation_indices), equation.intercept)
        with limit_blas_to_one_thread():
            for train_indices, validation_indices in splits:
                case_indices = np.unique(design.case_index_by_row[train_indices])
                selected = design.select_inputs(case_indices, settings.max_inputs, rng)
                posteriors = design.fit_penalties(selected, case_indices, penalties)
                matrix = design.build_matrix(design.case_index_by_row[validation_indices], selected)
                fold_logits.append([matrix @ posterior.mode for posterior in posteriors])
            oof_logits = np.concatenate(fold_logits, axis=1)
            outcome = training_data.validation_outcome
            best = int(np.argmin([compute_log_loss(outcome, logits) for logits in oof_logits]))
            # A single validation set stays out of the refit, so that its calibration applies.
            posterior = posteriors[best]
            if len(splits) > 1:
                case_indices = np.arange(len(design.outcome))
                selected = design.select_inputs(case_indices, settings.max_inputs, rng)
                (posterior,) = design.fit_penalties(selected, case_indices, [penalties[best]])
        parts = design.build_equation(selected, posterior, case_indices)
        return cls(*parts, penalties[best], len(design.candidates)), oof_logits[best]

    @property
    def method_description(self) -> str:
        """The selection and the penalty, for the report's Methods section."""
        return (
            f"Logistic regression on {len(self.equation.input_names)} of {self.candidate_count} "
            "candidate predictors that are known before surgery, with linear splines in their "
            f"original units, a ridge penalty of {self.penalty:g}, and monotone constraints where "
            "a direction of risk is known. The predictors were selected by backward elimination "
            "from a penalized model of all candidates, which was repeated in every fold."
        )


class _CandidateDesign:
    """The centred design matrix of all candidates. A selection is a list of their indices."""

    def __init__(self, training_data: TrainingData[CompactTrainingSettings]) -> None:
        # A case may have a row for each landmark, all with the same values. The last is its end.
        progress = training_data.progress
        is_last = progress.is_finished if progress else np.ones(len(training_data.outcome), bool)
        self.case_index_by_row = np.cumsum(is_last) - is_last
        baseline = training_data.inputs.get_baseline().take_rows(np.flatnonzero(is_last))
        self.outcome, self.patient_keys = (
            training_data.outcome[is_last],
            baseline.get_patient_keys(),
        )
        self.candidates: list[CandidateInput] = []
        self.blocks: list[np.ndarray] = []
        self.term_means: list[np.ndarray] = []  # among the recorded values, then of missingness
        for name, variable in training_data.settings.variables.items():
            if name not in training_data.inputs.feature_schema.static_variables:
                continue
            values = baseline.select_columns([name])[name]
            if candidate := build_candidate(name, variable, values, self.patient_keys):
                self._add_candidate(candidate, values)

    def _add_candidate(self, candidate: CandidateInput, values: np.ndarray) -> None:
        block = np.array([term.evaluate(values) for term in candidate.terms]).T
        is_recorded = block[:, -1] == 0
        means = block[is_recorded].mean(axis=0)
        block -= np.outer(is_recorded, means)  # a missing value has the mean effect
        block[:, -1] *= candidate.is_missingness_fitted
        means[-1] = block[:, -1].mean()
        block *= [term.coefficient for term in candidate.terms]
        self.candidates.append(candidate)
        self.blocks.append(block.astype(np.float32))
        self.term_means.append(means)

    def build_matrix(self, case_indices: np.ndarray, selected: Sequence[int]) -> np.ndarray:
        """Return the columns of the `selected` candidates at `case_indices`, then an intercept."""
        blocks = [self.blocks[index][case_indices] for index in selected]
        return np.hstack([*blocks, np.ones((len(case_indices), 1))])

    def fit_penalties(
        self,
        selected: Sequence[int],
        case_indices: np.ndarray,
        penalties: Sequence[float],
        sample_weights: np.ndarray | None = None,
    ) -> list[Posterior]:
        """Fit the `selected` candidates on `case_indices` with each of `penalties`."""
        candidates = [self.candidates[index] for index in selected]
        matrix, outcome = self.build_matrix(case_indices, selected), self.outcome[case_indices]
        is_non_negative = np.concatenate([*(c.is_non_negative for c in candidates), [False]])
        precision = block_diag(*(c.prior_precision for c in candidates))
        weights, posteriors = np.zeros(matrix.shape[1]), []
        weights[-1] = logit(np.average(outcome, weights=sample_weights).clip(1e-6, 1 - 1e-6))
        for penalty in penalties:
            prior = Prior(
                is_non_negative * _HARM_PRIOR_MEAN_SD / np.sqrt(max(penalty, _SELECTION_PENALTY)),
                block_diag(penalty * precision, _INTERCEPT_PRECISION),
                is_non_negative,
            )
            row_weights = 1.0 if sample_weights is None else sample_weights
            posteriors.append(fit_posterior_mode(matrix, outcome, prior, weights, row_weights))
            weights = posteriors[-1].mode
        return posteriors

    def select_inputs(
        self, case_indices: np.ndarray, max_input_count: int, rng: np.random.Generator
    ) -> list[int]:
        """Select at most `max_input_count` candidates on `case_indices`, most important first."""
        is_sampled, weights = _undersample_majority(self.outcome[case_indices], rng)
        all_indices = range(len(self.candidates))
        (posterior,) = self.fit_penalties(
            all_indices, case_indices[is_sampled], [_SELECTION_PENALTY], weights
        )
        return _eliminate_groups(
            posterior, [len(c.terms) for c in self.candidates], max_input_count
        )

    def build_equation(
        self, selected: Sequence[int], posterior: Posterior, case_indices: np.ndarray
    ) -> tuple[Equation, np.ndarray, np.ndarray]:
        """Convert the `posterior` of the `selected` candidates on `case_indices` to original units.

        Returns:
            The equation, the training mean of each term, and the coefficients' covariance.
        """
        transforms, term_means, intercept_row = [], [], []
        for index in selected:
            candidate, means = self.candidates[index], self.term_means[index]
            scales = np.array([term.coefficient for term in candidate.terms])
            # The coefficient of a missing value includes the mean effect of the recorded ones.
            transform = np.diag(scales)
            transform[-1] = np.r_[(scales * means)[:-1], candidate.is_missingness_fitted]
            intercept_row.append(np.r_[-transform[-1, :-1], 0])
            if not candidate.step_signs:  # a category's most frequent level is its reference
                intercept_row[-1] += transform[0]
                transform = transform - transform[0]
            transforms.append(transform)
            term_means.append(np.r_[means[:-1] * (1 - means[-1]), means[-1]])
        transform, weights = block_diag(*transforms), posterior.mode[:-1]
        terms = [term for index in selected for term in self.candidates[index].terms]
        equation = Equation(
            intercept=posterior.mode[-1] + np.concatenate(intercept_row) @ weights,
            terms=tuple(
                term.model_copy(update={"coefficient": coefficient + 0})
                for term, coefficient in zip(terms, (transform @ weights).tolist(), strict=True)
            ),
        )
        covariance = estimate_covariance(
            self.build_matrix(case_indices, selected),
            self.outcome[case_indices],
            posterior,
            self.patient_keys[case_indices],
        )
        return equation, np.concatenate(term_means), transform @ covariance[:-1, :-1] @ transform.T


def _undersample_majority(
    outcome: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the sampled cases of `outcome`, and their inverse-probability weights."""
    is_majority = outcome == (outcome.mean() > 0.5)
    limit = max(_MAX_SELECTION_CLASS_RATIO * np.sum(~is_majority), _MIN_SELECTION_ROW_COUNT)
    probabilities = np.where(is_majority, min(limit / is_majority.sum(), 1), 1)
    is_sampled = rng.random(len(outcome)) < probabilities
    return is_sampled, 1 / probabilities[is_sampled]


def _eliminate_groups(posterior: Posterior, group_sizes: list[int], max_count: int) -> list[int]:
    """Eliminate groups of weights by their Wald statistics (Lawless and Singhal 1978).

    Each step conditions the normal approximation of `posterior` on a group being zero, so nothing
    is refitted. The indices of at most `max_count` groups are returned, largest statistic first.
    """
    mode, covariance = posterior.mode.copy(), np.linalg.inv(posterior.precision)
    # Groups are padded to one size, so that their statistics come from one batched solve.
    offsets = np.arange(max(group_sizes))
    is_member = offsets < np.array(group_sizes)[:, None]
    columns = (np.cumsum([0, *group_sizes[:-1]])[:, None] + offsets) * is_member
    remaining = list(range(len(group_sizes)))
    while True:
        indices, mask = columns[remaining], is_member[remaining]
        blocks = covariance[indices[:, :, None], indices[:, None, :]]
        blocks = np.where(mask[:, :, None] & mask[:, None, :], blocks, np.eye(len(offsets)))
        weights = mode[indices] * mask
        statistics = np.sum(weights * np.linalg.solve(blocks, weights[..., None])[..., 0], axis=1)
        is_small_enough = len(remaining) <= max_count and statistics.min() >= _MIN_DEVIANCE_GAIN
        if is_small_enough or len(remaining) == 1:
            return [remaining[index] for index in np.argsort(-statistics, kind="stable")]
        weakest = remaining.pop(int(statistics.argmin()))
        group = columns[weakest, is_member[weakest]]
        gain = np.linalg.solve(covariance[np.ix_(group, group)], covariance[group]).T
        mode -= gain @ mode[group]
        covariance -= gain @ covariance[group]
