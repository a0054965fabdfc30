"""The summary's findings and the methods text on the risk during surgery."""

from periop.evaluation.landmarks import LandmarkEvaluation
from periop.reporting.blocks import Paragraph, SummaryFinding
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.findings import get_row_with_interval, is_miscalibrated
from periop.reporting.formatting import (
    format_estimate,
    format_number,
    format_percent,
    join_with_and,
)
from periop.reporting.landmark_results import TimeUnit, get_pair_table, suppress_small_cells

_CALIBRATION_METRICS = ("observed_expected", "calibration_slope")


def build_landmark_findings(pair: SitePairResults) -> list[SummaryFinding]:
    """Summarize the primary model of `pair` by elapsed time. Other prediction times have none."""
    if not pair.context.predicts_during_surgery:
        return []
    landmarks = suppress_small_cells(pair.context, pair.context.landmarks)
    return [*_assess_landmarks(pair, landmarks), *_summarize_alerts(pair, landmarks)]


def _assess_landmarks(pair: SitePairResults, landmarks: LandmarkEvaluation) -> list[SummaryFinding]:
    results: dict[str, dict[float, ResultRow]] = {}
    table = get_pair_table(pair, landmarks.metrics, model=pair.primary_model)
    for row in filter(get_row_with_interval, table.sort("minute").to_dicts()):
        results.setdefault(row["metric"], {})[row["minute"]] = row
    during = f"During {pair.terms.period_name}"
    if not (aurocs := results.get("auroc")):
        evidence = f"No landmark has enough {pair.terms.outcome.events} to estimate it."
        return [SummaryFinding("caution", f"{during}, its performance is unknown.", evidence)]
    format_time = TimeUnit.from_minutes(landmarks.sizes["minute"]).format_with_symbol
    estimates = join_with_and(
        f"{format_estimate('auroc', aurocs[minute])} at {format_time(minute)}"
        for minute in sorted({min(aurocs), max(aurocs)})
    )
    discrimination = SummaryFinding(
        "caution" if any(row["low"] <= 0.5 for row in aurocs.values()) else "plain",
        f"{during}, its AUROC is {estimates}.",
        f"Each landmark includes only the {pair.terms.case_plural} that are still under way.",
    )
    rows = [row for metric in _CALIBRATION_METRICS for row in results.get(metric, {}).values()]
    if not rows:
        return [discrimination]
    evidence = "The O/E ratio and the calibration slope were checked at each estimable landmark."
    if minutes := sorted({row["minute"] for row in rows if is_miscalibrated(row)}):
        statement = f"It is poorly calibrated at {join_with_and(map(format_time, minutes))}."
        return [discrimination, SummaryFinding("poor", statement, evidence)]
    statement = "No landmark shows clear miscalibration."
    evidence += " Wide CIs cannot confirm good calibration."
    return [discrimination, SummaryFinding("plain", statement, evidence)]


def _summarize_alerts(pair: SitePairResults, landmarks: LandmarkEvaluation) -> list[SummaryFinding]:
    table = get_pair_table(pair, landmarks.alert_metrics, model=pair.primary_model)
    values = dict(table.drop_nulls("value").select("metric", "value").rows())
    if not values.keys() >= {"sensitivity", "ppv", "false_alerted_per_100"}:
        return []
    terms = pair.terms
    statement = (
        f"An alert at any time would detect {format_number(100 * values['sensitivity'])}% of "
        f"{terms.outcome.events}, and falsely alert "
        f"{format_number(values['false_alerted_per_100'], 1)} in 100 {terms.case_plural}."
    )
    evidence = (
        f"The positive predictive value is {format_percent(values['ppv'])}. The risk is compared "
        "with the threshold for the elapsed time at every time step."
    )
    return [SummaryFinding("plain", statement, evidence)]


def describe_landmark_methods(context: ReportContext) -> list[Paragraph]:
    """Return the paragraph on landmarking if the risk in `context` is valid at any minute."""
    if not context.predicts_during_surgery:
        return []
    terms, sentences = context.terms, []
    if context.developments:
        sentences += [
            f"Each model was fitted to the training {terms.case_plural} at their end and truncated "
            "at randomly sampled landmark times, with the elapsed time and an indicator of the end "
            "as predictors. The final duration and totals were not predictors. All landmarks of "
            f"{'a patient' if terms.has_patient_ids else f'one {terms.case_noun}'} were in one "
            "fold. In additive models, each term also interacted with the elapsed time.",
            "Calibration and alert thresholds were fitted to out-of-sample predictions in strata "
            "of elapsed time, and interpolated linearly between the strata; finished "
            f"{terms.case_plural} had their own.",
        ]
    sentences.append(
        f"Performance at each landmark was evaluated on the {terms.case_plural} still under way, "
        f"and alerts were counted over every time step of each {terms.case_noun}. All other "
        f"results are for the risk at the end of {terms.period_name}."
    )
    return [Paragraph(" ".join(sentences), f"Risk during {terms.period_name}")]
