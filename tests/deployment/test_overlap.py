"""Tests that validation and recalibration detect the rows that a bundle was fitted on."""

import re
from dataclasses import replace

import polars as pl
import pytest

import periop
from periop.bundle.bundle import Bundle
from periop.deployment import validation
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
)


def reverse_ids(site_data):
    ids = pl.col("^(case|patient)$").str.reverse()
    tables = vars(site_data)
    return replace(site_data, **{name: table.with_columns(ids) for name, table in tables.items()})


@pytest.fixture
def validation_runner(monkeypatch, tmp_path):
    """Return a function that validates, and returns the cautions and the report's overlap flag."""

    def validate_site(bundle, site_data, site, mapping=TEXT_SITE_MAPPING):
        reports = []
        monkeypatch.setattr(
            validation, "write_study_report", lambda _, **kwargs: reports.append(kwargs)
        )
        run = site_data.write_files(tmp_path, site, mapping)
        metrics = periop.validate(
            bundle, get_mapping_path(run), run.data_root, tmp_path / "validation"
        )
        overlaps = reports[0]["cohorts"][site].site.overlaps
        return " ".join(metrics.attrs["cautions"]), metrics["train_site"][0] in overlaps

    return validate_site


def parse_overlap_count(warning_text, stage_label):
    return int(re.search(f"was {stage_label} on an estimated ([0-9]+) of these", warning_text)[1])


@pytest.mark.parametrize("site", ["north", "renamed"])
def test_training_rows_are_detected_under_other_ids_and_names(
    scoring_site, validation_runner, site
):
    site_data = make_site_with_text()
    cautions, is_overlapping = validation_runner(
        get_bundle_path(scoring_site, "logistic"), reverse_ids(site_data), site
    )
    expected = len(site_data.cases.filter(part="train"))
    assert is_overlapping
    assert parse_overlap_count(cautions, "trained") == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("site", ["north", "south"])
def test_new_patients_do_not_overlap(scoring_site, validation_runner, site):
    bundle = get_bundle_path(scoring_site, "logistic")
    cautions, is_overlapping = validation_runner(bundle, make_site_with_text(seed=1), site)
    assert not is_overlapping
    assert "optimistically biased" not in cautions


def test_recalibration_rows_are_detected(scoring_site, validation_runner, tmp_path):
    site_data = make_site_with_text(seed=1)
    run = site_data.write_files(tmp_path, "south", TEXT_SITE_MAPPING)
    bundle = get_bundle_path(scoring_site, "logistic")
    periop.recalibrate(bundle, get_mapping_path(run), run.data_root, tmp_path / "bundle")
    cautions, is_overlapping = validation_runner(
        tmp_path / "bundle", reverse_ids(site_data), "renamed"
    )
    assert is_overlapping
    assert parse_overlap_count(cautions, "recalibrated") == pytest.approx(300, rel=0.2)
    assert "was trained on an estimated" not in cautions


@pytest.mark.parametrize(
    ("site", "declaration", "expected"),
    [("north", "", True), ("south", "overlaps: north", True), ("south", "", False)],
)
def test_overlap_without_sketch_falls_back_on_site_names(
    scoring_site, validation_runner, tmp_path, site, declaration, expected
):
    bundle = Bundle.load(get_bundle_path(scoring_site, "logistic"))
    manifest = bundle.manifest.model_copy(update={"row_sketch": None})
    replace(bundle, manifest=manifest).save(tmp_path / "bundle")
    site_data = make_site_with_text(seed=1)
    cautions, is_overlapping = validation_runner(
        tmp_path / "bundle", site_data, site, TEXT_SITE_MAPPING + declaration
    )
    assert is_overlapping == ("optimistically biased" in cautions) == expected
    assert ("could not be checked" in cautions) != expected
