import sys

import pytest

from tests.inference.scoring_fixtures import scoring_site  # noqa: F401


@pytest.fixture(autouse=True)
def restored_main_module(monkeypatch):
    """Restore __main__, which Streamlit replaces with a script that subprocesses would rerun."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
