"""The labels, findings and selection of a mapping's `outcomes`."""

import re

import pytest
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort import define_cohort, harmonize_outcomes, ingest_source
from periop.harmonization.outcomes import require_matching_outcomes
from periop.schema.mapping import load_mapping
from periop.schema.sections import OutcomeSection
from periop.sources.files import locate_files
from tests.site_files import get_findings, load_site_cohort, write_and_load_site, write_site

STAY_MAPPING = """
time: {unit: hours}
cases: {file: cases, start: start, end: end, discharge: left, columns: {age: age}}
outcome: {death_time: death}
outcomes:
  icu: {column: icu}
  long_stay: {kind: length_of_stay, above_days: 2}
  death_90_day: {event_time: death, within_days: 90}
"""
STAYS_CSV = """
start,end,left,death,icu,age
0,2,50,,no,51
0,2,51,,yes,52
0,2,12,12,no,53
0,2,100,100,yes,54
0,2,12,30,no,55
0,2,1,,no,56
0,2,,,no,57
"""


def load_flat_cohort(data_root, entry, header, rows):
    table = "\n".join([f"n,{header}", *(f"{index},{row}" for index, row in enumerate(rows))])
    mapping = f"cases: {{file: cases}}\noutcomes: {{x: {{{entry}}}}}"
    return write_and_load_site(data_root, mapping, cases=table)


def list_labels(cohort):
    return cohort.cases["outcome"].to_list()


def load_cohorts(site, data_root, outcome, prediction_time="auto"):
    raw_tables = ingest_source(locate_files(load_mapping(str(site)), data_root))
    settings = load_parameters(cohort={"outcome": outcome}).cohort
    return harmonize_outcomes(raw_tables, define_cohort([raw_tables], prediction_time, settings))


@pytest.mark.parametrize(
    ("keys", "expected", "error_count"),
    [
        ("column: a", {"Yes": 1, "0": 0, "1.0": 1, "": None, "maybe": None, "2": None}, 2),
        (
            'column: a, positive: [II, III], negative: [I, ""], unknown: "?"',
            {"ii": 1, "I": 0, "": 0, "?": None, "yes": None, "NA": None},
            1,
        ),
        ("column: a, positive: 0, negative: 1", {"0": 1, "1": 0}, 0),
        ("column: a, above: 0", {"0": 0, "0.1": 1, "": None, "yes": None}, 1),
        ("column: a, at_least: 3", {"2.9": 0, "3": 1, "3+": 1, "<3": 0, "<=3": None}, 0),
        ("column: a, above: 14", {"14": 0, ">14": 1, ">=14": None, ">7": None, "<7": 0}, 0),
        ("column: a, below: 3", {"2": 1, "3": 0, "<3": 1}, 0),
        ('column: a, at_most: 3, unknown: -1, negative: ""', {"3": 1, "-1": None, "": 0}, 0),
    ],
)
def test_column_labels_match_hand_worked_cells(tmp_path, keys, expected, error_count):
    cohort = load_flat_cohort(tmp_path, keys, "a", expected)
    assert list_labels(cohort) == list(expected.values())
    errors = cohort.findings.filter(severity="error").select("check", "subject", "count").rows()
    assert errors == [("unknown_outcome_code", "a", error_count)] * bool(error_count)


def test_censoring_before_the_horizon_is_unknown(tmp_path):
    expected = {"90,1": 1, "0,1": 1, "91,1": 0, "90,0": 0, "89,0": None}
    expected |= {",1": None, "-1,1": None, "200,": None, "soon,1": None}
    cohort = load_flat_cohort(tmp_path, "time: t, status: s, within_days: 90", "t,s", expected)
    assert list_labels(cohort) == list(expected.values())
    assert get_findings(cohort) == {
        "censored_outcome:x": ("warning", 1),
        "untimed_outcome:x": ("warning", 3),
        "blank_outcome:s": ("warning", 1),
        "unknown_outcome_code:t": ("error", 1),
    }


@pytest.mark.parametrize(
    ("keys", "early_label"),
    [("", None), (", early_death: positive", 1), (", early_death: negative", 0)],
)
def test_early_death_is_not_a_short_stay_by_default(tmp_path, keys, early_label):
    mapping = STAY_MAPPING.replace("above_days: 2", f"above_days: 2{keys}")
    cohort = load_site_cohort(write_site(tmp_path, mapping, cases=STAYS_CSV), tmp_path, "long_stay")
    assert list_labels(cohort) == [0, 1, early_label, 1, 0, None, None]
    assert get_findings(cohort)["early_death:long_stay"][1] == 1
    assert ("death" in cohort.site.outcome_definition) == (early_label == 1)


def test_named_death_outcome_supplies_early_deaths(tmp_path):
    mapping = """
    cases: {file: cases}
    outcomes:
      delirium: {column: a, early_death: unknown, early_death_days: 3}
      death_90_day: {time: days, status: died, within_days: 90}
    """
    cases = "a,days,died\n0,3,1\n1,2,1\n0,4,1\n0,2,0\n"
    assert list_labels(write_and_load_site(tmp_path, mapping, cases=cases)) == [None, 1, 0, 0]


def test_untimed_death_may_have_ended_a_short_stay(tmp_path):
    mapping = STAY_MAPPING.replace("death_time: death", "kind: 30_day, died_in_30_days: icu")
    cases = "start,end,left,death,icu,age\n0,2,12,,yes,50\n0,2,12,,no,60\n0,2,99,,yes,70\n"
    site = write_site(tmp_path, mapping, cases=cases)
    assert list_labels(load_site_cohort(site, tmp_path, "long_stay")) == [None, 0, 1]


def test_sites_of_a_study_must_share_the_outcome():
    mappings = [load_mapping(name) for name in ("vitaldb", "cardiacsurgery")]
    require_matching_outcomes(mappings, ["site"])
    mappings[1] = mappings[0].model_copy(update={"name": "other", "outcome": OutcomeSection()})
    with pytest.raises(PeriopError, match="in_hospital at 'vitaldb' and icu_admission at 'other'"):
        require_matching_outcomes(mappings, ["site"])


def test_check_command_reports_each_outcome_and_fails_on_any(tmp_path):
    site = write_site(tmp_path, STAY_MAPPING, cases=STAYS_CSV.replace(",no,57", ",perhaps,57"))
    arguments = ["check", "--site", str(site), "--data-root", str(tmp_path), "--outcome"]
    result = CliRunner().invoke(app, [*arguments, "long_stay+icu"])
    assert "4 eligible operations of 4 patients, 2 of them with the outcome" in result.output
    assert "Not checked: death_90_day" in result.output
    assert "cannot be used for training on icu" in str(result.exception)


def test_dates_count_in_calendar_days_until_the_extraction(tmp_path):
    mapping = """
    time: {unit: calendar, zone: UTC}
    cases: {file: cases, end: end, discharge: time}
    outcome: {extracted_on: 2024-06-30}
    outcomes:
      long_stay: {kind: length_of_stay, above_days: 7}
      readmission: {event_time: time, within_days: 7}
    """
    cases = """
    end,time
    2024-01-01 08:00,2024-01-08
    2024-01-01 08:00,2024-01-09
    2024-01-01 08:00,2024-01-08 08:01
    2024-01-01 08:00,2023-12-30
    2024-01-01 08:00,
    2024-06-24 08:00,2024-06-25
    """
    site = write_site(tmp_path, mapping, cases=cases)
    long_stay, readmission = load_cohorts(site, tmp_path, "site+readmission")
    assert list_labels(long_stay) == [0, 1, 1, None, None, None]
    assert list_labels(readmission) == [1, 0, 0, None, 0, None]


def test_outcomes_share_cases_and_equal_separate_cohorts(tmp_path):
    site = write_site(tmp_path, STAY_MAPPING, cases=STAYS_CSV)
    cohorts = load_cohorts(site, tmp_path, "icu+site+long_stay")
    assert [cohort.site.outcome for cohort in cohorts] == ["icu", "in_hospital", "long_stay"]
    for cohort in cohorts:
        single = load_site_cohort(site, tmp_path, cohort.site.outcome)
        assert cohort.events is cohorts[0].events
        assert cohort.cases.drop("outcome").equals(cohorts[0].cases.drop("outcome"))
        assert cohort.site == single.site
        for table in ("cases", "flow", "findings"):
            assert getattr(cohort, table).equals(getattr(single, table))


def test_defects_in_one_outcome_do_not_reach_another(tmp_path):
    mapping = """
    cases: {file: cases}
    outcome: {died_in_hospital: died}
    outcomes: {icu: icu, broken: {column: broken, above: 1}, absent: {column: icus}}
    """
    site = write_site(tmp_path, mapping, cases="died,icu,broken\nyes,1,x\nperhaps,0,>1\nno,0,2\n")
    icu, death = load_cohorts(site, tmp_path, "icu+site")
    assert get_findings(death) == {"unknown_outcome_code:died": ("error", 1)} | {
        "blank_outcome:died": ("warning", 1)
    }
    assert icu.findings.is_empty()
    assert not re.search("death|died", f"{icu.flow.rows()} {icu.site.outcome_definition}", re.I)
    with pytest.raises(PeriopError, match=r"no column 'icus'\. Did you mean 'icu'"):
        load_cohorts(site, tmp_path, "absent")


@pytest.mark.parametrize(
    ("request_text", "message"),
    [
        ("long_stya", "Did you mean 'long_stay'"),
        ("site+in_hospital", "gives the outcome in_hospital twice"),
        ("icu+icu", "twice"),
        ("kidney_injury?", "does not give the outcome kidney_injury"),
    ],
)
def test_invalid_outcome_requests_raise(tmp_path, request_text, message):
    with pytest.raises(PeriopError, match=message):
        load_cohorts(write_site(tmp_path, STAY_MAPPING, cases=STAYS_CSV), tmp_path, request_text)


def test_only_a_definition_of_death_substitutes_for_another(tmp_path):
    mapping = STAY_MAPPING.replace("outcome: {death_time: death}", "")
    site = write_site(tmp_path, mapping, cases=STAYS_CSV)
    assert load_site_cohort(site, tmp_path).site.outcome == "icu"
    cohort = load_site_cohort(site, tmp_path, "30_day?")
    assert (cohort.site.outcome, cohort.site.outcome_is_death) == ("death_90_day", True)
    assert get_findings(cohort)["other_outcome:outcome"] == ("warning", 1)
    write_site(tmp_path, mapping.partition("  death_90_day")[0])
    with pytest.raises(PeriopError, match="does not give the outcome 30_day"):
        load_site_cohort(site, tmp_path, "30_day?")


def test_column_of_any_outcome_is_not_a_predictor(tmp_path):
    mapping = """
    variables:
      days: {label: Days, kind: measurement, known: before}
      many: {label: Many, kind: flag, known: before, derived: {grade_of: days, above: 1}}
    cases: {file: cases, columns: {age: age, days: ICU_days}}
    outcome: {died_in_hospital: died}
    outcomes: {icu: {column: icu days, above: 0}}
    """
    cohort = write_and_load_site(tmp_path, mapping, cases="age,ICU days,died\n50,0,0\n60,2,1\n")
    predictors = resolve_predictors([cohort], "before_surgery", load_parameters().predictors)
    assert list(predictors.variables) == ["age"]
    assert get_findings(cohort).keys() == {"defines_outcome:days", "defines_outcome:many"}


@pytest.mark.parametrize(
    ("prediction_time", "expected"),
    [
        ("before_surgery", [None, None, None, None, "No"]),
        ("during_surgery", [None, None, None, "Invalid", "No"]),
        ("end_of_surgery", [None, "Shorter", "Died", "Invalid", "No"]),
    ],
)
def test_exclusions_depend_on_the_prediction_time(tmp_path, prediction_time, expected):
    mapping = """
    cases: {file: cases, case_id: id, start: start, end: end, discharge: left}
    outcome: {death_time: death}
    eligibility: {valid_times: true, min_duration_minutes: 15, needs_series: true}
    events:
      first: {file: first, case_id: id, time: time, items: {hr: hr}}
      second: {file: second, case_id: id, time: time, items: {spo2: spo2}}
    """
    cases = "id,start,end,left,death\na,0,60,99,\nb,0,9,99,\nc,0,60,99,30\nd,0,,99,\ne,0,60,99,\n"
    first, second = "id,time,hr\na,5,70\nb,5,70\ne,61,70\n", "id,time,spo2\nc,5,99\nd,5,99\n"
    site = write_site(tmp_path, mapping, cases=cases, first=first, second=second)
    reasons = load_site_cohort(site, tmp_path, prediction_time=prediction_time).cases["exclusion"]
    assert [reason and reason.split()[0] for reason in reasons] == expected


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("vitaldb", {"icu_admission": (5968, 1165), "in_hospital": (5968, 51)}),
        ("cardiacsurgery", {"death_30_day": (5595, 361), "death_90_day": (5595, 416)}),
    ],
)
def test_open_cohorts_match_published_counts(open_data_root, site, expected):
    cohorts = load_cohorts(site, open_data_root, list(expected), "end_of_surgery")
    assert {
        cohort.site.outcome: (cohort.study_cases.height, cohort.study_cases["outcome"].sum())
        for cohort in cohorts
    } == expected
