from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from periop.models.tabular.additive import AdditiveModel
from periop.models.tabular.logistic import LogisticModel
from periop.models.tabular.xgboost_model import XGBoostModel
from tests.models.cohort_factories import (
    FAST_PARAMETERS,
    build_cohort_training_data,
)
from tests.tabular_factories import build_tabular_inputs, generate_training_data


def replace_risk_directions(inputs, *risk_directions):
    return replace(
        inputs, feature_schema=replace(inputs.feature_schema, risk_directions=risk_directions)
    )


def test_logistic_matches_scikit_learn():
    training_data = build_cohort_training_data(
        "logistic", {"logistic.penalty": 10, "monotone": False}
    )
    reference = LogisticRegression(C=0.1, tol=1e-9).fit(
        training_data.inputs.tabular.astype(float), training_data.outcome
    )
    np.testing.assert_allclose(
        LogisticModel.fit(training_data)[0].coefficients, reference.coef_[0], atol=2e-3
    )


@pytest.mark.parametrize("model_class", [AdditiveModel, LogisticModel])
def test_fit_is_the_posterior_mode(model_class):
    overrides = {"logistic.penalty": 5, "monotone": model_class is LogisticModel}
    training_data = generate_training_data(FAST_PARAMETERS.tabular.copy_with_overrides(overrides))
    training_data = replace(
        training_data,
        inputs=replace_risk_directions(training_data.inputs, "high", "both", None, None),
    )
    design = model_class.build_design_matrix(training_data.inputs)
    prior = model_class.build_prior(training_data, design, training_data.outcome)
    assert prior.shared_direction.any()
    shared = prior.scale * prior.shared_direction
    precision = 5 * np.linalg.inv(
        np.diag(prior.scale.astype(float) ** 2) + np.outer(shared, shared)
    )

    def compute_loss(values):
        log_odds, slopes = design @ values[1:] + values[0], values[1:]
        log_loss = (np.logaddexp(0, log_odds) - training_data.outcome * log_odds).sum()
        return log_loss + slopes @ precision @ slopes / 2

    expected = minimize(compute_loss, np.zeros(design.shape[1] + 1)).x[1:]
    np.testing.assert_allclose(model_class.fit(training_data)[0].coefficients, expected, atol=5e-3)


@pytest.mark.parametrize("model_class", [AdditiveModel, LogisticModel])
def test_sign_priors_improve_auroc_with_few_events(model_class):
    rng = np.random.default_rng(0)
    tabular = rng.normal(size=(9000, 30))
    outcome = (rng.random(9000) < expit(0.25 * tabular[:, :20].sum(axis=1) - 4)).astype(np.int8)
    training_data = replace(
        generate_training_data(FAST_PARAMETERS.tabular, 600), outcome=outcome[:600]
    )
    aurocs = []
    for directions in ([None] * 30, ["high"] * 24 + [None] * 6):
        inputs = replace_risk_directions(build_tabular_inputs(tabular[:600]), *directions)
        model, _ = model_class.fit(replace(training_data, inputs=inputs))
        logits = model.predict(build_tabular_inputs(tabular[600:]))
        aurocs.append(roc_auc_score(outcome[600:], logits))
    assert aurocs[1] > aurocs[0] + 0.03


@pytest.mark.parametrize("monotone", [True, False])
def test_monotone_constraint_overrides_the_data(monotone):
    overrides = {
        "xgboost.monotone": monotone,
        "xgboost.patience": None,
        "xgboost.colsample_bytree": 1,
    }
    training_data = generate_training_data(FAST_PARAMETERS.tabular.copy_with_overrides(overrides))
    inputs = replace_risk_directions(training_data.inputs, "low", None, None, None)
    model, _ = XGBoostModel.fit(replace(training_data, inputs=inputs))
    increasing = np.outer(np.linspace(-3, 3, 50), [1, 0, 0, 0])
    assert (np.diff(model.predict(build_tabular_inputs(increasing))) <= 0).all() == monotone


@pytest.mark.parametrize(("row_count", "expected"), [(100, 40), (20_000, 2)])
def test_penalty_prior_decides_only_when_data_are_few(row_count, expected):
    settings = FAST_PARAMETERS.tabular.copy_with_overrides({"logistic.penalty": [3000, 40, 2]})
    training_data = generate_training_data(settings, row_count)
    weak_column = training_data.inputs.tabular[:, :1] / 40  # which needs a large coefficient
    outcome = np.random.default_rng(1).random(row_count) < expit(40 * weak_column[:, 0] - 1)
    training_data = replace(
        training_data, inputs=build_tabular_inputs(weak_column), outcome=outcome.astype(np.int8)
    )
    assert LogisticModel.fit(training_data)[0].penalty == expected
