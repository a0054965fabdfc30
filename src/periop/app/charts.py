"""The app's charts, as Vega-Lite specifications. Their fields name their data tables' columns."""

from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from periop.bundle.manifest import PerformanceSummary
from periop.evaluation.results import COMMON_EVENT_RATE
from periop.reporting.style import ACCENT_COLOR, FILL_COLOR, MUTED_COLOR, WARNING_COLOR
from periop.schema.outcome_terms import OutcomeTerms

_MAX_POINT_COUNT = 2000
_ROW_HEIGHT_PIXELS = 24
_AXIS_WIDTH_PIXELS = 40  # the same in each chart over time, so that their time axes align
_DASHED_LINE = {"type": "line", "color": MUTED_COLOR, "strokeDash": [4, 4], "strokeWidth": 1}


class Chart(NamedTuple):
    """A chart with its accessible name."""

    name: str
    data: pd.DataFrame
    spec: dict[str, Any]


def render_chart(chart: Chart) -> None:
    """Render `chart` at the width of its container."""
    st.vega_lite_chart(chart.data, chart.spec, width="stretch", alt=chart.name)


def build_signal_chart(
    title: str, readings: pd.DataFrame, is_continuous: bool, minute: float, duration_minutes: float
) -> Chart:
    """Plot the `minute` and `value` of `readings` up to `minute`, on the axes of all of them."""
    values = readings["value"].astype(float).round(4)
    data = pd.DataFrame({"Minute": readings["minute"].astype(float).round(2), "Value": values})
    data = data[:: -(-len(data) // _MAX_POINT_COUNT)]
    domain = [values.min() if is_continuous else 0, values.max()]
    mark = {"type": "line", "point": len(data) < 20} if is_continuous else {"type": "circle"}
    spec = {
        "title": {"text": title, "fontSize": 13, "fontWeight": "normal", "offset": 4},
        "height": 130,
        "mark": mark | {"opacity": 1, "clip": False},
        "encoding": {
            "x": _encode_time(duration_minutes, has_title=False),
            "y": _encode_value("Value", domain, tickCount=3),
            "color": {"value": ACCENT_COLOR},
        },
    }
    return Chart(title, data[data["Minute"] <= minute + 0.005], spec)


def build_trajectory_chart(points: pd.DataFrame, minute: float, duration_minutes: float) -> Chart:
    """Plot `points` up to `minute`, on an axis that ends at `duration_minutes`.

    Their columns are "Minute", the plotted value under its display name and, optionally,
    "Alert threshold" and "Alert".
    """
    name = points.columns[1]
    domain = [0, points.filter([name, "Alert threshold"]).max().max()]
    y, alert_color = _encode_value(name, domain, format=".2~p", tickCount=4), WARNING_COLOR
    color = {"condition": {"test": "datum.Alert", "value": alert_color}, "value": ACCENT_COLOR}
    layers = [
        {"mark": {"type": "line", "color": ACCENT_COLOR}, "encoding": {"y": y}},
        {"mark": {"type": "circle", "opacity": 1}, "encoding": {"y": y, "color": color}},
    ]
    if "Alert threshold" in points:
        layers.append({"mark": _DASHED_LINE, "encoding": {"y": y | {"field": "Alert threshold"}}})
    spec = {"height": 260, "encoding": {"x": _encode_time(duration_minutes)}, "layer": layers}
    return Chart(f"{name}, by minute", points[points["Minute"] <= minute], spec)


def build_attribution_heatmap(cells: pd.DataFrame, duration_minutes: float) -> Chart:
    """Plot `cells` of "Signal", "Minute", "Until minute" and "Log odds", in their order."""
    labels = cells["Signal"].unique().tolist()
    limit = float(cells["Log odds"].abs().max()) or 1
    colors = [ACCENT_COLOR, "#eeeeee", WARNING_COLOR]
    spec = {
        "height": _ROW_HEIGHT_PIXELS * len(labels) + 130,
        "mark": "rect",
        "encoding": {
            "x": _encode_time(duration_minutes),
            "x2": {"field": "Until minute"},
            "y": _encode_labels("Signal", labels),
            "color": {
                "field": "Log odds",
                "type": "quantitative",
                "scale": {"domain": [-limit, 0, limit], "range": colors, "interpolate": "rgb"},
                "legend": {"orient": "bottom", "gradientLength": 170, "tickCount": 2},
            },
        },
    }
    return Chart("Heat map of attributions, by signal and minute", cells, spec)


def build_expert_weight_chart(weights: pd.DataFrame) -> Chart:
    """Plot one case's router `weights`, as in `Explanation.experts`."""
    labels = [f"Expert {number}" for number in weights["expert"]]
    x = {"field": "Weight", "type": "quantitative", "title": None, "scale": {"domain": [0, 1]}}
    text = {"field": "Weight", "type": "quantitative", "format": ".0%"}
    spec = {
        "height": 32 * len(labels) + 40,
        "encoding": {"x": x | {"axis": {"format": "%"}}, "y": _encode_labels("Expert", labels)},
        "layer": [
            {"mark": {"type": "bar", "color": ACCENT_COLOR}},
            {"mark": {"type": "text", "align": "left", "dx": 4}, "encoding": {"text": text}},
        ],
    }
    data = pd.DataFrame({"Expert": labels, "Weight": weights["weight"].to_numpy()})
    return Chart("The weight of each expert", data, spec)


def build_calibration_chart(performance: PerformanceSummary, outcome: OutcomeTerms) -> Chart:
    """Plot the calibration curve of `performance` with its confidence band.

    The axes are logarithmic unless the `outcome` is common.
    """
    band, observed = performance.band, f"Observed {outcome.event} rate"
    columns = {"Predicted risk": band.predicted, observed: band.observed}
    data = pd.DataFrame(columns | {"Lower limit": band.low, "Upper limit": band.high})
    is_common = performance.deaths / performance.cases >= COMMON_EVENT_RATE
    limits = [0 if is_common else band.predicted[0] / 2, min(2 * band.predicted[-1], 1)]
    x = {
        "field": "Predicted risk",
        "type": "quantitative",
        "scale": {"type": "linear" if is_common else "log", "domain": limits, "nice": False},
        "axis": {"format": "~p", "tickCount": 4},
    }
    y = x | {"title": observed}
    layers = [
        {
            "mark": {"type": "area", "color": FILL_COLOR, "opacity": 0.7, "clip": True},
            "encoding": {"y": y | {"field": "Lower limit"}, "y2": {"field": "Upper limit"}},
        },
        {"mark": _DASHED_LINE, "encoding": {"y": y}},
        {
            "mark": {"type": "line", "color": ACCENT_COLOR, "clip": True},
            "encoding": {"y": y | {"field": observed}},
        },
    ]
    return Chart("Calibration curve", data, {"height": 340, "encoding": {"x": x}, "layer": layers})


def _encode_time(duration_minutes: float, *, has_title: bool = True) -> dict[str, Any]:
    return {
        "field": "Minute",
        "type": "quantitative",
        "title": "Minutes from the start of surgery" if has_title else None,
        "scale": {"domain": [0, duration_minutes], "nice": False},
    }


def _encode_value(field: str, domain: list[float], **axis: Any) -> dict[str, Any]:
    return {
        "field": field,
        "type": "quantitative",
        "title": None,
        "scale": {"domain": [float(limit) for limit in domain], "nice": True},
        "axis": axis | {"minExtent": _AXIS_WIDTH_PIXELS},
    }


def _encode_labels(field: str, labels: list[str]) -> dict[str, Any]:
    axis = {
        "labelLimit": 170,
        "labelOverlap": False,
        "labelFlush": False,
        "labelBaseline": "middle",
    }
    return {"field": field, "type": "nominal", "title": None, "sort": labels, "axis": axis}
