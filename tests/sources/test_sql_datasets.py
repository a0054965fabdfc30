"""SQL datasets give the cohort of the same tables as files, and disclose no credentials."""

import logging
import pickle
import socket
import sys
import traceback
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import pytest
import sqlalchemy as sa

from periop.core.errors import PeriopError
from periop.harmonization.plan_compiler import compile_plan
from periop.schema.mapping import load_mapping
from periop.schema.sections import TableSection
from periop.sources.cell_types import merge_chunks
from periop.sources.datasets.columns import list_mapped_columns
from periop.sources.datasets.lookup import use_catalog
from periop.sources.datasets.sql import convert_sql_values
from periop.sources.files import locate_files
from periop.sources.parsing.cells import convert_to_text
from tests.pipeline_runs import REPOSITORY_ROOT
from tests.relational_site import (
    FIRST_OPERATION_ID,
    MAPPING,
    assert_cohorts_equal,
    create_catalog,
    create_sql_entries,
    execute_sql,
    generate_tables,
    load_dataset_cohort,
    write_database,
    write_dataset_mapping,
    write_files,
)
from tests.site_files import get_findings, load_site_cohort

TABLES = generate_tables()
SECRET = "hunter2secret"


@pytest.fixture(scope="module")
def file_cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    return load_site_cohort(write_files(directory, TABLES), directory)


@pytest.fixture
def sqlite_url(tmp_path):
    write_database(url := f"sqlite:///{tmp_path / 'records.db'}", TABLES)
    return url


def open_source(directory, url, entries=None, mapping=MAPPING, **options):
    with use_catalog(create_catalog(create_sql_entries() | (entries or {}), url)):
        mapping = load_mapping(str(write_dataset_mapping(directory, mapping)))
        return locate_files(mapping, directory / "absent", **options)


def create_query_entry(**keys):
    return {"type": "pandas.SQLQueryDataset", "credentials": "warehouse", **keys}


def test_database_gives_the_cohort_of_the_files(tmp_path, database_url, file_cohort):
    rng = np.random.default_rng(0)
    shuffled = {
        name: [rows[index] for index in rng.permutation(len(rows))] for name, rows in TABLES.items()
    }
    # In batches of 7, the chart's first temperatures are all NULL.
    write_database(database_url, shuffled | {"chart": TABLES["chart"]})
    catalog = create_catalog(create_sql_entries(chunksize=7), database_url)
    cohort = load_dataset_cohort(tmp_path, catalog)
    assert_cohorts_equal(cohort, file_cohort)
    [(case_count, death_count)] = execute_sql(
        database_url,
        "SELECT count(*), count(CASE WHEN died_at <= discharged THEN 1 END) FROM operations "
        "JOIN admissions USING (admission_id) LEFT JOIN deaths ON deaths.patient_id = "
        "trim(admissions.patient_id)",
    )
    assert (
        (len(cohort.cases), cohort.cases["outcome"].sum()) == (case_count, death_count) == (48, 6)
    )
    first_case = cohort.cases.row(0, named=True)
    assert (first_case["case_id"], first_case["patient_id"]) == (str(FIRST_OPERATION_ID), "000000")


def test_queries_take_parameters_and_files(tmp_path, database_url, file_cohort):
    write_database(database_url, TABLES)
    (tmp_path / "query.sql").write_text("SELECT * FROM diagnoses WHERE code NOT LIKE 'X%';\n")
    placeholder = ":item" if database_url.startswith("sqlite") else "%(item)s"
    entries = create_sql_entries() | {
        "raw.diagnoses": create_query_entry(filepath=str(tmp_path / "query.sql")),
        "raw.labs": create_query_entry(
            sql=f"SELECT * FROM labs WHERE test = {placeholder}",
            load_args={"params": {"item": "HB"}},
        ),
    }
    cases = load_dataset_cohort(tmp_path, create_catalog(entries, database_url)).cases
    assert cases["diabetes", "preop_hb"].equals(file_cohort.cases["diabetes", "preop_hb"])
    assert cases["preop_creatinine"].null_count() == len(cases)


def test_each_table_is_streamed_once_with_only_its_needed_columns(tmp_path, database_url):
    write_database(database_url, TABLES)
    statements = []

    def record_statement(connection, cursor, statement, *_):
        if statement.startswith("SELECT") and "WHERE" not in statement:
            statements.append((" ".join(statement.split()), type(cursor).__name__))

    sa.event.listen(sa.Engine, "before_cursor_execute", record_statement)
    try:
        source = open_source(tmp_path, database_url)
        source.compute_fingerprint()
        execute_sql(database_url, "DELETE FROM labs")
        [table] = source.open_tables(source.mapping.events["labs"], ())
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record_statement)
    assert len(next(table.read_batches(["test"]))["test"]) == len(TABLES["labs"])
    assert sorted(text.split()[-1] for text, _ in statements) == sorted(TABLES)
    assert not any("surgeon_name" in text or "*" in text for text, _ in statements)
    expected_cursor = "Cursor" if database_url.startswith("sqlite") else "ServerCursor"
    assert {cursor for _, cursor in statements} == {expected_cursor}


def test_fingerprint_follows_mapped_values_and_not_row_order(tmp_path, database_url):
    write_database(database_url, TABLES)

    def compute_fingerprint(*statements):
        for statement in statements:
            execute_sql(database_url, statement)
        return open_source(tmp_path, database_url).compute_fingerprint()

    original = compute_fingerprint()
    assert original == compute_fingerprint(
        "UPDATE operations SET surgeon_name = 'Other'",
        "CREATE TABLE reordered AS SELECT * FROM chart ORDER BY 3, 2",
        "DROP TABLE chart",
        "ALTER TABLE reordered RENAME TO chart",
    )
    changed = compute_fingerprint("UPDATE labs SET result = 110.5 WHERE result = 110")
    swapped = compute_fingerprint(
        "UPDATE labs SET result = 297 - result WHERE result IN (148, 149)"
    )
    assert len({original, changed, swapped}) == 3


def test_fingerprint_follows_the_query_and_the_order_of_numbered_cases(tmp_path, sqlite_url):
    def compute_fingerprint(query):
        entries = {"raw.patients": create_query_entry(filepath=str(tmp_path / "query.sql"))}
        (tmp_path / "query.sql").write_text(query)
        mapping = "cases: {file: patients, columns: {sex: sex}}"
        return open_source(tmp_path, sqlite_url, entries, mapping).compute_fingerprint()

    original = compute_fingerprint("SELECT * FROM patients")
    assert original != compute_fingerprint("SELECT * FROM patients WHERE id IS NOT NULL")
    execute_sql(sqlite_url, "UPDATE patients SET rowid = -rowid")
    assert original != compute_fingerprint("SELECT * FROM patients")


def test_identifiers_are_quoted_and_load_args_apply(tmp_path, database_url):
    name = 'odd "name"; DROP TABLE x'
    quoted_name = '"' + name.replace('"', '""') + '"'
    execute_sql(database_url, f'CREATE VIEW {quoted_name} AS SELECT 1 "select", 2 "a%b", 3 c')
    schema = "main" if database_url.startswith("sqlite") else database_url.split("%3D")[1]
    load_args = {"schema": schema, "columns": ["a%b"], "index_col": "select"}
    entry = create_sql_entries(**load_args)["raw.{table}"] | {"table_name": name}
    section = TableSection(dataset="odd")
    source = open_source(tmp_path, database_url, {"odd": entry}, tables=[section])
    [table] = source.open_tables(section, ())
    [batch] = table.read_batches(table.header)
    assert {key: cells.tolist() for key, cells in batch.items()} == {"select": [1], "a%b": [2]}


def test_absent_table_is_an_error_unless_optional(tmp_path, sqlite_url):
    execute_sql(sqlite_url, "DROP TABLE diagnoses")
    catalog = create_catalog(create_sql_entries(), sqlite_url)
    with pytest.raises(PeriopError, match=r"'raw\.diagnoses' names a table or a file that does no"):
        load_dataset_cohort(tmp_path, catalog)
    mapping = MAPPING.replace("code: code", "code: code, optional: true")
    assert "absent_table:diagnoses" in get_findings(load_dataset_cohort(tmp_path, catalog, mapping))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (create_query_entry(sql="SELECT * FROM lab"), r"no such table: lab|\"lab\" does not exist"),
        (create_query_entry(sql="SELECT * FORM labs"), "syntax error"),
        (create_query_entry(sql="DELETE FROM labs RETURNING *"), "only reads|syntax error"),
        (create_query_entry(sql="SELECT 1", load_args={"dtype": "str"}), "cannot apply: dtype"),
        (create_query_entry(sql="SELECT patient_id, taken, test, result AS results FROM labs"),
         "no column 'result'. Did you mean 'results'"),
    ],
)  # fmt: skip
def test_invalid_query_is_explained_and_changes_nothing(tmp_path, database_url, entry, message):
    write_database(database_url, TABLES)
    catalog = create_catalog(create_sql_entries() | {"raw.labs": entry}, database_url)
    with pytest.raises(PeriopError, match=message):
        load_dataset_cohort(tmp_path, catalog)
    assert execute_sql(database_url, "SELECT count(*) FROM labs") == [(80,)]


def capture_failure(directory, url, caplog, entries=None):
    """Return the error for `url`, after checking that its traceback and the log omit `SECRET`."""
    with caplog.at_level(logging.DEBUG), pytest.raises(PeriopError) as error:
        open_source(directory, url, entries).compute_fingerprint()
    assert SECRET not in "".join(traceback.format_exception(error.value)) + caplog.text
    return str(error.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"postgresql+pg8000://user:{SECRET}@127.0.0.1/db", "needs the Python package 'pg8000'"),
        (f"postgres://user:{SECRET}@127.0.0.1/db", "no dialect"),
        (f"host=127.0.0.1 password={SECRET}", "is not a URL"),
        (f"postgresql+psycopg://user:{SECRET}/db", "is not a URL"),
        (f"postgresql+psycopg://user:p@{SECRET}@127.0.0.1/db", "host name is unknown"),
        (f"sqlite:///{SECRET}.db", "does not exist"),
    ],
)
def test_invalid_url_is_explained_without_credentials(tmp_path, caplog, monkeypatch, url, message):
    def fail_to_resolve(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_to_resolve)
    monkeypatch.chdir(tmp_path)
    assert message in capture_failure(tmp_path, url, caplog)
    assert not list(tmp_path.glob("*.db"))


def test_server_errors_disclose_neither_password_nor_value(tmp_path, caplog, postgresql_url):
    wrong_url = sa.make_url(postgresql_url).set(password=SECRET).render_as_string(False)
    assert "rejected the user name or the password" in capture_failure(tmp_path, wrong_url, caplog)
    execute_sql(postgresql_url, f"CREATE TABLE names AS SELECT '{SECRET}'::text AS name")
    entries = {"raw.operations": create_query_entry(sql="SELECT name::int operation_id FROM names")}
    assert "InvalidTextRepresentation" in capture_failure(tmp_path, postgresql_url, caplog, entries)


def test_missing_extra_is_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    monkeypatch.setattr("kedro.io.core.load_obj", Mock(side_effect=ModuleNotFoundError))
    assert 'needs the sql extra: pip install ".[sql]"' in capture_failure(
        tmp_path, "sqlite://", caplog
    )


def test_partition_is_pickled_as_its_rows_without_the_connection(tmp_path):
    write_database(url := f"sqlite:///{tmp_path / SECRET}", TABLES)
    source = open_source(tmp_path, url)
    section = source.mapping.events["labs"]
    content = pickle.dumps(source.partition_table(section))
    assert SECRET.encode() not in content + repr(source).encode()
    assert source.local_paths == [tmp_path / SECRET]
    (tmp_path / SECRET).unlink()
    [table] = pickle.loads(content)[0].open_tables(section, ())
    assert next(table.read_batches(["test"]))["test"].tolist() == ["CREA", "HB"] * 40


@pytest.mark.parametrize(
    ("batches", "decimal", "expected"),
    [
        ([[None], [2**53 + 1, None], [7]], None, ["", "9007199254740993", "", "7"]),
        ([[Decimal("1E+20")], [Decimal("1.50")]], None, ["100000000000000000000", "1.5"]),
        ([[1.234], ["1,5", 2.5]], ",", ["1,234", "1,5", "2,5"]),
        ([[None], [datetime(2020, 1, 2, 3, 4)]], None, ["", "2020-01-02T03:04"]),
        ([[date(2020, 1, 2), None]], None, ["2020-01-02", ""]),
        ([[True, None], [memoryview(b"ab")]], None, ["True", "", "ab"]),
    ],
)
def test_values_survive_batches_of_different_types(batches, decimal, expected):
    cells = merge_chunks([convert_sql_values(batch, decimal) for batch in batches], decimal)
    assert convert_to_text(cells).tolist() == expected


def test_fetched_columns_cover_the_plans_of_built_in_sites():
    for name in ("demo_wide", "inspire", "vitaldb_series", "cardiacsurgery", "mimic_iv_demo"):
        mapping = load_mapping(name, REPOSITORY_ROOT / "conf")
        plan = compile_plan(mapping)
        for table_plan in (plan.cases, *plan.tables.values()):
            assert set(table_plan.columns) <= set(list_mapped_columns(mapping, table_plan.table))
