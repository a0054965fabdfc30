import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import periop
from periop import PeriopError
from periop.bundle import record_codec
from periop.bundle.bundle import Bundle
from periop.bundle.manifest import FORMAT_VERSION
from periop.core import serialization
from periop.models.base import Model
from periop.models.registry import MODELS
from tests.bundle.format_1_fixtures import (
    FIXTURE_NAMES,
    FORMAT_1_DIRECTORY,
    MODEL_FIXTURE_DIRECTORY,
    assert_stored_risks,
    read_files,
)


@pytest.fixture
def bundle_directory(tmp_path):
    shutil.unpack_archive(FORMAT_1_DIRECTORY / "bundle.zip", tmp_path / "bundle")
    return tmp_path / "bundle"


def assert_expected_scores(bundle_path):
    scores = periop.load_bundle(bundle_path).predict(
        FORMAT_1_DIRECTORY / "cases.csv", FORMAT_1_DIRECTORY / "events.csv"
    )
    expected = pd.read_csv(FORMAT_1_DIRECTORY / "expected.csv")
    assert expected["risk"].nunique() == len(expected) > 1
    pd.testing.assert_frame_equal(scores[expected.columns], expected, check_dtype=False, atol=1e-5)


def test_format_1_bundle_loads_outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # there is no project here
    assert_expected_scores(FORMAT_1_DIRECTORY / "bundle.zip")


def test_format_1_fixtures_cover_every_model():
    assert set(MODELS) - set(FIXTURE_NAMES) <= {"multitask", "compact"}  # which came later


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_format_1_bundle_reproduces_stored_risks(name, tmp_path):
    Bundle.load(MODEL_FIXTURE_DIRECTORY / f"{name}.zip").save(tmp_path / "copy")
    for path in (MODEL_FIXTURE_DIRECTORY / f"{name}.zip", tmp_path / "copy"):
        assert_stored_risks(name, path)


def test_directory_archive_and_copy_give_equal_risks(bundle_directory, tmp_path):
    archive_path = shutil.make_archive(tmp_path / "by hand", "zip", tmp_path, "bundle")
    Bundle.load(bundle_directory).save(tmp_path / "copy")
    (bundle_directory / ".DS_Store").write_text("left by a file manager")
    for path in (bundle_directory, archive_path, tmp_path / "copy"):
        assert_expected_scores(path)


def remove_checksum_entry(directory, filename):
    checksums = json.loads((directory / "checksums.json").read_bytes())
    del checksums[filename]
    (directory / "checksums.json").write_text(json.dumps(checksums))


def test_unlisted_files_do_not_change_risks(bundle_directory):
    for path in list(bundle_directory.rglob("arrays.safetensors")):
        zeros = {name: np.zeros_like(array) for name, array in load_file(path).items()}
        save_file(zeros, path.with_name("arrays (1).safetensors"))
        path.with_name("._arrays.safetensors").write_bytes(b"\x00\x05\x16\x07")
    assert_expected_scores(bundle_directory)


def test_unlisted_required_file_is_refused(bundle_directory):
    original = (bundle_directory / "checksums.json").read_bytes()
    for name in json.loads(original).keys() - {"model_card.txt"}:
        remove_checksum_entry(bundle_directory, name)
        with pytest.raises(PeriopError, match=r"is damaged.*does not list"):
            Bundle.load(bundle_directory)
        (bundle_directory / "checksums.json").write_bytes(original)


def test_plugin_model_reads_only_listed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(record_codec, "has_model_schema", lambda name: False)
    shutil.unpack_archive(MODEL_FIXTURE_DIRECTORY / "logistic.zip", tmp_path)
    listed = {path.name for path in tmp_path.glob("model/*")}
    (tmp_path / "model/arrays (1).safetensors").touch()
    monkeypatch.setattr(Model, "load", lambda directory: {p.name for p in directory.iterdir()})
    assert Bundle.load(tmp_path).risk_model.model == listed


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_zip_from_macos_or_powershell_is_read(bundle_directory, tmp_path, separator):
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
        archive.writestr("__MACOSX/bundle/._manifest.json", b"\x00")
        for name, content in read_files(bundle_directory).items():
            archive.writestr(f"bundle/{name}".replace("/", separator), content)
    assert_expected_scores(tmp_path / "bundle.zip")


@pytest.mark.parametrize(("offset", "value"), [(8, 1), (10, 9)], ids=["encrypted", "deflate64"])
def test_unsupported_zip_is_refused_with_remedy(tmp_path, offset, value):
    content = bytearray((FORMAT_1_DIRECTORY / "bundle.zip").read_bytes())
    content[content.rindex(b"PK\x01\x02") + offset] = value  # in the last entry's central header
    (tmp_path / "bundle.zip").write_bytes(content)
    with pytest.raises(PeriopError, match="Unzip it yourself"):
        Bundle.load(tmp_path / "bundle.zip")


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
def test_disk_full_leaves_no_partial_bundle(bundle_directory, tmp_path, monkeypatch, name):
    def raise_disk_full(*_):
        raise SafetensorError("Error while serializing: I/O error: No space left (os error 28)")

    monkeypatch.setattr(serialization, "save_file", raise_disk_full)
    with pytest.raises(PeriopError, match=f"Cannot write into .*{name}: No space left"):
        Bundle.load(bundle_directory).save(tmp_path / name)
    assert list(tmp_path.iterdir()) == [bundle_directory]


def test_corrupt_or_missing_file_is_reported(bundle_directory):
    files = [path for path in bundle_directory.rglob("*") if path.is_file()]
    assert len(files) > 8
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content[:-2])
        with pytest.raises(PeriopError, match="is damaged"):
            Bundle.load(bundle_directory)
        path.unlink()
        with pytest.raises(PeriopError, match=path.name):
            Bundle.load(bundle_directory)
        path.write_bytes(content)


def test_newer_format_is_refused(bundle_directory):
    (bundle_directory / "manifest.json").write_text(
        json.dumps({"format_version": FORMAT_VERSION + 1, "new": "field"})
    )
    with pytest.raises(PeriopError, match=rf"version {FORMAT_VERSION + 1}.*Upgrade periop"):
        Bundle.load(bundle_directory)


def test_non_bundle_paths_are_refused(tmp_path):
    (tmp_path / "cut.zip").write_bytes((FORMAT_1_DIRECTORY / "bundle.zip").read_bytes()[:5000])
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    expected_messages = {
        "cut.zip": "damaged",
        "other.zip": "not a bundle",
        "": "not a bundle",
        "x": "no bundle",
    }
    for name, message in expected_messages.items():
        with pytest.raises(PeriopError, match=message):
            Bundle.load(tmp_path / name)


def test_bundles_contain_no_code_or_identifiers(flat_site_run):
    files = [
        path for path in (flat_site_run.latest_directory / "bundles").rglob("*") if path.is_file()
    ]
    assert {path.suffix for path in files} <= {".json", ".safetensors", ".txt", ".yml"}
    for path in files:
        assert b"CASE0" not in path.read_bytes()
        assert b"PATIENT0" not in path.read_bytes()


def test_model_card_contains_warnings_and_metrics(demo_run):
    card = (demo_run.latest_directory / "bundles/inspire/xgboost/model_card.txt").read_text("utf-8")
    auroc = demo_run.read_table("metrics").filter(model="xgboost", metric="auroc")["value"].item()
    for text in (
        "SIMULATED",
        "sample-size check",
        "ASA",
        "not a medical device",
        f"AUROC: {auroc:.4g}",
    ):
        assert text in card
