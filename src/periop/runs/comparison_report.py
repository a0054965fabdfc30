"""The report of `periop compare`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from periop.evaluation.results import METRIC_LABELS
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Heading, Paragraph, Section, Table
from periop.reporting.formatting import (
    format_difference,
    format_metric_value,
    format_p_value,
    get_interval_sign,
)
from periop.reporting.html_writer import HtmlReportWriter
from periop.runs.changes import Change
from periop.runs.paired_differences import describe_study

_STUDY_KEYS = ("outcome", "train_site", "test_site")
_PLOTTED_METRICS = ("auroc", "auprc", "brier")
_CONCLUSIONS = {1: "B is higher", -1: "B is lower", 0: "neither is shown to be higher"}
_METHOD = (
    "Each difference is B minus A, on the cases that both runs held out, with the first repeat of "
    "any cross-validation. The 95% confidence intervals (CI) and P values are from a paired "
    "bootstrap of patients. They exclude the variation of retraining, and are not corrected for "
    "multiple comparisons. A higher AUROC and average precision are better, as are a lower Brier "
    "score, and a slope and ratio nearer to 1. Settings chosen from these results are selected on "
    "the test set, and need validation in new patients."
)


def write_comparison_report(
    output_directory: Path,
    run_labels: Sequence[str],
    changes: Sequence[Change],
    differences: pl.DataFrame,
    cautions: Sequence[str],
    is_simulated: bool,
) -> None:
    """Write report.html, with its tables and figures, into `output_directory`.

    Args:
        output_directory: Created if it does not exist.
        run_labels: The names of the runs A and B.
        changes: What differs between them.
        differences: The table of differences.parquet.
        cautions: What could not be compared.
        is_simulated: Whether to mark the page, tables and figures as simulated.
    """
    summary: list[Block] = [
        Paragraph(sentence, label=subject)
        for subject, sentence in describe_differences(differences)
    ]
    summary += [Paragraph(caution, is_warning=True) for caution in cautions]
    change_table = Table(
        "changes",
        "Differences between the runs",
        ["Kind", "Item", "A", "B"],
        changes,
        is_grouped=True,
    )
    paired_blocks: list[Block] = []
    for keys, rows in differences.group_by(_STUDY_KEYS, maintain_order=True):
        name = "_".join(["differences", *map(str, keys)])
        paired_blocks += [
            Heading(describe_study(*keys)),
            _build_chart(name, rows),
            _build_table(name, rows),
        ]
    sections = [
        Section("summary", "Summary", "", summary),
        Section(
            "changes",
            "What changed",
            "",
            [
                change_table
                if changes
                else Paragraph("No recorded parameter, software, mapping or data differs.")
            ],
        ),
        Section("differences", "Paired differences", _METHOD, paired_blocks),
    ]
    HtmlReportWriter(output_directory, is_simulated, show_single_cases=False).write_report(
        "Comparison of two runs", "A: {}. B: {}.".format(*run_labels), sections
    )


def describe_differences(differences: pl.DataFrame) -> list[tuple[str, str]]:
    """Return the subject and a sentence for the AUROC of each study's first pair of models."""
    aurocs = differences.filter(metric="auroc").unique(
        _STUDY_KEYS, keep="first", maintain_order=True
    )
    descriptions = []
    for row in aurocs.to_dicts():
        estimate = row | {"value": row["difference"]}
        values = [format_metric_value("auroc", row[column]) for column in ("value_a", "value_b")]
        sentence = (
            f"The AUROC is {values[0]} in A ({row['model_a']}) and {values[1]} in B "
            f"({row['model_b']}), on {row['cases']:,} cases with {row['events']:,} events. The "
            f"difference is {format_difference('auroc', estimate)}: "
            f"{_CONCLUSIONS[get_interval_sign(row)]}."
        )
        descriptions.append((describe_study(*(row[key] for key in _STUDY_KEYS)), sentence))
    return descriptions


def _describe_models(row: Mapping[str, Any]) -> str:
    name_a, name_b = row["model_a"], row["model_b"]
    label = name_a if name_a == name_b else f"{name_a} (A), {name_b} (B)"
    return f"{label}: recommended" if row["recommended"] else label


def _build_chart(name: str, differences: pl.DataFrame) -> Chart:
    rows = [
        style.ForestRow(
            _describe_models(pair.row(0, named=True)),
            {row["metric"]: row | {"value": row["difference"]} for row in pair.to_dicts()},
        )
        for pair in differences.partition_by("model_a", "model_b")
    ]
    draw = partial(
        style.draw_forest_plot,
        rows=rows,
        metrics={metric: METRIC_LABELS[metric] for metric in _PLOTTED_METRICS},
        guides=dict.fromkeys(_PLOTTED_METRICS, 0),
    )
    return Chart(
        name, "Difference, B minus A, with 95% CI", style.compute_chart_height(len(rows)), draw
    )


def _build_table(name: str, differences: pl.DataFrame) -> Table:
    rows = [
        [
            f"{_describe_models(row)}; {row['cases']:,} cases",
            METRIC_LABELS[row["metric"]],
            *(format_metric_value(row["metric"], row[column]) for column in ("value_a", "value_b")),
            format_difference(row["metric"], row | {"value": row["difference"]}),
            format_p_value(row["p_value"]),
        ]
        for row in differences.to_dicts()
    ]
    header = ["Model", "Metric", "A", "B", "B minus A (95% CI)", "P value"]
    return Table(name, "Metrics on the shared cases", header, rows, is_grouped=True)
