"""The sections of a report, in order."""

from periop.reporting.blocks import Section
from periop.reporting.context import ReportContext
from periop.reporting.sections import (
    calibration,
    checklist,
    clinical_scores,
    clinical_text,
    clinical_utility,
    cohort,
    compact_model,
    computational_cost,
    data_quality,
    discrimination,
    effects,
    explanations,
    external_validation,
    groups,
    landmarks,
    methods,
    provenance,
    robustness,
    routing,
    sample_size,
    specification,
    stability,
    subgroups,
    summary,
    thresholds,
)

# In report order. Each module's `build_section(context)` returns a Section.
SECTION_MODULES = (
    summary,
    cohort,
    data_quality,
    sample_size,
    discrimination,
    calibration,
    groups,
    thresholds,
    landmarks,
    clinical_utility,
    clinical_scores,
    subgroups,
    robustness,
    stability,
    clinical_text,
    external_validation,
    compact_model,
    effects,
    explanations,
    routing,
    specification,
    computational_cost,
    methods,
    provenance,
)


def build_sections(context: ReportContext) -> list[Section]:
    """Build every section from `context`, and then the checklist that refers to them."""
    sections = [module.build_section(context) for module in SECTION_MODULES]
    return [*sections, checklist.build_section(context, sections)]
