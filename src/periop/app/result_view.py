"""The card that shows one case's risk, and the statements that qualify it."""

from collections.abc import Sequence
from html import escape

import numpy as np
import pandas as pd
from scipy.special import expit

from periop.app.assessment import CaseAssessment
from periop.app.markup import format_paragraphs
from periop.app.risk_formatting import format_cutoff, format_risk_per_thousand
from periop.bundle.manifest import CalibrationBand, Manifest
from periop.models.calibration import compute_clipped_log_odds
from periop.reporting.formatting import format_percent


def format_result_card(assessment: CaseAssessment, tag: str = "") -> str:
    """Return the HTML of the risk or interim score in `assessment`, marked with any `tag`."""
    scores, outcome = assessment.scores, assessment.manifest.outcome_terms
    if not assessment.has_risk:
        css_class, headline = "", f"Not a risk: the score at minute {scores['minute']:g}"
        lines = [
            "This is the score if surgery ended now. It has no tier or alert, since the model "
            "learnt from finished operations. Enter the duration once surgery has ended."
        ]
    else:
        is_under_way = pd.notna(scores["minute"])
        css_class, headline = scores["tier"], f"{scores['tier'].capitalize()} risk"
        headline += f" at minute {scores['minute']:g}, with surgery under way" * is_under_way
        result = "end in death" if outcome.is_death else f"have the outcome: {outcome.inline_label}"
        frequency = format_risk_per_thousand(assessment.value).capitalize()
        lines = [f"{frequency} such {assessment.manifest.site.case_noun}s {result}."]
    alert = ""
    if assessment.has_risk:
        text = describe_alert(bool(scores["alert"]), assessment.threshold, is_under_way)
        alert = f'<p class="alert {"raised" * bool(scores["alert"])}">{escape(text)}</p>'
    tags = f' <span class="tag">{escape(tag)}</span>' * bool(tag)
    tags += ' <span class="tag warned">See the warning</span>' * len(list_case_warnings(assessment))
    return (
        f'<div class="result {css_class}" role="status">'
        f'<p class="figure" data-value="{assessment.value:.10f}">{escape(assessment.value_text)}'
        f'</p><div class="summary"><p class="headline">{escape(headline)}'
        f"{tags}</p>{alert}{format_paragraphs(lines)}</div></div>"
    )


def format_refusal_card(messages: Sequence[str]) -> str:
    """Return the HTML of the card of a case without a risk, which `messages` explain."""
    return (
        '<div class="result refused" role="status"><div class="summary">'
        f'<p class="headline">No risk is shown</p>{format_paragraphs(messages)}</div></div>'
    )


def describe_alert(is_raised: bool, threshold: float, is_under_way: bool) -> str:
    """State whether an alert `is_raised`, with the rounded `threshold` that applies."""
    relation = "Alert: at or above" if is_raised else "No alert: below"
    return f"{relation} the threshold{' now' * is_under_way} of {format_cutoff(threshold)}."


def describe_tiers(manifest: Manifest) -> str:
    """State the tier boundaries of `manifest`."""
    low, high = map(format_cutoff, manifest.threshold_settings.tier_boundaries)
    return f"Risk is low under {low}, and high from {high}."


def describe_risk(assessment: CaseAssessment) -> list[str]:
    """Return the paragraphs that qualify the risk in `assessment`, if it has one."""
    if not assessment.has_risk:
        return []
    return [_describe_interval(assessment), describe_tiers(assessment.manifest)]


def _describe_interval(assessment: CaseAssessment) -> str:
    manifest, performance = assessment.manifest, assessment.manifest.performance
    if performance is None:
        return "There is no interval, since this bundle holds no results from your patients."
    if pd.notna(assessment.scores["minute"]):
        return "There is no interval until surgery ends: the calibration band is for the end."
    outcome = manifest.outcome_terms
    sample = (
        f"{performance.cases:,} {manifest.site.case_noun}s with "
        f"{outcome.format_event_count(performance.deaths)} at {manifest.calibration_site.title}"
    )
    if (interval := interpolate_calibration_band(assessment.value, performance.band)) is None:
        cause = "does not reach this risk" if performance.band.predicted else "could not be fitted"
        return f"There is no interval: the calibration band, from {sample}, {cause}."
    low, high = map(format_percent, interval)
    return (
        f"95% confidence interval: {low} to {high}. It bounds the {outcome.event} rate among "
        f"patients who were given this risk, in {sample}."
    )


def list_case_warnings(assessment: CaseAssessment) -> list[str]:
    """Return the validator's warnings about the case in `assessment`."""
    return [warning for warning in assessment.snapshot.warnings if warning]


def interpolate_calibration_band(risk: float, band: CalibrationBand) -> tuple[float, float] | None:
    """Interpolate the 95% confidence interval of the observed event rate at `risk`.

    The result is None if `risk` is outside the range of `band`.
    """
    if not band.predicted or not band.predicted[0] <= risk <= band.predicted[-1]:
        return None
    log_odds = compute_clipped_log_odds(np.array(risk))
    grid_log_odds = compute_clipped_log_odds(np.array(band.predicted))
    low, high = (
        float(expit(np.interp(log_odds, grid_log_odds, compute_clipped_log_odds(np.array(bound)))))
        for bound in (band.low, band.high)
    )
    return low, high
