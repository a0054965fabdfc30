"""The methods section, generated from the run's parameters as a draft for a paper."""

from periop.core.parameters import EligibilityCriteria
from periop.core.privacy import MIN_PATIENT_COUNT, find_shared_levels
from periop.evaluation.subgroup_levels import format_category_label
from periop.reporting.blocks import Block, Paragraph, Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.development_text import (
    describe_imbalance_and_calibration,
    describe_models,
    describe_predictors,
    describe_study_design,
)
from periop.reporting.formatting import (
    MISSING_CELL,
    format_number,
    format_sentence,
    format_variable_label,
    join_with_and,
)
from periop.reporting.landmark_text import describe_landmark_methods
from periop.reporting.sections.groups import describe_group_methods
from periop.schema.cohort import Cohort

EXISTING_MODEL_DESCRIPTION = (
    "An existing model was applied unchanged, with its own preprocessing and any thresholds."
)


def build_section(context: ReportContext) -> Section:
    """Build the paragraphs on the data, predictors, design, models and analysis in `context`."""
    blocks: list[Block] = [
        Paragraph(
            f"{describe_data_source(context, site)} Outcome: "
            + format_sentence(cohort.site.outcome_definition),
            f"Data from {cohort.site.title}",
        )
        for site, cohort in context.cohorts.items()
    ]
    predictors = context.predictors
    if predictors:
        blocks.append(Paragraph(describe_predictors(context, predictors), "Predictors"))
    else:
        text = "The predicted risks were supplied by the user and evaluated without modification."
        blocks.append(Paragraph(text, "Predictions"))
    if predictors and not context.developments:
        blocks.append(Paragraph(EXISTING_MODEL_DESCRIPTION, "Model"))
    for site, development in context.developments.items():
        blocks.append(
            Paragraph(
                describe_study_design(context, development),
                f"Design at {context.get_site_title(site)}",
            )
        )
    blocks += describe_models(context)
    if context.developments:
        blocks.append(
            Paragraph(
                describe_imbalance_and_calibration(context), "Class imbalance and calibration"
            )
        )
    blocks += describe_landmark_methods(context)
    blocks += describe_overlap(context)
    blocks.append(Paragraph(describe_statistical_analysis(context), "Statistical analysis"))
    blocks += describe_group_methods(context)
    if predictors:
        rows = [
            [
                variable.label,
                variable.unit or MISSING_CELL,
                format_category_label(variable.kind).replace("Flag", "Binary")
                + ", series" * variable.series,
                f"{format_category_label(variable.known)} {context.terms.period_name}",
            ]
            for variable in predictors.variables.values()
        ]
        header = ["Predictor", "Unit", "Kind", "Known"]
        blocks.append(Table("predictors", "Predictor definitions", header, rows, is_collapsed=True))
    introduction = "Generated from the parameters of this run, for authors to check and adapt."
    return Section("methods", "Methods", introduction, blocks)


def find_study_years(cohort: Cohort) -> list[int]:
    """Return the sorted years with study cases of `MIN_PATIENT_COUNT` or more `cohort` patients."""
    cases = cohort.study_cases
    return find_shared_levels(cases["operation_date"].dt.year(), cases["patient_id"]).to_list()


def describe_data_source(context: ReportContext, site_name: str) -> str:
    """Describe the source, dates and eligibility criteria of `site_name` in `context`."""
    cohort, terms = context.cohorts[site_name], context.get_terminology(site_name)
    site, steps = cohort.site, cohort.flow["step"].to_list()[1:]
    sentences = [f"The data were {'simulated' if site.simulated else 'analysed retrospectively'}."]
    if site.credit:
        sentences.append(f"Source: {format_sentence(site.credit)}")
    sentences.append(_describe_dates(context, cohort))
    if site.eligibility == EligibilityCriteria():
        sentences.append("No eligibility criteria were applied to the source data.")
    if steps:
        sentences.append(f"The exclusion criteria were: {'; '.join(steps)}.")
    if not terms.has_patient_ids:
        sentences.append(
            f"The data have no patient identifier, so each {terms.case_noun} was treated as a "
            "separate patient."
        )
    return " ".join(sentences)


def describe_overlap(context: ReportContext) -> list[Paragraph]:
    """Return a paragraph if a test site of `context` shares patients with a training site."""
    sites = dict.fromkeys(
        context.get_site_title(pair.test_site) for pair in context.site_pairs if pair.is_in_sample
    )
    if not sites:
        return []
    text = (
        f"The test data at {join_with_and(sites)} overlap the data that the models tested there "
        "were fitted to. Those results are apparent or partly in-sample performance, and have an "
        "optimistic bias."
    )
    return [Paragraph(text, "Overlap with the training data")]


def _describe_dates(context: ReportContext, cohort: Cohort) -> str:
    terms, years = context.get_terminology(cohort.site.name), find_study_years(cohort)
    if not years:
        return f"The dates of the {terms.case_plural} are not reported."
    first_year, last_year, dates = years[0], years[-1], cohort.study_cases["operation_date"]
    period = f"in {first_year}" if first_year == last_year else f"from {first_year} to {last_year}"
    text = f"The {terms.case_plural}{' with a date' * dates.has_nulls()} took place {period}"
    if not dates.dt.year().is_between(first_year, last_year).all():
        text += f", apart from years with fewer than {MIN_PATIENT_COUNT} {terms.sampling_units}"
    return f"{text}."


def describe_statistical_analysis(context: ReportContext) -> str:
    """Describe the metrics, confidence intervals and comparisons of `context`."""
    evaluation, parameters = context.evaluation, context.parameters
    sentences = [
        "Discrimination was measured by the area under the receiver operating characteristic curve "
        "(AUROC) and by average precision. Calibration was measured by the ratio of observed to "
        f"expected {context.terms.outcome.events}, by logistic regression of the outcome on the "
        "log odds of the risk, and by a smoothed calibration curve with its integrated calibration "
        "index. Overall accuracy was measured by the Brier score and log loss, and clinical "
        "utility by net benefit (decision curve analysis).",
        "The 95% confidence intervals (CI) were computed from "
        f"{format_number(parameters.evaluation.resamples)} bootstrap resamples of "
        f"{context.bootstrap_units} (seed {parameters.seed}). They reflect sampling variability in "
        "the test data, and not the variability from refitting a model.",
    ]
    if evaluation.differences.height or evaluation.score_differences.height:
        terms = context.terms
        clustering = " with clustering by patient" * terms.has_patient_ids
        sentences.append(
            f"Each comparison used the {terms.case_plural} that both sides score. For a difference "
            f"in AUROC, the CI and the P value were computed by DeLong’s method{clustering}. No P "
            f"value was adjusted for multiple comparisons.{context.coverage_note}"
        )
    if evaluation.score_calibration.height:
        sentences.append(
            "For clinical scores that give a probability, calibration and net benefit were "
            "evaluated as published, without recalibration."
        )
    if evaluation.subgroups.height:
        variables = map(
            format_variable_label, evaluation.subgroups["variable"].unique(maintain_order=True)
        )
        sentences.append(f"Fairness was explored in subgroups of {join_with_and(variables)}.")
    if evaluation.recalibration.height and context.developments:
        sentences.append(
            "At each test site the models were applied unchanged, with the preprocessing of the "
            "training site."
        )
    if evaluation.recalibration.filter(stage="after")["value"].count():
        sentences.append("A local logistic recalibration is reported separately.")
    return " ".join(sentences)
