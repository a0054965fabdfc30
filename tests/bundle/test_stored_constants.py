"""Prediction reads its constants from the bundle, not from module defaults."""

import hashlib
import json
import sys
from functools import reduce
from importlib import import_module
from operator import getitem

import numpy as np
import pytest

from periop.features.constants import DEFAULT_FEATURE_CONSTANTS
from periop.features.derived_series import append_derived_series
from periop.features.sequences import RaggedSequences
from periop.features.text.cleaning import CleaningRules, clean_text
from periop.models.basis_expansion import TanhBasis
from tests.bundle.format_1_fixtures import (
    FIXTURE_NAMES,
    MODEL_FIXTURE_DIRECTORY,
    assert_stored_risks,
    load_fixture_bundle,
    predict_cases,
)

SUMMARY_OVERRIDES = {
    "extended_statistics": DEFAULT_FEATURE_CONSTANTS.extended_statistics[::-1],
    "paper_statistics": DEFAULT_FEATURE_CONSTANTS.paper_statistics[::-1],
    "window_divisor": 2,
}
DERIVED_SERIES_OVERRIDES = {
    "hypotension_mmhg": 90,
    "vasoactive_weights": {"dopai": 1, "dobui": 1, "mlni": 10, "epii": 100, "nepi": 1},
    "oxygenation_cutoffs": (1, 1, 1, 1),
    "platelet_cutoffs": (1, 1, 1, 1),
    "gcs_cutoffs": (1, 1, 1, 1),
    "bilirubin_cutoffs": (99, 99, 99, 99),
    "creatinine_cutoffs": (99, 99, 99, 99),
    "cutoff_tolerance": 5,
    "vasoactive_cutoffs": (99, 99, 99, 99),
    "mean_pressure_cutoff_mmhg": 1,
}
PATCHED_DEFAULTS = {
    "features.constants.DEFAULT_FEATURE_CONSTANTS": DEFAULT_FEATURE_CONSTANTS.copy_with_overrides(
        SUMMARY_OVERRIDES | DERIVED_SERIES_OVERRIDES
    ),
    "features.derived_variables.HYPOTENSION_MMHG": 90,
    "features.derived_variables.VASOACTIVE_WEIGHTS": {"nepi": 1},
    "features.derived_variables.DERIVED_SERIES_DEFINITIONS": {},
    "preprocessing.static_encoder._ASA_THRESHOLDS": (1, 2),
    "preprocessing.time_step_encoder.MINUTES_PER_DAY": 10,
    "preprocessing.scaling.TAIL_START_SD": 0.1,
    "preprocessing.scaling._TAIL_WEIGHT": 10.0,
    "preprocessing.tfidf._WORD_PATTERN": r"\w",
    "features.text.embeddings.TEXT_VECTOR_NORM": 30.0,
    "features.text.embeddings.TEXT_SEPARATOR": " hernia ",
    "features.text.cleaning.DEFAULT_CLEANING_RULES": CleaningRules("NFD", r"\w", ("hernia",)),
    "models.basis_expansion.DEFAULT_BASIS": TanhBasis((-1.0, 1.0), 2.0, 3.0),
    "models.tabular.random_forest.PRIOR_WEIGHT": 0.5,
    "models.tabular.knn._TIE_TOLERANCE": 100.0,
    "models.neural.base.PEAK_SHARPNESS": 1,
    "models.neural.prime_moe._STATIC_SIZE": 3,
    "models.neural.prime_moe._ROUTER_SIZE": 3,
    "models.neural.prime_moe._HEAD_SIZE": 3,
    "models.neural.prime_moe.LEARNING_RATE_MULTIPLIER": 30,
    "models.neural.prime_moe.SHARED_LEARNING_RATE_MULTIPLIER": 60,
    "models.neural.lstm._HEAD_SIZE": 3,
    "models.neural.gru_d._HEAD_SIZE": 3,
    "models.neural.gru_d._BINS_PER_UNIT": 1,
}


def patch_defaults(monkeypatch):
    """Apply `PATCHED_DEFAULTS` in each defining module and in every module that imports one."""
    targets = [(*f"periop.{path}".rsplit(".", 1), v) for path, v in PATCHED_DEFAULTS.items()]
    originals = [getattr(import_module(module_name), name) for module_name, name, _ in targets]
    modules = [module for name, module in sys.modules.items() if name.startswith("periop.")]
    for (_, name, value), original in zip(targets, originals, strict=True):
        for module in modules:
            if vars(module).get(name) is original:
                monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_stored_risks_do_not_depend_on_module_defaults(name, tmp_path, monkeypatch):
    load_fixture_bundle(name).save(tmp_path / "migrated")
    assert_stored_risks(name, tmp_path / "migrated")  # also imports all that prediction needs
    patch_defaults(monkeypatch)
    assert_stored_risks(name, MODEL_FIXTURE_DIRECTORY / f"{name}.zip")
    assert_stored_risks(name, tmp_path / "migrated")


def set_stored_value(directory, filename, key_path, value):
    """Replace the value at the dotted `key_path` of a JSON file, and update its checksum."""
    stored = json.loads((directory / filename).read_bytes())
    *parents, key = key_path.split(".")
    record = reduce(getitem, parents, stored)
    assert key in record
    record[key] = value
    (directory / filename).write_bytes(content := json.dumps(stored).encode())
    checksums = json.loads((directory / "checksums.json").read_bytes())
    checksums[filename] = hashlib.sha256(content).hexdigest()
    (directory / "checksums.json").write_text(json.dumps(checksums))


def build_manifest_case(fixture_name, key):
    value = (SUMMARY_OVERRIDES | DERIVED_SERIES_OVERRIDES)[key]
    return fixture_name, "manifest.json", f"predictors.feature_constants.{key}", value


@pytest.mark.parametrize(
    ("name", "filename", "key_path", "value"),
    [
        build_manifest_case("logistic", "extended_statistics"),
        build_manifest_case("logistic-paper", "paper_statistics"),
        build_manifest_case("logistic", "window_divisor"),
        build_manifest_case("logistic", "hypotension_mmhg"),
        ("logistic", "values.json", "preprocessor.static.asa_steps", [1, 2]),
        ("logistic", "values.json", "preprocessor.vocabularies.diagnosis_text.vector_norm", 9),
        ("logistic", "values.json", "preprocessor.vocabularies.diagnosis_text.word_pattern", "x"),
        ("lstm", "values.json", "preprocessor.steps.time_unit_minutes", 10),
        ("additive", "model/values.json", "basis.centres_sd", [-1, 0.5, 1]),
        ("additive", "model/values.json", "basis.width_sd", 2),
        ("additive", "model/values.json", "basis.height", 2),
        ("random_forest", "model/values.json", "prior_share", 0.5),
        ("knn", "model/values.json", "tie_tolerance", 100),
        ("gru_d", "model/values.json", "shape.bins_per_unit", 1),
        ("prime_moe", "model/values.json", "shape.peak_sharpness", 1),
        ("prime_moe", "model/values.json", "shape.basis_centres_sd", [-1, 0.5, 1]),
        ("prime_moe", "model/values.json", "shape.basis_width_sd", 2),
        ("prime_moe", "model/values.json", "shape.basis_height", 2),
        ("prime_moe", "model/values.json", "shape.curve_own_scale", 30),
        ("prime_moe", "model/values.json", "shape.curve_common_scale", 60),
    ],
)
def test_editing_a_stored_constant_changes_the_risks(name, filename, key_path, value, tmp_path):
    load_fixture_bundle(name).save(directory := tmp_path / "bundle")
    before = predict_cases(name, directory)["risk"]
    set_stored_value(directory, filename, key_path, value)
    assert (predict_cases(name, directory)["risk"] - before).abs().max() > 1e-5


@pytest.mark.parametrize("key", DERIVED_SERIES_OVERRIDES)
def test_derived_series_use_each_given_constant(key):
    readings = {"art_mbp": 60, "pao2": 90, "fio2": 60, "platelet": 40, "gcs": 9}
    readings |= {"total_bilirubin": 3, "creatinine": 3, "nepi": 0}
    values = np.array([[*readings.values()], [*(readings | {"nepi": 0.1}).values()]], np.float32)
    sequences = RaggedSequences(values, values >= 0, np.array([0, 5], np.float32), np.array([0, 2]))
    derived = ["hypotension_area", "vasoactive_score", "organ_failure"]
    default, changed = (
        append_derived_series(sequences, list(readings), derived, 5, constants).values
        for constants in (
            DEFAULT_FEATURE_CONSTANTS,
            DEFAULT_FEATURE_CONSTANTS.copy_with_overrides({key: DERIVED_SERIES_OVERRIDES[key]}),
        )
    )
    assert not np.array_equal(default, changed)


def test_text_cleaning_uses_the_given_rules():
    rules = CleaningRules("NFD", r"[a-z]+", ("femur",))
    assert clean_text("the femur 5 caf\u00e9", "paper", rules) == "the cafe"
