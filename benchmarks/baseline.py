"""Running a benchmark against an earlier commit, in the same Python environment."""

import os
import subprocess
import sys
import tarfile
import tomllib
from io import BytesIO
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
PERIOP_COMMAND = [sys.executable, "-c", "from periop.cli.main import main; main()"]  # this tree's


def export_revision(revision, directory):
    """Write the tree of `revision` into `directory`, and return that path."""
    archive = subprocess.check_output(["git", "archive", revision], cwd=REPOSITORY_ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as tree:
        tree.extractall(directory, filter="data")
    # Release 0.1.0 imports this library, which is no longer installed, but needs it only for Excel.
    Path(directory, "src", "fastexcel.py").touch()
    return Path(directory)


def build_periop_command(tree):
    """Return the arguments that start the `periop` command of `tree`."""
    project = tomllib.loads((tree / "pyproject.toml").read_text("utf-8"))["project"]
    module_name, function_name = project["scripts"]["periop"].split(":")
    return [sys.executable, "-c", f"from {module_name} import {function_name}; {function_name}()"]


def get_process_options(tree):
    """Return the arguments of `subprocess.Popen` with which Python imports periop from `tree`."""
    return {"cwd": tree, "env": os.environ | {"PYTHONPATH": str(tree / "src")}}
