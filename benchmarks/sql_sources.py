"""Measure the time and peak memory of ingestion from SQL, against `pandas.read_sql_table`.

Run: python -m benchmarks.sql_sources [ROW_COUNT]
It measures ROW_COUNT laboratory results and ten times as many, in SQLite and, if
PERIOP_TEST_POSTGRESQL_URL is set, in PostgreSQL. .ci/postgresql.sh can start a server.
"""

# A child process inherits its parent's peak memory, so this module imports nothing from periop.
import argparse
import os
import sys
import tempfile
from pathlib import Path

import sqlalchemy as sa

from benchmarks.prepare import measure_process

PATIENT_COUNT = 10_000
MAPPING = """
time: {unit: calendar, zone: UTC}
cases: {dataset: benchmark_operations, case_id: patient_id, patient_id: patient_id, start: started}
events:
  labs:
    {dataset: benchmark_labs, patient_id: patient_id, time: taken, item: item, value: result,
     items: {preop_hb: 0, preop_wbc: 1, preop_bun: 2, preop_alt: 3}}
"""
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {count})"
TIME_EXPRESSIONS = {
    "sqlite": "datetime('2020-01-01', ({minutes}) || ' minutes')",
    "postgresql": "timestamp '2020-01-01' + ({minutes}) * interval '1 minute'",
}
# Each script takes the database's URL and the mapping's path.
PERIOP_SCRIPT = """
import sys
from kedro.io import DataCatalog
from periop.harmonization.cohort import ingest_source
from periop.schema.mapping import load_mapping
from periop.sources.datasets.lookup import use_catalog
from periop.sources.site_source import open_site_source

entry = {"type": "pandas.SQLTableDataset", "table_name": "benchmark_{name}", "credentials": "db"}
catalog = DataCatalog.from_config({"benchmark_{name}": entry}, {"db": {"con": sys.argv[1]}})
with use_catalog(catalog):
    source = open_site_source(load_mapping(sys.argv[2]), ".")
source.compute_fingerprint()
assert ingest_source(source).events["labs"]
"""
PANDAS_SCRIPT = """
import sys, pandas
columns = ["patient_id", "taken", "item", "result", "unit"]
pandas.read_sql_table("benchmark_labs", sys.argv[1], columns=columns)
"""
SCRIPTS = {"periop: fetch, hash, parse": PERIOP_SCRIPT, "pandas: fetch only": PANDAS_SCRIPT}


def drop_tables(connection):
    for name in ("benchmark_operations", "benchmark_labs"):
        connection.execute(sa.text(f"DROP TABLE IF EXISTS {name}"))


def create_tables(connection, row_count):
    """Create the operations, and `row_count` results, of which the mapping reads 5 columns of 7."""
    format_time = TIME_EXPRESSIONS[connection.dialect.name].format
    for statement in (
        f"CREATE TABLE benchmark_operations AS {NUMBERS.format(count=PATIENT_COUNT)} "
        f"SELECT i AS patient_id, {format_time(minutes='200000 + i')} AS started FROM n",
        f"CREATE TABLE benchmark_labs AS {NUMBERS.format(count=row_count)} "
        f"SELECT i AS id, i % {PATIENT_COUNT} AS patient_id, "
        f"{format_time(minutes='i % 199999')} AS taken, i % 7 AS item, "
        "CAST(8 + i % 89 / 10.0 AS double precision) AS result, "
        "CASE i % 7 WHEN 0 THEN 'g/dL' WHEN 1 THEN '10^9/L' WHEN 2 THEN 'mg/dL' ELSE 'IU/L' END "
        "AS unit, 'Verified by repeat analysis' AS remark FROM n",
    ):
        connection.execute(sa.text(statement))


def measure_database(url, mapping_path, row_count):
    """Print the usage of each of `SCRIPTS` at `row_count` rows and at ten times as many."""
    engine, usages = sa.create_engine(url, poolclass=sa.NullPool), {}
    for count in (row_count, 10 * row_count):
        with engine.begin() as connection:
            create_tables(connection, count)
        try:
            for label, script in SCRIPTS.items():
                command = [sys.executable, "-c", script, url, mapping_path]
                if count == row_count:
                    measure_process(command)  # fills the caches of compiled kernels and of pages
                usages[label, count] = usage = measure_process(command)
                print(f"{engine.name:<11}{count:>11,} rows  {label:<28}{usage}", flush=True)
        finally:
            with engine.begin() as connection:
                drop_tables(connection)
    for label in SCRIPTS:
        growth = usages[label, 10 * row_count].peak_gb / usages[label, row_count].peak_gb
        print(f"{engine.name:<11}{label}: ten times the rows take {growth:.2f} times the memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_count", type=int, nargs="?", default=500_000)
    row_count = parser.parse_args().row_count
    with tempfile.TemporaryDirectory() as directory:
        (mapping_path := Path(directory, "benchmark.yml")).write_text(MAPPING)
        urls = [f"sqlite:///{directory}/records.db", os.environ.get("PERIOP_TEST_POSTGRESQL_URL")]
        for url in filter(None, urls):
            measure_database(url, mapping_path, row_count)


if __name__ == "__main__":
    main()
