"""The figures of performance and of alerts by elapsed time."""

from functools import partial

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from periop.evaluation.landmarks import LandmarkEvaluation
from periop.reporting import style
from periop.reporting.blocks import Chart
from periop.reporting.calibration_plot import CalibrationPanel, build_calibration_chart
from periop.reporting.context import SitePairResults
from periop.reporting.landmark_results import TimeUnit, get_pair_table
from periop.reporting.result_tables import SHORT_METRIC_LABELS

REFERENCE_VALUES = {"auroc": None, "calibration_slope": 1.0, "observed_expected": 1.0}


def build_performance_charts(
    pair: SitePairResults, landmarks: LandmarkEvaluation, unit: TimeUnit
) -> list[Chart]:
    """Build the charts of discrimination and calibration of `pair` in `landmarks`, in `unit`."""
    charts = []
    metrics = get_pair_table(pair, landmarks.metrics).drop_nulls("value")
    if metrics.filter(model=pair.primary_model, metric="auroc").height:
        charts.append(
            Chart(
                pair.add_pair_suffix("performance_by_elapsed_time"),
                pair.add_pair_title("Discrimination and calibration by elapsed time"),
                2.6 + 0.2 * -(-len(pair.model_labels) // 4),
                partial(_draw_metrics, pair, metrics, unit),
                f"Bars are the 95% CI of {pair.primary_model_label}. The ideal slope and "
                "observed/expected ratio are 1. Landmarks without an estimate are not drawn.",
            )
        )
    curves, groups = (
        get_pair_table(pair, table, model=pair.primary_model)
        for table in (landmarks.calibration_curve, landmarks.calibration_groups)
    )
    panels = [
        CalibrationPanel(
            f"At {unit.format_with_symbol(minute)}",
            pair.get_model_color(pair.primary_model),
            curves.filter(minute=minute),
            groups.filter(minute=minute),
        )
        for minute in curves["minute"].unique().sort()
    ]
    if panels:
        title = f"Calibration plots of {pair.primary_model_label} by elapsed time"
        charts.append(build_calibration_chart(pair, "calibration_by_elapsed_time", title, panels))
    return charts


def build_cumulative_alert_charts(
    pair: SitePairResults, landmarks: LandmarkEvaluation, unit: TimeUnit
) -> list[Chart]:
    """Build the chart of first alerts of `pair` in `landmarks`, in `unit`, if it has a curve."""
    curves = get_pair_table(pair, landmarks.cumulative_alerts, model=pair.primary_model)
    if curves.is_empty():
        return []
    cases = pair.terms.case_plural
    note = (
        f"Finished {cases} stay in the denominator, so a curve approaches the proportion alerted "
        "at any time. Bands are pointwise 95% CI."
    )
    if curves["outcome"].n_unique() == 1:
        note += f" A group of too few {pair.terms.sampling_units} is not drawn."
    if pair.context.suppression.min_count:
        note += " Points that would disclose a small count are not drawn."
    title = f"Cumulative proportion of {cases} alerted by {pair.primary_model_label}"
    return [
        Chart(
            pair.add_pair_suffix("cumulative_alerts"),
            pair.add_pair_title(title),
            2.9,
            partial(_draw_cumulative_alerts, pair, curves, unit),
            note,
        )
    ]


def _set_time_axis(axes: Axes, unit: TimeUnit, max_interval_count: int) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(max_interval_count, steps=[1, 1.2, 2, 3, 6, 10]))
    axes.set_xlabel(f"Elapsed time, {unit.plural_name}")
    axes.grid()


def _draw_metrics(
    pair: SitePairResults, metrics: pl.DataFrame, unit: TimeUnit, figure: Figure
) -> None:
    lines = {}
    panels = figure.subplots(1, len(REFERENCE_VALUES), sharex=True)
    for axes, (metric, reference_value) in zip(panels, REFERENCE_VALUES.items(), strict=True):
        for model in pair.model_labels:
            rows = metrics.filter(model=model, metric=metric)
            if rows.is_empty():
                continue
            times, line_style = rows["minute"] / unit.minutes, pair.get_line_style(model)
            (lines[model],) = axes.plot(
                times, rows["value"], marker="o", markersize=2.5, **line_style
            )
            if model == pair.primary_model:
                low, high = rows["low"].to_numpy(), rows["high"].to_numpy()
                axes.vlines(times, low, high, color=line_style["color"], linewidth=0.8)
        if reference_value is not None:
            axes.axhline(reference_value, **style.REFERENCE_LINE_STYLE)
        axes.set_title(SHORT_METRIC_LABELS[metric])
        _set_time_axis(axes, unit, 5)
    style.add_bottom_legend(
        figure,
        [
            (line, style.wrap_legend_label(pair.model_labels[model]))
            for model, line in lines.items()
        ],
    )


def _draw_cumulative_alerts(
    pair: SitePairResults, curves: pl.DataFrame, unit: TimeUnit, figure: Figure
) -> None:
    outcome_terms = pair.terms.outcome
    axes, entries = figure.subplots(), []
    for outcome, label, color, dash_pattern in (
        (1, outcome_terms.had_event, style.WARNING_COLOR, "-"),
        (0, outcome_terms.had_no_event, style.ACCENT_COLOR, "--"),
    ):
        curve = curves.filter(outcome=outcome)
        if curve.height:
            times = curve["minute"] / unit.minutes
            low, high = curve["low"].to_numpy(), curve["high"].to_numpy()
            axes.fill_between(times, low, high, color=color, alpha=0.18, linewidth=0)
            (line,) = axes.plot(
                times, curve["value"], color=color, linestyle=dash_pattern, marker=".", markersize=3
            )
            entries.append((line, label.capitalize()))
    axes.set(xlim=(0, None), ylim=(0, 1.02), ylabel="Alerted at least once")
    style.set_percent_formatter(axes.yaxis)
    _set_time_axis(axes, unit, 10)
    style.add_bottom_legend(figure, entries)
