"""The simulated sites, read through their built-in mappings."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from periop.core.parameters import load_parameters
from periop.evaluation.clinical_scores.registry import compute_site_scores
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.simulation.hospitals import write_hospital
from periop.simulation.procedures import GENERAL_HOSPITAL_CASE_MIX
from periop.simulation.records import draw_records
from periop.sources.files import locate_files
from tests.site_files import get_prediction_time

PARAMETERS = load_parameters()
CASE_COUNT = 1000


def simulate_cohort(site, data_root, case_count=CASE_COUNT):
    mapping = load_mapping(site)
    demonstration = mapping.demonstration
    write_hospital(
        demonstration.hospital, data_root / mapping.folder, case_count, demonstration.seed
    )
    return read_cohort(locate_files(mapping, data_root), "auto", PARAMETERS.cohort)


def select_default_predictors(cohort):
    return resolve_predictors([cohort], get_prediction_time(cohort), PARAMETERS.predictors)


@pytest.fixture(scope="module")
def inspire_cohort(tmp_path_factory):
    return simulate_cohort("demo", tmp_path_factory.mktemp("inspire"))


@pytest.fixture(scope="module", params=["demo_wide", "demo_meds"])
def other_format_cohort(request, tmp_path_factory):
    return simulate_cohort(request.param, tmp_path_factory.mktemp(request.param))


def test_outcome_matches_simulated_ground_truth(inspire_cohort):
    ground_truth = next(
        draw_records(GENERAL_HOSPITAL_CASE_MIX, CASE_COUNT, seed=0)
    ).operations.sort("case_id")
    assert ground_truth.select(
        (pl.col("fatal").any().over("patient_id") & ~pl.col("fatal")).any()
    ).item()
    assert inspire_cohort.cases["outcome"].to_list() == ground_truth["fatal"].cast(int).to_list()
    is_eligible = ground_truth["anaesthesia"].eq("General") & ground_truth["surgery_bins"].ge(3)
    assert inspire_cohort.cases["exclusion"].is_null().to_list() == is_eligible.to_list()


def test_cases_are_equal_across_formats(inspire_cohort, other_format_cohort):
    def normalize_cases(cohort):
        ids = pl.col("case_id", "patient_id").str.tail(9)  # the export adds a prefix
        return cohort.cases.with_columns(ids).drop(
            "site", "operation_date", "vascular_surgery", strict=False
        )

    def list_definitions(cohort):
        # The export has no procedure codes, from which vascular_surgery is derived.
        return {
            name: variable.model_dump(exclude={"labels", "spellings"})
            for name, variable in cohort.variables.items()
            if name != "vascular_surgery"
        }

    assert list_definitions(other_format_cohort) == list_definitions(inspire_cohort)
    assert_frame_equal(
        normalize_cases(other_format_cohort), normalize_cases(inspire_cohort), rel_tol=1e-4
    )


def test_events_are_equal_across_formats(inspire_cohort, other_format_cohort):
    expected, actual = (
        cohort.events.sort("case_index", "minute", "variable").collect()
        for cohort in (inspire_cohort, other_format_cohort)
    )
    assert len(expected) > 300 * CASE_COUNT
    assert_frame_equal(actual, expected, rel_tol=1e-4)


def test_features_are_equal_across_formats(inspire_cohort, other_format_cohort):
    expected, actual = (
        extract_features(
            cohort.study_cases,
            cohort.events,
            select_default_predictors(cohort),
            PARAMETERS.features,
        )
        for cohort in (inspire_cohort, other_format_cohort)
    )
    np.testing.assert_allclose(actual.numeric_values, expected.numeric_values, rtol=1e-4)
    np.testing.assert_array_equal(actual.sequences.observed, expected.sequences.observed)
    np.testing.assert_allclose(actual.sequences.values, expected.sequences.values, rtol=1e-4)
    np.testing.assert_allclose(actual.summaries, expected.summaries, rtol=1e-4, atol=1e-3)
    assert actual.string_columns.drop("case_id").equals(expected.string_columns.drop("case_id"))


def get_error_messages(cohort):
    return cohort.findings.filter(severity="error")["message"].to_list()


def test_external_site_has_variable_subset_in_same_units(inspire_cohort, tmp_path):
    external = simulate_cohort("demo_external", tmp_path)
    assert get_error_messages(inspire_cohort) == get_error_messages(external) == []
    assert external.variables.keys() < inspire_cohort.variables.keys()
    for name in ("preop_creatinine", "preop_hb", "ward_bt", "height"):
        assert external.cases[name].median() == pytest.approx(
            inspire_cohort.cases[name].median(), rel=0.1
        )


def test_text_site_has_null_outcome_for_incomplete_follow_up(tmp_path):
    cohort = simulate_cohort("demo_text", tmp_path, 2000)
    assert get_error_messages(cohort) == []
    assert select_default_predictors(cohort).prediction_time == "before_surgery"
    assert set(select_default_predictors(cohort).text_variables) == {
        "diagnosis_text",
        "procedure_text",
    }
    assert cohort.site.outcome == "30_day"
    unlabelled_dates = cohort.cases.filter(pl.col("outcome").is_null())["operation_date"]
    assert str(unlabelled_dates.min()) >= "2020-11-30"
    assert 0.005 < cohort.study_cases["outcome"].mean() < 0.025


def test_cardiac_site_has_published_variables_and_euroscore(tmp_path):
    cohort = simulate_cohort("demo_cardiac", tmp_path, 325)
    assert get_error_messages(cohort) == []
    assert sum(not variable.on_request for variable in cohort.variables.values()) == 26
    assert len(select_default_predictors(cohort).variables) == 24  # excludes two complications
    assert cohort.cases["surgical_site"].unique().to_list() == ["cardiovascular"]
    scores, _ = compute_site_scores(cohort, "before_surgery")
    assert "EuroSCORE II" in [score.label for score in scores]
