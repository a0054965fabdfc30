"""Kidney injury by the KDIGO creatinine criteria, against hand-worked cases and a slow version."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

from periop.core.errors import PeriopError
from tests.site_files import (
    get_column_by_case,
    get_findings,
    load_site_cohort,
    write_and_load_site,
    write_site,
)

MAPPING = """
time: {unit: hours}
cases: {file: cases, case_id: id, patient_id: patient, start: start, end: end}
outcomes: {kidney_injury: {kind: kdigo}}
events:
  labs: {file: labs, patient_id: patient, time: time, items: {preop_creatinine: value}}
"""
MINUTE = 1 / 60
# Surgery runs from hour -3 to hour 0. By case: ({hour: mg/dL}, expected label).
HAND_WORKED_CASES = {
    "unchanged": ({-20: 1.0, 24: 1.0}, 0),
    "rise_at_boundary": ({-20: 1.1, 24: 1.4}, 1),  # 1.4 - 1.1 < 0.3 in floating point
    "rise_below_boundary": ({-20: 1.1, 24: 1.39}, 0),
    "rise_at_48_hours": ({-20: 1.0, 48: 1.3}, 1),
    "rise_after_48_hours": ({-20: 1.0, 48 + MINUTE: 1.3}, 0),
    "ratio_at_boundary": ({-20: 0.8, 100: 1.2}, 1),  # 1.2 < 1.5 * 0.8 in floating point
    "ratio_below_boundary": ({-20: 0.8, 100: 1.19}, 0),
    "ratio_without_rise": ({-20: 0.4, 24: 0.6}, 1),
    "ratio_at_7_days": ({-20: 1.0, 168: 1.5}, 1),
    "ratio_after_7_days": ({-20: 1.0, 24: 1.0, 168 + MINUTE: 3.0}, 0),
    "later_rise_in_48_hours": ({-20: 1.0, 72: 1.0, 120: 1.3}, 1),
    "later_rise_over_48_hours": ({-20: 1.0, 72: 1.0, 120 + MINUTE: 1.3}, 0),
    "fall": ({-20: 2.0, 10: 2.1, 30: 1.0}, 0),
    "last_baseline": ({-900: 0.5, -20: 1.0, 24: 1.1}, 0),
    "intraoperative_peak": ({-20: 1.0, -1: 2.0, 24: 1.0}, 0),
    "impossible_then_injury": ({-20: 1.0, 24: 150, 48: 2.0}, 1),
    "impossible_then_normal": ({-20: 1.0, 24: 150, 48: 1.0}, None),
    "no_baseline": ({24: 1.0, 48: 3.0}, None),
    "expired_baseline": ({-24 * 181: 1.0, 24: 3.0}, None),
    "intraoperative_baseline": ({-1: 1.0, 24: 3.0}, None),
    "no_later_result": ({-20: 1.0, 0: 2.0, 169: 2.0}, None),
}


def load_results(data_root, results_by_case, mapping=MAPPING, scale=1):
    ids = list(results_by_case)
    cases = pl.DataFrame({"id": ids, "patient": ids}).with_columns(start=-3, end=0)
    rows = [
        (case_id, float(hour), value * scale)
        for case_id, results in results_by_case.items()
        for hour, value in results.items()
    ]
    labs = pl.DataFrame(rows, {"patient": str, "time": float, "value": float}, orient="row")
    return write_and_load_site(data_root, mapping, cases=cases, labs=labs.reverse())


@pytest.mark.parametrize(
    ("item", "scale"),
    [
        ("preop_creatinine: value", 1),
        ("creatinine: value", 1),
        ("postop_creatinine: value", 1),
        ("preop_creatinine: {name: value, unit: umol/L}", 88.4),
    ],
)
def test_labels_match_hand_worked_cases(tmp_path, item, scale):
    results = {name: case[0] for name, case in HAND_WORKED_CASES.items()}
    mapping = MAPPING.replace("preop_creatinine: value", item)
    cohort = load_results(tmp_path, results, mapping, scale)
    assert get_column_by_case(cohort, "outcome") == {
        name: case[1] for name, case in HAND_WORKED_CASES.items()
    }
    findings = get_findings(cohort)
    assert findings["no_baseline:kidney_injury"] == ("warning", 3)
    assert findings["no_later_result:kidney_injury"] == ("warning", 1)
    assert findings["unusable_result:kidney_injury"] == ("warning", 1)


@pytest.mark.parametrize(
    "variables",
    ["", "variables: {preop_creatinine: {unit: umol/L, high: 3000, typical: [20, 999]}}"],
)
def test_rise_of_26_5_micromoles_is_injury(tmp_path, variables):
    mapping = MAPPING.replace(": value}", ": {name: value, unit: µmol/L}}") + variables
    results = {"a": {-20: 100, 24: 126.5}, "b": {-20: 100, 24: 126.4}}
    assert load_results(tmp_path, results, mapping).cases["outcome"].to_list() == [1, 0]


def test_labels_match_slow_version_on_random_results(tmp_path):
    def compute_label(results):  # in integer hundredths of mg/dL
        before = [value for hour, value in results if hour < -3]
        after = [(hour, value) for hour, value in results if 0 < hour <= 168]
        if not (before and after):
            return None
        pairs = combinations([(0, before[-1]), *after], 2)
        has_rise = any(b[0] - a[0] <= 48 and b[1] - a[1] >= 30 for a, b in pairs)
        return int(has_rise or any(2 * value >= 3 * before[-1] for _, value in after))

    rng = np.random.default_rng(0)
    results = {
        f"c{index}": {
            int(hour): int(rng.integers(8, 14)) * 10
            for hour in np.unique(rng.integers(-6, 18, rng.integers(1, 9)) * 12)
        }
        for index in range(400)
    }
    expected = {name: compute_label(list(values.items())) for name, values in results.items()}
    assert set(expected.values()) == {0, 1, None}
    assert get_column_by_case(load_results(tmp_path, results, scale=0.01), "outcome") == expected


def test_each_operation_of_a_patient_has_its_own_baseline_and_period(tmp_path):
    cases = "id,patient,start,end\na,p,0,2\nb,p,100,102\nc,p,1000,1002\n"
    labs = "patient,time,value\np,-5,1\np,26,2\np,130,2.1\np,990,1\np,1020,1.1\n"
    cohort = write_and_load_site(tmp_path, MAPPING, cases=cases, labs=labs)
    assert cohort.cases["outcome"].to_list() == [1, 0, 0]


def test_baseline_column_is_used_without_a_timed_baseline(tmp_path):
    mapping = MAPPING.replace("end: end}", "end: end, columns: {preop_creatinine: first}}")
    cases = "id,patient,start,end,first\na,a,0,2,1\nb,b,0,2,1\nc,c,0,2,\n"
    labs = "patient,time,value\na,26,1.5\nb,-5,1.4\nb,26,1.5\nc,26,1.5\n"
    cohort = write_and_load_site(tmp_path, mapping, cases=cases, labs=labs)
    assert cohort.cases["outcome"].to_list() == [1, 0, None]
    assert cohort.cases["preop_creatinine"].to_list() == [1, 1, None]


@pytest.mark.parametrize("times", ["2024-03-30 09:00,2024-03-30 11:00", "2024-03-30,2024-03-30"])
def test_dates_count_in_calendar_days_across_a_clock_change(tmp_path, times):
    mapping = MAPPING.replace("unit: hours", "unit: calendar, zone: Europe/London")
    results = {
        "day_0": ("03-30", 2, None),
        "day_2": ("04-01", 1.3, 1),
        "day_3": ("04-02", 1.3, 0),
        "day_7": ("04-06", 1.5, 1),
        "day_8": ("04-07", 1.5, None),
    }
    cases = "id,patient,start,end\n" + "".join(f"{name},{name},{times}\n" for name in results)
    labs = "patient,time,value\n" + "".join(
        f"{name},2024-03-29,1\n{name},2024-{day},{value}\n"
        for name, (day, value, _) in results.items()
    )
    cohort = write_and_load_site(tmp_path, mapping, cases=cases, labs=labs)
    assert cohort.cases["outcome"].to_list() == [label for *_, label in results.values()]


def test_unreadable_later_result_is_not_a_negative_label(tmp_path):
    cases = "id,patient,start,end\na,a,0,2\n"
    labs = "patient,time,value\na,-5,1\na,20,1\na,40,see note\n"
    assert (
        write_and_load_site(tmp_path, MAPPING, cases=cases, labs=labs).cases["outcome"][0] is None
    )


def test_postoperative_results_do_not_reach_predictors(tmp_path):
    mapping = MAPPING.replace(": value}", ": value, creatinine: value}")
    first, second = (
        load_results(tmp_path, {"a": {-20: 1.0, -1: 1.1, 24: peak}}, mapping) for peak in (1.0, 3.0)
    )
    assert (first.cases["outcome"][0], second.cases["outcome"][0]) == (0, 1)
    assert first.cases.drop("outcome").equals(second.cases.drop("outcome"))
    assert second.events.collect()["value"].to_list() == pytest.approx([1.1])


def test_mapping_without_creatinine_raises(tmp_path):
    with pytest.raises(PeriopError, match="Under events, map one of preop_creatinine"):
        load_results(tmp_path, {"a": {-20: 10}}, MAPPING.replace("creatinine", "hb"))


def test_labels_agree_with_published_vitaldb_ratio_labels(tmp_path, open_data_root):
    path = open_data_root / "vitaldb-series/creatinine.csv"
    if not path.exists():
        pytest.skip("vitaldb-series is absent")
    mapping = """
    time: {unit: seconds}
    cases: {file: cases, case_id: caseid, start: opstart, end: opend}
    outcomes: {kidney_injury: {kind: kdigo}}
    events:
      baseline:
        {file: labs, case_id: caseid, time: baseline_dt, items: {preop_creatinine: baseline_cr}}
      peak:
        {file: labs, case_id: caseid, time: postop_dt_of_max,
         items: {postop_creatinine: postop_max_cr}}
    """
    cases = pl.read_csv(
        open_data_root / "vitaldb/clinical_data.csv", columns=["caseid", "opstart", "opend"]
    )
    site = write_site(tmp_path, mapping, cases=cases, labs=path.read_bytes())
    labels = load_site_cohort(site, tmp_path).cases.select(
        "outcome", caseid=pl.col("case_id").cast(int)
    )
    rows = pl.read_csv(path).join(cases, on="caseid").join(labels, on="caseid")
    delay_seconds = pl.col("postop_dt_of_max") - pl.col("opend")
    has_rise = (pl.col("postop_max_cr") - pl.col("baseline_cr")).round(2) >= 0.3
    expected = (pl.col("aki") == 1) | (has_rise & (delay_seconds <= 48 * 3600))
    # One peak, 59 times its baseline, is outside the possible range.
    is_known = (delay_seconds > 0) & (pl.col("postop_max_cr") <= 30)
    assert rows["outcome"].equals(rows.select(pl.when(is_known).then(expected.cast(pl.Int8)))[:, 0])
    assert (labels["outcome"].count(), labels["outcome"].sum()) == (3214, 199)
