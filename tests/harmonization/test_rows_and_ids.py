"""Row parsing with line numbers in errors, duplicate detection, and id matching."""

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import periop
from periop.core.errors import PeriopError
from periop.sources import delimited
from tests.harmonization.two_case_site import (
    CASES_CSV,
    SITE_MAPPING,
    format_events_section,
    load_cohort_with_labs,
    load_two_case_cohort,
)
from tests.site_files import (
    get_column_by_case,
    get_findings,
    load_site_cohort,
    write_and_load_site,
    write_site,
)

SINGLE_TABLE_MAPPING = (
    "cases: {file: cases, case_id: id, columns: {age: age}%s}\noutcome: {died_in_hospital: died}"
)
MAPPING_WITHOUT_CASE_ID = (
    "cases: {file: cases, columns: {age: age, asa: asa}}\noutcome: {died_in_hospital: died}"
)


def format_csv_bytes(notes, delimiter=",", row_count=40):
    rows = [["id", "note", "age", "died"]]
    rows += [
        [f"c{index}", notes.get(index, "ok"), str(40 + index), str(int(index % 4 == 0))]
        for index in range(row_count)
    ]
    return "".join(delimiter.join(row) + "\n" for row in rows).encode()


@pytest.mark.parametrize("block_bytes", [200, 2**20])
@pytest.mark.parametrize(
    ("separator", "notes"),
    [
        (",", {3: 'wound 2" long', 30: 'drain 5"'}),
        (",", {3: '"two lines,\nwith a comma"', 30: '"a ""quoted"" word"'}),
        ("\t", {20: '"stable', 24: 'drain 5"'}),
        ("\t", {37: '"never closed'}),
        ("|", {3: '"stable', 5: 'size 5" mesh'}),
    ],
)
def test_stray_quotes_drop_no_rows(tmp_path, monkeypatch, separator, notes, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    cohort = write_and_load_site(
        tmp_path, SINGLE_TABLE_MAPPING % "", cases=format_csv_bytes(notes, separator)
    )
    assert get_column_by_case(cohort, "age") == {f"c{index}": 40 + index for index in range(40)}


@pytest.mark.parametrize("notes", [{3: '"stable', 30: 'drain 5"'}, {3: '"never closed'}])
def test_quote_spanning_rows_raises_unless_quoting_is_disabled(tmp_path, notes):
    with pytest.raises(PeriopError, match=r"cases\.csv, line 5\b.*quoted: false"):
        write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % "", cases=format_csv_bytes(notes))
    assert len(write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % ", quoted: false").cases) == 40


@pytest.mark.parametrize(
    ("note", "message"),
    [("a,b", "line 9 .*more fields"), ("broken\nline", "line 9 .*fewer fields")],
)
def test_wrong_field_count_raises_with_line_number(tmp_path, note, message):
    with pytest.raises(PeriopError, match=message):
        write_and_load_site(
            tmp_path,
            SINGLE_TABLE_MAPPING % "",
            cases=format_csv_bytes({2: '"two\nlines"', 6: note}),
        )


def test_evaluate_reads_all_rows_with_stray_quotes(tmp_path):
    notes = {2: '2" gauze', 5: 'tube 7"'}
    rows = [f"{index % 2},{0.1 * index + 0.05},{notes.get(index, '')}" for index in range(8)]
    (tmp_path / "risks.csv").write_text("\n".join(["outcome,risk,note", *rows]))
    metrics = periop.evaluate(tmp_path / "risks.csv", resamples=20)
    assert metrics.query("metric == 'auroc'")["value"].item() == pytest.approx(10 / 16)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "cp949"])
def test_non_utf8_file_requires_encoding(tmp_path, encoding):
    content = (
        format_csv_bytes({1: "수술" if encoding == "cp949" else "café"}).decode().encode(encoding)
    )
    with pytest.raises(PeriopError, match="`encoding`"):
        write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % "", cases=content)
    for mapping in (
        SINGLE_TABLE_MAPPING % f", encoding: {encoding}",
        SINGLE_TABLE_MAPPING % "" + f"\nencoding: {encoding}",
    ):
        assert len(write_and_load_site(tmp_path, mapping).cases) == 40


def test_multiline_header_below_title_is_parsed(tmp_path):
    cases = b'Export\n\nid,"Age\r\n(years)",died\nx,61,0\ny,83,1\n'
    cohort = write_and_load_site(
        tmp_path, (SINGLE_TABLE_MAPPING % "").replace("age: age", "age: Age (years)"), cases=cases
    )
    assert get_column_by_case(cohort, "age") == {"x": 61, "y": 83}


def test_merged_cell_fills_its_rows(tmp_path):
    mapping = f"{SITE_MAPPING}events:\n{format_events_section('preop_hb: Hb')}"
    site = write_site(tmp_path, mapping, cases=CASES_CSV)
    with xlsxwriter.Workbook(tmp_path / "here/labs.xlsx") as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_row("B2", ["pt", "time", "item", "value"])
        worksheet.merge_range("B3:B5", "p1")
        for row, value in enumerate([13, 11, 9], 3):
            worksheet.write_row(f"C{row}", [f"2021-04-0{row} 07:00", "Hb", value])
    assert get_column_by_case(load_site_cohort(site, tmp_path), "preop_hb")["a"] == 9


def test_blank_continuation_ids_are_an_error(tmp_path):
    rows = ["p1,2021-04-01 07:00,Hb,13", *[",2021-04-05 07:00,Hb,9"] * 6]
    cohort = load_cohort_with_labs(tmp_path, "preop_hb: Hb", rows)
    assert get_findings(cohort)["rows_without_id:labs"] == ("error", 6)


def test_where_selects_empty_cells(tmp_path):
    cases = "id,form,age,died\n1,,64,0\n1,bloods,,\n2,,82,1\n,bloods,,\n"
    cohort = write_and_load_site(
        tmp_path, SINGLE_TABLE_MAPPING % ', where: {form: ""}', cases=cases
    )
    assert get_column_by_case(cohort, "outcome") == {"1": 0, "2": 1}
    with pytest.raises(PeriopError, match=r"where\.form has no value"):
        write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % ", where: {form: }")


def simulate_flat_table(row_count, seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 95, row_count)
    asa = np.clip(age // 25 + rng.integers(0, 2, row_count), 1, 5)
    return pl.DataFrame({"age": age, "asa": asa, "died": 1 * (rng.random(row_count) < asa / 20)})


@pytest.mark.parametrize("row_count", [30, 300, 30_000])
@pytest.mark.parametrize("seed", range(3))
def test_duplicate_rows_are_distinguished_from_chance_matches(tmp_path, row_count, seed):
    def get_severity(table):
        cohort = write_and_load_site(tmp_path, MAPPING_WITHOUT_CASE_ID, cases=table)
        assert len(cohort.cases) == len(table)
        return get_findings(cohort).get("repeated_rows:cases", ("note",))[0]

    table = simulate_flat_table(row_count, seed)
    assert get_severity(table) == "note"
    assert get_severity(pl.concat([table, table])) == "error"
    assert get_severity(pl.concat([table, table]).with_row_index("Row")) == "error"
    indexed_table = table.with_row_index("unmapped id")
    assert get_severity(pl.concat([indexed_table, indexed_table[:1]])) == "error"


def test_operation_with_two_case_ids_is_reported(tmp_path):
    cases = CASES_CSV + CASES_CSV.splitlines()[2].replace("a,", "a2,", 1) + "\n"
    cohort = load_two_case_cohort(tmp_path, cases=cases)
    assert get_findings(cohort)["repeated_operations:cases"][1] == 1


@pytest.mark.parametrize("id_text", ["77.0", "77.00", " 77 ", '"77,0"'])
def test_float_formatted_id_matches_integer_id(tmp_path, id_text):
    cases = CASES_CSV.replace("p1", "77").replace("p2", id_text)
    cohort = load_cohort_with_labs(
        tmp_path, "preop_hb: Hb", [f"{id_text},2021-04-05 07:00,Hb,9"], cases=cases
    )
    assert get_column_by_case(cohort, "patient_id") == {"a": "77", "b": "77"}
    assert get_column_by_case(cohort, "preop_hb") == {"a": 9, "b": 9}


def test_id_without_leading_zeros_is_an_error(tmp_path):
    rows = ["77,2021-04-05 07:00,Hb,9", *["p2,2021-07-01 09:00,Hb,12"] * 9]
    cohort = load_cohort_with_labs(
        tmp_path, "preop_hb: Hb", rows, cases=CASES_CSV.replace("p1", "0077")
    )
    assert get_findings(cohort)["mismatched_ids:labs"] == ("error", 1)


@pytest.mark.parametrize("placeholder", ["UNKNOWN", "Unk", "???", "XXXXX", "not recorded", "Z1"])
def test_placeholder_id_links_no_cases_or_events(tmp_path, placeholder):
    cases = CASES_CSV.replace("p1", placeholder).replace("p2", placeholder)
    mapping = SITE_MAPPING.replace("  case_id", "  placeholder_ids: Z1\n  case_id")
    mapping += f"events:\n{format_events_section('preop_hb: Hb')}"
    labs = f"pt,time,item,value\n{placeholder},2021-04-05 07:00,Hb,9\n"
    cohort = load_two_case_cohort(tmp_path, mapping, cases=cases, labs=labs)
    assert cohort.cases["patient_id"].n_unique() == 2
    assert get_column_by_case(cohort, "preop_hb") == {"a": None, "b": None}


@pytest.mark.parametrize(
    ("patient_id", "ages", "is_error"),
    [
        ("999999", [50] * 5, True),
        ("0", [20, 80], True),
        ("TRAUMA", [20, 35, 50, 65, 80], True),
        ("0", [50, 51], False),
        ("P7", [50] * 9, False),
    ],
)
def test_id_shared_by_different_patients_is_an_error(tmp_path, patient_id, ages, is_error):
    cases = pl.DataFrame({"age": ages, "pt": patient_id, "died": 0}).with_row_index("id")
    cohort = write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % ", patient_id: pt", cases=cases)
    assert ("placeholder_ids:cases" in get_findings(cohort)) == is_error


def test_site_wide_inconsistency_flags_no_placeholder_ids(tmp_path):
    rng = np.random.default_rng(0)
    cases = pl.DataFrame({"age": rng.integers(18, 95, 600), "pt": rng.integers(0, 120, 600)})
    cases = cases.with_columns(died=0).with_row_index("id")
    cohort = write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % ", patient_id: pt", cases=cases)
    assert "placeholder_ids:cases" not in get_findings(cohort)
