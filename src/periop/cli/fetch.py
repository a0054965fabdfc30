"""The `periop fetch` command."""

from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import DEFAULT_DATA_ROOT
from periop.core.paths import parse_path


def run_fetch_command(
    cohort: Annotated[str, typer.Argument(help="vitaldb or physionet2012.")],
    data_root: Annotated[
        Path, typer.Option(help="The files go in DATA_ROOT/<cohort>/.")
    ] = DEFAULT_DATA_ROOT,
    cases: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Only the first N recordings of vitaldb (0 for its tables alone), or the first "
            "N stays of each set of physionet2012.",
        ),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(help="The URL of a mirror of the cohort's PhysioNet directory.")
    ] = None,
) -> None:
    """Download an open cohort. If it is interrupted, run it again to resume."""
    from periop.sources.downloads import download_cohort, get_public_cohort

    data_root = parse_path(data_root)
    typer.echo(get_public_cohort(cohort).license_notice)
    download_cohort(cohort, data_root / cohort, cases, mirror)
    typer.echo(f"Downloaded and checked: {data_root / cohort}")
