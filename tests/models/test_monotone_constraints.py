"""The constrained solver against independent ones, and the constraints of each model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from periop.models.registry import get_model_class
from periop.models.tabular.constraints import (
    ELAPSED_TIME_BOUND,
    SignConstraints,
    get_baseline_signs,
)
from periop.models.tabular.ridge_solver import CoefficientPrior, RidgeSolver
from periop.preprocessing.preprocessor import FeatureSchema
from tests.models.cohort_factories import FAST_PARAMETERS
from tests.reversed_study import fit_reversed_study
from tests.tabular_factories import (
    build_tabular_inputs,
    generate_training_data,
    load_paper_parameters,
)


def generate_regression(seed, column_count=6):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(300, column_count)) + rng.normal(size=(300, 1)) + 1
    outcome = (rng.random(300) < expit(design @ rng.normal(size=column_count) - 1)).astype(np.int8)
    return rng, design.astype(np.float32), outcome


@pytest.mark.parametrize("is_time_varying", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_constrained_solution_matches_slsqp(seed, is_time_varying):
    rng, design, outcome = generate_regression(seed)
    prior = CoefficientPrior(rng.uniform(0.3, 2, 6), rng.normal(size=6))
    weights, signs = rng.uniform(0.5, 2, 300), np.array([1, -1, 0, 1, -1, 1])
    constraints, rows = SignConstraints.from_signs(signs), np.diag(signs)
    if is_time_varying:
        constraints, block = SignConstraints.from_time_varying_signs(signs[:3]), rows[:3, :3]
        rows = np.block([[block, end * ELAPSED_TIME_BOUND * block] for end in (-1, 1)])
    shared = prior.scale * prior.shared_direction
    precision = 3 * np.linalg.inv(np.diag(prior.scale**2) + np.outer(shared, shared))

    def compute_loss(values):
        log_odds = design @ values[1:] + values[0]
        log_loss = weights @ (np.logaddexp(0, log_odds) - outcome * log_odds)
        return (log_loss + values[1:] @ precision @ values[1:] / 2) / 300

    bounds = LinearConstraint(np.c_[np.zeros(6), rows], lb=0)
    expected = minimize(compute_loss, np.zeros(7), method="SLSQP", constraints=bounds, tol=1e-12).x
    solver = RidgeSolver(prior, constraints)
    solver.fit(design, outcome, 100, weights)  # the warm start must not matter
    coefficients, intercept = solver.fit(design, outcome, 3, weights)
    assert_allclose([intercept, *coefficients], expected, atol=3e-3)
    assert (rows @ coefficients > -1e-6).all()
    assert (np.abs(rows @ coefficients)[rows.any(axis=1)] < 1e-6).any(), "no constraint is active"


def test_unconstrained_weighted_solution_matches_scikit_learn():
    rng, design, outcome = generate_regression(0, 40)
    weights = rng.uniform(0.1, 10, 300)
    expected = LogisticRegression(C=0.2, solver="newton-cholesky", tol=1e-10)
    expected.fit(design.astype(float), outcome, weights)
    solver = RidgeSolver(
        CoefficientPrior.create_isotropic(40), SignConstraints.from_signs(np.zeros(40))
    )
    coefficients, intercept = solver.fit(design, outcome, 5, weights)
    assert_allclose(coefficients, expected.coef_[0], atol=2e-3)
    assert_allclose(intercept, expected.intercept_[0], atol=5e-3)


@pytest.mark.parametrize(
    ("asa_direction", "asa_sign"), [("high", 1), ("low", -1), ("both", 0), (None, 0)]
)
def test_thresholds_take_the_sign_of_their_variable(asa_direction, asa_sign):
    directions = ("low", asa_direction, None, None, "high", "high")
    schema = FeatureSchema(("hb", "asa", "hb", "asa", "asa"), (), ("lactate",), (), directions)
    assert get_baseline_signs(schema).tolist() == [-1, asa_sign, 0, 0, asa_sign, 0]


@pytest.mark.parametrize("is_monotone", [True, False])
@pytest.mark.parametrize(
    "name", ["logistic", "additive", "asa", "xgboost", "random_forest", "catboost"]
)
def test_setting_decides_whether_a_direction_overrides_the_data(name, is_monotone):
    overrides = {"monotone": is_monotone, "xgboost.colsample_bytree": 1}
    training_data = generate_training_data(FAST_PARAMETERS.tabular.copy_with_overrides(overrides))
    schema = FeatureSchema(("asa", "b", "c", "d"), (), (), (), ("low", None, None, None))
    inputs = replace(training_data.inputs, feature_schema=schema)
    model, _ = get_model_class(name).fit(replace(training_data, inputs=inputs))
    table = inputs.tabular[:30].repeat(20, axis=0)
    table[:, 0] = np.tile(np.linspace(-4, 4, 20), 30)
    logits = model.predict(replace(build_tabular_inputs(table), feature_schema=schema))
    assert (np.diff(logits.reshape(30, 20)) <= 1e-6).all() == is_monotone


@pytest.mark.parametrize("environment", ["prime_moe_paper", "bert_dnn_paper", "cardiac_paper"])
def test_paper_environments_are_unconstrained(environment):
    assert not load_paper_parameters(environment).tabular.monotone


@pytest.mark.parametrize("name", ["additive", "multitask", "prime_moe"])
def test_additive_terms_are_monotone_at_every_elapsed_time(name):
    study = fit_reversed_study(("additive", "multitask", "prime_moe"), "during_surgery")
    model, schema = (
        study.risk_models[name].model,
        study.risk_models[name].preprocessor.feature_schema,
    )
    signs = get_baseline_signs(schema)
    columns = np.flatnonzero(signs)
    table = np.zeros((5, len(columns), 15, len(signs)), np.float32)
    table[..., schema.elapsed_time_column] = np.linspace(-1, 1, 5)[:, None, None] * np.sqrt(3)
    for index, column in enumerate(columns):
        table[:, index, :, column] = signs[column] * np.linspace(-4, 4, 15)
    table = table.reshape(-1, len(signs))
    if name == "prime_moe":
        logits = model.network.members[0].additive_branch(torch.from_numpy(table)).numpy()
    else:
        logits = model.predict(replace(build_tabular_inputs(table), feature_schema=schema))
    changes = np.diff(logits.reshape(5, len(columns), 15))
    assert changes.min() > -1e-6
    assert np.ptp(changes, axis=0).max() > 1e-3, "no effect varies with time"
