"""Each user error gives one message, which Python prints without a traceback as it exits with 1."""

import gzip
from dataclasses import replace

import polars as pl
import pytest

from tests.flat_site import generate_flat_site
from tests.pipeline_runs import run_kedro, wait_for_exit_code


def get_error_message(run, overrides=None, pipeline="full", options=()):
    with pytest.raises(SystemExit) as exit_info:
        run_kedro(
            [*run.build_arguments(pipeline, {"models": "logistic"} | (overrides or {})), *options]
        )
    assert exit_info.value.code.startswith("Error: ")
    assert not (run.latest_directory / "cases.parquet").exists()
    return exit_info.value.code


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"sede": 2}, "Did you mean 'seed'?"),
        ({"networks.lerning_rate": 0.1}, "Did you mean 'learning_rate'?"),
        ({"split.test_share": 2}, "split.test_share: Input should be less than 1"),
        ({"split": 3}, "split"),
        ({"seed.value": 3}, "seed"),
        ({"seed": "${nowhere}"}, "nowhere"),
        ({"models": "xgbost"}, "Did you mean 'xgboost'?"),
        ({"site": "nort"}, "Did you mean 'north'?"),
        ({"data_root": "absent"}, "There is no directory"),
        ({"output_dir": "memory://bucket/out"}, "output_dir: memory:// is a URL"),
        ({"data_root": "s3://bucket/raw"}, "data_root: s3:// is a URL"),
        ({"compute.scheduler": "nonsense://"}, "compute.scheduler"),
    ],
)
def test_invalid_parameter_is_refused_before_writing(run, overrides, expected):
    assert expected in get_error_message(run, overrides)
    assert not list(run.output_dir.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"evaluation.subgroups": "sexx"}, "Did you mean 'sex'?"),
        ({"predictors.exclude": "agee"}, "Did you mean 'age'?"),
        ({"models": "lstm", "prediction_time": "before_surgery"}, "'lstm' cannot be trained"),
    ],
)
def test_unavailable_variable_or_model_is_refused_before_training(run, overrides, expected):
    assert expected in get_error_message(run, overrides)
    assert not list(run.output_dir.glob("*train*/*"))


@pytest.mark.parametrize("file", ["parameters.yml", "local/parameters.yml", "sites/north.yml"])
@pytest.mark.parametrize("text", ["seed: [1\nsite: north", "- a list", "1: one"])
def test_invalid_yaml_names_file(run, file, text):
    (run.conf_directory / file).write_text(text)
    assert file.split("/")[-1].removesuffix(".yml") in get_error_message(run)


def test_unknown_environment_is_refused(run):
    assert "papr" in get_error_message(run, options=["--env", "papr"])


def test_unknown_pipeline_is_refused(run):
    assert "Did you mean 'full'?" in get_error_message(run, pipeline="ful")


@pytest.mark.parametrize("option", ["--tags", "--nodes", "--to-outputs", "--namespaces"])
def test_filter_that_selects_no_node_is_refused(run, option):
    assert "kedro registry describe" in get_error_message(run, options=[option, "x"])


def test_full_disk_during_run_gives_one_message(run, monkeypatch):
    def raise_disk_full(*_, **__):
        raise pl.exceptions.ComputeError("underlying IO error: No space left (os error 28)")

    monkeypatch.setattr(pl.DataFrame, "write_parquet", raise_disk_full)
    assert get_error_message(run).startswith(
        f"Error: Cannot write into {run.output_dir}: No space left."
    )


@pytest.mark.parametrize("runner", ["ThreadRunner", "ParallelRunner"])
def test_parallel_runner_is_refused_with_reason(run, runner):
    message = get_error_message(run, options=["--runner", runner])
    assert "random generator" in message
    assert "compute.threads" in message


def test_misspelt_tag_beside_valid_tag_is_refused(run):
    assert "Did you mean 'split'?" in get_error_message(run, options=["--tags", "ingest,splt"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cases: [1", "catalog.yml"),
        ("- a list", "catalog"),
        ("cases: {filepath: cases.csv}", "'type' is missing"),
        ("cases: {type: pandas.Parket, filepath: cases.csv}", "Parket"),
    ],
)
def test_invalid_catalog_is_refused(run, text, expected):
    (run.conf_directory / "local" / "catalog.yml").write_text(text)
    assert expected in get_error_message(run)


@pytest.mark.parametrize("file", ["base/parameters.yml", "base/parameters_mine.yml"])
def test_misspelt_key_is_refused_in_any_parameters_file(run, file):
    (run.conf_directory / file).write_text("threshold: {tiers: [0.1, 0.2]}")
    assert "Did you mean 'thresholds'?" in get_error_message(run)


def test_external_site_must_differ_from_site(run):
    assert "different sites" in get_error_message(
        run, {"external_site": "north"}, "reciprocal_validation"
    )


def test_reciprocal_validation_cannot_be_combined(run, tmp_path):
    generate_flat_site(1).write_files(tmp_path, "south")
    message = get_error_message(run, {"external_site": "south"}, "cohort,reciprocal_validation")
    assert "on its own" in message


def test_stage_without_upstream_outputs_is_refused(run):
    assert "'ingest' has not been run" in get_error_message(run, pipeline="harmonize")


def test_missing_table_is_named(run):
    (run.data_root / "north" / "chart.csv").unlink()
    assert "no table 'chart'" in get_error_message(run)


def test_truncated_gzip_is_named(run):
    chart = run.data_root / "north" / "chart.csv"
    chart.with_suffix(".csv.gz").write_bytes(gzip.compress(chart.read_bytes())[:-500])
    chart.unlink()
    assert "chart.csv.gz" in get_error_message(run)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda cases: cases.drop("asa"), "'asa'"),
        (lambda cases: cases.with_columns(died=pl.lit("no")), "no deaths"),
        (lambda cases: cases.with_columns(age=pl.lit(10)), "no eligible cases"),
        (lambda cases: cases.head(30), "Supply more cases"),
    ],
)
def test_untrainable_cohort_is_refused(tmp_path, change, expected):
    site = generate_flat_site()
    cases = change(site.cases)
    chart = site.chart.join(cases, on="case", how="semi")
    labs = site.labs.join(cases, on="patient", how="semi")
    assert expected in get_error_message(
        replace(site, cases=cases, chart=chart, labs=labs).write_files(tmp_path)
    )


def test_unwritable_output_directory_is_refused(run, tmp_path):
    (tmp_path / "file").touch()
    assert "output_dir" in get_error_message(replace(run, output_dir=tmp_path / "file" / "out"))


def test_foreign_latest_directory_is_untouched(run):
    run.latest_directory.mkdir(parents=True)
    (run.latest_directory / "thesis.txt").write_text("years of work")
    assert "output_dir" in get_error_message(run, pipeline="cohort")
    assert (run.latest_directory / "thesis.txt").read_text() == "years of work"


def test_cli_prints_one_message_without_traceback(tmp_path):
    site = generate_flat_site()
    run = replace(site, cases=site.cases.with_columns(died=pl.lit("no"))).write_files(tmp_path)
    assert wait_for_exit_code(run.start_forked_process()) == 1
    assert run.log_text.count("no deaths") == 1
    assert "Traceback" not in run.log_text
