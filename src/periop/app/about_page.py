"""The page that says whom the model is for, where it fails and how it performed."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
import streamlit as st

from periop.app import charts
from periop.app.markup import render_heading, render_note, render_paragraphs, render_table
from periop.bundle.manifest import Manifest, MetricEstimate, SubgroupPerformance
from periop.bundle.model_card import (
    MODEL_CARD_ALERT_METRICS,
    MODEL_CARD_METRICS,
    build_model_card_sections,
    describe_performance_sample,
    format_training_exclusions,
)
from periop.evaluation.results import METRIC_LABELS
from periop.inference.calculator import RiskCalculator
from periop.inference.refusals import FLAG_LABELS, format_list
from periop.models.equation.notation import NOTATION_NOTE, describe_condition, format_equation
from periop.reporting.formatting import MISSING_CELL, format_estimate

_CHANCE_AUROC = 0.5


def render_about_page(calculator: RiskCalculator) -> None:
    """Render the description of the model of `calculator`."""
    manifest = calculator.manifest
    sections = {
        "Whom it is for": describe_population(manifest) + _describe_equation_exclusions(calculator),
        "Where it fails": describe_failures(manifest),
    }
    stated_texts = set(sections["Whom it is for"])
    for heading, texts in build_model_card_sections(manifest).items():
        sections[heading] = [text for text in texts if text not in stated_texts]
    left, right = st.columns(2, gap="large")
    with left:
        for heading, texts in sections.items():
            render_heading(heading)
            render_paragraphs(texts)
    with right:
        _render_performance(manifest)
    _render_subgroups(manifest)
    if equation := calculator.bundle.equation:
        render_heading("Equation")
        render_paragraphs(format_equation(equation, manifest.predictors.variables), "equation")
        render_note(NOTATION_NOTE)
    render_heading("Inputs")
    render_table(
        "The inputs that the model reads.",
        ["Input", "Name in files", "Unit", "Training range, or categories"],
        map(_format_input_row, calculator.inputs.to_dict("records")),
    )


def _format_input_row(row: dict[Hashable, Any]) -> list[str]:
    levels = FLAG_LABELS.values() if row["kind"] == "flag" else row["categories"]
    values = ", ".join(levels).replace("_", " ")
    if not levels and pd.notna(row["low"]):
        values = f"{row['low']:g} to {row['high']:g}"
    return [row["label"] + " (series)" * row["series"], row["variable"], row["unit"], values]


def describe_population(manifest: Manifest) -> list[str]:
    """Describe the patients from whom the model of `manifest` learnt, and those it refuses."""
    if not manifest.cases:
        return [
            "This is a published equation. It is for patients like those of its publication, "
            "which periop cannot check."
        ]
    age, variables = manifest.inputs.get("age"), manifest.predictors.variables
    ages = f", aged about {age.low:g} to {age.high:g}" if age and age.low is not None else ""
    texts = [
        f"Patients like those of the {manifest.cases:,} {manifest.site.case_noun}s that it learnt "
        f"from, at {manifest.site.title}{ages}.",
        *format_training_exclusions(manifest),
    ]
    unseen_values = [
        f"{variables[name].label}: {format_list([variables[name].format_value(v) for v in values])}"
        for name, values in manifest.effective_input_rules.unseen_values.items()
        if values and name in manifest.inputs and not variables[name].labels
    ]
    if unseen_values:
        texts.append(
            f"It gives no risk for values that training lacked. {'. '.join(unseen_values)}."
        )
    return texts


def _describe_equation_exclusions(calculator: RiskCalculator) -> list[str]:
    equation, variables = calculator.bundle.equation, calculator.manifest.predictors.variables
    return [
        f"It does not apply if {describe_condition(factor, variables[factor.variable])}."
        for factor in (equation.excluded if equation else ())
    ]


def describe_failures(manifest: Manifest) -> list[str]:
    """Describe the missed events, false alerts and failing subgroups in `manifest`."""
    performance, terms = manifest.performance, manifest.outcome_terms
    if performance is None:
        return ["This is unknown, since this bundle holds no results from your patients."]
    texts, at_alert = [], performance.at_alert
    if (sensitivity := _get_estimate(at_alert, "sensitivity").value) is not None:
        missed_count = round(performance.deaths * (1 - sensitivity))
        texts.append(
            f"The alert missed {missed_count:,} of {terms.format_event_count(performance.deaths)}."
        )
        if ppv := _get_estimate(at_alert, "ppv").value:
            texts[0] += f" Of 100 patients with an alert, {round(100 * ppv)} {terms.had_event}."
    if not performance.subgroups:
        return [*texts, "It has no results by subgroup, so it may fail in some without notice."]
    missed, miscalibrated, unranked = [], [], []
    for subgroup in sorted(performance.subgroups, key=lambda subgroup: -subgroup.deaths):
        name, metrics = _format_subgroup(subgroup), subgroup.metrics
        missed_count = round(_get_estimate(metrics, "missed_deaths").value or 0)
        if 2 * missed_count >= subgroup.deaths:
            count_text = terms.format_event_count(subgroup.deaths)
            missed.append(f"{name}. The alert missed {missed_count:,} of {count_text}.")
        ratio = _get_estimate(metrics, "observed_expected")
        if ratio.low is not None and ratio.high is not None and not ratio.low <= 1 <= ratio.high:
            miscalibrated.append(
                f"{name}. Its risks were too {'low' if ratio.low > 1 else 'high'}: there were "
                f"{ratio.value:.2f} times as many {terms.events} as it predicted."
            )
        if (low := _get_estimate(metrics, "auroc").low) is not None and low <= _CHANCE_AUROC:
            unranked.append(name)
    failures = [*missed, *miscalibrated]
    if unranked:
        failures.append(
            f"It is not shown to discriminate better than chance in {'; '.join(unranked)}."
        )
    return [
        *texts,
        *(failures or ["No failure was detected in the subgroups that could be assessed."]),
        f"The table below has every subgroup with enough {terms.events} to assess. For any other, "
        "its performance is unknown.",
    ]


def _get_estimate(metrics: dict[str, MetricEstimate], name: str) -> MetricEstimate:
    return metrics.get(name) or MetricEstimate(value=None, low=None, high=None)


def _format_subgroup(subgroup: SubgroupPerformance) -> str:
    return f"{subgroup.variable}: {subgroup.level}"


def _render_performance(manifest: Manifest) -> None:
    render_heading("Performance")
    if (performance := manifest.performance) is None:
        render_paragraphs(["Its performance has not been measured yet."])
        return
    results = performance.metrics | performance.at_alert
    render_table(
        describe_performance_sample(manifest),
        ["Measure", "Value (95% confidence interval)"],
        [
            [METRIC_LABELS[name], format_estimate(name, results[name].model_dump())]
            for name in (*MODEL_CARD_METRICS, *MODEL_CARD_ALERT_METRICS)
            if name in results
        ],
    )
    if performance.band.predicted:
        charts.render_chart(charts.build_calibration_chart(performance, manifest.outcome_terms))
        render_note(
            "The calibration curve, with its 95% band. On the dashed line, risks are right."
        )


def _render_subgroups(manifest: Manifest) -> None:
    if not (manifest.performance and manifest.performance.subgroups):
        return
    events = manifest.outcome_terms.events.capitalize()
    metrics = {
        "missed_deaths": "Missed by the alert",
        "auroc": METRIC_LABELS["auroc"],
        "observed_expected": "Observed/expected",
    }
    rows = []
    for subgroup in manifest.performance.subgroups:
        estimates = {name: _get_estimate(subgroup.metrics, name).model_dump() for name in metrics}
        estimates["missed_deaths"]["low"] = None  # a count of this sample
        cells = [
            MISSING_CELL if estimate["value"] is None else format_estimate(name, estimate)
            for name, estimate in estimates.items()
        ]
        rows.append(
            [_format_subgroup(subgroup), f"{subgroup.cases:,}", f"{subgroup.deaths:,}", *cells]
        )
    render_heading("Performance by subgroup")
    header = ["Subgroup", "Cases", events, *metrics.values()]
    render_table("With 95% confidence intervals.", header, rows)
