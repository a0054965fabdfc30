"""One model's meta-analysis, with the labels and the suppression by which a report shows it."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.meta_analysis import MIN_POOLED_COUNT
from periop.features.grouping import POOLED_GROUP
from periop.reporting.context import ResultRow
from periop.reporting.formatting import NOT_ESTIMABLE, format_interval
from periop.reporting.terminology import Terminology

METRIC_NOUNS = {
    "auroc": "AUROC",
    "calibration_slope": "calibration slope",
    "observed_expected": "observed/expected (O/E) ratio",
}
_EXCLUSION_REASONS = {
    "few_patients": "fewer than {min_count} patients",
    "few_events": "fewer than {min_count} patients who {outcome.had_event}",
    "few_non_events": "fewer than {min_count} patients who {outcome.had_no_event}",
    "no_variance": "no standard error, as with perfect separation or constant risks",
    "no_convergence": "no finite slope, as with perfect separation or constant risks",
    "few_groups": "fewer than {min_group_count} {noun}s have an estimate",
}


@dataclass(frozen=True)
class MetaAnalysisView:
    """One model's rows of `group_metrics` and `group_heterogeneity`.

    Attributes:
        noun: What the report calls a group, in the singular: "group" or "site".
        group_header: The header of the column of groups, such as "Surgeon".
        labels: The display label of each group, in order.
        suppressed_groups: Those whose counts and results small-cell suppression hides.
    """

    metrics: pl.DataFrame
    heterogeneity: pl.DataFrame
    terms: Terminology = field(default_factory=Terminology)
    noun: str = "group"
    group_header: str = "Group"
    labels: dict[str, str] = field(default_factory=dict)
    suppressed_groups: frozenset[str] = frozenset()

    def get_row(self, group: str, metric: str) -> ResultRow:
        """Return the result of `metric` in `group`."""
        return self._rows[group, metric]

    def get_summary(self, metric: str) -> ResultRow:
        """Return the pooled estimate of `metric`, with the columns on its heterogeneity."""
        heterogeneity = self.heterogeneity.filter(metric=metric).row(0, named=True)
        return self.get_row(POOLED_GROUP, metric) | heterogeneity

    def list_visible_rows(self, metric: str) -> list[ResultRow]:
        """Return the result of `metric` in each group that is not suppressed."""
        groups = (group for group in self.labels if group not in self.suppressed_groups)
        return [self.get_row(group, metric) for group in groups]

    def format_prediction_interval(self, metric: str) -> str:
        """Format the 95% prediction interval of `metric`."""
        summary = self.get_summary(metric)
        limits = {"low": summary["prediction_low"], "high": summary["prediction_high"]}
        return NOT_ESTIMABLE if None in limits.values() else format_interval(metric, limits)

    def describe_exclusion(self, exclusion: str) -> str:
        """Return the reason that the code `exclusion` stands for, as a phrase."""
        return _EXCLUSION_REASONS[exclusion].format(
            min_count=MIN_PATIENT_COUNT,
            min_group_count=MIN_POOLED_COUNT,
            outcome=self.terms.outcome,
            noun=self.noun,
        )

    @cached_property
    def _rows(self) -> dict[tuple[str, str], ResultRow]:
        return {(row["group"], row["metric"]): row for row in self.metrics.to_dicts()}
