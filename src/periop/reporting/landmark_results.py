"""The landmark results that a report may show, and their unit of elapsed time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from periop.evaluation.landmarks import THRESHOLD_METRICS, LandmarkEvaluation
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.formatting import format_measurement
from periop.reporting.suppression import SmallCellSuppression

MIN_MINUTES_FOR_HOURS = 720
_MODEL_KEYS = ["train_site", "test_site", "model"]


@dataclass(frozen=True)
class TimeUnit:
    """A unit of elapsed time, which is `minutes` long."""

    plural_name: str
    symbol: str
    minutes: int

    @classmethod
    def from_minutes(cls, minutes: pl.Series) -> Self:
        """Return hours if any of `minutes` reaches MIN_MINUTES_FOR_HOURS, or else minutes."""
        is_long = (minutes >= MIN_MINUTES_FOR_HOURS).any()
        return cls("hours", "h", 60) if is_long else cls("minutes", "min", 1)

    def format_value(self, minutes: float) -> str:
        """Format `minutes` in this unit, without its symbol."""
        return format_measurement(minutes / self.minutes)

    def format_with_symbol(self, minutes: float) -> str:
        """Format `minutes` in this unit, such as "6 h"."""
        return f"{self.format_value(minutes)} {self.symbol}"


def get_pair_table(pair: SitePairResults, table: pl.DataFrame, **filters: Any) -> pl.DataFrame:
    """Return the rows of `table` that belong to `pair` and equal `filters`."""
    return table.filter(train_site=pair.train_site, test_site=pair.test_site, **filters)


def suppress_small_cells(
    context: ReportContext, landmarks: LandmarkEvaluation
) -> LandmarkEvaluation:
    """Remove from `landmarks` the results that disclose a count that `context` suppresses.

    `sizes` keeps every landmark, with null `cases` and `deaths` at a suppressed one.
    """
    suppression = context.suppression
    if not suppression.min_count or landmarks.sizes.is_empty():
        return landmarks
    sizes = pl.concat(
        _suppress_landmark_sizes(suppression, rows, landmarks.alert_sizes)
        for rows in landmarks.sizes.partition_by(_MODEL_KEYS)
    )
    keys, visible = [*_MODEL_KEYS, "minute"], sizes.drop_nulls("cases")
    visible_alerts = _drop_small_confusion_matrices(suppression, landmarks.alert_sizes)

    def select_rows(table: pl.DataFrame, allowed: pl.DataFrame, on: list[str]) -> pl.DataFrame:
        return table.join(allowed, on=on, how="semi", maintain_order="left")

    is_threshold_metric = pl.col("metric").is_in(THRESHOLD_METRICS)
    metrics = [
        select_rows(landmarks.metrics.filter(~is_threshold_metric), visible, keys),
        select_rows(
            landmarks.metrics.filter(is_threshold_metric),
            _drop_small_confusion_matrices(suppression, visible),
            keys,
        ),
    ]
    return replace(
        landmarks,
        sizes=sizes,
        metrics=pl.concat(metrics),
        calibration_curve=select_rows(landmarks.calibration_curve, visible, keys),
        calibration_groups=select_rows(landmarks.calibration_groups, visible, keys),
        alert_metrics=select_rows(landmarks.alert_metrics, visible_alerts, _MODEL_KEYS),
        alert_timing=select_rows(landmarks.alert_timing, visible_alerts, _MODEL_KEYS),
        cumulative_alerts=_drop_small_increments(
            suppression,
            select_rows(landmarks.cumulative_alerts, visible_alerts, _MODEL_KEYS),
            landmarks.alert_sizes,
        ),
    )


def _get_model_totals(alert_sizes: pl.DataFrame, rows: pl.DataFrame) -> ResultRow:
    return alert_sizes.filter(**rows.select(_MODEL_KEYS).row(0, named=True)).row(0, named=True)


def _mark_visible_counts(
    suppression: SmallCellSuppression, totals: Sequence[int], counts: Sequence[Sequence[int]]
) -> pl.Series:
    """Mark the rows of `counts`, nested subsets of `totals` in descending order, that may be shown.

    A row must not be small, nor differ by a small count from the last one shown.
    """
    is_visible, previous = [], totals
    for row in counts:
        differences = (total - count for total, count in zip(previous, row, strict=True))
        is_visible.append(not suppression.has_small_count(*row, *differences))
        previous = row if is_visible[-1] else previous
    return pl.Series(is_visible, dtype=pl.Boolean)


def _suppress_landmark_sizes(
    suppression: SmallCellSuppression, model_sizes: pl.DataFrame, alert_sizes: pl.DataFrame
) -> pl.DataFrame:
    totals = _get_model_totals(alert_sizes, model_sizes)
    is_visible = _mark_visible_counts(
        suppression,
        (totals["deaths"], totals["cases"] - totals["deaths"]),
        model_sizes.select("deaths", pl.col("cases") - pl.col("deaths")).rows(),
    )
    return model_sizes.with_columns(pl.when(is_visible).then(pl.col("cases", "deaths")))


def _drop_small_confusion_matrices(
    suppression: SmallCellSuppression, sizes: pl.DataFrame
) -> pl.DataFrame:
    is_small = [
        suppression.has_small_partition(alerted_events, events)
        or suppression.has_small_partition(alerted - alerted_events, cases - events)
        for cases, events, alerted, alerted_events in sizes.select(
            "cases", "deaths", "alerted", "alerted_deaths"
        ).rows()
    ]
    return sizes.filter(~pl.Series(is_small, dtype=pl.Boolean))


def _drop_small_increments(
    suppression: SmallCellSuppression, cumulative_alerts: pl.DataFrame, alert_sizes: pl.DataFrame
) -> pl.DataFrame:
    curves = [cumulative_alerts.clear()]
    for (*_, outcome), curve in cumulative_alerts.partition_by(
        *_MODEL_KEYS, "outcome", as_dict=True
    ).items():
        totals = _get_model_totals(alert_sizes, curve)
        total = (
            totals["alerted_deaths"] if outcome else totals["alerted"] - totals["alerted_deaths"]
        )
        remaining_counts = curve.select(total - pl.col("alerted")).rows()
        curves.append(curve.filter(_mark_visible_counts(suppression, (total,), remaining_counts)))
    return pl.concat(curves)
