"""Operations, stays and deaths, on CDM tables whose results are worked by hand."""

import random
from datetime import datetime, timedelta

import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.schema.mapping import load_mapping
from periop.sources.omop.procedures import merge_procedures
from tests.omop_site import HEADERS, MAPPING, write_and_load_omop_site, write_omop_site
from tests.site_files import get_column_by_case


def test_operations_are_selected_by_concept_ancestor_source_concept_and_prefix(tmp_path):
    mapping = """
        format: omop
        omop: {procedures: [100, 999], descendants_of: 50, source_concepts: 7, source_prefixes: 0D,
          exclude: 52}
    """
    rows = ["100,0,a", "51,0,a", "52,0,a", "0,7,a", "0,0,0DTJ4ZZ", "0,0,0BH17EZ", "300,0,a"]
    header = "procedure_occurrence_id,person_id,procedure_date,procedure_concept_id,"
    header += "procedure_source_concept_id,procedure_source_value\n"
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        mapping,
        patient_count=7,
        procedure_occurrence=header
        + "".join(f"{n},{n},2024-03-10,{row}\n" for n, row in enumerate(rows, start=1)),
        concept_ancestor=["50,51", "50,52", "60,300"],
    )
    assert cohort.cases["case_id"].to_list() == ["1", "2", "4", "5"]
    assert findings["omop_unmatched_concepts:omop.procedures"] == 1
    assert findings["omop_unselected_rows:procedure_occurrence"] == 3
    assert findings["omop_unmapped_rows:procedure_occurrence"] == 1


def test_overlapping_procedures_are_one_operation(tmp_path):
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        procedure_occurrence=[
            "1,1,101,2024-03-10,2024-03-10 00:00:00",  # a billing row
            "2,1,100,2024-03-10,2024-03-10 09:00:00,2024-03-10 11:00:00",
            "3,1,101,2024-03-10,2024-03-10 10:00:00,2024-03-10 11:30:00",
            "4,1,101,2024-03-10,2024-03-10 10:30:00",
            "5,1,100,2024-03-10,2024-03-10 22:00:00,2024-03-11 01:00:00",  # a reoperation
            "6,1,101,2024-03-11",
            "7,1,100,2024-03-12,2024-03-12 09:00:00,2024-03-12 09:00:00",  # a copied start
            "8,1,100,2024-03-12,2024-03-12 15:00:00",
        ],
    )
    assert get_column_by_case(cohort, "duration_minutes") == {"2": 150, "5": 180, "7": None}
    assert findings["omop_merged_rows:procedure_occurrence"] == 5


def test_merging_equals_plain_interval_union_in_any_row_order():
    rng, origin, rows, expected = random.Random(0), datetime(2024, 3, 10, 0, 1), [], []
    for person_id in range(100):
        starts = sorted(rng.sample(range(0, 3000, 10), 6))
        merged = []
        for minute in starts:
            start = origin + timedelta(minutes=minute)
            end = start + timedelta(minutes=rng.randrange(10, 500, 10))
            rows.append((len(rows), person_id, 100, None, start, end))
            if merged and start <= merged[-1][2]:
                merged[-1][2] = max(merged[-1][2], end)
            else:
                merged.append([len(rows) - 1, start, end])
        expected += map(tuple, merged)
    rng.shuffle(rows)
    names = ["procedure_occurrence_id", "person_id", "procedure_concept_id", "visit_occurrence_id"]
    operations = merge_procedures(
        pl.DataFrame(rows, [*names, "start_time", "end_time"], orient="row"), 48
    )
    assert operations.select(names[0], "start_time", "end_time").rows() == expected


@pytest.mark.parametrize("column", ["discharged_to_concept_id", "discharge_to_concept_id"])
def test_in_hospital_death_by_table_or_disposition(tmp_path, column):
    header = HEADERS["visit_occurrence"].replace("discharged_to_concept_id", column)
    visits = [
        "1,1,9201,2024-03-08,,2024-03-15,,4216643,",  # absent from DEATH
        "2,2,9201,2024-03-08,,2024-03-15,2024-03-15 08:00:00,,",  # dies on the day of discharge
        "3,3,9201,2024-03-08,,2024-03-15,,0,",  # dies at home
        "4,4,9201,2024-03-08,,2024-03-15,,,32220",  # still a patient
        "5,5,9201,2023-01-01,,2023-01-05,,,",  # the linked visit is another stay
        "6,6,9202,2024-03-10,,2024-03-10,,,",  # a theatre encounter within the next visit
        "60,6,9201,2024-03-08,,2024-03-15,,,",
        "7,7,9201,2024-03-08,,2024-03-10,,,",  # dies on the day of surgery
    ]
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        patient_count=7,
        visit_occurrence="\n".join([header + ",visit_type_concept_id", *visits]),
        death=["2,2024-03-15", "3,2024-03-20", "3,2024-04-20", "6,2024-03-14", "7,2024-03-10"],
    )
    assert cohort.cases["outcome"].to_list() == [1, 1, 0, None, None, 1, 1]
    assert findings["omop_no_visit:visit_occurrence"] == 1
    assert findings["omop_conflicting_deaths:death"] == 1


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [("30_day", [0, None, 1, 0, None]), ("death_35_day", [None, None, 1, 1, None])],
)
def test_lost_follow_up_is_unknown(tmp_path, outcome, expected):
    named_outcome = "{label: Death, time: follow_up_days, status: died, within_days: 35}"
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        MAPPING + f"outcomes: {{death_35_day: {named_outcome}}}",
        outcome,
        patient_count=5,
        observation_period=["1,2020-01-01", "1,2024-04-09", "2,2024-04-08", "3,2024-03-15"],
        death=["3,2024-04-09", "4,2024-04-10"],
    )
    assert cohort.cases["outcome"].to_list() == expected
    assert findings["omop_lost_follow_up:observation_period"] == 2


def test_demographics_with_partial_dates_and_repeated_people(tmp_path):
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        patient_count=6,
        person=[
            *("1,8532,1960,3,10", "1,8532,1960,3,10", "2,8507,1960", "3,0,2024,3"),
            *("4,8507,1950", "4,8532,1950", "5,8507,1960,13,40"),
        ],
    )
    assert cohort.cases["age"].to_list() == [64, 64, 0, 74, 64, None]
    assert cohort.cases["sex"].to_list() == ["female", "male", None, None, "male", None]
    assert findings["omop_repeated_rows:person"] == 2
    assert findings["omop_no_person:person"] == 1


def test_emergency_admission_ignores_later_emergency_visit(tmp_path):
    cohort, _ = write_and_load_omop_site(
        tmp_path,
        patient_count=5,
        visit_occurrence=[
            *("1,1,262,2024-03-08,,2024-03-15", "2,2,9201,2024-03-08,,2024-03-15"),
            *("3,3,9201,2024-03-08,,2024-03-15", "30,3,9203,2024-03-07,,2024-03-08"),
            *("4,4,9202,2024-03-10,,2024-03-10", "5,5,0,2024-03-08,,2024-03-15"),
            "40,4,9203,2024-03-10,2024-03-10 20:00:00,2024-03-10",
        ],
    )
    assert cohort.cases["emergency_admission"].to_list() == [1, 0, 1, 0, None]


@pytest.mark.parametrize(("days", "expected"), [((15, 15, 10), [("error", 2)]), ((15, 10, 10), [])])
def test_majority_of_operations_on_day_of_discharge_is_an_error(tmp_path, days, expected):
    rows = [f"{n},{n},100,2024-03-{day}" for n, day in enumerate(days, start=1)]
    cohort, _ = write_and_load_omop_site(tmp_path, patient_count=3, procedure_occurrence=rows)
    findings = cohort.findings.filter(check="omop_on_discharge_day")
    assert findings["severity", "count"].rows() == expected


def test_large_and_negative_ids_are_exact(tmp_path):
    first, second = -(2**62) - 1, -(2**62) - 2  # equal as floats
    site = {
        "person": [f"{first},8532,1960", f"{second},8507,1950"],
        "procedure_occurrence": [f"{n},{n},100.0,2024-03-10,,,NULL" for n in (first, second)],
        "visit_occurrence": [f"{n},{n},9201,2024-03-08,,2024-03-15" for n in (first, second)],
        "measurement": [f"{second},3000963,2024-03-09,,12,8713"],
    }
    cohort, _ = write_and_load_omop_site(tmp_path, **site)
    assert cohort.cases.select("patient_id", "sex", "preop_hb").rows() == [
        (str(first), "female", None),
        (str(second), "male", 12),
    ]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"person": ["4.61169E+18,8532,1960"]}, "person.csv, line 2, column 'person_id'.*exact"),
        ({"person": [f"{2**62}.0,8532,1960"]}, "not an exact integer"),
        ({"death": ["1,"]}, "death.csv, line 2, column 'death_date' is empty"),
        ({"death": ["1,2024-03-45"]}, "line 2, column 'death_date'.*'9999-99-99'"),
        ({"death": None}, "DEATH is absent"),
        ({"visit_occurrence": None}, "no table VISIT_OCCURRENCE"),
        ({"person": "person_id,sex,year_of_birth\n1,F,1960"}, "no column 'gender_concept_id'"),
        ({"procedure_occurrence": ["1,1,5,2024-03-10"]}, "No row of PROCEDURE_OCCURRENCE"),
        ({"procedure_occurrence": ["1,,100,2024-03-10"]}, "column 'person_id' is empty"),
        ({"death": ["1,2024-03-12,2024-03-12T05:00:00Z"]}, "time: {zone"),
        ({"mapping": "{format: omop, omop: {descendants_of: 50}}"}, "needs the table CONCEPT_ANC"),
    ],
)
def test_invalid_tables_are_rejected(tmp_path, tables, message):
    with pytest.raises(PeriopError, match=message):
        write_and_load_omop_site(tmp_path, **tables)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("format: omop", "omop: list the procedures"),
        ("{format: omop, omop: {procedures: 0}}", "greater than 0"),
        ("{format: omop, omop: {procedure: 1}}", "Did you mean 'procedures'"),
        ("{format: omop, omop: {procedures: 1, dataset: omop}}", "must contain {table}"),
        ("{omop: {procedures: 1}, cases: {file: a}}", "needs format: omop"),
        (MAPPING + "cases: {file: theatre_log}", "cases.joins"),
        (MAPPING + "events: {labs: {items: {preop_hb: creatinin}}}", "mean 'creatinine'"),
        (MAPPING + "history: {diagnoses: {code: concept_ids}}", "concept ids under flags"),
    ],
)
def test_invalid_mappings_are_rejected(tmp_path, mapping, message):
    with pytest.raises(PeriopError, match=message):
        load_mapping(str(write_omop_site(tmp_path, mapping)))
