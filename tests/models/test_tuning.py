from functools import partial

import pytest

from periop.models.base import compute_calibrated_log_loss
from periop.models.registry import MODELS
from periop.models.tuning import SEARCH_SPACES, tune_hyperparameters
from periop.training.cross_validation import fit_model
from tests.models.cohort_factories import FAST_PARAMETERS, build_cohort_training_data

pytest.importorskip("optuna")
fit_xgboost = partial(fit_model, "xgboost")


def test_search_improves_loss_within_budget_and_is_deterministic():
    training_data = build_cohort_training_data(
        "xgboost", {"trials": 5, "xgboost.min_child_weight": 1000}
    )
    trial_settings = []

    def record_fit(training_data):
        trial_settings.append(training_data.settings.xgboost)
        return fit_xgboost(training_data)

    best, untuned = (
        tune_hyperparameters("xgboost", training_data, record_fit),
        fit_xgboost(training_data),
    )
    assert len(set(trial_settings)) == len(trial_settings) == 6
    losses = [
        compute_calibrated_log_loss(
            training_data.validation_outcome, fit.oof_logits, fit.calibration
        )
        for fit in (best, untuned)
    ]
    assert losses[0] < losses[1] - 0.03
    assert "5 trials" in best.tuning_description
    repeated = tune_hyperparameters("xgboost", training_data, fit_xgboost)
    assert repeated.tuning_description == best.tuning_description


@pytest.mark.parametrize("name", SEARCH_SPACES)
@pytest.mark.parametrize("bound_index", [0, 1])
def test_search_space_bounds_are_valid_settings(name, bound_index):
    is_tabular = MODELS[name].family == "tabular"
    settings = FAST_PARAMETERS.tabular if is_tabular else FAST_PARAMETERS.networks
    overrides = {key: bounds[bound_index] for key, bounds in SEARCH_SPACES[name].items()}
    assert settings.copy_with_overrides(overrides) != settings
