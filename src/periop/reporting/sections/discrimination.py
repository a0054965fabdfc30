"""The discrimination section: ROC and precision-recall curves, and paired differences."""

from functools import partial
from itertools import combinations

from matplotlib.figure import Figure

from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import (
    MISSING_CELL,
    format_mean_and_sd,
    format_metric_value,
    format_percent,
)
from periop.reporting.result_tables import (
    COMPARISON_METRICS,
    build_model_metrics_table,
    build_site_pair_table,
    describe_comparisons,
    format_comparison,
    get_metric_headers,
    get_metric_labels,
)

VARIABILITY_LABELS = {
    "folds": "within each of {} folds",
    "repeats": "pooled, in each of {} repeats",
}
FOLD_SPREAD_NOTE = (
    "The other tables pool the folds of the first repeat. A pooled AUROC below the one within "
    "folds means that the folds’ risks are on slightly different scales."
)
GROUP_SPREAD_NOTE = "Each fold is a held-out group. These means are not weighted by its size."


def build_section(context: ReportContext) -> Section:
    """Build the performance table, the curves and the paired differences from `context`."""
    blocks: list[Block] = [
        build_model_metrics_table(
            context,
            "performance",
            "Performance of each model",
            ("auroc", "auprc", "brier", "calibration_slope", "observed_expected"),
        )
    ]
    for pair in context.reportable_pairs:
        prevalence = format_percent(pair.event_rate)
        if pair.get_table("roc").height:
            blocks.append(
                Chart(
                    pair.add_pair_suffix("roc_and_precision_recall"),
                    pair.add_pair_title(
                        "Receiver operating characteristic and precision–recall curves"
                    ),
                    3.5 + 0.3 * ((len(pair.model_labels) + 3) // 4),
                    partial(_draw_roc_and_precision_recall, pair),
                    "Thin grey lines show chance performance, which for precision is the "
                    f"prevalence, {prevalence}. The legend gives AUROC / average precision."
                    + pair.describe_coverage(),
                )
            )
    if len(context.reportable_pairs) == 1 and len(context.reportable_pairs[0].model_labels) > 1:
        blocks.append(_build_comparison_chart(context.reportable_pairs[0]))
    terms = context.terms
    header = [
        "Comparison",
        *get_metric_headers(COMPARISON_METRICS),
        "P for AUROC (DeLong)",
        terms.case_count_header,
    ]
    note = (
        f"First model minus second, on the {terms.case_plural} that both score. For the Brier "
        f"score, a negative difference favours the first. {describe_comparisons(context)}"
    )
    if any(
        pair.is_cross_validated and "asa" in pair.model_labels for pair in context.reportable_pairs
    ):
        note += (
            " These comparisons use the ASA class itself, which can discriminate better than its "
            "predicted risks pooled over folds."
        )
    has_groups = any(pair.grouping_variable for pair in context.reportable_pairs)
    if has_groups:
        note += (
            " A difference over all held-out groups can arise from comparisons between groups "
            "alone. Compare the pooled estimates too."
        )
    build_primary_rows = partial(_build_difference_rows, True)
    build_other_rows = partial(_build_difference_rows, False)
    blocks += [
        build_site_pair_table(
            context, "differences", "Paired differences", header, build_primary_rows, note=note
        ),
        build_site_pair_table(
            context,
            "other_differences",
            "Paired differences between the other models",
            header,
            build_other_rows,
            note=note,
            is_collapsed=True,
        ),
        build_site_pair_table(
            context,
            "folds_and_repeats",
            "Mean ± standard deviation over folds and repeats",
            ["Model", "Computed", *get_metric_headers(COMPARISON_METRICS)],
            _build_variability_rows,
            note=GROUP_SPREAD_NOTE if has_groups else FOLD_SPREAD_NOTE,
        ),
    ]
    introduction = (
        "Discrimination is a model’s ability to assign higher risks to patients who "
        f"{terms.outcome.had_event} than to those who {terms.outcome.had_no_event}. The area under "
        "the receiver operating characteristic curve (AUROC, or c-statistic) is 0.5 by chance and "
        "at most 1. Average precision is more informative for a rare outcome; its chance level is "
        "the prevalence."
    )
    return Section("discrimination", "Discrimination", introduction, blocks)


def _build_comparison_chart(pair: SitePairResults) -> Chart:
    rows = pair.build_forest_rows()
    panels = get_metric_labels(COMPARISON_METRICS[:2])
    return Chart(
        "model_comparison",
        "Discrimination of each model",
        style.compute_chart_height(len(rows)),
        partial(style.draw_forest_plot, rows=rows, metrics=panels, guides={}),
        "Lines are 95% CIs. Models whose CIs overlap may still differ: see the paired differences."
        + pair.describe_coverage(),
    )


def _build_difference_rows(for_primary_model: bool, pair: SitePairResults) -> list[list[str]]:
    rows = []
    for model, reference in combinations(pair.model_labels, 2):
        if (model == pair.primary_model) == for_primary_model and (
            cells := format_comparison(pair, model, reference)
        ):
            paired_counts = pair.get_rows("differences", model=model, reference=reference)[0]
            name = f"{pair.model_labels[model]} − {pair.model_labels[reference]}"
            rows.append([name, *cells, pair.format_case_count(paired_counts)])
    return rows


def _build_variability_rows(pair: SitePairResults) -> list[list[str]]:
    return [
        [
            label,
            VARIABILITY_LABELS[scope].format(first_row["count"]),
            *(
                format_mean_and_sd(results[metric]) if metric in results else MISSING_CELL
                for metric in COMPARISON_METRICS
            ),
        ]
        for scope in VARIABILITY_LABELS
        for model, label in pair.model_labels.items()
        for first_row, results in pair.iter_groups("spread", "model", model=model, over=scope)
    ]


def _draw_roc_and_precision_recall(pair: SitePairResults, figure: Figure) -> None:
    roc_axes, pr_axes = figure.subplots(1, 2)
    entries = []
    for model, label in pair.model_labels.items():
        curve = pair.get_table("roc", model=model)
        (line,) = roc_axes.plot(
            curve["false_positive_rate"], curve["sensitivity"], **pair.get_line_style(model)
        )
        curve = pair.get_table("precision_recall", model=model)
        pr_axes.plot(
            curve["recall"], curve["precision"], drawstyle="steps-pre", **pair.get_line_style(model)
        )
        results = pair.get_rows_by_metric("metrics", model=model)
        values = " / ".join(
            format_metric_value(metric, results[metric]["value"]) for metric in ("auroc", "auprc")
        )
        entries.append((line, f"{style.wrap_legend_label(label)}\n{values}"))
    prevalence = pair.event_rate
    roc_axes.plot([0, 1], [0, 1], **style.REFERENCE_LINE_STYLE)
    pr_axes.axhline(prevalence, **style.REFERENCE_LINE_STYLE)
    roc_axes.set(title="(a) ROC", xlabel="1 − specificity", ylabel="Sensitivity", ylim=(0, 1.01))
    pr_axes.set(title="(b) Precision–recall", xlabel="Sensitivity (recall)", ylim=(0, 1.01))
    pr_axes.set_ylabel("Positive predictive value (precision)")
    if prevalence < 0.03:  # on a linear axis, the curves for a rare outcome are all near zero
        pr_axes.set(yscale="log", ylim=(prevalence / 1.5, 1.05))
        pr_axes.set_ylabel("Positive predictive value (log scale)")
        style.set_log_ticks(pr_axes.yaxis, prevalence / 1.5, 1, max_ticks=8)
    for axes in (roc_axes, pr_axes):
        axes.set_xlim(-0.005, 1)
        axes.grid()
        style.set_percent_formatter(axes.xaxis)
        style.set_percent_formatter(axes.yaxis)
    style.add_bottom_legend(figure, entries)
