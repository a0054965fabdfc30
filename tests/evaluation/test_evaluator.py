from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import chi2_contingency
from sklearn import metrics as sk

from periop.core.errors import PeriopError
from periop.evaluation.case_mix import record_case_mix
from periop.evaluation.group_results import GROUP_TABLE_NAMES
from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.results import METRIC_LABELS, format_rule_label
from periop.evaluation.robustness import sample_one_case_per_patient
from periop.features.predictors import Predictors
from periop.schema.variables import Variable
from tests.evaluation.factories import SyntheticStudy, make_cohort

INTERNAL_KEYS = {"test_site": "A", "model": "prime_moe"}


@pytest.fixture(scope="module")
def study():
    return SyntheticStudy(2000, resamples=100)


@pytest.fixture(scope="module")
def evaluation(study):
    return study.run_evaluation()


def select_predictions(study, test_site="A", model="prime_moe", repeat=1):
    rows = study.predictions.held_out.filter(test_site=test_site, model=model, repeat=repeat)
    return rows.join(study.cohorts[test_site].cases.drop("outcome", "patient_id"), on="case_id")


def approximate_auroc(predictions, score_column="risk"):
    return pytest.approx(sk.roc_auc_score(predictions["outcome"], predictions[score_column]))


def get_single_row(table, **keys):
    return table.row(
        by_predicate=pl.all_horizontal(pl.col(k) == v for k, v in keys.items()), named=True
    )


def test_tables_are_nonempty_and_intervals_contain_values(evaluation):
    for field in fields(evaluation):
        table = getattr(evaluation, field.name)
        assert table.is_empty() == (field.name in GROUP_TABLE_NAMES), field.name
        assert not table.is_duplicated().any(), field.name
        if "value" in table.columns:
            assert table.select(pl.col("value").is_between("low", "high").all()).item(), field.name
    assert {
        *evaluation.metrics["metric"],
        *evaluation.operating_points["metric"],
    } == set(METRIC_LABELS)
    assert all(format_rule_label(rule) != rule for rule in evaluation.operating_points["rule"])


def test_metrics_use_first_repeat_and_spread_uses_all(study, evaluation):
    assert evaluation.metrics.columns[3:] == ["metric", "value", "low", "high"]
    assert len(evaluation.metrics) == 2 * 2 * 12
    assert get_single_row(evaluation.metrics, **INTERNAL_KEYS, metric="auroc")[
        "value"
    ] == approximate_auroc(select_predictions(study))
    raw_brier = sk.brier_score_loss(
        select_predictions(study)["outcome"], select_predictions(study)["raw_score"]
    )
    assert get_single_row(evaluation.raw_metrics, **INTERNAL_KEYS, metric="brier")[
        "value"
    ] == pytest.approx(raw_brier)
    repeats = [select_predictions(study, repeat=repeat) for repeat in (1, 2)]
    folds = [fold for rows in repeats for fold in rows.partition_by("fold")]
    for over, partitions in {"repeats": repeats, "folds": folds}.items():
        aurocs = [sk.roc_auc_score(part["outcome"], part["risk"]) for part in partitions]
        spread = get_single_row(evaluation.spread, **INTERNAL_KEYS, metric="auroc", over=over)
        assert [spread["mean"], spread["sd"]] == pytest.approx(
            [np.mean(aurocs), np.std(aurocs, ddof=1)]
        )


def test_paired_bootstrap_matches_delong(evaluation):
    paired = evaluation.differences.filter(**INTERNAL_KEYS, metric="auroc")
    bootstrap, delong = paired.select("value", "low", "high").rows()
    assert bootstrap[0] == pytest.approx(delong[0])
    assert bootstrap == pytest.approx(delong, abs=0.005)


@pytest.mark.parametrize("site", ["A", "B"])
def test_each_case_uses_threshold_of_its_fold(study, evaluation, site):
    thresholds = study.predictions.thresholds.filter(model="prime_moe", rule="sensitivity_80")
    rows = select_predictions(study, site).join(thresholds, on="fold")
    missed = rows.filter(pl.col("risk") < pl.col("threshold"), outcome=1)
    keys = {"test_site": site, "model": "prime_moe", "metric": "missed_deaths"}
    assert get_single_row(evaluation.operating_points, **keys, rule="sensitivity_80")[
        "value"
    ] == len(missed)
    assert get_single_row(evaluation.subgroups, **keys, level="Male")["value"] == len(
        missed.filter(sex="male")
    )


def test_matched_sensitivity_reaches_target(evaluation):
    points = evaluation.matched_sensitivity.filter(metric="sensitivity", rule="sensitivity_90")
    assert points["value"].is_between(0.9, 0.905).all()


def test_downsampled_curves_preserve_areas(evaluation):
    metrics = dict(evaluation.metrics.filter(**INTERNAL_KEYS).select("metric", "value").rows())
    roc, pr = (
        evaluation.roc.filter(**INTERNAL_KEYS),
        evaluation.precision_recall.filter(**INTERNAL_KEYS),
    )
    assert len(roc) < 500
    roc_area = np.trapezoid(roc["sensitivity"], roc["false_positive_rate"])
    assert roc_area == pytest.approx(metrics["auroc"], abs=0.005)
    assert (pr["recall"].diff() * pr["precision"]).sum() == pytest.approx(
        metrics["auprc"], abs=0.01
    )


def test_tiers_and_calibration_groups_cover_all_cases(study, evaluation):
    rows = select_predictions(study)
    for table in (evaluation.tiers, evaluation.calibration_groups.filter(scale="risk")):
        groups = table.filter(**INTERNAL_KEYS)
        assert (groups["cases"].sum(), groups["deaths"].sum()) == (2000, rows["outcome"].sum())
        assert groups["cases"].dot(groups["predicted"]) == pytest.approx(rows["risk"].sum())
    high_tier_rate = rows.filter(pl.col("risk") >= 0.05)["outcome"].mean()
    assert get_single_row(evaluation.tiers, **INTERNAL_KEYS, tier="high")[
        "observed"
    ] == pytest.approx(high_tier_rate)


def test_subgroup_metrics_use_level_rows_and_require_deaths(study, evaluation):
    high_asa = [
        select_predictions(study, model=model).filter(pl.col("asa") >= 3)
        for model in ("prime_moe", "lstm")
    ]
    assert get_single_row(evaluation.subgroups, **INTERNAL_KEYS, level="ASA 3–6", metric="auroc")[
        "value"
    ] == approximate_auroc(high_asa[0])
    first, second = (sk.roc_auc_score(rows["outcome"], rows["risk"]) for rows in high_asa)
    difference = get_single_row(evaluation.subgroup_differences, **INTERNAL_KEYS, level="ASA 3–6")[
        "value"
    ]
    assert difference == pytest.approx(first - second)
    for table in (
        evaluation.subgroups.filter(metric="auroc"),
        evaluation.subgroup_differences,
    ):
        rare = get_single_row(table, **INTERNAL_KEYS, level="Rare")
        assert (rare["estimable"], rare["value"], rare["low"]) == (False, None, None)


def test_robustness_lead_time_and_yearly_tables(study, evaluation):
    rows = select_predictions(study)
    robustness = evaluation.robustness.filter(**INTERNAL_KEYS, metric="auroc")
    assert get_single_row(robustness, analysis="without_asa_6")["value"] == approximate_auroc(
        rows.filter(pl.col("asa") < 6)
    )
    assert (
        get_single_row(robustness, analysis="one_per_patient")["cases"]
        == rows["patient_id"].n_unique()
    )
    scenarios = study.predictions.scenarios.filter(**INTERNAL_KEYS)
    assert get_single_row(robustness, analysis="without_labs")["value"] == approximate_auroc(
        scenarios.filter(scenario="without_labs")
    )
    lead_time = get_single_row(evaluation.lead_times, **INTERNAL_KEYS, metric="auroc")
    assert lead_time["value"] == approximate_auroc(scenarios.filter(scenario="lead_time"))
    assert lead_time["value"] - lead_time["change"] == approximate_auroc(rows)
    assert lead_time["short_share"] == (rows["duration_minutes"] <= 30).mean()
    year = rows.filter(pl.col("operation_date").dt.year() == 2021)
    ratio = year["outcome"].sum() / year["risk"].sum()
    assert get_single_row(evaluation.by_year, **INTERNAL_KEYS, year=2021)["value"] == pytest.approx(
        ratio
    )


def test_recalibration_corrects_external_site_in_separate_table(evaluation):
    assert set(evaluation.recalibration["test_site"]) == {"B"}
    keys = {"test_site": "B", "model": "prime_moe", "metric": "calibration_in_the_large"}
    before, after = evaluation.recalibration.filter(**keys)["value"]
    assert (
        before == get_single_row(evaluation.metrics, **keys)["value"] == pytest.approx(-1, abs=0.2)
    )
    assert after == pytest.approx(0, abs=0.02)


def test_score_comparison_uses_scored_cases(study, evaluation):
    rows = select_predictions(study).drop_nulls("comparator_own")
    difference = get_single_row(
        evaluation.score_differences,
        **INTERNAL_KEYS,
        score="comparator_own",
        metric="auroc",
    )
    assert (difference["cases"], difference["model_value"]) == (1500, approximate_auroc(rows))
    assert difference["model_value"] - difference["value"] == approximate_auroc(
        rows, "comparator_own"
    )


def test_cross_validated_comparison_ranks_asa_by_class():
    study = SyntheticStudy(600, model_names=("logistic", "asa"), resamples=20)
    rows = select_predictions(study, model="logistic")
    differences = study.run_evaluation().differences.filter(
        test_site="A", reference="asa", metric="auroc"
    )
    model_auroc, asa_auroc = (
        sk.roc_auc_score(rows["outcome"], rows[name]) for name in ("risk", "asa")
    )
    assert differences["value"].to_list() == pytest.approx([model_auroc - asa_auroc] * 2)


def test_routing_test_uses_one_case_per_patient(study, evaluation):
    cases = study.cohorts["A"].cases.with_columns(study.routing_weights.filter(expert=1)["weight"])
    high_asa_weights = cases.filter(pl.col("asa") >= 3)["weight"]
    row = get_single_row(evaluation.routing, level="ASA 3–6", expert=1)
    assert row["mean_weight"] == pytest.approx(high_asa_weights.mean())
    assert row["dominant_share"] == pytest.approx((high_asa_weights > 0.5).mean())
    sampled = cases[sample_one_case_per_patient(cases["patient_id"].to_numpy(), seed=1)].to_pandas()
    assert sampled["patient_id"].is_unique
    test = chi2_contingency(pd.crosstab(sampled["asa"] >= 3, sampled["weight"] > 0.5), False)
    assert get_single_row(evaluation.routing_tests, variable="asa")["chi_squared"] == pytest.approx(
        test.statistic
    )


def test_standardised_difference_between_sites(study, evaluation):
    train_age, test_age = (study.cohorts[site].cases["age"].to_numpy() for site in "AB")
    actual = get_single_row(evaluation.cohort_differences, label="age")["standardised_difference"]
    assert actual == pytest.approx(
        (test_age.mean() - train_age.mean())
        / np.sqrt((train_age.var(ddof=1) + test_age.var(ddof=1)) / 2)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cases", [12, 150])
def test_study_with_few_deaths_gives_nulls(cases):
    results = SyntheticStudy(cases, mean_log_odds=-5, resamples=50).run_evaluation()
    assert results.sizes["deaths"].max() < 10
    assert not results.subgroups["estimable"].any()
    assert results.recalibration.filter(stage="after")["value"].is_null().all()
    assert results.scores["value"].is_null().all()


def test_misspelt_subgroup_is_rejected():
    with pytest.raises(PeriopError, match="Did you mean 'ethnicity'"):
        SyntheticStudy(50, subgroups=["etnicity"]).run_evaluation()


def test_case_mix_uses_labels_and_suppresses_single_patient_values():
    grade = Variable(label="Grade", kind="ordinal", known="before", labels={"4": "G3b"})
    columns = {
        "patient_id": [str(index) for index in (*range(20), *[20] * 10)],
        "outcome": [0, 1] * 15,
        "grade": [4] * 5 + [1] * 10 + [None] * 5 + [9] * 10,
        "lab": [None] * 20 + [41.4] * 10,
    }
    cohort, recorder = make_cohort(columns), EvaluationRecorder()
    variables = {"grade": grade, "lab": cohort.variables["lab"]}
    predictors = Predictors(
        prediction_time="before_surgery", step_minutes=5, variables=variables, left_out={}
    )
    record_case_mix(recorder.bind_keys(train_site="A", test_site="B"), cohort, cohort, predictors)
    rows = (
        recorder.build_evaluation().cohort_differences.select("label", "level", "train_mean").rows()
    )
    assert rows[1:] == [("Grade", "1", 0.4), ("Grade", "G3b", 0.2), ("lab", None, None)]
