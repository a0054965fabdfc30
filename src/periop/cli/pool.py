"""The `periop pool` command."""

from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import print_warnings


def run_pool_command(
    results: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...",
            help="Each site's aggregates.json from `periop validate`, or its directory.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The directory for report.html and its tables.")],
    label: Annotated[
        list[str] | None,
        typer.Option(help="A site's name in the results. Repeat it for every site, in order."),
    ] = None,
) -> None:
    """Pool one bundle's validations at several sites, by random-effects meta-analysis."""
    from periop.deployment import pooling

    metrics = pooling.pool(results, out, labels=label or ())
    typer.echo("\n".join(metrics.attrs["summary"]))
    print_warnings(metrics.attrs["cautions"])
    typer.echo(f"Report: {out / 'report.html'}")
