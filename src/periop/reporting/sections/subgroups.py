"""The subgroups and fairness section: performance within each subgroup."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section, Table
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import (
    capitalize_first_letter,
    format_difference,
    format_number,
    format_p_value,
)
from periop.reporting.result_tables import format_estimates, get_metric_headers, get_metric_labels
from periop.reporting.suppression import SUPPRESSED_CELL

SUBGROUP_METRICS = (
    "auroc",
    "auprc",
    "observed_expected",
    "calibration_slope",
    "sensitivity",
    "missed_deaths",
)
PLOTTED_METRICS = ("auroc", "observed_expected", "sensitivity")
MAX_FOREST_ROWS = 45


def build_section(context: ReportContext) -> Section:
    """Build the subgroup forest plots and tables from `context`."""
    blocks: list[Block] = []
    for pair in context.reportable_pairs:
        charts = _build_subgroup_charts(pair)
        blocks += [
            *charts,
            _build_subgroup_table(pair, [pair.primary_model], is_collapsed=bool(charts)),
        ]
        blocks += [
            _build_subgroup_table(pair, list(pair.model_labels)[1:], is_collapsed=True),
            _build_differences_table(pair),
        ]
    units, outcome = context.terms.sampling_units, context.terms.outcome
    introduction = (
        "These analyses are exploratory, and are not adjusted for multiple comparisons. A subgroup "
        f"with fewer than {context.parameters.evaluation.min_deaths} {outcome.events} or "
        f"{outcome.non_events} is not estimable, so the model’s performance in it is unknown. "
        f"Levels with fewer than {MIN_PATIENT_COUNT} {units} are pooled, and a subgroup of so few "
        "is not listed."
    )
    return Section("subgroups", "Subgroups and fairness", introduction, blocks)


def iter_subgroup_results(
    pair: SitePairResults, model: str
) -> Iterator[tuple[ResultRow, dict[str, ResultRow] | None]]:
    """Yield the first row of each subgroup of `pair`, and the results of `model` by metric.

    The results are None if they are suppressed. Sensitivity and missed events are omitted if
    they alone would disclose a small count.
    """
    suppression = pair.context.suppression
    totals = pair.get_rows("sizes", model=model)[0]
    for variable in pair.get_table("subgroups", model=model)["variable"].unique(
        maintain_order=True
    ):
        levels = list(pair.iter_groups("subgroups", "level", model=model, variable=variable))
        case_counts, event_counts = (
            [first_row[column] for first_row, _ in levels] for column in ("cases", "deaths")
        )
        unrecorded = totals["cases"] - sum(case_counts), totals["deaths"] - sum(event_counts)
        suppressed = suppression.find_suppressed_groups(
            [*case_counts, unrecorded[0]], [*event_counts, unrecorded[1]]
        )
        false_negatives = [
            int(results["missed_deaths"]["value"] or 0) if "missed_deaths" in results else 0
            for _, results in levels
        ]
        suppressed_alerts = suppression.find_suppressed_groups(event_counts, false_negatives)
        for index, (first_row, results) in enumerate(levels):
            if suppression.has_small_count(first_row["cases"]):
                first_row = first_row | {"level": "A rare value"}
            if index in suppressed_alerts:
                results = {
                    metric: row
                    for metric, row in results.items()
                    if metric not in SUBGROUP_METRICS[-2:]
                }
            yield first_row, None if index in suppressed else results


def _format_level(pair: SitePairResults, row: ResultRow) -> str:
    """Capitalize a supplied level. A study's levels are already display labels."""
    return capitalize_first_letter(row["level"]) if pair.has_supplied_predictions else row["level"]


def _build_subgroup_table(pair: SitePairResults, models: list[str], is_collapsed: bool) -> Table:
    is_primary = models == [pair.primary_model]
    has_alerts = pair.get_table("operating_points").height > 0
    metrics = SUBGROUP_METRICS if has_alerts else SUBGROUP_METRICS[:-2]
    rows = []
    for model in models:
        for first_row, results in iter_subgroup_results(pair, model):
            cells = [SUPPRESSED_CELL] * (2 + len(metrics))
            if results is not None:
                estimates = format_estimates(results, metrics)
                cells = [format_number(first_row["cases"]), format_number(first_row["deaths"])]
                cells += [
                    cell if metric in results else SUPPRESSED_CELL
                    for metric, cell in zip(metrics, estimates, strict=True)
                ]
            group = (
                first_row["variable"]
                if is_primary
                else f"{pair.model_labels[model]}: {first_row['variable']}"
            )
            rows.append([group, _format_level(pair, first_row), *cells])
    return Table(
        pair.add_pair_suffix("subgroups" if is_primary else "subgroups_other_models"),
        pair.add_pair_title(
            f"{pair.primary_model_label if is_primary else 'The other models'} in each subgroup"
        ),
        [
            "Variable",
            "Subgroup",
            pair.terms.case_count_header,
            pair.terms.event_count_header,
            *get_metric_headers(metrics, pair.terms.outcome),
        ],
        rows,
        f"Sensitivity and missed {pair.terms.outcome.events} are at the alert threshold. "
        * has_alerts
        + pair.context.confidence_interval_note,
        is_grouped=True,
        is_collapsed=is_collapsed,
    )


def _build_differences_table(pair: SitePairResults) -> Table:
    differences = pair.get_rows("subgroup_differences")
    model, reference = (
        (differences[0]["model"], differences[0]["reference"])
        if differences
        else (pair.primary_model,) * 2
    )
    visible_levels = {
        (row["variable"], row["level"])
        for row, results in iter_subgroup_results(pair, model)
        if results
    }
    rows = [
        [
            row["variable"],
            row["level"],
            format_number(row["cases"]),
            format_number(row["deaths"]),
            format_difference("auroc", row),
            format_p_value(row["p_value"]),
        ]
        for row in differences
        if (row["variable"], row["level"]) in visible_levels
    ]
    return Table(
        pair.add_pair_suffix("subgroup_differences"),
        pair.add_pair_title(
            f"{pair.model_labels[model]} minus {pair.model_labels[reference]} in each subgroup"
        ),
        [
            "Variable",
            "Subgroup",
            pair.terms.case_count_header,
            pair.terms.event_count_header,
            "Difference in AUROC",
            "P",
        ],
        rows,
        "Exploratory. The 95% CIs and unadjusted P values use DeLong’s method.",
        is_grouped=True,
        is_collapsed=True,
    )


def _build_subgroup_charts(pair: SitePairResults) -> list[Chart]:
    rows, variable = [], None
    for first_row, results in iter_subgroup_results(pair, pair.primary_model):
        if results and first_row["estimable"]:
            if first_row["variable"] != variable:
                rows.append(style.ForestRow(variable := first_row["variable"]))
            level = style.truncate_label(_format_level(pair, first_row), 26)
            label = f"{level} ({first_row['deaths']:,}/{first_row['cases']:,})"
            rows.append(style.ForestRow(label, results, pair.get_model_color(pair.primary_model)))
    if not rows:
        return []
    note = (
        f"In parentheses, {pair.terms.outcome.events} / {pair.terms.case_plural}. Horizontal "
        "lines are 95% CIs. Reference lines mark the overall AUROC and a ratio of 1. Only "
        "estimable subgroups are drawn"
        f"{', and only the first of them' * (len(rows) > MAX_FOREST_ROWS)}; see the table for any "
        "others."
    )
    rows = rows[:MAX_FOREST_ROWS]
    title = pair.add_pair_title(f"{pair.primary_model_label} by subgroup")
    height = style.compute_chart_height(len(rows))
    draw = partial(_draw_subgroup_forest_plot, pair, rows)
    return [Chart(pair.add_pair_suffix("subgroups"), title, height, draw, note)]


def _draw_subgroup_forest_plot(
    pair: SitePairResults, rows: list[style.ForestRow], figure: Figure
) -> None:
    overall_auroc = pair.get_rows_by_metric("metrics", model=pair.primary_model)["auroc"]["value"]
    panels = get_metric_labels(
        metric for metric in PLOTTED_METRICS if any(metric in (row.results or {}) for row in rows)
    )
    style.draw_forest_plot(figure, rows, panels, {"auroc": overall_auroc, "observed_expected": 1})
    if "sensitivity" in panels:
        style.set_percent_formatter(figure.axes[-1].xaxis)
