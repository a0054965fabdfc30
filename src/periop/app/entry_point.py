"""The script that Streamlit reruns on every interaction. Its argument is the path to serve."""

import sys
from pathlib import Path

from periop.app.pages import render_app

render_app(Path(sys.argv[1]))
