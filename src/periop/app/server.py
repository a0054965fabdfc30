"""The Streamlit server, configured so that no data leaves this machine."""

import gc
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import pandas as pd

from periop.app.model_selection import load_calculators
from periop.core.errors import PeriopError
from periop.deployment.example_case import build_example_case
from periop.inference.calculator import RiskCalculator

BIND_ADDRESS = "127.0.0.1"
MAX_UPLOAD_MB = 50
_STREAMLIT_OPTIONS = (
    ("server.address", BIND_ADDRESS),
    ("server.allowedHosts", BIND_ADDRESS),
    ("server.allowedHosts", "localhost"),
    ("browser.serverAddress", BIND_ADDRESS),
    ("browser.gatherUsageStats", "false"),
    ("server.headless", "true"),
    ("server.fileWatcherType", "none"),
    ("server.maxUploadSize", MAX_UPLOAD_MB),
    ("server.disconnectedSessionTTL", 10),
    # Concurrent script runs share the widget state, so an earlier edit could overwrite a later one.
    ("runner.fastReruns", "false"),
    ("runner.magicEnabled", "false"),
    ("client.toolbarMode", "minimal"),
    ("client.showErrorDetails", "none"),
    ("client.disableDataExport", "true"),  # Streamlit's CSV export does not escape formulas
    ("theme.base", "light"),
    ("theme.primaryColor", "#0072b2"),
)


def serve_app(path: Path, port: int) -> None:
    """Serve the bundle or the run's results at `path` on the loopback `port`, until interrupted."""
    try:
        from streamlit import net_util
        from streamlit.web.cli import main
    except ImportError:
        raise PeriopError('The app needs Streamlit: pip install ".[app]"') from None
    path = path.resolve()
    # An invalid bundle is thus reported in the terminal, and not in the browser.
    _warm_up_caches(load_calculators(path).values())
    # Otherwise Streamlit looks up this machine's public address on a cross-origin request.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    _retain_upload_responses()
    options = [f"--{name}={value}" for name, value in (*_STREAMLIT_OPTIONS, ("server.port", port))]
    script_path = Path(__file__).with_name("entry_point.py")
    main(
        ["run", str(script_path), *options, "--", str(path)],
        prog_name="periop app",
    )


def _warm_up_caches(calculators: Iterable[RiskCalculator]) -> None:
    """Load the modules and kernels that the first result of each of `calculators` needs."""
    import_module("periop.app.pages")
    for calculator in calculators:
        example = build_example_case(calculator)
        calculator.explain(pd.DataFrame([example.values]), example.record)
    gc.freeze()  # Streamlit's full collection after each script run then skips the libraries


def _retain_upload_responses() -> None:
    """Keep the response to an upload request in the message queue when a script run starts.

    Streamlit 1.69 discards it, so a file that is chosen just after an edit is never uploaded,
    and no error is shown.
    """
    from streamlit.runtime import forward_msg_queue

    # The name is private, so a later release may lack it.
    message_types: frozenset[str] = getattr(forward_msg_queue, "_LIFECYCLE_MSG_TYPES", frozenset())
    forward_msg_queue._LIFECYCLE_MSG_TYPES = message_types | {"file_urls_response"}
