"""A fingerprint covers the code and the libraries that a stage depends on."""

import shutil
import sys

import pytest

from periop.core import plugins
from periop.pipelines import code_fingerprint
from periop.pipelines.stages import ALL_STAGES


@pytest.fixture
def compute_fingerprints():
    def compute_by_stage():
        code_fingerprint.compute_code_fingerprint.cache_clear()
        code_fingerprint._list_versions.cache_clear()
        return {stage: code_fingerprint.compute_code_fingerprint(stage) for stage in ALL_STAGES}

    yield compute_by_stage
    code_fingerprint.compute_code_fingerprint.cache_clear()
    code_fingerprint._list_versions.cache_clear()


@pytest.mark.parametrize(
    ("name", "first_stage"),
    [
        ("core/privacy.py", "ingest"),
        ("schema/dictionary.yml", "ingest"),
        ("pipelines/encoder_request.py", "resample"),
        ("reporting/tripod_ai.yml", "interpret"),
    ],
)
def test_source_change_invalidates_stages_that_import_it(
    compute_fingerprints, tmp_path, monkeypatch, name, first_stage
):
    package = shutil.copytree(
        code_fingerprint._PACKAGE, tmp_path / "periop", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(code_fingerprint, "_PACKAGE", package)
    before = compute_fingerprints()
    with (package / name).open("a") as file:
        file.write("# changed\n")
    after = compute_fingerprints()
    assert next(stage for stage in ALL_STAGES if before[stage] != after[stage]) == first_stage


@pytest.mark.parametrize(
    ("library", "stage", "is_used"),
    [
        *((name, "train_baselines", True) for name in ("catboost", "imbalanced_learn", "optuna")),
        *((name, "ingest", True) for name in ("pyarrow", "python_calamine", "llvmlite")),
        ("streamlit", "interpret", False),
    ],
)
def test_library_version_is_part_of_fingerprint(
    compute_fingerprints, tmp_path, monkeypatch, library, stage, is_used
):
    before = compute_fingerprints()[stage]
    metadata = tmp_path / f"{library}-999.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Name: {library}\nVersion: 999\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert (compute_fingerprints()[stage] != before) == is_used


def test_plugin_fingerprint_follows_imports_within_its_package(tmp_path, monkeypatch):
    package = tmp_path / "my_plugin"
    package.mkdir()
    for name in ("__init__", "imported", "unrelated"):
        (package / f"{name}.py").touch()
    (package / "plugins.py").write_text("def fit():\n    from . import imported\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_modules", set())
    plugins.load_plugins("my_plugin.plugins")
    fingerprints = [code_fingerprint.compute_plugin_fingerprint()]
    for name in ("unrelated", "imported"):
        (package / f"{name}.py").write_text("CONSTANT = 1")
        fingerprints.append(code_fingerprint.compute_plugin_fingerprint())
    del sys.modules["my_plugin"], sys.modules["my_plugin.plugins"]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
