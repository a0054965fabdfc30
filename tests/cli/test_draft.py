"""`periop draft` proposes a mapping and leaves each column's availability phase to the user."""

import re

import polars as pl
import pytest
import xlsxwriter
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.schema.mapping import load_mapping
from periop.sources.drafting.mapping_draft import draft_mapping
from tests.site_files import load_site_cohort, write_site

YAML_SYNTAX_HEADER = 'note: "x"\n# {y}'
CASES = pl.DataFrame(
    {
        "Episode": [f"SECRET{index}" for index in range(20)],
        "Age": range(50, 70),
        "Sex": ["F", "M"] * 10,
        "ASA": ["II", "III"] * 10,
        "Weight (lb)": 150,
        "Incision": 1000,
        "Closure": 1100,
        "preop_hb": 12.5,  # even a dictionary name does not prove when it was recorded
        "ICU days": range(20),
        "Name": [f"SECRET name {index}" for index in range(20)],
        "Died": ["no", "yes"] * 10,
    }
)
LABS = CASES.select(
    "Episode", Time=900, Test=pl.lit("Creatinine"), Result=88.4, Unit=pl.lit("umol/L")
)


def write_completed_draft(data_root):
    text = draft_mapping(data_root / "here").replace("unit: TODO  # seconds", "unit: minutes  #")
    return write_site(data_root, text)


def test_draft_maps_only_inherently_preoperative_columns(tmp_path):
    write_site(tmp_path, "", cases=CASES, labs=LABS)
    site = write_completed_draft(tmp_path)
    text = site.read_text(encoding="utf-8")
    assert set(load_mapping(str(site)).cases.columns) == {"age", "sex", "asa", "weight"}
    assert re.findall(r"known: (\w+)", text) == ["TODO"] * 3
    assert "SECRET" not in text
    first_case = load_site_cohort(site, tmp_path).cases.row(0, named=True)
    assert (first_case["sex"], first_case["asa"], first_case["outcome"]) == ("female", 2, 0)
    assert (first_case["weight"], first_case["preop_creatinine"]) == pytest.approx(
        (68.04, 1), rel=1e-3
    )


def test_proposed_outcomes_label_cases_once_enabled(tmp_path):
    cases = CASES.drop("Died").with_columns(Discharged=1100 + 1440 * pl.col("ICU days"))
    write_site(tmp_path, "", cases=cases, labs=pl.concat([LABS, LABS.with_columns(Time=2000)]))
    text = write_completed_draft(tmp_path).read_text(encoding="utf-8")
    head, heading, tail = text.partition("\noutcomes:")
    site = write_site(tmp_path, head + heading + tail.replace("\n  # ", "\n  ", 3))
    labels = {
        name: load_site_cohort(site, tmp_path, name).cases["outcome"]
        for name in load_mapping(str(site)).outcomes
    }
    assert {name: (values.sum(), values.count()) for name, values in labels.items()} == {
        "icu_days": (19, 20),
        "long_stay": (5, 20),
        "kidney_injury": (0, 20),
    }


def test_enabled_column_requires_availability_phase(tmp_path):
    write_site(tmp_path, "", cases=CASES)
    text = (
        write_completed_draft(tmp_path)
        .read_text(encoding="utf-8")
        .replace("# icu_days", "icu_days")
    )
    with pytest.raises(PeriopError, match=r"icu_days\.known"):
        load_mapping(str(write_site(tmp_path, text)))


def test_item_in_two_units_gets_a_unit_column(tmp_path):
    labs = pl.concat([LABS[:10], LABS[10:].with_columns(Result=1.0, Unit=pl.lit("mg/dL"))])
    write_site(tmp_path, "", cases=CASES, labs=labs)
    site = write_completed_draft(tmp_path)
    assert load_mapping(str(site)).events["labs"].unit_column == "Unit"
    creatinine = load_site_cohort(site, tmp_path).cases["preop_creatinine"].to_list()
    assert creatinine == pytest.approx([1] * 20, rel=1e-3)


def test_draft_infers_encoding_time_columns_and_code_system(tmp_path):
    cases = CASES.select(
        "Episode",
        "Age",
        "Died",
        Weight=pl.lit(50),
        Admitted=pl.lit("2024-03-13-08.00.00.000000"),
        Date=pl.lit("14/03/2024"),
        Start=pl.lit("23:30"),
        End=pl.lit("01:00"),
        Département=pl.lit("Chirurgie générale et digestive, à côté du bloc"),
    )
    infusions = CASES.select(
        "Episode",
        Started=pl.lit("2024-03-14 23:40"),
        Stopped=pl.lit("2024-03-15 00:10"),
        Drug=pl.lit("Noradrenaline"),
        Rate=5,
        Unit=pl.lit("mcg/min"),
    )
    diagnoses = CASES.select(
        "Episode", icd_version=9, icd_code=pl.lit("V56"), Date=pl.lit("2020-01-01")
    )
    encoded = cases.write_csv().encode("utf-16")
    write_site(tmp_path, "", cases=encoded, infusions=infusions, diagnoses=diagnoses)
    text = draft_mapping(tmp_path / "here").replace("zone: TODO", "zone: UTC")
    cohort = load_site_cohort(write_site(tmp_path, text), tmp_path)
    first_case = cohort.cases.row(0, named=True)
    assert (first_case["duration_minutes"], first_case["chronic_kidney_disease"]) == (90, 1)
    event_rows = cohort.events.filter(case_index=0).select("minute", "value").collect().rows()
    assert event_rows == [(10, pytest.approx(0.1)), (40, 0)]


def test_result_column_is_not_inferred_as_time(tmp_path):
    labs = CASES.select("Episode", When=pl.lit("12032024 0830"), Test=pl.lit("Hb"), Result=13.1)
    write_site(tmp_path, "", cases=CASES, labs=labs)
    assert "time: {column: When, format: TODO}" in draft_mapping(tmp_path / "here")


def test_ambiguous_asa_codes_require_confirmation(tmp_path):
    write_site(tmp_path, "", cases=CASES.drop("ASA").with_columns(asa_status=pl.col("Age") % 3 + 1))
    with pytest.raises(PeriopError, match="asa: 'TODO'"):
        load_mapping(str(write_completed_draft(tmp_path)))


def test_sheets_become_tables_and_headers_are_escaped(tmp_path):
    (tmp_path / "here").mkdir()
    with xlsxwriter.Workbook(tmp_path / "here/export.xlsx") as workbook:
        LABS.write_excel(workbook, "Labs")
        CASES.with_columns(pl.lit(1).alias(YAML_SYNTAX_HEADER)).write_excel(workbook, "Theatre")
    mapping = load_mapping(str(write_completed_draft(tmp_path)))
    assert (mapping.cases.sheet, mapping.events["labs"].sheet) == ("Theatre", "Labs")


def test_existing_mapping_is_not_overwritten(tmp_path):
    site = write_site(tmp_path, "mine", cases=CASES)
    result = CliRunner().invoke(app, ["draft", str(tmp_path / "here"), "--out", str(site)])
    assert "already exists" in str(result.exception)
    assert site.read_text() == "mine"


def test_directory_without_tables_is_rejected(tmp_path):
    with pytest.raises(PeriopError, match="no CSV, Parquet or Excel files"):
        draft_mapping(tmp_path)


def test_cares_draft_maps_no_postoperative_column(open_data_root, tmp_path):
    mapping = load_mapping(str(write_site(tmp_path, draft_mapping(open_data_root / "cares"))))
    assert set(mapping.cases.columns) == {"age", "sex", "asa", "emergency", "anaesthesia"}
    assert mapping.outcome.kind == "30_day"


@pytest.mark.parametrize("header", ["MRN", "Fallakte"])
def test_draft_omits_values_of_single_patient_with_many_operations(tmp_path, header):
    is_secret = pl.int_range(pl.len()) < 8

    def choose_text(secret, default):
        return pl.when(is_secret).then(pl.lit(secret)).otherwise(pl.lit(default))

    cases = CASES.with_columns(
        pl.when(is_secret).then(0).otherwise(pl.int_range(pl.len())).alias(header),
        Ward=choose_text("SECRET ward", "East"),
        Sex=choose_text("SECRET sex", "F"),
        Died=choose_text("SECRET outcome", "home"),
    )
    labs = pl.concat(
        [
            LABS.with_columns(Unit=choose_text("SECRET unit", "umol/L")),
            LABS.with_columns(Test=choose_text("SECRET test", "Lipase")),
        ]
    )
    write_site(tmp_path, "", cases=cases, labs=labs)
    text = draft_mapping(tmp_path / "here")
    assert "SECRET" not in text
    assert all(word in text for word in ("East", "home", "umol/L", "Lipase", "1 items are not"))


def test_draft_omits_first_row_of_headerless_file(tmp_path):
    headerless = CASES.write_csv(include_header=False).encode()
    write_site(tmp_path, "", cases=CASES, old=headerless)
    text = draft_mapping(tmp_path / "here")
    assert "SECRET" not in text
    assert "old.csv seems to have no header" in text
    (tmp_path / "here/cases.csv").unlink()
    with pytest.raises(PeriopError, match="no header") as error:
        draft_mapping(tmp_path / "here")
    assert "SECRET" not in str(error.value)
