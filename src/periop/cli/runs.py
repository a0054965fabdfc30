"""The `periop runs` command."""

from pathlib import Path
from typing import Annotated

import typer

OutputDirOption = Annotated[Path, typer.Option(help="The output_dir of `kedro run`.")]
DEFAULT_OUTPUT_DIR = Path("data")


def run_runs_command(output_dir: OutputDirOption = DEFAULT_OUTPUT_DIR) -> None:
    """List the finished runs, oldest first, with the AUROC of each recommended model."""
    import polars as pl

    from periop.reporting.formatting import format_estimate
    from periop.runs.listing import list_runs

    rows = [["Run", "Name", "Site", "Outcome", "Cases", "Model", "AUROC (95% CI)"]]
    for run in pl.from_pandas(list_runs(output_dir)).to_dicts():
        site = f"{run['site']} (simulated)" if run["simulated"] else run["site"]
        cases = run["cases"] and f"{run['cases']:,.0f}"
        auroc = run["model"] and format_estimate("auroc", run | {"value": run["auroc"]})
        cells = [run["run"], run["name"], site, run["outcome"], cases, run["model"], auroc]
        rows.append([cell or "-" for cell in cells])
    # Rich would cut a run's directory name to fit the terminal.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())
