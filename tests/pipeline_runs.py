"""Small, quick runs of the pipelines, in this process or as a user starts them."""

import json
import multiprocessing.forkserver
import os
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

from tests import instrumented_kedro

REPOSITORY_ROOT = Path(__file__).parents[1]
STAGES = [
    *("ingest", "harmonize", "resample", "split"),
    *("train_moe", "train_baselines", "evaluate", "interpret"),
]
PIPELINES_WITHOUT_REPORT = ",".join(STAGES[:-1])  # the report takes longer than all the rest
PRELOADED_MODULES = [
    "tests.preloading",
    *("torch._dynamo", "captum.attr", "xgboost", "sklearn.ensemble", "kedro.runner", "distributed"),
]
GC_THRESHOLD = 50_000  # at the default of 700, collection takes a seventh of the time of imports

# The smallest settings that still pass through every step.
FAST_OVERRIDES = {
    "compute.threads": 1,
    "device": "cpu",
    "split.design": "holdout",
    "split.inner_folds": 2,
    "networks.max_epochs": 2,
    "networks.prime_moe.expert_size": 4,
    "networks.lstm.hidden_size": 4,
    "tabular.logistic.penalty": 100,
    "tabular.xgboost.max_rounds": 20,
    "tabular.xgboost.min_child_weight": 0.2,
    "tabular.random_forest.trees": 5,
    "evaluation.resamples": 20,
    "explanations.cases": 4,
}


@dataclass(frozen=True)
class PipelineRun:
    """Where a run reads and writes. Overrides have dotted keys: `{"split.folds": 3}`."""

    data_root: Path
    output_dir: Path
    site: str = "inspire"
    conf_directory: Path = REPOSITORY_ROOT / "conf"

    @property
    def latest_directory(self):
        return self.output_dir / "latest"

    @property
    def log_text(self):
        """What the last subprocess printed."""
        return self.output_dir.with_suffix(".log").read_text(encoding="utf-8")

    @property
    def audit_record(self):
        """What `tests.instrumented_kedro` recorded of the last subprocess."""
        return json.loads(self.output_dir.with_suffix(".json").read_bytes())

    def read_table(self, name):
        import polars as pl

        return pl.read_parquet(self.latest_directory / f"{name}.parquet")

    def build_arguments(self, pipeline="full", overrides=None):
        """Return the arguments that follow `kedro run`."""
        paths = {"site": self.site, "data_root": self.data_root, "output_dir": self.output_dir}
        overrides = paths | FAST_OVERRIDES | (overrides or {})
        return build_run_arguments(pipeline, self.conf_directory, overrides)

    def run_in_process(self, pipeline="full", overrides=None):
        """Run without the cost of starting Python. A refusal raises SystemExit with its message."""
        run_kedro(self.build_arguments(pipeline, overrides))
        return self

    def start_subprocess(self, pipeline="full", overrides=None, pipeline_option="--pipelines"):
        """`kedro run` in a new Python, in which nothing but the parameters limits the threads."""
        record = self.output_dir.with_suffix(".json")
        _, *arguments = self.build_arguments(pipeline, overrides)
        with self.output_dir.with_suffix(".log").open("w") as log:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-um",
                    "tests.instrumented_kedro",
                    record,
                    "run",
                    pipeline_option,
                    *arguments,
                ],
                cwd=REPOSITORY_ROOT,
                env={name: value for name, value in os.environ.items() if "THREADS" not in name},
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def run_as_subprocess(self, pipeline="full", overrides=None, pipeline_option="--pipelines"):
        assert self.start_subprocess(pipeline, overrides, pipeline_option).wait() == 0, (
            self.log_text
        )
        return self

    def start_forked_process(self, pipeline="full", overrides=None, kill_path_pattern=None):
        """As `start_subprocess`, from a process that has already imported the large libraries."""
        log, record = (self.output_dir.with_suffix(suffix) for suffix in (".log", ".json"))
        arguments = ["run", *self.build_arguments(pipeline, overrides)]
        process = start_fork_server().Process(
            target=instrumented_kedro.run_with_log_file,
            args=(REPOSITORY_ROOT, log, arguments, record, kill_path_pattern),
        )
        process.start()
        return process


def build_run_arguments(pipeline, conf_directory, overrides):
    """Return the arguments that follow `kedro run`, with exactly `overrides` as `--params`."""
    params = ",".join(f"{key}={value}" for key, value in overrides.items())
    return ["--pipelines", pipeline, "--conf-source", str(conf_directory), "--params", params]


def start_fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    multiprocessing.forkserver.ensure_running()
    return context


def wait_for_exit_code(process):
    process.join()
    return process.exitcode


def create_blank_images():
    from PIL import Image

    from periop.reporting.chart_rendering import ChartImages

    png = BytesIO()
    Image.new("RGB", (8, 8)).save(png, "png")
    return ChartImages(png.getvalue(), b"<svg/>")


def skip_figure_rendering():
    """Build each chart of an in-process report, but save it blank. Rendering takes half a run."""
    return patch("periop.reporting.chart_rendering.render_figure", lambda _: create_blank_images())


def read_directory_files(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def run_kedro(arguments):
    """Kedro's own `run` command, in this process."""
    from kedro.framework import project
    from kedro.framework.cli.project import run
    from kedro.framework.startup import bootstrap_project

    with chdir(REPOSITORY_ROOT):
        if project.PACKAGE_NAME != "periop":  # as in a notebook, once is enough
            bootstrap_project(REPOSITORY_ROOT)
        run.main(arguments, standalone_mode=False)
