"""The `periop evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer


def run_evaluate_command(
    file: Annotated[
        Path,
        typer.Argument(
            help="CSV, Parquet or Excel, with the columns outcome (0 or 1) and risk (0 to 1), and "
            "optionally case_id, patient_id and model."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The directory for metrics.parquet and report.html.")],
    outcome_label: Annotated[
        str | None,
        typer.Option(help="What the outcome is, such as 'Kidney injury'. The default is death."),
    ] = None,
    threshold: Annotated[
        list[float] | None,
        typer.Option(help="A risk at which to raise an alert, such as 0.05. May be repeated."),
    ] = None,
    subgroup: Annotated[
        list[str] | None, typer.Option(help="A column to report by. May be repeated.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The bootstrap's random seed.")] = None,
    resamples: Annotated[
        int | None, typer.Option(help="Bootstrap resamples per confidence interval.")
    ] = None,
    suppress_below: Annotated[
        int | None, typer.Option(help="Hide counts from 1 up to but not including this.")
    ] = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Mark the report and figures as simulated.")
    ] = False,
) -> None:
    """Evaluate predicted risks from any model, without recalibrating them."""
    from periop.reporting import supplied

    metrics = supplied.evaluate(
        file,
        out,
        outcome_label=outcome_label,
        thresholds=threshold or (),
        subgroups=subgroup or (),
        seed=seed,
        resamples=resamples,
        suppress_below=suppress_below,
        simulated=simulated,
    )
    typer.echo(supplied.format_metrics_summary(metrics))
    typer.echo(f"Report: {out / 'report.html'}")
