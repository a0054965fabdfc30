import pytest

from periop.evaluation.sample_size import compute_min_sample_size, compute_riley_criteria


def test_criteria_match_pmsampsize_example():
    # The Chagas disease example of Riley et al. 2019, as the package's README prints it.
    assert compute_riley_criteria(24, 0.174, cox_snell_r2=0.288) == {
        "shrinkage": 623,
        "optimism": 662,
        "overall_risk": 221,
    }


def test_default_nagelkerke_r2_is_15_percent():
    # At an event rate of 0.5 the maximum R squared is 0.75, so 0.1125 is expected,
    # and 20 / (-0.1 * ln(1 - 0.125)) = 1497.8.
    assert compute_min_sample_size(20, 0.5) == 1498


def test_overall_risk_criterion_dominates_for_one_parameter():
    assert compute_min_sample_size(1, 0.5) == 385


@pytest.mark.parametrize("rate", [0, 1])
def test_event_rate_of_zero_or_one_is_rejected(rate):
    with pytest.raises(ValueError, match="event_rate must be between 0 and 1"):
        compute_min_sample_size(10, rate)
