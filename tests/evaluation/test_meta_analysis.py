import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

from periop.evaluation.group_results import record_meta_analysis
from periop.evaluation.group_statistics import compute_group_statistics
from periop.evaluation.meta_analysis import fit_random_effects
from periop.evaluation.recorder import EvaluationRecorder

# The 13 trials of BCG vaccine (Colditz et al., JAMA 1994;271:698), as in metafor's dat.bcg: the
# vaccinated with and without tuberculosis, then the controls with and without.
BCG_TRIALS = [
    *((4, 119, 11, 128), (6, 300, 29, 274), (3, 228, 11, 209), (62, 13536, 248, 12619)),
    *((33, 5036, 47, 5761), (180, 1361, 372, 1079), (8, 2537, 10, 619), (505, 87886, 499, 87892)),
    *((29, 7470, 45, 7232), (17, 1699, 65, 1600), (186, 50448, 141, 27197), (5, 2493, 3, 2338)),
    (27, 16886, 29, 17825),
]


def draw_predictions(seed, patient_count=300, max_cases_per_patient=3):
    rng = np.random.default_rng(seed)
    case_counts = rng.integers(1, max_cases_per_patient + 1, patient_count)
    patients = np.repeat(np.arange(patient_count), case_counts)
    log_odds = rng.normal(-1.5, 1, patient_count)[patients] + rng.normal(0, 0.3, len(patients))
    outcome = rng.random(patient_count)[patients] < expit(0.8 * log_odds)
    return pl.DataFrame(
        {"patient_id": patients.astype(str), "outcome": outcome * 1, "risk": expit(log_odds)}
    )


def pool_groups(predictions_by_group):
    recorder = EvaluationRecorder().bind_keys(train_site="a", test_site="a", model="m")
    record_meta_analysis(
        recorder, {g: compute_group_statistics(p) for g, p in predictions_by_group.items()}
    )
    return recorder.build_evaluation()


def test_bcg_trials_match_the_output_of_metafor():
    """The expected values are those of `rma(yi, vi, test="knha")` on the log risk ratios."""
    a, b, c, d = np.array(BCG_TRIALS).T
    fit = fit_random_effects(
        np.log(a / (a + b) * (c + d) / c), 1 / a - 1 / (a + b) + 1 / c - 1 / (c + d)
    )
    assert fit.mean == pytest.approx((-0.7145, -1.1084, -0.3206), abs=1e-4)
    assert (fit.standard_error, fit.tau_squared, fit.i_squared, fit.q_statistic) == pytest.approx(
        (0.1808, 0.3132, 0.9222, 152.2330), abs=1e-4
    )
    margin = 2.201 * np.sqrt(0.3132 + 0.1808**2)  # t with 11 degrees of freedom
    assert fit.prediction[1:] == pytest.approx((-0.7145 - margin, -0.7145 + margin), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_equal_variances_match_statsmodels(seed):
    """With equal variances, the REML and DerSimonian-Laird estimators coincide."""
    estimates, variances = np.random.default_rng(seed).normal(size=8), np.full(8, 0.05)
    fit = fit_random_effects(estimates, variances)
    expected = combine_effects(estimates, variances, method_re="dl")
    assert (fit.tau_squared, fit.i_squared, fit.q_statistic, fit.q_p_value) == pytest.approx(
        (expected.tau2, expected.i2, expected.q, expected.test_homogeneity().pvalue)
    )
    assert fit.mean == pytest.approx((expected.mean_effect_re, *expected.conf_int(use_t=True)[3]))


def test_tau_squared_is_the_global_maximum_of_the_restricted_likelihood():
    rng, grid = np.random.default_rng(0), np.r_[0, np.geomspace(1e-6, 1e3, 3000)]
    for _ in range(100):
        count = rng.integers(2, 9)
        estimates, variances = rng.standard_t(2, count), 10 ** rng.uniform(-3, 1, count)
        fitted = fit_random_effects(estimates, variances).tau_squared
        totals = np.r_[fitted, grid][:, None] + variances
        means = np.average(np.broadcast_to(estimates, totals.shape), 1, 1 / totals, keepdims=True)
        likelihood = stats.norm.logpdf(estimates, means, np.sqrt(totals)).sum(axis=1)
        likelihood -= np.log((1 / totals).sum(axis=1)) / 2
        assert likelihood[0] >= likelihood.max() - 1e-9


def test_identical_estimates_do_not_give_an_interval_of_zero_width():
    fit = fit_random_effects(np.ones(4), np.full(4, 0.04))
    assert (fit.tau_squared, fit.standard_error) == (0, pytest.approx(0.1))


def test_group_statistics_match_scikit_learn_and_clustered_regressions():
    rows = draw_predictions(1)
    y_true, risk = rows["outcome"].to_numpy(), rows["risk"].to_numpy()
    patients = rows["patient_id"].cast(int).to_numpy()
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": patients}}
    slope = sm.Logit(y_true, sm.add_constant(logit(risk))).fit(disp=0, **clusters)
    ratio = sm.GLM(y_true, np.ones(len(risk)), sm.families.Poisson(), exposure=risk).fit(**clusters)
    statistics = compute_group_statistics(rows)
    auroc, *estimates = ((e.value, e.standard_error) for e in statistics.estimates.values())
    assert estimates[0] == pytest.approx((slope.params[1], slope.bse[1]), rel=1e-3)
    assert estimates[1] == pytest.approx((np.exp(ratio.params[0]), ratio.bse[0]))

    is_concordant = risk[y_true == 1][:, None] > risk[y_true == 0]
    jackknife = [
        logit(is_concordant[patients[y_true == 1] != p][:, patients[y_true == 0] != p].mean())
        for p in range(300)
    ]
    assert auroc[0] == pytest.approx(roc_auc_score(y_true, risk))
    assert auroc[1] == pytest.approx(np.sqrt(299 * np.var(jackknife)), rel=0.02)
    assert compute_group_statistics(rows.sample(fraction=1, shuffle=True, seed=0)) == statistics


def test_groups_without_an_estimate_are_listed_and_do_not_change_the_pooled_one():
    regular = {name: draw_predictions(seed) for seed, name in enumerate("abc")}
    rows, index = draw_predictions(9, 60, 1), pl.int_range(pl.len())
    irregular = {
        "tiny": rows.head(4),
        "no events": rows.with_columns(outcome=0),
        "one patient's events": pl.concat(
            [rows.with_columns(outcome=0), *[rows.head(1).with_columns(outcome=1)] * 9],
            how="vertical_relaxed",
        ),
        "no survivors": rows.with_columns(outcome=(index > 2).cast(int)),
        "separated": rows.with_columns(outcome=(pl.col("risk") > 0.3).cast(int)),
        "constant": rows.with_columns(risk=0.2),
    }
    table = pool_groups(regular | irregular).group_metrics
    exclusions = dict(table.group_by("group").agg("exclusion").rows())
    assert {group: exclusions[group] for group in irregular} == {
        "tiny": ["few_patients"] * 3,
        "no events": ["few_events"] * 3,
        "one patient's events": ["few_events"] * 3,
        "no survivors": ["few_non_events"] * 3,
        "separated": ["no_variance", "no_convergence", None],
        "constant": ["no_variance", "no_convergence", None],
    }
    assert table.filter(group="separated", metric="auroc")["value", "low"].row(0) == (1, None)
    assert table.filter(group="tiny")["cases"].count() == 0
    is_compared = (pl.col("group") == "pooled") & (pl.col("metric") != "observed_expected")
    assert table.filter(is_compared).equals(pool_groups(regular).group_metrics.filter(is_compared))


@pytest.mark.parametrize(("count", "expected_counts"), [(1, (0, 0)), (2, (3, 0)), (3, (3, 3))])
def test_pooling_needs_two_groups_and_a_prediction_interval_three(count, expected_counts):
    results = pool_groups({str(seed): draw_predictions(seed) for seed in range(count)})
    pooled, heterogeneity = (
        results.group_metrics.filter(group="pooled"),
        results.group_heterogeneity,
    )
    assert (pooled["low"].count(), heterogeneity["prediction_low"].count()) == expected_counts
