"""Malformed and oversized requests, access control, concurrency and logging."""

import asyncio
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from periop.service import operations
from tests.service.service_clients import (
    JSON_HEADERS,
    SERIES_BUNDLE,
    TABULAR_BUNDLE,
    build_request,
    create_client,
    list_locations,
    load_calculator,
    load_frames,
)

TOKEN = "a-token-for-tests-of-32-characters"
AGE_LOCATION = ["cases", 0, "age"]


@pytest.fixture(scope="module")
def client():
    with create_client() as client:
        yield client


@pytest.mark.parametrize(
    ("body", "status", "location"),
    [
        (b"", 400, []),
        (b'{"cases": [{"age": 7', 400, []),
        (b'{"cases": [{"sex": "\xe9"}]}', 400, []),
        pytest.param(b"[" * 100_000, 400, [], id="deep"),
        (b'[{"age": 70}]', 422, []),
        (b"{}", 422, ["cases"]),
        (b'{"cases": []}', 422, ["cases"]),
        (b'{"cases": {"age": 70}}', 422, ["cases"]),
        (b'{"cases": "cases.csv"}', 422, ["cases"]),
        (b'{"cases": [70]}', 422, ["cases", 0]),
        (b'{"cases": [{"age": 70}], "event": []}', 422, ["event"]),
        (b'{"cases": [{"age": 70}], "cases": []}', 422, ["cases"]),
        (b'{"cases": [{"age": 70, "age": 7}]}', 422, AGE_LOCATION),
        (b'{"cases": [{"age": [70]}]}', 422, AGE_LOCATION),
        (b'{"cases": [{"age": {"a": 1, "a": 2}}]}', 422, AGE_LOCATION),
        (b'{"cases": [{"age": NaN}]}', 422, AGE_LOCATION),
        (b'{"cases": [{"age": -1e999}]}', 422, AGE_LOCATION),
        pytest.param(b'{"cases": [{"age": %s}]}' % (b"9" * 400), 422, AGE_LOCATION, id="huge"),
        pytest.param(b'{"cases": [{"age": %s}]}' % (b"9" * 5000), 422, AGE_LOCATION, id="huger"),
        pytest.param(b'{"cases": [{"age": "%s"}]}' % (b"9" * 10_001), 422, AGE_LOCATION, id="long"),
        (b'{"cases": [{"age": "\\ud800"}]}', 422, AGE_LOCATION),
        (b'{"cases": [{"\\ud800": 1}]}', 422, ["cases", 0, "?"]),
        (b'{"cases": [{"age": 70}], "events": "events.csv"}', 422, ["events"]),
        (b'{"cases": [{"age": 70}], "events": {"events": "x.csv"}}', 422, ["events", "events"]),
        (b'{"cases": [{"age": 70}], "events": {"chart": []}}', 422, ["events"]),
        (b'{"cases": [{"age": 70}], "events": [{"hr": []}]}', 422, ["events", 0, "hr"]),
        (b'{"cases": [{"age": 70}], "at_minute": -1}', 422, ["at_minute"]),
        (b'{"cases": [{"age": 70}], "at_minute": true}', 422, ["at_minute"]),
        (b'{"cases": [{"age": 70}], "as_of": 5}', 422, ["as_of"]),
    ],
)
def test_malformed_body_is_refused_at_its_field(client, body, status, location):
    response = client.post("/v1/predict", content=body, headers=JSON_HEADERS)
    assert (response.status_code, list_locations(response)) == (status, [["body", *location]])
    assert response.headers["cache-control"] == "no-store"


def test_byte_order_mark_and_charset_are_accepted(client):
    body = json.dumps(build_request()).encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert client.post("/v1/predict", content=body, headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("path", "headers", "status", "location"),
    [
        ("/v1/predict", {"Content-Type": "text/plain"}, 415, ["header", "content-type"]),
        ("/v1/predict", {"Content-Encoding": "gzip"}, 415, ["header", "content-encoding"]),
        ("/v1/predict", {"Host": "127.0.0.1.example.org"}, 403, ["header", "host"]),
        ("/v1/predict", {"Origin": "https://example.org"}, 403, ["header", "origin"]),
        ("/v1/predict?at_minute=5", {}, 422, ["query", "at_minute"]),
        ("/v1/model", {}, 405, ["path"]),
        ("/docs", {}, 404, ["path"]),
    ],
)
def test_wrong_header_or_path_is_refused(client, path, headers, status, location):
    response = client.post(path, json=build_request(), headers=headers)
    assert (response.status_code, list_locations(response)) == (status, [location])


@pytest.mark.parametrize(
    ("operation", "limits", "status", "location"),
    [
        ("predict", {"body_bytes": 100}, 413, ["body"]),
        ("predict", {"queued_bytes": 100}, 429, []),
        ("predict", {"cases": 2}, 413, ["body", "cases"]),
        ("predict", {"events": 10}, 413, ["body", "events"]),
        ("predict", {"events": 10, "cases": 3}, 413, ["body"]),
        ("predict", {"keys_per_table": 5}, 413, ["body", "cases"]),
        ("predict", {"cells_per_table": 50}, 413, ["body", "events"]),
        ("predict", {"time_steps": 10}, 413, ["body", "cases"]),
        ("explain", {"detailed_cases": 2}, 413, ["body", "cases"]),
        ("trajectory", {"detailed_time_steps": 10}, 413, ["body", "cases"]),
    ],
)
def test_request_over_a_limit_is_refused(operation, limits, status, location):
    response = create_client(**limits).post(f"/v1/{operation}", json=build_request(3))
    assert (response.status_code, list_locations(response)) == (status, [location])


@pytest.mark.parametrize(
    ("chunk", "limits", "status"),
    [
        (b" " * 100, {"body_bytes": 250, "queued_bytes": 250}, 413),
        (b"", {"body_seconds": 0.01}, 408),
    ],
)
def test_endless_chunked_body_is_refused_while_it_is_read(chunk, limits, status):
    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/v1/predict", "query_string": b""}
    application, messages = create_client(**limits).app, []

    async def receive():
        await asyncio.sleep(0)
        return {"type": "http.request", "body": chunk, "more_body": True}

    async def send(message):
        messages.append(message)

    for _ in range(2):  # the second request would be a 429 if the first one's bytes still counted
        asyncio.run(application(scope | {"headers": headers}, receive, send))
    assert [message["status"] for message in messages if "status" in message] == [status, status]


def test_token_guards_every_route_but_health():
    client = create_client(token=TOKEN)
    assert client.get("/health").status_code == 200
    for value in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", b"Bearer \xe9"):
        for path in ("/v1/model", "/openapi.json", "/unknown"):
            assert client.get(path, headers={"Authorization": value}).status_code == 401
    assert client.post("/v1/predict", json=build_request()).status_code == 401
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "risk.example.org"}
    assert client.post("/v1/predict", json=build_request(), headers=headers).status_code == 200


def test_unexpected_error_is_logged_without_its_message(client, monkeypatch, caplog):
    def fail_with_value(body, *_):
        raise ValueError(body.decode())

    monkeypatch.setattr(operations, "parse_request", fail_with_value)
    with caplog.at_level(logging.INFO, "periop.service"):
        response = client.post("/v1/predict", json=build_request())
    assert response.status_code == 500
    assert "ValueError" in caplog.text
    assert "CASE1" not in caplog.text + response.text


def test_slow_explanation_blocks_neither_health_nor_prediction(client, monkeypatch):
    started, released, explain = threading.Event(), threading.Event(), operations.explain_snapshot

    def explain_when_released(*arguments):
        started.set()
        assert released.wait(30)
        return explain(*arguments)

    monkeypatch.setattr(operations, "explain_snapshot", explain_when_released)
    with ThreadPoolExecutor(1) as executor:
        explanation = executor.submit(client.post, "/v1/explain", json=build_request())
        assert started.wait(30)
        assert client.get("/health").json() == {"status": "ok"}
        assert client.post("/v1/predict", json=build_request()).status_code == 200
        released.set()
        assert explanation.result().status_code == 200


def test_concurrent_clients_each_get_their_own_answer(client):
    ages, request, (cases, events) = range(30, 94), build_request(), load_frames(1)

    def request_risk(age):
        body = request | {"cases": [request["cases"][0] | {"age": age}]}
        path = "/v1/predict" if age % 4 else "/v1/explain"
        return client.post(path, json=body).json()["predictions"][0]["risk"]

    with ThreadPoolExecutor(32) as executor:
        risks = list(executor.map(request_risk, ages))
    calculator = load_calculator(SERIES_BUNDLE)
    expected = [calculator.predict(cases.assign(age=age), events)["risk"].item() for age in ages]
    assert risks == pytest.approx(expected, abs=1e-9)
    assert len(set(risks)) > 32


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis_finds_no_server_error(mode):
    client = create_client(TABULAR_BUNDLE)
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    @seed(0)
    @settings(
        max_examples=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(schema["/v1/predict"]["POST"].as_strategy(mode))
    def send_case(case):
        case.operation.app = client.app
        case.call_and_validate(headers={"Host": "127.0.0.1"}, checks=checks)

    send_case()
