"""The middleware for access control, response headers and logging without request content."""

import hmac
import logging
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Collection, MutableMapping
from typing import Any

from fastapi.datastructures import Headers

from periop.service.errors import RequestError

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApplication = Callable[[Scope, Receive, Send], Awaitable[None]]
HEALTH_PATH = "/health"
logger = logging.getLogger("periop.service")
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_RESPONSE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class GuardMiddleware:
    """Admits to `app` the requests that have `token` or, without one, that address loopback.

    A request's path is logged only if it is one of `route_paths`, since it may hold anything.
    """

    def __init__(
        self, app: AsgiApplication, token: str | None, route_paths: Collection[str]
    ) -> None:
        self._app, self._token, self._route_paths = app, token, route_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle the ASGI connection `scope`, with its `receive` and `send` channels."""
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_seconds, status = time.perf_counter(), None

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        try:
            self._check_access(scope)
            await self._app(scope, receive, send_with_headers)
        except RequestError as error:
            await error.build_response()(scope, receive, send_with_headers)
        except Exception as error:
            # An exception's message may quote a value, so only its type and frames are logged.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s while handling a request:\n%s", type(error).__name__, frames)
            if status is None:
                message = "The request failed. The server's log has the location of the fault."
                response = RequestError(500, "internal_error", [], message).build_response()
                await response(scope, receive, send_with_headers)
        route_path = scope["path"] if scope["path"] in self._route_paths else "-"
        elapsed_ms = 1000 * (time.perf_counter() - start_seconds)
        logger.info("%s %s %.1f ms", route_path, status, elapsed_ms)

    def _check_access(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self._token is None:
            # A web page can reach this port under its own host name, by DNS rebinding.
            if not _LOOPBACK_HOST_PATTERN.fullmatch(host := headers.get("host", "")):
                message = "Without a token, the Host header must be 127.0.0.1 or localhost."
                raise RequestError(403, "forbidden", ["header", "host"], message)
            if "origin" in headers and headers["origin"].partition("://")[2] != host:
                message = "Without a token, requests from web pages are refused."
                raise RequestError(403, "forbidden", ["header", "origin"], message)
        elif scope["path"] != HEALTH_PATH:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            is_equal = hmac.compare_digest(token.strip().encode(), self._token.encode())
            if not is_equal or scheme.lower() != "bearer":
                raise RequestError(
                    401,
                    "unauthorized",
                    ["header", "authorization"],
                    "Send the server's token in the header 'Authorization: Bearer TOKEN'.",
                    {"WWW-Authenticate": "Bearer"},
                )
