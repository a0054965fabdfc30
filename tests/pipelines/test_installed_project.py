"""Kedro's standard commands, in a project that `periop init` made from an installed wheel."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest
from hatchling.builders.wheel import WheelBuilder
from omegaconf import OmegaConf

from tests.docs.markdown_pages import extract_code_blocks, parse_commands
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site
from tests.kedro_server import start_kedro_server
from tests.pipeline_runs import FAST_OVERRIDES, REPOSITORY_ROOT


@dataclass(frozen=True)
class InstalledProject:
    directory: Path
    site_packages: Path
    run_forked_command: Callable | None = None

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": str(self.site_packages)}

    def run_python(self, *arguments, cwd=None):
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd or self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert process.returncode == 0, process.stdout
        assert "Traceback" not in process.stdout
        return process.stdout

    def run_kedro(self, *arguments, exit_code=0):
        log_path = self.directory.with_suffix(".log")
        actual_exit_code = self.run_forked_command(arguments, self.directory, log_path)
        log = log_path.read_text("utf-8")
        assert actual_exit_code == exit_code, log
        assert "Traceback" not in log
        return log

    def write_file(self, name, text):
        (self.directory / name).write_text(text, encoding="utf-8")

    def read_table(self, name):
        return pl.read_parquet(self.directory / "data" / "latest" / f"{name}.parquet")


def install_wheel(wheel, site_packages):
    options = ["--quiet", "--no-deps", "--no-index", "--no-compile", "--target", site_packages]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], check=True)


def copy_compiled_kernels(site_packages):
    """Copy Numba's cache from the source tree. It uses an entry only if the source is the same."""
    source_directory = REPOSITORY_ROOT / "src"
    for path in source_directory.glob("**/__pycache__/*.nb[ic]"):
        destination = site_packages / path.relative_to(source_directory)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, destination)


def list_executed_nodes(log):
    return re.findall(r"\[\w+\] (\w+)", log)


def create_finished_project(directory):
    builder = WheelBuilder(str(REPOSITORY_ROOT))
    [wheel] = builder.build(directory=str(directory), versions=["standard"])
    project = InstalledProject(directory / "study", directory / "site-packages")
    install_wheel(wheel, project.site_packages)
    copy_compiled_kernels(project.site_packages)
    location = project.run_python("-c", "import periop; print(periop.__file__)", cwd=directory)
    assert Path(location.strip()).is_relative_to(project.site_packages)
    project.run_python(project.site_packages / "bin" / "periop", "init", "study", cwd=directory)

    project.write_file("conf/sites/north.yml", FLAT_SITE_MAPPING)
    (site_directory := project.directory / "data" / "01_raw" / "north").mkdir()
    for name, table in vars(generate_flat_site()).items():
        table.write_csv(site_directory / f"{name}.csv")
    overrides = FAST_OVERRIDES | {"site": "north", "models": "logistic"}
    path = project.directory / "conf" / "parameters.yml"
    changes = OmegaConf.from_dotlist([f"{key}={value}" for key, value in overrides.items()])
    OmegaConf.save(OmegaConf.merge(OmegaConf.load(path), changes), path)
    project.run_python("-m", "kedro", "run", "--pipeline", "full")


@pytest.fixture(scope="module")
def finished_project(cached_directory, flat_site_run):  # that run has compiled the kernels
    directory = cached_directory("installed_project", create_finished_project)
    paths = directory / "study", directory / "site-packages"
    with start_kedro_server(*paths) as run_command:
        yield InstalledProject(*paths, run_command)


@pytest.fixture
def project(finished_project, tmp_path):
    """A copy of a project that has finished `kedro run --pipeline full`."""
    copy = shutil.copytree(finished_project.directory, tmp_path / "study")
    return replace(finished_project, directory=copy)


def test_every_parameters_file_is_honoured(project):
    project.write_file("conf/base/parameters.yml", "seed: 77\nsplit: {folds: 7}")
    project.write_file("conf/base/parameters_mine.yml", "report: {suppress_below: 9}")
    project.write_file("conf/parameters_other.yml", "calibration: {bins: 3}")
    project.write_file("conf/local/parameters.yaml", "split: {folds: 8}")
    project.run_kedro("run", "--pipeline", "cohort")
    newest_run = max((project.directory / "data" / "runs").glob("2*"))
    used = OmegaConf.load(newest_run / "parameters.yml")
    assert (used.seed, used.report.suppress_below, used.calibration.bins) == (77, 9, 3)
    assert (used.split.folds, used.split.inner_folds) == (8, 2)


def test_catalog_entries_of_the_project_win(project):
    entry = "{name}: {{type: pandas.CSVDataset, filepath: data/{file}.csv}}\n".format
    project.write_file(
        "conf/catalog.yml", entry(name="cases", file="a") + entry(name="splits", file="b")
    )
    project.write_file("conf/local/catalog.yml", entry(name="splits", file="c"))
    project.run_kedro("run", "--pipeline", "prepare")
    data = project.directory / "data"
    assert sorted(path.name for path in data.glob("*.csv")) == ["a.csv", "c.csv"]
    assert pl.read_csv(data / "c.csv").equals(project.read_table("splits"))


def test_load_versions_selects_the_version_or_fails(project):
    (version,) = (path.name for path in project.directory.glob("data/03_*/cases.parquet/*"))
    path = project.directory / "data" / "01_raw" / "north" / "cases.csv"
    pl.read_csv(path).with_columns(age=70).write_csv(path)
    project.run_kedro("run", "--pipeline", "cohort", "--load-versions", f"cases:{version}")
    newest_run = max((project.directory / "data" / "runs").glob("2*"))
    assert pl.read_parquet(newest_run / "cases.parquet").equals(project.read_table("cases"))
    log = project.run_kedro("run", "--load-versions", "cases:2020-01-01T00.00.00.000Z", exit_code=1)
    assert "no finished version" in log
    assert version in log


def test_from_nodes_recomputes(project):
    log = project.run_kedro("run", "--pipeline", "prepare", "--from-nodes", "split.split_patients")
    assert list_executed_nodes(log) == ["split_patients", "fit_preprocessing"]
    assert len(list((project.directory / "data" / "05_split" / "folds").iterdir())) == 2


def test_sequential_runner_and_tags_work_and_other_runners_give_a_reason(project):
    options = ["--tags", "split", "--params", "seed=2"]
    log = project.run_kedro("run", "--runner", "SequentialRunner", *options)
    assert list_executed_nodes(log) == ["split_patients", "fit_preprocessing"]
    assert "reproducible" in project.run_kedro("run", "--runner", "ThreadRunner", exit_code=1)


def fetch_json(url, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(URLError), build_opener(ProxyHandler({})).open(url) as response:
            return json.load(response)
        time.sleep(0.5)
    raise TimeoutError(url)


def test_kedro_viz_shows_run_status_and_no_rows(project):
    pytest.importorskip("kedro_viz")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # `kedro viz` starts this server, after asking the package index for a newer version.
    code = f"from kedro_viz.server import run_server; run_server(port={port})"
    command, url = [sys.executable, "-c", code], f"http://127.0.0.1:{port}/api"
    with subprocess.Popen(command, cwd=project.directory, env=project.environment) as server:
        try:
            nodes, status = fetch_json(f"{url}/main")["nodes"], fetch_json(f"{url}/run-status")
            (cases_id,) = (node["id"] for node in nodes if node["name"] == "cases")
            metadata = fetch_json(f"{url}/nodes/{cases_id}")
        finally:
            server.kill()
    assert status["pipeline"]["status"] == "success"
    assert set(status["nodes"]) == {node["id"] for node in nodes if node["type"] == "task"}
    assert "ParquetDataset" in metadata["type"]
    assert "CASE0" not in json.dumps(metadata)


def test_catalog_loads_kedro_datasets_tables_after_run_with_params(project):
    project.run_kedro("run", "--pipeline", "prepare", "--params", "cohort.eligibility.max_asa=2")
    (project.directory / "notebooks").mkdir()
    code = """
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
bootstrap_project("..")
catalog = KedroSession.create("..").load_context().catalog
cases = catalog.load("cases")
assert len(catalog.load("cohort").study_cases) == len(cases) == len(catalog.load("splits"))
print(type(cases).__name__, cases["asa"].max(), catalog.get_type("cases"))
"""
    output = project.run_python("-c", code, cwd=project.directory / "notebooks")
    assert "DataFrame 2.0 kedro_datasets.pandas.parquet_dataset.ParquetDataset" in output


def test_documented_node_parameter_hook_and_classifier(project):
    create, *runs = parse_commands(extract_code_blocks("docs/extending.md", "sh"))
    project.run_kedro(*create[1:])
    for block in extract_code_blocks("docs/extending.md", "python", "yaml"):
        project.write_file(block.partition("\n")[0].removeprefix("# "), block)
    for command, min_risk in zip(runs, (0.1, 0.2), strict=True):
        log = project.run_kedro(*command[1:])
        assert list_executed_nodes(log) == ["count_alerts"]
        expected = (project.read_table("predictions")["risk"] >= min_risk).sum()
        counts = pl.read_csv(project.directory / "data" / "alert_counts.csv")
        assert counts.rows() == [("logistic", expected)]
        assert "The study has 300 cases." in log

    plugin_source = extract_code_blocks("docs/plugins.md", "python")[0]
    project.write_file("src/periop_study/plugins.py", plugin_source)
    project.run_kedro(*parse_commands(extract_code_blocks("docs/plugins.md", "sh"))[0][1:])
    name = re.search(r'register_classifier\(\s*"(\w+)"', plugin_source)[1]
    assert project.read_table("metrics").filter(model=name, metric="auroc")["value"].item() > 0.6
    assert name in pl.read_csv(project.directory / "data" / "alert_counts.csv")["model"]


def test_kedro_package_gives_a_runnable_wheel_and_archive(project, tmp_path):
    project.run_kedro("package")  # fetches the build backend from the package index
    dist, elsewhere = project.directory / "dist", tmp_path / "elsewhere"
    install_wheel(next(dist.glob("*.whl")), elsewhere)
    arguments = ["--conf-source", dist / "conf-periop_study.tar.gz", "--pipelines", "cohort"]
    for package in ("periop_study", "periop"):
        parameters = f"data_root={project.directory / 'data' / '01_raw'},output_dir=out_{package}"
        project.run_python("-m", package, *arguments, "--params", parameters, cwd=elsewhere)
        cases = pl.read_parquet(elsewhere / f"out_{package}" / "latest" / "cases.parquet")
        assert cases.equals(project.read_table("cases"))
