"""Stages run alone, and reuse what is unchanged."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import yaml
from kedro.framework.hooks import hook_impl
from kedro.framework.startup import bootstrap_project

from periop.core.errors import PeriopError
from periop.core.outputs import check_output
from periop.pipelines import hooks
from tests.flat_site import FLAT_SITE_MAPPING, create_run, generate_flat_site
from tests.pipeline_runs import (
    PIPELINES_WITHOUT_REPORT,
    REPOSITORY_ROOT,
    STAGES,
    read_directory_files,
    run_kedro,
)

TWO_MODELS = {"models": "logistic+lstm"}

COHORT_FILES = {"cases.parquet", "parameters.yml", "run.json"}


@pytest.fixture
def copy_finished_run(cached_directory, tmp_path):
    """`copy_finished_run(name, *arguments)` copies the cached `run_in_process(*arguments)`."""

    def copy_run(name, *arguments):
        directory = cached_directory(
            name, lambda path: generate_flat_site().write_files(path).run_in_process(*arguments)
        )
        return create_run(shutil.copytree(directory, tmp_path, dirs_exist_ok=True))

    return copy_run


@pytest.fixture
def prepared_run(copy_finished_run):
    return copy_finished_run("prepared_run", "prepare")


@pytest.fixture
def trained_run(copy_finished_run):
    return copy_finished_run("trained_run", PIPELINES_WITHOUT_REPORT, TWO_MODELS)


def list_latest_files(run):
    return {path.name for path in run.latest_directory.iterdir()}


def test_stages_run_separately_compute_each_output_once(run, computed_outputs):
    for stage in STAGES[:-1]:
        before = len(computed_outputs)
        run.run_in_process(stage, TWO_MODELS)
        assert len(computed_outputs) > before, stage
    assert len(computed_outputs) == len(set(computed_outputs))

    computed_outputs.clear()
    run.run_in_process(PIPELINES_WITHOUT_REPORT, TWO_MODELS)
    assert computed_outputs == []
    assert {"cases.parquet", "metrics.parquet", "bundle"} <= list_latest_files(run)


def test_unchanged_rerun_recomputes_nothing(flat_site_run, computed_outputs, monkeypatch):
    published_runs = []
    monkeypatch.setattr(
        hooks, "publish_results", lambda catalog, _: published_runs.append(catalog.entries)
    )
    arguments = flat_site_run.build_arguments(overrides={"run_name": "renamed"})
    run_kedro(arguments[2:])  # with no pipeline named
    assert computed_outputs == []
    assert "report" in published_runs[0]


def test_partial_run_leaves_latest_with_its_bundle(run, capsys):
    assert "splits.parquet" in list_latest_files(run.run_in_process("prepare"))
    assert list_latest_files(run.run_in_process("cohort")) == COHORT_FILES
    before = read_directory_files(
        run.run_in_process(PIPELINES_WITHOUT_REPORT, {"models": "logistic"}).latest_directory
    )
    run.run_in_process("prepare", {"seed": 2})
    assert read_directory_files(run.latest_directory) == before
    newest_run = max(run.output_dir.glob("runs/[!.]*"))
    assert "seed: 2" in (newest_run / "parameters.yml").read_text()
    assert f"Kept in: {newest_run}" in capsys.readouterr().out


def test_changed_learning_rate_retrains_only_networks(trained_run, computed_outputs):
    before = trained_run.read_table("predictions")
    computed_outputs.clear()
    after = trained_run.run_in_process(
        PIPELINES_WITHOUT_REPORT, TWO_MODELS | {"networks.learning_rate": 0.01}
    )
    assert {"network_fits", "predictions", "evaluation", "bundles"} <= set(computed_outputs)
    assert not {"raw_tables", "cohort", "features", "tabular_fits"} & set(computed_outputs)
    changed = before.filter(before["risk"] != after.read_table("predictions")["risk"])
    assert set(changed["model"]) == {"lstm"}


def test_changed_files_mappings_and_rules_invalidate_cohort(run, tmp_path):
    site = generate_flat_site()
    assert len(run.run_in_process("cohort").read_table("cases")) == 300
    changed_cases = site.cases.with_columns(age=pl.lit(70))
    replace(site, cases=changed_cases).write_files(tmp_path)
    assert set(run.run_in_process("cohort").read_table("cases")["age"]) == {70}
    (run.conf_directory / "sites" / "north.yml").write_text(
        FLAT_SITE_MAPPING.replace("min_age: 18", "max_asa: 3")
    )
    assert run.run_in_process("cohort").read_table("cases")["asa"].max() == 3
    rules = {"cohort.eligibility.max_asa": 2}
    assert run.run_in_process("cohort", rules).read_table("cases")["asa"].max() == 2


def test_changed_thresholds_do_not_retrain_or_predict(trained_run, computed_outputs):
    before = trained_run.read_table("predictions")
    computed_outputs.clear()
    trained_run.run_in_process(
        PIPELINES_WITHOUT_REPORT, TWO_MODELS | {"thresholds.alert_rule": "youden"}
    )
    assert set(computed_outputs) == {
        *("thresholds", "evaluation", "metrics", "bundles"),
        *("landmark_results", "landmark_evaluation"),  # their alerts depend on the thresholds
    }
    assert trained_run.read_table("predictions").equals(before)
    manifest = json.loads((trained_run.latest_directory / "bundle" / "manifest.json").read_bytes())
    assert manifest["threshold_settings"]["alert_rule"] == "youden"


def test_changed_labels_do_not_retrain(trained_run, computed_outputs):
    computed_outputs.clear()
    mapping = yaml.safe_load(FLAT_SITE_MAPPING)
    mapping |= {"title": "Renamed hospital", "variables": {"age": {"label": "Years of life"}}}
    (trained_run.conf_directory / "sites" / "north.yml").write_text(
        yaml.safe_dump(mapping, sort_keys=False)
    )
    trained_run.run_in_process(PIPELINES_WITHOUT_REPORT, TWO_MODELS)
    assert [name for name in computed_outputs if "fit" in name] == []
    manifest = (trained_run.latest_directory / "bundle" / "manifest.json").read_text("utf-8")
    assert "Renamed hospital" in manifest
    assert "Years of life" in manifest


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--from-nodes", "split.split_patients"], ["folds", "splits", "prepared_folds"]),
        (["--nodes", "resample.resample_series"], ["features"]),
        (["--from-inputs", "folds"], ["prepared_folds"]),
        (["--from-nodes", "split.split_patients", "--only-missing-outputs"], []),
        (["--tags", "split"], []),
        (["--to-nodes", "split.split_patients"], []),
        (["--runner", "SequentialRunner", "--runner-params", "is_async=True"], []),
    ],
)
def test_only_options_that_name_a_start_recompute(
    prepared_run, computed_outputs, options, expected
):
    computed_outputs.clear()
    run_kedro([*prepared_run.build_arguments("prepare"), *options])
    assert computed_outputs == expected


def test_stage_between_selected_stages_is_resolved_in_order(prepared_run, computed_outputs):
    computed_outputs.clear()
    prepared_run.run_in_process("ingest,split", {"seed": 2})
    assert computed_outputs == ["folds", "splits", "prepared_folds"]


def test_outputs_of_hook_supplied_inputs_are_not_reused(run, monkeypatch):
    class SeedHooks:
        @hook_impl
        def before_node_run(self, node):
            return {"params:seed": 99} if "params:seed" in node.inputs else None

    overrides = {"split.design": "cross_validation"}
    run.run_in_process("cohort")
    with monkeypatch.context() as patch:
        patch.setattr("periop.settings.HOOKS", (SeedHooks(),), raising=False)
        bootstrap_project(REPOSITORY_ROOT)  # reads the settings again
        with_hook = run.run_in_process("prepare", overrides).read_table("splits")
    bootstrap_project(REPOSITORY_ROOT)
    assert not run.run_in_process("prepare", overrides).read_table("splits").equals(with_hook)


def test_local_parameters_are_merged_and_runtime_parameters_win(run):
    (run.conf_directory / "local" / "parameters.yml").write_text(
        "seed: 7\nsplit: {folds: 9, inner_folds: 4}"
    )
    parameters_text = (run.run_in_process("cohort").latest_directory / "parameters.yml").read_text()
    for line in ("seed: 7", " folds: 9", "inner_folds: 2", "test_share: 0.2"):
        assert line in parameters_text


def test_content_change_with_same_size_and_mtime_is_detected(run):
    assert run.run_in_process("cohort").read_table("cases")["age"][0] != 99
    file = run.data_root / "north" / "cases.csv"
    before = file.stat()
    cases = generate_flat_site().cases
    cases.with_columns(cases["age"].scatter(0, 99)).write_csv(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert run.run_in_process("cohort").read_table("cases")["age"][0] == 99


def test_run_keeps_user_files_in_latest_and_moves_edited_results(prepared_run, capsys):
    for name in (".notes", "scores.csv", "splits.parquet"):
        (prepared_run.latest_directory / name).write_text("mine")
    prepared_run.run_in_process("cohort")
    assert list_latest_files(prepared_run) == COHORT_FILES | {".notes", "scores.csv"}
    (backup,) = prepared_run.output_dir.glob("runs/*-previous-latest")
    assert read_directory_files(backup) == {Path("latest/splits.parquet"): b"mine"}
    assert str(backup) in capsys.readouterr().out


def test_latest_without_index_is_moved_whole(run):
    """Release 0.1.0 wrote no index."""
    (run.run_in_process("prepare").latest_directory / ".notes").write_text("mine")
    (run.output_dir / ".latest.periop.json").unlink()
    before = read_directory_files(run.latest_directory)
    assert list_latest_files(run.run_in_process("cohort")) == COHORT_FILES
    assert (
        read_directory_files(next(run.output_dir.glob("runs/*-previous-latest/latest"))) == before
    )


def test_commands_do_not_replace_results_of_run(run):
    with pytest.raises(PeriopError, match=r"holds cases\.parquet"):
        check_output(run.run_in_process("cohort").latest_directory / "cases.parquet")


def test_home_directory_is_expanded_in_parameters(run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert len(
        run.run_in_process("cohort", {"output_dir": "~/out", "data_root": "~/raw"}).read_table(
            "cases"
        )
    )


def test_only_old_scratch_directories_are_removed(run):
    directory = run.run_in_process("cohort").output_dir / "03_harmonize"
    for name in ("old", "recent"):
        (directory / f".unfinished-{name}" / "new").mkdir(parents=True)
    os.utime(directory / ".unfinished-old", (0, 0))
    run.run_in_process("cohort")
    assert [path.name for path in directory.glob(".*")] == [".unfinished-recent"]
