import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from periop.core.parameters import load_parameters
from periop.features import landmarks
from periop.features.extraction import build_features
from periop.features.landmarks import iterate_trajectories, sample_landmarks
from periop.features.predictors import Predictors
from periop.features.resampling import Readings
from periop.schema.variables import Variable

NAN = np.nan
KINDS = ("measurement", "setting", "rate", "amount", "category")
SETTINGS = load_parameters().features
PREDICTORS = Predictors(
    prediction_time="during_surgery",
    step_minutes=5,
    left_out={},
    variables={
        kind: Variable(
            label=kind,
            kind=kind,
            known="during",
            series=True,
            categories=("a", "b", "c") if kind == "category" else (),
        )
        for kind in KINDS
    },
)


def build_cases(reading_rows, durations, cutoff_minute=NAN):
    """Build the features of `reading_rows`, each of which is (case, minute, variable, value)."""
    columns = np.array(reading_rows, float).reshape(-1, 4).T
    dtypes = (np.int32, np.float32, np.int16, np.float32)
    return build_features(
        np.empty((len(durations), 0), np.float32),
        pl.DataFrame({"case_id": list(map(str, range(len(durations))))}),
        np.array(durations, float),
        Readings(*(column.astype(dtype) for column, dtype in zip(columns, dtypes, strict=True))),
        np.full(len(durations), cutoff_minute, float),
        PREDICTORS,
        SETTINGS,
    )


@pytest.mark.parametrize(
    ("kind", "readings", "expected"),
    [
        ("measurement", {3: 60, 5: 70, 16: 90}, [NAN, 65, 65, 65, 90, 90]),
        ("measurement", {0: 60, 22: 70, 23: 999}, [60, 60, 60, 60, 60, 70]),
        ("setting", {6: 4}, [NAN, NAN, 4, 4, 4, 4]),
        ("setting", {-30: 2, 6: 4}, [2, 2, 4, 4, 4, 4]),
        ("rate", {10: 6, 14: 0}, [0, 0, 6, 0, 0, 0]),
        ("amount", {5: 4, 5.5: 8, 10: 1}, [0, 4, 9, 0, 0, 0]),
        ("category", {7: 1}, [NAN, NAN, 1, 3, 3, 3]),
    ],
)
def test_causal_resampling_matches_hand_worked_bins(kind, readings, expected):
    column = KINDS.index(kind)
    sequences = build_cases([(0, m, column, v) for m, v in readings.items()], [22]).sequences
    assert_array_equal(sequences.values[:, column], expected)
    assert_array_equal(sequences.minutes, [0, 5, 10, 15, 20, 22])


@pytest.mark.parametrize(
    ("cutoff", "minutes", "totals"),
    [(11, [1, 6, 11], [2, 5, 5]), (14, [0, 4, 9, 14], [1, 4, 5, 5]), (2, [2], [3])],
)
def test_bins_of_an_operation_under_way_end_at_its_cutoff(cutoff, minutes, totals):
    column = KINDS.index("amount")
    sequences = build_cases([(0, m, column, 1) for m in range(30)], [30], cutoff).sequences
    assert_array_equal(sequences.minutes, minutes)
    assert_array_equal(sequences.values[:, column], totals)


@pytest.mark.parametrize("seed", range(5))
def test_each_trajectory_point_equals_the_features_of_the_truncated_record(seed, monkeypatch):
    monkeypatch.setattr(landmarks, "_ROWS_PER_CHUNK", 20)
    rng = np.random.default_rng(seed)
    durations = np.r_[rng.integers(1, 120, 5), 0, 40]
    bounds = (0, len(durations)), (-10, 125), (0, len(KINDS)), (0, 3)
    rows = np.column_stack([rng.integers(*bound, 400) for bound in bounds])
    features = build_cases(rows, durations)
    visited = []
    for case_indices, points in iterate_trajectories(
        features, np.arange(len(durations)), PREDICTORS.feature_constants
    ):
        for row, (case, minute) in enumerate(
            zip(case_indices, points.progress.minutes, strict=True)
        ):
            expected = build_cases(rows[rows[:, 1] <= minute], durations, minute).take_rows(
                np.array([case])
            )
            start = points.sequences.offsets[points.prefixes.sequence_indices[row]]
            prefix = slice(start, start + points.prefixes.bin_counts[row])
            assert_array_equal(points.sequences.values[prefix], expected.sequences.values)
            assert_array_equal(points.summaries[row], expected.summaries[0])
            assert points.progress.is_finished[row] == (minute == durations[case])
            visited.append((case, minute))
    assert visited == [
        (case, minute) for case, end in enumerate(durations) for minute in [*range(5, end, 5), end]
    ]


def test_sampled_landmarks_do_not_favour_short_operations():
    durations = np.tile([30, 300], 5000)
    features = build_cases([], durations)
    sample = sample_landmarks(features, np.arange(len(durations)), 4, [1])
    minutes, is_finished = sample.progress.minutes, sample.progress.is_finished
    assert_array_equal(minutes[is_finished], durations)
    assert (minutes < durations[sample.case_indices])[~is_finished].all()
    assert_allclose((~is_finished).sum() / len(durations), 4, rtol=0.02)
    is_early = ~is_finished & (minutes < 30)  # when all operations are under way
    assert_allclose((durations[sample.case_indices[is_early]] == 30).mean(), 0.5, atol=0.02)
    assert set(minutes[~is_finished]) == set(range(0, 300, 5))


def test_sampled_landmarks_ignore_other_rows():
    first, second = (build_cases([], [50, 80, 120, duration]) for duration in (10, 900))
    samples = [sample_landmarks(f, np.arange(3), "auto", [1]) for f in (first, second)]
    assert_array_equal(*(sample.progress.minutes for sample in samples))


def test_an_operation_that_ends_at_the_cutoff_is_finished():
    progress = build_cases([], [29.5, 30, 30.5, NAN], 30).progress
    assert_array_equal(progress.minutes, [29.5, 30, 30, 30])
    assert progress.is_finished.tolist() == [True, True, False, False]
