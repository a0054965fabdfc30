"""No command reveals a value, word or id of one patient, whatever their number of operations."""

import logging
import traceback
from base64 import b64encode

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from tests.flat_site import create_run
from tests.inference.scoring_fixtures import get_mapping_path
from tests.marker_site import (
    MARKER_NUMBERS,
    MARKER_SITE_MAPPING,
    MARKER_WORD,
    OPERATION_COUNT,
    build_marker_site,
    find_markers,
)
from tests.pipeline_runs import wait_for_exit_code

MARKER_SITE = build_marker_site()
IS_MARKED = pl.col("patient") == f"{MARKER_WORD}patient"
# These have a row for each case, and are documented as patient data.
ROW_LEVEL_FILES = {"cases.parquet", "splits.parquet", "predictions.parquet"}


@pytest.fixture(scope="module")
def marker_run(cached_directory):
    def run_study(directory):
        run = MARKER_SITE.write_files(directory, mapping=MARKER_SITE_MAPPING)
        overrides = {"models": "ensemble+random_forest", "diagnostics.folds": True}
        assert wait_for_exit_code(run.start_forked_process("full", overrides)) == 0, run.log_text

    return create_run(cached_directory("marker_run", run_study))


@pytest.fixture
def run_command(tmp_path, caplog):
    """Run a command that writes into `tmp_path / "out"`, and save its output and log there."""
    caplog.set_level(logging.DEBUG, "periop")
    (tmp_path / "out").mkdir()

    def invoke_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "1000"})
        error = result.exception
        message = "".join(traceback.format_exception_only(error)) if error else ""
        log_path = tmp_path / f"out/{arguments[0]}.log"
        log_path.write_text(result.output + caplog.text + message, "utf-8")
        return error

    return invoke_command


def assert_no_markers(directory, *expected_files):
    paths = [
        file for file in directory.rglob("*") if file.is_file() and file.name not in ROW_LEVEL_FILES
    ]
    assert set(expected_files) <= {path.name for path in paths}
    leaks = [
        f"{file.relative_to(directory)}: {text!r}" for file in paths for text in find_markers(file)
    ]
    assert not leaks, "\n".join(leaks)


def list_site_options(run):
    return "--site", get_mapping_path(run), "--data-root", run.data_root


def test_search_finds_every_marker_in_raw_files_and_cohort(marker_run):
    raw_text = " ".join(
        text for path in (marker_run.data_root / "north").iterdir() for text in find_markers(path)
    )
    assert all(str(number) in raw_text for number in MARKER_NUMBERS.values())
    assert find_markers(marker_run.latest_directory / "cases.parquet")
    splits = marker_run.read_table("splits").filter(pl.col("case_id").str.contains(MARKER_WORD))
    assert len(splits) == OPERATION_COUNT
    assert "test" not in splits["part"]


@pytest.mark.parametrize(
    "leak",
    [MARKER_WORD.upper(), *map(str, MARKER_NUMBERS.values()), "86,753", "8.68e+04", "417.3 (417.3"],
)
def test_search_finds_leak_in_each_file_type(tmp_path, leak):
    svg = f'<svg><path d="M 1 2"/><text x="3">{leak}</text></svg>'
    image = f'<img src="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}">'
    for name, text in {"a.svg": svg, "a.html": image, "a.csv": f"a,{leak},b"}.items():
        (tmp_path / name).write_text(text)
    pl.DataFrame({"cell": [leak]}).write_parquet(tmp_path / "a.parquet")
    save_file(
        {"median": np.array([0, MARKER_NUMBERS["platelet"]], np.float32)},
        tmp_path / "a.safetensors",
    )
    assert all(find_markers(path) for path in tmp_path.iterdir())


def test_study_outputs_and_log_have_no_marker(marker_run):
    assert_no_markers(marker_run.latest_directory, "report.html", "flow.svg", "arrays.safetensors")
    assert "[interpret]" in marker_run.log_text
    assert not find_markers(marker_run.output_dir.with_suffix(".log"))


def test_check_output_has_no_marker(marker_run, run_command, tmp_path):
    assert run_command("check", *list_site_options(marker_run)) is None
    assert_no_markers(tmp_path / "out")


def test_draft_has_no_marker(marker_run, run_command, tmp_path):
    directory = marker_run.data_root / "north"
    assert run_command("draft", directory, "--out", tmp_path / "out/draft.yml") is None
    assert_no_markers(tmp_path / "out", "draft.yml")


@pytest.mark.parametrize(
    ("command", "expected_file"),
    [("validate", "report.html"), ("monitor", "drift.csv"), ("recalibrate", "manifest.json")],
)
def test_deployment_outputs_have_no_marker(
    marker_run, run_command, tmp_path, command, expected_file
):
    options = (*list_site_options(marker_run), "--out", tmp_path / "out/result")
    assert run_command(command, marker_run.latest_directory / "bundle", *options) is None
    assert_no_markers(tmp_path / "out", expected_file)


@pytest.mark.parametrize(
    ("subgroup", "marked_risk", "is_refused"),
    [
        ("department", "0.5", False),
        ("mrn", "0.5", True),
        ("department", f"{MARKER_WORD}risk", True),
    ],
)
def test_evaluate_outputs_have_no_marker(run_command, tmp_path, subgroup, marked_risk, is_refused):
    risk = (pl.int_range(pl.len()) % 50 + 1) / 100
    MARKER_SITE.cases.select(
        "department",
        case_id="case",
        patient_id="patient",
        mrn="patient",
        outcome=(pl.col("died") == "yes").cast(pl.Int8),
        risk=pl.when(IS_MARKED).then(pl.lit(marked_risk)).otherwise(risk.cast(pl.String)),
    ).write_csv(tmp_path / "risks.csv")
    options = ("--subgroup", subgroup, "--resamples", 20, "--out", tmp_path / "out/result")
    error = run_command("evaluate", tmp_path / "risks.csv", *options)
    assert isinstance(error, PeriopError) if is_refused else error is None
    assert_no_markers(tmp_path / "out")


def replace_marked_cells(column, text):
    cells = pl.when(IS_MARKED).then(pl.lit(text)).otherwise(column)
    return MARKER_SITE.cases.with_columns(cells.alias(column)).write_csv()


MALFORMED_CASE_FILES = {
    "no_header": MARKER_SITE.cases.reverse().write_csv(include_header=False),
    "repeated_case_id": replace_marked_cells("case", f"{MARKER_WORD}case"),
    "unknown_outcome": replace_marked_cells("died", f"{MARKER_WORD}outcome"),
    "unknown_split": replace_marked_cells("part", f"{MARKER_WORD}split"),
    "unreadable_start": replace_marked_cells("start", f"{MARKER_WORD}start"),
    "extra_cell": MARKER_SITE.cases.write_csv().replace(
        f"{MARKER_WORD}sex", f"{MARKER_WORD}sex,{MARKER_WORD}extra"
    ),
    "open_quote": MARKER_SITE.cases.write_csv().replace(
        f"{MARKER_WORD}sex", f'"{MARKER_WORD}sex', 1
    ),
    "other_encoding": MARKER_SITE.cases.write_csv().replace(
        f"{MARKER_WORD}sex", f"{MARKER_WORD}s\udce9x"
    ),
}


@pytest.mark.parametrize("fault", MALFORMED_CASE_FILES)
def test_malformed_file_message_has_no_marker(run_command, tmp_path, fault):
    run = MARKER_SITE.write_files(tmp_path / "site", mapping=MARKER_SITE_MAPPING)
    directory = run.data_root / "north"
    (directory / "cases.csv").write_text(MALFORMED_CASE_FILES[fault], "utf-8", "surrogateescape")
    error = run_command("check", *list_site_options(run))
    assert error is None or isinstance(error, PeriopError)
    run_command("draft", directory, "--out", tmp_path / "out/draft.yml")
    assert_no_markers(tmp_path / "out", "check.log", "draft.yml")


def test_run_with_id_predictor_fails_without_marker(tmp_path):
    mapping = MARKER_SITE_MAPPING.replace("department: department", "department: patient")
    run = MARKER_SITE.write_files(tmp_path, mapping=mapping.replace("subgroups: department", ""))
    assert wait_for_exit_code(run.start_forked_process()) != 0
    assert "identifier" in run.log_text
    assert not find_markers(run.output_dir.with_suffix(".log"))
