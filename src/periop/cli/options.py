"""The arguments, options and output that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from periop.core.paths import parse_path

BundleArgument = Annotated[
    Path,
    typer.Argument(callback=parse_path, help="A bundle's directory or zip, such as latest/bundle."),
]
SiteOption = Annotated[str, typer.Option(help="A mapping's name in conf/sites/, or its path.")]
DataRootOption = Annotated[
    Path, typer.Option(callback=parse_path, help="The parent of the site's directory.")
]
EnvOption = Annotated[
    str | None,
    typer.Option(help="The directory of conf/ with the catalog and credentials, instead of local."),
]
DEFAULT_DATA_ROOT = Path("data/01_raw")


def print_warnings(messages: list[str]) -> None:
    """Print each of `messages` as a warning on standard output."""
    for message in messages:
        typer.echo(f"Warning: {message}")
