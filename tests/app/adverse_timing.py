"""The `periop` command, with two of Streamlit's race conditions forced to their worst order."""

import threading
import time

from streamlit.runtime.app_session import AppSession
from streamlit.runtime.state.session_state import SessionState

from periop.cli.main import main

DELAYED_VALUE = "77.7"


def clear_queue_after_upload_request():
    """Imitate a script run that starts before the response to an upload request is sent."""
    handle_request = AppSession._handle_file_urls_request

    def handle_request_and_clear_queue(session, request):
        handle_request(session, request)
        session._clear_queue()

    AppSession._handle_file_urls_request = handle_request_and_clear_queue


def delay_widget_update():
    """Apply an update that holds DELAYED_VALUE after any concurrent update, before that is read."""
    set_widgets, lock = SessionState.set_widgets_from_proto, threading.Lock()

    def set_widgets_with_delay(session_state, widget_states):
        if any(widget.string_value == DELAYED_VALUE for widget in widget_states.widgets):
            with lock:
                time.sleep(1)
                set_widgets(session_state, widget_states)
        else:
            set_widgets(session_state, widget_states)
            with lock:
                pass

    SessionState.set_widgets_from_proto = set_widgets_with_delay


if __name__ == "__main__":
    clear_queue_after_upload_request()
    delay_widget_update()
    main()
