"""Edge cases of the INSPIRE dataset, on a few rows with explicit expected values."""

import gzip
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from periop.schema.mapping import load_mapping
from tests.site_files import get_column_by_case, get_event_values, get_findings, load_site_cohort

DAY = 1440  # in minutes, the unit of all times below
ARCHIVE_DIRECTORY = "inspire-a-publicly-available-research-dataset-for-perioperative-medicine-1.4.2"
# op_id: patient, admission, start of surgery (which lasts 100 minutes), discharge, death, code
OPERATIONS = {
    "survivor": (1, 0, 1000, 5 * DAY, None, "00B00"),
    "earlier_stay": (2, 0, 1000, 5 * DAY, 410 * DAY, "10E00"),  # the death is copied onto it
    "fatal_first": (2, 400 * DAY, 401 * DAY, 410 * DAY, 410 * DAY, "0DB60"),
    "fatal_second": (2, 400 * DAY, 405 * DAY, 410 * DAY, 410 * DAY, "02100"),
    "intraoperative_death": (3, 0, 1000, DAY, 1050, "0SRC0"),
    "late_death": (4, 0, 1000, 50 * DAY, 50 * DAY, "0GTK0"),
    "readmitted": (5, 0, 1000, 3 * DAY, None, "08RJ3"),  # the death is on the later stay only
    "readmission": (5, 10 * DAY, 11 * DAY, 20 * DAY, 20 * DAY, "0BTC0"),
    "open_stay": (6, 0, 1000, None, None, None),
    "death_after_discharge": (7, 0, 1000, 5 * DAY, 5 * DAY + 600, "0HBT0"),
    "day_30": (8, 0, 1000, 40 * DAY, 1100 + 30 * DAY, "0TT00"),
}
LONG_TABLES = {
    # The 2023 sample's header: a byte-order mark, and opid for op_id.
    "vitals": """\ufeffopid,subject_id,chart_time,item_name,value
survivor,1,995,hr,99
survivor,1,1000,hr,70
survivor,1,1100,hr,72
survivor,1,1105,hr,98
survivor,1,990,nepi,0.05
survivor,1,1010,bt,20.6
survivor,1,1015,bt,36.1
survivor,1,1020,art_mbp,6
survivor,1,1020,vt,0.45
survivor,1,1020,novel,1
""",
    "labs": f"""subject_id,chart_time,item_name,value
1,100,creatinine,0.8
1,500,creatinine,0.9
1,980,creatinine,3
1,2000,creatinine,4
1,{-181 * DAY},hb,9
1,100,lacate,1.5
2,100,albumin,4
2,{402 * DAY},albumin,2.5
""",
    "ward_vitals": f"""subject_id,chart_time,item_name,value
1,600,hr,80
1,900,hr,84
1,1500,hr,120
1,{-3 * DAY},rr,18
""",
    "diagnosis": f"""subject_id,chart_time,icd10_cm
1,{-DAY},E14
1,0,I50
2,{2 * DAY},I21
2,{400 * DAY},N18
""",
    "parameters": "Table,Label,Unit,Description\nvitals,vt,L,\nlabs,vt,mL,\nlabs,hb,g/dL,\n",
}


def write_inspire_files(directory):
    directory.mkdir(parents=True)
    names = ["subject_id", "admission_time", "opstart_time", "discharge_time", "inhosp_death_time"]
    pl.DataFrame(list(OPERATIONS.values()), [*names, "icd10_pcs"], orient="row").with_columns(
        op_id=pl.Series(list(OPERATIONS)),
        orin_time=pl.col("opstart_time") - 30,
        opend_time=pl.col("opstart_time") + 100,
        allcause_death_time=20 * DAY,
        **{"age": 60, "height": 160, "weight": 60, "asa": 2.0, "emop": 0},
        **{"sex": pl.lit("F"), "department": pl.lit("GS"), "antype": pl.lit("General")},
    ).write_csv(directory / "operations.csv")
    for name, text in LONG_TABLES.items():
        (directory / f"{name}.csv").write_text(text, encoding="utf-8")
    return directory


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    return write_inspire_files(tmp_path_factory.mktemp("data") / "inspire").parent


@pytest.fixture(scope="module")
def cohort(data_root):
    return load_site_cohort("inspire", data_root)


def get_fatal_and_unknown_cases(cohort):
    outcomes = get_column_by_case(cohort, "outcome").items()
    return [{case for case, outcome in outcomes if outcome == label} for label in (1, None)]


def test_in_hospital_death_labels_only_the_fatal_admission(cohort):
    assert get_fatal_and_unknown_cases(cohort) == [
        {"fatal_first", "fatal_second", "late_death", "readmission", "day_30"},
        {"intraoperative_death", "open_stay"},
    ]
    assert get_findings(cohort)["later_death:outcome"] == ("note", 3)
    assert get_findings(cohort)["death_near_discharge:outcome"] == ("warning", 1)


def test_30_day_outcome_spans_admissions(data_root, cohort):
    fatal_cases = {
        "fatal_first",
        "fatal_second",
        "readmitted",
        "readmission",
        "death_after_discharge",
        "day_30",
    }
    cohort_30_day = load_site_cohort("inspire", data_root, "30_day")
    assert get_fatal_and_unknown_cases(cohort_30_day) == [
        fatal_cases,
        {"intraoperative_death", "open_stay"},
    ]
    assert "deaths elsewhere are not seen" in cohort_30_day.site.outcome_definition
    assert get_findings(cohort)["other_definition:outcome"] == ("note", 6)


def test_flow_excludes_intraoperative_death_and_open_stay(cohort):
    assert cohort.flow.rows()[-2:] == [
        ("Died before the end of surgery", 1, 10),
        ("Outcome unknown", 1, 9),
    ]
    assert get_column_by_case(cohort, "exclusion")["open_stay"] is None  # it can still be scored
    assert "open_stay" not in cohort.study_cases["case_id"]


def test_procedure_codes_are_read_as_text(cohort):
    assert [get_column_by_case(cohort, "surgical_site")[case] for case in OPERATIONS] == [
        *("central_nervous_system", "urinary_and_reproductive", "digestive", "cardiovascular"),
        *("musculoskeletal", "other", "head_and_neck", "respiratory", None),
        *("skin_and_soft_tissue", "urinary_and_reproductive"),
    ]


def test_history_uses_only_preadmission_diagnoses(cohort):
    def get_flagged_cases(flag):
        return {case for case, value in get_column_by_case(cohort, flag).items() if value}

    assert get_flagged_cases("diabetes") == {"survivor"}
    assert get_flagged_cases("ischaemic_heart_disease") == {"fatal_first", "fatal_second"}
    assert (
        get_flagged_cases("heart_failure") == get_flagged_cases("chronic_kidney_disease") == set()
    )


def test_preoperative_value_is_latest_in_window(cohort):
    row = cohort.cases.row(by_predicate=pl.col("case_id") == "survivor", named=True)
    names = ("preop_creatinine", "preop_hb", "preop_lactate", "ward_hr", "ward_rr")
    assert [row[name] for name in names] == [0.9, None, 1.5, 84, None]
    albumin = get_column_by_case(cohort, "preop_albumin")
    assert [albumin[case] for case in ("earlier_stay", "fatal_first", "fatal_second")] == [
        4,
        None,
        2.5,
    ]


def test_series_are_windowed_range_checked_and_converted(cohort):
    assert get_event_values(cohort) == pytest.approx(
        {
            ("survivor", "nepi", -10): 0.05,  # still running at the incision
            ("survivor", "hr", 0): 70,
            ("survivor", "hr", 100): 72,
            ("survivor", "bt", 15): 36.1,
            ("survivor", "vt", 20): 450,
        }
    )
    findings = get_findings(cohort)
    assert findings["listed_unit:vt"] == findings["unknown_items:vitals"] == ("warning", 1)
    assert findings["out_of_range:bt"][1] == findings["out_of_range:art_mbp"][1] == 1
    assert findings["outside_surgery:vitals"] == ("note", 2)
    assert findings["unchecked_units:ward_vitals"] == ("warning", 1)


def test_every_published_item_is_mapped():
    tables = load_mapping("inspire").events
    assert [len(tables[name].variable_item_pairs) for name in ("vitals", "labs")] == [74, 38]


@pytest.mark.parametrize("relative_path", [ARCHIVE_DIRECTORY, f"inspire/{ARCHIVE_DIRECTORY}"])
def test_extracted_archive_structure_is_supported(tmp_path, cohort, relative_path):
    directory = write_inspire_files(tmp_path / relative_path)
    for path in (directory / "vitals.csv", directory / "diagnosis.csv"):
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    moved_path = shutil.move(directory / "labs.csv", tmp_path / "labs.csv")
    (directory / "labs.csv").mkdir()
    shutil.move(moved_path, directory / "labs.csv")
    actual = load_site_cohort("inspire", tmp_path)
    assert_frame_equal(actual.cases, cohort.cases)
    assert get_event_values(actual) == get_event_values(cohort)


def test_multiple_dataset_versions_raise(tmp_path):
    for name in (ARCHIVE_DIRECTORY, ARCHIVE_DIRECTORY.replace("1.4.2", "1.3")):
        write_inspire_files(tmp_path / name)
    with pytest.raises(PeriopError, match=r"holds both .*1\.3 and .*1\.4\.2"):
        load_site_cohort("inspire", tmp_path)
