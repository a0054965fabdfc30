"""The `periop serve` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from periop.cli.options import BundleArgument, print_warnings
from periop.core.optional_dependencies import require_optional_dependency


def run_serve_command(
    bundle: BundleArgument,
    site: Annotated[
        str | None, typer.Option(help="Take rows in the layout of this mapping: a name or a path.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Any other address needs a token.")] = "127.0.0.1",
    token_file: Annotated[
        Path | None, typer.Option(help="A file with the bearer token. Or set PERIOP_TOKEN.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's PEM key.")] = None,
    access_log: Annotated[
        bool, typer.Option("--access-log", help="Log each request's route, status and duration.")
    ] = False,
) -> None:
    """Serve a bundle's predictions, explanations and trajectories over HTTP."""
    from periop.service import listener as network

    for module_name in ("fastapi", "uvicorn"):
        require_optional_dependency(module_name, "periop serve")
    host = network.DEFAULT_HOST if host == "localhost" else host
    token = network.load_token(host, token_file)
    tls_context = network.create_tls_context(tls_cert, tls_key)
    # One case is too small to gain from threads. The libraries read this when they are imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with network.bind_socket(host, port) as listener:
        from periop.bundle.model_card import RESEARCH_USE_DISCLAIMER
        from periop.inference.calculator import load_bundle
        from periop.service.application import create_application
        from periop.service.limits import Limits
        from periop.service.operations import ScoringService
        from periop.service.server import run_server, warm_up_service

        service = ScoringService(load_bundle(bundle, site), Limits())
        application, manifest = create_application(service, token), service.calculator.manifest
        warm_up_service(service)
        with network.translate_socket_errors(host, port):
            listener.listen()
        print_warnings(list(manifest.warnings.values()))
        if host != network.DEFAULT_HOST and tls_context is None:
            message = "Traffic is not encrypted. Set --tls-cert, or use a reverse proxy with TLS."
            print_warnings([message])
        typer.echo(RESEARCH_USE_DISCLAIMER)
        scheme, url_host = "https" if tls_context else "http", f"[{host}]" if ":" in host else host
        typer.echo(f"Serving {manifest.label} at {scheme}://{url_host}:{listener.getsockname()[1]}")
        run_server(application, listener, tls_context, logs_requests=access_log)
