"""Phrases that several parts of the manuscript share."""

from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import (
    format_difference,
    format_estimate,
    format_number,
    format_p_value,
)


def name_primary_model(pair: SitePairResults) -> str:
    """Return a noun phrase for the primary model of `pair`, with its origin if ambiguous."""
    context = pair.context
    has_origin = pair.is_external and len(context.developments) > 1
    origin = f" developed at {context.get_site_title(pair.train_site)}"
    return context.name_model(pair.primary_model) + origin * has_origin


def describe_setting(pair: SitePairResults) -> str:
    """Return where the results of `pair` come from, as the start of a sentence."""
    context = pair.context
    site = context.get_site_title(pair.test_site)
    if pair.is_in_sample:
        return f"In the partly or wholly in-sample data of {site}"
    if pair.is_external:
        return f"In external validation at {site}"
    setting = "In cross-validation" if pair.is_cross_validated else "In the test set"
    if pair.grouping_variable:
        setting = "In all held-out groups together"
    return setting + f" at {site}" * (len(context.cohorts) > 1)


def describe_timing(context: ReportContext) -> str:
    """Return a sentence on when the main results apply, if `context` has risks at other times."""
    text = f"Unless stated, results are for the risk at the end of {context.terms.period_name}."
    return text * context.predicts_during_surgery


def describe_sample(pair: SitePairResults) -> str:
    """Return the counts of cases and events on which the primary model of `pair` was evaluated."""
    counts = pair.sample_counts
    events = pair.terms.outcome.format_event_count(counts["deaths"])
    return f"{format_number(counts['cases'])} {pair.terms.case_plural}, {events}"


def describe_paired_cases(pair: SitePairResults, counts: ResultRow) -> str:
    """Return "the N cases" for `counts`, a subset of `pair`, without N if it is suppressed."""
    count = "" if pair.is_small_subset(counts) else f"{format_number(counts['cases'])} "
    return f"the {count}{pair.terms.case_plural}"


def label_interval(estimate: str) -> str:
    """Name the confidence interval of the formatted `estimate`: "0.9 (95% CI 0.8 to 1.0)"."""
    return estimate.replace(" (", " (95% CI ", 1)


def state_estimate(results: dict[str, ResultRow], metric: str) -> str:
    """Format `metric` of `results` for a sentence, to follow "was"."""
    return label_interval(format_estimate(metric, results.get(metric)))


def state_auroc_difference(row: ResultRow) -> str:
    """Format the paired difference in `row` for a sentence, with its P value."""
    estimate = label_interval(format_difference("auroc", row))
    if row["p_value"] is None or not estimate.endswith(")"):
        return estimate
    relation = f"= {format_p_value(row['p_value'])}".replace("= <", "< ")
    return f"{estimate[:-1]}; P {relation})"


def list_main_pairs(context: ReportContext) -> list[SitePairResults]:
    """Return the reportable pairs of the first training site of `context`."""
    pairs = context.reportable_pairs
    return [pair for pair in pairs if pair.train_site == pairs[0].train_site]


def is_lead_pair(pair: SitePairResults) -> bool:
    """Test whether the figures of `pair` belong in the main text rather than the supplement."""
    return pair is pair.context.reportable_pairs[0]
