"""Runs and commands read a site's datasets through the project's catalog and credentials."""

import shutil
from unittest.mock import patch

import pandas as pd
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

import periop
from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.sources.datasets import sql
from tests.pipeline_runs import PipelineRun, read_directory_files
from tests.relational_site import (
    COLUMN_TYPES,
    create_sql_entries,
    execute_sql,
    generate_tables,
    write_conf,
    write_database,
    write_dataset_mapping,
)

SECRET = "hunter2secret"
JOINED_FLAT_MAPPING = """
cases:
  file: operations
  case_id: case
  patient_id: patient
  start: start
  end: end
  columns: {age: age, sex: sex, asa: asa}
  joins:
    details: {file: details, on: case}
    deaths: {file: deaths, on: case, unmatched: keep, fill: {died: "no"}}
outcome: {died_in_hospital: died}
eligibility: {min_age: 18}
events:
  chart:
    {file: chart, case_id: case, time: time, item: item, value: value, same_names: [hr, nepi, eph]}
  labs:
    {file: labs, patient_id: patient, time: time, item: item, value: value,
     same_names: preop_albumin}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A run whose only source is an SQLite database with `SECRET` in its URL, and that URL."""
    write_database(url := f"sqlite:///{tmp_path / SECRET}", generate_tables())
    write_conf(tmp_path / "conf", create_sql_entries(), url)
    write_dataset_mapping(tmp_path / "conf" / "sites")
    monkeypatch.chdir(tmp_path)
    return PipelineRun(tmp_path / "absent", tmp_path / "out", "here", tmp_path / "conf"), url


def test_run_fetches_once_and_notices_a_changed_value(project):
    run, url = project

    def count_ingested_versions():
        with patch.object(sql, "open_sql_tables", wraps=sql.open_sql_tables) as open_sql_tables:
            run.run_in_process("ingest")
        assert open_sql_tables.call_count == len(COLUMN_TYPES)
        return len(list((run.output_dir / "02_ingest" / "raw_tables").iterdir()))

    assert [count_ingested_versions(), count_ingested_versions()] == [1, 1]
    execute_sql(url, "UPDATE labs SET result = 111 WHERE result = 110")
    assert count_ingested_versions() == 2
    assert SECRET.encode() not in b"".join(read_directory_files(run.output_dir).values())


def test_dataset_may_not_take_the_name_of_an_output(project):
    run, url = project
    entry = create_sql_entries()["raw.{table}"] | {"table_name": "operations"}
    write_conf(run.conf_directory, {"cases": entry}, url)
    mapping = "cases: {dataset: cases}\noutcome: {died_in_hospital: died}"
    (run.conf_directory / "sites" / "here.yml").write_text(mapping)
    with pytest.raises(SystemExit, match="'cases' is the name of a dataset that periop writes"):
        run.run_in_process("cohort")
    result = CliRunner().invoke(app, ["check", "--site", "here"])
    assert "Rename it in the catalog" in str(result.exception)


def test_check_takes_the_environment_from_its_option_or_kedro_env(project):
    run, _ = project
    shutil.move(run.conf_directory / "local", run.conf_directory / "warehouse")
    arguments = ["check", "--site", "here"]
    assert "no dataset 'raw.operations'" in str(CliRunner().invoke(app, arguments).exception)
    for result in (
        CliRunner().invoke(app, [*arguments, "--env", "warehouse"]),
        CliRunner().invoke(app, arguments, env={"KEDRO_ENV": "warehouse"}),
    ):
        assert "48 eligible operations of 40 patients" in result.output


@pytest.mark.parametrize("value", [f"{SECRET}: [", f"x${{{SECRET}", f"${{{SECRET}}}", f"*{SECRET}"])
def test_malformed_credentials_are_not_quoted(project, value):
    run, _ = project
    (run.conf_directory / "local" / "credentials.yml").write_text(f"warehouse:\n  con: {value}\n")
    error = CliRunner().invoke(app, ["check", "--site", "here"]).exception
    assert "Cannot read credentials.yml" in str(error)
    assert SECRET not in str(error)


def test_app_reads_uploaded_files_in_place_of_datasets(flat_site_run, tmp_path, monkeypatch):
    uploads = pytest.importorskip("periop.app.uploads")
    cases = pd.read_csv(flat_site_run.data_root / "north" / "cases.csv")[:5]
    cases[["case", "patient"]].to_csv(tmp_path / "raw.operations.csv", index=False)
    cases.drop(columns="patient")[::-1].to_csv(tmp_path / "raw.details.csv", index=False)
    path = write_dataset_mapping(tmp_path / "conf" / "sites", JOINED_FLAT_MAPPING)
    path.rename(path.with_stem("north"))
    monkeypatch.chdir(tmp_path)
    calculator = periop.load_bundle(flat_site_run.latest_directory / "bundle")
    case_batch, notes = uploads.read_list_files(calculator, list(tmp_path.glob("*.csv")))
    assert "read as an export of north" in notes[0]
    assert case_batch.string_columns["sex"].to_list() == list(cases["sex"])


def test_scoring_joins_only_the_tables_that_it_needs(flat_site_run, tmp_path, monkeypatch):
    bundle, directory = flat_site_run.latest_directory / "bundle", flat_site_run.data_root / "north"
    tables = {name: pd.read_csv(directory / f"{name}.csv") for name in ("cases", "chart", "labs")}
    cases = tables.pop("cases")
    engine = sa.create_engine(url := f"sqlite:///{tmp_path / 'a.db'}", poolclass=sa.NullPool)
    operations = cases[["case", "patient", "start", "end"]]
    details = cases[["case", "age", "sex", "asa"]][::-1]
    for name, frame in (tables | {"operations": operations, "details": details}).items():
        frame.to_sql(name, engine, index=False)
    write_conf(tmp_path / "conf", create_sql_entries(), url)
    write_dataset_mapping(tmp_path / "conf" / "sites", JOINED_FLAT_MAPPING)
    monkeypatch.chdir(tmp_path)
    file_mapping = flat_site_run.conf_directory / "sites" / "north.yml"
    expected = periop.score(bundle, file_mapping, flat_site_run.data_root)["risk"]
    assert expected.count() > 200
    assert periop.score(bundle, "here", "absent")["risk"].to_numpy() == pytest.approx(
        expected.to_numpy(), nan_ok=True
    )
    calculator = periop.load_bundle(bundle, site="here")
    for joined_cases in (cases, cases.to_dict("records")):
        risks = calculator.predict(joined_cases, tables)["risk"]
        assert risks.to_numpy() == pytest.approx(expected.to_numpy(), nan_ok=True)
    execute_sql(url, "DROP TABLE details")
    with pytest.raises(PeriopError, match=r"cases\.joins\.details: there is no table"):
        periop.score(bundle, "here", "absent")
