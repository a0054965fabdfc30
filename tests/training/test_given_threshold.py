import numpy as np
import pytest

from periop import PeriopError
from periop.core.parameters import load_parameters
from periop.models.thresholds import get_threshold, select_thresholds


def test_given_alert_rule_keeps_its_threshold():
    settings = load_parameters(thresholds={"alert_rule": "given_0.25"}).thresholds
    thresholds = select_thresholds(np.array([0, 0, 1]), np.array([0.1, 0.2, 0.9]), settings)
    assert get_threshold(thresholds, "given_0.25").threshold == 0.25


@pytest.mark.parametrize("rule", ["given_5", "given_5%", "given_", "given_-0.1"])
def test_given_alert_rule_must_be_a_risk(rule):
    with pytest.raises(PeriopError, match=r"as in given_0\.05"):
        load_parameters(thresholds={"alert_rule": rule})
