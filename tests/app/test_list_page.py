"""The page for a list of cases, without a browser."""

from io import BytesIO

import pandas as pd
import pytest

import periop
from tests.app.app_driver import (
    get_displayed_risks,
    get_page_html,
    get_page_text,
    get_table_rows,
    rerun_list,
    upload_list,
)
from tests.inference.scoring_fixtures import (
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
    to_bundle_frames,
)

CASES, EVENTS = to_bundle_frames(make_site_with_text())


@pytest.fixture
def bundle_path(scoring_site):
    return get_bundle_path(scoring_site, "logistic")


def test_pages_hold_every_row_in_order_of_risk(bundle_path):
    expected = periop.load_bundle(bundle_path).predict(CASES, EVENTS)
    expected = expected.sort_values("risk", ascending=False, kind="stable")
    page = upload_list(bundle_path, {"records.csv": EVENTS, "list.csv": CASES})
    assert "Showing 1 to 100 of 300." in get_page_text(page)
    rows = get_table_rows(page, "scores")
    (pagination,) = page.get("pagination")
    for page_number in (2, 3):
        page.session_state[pagination.key] = page_number
        rows += get_table_rows(rerun_list(page), "scores")
    assert [row[1] for row in rows] == expected["case_id"].tolist()
    row_classes = expected["alert"].map({True: "alerted", False: ""}).fillna("unscored")
    assert [row[0] for row in rows] == row_classes.tolist()

    page.segmented_control[-1].set_value("Alerts")
    assert f"of {expected['alert'].sum()}." in get_page_text(rerun_list(page))
    page.selectbox[-1].set_value(expected.index[1])
    assert get_displayed_risks(rerun_list(page)) == pytest.approx([expected["risk"].iloc[1]])
    assert "Replay the operation" in get_page_text(page)


def test_invalid_rows_stop_no_other_and_none_is_lost(bundle_path):
    cases = CASES.iloc[[0, 1, 2, 3, 4, 4, 5, 5]].reset_index(drop=True).astype(object)
    cases.loc[0, ["sex", "asa"]] = "M", "III"
    cases.loc[1, "case_id"], cases.loc[2, "duration_minutes"] = None, "2:00"
    cases.loc[3, "sex"], cases.loc[7, "age"] = "<b>mael</b>", 99
    events = EVENTS[EVENTS["case_id"].isin(cases["case_id"])]
    page = upload_list(bundle_path, {"list.csv": cases, "records.csv": events})
    rows = sorted(get_table_rows(page, "scores"), key=lambda row: row[2])
    assert [row[3] != "Not scored" for row in rows] == [1, 0, 0, 0, 1, 1, 0, 0]
    assert "'<b>mael</b>', which is not understood. Accepted: female, male." in rows[3][-1]
    text = get_page_text(page)
    assert "3 of 8 rows have a risk" in text
    assert "Rows that repeat the id of an earlier row: 2." in text
    assert not any(phrase in text for phrase in ("None", "mapping", "under codes", "dropped"))
    assert "<b>" not in get_page_html(page)


def test_misread_column_gives_each_row_a_reason(bundle_path):
    page = upload_list(bundle_path, {"list.csv": CASES[:30].assign(age="old")})
    reasons = [row[-1] for row in get_table_rows(page, "scores")]
    assert len(reasons) == 30
    assert all(reason.startswith("Age is 'old'") for reason in reasons)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"Monday.csv": b"ward,bed\nA,1\n"}, "Monday.csv has none of the model's inputs"),
        ({"Monday.csv": b"case_id,age\n"}, "The table 'Monday.csv' has no rows."),
        ({"Monday.csv": b"case_id,age\nM\xfcller,70\n"}, "Save the file as 'CSV UTF-8'.<"),
        ({"Monday.xlsx": b"PK\x03\x04"}, "Monday.xlsx cannot be read"),
        ({"Monday.parquet": b"PAR1"}, "Monday.parquet cannot be read"),
        ({"Monday.csv.gz": b"\x1f\x8b\x08\x00"}, "Monday.csv.gz cannot be read"),
        ({"Monday.csv": b"case_id,age\nA,70\nB,70,5\n"}, "Monday.csv, line 3 cannot be read"),
        ({"a.csv": CASES[:1], "b.csv": CASES[1:2]}, "You gave a.csv, b.csv."),
    ],
)
def test_file_error_names_file_and_no_mapping(bundle_path, files, message):
    text = get_page_text(upload_list(bundle_path, files))
    assert message in text
    assert "mapping" not in text


def test_site_export_scores_as_command_does(scoring_site, bundle_path, monkeypatch):
    from periop.app.uploads import find_site_mapping

    find_site_mapping.cache_clear()
    monkeypatch.chdir(scoring_site.conf_directory.parent)
    paths = (scoring_site.data_root / scoring_site.site).iterdir()
    page = upload_list(bundle_path, {path.name: path.read_bytes() for path in paths})
    find_site_mapping.cache_clear()
    expected = periop.score(bundle_path, get_mapping_path(scoring_site), scoring_site.data_root)
    expected_ids = expected.nlargest(100, "risk")["case_id"].tolist()
    assert [row[1] for row in get_table_rows(page, "scores")] == expected_ids


def test_templates_score_as_example_and_key_has_every_column(demo_run):
    from periop.app import templates
    from periop.app.uploads import to_csv_bytes
    from periop.deployment.example_case import build_example_case

    calculator = periop.load_bundle(get_bundle_path(demo_run, "logistic"))
    example = build_example_case(calculator)
    cases, records, key = (
        pd.read_csv(BytesIO(to_csv_bytes(build_table(calculator))))
        for build_table in (
            templates.build_case_template,
            templates.build_record_template,
            templates.build_template_key,
        )
    )
    scores = calculator.predict(cases, records)
    expected = calculator.predict(pd.DataFrame([example.values]), example.record)
    assert scores["risk"].tolist() == pytest.approx(expected["risk"].tolist())
    assert scores.attrs["findings"] == []
    descriptions = key.set_index("Name in files")["What to write"]
    assert {*cases.columns, *records["variable"]} <= set(descriptions.index)
    assert descriptions["ASA class"].startswith("1 (I: healthy); 2 (II: mild systemic disease)")
    assert "For µmol/L" in descriptions["Creatinine before surgery (mg/dL)"]


def test_download_keeps_formula_as_text():
    from periop.app.uploads import to_csv_bytes

    assert to_csv_bytes(pd.DataFrame({"=A1": ["=1+1"]})) == b"'=A1\n'=1+1\n"
