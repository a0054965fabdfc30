"""The overview page of a run with several outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from periop.core.parameters import Parameters
from periop.evaluation.results import METRIC_LABELS, Evaluation
from periop.evaluation.study_outputs import DevelopmentSummary
from periop.features.predictors import Predictors
from periop.reporting.blocks import Block, Link, Paragraph, Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_estimate, join_with_and
from periop.reporting.html_writer import HtmlReportWriter
from periop.reporting.overview_layout import OVERVIEW_FILENAME, get_outcome_directory
from periop.reporting.suppression import SUPPRESSED_CELL, SmallCellSuppression
from periop.schema.cohort import Cohort
from periop.schema.outcome_pooling import count_events

_METRICS = ("auroc", "auprc", "calibration_slope")


@dataclass(frozen=True)
class OutcomeStudy:
    """One outcome's results. `cohorts` and `developments` have one item for each site."""

    cohorts: Sequence[Cohort]
    developments: Sequence[DevelopmentSummary]
    evaluation: Evaluation


def write_overview(
    output_directory: Path,
    studies: Sequence[OutcomeStudy],
    predictors: Predictors,
    parameters: Parameters,
) -> None:
    """Write overview.html and its tables.

    Args:
        output_directory: Stands for the directory of the first outcome's report.
        studies: In the order of `cohort.outcome`.
        predictors: Gives the prediction time.
        parameters: The run's parameters, for the small-cell suppression.
    """
    contexts = [
        ReportContext(
            study.evaluation,
            parameters,
            provenance={},
            predictors=predictors,
            cohorts={cohort.site.name: cohort for cohort in study.cohorts},
            developments={summary.site: summary for summary in study.developments},
        )
        for study in studies
    ]
    first_context, labels = contexts[0], [study.cohorts[0].site.outcome_label for study in studies]
    introduction = (
        "The outcomes share their predictors and one assignment of patients to splits. Each has "
        "its own cases with a known label, its own models and its own report."
    )
    if min_count := first_context.suppression.min_count:
        introduction += f" Non-zero counts under {min_count} are shown as “{SUPPRESSED_CELL}”."
    notes = (note for study in studies for cohort in study.cohorts for note in cohort.site.notes)
    blocks: list[Block] = [
        _build_cohort_table(contexts, labels),
        _build_performance_table(contexts, labels),
        *(
            Paragraph(first_context.suppression.redact_counts(note), is_warning=True)
            for note in dict.fromkeys(notes)
        ),
    ]
    if predictors.prediction_time == "during_surgery":
        blocks.append(
            Paragraph("These are the final risks. Each report has the results by elapsed time.")
        )
    sections = [Section("comparison", "Comparison", introduction, blocks)]
    sections += [_build_outcome_section(studies, index) for index in range(len(studies))]
    writer = HtmlReportWriter(
        output_directory,
        first_context.is_simulated,
        show_single_cases=False,
        filename=OVERVIEW_FILENAME,
    )
    site_titles = join_with_and(cohort.site.title for cohort in studies[0].cohorts)
    prediction_time = first_context.terms.describe_prediction_time(predictors.prediction_time)
    title = f"Overview of {len(studies)} outcomes, predicted {prediction_time}"
    writer.write_report(title, site_titles, sections)


def _build_cohort_table(contexts: Sequence[ReportContext], labels: Sequence[str]) -> Table:
    rows = [
        [
            context.get_site_title(site),
            label,
            *_format_counts(context.cohorts[site], context.suppression),
        ]
        for site in contexts[0].cohorts
        for context, label in zip(contexts, labels, strict=True)
    ]
    header = ["Site", "Outcome", contexts[0].terms.case_count_header, "Events", "Unknown label"]
    note = "An eligible case whose label is unknown is left out of that outcome's study."
    return Table("overview_cohorts", "Study cohorts", header, rows, note, is_grouped=True)


def _format_counts(cohort: Cohort, suppression: SmallCellSuppression) -> list[str]:
    """Format the counts of study cases, events and unknown labels, hiding what the report hides."""
    case_count = len(cohort.study_cases)
    unknown_count = cohort.cases["exclusion"].null_count() - case_count
    steps = dict(cohort.flow.select("step", "excluded").rows()[1:])
    counts = [*steps.values(), len(cohort.cases)]
    hidden_indices = suppression.find_suppressed_cells(counts, [range(len(counts))])
    is_unknown_hidden = unknown_count in {counts[index] for index in hidden_indices} - {0}
    return [
        # The difference from another outcome's count would reveal a hidden count.
        SUPPRESSED_CELL if is_unknown_hidden else suppression.format_count(case_count),
        SUPPRESSED_CELL
        if is_unknown_hidden
        else suppression.format_count_with_percent(count_events(cohort), case_count),
        SUPPRESSED_CELL if is_unknown_hidden else suppression.format_count(unknown_count),
    ]


def _build_performance_table(contexts: Sequence[ReportContext], labels: Sequence[str]) -> Table:
    rows = []
    for pairs in zip(*(context.site_pairs for context in contexts), strict=True):
        for pair, label in zip(pairs, labels, strict=True):
            metrics = pair.get_rows_by_metric("metrics", model=pair.primary_model)
            estimates = [
                SUPPRESSED_CELL if pair.is_suppressed else format_estimate(name, metrics[name])
                for name in _METRICS
            ]
            rows.append([pair.title, label, pair.primary_model_label, *estimates])
    header = ["Sites", "Outcome", "Recommended model", *(METRIC_LABELS[m] for m in _METRICS)]
    note = (
        "On held-out cases, with 95% confidence intervals. Average precision depends on the event "
        "rate, so it is not comparable between outcomes."
    )
    title = "Performance of the recommended models"
    return Table("overview_performance", title, header, rows, note, is_grouped=True)


def _build_outcome_section(studies: Sequence[OutcomeStudy], index: int) -> Section:
    study, blocks = studies[index], list[Block]()
    labels = {c.site.outcome: c.site.outcome_label for other in studies for c in other.cohorts}
    for cohort, development in zip(study.cohorts, study.developments, strict=True):
        suffix = f" at {cohort.site.name}" if len(study.cohorts) > 1 else ""
        model = next(m for m in development.models if m.name == development.recommended_model)
        usage = "The recommended model uses none."
        if model.auxiliary_outcomes:
            usage = (
                "The recommended model also learned from these outcomes of the training cases: "
                f"{'; '.join(labels[name] for name in model.auxiliary_outcomes)}. It does not "
                "need them to score a case."
            )
        blocks.append(Paragraph(cohort.site.outcome_definition, f"Definition{suffix}"))
        blocks.append(Paragraph(usage, f"Auxiliary targets{suffix}"))
    site = study.cohorts[0].site
    path = PurePosixPath(get_outcome_directory(index, site.outcome), "report.html")
    blocks.append(Link(f"Full report: {path}", str(path)))
    return Section(f"outcome_{index + 1}", site.outcome_label, "", blocks)
