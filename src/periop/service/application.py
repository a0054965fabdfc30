"""The FastAPI application of one bundle."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, get_args

from fastapi import FastAPI, HTTPException, Request, Response

from periop.service.dispatcher import RequestDispatcher
from periop.service.errors import RequestError, build_json_response
from periop.service.guard import HEALTH_PATH, GuardMiddleware
from periop.service.model_description import describe_model
from periop.service.openapi import build_openapi_schema
from periop.service.operations import Operation, ScoringService

Endpoint = Callable[[Request], Awaitable[Response]]


def create_application(service: ScoringService, token: str | None = None) -> FastAPI:
    """Return the application for `service`. With a `token`, every route but `/health` needs it."""
    application = FastAPI(
        openapi_url=None,  # which also removes the docs pages, whose scripts come from a CDN
        redirect_slashes=False,
        # Otherwise an OpenTelemetry setup in the environment would export requests and exceptions.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((404, 405), _handle_routing_error),
    )
    documents = {
        HEALTH_PATH: {"status": "ok"},
        "/v1/model": describe_model(service.calculator, service.limits),
        "/openapi.json": build_openapi_schema(service, requires_token=token is not None),
    }
    dispatcher = RequestDispatcher(service)
    for operation in get_args(Operation):
        endpoint = _create_operation_endpoint(dispatcher, operation)
        application.add_route(f"/v1/{operation}", endpoint, methods=["POST"])
    for path, content in documents.items():
        application.add_route(path, _create_document_endpoint(content), methods=["GET"])
    route_paths = {*documents, *(f"/v1/{operation}" for operation in get_args(Operation))}
    application.add_middleware(GuardMiddleware, token=token, route_paths=route_paths)
    return application


def _create_operation_endpoint(dispatcher: RequestDispatcher, operation: Operation) -> Endpoint:
    async def run_operation(request: Request) -> Response:
        return await dispatcher.dispatch_request(operation, request)

    return run_operation


def _create_document_endpoint(content: Mapping[str, Any]) -> Endpoint:
    body = build_json_response(content).body

    async def get_document(request: Request) -> Response:
        return Response(body, media_type="application/json")

    return get_document


async def _handle_routing_error(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. GET /openapi.json lists the paths and their methods."
    refusal = RequestError(error.status_code, "unknown_route", ["path"], message, error.headers)
    return refusal.build_response()
