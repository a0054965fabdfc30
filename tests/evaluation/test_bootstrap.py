import numpy as np
import pytest
from scipy.stats import binom, binomtest

from periop.evaluation import bootstrap
from periop.evaluation.bootstrap import (
    BootstrapSample,
    GroupCounts,
    compute_difference_interval,
    compute_p_value,
    compute_percentile_interval,
)
from tests.evaluation.factories import simulate_predictions


def get_resample_weights(sample):
    return np.hstack(list(sample.weights.iterate_blocks()))[:, 1:]


def test_resamples_draw_patient_count_uniformly():
    draws = get_resample_weights(
        BootstrapSample.from_outcomes(np.zeros(101), np.arange(101), 2003, seed=1)
    )
    assert draws.shape == (101, 2003)
    assert (draws.sum(axis=0) == 101).all()
    assert np.unique(draws, axis=1).shape == draws.shape
    assert draws.mean(axis=1) == pytest.approx(1, abs=0.1)
    frequencies = np.bincount(draws.ravel())[:4] / draws.size
    assert frequencies == pytest.approx(binom.pmf(range(4), 101, 1 / 101), abs=0.005)


def test_weights_depend_on_seed_and_not_on_cache(monkeypatch):
    outcome, _, patient_keys = simulate_predictions(300)
    cached = get_resample_weights(BootstrapSample.from_outcomes(outcome, patient_keys, 600, seed=1))
    monkeypatch.setattr(bootstrap, "MAX_CACHE_BYTES", 0)
    assert (
        get_resample_weights(BootstrapSample.from_outcomes(outcome, patient_keys, 600, seed=1))
        == cached
    ).all()
    assert (
        get_resample_weights(BootstrapSample.from_outcomes(outcome, patient_keys, 600, seed=2))
        != cached
    ).any()


def test_subset_uses_same_resamples():
    outcome, risk, patient_keys = simulate_predictions(500)
    sample, mask = BootstrapSample.from_outcomes(outcome, patient_keys, 300, seed=1), risk > 0.1
    assert sample.select_cases(mask).bootstrap_sum(risk[mask]) == pytest.approx(
        sample.bootstrap_sum(risk * mask)
    )


def test_duplicated_cases_do_not_narrow_interval():
    outcome, _, _ = simulate_predictions(400)
    original = BootstrapSample.from_outcomes(outcome, np.arange(400), 200, seed=1)
    tripled = BootstrapSample.from_outcomes(
        np.tile(outcome, 3), np.tile(np.arange(400), 3), 200, seed=1
    )
    intervals = [
        compute_percentile_interval(sample.event_counts / sample.case_counts)
        for sample in (original, tripled)
    ]
    assert intervals[0] == pytest.approx(intervals[1])


def test_group_without_events_uses_exact_binomial_bound():
    sample = BootstrapSample.from_outcomes(np.zeros(60), np.arange(60) // 2, 50, seed=1)
    exact = binomtest(0, 30).proportion_ci()
    assert GroupCounts(sample, np.zeros(60, int), 1).estimate_event_rate(0) == pytest.approx(
        (0, 0, exact.high)
    )


@pytest.mark.parametrize("count", [20, 39, 40, 79, 80, 199, 200, 1000])
def test_difference_interval_agrees_with_p_value(count):
    for opposite_count in range(count // 40 + 3):
        resampled = np.r_[-np.arange(opposite_count), 1 + np.arange(count - opposite_count)]
        is_significant = 40 * (opposite_count + 1) < count + 1
        for sign in (1, -1):
            difference = sign * np.r_[count / 2, resampled]
            _, low, high = compute_difference_interval(difference)
            assert (low > 0 or high < 0) == is_significant
            assert (compute_p_value(difference) < 0.05) == is_significant


def test_p_value_counts_resamples_of_opposite_sign():
    assert compute_p_value(np.r_[1, -1, -2, np.arange(1, 98)]) == pytest.approx(2 * 3 / 100)
    assert compute_p_value(np.zeros(100)) == 1
    assert np.isnan(compute_p_value(np.ones(100)))
