"""The `periop import-model` command."""

from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import print_warnings


def run_import_model_command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="An equation file, or a built-in score: sort or euroscore_2."
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The new bundle: a directory, or a name ending in .zip.")
    ],
) -> None:
    """Turn a published equation, or a built-in score, into a bundle."""
    from periop.bundle.bundle import Bundle
    from periop.bundle.model_card import format_equation_section
    from periop.deployment.model_import import import_model

    import_model(source, out)
    bundle = Bundle.load(out)
    typer.echo(f"{bundle.manifest.label}: {bundle.manifest.outcome_terms.label}")
    typer.echo(format_equation_section(bundle.manifest, bundle.equation))
    print_warnings(
        [
            f"'{name}' has no low or high under variables, so an impossible value such as 999 or "
            "-1 may get a risk."
            for name, variable in bundle.manifest.predictors.numeric_variables.items()
            if variable.kind != "flag" and None in (variable.low, variable.high)
        ]
    )
    typer.echo(f"Bundle: {out}")
