"""The Matplotlib style and the plotting functions that figures share."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

FIGURE_WIDTH_INCHES = 7.2  # a journal's double column
MAX_BAR_COUNT = 20  # in one panel
TEXT_COLOR = "#1d2733"
MUTED_COLOR = "#5b6775"
FILL_COLOR = "#d5dbe2"
ACCENT_COLOR = "#0072b2"
WARNING_COLOR = "#a84300"

RC_PARAMS: dict[str, Any] = {
    # Matplotlib bundles DejaVu Sans, so the layout is reproducible; the fallbacks are no wider.
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 8,
    "text.parse_math": False,  # do not parse "$" in labels as mathtext
    "text.color": TEXT_COLOR,
    "svg.fonttype": "none",
    "svg.hashsalt": "periop",
    "axes.titlesize": 8.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed position avoids measuring the tick labels on each draw
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "grid.linewidth": 0.6,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.2,
}
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "#9aa5b1", "linewidth": 0.7, "zorder": 1}

# The Okabe-Ito palette, then Tol's. Dash patterns distinguish the models in grayscale.
MODEL_LINE_STYLES = {
    "prime_moe": ("#0072b2", "-"),
    "xgboost": ("#d55e00", "-"),
    "logistic": ("#009e73", "--"),
    "ensemble": ("#1a1a1a", "-"),
    "random_forest": ("#e69f00", "-."),
    "lstm": ("#56b4e9", "--"),
    "additive": ("#cc79a7", "-."),
    "dnn": ("#999933", "-."),
    "bert_dnn": ("#882255", "--"),
    "compact": ("#332288", "--"),
    "asa": ("#666666", ":"),
}
COLOR_PALETTE = [
    *(color for color, _ in MODEL_LINE_STYLES.values()),
    "#117733",
    "#44aa99",
]


def assign_line_styles(models: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return a color and dash pattern for each of `models`; unknown models get unused colors."""
    styles = {model: MODEL_LINE_STYLES.get(model) for model in models}
    used_colors = {line_style[0] for line_style in styles.values() if line_style}
    unused_styles = zip(
        cycle(color for color in COLOR_PALETTE if color not in used_colors),
        cycle(["-", "--", "-.", ":", "--"]),
    )
    return {model: line_style or next(unused_styles) for model, line_style in styles.items()}


def truncate_label(label: str, width: int, max_lines: int = 1) -> str:
    """Fit `label` into `max_lines` lines of `width` characters, replacing unprintable ones."""
    printable = "".join(character if character.isprintable() else " " for character in label)
    if max_lines == 1:
        return printable if len(printable) <= width else printable[: width - 1].rstrip() + "…"
    return textwrap.fill(printable, width, max_lines=max_lines, placeholder="…")


def set_percent_formatter(axis: Axis) -> None:
    """Format the fractions on `axis` as percentages."""
    axis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:.4g}%"))


def set_sparse_ticks(axis: Axis, max_intervals: int = 4) -> None:
    """Limit `axis` to `max_intervals` between ticks at round values."""
    axis.set_major_locator(MaxNLocator(max_intervals, steps=[1, 2, 5, 10], min_n_ticks=3))


def set_log_ticks(axis: Axis, low: float, high: float, max_ticks: int = 6) -> None:
    """Set up to `max_ticks` round ticks from `low` to `high` on the logarithmic `axis`."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]):
        ticks = [tick for tick in np.outer(powers, steps).ravel() if low <= tick <= high]
        if len(ticks) <= max_ticks:
            break
    axis.set_ticks(ticks[:: -(-len(ticks) // max_ticks) or 1])
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def wrap_legend_label(label: str) -> str:
    """Wrap `label` to at most two lines that fit a column of `add_bottom_legend`."""
    return truncate_label(label, 22, max_lines=2)


def add_bottom_legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    """Add a legend of (handle, label) `entries` below `figure`, in up to four columns."""
    handles, labels = zip(*entries, strict=True)
    figure.legend(handles, labels, loc="outside lower center", ncols=min(4, len(entries)))


def set_row_labels(axes: Axes, labels: Sequence[str], max_label_length: int = 48) -> None:
    """Label the rows of `axes` from the top down with `labels`, cut to `max_label_length`."""
    axes.set_yticks(
        range(len(labels)), [truncate_label(label, max_label_length) for label in labels]
    )
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def draw_horizontal_bars(
    axes: Axes, labels: Sequence[str], values: ArrayLike, max_label_length: int = 48, **options: Any
) -> None:
    """Draw a bar on `axes` for each of `values`, from the top down.

    `labels` are truncated to `max_label_length`, and `options` are passed to `Axes.barh`.
    """
    axes.barh(range(len(labels)), values, height=0.7, **options)
    set_row_labels(axes, labels, max_label_length)


def compute_chart_height(row_count: int) -> float:
    """Return the height in inches of a chart with `row_count` rows."""
    return 0.85 + 0.175 * row_count


@dataclass(frozen=True)
class ForestRow:
    """A forest plot row with `results` keyed by metric, or a heading if `results` is None."""

    label: str
    results: Mapping[str, Mapping[str, Any]] | None = None
    color: str = ACCENT_COLOR


def draw_forest_plot(
    figure: FigureBase,
    rows: Sequence[ForestRow],
    metrics: Mapping[str, str],
    guides: Mapping[str, float | None],
) -> None:
    """Draw estimates with their intervals, in one panel for each metric.

    Args:
        figure: An empty figure or subfigure.
        rows: From the top down.
        metrics: The axis label of each metric.
        guides: The position of a vertical reference line, for the metrics that have one.
    """
    panels = figure.subplots(1, len(metrics), squeeze=False, gridspec_kw={"wspace": 0.06})[0]
    for axes, (metric, title) in zip(panels, metrics.items(), strict=True):
        set_row_labels(axes, [row.label for row in rows] if axes is panels[0] else [])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        for index, row in enumerate(rows):
            result = (row.results or {}).get(metric)
            if result and result["value"] is not None:
                axes.plot([result["low"], result["high"]], [index, index], color=row.color)
                axes.plot(result["value"], index, "o", color=row.color, markersize=4)
        if (reference_value := guides.get(metric)) is not None:
            axes.axvline(reference_value, **REFERENCE_LINE_STYLE)
        set_sparse_ticks(axes.xaxis)
        axes.set_xlabel(title)
    for label, row in zip(panels[0].get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if row.results is None else "normal")
