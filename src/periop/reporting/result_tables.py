"""Table builders and metric labels that several sections share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from periop.evaluation.results import METRIC_LABELS
from periop.reporting.blocks import Table
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import format_difference, format_estimate, format_p_value
from periop.schema.outcome_terms import OutcomeTerms

PRIMARY_METRICS = ("auroc", "auprc", "brier", "observed_expected")
COMPARISON_METRICS = ("auroc", "auprc", "brier")

SHORT_METRIC_LABELS = METRIC_LABELS | {
    "calibration_intercept": "Intercept with the slope",
    "calibration_in_the_large": "Calibration-in-the-large",
    "observed_expected": "Observed / expected",
    "brier_reference": "Brier score of the prevalence",
    "ici": "ICI",
    "ece": "ECE",
    "ppv": "PPV",
    "npv": "NPV",
    "mcc": "MCC",
}


def get_metric_headers(metrics: Iterable[str], outcome: OutcomeTerms | None = None) -> list[str]:
    """Return the short label of each of `metrics`, in order, in the words of `outcome` if given."""
    outcome_labels = {"missed_deaths": f"Missed {outcome.events}"} if outcome else {}
    return [outcome_labels.get(metric, SHORT_METRIC_LABELS[metric]) for metric in metrics]


def get_metric_labels(metrics: Iterable[str]) -> dict[str, str]:
    """Return the short label of each of `metrics`, keyed by metric."""
    return {metric: SHORT_METRIC_LABELS[metric] for metric in metrics}


def format_estimates(results: Mapping[str, ResultRow], metrics: Iterable[str]) -> list[str]:
    """Format each of `metrics` from `results`, which is keyed by metric."""
    return [format_estimate(metric, results.get(metric)) for metric in metrics]


def format_comparison(pair: SitePairResults, model: str, reference: str) -> list[str]:
    """Format `model` minus `reference` for each of `COMPARISON_METRICS`, then the AUROC P value.

    Return an empty list if `pair` has no such comparison.
    """
    filters = {"model": model, "reference": reference}
    results = pair.get_rows_by_metric("differences", method="bootstrap", **filters)
    results |= pair.get_rows_by_metric("differences", method="delong", **filters)
    if not results:
        return []
    cells = [format_difference(metric, results[metric]) for metric in COMPARISON_METRICS]
    return [*cells, format_p_value(results["auroc"]["p_value"])]


def describe_comparisons(context: ReportContext) -> str:
    """Return the note on the CIs and P values of paired differences in `context`."""
    return (
        "In parentheses, 95% confidence intervals (CI). For AUROC, the CI and P value use DeLong’s "
        f"method; other CIs are from bootstrap resamples of {context.bootstrap_units}. P values "
        "are not adjusted for multiple comparisons."
    )


def build_site_pair_table(
    context: ReportContext,
    name: str,
    title: str,
    header: Sequence[str],
    build_rows: Callable[[SitePairResults], Iterable[Sequence[str]]],
    **options: Any,
) -> Table:
    """Build one table for the study, grouped by pair of sites if there are several.

    Args:
        context: Supplies the reportable pairs.
        name: The stem of the CSV file.
        title: The caption.
        header: The column headers, without the column for the sites.
        build_rows: Returns the rows for one pair.
        **options: Passed to `Table`.
    """
    if len(context.site_pairs) == 1:
        rows = [row for pair in context.reportable_pairs for row in build_rows(pair)]
        return Table(name, title, header, rows, **options)
    rows = [[pair.title, *row] for pair in context.reportable_pairs for row in build_rows(pair)]
    return Table(name, title, ["Sites", *header], rows, is_grouped=True, **options)


def build_model_metrics_table(
    context: ReportContext, name: str, title: str, metrics: Sequence[str], note: str = ""
) -> Table:
    """Build a table with a row for each model in `context` and a column for each of `metrics`.

    `name`, `title` and `note` are as in `Table`; the CI and coverage notes follow `note`.
    """

    def build_rows(pair: SitePairResults) -> list[list[str]]:
        return [
            [label, *format_estimates(pair.get_rows_by_metric("metrics", model=model), metrics)]
            for model, label in pair.model_labels.items()
        ]

    primary_labels = {pair.primary_model_label for pair in context.reportable_pairs}
    highlighted_label = primary_labels.pop() if len(primary_labels) == 1 else ""
    header = ["Model", *get_metric_headers(metrics)]
    note = f"{note} {context.confidence_interval_note}{context.coverage_note}".lstrip()
    return build_site_pair_table(
        context, name, title, header, build_rows, highlighted_label=highlighted_label, note=note
    )
