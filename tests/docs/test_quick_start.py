"""Follows docs/quick-start.md from an empty directory, with the page's own commands."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import yaml
from omegaconf import OmegaConf

from tests.docs.markdown_pages import extract_code_blocks, parse_commands
from tests.pipeline_runs import FAST_OVERRIDES


def apply_fast_settings(project_directory):
    """A small hospital and one quick model, set in the files that a user would edit."""
    settings = [
        f"{key}={value}" for key, value in (FAST_OVERRIDES | {"models": "logistic"}).items()
    ]
    OmegaConf.save(
        OmegaConf.from_dotlist(settings), project_directory / "conf/local/parameters.yml"
    )
    mapping = yaml.safe_load((project_directory / "conf/sites/demo.yml").read_bytes())
    mapping["demonstration"]["cases"] = 1500
    (project_directory / "conf/sites/demo.yml").write_text(yaml.safe_dump(mapping))


def test_documented_steps_produce_report_and_risks(tmp_path):
    directory, steps = tmp_path, extract_code_blocks("docs/quick-start.md", "sh")
    for program, *arguments in parse_commands(steps, ("periop", "kedro", "cd")):
        if program == "cd":
            directory /= arguments[0]
            apply_fast_settings(directory)
            continue
        command = [Path(sys.executable).with_name(program), *arguments]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, ""), process.stdout + process.stderr
    assert "Simulated general hospital" in (directory / "data/latest/report.html").read_text(
        "utf-8"
    )
    risks = pl.read_csv(directory / "data/scores.csv")["risk"]
    assert len(risks) == 200
    assert risks.is_between(0, 1).sum() > 100
    top_level_names = {path.name for path in directory.iterdir() if not path.name.startswith(".")}
    assert top_level_names == {"conf", "data", "pyproject.toml", "src"}
    assert "telemetry" not in (directory / "pyproject.toml").read_text("utf-8")
