"""Risk tiers, clinical scores and sign priors that depend on the outcome."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import periop
from periop.core.parameters import load_parameters
from periop.evaluation.clinical_scores import registry
from periop.evaluation.study_outputs import DevelopmentSummary
from periop.features.predictors import resolve_predictors
from periop.models.thresholds import resolve_risk_tiers
from periop.schema.dictionary import load_dictionary
from tests.evaluation.factories import SyntheticStudy, make_cohort
from tests.outcome_wording import replace_site_fields

PARAMETERS = load_parameters()


def compute_tiers(event_count, case_count, settings=PARAMETERS.thresholds, is_death=False):
    y_train = np.arange(case_count) < event_count
    return resolve_risk_tiers(settings, y_train, is_death=is_death).tiers


@pytest.mark.parametrize(
    ("event_count", "expected"),
    # At 19.5% the odds are 0.242. Half and twice those are risks of 10.8% and 32.6%.
    [(195, (0.1, 0.3)), (40, (0.02, 0.08)), (500, (0.3, 0.7)), (900, (0.8, 0.95))],
)
def test_automatic_tiers_match_hand_worked_cases(event_count, expected):
    assert compute_tiers(event_count, 1000) == expected


def test_automatic_tiers_enclose_every_event_rate():
    for event_count in range(1, 1000):
        low, high = compute_tiers(event_count, 1000)
        assert 0 < low < event_count / 1000 < high < 1


def test_death_and_explicit_tiers_ignore_event_rate():
    assert compute_tiers(195, 1000, is_death=True) == (0.01, 0.05)
    explicit = load_parameters(thresholds={"tiers": "0.2+0.6"}).thresholds
    assert compute_tiers(195, 1000, explicit) == (0.2, 0.6)


def test_automatic_tiers_ignore_test_rows():
    study = SyntheticStudy(300, model_names=["lstm"], resamples=20)
    study.cohorts = {site: replace_site_fields(cohort) for site, cohort in study.cohorts.items()}
    cases = study.cohorts["A"].cases
    training_ids = pl.concat(cases.filter(outcome=y)["case_id"].head(10) for y in (0, 1))
    part = pl.when(pl.col("case_id").is_in(training_ids.implode())).then(pl.lit("training"))
    assignment = cases.select("case_id", part=part.otherwise(pl.lit("test")))
    development = DevelopmentSummary("A", "holdout", "", 1, 1, assignment, None, 1, (), {}, "lstm")
    tiers = study.run_evaluation([development]).tiers.filter(tier="intermediate")
    assert tiers.select("test_site", "risk_from", "risk_to").rows() == [
        ("A", 0.3, 0.7),
        ("B", 0.3, 0.7),
    ]


def test_scores_apply_only_to_their_outcomes(monkeypatch):
    for name, outcomes in {"own": ["icu_stay"], "renal": ["kidney_injury"], "all": ["any"]}.items():
        score = periop.ClinicalScore(name, lambda i: i.get_required("age"), outcomes=outcomes)
        monkeypatch.setitem(registry.SCORES, name, score)
    columns = {"asa": [2, 3], "age": [50, 70], "emergency": [0, 1], "surgery_risk": [1, 3]}
    cohort = make_cohort(columns)

    def list_score_names(cohort):
        return {score.name for score in registry.compute_site_scores(cohort, "before_surgery")[0]}

    assert list_score_names(cohort) == {"sort", "s_mpm", "all"}
    assert list_score_names(replace_site_fields(cohort)) == {"own", "all"}


@pytest.mark.parametrize("outcomes", ["death", (), [1]])
def test_invalid_score_outcomes_are_rejected(outcomes):
    with pytest.raises(periop.PeriopError, match="Use a list of outcome names"):
        periop.register_score("own", periop.ClinicalScore("Own", print, outcomes=outcomes))


def test_predictors_have_no_risk_direction_without_sign_priors():
    cohort = make_cohort({"patient_id": ["1", "2"], "outcome": [0, 1], "age": [50, 70]})
    variables = {name: load_dictionary()[name] for name in ("age", "hr", "art_sbp", "art_mbp")}
    cohort = replace(cohort, variables=variables)
    with_priors, without_priors = (
        resolve_predictors([site_cohort], "end_of_surgery", PARAMETERS.predictors)
        for site_cohort in (cohort, replace_site_fields(cohort))
    )
    assert with_priors.variables["age"].worse == "high"
    assert any(variable.worse for variable in with_priors.derived.values())
    assert list(without_priors.labels) == list(with_priors.labels)
    assert not any(v.worse for v in (without_priors.variables | without_priors.derived).values())
