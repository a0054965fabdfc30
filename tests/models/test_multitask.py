"""The regression with auxiliary targets."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from periop.core.parameters import load_parameters
from periop.explanation.attribution import compute_attribution
from periop.models.base import TrainingData
from periop.training.cross_validation import fit_model
from tests.tabular_factories import build_tabular_inputs

SETTINGS = load_parameters(tabular={"logistic": {"penalty": 10}}).tabular
TRAINING_COUNT = 900


def generate_outcomes():
    """`common` has the rare outcome's 30 effects and is unknown for a third; `noise` has none."""
    rng = np.random.default_rng(0)
    tabular = rng.normal(size=(4000, 30))
    signal = tabular @ rng.normal(0, 0.25, 30)
    rare, common, noise = (
        (rng.random(len(signal)) < expit(log_odds)).astype(np.float32)
        for log_odds in (signal - 4, signal, 0)
    )
    common[::3] = np.nan
    inputs, rows = build_tabular_inputs(tabular), np.arange(TRAINING_COUNT)
    training_data = TrainingData(
        inputs.take_tabular_rows(rows),
        rare[rows].astype(np.int8),
        rows % 3,
        SETTINGS,
        seed=1,
        auxiliary_outcomes={"common": common[rows], "noise": noise[rows]},
    )
    test_rows = np.arange(TRAINING_COUNT, len(rare))
    return training_data, inputs.take_tabular_rows(test_rows), rare[test_rows]


def fit_multitask(training_data, own_name="logistic"):
    fits = {own_name: fit_model(own_name, training_data)}
    fits["multitask"] = fit_model("multitask", replace(training_data, base_model_fits=dict(fits)))
    return fits


@pytest.mark.parametrize("own_name", ["logistic", "additive"])
def test_related_outcome_is_used_and_improves_test_auroc(own_name):
    training_data, inputs, outcome = generate_outcomes()
    own, multitask = (fit.model for fit in fit_multitask(training_data, own_name).values())
    assert multitask.auxiliary_weights["common"] > 2 * multitask.auxiliary_weights.get("noise", 0)
    assert "common" in multitask.method_description
    logits = multitask.predict(inputs)
    assert roc_auc_score(outcome, logits) > roc_auc_score(outcome, own.predict(inputs)) + 0.01
    attribution = compute_attribution(multitask, inputs, tolerance=0)
    np.testing.assert_allclose(attribution.baseline + attribution.tabular.sum(1), logits, atol=1e-4)


def test_scores_equal_a_mean_of_scikit_learn_regressions_without_the_scored_rows():
    training_data, inputs, _ = generate_outcomes()
    labels, tabular = training_data.auxiliary_outcomes["common"], training_data.inputs.tabular
    training_data = replace(training_data, auxiliary_outcomes={"common": labels})
    fit = fit_multitask(training_data)["multitask"]
    share = fit.model.auxiliary_weights["common"]

    def predict_mean(rows, scored):
        known = rows[~np.isnan(labels[rows])]
        own = LogisticRegression(C=0.1, tol=1e-6).fit(tabular[rows], training_data.outcome[rows])
        other = LogisticRegression(C=0.1, tol=1e-6).fit(tabular[known], labels[known])
        return (1 - share) * own.decision_function(scored) + share * other.decision_function(scored)

    splits = training_data.inner_splits
    expected_oof = np.concatenate([predict_mean(rows, tabular[held]) for rows, held in splits])
    shift = (fit.oof_logits - expected_oof).mean()
    np.testing.assert_allclose(fit.oof_logits, expected_oof + shift, atol=0.02)
    expected = predict_mean(np.arange(TRAINING_COUNT), inputs.tabular)
    np.testing.assert_allclose(fit.model.predict(inputs), expected + shift, atol=0.02)


def test_ensemble_takes_it_only_where_an_auxiliary_outcome_helps():
    helped, inputs, _ = generate_outcomes()
    opposite = 1 - helped.auxiliary_outcomes["common"]
    all_events = np.where(np.isnan(opposite), np.nan, 1)
    unhelped = replace(helped, auxiliary_outcomes={"opposite": opposite, "all": all_events})
    for training_data, name, outcomes in ((helped, "multitask", 1), (unhelped, "additive", 0)):
        fits = fit_multitask(training_data, "additive")
        ensemble = fit_model("ensemble", replace(training_data, base_model_fits=fits)).model
        assert ensemble.member_names == (name,)
        assert ensemble.auxiliary_outcome_names.count("common") == outcomes
    own, multitask = (fit.model.predict(inputs) for fit in fits.values())
    np.testing.assert_allclose(multitask, own)
