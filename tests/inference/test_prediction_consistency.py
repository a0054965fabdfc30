"""Tests that the pipeline, the CLI and the Python API predict the same risks."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import logit
from typer.testing import CliRunner

import periop
from periop.cli.main import app
from tests.inference.scoring_fixtures import (
    AVAILABLE_MODELS,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
    read_held_out_risks,
    select_case_frames,
    to_bundle_frames,
    to_site_frames,
)
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, PipelineRun, wait_for_exit_code


def index_risk_by_case(scores):
    return scores.set_index("case_id")["risk"]


@pytest.mark.parametrize("model", AVAILABLE_MODELS)
def test_pipeline_cli_and_api_risks_match(scoring_site, tmp_path, model):
    bundle, site_data = get_bundle_path(scoring_site, model), make_site_with_text()
    expected = read_held_out_risks(scoring_site, model)
    output_path = tmp_path / "scores.csv"
    options = ["--site", get_mapping_path(scoring_site), "--data-root", scoring_site.data_root]
    options += ["--out", output_path]
    result = CliRunner().invoke(app, ["score", *map(str, [bundle, *options])])
    assert result.exit_code == 0, result.output
    site_calculator = periop.load_bundle(bundle, get_mapping_path(scoring_site))
    bundle_calculator = periop.load_bundle(bundle)
    for scores in (
        pd.read_csv(output_path),
        site_calculator.predict(*to_site_frames(site_data)),
        bundle_calculator.predict(*to_bundle_frames(site_data)),
    ):
        assert len(scores) == len(site_data.cases)
        np.testing.assert_allclose(
            index_risk_by_case(scores)[expected.index], expected, atol=1e-5, rtol=0
        )
    for case_id in expected.index[:3]:
        risk = bundle_calculator.predict(*select_case_frames(site_data, case_id))["risk"].item()
        assert risk == pytest.approx(expected[case_id], abs=1e-5)


@pytest.mark.parametrize("model", AVAILABLE_MODELS)
def test_attributions_sum_to_calibrated_log_odds(scoring_site, model):
    expected = read_held_out_risks(scoring_site, model)[:3]
    cases, events = to_bundle_frames(make_site_with_text())
    calculator = periop.load_bundle(get_bundle_path(scoring_site, model))
    explanation = calculator.explain(cases[cases["case_id"].isin(expected.index)], events)
    attributions = explanation.attributions
    slope = calculator.bundle.risk_model.calibration.slope
    tolerance = 0.002 * max(slope, 1) if "gradients" in explanation.method else 1e-4
    totals = attributions.groupby("case_id")["attribution"].sum()
    np.testing.assert_allclose(totals[expected.index], logit(expected), atol=tolerance)
    assert attributions["label"].notna().all()
    assert attributions.query("variable != 'baseline'")["attribution"].abs().max() > 0
    if model == "prime_moe":
        np.testing.assert_allclose(explanation.experts.groupby("case_id")["weight"].sum(), 1, 1e-5)
        assert explanation.by_minute["minute"].nunique() > 3


@pytest.mark.parametrize("model", ["prime_moe", "xgboost"])
def test_inspire_scores_match_pipeline(demo_run, model):
    scores = periop.score(get_bundle_path(demo_run, model), "inspire", demo_run.data_root)
    expected = read_held_out_risks(demo_run, model)
    risk = index_risk_by_case(scores)[expected.index].dropna()
    assert len(risk) > 0.9 * len(expected)
    np.testing.assert_allclose(risk, expected[risk.index], atol=1e-5, rtol=0)
    assert len(scores) == 1500
    assert (scores["risk"].isna() == scores["reason"].notna()).all()
    assert "Not general anaesthesia" in set(scores["reason"])
    assert scores["model_warnings"].str.contains("SIMULATED").all()


def test_physionet_scoring_needs_no_post_outcome_columns(open_data_root, tmp_path):
    run = PipelineRun(open_data_root, tmp_path / "out", "physionet2012_all")
    overrides = {"models": "prime_moe", "networks.max_epochs": 1, "split.inner_folds": 1}
    process = run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides)
    assert wait_for_exit_code(process) == 0, run.log_text
    site_directory = tmp_path / "physionet2012"
    site_directory.mkdir()
    shutil.copy(open_data_root / "physionet2012" / "events.csv.gz", site_directory)
    stays = pl.read_csv(open_data_root / "physionet2012" / "stays.csv")
    post_outcome_columns = ["In-hospital_death", "Length_of_stay", "Survival", "SAPS-I", "SOFA"]
    stays.drop(post_outcome_columns).write_csv(site_directory / "stays.csv")

    risk = index_risk_by_case(periop.score(run.latest_directory / "bundle", run.site, tmp_path))
    expected = read_held_out_risks(run, "prime_moe")
    assert len(risk) == len(stays) == 8000
    assert risk.count() >= 0.98 * len(stays)
    risk = risk[expected.index].dropna()
    np.testing.assert_allclose(risk, expected[risk.index], atol=1e-5, rtol=0)
