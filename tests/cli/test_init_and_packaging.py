"""What a wheel carries and declares, and the project that `periop init` makes from it."""

import ast
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
import yaml
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import periop
from periop.cli.init import run_init_command
from periop.core.errors import PeriopError
from tests.pipeline_runs import REPOSITORY_ROOT, read_directory_files

PROJECT_METADATA = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PRIVATE_PATHS = [
    "conf/local/parameters.yml",
    "conf/credentials.yml",
    "results/latest/cases.parquet",
]


def read_config_files(project_directory):
    files = read_directory_files(project_directory / "conf").items()
    return {
        p: data
        for p, data in files
        if p.suffix == ".yml" and p.parts[0] not in ("local", "catalog.yml")
    }


@pytest.fixture(scope="module")
def clone_with_private_files(tmp_path_factory):
    """A copy of the repository in which a user has left private files."""
    clone = tmp_path_factory.mktemp("clone")
    for name in ("src", "conf"):
        shutil.copytree(
            REPOSITORY_ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY_ROOT / name, clone)
    for name in PRIVATE_PATHS:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text("private: true")
    return clone


def test_wheel_creates_project_with_default_configuration(clone_with_private_files, tmp_path):
    [wheel] = WheelBuilder(str(clone_with_private_files)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
    assert (tmp_path / "installed/periop/py.typed").exists()
    assert b"private: true" not in read_directory_files(tmp_path / "installed").values()
    (tmp_path / "installed/periop/conf/sites/only_here.yml").write_text("extends: demo")
    code = "from periop.cli.main import main; main()"
    command = [sys.executable, "-c", code, "init", tmp_path / "study"]
    subprocess.run(command, cwd=tmp_path / "installed", check=True)
    (tmp_path / "study/conf/sites/only_here.yml").unlink()  # so it was the wheel's code that ran
    expected = read_config_files(REPOSITORY_ROOT)
    assert read_config_files(tmp_path / "study") == expected


def test_sdist_excludes_private_files(clone_with_private_files, tmp_path):
    [path] = SdistBuilder(str(clone_with_private_files)).build(directory=str(tmp_path))
    with tarfile.open(path) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert "conf/parameters.yml" in names
    assert not names & set(PRIVATE_PATHS)


def test_init_excludes_private_configuration(clone_with_private_files, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "periop.core.parameters.get_default_conf_directory",
        lambda: clone_with_private_files / "conf",
    )
    run_init_command(tmp_path)
    assert b"private: true" not in read_directory_files(tmp_path).values()


def test_init_restores_missing_files_and_overwrites_none(tmp_path, capsys):
    run_init_command(tmp_path)
    (tmp_path / "conf/parameters.yml").write_text("site: mine\n")
    before = read_directory_files(tmp_path)
    (tmp_path / "conf/logging.yml").unlink()
    run_init_command(tmp_path)
    assert read_directory_files(tmp_path) == before
    [kept_line] = [line for line in capsys.readouterr().out.splitlines() if "Kept" in line]
    assert "conf/parameters.yml" in kept_line


@pytest.mark.parametrize("text", ["", "not toml", "[tool.kedro]\npackage_name = 'other'"])
def test_init_refuses_foreign_project(tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(PeriopError, match="belongs to another project"):
        run_init_command(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["pyproject.toml"]


def test_init_refuses_file_path(tmp_path):
    (tmp_path / "study").write_text("notes")
    with pytest.raises(PeriopError, match=r"Not a directory.*name another path"):
        run_init_command(tmp_path / "study")


def test_patient_data_is_ignored_under_users_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_text("*.log\n")
    run_init_command(tmp_path)
    for name in ("data/01_raw/operations.csv", "conf/local/parameters.yml"):
        (tmp_path / name).touch()
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    listing = ["git", "ls-files", "--others", "--exclude-standard"]
    untracked = subprocess.check_output(listing, cwd=tmp_path, text=True).split()
    assert {"conf/parameters.yml", ".telemetry"} <= set(untracked)
    assert [name for name in untracked if name.startswith(("data", "conf/local"))] == [
        "conf/local/.gitignore"
    ]


def parse_requirements():
    groups = [PROJECT_METADATA["dependencies"], *PROJECT_METADATA["optional-dependencies"].values()]
    parsed = [Requirement(line) for group in groups for line in group]
    return {canonicalize_name(r.name): r for r in parsed if r.name != PROJECT_METADATA["name"]}


def test_every_imported_library_is_declared():
    imported = set()
    for path in (REPOSITORY_ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).split(".")[0])
    declared, providers = {*parse_requirements(), "pydantic-core"}, packages_distributions()
    undeclared = [
        module
        for module in (imported - sys.stdlib_module_names - {"periop"}) & providers.keys()
        if not declared & set(map(canonicalize_name, [module, *providers[module]]))
    ]
    assert undeclared == []


def test_pinned_versions_satisfy_bounds():
    pins = dict(
        line.split("==") for line in (REPOSITORY_ROOT / "constraints.txt").read_text().split()
    )
    assert [
        n for n, requirement in parse_requirements().items() if pins[n] not in requirement.specifier
    ] == []
    assert [version for version in pins.values() if "+" in version] == []


def test_version_is_consistent():
    cited = yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_bytes())["version"]
    assert PROJECT_METADATA["version"] == periop.__version__ == cited
    assert f"## {cited}\n" in (REPOSITORY_ROOT / "CHANGELOG.md").read_text("utf-8")


def test_project_without_package_is_kept_and_told_how_to_upgrade(tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text('[tool.kedro]\npackage_name = "periop"')
    run_init_command(tmp_path)
    assert not (tmp_path / "src").exists()
    assert "move pyproject.toml away" in capsys.readouterr().out
    (tmp_path / "pyproject.toml").unlink()
    run_init_command(tmp_path)
    assert (tmp_path / "src" / "periop_study" / "settings.py").exists()
