"""The sample size section: Riley's criteria for model development."""

from periop.evaluation.sample_size import ASSUMED_NAGELKERKE_R2, compute_riley_criteria
from periop.reporting.blocks import Block, Paragraph, Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_number

CRITERION_LABELS = {
    "shrinkage": "Expected shrinkage of predictor effects is at most 10%",
    "optimism": "Optimism in apparent Nagelkerke’s R² is at most 0.05",
    "overall_risk": "The overall risk is estimated to within 5 percentage points",
}


def count_development_sample(context: ReportContext, site: str) -> tuple[int, int]:
    """Count the cases and events outside the test set of the training `site` in `context`."""
    cases = context.developments[site].select_development_cases(context.cohorts[site])
    return len(cases), int(cases["outcome"].sum())


def build_section(context: ReportContext) -> Section:
    """Build the table of Riley's criteria for each training site in `context`."""
    blocks: list[Block] = []
    for site, development in context.developments.items():
        case_count, event_count = count_development_sample(context, site)
        if context.suppression.has_small_partition(event_count, case_count):
            continue
        parameter_count = development.candidate_parameter_count
        required_counts = compute_riley_criteria(parameter_count, event_count / case_count)
        required_count, terms = max(required_counts.values()), context.get_terminology(site)
        text = (
            f"Development used {format_number(case_count)} {terms.case_plural}, with "
            f"{format_number(parameter_count)} candidate parameters. That is "
            + ("sufficient" if case_count >= required_count else "insufficient")
            + f": the criteria require {format_number(required_count)}."
        )
        rows = [
            [
                CRITERION_LABELS[criterion],
                format_number(count),
                "Yes" if case_count >= count else "No",
            ]
            for criterion, count in required_counts.items()
        ]
        blocks += [
            Paragraph(text, context.get_site_title(site)),
            Table(
                context.add_site_suffix("sample_size", site),
                f"Riley’s criteria at {context.get_site_title(site)}",
                ["Criterion", f"{terms.case_count_header} needed", "Met"],
                rows,
                f"Nagelkerke’s R² is assumed to be {ASSUMED_NAGELKERKE_R2:.0%}, as Riley et al. "
                "recommend (BMJ 2020;368:m441).",
            ),
        ]
    introduction = (
        "Riley’s criteria give the minimum sample size for a regression model. Neural networks and "
        "tree ensembles may need more."
    )
    return Section("sample-size", "Sample size", introduction, blocks)
