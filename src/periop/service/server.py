"""The uvicorn server of one bundle."""

import gc
import logging
import signal
import socket
import ssl
from contextlib import suppress

import rich
import uvicorn
from fastapi import FastAPI
from pydantic_core import to_json

from periop.inference.calculator import RiskCalculator
from periop.service.guard import logger
from periop.service.operations import ScoringService, list_operations
from periop.service.request_schema import build_example_request

_SHUTDOWN_TIMEOUT_SECONDS = 30
# Longer than the idle timeout of most proxies and clients, which then close first.
_KEEP_ALIVE_TIMEOUT_SECONDS = 75


def warm_up_service(service: ScoringService) -> None:
    """Load the modules and compile the kernels that the first requests to `service` need."""
    calculator = service.calculator
    if calculator.mapping:
        reader = calculator.reader
        tables = {
            name: [{key: "1" for plan in reader.list_table_plans(name) for key in plan.columns}]
            for name in reader.list_table_names()
        }
        case = dict.fromkeys(reader.site_plan.cases.columns, "1")
        service.handle_request("predict", to_json({"cases": [case], "events": tables}))
        service = ScoringService(RiskCalculator(calculator.bundle), service.limits)
    body = to_json(build_example_request(service.calculator))
    for operation in list_operations(calculator.manifest):
        service.handle_request(operation, body)
    gc.freeze()  # a full collection then skips the libraries


def run_server(
    application: FastAPI,
    listener: socket.socket,
    tls_context: ssl.SSLContext | None,
    *,
    logs_requests: bool,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests in progress and return.

    Args:
        application: The routes.
        listener: A bound socket.
        tls_context: The certificate for HTTPS, or None for HTTP.
        logs_requests: Whether to log each request's route, status and duration.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO if logs_requests else logging.WARNING)
    rich.reconfigure(force_terminal=False)  # no progress bars for trajectories
    config = uvicorn.Config(
        application,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,  # it has each request's path and query string
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        ssl_context_factory=(lambda *_: tls_context) if tls_context else None,
    )
    # After its shutdown, uvicorn raises the signal again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
