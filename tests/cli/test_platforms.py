"""The command line under emulated Windows and macOS conditions, and with disk errors."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from periop.cli.main import main
from periop.core import parallel_execution
from periop.core.parameters import ComputeSettings
from tests.pipeline_runs import read_directory_files

PRINT_NON_ASCII_TEMPLATE = "{}\nprint('106 \\u00b5mol/L \\u22120.5 \\u00e9')"
ENTRY_POINTS = (
    "from periop.cli import main; main.app = list; main.main()",
    "import periop.settings",
)


def run_python(code, **environment):
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return subprocess.check_output([sys.executable, "-c", code], env=variables | environment)


@pytest.mark.parametrize(
    ("entry_point", "encoding"), [(ENTRY_POINTS[0], "cp949"), (ENTRY_POINTS[1], "cp932")]
)
def test_redirected_output_substitutes_unencodable_characters(entry_point, encoding):
    output = run_python(PRINT_NON_ASCII_TEMPLATE.format(entry_point), PYTHONIOENCODING=encoding)
    assert output.decode(encoding).startswith("106 \u03bcmol/L ")
    assert output.rstrip().endswith(b"0.5 \\xe9")


@pytest.mark.parametrize(("platform", "expected"), [("darwin", b"1"), ("linux", b"None")])
def test_import_limits_openmp_only_on_macos(platform, expected):
    code = f"import os, sys; sys.platform = '{platform}'; import periop\n"
    assert run_python(code + "print(os.environ.get('OMP_NUM_THREADS'))").strip() == expected


def test_thread_setting_keeps_openmp_limit_on_macos(monkeypatch):
    import torch
    from threadpoolctl import threadpool_info

    monkeypatch.setattr(
        "periop.core.thread_limits.sys", SimpleNamespace(platform="darwin", modules=sys.modules)
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with parallel_execution.apply_compute_settings(ComputeSettings(threads=2, scheduler=None)):
        pools = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}
        assert pools == {torch.get_num_threads()} == {1}
        assert (os.environ["OMP_NUM_THREADS"], os.environ["POLARS_MAX_THREADS"]) == ("1", "2")


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run `periop` in `tmp_path`, with the home directory in it, and return the exit code."""
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))

    def run_main(command):
        monkeypatch.setattr(sys, "argv", ["periop", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    return run_main


FILE_WRITING_COMMANDS = (
    "simulate --hospital demo_cardiac --cases 50 --out ~/raw",
    "draft ~/raw/demo_cardiac --out ~/site.yml",
    "init ~/project",
)


def test_commands_expand_home_directory(run_command, tmp_path):
    assert [run_command(command) for command in FILE_WRITING_COMMANDS] == [0, 0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {path.name for path in tmp_path.glob("home/*")} == {"raw", "site.yml", "project"}


@pytest.mark.parametrize("command", FILE_WRITING_COMMANDS)
def test_full_disk_gives_message_and_leaves_no_partial_file(
    run_command, tmp_path, monkeypatch, command
):
    def write_partially(path, *_, **__):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    assert run_command(FILE_WRITING_COMMANDS[0]) == 0
    before = read_directory_files(tmp_path)
    for method in ("write_text", "write_bytes"):
        monkeypatch.setattr(Path, method, write_partially)
    assert "No space left on device. Check the free space" in run_command(command)
    assert read_directory_files(tmp_path) == before
