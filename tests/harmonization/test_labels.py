"""Outcome labels from deaths recorded per patient, and eligibility at each prediction time."""

import polars as pl
import pytest

from periop.core.errors import PeriopError
from tests.harmonization.two_case_site import CASES_CSV, SITE_MAPPING, load_two_case_cohort
from tests.site_files import (
    get_column_by_case,
    get_findings,
    load_site_cohort,
    write_and_load_site,
    write_site,
)

DEATH_TIME_AND_CODE_MAPPING = SITE_MAPPING.replace(
    "death_time: died", "death_time: died, died_in_hospital: code"
)
SINGLE_TABLE_MAPPING = "cases: {file: cases, case_id: id}\noutcome: {died_in_hospital: %s}"
ORGAN_DONOR_ADMISSION = (
    "c,p2,80,2021-07-08 04:21,2021-07-09 01:00,2021-07-09 04:00,2021-07-09 05:00,2021-07-09 05:00\n"
)


@pytest.mark.parametrize(
    ("end", "death", "expected"),
    [
        ("2021-03-01", "2021-03-31", 1),
        ("2021-03-01", "2021-04-01", 0),
        ("2021-03-01 00:30", "2021-03-31", 1),
        ("2021-03-01 23:30", "2021-04-01", 0),  # the clocks go forward in between
        ("2021-03-01", "2021-03-31 23:00", 1),
        ("2021-01-01 10:00", "2021-01-31 10:00", 1),
        ("2021-01-01 10:00", "2021-01-31 10:01", 0),
        ("2021-03-01 10:00", "2021-03-01 00:00:00", 1),
    ],
)
def test_30_day_window_includes_day_30(tmp_path, end, death, expected):
    mapping = """
    time: {unit: calendar, zone: Europe/London}
    cases: {file: cases, end: end}
    outcome:
      {kind: 30_day, death_time: died, deaths_after_discharge: true, extracted_on: 2022-01-01}
    """
    site = write_site(tmp_path, mapping, cases=f"end,died\n{end},{death}\n")
    cohort = load_site_cohort(site, tmp_path, prediction_time="end_of_surgery")
    assert cohort.cases["outcome"].item() == expected


def test_date_only_death_on_surgery_day_is_an_outcome(tmp_path):
    cases = CASES_CSV.replace("2021-04-09 12:00,", "2021-04-06 19:30,2021-04-06 00:00:00")
    cohort = load_two_case_cohort(tmp_path, cases=cases, prediction_time="end_of_surgery")
    assert cohort.study_cases["outcome"].to_list() == [1, 1]


def test_case_after_first_death_is_excluded(tmp_path):
    cohort = load_two_case_cohort(tmp_path, cases=CASES_CSV + ORGAN_DONOR_ADMISSION)
    assert get_column_by_case(cohort, "outcome") == {"a": 0, "b": 1, "c": None}
    assert get_column_by_case(cohort, "exclusion")["c"] == "Died before surgery"
    assert get_findings(cohort)["conflicting_deaths:outcome"] == ("warning", 2)


def test_case_after_fatal_discharge_code_is_excluded(tmp_path):
    cases = pl.read_csv((CASES_CSV + ORGAN_DONOR_ADMISSION).encode()).with_columns(
        code=pl.col("died").is_not_null()
    )
    cohort = load_two_case_cohort(
        tmp_path, SITE_MAPPING.replace("death_time: died", "died_in_hospital: code"), cases=cases
    )
    assert get_column_by_case(cohort, "outcome") == {"a": 0, "b": 1, "c": None}


@pytest.mark.parametrize(("conflict_count", "severity"), [(2, "warning"), (3, "error")])
def test_conflicts_above_5_percent_of_deaths_are_an_error(tmp_path, conflict_count, severity):
    fatal_cases = pl.concat([pl.read_csv(CASES_CSV.encode())[1]] * 50).with_row_index()
    cases = fatal_cases.with_columns(op="index", pt="index", code=pl.col("index") >= conflict_count)
    cohort = load_two_case_cohort(tmp_path, DEATH_TIME_AND_CODE_MAPPING, cases=cases)
    assert get_findings(cohort)["conflicting_deaths:outcome"] == (severity, conflict_count)
    assert cohort.study_cases["outcome"].sum() == 50


def test_status_code_resolves_death_on_discharge_date(tmp_path):
    cases = pl.read_csv(CASES_CSV.replace("12:00,", "12:00,2021-04-09").encode()).with_columns(
        code=pl.Series([0, 1])
    )
    cohort = load_two_case_cohort(tmp_path, DEATH_TIME_AND_CODE_MAPPING, cases=cases)
    assert get_column_by_case(cohort, "outcome") == {"a": 0, "b": 1}
    assert "conflicting_deaths:outcome" not in get_findings(cohort)


def test_check_death_time_does_not_change_labels(tmp_path):
    cases = pl.read_csv(CASES_CSV.encode()).with_columns(
        register=pl.Series(["2021-04-07", "2021-07-19"])
    )
    mapping = SITE_MAPPING.replace(
        "death_time: died", "death_time: died, check_death_time: register"
    )
    cohort = load_two_case_cohort(tmp_path, mapping, cases=cases)
    assert get_column_by_case(cohort, "outcome") == {"a": 0, "b": 1}
    assert get_findings(cohort)["conflicting_deaths:outcome"][1] == 1


def test_blank_outcome_requires_explicit_mapping(tmp_path):
    cases = pl.DataFrame({"id": range(30), "died": ["T"] * 5 + ["F"] * 5 + [None] * 20})
    cohort = write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % "died", cases=cases)
    assert get_findings(cohort)["blank_outcome:died"] == ("error", 20)
    for codes, expected in (('survived: [F, ""]', 30), ('unknown: ""', 10)):
        cohort = write_and_load_site(tmp_path, SINGLE_TABLE_MAPPING % f"{{column: died, {codes}}}")
        assert (len(cohort.study_cases), cohort.study_cases["outcome"].sum()) == (expected, 5)
        assert cohort.findings.is_empty()


def test_mapped_outcome_code_overrides_default(tmp_path):
    cohort = write_and_load_site(
        tmp_path,
        SINGLE_TABLE_MAPPING % "{column: died, survived: 1}",
        cases="id,died\na,1\nb,yes\n",
    )
    assert get_column_by_case(cohort, "outcome") == {"a": 0, "b": 1}


@pytest.mark.parametrize(
    ("times", "reason_at_end"),
    [
        (
            "2021-07-02 09:00,2021-07-02 11:00,2021-07-02 10:30,2021-07-02 10:30",
            "Died before the end of surgery",
        ),
        (
            "2021-07-02 09:00,2021-07-02 09:05,2021-07-03 10:30,2021-07-03 10:30",
            "Shorter than 15 minutes",
        ),
        ("2021-07-02 09:00,,2021-07-02 09:00,2021-07-02 09:00", "Invalid start or end time"),
        (
            "2021-07-02 09:00,2021-07-05 11:00,2021-07-06 10:30,2021-07-06 10:30",
            "Longer than 48 hours",
        ),
    ],
)
def test_preoperative_cohort_ignores_intraoperative_exclusions(tmp_path, times, reason_at_end):
    cases = CASES_CSV[: CASES_CSV.index("2021-07-02 09:00")] + times
    mapping = SITE_MAPPING + "eligibility: {valid_times: true, min_duration_minutes: 15}"
    preoperative_cohort = load_two_case_cohort(tmp_path, mapping, "before_surgery", cases=cases)
    assert preoperative_cohort.study_cases["outcome"].to_list() == [0, 1]
    assert preoperative_cohort.findings.filter(severity="error").is_empty()
    assert preoperative_cohort.site.eligibility.min_duration_minutes is None
    postoperative_cohort = load_two_case_cohort(tmp_path, mapping, "end_of_surgery", cases=cases)
    assert get_column_by_case(postoperative_cohort, "exclusion")["b"] == reason_at_end


def test_unavailable_outcome_raises_unless_optional(tmp_path):
    site = write_site(tmp_path, SINGLE_TABLE_MAPPING % "died", cases="id,died\na,1\n")
    with pytest.raises(PeriopError, match="does not give the outcome 30_day"):
        load_site_cohort(site, tmp_path, "30_day")
    assert load_site_cohort(site, tmp_path, "30_day?").site.outcome == "in_hospital"


@pytest.mark.parametrize("rule", ["min_duration_minutes", "max_asa"])
def test_inapplicable_rule_raises_unless_optional(tmp_path, rule):
    site = write_site(tmp_path, SITE_MAPPING, cases=CASES_CSV)
    with pytest.raises(PeriopError, match=f"{rule} cannot be applied"):
        load_site_cohort(site, tmp_path, eligibility={rule: 5})
    cohort = load_site_cohort(site, tmp_path, eligibility={rule: 5}, optional_rules=rule)
    assert len(cohort.study_cases) == 2
