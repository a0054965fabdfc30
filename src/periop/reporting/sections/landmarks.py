"""The section on the risk during surgery: performance by elapsed time, and alerts per case."""

from collections.abc import Sequence

import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.landmarks import (
    RISK_METRICS,
    THRESHOLD_METRICS,
    TIMING_MEASURES,
    LandmarkEvaluation,
)
from periop.reporting.blocks import Block, Heading, Paragraph, Section, Table
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import (
    NOT_ESTIMABLE,
    format_estimate,
    format_measurement,
    format_number,
    join_with_and,
)
from periop.reporting.landmark_charts import build_cumulative_alert_charts, build_performance_charts
from periop.reporting.landmark_results import TimeUnit, get_pair_table, suppress_small_cells
from periop.reporting.result_tables import SHORT_METRIC_LABELS, build_site_pair_table
from periop.reporting.suppression import SUPPRESSED_CELL

# The subject and the metrics of each table, by the start of its file name.
LANDMARK_TABLES = {
    "performance": ("Discrimination and calibration", RISK_METRICS),
    "alerts": ("Alerts", THRESHOLD_METRICS),
}
METRIC_HEADERS = SHORT_METRIC_LABELS | {"alert_rate": "In alert"}


def build_section(context: ReportContext) -> Section:
    """Build the section from `context.landmarks`, for the reportable pairs of sites.

    It has no blocks, and is therefore omitted, if those results are empty.
    """
    terms, landmarks = context.terms, context.landmarks
    introduction = (
        f"The risk is updated as {terms.period_name} proceeds, from the records up to that time. "
        f"A landmark is a fixed time since the start. Each includes only the {terms.case_plural} "
        "still under way, so the case mix changes: a difference between landmarks reflects "
        "different patients as well as more information."
    )
    blocks: list[Block] = []
    if context.reportable_pairs and not landmarks.alert_sizes.is_empty():
        visible = suppress_small_cells(context, landmarks)
        blocks = _build_landmark_blocks(context, visible) + _build_alert_blocks(context, visible)
    return Section("landmarks", f"Risk during {terms.period_name}", introduction, blocks)


def _build_landmark_blocks(context: ReportContext, landmarks: LandmarkEvaluation) -> list[Block]:
    unit = TimeUnit.from_minutes(landmarks.sizes["minute"])
    blocks: list[Block] = [Heading("Performance by elapsed time")]
    for pair in context.reportable_pairs:
        blocks += _describe_empty_landmarks(pair, landmarks)
        blocks += build_performance_charts(pair, landmarks, unit)
        blocks += [
            _build_landmark_table(pair, landmarks, unit, name, models)
            for models in _list_model_selections(pair)
            for name in LANDMARK_TABLES
        ]
    return blocks


def _list_model_selections(pair: SitePairResults) -> list[list[str]]:
    """Return the models of the visible table and, if there are others, of the collapsed one."""
    return [[pair.primary_model]] + [list(pair.model_labels)] * (len(pair.model_labels) > 1)


def _describe_empty_landmarks(pair: SitePairResults, landmarks: LandmarkEvaluation) -> list[Block]:
    """Return a warning if `evaluation.landmark_minutes` has minutes that no case reaches."""
    requested = pair.context.parameters.evaluation.landmark_minutes
    evaluated = set(get_pair_table(pair, landmarks.sizes)["minute"])
    empty_minutes = [] if requested == "auto" else sorted(set(requested) - evaluated)
    if not empty_minutes:
        return []
    minutes = join_with_and(map(format_measurement, empty_minutes))
    text = f"No {pair.terms.case_noun} was still under way at {minutes} minutes"
    return [Paragraph(f"{pair.add_pair_title(text)}.", is_warning=True)]


def _format_metrics(rows: pl.DataFrame, metrics: Sequence[str]) -> list[str]:
    """Format each of `metrics` from `rows`, in which a suppressed metric is absent."""
    rows_by_metric = {row["metric"]: row for row in rows.to_dicts()}
    return [
        format_estimate(metric, rows_by_metric[metric])
        if metric in rows_by_metric
        else SUPPRESSED_CELL
        for metric in metrics
    ]


def _describe_estimates(context: ReportContext) -> str:
    min_count = max(context.parameters.evaluation.min_deaths, MIN_PATIENT_COUNT)
    return (
        f"{context.confidence_interval_note} Metrics that compare "
        f"{context.terms.outcome.events} with {context.terms.outcome.non_events} are "
        f"not estimable with fewer than {min_count} {context.terms.sampling_units} in either group."
    )


def _build_landmark_table(
    pair: SitePairResults,
    landmarks: LandmarkEvaluation,
    unit: TimeUnit,
    name: str,
    models: Sequence[str],
) -> Table:
    (subject, metrics), has_several_models = LANDMARK_TABLES[name], len(models) > 1
    sizes, estimates = (
        get_pair_table(pair, table) for table in (landmarks.sizes, landmarks.metrics)
    )
    rows = []
    for minute in sizes["minute"].unique().sort():
        for model in models:
            for counts in sizes.filter(minute=minute, model=model).select("cases", "deaths").rows():
                count_cells = [SUPPRESSED_CELL if n is None else format_number(n) for n in counts]
                rows.append(
                    [
                        unit.format_with_symbol(minute),
                        *([pair.model_labels[model]] if has_several_models else count_cells),
                        *_format_metrics(estimates.filter(minute=minute, model=model), metrics),
                    ]
                )
    count_headers = [
        f"{pair.terms.case_count_header} under way",
        pair.terms.event_count_header,
    ]
    note = _describe_estimates(pair.context)
    if "alert_rate" in metrics:
        note = f"An alert is a risk at or above the threshold for that elapsed time. {note}"
    if sizes["cases"].has_nulls():
        note += " A landmark is hidden if its counts, or their changes over time, are small."
    model_label = "all models" if has_several_models else pair.primary_model_label
    return Table(
        pair.add_pair_suffix(f"{name}_by_elapsed_time" + "_all_models" * has_several_models),
        pair.add_pair_title(f"{subject} of {model_label} at each landmark"),
        [
            "Elapsed time",
            *(["Model"] if has_several_models else count_headers),
            *(METRIC_HEADERS[metric] for metric in metrics),
        ],
        rows,
        note + pair.describe_coverage() * has_several_models,
        is_grouped=has_several_models,
        is_collapsed=has_several_models,
    )


def _build_alert_blocks(context: ReportContext, landmarks: LandmarkEvaluation) -> list[Block]:
    terms, unit = context.terms, TimeUnit.from_minutes(landmarks.cumulative_alerts["minute"])
    text = (
        "The risk is compared with a threshold at each time step and at the end. The thresholds "
        "depend on elapsed time, and were fixed on training data. One alert is counted each time "
        "that the risk reaches the threshold from below, or starts at or above it. An alert is "
        f"false if the patient {context.terms.outcome.had_no_event}. With repeated "
        f"comparisons, more {terms.case_plural} are alerted at some time than at any one landmark."
    )
    blocks: list[Block] = [
        Heading(f"Alerts per {terms.case_noun}"),
        Paragraph(text),
        _build_alert_table(context, landmarks),
    ]
    for pair in context.reportable_pairs:
        blocks += build_cumulative_alert_charts(pair, landmarks, unit)
        blocks += [
            _build_timing_table(pair, landmarks, unit, models)
            for models in _list_model_selections(pair)
        ]
    return blocks


def _build_alert_table(context: ReportContext, landmarks: LandmarkEvaluation) -> Table:
    noun, cases = context.terms.case_noun, context.terms.case_plural
    headers = {
        "alert_rate": "Alerted at any time",
        "alerts_per_case": f"Alerts per {noun}",
        "sensitivity": METRIC_HEADERS["sensitivity"],
        "ppv": METRIC_HEADERS["ppv"],
        "false_alerted_per_100": f"Falsely alerted {cases} per 100",
        "false_alerts_per_100": f"False alerts per 100 {cases}",
    }

    def build_rows(pair: SitePairResults) -> list[list[str]]:
        estimates = get_pair_table(pair, landmarks.alert_metrics)
        return [
            [label, *_format_metrics(estimates.filter(model=model), list(headers))]
            for model, label in pair.model_labels.items()
        ]

    return build_site_pair_table(
        context,
        "alerts_per_case",
        f"Alerts over the whole {noun}",
        ["Model", *headers.values()],
        build_rows,
        note=(
            f"Sensitivity and PPV count each {noun} once, as alerted or not. Rates per 100 are of "
            f"all {cases}. {_describe_estimates(context)}{context.coverage_note}"
        ),
    )


def _format_quartiles(row: ResultRow, unit: TimeUnit) -> str:
    if row["median"] is None:
        return NOT_ESTIMABLE
    median, lower, upper = (
        unit.format_value(row[key]) for key in ("median", "lower_quartile", "upper_quartile")
    )
    return f"{median} ({lower} to {upper})"


def _build_timing_table(
    pair: SitePairResults, landmarks: LandmarkEvaluation, unit: TimeUnit, models: Sequence[str]
) -> Table:
    has_several_models, outcome_terms = len(models) > 1, pair.terms.outcome
    rows = []
    for outcome, label in ((1, outcome_terms.had_event), (0, outcome_terms.had_no_event)):
        for model in models:
            timing = get_pair_table(pair, landmarks.alert_timing, model=model, outcome=outcome)
            cells = [SUPPRESSED_CELL] * (1 + len(TIMING_MEASURES))
            if timing.height:
                cells = [
                    format_number(timing["cases"][0]),
                    *(_format_quartiles(row, unit) for row in timing.to_dicts()),
                ]
            model_cells = [pair.model_labels[model]] * has_several_models
            rows.append([label.capitalize(), *model_cells, *cells])
    measure_headers = {
        "first_alert_minute": "Time of first alert",
        "lead_minutes": "Lead time before the end",
        "alert_minutes": "Time in alert",
    }
    model_label = "all models" if has_several_models else pair.primary_model_label
    return Table(
        pair.add_pair_suffix("alert_timing" + "_all_models" * has_several_models),
        pair.add_pair_title(f"Timing of the alerts of {model_label}"),
        [
            "Outcome",
            *["Model"] * has_several_models,
            f"{pair.terms.case_count_header} alerted",
            *(f"{measure_headers[measure]}, {unit.plural_name}" for measure in TIMING_MEASURES),
        ],
        rows,
        f"Median (interquartile range) among the alerted {pair.terms.case_plural}; not estimable "
        f"for fewer than {MIN_PATIENT_COUNT} {pair.terms.sampling_units}. Lead time runs from the "
        f"first alert to the end of {pair.terms.period_name}, not to {outcome_terms.noun}.",
        is_grouped=has_several_models,
        is_collapsed=has_several_models,
    )
