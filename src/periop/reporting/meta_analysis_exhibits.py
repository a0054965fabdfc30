"""The forest plots and tables of a meta-analysis."""

from collections.abc import Callable, Mapping
from functools import partial

from periop.evaluation.group_statistics import POOLING_SCALES
from periop.evaluation.results import METRIC_LABELS
from periop.features.grouping import POOLED_GROUP
from periop.reporting.blocks import Chart, Table
from periop.reporting.context import ResultRow
from periop.reporting.forest_plot import (
    ForestAxis,
    ForestEntry,
    compute_forest_height_inches,
    draw_meta_analysis,
)
from periop.reporting.formatting import (
    MISSING_CELL,
    format_estimate,
    format_number,
    format_p_value,
    format_percent,
)
from periop.reporting.meta_analysis_view import METRIC_NOUNS, MetaAnalysisView
from periop.reporting.result_tables import get_metric_headers
from periop.reporting.suppression import SUPPRESSED_CELL

POOLED_LABEL = "Pooled (random effects)"
_AXES = {
    "auroc": ForestAxis("AUROC", (0.3, 1)),
    "calibration_slope": ForestAxis("Calibration slope", (-0.5, 2.5), 1),
    "observed_expected": ForestAxis("Observed / expected", (0.1, 10), 1, is_logarithmic=True),
}


def get_forest_name(metric: str) -> str:
    """Return the name of the forest plot of `metric`."""
    return f"forest_{metric}"


def build_forest_charts(
    view: MetaAnalysisView, subject: str, add_suffix: Callable[[str], str] = str
) -> list[Chart]:
    """Build a forest plot of each metric of `view` that some group has.

    Args:
        view: The results.
        subject: Completes each title, as in "AUROC of the logistic model by surgeon".
        add_suffix: Makes each chart's name unique in the report.
    """
    header = (
        view.group_header,
        f"{view.terms.event_count_header} / total",
        "Estimate (95% CI)",
        "Weight",
    )
    charts = []
    for metric, axis in _AXES.items():
        entries = _build_forest_entries(view, metric)
        if any(entry.value is not None for entry in entries):
            charts.append(
                Chart(
                    add_suffix(get_forest_name(metric)),
                    f"{METRIC_LABELS[metric]} {subject}",
                    compute_forest_height_inches(entries),
                    partial(draw_meta_analysis, header, entries, axis),
                    _describe_forest_plot(view, metric),
                )
            )
    return charts


def _build_forest_entries(view: MetaAnalysisView, metric: str) -> list[ForestEntry]:
    entries = []
    for group, label in (view.labels | {POOLED_GROUP: POOLED_LABEL}).items():
        if group in view.suppressed_groups:
            entries.append(ForestEntry("group", (label, SUPPRESSED_CELL, SUPPRESSED_CELL, "")))
            continue
        row = view.get_row(group, metric)
        events, cases, _ = _format_counts(view, row)
        cells = (
            label,
            cases if cases in (SUPPRESSED_CELL, MISSING_CELL) else f"{events} / {cases}",
            format_estimate(metric, row),
            format_percent(row["weight"]),
        )
        numbers = (row[column] for column in ("value", "low", "high", "weight"))
        entries.append(ForestEntry("pooled" if group == POOLED_GROUP else "group", cells, *numbers))
    summary = view.get_summary(metric)
    cells = ("95% prediction interval", "", view.format_prediction_interval(metric), "")
    limits = summary["prediction_low"], summary["prediction_high"]
    return [*entries, ForestEntry("prediction", cells, None, *limits)]


def _format_counts(view: MetaAnalysisView, row: ResultRow) -> list[str]:
    """Format the events, cases and expected events of `row`."""
    if row["group"] == POOLED_GROUP:
        if view.suppressed_groups:  # its difference from the cohort's total could be a small count
            return [SUPPRESSED_CELL] * 3
        if row["exclusion"]:
            return [MISSING_CELL] * 3
    return [*map(format_number, (row["deaths"], row["cases"])), format_number(row["expected"], 1)]


def _describe_forest_plot(view: MetaAnalysisView, metric: str) -> str:
    summary = view.get_summary(metric)
    if summary["exclusion"]:
        return f"Nothing is pooled: {view.describe_exclusion(summary['exclusion'])}."
    p_value = f"= {format_p_value(summary['p_value'])}".replace("= <", "< ")
    return (
        f"A square’s area is the {view.noun}’s weight, and its line the 95% confidence interval "
        f"(CI). The diamond is the pooled {METRIC_NOUNS[metric]} with its CI. The prediction "
        f"interval is for the true value in a new {view.noun}. Heterogeneity: "
        f"τ² = {format_number(summary['tau_squared'], 4)} on the {summary['scale']} scale, "
        f"I² = {format_number(100 * summary['i_squared'])}%, P {p_value}."
    )


def build_heterogeneity_table(
    name: str, title: str, views: Mapping[str, MetaAnalysisView]
) -> Table:
    """Build the table `name`, with `title`, of the pooled results of `views` by model label."""
    rows = []
    for model_label, view in views.items():
        for metric in POOLING_SCALES:
            summary = view.get_summary(metric)
            i_squared = summary["i_squared"]
            rows.append(
                [
                    model_label,
                    METRIC_LABELS[metric],
                    format_number(summary["groups"]),
                    format_estimate(metric, summary),
                    view.format_prediction_interval(metric),
                    format_number(summary["tau_squared"], 4),
                    MISSING_CELL if i_squared is None else f"{format_number(100 * i_squared)}%",
                    format_number(summary["q"], 1),
                    format_p_value(summary["p_value"]),
                ]
            )
    noun = next(iter(views.values())).noun
    header = ["Model", "Measure", f"{noun.capitalize()}s", "Pooled (95% CI)"]
    header += ["95% prediction interval", "τ²", "I²", "Q", "P"]
    note = (
        f"τ² is the variance between {noun}s: of the logit of the AUROC, of the slope and of the "
        "logarithm of the ratio. I² is the share of the total variance that it makes up. P tests "
        f"for heterogeneity by Cochran’s Q. All three are imprecise with few {noun}s, and a "
        "prediction interval is too narrow if τ² is underestimated."
    )
    return Table(name, title, header, rows, note, is_grouped=True)


def build_group_table(
    name: str, title: str, views: Mapping[str, MetaAnalysisView], *, is_collapsed: bool
) -> Table:
    """Build a table of each group's results in `views`, which are by model label.

    `name`, `title` and `is_collapsed` are as in `Table`.
    """
    rows = []
    for model_label, view in views.items():
        for group, label in view.labels.items():
            results = {metric: view.get_row(group, metric) for metric in POOLING_SCALES}
            events, cases, expected = _format_counts(view, results["auroc"])
            cells = [cases, events, expected, *map(format_estimate, results, results.values())]
            if group in view.suppressed_groups:
                cells = [SUPPRESSED_CELL] * len(cells)
            rows.append([model_label, label, *cells])
    view = next(iter(views.values()))
    header = ["Model", view.noun.capitalize(), view.terms.case_count_header]
    header += [view.terms.event_count_header, "Expected", *get_metric_headers(POOLING_SCALES)]
    note = (
        "In parentheses, 95% confidence intervals (CI) from the standard errors that the "
        "meta-analysis uses. They can differ slightly from bootstrap CIs."
    )
    return Table(name, title, header, rows, note, is_grouped=True, is_collapsed=is_collapsed)
