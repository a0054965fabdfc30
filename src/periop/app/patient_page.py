"""The page for one patient: the form, and its result."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from periop.app import result_view
from periop.app.assessment import CaseAssessment
from periop.app.form import FieldEntry, FormState, render_case_form
from periop.app.markup import protect_label, render_error, render_note, render_warning
from periop.app.operation_view import render_operation
from periop.app.printout import format_printout
from periop.app.templates import build_record_template
from periop.app.uploads import (
    UPLOAD_EXTENSIONS,
    describe_findings,
    find_site_mapping,
    reword_message,
    spool_uploads,
    to_csv_bytes,
)
from periop.app.waterfall import render_waterfall
from periop.bundle.model_card import format_training_exclusions
from periop.core.errors import PeriopError
from periop.deployment.example_case import build_example_case
from periop.deployment.input_fields import list_input_fields
from periop.inference.calculator import RiskCalculator
from periop.inference.ingestion_plans import EVENTS_TABLE
from periop.inference.refusals import RECORD_INPUT, UNIT_MISMATCH_SUFFIX, Refusal, format_list

_EXAMPLE_NOTE = "This is an example: every value that you have not changed is made up."
# The validator asks for the unit in the cell, whereas the form has a list of units and a check box.
_UNIT_REMEDY_PATTERN = re.compile(r"(Write it with its unit|Check it, and if it is right).*")
_STATE_KEY, _CACHE_KEY = "@form", "@assessments"
_PRINT_BUTTON = '<button type="button" class="print-button">Print</button>'


class _RecordEntry(NamedTuple):
    """The intraoperative record in use. Its messages go in `container`."""

    upload: UploadedFile | None
    example: pd.DataFrame | None
    container: DeltaGenerator


def render_patient_page(
    calculator: RiskCalculator, all_calculators: list[RiskCalculator], is_open: bool
) -> None:
    """Render the form of `calculator` and, if the page `is_open`, its result.

    The example takes each value from the largest of `all_calculators` that has its field, so that
    it is one patient in every model.
    """
    manifest, state = calculator.manifest, st.session_state.get(_STATE_KEY, FormState())
    defaults: dict[str, float | str] = {}
    if state.is_example:
        for other in sorted(all_calculators, key=lambda other: len(other.manifest.inputs)):
            defaults |= build_example_case(other).values
    left, right = st.container(key="calculator").columns([6, 5], gap="large")
    with left:
        _render_form_buttons(state)
        entries = render_case_form(list_input_fields(calculator), state, defaults)
        record = _render_record_field(calculator, state)
        has_range = any(entry.field.training_range for entry in entries)
        render_note(
            "* Required." + " A grey range is that of the training cases." * has_range,
            *format_training_exclusions(manifest),
        )
    if not is_open:
        return
    with right:
        assessment, findings = _render_result(calculator, entries, record, state)
        if assessment is None:
            return
        render_note(*result_view.describe_risk(assessment))
        render_warning(*result_view.list_case_warnings(assessment), *findings)
        render_waterfall(assessment, _format_entered_values(entries))
    if manifest.reads_series:
        render_operation(assessment, "patient")


def _render_form_buttons(state: FormState) -> None:
    empty_state = FormState(state.form_id + 1, state.units_id)
    example_state = FormState(state.form_id + 1, state.units_id + 1, is_example=True)
    row = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    for label, new_state in (("Load an example", example_state), ("Clear", empty_state)):
        row.button(label, on_click=st.session_state.update, args=({_STATE_KEY: new_state},))
    row.html(_PRINT_BUTTON, width="content")
    with st.container():  # a fixed position, so that the form's elements keep theirs
        render_note(*[_EXAMPLE_NOTE] * state.is_example)


def _render_record_field(calculator: RiskCalculator, state: FormState) -> _RecordEntry:
    container, manifest = st.container(key="field-record", gap="xsmall"), calculator.manifest
    if not manifest.reads_series:
        return _RecordEntry(None, None, container)
    with container:
        upload = st.file_uploader(
            "Intraoperative record *", UPLOAD_EXTENSIONS, key=f"record-{state.form_id}"
        )
        example = build_example_case(calculator).record if state.is_example and not upload else None
        message_container = st.container(gap="xsmall")
        render_note(
            *["The example’s made-up record is in use."] * (example is not None),
            "A row for each reading, with minute (from the start of surgery), variable and value; "
            "or a column for each variable beside minute. List has the key to the names. Leave "
            "the duration empty while surgery is under way.",
        )
        st.download_button(
            "Download an example record",
            lambda: to_csv_bytes(build_record_template(calculator)),
            "records.csv",
            "text/csv",
            on_click="ignore",
            type="tertiary",
            icon=":material/download:",
        )
    return _RecordEntry(upload, example, message_container)


def _render_result(
    calculator: RiskCalculator, entries: list[FieldEntry], record: _RecordEntry, state: FormState
) -> tuple[CaseAssessment | None, list[str]]:
    """Render the card, and each error at its field. Return any accepted case, and its findings."""
    card = st.container(key="result-card")
    if all(entry.value is None for entry in entries):
        needed = [entry.field.variable.label for entry in entries if entry.field.is_required]
        prompt = (
            f"Enter: {format_list(needed)}. Or load an example." if needed else "Enter a value."
        )
        card.html(result_view.format_refusal_card([prompt]))
        return None, []
    try:
        assessment, findings = _assess_entries(calculator, entries, record, frozenset())
    except PeriopError as error:
        with record.container:
            render_error(*str(error).splitlines())
        card.html(result_view.format_refusal_card(["Correct: Intraoperative record."]))
        return None, []
    if confirmed_names := _render_unit_confirmations(assessment, entries, record, state):
        assessment, findings = _assess_entries(calculator, entries, record, confirmed_names)
    if assessment.is_refused:
        card.html(result_view.format_refusal_card(_render_refusals(assessment, entries, record)))
        return None, []
    card_markup = result_view.format_result_card(assessment, "Example" * state.is_example)
    inputs = [(entry.field.variable.label, entry.format_value()) for entry in entries]
    if calculator.manifest.reads_series:
        name = record.upload.name if record.upload else "Example" * state.is_example or "None"
        inputs.append(("Intraoperative record", f"{name}, {len(assessment.readings):,} readings"))
    notes = [*[_EXAMPLE_NOTE] * state.is_example, *findings]
    # One element, so that the printed page never differs from the card.
    card.html(card_markup + format_printout(assessment, card_markup, inputs, notes))
    return assessment, findings


def _assess_entries(
    calculator: RiskCalculator,
    entries: list[FieldEntry],
    record: _RecordEntry,
    confirmed_names: frozenset[str],
) -> tuple[CaseAssessment, list[str]]:
    """Validate and score `entries` with `record`, reusing the session's result if none changed."""
    cells = {entry.header: entry.parse_cell() for entry in entries if entry.value is not None}
    record_id = record.upload.file_id if record.upload else record.example is not None
    inputs = (calculator.bundle.fingerprint, cells, record_id)
    if st.session_state.get(_CACHE_KEY, (None,))[0] != inputs:
        st.session_state[_CACHE_KEY] = inputs, {}
    results = st.session_state[_CACHE_KEY][1]
    if confirmed_names not in results:
        with spool_uploads([record.upload] if record.upload else []) as paths:
            tables = dict(zip([EVENTS_TABLE], paths, strict=False))
            try:
                events = tables.get(EVENTS_TABLE, record.example)
                case_batch, _ = calculator.read_cases(pd.DataFrame([cells]), events)
            except PeriopError as error:
                message = reword_message(str(error), tables)
                if mapping := find_site_mapping(calculator):
                    message += f"\nFor files as {mapping.title} exports them, use List."
                raise PeriopError(message) from None
        results[confirmed_names] = (
            CaseAssessment(calculator, replace(case_batch, confirmed_units=confirmed_names)),
            describe_findings(calculator, case_batch, tables),
        )
    return results[confirmed_names]


def _find_entries(refusal: Refusal, entries: list[FieldEntry]) -> list[FieldEntry]:
    """Return the entries of the inputs of `refusal`, or of those from which they are derived."""
    return [
        entry
        for name in refusal.input_names
        for entry in entries
        if name in (entry.field.name, *entry.field.derived_names)
    ]


def _render_unit_confirmations(
    assessment: CaseAssessment, entries: list[FieldEntry], record: _RecordEntry, state: FormState
) -> frozenset[str]:
    """Render a check box for each value in a doubtful unit, and return the confirmed inputs."""
    confirmed_names = set()
    for refusal in assessment.refusals:
        if not refusal.summary.endswith(UNIT_MISMATCH_SUFFIX):
            continue
        (name,) = refusal.input_names
        variable = assessment.manifest.predictors.variables[name]
        entry = next(iter(_find_entries(refusal, entries)), None)
        subject = f"{variable.label} in {variable.unit}" if variable.unit else variable.label
        if entry and entry.field.name == name:
            subject = entry.format_value()
        # The key includes the message, so that the box is reset when the value changes.
        key = f"@confirm-{state.form_id}-{refusal.message}"
        if (entry or record).container.checkbox(protect_label(f"{subject} is right"), key=key):
            confirmed_names.add(name)
    return frozenset(confirmed_names)


def _render_refusals(
    assessment: CaseAssessment, entries: list[FieldEntry], record: _RecordEntry
) -> list[str]:
    """Render each refusal at its field, and return the lines of the card that point to them."""
    labels_by_action: dict[str, list[str]] = {"Correct": [], "Enter": []}
    other_messages, record_names = [], {RECORD_INPUT, *assessment.manifest.predictors.series}
    has_record = record.upload is not None or record.example is not None
    for refusal in dict.fromkeys(assessment.refusals):
        message, matches = f"{refusal.message}.", _find_entries(refusal, entries)
        blank_entries = [entry for entry in matches if entry.value is None]
        if blank_entries and all(entry.field.is_required for entry in blank_entries):
            labels_by_action["Enter"] += [entry.field.variable.label for entry in blank_entries]
        elif matches and len(refusal.input_names) == 1:
            entry = (blank_entries or matches)[0]
            labels_by_action["Correct"].append(entry.field.variable.label)
            message = _UNIT_REMEDY_PATTERN.sub("Check the value and its unit.", message)
            with entry.container:
                render_error(*entry.describe_conversion(), message)
        elif not matches and record_names.issuperset(refusal.input_names or [""]):
            labels_by_action["Correct" if has_record else "Enter"].append("Intraoperative record")
            with record.container:
                render_error(*[f"{record.upload.name}: {message}"] if record.upload else [])
                render_error(*[message] * (record.example is not None))
        else:
            other_messages.append(message)
    return [
        f"{action}: {format_list(dict.fromkeys(labels))}."
        for action, labels in labels_by_action.items()
        if labels
    ] + other_messages


def _format_entered_values(entries: list[FieldEntry]) -> Mapping[str, str]:
    """Return the typed values in the user's own units. A choice is shown by its short label."""
    return {
        entry.field.name: entry.format_value()
        for entry in entries
        if entry.value is not None and not entry.field.choices
    }
