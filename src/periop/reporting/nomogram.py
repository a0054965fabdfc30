"""The nomogram of the compact model, on the scale of its points table without rounding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import expit, logit

from periop.evaluation.compact_summary import CompactSummary
from periop.models.equation.notation import format_input_heading, format_input_value
from periop.models.equation.points import (
    OTHER_LEVEL,
    format_grade_range,
    get_missing_effect,
    list_input_values,
)
from periop.models.equation.terms import Equation
from periop.reporting import style
from periop.schema.variables import Variable

_RISK_TICKS = (
    0.01,
    0.1,
    0.5,
    0.05,
    0.001,
    0.2,
    0.9,
    0.02,
    0.005,
    0.0001,
    0.002,
    0.3,
    0.7,
    0.8,
    0.95,
    0.4,
    0.6,
)
_FONT_SIZE = 7
_CHARACTER_WIDTH = 0.0125  # as a fraction of an axis
_LINE_INCHES = 0.125
_MAX_LABEL_LENGTH = 36
_MAX_AXIS_LINE_COUNT = 2

Tick = tuple[float, str]  # a position from 0 to 1, and its label


@dataclass(frozen=True)
class NomogramRow:
    """An axis with its `title`, and its tick labels in lines that do not overlap."""

    title: str
    lines: list[list[Tick]]
    kind: Literal["scale", "input", "list"]  # a list is an input with a line for each value


def build_nomogram_rows(
    summary: CompactSummary, variables: dict[str, Variable], risk_title: str
) -> list[NomogramRow]:
    """Lay out the nomogram of `summary`, whose inputs are in `variables`, down to `risk_title`."""
    equation, zero_log_odds, axes_by_title = summary.equation, summary.equation.intercept, []
    point_size = summary.points.point_size
    for name in equation.input_names:
        variable = variables[name]
        runs = _list_effect_runs(equation, name, variable)
        if summary.is_rare(name, is_missing=False):
            runs[-1][0].pop()  # the last tick of a category is that of any other level
        if not summary.is_rare(name, is_missing=True):
            runs[-1][0].append((get_missing_effect(equation, name), "missing"))
        min_effect = min(effect for required, _ in runs for effect, _ in required)
        zero_log_odds += min_effect
        title = format_input_heading(variable)
        axes_by_title += [(title, min_effect, *run) for run in runs]
    max_points = max(
        (effect - min_effect) / point_size
        for _, min_effect, required, _ in axes_by_title
        for effect, _ in required
    )
    point_ticks = MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, max(max_points, 1))
    rows = [_build_scale_row("Points", point_ticks)]
    for title, min_effect, *tick_lists in axes_by_title:
        required, optional = (
            [
                ((effect - min_effect) / point_size / point_ticks[-1], label)
                for effect, label in ticks
            ]
            for ticks in tick_lists
        )
        lines = _arrange_labels(required, optional)
        if len(lines) > _MAX_AXIS_LINE_COUNT:  # stacked labels would not show which tick is whose
            rows.append(NomogramRow(title, [[tick] for tick in sorted(required)], "list"))
        else:
            rows.append(NomogramRow(title, lines, "input"))
    # The total ends where the points table does, at the highest risk that training supports.
    max_risk = summary.points.look_up_risk(np.array(summary.total_range[1]))
    max_total = max((logit(max_risk) - zero_log_odds) / point_size, 1)
    total_ticks = MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, max_total)
    risk_ticks = [
        ((logit(risk) - zero_log_odds) / point_size / total_ticks[-1], f"{100 * risk:g}%")
        for risk in _RISK_TICKS
        if expit(zero_log_odds) <= risk <= max_risk
    ] or [(0, f"{100 * expit(zero_log_odds):.2g}%")]
    return [
        *rows,
        _build_scale_row("Total points", total_ticks),
        NomogramRow(risk_title, _arrange_labels([], risk_ticks), "scale"),
    ]


def compute_nomogram_height(rows: list[NomogramRow]) -> float:
    """Return the height in inches of the figure of `rows`."""
    return _LINE_INCHES * sum(map(_count_lines, rows)) + 0.2


def draw_nomogram(rows: list[NomogramRow], figure: Figure) -> None:
    """Draw `rows` into the empty `figure`."""
    axes, top, positions = figure.subplots(), 0.0, []
    for row in rows:
        positions.append(top + 0.5 + (len(row.lines) + 1) // 2)
        if row.kind == "list":
            _draw_list(axes, row, top + 1)
        else:
            _draw_axis(axes, row, positions[-1])
        top += _count_lines(row)
    axes.set_yticks(positions, [style.truncate_label(row.title, 26, 2) for row in rows])
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if row.kind == "scale" else "normal")
    axes.set(xlim=(-0.08, 1.05), ylim=(top, 0), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _count_lines(row: NomogramRow) -> float:
    return max(len(row.lines), 2) + 1.2


def _draw_list(axes: Axes, row: NomogramRow, top: float) -> None:
    """Draw each value of `row` on its own line from `top` down, as a marker with its label."""
    ticks = [line[0] for line in row.lines]
    positions, heights = [x for x, _ in ticks], top + np.arange(len(ticks))
    axes.hlines(heights, 0, positions, color=style.FILL_COLOR, linewidth=0.7)
    axes.plot(positions, heights, "o", color=style.ACCENT_COLOR, markersize=2.5)
    for (x, label), y in zip(ticks, heights, strict=True):
        alignment, offset = ("right", -0.01) if x > 0.55 else ("left", 0.01)
        text = style.truncate_label(label, _MAX_LABEL_LENGTH)
        axes.text(x + offset, y, text, size=_FONT_SIZE, ha=alignment, va="center")


def _draw_axis(axes: Axes, row: NomogramRow, y: float) -> None:
    """Draw `row` at the height `y`, with its first line of labels above and any second below."""
    color = style.TEXT_COLOR if row.kind == "scale" else style.ACCENT_COLOR
    positions, ends = [], []
    for index, line in enumerate(row.lines):
        offset = 0.3 if index else -0.3
        for x, label in line:
            positions.append(x)
            ends.append(y + offset)
            axes.text(
                x,
                y + offset + 0.1 * (offset > 0),
                label,
                size=_FONT_SIZE,
                ha=_select_alignment(x, label),
                va="top" if offset > 0 else "bottom",
                color=style.MUTED_COLOR if label == "missing" else style.TEXT_COLOR,
            )
    axes.vlines(positions, y, ends, color=color, linewidth=0.7)
    axes.hlines(y, min(positions), max(positions), color=color, linewidth=1)


def _select_alignment(x: float, label: str) -> str:
    half_width = _CHARACTER_WIDTH * len(label) / 2
    return "left" if x - half_width < -0.08 else "right" if x + half_width > 1.05 else "center"


def _build_scale_row(title: str, values: Sequence[float]) -> NomogramRow:
    return NomogramRow(title, [[(value / values[-1], f"{value:g}") for value in values]], "scale")


def _list_effect_runs(
    equation: Equation, name: str, variable: Variable
) -> list[tuple[list[Tick], list[Tick]]]:
    """Return the required and optional ticks, in log odds, of each monotone part of an input."""
    values = list_input_values(equation, name, variable)
    effects = equation.compute_effect(name, values)
    if not variable.is_numeric or variable.kind == "flag":
        names = ["other" if v == OTHER_LEVEL else format_input_value(v, variable) for v in values]
        return [(list(zip(effects, names, strict=True)), [])]
    if grades := variable.discrete_grades:
        effects = equation.compute_effect(name, np.array(grades, float))
        groups = groupby(zip(effects, grades, strict=True), key=lambda pair: pair[0])
        ticks = [
            (effect, format_grade_range([g for _, g in group], variable))
            for effect, group in groups
        ]
        return [(ticks, [])]
    # A flat segment at either end is part of the constant tail.
    changing = np.flatnonzero(np.diff(effects))
    values = values[changing[0] : changing[-1] + 2] if len(changing) else values[:1]
    labels = {value: f"{value:g}" for value in values}
    labels[values[0]] = "≤" * int(values[0] != variable.low) + labels[values[0]]
    labels[values[-1]] = f"≥{values[-1]:g}" if len(values) > 1 else "any value"
    slopes = np.sign(np.diff(equation.compute_effect(name, values)))
    turns = [0, *(np.flatnonzero(slopes[1:] * slopes[:-1] < 0) + 1), len(values) - 1]
    runs = []
    for start, end in pairwise(turns):
        knots = values[start : end + 1]
        between = [
            value
            for low, high in pairwise(knots)
            if np.ptp(equation.compute_effect(name, np.array([low, high])))
            for value in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
            if low < value < high
        ]
        required = zip(
            equation.compute_effect(name, knots), map(labels.__getitem__, knots), strict=True
        )
        optional = zip(
            equation.compute_effect(name, np.array(between)),
            map("{:g}".format, between),
            strict=True,
        )
        runs.append((list(required), list(optional)))
    return runs


def _arrange_labels(required: list[Tick], optional: list[Tick]) -> list[list[Tick]]:
    """Put each tick in the first line where its label fits. An optional one may be dropped."""
    lines: list[list[Tick]] = [[]]

    def get_extent(tick: Tick) -> tuple[float, float]:
        width = _CHARACTER_WIDTH * len(tick[1])
        start = tick[0] - width * {"left": 0, "center": 0.5, "right": 1}[_select_alignment(*tick)]
        return start - _CHARACTER_WIDTH / 2, start + width + _CHARACTER_WIDTH / 2

    def has_space(tick: Tick, line: list[Tick]) -> bool:
        start, end = get_extent(tick)
        return all(end <= low or start >= high for low, high in map(get_extent, line))

    for x, label in required:
        tick = x, style.truncate_label(label, _MAX_LABEL_LENGTH)
        if not any(has_space(tick, line) for line in lines):
            lines.append([])
        next(line for line in lines if has_space(tick, line)).append(tick)
    for tick in optional:
        if has_space(tick, lines[0]):
            lines[0].append(tick)
    return lines
