"""The `periop validate` command."""

from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import (
    DEFAULT_DATA_ROOT,
    BundleArgument,
    DataRootOption,
    EnvOption,
    SiteOption,
    print_warnings,
)


def run_validate_command(
    bundle: BundleArgument,
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="The directory for report.html and its tables.")],
    data_root: DataRootOption = DEFAULT_DATA_ROOT,
    env: EnvOption = None,
) -> None:
    """Validate a bundle, unchanged, on a site's patients, and write the full report."""
    from periop.deployment import validation
    from periop.reporting.supplied import format_metrics_summary
    from periop.sources.datasets.lookup import use_environment

    with use_environment(env):
        metrics = validation.validate(bundle, site, data_root, out)
    typer.echo(format_metrics_summary(metrics))
    print_warnings(metrics.attrs["cautions"])
    typer.echo(f"For `periop pool`, send only: {out / 'aggregates.json'}")
    typer.echo(f"Report: {out / 'report.html'}")
