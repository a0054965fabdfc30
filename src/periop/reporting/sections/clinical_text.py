"""The clinical text section: the added value of free text, and its performance alone."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.diagnostics import TextDiagnostics
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Paragraph, Section, Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import format_estimate, format_number, format_percent
from periop.reporting.result_tables import (
    COMPARISON_METRICS,
    build_site_pair_table,
    format_comparison,
    format_estimates,
    get_metric_headers,
)
from periop.reporting.suppression import SUPPRESSED_CELL

TEXT_ONLY_MODEL_DESCRIPTION = (
    "a ridge regression on the frozen embeddings, fitted and calibrated on the training data"
)


def build_section(context: ReportContext) -> Section:
    """Build the section on free text, which is empty if `context` has no text model."""
    blocks: list[Block] = [
        Paragraph(note, context.get_site_title(site), is_warning=True)
        for site, diagnostics in context.diagnostics.items()
        for note in diagnostics.notes
    ]
    blocks.append(
        build_site_pair_table(
            context,
            "gain_from_text",
            "Added value of text: paired differences",
            ["Model", *get_metric_headers(COMPARISON_METRICS), "P for AUROC (DeLong)"],
            _build_text_comparison_rows,
            note=(
                "For the Brier score, a difference below zero favours the text. "
                f"{context.confidence_interval_note} The CI for the difference in AUROC uses "
                "DeLong’s method."
            ),
        )
    )
    for pair, diagnostics in context.internal_diagnostics:
        if text_diagnostics := diagnostics.text:
            blocks += [
                *_build_embedding_charts(pair, text_diagnostics),
                _build_frequent_texts_table(pair, text_diagnostics),
            ]
    introduction = (
        "The added predictive value of the free-text diagnosis and procedure over the other "
        "predictors."
    )
    return Section("text", "Clinical text", introduction, blocks)


def _build_text_comparison_rows(pair: SitePairResults) -> list[list[str]]:
    models = {"model": "bert_dnn", "reference": "dnn"}
    if not (difference_cells := format_comparison(pair, **models)):
        return []
    return [
        *(
            [
                pair.model_labels[model],
                *format_estimates(
                    pair.get_rows_by_metric("metrics", model=model), COMPARISON_METRICS
                ),
                "",
            ]
            for model in models.values()
        ),
        ["Difference", *difference_cells],
    ]


def _build_embedding_charts(pair: SitePairResults, diagnostics: TextDiagnostics) -> list[Block]:
    if diagnostics.tsne_points.is_empty():
        return []
    # A marker often represents one event, and a common outcome would mark most of the texts.
    has_markers = not (pair.context.suppression.min_count or pair.is_outcome_common)
    marker_label = f"A text with at least one {pair.terms.outcome.event}" if has_markers else None
    return [
        Chart(
            pair.add_pair_suffix("text_embeddings"),
            pair.add_pair_title("t-SNE projection of the embeddings of the held-out texts"),
            4.8,
            partial(_draw_embedding_scatter, diagnostics.tsne_points, marker_label),
            f"Each of the {len(diagnostics.tsne_points):,} points is a text that at least "
            f"{MIN_PATIENT_COUNT} {pair.terms.sampling_units} share, sized by its frequency. "
            "Similar texts lie close together; the axes and the distances between clusters are not "
            f"interpretable. The risk is from {TEXT_ONLY_MODEL_DESCRIPTION}.",
        )
    ]


def _draw_embedding_scatter(points: pl.DataFrame, marker_label: str | None, figure: Figure) -> None:
    points = points.sort("risk").with_columns(size=7 * pl.col("cases").sqrt())
    low, high = np.quantile(points["risk"].to_numpy(), [0.01, 0.99]) * [0.99, 1.01]
    axes = figure.subplots()
    x, y, size, risk = points.select("x", "y", "size", "risk").to_numpy().T
    scatter = axes.scatter(
        x, y, size, risk, cmap="viridis_r", norm=LogNorm(low, high), linewidths=0
    )
    colorbar = figure.colorbar(scatter, label="Risk from the text alone", aspect=30, extend="both")
    style.set_log_ticks(colorbar.ax.yaxis, low, high)
    style.set_percent_formatter(colorbar.ax.yaxis)
    axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    if marker_label:
        x, y, size = points.filter(pl.col("deaths") > 0).select("x", "y", "size").to_numpy().T
        event_markers = axes.scatter(
            x, y, size + 30, facecolors="none", edgecolors="#d7191c", linewidths=1
        )
        style.add_bottom_legend(figure, [(event_markers, marker_label)])


def _build_frequent_texts_table(pair: SitePairResults, diagnostics: TextDiagnostics) -> Table:
    rows = []
    for row in diagnostics.frequent_texts.to_dicts():
        observed = format_estimate("ppv", row | {"value": row["observed"]})
        cells = [
            format_number(row["cases"]),
            format_number(row["deaths"]),
            format_percent(row["predicted"]),
            observed,
        ]
        if not pair.context.suppression.has_small_count(row["cases"]):
            rows.append(
                [row["text"], *([SUPPRESSED_CELL] * 4 if pair.is_small_subset(row) else cells)]
            )
    text_only_results = {row["metric"]: row for row in diagnostics.text_only_metrics.to_dicts()}
    auroc, auprc = format_estimates(text_only_results, COMPARISON_METRICS[:2])
    return Table(
        pair.add_pair_suffix("frequent_texts"),
        pair.add_pair_title(f"Predicted and observed {pair.terms.outcome.rate} for frequent texts"),
        [
            "Text",
            pair.terms.case_count_header,
            pair.terms.event_count_header,
            "Risk from the text alone",
            f"Observed {pair.terms.outcome.rate}",
        ],
        rows,
        f"The most frequent and the highest-risk texts that {diagnostics.min_patient_count} or "
        f"more held-out {pair.terms.sampling_units} share. The risk is from "
        f"{TEXT_ONLY_MODEL_DESCRIPTION}. Over all texts its AUROC is {auroc} and its average "
        f"precision {auprc}. {pair.context.confidence_interval_note}",
    )
