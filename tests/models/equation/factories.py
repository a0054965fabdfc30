"""A table of baseline values with known effects, and the compact model of it."""

from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

from periop.core.parameters import load_parameters
from periop.features.extraction import extract_features
from periop.features.predictors import Predictors
from periop.models.base import TrainingData
from periop.models.equation.candidates import select_candidate_variables
from periop.models.equation.compact import CompactModel, CompactTrainingSettings
from periop.preprocessing.preprocessor import Preprocessor
from periop.schema.dictionary import load_dictionary

PARAMETERS = load_parameters()
INFORMATIVE_NAMES = {"age", "asa", "preop_sodium", "department"}
# The outcome is less frequent with these, against the dictionary's direction.
REVERSED_NAMES = ["heart_failure", "preop_creatinine"]
VARIABLES = {
    name: load_dictionary()[name]
    for name in (*sorted(INFORMATIVE_NAMES), *REVERSED_NAMES, "height", "asthma", "total_ebl")
}
PREDICTORS = Predictors(
    prediction_time="end_of_surgery", step_minutes=5, variables=VARIABLES, left_out={}
)


def generate_cases(seed, case_count=4000):
    rng = np.random.default_rng(seed)
    values = {
        "age": rng.integers(18, 95, case_count).astype(float),
        "asa": rng.integers(1, 5, case_count).astype(float),
        "preop_sodium": rng.normal(139, 4, case_count).round(),
        "department": rng.choice(["general", "thoracic", "eye"], case_count, p=[0.6, 0.2, 0.2]),
        "heart_failure": rng.integers(2, size=case_count).astype(float),
        "preop_creatinine": rng.lognormal(0, 0.4, case_count),
        "height": rng.normal(170, 9, case_count),
        "asthma": rng.integers(2, size=case_count).astype(float),
        "total_ebl": rng.lognormal(5, 1, case_count),
    }
    log_odds = (
        -7 + 0.04 * values["age"] + 0.7 * values["asa"] + 0.2 * np.abs(values["preop_sodium"] - 139)
    )
    log_odds += (values["department"] == "thoracic") - 0.3 * values["heart_failure"]
    log_odds += np.log(values["total_ebl"]) - 5 - 0.3 * np.log(values["preop_creatinine"])
    values["preop_sodium"][rng.random(case_count) < 0.2] = np.nan
    case_ids = np.arange(case_count).astype(str)
    return pl.DataFrame(values, nan_to_null=True).with_columns(
        case_id=case_ids,
        patient_id=case_ids,
        duration_minutes=60.0,
        outcome=(rng.random(case_count) < expit(log_odds)) * 1,
    )


def build_compact_settings(settings, predictors):
    return CompactTrainingSettings(
        **dict(settings), variables=select_candidate_variables(predictors)
    )


def fit_compact_model(cases, **overrides):
    features = extract_features(cases, pl.LazyFrame(), PREDICTORS, PARAMETERS.features)
    rows = np.arange(len(cases))
    inputs = Preprocessor.fit(features, rows, PREDICTORS, PARAMETERS.preprocessing).transform(
        features
    )
    settings = build_compact_settings(PARAMETERS.compact.copy_with_overrides(overrides), PREDICTORS)
    return CompactModel.fit(
        TrainingData(inputs, cases["outcome"].to_numpy(), rows % 3, settings, 0)
    )[0]


@cache
def get_cases_and_model(seed=0):
    cases = generate_cases(seed)
    return cases, fit_compact_model(cases, max_inputs=4)
