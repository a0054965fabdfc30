"""The open OMOP extracts, compared with SQL on the same files."""

import csv
import gzip
import sqlite3
from contextlib import closing

import pytest

from periop.schema.omop_concepts import load_concept_map
from tests.omop_site import load_omop_site


@pytest.fixture(scope="module")
def query_cdm(open_data_root):
    with closing(sqlite3.connect(":memory:")) as connection:
        for schema, name in (("synthea", "omop-synthea"), ("mimic", "omop-mimic-demo")):
            connection.execute(f"ATTACH ':memory:' AS {schema}")
            for path in (open_data_root / name).glob("*.csv.gz"):
                with gzip.open(path, "rt", encoding="utf-8") as file:
                    header, *rows = csv.reader(file)
                table = f'{schema}."{path.name.split(".")[0]}"'
                connection.execute(f"CREATE TABLE {table} ({', '.join(header)})")
                placeholders = ", ".join("?" * len(header))
                connection.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)
        yield lambda sql: connection.execute(sql).fetchall()


def test_concept_map_agrees_with_vocabulary(query_cdm):
    vocabulary = query_cdm("SELECT concept_id, concept_code, concept_name FROM synthea.concept")
    concepts = {concept_id: (code, name) for concept_id, code, name in vocabulary}
    checked_count = 0
    for section, groups in load_concept_map().items():
        if section in ("default_units", "unit_aliases", "sex", "race"):
            continue
        entries = [entry for rows in groups.values() for entry in rows.items()]
        for concept_id, (code, name, source) in entries:
            if source == "eunomia":
                assert concepts[concept_id][0] == code
                assert concepts[concept_id][1].startswith(name)
                checked_count += 1
    assert checked_count > 140


def test_synthea_agrees_with_sql(open_data_root, query_cdm, tmp_path):
    # It has little surgery, so anxiety assessments and colonoscopies are added for their number.
    concepts = "4117038, 4125906, 4015701, 4249893, 46272472"
    site = tmp_path / "omop-synthea.yml"
    site.write_text(f"format: omop\nomop: {{procedures: [{concepts}]}}")
    cohort, _ = load_omop_site(site, open_data_root)

    def select_latest(concept_ids, days=180):
        return f"""(SELECT CAST(value_as_number AS REAL) FROM synthea.measurement m
            WHERE m.person_id = o.person_id AND measurement_concept_id IN ({concept_ids})
            AND measurement_date < day AND measurement_date >= date(day, '-{days} days')
            ORDER BY measurement_date DESC, 1 LIMIT 1)"""  # the lower of two on one day

    concept_ids = {
        "preop_creatinine": "'3016723', '3051825'",
        "preop_sodium": "'3019550', '3000285'",
        "preop_glucose": "'3004501', '3000483'",
        "preop_hba1c": "'3004410'",
        "preop_cholesterol": "'3027114'",
        "weight": "'3025315'",
    }
    latest_values = ", ".join(map(select_latest, concept_ids.values()))
    expected = query_cdm(f"""
        SELECT id, o.person_id, gender_source_value, {latest_values}
        FROM (SELECT min(CAST(procedure_occurrence_id AS INT)) id, person_id, procedure_date day
              FROM synthea.procedure_occurrence
              WHERE CAST(procedure_concept_id AS INT) IN ({concepts}) GROUP BY 2, 3) o
        JOIN synthea.person USING (person_id) ORDER BY CAST(id AS TEXT)
    """)
    actual = cohort.cases.select("case_id", "patient_id", "sex", *concept_ids).rows()
    assert len(actual) == len(expected) > 150
    assert sum(value is not None for row in expected for value in row[3:]) > 100
    for row, (case_id, person_id, sex, *values) in zip(actual, expected, strict=True):
        assert (row[0], row[1], row[2][0].upper()) == (str(case_id), person_id, sex)
        assert row[3:] == pytest.approx(values)
    assert cohort.findings.filter(severity="error").is_empty()


def test_mimic_demo_agrees_with_sql(open_data_root, query_cdm, tmp_path):
    site = tmp_path / "omop-mimic-demo.yml"
    site.write_text("format: omop\nomop: {source_prefixes: 02-0Y, diagnosis_codes: icd}")
    cohort, findings = load_omop_site(site, open_data_root)
    expected = query_cdm("""
        SELECT CAST(min(CAST(procedure_occurrence_id AS INT)) AS TEXT), p.person_id,
            substr(visit_start_date, 1, 4) - year_of_birth, discharge_to_source_value = 'DIED',
            EXISTS (SELECT 1 FROM mimic.condition_occurrence c
                WHERE c.person_id = p.person_id AND condition_start_datetime < visit_start_date
                AND (condition_source_value GLOB '250[0-9][0-9] *'
                    OR condition_source_value GLOB 'E1[0-4]*'))
        FROM mimic.procedure_occurrence p JOIN mimic.visit_occurrence USING (visit_occurrence_id)
        JOIN mimic.person ON person.person_id = p.person_id
        WHERE procedure_source_value GLOB '0[2-9A-Y]*' GROUP BY visit_occurrence_id ORDER BY 1
    """)
    assert cohort.cases["case_id", "patient_id", "age", "outcome", "diabetes"].rows() == expected
    assert min(sum(row[index] for row in expected) for index in (3, 4)) >= 5
    assert findings["omop_dated_at_discharge:visit_occurrence"] == len(expected)
    assert cohort.findings.filter(severity="error").is_empty()
