"""A generated site in several related tables, written as files, to SQLite or to PostgreSQL."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import sqlalchemy as sa
import yaml
from kedro.io import DataCatalog
from polars.testing import assert_frame_equal

from periop.sources.datasets.lookup import use_catalog
from tests.site_files import load_site_cohort, write_site

MAPPING = """
time: {unit: calendar, zone: Europe/London}
cases:
  file: operations
  case_id: operation_id
  patient_id: patient_id
  start: started
  end: ended
  admission: admitted
  discharge: discharged
  birth: born
  columns: {sex: sex, weight: weight, emergency: is_emergency, department: department}
  joins:
    admissions: {file: admissions, on: admission_id}
    patients: {file: patients, on: {patient_id: id}}
    deaths: {file: deaths, on: patient_id, unmatched: keep}
outcome: {death_time: died_at}
events:
  labs:
    {file: labs, patient_id: patient_id, time: taken, item: test, value: result,
     items: {preop_creatinine: CREA, preop_hb: HB}}
  chart:
    {file: chart, case_id: operation_id, time: taken, items: {hr: Heart rate, bt: "Temp %"}}
history:
  diagnoses: {file: diagnoses, patient_id: patient_id, time: coded, code: code}
"""
COLUMN_TYPES = {
    "operations": {
        "OPERATION_ID": sa.BigInteger,
        "admission_id": sa.Uuid,
        "started": sa.DateTime(timezone=True),
        "ended": sa.DateTime(timezone=True),
        "weight": sa.Numeric(5, 2),
        "is_emergency": sa.Boolean,
        "department": sa.CHAR(12),
        "surgeon_name": sa.Text,
    },
    "admissions": {
        "admission_id": sa.Uuid,
        "patient_id": sa.CHAR(10),
        "admitted": sa.Date,
        "discharged": sa.DateTime,
    },
    "patients": {"id": sa.Text, "sex": sa.CHAR(2), "born": sa.Date},
    "deaths": {"patient_id": sa.Text, "died_at": sa.DateTime},
    "labs": {
        "patient_id": sa.Text,
        "taken": sa.DateTime,
        "test": sa.Text,
        "result": sa.Numeric(8, 2),
        "unit": sa.Text,
    },
    "chart": {
        "operation_id": sa.BigInteger,
        "taken": sa.DateTime(timezone=True),
        "Heart rate": sa.Integer,
        "Temp %": sa.Float,
    },
    "diagnoses": {
        "patient_id": sa.Text,
        "coded": sa.Date,
        "code": sa.Text,
        "icd_version": sa.SmallInteger,
    },
}
FIRST_OPERATION_ID = 2**53 + 1  # which float64 cannot represent


def generate_tables(seed=0, patient_count=40):
    """Return the rows of each table of `COLUMN_TYPES`, as tuples of Python values."""
    rng, tables = np.random.default_rng(seed), {name: [] for name in COLUMN_TYPES}
    for index in range(patient_count):
        patient_id, admission_id = f"{index:06}", UUID(int=int(rng.integers(2**62)))
        day = dt.datetime(2020, 1, 1) + dt.timedelta(int(rng.integers(365)))
        discharged = day + dt.timedelta(9, hours=15)
        born = dt.date(1940 + index, 1 + index % 12, 5)
        tables["patients"].append((patient_id, "FM"[index % 2], born))
        tables["admissions"].append((admission_id, patient_id, day.date(), discharged))
        if index % 4 == 0:
            tables["deaths"].append((patient_id, discharged + dt.timedelta(200 * (index % 8 > 0))))
        code = [("25000", 9), ("E119", 10), ("0389", 9), ("I10", 10)][index % 4]
        tables["diagnoses"].append((patient_id, day.date() - dt.timedelta(30), *code))
        creatinine = [(Decimal("1.25"), "mg/dL"), (Decimal(70 + index), "umol/L")][index % 2]
        tables["labs"].append((patient_id, day, "CREA", *creatinine))
        tables["labs"].append((patient_id, day, "HB", Decimal(110 + index), "g/L"))
        for repeat in range(1 + (index % 5 == 0)):
            operation_id = FIRST_OPERATION_ID + len(tables["operations"])
            start = (day + dt.timedelta(1 + repeat, hours=9)).replace(tzinfo=dt.UTC)
            weight = None if index < 8 else Decimal(int(rng.integers(5000, 9999))) / 100
            tables["operations"].append(
                (
                    *(operation_id, admission_id, start, start + dt.timedelta(hours=1), weight),
                    *(index % 3 == 0, ["None", "urology"][index % 2], "Dr Example"),
                )
            )
            for minute in range(0, 60, 20):
                temperature = round(rng.normal(36.5, 0.4), 1) if index > 9 else None
                taken = start + dt.timedelta(minutes=minute)
                tables["chart"].append(
                    (operation_id, taken, int(rng.integers(50, 99)), temperature)
                )
    tables["chart"].append((None, start, 70, None))
    return tables


def to_text_frame(name, rows):
    """Return `rows` of the table `name` as a database would export them."""
    texts = [[None if value is None else str(value) for value in row] for row in rows]
    return pl.DataFrame(texts, dict.fromkeys(COLUMN_TYPES[name], pl.String), orient="row")


def write_files(directory, tables):
    frames = {name: to_text_frame(name, rows) for name, rows in tables.items()}
    return write_site(directory, MAPPING, **frames)


def write_database(url, tables, schema=None):
    """Create `tables` at `url`. SQLite gets its times and UUIDs as text, having no such types."""
    engine, metadata = sa.create_engine(url), sa.MetaData(schema)
    with engine.begin() as connection:
        for name, rows in tables.items():
            types = COLUMN_TYPES[name]
            if engine.name == "sqlite":
                rows = to_text_frame(name, rows).rows()
                # Integer affinity stores each value as an integer, a float or text.
                numeric_columns = types.keys() & {
                    "OPERATION_ID",
                    "operation_id",
                    "weight",
                    "result",
                }
                types = dict.fromkeys(types, sa.Text) | dict.fromkeys(numeric_columns, sa.Integer)
            table = sa.Table(name, metadata, *(sa.Column(*item) for item in types.items()))
            table.create(connection)
            connection.execute(table.insert(), [dict(zip(types, row, strict=True)) for row in rows])
    engine.dispose()


def execute_sql(url, statement):
    """Run and commit `statement`, and return any rows."""
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        result = connection.execute(sa.text(statement))
        return result.all() if result.returns_rows else None


def create_sql_entries(**load_args):
    """Return a dataset factory for which `raw.NAME` is the table NAME."""
    entry = {"type": "pandas.SQLTableDataset", "table_name": "{table}", "credentials": "warehouse"}
    return {"raw.{table}": entry | {"load_args": load_args}}


def create_catalog(entries, url=""):
    return DataCatalog.from_config(entries, {"warehouse": {"con": url}})


def write_dataset_mapping(directory, mapping=MAPPING):
    """Write `mapping` with the dataset `raw.NAME` in place of each file NAME."""
    directory.mkdir(parents=True, exist_ok=True)
    (path := directory / "here.yml").write_text(mapping.replace("file: ", "dataset: raw."))
    return path


def write_conf(conf_directory, entries, url, environment="local"):
    (directory := conf_directory / environment).mkdir(parents=True, exist_ok=True)
    (directory / "catalog.yml").write_text(yaml.safe_dump(entries))
    (directory / "credentials.yml").write_text(yaml.safe_dump({"warehouse": {"con": url}}))


def load_dataset_cohort(directory, catalog, mapping=MAPPING):
    with use_catalog(catalog):
        return load_site_cohort(write_dataset_mapping(directory, mapping), directory / "absent")


def assert_cohorts_equal(actual, expected):
    assert_frame_equal(actual.cases, expected.cases, check_exact=True)
    assert_frame_equal(actual.events.collect(), expected.events.collect(), check_row_order=False)
    columns = ["severity", "check", "count"]  # the subject may be the name of a file
    assert sorted(actual.findings[columns].rows()) == sorted(expected.findings[columns].rows())
