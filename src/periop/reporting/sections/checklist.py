"""The TRIPOD+AI checklist, with the section of the report that addresses each item."""

from collections.abc import Sequence
from importlib.resources import files

import yaml

from periop.core.parameters import EligibilityCriteria
from periop.reporting.blocks import Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import MISSING_CELL
from periop.reporting.sections import specification
from periop.reporting.sections.methods import find_study_years


def build_section(context: ReportContext, other_sections: Sequence[Section]) -> Section:
    """Build the checklist for `context`, with references to the non-empty `other_sections`."""
    titles = {section.anchor: section.title for section in other_sections if section.visible_blocks}
    conditions = _evaluate_conditions(context, other_sections)
    checklist = yaml.safe_load(files("periop.reporting").joinpath("tripod_ai.yml").read_bytes())
    rows = []
    for part, items in checklist.items():
        for item, entry in items.items():
            if "groups" in titles:
                entry |= entry.get("with_groups", {})
            is_applicable = conditions[entry.get("requires", "always")]
            title = titles.get(entry.get("section", "")) if is_applicable else None
            if title is None:
                status = "Author only"
            elif "author_input" in entry and not conditions[entry.get("complete_if", "never")]:
                status = f"Author adds {entry['author_input']}"
            else:
                status = "Answered"
            rows.append([part, str(item), entry["description"], title or MISSING_CELL, status])
    introduction = (
        "The items of TRIPOD+AI (Collins et al., BMJ 2024;385:e078378), paraphrased. Submit the "
        "official form, which has the full wording. An item marked “Author only” is one that this "
        "report does not address, or that does not apply to it."
    )
    header = ["Part", "Item", "What to report", "Where", "Status"]
    table = Table(
        "tripod_ai_checklist", "Location of each item in this report", header, rows, is_grouped=True
    )
    return Section("checklist", "TRIPOD+AI checklist", introduction, [table])


def _evaluate_conditions(context: ReportContext, sections: Sequence[Section]) -> dict[str, bool]:
    """Return whether each condition that tripod_ai.yml names holds for this report."""
    cohorts, pairs = context.cohorts.values(), context.reportable_pairs
    table_names = {
        block.name
        for section in sections
        for block in section.visible_blocks
        if isinstance(block, Table)
    }
    independent_pairs = [pair for pair in pairs if pair.is_external and not pair.is_in_sample]
    compares_sites = any(pair.get_table("cohort_differences").height for pair in independent_pairs)
    specifications = specification.list_specifications(context)
    specifies_all_sites = len(specifications) == len(context.developments)
    return {
        "always": True,
        "never": False,
        "study": bool(cohorts),
        "development": bool(context.developments),
        "no_development": not context.developments,
        "dates": bool(cohorts) and all(map(find_study_years, cohorts)),
        "eligibility": bool(cohorts)
        and all(c.site.eligibility != EligibilityCriteria() for c in cohorts),
        "left_out": bool(context.developments) and "left_out" in table_names,
        "all_transformations": specifies_all_sites
        and not any(specification.list_omissions(context, tables) for _, tables in specifications),
        "full_model": specifies_all_sites
        and all(specification.is_fully_specified(*entry) for entry in specifications),
        "results": bool(pairs),
        "study_results": bool(cohorts and pairs),
        "subgroups": any(pair.get_table("subgroups")["estimable"].any() for pair in pairs),
        "absent_inputs": any(
            pair.get_table("robustness")["analysis"].is_in(["without_labs", "without_series"]).any()
            for pair in pairs
        ),
        "several_sites": bool(independent_pairs) and len({pair.test_site for pair in pairs}) > 1,
        "site_differences": compares_sites,
        "evaluation_set": compares_sites
        or any(not summary.is_cross_validated for summary in context.developments.values()),
        "recalibration": any(
            pair.get_table("recalibration", stage="after")["value"].count()
            for pair in independent_pairs
        ),
    }
