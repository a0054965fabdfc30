import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit

from periop.models.equation.compact import _eliminate_groups
from periop.models.equation.solver import Posterior, Prior, estimate_covariance, fit_posterior_mode


def generate_problem(seed, row_count=400, column_count=6):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    design[:, -1] = 1
    return design, (rng.random(row_count) < expit(design @ rng.normal(size=column_count))) * 1, rng


@pytest.mark.parametrize("seed", range(8))
def test_constrained_mode_matches_slsqp(seed):
    design, outcome, rng = generate_problem(seed)
    root, sample_weights = rng.normal(size=(6, 6)), rng.uniform(0.5, 3, len(outcome))
    prior = Prior(rng.uniform(0, 0.3, 6), root @ root.T, np.arange(6) < 4)

    def compute_loss(weights):
        log_odds, deviation = design @ weights, weights - prior.mean
        likelihood = sample_weights @ (np.logaddexp(0, log_odds) - outcome * log_odds)
        return (likelihood + deviation @ prior.precision @ deviation / 2) / len(outcome)

    bounds = [(0, None)] * 4 + [(None, None)] * 2
    expected = minimize(compute_loss, np.zeros(6), method="SLSQP", bounds=bounds, tol=1e-13).x
    actual = fit_posterior_mode(design, outcome, prior, np.zeros(6), sample_weights).mode
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("rows_per_patient", [1, 4])
def test_covariance_without_a_prior_matches_statsmodels(rows_per_patient):
    design, outcome, _ = generate_problem(0)
    patient_keys = np.arange(len(outcome)) // rows_per_patient
    prior = Prior(np.zeros(6), np.zeros((6, 6)), np.zeros(6, bool))
    posterior = fit_posterior_mode(design, outcome, prior, np.zeros(6))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": patient_keys, "use_correction": False}}
    expected = sm.Logit(outcome, design).fit(disp=0, **(options if rows_per_patient > 1 else {}))
    covariance = estimate_covariance(design, outcome, posterior, patient_keys)
    np.testing.assert_allclose(covariance, expected.cov_params(), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_elimination_matches_refitting_a_linear_regression(seed):
    rng, sizes = np.random.default_rng(seed), [2, 1, 3, 1, 2, 4]
    design = rng.normal(size=(60, sum(sizes) + 1)) + rng.normal(size=(60, 1))
    target = design @ rng.normal(size=design.shape[1]) + rng.normal(size=60)
    column_groups = np.r_[np.repeat(range(len(sizes)), sizes), -1]

    def compute_error(groups):
        return np.linalg.lstsq(design[:, np.isin(column_groups, [*groups, -1])], target)[1][0]

    expected = set(range(len(sizes)))
    while len(expected) > 3:
        expected.remove(min(expected, key=lambda group: compute_error(expected - {group})))
    posterior = Posterior(np.linalg.lstsq(design, target)[0], design.T @ design)
    assert set(_eliminate_groups(posterior, sizes, 3)) == expected
