"""Tests of validation, recalibration and monitoring at an external site."""

import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import periop
from periop import PeriopError
from periop.bundle.bundle import Bundle
from periop.bundle.manifest import FORMAT_VERSION
from periop.cli.main import app
from periop.deployment.monitoring import compute_stability_index
from tests.bundle.format_1_fixtures import FORMAT_1_DIRECTORY
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
)

DATED_SITE_MAPPING = TEXT_SITE_MAPPING.replace("  split: part", "  date: day")


def make_shifted_site(case_count=900):
    """Return a site with half the mortality, whose second year's patients are 15 years older."""
    site_data = make_site_with_text(seed=1, case_count=case_count)
    row_index = pl.int_range(pl.len())
    is_second_year = row_index % 3 == 0
    cases = site_data.cases.with_columns(
        died=pl.when(row_index % 2 == 0).then("died").otherwise(pl.lit("no")),
        day=pl.when(is_second_year).then(date(2025, 5, 14)).otherwise(date(2024, 2, 20)),
        age=pl.col("age") + 15 * is_second_year,
    )
    # Readings at regular intervals give every record enough coverage, and preserve its mean.
    regular_readings = cases.select("case", time=pl.int_ranges("start", "end", 5)).explode("time")
    means = site_data.chart.filter(item="hr").group_by("case", "item").agg(pl.mean("value"))
    regular_readings = regular_readings.cast({"time": pl.Float64}).join(means, on="case")
    return replace(site_data, cases=cases, chart=pl.concat([site_data.chart, regular_readings]))


@pytest.fixture(scope="module")
def external_site_paths(scoring_site, tmp_path_factory):
    """Return the paths of the bundle, the site mapping and the data root."""
    run = make_shifted_site().write_files(
        tmp_path_factory.mktemp("south"), "south", DATED_SITE_MAPPING
    )
    return get_bundle_path(scoring_site, "logistic"), get_mapping_path(run), run.data_root


@pytest.fixture(scope="module")
def y_true():
    return (make_shifted_site().cases["died"] == "yes").to_numpy()


def run_command(command_name, site_paths, *options):
    bundle, site, data_root = site_paths
    arguments = [command_name, bundle, "--site", site, "--data-root", data_root, *options]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


def test_validation_metrics_match_bundle_scores(external_site_paths, y_true, tmp_path):
    run_command("validate", external_site_paths, "--out", tmp_path)
    risk = periop.score(*external_site_paths)["risk"]
    metrics = pd.read_parquet(tmp_path / "metrics.parquet").set_index("metric")
    assert metrics["value"]["auroc"] == pytest.approx(roc_auc_score(y_true, risk))
    assert metrics["value"]["observed_expected"] == pytest.approx(y_true.sum() / risk.sum())
    site_pairs = set(zip(metrics["train_site"], metrics["test_site"], strict=True))
    assert site_pairs == {("north", "south")}
    assert "External validation at south" in (tmp_path / "report.html").read_text("utf-8")


def test_validation_at_training_site_warns_of_optimistic_bias(scoring_site):
    metrics = periop.validate(
        get_bundle_path(scoring_site, "logistic"),
        get_mapping_path(scoring_site),
        scoring_site.data_root,
    )
    assert any("optimistically biased" in text for text in metrics.attrs["cautions"])
    assert (metrics["train_site"] != metrics["test_site"]).all()


def test_recalibrated_intercept_matches_statsmodels(external_site_paths, y_true, tmp_path):
    options = ("--out", tmp_path / "new.zip", "--method", "intercept", "--sensitivity", 0.85)
    assert "After (cross-validated)" in run_command("recalibrate", external_site_paths, *options)
    before = periop.score(*external_site_paths)
    after = periop.score(tmp_path / "new.zip", *external_site_paths[1:])
    offset = logit(before["risk"].to_numpy())
    fit = sm.GLM(y_true, np.ones(len(y_true)), sm.families.Binomial(), offset=offset).fit()
    assert fit.params[0] < -0.3
    np.testing.assert_allclose(logit(after["risk"]), offset + fit.params[0], atol=1e-4)
    assert 0.85 <= after["alert"][y_true].mean() < 0.85 + 1 / y_true.sum()

    manifest = Bundle.load(tmp_path / "new.zip").manifest
    assert manifest.recalibrations[0].parent == Bundle.load(external_site_paths[0]).fingerprint
    assert manifest.calibration_site.name == "south"
    assert after["model_warnings"].str.contains("Recalibrated on few deaths").all()


def test_slope_recalibration_preserves_ranking_and_meets_alert_budget(
    external_site_paths, y_true, tmp_path
):
    metrics = periop.recalibrate(
        *external_site_paths, tmp_path / "new", method="slope", alerts_per_1000=100
    )
    before = periop.score(*external_site_paths)
    after = periop.score(tmp_path / "new", *external_site_paths[1:])
    assert before["risk"].rank().equals(after["risk"].rank())
    assert after["risk"].sum() == pytest.approx(y_true.sum(), rel=1e-4)
    assert after["alert"].sum() == len(y_true) // 10
    values = metrics.set_index(["stage", "metric"])["value"]
    assert values["before", "sensitivity"] == pytest.approx(before["alert"][y_true].mean())
    assert values["before", "observed_expected"] < 0.7
    # Cross-validation gives a ratio close to 1. An in-sample estimate would be exactly 1.
    assert 1e-5 < abs(values["after", "observed_expected"] - 1) < 0.05
    # The drift reference is now this site's data.
    drift = periop.monitor(tmp_path / "new", *external_site_paths[1:], period="year").drift
    assert not drift.query("period == '2024'")["drifted"].any()


@pytest.mark.parametrize(
    ("case_count", "options", "message"),
    [
        (40, {}, "Too few deaths.*intercept takes 10"),
        (300, {"method": "slope"}, "slope takes 50"),
        (300, {"sensitivity": 90}, "such as 0.9"),
        (300, {"sensitivity": 0.9, "alerts_per_1000": 10}, "not both"),
    ],
)
def test_recalibration_rejects_invalid_options_and_too_few_deaths(
    external_site_paths, tmp_path, case_count, options, message
):
    run = make_shifted_site(case_count).write_files(tmp_path, "south", DATED_SITE_MAPPING)
    paths = external_site_paths[0], get_mapping_path(run), run.data_root
    with pytest.raises(PeriopError, match=message):
        periop.recalibrate(*paths, tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


def test_recalibrating_format_1_writes_current_format(external_site_paths, y_true, tmp_path):
    parent, child = FORMAT_1_DIRECTORY / "bundle.zip", tmp_path / "recalibrated"
    periop.recalibrate(parent, *external_site_paths[1:], child, method="intercept")
    assert json.loads((child / "manifest.json").read_bytes())["format_version"] == FORMAT_VERSION
    [recalibration] = Bundle.load(child).manifest.recalibrations
    assert recalibration.parent == Bundle.load(parent).fingerprint
    before, after = (
        periop.score(path, *external_site_paths[1:])["risk"] for path in (parent, child)
    )
    np.testing.assert_allclose(logit(after), logit(before) + recalibration.intercept, atol=1e-6)
    assert after.mean() == pytest.approx(y_true.mean(), abs=0.01)


def test_recalibration_does_not_overwrite_bundle(external_site_paths):
    with pytest.raises(PeriopError, match="never overwritten"):
        periop.recalibrate(*external_site_paths, external_site_paths[0])


def test_monitoring_reports_period_metrics_and_drift(external_site_paths, y_true, tmp_path):
    assert "2025 Q2" in run_command("monitor", external_site_paths, "--out", tmp_path)
    periods = pd.read_csv(tmp_path / "periods.csv", index_col="period")
    scores = periop.score(*external_site_paths).assign(died=y_true)
    is_second_year = scores.index % 3 == 0
    for name, rows in {
        "2024 Q1": scores[~is_second_year],
        "2025 Q2": scores[is_second_year],
    }.items():
        expected = {
            "alerts_per_1000": 1000 * rows["alert"].mean(),
            "ppv": rows["died"][rows["alert"]].mean(),
            "false_alerts_per_1000": 1000 * (rows["alert"] & ~rows["died"]).mean(),
            "missed_deaths": (rows["died"] & ~rows["alert"]).sum(),
            "observed_expected": rows["died"].sum() / rows["risk"].sum(),
        }
        assert periods.loc[name, list(expected)].to_dict() == pytest.approx(expected)
    drifted = pd.read_csv(tmp_path / "drift.csv").query("drifted")
    assert drifted[["period", "variable"]].to_numpy().tolist() == [["2025 Q2", "age"]]
    assert "Inputs that have drifted" in (tmp_path / "report.html").read_text("utf-8")


def test_monitoring_excludes_unknown_outcomes(external_site_paths, tmp_path):
    site_data = make_shifted_site(120)
    run = replace(site_data, cases=site_data.cases.drop("died", "day")).write_files(
        tmp_path, "south", DATED_SITE_MAPPING
    )
    result = periop.monitor(
        external_site_paths[0], get_mapping_path(run), run.data_root, tmp_path / "monitoring"
    )
    row = result.periods.iloc[0]
    assert (row["period"], row["scored"], row["with_outcome"]) == ("No date", 120, 0)
    assert row["alerts_per_1000"] > 0
    assert row[["ppv", "observed_expected", "false_alerts_per_1000"]].isna().all()


def test_stability_index_matches_manual_calculation():
    index = compute_stability_index(np.array([0.25, 0.75]), np.array([0.5, 0.5]))
    assert index == pytest.approx(0.25 * np.log(2) + 0.25 * np.log(1.5))


def test_monitoring_excludes_incomplete_follow_up(external_site_paths, tmp_path):
    site_data = make_shifted_site(60)
    site_data = replace(site_data, cases=site_data.cases.with_columns(death=None))
    outcome_yaml = "  kind: 30_day\n  death_time: death\n  deaths_after_discharge: true\n"
    mapping = DATED_SITE_MAPPING.replace(
        "  died_in_hospital: {column: died, unknown: still in}\n", outcome_yaml
    )
    run = site_data.write_files(tmp_path, "south", mapping)
    paths = external_site_paths[0], get_mapping_path(run), run.data_root
    with pytest.raises(PeriopError, match="no_extraction_date"):
        periop.monitor(*paths)
    site_data.write_files(
        tmp_path,
        "south",
        mapping.replace(outcome_yaml, outcome_yaml + "  extracted_on: 2025-05-15\n"),
    )
    periods = periop.monitor(*paths, period="year").periods
    assert periods["with_outcome"].tolist() == [40, 0]
    replace(site_data, cases=site_data.cases.drop("death")).write_files(tmp_path, "south", mapping)
    assert periop.monitor(*paths).periods["with_outcome"].sum() == 0
