"""A browser for tests: the Chromium on PATH, with its background network access disabled."""

import shutil
from contextlib import contextmanager

import pytest

OFFLINE_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_browser():
    """Yield the browser, or skip the test if there is none."""
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE_CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def record_requests(page):
    """Return a live list of the URLs that `page` requests, except data: URLs."""
    requests = []

    def record_request(request):
        if not request.url.startswith("data:"):
            requests.append(request.url)

    page.on("request", record_request)
    return requests


@contextmanager
def open_page(url, width=1280, height=900):
    """Yield the page at `url` in a new browser, and its `record_requests`."""
    with launch_browser() as browser:
        page = browser.new_page(viewport={"width": width, "height": height})
        requests = record_requests(page)
        page.goto(url)
        yield page, requests
