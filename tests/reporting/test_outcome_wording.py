"""The report of an outcome other than death."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import periop
from periop.core.parameters import load_parameters
from periop.reporting.blocks import Chart
from periop.reporting.report import write_study_report
from periop.reporting.sections import calibration, clinical_utility, methods, summary
from periop.reporting.suppression import SmallCellSuppression
from periop.reporting.terminology import Terminology
from periop.schema.outcome_terms import OutcomeTerms
from tests.evaluation.factories import make_cohort, simulate_predictions
from tests.outcome_wording import (
    ICU_OUTCOME_FIELDS,
    MARKUP_OUTCOME_LABEL,
    capture_figure_texts,
    draw_chart,
    find_death_words,
    read_report_text,
    replace_site_fields,
)
from tests.reporting.factories import make_predictions_context, make_report_arguments
from tests.reporting.test_landmark_section import evaluate_simulated_tables, make_context


@pytest.fixture
def figure_texts(monkeypatch):
    return capture_figure_texts(monkeypatch)


def test_study_report_has_no_word_of_death(tmp_path, figure_texts):
    arguments = make_report_arguments(sites=("A", "B"), is_death=False)
    arguments["parameters"] = load_parameters(
        calibration={"method": "histogram"},
        tabular={"imbalance": "smote", "survivors_per_death": 5},
        evaluation={"resamples": 40},
    )
    development = arguments["developments"]["A"]
    tabular_model = development.models[1].model_copy(update={"name": "xgboost"})
    arguments["developments"]["A"] = replace(
        development, models=(*development.models, tabular_model)
    )
    write_study_report(tmp_path, **arguments)
    text = read_report_text(tmp_path)
    assert find_death_words("\n".join([text, *figure_texts])) == []
    assert "Observed event rate" in figure_texts
    for expected in (
        "Risk of ICU *stay* &lt;b id=marked&gt;",
        "events were oversampled",
        "no model had sign priors",
        "It is a score for another outcome",
        "half and twice the odds of the outcome in the training data",
    ):
        assert expected in text
    assert MARKUP_OUTCOME_LABEL not in text


@pytest.mark.parametrize(
    ("label", "suppress_below", "is_death"),
    [("Kidney injury", 0, False), ("Kidney injury", 500, False), ("90-day mortality", 0, True)],
)
def test_supplied_outcome_label_sets_wording(
    tmp_path, figure_texts, label, suppress_below, is_death
):
    y_true, risk, _ = simulate_predictions(300)
    frame = pd.DataFrame({"outcome": y_true, "risk": risk})
    periop.evaluate(
        frame, tmp_path, outcome_label=label, resamples=20, suppress_below=suppress_below
    )
    text = "\n".join([read_report_text(tmp_path), *figure_texts])
    assert f"risk of {label.lower()}" in text
    assert bool(find_death_words(text.replace(label, ""))) == is_death


def test_summary_and_methods_describe_risk_during_surgery():
    context = make_context()
    predictors = context.predictors.model_copy(update={"prediction_time": "during_surgery"})
    landmarks = evaluate_simulated_tables()
    is_target_row = (pl.col("metric") == "calibration_slope") & (pl.col("minute") == 90)
    metrics = landmarks.metrics.with_columns(
        pl.when(is_target_row).then(0.5).otherwise(value).alias(name)
        for name, value in {"value": 1.0, "low": 0.9, "high": 1.1}.items()
    )
    context = replace(context, predictors=predictors, landmarks=replace(landmarks, metrics=metrics))
    block = summary.build_summary(context.site_pairs[0])
    assert block.headline.startswith("At the end of surgery, the model")
    assert block.headline.endswith(" It is poorly calibrated at 90 min.")
    sensitivity = landmarks.alert_metrics.filter(
        test_site="A", model="prime_moe", metric="sensitivity"
    )["value"].item()
    assert f"at any time would detect {sensitivity:.0%} of deaths" in block.findings[-1].statement
    methods_text = " ".join(getattr(b, "text", "") for b in methods.build_section(context).blocks)
    assert "at any minute of surgery" in methods_text
    assert "randomly sampled landmark times" in methods_text


def test_blank_outcome_label_is_rejected():
    with pytest.raises(periop.PeriopError, match="outcome_label must be text"):
        periop.evaluate(pd.DataFrame(), outcome_label=" ")


@pytest.mark.parametrize(("mean_log_odds", "expected_scale"), [(-4, "log"), (-1, "linear")])
def test_risk_axes_are_linear_for_common_outcome(mean_log_odds, expected_scale):
    y_true, risk, _ = simulate_predictions(1000, mean_log_odds=mean_log_odds)
    context = make_predictions_context(y_true, {"model": risk})
    for module in (calibration, clinical_utility):
        (chart,) = [b for b in module.build_section(context).blocks if isinstance(b, Chart)]
        assert draw_chart(chart).axes[0].get_xscale() == expected_scale


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("In-hospital death", "in-hospital death"),
        ("A long stay", "a long stay"),
        ("ICU admission", "ICU admission"),
        ("Clavien-Dindo grade 3", "Clavien-Dindo grade 3"),
    ],
)
def test_inline_label_keeps_acronyms(label, expected):
    assert OutcomeTerms(label).inline_label == expected


def test_sites_with_different_outcomes_get_neutral_terms():
    death_cohort = make_cohort({"age": np.arange(2)})
    icu_cohort = replace_site_fields(death_cohort, ICU_OUTCOME_FIELDS | {"outcome_label": "Sepsis"})
    outcome = Terminology.from_sites([death_cohort.site, icu_cohort.site]).outcome
    assert (outcome.label, outcome.events) == ("Death or sepsis", "events")


def test_small_event_counts_are_redacted():
    redacted = SmallCellSuppression(10).redact_counts("It would hold about 4 events.")
    assert redacted == "It would hold under 10 events."
