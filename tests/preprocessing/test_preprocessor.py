import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from periop.core import serialization
from periop.features import partitioned_extraction
from periop.features.extraction import Features
from periop.preprocessing.matching_imputer import MatchingImputer
from periop.preprocessing.preprocessor import Preprocessor
from periop.preprocessing.scaling import Scaler
from tests.models.cohort_factories import FAST_PARAMETERS, build_cohort_and_features


def test_standard_scaling_matches_scikit_learn():
    matrix = np.random.default_rng(0).gamma(1, size=(200, 3)).astype(np.float32)
    matrix[::7, 1] = np.nan
    imputed = SimpleImputer(strategy="median").fit_transform(matrix)
    expected = StandardScaler().fit(matrix).transform(imputed)
    actual = Scaler.fit(matrix, np.arange(200), tame_extremes=False).transform(matrix)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_indicator_scale_is_independent_of_prevalence():
    indicators = (np.arange(1000)[:, None] < [5, 500]).astype(np.float32)
    scaler = Scaler.fit(indicators, np.arange(1000), tame_extremes=True)
    rare, common = np.ptp(scaler.transform(indicators), axis=0)
    assert np.isclose(rare, common)


def test_matching_imputer_copies_the_nearest_donor():
    values = np.linspace(0, 10, 101)
    training = np.c_[values, 2 * values].astype(np.float32)
    imputer = MatchingImputer.fit(training, np.arange(101))
    imputed = imputer.transform(np.array([[3.02, np.nan]], np.float32))
    np.testing.assert_allclose(imputed, [[3.02, 6]], atol=1e-5)


def test_preprocessor_fit_ignores_test_rows():
    _, predictors, features = build_cohort_and_features()
    train_indices, settings = np.arange(300), FAST_PARAMETERS.preprocessing
    corrupted = features.take_rows(np.arange(len(features)))
    corrupted.numeric_values[300:] = corrupted.summaries[300:] = 99
    corrupted.sequences.values[features.sequences.offsets[300] :] = 99
    expected, actual = (
        Preprocessor.fit(source, train_indices, predictors, settings).transform(features)
        for source in (features, corrupted)
    )
    np.testing.assert_array_equal(actual.tabular, expected.tabular)
    np.testing.assert_array_equal(actual.sequences, expected.sequences)


def test_partitioned_extraction_matches_single_pass(tmp_path, monkeypatch):
    cohort, predictors, expected = build_cohort_and_features()
    monkeypatch.setattr(partitioned_extraction, "PARTITION_CASE_COUNT", 111)
    tables = cohort.study_cases, cohort.events
    features = partitioned_extraction.extract_cohort_features(
        *tables, predictors, FAST_PARAMETERS.features, expected.embeddings
    )
    serialization.save_record(features, tmp_path)
    actual = serialization.load_record(Features, tmp_path)
    assert actual.string_columns.equals(expected.string_columns)
    np.testing.assert_array_equal(actual.patient_keys, expected.patient_keys)
    np.testing.assert_equal(vars(actual.sequences), vars(expected.sequences))
    np.testing.assert_equal(
        (actual.numeric_values, actual.summaries), (expected.numeric_values, expected.summaries)
    )


def test_only_level_statistics_have_a_risk_direction():
    _, predictors, features = build_cohort_and_features()
    rows = np.arange(len(features))
    preprocessor = Preprocessor.fit(features, rows, predictors, FAST_PARAMETERS.preprocessing)
    schema, actual = preprocessor.feature_schema, {}
    for name, direction in zip(schema.tabular_variables, schema.risk_directions, strict=True):
        actual.setdefault(name, set()).add(direction)
    assert (actual["age"], actual["sex"], actual["hr"]) == ({"high"}, {None}, {"both", None})
