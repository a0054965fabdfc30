"""Effect plots: each model's odds ratio across the values of a baseline predictor."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from periop.reporting import style
from periop.reporting.formatting import capitalize_first_letter
from periop.schema.variables import Variable

_COLUMN_COUNT = 4
_PANEL_COUNT = 12  # more are added only for a model's most important predictor
_PANEL_WIDTH_CHARACTERS = 26
_ROW_HEIGHT_INCHES = 1.75
_LOG_AXIS_RATIO = 30  # positive values that span a larger ratio get a logarithmic axis
_MAX_PLOTTED_LEVEL_COUNT = 8


def select_plotted_variables(curves: pl.DataFrame, primary_model: str) -> list[str]:
    """Return the most important variables in `curves`, those of `primary_model` first.

    Importance is the SD of a model's curve over the training rows, relative to that model's
    largest. A variable is ranked by its highest importance in any model.
    """
    weight, effect = pl.col("row_count") / pl.col("row_count").sum(), pl.col("log_odds_ratio")
    # Not divided by the number of rows, so that a predictor that is seldom recorded counts less.
    squares = (pl.col("row_count") * (effect - (weight * effect).sum()) ** 2).sum()
    importance = (
        curves.group_by("model", "variable", maintain_order=True)
        .agg(sd=squares.sqrt())
        .filter(pl.col("sd") > 0)
        .with_columns(pl.col("sd") / pl.col("sd").max().over("model"))
        .group_by("variable", maintain_order=True)
        .agg(any=pl.max("sd"), primary=pl.col("sd").filter(model=primary_model).sum())
        .sort("any", descending=True, maintain_order=True)
    )
    count = max(_PANEL_COUNT, len(importance.filter(any=1)))
    ranked = importance.head(count).sort("primary", descending=True, maintain_order=True)
    return ranked["variable"].to_list()


def compute_effect_plot_height(panel_count: int, model_count: int) -> float:
    """Return the height in inches of `panel_count` panels with a legend of `model_count` models."""
    return _ROW_HEIGHT_INCHES * -(-panel_count // _COLUMN_COUNT) + 0.3 * -(-model_count // 4) + 0.1


def format_grid_value(variable: Variable, value: float, level: str | None = None) -> str:
    """Return the label of the categorical `level`, or else of the numeric `value` of `variable`."""
    if variable.kind == "flag":
        return "Yes" if value else "No"
    if level is None:
        return variable.format_value(value)
    return capitalize_first_letter(variable.format_value(level))


def draw_effect_plots(
    curves: pl.DataFrame,
    variables: Mapping[str, Variable],
    lines: Mapping[str, tuple[str, dict[str, Any]]],
    figure: Figure,
) -> None:
    """Draw a panel for each of `variables`, with one logarithmic scale of odds ratios in each row.

    Args:
        curves: Rows of `ModelEffects.curves`.
        variables: The predictors to plot, in order.
        lines: The label and the Matplotlib line options of each model, the primary one first.
        figure: An empty figure.
    """
    curves = curves.filter(pl.col("variable").is_in(list(variables)))
    curves = curves.filter(
        pl.col("level").is_null() | (pl.col("value") < _MAX_PLOTTED_LEVEL_COUNT)
    ).with_columns(odds_ratio=pl.col("log_odds_ratio").exp())
    # The unadjusted effect of the ASA class alone would flatten the other curves in its row.
    scaled_curves = curves.filter((pl.col("model") != "asa") | (next(iter(lines)) == "asa"))
    column_count = min(_COLUMN_COUNT, len(variables))
    grid = figure.add_gridspec(-(-len(variables) // column_count), column_count)
    for index, (name, variable) in enumerate(variables.items()):
        if index % column_count == 0:
            row_names = list(variables)[index : index + column_count]
            low, high = _compute_axis_limits(
                scaled_curves.filter(pl.col("variable").is_in(row_names))
            )
        axes = figure.add_subplot(grid[index], yscale="log", ylim=(low, high))
        _draw_panel(axes, curves.filter(variable=name), variable, lines)
        style.set_log_ticks(axes.yaxis, low, high)
        if index % column_count:
            axes.tick_params(labelleft=False)
        else:
            axes.set_ylabel("Odds ratio")
    entries = [
        (Line2D([], [], **options), style.wrap_legend_label(label))
        for label, options in lines.values()
    ]
    style.add_bottom_legend(figure, entries)


def _compute_axis_limits(curves: pl.DataFrame) -> tuple[float, float]:
    """Return limits around the odds ratios in `curves`, wide enough not to magnify tiny effects."""
    odds_ratios = curves["odds_ratio"].to_numpy()
    margin = (odds_ratios.max() / odds_ratios.min()) ** 0.06
    return min(odds_ratios.min() / margin, 0.69), max(odds_ratios.max() * margin, 1.55)


def _draw_panel(
    axes: Axes,
    curves: pl.DataFrame,
    variable: Variable,
    lines: Mapping[str, tuple[str, dict[str, Any]]],
) -> None:
    points = curves.unique("value", maintain_order=True)
    values, is_categorical = points["value"].to_numpy(), variable.kind == "category"
    is_short_scale = not (values % 1).any() and np.ptp(values) < _MAX_PLOTTED_LEVEL_COUNT
    is_discrete = is_short_scale or bool(variable.discrete_grades)
    for index, (model, (_, options)) in enumerate(lines.items()):
        odds_ratios = curves.filter(model=model)["odds_ratio"].to_numpy()
        if (odds_ratios == 1).all() and index:  # a flat line would hide the others
            continue
        if is_categorical:  # whose levels have no order, so no line joins them
            offset = 0.6 * ((index + 0.5) / len(lines) - 0.5)
            marker = {"marker": "o", "markersize": 1.5 + options["linewidth"], "linestyle": ""}
            axes.plot(values + offset, odds_ratios, **(options | marker))
        else:
            marker = {"marker": "o" if is_discrete and not index else "", "markersize": 3.5}
            axes.plot(values, odds_ratios, **options, **marker)
    axes.axhline(1, **style.REFERENCE_LINE_STYLE)
    axes.grid(axis="y")
    axes.set_title(style.truncate_label(variable.label, 24, max_lines=2), fontsize=7.5)
    if variable.unit:
        axes.set_xlabel(style.truncate_label(variable.unit, 28), fontsize=7.5, labelpad=1)
    if is_discrete:
        rows = points.select("value", "level").rows()
        _set_level_ticks(axes, values, [format_grid_value(variable, *row) for row in rows])
    elif values[0] > 0 and values[-1] > _LOG_AXIS_RATIO * values[0]:
        axes.set_xscale("log")
        style.set_log_ticks(axes.xaxis, values[0], values[-1], max_ticks=5)
    else:
        style.set_sparse_ticks(axes.xaxis)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def _set_level_ticks(axes: Axes, values: np.ndarray, labels: Sequence[str]) -> None:
    pair_width = max(len(left) + len(right) + 2 for left, right in pairwise(labels))
    is_crowded = len(labels) * pair_width / 2 > _PANEL_WIDTH_CHARACTERS
    axes.set_xticks(values, [style.truncate_label(label, 18) for label in labels])
    for text in axes.get_xticklabels() if is_crowded else ():
        text.set(rotation=55, ha="right", rotation_mode="anchor", fontsize=6.5)
    axes.set_xlim(values[0] - 0.45, values[-1] + 0.45)
