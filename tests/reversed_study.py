"""A small study in which some predictors act against their directions of risk."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import polars as pl

from periop.features.extraction import Features, extract_features
from periop.features.predictors import Predictors, resolve_predictors
from periop.training.cross_validation import FittedFold, combine_models, train_models
from periop.training.fold_preparation import PreparedFolds, prepare_fold
from periop.training.splits import Fold
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site, load_run_cohort
from tests.models.cohort_factories import FAST_PARAMETERS
from tests.models.equation.factories import build_compact_settings

CASE_COUNT, TRAINING_CASE_COUNT = 600, 500
REVERSED_VARIABLES = {"preop_egfr", "kidney_grade", "heart_failure", "points"}
MAPPING = (
    FLAT_SITE_MAPPING.replace(
        "asa: asa}",
        "asa: asa, preop_egfr: egfr, heart_failure: failure, diabetes: diabetes, preop_crp: crp,\n"
        "    kidney_grade: grade, points: points, department: department, procedure_text: text}",
    )
    + """
variables:
  kidney_grade: {label: Kidney grade, kind: ordinal, known: before, low: 1, high: 3, worse: high,
    labels: {1: G1, 2: G2, 3: G3}, derived: {grade_of: preop_egfr, below: [90, 60]}}
  points: {label: "=1+<u id=marked>$^$", kind: ordinal, known: before, low: 0, high: 2, worse: high,
    derived: {sum_of: [heart_failure, diabetes]}}
"""
)


@cache
def load_reversed_cohort():
    """Heart failure and a low eGFR are protective. Seven patients have diabetes."""
    site, rng = generate_flat_site(case_count=CASE_COUNT), np.random.default_rng(1)
    died = (site.cases["died"] == "yes").to_numpy()
    egfr = (rng.normal(75, 18, CASE_COUNT) + 20 * died).clip(5).round(1)
    failure = (rng.random(CASE_COUNT) < np.where(died, 0.08, 0.45)).astype(int)
    diabetes = np.isin(np.arange(CASE_COUNT), range(200, 207)).astype(int)
    words = rng.choice(["Open colectomy", "hernia REPAIR", "open repair 2", None], CASE_COUNT)
    departments = rng.choice(["urology", "vascular", "thoracic", None], CASE_COUNT).tolist()
    departments[300:306] = [f"rare {letter}" for letter in "abcdef"]
    cases = site.cases.with_columns(
        asa=pl.when(pl.Series(rng.random(CASE_COUNT) > 0.05)).then("asa"),
        egfr=egfr,
        grade=1 + (egfr < 90).astype(int) + (egfr < 60),
        failure=failure,
        diabetes=diabetes,
        points=failure + diabetes,
        crp=np.where(np.arange(CASE_COUNT) % 100 == 1, 69, rng.lognormal(-1, 0.7, CASE_COUNT)),
        department=pl.Series(departments),
        text=pl.Series(words.tolist()),
    )
    return load_run_cohort(replace(site, cases=cases).write_files(Path(mkdtemp()), mapping=MAPPING))


@dataclass(frozen=True)
class FittedStudy:
    predictors: Predictors
    features: Features
    fold: FittedFold

    @property
    def risk_models(self):
        return {name: self.fold.build_risk_model(name) for name in self.fold.fit_results}


@cache
def fit_reversed_study(model_names, prediction_time="before_surgery", overrides=()):
    """Fit `model_names` in one fold. `overrides` holds pairs of a dotted key and its value."""
    cohort = load_reversed_cohort()
    parameters = FAST_PARAMETERS.copy_with_overrides(
        {"tabular.logistic.penalty": 2, "networks.max_epochs": 2} | dict(overrides)
    )
    predictors = resolve_predictors([cohort], prediction_time, parameters.predictors)
    features = extract_features(cohort.study_cases, cohort.events, predictors, parameters.features)
    train_indices, test_indices = np.split(np.arange(CASE_COUNT), [TRAINING_CASE_COUNT])
    outcome = cohort.study_cases["outcome"].to_numpy()
    fold = Fold(1, 0, train_indices, test_indices, train_indices % 2)
    prepared = prepare_fold(features, outcome, fold, predictors, parameters.preprocessing)
    commoner_outcome = np.maximum(outcome, np.arange(CASE_COUNT) % 20 == 0).astype(float)
    folds = PreparedFolds((prepared.attach_auxiliary_outcomes({"icu": commoner_outcome}),))
    networks = tuple(name for name in model_names if name in ("prime_moe", "lstm"))
    tabular = tuple(name for name in model_names if name not in (*networks, "compact", "ensemble"))
    compact_settings = build_compact_settings(parameters.compact, predictors)
    fits = [
        train_models(names, features, folds, settings, 1, "cpu", parameters.calibration)
        for names, settings in (
            (networks, parameters.networks),
            (tabular, parameters.tabular),
            (("compact",) * ("compact" in model_names), compact_settings),
        )
    ]
    ensemble_names = ("ensemble",) * ("ensemble" in model_names)
    fitted_folds = combine_models(ensemble_names, folds, parameters.calibration, *fits)
    return FittedStudy(predictors, features, fitted_folds.final_fold)
