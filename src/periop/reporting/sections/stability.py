"""The stability section: variability over folds, optimism and error analysis."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.diagnostics import FoldDiagnostics, OptimismEstimates
from periop.evaluation.results import format_rule_label
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section, Table
from periop.reporting.characteristics import build_characteristics_rows, describe_cells
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import format_mean_and_sd, format_number
from periop.reporting.result_tables import SHORT_METRIC_LABELS, get_metric_labels
from periop.reporting.suppression import SmallCellSuppression

OVERALL_METRICS = ("auroc", "auprc", "brier", "log_loss")
THRESHOLD_METRICS = ("sensitivity", "specificity", "ppv", "accuracy", "f1", "mcc", "hamming_loss")
PLOTTED_METRIC_ROWS = (("auroc", "auprc", "sensitivity"), ("f1", "brier", "log_loss"))
CONFUSION_MATRIX_CELLS = {
    "missed {outcome.events} (false negatives)": (1, False),
    "{outcome.events} with an alert": (1, True),
    "false alerts (false positives)": (0, True),
    "{outcome.non_events} without an alert": (0, False),
}


def build_section(context: ReportContext) -> Section:
    """Build the stability section, which is empty if `context` has no such diagnostics."""
    blocks: list[Block] = []
    for pair, diagnostics in context.internal_diagnostics:
        if folds := diagnostics.folds:
            blocks += _build_fold_metric_blocks(pair, folds)
        if diagnostics.optimism:
            blocks.append(_build_optimism_table(pair, diagnostics.optimism))
        if folds:
            blocks += [
                *_build_importance_charts(pair, folds),
                _build_error_analysis_table(pair, folds),
            ]
    introduction = (
        f"With few {context.terms.outcome.events}, a result depends on which patients were held "
        "out. The standard deviations (SD) quantify this variability. They are not confidence "
        "intervals, because the folds overlap."
    )
    title = "Overfitting and stability"
    return Section("stability", title, introduction + context.coverage_note, blocks)


def _build_fold_metric_blocks(pair: SitePairResults, folds: FoldDiagnostics) -> list[Block]:
    fold_metrics = {(row["model"], row["metric"]): row for row in folds.metric_summary.to_dicts()}
    fold_count = max(row["count"] for row in fold_metrics.values())
    scope = f"mean ± SD over {fold_count} folds" if fold_count > 1 else "in the test set"

    def build_table(name: str, title: str, columns: dict[str, str], note: str) -> Table:
        rows = [
            [label, *(format_mean_and_sd(fold_metrics[model, metric]) for metric in columns)]
            for model, label in pair.model_labels.items()
        ]
        header = ["Model", *columns.values()]
        return Table(
            pair.add_pair_suffix(name), pair.add_pair_title(f"{title}, {scope}"), header, rows, note
        )

    rule = format_rule_label(pair.context.parameters.thresholds.alert_rule)
    blocks: list[Block] = [
        build_table(
            "fold_measures",
            "Performance and overfitting",
            get_metric_labels(OVERALL_METRICS)
            | {"training_auroc": "AUROC on training rows", "auroc_gap": "Training − held-out"},
            "Average precision within small folds tends to be higher than when the folds are "
            "pooled.",
        )
    ]
    if pair.context.suppression.min_count:  # a fold's sensitivity discloses its false negatives
        return blocks
    note = (
        f"Each fold chose its threshold on its training data, by the rule “{rule}”. A fold in "
        "which a metric is undefined, such as PPV without alerts, is excluded from that mean."
    )
    labels = get_metric_labels(THRESHOLD_METRICS)
    blocks.append(build_table("fold_alerts", "Classification performance", labels, note))
    if fold_count > 1:
        blocks.append(
            Chart(
                pair.add_pair_suffix("models_over_folds"),
                pair.add_pair_title(f"Performance of each model, {scope}"),
                len(PLOTTED_METRIC_ROWS) * style.compute_chart_height(len(pair.model_labels) - 1),
                partial(_draw_model_comparison, pair, fold_metrics),
                "Lower is better for the Brier score and log loss.",
            )
        )
    return blocks


def _draw_model_comparison(
    pair: SitePairResults, fold_metrics: dict[tuple[str, str], ResultRow], figure: Figure
) -> None:
    def compute_error_bar(row: ResultRow) -> ResultRow:
        mean, sd = row["mean"] or 0, row["sd"] or 0
        upper_bound = np.inf if row["metric"] == "log_loss" else 1
        return {"value": row["mean"], "low": max(mean - sd, 0), "high": min(mean + sd, upper_bound)}

    subfigures = figure.subfigures(len(PLOTTED_METRIC_ROWS), squeeze=False)[:, 0]
    for subfigure, metrics in zip(subfigures, PLOTTED_METRIC_ROWS, strict=True):
        rows = [
            style.ForestRow(
                label,
                {metric: compute_error_bar(fold_metrics[model, metric]) for metric in metrics},
                pair.get_model_color(model),
            )
            for model, label in pair.model_labels.items()
        ]
        style.draw_forest_plot(subfigure, rows, get_metric_labels(metrics), {})


def _build_optimism_table(pair: SitePairResults, optimism: OptimismEstimates) -> Table:
    rows = [
        [
            SHORT_METRIC_LABELS[metric],
            pair.model_labels[model],
            *(format_number(value, 3) for value in (apparent, bias, apparent - bias)),
        ]
        for metric in optimism.estimates["metric"].unique(maintain_order=True)
        for model, _, apparent, bias in optimism.estimates.filter(metric=metric).rows()
    ]
    return Table(
        pair.add_pair_suffix("optimism"),
        pair.add_pair_title(f"Optimism, from {optimism.refit_count} bootstrap refits"),
        ["Measure", "Model", "On its training rows", "Optimism", "Corrected"],
        rows,
        f"Each refit resampled {pair.terms.sampling_units} and repeated the preprocessing and any "
        "feature selection, with the tuned hyperparameters fixed. The correction underestimates "
        "the optimism of a model that can memorise its training data, such as a tree ensemble: "
        "rely on the held-out results.",
        is_grouped=True,
    )


def _build_importance_charts(pair: SitePairResults, folds: FoldDiagnostics) -> list[Block]:
    if folds.importance.is_empty():
        return []
    top_variables = folds.importance.head(style.MAX_BAR_COUNT)
    overall_correlation, top_correlation = (
        format_number(folds.importance_correlation.get(key), 2) for key in ("all", "top_five")
    )
    return [
        Chart(
            pair.add_pair_suffix("importance_over_folds"),
            pair.add_pair_title(
                f"The {len(top_variables)} most important predictors in "
                f"{pair.model_labels[folds.explained_model]}"
            ),
            style.compute_chart_height(len(top_variables)),
            partial(_draw_importance, top_variables, pair.get_model_color(folds.explained_model)),
            "Mean ± SD over the folds of the first repeat. Between two folds, the importances have "
            f"a mean rank correlation of {overall_correlation}, and those of the top five a mean "
            f"correlation of {top_correlation}. Folds share most of their rows, which inflates "
            "both.",
        )
    ]


def _draw_importance(top_variables: pl.DataFrame, color: str, figure: Figure) -> None:
    axes = figure.subplots()
    style.draw_horizontal_bars(
        axes,
        top_variables["label"].to_list(),
        top_variables["mean"],
        color=color,
        xerr=top_variables["sd"],
        error_kw={"linewidth": 0.8, "ecolor": style.TEXT_COLOR},
    )
    axes.set(xlabel="Mean absolute attribution (calibrated log odds)", xlim=(0, None))
    frequency_axis = axes.secondary_yaxis("right")
    frequency_axis.set_yticks(
        range(len(top_variables)), [f"{fraction:.0%}" for fraction in top_variables["top_share"]]
    )
    frequency_axis.set_ylabel("Folds in top five")
    frequency_axis.tick_params(length=0)


def _build_error_analysis_table(pair: SitePairResults, folds: FoldDiagnostics) -> Table:
    context = pair.context
    assert context.predictors is not None
    cohort, suppression = context.cohorts[pair.train_site], context.suppression
    if not (cohort.site.simulated or context.parameters.report.show_single_cases):
        suppression = SmallCellSuppression(max(suppression.min_count, MIN_PATIENT_COUNT))
    cases = cohort.study_cases.join(folds.alerts.drop("outcome"), on="case_id")
    columns = {
        name.format(outcome=pair.terms.outcome).capitalize(): cases.filter(
            outcome=y_true, alert=has_alert
        )
        for name, (y_true, has_alert) in CONFUSION_MATRIX_CELLS.items()
    }
    variables = context.predictors.numeric_variables | context.predictors.categorical_variables
    sum_constraints = [list(columns)[:2], list(columns)[2:]]
    count_row, _event_row, *rows = build_characteristics_rows(
        columns, sum_constraints, variables, suppression, pair.terms
    )
    return Table(
        pair.add_pair_suffix("errors"),
        pair.add_pair_title(f"Error analysis of the alerts of {pair.primary_model_label}"),
        ["Variable", "Characteristic", *columns],
        [count_row, *rows],
        f"For held-out {pair.terms.case_plural} at the alert threshold. "
        f"{describe_cells(pair.terms)}"
        + f" Counts under {suppression.min_count} are hidden."
        * bool(suppression.min_count),
        is_grouped=True,
        is_collapsed=True,
    )
