"""Calibration plots, whose axes are logarithmic for a rare outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.reporting import style
from periop.reporting.blocks import Chart
from periop.reporting.context import SitePairResults

RAW_SCORE_LINE_STYLE: dict[str, Any] = {
    "color": style.MUTED_COLOR,
    "linestyle": "--",
    "linewidth": 1.0,
}


@dataclass(frozen=True)
class CalibrationPanel:
    """One plot, from rows of the result tables `calibration_curve` and `calibration_groups`."""

    title: str
    color: str
    curve: pl.DataFrame
    groups: pl.DataFrame
    raw_curve: pl.DataFrame | None = None  # the curve of the score before calibration


def build_calibration_chart(
    pair: SitePairResults, name: str, title: str, panels: Sequence[CalibrationPanel], note: str = ""
) -> Chart:
    """Build a chart with a calibration plot for each of `panels`, which are results of `pair`.

    `name` and `title` are as in `Chart`, without the sites. `note` follows the standard note.
    """
    column_count = len(panels) if len(panels) < 4 else 3 if len(panels) in (5, 6, 9) else 4
    row_count = -(-len(panels) // column_count)
    return Chart(
        pair.add_pair_suffix(name),
        pair.add_pair_title(title),
        0.75 + row_count * min(3.1, 6.9 / column_count),
        partial(_draw_grid, pair, panels, row_count, column_count),
        describe_calibration_plot(pair, panels) + note,
    )


def describe_calibration_plot(pair: SitePairResults, panels: Sequence[CalibrationPanel]) -> str:
    """Return the note that explains the axes and points of the `panels` of `pair`."""
    note = "Both axes are logarithmic. " * (not pair.is_outcome_common) + (
        "Above the diagonal, the model underestimates risk. Points are groups of similar predicted "
        f"risk, with 95% CI; a triangle marks a group without {pair.terms.outcome.events}."
    )
    if pair.context.suppression.min_count:
        note += " Groups with small counts are not drawn."
    elif any(panel.groups["predicted"].has_nulls() for panel in panels):
        note += (
            f" Groups of fewer than {MIN_PATIENT_COUNT} {pair.terms.sampling_units} are not drawn."
        )
    return note


def compute_risk_limits(
    pair: SitePairResults, panels: Sequence[CalibrationPanel]
) -> tuple[float, float]:
    """Return axis limits that cover the curves of `panels` and the event rate of `pair`."""
    risks = pl.concat(panel.curve for panel in panels).select("predicted", "observed").to_numpy()
    event_rate = pair.event_rate
    low = min(max(risks.min(initial=1) / 1.5, event_rate / 60), event_rate / 3)
    high = min(1.0, risks.max(initial=event_rate) * 2)
    return 0.0 if pair.is_outcome_common else low, high


def draw_calibration_axes(
    axes: Axes,
    pair: SitePairResults,
    panels: Sequence[CalibrationPanel],
    limits: tuple[float, float],
    max_ticks: int,
) -> None:
    """Draw `panels` of `pair` over one another on `axes`, with the diagonal.

    Both axes span `limits`, and have up to about `max_ticks` ticks.
    """
    scale = "linear" if pair.is_outcome_common else "log"
    axes.set(xscale=scale, yscale=scale, xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        if pair.is_outcome_common:
            style.set_sparse_ticks(axis, max(4, max_ticks - 1))
        else:
            style.set_log_ticks(axis, *limits, max_ticks)
        style.set_percent_formatter(axis)
    for panel in panels:
        _draw_panel(axes, pair, panel, limits[0])
    axes.plot(limits, limits, **style.REFERENCE_LINE_STYLE)
    axes.grid()


def build_legend_entries(color: str) -> list[tuple[Any, str]]:
    """Return the legend's handle and label for the curve, its band and the points, in `color`."""
    return [
        (Line2D([], [], color=color), "Smoothed curve"),
        (Patch(color=color, alpha=0.15, linewidth=0), "95% CI"),
        (Line2D([], [], color=color, marker="o", markersize=3, linestyle=""), "Risk groups"),
    ]


def drop_suppressed_groups(pair: SitePairResults, groups: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `groups` whose `cases` and `deaths` the report of `pair` may show."""
    suppressed = pair.context.suppression.find_suppressed_groups(
        groups["cases"].to_list(), groups["deaths"].to_list()
    )
    return groups.filter(~pl.int_range(pl.len()).is_in(list(suppressed)))


def _draw_grid(
    pair: SitePairResults,
    panels: Sequence[CalibrationPanel],
    row_count: int,
    column_count: int,
    figure: Figure,
) -> None:
    limits, grid = compute_risk_limits(pair, panels), figure.add_gridspec(row_count, column_count)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        draw_calibration_axes(axes, pair, [panel], limits, max_ticks=8 - column_count)
        axes.set_title(style.truncate_label(panel.title, 76 // column_count, max_lines=2))
        is_left, is_bottom = index % column_count == 0, index + column_count >= len(panels)
        axes.tick_params(labelleft=is_left, labelbottom=is_bottom)
        if is_left:
            axes.set_ylabel(f"Observed {pair.terms.outcome.rate}")
        if is_bottom:
            axes.set_xlabel("Predicted risk")
        if len(panels) == 1:
            axes.set_box_aspect(1)
    entries = build_legend_entries(style.TEXT_COLOR)
    if any(panel.raw_curve is not None and panel.raw_curve.height for panel in panels):
        entries.append((Line2D([], [], **RAW_SCORE_LINE_STYLE), "Raw score"))
    style.add_bottom_legend(figure, entries)


def _draw_panel(
    axes: Axes, pair: SitePairResults, panel: CalibrationPanel, axis_minimum: float
) -> None:
    color, curve, groups = panel.color, panel.curve, panel.groups
    if panel.raw_curve is not None:
        axes.plot(panel.raw_curve["predicted"], panel.raw_curve["observed"], **RAW_SCORE_LINE_STYLE)
    curve_risks, curve_low, curve_high = (
        curve[column].to_numpy() for column in ("predicted", "low", "high")
    )
    axes.fill_between(curve_risks, curve_low, curve_high, color=color, alpha=0.18, linewidth=0)
    axes.plot(curve["predicted"], curve["observed"], color=color, linewidth=1.5)

    groups = drop_suppressed_groups(pair, groups).drop_nulls("predicted")
    lower_bound = axis_minimum * 1.12  # a logarithmic axis cannot show zero
    predicted, observed, low, high = (
        np.maximum(groups[column].to_numpy(), lower_bound)
        for column in ("predicted", "observed", "low", "high")
    )
    axes.vlines(predicted, low, high, color=color, linewidth=0.6)
    has_events = groups["deaths"].to_numpy() > 0
    axes.plot(predicted[has_events], observed[has_events], "o", color=color, markersize=3)
    axes.plot(
        predicted[~has_events], observed[~has_events], "v", color=color, markersize=3.5, mfc="white"
    )
