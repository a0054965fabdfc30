import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import ttest_rel

from periop.features.extraction import Progress
from periop.models.base import FitResult, TrainingData
from periop.models.calibration import fit_calibration
from periop.models.ensemble import StackingEnsemble, compute_prior_shares, recommend_model
from periop.preprocessing.preprocessor import EMPTY_MODEL_INPUTS


def fit_ensemble(outcome, progress=None, fold_count=5, **member_logits):
    """Fit an ensemble to members that have only out-of-fold logits."""
    fits = {
        name: FitResult(name, fit_calibration(outcome, logits), logits, 0.0, outcome, logits)
        for name, logits in member_logits.items()
    }
    inner_fold_ids = np.arange(len(outcome)) * fold_count // len(outcome)
    training_data = TrainingData(
        EMPTY_MODEL_INPUTS, outcome, inner_fold_ids, None, 0, "cpu", fits, progress=progress
    )
    model, oof_logits = StackingEnsemble.fit(training_data)
    fits["ensemble"] = FitResult(
        model, fit_calibration(outcome, oof_logits), oof_logits, 0.0, outcome, oof_logits
    )
    return model, recommend_model(fits, outcome)


def simulate_outcomes(case_count, coefficients, intercept, seed=0):
    rng = np.random.default_rng(seed)
    predictors = rng.normal(size=(len(coefficients), case_count))
    risk = expit(intercept + np.dot(coefficients, predictors))
    return (rng.random(case_count) < risk).astype(int), predictors


def test_weights_recover_independent_coefficients():
    outcome, (first, second) = simulate_outcomes(40_000, [1.0, 0.5], -2)
    model, recommended = fit_ensemble(outcome, additive=first, xgboost=second)
    assert recommended == "ensemble"
    assert model.weights == pytest.approx({"additive": 1.0, "xgboost": 0.5}, abs=0.06)


def test_better_single_model_replaces_the_ensemble():
    outcome, (signal, noise, other_noise) = simulate_outcomes(4000, [1.0, 0, 0], -2)
    model, recommended = fit_ensemble(
        outcome, asa=signal, additive=signal + noise, xgboost=signal + other_noise
    )
    assert (recommended, model.member_names) == ("asa", ("asa",))


def simulate_competing_scores(advantage_se):
    """Return outcomes, a score, and a noisier one whose log loss is higher by `advantage_se`."""
    outcome, (signal, noise) = simulate_outcomes(2000, [1.0, 0], -1, seed=1)

    def compute_advantage(noise_sd):
        first, second = (
            compute_log_losses(outcome, fit_calibration(outcome, score).compute_risk(score))
            for score in (signal + noise_sd * noise, signal)
        )
        return ttest_rel(first, second).statistic

    noise_sd = brentq(lambda sd: compute_advantage(sd) - advantage_se, 1e-4, 2)
    return outcome, signal, signal + noise_sd * noise


def compute_log_losses(outcome, risk):
    return -np.log(np.where(outcome == 1, risk, 1 - risk))


@pytest.mark.parametrize(("advantage_se", "expected"), [(1.8, "additive"), (2.2, "asa")])
def test_single_model_replaces_the_ensemble_only_by_two_standard_errors(advantage_se, expected):
    outcome, signal, noisy = simulate_competing_scores(advantage_se)
    assert fit_ensemble(outcome, fold_count=1, asa=signal, additive=noisy)[1] == expected


def test_landmarks_of_a_case_count_once_towards_the_margin():
    outcome, signal, noisy = (array.repeat(9) for array in simulate_competing_scores(0.8))
    assert fit_ensemble(outcome, fold_count=1, asa=signal, additive=noisy)[1] == "asa"
    progress = Progress(np.zeros(len(outcome)), np.arange(len(outcome)) % 9 == 8)
    assert fit_ensemble(outcome, progress, 1, asa=signal, additive=noisy)[1] == "additive"


def test_prior_shares_move_from_logistic_to_xgboost_as_events_accumulate():
    names = ["logistic", "additive", "xgboost"]
    assert compute_prior_shares(names, 0) == pytest.approx([0.5, 0.5, 0])
    assert compute_prior_shares(names, 150) == pytest.approx([2 / 9, 4 / 9, 3 / 9])
    assert compute_prior_shares(names, 1e9) == pytest.approx([0, 0.4, 0.6], abs=1e-6)


def test_few_events_shrink_weights_towards_the_prior_shares():
    outcome, (first, second) = simulate_outcomes(1500, [1.0, 1.0], -5, seed=1)
    scores = {"additive": first, "xgboost": second}
    model, _ = fit_ensemble(outcome, **scores)
    slopes = [fit_calibration(outcome, score).slope for score in scores.values()]
    shares = np.divide(list(model.weights.values()), slopes)  # about 1 each without the prior
    assert shares == pytest.approx(compute_prior_shares(list(scores), outcome.sum()), abs=0.25)
    assert shares[1] < 0.5
