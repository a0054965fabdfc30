"""A beeswarm plot of attributions that shows no patient's own value."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from periop.reporting import style

_MAX_ROW_COUNT = 15
_BIN_COUNT = 60  # along the attribution axis; the dots of a bin are spread vertically
_COLORMAP = LinearSegmentedColormap.from_list(
    "value_rank", ["#2c8fd6", "#8e5fb5", "#d7263d"]
).with_extremes(bad="#b3bcc6")


def aggregate_attributions(attributions: pl.DataFrame, group_size: int) -> pl.DataFrame:
    """Replace each attribution with the mean of `group_size` or more similar patients.

    A group has one `variable` and `value_rank`, and adjacent attributions. Ranks with too few
    patients are pooled with the missing values, and a pool that is still too small is dropped.

    Args:
        attributions: The table `StudyExplanations.sample_attributions`.
        group_size: The fewest patients behind any position and colour.
    """
    keys = ["variable", "value_rank"]
    is_shared = pl.len().over(keys) >= group_size
    group_index = pl.int_range(pl.len()) * (pl.len() // group_size) // pl.len()
    return (
        attributions.with_columns(value_rank=pl.when(is_shared).then("value_rank"))
        .filter(is_shared)
        .sort("attribution", maintain_order=True)
        .with_columns(group=group_index.over(keys))
        .with_columns(pl.col("attribution").mean().over(*keys, "group"))
        .drop("group")
    )


def select_beeswarm_variables(attributions: pl.DataFrame) -> dict[str, str]:
    """Return the label of each variable with the largest mean absolute `attributions`, in order."""
    importance = attributions.group_by("variable", "label").agg(pl.col("attribution").abs().mean())
    ranked = importance.filter(pl.col("attribution") > 1e-6).sort(
        "attribution", "variable", descending=True
    )
    return dict(ranked.select("variable", "label").head(_MAX_ROW_COUNT).rows())


def draw_beeswarm(
    attributions: pl.DataFrame, labels: Mapping[str, str], axis_label: str, figure: Figure
) -> None:
    """Draw a row of dots for each variable.

    Args:
        attributions: The result of `aggregate_attributions`.
        labels: The label of each variable to draw, from the top down.
        axis_label: The label of the attribution axis.
        figure: An empty figure.
    """
    axes, rng = figure.subplots(), np.random.default_rng(0)
    dots = attributions.filter(pl.col("variable").is_in(list(labels)))
    dots = dots[rng.permutation(len(dots))]  # so that no colour is always on top
    values = dots["attribution"].to_numpy()
    bin_width = (np.ptp(values) or 1) / _BIN_COUNT
    values = values + bin_width * rng.uniform(-0.5, 0.5, len(values))  # separates a group's dots
    dots = dots.with_columns(
        row=pl.col("variable").replace_strict({name: row for row, name in enumerate(labels)}),
        bin=np.round(values / bin_width).astype(int),
    )
    count = pl.len().over("row", "bin")
    position = (pl.int_range(pl.len()).over("row", "bin") + 0.5) / count - 0.5
    dots = dots.with_columns(count=count, position=position).with_columns(
        y=pl.col("row")
        + 0.8 * pl.col("position") * (pl.col("count") / pl.max("count").over("row")).sqrt()
    )
    axes.scatter(
        values,
        dots["y"].to_numpy(),
        s=9 if len(dots) < 400 * len(labels) else 5,
        c=_COLORMAP(dots["value_rank"].to_numpy()),
        linewidths=0,
        rasterized=True,  # thousands of vector dots would make the page slow
    )
    axes.axvline(0, **style.REFERENCE_LINE_STYLE | {"zorder": 0.6})
    style.set_row_labels(axes, list(labels.values()))
    axes.set_xlabel(axis_label)
    colorbar = figure.colorbar(ScalarMappable(cmap=_COLORMAP), ax=axes, aspect=60, pad=0.02)
    colorbar.set_ticks([0, 1], labels=["Low\nor no", "High\nor yes"])
    colorbar.set_label("Value of the predictor", labelpad=-24)
    colorbar.ax.spines[:].set_visible(False)
