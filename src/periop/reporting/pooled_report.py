"""The report of `periop pool`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from periop.reporting.blocks import Block, Paragraph, Section, Table
from periop.reporting.html_writer import HtmlReportWriter
from periop.reporting.meta_analysis_exhibits import (
    build_forest_charts,
    build_group_table,
    build_heterogeneity_table,
)
from periop.reporting.meta_analysis_text import (
    build_meta_analysis_findings,
    describe_meta_analysis_methods,
)
from periop.reporting.meta_analysis_view import MetaAnalysisView


def write_pooled_report(
    output_directory: Path,
    view: MetaAnalysisView,
    *,
    title: str,
    subtitle: str,
    model_label: str,
    cautions: Sequence[str],
    site_table: Table,
    provenance: Mapping[str, str],
    is_simulated: bool,
) -> None:
    """Write report.html, tables/ and figures/ for the meta-analysis of several validations.

    Args:
        output_directory: Created if it does not exist.
        view: The results, with a group for each site.
        title: The page's title.
        subtitle: The kind of validation.
        model_label: The label of the validated bundle.
        cautions: Limitations of the sites' data, shown above the results.
        site_table: Describes each site.
        provenance: The rows of the provenance table, as label to text.
        is_simulated: Mark every output as simulated.
    """
    views = {model_label: view}
    summary: list[Block] = [Paragraph(text, is_warning=True) for text in cautions]
    summary += build_meta_analysis_findings(view)
    introduction = (
        "A pooled estimate is the mean performance over the sites, with its 95% confidence "
        "interval (CI). Its prediction interval is for the performance at a further, similar site."
    )
    results: list[Block] = [
        *build_forest_charts(view, "by site"),
        build_heterogeneity_table("heterogeneity", "Pooled performance and heterogeneity", views),
        build_group_table("groups", "Performance by site", views, is_collapsed=False),
    ]
    methods = (
        "Each site applied the same model, unchanged, to its eligible cases with a known outcome, "
        f"and shared only aggregates. {describe_meta_analysis_methods(view.terms, view.noun)}"
    )
    rows = [list(item) for item in provenance.items()]
    provenance_table = Table("provenance", "Software and model", ["Item", "Value"], rows)
    sections = [
        Section("verdict", "Summary", introduction, summary),
        Section("groups", "Performance across sites", "", results),
        Section("sites", "Sites", "", [site_table]),
        Section("methods", "Methods", "", [Paragraph(methods)]),
        Section("provenance", "Provenance", "", [provenance_table]),
    ]
    writer = HtmlReportWriter(output_directory, is_simulated, show_single_cases=False)
    writer.write_report(title, subtitle, sections)
