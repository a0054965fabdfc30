"""The ablation report: differences from the reference arm, the learning curve and a table."""

from functools import partial
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from periop.evaluation.results import METRIC_LABELS
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Paragraph, Section, Table
from periop.reporting.formatting import (
    MISSING_CELL,
    extract_estimate,
    format_difference,
    format_estimate,
    format_number,
)
from periop.reporting.html_writer import HtmlReportWriter
from periop.reporting.terminology import Terminology
from periop.schema.cohort import SiteMetadata
from periop.training.ablation import LEARNING_CURVE_GROUP, AblationResults

_PLOTTED_METRICS = ("auroc", "auprc")


def write_ablation_report(
    output_directory: Path, site: SiteMetadata, ablation: AblationResults
) -> None:
    """Write report.html, its tables and figures, and the two Parquet files of an ablation.

    Args:
        output_directory: Created if it does not exist.
        site: Supplies the subtitle, the terminology and the simulated-data flag.
        ablation: The results and predictions. The first arm is the reference.
    """
    results = ablation.results
    reference = results["arm"][0]
    variant_results = results.filter(
        pl.col("question") != LEARNING_CURVE_GROUP, pl.col("arm") != reference
    )
    learning_curve = results.filter(
        (pl.col("question") == LEARNING_CURVE_GROUP) | (pl.col("arm") == reference)
    )
    rows = _build_forest_rows(variant_results)
    terms = Terminology.from_sites([site])
    sampling_units, subtitle = terms.sampling_units, f"{terms.outcome.label} at {site.title}"
    introduction = (
        f"Each estimate is the mean over {ablation.seed_count} seeds on held-out {sampling_units}, "
        "which are resampled for the 95% confidence intervals (CI). Differences are paired. The "
        "CIs exclude the variation between seeds, which the table reports. Each arm is one "
        "network, with early stopping and calibration on the first inner fold. There is no "
        "correction for multiple comparisons. Settings chosen from these results are selected on "
        "the test set, and need validation in new patients."
    )
    blocks: list[Block] = [
        Paragraph(_describe_auroc_differences(variant_results), label="Summary"),
        Chart(
            "ablation",
            f"Difference from {reference}, with 95% CI",
            style.compute_chart_height(len(rows)),
            partial(
                style.draw_forest_plot,
                rows=rows,
                metrics={name: f"Difference in {METRIC_LABELS[name]}" for name in _PLOTTED_METRICS},
                guides=dict.fromkeys(_PLOTTED_METRICS, 0),
            ),
        ),
        Chart(
            "learning_curve",
            "Learning curve, with 95% CI",
            2.4,
            partial(_draw_learning_curve, learning_curve),
        ),
        _build_results_table(results),
    ]
    writer = HtmlReportWriter(output_directory, site.simulated, show_single_cases=False)
    writer.write_report(
        "Ablation of PRIME-MoE", subtitle, [Section("ablation", "Results", introduction, blocks)]
    )
    results.write_parquet(output_directory / "ablation.parquet")
    ablation.predictions.write_parquet(output_directory / "ablation_predictions.parquet")


def _describe_auroc_differences(variant_results: pl.DataFrame) -> str:
    auroc = variant_results.filter(metric="auroc")
    groups = {
        "Higher AUROC than the reference": auroc.filter(pl.col("difference_low") > 0),
        "Lower": auroc.filter(pl.col("difference_high") < 0),
    }
    sentences = [f"{label}: {'; '.join(arms['arm']) or 'none'}." for label, arms in groups.items()]
    return " ".join([*sentences, "No other arm is shown to differ."])


def _build_forest_rows(variant_results: pl.DataFrame) -> list[style.ForestRow]:
    rows = []
    for (question,), arms in variant_results.group_by("question", maintain_order=True):
        rows.append(style.ForestRow(question))
        rows += [
            style.ForestRow(
                arm,
                {
                    row["metric"]: extract_estimate(row, "difference")
                    for row in arm_results.to_dicts()
                },
            )
            for (arm,), arm_results in arms.group_by("arm", maintain_order=True)
        ]
    return rows


def _draw_learning_curve(curve: pl.DataFrame, figure: Figure) -> None:
    for axes, metric in zip(
        figure.subplots(1, len(_PLOTTED_METRICS)), _PLOTTED_METRICS, strict=True
    ):
        points = curve.filter(metric=metric).sort("share")
        axes.fill_between(points["share"], points["low"], points["high"], color=style.FILL_COLOR)
        axes.plot(points["share"], points["value"], "o-", color=style.ACCENT_COLOR, markersize=4)
        axes.set(xlabel=LEARNING_CURVE_GROUP, ylabel=METRIC_LABELS[metric], xlim=(0, 1.05))
        style.set_percent_formatter(axes.xaxis)


def _build_results_table(results: pl.DataFrame) -> Table:
    rows: list[list[str]] = []
    for (question, arm), arm_results in results.group_by("question", "arm", maintain_order=True):
        by_metric = {row["metric"]: row for row in arm_results.to_dicts()}
        auroc = by_metric["auroc"]
        difference = extract_estimate(auroc, "difference")
        rows.append(
            [
                *(question, arm, format_number(auroc["parameters"])),
                *(format_estimate(metric, by_metric[metric]) for metric in _PLOTTED_METRICS),
                format_difference("auroc", difference) if rows else MISSING_CELL,
                format_number(auroc["seed_sd"], 3),
            ]
        )
    header = ["Question", "Arm", "Parameters", *(METRIC_LABELS[name] for name in _PLOTTED_METRICS)]
    header += ["Difference in AUROC", "SD of AUROC over seeds"]
    return Table("ablation", "Performance of each arm", header, rows, is_grouped=True)
