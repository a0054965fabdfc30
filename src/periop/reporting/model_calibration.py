"""The calibration plot of the primary model, above a histogram of its predicted risks."""

from functools import partial

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.reporting import style
from periop.reporting.blocks import Chart
from periop.reporting.calibration_plot import (
    CalibrationPanel,
    build_legend_entries,
    compute_risk_limits,
    describe_calibration_plot,
    draw_calibration_axes,
    drop_suppressed_groups,
)
from periop.reporting.context import SitePairResults
from periop.reporting.formatting import format_estimate, format_number
from periop.reporting.result_tables import get_metric_labels

PRINTED_METRICS = ("observed_expected", "calibration_slope", "calibration_in_the_large", "auroc")
NON_EVENT_COLOR = "#9aa5b1"


def get_model_calibration_name(pair: SitePairResults) -> str:
    """Return the chart's name. If `pair` has several models, "calibration" is the grid of all."""
    return pair.add_pair_suffix("model_" * (len(pair.model_labels) > 1) + "calibration")


def build_model_calibration_chart(pair: SitePairResults, panel: CalibrationPanel) -> Chart:
    """Build the chart of `panel`, which holds the calibration of the primary model of `pair`."""
    terms = pair.terms
    note = (
        f"{describe_calibration_plot(pair, [panel])} The histogram shows the predicted risks of "
        f"{terms.outcome.events} above its axis and of {terms.outcome.non_events} below, each as a "
        "percentage of its own total. The outer bars include all more extreme risks, and bins are "
        f"merged until each has {MIN_PATIENT_COUNT} {terms.sampling_units}."
    ) + " Bars with small counts are not drawn." * bool(pair.context.suppression.min_count)
    return Chart(
        get_model_calibration_name(pair),
        pair.add_pair_title(f"Calibration and distribution of the predicted risks: {panel.title}"),
        5.0,
        partial(_draw_chart, pair, panel),
        note,
    )


def _draw_chart(pair: SitePairResults, panel: CalibrationPanel, figure: Figure) -> None:
    grid = figure.add_gridspec(2, 2, height_ratios=[3.6, 1], width_ratios=[2.1, 1])
    axes, side_axes = figure.add_subplot(grid[0, 0]), figure.add_subplot(grid[0, 1])
    histogram_axes = figure.add_subplot(grid[1, 0], sharex=axes)
    bins = drop_suppressed_groups(pair, pair.get_table("risk_histogram", model=pair.primary_model))
    limits = [*compute_risk_limits(pair, [panel]), *bins["risk_from"], *bins["risk_to"]]
    _draw_histogram(histogram_axes, pair, bins, panel.color)
    draw_calibration_axes(axes, pair, [panel], (min(limits), max(limits)), max_ticks=9)
    axes.set_ylabel(f"Observed {pair.terms.outcome.rate}")
    axes.tick_params(labelbottom=False)

    counts = pair.sample_counts
    results = pair.get_rows_by_metric("metrics", model=pair.primary_model)
    statistics = {
        f"{pair.terms.event_count_header} / {pair.terms.case_plural}": " / ".join(
            format_number(counts[column]) for column in ("deaths", "cases")
        )
    }
    for metric, label in get_metric_labels(PRINTED_METRICS).items():
        statistics[label] = format_estimate(metric, results[metric])
    side_axes.set_axis_off()
    for index, (label, value) in enumerate(statistics.items()):
        side_axes.text(0.05, 0.96 - 0.135 * index, label, color=style.MUTED_COLOR)
        side_axes.text(0.05, 0.91 - 0.135 * index, value, weight="bold")
    side_axes.legend(*zip(*build_legend_entries(panel.color), strict=True), loc="lower left")
    figure.legend(handles=histogram_axes.containers, loc="lower left", bbox_to_anchor=(0.705, 0.12))


def _draw_histogram(axes: Axes, pair: SitePairResults, bins: pl.DataFrame, color: str) -> None:
    counts, outcome = pair.sample_counts, pair.terms.outcome
    non_event_count = counts["cases"] - counts["deaths"]
    for label, fractions, bar_color in (
        (outcome.events, bins["deaths"] / counts["deaths"], color),
        (outcome.non_events, (bins["deaths"] - bins["cases"]) / non_event_count, NON_EVENT_COLOR),
    ):
        axes.bar(
            bins["risk_from"],
            fractions,
            bins["risk_to"] - bins["risk_from"],
            align="edge",
            color=bar_color,
            edgecolor="white",
            linewidth=0.4,
            label=label.capitalize(),
        )
    axes.axhline(0, color=style.MUTED_COLOR, linewidth=0.6)
    axes.set(xlabel="Predicted risk", ylabel="Percentage")
    style.set_sparse_ticks(axes.yaxis)
    axes.yaxis.set_major_formatter(lambda fraction, _: f"{100 * abs(fraction):.3g}%")
