"""Scores that give a probability, the risk histogram, and models without thresholds."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn.metrics import brier_score_loss, confusion_matrix

from periop.core.errors import PeriopError
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.clinical_scores.base import ClinicalScore
from periop.evaluation.clinical_scores.registry import compute_site_scores, register_score
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.performance import record_performance
from periop.evaluation.recorder import EvaluationRecorder
from tests.evaluation.factories import SyntheticStudy, make_cohort, simulate_predictions
from tests.outcome_wording import replace_site_fields
from tests.plugin_registries import restore_registries  # noqa: F401

KEYS = {"test_site": "A", "model": "prime_moe", "score": "sort"}


@pytest.fixture(scope="module")
def study():
    study = SyntheticStudy(800, ["prime_moe"], resamples=20)
    predictions = study.predictions
    study.predictions = replace(
        predictions, held_out=predictions.held_out.filter(test_site="A"), thresholds=pl.DataFrame()
    )
    return study


@pytest.fixture(scope="module")
def evaluation(study):
    return study.run_evaluation()


def compute_scores(cohort):
    scores, skip_reasons = compute_site_scores(cohort, "before_surgery")
    return {score.name: score for score in scores}, skip_reasons


def test_score_and_model_match_references_on_paired_cases(study, evaluation):
    cohort = study.cohorts["A"]
    cases = cohort.cases.select("case_id", score=compute_scores(cohort)[0]["sort"].values)
    rows = study.predictions.held_out.filter(repeat=1).join(cases.drop_nans(), on="case_id")
    y_true, brier_scores = rows["outcome"].to_numpy(), {}
    assert 0 < len(rows) < len(cohort.cases)
    for source, risk in (("model", rows["risk"].to_numpy()), ("score", rows["score"].to_numpy())):
        results = evaluation.score_calibration.filter(source=source, **KEYS)
        assert set(results.select("cases", "deaths").rows()) == {(len(rows), y_true.sum())}
        brier_scores[source] = brier_score_loss(y_true, risk)
        assert dict(results.select("metric", "value").rows()) == pytest.approx(
            {
                "observed_expected": y_true.sum() / risk.sum(),
                "calibration_slope": sm.Logit(y_true, sm.add_constant(logit(risk)))
                .fit(disp=0)
                .params[1],
                "brier": brier_scores[source],
            },
            rel=1e-5,
        )
        curve = evaluation.score_decision_curves.filter(source=source, **KEYS)
        for threshold, net_benefit in curve.select("threshold", "net_benefit").rows()[::9]:
            _, fp, _, tp = confusion_matrix(y_true, risk >= threshold).ravel()
            assert net_benefit == pytest.approx((tp - fp * threshold / (1 - threshold)) / len(rows))
        assert evaluation.score_calibration_groups.filter(source=source, **KEYS)[
            "cases"
        ].sum() == len(rows)
    difference = evaluation.score_calibration.filter(source="difference", **KEYS)["value"].item()
    assert difference == pytest.approx(brier_scores["model"] - brier_scores["score"])


def test_point_scores_and_comparators_have_no_calibration(evaluation):
    assert {"s_mpm", "comparator_own"} & set(evaluation.scores["score"])
    assert set(evaluation.score_calibration["score"]) == {"sort"}


def test_model_without_thresholds_has_no_alert_metrics(evaluation):
    assert evaluation.operating_points.is_empty()
    assert "auroc" in evaluation.subgroups["metric"]
    assert {"sensitivity", "missed_deaths"}.isdisjoint(evaluation.subgroups["metric"])


def test_caveat_names_approximation_and_other_horizon(study):
    in_hospital = replace_site_fields(study.cohorts["A"], {"outcome_label": "In-hospital death"})
    caveat = compute_scores(in_hospital)[0]["sort"].calibration_caveat
    assert "approximated" in caveat
    assert "published for death within 30 days, not in-hospital death" in caveat
    same_horizon = replace_site_fields(in_hospital, {"outcome": "30_day"})
    assert "published" not in compute_scores(same_horizon)[0]["sort"].calibration_caveat


def test_plugin_probability_must_be_within_unit_interval():
    for name, divisor in (("valid", 100), ("percent", 1)):
        score = ClinicalScore(
            name,
            lambda inputs, d=divisor: inputs.get_required("age") / d,
            probability_of="in_hospital",
        )
        register_score(name, score)
    scores, skip_reasons = compute_scores(make_cohort({"age": [20, 80]}))
    assert scores["valid"].is_probability
    assert scores["valid"].calibration_caveat == ""
    assert "outside 0 to 1" in skip_reasons["percent"]


@pytest.mark.parametrize(
    "fields", [{"probability_of": True}, {"probability_of": "30_day", "higher_is_worse": False}]
)
def test_invalid_probability_declaration_is_rejected(fields):
    with pytest.raises(PeriopError, match="probability_of"):
        register_score("mine", ClinicalScore("Mine", lambda _: pl.lit(0.1), **fields))


@pytest.mark.parametrize("seed", range(12))
def test_histogram_partitions_cases_into_bins_of_five_patients(seed):
    y_true, risk, patient_keys = simulate_predictions(60 + 40 * seed, seed, -4 + seed % 4)
    y_true[0] = 1
    recorder = EvaluationRecorder({"train_site": "A", "test_site": "A", "model": "model"})
    sample = BootstrapSample.from_outcomes(y_true, patient_keys, 5, seed)
    record_performance(recorder, BootstrapMetrics(sample, risk))
    bins = recorder.build_evaluation().risk_histogram
    edges = [0, *bins["risk_from"][1:], 1]
    assert bins["cases"].to_list() == np.histogram(risk, edges)[0].tolist()
    assert bins["deaths"].to_list() == np.histogram(risk[y_true == 1], edges)[0].tolist()
    bin_indices = np.digitize(risk, edges)
    assert min(len(set(patient_keys[bin_indices == i])) for i in set(bin_indices)) >= 5
