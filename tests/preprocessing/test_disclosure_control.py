"""Tests that no fitted statistic or profile is derived from fewer than five patients."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from periop.bundle.profiles import profile_inputs
from periop.core.errors import PeriopError
from periop.features.extraction import extract_features
from periop.features.identifier_detection import reject_identifier_predictors
from periop.features.predictors import Predictors
from periop.preprocessing.matching_imputer import MatchingImputer
from periop.preprocessing.preprocessor import Preprocessor
from periop.preprocessing.scaling import Scaler
from periop.schema.variables import Variable
from tests.models.cohort_factories import FAST_PARAMETERS

ROW_COUNT = 200
ROW_INDICES = np.arange(ROW_COUNT)
IS_REPEAT_PATIENT = ROW_INDICES < 8  # one patient's operations
PATIENT_KEYS = np.where(IS_REPEAT_PATIENT, 0, ROW_INDICES)
VARIABLE_KINDS = {"age": "measurement", "lab": "measurement", "ward": "category", "note": "text"}
VARIABLES = {
    name: Variable(label=name, kind=kind, known="before") for name, kind in VARIABLE_KINDS.items()
}
VARIABLES["drug"] = Variable(label="drug", kind="amount", known="during", series=True)
VARIABLES["signal"] = Variable(label="signal", kind="measurement", known="during", series=True)
PREDICTORS = Predictors(
    prediction_time="end_of_surgery", step_minutes=5, variables=VARIABLES, left_out={}
)


def build_tables(sensitive_number=41.4, sensitive_word="smith", other_wards=()):
    """Return cases and events in which the arguments are the frequent patient's values."""
    wards = [sensitive_word] * 8 + [*other_wards] + ["east", "west"] * 100
    cases = pl.DataFrame(
        {
            "case_index": pl.Series(ROW_INDICES, dtype=pl.UInt32),
            "case_id": [f"C{row + 7000}" for row in ROW_INDICES],
            "patient_id": [f"P{patient + 9000}" for patient in PATIENT_KEYS],
            "duration_minutes": 30.0,
            "age": np.where(IS_REPEAT_PATIENT, 999, ROW_INDICES + 0.5),
            "lab": pl.Series(
                np.where(IS_REPEAT_PATIENT, sensitive_number + ROW_INDICES, np.nan),
                nan_to_null=True,
            ),
            "ward": wards[:ROW_COUNT],
            "note": np.where(IS_REPEAT_PATIENT, f"repair {sensitive_word}", "hernia repair"),
        }
    )
    events = pl.concat(
        cases[:8].select(
            "case_index",
            minute=pl.lit(3, pl.Float32),
            variable=pl.lit(name, pl.Enum(["drug", "signal"])),
            value=pl.col("lab").cast(pl.Float32),
        )
        for name in ("drug", "signal")
    )
    return cases, events.lazy()


def fit_preprocessor(cases, events):
    features = extract_features(cases, events, PREDICTORS, FAST_PARAMETERS.features)
    settings = FAST_PARAMETERS.preprocessing
    return Preprocessor.fit(features, ROW_INDICES, PREDICTORS, settings), features


def test_single_patient_values_do_not_affect_stored_statistics():
    tables = build_tables(), build_tables(7.7, "jones")
    (first, features), (second, _) = (fit_preprocessor(*pair) for pair in tables)
    assert repr(first) == repr(second)
    assert profile_inputs(*tables[0], VARIABLES) == profile_inputs(*tables[1], VARIABLES)
    assert first.tfidf_encoders["note"].vocabulary == ("repair", "hernia")
    assert first.static_encoder.levels == {"ward": ("east", "west")}
    inputs = first.transform(features)
    # A constant column gives a tree nothing to split on.
    assert not inputs.tabular[:, np.array(inputs.feature_schema.tabular_variables) == "lab"].any()
    assert inputs.feature_schema.summary_variables == ()


def test_profile_range_is_the_fifth_patients_value_rounded_outwards():
    profiles = profile_inputs(*build_tables(), VARIABLES)
    # The lowest ages are 8.5 to 12.5. The highest are 999, then 199.5 down to 196.5.
    assert (profiles["age"].low, profiles["age"].high) == (12, 200)
    for name in ("lab", "drug", "signal"):
        profile = profiles[name]
        assert (profile.low, profile.high, profile.edges) == (None, None, ())
        assert (profile.missing_share, profile.shares) == (1, (0, 1))
    assert profiles["ward"].shares == (0.5, 0.5, 0, 0)


@pytest.mark.parametrize(("other_wards", "pooled_fraction"), [("abc", 0), ("abcd", 12 / 200)])
def test_rare_levels_are_pooled_once_five_patients_have_one(other_wards, pooled_fraction):
    cases, events = build_tables(other_wards=other_wards)
    assert profile_inputs(cases, events, VARIABLES)["ward"].pooled_share == pooled_fraction
    preprocessor, features = fit_preprocessor(cases, events)
    probes = features.take_rows(np.arange(4))
    wards = pl.Series("ward", ["smith", "never seen", "east", None])
    probes = replace(probes, string_columns=probes.string_columns.with_columns(wards))
    is_ward = np.array(preprocessor.static_encoder.column_variables) == "ward"
    indicators = preprocessor.static_encoder.transform(probes)[:, is_ward] > 0
    expected = np.array([[0, 0, 1], [0, 0, 1], [1, 0, 0], [0, 0, 0]])
    np.testing.assert_array_equal(indicators, expected if pooled_fraction else expected[:, :2])


def test_median_is_not_one_patients_value():
    values = np.array([41.4] * 8 + [10, 20, 30, 50, 60, 70], np.float32)[:, None]
    scaler = Scaler.fit(values, np.r_[[0] * 8, 1:7], tame_extremes=True)
    assert scaler.median[0] == pytest.approx(np.mean([41.4, 50, 30, 60, 20]))


def test_column_of_a_single_patient_has_no_donors():
    matrix = np.c_[ROW_INDICES, np.where(IS_REPEAT_PATIENT, 41.4, np.nan)].astype(np.float32)
    imputer = MatchingImputer.fit(matrix, PATIENT_KEYS)
    assert [len(donors) > 0 for donors in imputer.donor_values] == [True, False]


def check_column_for_identifiers(kind, values, unit=""):
    cases = build_tables()[0].with_columns(extra=pl.Series(values))
    variable = Variable(label="Extra", kind=kind, known="before", unit=unit)
    reject_identifier_predictors(cases, {"extra": variable})


@pytest.mark.parametrize(
    ("kind", "values", "unit"),
    [
        ("category", [f"name {patient}x" for patient in PATIENT_KEYS], ""),
        ("text", [f"C{row + 7000}" for row in ROW_INDICES], ""),
        ("text", [f"MRN-{patient * 37 + 5000}" for patient in PATIENT_KEYS], ""),
        ("measurement", PATIENT_KEYS + 9000.0, "kg"),
        ("measurement", ROW_INDICES + 7000.0, "kg"),
        ("measurement", PATIENT_KEYS * 37 + 5000.0, ""),
    ],
)
def test_identifier_is_rejected_without_quoting_a_value(kind, values, unit):
    with pytest.raises(PeriopError, match=r"'extra' cannot.*predictors\.exclude=extra") as error:
        check_column_for_identifiers(kind, values, unit)
    assert not any(character.isdigit() for character in str(error.value))


@pytest.mark.parametrize(
    ("kind", "values", "unit"),
    [
        ("category", [f"ward {min(row, 20)}" for row in ROW_INDICES], ""),
        ("text", [f"repair of hernia, {row + 2000} mm" for row in ROW_INDICES], ""),
        ("text", [f"疝修补术{chr(0x4E00 + row)}" for row in ROW_INDICES], ""),
        ("measurement", ROW_INDICES * 1.37, ""),
        ("measurement", ROW_INDICES * 1013.0, "/µL"),
    ],
)
def test_free_text_and_measurements_are_accepted(kind, values, unit):
    check_column_for_identifiers(kind, values, unit)
