"""The external validation section: results by site, cohort differences and recalibration."""

from collections.abc import Callable
from functools import partial

import polars as pl
from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.case_mix import OUTCOME_ROW_LABELS
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section, Table
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import (
    MISSING_CELL,
    format_estimate,
    format_measurement,
    format_number,
    format_percent,
)
from periop.reporting.result_tables import (
    build_site_pair_table,
    format_estimates,
    get_metric_headers,
    get_metric_labels,
)
from periop.reporting.suppression import SUPPRESSED_CELL

RECALIBRATION_METRICS = ("observed_expected", "calibration_slope", "ici", "brier")
PLOTTED_METRICS = ("auroc", "observed_expected")


def build_section(context: ReportContext) -> Section:
    """Build the comparisons between sites, which are empty if `context` has one site."""
    blocks: list[Block] = []
    if len(context.reportable_pairs) > 1:
        blocks += [_build_site_matrix_table(context), _build_site_matrix_chart(context)]
    compared_sites: set[frozenset[str]] = set()
    for pair in context.reportable_pairs:
        if (sites := frozenset((pair.train_site, pair.test_site))) not in compared_sites:
            compared_sites.add(sites)
            blocks += _build_cohort_difference_blocks(pair)
    blocks.append(
        build_site_pair_table(
            context,
            "recalibration",
            "Before and after local recalibration",
            ["Model and stage", *get_metric_headers(RECALIBRATION_METRICS)],
            _build_recalibration_rows,
            note=(
                "Logistic recalibration is cross-validated at the test site, and is applied only "
                f"in this table. {context.confidence_interval_note}"
            ),
        )
    )
    introduction = (
        f"Case mix, recording practice and {context.terms.outcome.rate} differ between sites. "
        "Discrimination usually transports better than calibration."
    )
    title = "External validation"
    if any(pair.is_in_sample for pair in context.site_pairs):
        title = "Results by site"
        introduction = (
            "Where the test data overlap the training data, the results are apparent or partly "
            "in-sample performance, and do not estimate performance in new patients."
        )
    return Section("sites", title, introduction + context.coverage_note, blocks)


def _build_site_matrix_table(context: ReportContext) -> Table:
    pairs = {(pair.train_site, pair.test_site): pair for pair in context.reportable_pairs}
    train_sites, test_sites = (list(dict.fromkeys(sites)) for sites in zip(*pairs, strict=True))
    rows = []
    for train in train_sites:
        models = next(pair.model_labels for pair in pairs.values() if pair.train_site == train)
        for model, label in models.items():
            cells = [
                format_estimate(
                    "auroc",
                    pairs[train, test].get_rows_by_metric("metrics", model=model).get("auroc"),
                )
                if (train, test) in pairs
                else MISSING_CELL
                for test in test_sites
            ]
            rows.append([f"Trained at {context.get_site_title(train)}", label, *cells])
    header = ["Training site", "Model"]
    header += [f"Tested at {context.get_site_title(test)}" for test in test_sites]
    note = context.confidence_interval_note
    if context.developments:
        held_out = f"held-out {context.terms.sampling_units}"
        note = f"A model is tested on {held_out} at its training site, and on all elsewhere. {note}"
    return Table(
        "site_matrix", "AUROC by training and test site", header, rows, note, is_grouped=True
    )


def _build_site_matrix_chart(context: ReportContext) -> Chart:
    rows: list[style.ForestRow] = []
    for pair in context.reportable_pairs:
        train, test = map(context.get_site_title, (pair.train_site, pair.test_site))
        fits_one_row = len(train + test) <= 40
        rows += map(
            style.ForestRow, [f"{train} → {test}"] if fits_one_row else [train, f"→ {test}"]
        )
        rows += pair.build_forest_rows()
    panels = get_metric_labels(PLOTTED_METRICS)
    return Chart(
        "site_matrix",
        "Discrimination and calibration for each pair of sites",
        style.compute_chart_height(len(rows)),
        partial(style.draw_forest_plot, rows=rows, metrics=panels, guides={"observed_expected": 1}),
        "Training site → test site, without recalibration. Lines are 95% CIs.",
    )


def _build_cohort_difference_blocks(pair: SitePairResults) -> list[Block]:
    context = pair.context
    magnitude = pl.col("standardised_difference").abs()
    differences = pair.get_table("cohort_differences").sort(
        magnitude, descending=True, nulls_last=True, maintain_order=True
    )
    if differences.is_empty():
        return []
    train, test = map(context.get_site_title, (pair.train_site, pair.test_site))
    rows, bars = [], []
    for row in differences.to_dicts():
        label = f"{row['label']}: {row['level']}" if row["level"] else row["label"]
        if _discloses_small_count(pair, row):
            rows += [] if row["level"] else [[label, *[SUPPRESSED_CELL] * 5]]
            continue
        formatter = format_percent if _is_proportion(pair, row) else format_measurement
        means = [_format_mean(row, side, formatter) for side in ("train", "test")]
        missing = [format_percent(row["train_missing"]), format_percent(row["test_missing"])]
        rows.append([label, *means, *missing, format_number(row["standardised_difference"], 2)])
        if row["standardised_difference"] is not None:
            bars.append((label, abs(row["standardised_difference"])))
    name = pair.add_pair_suffix("cohort_differences")
    title = f"Differences in case mix between {train} and {test}"
    header = ["Predictor", f"Mean at {train}", f"Mean at {test}"]
    header += [f"Missing at {train}", f"Missing at {test}", "Standardised difference"]
    note = (
        "Means and percentages are of the recorded values. A statistic based on fewer than "
        f"{MIN_PATIENT_COUNT} {context.terms.sampling_units} is hidden or not listed."
    )
    table = Table(name, title, header, rows, note, is_collapsed=True)
    if not (bars := bars[: style.MAX_BAR_COUNT]):
        return [table]
    note = (
        "The largest standardised differences. A value above the reference line at 0.1 is "
        "conventionally considered meaningful."
    )
    draw = partial(_draw_standardized_differences, bars)
    return [Chart(name, title, style.compute_chart_height(len(bars)), draw, note), table]


def _format_mean(row: ResultRow, column_prefix: str, formatter: Callable[[float], str]) -> str:
    if (mean := row[f"{column_prefix}_mean"]) is None:
        return MISSING_CELL if row[f"{column_prefix}_missing"] == 1 else SUPPRESSED_CELL
    return formatter(mean)


def _is_proportion(pair: SitePairResults, row: ResultRow) -> bool:
    variables = pair.context.predictors.variables.values() if pair.context.predictors else ()
    binary_labels = {
        *OUTCOME_ROW_LABELS.values(),
        *(variable.label for variable in variables if variable.kind == "flag"),
    }
    return bool(row["level"]) or row["label"] in binary_labels


def _discloses_small_count(pair: SitePairResults, row: ResultRow) -> bool:
    context = pair.context
    for side, site in (("train", pair.train_site), ("test", pair.test_site)):
        if context.suppression.min_count and site in context.cohorts:
            case_count = len(context.cohorts[site].study_cases)
            recorded_count = round(case_count * (1 - (row[f"{side}_missing"] or 0)))
            positive_count = (
                round(recorded_count * (row[f"{side}_mean"] or 0))
                if _is_proportion(pair, row)
                else 0
            )
            is_small = context.suppression.has_small_partition
            if is_small(recorded_count, case_count) or is_small(positive_count, recorded_count):
                return True
    return False


def _draw_standardized_differences(bars: list[tuple[str, float]], figure: Figure) -> None:
    axes = figure.subplots()
    labels, magnitudes = zip(*bars, strict=True)
    style.draw_horizontal_bars(axes, labels, magnitudes, 56, color=style.ACCENT_COLOR)
    axes.axvline(0.1, color=style.TEXT_COLOR, linewidth=0.7)
    axes.set_xlabel("Absolute standardised difference")


def _build_recalibration_rows(pair: SitePairResults) -> list[list[str]]:
    return [
        [f"{label}, {first_row['stage']}", *format_estimates(results, RECALIBRATION_METRICS)]
        for model, label in pair.model_labels.items()
        for first_row, results in pair.iter_groups("recalibration", "stage", model=model)
    ]
