"""The `periop recalibrate` command."""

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


def run_recalibrate_command(
    bundle: BundleArgument,
    site: SiteOption,
    out: Annotated[
        Path, typer.Option(help="The new bundle: a directory, or a name ending in .zip.")
    ],
    data_root: DataRootOption = DEFAULT_DATA_ROOT,
    method: Annotated[
        Literal["auto", "intercept", "slope"],
        typer.Option(help="slope fits the intercept too; auto does so given enough events."),
    ] = "auto",
    sensitivity: Annotated[
        float | None, typer.Option(help="Alert on this fraction of events, such as 0.9.")
    ] = None,
    alerts_per_1000: Annotated[
        float | None, typer.Option(help="Or alert on at most this many operations in 1,000.")
    ] = None,
    env: EnvOption = None,
) -> None:
    """Fit a bundle's risks and thresholds to a site's own outcomes, as a new bundle."""
    import polars as pl

    from periop.bundle.model_card import MODEL_CARD_ALERT_METRICS, MODEL_CARD_METRICS
    from periop.deployment import recalibration
    from periop.evaluation.results import METRIC_LABELS
    from periop.reporting.formatting import format_estimate
    from periop.sources.datasets.lookup import use_environment

    with use_environment(env):
        metrics = recalibration.recalibrate(
            bundle,
            site,
            data_root,
            out,
            method=method,
            sensitivity=sensitivity,
            alerts_per_1000=alerts_per_1000,
        )
    rows = {(row["stage"], row["metric"]): row for row in pl.from_pandas(metrics).to_dicts()}
    typer.echo(f"{'':<28}{'Before':<28}After (cross-validated)")
    for metric in (*MODEL_CARD_METRICS, *MODEL_CARD_ALERT_METRICS):
        before, after = (
            format_estimate(metric, rows.get((stage, metric))) for stage in ("before", "after")
        )
        typer.echo(f"{METRIC_LABELS[metric]:<28}{before:<28}{after}".replace("−", "-"))
    print_warnings(metrics.attrs["cautions"])
    typer.echo(f"Bundle: {out}")
