"""Outcomes at a site with calendar times, where follow-up ends on the extraction date."""

import pytest

from periop.core.errors import PeriopError
from tests.site_files import get_column_by_case, get_findings, write_and_load_site

BASE_MAPPING = """
time: {unit: calendar, zone: UTC}
cases: {file: cases, case_id: id, start: start, end: end, discharge: left}
"""
CASES_CSV = """
id,start,end,left,death,code
home,2024-01-10 08:00,2024-01-10 10:00,2024-01-15 12:00,,H
same_day,2024-01-10 08:00,2024-01-10 10:00,2024-01-10 18:00,2024-01-10,D
at_home,2024-01-10 08:00,2024-01-10 10:00,2024-01-15 12:00,2024-01-25,H
late,2024-01-10 08:00,2024-01-10 10:00,2024-03-15 12:00,2024-03-15,D
long_stay,2024-01-10 08:00,2024-01-10 10:00,,,
recent,2024-06-20 08:00,2024-06-20 10:00,2024-06-22 12:00,,H
recent_death,2024-06-20 08:00,2024-06-20 10:00,2024-06-22 12:00,2024-06-22,D
planned,2024-06-29 08:00,2024-06-29 10:00,2024-07-05 12:00,,
"""
CASE_IDS = [row.split(",")[0] for row in CASES_CSV.strip().splitlines()[1:]]
DEATH_TIME_OUTCOME = "death_time: death, deaths_after_discharge: true"
DISCHARGE_CODE_OUTCOME = "died_in_hospital: {column: code, died: D, survived: H}"


@pytest.mark.parametrize(
    ("source", "kind", "expected"),
    [
        (DEATH_TIME_OUTCOME, "in_hospital", [0, 1, 0, 1, None, 0, 1, None]),
        (DISCHARGE_CODE_OUTCOME, "in_hospital", [0, 1, 0, 1, None, 0, 1, None]),
        (DEATH_TIME_OUTCOME, "30_day", [0, 1, 1, 0, 0, None, None, None]),
        (DISCHARGE_CODE_OUTCOME, "30_day", [0, 1, 0, 0, 0, None, None, None]),
    ],
)
def test_incomplete_follow_up_is_unknown(tmp_path, source, kind, expected):
    outcome = f"outcome: {{kind: {kind}, {source}, extracted_on: 2024-06-30}}"
    outcomes = get_column_by_case(
        write_and_load_site(tmp_path, BASE_MAPPING + outcome, cases=CASES_CSV), "outcome"
    )
    assert [outcomes[case] for case in CASE_IDS] == expected


def test_30_day_outcome_requires_extraction_date(tmp_path):
    cohort = write_and_load_site(
        tmp_path, BASE_MAPPING + f"outcome: {{kind: 30_day, {DEATH_TIME_OUTCOME}}}", cases=CASES_CSV
    )
    assert get_findings(cohort)["no_extraction_date:outcome"][0] == "error"


def test_unmapped_discharge_code_gives_unknown_outcome(tmp_path):
    rows = CASES_CSV.replace("2024-03-15,D", "2024-03-15,Coroner")
    cohort = write_and_load_site(
        tmp_path, BASE_MAPPING + f"outcome: {{{DISCHARGE_CODE_OUTCOME}}}", cases=rows
    )
    assert get_column_by_case(cohort, "outcome")["late"] is None
    assert get_findings(cohort)["unknown_outcome_code:code"] == ("error", 1)


def test_unreadable_death_time_raises(tmp_path):
    rows = CASES_CSV.replace(",2024-01-25", ",late January")
    with pytest.raises(PeriopError, match="column 'death'"):
        write_and_load_site(
            tmp_path, BASE_MAPPING + f"outcome: {{{DEATH_TIME_OUTCOME}}}", cases=rows
        )


def test_grace_period_covers_midnight_discharge_times(tmp_path):
    mapping = "cases: {file: cases, end: end, discharge: left}\noutcome: {death_time: death%s}"
    rows = "end,left,death\n100,1440,2000\n"
    for grace_setting, expected in (("", 0), (", discharge_grace_hours: 24", 1)):
        cohort = write_and_load_site(tmp_path, mapping % grace_setting, cases=rows)
        assert cohort.cases["outcome"].item() == expected
