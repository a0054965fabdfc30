import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import log_expit, logit

from periop.core.errors import PeriopError
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.robustness import recalibrate_out_of_fold
from periop.models.calibration import fit_calibration
from tests.evaluation.factories import simulate_predictions


@pytest.mark.parametrize("scale", [0.2, 3, 1000])
def test_large_sample_fit_matches_maximum_likelihood(scale):
    outcome, risk, _ = simulate_predictions(50_000)
    score = scale * logit(risk) + 2
    expected = sm.Logit(outcome, sm.add_constant(score)).fit(disp=False).params
    fitted = fit_calibration(outcome, score)
    assert fitted.slope == pytest.approx(expected[1], rel=0.005)
    assert fitted.compute_risk(score).mean() == pytest.approx(outcome.mean(), rel=1e-5)


def test_small_sample_fit_is_the_posterior_mode():
    outcome, risk, _ = simulate_predictions(300, mean_log_odds=-5)
    score = 3 * logit(risk)

    def compute_loss(theta):
        signed = (2 * outcome - 1) * (theta[0] + np.exp(theta[1]) * score)
        return -log_expit(signed).sum() + 4 * (np.exp(theta[1]) - theta[1])

    intercept, log_slope = minimize(compute_loss, [0, 0]).x
    fitted = fit_calibration(outcome, score)
    assert (fitted.intercept, np.log(fitted.slope)) == pytest.approx(
        (intercept, log_slope), abs=1e-3
    )


@pytest.mark.parametrize("direction", [-1, 0, 1], ids=["reversed", "constant", "separated"])
def test_slope_is_positive_and_finite(direction):
    score = direction * np.linspace(3, -9, 200)
    fitted = fit_calibration(np.arange(200) < 5, score)
    assert 0 < fitted.slope < 5
    assert fitted.compute_risk(score).mean() == pytest.approx(5 / 200)


def test_intercept_only_fit_matches_offset_regression():
    outcome, risk, _ = simulate_predictions(2000)
    score = logit(risk) + 1
    expected = sm.GLM(outcome, np.ones(2000), sm.families.Binomial(), offset=score).fit().params[0]
    fitted = fit_calibration(outcome, score, fit_slope=False)
    assert (fitted.intercept, fitted.slope) == pytest.approx((expected, 1), abs=1e-6)


def test_calibration_without_events_raises():
    with pytest.raises(PeriopError, match="both events and non-events"):
        fit_calibration(np.zeros(9), np.arange(9.0))


def test_out_of_fold_recalibration_groups_by_patient():
    outcome, risk, patient_keys = simulate_predictions(1000)
    sample = BootstrapSample.from_outcomes(outcome, patient_keys, 20, seed=1)
    perturbed_index, *same_patient_indices = np.flatnonzero(
        patient_keys == np.bincount(patient_keys).argmax()
    )
    perturbed_risk = np.where(np.arange(1000) == perturbed_index, 0.999, risk)
    before, after = (
        recalibrate_out_of_fold(sample.is_event, sample.patient_indices, r, seed=1).risk
        for r in (risk, perturbed_risk)
    )
    assert (before[same_patient_indices] == after[same_patient_indices]).all()
    assert np.mean(before != after) == pytest.approx(0.8, abs=0.05)
