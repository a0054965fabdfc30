"""The `periop score` command."""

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


def run_score_command(
    bundle: BundleArgument,
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="The CSV or Parquet file to write.")],
    data_root: DataRootOption = DEFAULT_DATA_ROOT,
    at_minute: Annotated[
        float | None, typer.Option(help="Use only what was known this long into each operation.")
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(help="Use only what was known at this time on the site's clock.")
    ] = None,
    trajectory: Annotated[
        Path | None, typer.Option(help="A file for each case's risk or score at every time step.")
    ] = None,
    env: EnvOption = None,
) -> None:
    """Predict each case's risk, or give the reason that it has none. No outcome is needed."""
    from periop.bundle.model_card import RESEARCH_USE_DISCLAIMER
    from periop.core.jit import interpret_small_inputs
    from periop.inference.batch import score_site_files
    from periop.inference.score_tables import build_score_table
    from periop.sources.datasets.lookup import use_environment

    with use_environment(env), interpret_small_inputs():
        scores = score_site_files(bundle, site, data_root, out, at_minute, as_of, trajectory)
    for finding in scores.findings:
        typer.echo(f"In the records, {finding}")
    table = build_score_table(scores.columns)
    scored = table.drop_nulls("risk")
    typer.echo(
        f"{len(table):,} cases: {len(scored):,} with a risk, of which {scored['alert'].sum():,} "
        f"raise an alert and {scored['warnings'].count():,} have warnings about their data."
    )
    for reason, count in scores.reason_counts.items():
        typer.echo(f"  No risk for {count:,}: {reason}")
    print_warnings(scores.cautions)
    typer.echo(RESEARCH_USE_DISCLAIMER)
    typer.echo(f"Scores: {out}")
    if trajectory:
        typer.echo(f"Trajectories: {trajectory}")
