"""The waterfall of one case's attributions, as an HTML table that screen readers can read."""

from collections.abc import Mapping
from html import escape
from typing import NamedTuple

import numpy as np
import streamlit as st
from scipy.special import expit

from periop.app.assessment import CaseAssessment
from periop.app.markup import format_table, render_heading, render_note
from periop.bundle.model_card import ATTRIBUTION_DISCLAIMER
from periop.deployment.input_fields import list_input_fields
from periop.inference.refusals import FLAG_LABELS
from periop.reporting.formatting import capitalize_first_letter, format_percent

_MAX_ROW_COUNT = 10
_AXIS_MARGIN_LOG_ODDS = 0.05


class WaterfallStep(NamedTuple):
    """One row of the waterfall: an input, or a group of inputs."""

    label: str
    value: str
    log_odds: float
    is_group: bool = False


def render_waterfall(assessment: CaseAssessment, entered_values: Mapping[str, str]) -> None:
    """Render the attributions in `assessment`, quoting any `entered_values` by input name."""
    explanation = assessment.explanation
    render_heading("What the model leans on")
    st.html(
        _format_waterfall(
            float(explanation.attributions["attribution"].iloc[0]),
            list_waterfall_steps(assessment, entered_values),
            assessment.value_text,
        )
    )
    render_note(
        f"Each row multiplies the odds, from the model’s baseline to this result (method: "
        f"{explanation.method}). {ATTRIBUTION_DISCLAIMER}"
    )


def list_waterfall_steps(
    assessment: CaseAssessment, entered_values: Mapping[str, str]
) -> list[WaterfallStep]:
    """List the largest attributions of known inputs, then the sums of the rest and the unknown.

    The steps add up to the difference between the log odds in `assessment` and the baseline.
    """
    inputs = assessment.explanation.attributions.iloc[1:]
    is_model_input = inputs["variable"].isin(list(assessment.manifest.inputs))
    inputs = inputs[is_model_input | (inputs["attribution"] != 0)]
    inputs = inputs.iloc[np.argsort(-inputs["attribution"].abs().to_numpy(), kind="stable")]
    values = _format_static_values(assessment)
    unknown_names = {name for name, text in values.items() if text is None}
    is_unknown = inputs["variable"].isin(unknown_names | assessment.unrecorded_series)
    known, unknown = inputs[~is_unknown], inputs[is_unknown]
    steps = [
        WaterfallStep(label, entered_values.get(name) or values.get(name) or "in theatre", log_odds)
        for name, label, log_odds in known[["variable", "label", "attribution"]].to_numpy()
    ]
    groups = {"other": known[_MAX_ROW_COUNT:], "blank or unrecorded": unknown}
    return steps[:_MAX_ROW_COUNT] + [
        WaterfallStep(
            f"{len(rows)} {kind} input{'s' * (len(rows) > 1)}", "", rows["attribution"].sum(), True
        )
        for kind, rows in groups.items()
        if len(rows)
    ]


def _format_waterfall(baseline: float, steps: list[WaterfallStep], result_text: str) -> str:
    points = baseline + np.cumsum([0, *(step.log_odds for step in steps)])
    low, high = points.min() - _AXIS_MARGIN_LOG_ODDS, points.max() + _AXIS_MARGIN_LOG_ODDS
    positions = 100 * (points - low) / (high - low)

    def format_row(label: str, value: str, css_class: str, ends: np.ndarray, effect: str) -> str:
        style = f"margin-left: {ends.min():.1f}%; width: {np.ptp(ends):.1f}%"
        return (
            f'<tr class="{css_class}"><th scope="row">{escape(label)}{":" * bool(value)} '
            f'<span class="value">{escape(value)}</span></th>'
            f'<td><div class="bar" style="{style}"></div></td><td>{escape(effect)}</td></tr>'
        )

    rows = [format_row("Baseline", format_percent(expit(baseline)), "total", positions[:1], "")]
    for index, step in enumerate(steps):
        css_class = "group" if step.is_group else "raises" if step.log_odds > 0 else "lowers"
        effect = f"× {np.exp(step.log_odds):.2f}"
        rows.append(format_row(*step[:2], css_class, positions[index : index + 2], effect))
    rows.append(format_row("Result", result_text, "total", positions[-1:], ""))
    header = ("Input", "Lowers or raises", "Odds")
    return format_table("The effect of each input on the result", header, rows, "waterfall")


def _format_static_values(assessment: CaseAssessment) -> dict[str, str | None]:
    """Return the value of each static input as the model read it, or None if it is unknown."""
    predictors, features = assessment.manifest.predictors, assessment.snapshot.features
    choices_by_name = {item.name: item.choices for item in list_input_fields(assessment.calculator)}
    texts: dict[str, str | None] = {}
    for (name, variable), value in zip(
        predictors.numeric_variables.items(), features.numeric_values[0], strict=True
    ):
        text = f"{variable.format_value(float(f'{value:.4g}'))} {variable.unit}".strip()
        text = FLAG_LABELS[bool(value)] if variable.kind == "flag" else text
        text = choices_by_name.get(name, {}).get(float(value), text).partition(": ")[0]
        texts[name] = None if np.isnan(value) else capitalize_first_letter(text)
    for name, variable in (predictors.categorical_variables | predictors.text_variables).items():
        level = features.string_columns[name][0]
        texts[name] = level and capitalize_first_letter(variable.format_value(level))
    return texts
