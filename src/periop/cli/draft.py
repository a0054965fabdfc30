"""The `periop draft` command."""

import os
import shlex
import sys
from pathlib import Path
from subprocess import list2cmdline
from typing import Annotated

import typer

from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.paths import parse_path
from periop.core.scratch import open_new_path, require_writable_directory


def run_draft_command(
    folder: Annotated[Path, typer.Argument(help="Your hospital's CSV, Parquet or Excel files.")],
    out: Annotated[
        Path | None, typer.Option(help="The output file; by default conf/sites/<folder>.yml.")
    ] = None,
) -> None:
    """Draft a commented site mapping from a directory of files, for you to confirm."""
    from periop.sources.drafting.mapping_draft import draft_mapping

    folder = Path(os.path.abspath(parse_path(folder)))  # noqa: PTH100 (resolve follows links)
    out = parse_path(out or Path("conf/sites") / f"{folder.name}.yml")
    if os.path.lexists(out):
        raise PeriopError(f"{out} already exists. Move it, or choose another file with --out.")
    with translate_disk_errors(out):
        require_writable_directory(out.parent)
    text = draft_mapping(folder)
    with open_new_path(out) as new_path:
        new_path.write_text(text, encoding="utf-8")
    join_arguments = list2cmdline if sys.platform == "win32" else shlex.join
    arguments = ["periop", "check", "--site", str(out), "--data-root", str(folder.parent)]
    command = join_arguments(arguments)
    typer.echo(f"Wrote {out}. Resolve each TODO and confirm the rest, then run:\n  {command}")
