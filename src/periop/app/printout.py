"""The page that is printed for one case. It replaces the form, and is hidden on a screen."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone
from html import escape

import streamlit as st

from periop.app.assessment import CaseAssessment
from periop.app.markup import format_paragraphs
from periop.app.result_view import describe_risk, list_case_warnings
from periop.bundle.manifest import Manifest
from periop.bundle.model_card import RESEARCH_USE_DISCLAIMER
from periop.features.predictors import format_prediction_time

_MAX_SPACIOUS_INPUT_COUNT = 40  # more inputs are printed smaller, in three columns


def format_title(manifest: Manifest) -> str:
    """Return the title of the pages for `manifest`."""
    return f"Risk of {manifest.outcome_terms.inline_label}"


def describe_model(manifest: Manifest) -> str:
    """Name the model of `manifest`, its prediction time and its site."""
    prediction_time = format_prediction_time(manifest.predictors.prediction_time)
    has_site = bool(manifest.cases or manifest.recalibrations)  # a published equation has none
    site = f", for {manifest.calibration_site.title}" * has_site
    return f"{manifest.label}, {prediction_time}{site}."


def format_current_time() -> str:
    """Return the date and time in the browser's time zone, or else in the server's."""
    minutes_behind_utc = st.context.timezone_offset
    zone = None if minutes_behind_utc is None else timezone(timedelta(minutes=-minutes_behind_utc))
    return f"{datetime.now(UTC).astimezone(zone):%Y-%m-%d %H:%M}"


def format_printout(
    assessment: CaseAssessment,
    card_markup: str,
    inputs: Sequence[tuple[str, str]],
    notes: Sequence[str],
) -> str:
    """Return the HTML of the printed page.

    Args:
        assessment: A case that is not refused.
        card_markup: The HTML of its result.
        inputs: The label and value of every input.
        notes: Cautions that precede those of the case and the model.
    """
    manifest, fingerprint = assessment.manifest, assessment.calculator.bundle.fingerprint
    items = "".join(
        f"<div><dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>" for label, value in inputs
    )
    density = "dense" * (len(inputs) > _MAX_SPACIOUS_INPUT_COUNT)
    heading = [describe_model(manifest), f"Calculated on {format_current_time()}."]
    cautions = [*notes, *list_case_warnings(assessment), *manifest.warnings.values()]
    footer = [
        RESEARCH_USE_DISCLAIMER,
        f"Bundle {fingerprint[:12]}, made by periop {manifest.periop_version}.",
    ]
    return (
        f'<div class="printout {density}"><h1>{escape(format_title(manifest))}</h1>'
        f'{format_paragraphs(heading)}<p class="identity">Patient:</p>{card_markup}'
        f"{format_paragraphs(describe_risk(assessment))}{format_paragraphs(cautions, 'caution')}"
        f"<h2>Inputs</h2><dl>{items}</dl>{format_paragraphs(footer, 'note')}</div>"
    )
