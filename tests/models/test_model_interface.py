"""The interface that every model implements. test_bert_dnn.py covers the text model."""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from periop.explanation.attribution import compute_attribution
from periop.models.base import Model
from periop.models.registry import ENSEMBLE_MEMBERS, MODELS, get_model_class
from periop.training.cross_validation import fit_model
from tests.models.cohort_factories import (
    build_cohort_training_data,
    build_train_test_inputs,
)

pytestmark = pytest.mark.parametrize(
    "name", [name for name, spec in MODELS.items() if spec.required_input != "text"]
)


def train_model(model_name, training_data):
    if (library := MODELS[model_name].optional_dependency) and not find_spec(library):
        pytest.skip(f"{library} is not installed")
    if model_name == "ensemble":
        training_data = replace(
            training_data,
            base_model_fits={member: get_cached_fit(member) for member in ENSEMBLE_MEMBERS},
        )
    return fit_model(model_name, training_data)


@cache
def get_cached_fit(model_name):
    return train_model(model_name, build_cohort_training_data(model_name))


def test_auroc_exceeds_chance(name):
    inputs, outcome = build_train_test_inputs()[1]
    assert roc_auc_score(outcome, get_cached_fit(name).model.predict(inputs)) > 0.65


def test_prediction_is_invariant_to_batch_order_and_reloading(name, tmp_path):
    model, (inputs, _) = get_cached_fit(name).model, build_train_test_inputs()[1]
    expected = model.predict(inputs)
    order = np.random.default_rng(0).permutation(len(inputs))
    np.testing.assert_allclose(model.predict(inputs.take_rows(order)), expected[order], atol=1e-5)
    single_case_logits = [model.predict(inputs.take_rows(row[None]))[0] for row in order[:5]]
    np.testing.assert_allclose(single_case_logits, expected[order[:5]], atol=1e-5)
    model.save(tmp_path)
    np.testing.assert_allclose(Model.load(tmp_path).predict(inputs), expected, atol=1e-6)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} <= {".json", ".safetensors", ".txt"}


def test_fit_is_deterministic(name):
    inputs, _ = build_train_test_inputs()[1]
    refit = train_model(name, build_cohort_training_data(name))
    np.testing.assert_array_equal(
        refit.model.predict(inputs), get_cached_fit(name).model.predict(inputs)
    )


def test_oof_logits_do_not_leak_outcomes(name):
    if name == "ensemble":
        pytest.skip("it reads only its members' held-out scores")
    training_data = build_cohort_training_data(name)
    training_data = replace(
        training_data, outcome=np.random.default_rng(1).permutation(training_data.outcome)
    )
    assert (
        roc_auc_score(training_data.validation_outcome, train_model(name, training_data).oof_logits)
        < 0.62
    )


def test_attributions_sum_to_the_prediction(name):
    model = get_cached_fit(name).model
    inputs = build_train_test_inputs()[1][0].take_rows(np.arange(4))
    attribution = compute_attribution(model, inputs, tolerance=0.002)
    total = attribution.baseline + attribution.aggregate_by_variable(inputs)[1].sum(axis=1)
    np.testing.assert_allclose(total, model.predict(inputs), atol=0.01)
    assert isinstance(model, get_model_class(name))
    assert model.parameter_count > 0
    assert model.method_description.endswith(".")
