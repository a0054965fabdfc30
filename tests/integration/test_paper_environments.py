"""The three papers' Kedro environments, run as a user would."""

import json
import shutil
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from periop.bundle.bundle import Bundle
from periop.core import serialization
from periop.evaluation.diagnostics import Diagnostics
from periop.features.extraction import Features, extract_features
from periop.features.predictors import Predictors
from periop.models.registry import ResolvedModels, get_model_class
from periop.preprocessing.preprocessor import FeatureSchema
from periop.schema.cohort import Cohort
from periop.simulation.hospitals import write_hospital
from periop.training.cross_validation import FittedFold, fit_model
from periop.training.fold_preparation import build_fold_training_data, prepare_fold
from periop.training.splits import Splits
from tests.pipeline_runs import REPOSITORY_ROOT, build_run_arguments, run_kedro
from tests.tabular_factories import load_paper_parameters

CONF_DIRECTORY = REPOSITORY_ROOT / "conf"
FAST_PAPER_OVERRIDES = {
    "device": "cpu",
    "evaluation.resamples": 20,
    "explanations.cases": 8,
    "networks.max_epochs": 2,
    "tabular.xgboost.max_rounds": 10,
}


def run_environment(
    environment, output_directory, overrides, pipeline="full", conf_directory=CONF_DIRECTORY
):
    """Run `environment` with its own site and settings, which `PipelineRun` would override."""
    overrides = FAST_PAPER_OVERRIDES | {"output_dir": output_directory} | overrides
    run_kedro(["--env", environment, *build_run_arguments(pipeline, conf_directory, overrides)])


def load_artifact(record_class, output_directory, name):
    (directory,) = output_directory.glob(f"0*/{name}/*/{name}")
    return serialization.load_record(record_class, directory)


@pytest.fixture(scope="module")
def cardiac_output_directory(cached_directory):
    overrides = {
        "models": "xgboost+svm+knn",
        "split.folds": 3,
        "split.repeats": 2,
        "split.inner_folds": 2,
        "diagnostics.bootstrap_refits": 3,
    }
    run_study = partial(run_environment, "cardiac_paper", overrides=overrides)
    return cached_directory("cardiac_paper", run_study)


def test_prime_moe_paper_has_published_parameter_counts():
    feature_schema = FeatureSchema(("x",) * 111, (), ("y",) * 8, ("y",) * 143, (None,) * 119)
    settings = load_paper_parameters("prime_moe_paper").networks
    for name, expected in {"prime_moe": 665_029, "lstm": 555_775}.items():
        model_class = get_model_class(name)
        network = model_class.build_network(model_class.build_config(feature_schema, settings))
        assert sum(weights.numel() for weights in network.parameters()) == expected


def test_cardiac_fold_metrics_match_predictions(cardiac_output_directory):
    diagnostics = load_artifact(Diagnostics, cardiac_output_directory, "diagnostics")
    latest = cardiac_output_directory / "latest"
    first_repeat = pl.read_parquet(latest / "predictions.parquet").with_columns(repeat=1)
    later_repeats = pl.read_parquet(latest / "predictions_later_repeats.parquet")
    predictions = pl.concat([first_repeat, later_repeats], how="diagonal_relaxed")
    folds = predictions.filter(model="xgboost").partition_by("repeat", "fold")
    aurocs = [roc_auc_score(fold["outcome"], fold["risk"]) for fold in folds]
    rows = diagnostics.folds.metric_summary.filter(model="xgboost").to_dicts()
    summary = {row["metric"]: row for row in rows}
    expected = {"mean": np.mean(aurocs), "sd": np.std(aurocs, ddof=1), "count": 6}
    assert {key: summary["auroc"][key] for key in expected} == pytest.approx(expected)
    assert summary["hamming_loss"]["mean"] == pytest.approx(1 - summary["accuracy"]["mean"])
    assert summary["auroc_gap"]["mean"] > 0.05
    assert diagnostics.optimism.estimates.filter(model="xgboost")["optimism"].min() > 0.02
    assert diagnostics.folds.alerts["case_id"].n_unique() == len(diagnostics.folds.alerts) == 325


def test_cardiac_run_writes_report_and_bundles(cardiac_output_directory):
    latest = cardiac_output_directory / "latest"
    report = (latest / "report.html").read_text(encoding="utf-8")
    for name in ("models_over_folds", "importance_over_folds", "optimism", "errors", "fold_alerts"):
        assert f"/{name}." in report
    assert "EuroSCORE II" in report
    assert "5% to 15%" in report
    # svm and knn store training cases, so they are neither saved nor recommended.
    assert [path.name for path in latest.glob("bundles/*/*")] == ["xgboost"]
    manifest = json.loads((latest / "bundle" / "manifest.json").read_bytes())
    assert len(manifest["inputs"]) == 24


def test_feature_selection_and_thresholds_ignore_test_rows(cardiac_output_directory):
    parameters = load_paper_parameters("cardiac_paper")
    features = load_artifact(Features, cardiac_output_directory, "features")
    predictors = load_artifact(Predictors, cardiac_output_directory, "predictors")
    fold = load_artifact(Splits, cardiac_output_directory, "folds").folds[1]
    cohort = load_artifact(Cohort, cardiac_output_directory, "cohort")
    outcome = cohort.study_cases["outcome"].to_numpy().copy()

    def fit_fold():
        prepared_fold = prepare_fold(features, outcome, fold, predictors, parameters.preprocessing)
        training_data = build_fold_training_data(
            prepared_fold, features, parameters.tabular, 1, "cpu"
        )
        fit_result = fit_model("svm", training_data)
        risk_model = FittedFold(prepared_fold, {"svm": fit_result}).build_risk_model("svm")
        risk = risk_model.predict_risk(features.take_rows(fold.train_indices))
        return (
            prepared_fold.preprocessor.feature_schema.tabular_variables,
            fit_result.select_thresholds(parameters.thresholds),
            risk.tolist(),
        )

    before = fit_fold()
    assert 10 < len(set(before[0])) < 24
    outcome[fold.test_indices] = 1 - outcome[fold.test_indices]
    features.numeric_values[fold.test_indices] *= 3
    assert fit_fold() == before


@pytest.mark.parametrize("name", ["postoperative_complication", "mace"])
def test_postoperative_predictors_are_rejected(tmp_path, name):
    overrides = {"models": "logistic", "predictors.include": name}
    with pytest.raises(SystemExit, match=f"'{name}' cannot be a predictor: it becomes known after"):
        run_environment("cardiac_paper", tmp_path, overrides, "prepare")


def test_bert_dnn_paper_falls_back_without_text_dates_or_transformers(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    run_environment("bert_dnn_paper", tmp_path, {"site": "demo_cardiac"}, "prepare")
    resolved_models = load_artifact(ResolvedModels, tmp_path, "model_choice")
    assert list(resolved_models.skip_reasons) == ["bert_dnn", "asa"]
    assert "no dates" in load_artifact(Splits, tmp_path, "folds").design_reason
    predictors = load_artifact(Predictors, tmp_path, "predictors")
    assert "grip_strength" in predictors.variables
    assert "so its own were used" in predictors.notes[0]
    with pytest.raises(SystemExit, match=r'pip install "\.\[text\]"'):
        run_environment("bert_dnn_paper", tmp_path, {"models": "bert_dnn"}, "prepare")


def test_bert_dnn_paper_reports_text_and_bundle_is_self_contained(tiny_encoder, tmp_path):
    conf_directory, output_directory = tmp_path / "conf", tmp_path / "out"
    encoder_directory = tmp_path / "encoder"
    shutil.copytree(CONF_DIRECTORY, conf_directory)
    shutil.copytree(tiny_encoder, encoder_directory)
    (conf_directory / "sites" / "small.yml").write_text("extends: demo_text\ndemonstration: null\n")
    write_hospital("demo_text", tmp_path / "demo_text", 2500, 0)
    overrides = {
        "site": "small",
        "data_root": tmp_path,
        "models": "bert_dnn+dnn",
        "text.encoder": encoder_directory,
        "text.max_tokens": 16,
        "split.inner_folds": 2,
        "split.test_share": 0.3,
    }
    run_environment("bert_dnn_paper", output_directory, overrides, "full", conf_directory)

    report = (output_directory / "latest" / "report.html").read_text(encoding="utf-8")
    for expected in ("/gain_from_text.", "/text_embeddings.", "were cut at", "fine-tuned"):
        assert expected in report
    cohort = load_artifact(Cohort, output_directory, "cohort")
    assert load_artifact(Splits, output_directory, "folds").design == "temporal"
    (run_directory,) = output_directory.glob("runs/[!.]*")

    # A run with other models and without fine-tuning reuses the embeddings.
    overrides |= {"models": "bert_dnn", "text.fine_tune": False}
    run_environment("bert_dnn_paper", output_directory, overrides, "prepare", conf_directory)
    assert len(list(output_directory.glob("0*/embeddings/*"))) == 1

    shutil.rmtree(encoder_directory)
    bundle = Bundle.load(run_directory / "bundles" / "small" / "bert_dnn")
    predictions = pl.read_parquet(run_directory / "predictions.parquet")
    predictions = predictions.filter(model="bert_dnn").head(30)
    cases = predictions.select("case_id").join(cohort.cases, on="case_id", maintain_order="left")
    manifest = bundle.manifest
    features = extract_features(cases, cohort.events, manifest.predictors, manifest.features)
    risk = bundle.risk_model.predict_risk(features)
    np.testing.assert_allclose(risk, predictions["risk"], atol=1e-6)
