"""The replay of one recorded operation, its attributions over time and its expert weights."""

from html import escape

import numpy as np
import pandas as pd
import streamlit as st

from periop.app import charts
from periop.app.assessment import CaseAssessment
from periop.app.markup import render_heading, render_note
from periop.app.result_view import describe_alert
from periop.app.risk_formatting import format_risk, round_threshold
from periop.deployment.input_fields import append_unit
from periop.features.extraction import Progress
from periop.inference.scoring import INTERIM_SCORE_COLUMN

_DEFAULT_SIGNALS = ("hr", "art_mbp", "nibp_mbp", "spo2")
_MAX_DEFAULT_SIGNAL_COUNT = 3
_MAX_HEATMAP_ROW_COUNT = 10
_FRAME_SECONDS = 0.5
_MAX_FRAME_COUNT = 60  # a longer replay advances by several points per frame
_RISK_COLUMN, _SCORE_COLUMN = "Risk", "Score if surgery had ended"


def render_operation(assessment: CaseAssessment, key: str) -> None:
    """Render the charts over time of `assessment`, whose widgets' keys start with `key`."""
    explanation = assessment.explanation
    if len(cells := build_heatmap_cells(assessment)) or len(explanation.experts):
        left, right = st.columns([3, 2], gap="large")
    if len(cells):
        with left:
            render_heading("Attribution by time")
            charts.render_chart(charts.build_attribution_heatmap(cells, _get_duration(assessment)))
            render_note(
                "Orange raises the prediction and blue lowers it. White means no reading. The "
                "table above adds each signal’s summaries."
            )
    if len(explanation.experts):
        with right:
            render_heading("PRIME-MoE’s experts")
            charts.render_chart(charts.build_expert_weight_chart(explanation.experts))
            render_note(
                "The router’s weights for this patient, in the first of the model’s networks."
            )
    render_heading("Replay the operation")
    is_playing = st.session_state.get(f"{key}-playing", False)
    st.fragment(_render_replay, run_every=_FRAME_SECONDS if is_playing else None)(assessment, key)


def build_heatmap_cells(assessment: CaseAssessment) -> pd.DataFrame:
    """Return the attributions of the most influential series, in the steps that recorded them."""
    predictors, cells = assessment.manifest.predictors, assessment.explanation.by_minute
    if (sequences := assessment.snapshot.features.sequences) is None or cells.empty:
        return pd.DataFrame()
    # A setting or a rate keeps its value until it is changed.
    is_held = [variable.kind in ("setting", "rate") for variable in predictors.all_series.values()]
    is_recorded = np.where(is_held, sequences.observed.cumsum(axis=0) > 0, sequences.observed)
    columns = pd.Index(list(predictors.all_series)).get_indexer(pd.Index(cells["variable"]))
    steps = cells.groupby("variable").cumcount().to_numpy()
    cells = cells[(columns >= 0) & is_recorded[steps, columns]]
    magnitudes = cells["attribution"].abs().groupby(cells["variable"]).sum()
    ranks = magnitudes.nlargest(_MAX_HEATMAP_ROW_COUNT).rank(ascending=False, method="first")
    cells = cells.assign(rank=cells["variable"].map(ranks)).dropna().sort_values(["rank", "minute"])
    end_minutes = cells["minute"] + predictors.step_minutes
    return pd.DataFrame(
        {
            "Signal": cells["label"],
            "Minute": cells["minute"].clip(lower=0),
            "Until minute": end_minutes.clip(upper=_get_duration(assessment)),
            "Log odds": cells["attribution"],
        }
    ).reset_index(drop=True)


def _get_duration(assessment: CaseAssessment) -> float:
    minutes = float(assessment.snapshot.cutoff_minutes[0])
    return max(minutes, assessment.manifest.predictors.step_minutes)


def _render_replay(assessment: CaseAssessment, key: str) -> None:
    points, duration_minutes = _build_chart_points(assessment), _get_duration(assessment)
    minutes = points["Minute"].tolist()
    left, right = st.columns(2, gap="large")
    with left:
        index = _render_replay_controls(minutes, key)
        st.html(f'<p class="replay">{escape(_describe_point(assessment, points, index))}</p>')
        charts.render_chart(charts.build_trajectory_chart(points, minutes[index], duration_minutes))
        note = "Each point uses only what was known by then."
        if _RISK_COLUMN not in points:
            note += " This model learnt from finished operations, so these scores are not risks."
        else:
            note += " The dashed line is the alert threshold, and orange points raise an alert."
        render_note(note)
    with right:
        _render_signals(assessment, minutes[index], key)


def _render_replay_controls(minutes: list[float], key: str) -> int:
    """Render the play button and the slider, and return the index of the selected minute."""
    state, last_index = st.session_state, len(minutes) - 1
    playing_key, slider_key = f"{key}-playing", f"{key}-minute-{last_index}-{minutes[-1]}"
    if not last_index:
        return 0
    was_playing = is_playing = state.get(playing_key, False)
    index = state.get(slider_key, last_index)
    row = st.container(horizontal=True, wrap=False, vertical_alignment="center", gap="medium")
    if row.button("Pause" if is_playing else "Play", key=f"{key}-play", width=80):
        is_playing = not is_playing
        index = 0 if is_playing and index == last_index else index
    elif is_playing:
        index = min(index + 1 + last_index // _MAX_FRAME_COUNT, last_index)
        is_playing = index < last_index
    state[playing_key] = is_playing
    if was_playing or is_playing or slider_key not in state:
        state[slider_key] = index
    selected_index = row.select_slider(
        "Minute of surgery",
        range(len(minutes)),
        format_func=lambda option: f"{minutes[option]:g}",
        key=slider_key,
    )
    if is_playing != was_playing:
        st.rerun()  # only a full run starts or stops the fragment's timer
    assert isinstance(selected_index, int)
    return selected_index


def _build_chart_points(assessment: CaseAssessment) -> pd.DataFrame:
    points, manifest = assessment.trajectory, assessment.manifest
    minutes = points["minute"].to_numpy()
    if not manifest.predicts_during_surgery:
        return pd.DataFrame({"Minute": minutes, _SCORE_COLUMN: points[INTERIM_SCORE_COLUMN]})
    is_finished = (minutes == minutes[-1]) & ~assessment.snapshot.is_in_progress[0]
    return pd.DataFrame(
        {
            "Minute": minutes,
            _RISK_COLUMN: points["risk"],
            "Alert threshold": manifest.alert_rule.compute_thresholds(
                Progress(minutes, is_finished)
            ),
            "Alert": points["alert"].fillna(False).astype(bool),
        }
    )


def _describe_point(assessment: CaseAssessment, points: pd.DataFrame, index: int) -> str:
    point, scores = points.iloc[index], assessment.trajectory.iloc[index]
    time = f"Minute {point['Minute']:g}"
    if _RISK_COLUMN not in points:
        is_last = index == len(points) - 1
        text = assessment.value_text if is_last else format_risk(point[_SCORE_COLUMN], ())
        return f"{time}: the score if surgery had ended then is {text}."
    if pd.isna(risk := scores["risk"]):
        return f"{time}: no risk is shown. {scores['reason']}."
    threshold = round_threshold(point["Alert threshold"], risk)
    text = format_risk(risk, [*assessment.manifest.threshold_settings.tier_boundaries, threshold])
    alert = describe_alert(point["Alert"], threshold, is_under_way=False)
    return f"{time}: the risk is {text}, {scores['tier']}. {alert}"


def _render_signals(assessment: CaseAssessment, minute: float, key: str) -> None:
    series = assessment.manifest.predictors.series
    readings = assessment.readings[assessment.readings["minute"] >= 0]
    recorded_names = set(readings["variable"])
    names = [name for name in series if name in recorded_names]
    default_names = [name for name in _DEFAULT_SIGNALS if name in names] or names
    for name in st.multiselect(
        "Recorded signals",
        names,
        default_names[:_MAX_DEFAULT_SIGNAL_COUNT],
        format_func=lambda name: series[name].label,
        key=f"{key}-signals-{hash(tuple(names))}",
    ):
        chart = charts.build_signal_chart(
            append_unit(series[name].label, series[name].unit),
            readings[readings["variable"] == name],
            series[name].kind == "measurement",
            minute,
            _get_duration(assessment),
        )
        charts.render_chart(chart)
