"""Joins add columns to a table, and neither multiply nor lose its rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from tests.site_files import get_column_by_case, get_findings, write_and_load_site

OPERATIONS = "id,patient,age,kind\n1,12,50,op\n2,12,51,op\n3,013,70,op\n4,14,80,op\n"
PATIENTS = "patient,sex,dead\n12.0,F,0\n013,M,1\n14,M,\n99,F,0\n99,M,0\n"


def load_joined_site(directory, join="on: patient", columns="sex: sex", where="{}", **tables):
    mapping = f"""
    cases:
      file: operations
      case_id: id
      patient_id: patient
      where: {where}
      columns: {{{columns}}}
      joins:
        patients: {{file: patients, {join}}}
    outcome: {{died_in_hospital: dead}}
    """
    tables = {"operations": OPERATIONS, "patients": PATIENTS} | tables
    return write_and_load_site(directory, mapping, **tables)


def test_keys_match_as_ids_do(tmp_path):
    cohort = load_joined_site(tmp_path)
    assert cohort.cases["sex"].to_list() == ["female", "female", "male", "male"]
    assert get_column_by_case(cohort, "outcome") == {"1": 0, "2": 0, "3": 1, "4": None}


@pytest.mark.parametrize("seed", range(3))
def test_chained_joins_equal_a_prejoined_table(tmp_path, seed):
    rng = np.random.default_rng(seed)
    patients = pl.DataFrame({"mrn": range(20), "sex": rng.choice(["F", "M"], 20)})
    stays = pl.DataFrame(
        {
            "ward": np.arange(40) % 2,
            "number": np.arange(40) // 2,
            "patient": rng.integers(20, size=40),
            "weight": rng.integers(100, 200, 40),
            "weight_unit": rng.choice(["kg", "lb"], 40),
            "dead": rng.integers(2, size=40),
        }
    ).sample(fraction=1, shuffle=True, seed=seed)
    operations = stays["ward", "number"].sample(60, with_replacement=True, seed=seed)
    operations = operations.with_row_index("id")
    joined = operations.join(stays, ["ward", "number"]).join(
        patients, left_on="patient", right_on="mrn"
    )
    mapping = """
    outcome: {died_in_hospital: dead}
    cases:
      file: operations_*
      case_id: id
      patient_id: patient
      columns: {sex: sex, weight: weight}
    """
    joins = """\
      joins:
        stays: {file: stays_*, on: [ward, number]}
        patients: {file: patients, on: {patient: mrn}}
    """
    tables = {"operations_a": operations[:9], "operations_b": operations[9:], "patients": patients}
    tables |= {"stays_a": stays[:30], "stays_b": stays[30:]}
    actual = write_and_load_site(tmp_path / "a", mapping.rstrip(" ") + joins, **tables)
    expected = write_and_load_site(tmp_path / "b", mapping, operations_a=joined)
    assert_frame_equal(actual.cases, expected.cases)


@pytest.mark.parametrize(
    ("join", "patients", "message"),
    [
        ("on: patient", PATIENTS + "12,F,0\n", "2 of 4 operations match several rows"),
        ("on: patient", PATIENTS.replace("12.0", "15"), "2 of 4 operations have no row"),
        ("on: patient, where: {sex: F}", PATIENTS, "2 of 4 operations have no row"),
        ("on: patient, unmatched: keep", PATIENTS.replace("013", "13"), "1 key.* leading zeros"),
        ("on: {id: patient}, unmatched: keep", PATIENTS, "No operation has a row"),
        ("on: patient, unmatched: keep", "patient,sex,dead\n", "No operation has a row"),
        ("on: patints", PATIENTS, "no column 'patints'. Did you mean 'patient'"),
        ("on: {patient: mrn}", PATIENTS, "patients.csv has no column 'mrn'"),
        ("on: patient, fill: {dead: 0}", PATIENTS, "fill needs unmatched: keep"),
        ("on: patient, dataset: x", PATIENTS, "either file or dataset"),
        ("on: patient", PATIENTS.replace("sex", "sexe"), "no column 'sex'. Did you mean 'sexe'"),
    ],
)
def test_invalid_join_is_an_error_without_patient_values(tmp_path, join, patients, message):
    with pytest.raises(PeriopError, match=message) as error:
        load_joined_site(tmp_path, join, patients=patients)
    assert "12" not in str(error.value).replace(str(tmp_path), "")


def test_only_fill_makes_absence_an_outcome(tmp_path):
    deaths = {"columns": "age: age", "patients": "patient,dead\n013,1\n14,\n"}
    cohort = load_joined_site(tmp_path, "on: patient, unmatched: keep", **deaths)
    assert cohort.cases["outcome"].to_list() == [None, None, 1, None]
    join = "on: patient, unmatched: keep, fill: {dead: 0}"
    cohort = load_joined_site(tmp_path, join, **deaths)
    assert cohort.cases["outcome"].to_list() == [0, 0, 1, None]
    assert get_findings(cohort)["unmatched_join:patients"] == ("note", 2)
    with pytest.raises(PeriopError, match=r"1 operation.* outcome cannot be looked up"):
        load_joined_site(tmp_path, join, **deaths, operations=OPERATIONS + "5,UNKNOWN,60,op\n")


def test_rows_that_where_excludes_need_no_single_match(tmp_path):
    operations = OPERATIONS + "5,77,60,visit\n6,99,60,visit\n"
    cohort = load_joined_site(tmp_path, where="{kind: op}", operations=operations)
    assert cohort.cases["exclusion"].is_null().to_list()[:3] == [True] * 3
    assert cohort.cases["sex"].to_list()[3:] == ["male", None, None]


def test_death_on_an_excluded_row_counts_for_the_patient(tmp_path):
    mapping = """
    time: {unit: days}
    cases:
      {file: operations, case_id: id, patient_id: patient, start: day, where: {kind: op},
       joins: {stays: {file: stays, on: id}}}
    outcome: {kind: 30_day, death_time: died, deaths_after_discharge: true}
    """
    operations = "id,patient,day,kind\n1,7,0,op\n2,7,10,visit\n3,8,0,op\n"
    stays = "id,died\n1,\n2,12\n3,\n"
    cohort = write_and_load_site(tmp_path, mapping, operations=operations, stays=stays)
    assert cohort.cases["outcome"].gather([0, 2]).to_list() == [1, 0]


def test_clashing_column_must_be_qualified(tmp_path):
    patients = "patient,age,dead\n12,50,0\n013,70,1\n14,80,0\n"
    with pytest.raises(PeriopError, match=r"ambiguous: cases\.age and patients\.age differ"):
        load_joined_site(tmp_path, columns="age: age", patients=patients)
    for name, expected in (("cases.age", 51), ("patients.age", 50)):
        cohort = load_joined_site(tmp_path, columns=f"age: {name}", patients=patients)
        assert get_column_by_case(cohort, "age")["2"] == expected


def test_long_tables_take_items_and_times_from_joins(tmp_path):
    mapping = """
    cases: {file: operations, case_id: id, patient_id: patient, start: start, admission: admitted}
    outcome: {died_in_hospital: dead}
    events:
      labs:
        {file: labs, patient_id: patient, time: time, item: tests.name, value: value,
         items: {preop_hb: Hb}, joins: {tests: {file: tests, on: {test: id}}}}
    history:
      diagnoses:
        {file: diagnoses, patient_id: patient, code: code, time: stays.left,
         joins: {stays: {file: stays, on: stay}}}
    """
    tables = {
        "operations": "id,patient,admitted,start,dead\n1,7,9000,9500,0\n2,8,9000,9500,1\n",
        "labs": "patient,time,test,value\n7,9100,1,12\n8,9100,2,13\n",
        "tests": "id,name\n1,Hb\n2,Other\n",
        "diagnoses": "patient,stay,code\n7,a,E119\n8,b,E119\n",
        "stays": "stay,left\na,100\nb,20000\n",
    }
    cases = write_and_load_site(tmp_path, mapping, **tables).cases
    assert cases["preop_hb", "diabetes"].rows() == [(12, 1), (None, 0)]
    for stays, message in [
        ("stay,left\na,100\n", "1 of 2 rows of diagnoses.csv have no row in 'stays'"),
        ("stay,left\na,100\nb,1\nb,2\n", "1 key.* several rows in 'stays'"),
    ]:
        with pytest.raises(PeriopError, match=message):
            write_and_load_site(tmp_path, mapping, **tables | {"stays": stays})
