"""The `periop monitor` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from periop.cli.options import (
    DEFAULT_DATA_ROOT,
    BundleArgument,
    DataRootOption,
    EnvOption,
    SiteOption,
    print_warnings,
)


def run_monitor_command(
    bundle: BundleArgument,
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="The directory for report.html and its tables.")],
    data_root: DataRootOption = DEFAULT_DATA_ROOT,
    period: Literal["month", "quarter", "year"] = "quarter",
    env: EnvOption = None,
) -> None:
    """Track a bundle's alerts, missed events, calibration and input drift over time."""
    import rich
    from rich.table import Table

    from periop.deployment import monitoring
    from periop.deployment.monitoring_report import format_period_table
    from periop.sources.datasets.lookup import use_environment

    with use_environment(env):
        result = monitoring.monitor(bundle, site, data_root, out, period=period)
    header, rows = format_period_table(result.periods)
    table = Table(*header, box=None, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(cell.partition(" (")[0] for cell in row))
    rich.print(table)
    print_warnings(result.cautions)
    typer.echo(f"Report: {out / 'report.html'}")
