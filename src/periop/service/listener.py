"""The address, token and TLS files of the server, which are checked before a model is loaded."""

import errno
import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from periop.core.errors import PeriopError

DEFAULT_HOST = "127.0.0.1"
TOKEN_VARIABLE = "PERIOP_TOKEN"
MIN_TOKEN_LENGTH = 32
_TOKEN_COMMAND = 'python -c "import secrets; print(secrets.token_urlsafe())"'


def load_token(host: str, token_path: Path | None) -> str | None:
    """Return the token in the file `token_path` or the environment, or None if there is none.

    Raises:
        PeriopError: If the token is weak or given twice, or if `host` needs one and has none.
    """
    token, source = os.environ.get(TOKEN_VARIABLE), TOKEN_VARIABLE
    if token_path is not None:
        if token is not None:
            raise PeriopError(f"Both {TOKEN_VARIABLE} and --token-file are set. Use one of them.")
        try:
            token, source = token_path.read_text("utf-8-sig", "replace"), str(token_path)
        except OSError as error:
            raise PeriopError(f"Cannot read --token-file {token_path}: {error.strerror}.") from None
    if token is None:
        if host != DEFAULT_HOST:
            raise PeriopError(
                f"--host {host} needs a token. Set {TOKEN_VARIABLE} or --token-file to the output "
                f"of: {_TOKEN_COMMAND}"
            )
        return None
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token := token.strip()):
        raise PeriopError(
            f"The token in {source} must be at least {MIN_TOKEN_LENGTH} ASCII characters, without "
            f"spaces. Generate one with: {_TOKEN_COMMAND}"
        )
    return token


def create_tls_context(
    certificate_path: Path | None, key_path: Path | None
) -> ssl.SSLContext | None:
    """Return the context for the PEM files `certificate_path` and `key_path`, if they are given."""
    if certificate_path is None:
        if key_path is not None:
            raise PeriopError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate_path, key_path, password="")
    except OSError as error:
        raise PeriopError(
            f"Cannot load --tls-cert {certificate_path} with its key ({error.strerror}). Give a "
            "PEM certificate chain, and its unencrypted PEM key as --tls-key."
        ) from None
    return context


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a socket that is bound to `host` and `port`, and does not yet accept connections."""
    with translate_socket_errors(host, port):
        *arguments, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(*arguments)
        try:
            if os.name == "posix":  # on Windows, this would share a port that is in use
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    return listener


@contextmanager
def translate_socket_errors(host: str, port: int) -> Iterator[None]:
    """Convert a failure to listen on `host` and `port` to a `PeriopError`."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise PeriopError(f"Port {port} on {host} is in use. Choose another --port.") from None
        cause = getattr(error, "strerror", "invalid name")
        raise PeriopError(
            f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port."
        ) from None
