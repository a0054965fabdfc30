"""The forest plot of a meta-analysis: estimates, their pooled diamond and a prediction interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from periop.reporting import style

# The horizontal position of each text column's anchor, and of the plot, as fractions of the width.
_LABEL_X, _COUNT_X, _ESTIMATE_X, _WEIGHT_X = 0.0, 0.39, 0.915, 1.0
_PLOT_LEFT, _PLOT_WIDTH = 0.415, 0.3
_MAX_LABEL_LENGTH = 29
_MAX_MARKER_POINTS, _MIN_MARKER_POINTS = 8.5, 2.5
_POOLED_GAP_ROWS = 0.5


@dataclass(frozen=True)
class ForestEntry:
    """One line of the plot. `cells` are its label, counts, estimate and weight, as text."""

    kind: Literal["group", "pooled", "prediction"]
    cells: tuple[str, str, str, str]
    value: float | None = None
    low: float | None = None
    high: float | None = None
    weight: float | None = None  # None for an estimate that is not pooled


@dataclass(frozen=True)
class ForestAxis:
    """A metric's axis. It extends beyond `bounds` for an estimate, but not for an interval."""

    label: str
    bounds: tuple[float, float]
    reference: float | None = None
    is_logarithmic: bool = False


def compute_forest_height_inches(entries: Sequence[ForestEntry]) -> float:
    """Return the height of the plot of `entries`."""
    return style.compute_chart_height(len(entries) + 1)


def draw_meta_analysis(
    header: Sequence[str], entries: Sequence[ForestEntry], axis: ForestAxis, figure: Figure
) -> None:
    """Draw `entries` along `axis` in `figure`, under the four cells of `header`."""
    positions = [index + _POOLED_GAP_ROWS * (e.kind != "group") for index, e in enumerate(entries)]
    y_limits = (positions[-1] + 0.8, -1.7)
    table = figure.subplots()
    table.set(xlim=(0, 1), ylim=y_limits, xticks=[], yticks=[], frame_on=False)
    table.axhline(-0.65, color=style.MUTED_COLOR, linewidth=0.6)
    axes = table.inset_axes((_PLOT_LEFT, 0, _PLOT_WIDTH, 1), facecolor="none")
    axes.spines["left"].set_visible(False)
    axes.set(ylim=y_limits, yticks=[], xlabel=axis.label)
    _set_x_axis(axes, entries, axis)
    _write_cells(table, -1.2, header, is_bold=True)
    max_weight = max((e.weight or 0 for e in entries if e.kind == "group"), default=0) or 1
    for y, entry in zip(positions, entries, strict=True):
        _write_cells(table, y, entry.cells, is_bold=entry.kind == "pooled")
        if entry.kind == "group":
            _draw_group(axes, y, entry, max_weight)
        elif entry.kind == "prediction":
            _draw_interval(axes, y, entry, color=style.WARNING_COLOR, linewidth=3)
        elif entry.value is not None:
            x = [entry.low, entry.value, entry.high, entry.value]
            axes.fill(x, np.add(y, [0, -0.38, 0, 0.38]), color=style.TEXT_COLOR, linewidth=0)
            _draw_interval(axes, y, entry, color=style.TEXT_COLOR, linewidth=0)
            axes.vlines(entry.value, -0.65, y, style.MUTED_COLOR, "dotted", linewidth=0.8)
    if axis.reference is not None:
        axes.vlines(axis.reference, -0.65, y_limits[0], **style.REFERENCE_LINE_STYLE)


def _set_x_axis(axes: Axes, entries: Sequence[ForestEntry], axis: ForestAxis) -> None:
    values = [x for x in (axis.reference, *(e.value for e in entries)) if x is not None]
    limits = [x for e in entries for x in (e.low, e.high) if x is not None]
    points = np.array([*values, *np.clip(limits, *axis.bounds)] or axis.bounds)
    if axis.is_logarithmic:
        points = np.log(points)
    margin = 0.05 * np.ptp(points) or 0.05
    low, high = points.min() - margin, points.max() + margin
    if axis.is_logarithmic:
        axes.set(xscale="log", xlim=np.exp([low, high]))
        style.set_log_ticks(axes.xaxis, *axes.get_xlim())
    else:
        axes.set_xlim(low, high)
        style.set_sparse_ticks(axes.xaxis, 5)


def _write_cells(table: Axes, y: float, cells: Sequence[str], *, is_bold: bool) -> None:
    label, *numbers = cells
    options = {"va": "center", "weight": "bold" if is_bold else "normal", "fontsize": 7.5}
    texts = [table.text(_LABEL_X, y, style.truncate_label(label, _MAX_LABEL_LENGTH), options)]
    for x, cell in zip((_COUNT_X, _ESTIMATE_X, _WEIGHT_X), numbers, strict=True):
        texts.append(table.text(x, y, cell, options, ha="right"))
    for text in texts:
        text.set_in_layout(False)


def _draw_group(axes: Axes, y: float, entry: ForestEntry, max_weight: float) -> None:
    """Draw a square whose area is proportional to the weight, or an open one if it has none."""
    if entry.value is None:
        return
    _draw_interval(axes, y, entry, color=style.ACCENT_COLOR, linewidth=1)
    size = max(_MIN_MARKER_POINTS, _MAX_MARKER_POINTS * np.sqrt((entry.weight or 0) / max_weight))
    axes.plot(
        entry.value,
        y,
        "s",
        color=style.ACCENT_COLOR,
        markersize=size if entry.weight else 4,
        markerfacecolor=style.ACCENT_COLOR if entry.weight else "white",
        markeredgewidth=0 if entry.weight else 0.8,
    )


def _draw_interval(axes: Axes, y: float, entry: ForestEntry, color: str, linewidth: float) -> None:
    if entry.low is None or entry.high is None:
        return
    left, right = axes.get_xlim()
    x = [max(entry.low, left), min(entry.high, right)]
    axes.plot(x, [y, y], color=color, linewidth=linewidth, solid_capstyle="butt")
    for is_clipped, edge, marker in (
        (entry.low < left, left, "<"),
        (entry.high > right, right, ">"),
    ):
        if is_clipped:
            axes.plot(edge, y, marker, color=color, markersize=4 + linewidth, clip_on=False)
