"""The frame of the app: the choice of model, its warnings and the three pages."""

from html import escape
from pathlib import Path

import streamlit as st

from periop.app.about_page import render_about_page
from periop.app.list_page import render_list_page
from periop.app.markup import format_paragraphs, protect_label
from periop.app.model_selection import load_calculators
from periop.app.patient_page import render_patient_page
from periop.app.printout import describe_model, format_title
from periop.bundle.model_card import RESEARCH_USE_DISCLAIMER
from periop.deployment.input_fields import list_input_fields
from periop.inference.calculator import RiskCalculator

PAGE_LABELS = ("One patient", "List", "About the model")
_STYLESHEET_PATH = Path(__file__).with_name("page.css")
_SCRIPT = Path(__file__).with_name("page.js").read_text("utf-8")


def render_app(path: Path) -> None:
    """Render the whole app for the bundle or the run's results at `path`."""
    st.set_page_config("periop", layout="wide")
    st.html(_STYLESHEET_PATH)
    calculators = load_calculators(path)
    names = list(calculators)
    with st.container(
        horizontal=True,
        horizontal_alignment="distribute",
        vertical_alignment="center",
        gap="xsmall",
    ):
        title = escape(format_title(calculators[names[0]].manifest))
        st.html(f'<h1 class="title">{title}</h1>', width="content")
        name = None
        if len(names) > 1:
            name = st.pills(
                "Model",
                names,
                default=names[0],
                required=True,
                format_func=lambda name: _format_model_choice(calculators[name]),
                key="model",
                label_visibility="collapsed",
                wrap=True,
            )
    calculator = calculators[name or names[0]]
    manifest = calculator.manifest
    st.html(
        format_paragraphs([f"{describe_model(manifest)} {RESEARCH_USE_DISCLAIMER}"], "note")
        + format_paragraphs(manifest.warnings.values(), "caution model-warnings")
    )
    # A closed page still renders its fields, since Streamlit discards an unrendered upload.
    patient_tab, list_tab, about_tab = st.tabs(PAGE_LABELS, key="page", on_change="rerun")
    with patient_tab:
        render_patient_page(calculator, list(calculators.values()), bool(patient_tab.open))
    with list_tab:
        render_list_page(calculator, bool(list_tab.open))
    if about_tab.open:
        with about_tab:
            render_about_page(calculator)
    st.html(f"<script>{_SCRIPT}</script>", unsafe_allow_javascript=True)


def _format_model_choice(calculator: RiskCalculator) -> str:
    count = len(list_input_fields(calculator))
    inputs = f"{count} input{'s' * (count != 1)}" + ", record" * calculator.manifest.reads_series
    return protect_label(f"{calculator.manifest.label} ({inputs})")
