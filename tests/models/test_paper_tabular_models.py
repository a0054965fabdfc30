"""Tests of the papers' tabular models against their libraries, and of imbalance corrections."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, recall_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from periop.core.discrimination import compute_auroc
from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.models.base import Model
from periop.models.registry import MODELS, check_model_names, get_model_class
from periop.models.tabular.class_imbalance import rebalance_training_data
from tests.tabular_factories import build_tabular_inputs, generate_training_data

FAST_TABULAR_OVERRIDES = {
    "logistic": {"penalty": 1},
    "catboost": {"rounds": 20, "learning_rate": 0.2, "depth": 2},
    "xgboost": {"max_rounds": 30, "patience": None, "learning_rate": 0.2, "max_depth": 2},
    "random_forest": {"trees": 10, "min_leaf_cases": 40},
    "knn": {"neighbours": 40},
    "mlp": {"hidden_size": 4, "penalty": 3},
    "svm": {"cost": 0.5},
}
ROW_INDICES = np.arange(400)
TEST_INPUTS = build_tabular_inputs(np.random.default_rng(5).normal(size=(200, 4)))


def build_training_data(**overrides):
    return generate_training_data(
        load_parameters(tabular=FAST_TABULAR_OVERRIDES | overrides).tabular
    )


def get_model_class_or_skip(model_name):
    if MODELS[model_name].optional_dependency:
        pytest.importorskip(MODELS[model_name].optional_dependency)
    return get_model_class(model_name)


def train_first_candidate(model_name, training_data):
    model_class = get_model_class_or_skip(model_name)
    return model_class.fit_candidate(
        training_data, ROW_INDICES, model_class.list_candidates(training_data.settings)[0]
    )


@pytest.mark.parametrize("name", ["svm", "knn", "mlp", "catboost"])
def test_model_discriminates_and_reloads_with_batch_invariant_scores(name, tmp_path):
    training_data = build_training_data()
    model, oof_logits = get_model_class_or_skip(name).fit(training_data)
    assert compute_auroc(training_data.validation_outcome, oof_logits) > 0.7
    model.save(tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} <= {".json", ".safetensors", ".txt"}
    loaded = Model.load(tmp_path)
    single_logits = [loaded.predict(TEST_INPUTS.take_rows(np.array([row])))[0] for row in range(20)]
    np.testing.assert_allclose(single_logits, model.predict(TEST_INPUTS)[:20], atol=1e-9)
    stored = (tmp_path / "arrays.safetensors").read_bytes()
    assert model.stores_training_cases == any(
        row.tobytes() in stored for row in training_data.inputs.tabular
    )


def test_weighted_models_match_scikit_learn():
    training_data = build_training_data(imbalance="class_weights")
    dataset = training_data.inputs.tabular, training_data.outcome
    for name, reference in {
        "svm": SVC(C=0.5, gamma=1 / 4, class_weight="balanced"),
        "logistic": LogisticRegression(class_weight="balanced", tol=1e-8),
    }.items():
        expected = reference.fit(*dataset).decision_function(TEST_INPUTS.tabular)
        np.testing.assert_allclose(
            train_first_candidate(name, training_data).predict(TEST_INPUTS), expected, atol=5e-3
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mlp_and_knn_match_scikit_learn():
    training_data = build_training_data()
    dataset = training_data.inputs.tabular.astype(np.float64), training_data.outcome
    reference = MLPClassifier((4,), solver="lbfgs", alpha=3, max_iter=60, random_state=1).fit(
        *dataset
    )
    expected = reference.predict_proba(TEST_INPUTS.tabular)[:, 1]
    np.testing.assert_allclose(
        expit(train_first_candidate("mlp", training_data).predict(TEST_INPUTS)), expected, atol=1e-6
    )
    votes = 40 * KNeighborsClassifier(40).fit(*dataset).predict_proba(TEST_INPUTS.tabular)[:, 1]
    expected = logit((votes + training_data.outcome.mean()) / 41)
    np.testing.assert_allclose(
        train_first_candidate("knn", training_data).predict(TEST_INPUTS), expected, atol=1e-9
    )


def test_knn_includes_all_tied_neighbours():
    training_data = replace(build_training_data(), inputs=build_tabular_inputs(np.ones((400, 4))))
    np.testing.assert_allclose(
        expit(train_first_candidate("knn", training_data).predict(TEST_INPUTS)),
        training_data.outcome.mean(),
    )


@pytest.mark.parametrize("levels", [2, 1000])
def test_exported_trees_match_catboost(levels):
    catboost, training_data = pytest.importorskip("catboost"), build_training_data()
    tabular = (training_data.inputs.tabular[:, :2] * levels).round().clip(0, levels - 1)
    booster = catboost.CatBoostClassifier(
        30, depth=4, boost_from_average=True, silent=True, allow_writing_files=False, thread_count=1
    ).fit(tabular, training_data.outcome)
    model = get_model_class("catboost").from_booster(booster, {"depth": 4})
    actual = model.predict(build_tabular_inputs(tabular))
    np.testing.assert_allclose(actual, booster.predict(tabular, "RawFormulaVal"), atol=1e-9)


@pytest.mark.parametrize("name", FAST_TABULAR_OVERRIDES)
def test_class_weights_increase_positive_predictions(name):
    unweighted, weighted = (
        get_model_class_or_skip(name)
        .fit(build_training_data(imbalance=imbalance))[0]
        .predict(TEST_INPUTS)
        for imbalance in ("none", "class_weights")
    )
    assert (weighted > 0).mean() > (unweighted > 0).mean() + 0.1


def test_smote_ignores_validation_rows():
    pytest.importorskip("imblearn")
    training_data = build_training_data(imbalance="smote")
    train, validation = training_data.inner_splits[0]
    rebalanced = rebalance_training_data(training_data, train)
    assert rebalanced.outcome.mean() == 0.5
    np.testing.assert_array_equal(
        rebalanced.inputs.tabular[: len(train)], training_data.inputs.tabular[train]
    )
    outcome = training_data.outcome.copy()
    outcome[validation] = outcome[validation][::-1]
    before, after = (
        get_model_class("logistic").fit(data)[1]
        for data in (training_data, replace(training_data, outcome=outcome))
    )
    np.testing.assert_array_equal(before[: len(validation)], after[: len(validation)])
    assert not np.allclose(before[len(validation) :], after[len(validation) :])


def test_undersampling_keeps_all_events():
    training_data = build_training_data(survivors_per_death=2)
    event_count = training_data.outcome.sum()
    rebalanced = rebalance_training_data(training_data, ROW_INDICES)
    assert np.bincount(rebalanced.outcome).tolist() == [2 * event_count, event_count]


def test_grid_search_maximizes_recall_precision_objective():
    sizes, model_class = [1, 3, 9, 60, 150], get_model_class("knn")
    overrides = {"imbalance": "class_weights", "objective": "recall_precision"}
    objective = {}
    for size in sizes:
        training_data = build_training_data(**overrides, knn={"neighbours": size})
        outcome, scores = training_data.validation_outcome, model_class.fit(training_data)[1]
        objective[size] = 0.6 * recall_score(outcome, scores >= 0)
        objective[size] += 0.4 * average_precision_score(outcome, scores)
    model, _ = model_class.fit(build_training_data(**overrides, knn={"neighbours": sizes}))
    assert model.neighbour_count == max(objective, key=objective.get) != sizes[0]


def test_missing_papers_extra_error_gives_install_command(monkeypatch):
    for library in ("catboost", "imblearn"):
        monkeypatch.setitem(sys.modules, library, None)
    check_model_names(("auto", "svm", "dnn"))
    with pytest.raises(PeriopError, match=r'catboost needs .* pip install "\.\[papers\]"'):
        check_model_names(("catboost",))
    with pytest.raises(PeriopError, match=r'smote needs .* pip install "\.\[papers\]"'):
        rebalance_training_data(build_training_data(imbalance="smote"), ROW_INDICES)
