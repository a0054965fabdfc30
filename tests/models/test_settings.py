"""Tests that a model setting takes effect or raises an error, regardless of other settings."""

from itertools import count

import pytest
import torch
from sklearn.metrics import average_precision_score, recall_score

from periop.core.errors import PeriopError
from periop.models.neural.dnn import DnnModel
from periop.models.neural.trainer import Trainer
from periop.models.registry import MODELS
from periop.models.tabular.xgboost_model import XGBoostModel
from periop.models.tuning import SEARCH_SPACES, tune_hyperparameters
from periop.training.cross_validation import fit_model
from tests.models.cohort_factories import FAST_PARAMETERS, build_cohort_training_data
from tests.tabular_factories import generate_training_data

OVERFITTING_OVERRIDES = {
    "xgboost.max_rounds": 200,
    "xgboost.learning_rate": 0.3,
    "xgboost.reg_lambda": 0,
}


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"imbalance": "class_weights"},
        {"imbalance": "smote"},
        {"survivors_per_death": 3},
        {"objective": "recall_precision"},
    ],
)
def test_xgboost_stops_early_unless_patience_is_null(overrides):
    if overrides.get("imbalance") == "smote":
        pytest.importorskip("imblearn")
    tree_counts = []
    for patience in (20, None):
        settings = FAST_PARAMETERS.tabular.copy_with_overrides(
            OVERFITTING_OVERRIDES | overrides | {"xgboost.patience": patience}
        )
        model, _ = XGBoostModel.fit(generate_training_data(settings))
        tree_counts.append(model.booster.num_boosted_rounds())
    assert tree_counts[0] <= 60
    assert tree_counts[1] == 200


def test_early_stopping_scores_come_from_rebalanced_fits():
    unsampled, sampled = (
        XGBoostModel.fit(
            generate_training_data(
                FAST_PARAMETERS.tabular.copy_with_overrides({"survivors_per_death": ratio})
            )
        )[1]
        for ratio in (None, 1)
    )
    assert sampled.mean() > unsampled.mean() + 1


def test_patience_below_the_check_interval_applies():
    overrides = OVERFITTING_OVERRIDES | {"xgboost.learning_rate": 1, "xgboost.patience": 1}
    model, _ = XGBoostModel.fit(
        generate_training_data(FAST_PARAMETERS.tabular.copy_with_overrides(overrides))
    )
    assert model.booster.num_boosted_rounds() < 10


def test_trials_are_compared_on_the_objective():
    pytest.importorskip("optuna")
    overrides = {"trials": 6, "objective": "recall_precision", "imbalance": "class_weights"}
    training_data, fits = build_cohort_training_data("random_forest", overrides), []

    def record_fit(training_data):
        fits.append(fit_model("random_forest", training_data))
        return fits[-1]

    def compute_objective(fit):
        outcome, scores = training_data.validation_outcome, fit.oof_logits
        recall = recall_score(outcome, scores >= 0)
        precision = average_precision_score(outcome, scores)
        return 0.6 * recall + 0.4 * precision

    best = tune_hyperparameters("random_forest", training_data, record_fit)
    assert compute_objective(best) == max(map(compute_objective, fits))


def test_every_network_has_a_search_space():
    networks = {n for n, spec in MODELS.items() if spec.family in ("mixture", "network", "text")}
    assert networks <= SEARCH_SPACES.keys()


def test_divergence_after_the_first_epoch_is_an_error(monkeypatch):
    iterate_steps, calls = Trainer.iterate_steps, count(1)

    def overflow_and_iterate_steps(trainer):
        if next(calls) > 4:  # two inner folds have finished two epochs
            trainer.optimiser.param_groups[0]["lr"] = 1e30
        return iterate_steps(trainer)

    monkeypatch.setattr(Trainer, "iterate_steps", overflow_and_iterate_steps)
    with pytest.raises(PeriopError, match=r"DNN diverged in epoch 3.*networks\.learning_rate"):
        DnnModel.fit(build_cohort_training_data("dnn"))


def test_bfloat16_without_hardware_support_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.raises(PeriopError, match=r"this CPU does not support.*precision=float32"):
        DnnModel.fit(build_cohort_training_data("dnn", {"precision": "bfloat16"}))
