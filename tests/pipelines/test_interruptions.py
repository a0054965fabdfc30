"""Killed runs and concurrent runs."""

import signal
from dataclasses import replace
from pathlib import Path

import yaml
from polars.testing import assert_frame_equal

from tests.flat_site import generate_flat_site
from tests.pipeline_runs import (
    PIPELINES_WITHOUT_REPORT,
    STAGES,
    read_directory_files,
    wait_for_exit_code,
)


def test_run_killed_in_every_stage_resumes_to_same_results(tmp_path, flat_site_run):
    run = generate_flat_site().write_files(tmp_path)
    # Each attempt is killed while it writes, one stage later than the last.
    files = dict.fromkeys(STAGES, "values.json") | {"interpret": "report.html"}
    kill_patterns = [f"*_{stage}/*/{file}" for stage, file in files.items()]
    kill_patterns += ["*/runs/*/parameters.yml", "*/out/.unfinished-*/report.html"]
    for pattern in kill_patterns:
        assert (
            wait_for_exit_code(run.start_forked_process(kill_path_pattern=pattern))
            == -signal.SIGKILL
        ), (pattern, run.log_text)
        assert not run.latest_directory.exists()
    assert wait_for_exit_code(run.start_forked_process()) == 0, run.log_text
    assert "[" not in run.log_text.split("Model")[0]  # no stage's name, so no node was run again

    for table in ("cases", "splits", "predictions", "metrics"):
        assert_frame_equal(run.read_table(table), flat_site_run.read_table(table), check_exact=True)
    for directory in ("bundles", "figures"):
        actual, expected = (
            read_directory_files(run.latest_directory / directory),
            read_directory_files(flat_site_run.latest_directory / directory),
        )
        assert actual.keys() == expected.keys()
        assert [name for name in actual if actual[name] != expected[name]] == []


def test_killed_run_leaves_latest_unchanged(tmp_path):
    run = generate_flat_site().write_files(tmp_path)
    before = read_directory_files(run.run_in_process("prepare").latest_directory)
    killed = run.start_forked_process(
        "prepare", {"seed": 2}, kill_path_pattern="*/out/.unfinished-*/latest/splits.parquet"
    )
    assert wait_for_exit_code(killed) == -signal.SIGKILL
    assert read_directory_files(run.latest_directory) == before


def test_concurrent_runs_into_one_directory_do_not_mix(tmp_path):
    run = generate_flat_site().write_files(tmp_path)
    overrides = {seed: {"models": "logistic", "seed": seed} for seed in (1, 2)}
    processes = [
        run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides[seed]) for seed in (1, 2, 2)
    ]
    assert [wait_for_exit_code(process) for process in processes] == [0, 0, 0], run.log_text

    isolated_run = replace(run, output_dir=tmp_path / "alone")
    expected = {
        seed: read_directory_files(
            isolated_run.run_in_process(PIPELINES_WITHOUT_REPORT, seed_overrides).latest_directory
        )
        for seed, seed_overrides in overrides.items()
    }
    seeds = []
    for directory in (run.latest_directory, *run.output_dir.glob("runs/[!.]*")):
        seeds.append(yaml.safe_load((directory / "parameters.yml").read_bytes())["seed"])
        actual_files, expected_files = read_directory_files(directory), expected[seeds[-1]]
        assert actual_files.keys() == expected_files.keys()
        assert [
            str(name) for name in actual_files if actual_files[name] != expected_files[name]
        ] == ["parameters.yml"]
    assert sorted(seeds[1:]) == [1, 2, 2]
    assert expected[1][Path("predictions.parquet")] != expected[2][Path("predictions.parquet")]
