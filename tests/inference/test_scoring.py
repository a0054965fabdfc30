"""Tests of `score` and of the predictions and trajectories of `RiskCalculator`."""

import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import periop
from periop import PeriopError
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
    read_held_out_risks,
    select_case_frames,
    to_bundle_frames,
    to_site_frames,
)

SITE_DATA = make_site_with_text()
CASE_ID = SITE_DATA.cases.filter(pl.col("end") - pl.col("start") == 62)["case"][0]


@pytest.fixture(scope="module")
def moe_calculator(scoring_site):
    return periop.load_bundle(get_bundle_path(scoring_site, "prime_moe"))


def score_site(training_run, directory, site_data, mapping=TEXT_SITE_MAPPING, **options):
    run = site_data.write_files(directory, mapping=mapping)
    return periop.score(
        get_bundle_path(training_run, "prime_moe"), get_mapping_path(run), run.data_root, **options
    )


def test_package_and_cli_import_no_heavy_dependencies():
    code = (
        "import sys, periop, periop.cli.main;"
        "print({'torch', 'polars', 'pandas', 'streamlit', 'kedro'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert all(callable(getattr(periop, name)) for name in periop.__all__)


def test_scoring_ignores_outcome_and_split_columns(scoring_site, tmp_path):
    expected = read_held_out_risks(scoring_site, "prime_moe")
    for name, cases in {
        "absent": SITE_DATA.cases.drop("died", "part"),
        "nonsense": SITE_DATA.cases.with_columns(died=pl.lit("perhaps"), part=pl.lit("?")),
    }.items():
        scores = score_site(
            scoring_site, tmp_path / name, replace(SITE_DATA, cases=cases)
        ).set_index("case_id")
        assert scores["risk"].count() == len(cases)
        np.testing.assert_allclose(scores["risk"][expected.index], expected, atol=1e-6)


def test_predict_preserves_row_order_and_index(moe_calculator):
    cases, events = to_bundle_frames(SITE_DATA)
    shuffled = cases.sample(frac=1, random_state=0)
    scores = moe_calculator.predict(shuffled, events.sample(frac=1, random_state=0))
    assert scores.index.equals(shuffled.index)
    assert scores["case_id"].tolist() == shuffled["case_id"].tolist()
    np.testing.assert_allclose(
        scores["risk"].sort_index(), moe_calculator.predict(cases, events)["risk"], atol=1e-6
    )


def test_predict_preserves_order_without_case_ids(scoring_site):
    calculator = periop.load_bundle(get_bundle_path(scoring_site, "asa"))
    classes = np.random.default_rng(0).integers(1, 6, 25)
    risks = calculator.predict(pd.DataFrame({"ASA": classes}))["risk"]
    assert risks.rank(method="dense").tolist() == classes.tolist()


def test_tier_and_alert_use_manifest_thresholds(moe_calculator):
    scores, manifest = moe_calculator.predict(*to_bundle_frames(SITE_DATA)), moe_calculator.manifest
    assert (scores["alert"] == (scores["risk"] >= manifest.alert_threshold.threshold)).all()
    assert 0 < scores["alert"].mean() < 1
    assert ((scores["tier"] == "high") == (scores["risk"] >= 0.05)).all()


def test_each_case_gets_risk_and_warnings_or_reason(moe_calculator):
    case, events = select_case_frames(SITE_DATA, CASE_ID)
    case = case.assign(preop_albumin=4.0)
    changes = {
        "valid": {},
        "old": {"age": 119},
        "missing_lab": {"preop_albumin": np.nan},
        "impossible": {"asa": 9},
        "child": {"age": 4},
        "no_readings": {},
        "tachycardia": {},
    }
    cases = pd.concat(case.assign(case_id=name, **change) for name, change in changes.items())
    events = pd.concat(events.assign(case_id=name) for name in changes if name != "no_readings")
    events.loc[len(events) + 10**6] = ["tachycardia", 3.0, "hr", 240.0]
    scores = moe_calculator.predict(cases, events)
    scores = scores.set_index("case_id")
    assert scores["warnings"][scores["risk"].notna()].fillna("").to_dict() == {
        "valid": "",
        "old": "Outside the training range: age.",
        "missing_lab": "Missing: preop_albumin.",
        "tachycardia": "Outside the training range: hr.",
    }
    assert scores["reason"].dropna().str[:37].to_dict() == {
        "impossible": "ASA class is 9, which is impossible. ",
        "child": "Age under 18 or unknown",
        "no_readings": "The intraoperative record is required",
    }
    assert any(text.startswith("asa (1)") for text in scores.attrs["findings"])


def test_column_in_wrong_unit_raises(demo_run):
    calculator = periop.load_bundle(get_bundle_path(demo_run, "logistic"))
    with pytest.raises(PeriopError, match="wrong_unit:height"):
        calculator.predict(pd.DataFrame({"age": 60, "height": np.linspace(60, 75, 30)}))


def test_operation_in_progress_gets_only_interim_score(moe_calculator):
    case, events = select_case_frames(SITE_DATA, CASE_ID)
    partial_events = events[events["minute"] <= 30]
    row = moe_calculator.predict(case.drop(columns="duration_minutes"), partial_events).iloc[0]
    assert row[["risk", "tier", "alert"]].isna().all()
    assert "under way" in row["reason"]
    assert row["minute"] == pytest.approx(partial_events["minute"].max())
    final_scores = moe_calculator.predict(
        case.assign(duration_minutes=partial_events["minute"].max()), partial_events
    )
    assert row["score_if_ended_now"] == pytest.approx(final_scores["risk"].item(), abs=1e-6)


def test_trajectory_points_ignore_later_readings(moe_calculator):
    case, events = select_case_frames(SITE_DATA, CASE_ID)
    points = moe_calculator.trajectory(case, events).set_index("minute")["score_if_ended_now"]
    assert points.index.tolist() == [*range(5, 61, 5), 62]
    assert points.nunique() > 5
    for minute, value in points.items():
        final_scores = moe_calculator.predict(
            case.assign(duration_minutes=minute), events[events["minute"] <= minute]
        )
        assert value == pytest.approx(final_scores["risk"].item(), abs=1e-6)
    interim_score = moe_calculator.predict(case, events, at_minute=25)["score_if_ended_now"].item()
    assert interim_score == pytest.approx(points[25], abs=1e-6)


def test_as_of_separates_finished_in_progress_and_future_cases(scoring_site, tmp_path):
    path = tmp_path / "points.parquet"
    scores = score_site(scoring_site, tmp_path, SITE_DATA, as_of="1040", trajectory=path)
    cases = SITE_DATA.cases.to_pandas()
    assert (scores["risk"].notna() == (cases["end"] <= 1040)).all()
    assert ((scores["minute"] == 40) == ((cases["start"] < 1040) & (cases["end"] > 1040))).all()
    assert (scores["reason"].eq("Surgery had not started by then") == (cases["start"] > 1040)).all()
    last_points = pd.read_parquet(path).groupby("case_id")["score_if_ended_now"].last()
    expected = scores.set_index("case_id")[["risk", "score_if_ended_now"]].max(axis=1).dropna()
    np.testing.assert_allclose(last_points, expected.sort_index(), atol=1e-6)


def test_readings_outside_operation_are_counted(moe_calculator):
    case, events = select_case_frames(SITE_DATA, CASE_ID)
    in_seconds = events.assign(minute=60 * events["minute"])
    late_count = (in_seconds["minute"] > 62).sum()
    for table in (
        in_seconds,
        in_seconds.astype(str),
    ):  # numeric and string columns are parsed separately
        findings = moe_calculator.predict(case, table).attrs["findings"]
        assert any(text.startswith(f"events ({late_count}): Rows from before") for text in findings)


def test_wide_and_long_events_give_same_risk(moe_calculator):
    case, events = select_case_frames(SITE_DATA, CASE_ID)
    events = events.drop_duplicates(["minute", "variable"])
    wide = events.pivot_table("value", "minute", "variable").reset_index()
    risks = [moe_calculator.predict(case, table)["risk"].item() for table in (events, wide)]
    assert risks[0] == pytest.approx(risks[1], abs=1e-7)


def test_formula_case_id_is_escaped_in_csv(scoring_site, tmp_path):
    renamed = pl.col("case").replace(CASE_ID, "=1+1")
    site_data = replace(
        SITE_DATA,
        cases=SITE_DATA.cases.with_columns(renamed),
        chart=SITE_DATA.chart.with_columns(renamed),
    )
    output_paths = {"out": tmp_path / "scores.csv", "trajectory": tmp_path / "points.csv"}
    score_site(scoring_site, tmp_path, site_data, at_minute=5, **output_paths)
    for path in output_paths.values():
        ids = {row[0] for row in csv.reader(path.read_text("utf-8-sig").splitlines())}
        assert "'=1+1" in ids
        assert "=1+1" not in ids


def test_score_does_not_overwrite_input_file(scoring_site, tmp_path):
    with pytest.raises(PeriopError, match="is an input"):
        score_site(scoring_site, tmp_path, SITE_DATA, out=tmp_path / "raw" / "north" / "cases.csv")


def test_outputs_are_compared_after_expanding_home_directory(scoring_site, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(PeriopError, match="is also the other output"):
        score_site(
            scoring_site,
            tmp_path,
            SITE_DATA,
            out="~/scores.csv",
            trajectory=tmp_path / "scores.csv",
        )
    assert not (tmp_path / "scores.csv").exists()


def test_incompatible_variable_definition_raises(scoring_site, tmp_path):
    mapping = TEXT_SITE_MAPPING + "variables: {age: {unit: months}}"
    with pytest.raises(PeriopError, match="'age' with another unit"):
        score_site(scoring_site, tmp_path, SITE_DATA, mapping)


@pytest.mark.parametrize(
    ("build_arguments", "message"),
    [
        (
            lambda cases, _: {"cases": cases.rename(columns="x{}".format)},
            "none of the model's inputs",
        ),
        (lambda cases, _: {"cases": cases.to_dict()}, "'case_id' is a dictionary"),
        (lambda _, events: {"tables": {"event": events}}, "Did you mean 'events'"),
        (lambda _, events: {"tables": events.drop(columns="minute")}, "no column 'minute'"),
        (lambda _, events: {"tables": events.drop(columns="case_id")}, "several operations"),
        (
            lambda cases, events: {"cases": cases[:1].drop(columns="case_id"), "tables": events},
            "several operations",
        ),
        (lambda cases, _: {"cases": cases[:0]}, "no rows"),
        (lambda _, events: {"tables": events, "at_minute": -5}, "0 or more"),
        (lambda _, events: {"tables": events, "as_of": 5}, "site mapping"),
    ],
)
def test_invalid_predict_arguments_raise(moe_calculator, build_arguments, message):
    cases, events = to_bundle_frames(SITE_DATA)
    arguments = {"cases": cases} | build_arguments(cases, events)
    with pytest.raises(PeriopError, match=message):
        moe_calculator.predict(**arguments)


def test_multiple_site_tables_require_names(scoring_site):
    cases, tables = to_site_frames(SITE_DATA)
    bundle = get_bundle_path(scoring_site, "logistic")
    calculator = periop.load_bundle(bundle, get_mapping_path(scoring_site))
    with pytest.raises(PeriopError, match="by name: chart, labs"):
        calculator.predict(cases, tables["chart"])
