"""The contents of latest/."""

import json
import re
from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from periop.models.registry import MODELS
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site
from tests.pipeline_runs import (
    PIPELINES_WITHOUT_REPORT,
    PipelineRun,
    run_kedro,
    skip_figure_rendering,
)

PAIR_AND_MODEL = ["train_site", "test_site", "model"]


def assert_metrics_follow_from_predictions(run):
    metrics = run.read_table("metrics")
    assert not metrics.select(*PAIR_AND_MODEL, "metric").is_duplicated().any()
    assert {"value", "low", "high"} <= set(metrics.columns)
    for key, rows in (
        run.read_table("predictions").filter(asa_imputed=False).group_by(PAIR_AND_MODEL)
    ):
        reported_metrics = metrics.filter(**dict(zip(PAIR_AND_MODEL, key, strict=True)))
        values = dict(reported_metrics.select("metric", "value").rows())
        outcome, risk = rows["outcome"].to_numpy(), rows["risk"].to_numpy()
        assert values["auroc"] == pytest.approx(roc_auc_score(outcome, risk))
        assert values["auprc"] == pytest.approx(average_precision_score(outcome, risk))
        assert values["brier"] == pytest.approx(brier_score_loss(outcome, risk))
        if key[2] == "logistic":
            regression = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(risk)[:, None], outcome)
            assert values["calibration_slope"] == pytest.approx(regression.coef_.item(), abs=1e-3)
            assert values["calibration_intercept"] == pytest.approx(
                regression.intercept_[0], abs=1e-3
            )


def test_latest_has_documented_tables(demo_run):
    cases, predictions = demo_run.read_table("cases"), demo_run.read_table("predictions")
    assert {"site", "case_id", "patient_id", "outcome", "surgical_site"} <= set(cases.columns)
    assert cases.schema["case_id"] == cases.schema["patient_id"] == pl.String
    assert set(cases["outcome"]) == {0, 1}
    assert set(cases["anaesthesia"]) == {"general"}

    default_models = {
        name
        for name, entry in MODELS.items()
        if entry.is_default and entry.required_input not in ("text", "auxiliary_outcomes")
    }
    assert set(predictions["model"]) == default_models
    test_cases = demo_run.read_table("splits").filter(part="test").join(cases, on="case_id")
    columns = ["case_id", "patient_id", "outcome"]
    for _, rows in predictions.group_by(PAIR_AND_MODEL):
        assert sorted(rows.select(columns).rows()) == sorted(test_cases.select(columns).rows())
    assert predictions["risk"].is_between(0, 1, closed="none").all()
    assert_metrics_follow_from_predictions(demo_run)


def test_latest_has_report_and_bundles_and_log_names_them(demo_run):
    manifest = json.loads((demo_run.latest_directory / "bundle" / "manifest.json").read_bytes())
    assert manifest["format_version"] >= 1
    assert f"Recommended for inspire: {manifest['model']}\n" in demo_run.log_text
    bundles = {
        path.parent.name
        for path in demo_run.latest_directory.glob("bundles/inspire/*/manifest.json")
    }
    assert bundles == set(demo_run.read_table("predictions")["model"])
    assert f"Report: {demo_run.latest_directory / 'report.html'}" in demo_run.log_text
    assert f"Bundle: {demo_run.latest_directory / 'bundle'}" in demo_run.log_text


def test_run_prints_no_library_warning(demo_run):
    assert not re.search("Warning|WARNING|deprecated", demo_run.log_text)


def test_every_library_respects_thread_limit(demo_run):
    threads = demo_run.audit_record["threads"]
    assert {"torch", "polars", "numba", "joblib"} <= set(threads)
    assert any("omp" in name for name in threads)
    assert set(threads.values()) == {1}, threads


def test_cross_validation_publishes_its_first_repeat_and_refits_on_all_rows(tmp_path):
    settings = {"split.design": "cross_validation", "split.folds": 3, "split.repeats": 2}
    run = generate_flat_site().write_files(tmp_path)
    run.run_in_process(PIPELINES_WITHOUT_REPORT, settings | {"models": "logistic+asa"})
    cases, first = run.read_table("cases"), run.read_table("predictions").filter(model="logistic")
    assert sorted(first["case_id"]) == sorted(cases["case_id"])
    parts = first.join(run.read_table("splits"), on="case_id")
    assert parts["part"].to_list() == [f"fold {number}" for number in parts["fold"]]
    later = run.read_table("predictions_later_repeats").filter(model="logistic")
    assert (later["risk"] != first["risk"]).all()
    assert_metrics_follow_from_predictions(run)
    manifest = json.loads((run.latest_directory / "bundle" / "manifest.json").read_bytes())
    assert manifest["cases"] == len(cases)
    assert "all rows" in manifest["training"]


def run_reciprocal_validation(run, sites, *, report=False):
    settings = {"site": sites[0], "external_site": "+".join(sites[1:]), "models": "logistic"}
    options = [] if report else ["--to-outputs", "bundles"]
    run_kedro([*run.build_arguments("reciprocal_validation", settings), *options])

    cases, splits = run.read_table("cases"), run.read_table("splits")
    by_pair = run.read_table("predictions").partition_by("train_site", "test_site", as_dict=True)
    assert set(by_pair) == set(product(sites, sites))
    for (train_site, test_site), rows in by_pair.items():
        expected = splits.filter(part="test") if train_site == test_site else cases
        assert sorted(rows["case_id"]) == sorted(expected.filter(site=test_site)["case_id"])
    assert_metrics_follow_from_predictions(run)
    assert {path.name for path in (run.latest_directory / "bundles").iterdir()} == set(sites)
    manifest = json.loads((run.latest_directory / "bundle" / "manifest.json").read_bytes())
    assert manifest["site"]["name"] == sites[0]
    return by_pair, manifest


@skip_figure_rendering()
def test_reciprocal_validation_of_three_sites_gives_nine_pairs(tmp_path):
    sites = ["north", "south", "west"]
    for seed, site in enumerate(sites):
        mapping = (
            FLAT_SITE_MAPPING.replace(" sex: sex,", "") if site == "south" else FLAT_SITE_MAPPING
        )
        run = generate_flat_site(seed).write_files(tmp_path, site, mapping)
    by_pair, _ = run_reciprocal_validation(run, sites, report=True)
    assert "not recorded at south" in (run.latest_directory / "report.html").read_text(
        encoding="utf-8"
    )

    (differences,) = run.latest_directory.glob("tables/cohort_differences_north*south.csv")
    heart_rate_row = next(
        row for row in pl.read_csv(differences).rows() if row[0] == "Heart rate (mean)"
    )
    for seed, reported_mean in enumerate(heart_rate_row[1:3]):
        means = (
            generate_flat_site(seed).chart.filter(item="hr").group_by("case").agg(pl.mean("value"))
        )
        assert float(reported_mean) == pytest.approx(means["value"].mean(), abs=0.06)

    # The other sites affect north's model only through the list of shared variables.
    single_site_overrides = {"site": "north", "models": "logistic", "predictors.exclude": "sex"}
    single_site_predictions = run.run_in_process(
        PIPELINES_WITHOUT_REPORT, single_site_overrides
    ).read_table("predictions")
    assert single_site_predictions["risk"].to_list() == by_pair["north", "north"]["risk"].to_list()


def test_reciprocal_validation_of_the_two_simulated_hospitals(tmp_path):
    run = generate_flat_site().write_files(tmp_path)
    for site in ("demo", "demo_external"):
        file = run.conf_directory / "sites" / f"{site}.yml"
        file.write_text(re.sub(r"cases: \d+", "cases: 1800", file.read_text("utf-8")), "utf-8")
    _, manifest = run_reciprocal_validation(run, ["demo", "demo_external"])
    assert manifest["predictors"]["prediction_time"] == "end_of_surgery"


@pytest.mark.parametrize(
    ("sites", "outcomes_differ"),
    [(["physionet2012_surgical", "physionet2012_medical"], False), (["vitaldb", "cares"], True)],
)
def test_reciprocal_validation_of_real_cohorts(tmp_path, open_data_root, sites, outcomes_differ):
    _, manifest = run_reciprocal_validation(PipelineRun(open_data_root, tmp_path / "out"), sites)
    assert ("defined differently" in str(manifest["predictors"]["notes"])) == outcomes_differ
