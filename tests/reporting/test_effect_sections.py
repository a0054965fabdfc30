"""The effect plots, the beeswarm and the findings on directions of risk."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

from periop.core.parameters import ExplanationSettings
from periop.reporting import beeswarm
from periop.reporting.context import ReportContext
from periop.reporting.sections import effects, explanations, summary
from periop.training.cross_validation import FittedFolds
from periop.training.interpretation import RoutingWeights, explain_models
from tests.outcome_wording import draw_chart, find_death_words
from tests.reporting.factories import get_tables_by_name, make_report_arguments
from tests.reversed_study import fit_reversed_study, load_reversed_cohort

# The results in `make_report_arguments` have these names, and the first is recommended.
REPORTED_NAMES = {"logistic": "prime_moe", "asa": "lstm"}


@cache
def explain_study(is_monotone):
    study = fit_reversed_study(("logistic", "asa"), overrides=(("tabular.monotone", is_monotone),))
    return study, explain_models(
        *(load_reversed_cohort(), FittedFolds((study.fold,)), study.features, study.predictors),
        *(RoutingWeights(pl.DataFrame()), ExplanationSettings(cases=40, tolerance=0.01), 1),
    )


def build_context(is_monotone, fall_factor=1, **settings):
    (study, results), arguments = explain_study(is_monotone), make_report_arguments(**settings)
    model = pl.col("model").replace(REPORTED_NAMES)
    checks = results.effects.direction_checks.with_columns(
        model, pl.col("max_log_odds_fall") * fall_factor
    )
    curves = results.effects.curves.with_columns(model)
    results = replace(
        results,
        site="A",
        importance=results.importance.with_columns(model),
        effects=replace(results.effects, curves=curves, direction_checks=checks),
    )
    return ReportContext(
        **arguments | {"predictors": study.predictors, "explanations": {"A": results}}
    )


def find_block(section, name):
    return next(block for block in section.blocks if getattr(block, "name", "") == name)


@pytest.mark.parametrize(
    ("is_monotone", "fall_factor", "expected_rating"),
    [(True, 1, "good"), (False, 0.001, "caution"), (False, 1, "poor")],
)
def test_summary_rates_the_falls_of_the_recommended_model(
    is_monotone, fall_factor, expected_rating
):
    block = summary.build_summary(build_context(is_monotone, fall_factor).site_pairs[0])
    [finding] = [f for f in block.findings if "predictor worse" in f.statement]
    assert finding.rating == expected_rating
    assert ("can fall" in block.headline) == (expected_rating == "poor")
    assert ("40 (100.0%) of 40" in finding.evidence) != is_monotone
    [conflict] = [f for f in block.findings if "contradict" in f.statement]
    assert "Heart failure, yes versus no: 0." in conflict.evidence
    assert "Age" not in conflict.evidence


def test_effect_plots_have_labels_units_and_signs():
    section = effects.build_section(build_context(False, is_death=False))
    chart = find_block(section, "effect_plots")
    panels = {axes.get_title(): axes for axes in draw_chart(chart).axes}
    assert "Kidney grade" not in panels  # the curve of eGFR includes it
    assert panels["Age"].get_xlabel() == "years"
    assert (np.diff(panels["Age"].lines[0].get_ydata()) > 0).all()
    assert [text.get_text() for text in panels["Heart failure"].get_xticklabels()] == ["No", "Yes"]
    assert panels["Heart failure"].lines[0].get_ydata()[1] < 0.5
    assert len(panels["ASA class"].lines) == len(panels["Age"].lines) + 1
    assert not find_death_words(str(section.blocks))
    violations = get_tables_by_name(section)["direction_violations"].rows
    assert "Heart failure" in [row[1] for row in violations]


@pytest.mark.parametrize(("suppress_below", "is_shown"), [(0, True), (11, False)])
def test_rare_levels_have_no_curve(suppress_below, is_shown):
    section = effects.build_section(build_context(True, suppress_below=suppress_below))
    rows = get_tables_by_name(section)["effect_curves"].rows
    assert any(row[0] == "Diabetes" for row in rows) == is_shown
    departments = {row[1] for row in rows if row[0] == "Department"}
    assert departments == {"Urology", "Vascular", "Thoracic"}


def test_beeswarm_of_a_regression_has_its_exact_shap_values():
    study, results = explain_study(True)
    risk_model, rows = study.risk_models["logistic"], study.fold.prepared_fold.fold.test_indices
    inputs = risk_model.transform_features(study.features.take_rows(rows))
    column = inputs.feature_schema.static_variables.index("age")
    ages = inputs.tabular[:, column]
    slope = risk_model.calibration.slope * risk_model.model.coefficients[column]
    table = results.sample_attributions.filter(variable="age").sort("attribution")
    assert_allclose(table["attribution"], np.sort(slope * (ages - ages.mean())), atol=1e-5)
    assert table["value_rank"].unique(maintain_order=True).to_list() == [0, 0.25, 0.5, 0.75, 1]
    chart = find_block(
        explanations.build_section(build_context(True, is_death=False)), "shap_beeswarm"
    )
    texts = [text.get_text() for text in draw_chart(chart).findobj(Text)]
    assert {"Age", "Sex: male"} <= set(texts)
    assert not find_death_words(" ".join([*texts, chart.note]))


@pytest.mark.parametrize("seed", range(10))
def test_every_beeswarm_dot_is_shared_by_a_group(seed):
    rng, group_size = np.random.default_rng(seed), 5 + seed
    table = pl.DataFrame(
        {
            "variable": np.repeat(["a", "b"], 90),
            "attribution": rng.normal(size=180),
            "value_rank": rng.choice([0, 0.5, 1, np.nan], 180, p=[0.8, 0.1, 0.04, 0.06]),
        }
    ).fill_nan(None)
    dots = beeswarm.aggregate_attributions(table, group_size)
    assert dots.group_by(pl.all()).len()["len"].is_between(group_size, 2 * group_size - 1).all()
    assert not set(dots["attribution"]) & set(table["attribution"])
    assert len(dots) > len(table) - 2 * group_size
    common = [frame.filter(value_rank=0)["attribution"].sum() for frame in (dots, table)]
    assert common[0] == pytest.approx(common[1])
