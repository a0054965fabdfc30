"""The summary section: a headline, key metrics and findings for each pair of sites."""

from periop.reporting import findings
from periop.reporting.blocks import Block, Heading, Paragraph, Section, SummaryBlock
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import (
    format_interval,
    format_metric_value,
    format_number,
    format_percent,
    join_with_and,
)
from periop.reporting.landmark_text import build_landmark_findings
from periop.reporting.result_tables import get_metric_labels

KEY_METRICS = ("auroc", "auprc", "observed_expected", "calibration_slope")


def build_section(context: ReportContext) -> Section:
    """Build the warnings and the summary of each pair of sites in `context`."""
    blocks: list[Block] = []
    for pair in context.site_pairs:
        if len(context.site_pairs) > 1:
            blocks.append(Heading(pair.title))
        blocks.append(
            _build_suppression_notice(context) if pair.is_suppressed else build_summary(pair)
        )
    if context.is_simulated:
        text = "The results demonstrate the software. They are not evidence about real patients."
        blocks.append(Paragraph(text, "This study uses simulated data", is_warning=True))
    if context.predictors:  # these notes apply to every pair of sites
        blocks += [
            Paragraph(
                context.terms.replace_case_noun(context.suppression.redact_counts(note)),
                is_warning=True,
            )
            for note in context.predictors.notes
        ]
    notes = [note for cohort in context.cohorts.values() for note in cohort.site.notes]
    blocks += [
        Paragraph(context.suppression.redact_counts(note), is_warning=True)
        for note in dict.fromkeys(notes)
    ]
    if context.suppression.min_count:
        text = (
            f"Non-zero counts under {context.suppression.min_count} are suppressed and shown as "
            "“hidden”, as are the numbers in the same table or figure from which they could be "
            "derived."
        )
        blocks.append(Paragraph(text, "Small counts"))
    introduction = _build_introduction(context) if context.reportable_pairs else ""
    return Section("verdict", "Summary", introduction, blocks)


def _build_introduction(context: ReportContext) -> str:
    terms, sentences = context.terms, []
    if not terms.outcome.is_death:
        sentences.append(
            f"Events are {terms.case_plural} with the outcome, {terms.outcome.inline_label}."
        )
    if any(pair.grouping_variable for pair in context.site_pairs):
        sentences.append("Results are for all held-out groups together, unless they are “pooled”.")
    if context.predicts_during_surgery:
        sentences.append(
            f"Results throughout are for the risk at the end of {terms.period_name}, unless they "
            "name another time."
        )
    return " ".join([*sentences, "Ranges are 95% confidence intervals (CI)."])


def build_summary(pair: SitePairResults) -> SummaryBlock:
    """Apply `findings.SUMMARY_RULES` to the primary model of `pair`, and compose the headline."""
    rule_results = [result for rule in findings.SUMMARY_RULES if (result := rule(pair))]
    limitations = [limitation for _, limitation in rule_results if limitation]
    discrimination, _ = rule_results[0]
    model_suffix = (
        ""
        if pair.has_supplied_predictions and len(pair.model_labels) == 1
        else f" ({pair.primary_model_label})"
    )
    subject = "The model"
    if pair.context.predicts_during_surgery:
        subject = f"At the end of {pair.terms.period_name}, the model"
    headline = f"{subject}{model_suffix} {findings.describe_discrimination(pair)}"
    if limitations:
        headline += (
            f"{', and' if discrimination.rating == 'poor' else ', but'} "
            f"{join_with_and(limitations)}."
        )
    else:
        headline += f", and its predicted risks agree with {pair.terms.outcome.observed_rate}."
    landmark_findings = build_landmark_findings(pair)
    headline += "".join(f" {f.statement}" for f in landmark_findings if f.rating == "poor")
    all_findings = [*(finding for finding, _ in rule_results), *landmark_findings]
    in_headline = [finding for finding, limitation in rule_results if limitation]
    key_findings = [finding for finding in all_findings if finding.rating == "poor"]
    key_findings += [f for f in all_findings if f.rating == "caution" and f not in in_headline]
    return SummaryBlock(headline, _format_key_metrics(pair), all_findings, key_findings)


def _format_key_metrics(pair: SitePairResults) -> list[tuple[str, str, str]]:
    counts = pair.sample_counts
    results = pair.get_rows_by_metric("metrics", model=pair.primary_model)
    key_metrics = [
        (
            pair.terms.event_count_header,
            format_number(counts["deaths"]),
            f"{format_percent(pair.event_rate)} of {format_number(counts['cases'])}",
        )
    ]
    for metric, label in get_metric_labels(KEY_METRICS).items():
        if (row := results[metric])["value"] is not None:
            detail = (
                format_interval(metric, row) if findings.get_row_with_interval(row) else "no CI"
            )
            key_metrics.append((label, format_metric_value(metric, row["value"]), detail))
    return key_metrics


def _build_suppression_notice(context: ReportContext) -> Paragraph:
    outcome = context.terms.outcome
    text = (
        f"There were fewer than {context.suppression.min_count} {outcome.events}, or "
        f"{outcome.non_events}, and the results would disclose that count."
    )
    return Paragraph(text, "No results are shown", is_warning=True)
