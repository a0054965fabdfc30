from dataclasses import replace

import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.features.predictors import resolve_predictors
from periop.schema.cohort import Cohort, SiteMetadata
from periop.schema.variables import Variable


def build_variable(label, known, **overrides):
    return Variable(**{"label": label, "kind": "measurement", "known": known} | overrides)


BASELINE_VARIABLES = {
    "age": build_variable("Age", "before"),
    "ethnicity": build_variable("Ethnicity", "before", kind="category", on_request=True),
    "total_ebl": build_variable("Blood loss", "during", unit="mL"),
    "icu_days": build_variable("Days in intensive care", "after"),
}
ALL_VARIABLES = BASELINE_VARIABLES | {"hr": build_variable("Heart rate", "during", series=True)}


def build_empty_cohort(variables=ALL_VARIABLES, name="north", **site):
    site = {"title": name, "outcome": "in_hospital", "outcome_definition": "Death."} | site
    schema = {name: pl.Float64 if v.is_numeric else pl.String for name, v in variables.items()}
    schema |= dict.fromkeys(["case_id", "patient_id", "outcome", "exclusion"], pl.String)
    empty, cases = pl.DataFrame(), pl.DataFrame(schema=schema)
    return Cohort(SiteMetadata(name=name, **site), variables, cases, empty.lazy(), empty, empty)


def run_predictor_selection(*cohorts, prediction_time="end_of_surgery", **settings):
    return resolve_predictors(
        cohorts, prediction_time, load_parameters(predictors=settings).predictors
    )


@pytest.mark.parametrize(
    ("variables", "requested_time", "expected_time", "expected_names"),
    [
        (ALL_VARIABLES, "end_of_surgery", "end_of_surgery", ["age", "total_ebl", "hr"]),
        (ALL_VARIABLES, "before_surgery", "before_surgery", ["age"]),
        (BASELINE_VARIABLES, "before_surgery", "before_surgery", ["age"]),
        (BASELINE_VARIABLES, "end_of_surgery", "end_of_surgery", ["age", "total_ebl"]),
    ],
)
def test_unavailable_variables_are_excluded_with_a_reason(
    variables, requested_time, expected_time, expected_names
):
    cohort = build_empty_cohort(variables)
    actual = run_predictor_selection(cohort, prediction_time=requested_time)
    assert (actual.prediction_time, list(actual.variables)) == (expected_time, expected_names)
    excluded_labels = {v.label for name, v in variables.items() if name not in expected_names}
    assert set(actual.left_out) == excluded_labels


def test_series_is_excluded_before_surgery_regardless_of_known():
    mislabelled = BASELINE_VARIABLES | {"hr": build_variable("Heart rate", "before", series=True)}
    cohort = build_empty_cohort(mislabelled)
    predictors = run_predictor_selection(cohort, prediction_time="before_surgery")
    assert list(predictors.variables) == ["age"]


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({"include": "ethnicity"}, ["age", "ethnicity", "total_ebl", "hr"]),
        ({"exclude": "age+hr"}, ["total_ebl"]),
        ({"only": "ethnicity+age"}, ["age", "ethnicity"]),
    ],
)
def test_settings_include_and_exclude_predictors(settings, expected_names):
    predictors = run_predictor_selection(build_empty_cohort(), **settings)
    assert list(predictors.variables) == expected_names


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"include": "icu_days"}, "becomes known after surgery"),
        ({"only": "hr", "prediction_time": "before_surgery"}, "becomes known during surgery"),
        ({"include": "case_id"}, "no variable 'case_id'"),
        ({"exclude": "agee"}, "Did you mean 'age'"),
        ({"exclude": "age+hr+total_ebl"}, "No predictor is left"),
    ],
)
def test_leaking_or_invalid_settings_raise(settings, message):
    with pytest.raises(PeriopError, match=message):
        run_predictor_selection(build_empty_cohort(), **settings)


def test_predictors_need_the_same_definition_at_every_site():
    litre_variables = BASELINE_VARIABLES | {
        "total_ebl": build_variable("Blood loss", "during", unit="L")
    }
    actual = run_predictor_selection(
        build_empty_cohort(),
        build_empty_cohort(litre_variables, "south", step_minutes=60),
        prediction_time="end_of_surgery",
    )
    assert (list(actual.variables), actual.step_minutes, actual.notes) == (["age"], 60, ())
    assert "not recorded at south" in actual.left_out["Heart rate"]
    assert "differently" in actual.left_out["Blood loss"]


@pytest.mark.parametrize(
    ("south_levels", "is_shared"),
    [(["urology", "general"], True), (["urology"], True), (["urology", "gs"], False)],
)
def test_category_is_shared_only_if_its_levels_match(south_levels, is_shared):
    variables = {
        "age": BASELINE_VARIABLES["age"],
        "department": build_variable("Dept", "before", kind="category"),
    }
    empty = build_empty_cohort(variables).cases
    north, south = (
        replace(
            build_empty_cohort(variables, name),
            cases=empty.clear(len(levels)).with_columns(department=pl.Series(levels)),
        )
        for name, levels in (("north", ["urology", "general"]), ("south", south_levels))
    )
    assert ("department" in run_predictor_selection(north, south).variables) == is_shared


def test_outcome_mismatch_and_patient_overlap_log_warnings(caplog):
    south = build_empty_cohort(name="south", outcome="30_day", overlaps=("north",))
    outcome_warning, overlap_warning = run_predictor_selection(build_empty_cohort(), south).notes
    assert "defined differently" in outcome_warning
    assert "share patients" in overlap_warning
    assert outcome_warning in caplog.text


@pytest.mark.parametrize(
    ("source_direction", "rule", "expected"),
    [
        ("low", {"grade_of": "source", "below": [60]}, "high"),
        ("low", {"grade_of": "source", "at_least": [60]}, "low"),
        ("high", {"sum_of": ["source", "age"]}, "high"),
        ("high", {"grade_of": "source", "below": [1], "above": [2]}, None),
        ("both", {"grade_of": "source", "above": [2]}, None),
    ],
)
def test_derived_variable_inherits_the_risk_direction(source_direction, rule, expected):
    variables = BASELINE_VARIABLES | {
        "source": build_variable("Source", "before", worse=source_direction),
        "grade": build_variable("Grade", "before", derived=rule),
    }
    assert (
        run_predictor_selection(build_empty_cohort(variables)).variables["grade"].worse == expected
    )
