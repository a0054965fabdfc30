"""HTTP downloads that retry, resume and are verified by checksum."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError, ProtocolError, ReadTimeoutError

from periop.core.checksums import compute_checksum
from periop.core.errors import PeriopError
from periop.core.progress import track_progress

BLOCK_BYTES = 2**20
TIMEOUT_SECONDS = 60
RETRY = urllib3.Retry(
    total=6, backoff_factor=1, status_forcelist=(408, 429, 500, 502, 503, 504), retry_after_max=300
)


def download_bytes(url: str) -> bytes:
    """Return the response body of `url`, retrying transient errors."""
    with _translate_errors(url):
        response = _send_request(url, {}, preload_content=True)
        _raise_for_status(url, response)
        return response.data


def download_file(url: str, target_path: Path, sha256: str) -> None:
    """Download `url` to `target_path`, resuming any partial download.

    `target_path` is created only once the content matches `sha256`, and is never replaced.

    Raises:
        PeriopError: If the download fails, or it or an existing file does not match `sha256`.
    """
    if not os.path.lexists(target_path):
        # Not `<name>.part`, which may be a browser's partial download.
        partial_path = target_path.with_name(f".{target_path.name}.{sha256[:8]}.part")
        partial_path.parent.mkdir(exist_ok=True)
        partial_path.touch()
        _download_with_resume(url, partial_path)
        if compute_checksum(partial_path) != sha256:
            partial_path.unlink()
            raise PeriopError(
                f"{url} does not match its checksum, and was discarded. Run the command again; "
                "if this repeats, the server's copy has changed."
            )
        if not os.path.lexists(target_path):
            partial_path.rename(target_path)
            return
    if compute_checksum(target_path) != sha256:
        raise PeriopError(
            f"{target_path} differs from the published file, and was left as it is. "
            "Move it elsewhere and run the command again."
        )


def _download_with_resume(url: str, partial_path: Path) -> None:
    """Resume an interrupted body, since urllib3 retries only until a response begins."""
    retry, max_size = RETRY, partial_path.stat().st_size
    with _translate_errors(url):
        while True:
            try:
                return _download_remaining_bytes(url, partial_path)
            except (ProtocolError, ReadTimeoutError, urllib3.exceptions.SSLError) as error:
                if partial_path.stat().st_size > max_size:  # only attempts without progress count
                    retry, max_size = RETRY, partial_path.stat().st_size
                retry = retry.increment("GET", url, error=error)
                retry.sleep()


def _download_remaining_bytes(url: str, partial_path: Path) -> None:
    size = partial_path.stat().st_size
    headers = {"Range": f"bytes={size}-"} if size else {}
    with _send_request(url, headers, preload_content=False) as response:
        if size and response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        _raise_for_status(url, response)
        block_count = math.ceil((response.length_remaining or 0) / BLOCK_BYTES) or None
        blocks = response.stream(BLOCK_BYTES, decode_content=False)
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with partial_path.open(mode) as file:
            file.writelines(track_progress(blocks, url.rpartition("/")[2], block_count))


def _send_request(
    url: str, headers: dict[str, str], *, preload_content: bool
) -> urllib3.BaseHTTPResponse:
    parsed_url = urllib3.util.parse_url(url)
    proxy_url = (
        None if proxy_bypass(parsed_url.netloc or "") else getproxies().get(parsed_url.scheme or "")
    )
    return _create_pool(proxy_url).request(
        "GET",
        url,
        headers=headers,
        retries=RETRY,
        timeout=TIMEOUT_SECONDS,
        preload_content=preload_content,
    )


@cache
def _create_pool(proxy_url: str | None) -> urllib3.PoolManager:
    if proxy_url is None:
        return urllib3.PoolManager()
    proxy = urllib3.util.parse_url(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth or "") or None)
    return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=headers)


def _raise_for_status(url: str, response: urllib3.BaseHTTPResponse) -> None:
    if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        raise PeriopError(f"{url} returned {response.status} {response.reason}. Check the URL.")


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        reason = error.reason if isinstance(error, MaxRetryError) else error
        raise PeriopError(
            f"Could not download {url}: {reason}. Run the command again to resume the download."
        ) from None
