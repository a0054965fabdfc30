from statistics import mean, median

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from periop.features.resampling import Readings, resample_readings
from periop.schema.variables import Variable

NAN = np.nan
VARIABLE_KINDS = ("measurement", "ordinal", "setting", "rate", "flag", "amount", "category")
CATEGORY_LEVELS = ("a", "b", "c")


def resample_rows(reading_rows, cutoff_minutes, kinds, step_minutes=5, by_kind=True):
    """Resample `reading_rows`, each of which is (case, minute, variable, value)."""
    columns = np.array(reading_rows, float).reshape(-1, 4).T
    dtypes = (np.int32, np.float32, np.int16, np.float32)
    readings = Readings(*(column.astype(t) for column, t in zip(columns, dtypes, strict=True)))
    variables = [
        Variable(
            label=kind,
            kind=kind,
            known="during",
            series=True,
            categories=CATEGORY_LEVELS if kind == "category" else (),
        )
        for kind in kinds
    ]
    return resample_readings(
        readings, np.array(cutoff_minutes, float), step_minutes, variables, fill_by_kind=by_kind
    )


def resample_single_variable(kind, readings, cutoff_minute=20, by_kind=True):
    """Return one variable's bins. A second, fully observed variable keeps every bin non-empty."""
    filler_rows = [(0, minute, 1, 70) for minute in range(0, cutoff_minute, 5)]
    rows = [(0, minute, 0, value) for minute, value in readings.items()]
    return resample_rows(
        filler_rows + rows, [cutoff_minute], [kind, "measurement"], by_kind=by_kind
    ).values[:, 0]


@pytest.mark.parametrize(
    ("kind", "readings", "by_kind", "by_paper"),
    [
        ("measurement", {0: 60, 1: 90, 2: 62, 15: 92}, [62, 72, 82, 92], [62, 72, 82, 92]),
        ("measurement", {-1: 9, 6: 70, 11: 80, 21: 9}, [70, 70, 80, 80], [70, 70, 80, 80]),
        ("amount", {0: 4, 1: 8, 15: 9}, [12, 0, 0, 9], [6, 7, 8, 9]),
        ("rate", {5: 2, 6: 2, 7: 20, 8: 0}, [0, 6, 0, 0], [2, 2, 2, 2]),  # a bolus, then a stop
        ("rate", {5: 6, 9: 0}, [0, 3, 0, 0], [3, 3, 3, 3]),
        ("rate", {-30: 1, -10: 2, 10: 5}, [2, 2, 5, 5], [5, 5, 5, 5]),
        ("setting", {5: 40, 15: 60}, [40, 40, 40, 60], [40, 40, 50, 60]),
        ("category", {5: 2, 6: 1, 7: 2, 15: 0}, [3, 2, 3, 0], [3, 2, 3, 0]),
        ("measurement", {}, [NAN] * 4, [NAN] * 4),
        ("category", {}, [NAN] * 4, [NAN] * 4),
        ("amount", {}, [0] * 4, [NAN] * 4),
    ],
)
def test_fill_rules_match_expected_values(kind, readings, by_kind, by_paper):
    assert_allclose(resample_single_variable(kind, readings), by_kind)
    assert_allclose(resample_single_variable(kind, readings, by_kind=False), by_paper)


def test_cutoff_is_inclusive_and_later_readings_are_ignored():
    assert_allclose(
        resample_single_variable("measurement", {0: 60, 15.5: 180}, cutoff_minute=15), [60, 60, 60]
    )
    assert_allclose(
        resample_single_variable("measurement", {0: 60, 15: 180}, cutoff_minute=15), [60, 120, 180]
    )


def test_empty_bins_are_dropped_except_one_for_an_empty_case():
    rows = [(1, 0, 0, 60), (1, 21, 0, 100), (1, 5, 1, 37)]
    actual = resample_rows(rows, [30, 30, 0], ["measurement"] * 2)
    assert actual.offsets.tolist() == [0, 1, 4, 5]
    assert actual.minutes.tolist() == [0, 0, 5, 20, 0]
    assert_allclose(actual.values, [[NAN, NAN], [60, 37], [70, 37], [100, 37], [NAN, NAN]])
    assert actual.observed.tolist() == [[0, 0], [1, 0], [0, 1], [1, 0], [0, 0]]


def fill_bins_naively(kind, preoperative_readings, bins):
    """Fill `bins`. Each bin, like `preoperative_readings`, is a list of (minute, value) pairs."""
    values = [[value for _, value in pairs] for pairs in bins]
    observed_bins = [b for b, bin_values in enumerate(values) if bin_values]
    if kind == "amount":
        return [sum(bin_values) for bin_values in values]
    if kind in ("setting", "rate", "flag"):
        initial_value = 0
        if kind == "setting":
            initial_value = median(values[observed_bins[0]]) if observed_bins else NAN
        filled = []
        for b, bin_values in enumerate(values):
            earlier = preoperative_readings + [pair for pairs in bins[:b] for pair in pairs]
            carried_value = max(earlier)[1] if earlier else initial_value
            average = mean if kind == "rate" else median
            filled.append(average(bin_values) if bin_values else carried_value)
        return filled
    if not observed_bins:
        return [NAN] * len(bins)
    if kind == "category":
        return [
            max(sorted(bin_values), key=bin_values.count) if bin_values else len(CATEGORY_LEVELS)
            for bin_values in values
        ]
    return np.interp(range(len(bins)), observed_bins, [median(values[b]) for b in observed_bins])


def resample_case_naively(reading_rows, cutoff_minute, step_minutes, by_kind):
    starts = np.arange(0, max(cutoff_minute, step_minutes), step_minutes)
    values, observed = [], []
    for column, kind in enumerate(VARIABLE_KINDS):
        pairs = [(minute, value) for minute, variable, value in reading_rows if variable == column]
        bins = [[] for _ in starts]
        for minute, value in pairs:
            if 0 <= minute <= cutoff_minute:
                bins[np.flatnonzero(starts <= minute)[-1]].append((minute, value))
        rule = kind if by_kind or kind == "category" else "measurement"
        values.append(fill_bins_naively(rule, [pair for pair in pairs if pair[0] < 0], bins))
        observed.append([bool(bin_readings) for bin_readings in bins])
    values, observed = np.transpose(values), np.transpose(observed)
    nonempty_bins = np.flatnonzero(observed.any(axis=1)) if observed.any() else [0]
    return values[nonempty_bins], observed[nonempty_bins], starts[nonempty_bins]


@pytest.mark.parametrize("by_kind", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_resampling_matches_naive_implementation(seed, by_kind):
    rng = np.random.default_rng(seed)
    step, count = [5, 2.5, 60][seed % 3], [0, 60, 400, 3000][seed % 4]
    # Quarters of a step give ties, and readings on the edges of bins and at the cutoff.
    cutoffs = rng.integers(0, 40, 12) * step / 4
    minute = rng.integers(-8, 48, count) * step / 4
    variable = rng.integers(len(VARIABLE_KINDS), size=count)
    is_category = variable == VARIABLE_KINDS.index("category")
    value = np.where(is_category, rng.integers(3, size=count), rng.integers(-9, 99, count))
    rows = np.column_stack([rng.integers(12, size=count), minute, variable, value])

    actual = resample_rows(rows, cutoffs, VARIABLE_KINDS, step, by_kind)
    for case, cutoff in enumerate(cutoffs):
        actual_case = actual.take_rows(np.array([case]))
        values, observed, minutes = resample_case_naively(
            rows[rows[:, 0] == case, 1:], cutoff, step, by_kind
        )
        assert_allclose(actual_case.values, values, atol=1e-4)
        assert_array_equal(actual_case.observed, observed)
        assert_array_equal(actual_case.minutes, minutes)
    shuffled = resample_rows(rng.permutation(rows), cutoffs, VARIABLE_KINDS, step, by_kind)
    assert_array_equal(shuffled.values, actual.values)
