"""The data quality section: missing values, imputed bins, findings and excluded variables."""

import re
from functools import partial

from matplotlib.figure import Figure

from periop.evaluation.subgroup_levels import format_category_label
from periop.features.predictors import Predictors
from periop.harmonization.missingness import count_missing_cases
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import MISSING_CELL, capitalize_first_letter, format_sentence
from periop.reporting.suppression import SUPPRESSED_CELL

SEVERITY_LABELS = {"error": "Errors", "warning": "Warnings", "note": "Notes"}


def build_section(context: ReportContext) -> Section:
    """Build the data quality tables and charts of each site in `context`."""
    blocks: list[Block] = []
    if predictors := context.predictors:
        for site in context.cohorts:
            blocks += _build_missingness_blocks(context, predictors, site)
            blocks += _build_observed_bin_blocks(context, predictors, site)
            blocks.append(_build_findings_table(context, site))
        blocks.append(_build_excluded_variables_table(predictors))
    introduction = (
        "Missing data, and all values that were dropped or altered when the records were read."
    )
    return Section("data", "Data quality", introduction, blocks)


def _build_missingness_blocks(
    context: ReportContext, predictors: Predictors, site: str
) -> list[Block]:
    cohort, suppression = context.cohorts[site], context.suppression
    cases, terms = cohort.study_cases, context.get_terminology(site)
    # For an amount or a rate, no reading means zero.
    series = {
        name: variable
        for name, variable in predictors.series.items()
        if variable.kind not in ("amount", "rate")
    }
    static = {
        name: variable for name, variable in predictors.variables.items() if not variable.series
    }
    variables = static | series
    counts = count_missing_cases(cases, cohort.events, variables)
    missing = [
        (variable.label + " (series)" * variable.series, counts[name])
        for name, variable in variables.items()
        if name in counts
    ]
    missing.sort(key=lambda row: -row[1])
    site_title = context.get_site_title(site)
    name = context.add_site_suffix("missingness", site)
    note = (
        f"A series is missing for each {terms.case_noun} with no reading of it. Series of drugs, "
        "fluids and other amounts are not listed, because no entry means zero."
    )
    rows = [
        [label, suppression.format_count_with_percent(count, len(cases))]
        for label, count in missing
    ]
    table = Table(
        name,
        f"Missing values of the predictors at {site_title}",
        ["Predictor", f"{terms.case_count_header} without a value"],
        rows,
        note if predictors.series else "",
        is_collapsed=True,
    )
    bars = [
        (label, count / len(cases))
        for label, count in missing
        if count and not suppression.has_small_partition(count, len(cases))
    ][: style.MAX_BAR_COUNT]
    if not bars:
        return [table]
    complete_count = sum(count == 0 for _, count in missing)
    title = f"Predictors with the most missing values at {site_title}"
    draw = partial(_draw_fraction_bars, bars, table.header[1], style.ACCENT_COLOR, None)
    note = f"{complete_count} of the {len(missing)} listed are never missing. {table.note}"
    return [Chart(name, title, style.compute_chart_height(len(bars)), draw, note), table]


def _build_observed_bin_blocks(
    context: ReportContext, predictors: Predictors, site: str
) -> list[Block]:
    development, suppression = context.developments.get(site), context.suppression
    if development is None or development.series_density.is_empty():
        return []
    bins = [
        (predictors.variables[name].label, observed, observed + filled)
        for name, observed, filled in development.series_density.select(
            "variable", "observed_bins", "filled_bins"
        ).rows()
    ]
    bins.sort(key=lambda row: -row[1] / max(row[2], 1))
    name = context.add_site_suffix("observed_bins", site)
    title = f"Observed and filled (imputed) time bins at {context.get_site_title(site)}"
    rows = [
        [
            label,
            suppression.format_count_with_percent(observed_count, total),
            suppression.format_count_with_percent(total - observed_count, total),
        ]
        for label, observed_count, total in bins
    ]
    table = Table(name, title, ["Series", "Observed bins", "Filled bins"], rows, is_collapsed=True)
    bars = [
        (label, observed_count / total)
        for label, observed_count, total in bins
        if total and not suppression.has_small_partition(observed_count, total)
    ]
    if not bars:
        return [table]
    note = (
        f"A bin is {predictors.step_minutes:g} minutes. Colour marks the bins with a reading and "
        "grey those that were imputed."
    )
    draw = partial(_draw_fraction_bars, bars, "Bins with a reading", "#009e73", style.FILL_COLOR)
    return [
        Chart(
            name, title, style.compute_chart_height(len(_split_into_columns(bars)[0])), draw, note
        ),
        table,
    ]


def _split_into_columns(bars: list[tuple[str, float]]) -> list[list[tuple[str, float]]]:
    midpoint = (len(bars) + 1) // 2
    return [bars[:midpoint], bars[midpoint:]] if len(bars) > style.MAX_BAR_COUNT else [bars]


def _draw_fraction_bars(
    bars: list[tuple[str, float]],
    x_label: str,
    color: str,
    background_color: str | None,
    figure: Figure,
) -> None:
    columns = _split_into_columns(bars)
    for axes, column in zip(
        figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
    ):
        labels, fractions = zip(*column, strict=True)
        if background_color:
            axes.barh(range(len(column)), 1, height=0.7, color=background_color)
        max_label_length = 56 if len(columns) == 1 else 42
        style.draw_horizontal_bars(axes, labels, fractions, max_label_length, color=color)
        axes.set(xlim=(0, 1), xticks=[0, 0.25, 0.5, 0.75, 1][:: len(columns)], xlabel=x_label)
        style.set_percent_formatter(axes.xaxis)


def _build_findings_table(context: ReportContext, site: str) -> Table:
    cohort, suppression = context.cohorts[site], context.suppression
    rows, terms = [], context.get_terminology(site)
    for severity, group in SEVERITY_LABELS.items():
        for finding in cohort.findings.filter(severity=severity).to_dicts():
            subject, count, message = finding["subject"], finding["count"], finding["message"]
            variable = cohort.variables.get(subject)
            label = variable.label if variable else format_category_label(subject)
            if count and suppression.has_small_count(count):
                message = re.sub(rf"(?<![\d.,]){count}(?![.,]?\d)", SUPPRESSED_CELL, message)
            count_cell = MISSING_CELL if count is None else suppression.format_count(count)
            message = terms.replace_case_noun(suppression.redact_counts(message))
            rows.append([group, label, count_cell, format_sentence(message)])
    return Table(
        context.add_site_suffix("data_findings", site),
        f"Data dropped, altered or flagged in the files of {context.get_site_title(site)}",
        ["Severity", "Subject", "Count", "Finding"],
        rows,
        f"Counts cover all {terms.case_plural} in the files, eligible or not.",
        is_grouped=True,
        is_collapsed=all(row[0] == SEVERITY_LABELS["note"] for row in rows),
    )


def _build_excluded_variables_table(predictors: Predictors) -> Table:
    labels_by_reason: dict[str, list[str]] = {}
    for label, reason in predictors.left_out.items():
        labels_by_reason.setdefault(reason, []).append(label)
    rows = [
        [capitalize_first_letter(reason), "; ".join(labels)]
        for reason, labels in labels_by_reason.items()
    ]
    title = "Variables excluded from the predictors"
    return Table("left_out", title, ["Reason", "Variables"], rows, is_collapsed=True)
