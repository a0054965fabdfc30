"""The MIMIC-IV demo gives one cohort from files and from databases, which agrees with plain SQL."""

import polars as pl
import polars.selectors as cs
import pytest
import sqlalchemy as sa

from periop.sources.datasets.lookup import use_catalog
from tests.pipeline_runs import REPOSITORY_ROOT
from tests.relational_site import (
    assert_cohorts_equal,
    create_catalog,
    create_sql_entries,
    execute_sql,
    write_dataset_mapping,
)
from tests.site_files import get_column_by_case, load_site_cohort

MAPPING_PATH = REPOSITORY_ROOT / "conf" / "sites" / "mimic_iv_demo.yml"
SQL_TYPES = {
    pl.Int64: sa.Integer,
    pl.Float64: sa.Double,
    pl.Datetime: sa.DateTime,
    pl.Date: sa.Date,
}
SURGICAL_ADMISSIONS = """
WITH surgical AS (
  SELECT subject_id, hadm_id, min(transfertime) AS started FROM services
  WHERE curr_service LIKE '%SURG' OR curr_service = 'ORTHO' GROUP BY subject_id, hadm_id
)
"""


def copy_tables(directory, url):
    engine = sa.create_engine(url)
    with engine.begin() as connection:
        for name in ("services", "admissions", "patients", "labevents", "diagnoses_icd"):
            path = directory / f"{name}.csv.gz"
            overrides = dict.fromkeys(("icd_code", "value"), pl.String)
            frame = pl.read_csv(
                path, schema_overrides=overrides, try_parse_dates=True, infer_schema_length=1000
            )
            columns = [
                sa.Column(column, SQL_TYPES.get(dtype.base_type(), sa.Text))
                for column, dtype in frame.schema.items()
            ]
            table = sa.Table(name, sa.MetaData(), *columns)
            table.create(connection)
            if engine.name == "postgresql":
                with connection.connection.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
                    copy.write(frame.write_csv(include_header=False))
            else:
                rows = frame.with_columns(cs.temporal().cast(pl.String)).rows()
                placeholders = ", ".join("?" * frame.width)
                connection.exec_driver_sql(f"INSERT INTO {name} VALUES ({placeholders})", rows)
        connection.exec_driver_sql("CREATE INDEX lab_index ON labevents (subject_id, itemid)")
    engine.dispose()


def test_database_gives_the_cohort_of_the_files(tmp_path, open_data_root, database_url):
    copy_tables(open_data_root / "mimic-iv-demo", database_url)
    mapping_path = write_dataset_mapping(tmp_path, MAPPING_PATH.read_text())
    with use_catalog(create_catalog(create_sql_entries(), database_url)):
        cohort = load_site_cohort(mapping_path, tmp_path)
    (tmp_path / "here.yml").write_text(MAPPING_PATH.read_text())
    assert_cohorts_equal(cohort, load_site_cohort(tmp_path / "here.yml", open_data_root))

    def query(statement):
        return execute_sql(database_url, SURGICAL_ADMISSIONS + statement)

    cases = cohort.cases.filter(pl.col("exclusion").is_null())
    counts = (len(cases), cases["patient_id"].n_unique(), cases["outcome"].sum())
    assert counts == (92, 61, 3)
    assert [(*counts, (cases["sex"] == "female").sum())] == query(
        "SELECT count(*), count(DISTINCT s.subject_id), sum(hospital_expire_flag), "
        "count(CASE WHEN gender = 'F' THEN 1 END) FROM surgical s "
        "JOIN admissions a ON a.hadm_id = s.hadm_id JOIN patients p ON p.subject_id = s.subject_id"
    )

    diabetic_ids = query(
        "SELECT DISTINCT s.hadm_id FROM surgical s JOIN admissions a ON a.hadm_id = s.hadm_id "
        "JOIN admissions earlier ON earlier.subject_id = s.subject_id "
        "AND earlier.dischtime < a.admittime JOIN diagnoses_icd d ON d.hadm_id = earlier.hadm_id "
        "WHERE (icd_version = 9 AND substr(icd_code, 1, 3) IN ('249', '250')) "
        "OR (icd_version = 10 AND substr(icd_code, 1, 3) BETWEEN 'E08' AND 'E14')"
    )
    assert set(cases.filter(diabetes=1)["case_id"]) == {str(row[0]) for row in diabetic_ids}
    assert diabetic_ids

    earliest_time = "started - interval '180 days'"
    if database_url.startswith("sqlite"):
        earliest_time = "datetime(started, '-180 days')"
    creatinine_rows = query(
        "SELECT hadm_id, (SELECT valuenum FROM labevents l WHERE l.subject_id = s.subject_id "
        f"AND itemid = 50912 AND storetime < started AND storetime >= {earliest_time} "
        "ORDER BY storetime DESC LIMIT 1) FROM surgical s"
    )
    creatinine = get_column_by_case(cohort, "preop_creatinine")
    expected = {str(case_id): value for case_id, value in creatinine_rows}
    assert {case_id: creatinine[case_id] for case_id in expected} == pytest.approx(expected)
