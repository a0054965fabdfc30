"""A CDM in a database, with the column types of its DDL."""

from periop.sources.datasets.lookup import use_catalog
from tests.omop_site import load_omop_site
from tests.relational_site import create_catalog, create_sql_entries, execute_sql

PERSON, VISIT = -(2**62) - 1, 2**62 + 1  # a float rounds both
TABLES = {
    "person": (
        "person_id BIGINT, gender_concept_id INTEGER, year_of_birth INTEGER",
        f"({PERSON}, 8507, 1960), ({PERSON - 1}, 8532, 1950)",
    ),
    "procedure_occurrence": (
        "procedure_occurrence_id BIGINT, person_id BIGINT, procedure_concept_id INTEGER, "
        "procedure_date DATE, procedure_datetime TIMESTAMP, visit_occurrence_id BIGINT",
        f"(1, {PERSON}, 100, '2024-03-10', '2024-03-10 09:00:00', {VISIT}), "
        f"(2, {PERSON - 1}, 100, '2024-03-10', NULL, NULL)",
    ),
    "visit_occurrence": (
        "visit_occurrence_id BIGINT, person_id BIGINT, visit_concept_id INTEGER, "
        "visit_start_date DATE, visit_end_date DATE, visit_end_datetime TIMESTAMP",
        f"({VISIT}, {PERSON}, 9201, '2024-03-11', '2024-03-15', NULL)",  # found only by its id
    ),
    "death": ("person_id BIGINT, death_date DATE", f"({PERSON}, '2024-03-15')"),
    "measurement": (
        "person_id BIGINT, measurement_concept_id INTEGER, measurement_date DATE, "
        "measurement_datetime TIMESTAMP, value_as_number NUMERIC, unit_concept_id INTEGER",
        f"({PERSON}, 3000963, '2024-03-10', '2024-03-10 08:00:00', 125.000, 8636), "
        f"({PERSON - 1}, 3000963, '2024-03-09', NULL, 9.25, 8713), "
        f"({PERSON - 1}, 3000963, '2024-03-10', NULL, 7, 8713), (3, 0, NULL, NULL, NULL, NULL)",
    ),
}


def test_typed_columns_give_exact_ids_times_and_values(database_url, tmp_path):
    for name, (columns, rows) in TABLES.items():
        execute_sql(database_url, f"CREATE TABLE {name} ({columns})")
        execute_sql(database_url, f"INSERT INTO {name} VALUES {rows}")
    site = tmp_path / "site.yml"
    site.write_text('format: omop\nomop: {procedures: 100, dataset: "raw.{table}"}')
    with use_catalog(create_catalog(create_sql_entries(), database_url)):
        cohort, _ = load_omop_site(site, tmp_path)
    assert cohort.cases["patient_id", "sex", "preop_hb", "outcome"].rows() == [
        (str(PERSON), "male", 12.5, 1),
        (str(PERSON - 1), "female", 9.25, None),
    ]
