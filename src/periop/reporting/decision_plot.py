"""Decision curves: net benefit against the threshold probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from periop.reporting import style
from periop.reporting.context import SitePairResults


@dataclass(frozen=True)
class DecisionCurve:
    """One line, from rows of the result table `decision_curves`."""

    label: str
    rows: pl.DataFrame
    line_style: dict[str, Any]


def draw_decision_curves(
    axes: Axes, pair: SitePairResults, curves: Sequence[DecisionCurve], max_ticks: int
) -> list[tuple[Any, str]]:
    """Draw `curves` of `pair` on `axes`, and return the legend's entries.

    The first curve has a confidence band and supplies "treat all". A logarithmic axis has up to
    `max_ticks` ticks.
    """
    entries = []
    for curve in curves:
        (line,) = axes.plot(
            curve.rows["threshold"], 1000 * curve.rows["net_benefit"], **curve.line_style
        )
        entries.append((line, style.wrap_legend_label(curve.label)))
    thresholds, low, high, treat_all = (
        curves[0].rows[column].to_numpy() for column in ("threshold", "low", "high", "treat_all")
    )
    color = curves[0].line_style["color"]
    axes.fill_between(thresholds, 1000 * low, 1000 * high, color=color, alpha=0.12, lw=0)
    (treat_all_line,) = axes.plot(
        thresholds, 1000 * treat_all, color="#aab3bd", linewidth=2.4, zorder=1
    )
    treat_none_line = axes.axhline(0, color=style.TEXT_COLOR, linewidth=0.6)
    y_max = 1050 * float(np.nanmax([pair.event_rate, treat_all[0], *high]))
    axes.set(ylabel="Net benefit per 1,000", ylim=(-0.15 * y_max, y_max))
    if pair.is_outcome_common:
        axes.set(xlabel="Threshold probability", xlim=(0, thresholds.max()))
    else:
        axes.set(xscale="log", xlim=(thresholds.min(), thresholds.max()))
        axes.set_xlabel("Threshold probability (log scale)")
        style.set_log_ticks(axes.xaxis, thresholds.min(), thresholds.max(), max_ticks)
    style.set_percent_formatter(axes.xaxis)
    axes.grid()
    return [*entries, (treat_all_line, "Treat all"), (treat_none_line, "Treat none")]
