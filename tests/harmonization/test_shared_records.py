"""Regression tests on the files in ../shared/records, which are not part of the repository."""

import polars as pl
import pytest

import periop
from periop.core.errors import PeriopError
from tests.pipeline_runs import REPOSITORY_ROOT
from tests.site_files import get_column_by_case, get_event_values, get_findings, load_site_cohort

RECORDS_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "records"
pytestmark = pytest.mark.skipif(
    not RECORDS_DIRECTORY.is_dir(), reason=f"there are no records in {RECORDS_DIRECTORY}"
)


def load_shared_cohort(site_name, tmp_path=None, mapping_overrides=""):
    site = RECORDS_DIRECTORY / site_name / "site.yml"
    if mapping_overrides:
        (tmp_path / "changed.yml").write_text(f"extends: {site}\n{mapping_overrides}")
        site = tmp_path / "changed.yml"
    return load_site_cohort(site, RECORDS_DIRECTORY / site_name)


@pytest.mark.parametrize(
    ("name", "mapping_overrides", "case_count", "death_count"),
    [
        ("quotes-drop-rows", "", 200, 20),
        ("tsv-stray-quotes", "", 200, 25),
        ("redcap-repeating-rows", "", 3, 1),
        ("windows-1252", "encoding: cp1252", 30, None),
        ("utf-16", "encoding: utf-16", 30, None),
        ("placeholder-patient-id", "", 200, 25),
        ("excel-date-only-deaths", "", 200, 25),
        ("meds-died-without-death-event", "", 3, 2),
    ],
)
def test_case_and_death_counts_match_expected(
    tmp_path, name, mapping_overrides, case_count, death_count
):
    cases = load_shared_cohort(name, tmp_path, mapping_overrides).study_cases
    assert len(cases) == case_count
    assert death_count in (None, cases["outcome"].sum())


@pytest.mark.parametrize(
    ("name", "variable", "expected"),
    [
        ("line-break-in-header", "weight", {"o1": 70, "o2": 55}),
        ("merged-cells", "preop_hb", {"o9": 8.1}),
        ("ids-with-point-zero", "preop_hb", {"o8": 14, "o9": 10.4}),
        ("death-on-day-30", "outcome", {"day00": 1, "day30": 1, "day31": 0}),
        ("died-twice", "outcome", {"o1": 1, "o2": None}),
        ("midnight-death-excluded", "outcome", {"o1": 1}),
        ("placeholder-dates", "outcome", {"o1": None, "o8": 0}),
        ("midnight-result-leaks", "preop_hb", {"o9": 13.1}),
        ("excel-date-only-labs", "preop_creatinine", {"C00000": 1, "C00199": 1}),
        ("date-only-start", "duration_minutes", {"C00000": None}),
        ("two-digit-birth-year", "age", {"o1": 92.345}),
        ("eighteenth-birthday", "exclusion", {"o1": None}),
        ("sas-and-compact-times", "duration_minutes", {"o1": 75, "o2": 150}),
        ("older-result-wins", "preop_hb", {"o9": 6.8}),
        ("unit-differs-by-row", "preop_crp", {"o8": 1.2, "o9": 18}),
        ("unmapped-unit-column", "preop_crp", {"C00000": 2, "C00001": 2}),
        ("several-codes-in-a-cell", "heart_failure", {"o9": 1}),
        ("several-codes-in-a-cell", "copd", {"o9": 1}),
        ("icd9-among-icd10", "diabetes", {"o9": 1}),
        ("icd9-among-icd10", "heart_failure", {"o9": 1}),
        ("icd9-among-icd10", "thyroid_disease", {"o8": 0}),
    ],
)
def test_case_values_match_expected(name, variable, expected):
    values = get_column_by_case(load_shared_cohort(name), variable)
    assert {case_id: values[case_id] for case_id in expected} == pytest.approx(expected, abs=1e-3)


def test_duplicate_rows_and_conflicting_deaths_are_reported():
    cohort = load_shared_cohort("duplicate-rows-without-id")
    assert get_findings(cohort)["repeated_rows:operations"] == ("error", 600)
    cohort = load_shared_cohort("death-fields-disagree")
    assert get_findings(cohort)["conflicting_deaths:outcome"][1] == 1


def test_blood_pressure_cell_is_split():
    readings = get_event_values(load_shared_cohort("pressure-in-one-cell"))
    assert (readings["o1", "nibp_sbp", 5], readings["o1", "nibp_dbp", 5]) == (92, 48)


@pytest.mark.parametrize(
    ("name", "message"),
    [("excel-swapped-day-month", "swapped day and month"), ("excel-time-only", "without a date")],
)
def test_ambiguous_times_raise(name, message):
    with pytest.raises(PeriopError, match=message):
        load_shared_cohort(name)


def test_separate_date_and_time_cells_are_joined(tmp_path):
    times = "cases: {start: {date: Date, time: Start}, end: {date: Date, time: End}}"
    cases = load_shared_cohort("excel-time-only", tmp_path, times).cases
    assert cases.select(pl.col("duration_minutes", "preop_creatinine").unique()).rows() == [
        (95, 1.1)
    ]


def test_evaluate_reads_all_prediction_rows():
    metrics = periop.evaluate(
        RECORDS_DIRECTORY / "quotes-drop-rows" / "predictions.csv", resamples=20
    )
    assert metrics.query("metric == 'auroc'")["value"].item() == pytest.approx(0.79735, abs=1e-5)
