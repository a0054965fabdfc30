"""The alert thresholds section: classification metrics at each risk threshold."""

from collections.abc import Mapping, Sequence

from periop.evaluation.results import format_rule_label
from periop.reporting.blocks import Block, Section, Table
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import format_percent
from periop.reporting.result_tables import format_estimates, get_metric_headers
from periop.reporting.suppression import SUPPRESSED_CELL

ALERT_METRICS = ("sensitivity", "specificity", "ppv", "false_alerts_per_1000", "missed_deaths")
SECONDARY_METRICS = ("npv", "accuracy", "f1", "mcc", "hamming_loss", "alerts_per_1000")
THRESHOLD_ORIGIN_NOTES = {
    "given": "Thresholds stated as a risk were specified by the user.",
    "these_data": "‡ Chosen on these same data, so the results have an optimistic bias.",
}


def build_section(context: ReportContext) -> Section:
    """Build the tables of classification metrics at each threshold from `context`."""
    blocks: list[Block] = []
    for pair in context.reportable_pairs:
        primary_title = f"Performance of {pair.primary_model_label} at each threshold"
        blocks.append(
            _build_threshold_table(
                pair,
                "thresholds",
                primary_title,
                "operating_points",
                ALERT_METRICS,
                primary_only=True,
            )
        )
        secondary_title = "Additional metrics at each threshold"
        blocks.append(
            _build_threshold_table(
                pair, "thresholds_further", secondary_title, "operating_points", SECONDARY_METRICS
            )
        )
        if len(pair.model_labels) > 1:
            all_models_title = "Performance of all models at each threshold"
            matched_title = (
                "Models at matched sensitivity (for comparison only; not a usable threshold)"
            )
            blocks += [
                _build_threshold_table(
                    pair,
                    "thresholds_all_models",
                    all_models_title,
                    "operating_points",
                    ALERT_METRICS,
                ),
                _build_threshold_table(
                    pair, "matched_sensitivity", matched_title, "matched_sensitivity", ALERT_METRICS
                ),
            ]
    outcome = context.terms.outcome
    introduction = (
        "An alert is raised when the risk is at or above a threshold. A lower threshold misses "
        f"fewer {outcome.events} and raises more false alerts. The positive predictive value (PPV) "
        f"is the proportion of alerts that are followed by {outcome.noun}."
    )
    return Section("thresholds", "Alert thresholds", introduction, blocks)


def has_small_cell(pair: SitePairResults, results: Mapping[str, ResultRow]) -> bool:
    """Test whether the confusion matrix of `results`, a threshold of `pair`, has a small count."""
    counts = pair.get_rows("sizes", model=results["missed_deaths"]["model"])[0]
    false_negatives = results["missed_deaths"]["value"] or 0
    false_positives = round(
        (results["false_alerts_per_1000"]["value"] or 0) * counts["cases"] / 1000
    )
    is_small = pair.context.suppression.has_small_partition
    return is_small(false_negatives, counts["deaths"]) or is_small(
        false_positives, counts["cases"] - counts["deaths"]
    )


def _describe_frozen_thresholds(pair: SitePairResults) -> str:
    units = pair.terms.sampling_units
    if pair.is_in_sample:
        return f"Thresholds were fixed on training data that overlap these {units}."
    if pair.is_cross_validated:
        return f"Each fold fixed thresholds without its test {units}; the median is shown."
    return f"Thresholds were fixed without these {units}."


def _build_threshold_table(
    pair: SitePairResults,
    name: str,
    title: str,
    table_name: str,
    metrics: Sequence[str],
    primary_only: bool = False,
) -> Table:
    models = [pair.primary_model] if primary_only else list(pair.model_labels)
    groups = [
        group for model in models for group in pair.iter_groups(table_name, "rule", model=model)
    ]
    rules = list(dict.fromkeys(first_row["rule"] for first_row, _ in groups))
    rows = []
    for first_row, results in sorted(groups, key=lambda group: rules.index(group[0]["rule"])):
        rule = format_rule_label(first_row["rule"])
        if first_row["rule"] == "alert_budget":
            rule += f", {pair.context.parameters.thresholds.alerts_per_1000:g} per 1,000"
        footnote_marks = "†" * (not first_row["supported"]) + "‡" * (
            first_row["origin"] == "these_data"
        )
        is_suppressed = has_small_cell(pair, results)
        rows.append(
            [
                rule,
                *([] if primary_only else [pair.model_labels[first_row["model"]]]),
                format_percent(first_row["threshold"]) + footnote_marks,
                *(
                    [SUPPRESSED_CELL] * len(metrics)
                    if is_suppressed
                    else format_estimates(results, metrics)
                ),
            ]
        )
    origins = dict.fromkeys(first_row["origin"] for first_row, _ in groups)
    notes = [
        THRESHOLD_ORIGIN_NOTES.get(origin) or _describe_frozen_thresholds(pair)
        for origin in origins
    ]
    if not all(first_row["supported"] for first_row, _ in groups):
        notes.append(
            f"† Selected from too few {pair.terms.outcome.events} or alerts to be reliable."
        )
    return Table(
        pair.add_pair_suffix(name),
        pair.add_pair_title(title),
        [
            "Rule",
            *([] if primary_only else ["Model"]),
            "Risk threshold",
            *get_metric_headers(metrics, pair.terms.outcome),
        ],
        rows,
        " ".join([*notes, pair.context.confidence_interval_note])
        + ("" if primary_only else pair.describe_coverage()),
        is_grouped=not primary_only,
        is_collapsed=not primary_only,
    )
