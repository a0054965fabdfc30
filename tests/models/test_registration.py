"""Validation of registrations, their descriptions, and their transfer to Dask workers."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

import periop
from periop import PeriopError
from periop.core import plugins
from periop.core.parallel_execution import apply_compute_settings, run_tasks
from periop.core.parameters import ComputeSettings, load_parameters
from periop.core.plugins import describe_value, list_plugin_modules, list_registrations
from periop.models.registration import bind_registered_models
from periop.models.registry import MODELS, resolve_models
from periop.models.tabular.logistic import LogisticModel
from periop.training.cross_validation import fit_model
from tests.flat_site import generate_flat_site
from tests.models.cohort_factories import build_cohort_and_features
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, start_fork_server
from tests.plugin_registries import plugin_importer, restore_registries  # noqa: F401
from tests.tabular_factories import generate_training_data

SUBCLASS_SOURCE = """
import periop
from periop.models.tabular.logistic import LogisticModel

class CustomLogistic(LogisticModel):
    pass

periop.register_model("custom", CustomLogistic)
"""


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "is built in") for name in ("logistic", "auto", "sklearn_pickle")),
        *((name, "is invalid") for name in ("a+b", "a?", "../a", "Big", "", "1a", "a\n", None)),
        *((name, "is reserved") for name in ("null", "no", "con", "com1")),
    ],
)
def test_invalid_model_name_is_refused(name, message):
    with pytest.raises(PeriopError, match=message):
        periop.register_classifier(name, LogisticRegression())
    assert list_registrations() == []


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LogisticRegression, {}, r"an instance, such as LogisticRegression\(\)"),
        ("forest", {}, "a str, is not a classifier"),
        (LinearRegression(), {}, "is not a classifier"),
        (IsolationForest(), {}, "is not a classifier"),
        (GaussianMixture(), {}, "is not a classifier"),
        (make_pipeline(StandardScaler()), {}, "is not a classifier"),
        (make_pipeline(FunctionTransformer(lambda x: x), GaussianNB()), {}, "cannot be pickled"),
        (RandomForestClassifier(), {"param_grid": {"max_dept": [1]}}, "Did you mean 'max_depth'"),
        (XGBClassifier(), {"param_grid": {"depth": [1]}}, "key 'depth', which its estimator lacks"),
        (LogisticRegression(), {"param_grid": {"C": 1}}, "param_grid .* is invalid"),
        (LogisticRegression(), {"param_grid": {"C": []}}, "param_grid .* is invalid"),
        (LogisticRegression(), {"label": "two\nlines"}, "one line of text"),
        (LogisticRegression(), {"label": "XGBoost"}, "'xgboost' already has the label"),
    ],
)
def test_invalid_classifier_is_refused(estimator, options, message):
    with pytest.raises(PeriopError, match=message):
        periop.register_classifier("custom", estimator, **options)
    assert "custom" not in MODELS


@pytest.mark.parametrize(
    ("model_class", "message"),
    [
        (LogisticRegression(), "use periop.register_classifier"),
        (dict, "must be a subclass of periop.TabularModel"),
        (periop.TabularModel, "does not implement fit_candidate, list_candidates"),
        (LogisticModel, "already the model 'logistic'"),
    ],
)
def test_invalid_model_class_is_refused(model_class, message):
    with pytest.raises(PeriopError, match=message):
        periop.register_model("custom", model_class)


@pytest.mark.parametrize(
    ("name", "score", "message"),
    [
        ("sort", periop.ClinicalScore("Custom", abs), "is built in"),
        ("comparator_x", periop.ClinicalScore("Custom", abs), "is invalid"),
        ("custom", abs, "must be a periop.ClinicalScore"),
        ("custom", periop.ClinicalScore("Custom", pl.col("age")), "must be a periop.ClinicalScore"),
        ("custom", periop.ClinicalScore("Custom", abs, available_at="end"), "available_at='end'"),
    ],
)
def test_invalid_score_is_refused(name, score, message):
    with pytest.raises(PeriopError, match=message):
        periop.register_score(name, score)


def test_duplicate_is_accepted_only_with_the_same_definition():
    for _ in range(2):
        periop.register_classifier("custom", LogisticRegression(C=2))
        periop.register_score("custom", periop.ClinicalScore("Custom", lambda _: pl.col("age")))
    with pytest.raises(PeriopError, match="model 'custom' is already registered with a different"):
        periop.register_classifier("custom", LogisticRegression(C=3))
    with pytest.raises(PeriopError, match="score 'custom' is already registered with a different"):
        periop.register_score("custom", periop.ClinicalScore("Custom", lambda _: pl.col("asa")))
    assert MODELS["custom"].plugin.estimator.C == 2


def test_registered_model_is_trained_only_on_request_and_comes_last():
    predictors = build_cohort_and_features()[1]
    defaults = resolve_models(("auto",), predictors).names
    periop.register_classifier("custom", LogisticRegression())
    assert resolve_models(("auto",), predictors).names == defaults
    assert resolve_models(("custom", "auto"), predictors).names == (*defaults, "custom")


def test_only_modules_outside_libraries_are_recorded(import_plugin):
    periop.register_classifier("library", LogisticRegression())
    import_plugin(SUBCLASS_SOURCE)
    assert list_plugin_modules() == ["study_plugin"]


def test_description_is_not_truncated():
    values = np.zeros(5000), np.eye(1, 5000, 2500)[0]
    assert len({describe_value(GaussianNB(priors=priors)) for priors in values}) == 2


def test_description_is_equal_across_processes():
    code = """
import functools, numpy, periop, polars
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from periop.core.plugins import list_registrations

def transform(matrix, names):
    return matrix if names in {"a", "b", "c"} else None

steps = FunctionTransformer(functools.partial(transform, names={"x", "y", "z"})), SelectKBest()
classifier = LogisticRegression(random_state=numpy.random.RandomState(0))
estimator = make_pipeline(FunctionTransformer(numpy.tanh), *steps, classifier)
periop.register_classifier("custom", estimator, param_grid={"selectkbest__k": numpy.arange(1, 3)})
periop.register_score("custom", periop.ClinicalScore("Custom", lambda _: polars.col("age")))
print(list_registrations())
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


def test_changed_estimator_is_retrained(tmp_path):
    run, risks = generate_flat_site().write_files(tmp_path), []
    for inverse_penalty in (1, 0.001):
        plugins._registrations.clear()  # as in a new process
        periop.register_classifier("custom", LogisticRegression(C=inverse_penalty))
        run.run_in_process(PIPELINES_WITHOUT_REPORT, {"models": "custom"})
        risks.append(run.read_table("predictions")["risk"])
    assert (risks[0] - risks[1]).abs().max() > 0.01


@pytest.fixture(scope="module")
def scheduler_address():
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    import dask

    start_fork_server()
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=1,
            threads_per_worker=1,
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=100,
        ) as cluster,
    ):
        yield cluster.scheduler_address


def test_classifier_trains_on_a_worker_without_the_plugin(scheduler_address, tmp_path):
    periop.register_classifier("forest", RandomForestClassifier(5))
    periop.register_classifier("bayes", GaussianNB())
    local, remote = (
        generate_flat_site()
        .write_files(tmp_path / directory_name)
        .run_in_process(
            PIPELINES_WITHOUT_REPORT, {"models": "forest+bayes", "compute.scheduler": address}
        )
        .read_table("predictions")
        for directory_name, address in (("local", "null"), ("remote", scheduler_address))
    )
    assert local.equals(remote)


def test_bootstrap_refits_run_on_a_worker_without_the_plugin(scheduler_address, tmp_path):
    periop.register_classifier("refitted", LogisticRegression())
    run = generate_flat_site().write_files(tmp_path)
    run.run_in_process(PIPELINES_WITHOUT_REPORT, {"models": "refitted"})  # so the fits are cached
    overrides = {"diagnostics.bootstrap_refits": 2, "compute.scheduler": scheduler_address}
    run.run_in_process("full", {"models": "refitted", **overrides})
    assert (run.latest_directory / "report.html").is_file()


def test_worker_that_cannot_import_a_model_names_it(scheduler_address, import_plugin):
    import_plugin(SUBCLASS_SOURCE)
    task_function = bind_registered_models(partial(fit_model, "custom"), ["custom"])
    with (
        apply_compute_settings(ComputeSettings(threads="auto", scheduler=scheduler_address)),
        pytest.raises(PeriopError, match=r"worker cannot import the model 'custom'.*study_plugin"),
    ):
        run_tasks(task_function, [generate_training_data(load_parameters().tabular)], "Folds")
