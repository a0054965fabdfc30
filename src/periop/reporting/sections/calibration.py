"""The calibration section: agreement between predicted risk and observed event rate."""

from dataclasses import replace

from periop.reporting.blocks import Block, Chart, Section
from periop.reporting.calibration_plot import CalibrationPanel, build_calibration_chart
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.model_calibration import build_model_calibration_chart
from periop.reporting.result_tables import (
    build_model_metrics_table,
    build_site_pair_table,
    format_estimates,
    get_metric_headers,
)

CALIBRATION_METRICS = (
    "observed_expected",
    "calibration_in_the_large",
    "calibration_slope",
    "calibration_intercept",
    "ici",
    "ece",
)
OVERALL_ACCURACY_METRICS = ("brier", "brier_reference", "scaled_brier", "log_loss")
RAW_VERSUS_CALIBRATED_METRICS = (
    "brier",
    "observed_expected",
    "calibration_slope",
    "calibration_intercept",
    "ece",
)


def build_section(context: ReportContext) -> Section:
    """Build the calibration tables and plots from `context`."""
    blocks: list[Block] = [
        build_model_metrics_table(
            context,
            "calibration",
            "Calibration of each model",
            CALIBRATION_METRICS,
            note=(
                "The ideal value is 1 for the observed/expected ratio and the slope, and 0 for the "
                "other metrics. Calibration-in-the-large is the intercept with the slope fixed at "
                "1; the other intercept is estimated jointly with the slope. The integrated "
                "calibration index (ICI) is the mean distance of the smoothed curve from the "
                "diagonal. The expected calibration error (ECE) uses ten equal-width bins, so it "
                "is uninformative for a rare outcome."
            ),
        )
    ]
    for pair in context.reportable_pairs:
        blocks += _build_calibration_charts(pair)
    blocks += [
        build_model_metrics_table(
            context,
            "overall_accuracy",
            "Overall accuracy of the predicted risks",
            OVERALL_ACCURACY_METRICS,
            note=(
                "A useful model has a lower Brier score than predicting the prevalence for "
                "everyone; the scaled Brier score is the relative reduction."
            ),
        ),
        build_site_pair_table(
            context,
            "raw_and_calibrated",
            "Raw scores and calibrated risks",
            ["Model and output", *get_metric_headers(RAW_VERSUS_CALIBRATED_METRICS)],
            _build_raw_and_calibrated_rows,
            note=(
                "A raw score is the model’s output before calibration. "
                f"{context.confidence_interval_note}"
            ),
            is_collapsed=True,
        ),
    ]
    outcome = context.terms.outcome
    introduction = (
        f"Calibration is the agreement between predicted risk and {outcome.observed_rate}: of 100 "
        "patients with a predicted risk of 5%, about 5 should "
        f"{'die' if outcome.is_death else 'have the outcome'}."
    )
    return Section("calibration", "Calibration", introduction, blocks)


def _build_raw_and_calibrated_rows(pair: SitePairResults) -> list[list[str]]:
    return [
        [
            f"{label}, {output}",
            *format_estimates(
                pair.get_rows_by_metric(table, model=model), RAW_VERSUS_CALIBRATED_METRICS
            ),
        ]
        for model, label in pair.model_labels.items()
        if pair.get_rows_by_metric("raw_metrics", model=model)
        for table, output in (("raw_metrics", "raw"), ("metrics", "calibrated"))
    ]


def _build_calibration_charts(pair: SitePairResults) -> list[Chart]:
    """Build the primary model's chart and, if other models have a curve, the grid of all."""
    panels = {
        model: CalibrationPanel(
            label,
            pair.get_model_color(model),
            curve,
            pair.get_table("calibration_groups", model=model, scale="risk"),
            pair.get_table("calibration_curve", model=model, scale="raw_score"),
        )
        for model, label in pair.model_labels.items()
        if (curve := pair.get_table("calibration_curve", model=model, scale="risk")).height
    }
    charts = []
    if primary_panel := panels.get(pair.primary_model):
        charts.append(build_model_calibration_chart(pair, replace(primary_panel, raw_curve=None)))
    if panels.keys() - {pair.primary_model}:
        title = f"Observed {pair.terms.outcome.rate} against predicted risk, for each model"
        charts.append(
            build_calibration_chart(
                pair,
                "calibration",
                title,
                list(panels.values()),
                pair.describe_coverage(),
            )
        )
    return charts
