"""End-to-end tests of `periop app` on the demonstration, which share a server and a browser."""

import re
import socket
import sys
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import psutil
import pytest

import periop
from periop.deployment.example_case import build_example_case
from periop.deployment.input_fields import list_input_fields
from tests.browser import launch_browser, record_requests
from tests.inference.scoring_fixtures import get_bundle_path

pytest.importorskip("streamlit", reason="the app extra is not installed")
from tests.app import adverse_timing

TIMEOUT_SECONDS = 120
DESKTOP_SIZE, PHONE_SIZE = {"width": 1280, "height": 900}, {"width": 390, "height": 800}
TIME_ZONE = "Pacific/Auckland"
FIGURE_SELECTOR = ".st-key-result-card .figure"


@pytest.fixture(scope="module")
def server_sockets(demo_run, tmp_path_factory):
    """The listening sockets of the README's command, run with `adverse_timing`."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    arguments = ["app", demo_run.latest_directory / "bundle", "--port", str(port)]
    process = psutil.Popen(
        [sys.executable, adverse_timing.__file__, *arguments], cwd=tmp_path_factory.mktemp("app")
    )
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (sockets := process.net_connections()):
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield sockets
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def browser_context():
    with launch_browser() as browser:
        context = browser.new_context(viewport=DESKTOP_SIZE, timezone_id=TIME_ZONE)
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context


@pytest.fixture
def page(server_sockets, browser_context):
    """A new session, which must request nothing from any other address."""
    address = "{}:{}".format(*server_sockets[0].laddr)
    with browser_context.new_page() as page:
        requests = record_requests(page)
        page.goto(f"http://{address}")
        page.get_by_text("No risk is shown").wait_for()
        yield page
    assert {request.split("/")[2] for request in requests} == {address}


@pytest.fixture(scope="module")
def mixture_model(demo_run):
    return periop.load_bundle(get_bundle_path(demo_run, "prime_moe"))


def predict_example(calculator, **changes):
    example = build_example_case(calculator)
    return calculator.predict(pd.DataFrame([example.values | changes]), example.record)["risk"][0]


def wait_until_idle(page):
    page.locator("[data-test-script-state=notRunning]").wait_for()


def wait_for_risk(page, expected_risk):
    page.wait_for_function(
        "([css, risk]) => Math.abs(document.querySelector(css)?.dataset.value - risk) < 1e-6",
        arg=[FIGURE_SELECTOR, expected_risk],
    )
    wait_until_idle(page)


def load_mixture_example(page, mixture_model):
    page.get_by_role("button", name="Load an example").click()
    page.locator(FIGURE_SELECTOR).first.wait_for()
    page.locator(".st-key-model").get_by_text("PRIME-MoE").click()
    wait_for_risk(page, predict_example(mixture_model))


def enter_value(page, name, text):
    field = page.locator(f".st-key-field-{name} .stTextInput input")
    field.fill(text)
    field.press("Enter")
    return field


def test_server_listens_only_on_loopback(server_sockets):
    assert {connection.laddr.ip for connection in server_sockets} == {"127.0.0.1"}


def test_example_reaches_heatmap_experts_and_replay(page, mixture_model):
    load_mixture_example(page, mixture_model)
    for name in ("Heat map of attributions", "The weight of each expert", "Heart rate"):
        page.locator(f".vega-embed[aria-label^='{name}'] svg.marks").wait_for()

    page.locator("summary", has_text="Laboratory results").click()
    page.get_by_role("combobox", name="Unit of Creatinine before surgery").wait_for()
    names = page.locator("main").aria_snapshot()
    assert 'textbox "Age (years) *"' in names
    assert 'columnheader "Odds"' in names
    assert 'rowheader "ASA class: III"' in names
    assert not page.locator("[aria-label*='\\\\']").count()

    last_point = page.locator(".replay").inner_text()
    page.get_by_role("button", name="Play").click()
    page.wait_for_function(
        """text => {
            const current = document.querySelector('.replay')?.innerText;
            return current && current !== text && !current.startsWith('Minute 5:');
        }""",
        arg=last_point,
    )


def test_printout_is_one_dated_page_with_every_input(page, mixture_model):
    load_mixture_example(page, mixture_model)
    page.evaluate("() => { window.print = () => { window.hasPrinted = true } }")
    page.get_by_role("button", name="Print").click()
    assert page.evaluate("window.hasPrinted")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1
    figure = page.locator(FIGURE_SELECTOR).first.inner_text()
    page.emulate_media(media="print")
    text = page.locator("body").inner_text()
    assert text.count(f"\n{figure}\n") == 1
    assert "SIMULATED" in text
    assert "Load an example" not in text
    assert [f.name for f in list_input_fields(mixture_model) if f.variable.label not in text] == []
    printed_time = datetime.fromisoformat(re.search(r"Calculated on (.{16})", text)[1])
    age = datetime.now(ZoneInfo(TIME_ZONE)) - printed_time.replace(tzinfo=ZoneInfo(TIME_ZONE))
    assert timedelta(0) <= age < timedelta(minutes=30)


def test_phone_shows_result_and_error_beside_field(page, mixture_model):
    def is_card_in_view():
        box = page.locator(".st-key-result-card .result").first.bounding_box()
        return 0.7 * PHONE_SIZE["height"] < box["y"] <= PHONE_SIZE["height"] - box["height"] + 1

    page.set_viewport_size(PHONE_SIZE)
    load_mixture_example(page, mixture_model)
    assert is_card_in_view()
    field = enter_value(page, "age", "800")
    error = page.locator(".field-error", has_text="Age is 800 years, which is impossible")
    page.locator(".st-key-field-age input[aria-invalid=true][inputmode=decimal]").wait_for()
    wait_until_idle(page)
    assert 0 < error.bounding_box()["y"] - field.bounding_box()["y"] < 60
    assert not page.locator(FIGURE_SELECTOR).count()

    enter_value(page, "age", "80,5")
    wait_for_risk(page, predict_example(mixture_model, age=80.5))
    page.locator(".st-key-field-age input:not([aria-invalid])").wait_for()
    page.get_by_text("Replay the operation").scroll_into_view_if_needed()
    assert is_card_in_view()
    assert page.get_by_test_id("stMain").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_upload_and_last_edit_are_kept_under_adverse_timing(page, mixture_model):
    load_mixture_example(page, mixture_model)
    record = build_example_case(mixture_model).record.to_csv(index=False).encode()
    page.locator(".st-key-field-record input").set_input_files(
        {"name": "theatre 4.csv", "mimeType": "text/csv", "buffer": record}
    )
    page.locator(".printout", has_text="theatre 4.csv").wait_for(state="attached")
    wait_until_idle(page)

    enter_value(page, "age", adverse_timing.DELAYED_VALUE)
    running_script = page.locator(
        "[data-test-script-state]:not([data-test-script-state=notRunning])"
    )
    edited_printout = page.locator(".printout", has_text=f"{adverse_timing.DELAYED_VALUE} years")
    running_script.or_(edited_printout).first.wait_for(state="attached")
    enter_value(page, "age", "40")
    wait_for_risk(page, predict_example(mixture_model, age=40))


def test_demonstration_files_give_a_list_with_no_hidden_rows(page, demo_run):
    page.get_by_role("tab", name="List").click()
    page.get_by_text("Key to the columns").wait_for()
    paths = list((demo_run.data_root / "inspire").iterdir())
    page.locator(".st-key-list input").set_input_files(paths)
    page.get_by_text("Highest risk first. Showing 1 to 100 of 1,500.").wait_for()
    table = page.locator(".scores")
    assert table.locator("tbody tr").count() == 100
    assert table.evaluate("e => e.parentElement.scrollHeight <= e.parentElement.clientHeight + 1")
