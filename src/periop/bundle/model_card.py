"""The model card: a manifest as prose, for the bundle's directory and for the app."""

from textwrap import fill

from periop.bundle.manifest import Manifest, MetricEstimate
from periop.evaluation.results import METRIC_LABELS, format_rule_label
from periop.features.predictors import format_prediction_time
from periop.models.equation.notation import NOTATION_NOTE, describe_condition, format_equation
from periop.models.equation.terms import Equation
from periop.schema.cohort import SiteMetadata

RESEARCH_USE_DISCLAIMER = (
    "This is a research tool, not a medical device. Do not base care on it alone."
)
ATTRIBUTION_DISCLAIMER = (
    "Attributions are not causes: they show what the model leans on, not what treatment would do."
)
MODEL_CARD_METRICS = ("auroc", "auprc", "brier", "observed_expected", "calibration_slope")
MODEL_CARD_ALERT_METRICS = ("sensitivity", "ppv", "alerts_per_1000", "false_alerts_per_1000")


def build_model_card_sections(manifest: Manifest) -> dict[str, list[str]]:
    """Return the paragraphs that describe `manifest`, by heading."""
    site, terms = manifest.site, manifest.outcome_terms
    sample = (
        f"Trained at {site.title} on {_describe_sample(site, manifest.cases, manifest.deaths)}."
    )
    source = " ".join(filter(None, [sample * bool(manifest.cases), manifest.training, site.credit]))
    origin = [*[source] * bool(source), f"{manifest.label}. {manifest.method}"]
    origin += [
        f"Recalibrated at {record.site.title} on "
        f"{_describe_sample(record.site, record.cases, record.deaths)} "
        f"(intercept {record.intercept:.2f}, "
        f"slope {record.slope:.2f}), from the bundle {record.parent[:12]}."
        for record in manifest.recalibrations
    ]
    limits = [
        RESEARCH_USE_DISCLAIMER,
        ATTRIBUTION_DISCLAIMER,
        *format_training_exclusions(manifest),
    ]
    limits.append("At another hospital, validate and recalibrate it before quoting any risk.")
    if manifest.max_elapsed_minutes is not None:
        limits.append(
            f"Few training operations lasted beyond minute {manifest.max_elapsed_minutes:g}. An "
            "alert at any time in an operation is more sensitive, and less specific, than the "
            "alert at its end."
        )
    if manifest.predictors.prediction_time == "end_of_surgery":
        limits.append("It learnt from finished operations, and gives no risk during one.")
    if not manifest.alert_threshold.supported:
        limits.append(f"Its alert threshold was selected from too few {terms.events}.")
    if manifest.holds_training_cases:
        limits.append("This bundle holds patients’ values. Guard it as you would their records.")
    definition = manifest.calibration_site.outcome_definition
    is_named = terms.is_death or terms.label.casefold() in definition.casefold()
    return {
        "What it predicts": [
            definition if is_named else f"{terms.label}. {definition}",
            *_describe_risk_and_alert(manifest),
        ],
        "Where it comes from": origin,
        "Limits": [*limits, *dict.fromkeys((*site.notes, *manifest.calibration_site.notes))],
    }


def _describe_risk_and_alert(manifest: Manifest) -> list[str]:
    (low, high), alert = manifest.threshold_settings.tier_boundaries, manifest.alert_threshold
    text = (
        f"The risk is predicted {format_prediction_time(manifest.predictors.prediction_time)}. It "
        f"is low under {100 * low:g}% and high from {100 * high:g}%. "
        f"{'At the end, an' if manifest.predicts_during_surgery else 'An'} alert is raised from "
        f"{100 * alert.threshold:.3g}% (rule: {format_rule_label(alert.rule)})."
    )
    if not manifest.predicts_during_surgery:
        return [text]
    thresholds = list(manifest.alert_rule.threshold_by_minute.items())
    schedule = f"{100 * thresholds[0][1]:.3g}%"
    if len(thresholds) > 1:
        points = (f"{100 * risk:.3g}% at minute {minute:.0f}" for minute, risk in thresholds)
        schedule = f"interpolated between {', '.join(points)}"
    return [
        text,
        "Before the end, the risk is that of an operation that is still under way, given its "
        f"record so far. The alert threshold is then {schedule}.",
    ]


def _describe_sample(site: SiteMetadata, case_count: int, event_count: int) -> str:
    predicate = "were fatal" if site.outcome_is_death else "had the outcome"
    return f"{case_count:,} operations, of which {event_count:,} {predicate}"


def describe_performance_sample(manifest: Manifest) -> str:
    """Describe the cases on which the performance in `manifest` was measured."""
    if (performance := manifest.performance) is None:
        return "This bundle holds no results. `periop validate` measures them on your patients."
    return (
        f"{performance.source} {performance.cases:,} operations, {performance.deaths:,} "
        f"{manifest.outcome_terms.with_event}."
    ) + manifest.predicts_during_surgery * (
        " These results are for the end of surgery; the study's report has those by elapsed time."
    )


def format_training_exclusions(manifest: Manifest) -> list[str]:
    """Return a sentence that lists the exclusion criteria in `manifest`, or none if it has none."""
    criteria = "; ".join(manifest.exclusions)
    return [f"Left out of training: {criteria}."] if criteria else []


def format_equation_section(manifest: Manifest, equation: Equation | None) -> str:
    """Format `equation`, whose variables `manifest` defines, with the cases that it excludes."""
    if equation is None:
        return ""
    variables = manifest.predictors.variables
    lines = [f"  {line}" for line in format_equation(equation, variables)]
    lines += [
        f"It does not apply if {describe_condition(f, variables[f.variable])}."
        for f in equation.excluded
    ]
    return "\n".join(["Equation", *lines, fill(NOTATION_NOTE, 100)])


def format_model_card(manifest: Manifest, equation: Equation | None = None) -> str:
    """Format `manifest`, and any calibrated `equation`, as the text of model_card.txt."""
    variables, results = manifest.predictors.variables, []
    if performance := manifest.performance:
        results += [(name, performance.metrics.get(name)) for name in MODEL_CARD_METRICS]
        results += [(name, performance.at_alert.get(name)) for name in MODEL_CARD_ALERT_METRICS]
    sections = {
        "Warnings": list(manifest.warnings.values()),
        **build_model_card_sections(manifest),
        "Performance, with 95% confidence intervals": [
            describe_performance_sample(manifest),
            *(
                f"{METRIC_LABELS[name]}: {_format_metric_estimate(result)}"
                for name, result in results
            ),
        ],
        "Inputs": [
            f"{name}: {', '.join(filter(None, [variables[name].label, variables[name].unit]))}"
            + " (series)" * variables[name].series
            for name in manifest.inputs
        ],
    }
    lines = [f"MODEL CARD: {manifest.label}, made by periop {manifest.periop_version}"]
    for heading, paragraphs in sections.items():
        if paragraphs:
            lines += ["", heading]
            lines += [
                fill(paragraph, 100, initial_indent="- ", subsequent_indent="  ")
                for paragraph in paragraphs
            ]
    if equation:
        lines += ["", format_equation_section(manifest, equation)]
    return "\n".join(lines) + "\n"


def _format_metric_estimate(estimate: MetricEstimate | None) -> str:
    if estimate is None or estimate.value is None:
        return "not estimable"
    interval = "" if estimate.low is None else f" ({estimate.low:.4g} to {estimate.high:.4g})"
    return f"{estimate.value:.4g}{interval}"
