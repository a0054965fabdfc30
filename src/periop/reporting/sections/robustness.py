"""The robustness section: sensitivity analyses, earlier prediction and drift by year."""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.results import ANALYSIS_LABELS
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import (
    extract_estimate,
    format_difference,
    format_estimate,
    format_number,
    format_percent,
)
from periop.reporting.result_tables import (
    PRIMARY_METRICS,
    SHORT_METRIC_LABELS,
    build_site_pair_table,
    format_estimates,
    get_metric_headers,
)
from periop.reporting.suppression import SUPPRESSED_CELL


def build_section(context: ReportContext) -> Section:
    """Build the sensitivity analyses and the results by lead time and year from `context`."""
    terms = context.terms
    header = [
        "Analysis",
        terms.case_count_header,
        terms.event_count_header,
        *get_metric_headers(PRIMARY_METRICS),
    ]
    note = f"No model was refitted. {context.confidence_interval_note}"
    blocks: list[Block] = [
        build_site_pair_table(
            context,
            name,
            title,
            header,
            partial(_build_sensitivity_analysis_rows, is_primary),
            note=note,
            is_collapsed=not is_primary,
        )
        for name, title, is_primary in (
            ("robustness", "Sensitivity analyses", True),
            ("robustness_other_models", "Sensitivity analyses of the other models", False),
        )
    ]
    blocks.append(
        build_site_pair_table(
            context,
            "earlier_prediction",
            f"Prediction before the end of {terms.period_name}",
            [
                "Model",
                "Minutes early",
                f"Short {terms.case_plural}",
                "AUROC",
                "Change in AUROC",
                *get_metric_headers(PRIMARY_METRICS[1:]),
            ],
            _build_lead_time_rows,
            note=(
                "Later readings were removed before imputation, and the duration is the time "
                f"elapsed. A short {terms.case_noun} is no longer than the lead time, and keeps "
                f"its first bin. {note}"
            ),
        )
    )
    for pair in context.reportable_pairs:
        years = [
            year
            for year, is_visible in _get_yearly_results(pair)
            if is_visible and year["value"] is not None
        ]
        if len(years) > 1:
            title = pair.add_pair_title(
                f"Observed/expected ratio by year, for {pair.primary_model_label}"
            )
            draw = partial(
                _draw_yearly_calibration, years, pair.get_model_color(pair.primary_model)
            )
            chart_note = "Lines are 95% CIs. Drift away from 1 indicates a need for recalibration."
            blocks.append(Chart(pair.add_pair_suffix("by_year"), title, 2.3, draw, chart_note))
    header = [
        "Model and year",
        terms.case_count_header,
        terms.event_count_header,
        f"Expected {terms.outcome.events}",
        SHORT_METRIC_LABELS["observed_expected"],
    ]
    title = f"Observed and expected {terms.outcome.events} by year"
    note = f"A year of fewer than {MIN_PATIENT_COUNT} {terms.sampling_units} is not listed."
    blocks.append(
        build_site_pair_table(
            context, "by_year", title, header, _build_yearly_rows, note=note, is_collapsed=True
        )
    )
    introduction = (
        "Sensitivity of the results to patient selection, missing inputs, prediction time and "
        "calendar year."
    )
    return Section("robustness", "Robustness", introduction, blocks)


def _build_sensitivity_analysis_rows(
    for_primary_model: bool, pair: SitePairResults
) -> list[list[str]]:
    rows = []
    for model, label in pair.model_labels.items():
        analyses = list(pair.iter_groups("robustness", "analysis", model=model))
        if (model == pair.primary_model) != for_primary_model or len(analyses) < 2:
            continue
        for first_row, results in analyses:
            cells = [
                format_number(first_row["cases"]),
                format_number(first_row["deaths"]),
                *format_estimates(results, PRIMARY_METRICS),
            ]
            if pair.is_small_subset(first_row):
                cells = [SUPPRESSED_CELL] * len(cells)
            analysis = ANALYSIS_LABELS[first_row["analysis"]].format(case=pair.terms.case_noun)
            rows.append([f"{label}: {analysis}", *cells])
    return rows


def _build_lead_time_rows(pair: SitePairResults) -> list[list[str]]:
    rows = []
    for model, label in pair.model_labels.items():
        case_count = pair.get_rows("sizes", model=model)[0]["cases"]
        for first_row, results in pair.iter_groups("lead_times", "lead_minutes", model=model):
            auroc, *other_cells = format_estimates(results, PRIMARY_METRICS)
            change = format_difference("auroc", extract_estimate(results["auroc"], "change"))
            fraction = first_row["short_share"]
            is_suppressed = pair.context.suppression.has_small_partition(
                round((fraction or 0) * case_count), case_count
            )
            short_cell = SUPPRESSED_CELL if is_suppressed else format_percent(fraction)
            rows.append(
                [label, f"{first_row['lead_minutes']:g}", short_cell, auroc, change, *other_cells]
            )
    return rows


def _get_yearly_results(pair: SitePairResults) -> list[tuple[ResultRow, bool]]:
    """Return the primary model's row for each year, and whether it may be displayed."""
    years = pair.get_rows("by_year", model=pair.primary_model)
    counts = ([year[column] for year in years] for column in ("cases", "deaths"))
    suppressed = pair.context.suppression.find_suppressed_groups(*counts)
    return [(year, index not in suppressed) for index, year in enumerate(years)]


def _build_yearly_rows(pair: SitePairResults) -> list[list[str]]:
    rows = []
    for year, is_visible in _get_yearly_results(pair):
        cells = [
            format_number(year["cases"]),
            format_number(year["deaths"]),
            format_number(year["expected"], 1),
        ]
        cells.append(format_estimate("observed_expected", year))
        rows.append(
            [
                f"{pair.primary_model_label}: {year['year']}",
                *(cells if is_visible else [SUPPRESSED_CELL] * 4),
            ]
        )
    return rows


def _draw_yearly_calibration(yearly_results: list[ResultRow], color: str, figure: Figure) -> None:
    axes = figure.subplots()
    for year in yearly_results:
        axes.plot([year["year"]] * 2, [year["low"], year["high"]], color=color)
        axes.plot(year["year"], year["value"], "o", color=color, markersize=4)
    axes.axhline(1, **style.REFERENCE_LINE_STYLE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(xlabel="Year", ylabel=SHORT_METRIC_LABELS["observed_expected"], ylim=(0, None))
