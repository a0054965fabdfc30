"""The error that refuses a request, and the JSON form of responses."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Response
from pydantic_core import to_json

Location = Sequence[str | int]
_MAX_QUOTED_KEY_CHARACTERS = 128


class RequestError(Exception):
    """A refusal with the HTTP `status`, the code `error_type` and a `message` about `location`."""

    def __init__(
        self,
        status: int,
        error_type: str,
        location: Location,
        message: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(error_type)  # the message may quote a request, so it is not an argument
        self.status, self.headers = status, headers
        self.detail = build_detail(error_type, location, message)

    def build_response(self) -> Response:
        """Return the error as an HTTP response."""
        return build_json_response({"detail": [self.detail]}, self.status, self.headers)


def build_detail(error_type: str, location: Location, message: str) -> dict[str, Any]:
    """Return an item of `detail` in FastAPI's form, from `error_type`, `location` and `message`."""
    parts = [
        _replace_surrogates(part[:_MAX_QUOTED_KEY_CHARACTERS]) if isinstance(part, str) else part
        for part in location
    ]
    return {"type": error_type, "loc": parts, "msg": _replace_surrogates(message)}


def build_json_response(
    content: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Return a response with `status`, `headers` and `content` as JSON, in which NaN is null."""
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
