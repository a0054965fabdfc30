"""The manuscript's results of leave-one-group-out validation."""

from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import format_variable_label
from periop.reporting.manuscript.document import (
    Passage,
    Sentence,
    Subsection,
    cite_exhibits,
    refer_to_exhibit,
)
from periop.reporting.manuscript.exhibits import ExhibitRegistry
from periop.reporting.manuscript.phrases import is_lead_pair
from periop.reporting.meta_analysis_exhibits import get_forest_name
from periop.reporting.meta_analysis_text import describe_pooled_estimate, list_pooling_cautions
from periop.reporting.meta_analysis_view import METRIC_NOUNS
from periop.reporting.sections.groups import build_view, list_grouped_pairs


def build_group_results(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe the meta-analysis of the held-out groups in `context`, citing from `registry`."""
    passages = []
    for pair in list_grouped_pairs(context):
        view = build_view(pair, pair.primary_model)
        site = f" at {context.get_site_title(pair.train_site)}" * (len(context.cohorts) > 1)
        sentences: list[Sentence] = [
            f"The performance of {context.name_model(pair.primary_model)} was estimated in each of "
            f"{len(view.labels)} held-out groups{site}, defined by "
            f"{format_variable_label(view.group_header)}."
        ]
        for metric in METRIC_NOUNS:
            name = pair.add_pair_suffix(get_forest_name(metric))
            figure = registry.add_figure(name, is_main=is_lead_pair(pair))
            sentences.append(cite_exhibits(describe_pooled_estimate(view, metric, "was"), figure))
        sentences += [
            refer_to_exhibit(registry.add_table(pair.add_pair_suffix(name)), predicate)
            for name, predicate in (
                ("heterogeneity", "gives the heterogeneity statistics"),
                ("groups", "gives the results in each group"),
            )
        ]
        passages.append(Passage.from_sentences([*sentences, *list_pooling_cautions(view)]))
    return Subsection("Heterogeneity between groups", passages, "23b")


def summarize_pooled_results(pair: SitePairResults) -> list[str]:
    """Return the abstract's sentences on the held-out groups of `pair`, if it has any."""
    if not pair.grouping_variable:
        return []
    view = build_view(pair, pair.primary_model)
    return [
        f"Results in the {len(view.labels)} held-out groups were pooled by random-effects "
        "meta-analysis.",
        *(f"{describe_pooled_estimate(view, metric, 'was')}." for metric in METRIC_NOUNS),
    ]
