"""Named runs of the pipelines: reuse, the catalog, the commands and kedro-mlflow."""

import os
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from kedro.io import DatasetError
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT
from tests.pipelines.catalogs import open_catalog

OVERRIDES = {"models": "logistic"}


@pytest.mark.parametrize("name", ["latest", "../x", "a b", "1.10", 1.1, "a" * 65, "a\n", True])
def test_invalid_run_names_are_refused(name):
    with pytest.raises(PeriopError, match="run_name: give a name"):
        load_parameters(run_name=name)


def test_named_runs_are_listed_compared_and_loaded(tmp_path):
    site = generate_flat_site()
    run = site.write_files(tmp_path)
    run.run_in_process(PIPELINES_WITHOUT_REPORT, OVERRIDES | {"run_name": "first"})
    first_metrics = run.read_table("metrics")
    site.write_files(tmp_path, mapping=FLAT_SITE_MAPPING.replace("[hr, ", "["))
    run.run_in_process(PIPELINES_WITHOUT_REPORT, OVERRIDES | {"run_name": "no_hr"})
    aurocs = [
        metrics.filter(metric="auroc")["value"].item()
        for metrics in (first_metrics, run.read_table("metrics"))
    ]

    option = ["--output-dir", str(run.output_dir)]
    _, *lines = CliRunner().invoke(app, ["runs", *option]).output.splitlines()
    assert [line.split()[1:7] for line in lines] == [
        [name, "north", "in_hospital", "300", "logistic", f"{auroc:.3f}"]
        for name, auroc in zip(["first", "no_hr"], aurocs, strict=True)
    ]
    arguments = ["compare", "first", "latest", "--out", str(tmp_path / "comparison"), *option]
    assert CliRunner().invoke(app, arguments).output.splitlines()[:2] == [
        "Mapping of north, events.chart.same_names: hr, nepi, eph -> nepi, eph",
        "Series of north, hr: present -> absent",
    ]
    differences = pl.read_parquet(tmp_path / "comparison" / "differences.parquet")
    assert differences.filter(metric="auroc")["value_a", "value_b"].row(0) == tuple(aurocs)

    loaded_metrics = open_catalog(run, {"run_name": "first"}).load("metrics")
    assert loaded_metrics["value"].tolist() == first_metrics["value"].to_list()
    with pytest.raises(DatasetError, match="run_name"):
        open_catalog(run, {"run_name": "unknown"}).load("metrics")


def test_kedro_mlflow_logs_parameters_and_metrics_but_no_patient(tmp_path, monkeypatch):
    if not (plugin_directory := os.environ.get("PERIOP_TEST_MLFLOW_PATH")):
        pytest.skip("PERIOP_TEST_MLFLOW_PATH does not name an installation of kedro-mlflow")
    run = generate_flat_site().write_files(tmp_path)
    run.run_in_process(PIPELINES_WITHOUT_REPORT, OVERRIDES)  # so that the tracked run reuses all
    store = tmp_path / "mlflow.db"
    configuration = f"server: {{mlflow_tracking_uri: 'sqlite:///{store}'}}"
    (run.conf_directory / "local" / "mlflow.yml").write_text(configuration)
    monkeypatch.setenv("PYTHONPATH", plugin_directory, prepend=os.pathsep)
    for name in ("PYTEST_CURRENT_TEST", "CI", "MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.delenv(name, raising=False)  # each would turn off MLflow's telemetry
    run.run_as_subprocess(PIPELINES_WITHOUT_REPORT, OVERRIDES | {"run_name": "tracked"})

    assert run.audit_record["network"] == []
    with closing(sqlite3.connect(store)) as connection:
        parameters, metrics = (
            dict(connection.execute(f"select key, value from {table}"))
            for table in ("params", "metrics")
        )
        (run_row,) = connection.execute("select name, status, artifact_uri from runs")
        dump = "".join(connection.iterdump())
    assert run_row[:2] == ("tracked", "FINISHED")
    assert not os.path.exists(run_row[2])  # noqa: PTH110 (it may be a URL)
    assert parameters["periop.tabular.logistic.penalty"] == "100.0"
    auroc = run.read_table("metrics").filter(metric="auroc").row(0, named=True)
    assert metrics["in_hospital/logistic/auroc"] == auroc["value"]
    assert metrics["in_hospital/recommended/auroc_low"] == auroc["low"]
    assert "CASE0" not in dump
    assert "PATIENT0" not in dump
