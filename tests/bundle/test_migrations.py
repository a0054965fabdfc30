import hashlib
import json
import shutil

import pandas as pd
import pytest
from safetensors.numpy import load

import periop
from periop.bundle.bundle import Bundle
from periop.bundle.manifest import FORMAT_VERSION
from periop.bundle.migrations import migrate_record
from tests.bundle.format_1_fixtures import (
    FIXTURE_NAMES,
    MODEL_FIXTURE_DIRECTORY,
    assert_stored_risks,
    load_fixture_bundle,
    read_files,
)


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, apart from additional dictionary keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_resaving_format_1_writes_the_current_format_and_only_adds_keys(name, tmp_path):
    shutil.unpack_archive(MODEL_FIXTURE_DIRECTORY / f"{name}.zip", tmp_path / "original")
    bundle = Bundle.load(tmp_path / "original")
    bundle.save(tmp_path / "migrated")
    Bundle.load(tmp_path / "migrated").save(tmp_path / "copy")
    original, migrated = read_files(tmp_path / "original"), read_files(tmp_path / "migrated")
    assert read_files(tmp_path / "copy") == migrated
    assert migrated.keys() == original.keys()
    assert bundle.fingerprint == hashlib.sha256(original.pop("checksums.json")).hexdigest()
    for path, content in original.items():
        if path.endswith(".json"):
            version = {"format_version": FORMAT_VERSION} if path == "manifest.json" else {}
            assert_contains(json.loads(migrated[path]), json.loads(content) | version)
        elif path.endswith(".safetensors"):
            assert load(migrated[path]).keys() == load(content).keys()


@pytest.mark.parametrize("directory_name", ["format_2", "format_3"])
def test_later_formats_open_as_a_model_of_death_with_the_same_risks(directory_name):
    path = MODEL_FIXTURE_DIRECTORY.parents[1] / directory_name / "ensemble.zip"
    assert_stored_risks("ensemble", path)
    manifest = Bundle.load(path).manifest
    assert manifest == load_fixture_bundle("ensemble").manifest
    assert (manifest.site.outcome_label, manifest.site.outcome_is_death) == (
        "In-hospital death",
        True,
    )


def test_stored_compact_bundle_and_equation_file_give_the_hand_worked_risks(tmp_path):
    shutil.unpack_archive(MODEL_FIXTURE_DIRECTORY.parents[1] / "format_4" / "compact.zip", tmp_path)
    periop.import_model(tmp_path / "equation.yml", tmp_path / "imported")
    cases = pd.DataFrame({"age": [50, 80], "asa": [2, 4], "preop_albumin": [None, 3.5]})
    for path in (tmp_path, tmp_path / "imported"):
        risks = periop.load_bundle(path).predict(cases)["risk"].tolist()
        assert risks == pytest.approx([0.1026036, 0.7579050], abs=1e-7)


def test_icd9_is_empty_in_format_1_and_stored_in_format_2(tmp_path):
    bundle = load_fixture_bundle("logistic")
    variables = bundle.manifest.predictors.variables
    assert {variable.icd9 for variable in variables.values()} == {()}
    variables["age"] = variables["age"].model_copy(update={"icd9": ("428",)})
    bundle.save(tmp_path / "bundle")
    assert Bundle.load(tmp_path / "bundle").manifest.predictors.variables["age"].icd9 == ("428",)


def test_only_earlier_formats_are_migrated():
    assert migrate_record("knn", {}, 1) == {"tie_tolerance": 1e-8}
    assert migrate_record("knn", {}, 2) == {}
    with pytest.raises(ValueError, match="format_version=0"):
        migrate_record("knn", {}, 0)
