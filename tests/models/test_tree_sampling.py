"""The sampling of rows for each tree, and the random forest's out-of-bag validation."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from periop.core.parameters import load_parameters
from periop.features.extraction import Features
from periop.models.base import TrainingData
from periop.models.tabular.random_forest import RandomForestModel, export_trees
from periop.models.tabular.xgboost_model import XGBoostModel
from periop.preprocessing.baseline_values import BaselineValues
from tests.tabular_factories import build_tabular_inputs

SETTINGS = load_parameters().tabular


def simulate_rows(row_count, intercept, seed=0):
    rng = np.random.default_rng(seed)
    tabular = rng.normal(size=(row_count, 4)).astype(np.float32)
    risk = expit(tabular[:, 0] + intercept)
    return build_tabular_inputs(tabular), (rng.random(row_count) < risk).astype(np.int8), risk


def build_training_data(inputs, outcome, settings=SETTINGS):
    return TrainingData(inputs, outcome, np.arange(len(outcome)) % 3, settings, 0)


def test_exported_forest_matches_scikit_learn():
    inputs, outcome, _ = simulate_rows(300, -1)
    reference = RandomForestClassifier(10, random_state=0).fit(inputs.tabular, outcome)
    model = RandomForestModel(*export_trees([tree.tree_ for tree in reference.estimators_]), {})
    expected = 0.98 * reference.predict_proba(inputs.tabular)[:, 1] + 0.02 * outcome.mean()
    np.testing.assert_allclose(expit(model.predict(inputs)), expected, atol=1e-3)


def test_forest_and_out_of_bag_votes_agree_with_scikit_learn():
    inputs, outcome, _ = simulate_rows(600, -1)
    training_data = build_training_data(inputs, outcome)
    model, oof_logits = RandomForestModel.fit(training_data)
    first, second = (
        RandomForestClassifier(200, min_samples_leaf=5, oob_score=True, random_state=seed).fit(
            inputs.tabular, outcome
        )
        for seed in (0, 1)
    )
    votes = [forest.predict_proba(inputs.tabular)[:, 1] for forest in (first, second)]
    rows = training_data.validation_indices
    out_of_bag = [forest.oob_decision_function_[rows, 1] for forest in (first, second)]
    for logits, (expected, reseeded) in ((model.predict(inputs), votes), (oof_logits, out_of_bag)):
        assert np.abs(expit(logits) - expected).mean() < 1.2 * np.abs(reseeded - expected).mean()


@pytest.mark.parametrize("has_shared_keys", [True, False])
def test_out_of_bag_votes_omit_all_rows_of_a_patient(has_shared_keys):
    inputs, outcome, _ = simulate_rows(300, -1)
    tabular = inputs.tabular[:, 1:].repeat(6, axis=0)  # noise that identifies the patient
    keys = np.arange(1800) // (6 if has_shared_keys else 1)
    features = Features(tabular, pl.DataFrame(), None, np.empty((1800, 0, 0)), patient_keys=keys)
    baseline = BaselineValues.from_features(features, ())
    inputs = replace(build_tabular_inputs(tabular), baseline=baseline)
    training_data = build_training_data(inputs, outcome.repeat(6))
    model, oof_logits = RandomForestModel.fit(training_data)
    auroc = roc_auc_score(training_data.validation_outcome, oof_logits)
    assert auroc < 0.6 if has_shared_keys else auroc > 0.95
    leaf_count = np.count_nonzero(model.child_indices[:, 0] < 0) / len(model.root_indices)
    assert (leaf_count <= 300 / 5) == has_shared_keys


@pytest.mark.parametrize("model_class", [XGBoostModel, RandomForestModel])
def test_weighted_undersampling_preserves_event_rate_and_discrimination(model_class):
    inputs, outcome, _ = simulate_rows(12_000, -5)
    test_inputs, test_outcome, true_risk = simulate_rows(20_000, -5, seed=1)
    predictions = []
    for ratio in (10, None):
        settings = SETTINGS.copy_with_overrides({"tree_survivors_per_death": ratio})
        model, oof_logits = model_class.fit(build_training_data(inputs, outcome, settings))
        predictions.append(expit(model.predict(test_inputs)))
        # Without the weights the raw risks would be ten times too high. Calibration does the rest.
        for risk in (predictions[-1], expit(oof_logits)):
            assert 0.6 < risk.mean() / outcome.mean() < 1.6
    assert not np.array_equal(*predictions)
    sampled, complete = (roc_auc_score(test_outcome, risk) for risk in predictions)
    assert complete - 0.02 < sampled < roc_auc_score(test_outcome, true_risk) + 0.02
