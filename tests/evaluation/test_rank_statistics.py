import numpy as np
import pytest

from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.rank_statistics import (
    RankStatistics,
    compute_delong_variance,
    run_delong_test,
)
from tests.evaluation.factories import make_reference_predictions, simulate_predictions


def compare_aurocs(outcome, patient_keys, first_scores, second_scores):
    sample = BootstrapSample.from_outcomes(outcome, patient_keys, 20, seed=1)
    differences = (
        RankStatistics(sample, first_scores).compute_placements()
        - RankStatistics(sample, second_scores).compute_placements()
    )
    return run_delong_test(sample, differences)


def test_auroc_and_variance_match_hanley_mcneil_example():
    """Their 109 scans have an area of 0.893; DeLong's standard error for it is 0.0307."""
    rating = np.repeat(np.tile(np.arange(5.0), 2), [33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    sample = BootstrapSample.from_outcomes(np.arange(109) >= 58, np.arange(109), 20, seed=1)
    placements = RankStatistics(sample, rating).compute_placements()
    assert placements[sample.is_event].mean() == pytest.approx(0.8932, abs=5e-5)
    assert np.sqrt(compute_delong_variance(sample, placements)) == pytest.approx(0.0307, abs=5e-5)


@pytest.mark.parametrize("copies", [1, 3])
def test_delong_matches_mlstatkit_with_duplicated_cases(copies):
    outcome, first, second = (np.tile(column, copies) for column in make_reference_predictions())
    test = compare_aurocs(outcome, np.tile(np.arange(400), copies), first, second)
    assert test.p_value == pytest.approx(4.937255774052655e-13, rel=1e-6, abs=0)  # MLstatkit 0.1.91
    value, _, high = test.estimate
    assert value / (high - value) * 1.959964 == pytest.approx(7.2270150028399724)


def test_clustered_variance_matches_obuchowski_formula():
    outcome, risk, patient = simulate_predictions(300, mean_log_odds=-1)
    risk, is_event = risk.round(1), outcome == 1
    concordance = (np.sign(risk[is_event, None] - risk[~is_event]) + 1) / 2
    area, (event_count, non_event_count), ids = (
        concordance.mean(),
        concordance.shape,
        np.unique(patient),
    )
    x = np.array([np.sum(concordance.mean(1)[patient[is_event] == i] - area) for i in ids])
    y = np.array([np.sum(concordance.mean(0)[patient[~is_event] == i] - area) for i in ids])
    event_patients, non_event_patients = len(set(patient[is_event])), len(set(patient[~is_event]))
    s10 = event_patients / (event_patients - 1) / event_count * x @ x
    s01 = non_event_patients / (non_event_patients - 1) / non_event_count * y @ y
    s11 = len(ids) / (len(ids) - 1) * x @ y
    sample = BootstrapSample.from_outcomes(outcome, patient, 20, seed=1)
    assert compute_delong_variance(
        sample, RankStatistics(sample, risk).compute_placements()
    ) == pytest.approx(
        s10 / event_count + s01 / non_event_count + 2 * s11 / (event_count * non_event_count)
    )


def test_delong_p_value_for_equal_rankings_and_few_events():
    outcome, risk, patient = simulate_predictions(300)
    assert compare_aurocs(outcome, patient, risk, risk / 2).p_value == 1
    assert np.isnan(compare_aurocs(np.arange(300) < 3, patient, risk, 1 - risk).p_value)
