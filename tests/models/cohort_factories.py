"""Factories for the small cohort that the model tests share."""

from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
import torch

from periop.core.parameters import load_parameters
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.models.base import TrainingData
from periop.models.registry import MODELS
from periop.preprocessing.preprocessor import Preprocessor
from tests.flat_site import generate_flat_site, load_run_cohort
from tests.models.equation.factories import build_compact_settings

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

FAST_PARAMETERS = load_parameters(
    networks={
        "max_epochs": 6,
        "batch_size": 32,
        "learning_rate": 0.01,
        "prime_moe": {"expert_size": 4, "embedding_size": 8},
        "lstm": {"hidden_size": 8},
        "gru_d": {"hidden_size": 8},
    },
    tabular={
        "xgboost": {"max_rounds": 60, "min_child_weight": 0.3},
        "random_forest": {"trees": 20},
        "knn": {"neighbours": 25},
        "catboost": {"rounds": 40},
    },
)


@cache
def build_cohort_and_features():
    """Return the cohort, its predictors and its features."""
    cohort = load_run_cohort(generate_flat_site(case_count=500).write_files(Path(mkdtemp())))
    predictors = resolve_predictors([cohort], "end_of_surgery", FAST_PARAMETERS.predictors)
    features = extract_features(
        cohort.study_cases, cohort.events, predictors, FAST_PARAMETERS.features
    )
    return cohort, predictors, features


@cache
def build_train_test_inputs():
    """Return (inputs, outcome) for the 350 training rows, then for the test rows."""
    cohort, predictors, features = build_cohort_and_features()
    train_indices, test_indices = np.split(np.arange(len(features)), [350])
    preprocessor = Preprocessor.fit(
        features, train_indices, predictors, FAST_PARAMETERS.preprocessing
    )
    outcome = cohort.study_cases["outcome"].to_numpy()
    return [
        (preprocessor.transform(features.take_rows(rows)), outcome[rows])
        for rows in (train_indices, test_indices)
    ]


def build_cohort_training_data(model_name, overrides=None, device="cpu"):
    is_tabular = MODELS[model_name].family == "tabular"
    defaults = FAST_PARAMETERS.tabular if is_tabular else FAST_PARAMETERS.networks
    if model_name == "compact":
        predictors = build_cohort_and_features()[1]
        defaults = build_compact_settings(FAST_PARAMETERS.compact, predictors)
    settings = defaults.copy_with_overrides(overrides or {})
    inputs, outcome = build_train_test_inputs()[0]
    inner_fold_ids = np.arange(len(outcome)) % 2
    return TrainingData(inputs, outcome, inner_fold_ids, settings, seed=3, device=device)
