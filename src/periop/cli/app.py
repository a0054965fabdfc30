"""The `periop app` command."""

from typing import Annotated

import typer

from periop.cli.options import BundleArgument


def run_app_command(
    bundle: BundleArgument,
    port: Annotated[int, typer.Option(min=1024, max=65535, help="On 127.0.0.1.")] = 8501,
) -> None:
    """Serve a bundle as a bedside calculator, on localhost only.

    A run's latest/ or latest/bundle also offers that run's compact model and PRIME-MoE.
    """
    from periop.app.server import serve_app

    serve_app(bundle, port)
