"""Histogram calibration, the cardiac threshold rule, and stability statistics."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score, recall_score

from periop.explanation.attribution import Attribution
from periop.models.calibration import Calibration, fit_calibration
from periop.models.histogram_calibration import fit_histogram_calibration
from periop.models.thresholds import select_thresholds
from periop.training.fold_diagnostics import compute_importance_stability
from periop.training.optimism import resample_patients
from tests.tabular_factories import load_paper_parameters


def test_histogram_calibration_returns_bin_event_rates():
    scores = np.repeat([-2.0, 0.0, 1.0], [1000, 200, 20])
    outcome = np.concatenate([np.arange(cases) < 10 for cases in (1000, 200, 20)]).astype(int)
    calibration = fit_histogram_calibration(outcome, scores, 3)
    np.testing.assert_allclose(calibration.compute_risk([-2, 0, 1]), [0.01, 0.05, 0.5])
    np.testing.assert_allclose(calibration.compute_log_odds([0.5]), logit(0.05) / 2)
    assert Calibration.model_validate_json(calibration.model_dump_json()) == calibration


@pytest.mark.parametrize("seed", range(30))
def test_histogram_calibration_preserves_ranking(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=600).round(seed % 3)
    outcome = rng.random(600) < expit(rng.choice([0, 1, 30]) * scores - 1.5)
    log_odds = fit_histogram_calibration(outcome, scores, 10).compute_log_odds(
        np.linspace(-6, 6, 200)
    )
    assert np.isfinite(log_odds).all()
    assert (np.diff(log_odds) > 0).all()


def test_histogram_calibration_fits_nonlinearity_and_requires_twenty_events():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=40_000)
    true_risk = expit(-4 + 2.5 * np.maximum(scores, 0))
    outcome = rng.random(len(scores)) < true_risk
    histogram, logistic = (
        fit_histogram_calibration(outcome, scores, 10),
        fit_calibration(outcome, scores),
    )
    assert (
        np.abs(histogram.compute_risk(scores) - true_risk).mean()
        < np.abs(logistic.compute_risk(scores) - true_risk).mean() / 2
    )
    subset = slice(np.flatnonzero(outcome)[19])
    assert fit_histogram_calibration(outcome[subset], scores[subset], 10) == fit_calibration(
        outcome[subset], scores[subset]
    )


def test_attributions_are_additive_under_nonlinear_calibration():
    rng, offsets = np.random.default_rng(0), np.array([0, 1, 4, 6])
    tabular, sequences = rng.normal(size=(3, 2)), rng.normal(size=(6, 2))
    tabular[0] = sequences[0] = 0
    calibration = Calibration(intercept=-1, slope=0.7, knots=(-1, 0, 1), shifts=(0.5, 0, 1))

    def sum_attributions(attribution):
        return (
            attribution.baseline
            + attribution.tabular.sum(1)
            + np.add.reduceat(attribution.sequences.sum(1), offsets[:-1])
        )

    raw = Attribution("", np.full(3, -0.2), tabular, sequences, offsets)
    np.testing.assert_allclose(
        sum_attributions(raw.apply_calibration(calibration)),
        logit(calibration.compute_risk(sum_attributions(raw))),
    )
    np.testing.assert_array_equal(
        np.sign(raw.apply_calibration(calibration).tabular), np.sign(tabular)
    )


@pytest.mark.parametrize("seed", range(3))
def test_recall_precision_threshold_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(-2, 3, 60))
    outcome = rng.random(60) < risk

    def compute_objective(threshold):
        alerts = risk >= threshold
        return 0.6 * recall_score(outcome, alerts) + 0.4 * average_precision_score(outcome, alerts)

    thresholds = select_thresholds(outcome, risk, load_paper_parameters("cardiac_paper").thresholds)
    (selected,) = (t.threshold for t in thresholds if t.rule == "recall_precision")
    assert compute_objective(selected) == pytest.approx(max(map(compute_objective, risk)))


def test_importance_stability_is_correlation_between_folds():
    first, second = [9, 7, 5, 4, 3, 2, 1], [6, 8, 5, 7, 1, 2, 0]
    by_fold = [dict(zip("abcdefg", first, strict=True)), dict(zip("abcdef", second, strict=False))]
    table, correlations = compute_importance_stability(by_fold, {name: name for name in "abcdefg"})
    assert correlations["all"] == pytest.approx(spearmanr(first, second).statistic)
    assert correlations["top_five"] == pytest.approx(pearsonr(first[:5], second[:5]).statistic)
    top_fractions = dict(table.select("label", "top_share").rows())
    assert top_fractions == {"a": 1, "b": 1, "c": 1, "d": 1, "e": 0.5, "f": 0.5, "g": 0}


def test_resample_patients_draws_all_cases_of_each_patient():
    patient = np.arange(90) // 3
    cases = pl.DataFrame({"patient_id": patient.astype(str), "outcome": np.arange(90) % 30 == 0})
    rows = resample_patients(cases, np.random.default_rng(0))
    draw_counts = np.bincount(rows, minlength=90).reshape(30, 3)
    assert (draw_counts == draw_counts[:, :1]).all()
    assert set(draw_counts[:, 0]) >= {0, 1, 2}
    assert (len(rows), cases["outcome"][rows].sum()) == (90, 3)
