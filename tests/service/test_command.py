"""`periop serve`: its start-up errors, and one real server on loopback."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core import optional_dependencies
from periop.core.errors import PeriopError
from periop.service.listener import load_token
from tests.service.service_clients import JSON_HEADERS, TABULAR_BUNDLE, build_request

TOKEN = "a-token-for-tests-of-32-characters"


@pytest.fixture(autouse=True)
def remove_token_variable(monkeypatch):
    monkeypatch.delenv("PERIOP_TOKEN", raising=False)


def get_start_error(*arguments):
    error = CliRunner().invoke(app, ["serve", *map(str, arguments)]).exception
    assert isinstance(error, PeriopError)
    assert "\n" not in str(error)
    return str(error)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--host", "127.0.0.2"], "needs a token"),
        (["--token-file", "absent.txt"], "Cannot read --token-file"),
        (["--tls-key", "key.pem"], "needs --tls-cert"),
        (["--tls-cert", "absent.pem"], "Cannot load --tls-cert"),
        (["--port", 0], "no bundle at"),
    ],
)
def test_invalid_option_gives_one_line(options, expected_message):
    assert expected_message in get_start_error("absent_bundle", *options)


def test_port_in_use_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "is in use" in get_start_error(TABULAR_BUNDLE, "--port", listener.getsockname()[1])


def test_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda _: None)
    assert '".[serve]"' in get_start_error(TABULAR_BUNDLE)


def test_token_is_read_from_one_source(tmp_path, monkeypatch):
    (path := tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    assert (load_token("127.0.0.1", None), load_token("127.0.0.2", path)) == (None, TOKEN)
    for token, token_path, message in (
        ("", None, "32"),
        ("short", None, "32"),
        (TOKEN, path, "Both"),
    ):
        monkeypatch.setenv("PERIOP_TOKEN", token)
        with pytest.raises(PeriopError, match=message):
            load_token("127.0.0.1", token_path)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl creates the certificate")
def test_server_logs_and_stores_no_value_and_stops_cleanly(tmp_path):
    certificate, key, directory = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "work"
    directory.mkdir()
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True)
    command = [sys.executable, "-c", "from periop.cli.main import main; main()", "serve"]
    command += [TABULAR_BUNDLE, "--port", "0", "--access-log"]
    command += ["--tls-cert", certificate, "--tls-key", key]
    environment = os.environ | {"PERIOP_TOKEN": TOKEN, "TMPDIR": str(directory)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=directory, env=environment, **pipes) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("Serving")).split()[-1]
            assert url.startswith("https://127.0.0.1:")
            context, statuses = ssl.create_default_context(cafile=certificate), []
            with closing(HTTPSConnection(url.removeprefix("https://"), context=context)) as client:
                for path, body in (
                    ("/v1/predict", json.dumps(build_request())),
                    ("/v1/predict", json.dumps(build_request(age="CASE1"))),
                    ("/v1/predict", '{"cases": CASE1'),
                    ("/v1/predict?id=CASE1", "{}"),
                    ("/CASE1", "{}"),
                ):
                    headers = JSON_HEADERS | {"Authorization": f"Bearer {TOKEN}"}
                    client.request("POST", path, body, headers)
                    with client.getresponse() as response:
                        response.read()
                        statuses.append(response.status)
            process.send_signal(signal.SIGTERM)
            log = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert (statuses, process.returncode) == ([200, 422, 400, 422, 404], 0)
    assert "/v1/predict 200" in log
    assert len(log.splitlines()) == len(statuses)
    assert "CASE1" not in log
    assert list(directory.iterdir()) == []
