"""Reading of request bodies, and their dispatch to worker threads."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

from fastapi import Request, Response

from periop.service.errors import RequestError
from periop.service.operations import Operation, ScoringService
from periop.service.request_parser import build_limit_error

_JSON_MEDIA_TYPE_PATTERN = re.compile(r"application/([\w.-]+\+)?json\s*(;.*)?", re.IGNORECASE)
_MAX_INLINE_BODY_BYTES = 2**13
_MAX_INTERACTIVE_BODY_BYTES = 2**19


class RequestDispatcher:
    """Runs `service` outside the event loop, which thus stays free to answer `/health`.

    Small predictions have a thread of their own, so they never queue behind an explanation or a
    large batch. More threads would only contend for the global interpreter lock. The exception is
    a few cases without series or encoded text, which take no longer than a hand-off to a thread.
    """

    def __init__(self, service: ScoringService) -> None:
        self._service, self._limits, self._queued_bytes = service, service.limits, 0
        bundle = service.calculator.bundle
        preprocessor = bundle.risk_model.preprocessor
        encodes_text = preprocessor.raw_text_variables or preprocessor.embedding_scalers
        self._is_tabular = not (bundle.manifest.predictors.series or encodes_text)
        self._interactive_executor = ThreadPoolExecutor(1, "interactive")
        self._batch_executor = ThreadPoolExecutor(1, "batch")

    async def dispatch_request(self, operation: Operation, request: Request) -> Response:
        """Read the body of `request`, and return the response of `operation` to it."""
        self._check_headers(request)
        body = bytearray()
        try:
            await self._read_body(request, body)
            if operation == "predict" and self._is_tabular and len(body) <= _MAX_INLINE_BODY_BYTES:
                return self._service.handle_request(operation, body)
            is_interactive = operation == "predict" and len(body) <= _MAX_INTERACTIVE_BODY_BYTES
            executor = self._interactive_executor if is_interactive else self._batch_executor
            return await asyncio.get_running_loop().run_in_executor(
                executor, self._service.handle_request, operation, body
            )
        finally:
            self._queued_bytes -= len(body)

    def _check_headers(self, request: Request) -> None:
        headers = request.headers
        if request.scope["query_string"]:
            message = "This operation takes no query parameters. Put them in the JSON body."
            name = next(iter(request.query_params), "")
            raise RequestError(422, "unknown_key", ["query", name], message)
        if not _JSON_MEDIA_TYPE_PATTERN.fullmatch(headers.get("content-type", "")):
            message = "Send the body with the header 'Content-Type: application/json'."
            raise RequestError(415, "unsupported", ["header", "content-type"], message)
        if headers.get("content-encoding", "identity").lower() != "identity":
            message = "Send the body uncompressed, without the header Content-Encoding."
            raise RequestError(415, "unsupported", ["header", "content-encoding"], message)
        if int(headers.get("content-length", 0)) > self._limits.body_bytes:
            raise build_limit_error(["body"], "bytes", self._limits.body_bytes)

    async def _read_body(self, request: Request, body: bytearray) -> None:
        """Append the body of `request` to `body`, and count it in the queued bytes."""
        limits, has_more = self._limits, True
        try:
            async with asyncio.timeout(limits.body_seconds):
                while has_more:
                    event = await request.receive()
                    if event["type"] == "http.disconnect":
                        raise ConnectionAbortedError
                    chunk, has_more = event.get("body", b""), event.get("more_body", False)
                    if len(body) + len(chunk) > limits.body_bytes:
                        raise build_limit_error(["body"], "bytes", limits.body_bytes)
                    if self._queued_bytes + len(chunk) > limits.queued_bytes:
                        message = "Too many requests are waiting. Send this one again later."
                        raise RequestError(429, "overloaded", [], message, {"Retry-After": "1"})
                    body += chunk
                    self._queued_bytes += len(chunk)
        except (TimeoutError, ConnectionAbortedError):
            message = f"The whole body did not arrive within {limits.body_seconds:g} seconds."
            raise RequestError(408, "timeout", ["body"], message, {"Connection": "close"}) from None
