import json

import numpy as np
import pytest
import xgboost

from periop.models.tabular.boosted_trees import BoostedTrees
from tests.kernel_modes import compare_kernel_modes


def generate_rows(seed):
    """Return rows with missing values, and with ties that fall on the split thresholds."""
    rng = np.random.default_rng(seed)
    tabular = rng.normal(size=(300, 6)).round(1)
    outcome = tabular[:, 0] * tabular[:, 1] + rng.logistic(size=len(tabular)) > 2
    return np.where(rng.random(tabular.shape) < 0.2, np.nan, tabular), outcome


def train_booster(**parameters):
    matrix = xgboost.DMatrix(*generate_rows(0))
    return xgboost.train({"objective": "binary:logistic", "nthread": 1} | parameters, matrix, 20)


@pytest.mark.parametrize(
    "parameters",
    [{"max_depth": 6}, {"min_child_weight": 1000}, {"num_parallel_tree": 2, "gamma": 2}],
)
def test_margins_match_xgboost(parameters):
    booster, (tabular, _) = train_booster(**parameters), generate_rows(1)
    with compare_kernel_modes():
        margins = BoostedTrees.from_json(booster.save_raw("json")).predict_margins(tabular)
    expected = booster.inplace_predict(tabular, predict_type="margin")
    np.testing.assert_allclose(margins, expected, rtol=0, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("key", "index"), [("left_children", 0), ("right_children", 10**6), ("split_indices", 6)]
)
def test_out_of_range_indices_are_rejected(key, index):
    content = json.loads(train_booster().save_raw("json"))
    content["learner"]["gradient_booster"]["model"]["trees"][0][key][0] = index
    with pytest.raises(ValueError, match="out of range"):
        BoostedTrees.from_json(json.dumps(content).encode())


def test_other_objectives_and_column_counts_are_rejected():
    with pytest.raises(ValueError, match="binary:logistic"):
        BoostedTrees.from_json(train_booster(objective="reg:squarederror").save_raw("json"))
    with pytest.raises(ValueError, match="7 columns, not 6"):
        BoostedTrees.from_json(train_booster().save_raw("json")).predict_margins(np.zeros((1, 7)))
