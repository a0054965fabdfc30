"""The findings and the methods text of a meta-analysis."""

from collections import defaultdict

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.group_statistics import POOLING_SCALES
from periop.evaluation.meta_analysis import MIN_PREDICTION_COUNT
from periop.reporting.blocks import Paragraph
from periop.reporting.formatting import (
    capitalize_first_letter,
    format_estimate,
    format_metric_value,
    format_number,
    join_with_and,
)
from periop.reporting.meta_analysis_view import METRIC_NOUNS, MetaAnalysisView
from periop.reporting.terminology import Terminology

HETEROGENEITY_SIGNIFICANCE_LEVEL = 0.05
_FEW_GROUPS_COUNT = 5  # below it, the between-group variance is too imprecise to rely on
_MAX_LISTED_GROUPS = 8


def is_heterogeneous(view: MetaAnalysisView, metric: str) -> bool:
    """Test whether Cochran's Q shows that `metric` differs between the groups of `view`."""
    p_value = view.get_summary(metric)["p_value"]
    return p_value is not None and p_value < HETEROGENEITY_SIGNIFICANCE_LEVEL


def describe_pooled_estimate(view: MetaAnalysisView, metric: str, verb: str = "is") -> str:
    """Return a clause with the pooled `metric` of `view`, with `verb` as "is" or "was"."""
    summary, noun = view.get_summary(metric), METRIC_NOUNS[metric]
    if summary["exclusion"]:
        return f"The {noun} {verb} not pooled, as {view.describe_exclusion(summary['exclusion'])}"
    details = f"I² {format_number(100 * summary['i_squared'])}%"
    if summary["prediction_low"] is not None:
        details = f"95% prediction interval {view.format_prediction_interval(metric)}; {details}"
    estimate = format_estimate(metric, summary).replace(" (", " (95% CI ")
    return f"The pooled {noun} {verb} {estimate.removesuffix(')')}; {details})"


def build_meta_analysis_findings(view: MetaAnalysisView) -> list[Paragraph]:
    """Return a paragraph on each metric of `view`, and warnings on what the pooling omits."""
    paragraphs = [
        Paragraph(
            f"{describe_pooled_estimate(view, metric)}.{_interpret_variation(view, metric)}",
            capitalize_first_letter(METRIC_NOUNS[metric].replace(" (O/E)", "")),
        )
        for metric in POOLING_SCALES
    ]
    return paragraphs + [Paragraph(text, is_warning=True) for text in list_pooling_cautions(view)]


def _interpret_variation(view: MetaAnalysisView, metric: str) -> str:
    if view.get_summary(metric)["exclusion"]:
        return ""
    if not is_heterogeneous(view, metric):
        return f" These data do not show that it differs between {view.noun}s."
    text = f" It differs between {view.noun}s by more than chance"
    rows = [row for row in view.list_visible_rows(metric) if row["weight"]]
    if len(rows) > 1 and not view.suppressed_groups:
        lowest, *_, highest = (
            f"{format_metric_value(metric, row['value'])} in “{view.labels[row['group']]}”"
            for row in sorted(rows, key=lambda row: row["value"])
        )
        text += f", from {lowest} to {highest}"
    if metric == "auroc":
        return f"{text}. Differences in case mix alone can cause that."
    return f"{text}. Check the calibration in a new {view.noun}, and recalibrate there if need be."


def list_pooling_cautions(view: MetaAnalysisView) -> list[str]:
    """Return sentences on the groups of `view` that are not pooled, and on having few groups."""
    excluded: dict[tuple[str, str], list[str]] = defaultdict(list)
    for metric in POOLING_SCALES:
        for group, label in view.labels.items():
            if exclusion := view.get_row(group, metric)["exclusion"]:
                scope = "" if exclusion.startswith("few_") else metric
                is_hidden = group in view.suppressed_groups
                if scope or metric == "auroc":
                    excluded[scope, "" if is_hidden else exclusion].append(f"“{label}”")
    cautions = []
    for (scope, exclusion), labels in excluded.items():
        text = f"The pooled {METRIC_NOUNS[scope]} omits " if scope else "The pooled estimates omit "
        if not exclusion:
            cautions.append(f"{text}at least one {view.noun} whose results are hidden.")
            continue
        if len(labels) > _MAX_LISTED_GROUPS:
            labels = [f"{len(labels)} {view.noun}s"]
        text += f"{join_with_and(labels)}, with {view.describe_exclusion(exclusion)}."
        if exclusion == "few_events":
            text += (
                f" If many more {view.terms.outcome.events} were expected there, the model "
                "overestimates their risk, and the pooled O/E ratio is too high."
            )
        cautions.append(text)
    counts = [count for count in view.heterogeneity["groups"] if count > 1]
    if counts and min(counts) < MIN_PREDICTION_COUNT:
        cautions.append(
            f"A prediction interval needs at least {MIN_PREDICTION_COUNT} {view.noun}s with an "
            "estimate. With two, the pooled CI is very wide: rely on each one’s own results."
        )
    elif counts and min(counts) < _FEW_GROUPS_COUNT:
        cautions.append(
            f"With fewer than {_FEW_GROUPS_COUNT} {view.noun}s, the variance between them is "
            "poorly estimated, and the prediction intervals are wide and approximate."
        )
    return cautions


def describe_meta_analysis_methods(terms: Terminology, noun: str) -> str:
    """Describe the pooling over each `noun`, such as "site", in the words of `terms`."""
    clustering = ", clustered by patient" * terms.has_patient_ids
    return (
        f"The AUROC (on the logit scale), the calibration slope and the ratio of observed to "
        f"expected {terms.outcome.events} (on the log scale) were estimated in each {noun}, and "
        "pooled by random-effects meta-analysis. Their standard errors were DeLong’s for the AUROC "
        f"and sandwich estimates otherwise{clustering}. The variance between {noun}s (τ²) was "
        "estimated by restricted maximum likelihood. Confidence intervals used the Hartung-Knapp "
        "method, with its variance factor truncated at 1. The 95% prediction intervals used the t "
        f"distribution with two degrees of freedom fewer than the number of {noun}s. A {noun} "
        f"with fewer than {MIN_PATIENT_COUNT} {terms.sampling_units} in either outcome class was "
        "not pooled."
    )


def format_pooled_summary(view: MetaAnalysisView) -> list[str]:
    """Return a line for a terminal on each pooled metric of `view`."""
    # Some Windows code pages have neither character.
    return [
        describe_pooled_estimate(view, metric).replace("−", "-").replace("I²", "I^2")
        for metric in POOLING_SCALES
    ]
