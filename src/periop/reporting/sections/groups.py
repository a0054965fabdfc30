"""The section on leave-one-group-out validation: each held-out group, and their meta-analysis."""

import polars as pl

from periop.evaluation.subgroup_levels import format_category_label
from periop.features.grouping import POOLED_GROUP
from periop.reporting.blocks import Block, Heading, Paragraph, Section, SummaryFinding
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import format_variable_label, join_with_and
from periop.reporting.meta_analysis_exhibits import (
    build_forest_charts,
    build_group_table,
    build_heterogeneity_table,
)
from periop.reporting.meta_analysis_text import (
    build_meta_analysis_findings,
    describe_meta_analysis_methods,
    describe_pooled_estimate,
    is_heterogeneous,
)
from periop.reporting.meta_analysis_view import METRIC_NOUNS, MetaAnalysisView
from periop.schema.variables import Variable

OVERALL_RESULTS_NOTE = (
    "The overall results treat all held-out rows as one sample. They include comparisons between "
    "groups, and their CIs ignore the variation between groups. A pooled estimate is instead the "
    "mean performance within a group, and its prediction interval is for a new group."
)


def build_section(context: ReportContext) -> Section:
    """Build the findings, forest plots and tables of each grouped training site of `context`."""
    blocks: list[Block] = []
    for pair in list_grouped_pairs(context):
        views = {label: build_view(pair, model) for model, label in pair.model_labels.items()}
        primary_label, *other_labels = views
        view, model_name = views[primary_label], context.name_model(pair.primary_model)
        by_variable = f"by held-out {format_variable_label(view.group_header)}"
        if len(context.site_pairs) > 1:
            blocks.append(Heading(pair.title))
        blocks += [
            *build_meta_analysis_findings(view),
            *build_forest_charts(
                view, pair.add_pair_title(f"of {model_name}, {by_variable}"), pair.add_pair_suffix
            ),
            build_heterogeneity_table(
                pair.add_pair_suffix("heterogeneity"),
                pair.add_pair_title("Pooled performance and heterogeneity between groups"),
                views,
            ),
            build_group_table(
                pair.add_pair_suffix("groups"),
                pair.add_pair_title(f"Performance {by_variable}"),
                views,
                is_collapsed=bool(other_labels),
            ),
        ]
    introduction = (
        "Each group was tested by models that were developed without it (internal-external "
        f"cross-validation). {OVERALL_RESULTS_NOTE}"
    )
    return Section("groups", "Validation across groups", introduction, blocks)


def list_grouped_pairs(context: ReportContext) -> list[SitePairResults]:
    """Return the reportable pairs of `context` whose results are from held-out groups."""
    return [pair for pair in context.reportable_pairs if pair.grouping_variable]


def build_view(pair: SitePairResults, model: str) -> MetaAnalysisView:
    """Return the meta-analysis of `model` over the held-out groups of `pair`."""
    metrics, variable = pair.get_table("group_metrics", model=model), pair.grouping_variable
    assert variable is not None
    sizes = metrics.filter(pl.col("group") != POOLED_GROUP, metric="auroc")
    totals, suppression = pair.get_rows("sizes", model=model)[0], pair.context.suppression
    # A group of too few patients has no counts. They are what the others leave of the totals.
    case_counts, event_counts = (
        sizes[column].fill_null(totals[column] - sizes[column].sum()).to_list()
        for column in ("cases", "deaths")
    )
    suppressed_indices = suppression.find_suppressed_groups(case_counts, event_counts)
    labels = {
        group: "A rare value"
        if suppression.has_small_count(count)
        else _label_group(group, variable)
        for group, count in zip(sizes["group"], case_counts, strict=True)
    }
    return MetaAnalysisView(
        metrics,
        pair.get_table("group_heterogeneity", model=model),
        pair.terms,
        group_header=variable.label,
        labels=labels,
        suppressed_groups=frozenset(sizes["group"][index] for index in suppressed_indices),
    )


def _label_group(group: str, variable: Variable) -> str:
    if variable.kind == "flag":
        return {"0": "No", "1": "Yes"}.get(group, group)
    return variable.labels.get(group) or format_category_label(group)


def describe_group_methods(context: ReportContext) -> list[Paragraph]:
    """Return the methods paragraph on the meta-analysis, if `context` has one."""
    if not list_grouped_pairs(context):
        return []
    text = describe_meta_analysis_methods(context.terms, "group")
    text += " All other results are for the held-out rows of all groups together."
    return [Paragraph(text, "Meta-analysis of the held-out groups")]


def assess_group_heterogeneity(pair: SitePairResults) -> tuple[SummaryFinding, str] | None:
    """Apply the summary's rule on held-out groups to the primary model of `pair`."""
    if not pair.grouping_variable:
        return None
    view = build_view(pair, pair.primary_model)
    evidence = " ".join(f"{describe_pooled_estimate(view, metric)}." for metric in METRIC_NOUNS)
    aspects = dict.fromkeys(
        "discrimination" if metric == "auroc" else "calibration"
        for metric in METRIC_NOUNS
        if is_heterogeneous(view, metric)
    )
    groups = f"the held-out groups ({format_variable_label(view.group_header)})"
    if aspects:
        clause = f"{join_with_and(aspects)} {'differ' if len(aspects) > 1 else 'differs'} between"
        finding = SummaryFinding("caution", f"Its {clause} {groups}.", evidence)
        return finding, f"its {clause} groups"
    if any(view.get_summary(metric)["exclusion"] for metric in METRIC_NOUNS):
        statement = f"Too few of {groups} have an estimate to assess heterogeneity."
        return SummaryFinding("caution", statement, evidence), ""
    statement = f"Its performance is not shown to differ between {groups}."
    return SummaryFinding("plain", statement, evidence), ""
