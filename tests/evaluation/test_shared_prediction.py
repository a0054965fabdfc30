from unittest.mock import patch

import numpy as np
import pytest

from periop.core.parallel_execution import apply_compute_settings
from periop.core.parameters import ComputeSettings
from periop.evaluation import shared_prediction
from periop.models.calibration import Calibration
from periop.models.ensemble import StackingEnsemble
from periop.models.registry import get_model_class
from periop.models.risk_model import RiskModel
from periop.models.tabular.xgboost_model import XGBoostModel
from periop.preprocessing.preprocessor import Preprocessor
from periop.training.permutation_importance import rank_static_variables
from tests.models.cohort_factories import (
    FAST_PARAMETERS,
    build_cohort_and_features,
    build_cohort_training_data,
)


@pytest.fixture(scope="module")
def risk_models():
    _, predictors, features = build_cohort_and_features()
    preprocessor = Preprocessor.fit(
        features, np.arange(350), predictors, FAST_PARAMETERS.preprocessing
    )
    models = {
        name: get_model_class(name).fit(build_cohort_training_data(name))[0]
        for name in ("logistic", "xgboost", "lstm")
    }
    weights = {"xgboost": 0.7, "lstm": 0.4}
    models = {"ensemble": StackingEnsemble({n: models[n] for n in weights}, weights)} | models
    calibration = Calibration(intercept=0, slope=1)
    return {name: RiskModel(preprocessor, model, calibration) for name, model in models.items()}


@pytest.mark.parametrize("thread_count", [1, 2])
def test_chunked_logits_match_each_model(risk_models, monkeypatch, thread_count):
    monkeypatch.setattr(shared_prediction, "_SEQUENCE_CHUNK_CASE_COUNT", 120)
    features = build_cohort_and_features()[2]
    with apply_compute_settings(ComputeSettings(threads=thread_count, scheduler=None)):
        logits = shared_prediction.predict_fold_logits(risk_models, features)
    assert list(logits) == list(risk_models)
    for name, risk_model in risk_models.items():
        np.testing.assert_allclose(logits[name], risk_model.predict_raw_logits(features), atol=1e-5)


def test_ensemble_member_predicts_once(risk_models):
    features = build_cohort_and_features()[2]
    with patch.object(XGBoostModel, "predict", return_value=np.zeros(len(features))) as predict:
        shared_prediction.predict_fold_logits(risk_models, features)
    assert predict.call_count == 1


def test_permutation_importance_ranks_a_constant_variable_last(risk_models):
    cohort, predictors, _ = build_cohort_and_features()
    arguments = cohort.events.clear(), predictors, FAST_PARAMETERS.features
    cases = cohort.study_cases
    ranking = rank_static_variables(risk_models, cases, *arguments)["logistic"]
    assert set(ranking) == predictors.variables.keys() - predictors.series.keys()
    cases = cases.with_columns(cases[ranking[0]].drop_nulls().new_from_index(0, len(cases)))
    new_ranking = rank_static_variables(risk_models, cases, *arguments)["logistic"]
    assert new_ranking[-1] == ranking[0]
