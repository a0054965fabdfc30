"""Outputs replace or delete only periop's own unchanged files."""

import errno
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.core.outputs import check_output, open_output_directory, open_output_file
from periop.core.scratch import open_new_path
from tests.pipeline_runs import read_directory_files


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_directory_output(directory, contents):
    check_output(directory)
    with open_output_directory(directory) as scratch:
        write_files(scratch, contents)


def write_file_output(path, text):
    with open_output_file(path) as scratch:
        scratch.write_text(text)


def read_results(directory):
    return {
        path.as_posix(): content.decode()
        for path, content in read_directory_files(directory).items()
        if not path.name.endswith(".periop.json")
    }


def test_rerun_removes_stale_files_and_keeps_user_files(tmp_path):
    write_directory_output(tmp_path, {"report.html": "1", "tables/a.csv": "1", "old/b.svg": "1"})
    user_files = {".notes": "user", "tables/user.csv": "user", "draft.docx": "user"}
    write_files(tmp_path, user_files)
    write_file_output(tmp_path / "scores.csv", "scores")
    write_directory_output(tmp_path, {"report.html": "2"})
    assert read_results(tmp_path) == user_files | {"report.html": "2", "scores.csv": "scores"}
    assert not (tmp_path / "old").exists()


@pytest.mark.parametrize(
    "name", ["report.html", "metrics.parquet", "predictions.parquet", "tables/a.csv", "drift.csv"]
)
def test_check_refuses_results_without_index(tmp_path, name):
    write_files(tmp_path, {name: "from release 0.1.0, or the user's"})
    before = read_directory_files(tmp_path)
    with pytest.raises(PeriopError, match=f"holds {name}"):
        check_output(tmp_path)
    assert read_directory_files(tmp_path) == before


def test_check_detects_edit_with_same_size_and_time(tmp_path):
    write_directory_output(tmp_path, {"tables/a.csv": "1"})
    status = (tmp_path / "tables/a.csv").stat()
    write_files(tmp_path, {"tables/a.csv": "2"})
    os.utime(tmp_path / "tables/a.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(PeriopError, match=r"tables/a\.csv"):
        check_output(tmp_path)


@pytest.mark.parametrize("name", ["tables/new.csv", "tables", "tables/new.csv/inner"])
def test_collision_during_computation_changes_nothing(tmp_path, name):
    write_directory_output(tmp_path, {"report.html": "1"})
    write_files(tmp_path, {name: "user"})
    with (
        pytest.raises(PeriopError, match="holds tables"),
        open_output_directory(tmp_path) as scratch,
    ):
        write_files(scratch, {"report.html": "2", "tables/new.csv": "2"})
    assert read_results(tmp_path) == {"report.html": "1", name: "user"}


def test_file_output_replaces_only_own_unchanged_file(tmp_path):
    path = tmp_path / "new" / "scores.csv"
    for text in ("first", "second"):
        check_output(path)
        write_file_output(path, text)
        assert path.read_text() == text
    path.write_text("annotated")
    with pytest.raises(PeriopError, match=r"holds scores\.csv"):
        check_output(path)
    with pytest.raises(PeriopError, match=r"holds scores\.csv"):
        write_file_output(path, "third")
    assert path.read_text() == "annotated"


def test_inputs_are_neither_replaced_nor_removed_as_stale(tmp_path):
    write_directory_output(tmp_path / "out", {"predictions.parquet": "1"})
    write_file_output(tmp_path / "scores.csv", "1")
    os.link(tmp_path / "scores.csv", tmp_path / "alias.csv")
    for output, source in {"out": "out/predictions.parquet", "scores.csv": "alias.csv"}.items():
        with pytest.raises(PeriopError, match="is an input"):
            check_output(tmp_path / output, [tmp_path / source])


def test_evaluate_writes_into_input_directory_unless_names_collide(tmp_path):
    from periop import evaluate

    table = pl.DataFrame({"outcome": [0, 0, 1, 0, 1] * 8, "risk": [0.1, 0.3, 0.2, 0.1, 0.6] * 8})
    for name in ("metrics.parquet", "predictions.parquet"):
        table.write_parquet(tmp_path / name)
    with pytest.raises(PeriopError, match="is an input"):
        evaluate(tmp_path / "metrics.parquet", tmp_path, resamples=20)
    (tmp_path / "metrics.parquet").unlink()
    evaluate(tmp_path / "predictions.parquet", tmp_path, resamples=20)
    assert pl.read_parquet(tmp_path / "predictions.parquet").equals(table)
    assert "auroc" in pl.read_parquet(tmp_path / "metrics.parquet")["metric"]


def test_copied_output_directory_can_be_rewritten(tmp_path):
    write_directory_output(tmp_path / "first", {"report.html": "1"})
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    write_directory_output(tmp_path / "copy", {"report.html": "2"})
    assert read_results(tmp_path) == {"first/report.html": "1", "copy/report.html": "2"}


@pytest.mark.parametrize("failing_rename", range(6))
def test_locked_file_rolls_back_replacement(tmp_path, monkeypatch, failing_rename):
    """On Windows, a file that is open in another program cannot be renamed."""
    write_directory_output(tmp_path, {"report.html": "1", "tables/a.csv": "1"})
    before, calls, rename = read_directory_files(tmp_path), [], Path.rename

    def rename_or_fail(path, target):
        calls.append(path)
        if len(calls) == failing_rename + 1:
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(PeriopError, match="used by another process"):
        write_directory_output(tmp_path, {"report.html": "2", "tables/b.csv": "2"})
    assert read_directory_files(tmp_path) == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="the system has no /dev/full")
@pytest.mark.parametrize("method", ["write_parquet", "write_csv"])
def test_full_disk_gives_one_message_and_keeps_old_output(tmp_path, method):
    write_file_output(tmp_path / "scores.csv", "1")
    expected_message = r"Cannot write into .*scores.csv: No space left on device"
    with (
        pytest.raises(PeriopError, match=expected_message),
        open_output_file(tmp_path / "scores.csv"),
        Path("/dev/full").open("wb", buffering=0) as full_device,
    ):
        getattr(pl.DataFrame({"risk": [0.1]}), method)(full_device)
    assert read_results(tmp_path) == {"scores.csv": "1"}


def test_programming_error_is_not_reported_as_disk_error(tmp_path):
    with pytest.raises(KeyError), open_output_directory(tmp_path / "out"):
        raise KeyError("risk")
    assert list(tmp_path.iterdir()) == []


def test_home_directory_is_expanded_and_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    write_directory_output("~/out", {"report.html": "1"})
    write_file_output("~/scores.csv", "1")
    for url in ("memory://bucket/out", Path("s3://bucket/out"), "simplecache::s3://bucket"):
        with pytest.raises(PeriopError, match="is a URL"):
            check_output(url)
    assert read_results(tmp_path) == {"home/out/report.html": "1", "home/scores.csv": "1"}


def test_scratch_directories_have_default_permissions(tmp_path):
    """On Windows, mode 0700 sets owner-only rights, which files keep when they are moved out."""
    (tmp_path / "reference").mkdir()
    expected = (tmp_path / "reference").stat().st_mode
    with open_output_directory(tmp_path / "out") as scratch:
        assert scratch.stat().st_mode == scratch.parent.stat().st_mode == expected


def test_new_path_never_replaces_file_created_meanwhile(tmp_path):
    def write_during_race():
        with open_new_path(tmp_path / "site.yml") as path:
            path.write_text("draft")
            write_files(tmp_path, {"site.yml": "user"})

    with pytest.raises(PeriopError, match="already exists"):
        write_during_race()
    assert read_results(tmp_path) == {"site.yml": "user"}
