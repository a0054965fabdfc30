"""Networks on rows that are prefixes of shared sequences."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.models.registry import get_model_class
from periop.training.fold_preparation import build_fold_training_data, prepare_fold
from periop.training.splits import Fold
from tests.models.cohort_factories import FAST_PARAMETERS, build_cohort_and_features, requires_gpu


@cache
def build_landmark_training_data():
    cohort, parameters = build_cohort_and_features()[0], FAST_PARAMETERS
    cases = cohort.study_cases
    predictors = resolve_predictors([cohort], "during_surgery", parameters.predictors)
    features = extract_features(cases, cohort.events, predictors, parameters.features)
    rows = np.arange(len(cases))
    fold, outcome = Fold(1, 0, rows, rows[:0], rows % 2), cases["outcome"].to_numpy()
    prepared = prepare_fold(features, outcome, fold, predictors, parameters.preprocessing)
    return build_fold_training_data(
        prepared, features, parameters.networks, 1, "cpu", with_sequences=True
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
@pytest.mark.parametrize("name", ["prime_moe", "lstm", "gru_d", "dnn"])
def test_shared_pass_equals_a_separate_pass_for_each_row(name, device):
    training_data = replace(build_landmark_training_data(), device=device)
    model, oof_logits = get_model_class(name).fit(training_data)
    assert roc_auc_score(training_data.validation_outcome, oof_logits) > 0.65
    inputs = training_data.inputs
    separate_inputs = inputs.take_rows(np.arange(len(inputs)))
    assert len(separate_inputs.sequences) > 2 * len(inputs.sequences)
    assert_allclose(model.predict(inputs), model.predict(separate_inputs), atol=1e-5)
    if device == "cuda":
        assert_array_equal(get_model_class(name).fit(training_data)[1], oof_logits)
