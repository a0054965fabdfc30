"""Assembles a manuscript from the context and the sections of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from periop.reporting.blocks import Paragraph, Section, SummaryBlock, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import MISSING_CELL, join_with_and
from periop.reporting.html_writer import SIMULATED_DATA_NOTICE
from periop.reporting.manuscript.document import (
    AuthorPrompt,
    Manuscript,
    Passage,
    Sentence,
    Subsection,
)
from periop.reporting.manuscript.exhibits import ExhibitRegistry
from periop.reporting.manuscript.further_results import (
    build_clinical_utility,
    build_landmark_results,
    build_subgroup_results,
)
from periop.reporting.manuscript.groups import build_group_results, summarize_pooled_results
from periop.reporting.manuscript.methods import build_methods
from periop.reporting.manuscript.participants import build_participants
from periop.reporting.manuscript.performance import (
    build_performance,
    build_score_comparison,
    build_site_comparison,
    describe_calibration,
    describe_discrimination,
)
from periop.reporting.manuscript.phrases import describe_timing, list_main_pairs
from periop.reporting.manuscript.specification import (
    build_compact_model,
    build_predictor_effects,
    build_specification,
)

RESULT_BUILDERS = (
    build_participants,
    build_performance,
    build_group_results,
    build_score_comparison,
    build_site_comparison,
    build_clinical_utility,
    build_landmark_results,
    build_subgroup_results,
    build_compact_model,
    build_predictor_effects,
)
AUTHOR_ONLY = "Author only"
DRAFT_STATUS = "Author completes the draft"


def build_manuscript(
    context: ReportContext,
    title: str,
    sections: Sequence[Section],
    figure_stems: Mapping[str, Path],
) -> Manuscript:
    """Draft the paper of a study.

    Args:
        context: The inputs of the report.
        title: The paper's title.
        sections: The report's sections, which supply every table and figure.
        figure_stems: The saved figures, as in `HtmlReportWriter.figure_stems`.
    """
    registry = ExhibitRegistry(sections, figure_stems)
    parts = {
        "Abstract": [_build_abstract(context)],
        "Introduction": [
            Subsection.from_prompt(
                "describe the clinical context, existing models, the target population and "
                "intended users, known health inequalities, and the objectives",
                "3a 3b 3c 4",
            )
        ],
        "Methods": build_methods(context, registry),
        "Results": [build(context, registry) for build in RESULT_BUILDERS],
        "Discussion": _build_discussion(registry),
        "Declarations": [
            Subsection.from_prompt(
                "state the funding and the funders’ role, conflicts of interest, the protocol and "
                "registration or that there are none, and where to obtain the data, code and model",
                "18a 18b 18c 18d 18e 18f",
            )
        ],
        "Appendix: model specification": [build_specification(context, registry)],
    }
    parts = {
        heading: visible
        for heading, subsections in parts.items()
        if (visible := [subsection for subsection in subsections if subsection.visible_passages])
    }
    prompt = AuthorPrompt(
        "add the target population to the title, and the authors and their affiliations. Text in "
        "this style marks what only you can supply; check the rest, which was generated from the "
        "results"
    )
    return Manuscript(
        title,
        [Passage([prompt])],
        parts,
        registry.exhibits,
        _build_checklist(registry, parts),
        SIMULATED_DATA_NOTICE * context.is_simulated,
    )


def _build_abstract(context: ReportContext) -> Subsection:
    terms = context.terms
    sites = join_with_and(cohort.site.title for cohort in context.cohorts.values())
    model_count = max((len(pair.model_labels) for pair in context.site_pairs), default=1)
    action = "evaluated an existing model"
    if context.developments:
        action = (
            f"developed and evaluated {f'{model_count} models' if model_count > 1 else 'a model'}"
        )
    timing = (
        terms.describe_prediction_time(context.predictors.prediction_time)
        if context.predictors
        else ""
    )
    methods = (
        f"Using {'simulated ' * context.is_simulated}records of {terms.case_plural} from {sites}, "
        f"we {action} to predict {terms.outcome.inline_label}. Predictions were made {timing}. "
        "We assessed calibration, net benefit and the area under the receiver operating "
        "characteristic curve (AUROC), with 95% confidence intervals (CI)."
    )
    results = [
        sentence
        for pair in list_main_pairs(context)
        for sentence in (
            f"{describe_discrimination(pair)}. {describe_calibration(pair)}.",
            *summarize_pooled_results(pair),
        )
    ]
    passages = [
        Passage([AuthorPrompt("state the clinical problem and the objective")], "Background"),
        Passage.from_sentences([methods, describe_timing(context)], "Methods"),
        Passage.from_sentences(results, "Results"),
        Passage([AuthorPrompt("interpret the results, and give any registration")], "Conclusions"),
    ]
    return Subsection("", passages, "2", DRAFT_STATUS)


def _build_discussion(registry: ExhibitRegistry) -> list[Subsection]:
    """Prompt for the discussion, with the limitations and cautions of the report's summary."""
    blocks = registry.get_blocks("verdict")
    summaries = [block for block in blocks if isinstance(block, SummaryBlock)]
    statements = dict.fromkeys(
        finding.statement
        for summary in summaries
        for finding in summary.findings
        if finding.rating in ("caution", "poor")
    )
    limitations: list[Sentence] = [
        f"{block.label}. " * bool(block.label) + block.text
        for block in blocks
        if isinstance(block, Paragraph) and block.is_warning
    ]
    request = "reword these cautions of the report, and " * bool(limitations)
    request += "discuss the limitations of the data and their effect on bias and generalisability"
    if statements:
        where = " for at least one pair of sites" * (len(summaries) > 1)
        request += f". Address what the report’s summary says of the model{where}: "
        request += " ".join(statements).removesuffix(".")
    return [
        Subsection.from_prompt(
            "interpret the results, including fairness, beside previous studies. Say how users "
            "would work with the model and handle poor or missing inputs, and what to study next",
            "25 27a 27b 27c",
        ),
        Subsection(
            "Limitations",
            [Passage.from_sentences(limitations), Passage([AuthorPrompt(request)])],
            "26",
        ),
    ]


def _build_checklist(registry: ExhibitRegistry, parts: dict[str, list[Subsection]]) -> Table:
    """Return the report's checklist, with the manuscript's headings as its locations."""
    locations, statuses = {"1": ["Title"]}, {"1": DRAFT_STATUS}
    for heading, subsections in parts.items():
        for subsection in subsections:
            for item in subsection.checklist_items.split():
                location = f"{heading}: {subsection.title}" if subsection.title else heading
                locations.setdefault(item, []).append(location)
                statuses[item] = subsection.checklist_status or statuses.get(item, "")
    (table,) = (block for block in registry.get_blocks("checklist") if isinstance(block, Table))
    rows = [
        [part, item, description, "; ".join(locations[item]), statuses[item] or status]
        if item in locations
        else [part, item, description, MISSING_CELL, AUTHOR_ONLY]
        for part, item, description, _, status in table.rows
    ]
    note = (
        "The items of TRIPOD+AI (Collins et al., BMJ 2024;385:e078378), paraphrased. Submit the "
        f"official form, with page numbers. “{AUTHOR_ONLY}” marks an item that the draft does not "
        "answer, or that does not apply."
    )
    return replace(table, title="TRIPOD+AI checklist", rows=rows, note=note)
