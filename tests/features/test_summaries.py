import numpy as np
import pytest
from scipy import stats

from periop.features.constants import DEFAULT_FEATURE_CONSTANTS as CONSTANTS
from periop.features.constants import EXTENDED_STATISTICS
from periop.features.derived_series import append_derived_series
from periop.features.sequences import RaggedSequences, compute_offsets
from periop.features.summaries import compute_summaries

NAN = np.nan


def build_sequences(*cases, observed=None):
    values = np.concatenate(cases, dtype=np.float32)
    observed = ~np.isnan(values) if observed is None else np.array(observed, bool)
    minutes = np.concatenate([5 * np.arange(len(case)) for case in cases], dtype=np.float32)
    return RaggedSequences(
        values, observed, minutes, compute_offsets(np.array([len(c) for c in cases]))
    )


@pytest.mark.parametrize("seed", range(5))
def test_paper_statistics_match_scipy(seed):
    rng = np.random.default_rng(seed)
    cases = [rng.gamma(2, size=(length, 2)) for length in rng.integers(2, 30, 4)]
    summaries = compute_summaries(build_sequences(*cases), CONSTANTS, extended=False)
    functions = np.min, np.max, np.median, np.mean, np.std, stats.iqr, stats.skew, stats.kurtosis
    for case, actual in zip(cases, summaries, strict=True):
        expected = np.array([function(case, axis=0) for function in functions]).T
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_extended_statistics_match_expected_values():
    case = np.c_[[1, 2, 3, 4, 5, 6, 7, 8], [NAN] * 8]
    observed = np.c_[[1, 0, 0, 1, 0, 0, 1, 0], [0] * 8]
    observed_summary, unobserved_summary = compute_summaries(
        build_sequences(case, observed=observed), CONSTANTS, extended=True
    )[0]
    expected = [1, 8, 4.5, 5.25**0.5, 1, 8, 7, 1.5, 7.5, 7, 8, 36, 3, 1, 5]
    assert dict(zip(EXTENDED_STATISTICS, observed_summary, strict=True)) == pytest.approx(
        dict(zip(EXTENDED_STATISTICS, expected, strict=True))
    )
    non_missing = {
        name: value
        for name, value in zip(EXTENDED_STATISTICS, unobserved_summary, strict=True)
        if not np.isnan(value)
    }
    assert non_missing == {"bins observed": 0, "late bins observed": 0}


def compute_derived_values(name, observed=None, **series):
    sequences = build_sequences(np.array(list(series.values()), float).T, observed=observed)
    return (
        append_derived_series(sequences, list(series), [name], 5, CONSTANTS).values[:, -1].tolist()
    )


def test_mean_pressure_uses_the_most_recent_source():
    observed = np.c_[[0, 1, 0, 0, 0], [1, 1, 0, 1, 0]]
    actual = compute_derived_values(
        "mean_pressure", observed, art_mbp=[60] * 5, nibp_mbp=[80, 81, 82, 83, 83]
    )
    assert actual == [80, 60, 60, 83, 83]
    cuff_only = compute_derived_values("mean_pressure", art_mbp=[NAN, NAN], nibp_mbp=[70, 71])
    assert cuff_only == [70, 71]


def test_derived_series_match_expected_values():
    assert compute_derived_values("hypotension_time", art_mbp=[70, 65, 55]) == [0, 0, 5]
    assert compute_derived_values("hypotension_area", art_mbp=[70, 65, 55]) == [0, 0, 50]
    assert np.isnan(compute_derived_values("hypotension_area", art_mbp=[NAN])).all()
    assert compute_derived_values("shock_index", hr=[120], nibp_sbp=[80]) == [1.5]
    assert compute_derived_values("systolic_pressure", art_sbp=[120], art_dbp=[70]) == [120]
    assert compute_derived_values("pulse_pressure", art_sbp=[120], art_dbp=[70]) == [50]
    assert compute_derived_values("oxygenation", pao2=[90], fio2=[60]) == [150]
    assert compute_derived_values("urea_to_creatinine", bun=[40], creatinine=[2]) == [20]
    assert compute_derived_values("vasoactive_score", nepi=[0.25], dobui=[5], epii=[NAN]) == [30]
    organs = {"pao2": [90], "fio2": [60], "platelet": [40], "creatinine": [1.2], "gcs": [NAN]}
    assert compute_derived_values("organ_failure", **organs, art_mbp=[60]) == [3 + 3 + 1 + 0 + 1]
    assert compute_derived_values("organ_failure", platelet=[200], nepi=[0.25]) == [4]
