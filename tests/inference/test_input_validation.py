"""Tests that invalid input is refused, and that valid input gives the correct risk."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import periop
from periop.cli.main import app
from periop.deployment.site_dataset import SiteDataset
from periop.inference.refusal_summary import count_refusals
from tests.bundle.format_1_fixtures import FORMAT_1_DIRECTORY, MODEL_FIXTURE_DIRECTORY
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
    to_site_frames,
)

VALID_CASE = {
    "case_id": "A17",
    "age": 64,
    "sex": "male",
    "asa": 4,
    "diagnosis_text": "colon cancer",
}
VALID_CASE |= {"duration_minutes": 60, "preop_albumin": 3.5}


def make_record(case_id="A17", duration_minutes=60):
    heart_rates = [(minute, "hr", 80 + minute % 7) for minute in range(0, duration_minutes + 1, 2)]
    rows = [*heart_rates, (10, "eph", 6), (30, "eph", 4), (20, "nepi", 0.1)]
    return pd.DataFrame(rows, columns=["minute", "variable", "value"]).assign(case_id=case_id)


def update_variable_rows(record, variable_name, **values):
    record = record.astype(object)
    record.loc[record["variable"] == variable_name, list(values)] = list(values.values())
    return record


@pytest.fixture(scope="module", params=["format 2", "format 1"])
def calculator(request, scoring_site):
    is_current = request.param == "format 2"
    return periop.load_bundle(
        get_bundle_path(scoring_site, "logistic")
        if is_current
        else FORMAT_1_DIRECTORY / "bundle.zip"
    )


def predict_case(calculator, overrides=None, record=None, column_renames=None):
    cases = pd.DataFrame([VALID_CASE | (overrides or {})]).rename(columns=column_renames or {})
    return calculator.predict(cases, make_record() if record is None else record).iloc[0]


@pytest.mark.parametrize(
    ("changes", "renames"),
    [
        ({"asa": "IV"}, {}),
        ({"asa": "ASA iv"}, {}),
        ({"asa": "4E"}, {}),
        ({"sex": "M"}, {}),
        ({"age": "64 years"}, {}),
        ({"preop_albumin": "35 g/L"}, {}),
        ({"preop_albumin": "3,5"}, {}),
        ({"duration_minutes": "1 h"}, {}),
        ({}, {"asa": "ASA class", "preop_albumin": "Albumin before surgery", "sex": "Gender"}),
        ({"preop_albumin": 35}, {"preop_albumin": "Albumin (g/L)"}),
        ({"ward": "7 West", "preop_sodium": "x"}, {}),
    ],
)
def test_alternative_spellings_give_same_risk(calculator, changes, renames):
    expected = predict_case(calculator)["risk"]
    actual = predict_case(calculator, changes, column_renames=renames)["risk"]
    assert actual == pytest.approx(expected)


def test_event_labels_and_units_give_same_risk(calculator):
    record, expected = make_record(), predict_case(calculator)["risk"]
    labelled = record.replace({"variable": {"hr": "Heart rate", "eph": "EPHEDRINE"}})
    with_units = update_variable_rows(record, "nepi", value="6 ug/kg/h")
    wide = labelled.pivot_table("value", ["case_id", "minute"], "variable").reset_index()
    for table in (labelled, with_units, wide):
        assert predict_case(calculator, record=table)["risk"] == pytest.approx(expected)
    assert predict_case(calculator, record=record.query("variable != 'eph'"))["risk"] != expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"asa": 44}, "ASA class is 44, which is impossible. Accepted: 1, 2, 3, 4, 5$"),
        ({"asa": 2.5}, "ASA class is '2.5', which is not understood"),
        ({"asa": ">2"}, "ASA class is '>2', which is not understood"),
        ({"asa": 6}, "ASA class is '6', which too few training cases had"),
        ({"asa": None}, "Required inputs are unknown: ASA class$"),
        ({"age": 800}, "Age is 800 years, which is impossible. Accepted: .* 0 to 120 years$"),
        ({"sex": "mael"}, "Sex is 'mael', which is not understood. Accepted: female, male$"),
        ({"preop_albumin": 35}, "Albumin before surgery is 35 g/dL, which is impossible"),
        ({"preop_albumin": "3.5 mmHg"}, "Albumin before surgery is '3.5 mmHg'"),
        ({"preop_albumin": "3,500"}, "Albumin before surgery is '3,500'"),
        ({"duration_minutes": -20}, "Duration of surgery is -20 min, which is impossible"),
        ({"duration_minutes": 0}, "Duration of surgery is 0 min"),
        ({"duration_minutes": "2:00"}, "Duration of surgery is '2:00'"),
        ({"duration_minutes": 1}, "The record runs to minute 60, about 60 times the duration"),
        ({"duration_minutes": 240}, "The intraoperative record covers 27% of the 240 minutes"),
        ({"case_id": None}, r"The case id is \(blank\)"),
    ],
)
def test_invalid_value_is_refused(calculator, changes, expected):
    row = predict_case(calculator, changes)
    assert row[["risk", "tier", "alert", "score_if_ended_now"]].isna().all()
    assert re.match(expected, row["reason"])


@pytest.mark.parametrize("name", ["albumen", "preop_albumn", "Albumin (furlongs)", "serum albumin"])
def test_misspelt_column_refuses_only_rows_with_values(calculator, name):
    renames = {"preop_albumin": name}
    reason = predict_case(calculator, column_renames=renames)["reason"]
    assert f"'{name}'" in reason
    assert "Albumin before surgery" in reason
    assert predict_case(calculator, {"preop_albumin": None}, column_renames=renames)["risk"] > 0


VALID_RECORD = make_record()
INVALID_RECORDS_BY_REASON = {
    "covers 25% of the 60 minutes": VALID_RECORD.query("minute <= 10"),
    "Ephedrine seems to be a running total": pd.concat(
        [
            VALID_RECORD.query("variable != 'eph'"),
            VALID_RECORD[:6].assign(variable="eph", value=range(3, 9)),
        ]
    ),
    "no readings of Heart rate|More inputs are blank": update_variable_rows(
        VALID_RECORD, "hr", variable="nepi", value=0.1
    ),
    "Ephedrine is mostly about 0.006": update_variable_rows(VALID_RECORD, "eph", value=0.006),
    "covers 8% of the 60 minutes": VALID_RECORD[:1],
    "record is required": VALID_RECORD[:0],
    "about 60 times the duration": VALID_RECORD.assign(minute=60 * VALID_RECORD["minute"]),
    "'ephh', which is not one of .* Ephedrine": update_variable_rows(
        VALID_RECORD, "eph", variable="ephh"
    ),
    "Ephedrine is 'six'": update_variable_rows(VALID_RECORD, "eph", value="six"),
    "Ephedrine is 6000 mg, which is impossible": update_variable_rows(
        VALID_RECORD, "eph", value=6000
    ),
    "Ephedrine has an entry whose time": update_variable_rows(VALID_RECORD, "eph", minute="10:30"),
    "Heart rate is 0 /min.* 31 of its 31": update_variable_rows(VALID_RECORD, "hr", value=0),
    "Norepinephrine infusion is mostly about 8,": update_variable_rows(
        VALID_RECORD, "nepi", value=8
    ),
    "needs the patient's weight": update_variable_rows(VALID_RECORD, "nepi", value="8 ug/min"),
    "'6 drops', whose unit": VALID_RECORD.assign(
        unit=np.where(VALID_RECORD["value"] == 6, "drops", None)
    ),
    "have the id 'A71'": update_variable_rows(VALID_RECORD, "eph", case_id="A71"),
    "have the id 'a17'": update_variable_rows(VALID_RECORD, "eph", case_id="a17"),
    r"have the id \(blank\)": update_variable_rows(VALID_RECORD, "eph", case_id=None),
    "'prbc', which is not": VALID_RECORD.pivot_table("value", "minute", "variable")
    .rename(columns={"eph": "prbc"})
    .reset_index(),
}


@pytest.mark.parametrize("expected", INVALID_RECORDS_BY_REASON)
def test_invalid_record_is_refused(calculator, expected):
    row = predict_case(calculator, record=INVALID_RECORDS_BY_REASON[expected])
    assert pd.isna(row["risk"])
    assert re.search(expected, row["reason"])


@pytest.mark.parametrize("artefact", [0, 900, "lead off"])
def test_isolated_artefact_is_skipped_and_counted(calculator, artefact):
    record = VALID_RECORD.astype(object)
    record.loc[7, "value"] = artefact
    row = predict_case(calculator, record=record)
    assert row["risk"] == predict_case(calculator, record=VALID_RECORD.drop(7))["risk"]
    assert row["warnings"] == "Unusable readings skipped: hr (1)."


def test_suspect_dose_with_explicit_unit_is_scored(calculator):
    record = update_variable_rows(VALID_RECORD, "eph", value="0.006 mg")
    assert predict_case(calculator, record=record)["risk"] > 0


def test_errors_after_prediction_time_are_ignored(calculator):
    late_rows = pd.DataFrame(
        {"case_id": "A17", "minute": 70, "variable": ["eph", "x"], "value": "?"}
    )
    pd.testing.assert_series_equal(
        predict_case(calculator, record=pd.concat([VALID_RECORD, late_rows])),
        predict_case(calculator),
    )
    invalid_record = update_variable_rows(VALID_RECORD, "nepi", value="?")
    interim_scores = calculator.predict(pd.DataFrame([VALID_CASE]), invalid_record, at_minute=15)
    assert interim_scores["score_if_ended_now"].notna().all()


def test_duplicate_dose_is_summed_and_duplicate_record_is_refused(calculator):
    with_duplicate = pd.concat([VALID_RECORD, VALID_RECORD.query("value == 6")])
    row = predict_case(calculator, record=with_duplicate)
    with_double_dose = VALID_RECORD.replace({"value": {6: 12}})
    assert row["risk"] == predict_case(calculator, record=with_double_dose)["risk"]
    assert "Repeated doses added: eph." in row["warnings"]
    record = pd.concat([VALID_RECORD, VALID_RECORD.query("value == 6").assign(minute=50)])
    reason = predict_case(calculator, record=pd.concat([record] * 2))["reason"]
    assert "3 exact copies among its 6 doses" in reason


def test_invalid_rows_do_not_affect_valid_rows(calculator, tmp_path):
    invalid_overrides = [{"age": "old"}] * 25 + [{"case_id": None}, {"duration_minutes": "2:00"}]
    invalid_overrides += [{"case_id": "twin", "age": 50}, {"case_id": "twin", "age": 51}]
    rows = [
        VALID_CASE | {"case_id": f"bad{index}"} | overrides
        for index, overrides in enumerate(invalid_overrides)
    ]
    rows += [VALID_CASE | {"case_id": "comma", "preop_albumin": "3,5"}, VALID_CASE, VALID_CASE]
    rows += [
        VALID_CASE | {"case_id": f"point{index}", "preop_albumin": "3.500"} for index in range(8)
    ]
    cases = pd.DataFrame(rows)
    record = pd.concat(map(make_record, cases["case_id"].dropna().unique()))
    cases.to_csv(tmp_path / "cases.csv", index=False)
    expected = [np.nan] * len(invalid_overrides) + [predict_case(calculator)["risk"]] * 11
    for table in (cases, tmp_path / "cases.csv"):
        scores = calculator.predict(table, record)
        np.testing.assert_allclose(scores["risk"], expected, atol=1e-6)
        assert scores["case_id"].fillna("").tolist() == cases["case_id"].fillna("").tolist()
        assert (scores["risk"].isna() == scores["reason"].notna()).all()


def test_empty_input_row_gets_output_row(calculator):
    cases = pd.DataFrame([{}, VALID_CASE, {}], index=["x", "y", "x"])
    scores = calculator.predict(cases, VALID_RECORD)
    assert scores.index.tolist() == ["x", "y", "x"]
    assert scores["reason"].notna().tolist() == [True, False, True]
    assert scores["risk"].iloc[1] == predict_case(calculator)["risk"]


def test_events_of_other_cases_are_ignored(calculator):
    record = pd.concat([make_record(f"A{number}") for number in range(10, 20)])
    assert predict_case(calculator, record=record)["risk"] == predict_case(calculator)["risk"]


def test_format_1_bundle_refuses_record_missing_most_series():
    calculator = periop.load_bundle(MODEL_FIXTURE_DIRECTORY / "logistic.zip")
    assert "More inputs are blank" in predict_case(calculator)["reason"]


def test_missing_or_wrong_unit_monitor_signal_is_refused(demo_run):
    calculator = periop.load_bundle(get_bundle_path(demo_run, "logistic"), "inspire")
    names = ("operations", "vitals", "labs", "ward_vitals", "diagnosis", "parameters")
    tables = {name: pd.read_csv(next(demo_run.data_root.glob(f"*/{name}.*"))) for name in names}
    cases, vitals = tables.pop("operations")[:15], tables["vitals"]
    is_scored = calculator.predict(cases, tables)["risk"].notna()
    assert is_scored.sum() > 5
    is_etco2 = vitals["item_name"] == "etco2"
    for invalid_vitals, expected in (
        (vitals[~is_etco2], "no readings of End-tidal CO2|More inputs are blank"),
        (vitals.assign(value=vitals["value"] / np.where(is_etco2, 7.5, 1)), "End-tidal.* kPa"),
    ):
        reasons = calculator.predict(cases, tables | {"vitals": invalid_vitals})["reason"]
        assert reasons[is_scored].str.contains(expected).all()


def test_cli_api_and_validation_refuse_same_cases(scoring_site, tmp_path):
    site_data, row_index = make_site_with_text(), pl.int_range(pl.len())
    first_ids = site_data.cases["case"][:12].to_list()
    site_data = replace(
        site_data,
        cases=site_data.cases.with_columns(
            sex=pl.when(row_index < 6).then(pl.lit("Zebedee")).otherwise("sex")
        ),
        chart=site_data.chart.remove(pl.col("case").is_in(first_ids[6:]), pl.col("time") > 1002),
        labs=site_data.labs.with_columns(
            value=pl.when(row_index % 50 == 20).then(40).otherwise("value")
        ),
    )
    run = site_data.write_files(tmp_path, mapping=TEXT_SITE_MAPPING)
    bundle = get_bundle_path(scoring_site, "logistic")
    options = ["--site", get_mapping_path(run), "--data-root", run.data_root]
    options += ["--out", tmp_path / "scores.csv"]
    output = CliRunner().invoke(app, ["score", *map(str, [bundle, *options])]).output
    cli_scores = pd.read_csv(tmp_path / "scores.csv")
    scores = periop.load_bundle(bundle, get_mapping_path(run)).predict(*to_site_frames(site_data))
    assert cli_scores["reason"].fillna("").tolist() == scores["reason"].fillna("").tolist()
    assert scores["reason"][:12].notna().all()
    assert scores["reason"].str.contains("Albumin before surgery is 40").any()
    assert "No risk for 6: Sex is not understood" in output

    dataset = SiteDataset.from_files(bundle, get_mapping_path(run), run.data_root)
    counts = count_refusals(dataset.bundle.manifest, dataset.cohort, dataset.features)
    assert counts == scores.attrs["reason_counts"]
    cautions = periop.validate(bundle, get_mapping_path(run), run.data_root).attrs["cautions"]
    assert f"would refuse {scores['reason'].count()} cases of the 300" in cautions[-1]


def test_unparsable_time_refuses_only_its_case(scoring_site):
    cases, tables = to_site_frames(make_site_with_text())
    calculator = periop.load_bundle(
        get_bundle_path(scoring_site, "logistic"), get_mapping_path(scoring_site)
    )
    expected = calculator.predict(cases, tables)["risk"]
    cases = cases.astype({"end": object})
    cases.loc[3, "end"] = "soon"
    scores = calculator.predict(cases, tables)
    assert scores["reason"][3].startswith("The end of surgery is 'soon', which is not understood")
    np.testing.assert_allclose(scores["risk"].drop(3), expected.drop(3), atol=1e-6)


def test_external_site_inherits_unspecified_eligibility_rules(demo_run, tmp_path):
    (tmp_path / "other.yml").write_text("extends: inspire\neligibility: null\n")
    scores = periop.score(
        get_bundle_path(demo_run, "logistic"), tmp_path / "other.yml", demo_run.data_root
    )
    assert scores.attrs["reason_counts"]["Shorter than 15 minutes"] > 0


def test_unsupplied_doses_are_refused(scoring_site, tmp_path):
    cases, tables = to_site_frames(make_site_with_text())
    drug_table_yaml = (
        "  drugs: {file: drugs, case_id: case, time: time, item: item, value: value, same_names: "
    )
    for index, (mapping, expected) in enumerate(
        {
            TEXT_SITE_MAPPING.replace("nepi, eph]", "nepi]")
            + drug_table_yaml
            + "eph}": "Ephedrine",
            TEXT_SITE_MAPPING.replace(", nepi, eph]", "]"): "Norepinephrine infusion, Ephedrine",
        }.items()
    ):
        (site := tmp_path / f"site{index}.yml").write_text(mapping)
        scores = periop.load_bundle(get_bundle_path(scoring_site, "logistic"), site).predict(
            cases, tables
        )
        assert scores["reason"].str.contains(f"do not supply {expected}, which").all()


def test_acknowledged_absent_table_means_no_doses(scoring_site, tmp_path):
    cases, tables = to_site_frames(make_site_with_text())
    (site := tmp_path / "site.yml").write_text(
        TEXT_SITE_MAPPING.replace("nepi, eph]", "nepi]")
        + "  drugs: {file: drugs, case_id: case, time: time, items: {eph: eph}}\n"
        + "acknowledge: absent_table:drugs\n"
    )
    calculator = periop.load_bundle(get_bundle_path(scoring_site, "logistic"), site)
    assert calculator.predict(cases, tables)["risk"].notna().mean() > 0.9


def test_unit_list_used_in_training_is_required(scoring_site, tmp_path):
    bundle = periop.load_bundle(get_bundle_path(scoring_site, "logistic")).bundle
    site = bundle.manifest.site.model_copy(update={"listed_units": ("preop_albumin",)})
    manifest = bundle.manifest.model_copy(update={"site": site})
    replace(bundle, manifest=manifest).save(tmp_path / "bundle")
    unit_list_yaml = "same_names: preop_albumin, unit_list: {file: units, item: item, unit: unit}"
    (tmp_path / "north.yml").write_text(
        TEXT_SITE_MAPPING.replace("same_names: preop_albumin", unit_list_yaml)
    )
    calculator = periop.load_bundle(tmp_path / "bundle", tmp_path / "north.yml")
    cases, tables = to_site_frames(make_site_with_text())
    with pytest.raises(periop.PeriopError, match=r"'units' is absent.* preop_albumin"):
        calculator.predict(cases, tables)
    units = pd.DataFrame({"item": ["albumin"], "unit": "g/dL"})
    assert calculator.predict(cases, tables | {"units": units})["risk"].notna().all()


def test_only_latest_lab_result_is_validated(scoring_site):
    cases, tables = to_site_frames(make_site_with_text())
    calculator = periop.load_bundle(
        get_bundle_path(scoring_site, "logistic"), get_mapping_path(scoring_site)
    )
    labs = pd.DataFrame(
        {"patient": cases["patient"][0], "time": [100, 900, 2000], "item": "albumin"}
    )

    def predict_with_labs(*values):
        return calculator.predict(cases[:1], tables | {"labs": labs.assign(value=values)}).iloc[0]

    assert predict_with_labs("clotted", 3.1, 99)["risk"] == predict_with_labs(4, 3.1, 4)["risk"]
    assert "Albumin before surgery is 'clotted'" in predict_with_labs(3.1, "clotted", 4)["reason"]


def test_study_report_states_refusal_count(demo_run):
    scores = periop.score(demo_run.latest_directory / "bundle", "inspire", demo_run.data_root)
    cases = pl.read_parquet(next(demo_run.output_dir.glob("03_*/cohort/*/cohort/cases.parquet")))
    study_ids = cases.filter(pl.col("exclusion").is_null()).drop_nulls("outcome")["case_id"]
    refusal_count = scores.set_index("case_id")["reason"][study_ids.to_list()].count()
    assert refusal_count > 0
    expected = f"would refuse {refusal_count} cases of the {len(study_ids):,}"
    assert expected in (demo_run.latest_directory / "report.html").read_text("utf-8")


def test_trajectory_point_count_is_bounded(calculator):
    cases = pd.DataFrame([VALID_CASE | {"duration_minutes": "2400 min"}])
    points = calculator.trajectory(cases, make_record(duration_minutes=2400))
    assert points["minute"].tolist() == list(range(20, 2401, 20))
