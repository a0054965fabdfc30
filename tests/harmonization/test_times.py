"""Time parsing: date-only precision, placeholder dates, and ages from birth dates."""

from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from periop.core.errors import PeriopError
from tests.harmonization.two_case_site import (
    CASES_CSV,
    SITE_MAPPING,
    load_cohort_with_labs,
    load_two_case_cohort,
)
from tests.site_files import (
    get_column_by_case,
    get_event_values,
    get_findings,
    load_site_cohort,
    write_and_load_site,
    write_site,
)

BIRTH_DATE_MAPPING = """
time: {unit: calendar, zone: UTC, date_order: dmy}
cases: {file: cases, birth: born, start: start}
outcome: {died_in_hospital: died}
eligibility: {min_age: 18}
"""
CASE_TIMES_MAPPING_TEMPLATE = (
    "time: {unit: calendar, zone: UTC}\noutcome: {died_in_hospital: died}\ncases: {file: cases, %s}"
)


@pytest.mark.parametrize("time_text", ["2021-04-06", "2021-04-06 00:00:00", "2021-04-05T23:00Z"])
def test_date_only_result_on_surgery_day_is_not_preoperative(tmp_path, time_text):
    rows = ["p1,2021-04-05 10:15,Hb,13", f"p1,{time_text},Hb,7", "p2,2021-07-01,Hb,11"]
    cohort = load_cohort_with_labs(tmp_path, "preop_hb: Hb", rows)
    assert get_column_by_case(cohort, "preop_hb") == {"a": 13, "b": 11}


def test_intraoperative_midnight_is_a_time_for_charts_but_not_labs(tmp_path):
    cases = CASES_CSV.replace("06 09:00,2021-04-06 10:00", "06 23:00,2021-04-07 01:00")
    rows = [
        "p1,2021-04-07 00:00,HR,90",
        "p1,2021-04-07 00:00,Hb,7",
        "p1,2021-04-06,Noradrenaline,1",
    ]
    cohort = load_cohort_with_labs(
        tmp_path, "hr: HR, hb: Hb, nepi: Noradrenaline", rows, cases=cases
    )
    assert get_event_values(cohort) == {("a", "hr", 60): 90}


def test_result_in_ambiguous_dst_hour_is_not_preoperative(tmp_path):
    cases = CASES_CSV.replace(
        "2021-04-06 09:00,2021-04-06 10:00", "2021-10-31 01:30,2021-10-31 03:00"
    )
    rows = ["p1,2021-10-31 00:15,Hb,13", "p1,2021-10-31 01:15,Hb,7"]
    cohort = load_cohort_with_labs(tmp_path, "preop_hb: Hb", rows, cases=cases)
    assert get_column_by_case(cohort, "preop_hb")["a"] == 13


@pytest.mark.parametrize(
    ("entry", "start", "end", "expected"),
    [
        ("", "2021-04-06", "2021-04-06 10:05", None),
        ("", "2021-04-06 08:30", "2021-04-06", None),
        ("", "2021-04-06", "2021-04-06", None),
        ("", "2021-04-06 22:30", "2021-04-07 00:00", 90),
        ("2021-04-05 23:40", "2021-04-06 00:00", "2021-04-06 01:15", 75),
    ],
)
def test_duration_requires_start_and_end_times_of_day(tmp_path, entry, start, end, expected):
    cases = f"entry,start,end,died\n{entry},{start},{end},0\n"
    cohort = write_and_load_site(
        tmp_path, CASE_TIMES_MAPPING_TEMPLATE % "entry: entry, start: start, end: end", cases=cases
    )
    assert cohort.cases["duration_minutes"].item() == expected


@pytest.mark.parametrize(
    "keys",
    [
        "start: {date: day, time: start}, end: {date: day, time: end}",
        "date: day, start: start, end: end",
    ],
)
def test_separate_dates_and_times_are_joined(tmp_path, keys):
    rows = ["08:30,10:05", "2330,0100", "11:00 PM,11:45 PM", "09:00,08:30", ",10:00"]
    cases = "day,start,end,died\n" + "".join(f"2021-04-06,{row},0\n" for row in rows)
    cohort = write_and_load_site(tmp_path, CASE_TIMES_MAPPING_TEMPLATE % keys, cases=cases)
    assert cohort.cases["duration_minutes"].to_list() == [95, 90, 45, None, None]


@pytest.mark.parametrize("time_text", ["08:30", "1899-12-30 08:30", "1900-01-01 08:30:00"])
def test_time_of_day_without_date_raises(tmp_path, time_text):
    with pytest.raises(PeriopError, match=r"line 2, column 'start'.*without a date"):
        write_and_load_site(
            tmp_path,
            CASE_TIMES_MAPPING_TEMPLATE % "start: start",
            cases=f"start,died\n{time_text},0\n",
        )


def test_time_format_applies_per_site_or_column(tmp_path):
    cases = "start,end,died\n06042021 0830,2021.096 at 10h05,0\n".replace("2021.096", "04.06.21")
    keys = "start: start, end: {column: end, format: '%m.%d.%y at %Hh%M'}"
    with pytest.raises(PeriopError, match=r"time\.format"):
        write_and_load_site(tmp_path, CASE_TIMES_MAPPING_TEMPLATE % keys, cases=cases)
    mapping = (CASE_TIMES_MAPPING_TEMPLATE % keys).replace("UTC", "UTC, format: '%d%m%Y %H%M'")
    assert write_and_load_site(tmp_path, mapping).cases["duration_minutes"].item() == 95


def test_swapped_day_and_month_in_workbook_raises(tmp_path):
    site = write_site(
        tmp_path,
        (CASE_TIMES_MAPPING_TEMPLATE % "start: start").replace("UTC", "UTC, date_order: dmy"),
    )
    with xlsxwriter.Workbook(
        tmp_path / "here/cases.xlsx", {"default_date_format": "d/m/yy"}
    ) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_column(0, 0, ["start", datetime(2021, 6, 4), "25/04/2021"])
        worksheet.write_column(0, 1, ["died", 0, 1])
    with pytest.raises(PeriopError, match="swapped day and month"):
        load_site_cohort(site, tmp_path)
    (tmp_path / "here/cases.xlsx").unlink()
    write_site(tmp_path, site.read_text(), cases="start,died\n2021-06-14,0\n25/04/2021,1\n")
    assert load_site_cohort(site, tmp_path).cases["operation_date"].dt.month().to_list() == [6, 4]


@pytest.mark.parametrize(
    "placeholder",
    [
        "9999-12-31",
        "1900-01-01",
        "0000-00-00",
        "2099-12-31 23:59:59",
        "1753-01-01",
        "4712-12-31",
        "1970-01-01",
        "2050-06-01",
    ],
)
def test_placeholder_discharge_and_death_give_null_outcome(tmp_path, placeholder):
    cases = CASES_CSV.replace("2021-07-08 04:20", placeholder).replace(
        "12:00,", f"12:00,{placeholder}"
    )
    cohort = load_two_case_cohort(tmp_path, cases=cases)
    assert get_column_by_case(cohort, "outcome") == {"a": 0, "b": None}


def test_missing_date_marker_applies_to_typed_columns(tmp_path):
    site = write_site(tmp_path, SITE_MAPPING + "missing: 2021-07-08")
    pl.read_csv(CASES_CSV.encode(), try_parse_dates=True).write_parquet(
        tmp_path / "here/cases.parquet"
    )
    assert get_column_by_case(load_site_cohort(site, tmp_path), "outcome") == {"a": 0, "b": None}


@pytest.mark.parametrize(
    ("birth", "start", "expected"),
    [
        ("01/03/31", "01/03/19 09:00", 88),
        ("01/03/70", "01/03/19 09:00", 49),
        ("01/03/01", "01/03/19 09:00", 18),
        ("10/06/2004", "10/06/2022 00:30", 18),
        ("29/02/2004", "01/03/2022 09:00", 18),
        ("01/01/1970", "01/01/2020 09:00", 50),
        ("01/01/1900", "01/01/2019 09:00", None),
        ("05/05/1850", "06/05/2150 09:00", 90),
    ],
)
def test_age_is_derived_from_birth_date(tmp_path, birth, start, expected):
    cases = write_and_load_site(
        tmp_path, BIRTH_DATE_MAPPING, cases=f"born,start,died\n{birth},{start},0\n"
    ).cases
    assert cases["age"].item() == expected
    assert (cases["exclusion"].item() is None) == (expected is not None)


def test_ambiguous_birth_century_requires_age_limit(tmp_path):
    with pytest.raises(PeriopError, match=r"line 2: .*child or over 100"):
        write_and_load_site(
            tmp_path, BIRTH_DATE_MAPPING, cases="born,start,died\n01/03/18,01/03/19 09:00,0\n"
        )
    for limit, expected in (("low: 16", 101), ("high: 99", 1)):
        cohort = write_and_load_site(
            tmp_path, BIRTH_DATE_MAPPING + f"variables: {{age: {{{limit}}}}}"
        )
        assert cohort.cases["age"].item() == expected


def test_birth_after_surgery_is_an_error(tmp_path):
    cohort = write_and_load_site(
        tmp_path, BIRTH_DATE_MAPPING, cases="born,start,died\n2026-02-14,2018-06-20 09:00,0\n"
    )
    assert get_findings(cohort)["birth_after_surgery:age"] == ("error", 1)


def test_shifted_age_is_top_coded_and_999_is_missing(tmp_path):
    cases = CASES_CSV.replace("p1,50", "p1,999").replace("p2,80", "p2,301.4")
    cohort = load_two_case_cohort(tmp_path, cases=cases)
    assert get_column_by_case(cohort, "age") == {"a": None, "b": 90}
    cohort = load_two_case_cohort(tmp_path, cases=CASES_CSV.replace("p2,80", "p2,90+"))
    assert get_column_by_case(cohort, "age")["b"] == 90


def test_integer_days_have_date_precision(tmp_path):
    mapping = """
    time: {unit: days}
    cases: {file: cases, end: day, discharge: left}
    outcome: {death_time: died}
    """
    site = write_site(tmp_path, mapping, cases="day,left,died\n3,3,3\n")
    cohort = load_site_cohort(site, tmp_path, prediction_time="end_of_surgery")
    assert cohort.cases["outcome"].item() == 1
