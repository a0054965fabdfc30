"""The page for a list of cases: its templates, and its risks in descending order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from periop.app import result_view, templates
from periop.app.assessment import CaseAssessment
from periop.app.markup import (
    format_table,
    format_table_row,
    render_error,
    render_note,
    render_paragraphs,
    render_table,
    render_warning,
)
from periop.app.operation_view import render_operation
from periop.app.printout import format_current_time
from periop.app.risk_formatting import format_cutoff, format_risk, round_threshold
from periop.app.uploads import (
    UPLOAD_EXTENSIONS,
    find_site_mapping,
    read_list_files,
    reword_message,
    spool_uploads,
    to_csv_bytes,
)
from periop.app.waterfall import render_waterfall
from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.inference.calculator import RiskCalculator
from periop.inference.case_batch import CaseBatch

ROWS_PER_PAGE = 100
_CACHE_KEY = "@list"


@dataclass(frozen=True)
class _ScoredList:
    """The result of one model for one set of uploads."""

    key: str  # identifies both
    case_batch: CaseBatch
    scores: pd.DataFrame  # in the order of the file, indexed from 0
    thresholds: np.ndarray  # of the alert, by case
    notes: list[str]
    assessments: dict[int, CaseAssessment] = field(default_factory=dict)  # the cases opened so far


def render_list_page(calculator: RiskCalculator, is_open: bool) -> None:
    """Render the upload field and, if the page `is_open`, the risks that `calculator` gives."""
    with st.container(key="list-controls"):
        uploads = st.file_uploader(
            "List of cases"
            + ", and their intraoperative records" * calculator.manifest.reads_series,
            UPLOAD_EXTENSIONS,
            accept_multiple_files=True,
            key="list",
        )
        if not is_open:
            return
        scored_list = None
        with st.container():
            try:
                scored_list = _score_uploads(calculator, uploads) if uploads else None
            except PeriopError as error:
                render_error(*reword_message(str(error), {}).splitlines())
        _render_templates(calculator)
    if scored_list:
        _render_scores(calculator, scored_list)


def _render_templates(calculator: RiskCalculator) -> None:
    note = "A row for each case, as in the template, whose one row is a made-up example."
    if mapping := find_site_mapping(calculator):
        note += f" Or give all the files that {mapping.title} exports, unchanged."
    render_note(note)
    downloads = {"Template": ("cases.csv", templates.build_case_template)}
    if calculator.manifest.reads_series:
        downloads["Template of records"] = "records.csv", templates.build_record_template
    downloads["Key"] = "key.csv", templates.build_template_key
    with st.container(horizontal=True, gap="xsmall"):
        for label, (filename, build_table) in downloads.items():
            _render_download(label, filename, lambda build=build_table: build(calculator))
    expander = st.expander("Key to the columns", key="list-key", on_change="rerun")
    if expander.open:
        with expander:
            rows = templates.build_template_key(calculator).to_numpy().tolist()
            render_table("An empty cell means unknown.", templates.KEY_COLUMNS, rows)


def _render_download(label: str, filename: str, build_table: Callable[..., pd.DataFrame]) -> None:
    st.download_button(
        label,
        lambda: to_csv_bytes(build_table()),
        filename,
        "text/csv",
        on_click="ignore",
        icon=":material/download:",
    )


def _score_uploads(calculator: RiskCalculator, uploads: Sequence[UploadedFile]) -> _ScoredList:
    """Score `uploads`, reusing the session's result if neither they nor the model changed."""
    key = "-".join([calculator.bundle.fingerprint, *(upload.file_id for upload in uploads)])
    if (cached := st.session_state.get(_CACHE_KEY)) and cached.key == key:
        return cached
    with st.spinner("Calculating the risks"), spool_uploads(uploads) as paths:
        case_batch, notes = read_list_files(calculator, paths)
        # If a whole column is misread, each row's reason explains it.
        snapshot = calculator.scorer.build_snapshot(replace(case_batch, column_errors=[]))
        scores = calculator.scorer.compute_scores(snapshot)
        thresholds = calculator.manifest.alert_rule.compute_thresholds(snapshot.features.progress)
        thresholds = np.broadcast_to(thresholds, len(scores))
        if duplicate_count := int((case_batch.is_duplicate & scores["case_id"].notna()).sum()):
            notes.append(f"Rows that repeat the id of an earlier row: {duplicate_count:,}.")
        st.session_state[_CACHE_KEY] = _ScoredList(key, case_batch, scores, thresholds, notes)
    return st.session_state[_CACHE_KEY]


def _render_scores(calculator: RiskCalculator, scored_list: _ScoredList) -> None:
    manifest, scores, key = calculator.manifest, scored_list.scores, scored_list.key
    ranked = scores.assign(threshold=scored_list.thresholds).sort_values(
        "risk", ascending=False, kind="stable", na_position="last"
    )
    alerts, unscored = ranked[ranked["alert"].fillna(False)], ranked[ranked["risk"].isna()]
    views = {"All": ranked, "Alerts": alerts, "Not scored": unscored}
    summary = (
        f"{scores['risk'].count():,} of {len(scores):,} rows have a risk. "
        f"Alerts: {len(alerts):,}. Not scored: {len(unscored):,}."
    )
    render_paragraphs([summary], "list-summary")
    render_warning(*scored_list.notes)
    with st.container(horizontal=True, horizontal_alignment="distribute", key="list-views"):
        view = st.segmented_control(
            "Rows to show",
            list(views),
            default="All",
            required=True,
            key=f"list-view-{key}",
            label_visibility="collapsed",
        )
        rows = views[view]
        page_count = -(-len(rows) // ROWS_PER_PAGE)
        page = st.pagination(page_count, key=f"list-page-{key}-{view}") if page_count > 1 else 1
        _render_download("Download the risks", "risks.csv", lambda: scores)
    case_container, start = st.container(key="list-case"), (page - 1) * ROWS_PER_PAGE
    page_rows = rows[start : start + ROWS_PER_PAGE]
    # One rounding for all the finished operations, so that the page can state their threshold.
    final_risks = page_rows["risk"][page_rows["minute"].isna()]
    threshold = round_threshold(manifest.alert_threshold.threshold, final_risks)
    shown_rows = f"Showing {start + 1:,} to {start + len(page_rows):,} of {len(rows):,}."
    table = format_table(
        f"Highest risk first. {shown_rows}" if len(rows) else "No rows.",
        ("Case", "No.", "Risk", "Tier", "Alert", "Notes"),
        [_format_score_row(row, manifest, threshold) for row in page_rows.itertuples()],
        "scores",
    )
    st.html(table)
    render_note(
        *[f"{shown_rows} The rest are on other pages."] * (page_count > 1),
        f"{result_view.describe_tiers(manifest)} An alert is raised from {format_cutoff(threshold)}"
        f"{', once surgery has ended' * manifest.predicts_during_surgery}. "
        f"Shown on {format_current_time()}.",
    )
    with case_container:
        _render_selected_case(calculator, scored_list, page_rows.dropna(subset="risk"))


def _format_score_row(row: Any, manifest: Manifest, final_threshold: float) -> str:
    identity = [row.case_id if pd.notna(row.case_id) else "(no id)", f"{row.Index + 1}"]
    if pd.isna(row.risk):
        return format_table_row([*identity, "Not scored", "", "", f"{row.reason}."], "unscored")
    notes, threshold = [row.warnings] * pd.notna(row.warnings), final_threshold
    if pd.notna(row.minute):
        threshold = round_threshold(row.threshold, row.risk)
        time = f"At minute {row.minute:g}, with surgery under way."
        notes.insert(0, f"{time} The threshold is {format_cutoff(threshold)}.")
    risk = format_risk(row.risk, [*manifest.threshold_settings.tier_boundaries, threshold])
    cells = [*identity, risk, row.tier.capitalize(), "Alert" if row.alert else "No"]
    return format_table_row([*cells, " ".join(notes)], "alerted" if row.alert else "")


def _render_selected_case(
    calculator: RiskCalculator, scored_list: _ScoredList, rows: pd.DataFrame
) -> None:
    """Render the details of the one of `rows` that the user selects."""
    if rows.empty:
        return
    index = st.selectbox(
        f"Explain{' and replay' * calculator.manifest.reads_series} a case of this page",
        rows.index.tolist(),
        index=None,
        format_func=lambda index: f"{scored_list.scores['case_id'][index]} (no. {index + 1})",
        key=f"list-case-{scored_list.key}",
        placeholder="Select",
        width=400,
    )
    if index is None:
        return
    if index not in scored_list.assessments:
        case_batch = scored_list.case_batch.select_case(index)
        scored_list.assessments[index] = CaseAssessment(calculator, case_batch)
    assessment = scored_list.assessments[index]
    left, right = st.columns(2, gap="large")
    with left:
        st.html(result_view.format_result_card(assessment, assessment.scores["case_id"]))
        render_note(*result_view.describe_risk(assessment))
        render_warning(*result_view.list_case_warnings(assessment))
    with right:
        render_waterfall(assessment, {})
    if calculator.manifest.reads_series:
        render_operation(assessment, "list")
