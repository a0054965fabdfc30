"""Fixtures for tests that register models and scores."""

import sys
from importlib import import_module, invalidate_caches
from unittest.mock import patch

import pytest

from periop.core import plugins
from periop.evaluation.clinical_scores.registry import SCORES
from periop.models.registry import MODELS


@pytest.fixture(autouse=True)
def restore_registries():
    with (
        patch.dict(MODELS),
        patch.dict(SCORES),
        patch.dict(plugins._registrations),
        patch.object(plugins, "_modules", set(plugins._modules)),
    ):
        yield


@pytest.fixture(name="import_plugin")
def plugin_importer(tmp_path, monkeypatch):
    """Return a function that imports its argument as `<tmp_path>/packages/study_plugin.py`."""
    directory = tmp_path / "packages"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)

    def import_source(source):
        (directory / "study_plugin.py").write_text(source, encoding="utf-8")
        invalidate_caches()
        return import_module("study_plugin")

    yield import_source
    sys.modules.pop("study_plugin", None)
