"""The comparison of the models with established clinical scores."""

from periop.reporting.blocks import Section, Table
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import (
    format_difference,
    format_metric_value,
    format_number,
    format_p_value,
    format_sentence,
)
from periop.reporting.result_tables import (
    build_site_pair_table,
    describe_comparisons,
    format_estimates,
)
from periop.reporting.score_calibration import build_score_calibration_blocks
from periop.reporting.suppression import SUPPRESSED_CELL

DISCRIMINATION_METRICS = ("auroc", "auprc")


def build_section(context: ReportContext) -> Section:
    """Build the tables that compare the models in `context` with clinical scores."""
    terms = context.terms
    header = ["Comparison", "Model’s AUROC", "Difference in AUROC", "P"]
    header += ["Difference in average precision", terms.case_count_header]
    note = (
        f"Model minus score, on the {terms.case_plural} that both score. "
        f"{describe_comparisons(context)}"
    )
    evaluation = context.evaluation
    score_notes = evaluation.scores.select("test_site", "label", "note").unique(maintain_order=True)
    note_rows = [
        [context.get_site_title(site), label, format_sentence(text)]
        for site, label, text in score_notes.rows()
        if text
    ]
    note_rows += [
        [context.get_site_title(site), label, f"Not computed. {format_sentence(reason)}"]
        for site, label, reason in evaluation.scores_left_out.rows()
    ]
    blocks = [
        build_site_pair_table(
            context,
            "clinical_scores",
            "Discrimination of each score",
            [
                "Score",
                terms.case_count_header,
                terms.event_count_header,
                "AUROC",
                "Average precision",
            ],
            _build_score_rows,
            note=(
                f"Each score is computed for the {terms.case_plural} to which it applies and for "
                "which its inputs are available, so use the paired difference to compare it with a "
                "model. "
            )
            + context.confidence_interval_note,
        ),
        build_site_pair_table(
            context,
            "score_differences",
            "Paired differences between the model and each score",
            header,
            lambda pair: _build_difference_rows(pair, [pair.primary_model]),
            note=note,
        ),
        build_site_pair_table(
            context,
            "score_differences_other_models",
            "Paired differences between the other models and each score",
            header,
            lambda pair: _build_difference_rows(pair, list(pair.model_labels)[1:]),
            note=note,
            is_collapsed=True,
        ),
        *build_score_calibration_blocks(context),
        Table(
            "score_notes",
            "Scores that were approximated or not computed",
            ["Site", "Score", "Note"],
            sorted(note_rows, key=lambda row: row[0]),
            is_grouped=True,
            is_collapsed=evaluation.scores.height > 0,
        ),
    ]
    introduction = (
        "A new model is useful only if it improves on a score that can be calculated at the "
        "bedside. For an approximated score, some inputs are unavailable or replaced by proxies, "
        "so its performance may be underestimated."
    )
    return Section("scores", "Clinical scores", introduction, blocks)


def has_small_outcome_count(pair: SitePairResults, row: ResultRow) -> bool:
    """Test whether `row` has a small count of events or non-events under the rule of `pair`."""
    return pair.context.suppression.has_small_partition(row["deaths"], row["cases"])


def _build_score_rows(pair: SitePairResults) -> list[list[str]]:
    rows = []
    for first_row, results in pair.iter_groups("scores", "score"):
        cells = [
            format_number(first_row["cases"]),
            format_number(first_row["deaths"]),
            *format_estimates(results, DISCRIMINATION_METRICS),
        ]
        if has_small_outcome_count(pair, first_row):
            cells = [SUPPRESSED_CELL] * len(cells)
        elif pair.is_small_subset(first_row):  # discrimination does not disclose the excluded count
            cells[:2] = SUPPRESSED_CELL, SUPPRESSED_CELL
        rows.append([first_row["label"] + ", approximated" * first_row["approximated"], *cells])
    return rows


def _build_difference_rows(pair: SitePairResults, models: list[str]) -> list[list[str]]:
    rows = []
    for model in models:
        for first_row, results in pair.iter_groups("score_differences", "score", model=model):
            auroc, auprc = (
                format_difference(metric, results[metric]) for metric in DISCRIMINATION_METRICS
            )
            model_auroc = format_metric_value("auroc", results["auroc"]["model_value"])
            cells = [model_auroc, auroc, format_p_value(results["auroc"]["p_value"]), auprc]
            cells.append(pair.format_case_count(first_row))
            if has_small_outcome_count(pair, first_row):
                cells = [SUPPRESSED_CELL] * len(cells)
            rows.append([f"{pair.model_labels[model]} − {first_row['label']}", *cells])
    return rows
