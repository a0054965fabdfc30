"""The format-1 fixtures of every model, and functions that score and inspect a bundle."""

from pathlib import Path

import numpy as np
import pandas as pd

import periop
from periop.bundle.bundle import Bundle

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"
MODEL_FIXTURE_DIRECTORY = FORMAT_1_DIRECTORY / "models"
FIXTURE_NAMES = sorted(path.stem for path in MODEL_FIXTURE_DIRECTORY.glob("*.zip"))


def load_fixture_bundle(fixture_name):
    return Bundle.load(MODEL_FIXTURE_DIRECTORY / f"{fixture_name}.zip")


def predict_cases(fixture_name, bundle_path):
    events = None if "preoperative" in fixture_name else MODEL_FIXTURE_DIRECTORY / "events.csv"
    return periop.load_bundle(bundle_path).predict(MODEL_FIXTURE_DIRECTORY / "cases.csv", events)


def assert_stored_risks(fixture_name, bundle_path):
    expected = pd.read_csv(MODEL_FIXTURE_DIRECTORY / "expected.csv").query(
        "bundle == @fixture_name"
    )
    expected = expected.drop(columns="bundle").reset_index(drop=True)
    assert np.isfinite(expected["risk"]).any()
    scores = predict_cases(fixture_name, bundle_path)[expected.columns]
    pd.testing.assert_frame_equal(scores, expected, check_dtype=False, rtol=0, atol=1e-6)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
