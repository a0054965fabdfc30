"""Entry points that write the report of a study or of supplied predictions."""

from pathlib import Path

from periop.core.parameters import Parameters
from periop.evaluation.diagnostics import Diagnostics
from periop.evaluation.landmarks import LandmarkEvaluation
from periop.evaluation.results import Evaluation
from periop.evaluation.study_outputs import DevelopmentSummary, StudyExplanations
from periop.features.predictors import Predictors
from periop.reporting.context import ReportContext
from periop.reporting.formatting import join_with_and
from periop.reporting.html_writer import HtmlReportWriter
from periop.reporting.manuscript.draft import build_manuscript
from periop.reporting.manuscript.package import MANUSCRIPT_LINKS, write_manuscript_package
from periop.reporting.section_order import build_sections
from periop.schema.cohort import Cohort
from periop.schema.outcome_terms import DEATH_TERMS, OutcomeTerms


def write_study_report(
    output_directory: Path,
    *,
    cohorts: dict[str, Cohort],
    predictors: Predictors,
    developments: dict[str, DevelopmentSummary],
    evaluation: Evaluation,
    explanations: dict[str, StudyExplanations],
    parameters: Parameters,
    provenance: dict[str, str],
    diagnostics: dict[str, Diagnostics] | None = None,
    landmark_evaluation: LandmarkEvaluation | None = None,
    model_labels: dict[str, str] | None = None,
) -> None:
    """Write report.html, tables/, figures/, single_cases/ and manuscript/ for a study.

    Args:
        output_directory: Created if it does not exist.
        cohorts: By site, with the main site first.
        predictors: The variables that the models use, and the prediction time.
        developments: By training site; empty when an existing model is validated.
        evaluation: The result tables for all pairs of sites.
        explanations: By training site; empty when an existing model is validated.
        parameters: The run's parameters, which the methods and provenance sections describe.
        provenance: The rows of the provenance table, as label to text.
        diagnostics: The optional fold, bootstrap and text analyses, by training site.
        landmark_evaluation: The results by elapsed time, for `during_surgery`.
        model_labels: By name, the label of each existing model that is validated.
    """
    context = ReportContext(
        *(evaluation, parameters, provenance, predictors, cohorts, developments, explanations),
        diagnostics=diagnostics or {},
        landmarks=landmark_evaluation or LandmarkEvaluation(),
        existing_model_labels=model_labels or {},
    )
    prediction_time = context.terms.describe_prediction_time(predictors.prediction_time)
    site_titles = join_with_and(cohort.site.title for cohort in cohorts.values())
    title = f"Risk of {context.terms.outcome.inline_label}, predicted {prediction_time}"
    subtitle = f"{_describe_study_type(context)} at {site_titles}"
    sections, writer = build_sections(context), _create_writer(output_directory, context)
    writer.write_report(title, subtitle, sections, MANUSCRIPT_LINKS)
    paper_title = f"{title}: {subtitle[0].lower()}{subtitle[1:]}"
    manuscript = build_manuscript(context, paper_title, sections, writer.figure_stems)
    write_manuscript_package(manuscript, output_directory)


def _describe_study_type(context: ReportContext) -> str:
    is_in_sample = any(pair.is_in_sample for pair in context.site_pairs)
    if not context.developments:
        return "Apparent or partly in-sample performance" if is_in_sample else "External validation"
    if is_in_sample:
        return "Development, internal validation and partly in-sample testing"
    if any(development.group_by for development in context.developments.values()):
        return "Development and internal-external validation"
    return "Development and validation"


def write_predictions_report(
    output_directory: Path,
    evaluation: Evaluation,
    *,
    parameters: Parameters,
    provenance: dict[str, str],
    simulated: bool = False,
    has_patient_ids: bool = True,
    outcome: OutcomeTerms = DEATH_TERMS,
) -> None:
    """Write report.html, tables/ and figures/ for supplied predictions.

    Args:
        output_directory: Created if it does not exist.
        evaluation: The result tables of the predictions.
        parameters: The parameters with which `evaluation` was computed.
        provenance: The rows of the provenance table, as label to text.
        simulated: Mark every output as simulated.
        has_patient_ids: Whether the bootstrap resampled patients rather than cases.
        outcome: The words for the predicted outcome.
    """
    context = ReportContext(
        evaluation,
        parameters,
        provenance,
        is_marked_simulated=simulated,
        has_patient_ids=has_patient_ids,
        supplied_outcome=outcome,
    )
    subject = "mortality" if outcome == DEATH_TERMS else f"risk of {outcome.inline_label}"
    title, subtitle = f"Evaluation of predicted {subject}", "Predicted risks evaluated as supplied"
    _create_writer(output_directory, context).write_report(title, subtitle, build_sections(context))


def _create_writer(output_directory: Path, context: ReportContext) -> HtmlReportWriter:
    # If any site is real, single cases require `report.show_single_cases`.
    are_all_simulated = all(cohort.site.simulated for cohort in context.cohorts.values())
    show_single_cases = context.parameters.report.show_single_cases or are_all_simulated
    return HtmlReportWriter(output_directory, context.is_simulated, show_single_cases)
