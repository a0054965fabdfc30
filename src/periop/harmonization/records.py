"""Conversion of typed records to canonical cases and readings, for both studies and scoring."""

from collections.abc import Iterator

import numpy as np

from periop.harmonization.columns import (
    ColumnArrays,
    count_rows,
    get_numeric_column,
    get_times,
    make_missing_column,
)
from periop.harmonization.event_ingestion import EntityIndexes, EventTables, iterate_event_batches
from periop.harmonization.findings import FindingLog, select_severity
from periop.harmonization.plan import DURATION_COLUMN, HarmonizationPlan
from periop.harmonization.rejections import Rejections
from periop.harmonization.series import SeriesBatch, select_series
from periop.harmonization.static_values import compute_static_values
from periop.harmonization.time_windows import TimeWindowBuilder

PLACEHOLDER_TIMES_MESSAGE = "Dates such as 9999-12-31 or 1900-01-01 were read as empty cells."
_TIME_ORDER_MESSAGES = {
    ("start", "end"): "Surgery ends before it starts, so its duration is unknown.",
    ("entry", "start"): "Surgery starts before entry to theatre.",
    ("admission", "start"): "Surgery starts before admission.",
    ("end", "discharge"): "Discharge comes before the end of surgery.",
    ("start", "death"): "Death comes before the start of surgery.",
}


class HarmonizedRecords:
    """The harmonized cases of a source, and access to their series.

    Args:
        plan: The compiled mapping.
        cases: From `read_cases`.
        events: From `read_events`.
        entity_indexes: The indexes that linked `events` to `cases`.
        findings: Extended with the values that harmonization drops or flags.

    Attributes:
        cases: The input columns, with every static variable of `plan`, and `duration_minutes`.
        events: The typed rows of the long tables, at any time. Features use `iterate_series`.
        available_variables: The static variables that a column, table or derivation supplies.
        table_names: The names of the long tables that the source has.
        exceeds_max_duration: Which cases exceed the plan's limit. Their duration is missing.
        is_in_progress: Which cases have started, and have neither an end nor a duration.
        rejections: The values that could not be used. `iterate_series` adds those of the series.
    """

    def __init__(
        self,
        plan: HarmonizationPlan,
        cases: ColumnArrays,
        events: EventTables,
        entity_indexes: EntityIndexes,
        findings: FindingLog,
    ) -> None:
        self.plan = plan
        self.entity_indexes = entity_indexes
        self.findings = findings
        self.events = events
        self.table_names = events.rows.keys()
        self._window_builder = TimeWindowBuilder(cases, plan.max_duration_minutes)
        self.rejections: list[Rejections] = []
        self.cases = cases = compute_static_values(
            plan, cases, events, entity_indexes, self._window_builder, findings, self.rejections
        )
        self.available_variables = plan.static_variables.keys() & cases.keys()
        for name in plan.static_variables.keys() - self.available_variables:
            cases[name] = make_missing_column(count_rows(cases), plan.variables[name].is_numeric)
        durations = get_numeric_column(cases, DURATION_COLUMN)
        self.exceeds_max_duration = durations > plan.max_duration_minutes
        cases[DURATION_COLUMN] = np.where(self.exceeds_max_duration, np.nan, durations)
        self.is_in_progress = np.isnan(durations) & np.isnan(get_times(cases, "end").earliest)
        self.is_in_progress &= ~np.isnan(get_times(cases, "start").earliest) & (
            "end" in plan.cases.time_columns or plan.cases.has_relative_times
        )
        self._check_case_times()

    def iterate_series(self, cutoff_minutes: np.ndarray) -> Iterator[SeriesBatch]:
        """Iterate over readings up to each case's `cutoff_minutes`, as `select_series` does.

        Each iteration adds its findings and rejections again.
        """
        return select_series(
            self.plan,
            self.cases,
            self.events,
            self.entity_indexes,
            self._window_builder,
            cutoff_minutes,
            self.findings,
            self.rejections,
        )

    def flag_cases_with_series(self) -> np.ndarray:
        """Return a mask of the cases that have any value of a series between their start and end.

        Whether a value is plausible is not considered. A case without an end has the longest
        plausible duration.
        """
        has_series = np.zeros(count_rows(self.cases), bool)
        cutoff_minutes = np.fmin(self.cases[DURATION_COLUMN], self.plan.max_duration_minutes)
        for name, event_rows in self.events.rows.items():
            if (table_plan := self.plan.tables[name]).has_series:
                entity_index = self.entity_indexes.get_entity_index(table_plan)
                windows = self._window_builder.build_windows(
                    table_plan, entity_index, cutoff_minutes
                )
                for batch in iterate_event_batches(event_rows):
                    has_series[windows.select_rows(batch).case_indices] = True
        return has_series

    def _check_case_times(self) -> None:
        cases, is_selected = self.cases, self.cases["@selected"]
        max_warning_count = max(np.count_nonzero(is_selected) / 2, 5)
        for (first, second), message in _TIME_ORDER_MESSAGES.items():
            if f"@{first}" in cases and f"@{second}" in cases:
                is_reversed = cases[f"@{second}_latest"] < cases[f"@{first}"]
                count = np.count_nonzero(is_reversed & is_selected)
                severity = select_severity(count > max_warning_count)
                self.findings.add_finding(
                    severity, "time_order", f"{first}_{second}", count, message
                )
        for role in self.plan.cases.time_columns:
            if (name := f"@{role}_placeholder") in cases:
                count = np.count_nonzero((cases[name] == 1) & is_selected)
                self.findings.add_finding(
                    "warning", "placeholder_times", role, count, PLACEHOLDER_TIMES_MESSAGE
                )
