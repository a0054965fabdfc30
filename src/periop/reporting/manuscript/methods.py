"""The manuscript's Methods: the report's methods text, under the headings of TRIPOD+AI."""

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.results import format_rule_label
from periop.reporting.blocks import Paragraph
from periop.reporting.context import ReportContext
from periop.reporting.development_text import (
    describe_imbalance_and_calibration,
    describe_models,
    describe_predictors,
    describe_study_design,
)
from periop.reporting.formatting import format_sentence, join_with_and
from periop.reporting.landmark_text import describe_landmark_methods
from periop.reporting.manuscript.document import (
    AuthorPrompt,
    Passage,
    Sentence,
    Subsection,
    cite_exhibits,
    refer_to_exhibit,
)
from periop.reporting.manuscript.exhibits import ExhibitRegistry
from periop.reporting.sections.groups import describe_group_methods
from periop.reporting.sections.methods import (
    EXISTING_MODEL_DESCRIPTION,
    describe_data_source,
    describe_overlap,
    describe_statistical_analysis,
)


def build_methods(context: ReportContext, registry: ExhibitRegistry) -> list[Subsection]:
    """Build the subsections of Methods from `context`, numbering their exhibits in `registry`."""
    return [
        _describe_participants(context),
        _describe_outcome(context),
        _describe_predictors(context, registry),
        _describe_sample_size(context, registry),
        _describe_development(context, registry),
        _describe_analysis(context),
        Subsection.from_prompt(
            "name the ethics committee and its approval, state the consent or its waiver, and "
            "describe any patient and public involvement",
            "17 19",
            title="Ethics and patient involvement",
        ),
    ]


def _convert_paragraphs(paragraphs: list[Paragraph]) -> list[Passage]:
    return [Passage([paragraph.text], paragraph.label) for paragraph in paragraphs]


def _get_site_label(context: ReportContext, site: str) -> str:
    return context.get_site_title(site) * (len(context.cohorts) > 1)


def _describe_participants(context: ReportContext) -> Subsection:
    sites = join_with_and(cohort.site.title for cohort in context.cohorts.values())
    design = (
        f"This study used records of {context.terms.case_plural} from {sites}, and is reported "
        "with the TRIPOD+AI checklist (Collins et al., BMJ 2024;385:e078378)."
    )
    prompt = AuthorPrompt(
        "describe the setting, why its data are representative, how cases entered the source data, "
        "the exact dates of accrual and follow-up, and any relevant treatments"
    )
    passages = [
        Passage.from_sentences([design, prompt]),
        *(
            Passage([describe_data_source(context, site)], _get_site_label(context, site))
            for site in context.cohorts
        ),
    ]
    return Subsection("Data sources and participants", passages, "5a 5b 6a 6b 6c")


def _describe_outcome(context: ReportContext) -> Subsection:
    definitions = {
        site: format_sentence(cohort.site.outcome_definition)
        for site, cohort in context.cohorts.items()
    }
    sentences: list[Sentence] = [f"The outcome was {context.terms.outcome.inline_label}."]
    if len(set(definitions.values())) == 1:
        sentences += [f"Definition: {text}" for text in set(definitions.values()) if text]
    else:
        sentences += [
            f"Definition at {context.get_site_title(site)}: {text}"
            for site, text in definitions.items()
        ]
    sentences.append(
        AuthorPrompt("state why it was chosen, who ascertained it, and whether they were blinded")
    )
    return Subsection("Outcome", [Passage.from_sentences(sentences)], "8a 8b 8c")


def _describe_predictors(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    sentences: list[Sentence] = [
        describe_predictors(context, context.predictors) if context.predictors else "",
        refer_to_exhibit(registry.add_table("predictors"), "lists the predictors"),
        refer_to_exhibit(
            registry.add_table("left_out") if context.developments else None,
            "gives the variables that were not candidates",
        ),
        AuthorPrompt(
            "give the clinical reasons for these predictors, how and by whom each was measured, "
            "and any cleaning of the data before export"
        ),
    ]
    passages = [Passage.from_sentences(sentences)]
    return Subsection("Predictors and missing data", passages, "7 9a 9b 9c 11 12b")


def _describe_sample_size(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    sentences: list[Sentence] = []
    if paragraphs := registry.get_paragraphs("sample-size"):
        sentences.append(
            cite_exhibits(
                "The development sample was compared with the minimum for a regression model by "
                "the criteria of Riley et al.",
                *(
                    registry.add_table(context.add_site_suffix("sample_size", site))
                    for site in context.developments
                ),
            )
        )
        has_several_sites = len(context.cohorts) > 1
        sentences += [f"{p.label}: " * has_several_sites + p.text for p in paragraphs]
    sentences.append(
        AuthorPrompt("state how the size was determined, and whether it suffices for evaluation")
    )
    return Subsection("Sample size", [Passage.from_sentences(sentences)], "10")


def _describe_development(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    if not context.developments:
        prompt = AuthorPrompt("cite the model, and describe the data on which it was developed")
        passage = Passage.from_sentences([EXISTING_MODEL_DESCRIPTION, prompt])
        return Subsection("Prediction model", [passage], "12g 22")
    passages = [
        Passage([describe_study_design(context, development)], _get_site_label(context, site))
        for site, development in context.developments.items()
    ]
    passages += _convert_paragraphs(describe_models(context))
    passages += _convert_paragraphs([p for p in registry.get_paragraphs("effects") if p.label])
    prompt = AuthorPrompt("state why these types of model were chosen")
    passages.append(Passage.from_sentences([describe_imbalance_and_calibration(context), prompt]))
    return Subsection("Model development", passages, "12a 12c 12g 13")


def _describe_analysis(context: ReportContext) -> Subsection:
    sentences: list[Sentence] = []
    if context.evaluation.operating_points.height:
        settings = context.parameters.thresholds
        origin = (
            "fixed in advance" if settings.given_threshold else "applied to the development data"
        )
        sentences += [
            "The output of a model was a probability, and an alert was a probability at or above a "
            f"threshold. The rule for the main threshold was "
            f"“{format_rule_label(settings.alert_rule)}”, {origin}.",
            AuthorPrompt("state why this threshold suits the clinical use"),
        ]
    sentences.append(
        f"No value shared by fewer than {MIN_PATIENT_COUNT} {context.terms.sampling_units} is "
        "reported."
    )
    if min_count := context.suppression.min_count:
        sentences.append(
            f"Non-zero counts under {min_count}, and results from which they could be derived, are "
            "shown as “hidden”."
        )
    if version := context.provenance.get("periop"):
        sentences.append(f"The analysis used periop, version {version}.")
    passages = [
        Passage([describe_statistical_analysis(context)]),
        *_convert_paragraphs(describe_group_methods(context)),
        *_convert_paragraphs([*describe_landmark_methods(context), *describe_overlap(context)]),
        Passage.from_sentences(sentences),
    ]
    return Subsection("Statistical analysis", passages, "12d 12e 12f 14 15")
