import numpy as np
import pytest
import statsmodels.api as sm
from patsy import cr
from scipy.special import expit, logit
from sklearn import metrics as sk

from periop.core.discrimination import compute_auroc, compute_average_precision
from periop.evaluation.bootstrap import BootstrapSample, compute_percentile_interval
from periop.evaluation.metrics import BootstrapMetrics
from tests.evaluation.factories import simulate_predictions


def compute_reference_metrics(outcome, risk):
    clipped = np.clip(risk, 1e-7, 1 - 1e-7)
    binomial = sm.families.Binomial()
    coefficients = sm.GLM(outcome, sm.add_constant(logit(clipped)), binomial).fit(tol=1e-12).params
    intercept_model = sm.GLM(outcome, np.ones(len(risk)), binomial, offset=logit(clipped))
    # With many risks of 0, IRLS diverges unless it starts near the optimum.
    start = min(range(-15, 16), key=lambda shift: -intercept_model.loglike(np.array([shift])))
    intercept_model = intercept_model.fit(start_params=[start], tol=1e-12)
    bins = np.minimum((risk * 10).astype(int), 9)
    return {
        "auroc": sk.roc_auc_score(outcome, risk),
        "auprc": sk.average_precision_score(outcome, risk),
        "brier": sk.brier_score_loss(outcome, risk),
        "brier_reference": sk.brier_score_loss(outcome, np.full(len(risk), outcome.mean())),
        "scaled_brier": sk.r2_score(outcome, risk),
        "log_loss": sk.log_loss(outcome, clipped),
        "calibration_intercept": coefficients[0],
        "calibration_slope": coefficients[1],
        "calibration_in_the_large": intercept_model.params[0],
        "observed_expected": outcome.sum() / risk.sum(),
        "ece": sum(abs((outcome - risk)[bins == bin_index].sum()) for bin_index in range(10))
        / len(risk),
    }


def make_bootstrap_metrics(outcome, risk, resample_count=40):
    outcome = np.asarray(outcome)
    return BootstrapMetrics(
        BootstrapSample.from_outcomes(outcome, np.arange(len(outcome)), resample_count, 1),
        np.asarray(risk),
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "distort",
    [
        lambda risk: risk,
        lambda risk: risk.round(1),
        lambda risk: np.where(risk > 0.5, 1, np.where(risk < 0.02, 0, risk)),
        lambda risk: expit(3 * logit(risk) + 8),
        lambda risk: 0.3 + risk / 100,
        lambda risk: 1 - risk,
    ],
    ids=["true", "ties", "zeros_and_ones", "overconfident", "narrow", "reversed"],
)
def test_estimates_match_scikit_learn_and_statsmodels(seed, distort):
    outcome, risk, _ = simulate_predictions(1500, seed)
    risk = distort(risk)
    actual, expected = (
        make_bootstrap_metrics(outcome, risk).all_metrics,
        compute_reference_metrics(outcome, risk),
    )
    assert {name: actual[name][0] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert compute_auroc(outcome, risk) == pytest.approx(expected["auroc"], abs=1e-12)
    assert compute_average_precision(outcome, risk) == pytest.approx(expected["auprc"], abs=1e-12)


def test_replicates_match_explicit_resampling():
    outcome, risk, patient_keys = simulate_predictions(3000)
    sample = BootstrapSample.from_outcomes(outcome, patient_keys, 20, seed=3)
    replicates = BootstrapMetrics(sample, risk).all_metrics
    for column, draws in enumerate(np.hstack(list(sample.weights.iterate_blocks())).T):
        rows = np.repeat(np.arange(len(risk)), draws[sample.patient_indices])
        for name, value in compute_reference_metrics(outcome[rows], risk[rows]).items():
            is_binned = name.startswith("calibration") or name == "ece"
            tolerance = 0.1 * replicates[name].std() if is_binned else 1e-9
            assert replicates[name][column] == pytest.approx(value, abs=tolerance), name


def test_ici_and_curve_match_statsmodels_natural_spline():
    outcome, true_risk, _ = simulate_predictions(4000)
    risk = np.sqrt(true_risk) / 2
    sorted_risk = np.sort(risk)
    cumulative_fractions = sorted_risk.cumsum() / sorted_risk.sum()
    knots = logit(sorted_risk[np.searchsorted(cumulative_fractions, [0.05, 0.35, 0.65, 0.95])])

    def build_basis(values):
        return cr(logit(values), knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])

    fit = sm.GLM(outcome, build_basis(risk), sm.families.Binomial()).fit(tol=1e-12)
    calibration = make_bootstrap_metrics(outcome, risk).calibration
    assert calibration.compute_ici()[0] == pytest.approx(
        np.abs(fit.fittedvalues - risk).mean(), abs=1e-6
    )
    predicted, observed = calibration.compute_curve()
    assert observed[:, 0] == pytest.approx(fit.predict(build_basis(predicted)), abs=1e-6)


def test_curve_of_discrete_score_uses_observed_levels():
    levels, event_counts = [0.05, 0.2, 0.4], [40, 250, 300]  # three knots fit three levels exactly
    outcome = np.concatenate([np.arange(1000) < count for count in event_counts])
    predicted, observed = make_bootstrap_metrics(
        outcome, np.repeat(levels, 1000)
    ).calibration.compute_curve()
    assert predicted == pytest.approx(levels)
    assert observed[:, 0] == pytest.approx(np.divide(event_counts, 1000))


def test_constant_risk_has_no_slope():
    metrics = make_bootstrap_metrics(np.arange(200) < 20, np.full(200, 0.2)).all_metrics
    assert compute_percentile_interval(metrics["auroc"]) == pytest.approx(
        (0.5, np.nan, np.nan), nan_ok=True
    )
    assert np.isnan(metrics["calibration_slope"]).all()
    assert metrics["calibration_in_the_large"][0] == pytest.approx(logit(0.1) - logit(0.2))


@pytest.mark.parametrize("max_non_event_risk", [0.5, 0.6], ids=["complete", "touching"])
def test_separated_outcomes_have_no_slope(max_non_event_risk):
    risk = np.r_[np.linspace(0.6, 0.9, 20), np.linspace(0.01, max_non_event_risk, 180)]
    metrics = make_bootstrap_metrics(np.arange(200) < 20, risk).all_metrics
    assert np.isnan(metrics["calibration_slope"]).all()
    assert np.isnan(metrics["calibration_intercept"]).all()


def test_two_events_give_auroc_without_interval():
    outcome, risk = np.isin(np.arange(100), [60, 90]), np.linspace(0.01, 0.2, 100)
    value, low, high = compute_percentile_interval(
        make_bootstrap_metrics(outcome, risk, 500).discrimination["auroc"]
    )
    assert value == pytest.approx(sk.roc_auc_score(outcome, risk))
    assert np.isnan([low, high]).all()


def test_discrimination_is_nan_without_events():
    assert np.isnan(compute_auroc(np.zeros(5), np.arange(5)))
    assert np.isnan(compute_average_precision(np.zeros(5), np.arange(5)))


@pytest.mark.parametrize("digits", [1, 2, 9])
def test_auroc_equals_concordant_pair_fraction_exactly(digits):
    outcome, risk, _ = simulate_predictions(700)
    risk = risk.round(digits)
    concordance = (np.sign(risk[outcome == 1, None] - risk[outcome == 0]) + 1) / 2
    assert compute_auroc(outcome, risk) == concordance.mean()
    assert make_bootstrap_metrics(outcome, risk).discrimination["auroc"][0] == concordance.mean()


@pytest.mark.parametrize("function", [compute_auroc, compute_average_precision])
def test_nan_score_is_rejected(function):
    with pytest.raises(ValueError, match="y_score contains NaN"):
        function(np.array([0, 1]), np.array([0.1, np.nan]))
