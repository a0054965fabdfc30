"""The `periop compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import print_warnings
from periop.cli.runs import DEFAULT_OUTPUT_DIR, OutputDirOption

_RUN_HELP = "a results directory, a run_name, a directory name in runs/, or latest."
_MAX_PRINTED_CHANGES = 20


def run_compare_command(
    run_a: Annotated[str, typer.Argument(help=f"The reference run, A: {_RUN_HELP}")],
    run_b: Annotated[str, typer.Argument(help="The other run, B. Differences are B minus A.")],
    out: Annotated[Path, typer.Option(help="The directory for report.html and its tables.")],
    output_dir: OutputDirOption = DEFAULT_OUTPUT_DIR,
) -> None:
    """Report what differs between two runs, and the paired differences in their metrics."""
    import polars as pl

    from periop.reporting.formatting import MISSING_CELL
    from periop.runs.comparison import compare
    from periop.runs.comparison_report import describe_differences

    comparison = compare(run_a, run_b, out, output_dir=output_dir)
    changes = comparison.changes.head(_MAX_PRINTED_CHANGES)
    for kind, item, a, b in changes.itertuples(index=False):
        typer.echo(f"{kind}, {item}: {b if a == MISSING_CELL else f'{a} -> {b}'}")
    if omitted_count := len(comparison.changes) - len(changes):
        typer.echo(f"The report lists {omitted_count} more changes.")
    for subject, sentence in describe_differences(pl.from_pandas(comparison.differences)):
        typer.echo(f"{subject}: {sentence}")
    print_warnings(comparison.cautions)
    typer.echo(f"Report: {out / 'report.html'}")
