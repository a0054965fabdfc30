"""`recovery_seconds`: the readings that closely follow an impossible one are artefacts too."""

import numpy as np
import polars as pl
import pytest

from periop.core.errors import PeriopError
from tests.site_files import get_event_values, get_findings, write_and_load_site

MAPPING = """
time: {unit: seconds}
variables: {art_mbp: {high: 200, recovery_seconds: 60}}
cases: {file: cases, case_id: op, start: start, end: end}
outcome: {died_in_hospital: died}
events:
  chart:
    {file: chart_*, case_id: op, time: time, item: item, value: value, same_names: [art_mbp, hr]}
"""
CASES_CSV = "op,start,end,died\na,0,3600,0\nb,0,3600,1\n"


def load_readings(data_root, rows, mapping=MAPPING):
    """Load `rows` of (op, time, item, value), dealt alternately into two files."""
    chart = pl.DataFrame(rows, ["op", "time", "item", "value"], orient="row")
    return write_and_load_site(
        data_root, mapping, cases=CASES_CSV, chart_1=chart[::2], chart_2=chart[1::2]
    )


def list_readings(cohort):
    return {(op, round(minute * 60), name) for op, name, minute in get_event_values(cohort)}


def test_readings_after_a_flush_are_rejected_and_counted(tmp_path):
    pressures = {90: 80, 100: 300, 110: 170, 160: 90, 161: 82}
    rows = [("a", time, "art_mbp", value) for time, value in pressures.items()]
    cohort = load_readings(tmp_path, [*rows, ("a", 110, "hr", 70), ("b", 110, "art_mbp", 75)])
    assert list_readings(cohort) == {
        ("a", 90, "art_mbp"),
        ("a", 161, "art_mbp"),
        ("a", 110, "hr"),
        ("b", 110, "art_mbp"),
    }
    findings = get_findings(cohort)
    assert findings["out_of_range:art_mbp"][1] == 1
    assert findings["sensor_recovery:art_mbp"] == ("note", 2)
    assert sorted(cohort.rejections["value"]) == [90, 170, 300]


def test_recovery_matches_a_naive_filter_in_any_row_order(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (str(rng.choice(["a", "b"])), int(time), str(rng.choice(["art_mbp", "hr"])), int(value))
        for time, value in zip(
            rng.integers(0, 3600, 600), rng.choice([5, 80, 80, 80, 310], 600), strict=True
        )
    ]
    artefacts = [(op, time) for op, time, name, value in rows if name == "art_mbp" and value != 80]
    expected = {
        (op, time, name)
        for op, time, name, value in rows
        if value == 80
        and (name == "hr" or not any(op == other and 0 < time - t <= 60 for other, t in artefacts))
    }
    cohort = load_readings(tmp_path, rows)
    assert get_findings(cohort)["sensor_recovery:art_mbp"][1] > 50
    assert list_readings(cohort) == expected


@pytest.mark.parametrize("name", ["age", "nepi"])
def test_recovery_needs_a_series_of_measurements(tmp_path, name):
    mapping = MAPPING.replace("{art_mbp: {high: 200,", f"{{{name}: {{")
    with pytest.raises(PeriopError, match="recovery_seconds needs a series of kind measurement"):
        load_readings(tmp_path, [("a", 1, "hr", 70)] * 2, mapping)
