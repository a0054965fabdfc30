"""The calibration and decision curves of the clinical scores that give a probability."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from periop.reporting import style
from periop.reporting.blocks import Block, Chart
from periop.reporting.calibration_plot import (
    CalibrationPanel,
    compute_risk_limits,
    describe_calibration_plot,
    draw_calibration_axes,
)
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.decision_plot import DecisionCurve, draw_decision_curves
from periop.reporting.formatting import MISSING_CELL, format_difference, format_number
from periop.reporting.result_tables import (
    build_site_pair_table,
    format_estimates,
    get_metric_headers,
)
from periop.reporting.suppression import SUPPRESSED_CELL

SCORE_METRICS = ("observed_expected", "calibration_slope", "brier")
# Not the model's usual color, which could resemble the score's.
LINE_STYLES_BY_SOURCE: dict[str, dict[str, Any]] = {
    "model": {"color": style.ACCENT_COLOR, "linewidth": 1.9},
    "score": {"color": "#d55e00", "linewidth": 1.3},
}


@dataclass(frozen=True)
class ScoreComparison:
    """A score and the primary model of `pair`. `row` is any of their `score_calibration` rows."""

    pair: SitePairResults
    row: ResultRow

    @property
    def labels_by_source(self) -> dict[str, str]:
        """The labels of the model and of the score."""
        return {"model": self.pair.primary_model_label, "score": self.row["label"]}

    @property
    def chart_name(self) -> str:
        """The name of the chart of both calibration curves and decision curves."""
        return self.pair.add_pair_suffix(f"score_calibration_{self.row['score']}")

    def get_table(self, table_name: str, source: str) -> pl.DataFrame:
        """Return the rows of `source` in the result table `table_name`."""
        keys = {"model": self.row["model"], "score": self.row["score"], "source": source}
        return self.pair.get_table(table_name, **keys)

    def get_results(self, source: str) -> dict[str, ResultRow]:
        """Return the estimates of `source`, by metric."""
        rows = self.get_table("score_calibration", source).to_dicts()
        return {row["metric"]: row for row in rows}


def iter_score_comparisons(pair: SitePairResults) -> Iterator[ScoreComparison]:
    """Yield the comparisons of `pair` that have no small count of events or non-events."""
    for row, _ in pair.iter_groups("score_calibration", "score", model=pair.primary_model):
        if not pair.context.suppression.has_small_partition(row["deaths"], row["cases"]):
            yield ScoreComparison(pair, row)


def build_score_calibration_blocks(context: ReportContext) -> list[Block]:
    """Build the table of calibration in `context`, and a chart for each score and pair of sites."""
    terms = context.terms
    comparisons = [
        comparison
        for pair in context.reportable_pairs
        for comparison in iter_score_comparisons(pair)
    ]
    notes = [
        f"Each score is used as published, without recalibration, on the {terms.case_plural} that "
        "it and the model both score. A negative difference in Brier score favours the model.",
        *dict.fromkeys(comparison.row["caveat"] for comparison in comparisons),
        context.confidence_interval_note,
    ]
    table = build_site_pair_table(
        context,
        "score_calibration",
        "Calibration of the model and of each score that gives a probability",
        [
            "Model or score",
            terms.case_count_header,
            terms.event_count_header,
            *get_metric_headers(SCORE_METRICS),
        ],
        _build_rows,
        note=" ".join(filter(None, notes)),
    )
    return [table, *map(_build_chart, comparisons)]


def _build_rows(pair: SitePairResults) -> list[list[str]]:
    rows = []
    for comparison in iter_score_comparisons(pair):
        counts = [format_number(comparison.row[column]) for column in ("cases", "deaths")]
        if pair.is_small_subset(comparison.row):
            counts = [SUPPRESSED_CELL] * 2
        labels = comparison.labels_by_source
        rows += [
            [label, *counts, *format_estimates(comparison.get_results(source), SCORE_METRICS)]
            for source, label in labels.items()
        ]
        difference = format_difference("brier", comparison.get_results("difference")["brier"])
        rows.append([" − ".join(labels.values()), *counts, MISSING_CELL, MISSING_CELL, difference])
    return rows


def _build_chart(comparison: ScoreComparison) -> Chart:
    pair, row, labels = comparison.pair, comparison.row, comparison.labels_by_source
    panels = [
        CalibrationPanel(
            label,
            LINE_STYLES_BY_SOURCE[source]["color"],
            comparison.get_table("score_calibration_curve", source),
            comparison.get_table("score_calibration_groups", source),
        )
        for source, label in labels.items()
    ]
    curves = [
        DecisionCurve(
            label,
            comparison.get_table("score_decision_curves", source),
            LINE_STYLES_BY_SOURCE[source],
        )
        for source, label in labels.items()
    ]
    count = "" if pair.is_small_subset(row) else f"{format_number(row['cases'])} "
    note = (
        f"On the {count}{pair.terms.case_plural} that both score. (a) "
        f"{describe_calibration_plot(pair, panels)} (b) The band is the 95% CI of the model’s net "
        f"benefit. The score was not recalibrated. {row['caveat']}"
    )
    title = pair.add_pair_title(f"Calibration and net benefit: {' and '.join(labels.values())}")
    draw = partial(_draw_chart, pair, panels, curves)
    return Chart(comparison.chart_name, title, 3.7, draw, note.rstrip())


def _draw_chart(
    pair: SitePairResults,
    panels: list[CalibrationPanel],
    curves: list[DecisionCurve],
    figure: Figure,
) -> None:
    calibration_axes, decision_axes = figure.subplots(1, 2)
    limits = compute_risk_limits(pair, panels)
    draw_calibration_axes(calibration_axes, pair, panels, limits, max_ticks=6)
    calibration_axes.set(title="(a) Calibration", xlabel="Predicted risk")
    calibration_axes.set_ylabel(f"Observed {pair.terms.outcome.rate}")
    decision_axes.set_title("(b) Decision curves")
    style.add_bottom_legend(figure, draw_decision_curves(decision_axes, pair, curves, max_ticks=6))
