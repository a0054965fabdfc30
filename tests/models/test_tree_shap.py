from dataclasses import replace

import numpy as np
import shap

from periop.explanation.attribution import compute_attribution
from periop.models.tabular.xgboost_model import XGBoostModel
from tests.models.cohort_factories import FAST_PARAMETERS
from tests.tabular_factories import generate_training_data


def test_xgboost_attribution_matches_shap_tree_explainer():
    training_data = generate_training_data(FAST_PARAMETERS.tabular)
    is_missing = np.random.default_rng(0).random(training_data.inputs.tabular.shape) < 0.1
    inputs = replace(training_data.inputs, missing_mask=is_missing)
    model, _ = XGBoostModel.fit(replace(training_data, inputs=inputs))

    # New rows: a training value can equal a threshold, where the two libraries compare differently.
    inputs = replace(generate_training_data(None, seed=1).inputs, missing_mask=is_missing)
    actual = compute_attribution(model, inputs, tolerance=0.002)
    matrix = np.where(is_missing, np.nan, inputs.tabular)
    expected = shap.TreeExplainer(model.booster)(matrix)
    assert np.abs(expected.values).max() > 0.1
    np.testing.assert_allclose(actual.tabular, expected.values, atol=1e-5)
    np.testing.assert_allclose(actual.baseline, expected.base_values, atol=1e-5)

    # By default shap calls `pred_contribs` too, so compare with its own implementation as well.
    # That one's expected value has a constant offset, which fails its additivity check.
    explainer = shap.TreeExplainer(model.booster)
    explainer.model.model_type = "internal"
    independent_values = explainer.shap_values(matrix, check_additivity=False)
    np.testing.assert_allclose(actual.tabular, independent_values, atol=1e-5)
