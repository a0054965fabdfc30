"""The HTML report of `periop monitor`."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from periop.bundle.manifest import Manifest
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.results import METRIC_LABELS, format_rule_label
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Paragraph, Section, Table
from periop.reporting.formatting import format_estimate, format_number, format_percent
from periop.reporting.html_writer import HtmlReportWriter
from periop.reporting.terminology import Terminology
from periop.schema.cohort import SiteMetadata

_PLOTTED_METRICS = ("alerts_per_1000", "observed_expected", "ppv", "sensitivity")
_MAX_TICK_COUNT = 6


def write_monitoring_report(
    output_directory: Path,
    periods: pd.DataFrame,
    drift: pd.DataFrame,
    warnings: list[str],
    manifest: Manifest,
    site: SiteMetadata,
    reference_label: str,
) -> None:
    """Write report.html with its tables and figures.

    Args:
        output_directory: An existing directory.
        periods: As in `Monitoring.periods`.
        drift: As in `Monitoring.drift`.
        warnings: Shown above the results.
        manifest: Supplies the alert threshold and the reference results.
        site: The monitored site.
        reference_label: Where or when the reference of the drift was measured, as a phrase.
    """
    alert = manifest.alert_threshold
    chart_note = (
        "Bars are 95% confidence intervals. The reference line is the bundle's own result, or 1 "
        "for calibration."
    )
    terms = Terminology.from_sites([site])
    header, rows = format_period_table(periods)
    table_note = (
        f"Brackets hold 95% confidence intervals. {terms.event_count_header} and the measures "
        "after them cover only cases with a known outcome. Periods of fewer than "
        f"{MIN_PATIENT_COUNT} {terms.sampling_units} "
        "are pooled, and a result that is based on so few is not shown."
    )
    period_blocks: list[Block] = [Paragraph(text, is_warning=True) for text in warnings]
    plot_metrics = partial(_plot_period_metrics, periods, manifest)
    period_blocks += [
        Chart("by_period", "Results by period", 4, plot_metrics, chart_note),
        Table("by_period", "Results by period", header, rows, table_note),
    ]
    drifted = drift[drift["drifted"]].sort_values(
        ["period", "stability_index"], ascending=[True, False]
    )
    drift_table = Table(
        "drifted_inputs",
        "Inputs that have drifted",
        ["Period", "Input", "Stability index", "Missing now", "Missing before"],
        [
            [
                row["period"],
                row["label"],
                format_number(row["stability_index"], 2),
                format_percent(row["missing_share"]),
                format_percent(row["reference_missing_share"]),
            ]
            for row in drifted.to_dict("records")
        ],
        "drift.csv has every input in every period.",
        is_grouped=True,
    )
    sections = [
        Section(
            "periods",
            "Alerts and outcomes",
            f"An alert is a risk of {format_percent(alert.threshold)} or more"
            f"{' at the end of surgery' * manifest.predicts_during_surgery} "
            f"({format_rule_label(alert.rule)}).",
            period_blocks,
        ),
        Section(
            "drift",
            "Input drift",
            f"Each input is compared with its distribution {reference_label}.",
            [drift_table if len(drifted) else Paragraph("No input has drifted.")],
        ),
    ]
    is_simulated = site.simulated or "simulated" in manifest.warnings
    writer = HtmlReportWriter(output_directory, is_simulated, False)
    subtitle = f"{terms.outcome.label} at {site.title}"
    writer.write_report(f"Monitoring of {manifest.label}", subtitle, sections)


def format_period_table(periods: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Format `periods`, as in `Monitoring.periods`, as a header and rows of strings."""
    events = "deaths" if "deaths" in periods else "events"
    header = ["Period", "Scored", "Alerts per 1,000", "Outcome known", events.capitalize()]
    header += [
        f"Missed {events}",
        "PPV",
        "False alerts per 1,000",
        "Observed / expected",
        "Inputs drifted",
    ]
    rows = []
    for row in periods.astype(object).where(periods.notna(), None).to_dict("records"):
        has_outcomes = bool(row["with_outcome"])
        rows.append(
            [
                row["period"],
                format_number(row["scored"]),
                format_number(row["alerts_per_1000"], 1),
                format_number(row["with_outcome"]),
                *(
                    format_number(row[name] if has_outcomes else None)
                    for name in (events, f"missed_{events}")
                ),
                *(
                    _format_metric_cell(row, metric)
                    for metric in ("ppv", "false_alerts_per_1000", "observed_expected")
                ),
                format_number(row["drifted_inputs"]),
            ]
        )
    return header, rows


def _format_metric_cell(row: dict[Any, Any], metric: str) -> str:
    bounds = {"low": row[f"{metric}_low"], "high": row[f"{metric}_high"]}
    return format_estimate(metric, {"value": row[metric], **bounds})


def _plot_period_metrics(periods: pd.DataFrame, manifest: Manifest, figure: Figure) -> None:
    positions, tick_step = range(len(periods)), -(-len(periods) // _MAX_TICK_COUNT)
    estimates = manifest.performance.at_alert if manifest.performance else {}
    reference_values = {name: e.value for name, e in estimates.items()} | {"observed_expected": 1}
    panels = figure.subplots(2, 2, sharex=True).ravel()
    for axes, metric in zip(panels, _PLOTTED_METRICS, strict=True):
        if (reference_value := reference_values.get(metric)) is not None:
            axes.axhline(reference_value, **style.REFERENCE_LINE_STYLE)
        if f"{metric}_low" in periods:
            bounds = periods[f"{metric}_low"], periods[f"{metric}_high"]
            axes.vlines(positions, *bounds, color=style.ACCENT_COLOR, linewidth=0.7)
        axes.plot(
            positions, periods[metric], "o", color=style.ACCENT_COLOR, markersize=3.5, clip_on=False
        )
        axes.set(title=METRIC_LABELS[metric], ylim=(0, None), xlim=(-0.5, len(periods) - 0.5))
        axes.set_xticks(positions[::tick_step], periods["period"][::tick_step])
        if metric in ("ppv", "sensitivity"):
            style.set_percent_formatter(axes.yaxis)
