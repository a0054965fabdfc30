"""Tests that scaling keeps the doses of a drug that 3% of cases receive ordered and distinct."""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest

from periop.explanation.attribution import compute_attribution
from periop.features.extraction import extract_features
from periop.features.predictors import Predictors
from periop.models.base import TrainingData
from periop.models.registry import MODELS, get_model_class
from periop.preprocessing.preprocessor import Preprocessor
from periop.preprocessing.scaling import Scaler
from periop.schema.dictionary import load_dictionary
from periop.schema.variables import Variable
from tests.models.cohort_factories import FAST_PARAMETERS

DOSES = np.array([0, 2, 4, 10, 30], np.float32)
DEATH_RATES = np.array([0.02, 0.1, 0.35, 0.65, 0.95])
CASE_COUNT = 8000
STATIC_VARIABLE = Variable(label="Units", kind="amount", known="during")
SERIES_VARIABLE = load_dictionary()["rbc"]


def build_dose_features(doses, variable):
    """Return predictors and features in which `units` is a static total or a single bolus."""
    predictors = Predictors(
        prediction_time="end_of_surgery", step_minutes=5, variables={"units": variable}, left_out={}
    )
    indices = pl.Series(np.arange(len(doses)), dtype=pl.UInt32)
    ids = indices.cast(pl.String)
    cases = pl.DataFrame({"case_index": indices, "case_id": ids, "patient_id": ids, "units": doses})
    events = cases.filter(pl.col("units") > 0).select(
        "case_index",
        minute=pl.lit(12, pl.Float32),
        variable=pl.lit("units", pl.Enum(["units"])),
        value="units",
    )
    cases = cases.with_columns(duration_minutes=60.0)
    return predictors, extract_features(cases, events.lazy(), predictors, FAST_PARAMETERS.features)


@cache
def prepare_inputs(is_series):
    """Return the training inputs and outcome, and the inputs of one case for each of `DOSES`."""
    rng, variable = np.random.default_rng(0), SERIES_VARIABLE if is_series else STATIC_VARIABLE
    levels = rng.choice(5, CASE_COUNT, p=[0.97, 0.012, 0.008, 0.005, 0.005])
    outcome = (rng.random(CASE_COUNT) < DEATH_RATES[levels]).astype(np.int8)
    predictors, features = build_dose_features(DOSES[levels], variable)
    rows = np.arange(CASE_COUNT)
    preprocessor = Preprocessor.fit(features, rows, predictors, FAST_PARAMETERS.preprocessing)
    probes = preprocessor.transform(build_dose_features(DOSES, variable)[1])
    return preprocessor.transform(features), outcome, probes


def test_scaled_doses_are_separated_in_every_representation():
    static, series = prepare_inputs(False)[2], prepare_inputs(True)[2]
    sequence_maxima = np.maximum.reduceat(series.sequences[:, 0], series.offsets[:-1])
    for scaled in (static.tabular[:, 0], series.tabular[:, 0], sequence_maxima):
        assert np.diff(scaled).min() > 0.25
        assert scaled.max() < 4


@pytest.mark.parametrize("is_series", [False, True])
@pytest.mark.parametrize("name", ["xgboost", "random_forest", "catboost", "logistic", "additive"])
def test_risk_and_attribution_increase_with_dose(name, is_series):
    if (library := MODELS[name].optional_dependency) and not find_spec(library):
        pytest.skip(f"{library} is not installed")
    inputs, outcome, probes = prepare_inputs(is_series)
    settings = FAST_PARAMETERS.tabular.copy_with_overrides(
        {"xgboost.learning_rate": 0.3, "xgboost.reg_lambda": 1, "catboost.learning_rate": 0.3}
    )
    model, _ = get_model_class(name).fit(
        TrainingData(inputs, outcome, np.arange(CASE_COUNT) % 2, settings, 1)
    )
    assert np.diff(model.predict(probes)).min() > 0.05
    if name != "catboost":  # it has the same attribution method as the random forest
        assert np.diff(compute_attribution(model, probes, 0.002).tabular.sum(axis=1)).min() > 0.05


def test_tail_compression_is_monotone_and_bounded():
    training = np.random.default_rng(0).normal(size=(1000, 1)).astype(np.float32)
    scaler = Scaler.fit(training, np.arange(1000), tame_extremes=True)
    values = np.array([[-1000], [-20], [-5], [5], [6], [20], [21], [1000]], np.float32)
    scaled = scaler.transform(values)[:, 0]
    assert np.diff(scaled).min() > 1e-3
    assert np.abs(scaled).max() < 5
    clipping_scaler = replace(scaler, tail_weight=0.0)  # as in bundle format 1
    np.testing.assert_array_equal(clipping_scaler.transform(values), 4 * np.sign(values))


def test_dose_missed_by_the_fitting_sample_is_still_scaled():
    doses = np.zeros((100_000, 1), np.float32)
    doses[1:21:2, 0] = np.arange(1, 11)
    scaler = Scaler.fit(doses, np.arange(len(doses)), tame_extremes=True)
    assert np.diff(scaler.transform(DOSES[:, None])[:, 0]).min() > 0.25
