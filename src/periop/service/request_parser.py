"""Parsing of a request body, with checks of its shape and size but not of what values mean."""

import json
import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from periop.core.configuration import format_suggestion
from periop.service.errors import Location, RequestError
from periop.service.limits import Limits

REQUEST_KEYS = ("cases", "events", "at_minute", "as_of")
Rows = list[dict[str, Any]]
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_MAX_TABLE_COUNT = 100


class ScoringRequest(NamedTuple):
    """The arguments of `RiskCalculator.predict`, from a well-formed body."""

    cases: Rows
    events: Rows | dict[str, Rows] | None
    at_minute: float | None
    as_of: str | float | None


class _DuplicateKey(NamedTuple):
    """Replaces a JSON object that has `key` twice, so that the error can give its location."""

    key: str


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _DuplicateKey:
    content = dict(pairs)
    if len(content) == len(pairs):
        return content
    return _DuplicateKey(Counter(key for key, _ in pairs).most_common(1)[0][0])


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object)


def parse_request(body: bytes | bytearray, limits: Limits, max_case_count: int) -> ScoringRequest:
    """Decode `body`, which may hold up to `max_case_count` cases and is subject to `limits`.

    Raises:
        RequestError: If the body is not JSON, has the wrong shape or exceeds a limit.
    """
    # Decoding takes about 30 times the memory of a body of empty objects, so count them first.
    if body.count(b"{") + body.count(b"[") > 2 * (limits.events + limits.cases):
        raise build_limit_error(["body"], "objects and arrays", limits.events + limits.cases)
    content = _require_object(_decode_json(body), ["body"], '{"cases": [{...}]}')
    for key in content:
        if key not in REQUEST_KEYS:
            message = f"The key '{key:.40}' is unknown. {format_suggestion(key[:40], REQUEST_KEYS)}"
            raise RequestError(422, "unknown_key", ["body", key], message)
    cases, events, at_minute, as_of = map(content.get, REQUEST_KEYS)
    if not cases:
        message = "cases must be an array of at least one object."
        raise RequestError(422, "missing", ["body", "cases"], message)
    _check_table(cases, ["body", "cases"], limits, max_case_count)
    _check_events(events, limits)
    if at_minute is not None and not (
        type(at_minute) in (int, float) and 0 <= at_minute < limits.number_magnitude
    ):
        message = "at_minute must be a number of minutes from the start of surgery, 0 or more."
        raise RequestError(422, "invalid_value", ["body", "at_minute"], message)
    if problem := _describe_invalid_cell(as_of, limits):
        raise RequestError(422, "invalid_value", ["body", "as_of"], f"as_of {problem}.")
    return ScoringRequest(cases, events, at_minute, as_of)


def build_limit_error(location: Location, quantity: str, limit: int) -> RequestError:
    """Return the error for a request whose `location` has over `limit` of `quantity`."""
    message = (
        f"{_format_location(location)} has over {limit:,} {quantity}, which is the limit. Split "
        "the request."
    )
    return RequestError(413, "too_large", location, message)


def _decode_json(body: bytes | bytearray, decoder: json.JSONDecoder = _DECODER) -> Any:
    try:
        return decoder.decode(body.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not UTF-8"
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError:  # an integer of thousands of digits, which is located as an infinite float
        return _decode_json(body, json.JSONDecoder(parse_int=float))
    raise RequestError(400, "invalid_json", ["body"], f"The body is not valid JSON: {problem}.")


def _require_object(value: Any, location: Location, example: str) -> dict[str, Any]:
    if isinstance(value, _DuplicateKey):
        message = f"{_format_location(location)} has the key '{value.key:.40}' twice. Keep one."
        raise RequestError(422, "duplicate_key", [*location, value.key], message)
    if not isinstance(value, dict):
        message = f"{_format_location(location)} must be an object, such as {example}."
        raise RequestError(422, "invalid_type", location, message)
    return value


def _check_events(events: Any, limits: Limits) -> None:
    location = ["body", "events"]
    if isinstance(events, dict | _DuplicateKey):
        tables = _require_object(events, location, "")
        if len(tables) > _MAX_TABLE_COUNT:
            raise build_limit_error(location, "tables", _MAX_TABLE_COUNT)
        for name, rows in tables.items():
            _check_table(rows, [*location, name], limits, limits.events)
        if sum(map(len, tables.values())) > limits.events:
            raise build_limit_error(location, "rows", limits.events)
    elif events is not None:
        _check_table(events, location, limits, limits.events)


def _check_table(rows: Any, location: Location, limits: Limits, max_row_count: int) -> None:
    if not isinstance(rows, list):
        message = f"{_format_location(location)} must be an array of objects, one for each row."
        raise RequestError(422, "invalid_type", location, message)
    if len(rows) > max_row_count:
        raise build_limit_error(location, "rows", max_row_count)
    if set(map(type, rows)) - {dict}:
        for index, row in enumerate(rows):
            _require_object(row, [*location, index], '{"name": value}')
    keys = set(chain.from_iterable(rows))
    if len(keys) > limits.keys_per_table:
        raise build_limit_error(location, "different keys", limits.keys_per_table)
    if len(keys) * len(rows) > limits.cells_per_table:
        raise build_limit_error(location, "cells (rows × different keys)", limits.cells_per_table)
    longest_key = max(keys, key=len, default="")
    for key in keys if _SURROGATE_PATTERN.search("".join(keys)) else [longest_key]:
        if len(key) > limits.key_characters or _SURROGATE_PATTERN.search(key):
            message = f"A key must be valid Unicode of at most {limits.key_characters} characters."
            index = next(index for index, row in enumerate(rows) if key in row)
            raise RequestError(422, "invalid_key", [*location, index, key], message)
    _check_cells(rows, location, limits)


def _check_cells(rows: Rows, location: Location, limits: Limits) -> None:
    with suppress(TypeError):  # which an array or an object raises
        distinct_values = set(chain.from_iterable(map(dict.values, rows)))
        if not any(_describe_invalid_cell(value, limits) for value in distinct_values):
            return
    for index, row in enumerate(rows):
        for key, value in row.items():
            if problem := _describe_invalid_cell(value, limits):
                cell_location = [*location, index, key]
                message = f"{_format_location(cell_location)} {problem}."
                raise RequestError(422, "invalid_value", cell_location, message)


def _describe_invalid_cell(value: Any, limits: Limits) -> str | None:
    if isinstance(value, str):
        if len(value) > limits.text_characters:
            return f"has over {limits.text_characters:,} characters, which is the limit"
        return "is not valid Unicode" if _SURROGATE_PATTERN.search(value) else None
    if isinstance(value, (float, int)):
        if abs(value) < limits.number_magnitude:
            return None
        return f"must be a finite number under {limits.number_magnitude:g}, or null if unknown"
    return None if value is None else "must be a number, a string, true, false or null"


def _format_location(location: Location) -> str:
    """Format ["body", "cases", 0, "age"] as `cases[0].age`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part:.40}" for part in location[1:])
    return "".join(parts).removeprefix(".") or "The body"
