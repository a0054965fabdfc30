"""Saved versions are verified by content, and a damaged one is recomputed."""

import os
import shutil

import pytest
from kedro.io import DatasetError

from tests.pipeline_runs import read_directory_files
from tests.pipelines.catalogs import open_catalog


def overwrite_with_zeros(path):
    stat = path.stat()
    with path.open("r+b") as file:
        file.seek(stat.st_size // 2)
        file.write(bytes(64))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("features", "*/features/*/features/arrays.safetensors"),
        ("cases", "*/cases.parquet/*/cases.parquet"),
    ],
)
def test_damaged_version_is_refused_kept_and_recomputed(run, computed_outputs, name, pattern):
    (path,) = run.run_in_process("prepare").output_dir.glob(pattern)
    expected, catalog = path.read_bytes(), open_catalog(run)
    assert catalog.exists(name)
    overwrite_with_zeros(path)
    before = read_directory_files(run.output_dir)
    assert not catalog.exists(name)
    with pytest.raises(DatasetError, match="damaged"):
        catalog.load(name)
    assert read_directory_files(run.output_dir) == before

    damaged = path.read_bytes()
    computed_outputs.clear()
    run.run_in_process("prepare")
    assert [p.read_bytes() for p in sorted(run.output_dir.glob(pattern))] == [damaged, expected]
    assert name in computed_outputs
    assert not {"raw_tables", "prepared_folds"} & set(computed_outputs)


def test_deleted_dataset_is_recomputed(run):
    expected = run.run_in_process("prepare").read_table("splits")
    shutil.rmtree(run.output_dir / "05_split" / "folds")
    assert run.run_in_process("prepare").read_table("splits").equals(expected)


def test_extra_files_in_version_are_kept_and_not_loaded(run):
    (directory,) = run.run_in_process("prepare").output_dir.glob("*/features/*/features")
    catalog = open_catalog(run)
    expected = catalog.load("features").numeric_values
    (directory / "arrays (1).safetensors").write_text("a conflicted copy")
    before = read_directory_files(run.output_dir)
    assert catalog.exists("features")
    assert catalog.load("features").numeric_values.tobytes() == expected.tobytes()
    assert read_directory_files(run.output_dir) == before


def test_unreadable_index_causes_recomputation(run, computed_outputs):
    expected = run.run_in_process("cohort").read_table("cases")
    for path in (run.output_dir / "index").rglob("*.json"):
        path.write_bytes(bytes(100))
    computed_outputs.clear()
    assert run.run_in_process("cohort").read_table("cases").equals(expected)
    assert "raw_tables" in computed_outputs


def test_changed_demonstration_files_are_kept_and_not_read(run):
    mapping = run.conf_directory / "sites" / "demo_cardiac.yml"
    assert "demonstration" in mapping.read_text("utf-8")
    expected = run.run_in_process("cohort", {"site": "demo_cardiac"}).read_table("cases")
    (path,) = run.output_dir.glob("01_raw/simulated/*/*/registry.csv")
    truncated = b"".join(path.read_bytes().splitlines(keepends=True)[:-100])
    path.write_bytes(truncated)
    for directory in run.output_dir.glob("0[23]_*"):
        shutil.rmtree(directory)
    assert (
        run.run_in_process("cohort", {"site": "demo_cardiac"}).read_table("cases").equals(expected)
    )
    assert path.read_bytes() == truncated
