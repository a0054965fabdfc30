"""`prediction_time=during_surgery`, from a run to each interface of its bundles."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from typer.testing import CliRunner

import periop
from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.training.landmark_prediction import count_alerts
from tests.flat_site import FLAT_SITE_MAPPING, create_run, generate_flat_site
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, read_directory_files

GENERATED_SITE = generate_flat_site()
SITE = replace(GENERATED_SITE, cases=GENERATED_SITE.cases.with_columns(ebl=pl.col("end") % 7 * 50))
MAPPING = FLAT_SITE_MAPPING.replace("asa: asa}", "asa: asa, total_ebl: ebl}")
LANDMARK_MINUTES = (15, 32.5)
MODELS = ("ensemble", "prime_moe", "lstm", "gru_d", "xgboost", "additive")
OVERRIDES = {
    "prediction_time": "during_surgery",
    "models": "+".join([*MODELS, "asa", "compact"]),
    "networks.gru_d.hidden_size": 4,
    "tabular.xgboost.colsample_bytree": 1,  # so that a few trees use the baseline predictors
    "evaluation.landmark_minutes": "+".join(map(str, LANDMARK_MINUTES)),
}


@pytest.fixture(scope="module")
def run(cached_directory):
    def populate_directory(directory):
        SITE.write_files(directory, mapping=MAPPING).run_in_process("full", OVERRIDES)

    return create_run(cached_directory("during_surgery_run", populate_directory))


def get_mapping_path(run):
    return run.conf_directory / "sites" / "north.yml"


def load_calculator(run, model):
    bundle = run.latest_directory / "bundles" / "north" / model
    return periop.load_bundle(bundle, get_mapping_path(run))


def convert_tables(site, case_count=12):
    cases = site.cases.head(case_count)
    chart = site.chart.join(cases.select("case"), on="case")
    labs = site.labs.join(cases.select("patient"), on="patient")
    return cases.to_pandas(), {"chart": chart.to_pandas(), "labs": labs.to_pandas()}


def test_landmark_table_has_the_operations_under_way(run):
    final, landmarks = run.read_table("predictions"), run.read_table("landmark_predictions")
    assert landmarks.schema == {**final.schema, "minute": pl.Float64}
    for minute in LANDMARK_MINUTES:
        under_way = SITE.cases.filter(pl.col("end") - pl.col("start") > minute, part="test")
        rows = landmarks.filter(minute=minute, model="ensemble")
        assert sorted(rows["case_id"]) == sorted(under_way["case"])
    assert 'id="landmarks"' in (run.latest_directory / "report.html").read_text("utf-8")


def test_compact_bundle_predicts_before_surgery_without_a_record(run):
    cases, tables = convert_tables(SITE)
    calculator = load_calculator(run, "compact")
    assert calculator.manifest.predictors.prediction_time == "before_surgery"
    scores = calculator.predict(cases.assign(end=None), {"labs": tables["labs"]})
    pairs = (
        run.read_table("predictions")
        .filter(model="compact")
        .join(pl.from_pandas(scores), on="case_id")
    )
    assert len(pairs) == 4
    assert_allclose(pairs["risk_right"], pairs["risk"], atol=1e-7)


@pytest.mark.parametrize("minute", [*LANDMARK_MINUTES, None])
def test_reported_risks_equal_the_score_command(run, minute, tmp_path):
    reported = run.read_table("landmark_predictions" if minute else "predictions")
    reported = reported.filter(minute=minute) if minute else reported
    for model in MODELS:
        arguments = [
            *("score", run.latest_directory / "bundles" / "north" / model),
            *("--site", get_mapping_path(run), "--data-root", run.data_root),
            *("--out", tmp_path / f"{model}.parquet", *(["--at-minute", minute] if minute else [])),
        ]
        assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
        scores = pl.read_parquet(tmp_path / f"{model}.parquet").drop_nulls("risk")
        pairs = reported.filter(model=model).join(scores, on="case_id")
        assert len(pairs) > 0.9 * len(reported.filter(model=model))
        assert_allclose(pairs["risk"], pairs["risk_right"], atol=1e-6)
        assert pairs["tier"].null_count() == pairs["alert"].null_count() == 0
        assert pairs["score_if_ended_now"].null_count() == len(pairs)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("minute", [0, 12.5, 15])
def test_nothing_after_a_minute_changes_its_risk(run, model, minute):
    chart = SITE.chart.join(SITE.cases.select("case", "start"), on="case")
    is_later = pl.col("time") > pl.col("start") + minute
    altered = replace(
        SITE,
        cases=SITE.cases.with_columns(end=pl.col("end") + 200, ebl=9000, died=pl.lit("yes")),
        chart=chart.with_columns(value=pl.when(is_later).then(-1).otherwise("value")).drop("start"),
    )
    unfinished = replace(
        SITE,
        cases=SITE.cases.with_columns(end=None, ebl=None),
        chart=chart.filter(~is_later).drop("start"),
    )
    calculator = load_calculator(run, model)
    expected, *others = (
        calculator.predict(*convert_tables(site), at_minute=minute)
        for site in (SITE, altered, unfinished)
    )
    assert expected["risk"].nunique() > 5
    for actual in others:
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("model", MODELS)
def test_trajectory_equals_scoring_at_each_minute(run, model):
    calculator = load_calculator(run, model)
    cases, tables = convert_tables(SITE, 5)
    chart, start = tables["chart"], cases["start"][0]
    # The first case's monitor starts with impossible values, and the second's starts late.
    artefacts = {
        "case": cases["case"][0],
        "time": start + np.arange(4) / 9,
        "item": "hr",
        "value": 999,
    }
    is_early = (chart["case"] == cases["case"][1]) & (chart["time"] <= start + 15)
    tables["chart"] = pd.concat([chart[~is_early], pd.DataFrame(artefacts)])
    trajectory = calculator.trajectory(cases, tables)
    assert 0 < trajectory["reason"].count() < trajectory["risk"].count()
    for minute, points in trajectory.groupby("minute"):
        scores = calculator.predict(cases, tables, at_minute=minute).set_index("case_id")
        columns = ["risk", "tier", "alert"]
        actual = points.set_index("case_id")[columns]
        pd.testing.assert_frame_equal(actual, scores.loc[actual.index, columns], atol=1e-6)


@pytest.mark.parametrize(("cutoff", "minutes"), [(17, [5, 10, 15, 17]), (3, [3]), (10, [5, 10])])
def test_trajectory_of_an_operation_under_way_ends_at_its_risk(run, cutoff, minutes):
    calculator, arguments = load_calculator(run, "ensemble"), convert_tables(SITE, 3)
    trajectory = calculator.trajectory(*arguments, at_minute=cutoff)
    assert trajectory["minute"].tolist() == 3 * minutes
    for minute, points in trajectory.groupby("minute"):
        expected = calculator.predict(*arguments, at_minute=minute)["risk"]
        assert_allclose(points["risk"], expected, atol=1e-6)


def test_as_of_and_explanations_give_the_same_risk(run):
    calculator, (cases, tables) = load_calculator(run, "ensemble"), convert_tables(SITE, 4)
    expected = calculator.predict(cases, tables, at_minute=15)["risk"]
    as_of = float(cases["start"][0] + 15)
    assert_allclose(calculator.predict(cases, tables, as_of=as_of)["risk"], expected)
    attributions = calculator.explain(cases, tables, at_minute=15).attributions
    totals = attributions.groupby("case_id")["attribution"].sum()
    assert_allclose(totals, logit(expected), atol=0.01)


def test_totals_and_the_final_duration_are_not_inputs(run):
    manifest = load_calculator(run, "ensemble").manifest
    assert {"total_ebl", "duration_minutes"}.isdisjoint(manifest.inputs)
    assert len(manifest.landmark_thresholds) > 1


def test_own_layout_scores_an_operation_under_way_and_warns_past_the_training_range(run):
    calculator = periop.load_bundle(run.latest_directory / "bundles" / "north" / "additive")
    cases = pd.DataFrame({"age": [70], "sex": "male", "asa": 3, "preop_albumin": 3.5})
    events = pd.DataFrame({"minute": range(0, 300, 2), "variable": "hr", "value": 85})
    early, late = (calculator.predict(cases, events, at_minute=m).iloc[0] for m in (20, 290))
    assert (early["minute"], pd.isna(early["warnings"])) == (20, True)
    assert 0 < early["risk"] < 1
    assert "Longer than nearly all" in late["warnings"]
    forgotten = calculator.predict(cases, events, at_minute=49 * 60).iloc[0]
    assert forgotten["reason"] == "The end of surgery is unknown"
    finished = calculator.predict(cases.assign(duration_minutes=20), events).iloc[0]
    assert pd.isna(finished["minute"])
    assert finished["risk"] != early["risk"]


def test_reported_alerts_follow_the_bundle_trajectories(run):
    trajectories = load_calculator(run, "ensemble").trajectory(*convert_tables(SITE, 60))
    reported = run.read_table("operation_alerts").filter(model="ensemble").to_pandas()
    reported = reported.set_index("case_id")
    compared_count = 0
    for case_id, points in trajectories.groupby("case_id"):
        if case_id in reported.index and points["risk"].notna().all():
            first_minute = points["minute"][points["alert"]].min()
            assert_allclose(reported["first_alert_minute"][case_id], first_minute)
            compared_count += 1
    assert compared_count > 10


def test_count_alerts_matches_a_hand_worked_case():
    points = pl.DataFrame(
        {
            "case_id": [*"aaaaa", "b"],
            "minute": [5.0, 10, 15, 20, 22, 4],
            "alert": [False, True, False, True, True, False],
        }
    )
    assert count_alerts(points, ["case_id"]).rows() == [
        ("a", 22, 2, 10, 7, True),
        ("b", 4, 0, None, 0, False),
    ]


def test_test_rows_change_no_bundle_weight_or_threshold(run, tmp_path):
    is_test = pl.col("part") == "test"
    flipped = pl.col("died").replace({"yes": "no", "no": "yes"})
    cases = SITE.cases.with_columns(
        died=pl.when(is_test).then(flipped).otherwise("died"), end=pl.col("end") + 50 * is_test
    )
    other = replace(SITE, cases=cases).write_files(tmp_path, mapping=MAPPING)
    other.run_in_process(PIPELINES_WITHOUT_REPORT, OVERRIDES | {"models": "ensemble"})
    expected, actual = (load_calculator(each, "ensemble").manifest for each in (run, other))
    assert actual.alert_rule == expected.alert_rule
    expected, actual = (
        read_directory_files(each.latest_directory / "bundles" / "north" / "ensemble")
        for each in (run, other)
    )
    names = [path for path in expected if path.name in ("values.json", "arrays.safetensors")]
    assert [actual[name] for name in names] == [expected[name] for name in names]


def test_validation_and_recalibration_work_by_elapsed_time(run, tmp_path):
    site = generate_flat_site(seed=1, case_count=400)
    is_relabelled = pl.int_range(pl.len()) % 3 == 0  # more than doubles the event rate
    cases = site.cases.with_columns(
        died=pl.when(is_relabelled).then(pl.lit("yes")).otherwise("died")
    )
    south = replace(site, cases=cases).write_files(tmp_path, "south")
    arguments = south.conf_directory / "sites" / "south.yml", south.data_root
    parent = run.latest_directory / "bundles" / "north" / "additive"
    periop.recalibrate(parent, *arguments, tmp_path / "local")
    before = periop.score(parent, *arguments, at_minute=15)["risk"]
    periop.validate(tmp_path / "local", *arguments, tmp_path / "validation")
    after = pl.read_parquet(tmp_path / "validation" / "landmark_predictions.parquet")
    after = after.filter(minute=15)
    assert after["outcome"].mean() / before.mean() > 1.5
    assert after["outcome"].mean() / after["risk"].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"evaluation": {"landmark_minutes": 30}}, "needs prediction_time=during_surgery"),
        ({"preprocessing": {"landmarks_per_case": 2}}, "needs prediction_time=during_surgery"),
        ({"prediction_time": "during_surgery", "features": {"filling": "paper"}}, "finished"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(overrides, message):
    with pytest.raises(PeriopError, match=message):
        load_parameters(**overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"evaluation.landmark_minutes": 3600}, "still under way at minute 3600"),
        ({"predictors.only": "age+asa", "models": "logistic"}, "needs intraoperative series"),
    ],
)
def test_impossible_studies_stop_before_training(overrides, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        SITE.write_files(tmp_path).run_in_process("full", OVERRIDES | overrides)
    assert not list(tmp_path.glob("out/06_*/*"))
