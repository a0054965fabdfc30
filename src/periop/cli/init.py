"""`periop init`."""

import tomllib
from pathlib import Path
from typing import Annotated

import typer

from periop.cli.project_template import PACKAGE_FILES, PACKAGE_NAME, PROJECT_FILES
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.paths import find_visible_paths, parse_path
from periop.core.scratch import open_new_path


def run_init_command(
    folder: Annotated[Path, typer.Argument(help="The project's directory, new or existing.")],
) -> None:
    """Create a Kedro project with a package of its own. No file is ever overwritten."""
    directory = parse_path(folder)
    with translate_disk_errors(directory):
        has_package = _read_package_name(directory / "pyproject.toml") == PACKAGE_NAME
        templates = PROJECT_FILES | (PACKAGE_FILES if has_package else {})
        files = {name: text.encode() for name, text in templates.items()} | _read_default_conf()
        (directory / "data" / "01_raw").mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            path = directory / name
            if not path.exists():
                with open_new_path(path) as new_path:
                    new_path.write_bytes(content)
            elif path.read_bytes() != content:
                typer.echo(f"Kept your {name}, which differs from this release's.")
    if not has_package:
        typer.echo(
            "This project has no package of its own. To add pipelines, hooks or models, move "
            "pyproject.toml away and run this command again."
        )
    typer.echo(f"{directory} is ready. Its settings are in conf/parameters.yml. From there, run:")
    typer.echo("  kedro run --pipeline full")


def _read_default_conf() -> dict[str, bytes]:
    """Return the default configuration by path. The catalog must match the code, so it stays."""
    from periop.core.parameters import get_default_conf_directory

    conf_directory, files = get_default_conf_directory(), {}
    for path in find_visible_paths(conf_directory, "**/*.yml"):
        relative_path = path.relative_to(conf_directory)
        if relative_path.parts[0] not in ("local", "base", "credentials.yml", "catalog.yml"):
            files[f"conf/{relative_path.as_posix()}"] = path.read_bytes()
    return files


def _read_package_name(pyproject_path: Path) -> str:
    """Return the project's package, which is periop itself in a project of release 0.1.0."""
    if not pyproject_path.exists():
        return PACKAGE_NAME
    try:
        name = tomllib.loads(pyproject_path.read_text("utf-8"))["tool"]["kedro"]["package_name"]
    except (ValueError, KeyError):
        name = None
    if name not in (PACKAGE_NAME, "periop"):
        raise PeriopError(
            f"{pyproject_path} belongs to another project, so nothing was written. Choose another "
            f"directory, such as {pyproject_path.parent / 'study'}."
        )
    return name
