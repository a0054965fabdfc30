"""The `periop simulate` command."""

from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import DEFAULT_DATA_ROOT


def run_simulate_command(
    out: Annotated[Path, typer.Option(help="The files go in OUT/<hospital>/.")] = DEFAULT_DATA_ROOT,
    cases: Annotated[int, typer.Option(help="Number of operations.")] = 6000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same files.")] = 0,
    hospital: Annotated[
        str,
        typer.Option(
            help="inspire, demo_external, demo_text, demo_cardiac, demo_wide, demo_meds or "
            "demo_omop."
        ),
    ] = "inspire",
) -> None:
    """Write the records of a simulated hospital, by default in INSPIRE's layout."""
    from periop.simulation.hospitals import write_hospital

    write_hospital(hospital, out / hospital, cases, seed)
    typer.echo(f"Wrote {cases:,} simulated operations to {out / hospital}")
