"""The disclosure rule counts patients, not rows."""

import numpy as np
import polars as pl
import pytest

from periop.core.privacy import can_summarize, count_patients, find_shared_levels, is_id_like


def test_levels_are_counted_in_patients():
    values = pl.Series(["five"] * 5 + ["four"] * 4 + ["one"] * 9 + [None] * 6)
    patient_ids = pl.Series([*range(9), *[9] * 9, *range(10, 16)])
    assert find_shared_levels(values, patient_ids).to_list() == ["five"]
    assert count_patients(values, patient_ids) == 10


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"MRN{index // 6}" for index in range(600)], True),
        ([f"case {index}" for index in range(600)], True),
        ([f"MRN{index // 6}" if index < 120 else None for index in range(600)], True),
        ([7_000_000 + index // 6 for index in range(600)], True),
        ([f"ward {index // 6 % 10}" for index in range(600)], False),
        (np.random.default_rng(0).integers(18, 95, 100).repeat(6), False),
        (np.random.default_rng(0).normal(70, 10, 100).repeat(6), False),
        ([None] * 600, False),
    ],
)
def test_id_like_columns_are_detected(values, expected):
    assert is_id_like(pl.Series(values), pl.Series(np.arange(600) // 6)) is expected


@pytest.mark.parametrize(
    ("values", "patient_ids", "expected"),
    [
        ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5], True),
        ([1, 2, 3, 4, None], [1, 2, 3, 4, 5], False),
        ([1, 2, 3, 4, 5, 9, 9, 9], [1, 2, 3, 4, 5, 6, 6, 6], False),
        ([0, 0, 0, 0, 0, 7], [1, 2, 3, 4, 5, 6], False),
        ([0, 0, 0, 0, 0], [1, 2, 3, 4, 5], True),
    ],
)
def test_summary_requires_five_patients_and_no_dominant_patient(values, patient_ids, expected):
    assert can_summarize(pl.Series(values), pl.Series(patient_ids)) is expected
