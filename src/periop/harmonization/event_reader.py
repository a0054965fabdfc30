"""Reading of a long table's files into batches of typed rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from periop.harmonization import kernels
from periop.harmonization.entity_index import NO_ID, EntityIndex
from periop.harmonization.event_values import CellBatch, EventValueReader, EventValues
from periop.harmonization.plan import LongTablePlan, ParsingOptions
from periop.harmonization.rejections import RejectionCause
from periop.harmonization.row_keys import compute_where_mask
from periop.harmonization.table_counts import TableCounts
from periop.harmonization.time_reader import ParsedTimes, TimeColumnReader
from periop.harmonization.unmatched_ids import record_unmatched_rows
from periop.schema.column_sections import TimeColumn
from periop.schema.sections import EventsTable
from periop.sources.base import SourceTable, find_filler_rows
from periop.sources.parsing import times as status
from periop.sources.parsing.cells import factorize_cells, take_cells
from periop.sources.parsing.times import TimeIntervals, describe_layout


class EventBatch(NamedTuple):
    """Typed rows of a long table, independent of the source's format."""

    entity_index: np.ndarray  # int32 index of the case or patient
    time: np.ndarray  # the earliest possible time, in minutes on the table's clock
    span: np.ndarray  # minutes from the earliest to the latest possible time
    binding_index: np.ndarray  # int16 index in the table's `BindingTable`
    value: np.ndarray  # in the canonical unit, once multiplied by weight ** weight_power
    weight_power: np.ndarray  # int8
    end: np.ndarray | None = None  # when a rate stopped; NaN if it holds until changed


class EventReader:
    """Reads one file of a long table.

    Args:
        plan: The table's columns and bindings.
        conventions: The site's options for parsing times and numbers.
        source_table: The open file or frame.
        entity_index: The ids of the cases or patients that its rows may belong to.
        conversions: The unit conversion of each binding, as in `BindingTable.conversions`.
        counts: Updated as rows are read.
    """

    def __init__(
        self,
        plan: LongTablePlan,
        conventions: ParsingOptions,
        source_table: SourceTable,
        entity_index: EntityIndex,
        conversions: np.ndarray,
        counts: TableCounts,
    ) -> None:
        self._plan = plan
        self._source_table = source_table
        self._entity_index = entity_index
        self._counts = counts
        self._time_reader = TimeColumnReader(source_table, conventions)
        self._value_reader = EventValueReader(
            plan,
            conventions,
            source_table,
            entity_index,
            conversions,
            counts,
            self._time_reader.number_parser,
        )
        self._column_names = self._value_reader.column_names

    def read_batches(self) -> Iterator[EventBatch]:
        """Yield the file's values that have a known entity and a time, a batch at a time."""
        table = self._plan.table
        for source_batch in self._source_table.read_batches(self._column_names):
            batch, entity_indices = self._select_rows(source_batch)
            if not len(entity_indices):
                continue
            if table.case_id:
                self._counts.row_counts_by_entity += np.bincount(
                    entity_indices, minlength=len(self._entity_index)
                )
            times = self._read_times(batch, table.time, len(entity_indices)).times
            values = self._value_reader.read_values(batch, entity_indices, times)
            end_times = None
            if isinstance(table, EventsTable) and table.end:
                end_times = self._read_end_times(batch, table.end, values, entity_indices, times)
            *fields, rows = kernels.gather_events(
                *(*values[:4], entity_indices, times.earliest, times.latest),
                self._counts.value_counts_by_binding,
            )
            events = EventBatch(*fields)
            yield events if end_times is None else self._apply_end_times(events, end_times, rows)

    def _read_end_times(
        self,
        batch: CellBatch,
        column: TimeColumn,
        values: EventValues,
        entity_indices: np.ndarray,
        times: TimeIntervals,
    ) -> TimeIntervals:
        end_times, status_codes = self._read_times(batch, column)
        has_value = ~np.isnan(values.value)
        is_reversed = (end_times.latest < times.earliest)[values.row_indices] & has_value
        is_unreadable = (status_codes >= status.TIME_OF_DAY)[values.row_indices] & has_value
        for cause, is_rejected in (
            (RejectionCause.END_BEFORE_START, is_reversed),
            (RejectionCause.MISSING_TIME, is_unreadable),
        ):
            self._counts.reject_rows(
                values.row_indices[is_rejected],
                entity_indices,
                times,
                cause,
                values.binding_indices[is_rejected],
            )
        self._counts.row_counts["reversed_rows"] += int(is_reversed.sum())
        values.value[is_reversed] = np.nan
        return end_times

    def _select_rows(self, batch: CellBatch) -> tuple[CellBatch, np.ndarray]:
        """Return the rows that match `where` and have a known id, and their entity indices."""
        table, counts = self._plan.table, self._counts.row_counts
        row_count = len(batch[self._column_names[-1]])
        location = f"{self._source_table.name}, column '{table.key_column}'"
        entity_indices, has_unlinked_rows = self._entity_index.find_entity_indices(
            batch.get(table.key_column), row_count, location
        )
        if table.where or has_unlinked_rows:
            is_selected = compute_where_mask(batch, table.where)
            candidate_rows = ((entity_indices < 0) | ~is_selected).nonzero()[0]
            header = [
                self._source_table.header[self._source_table.find_column(name)] for name in batch
            ]
            is_filler = find_filler_rows(
                [take_cells(column, candidate_rows) for column in batch.values()], header
            )
            is_data_row = np.ones(row_count, bool)
            is_data_row[candidate_rows[is_filler]] = False
            counts["unselected_rows"] += int((is_data_row & ~is_selected).sum())
            is_selected &= is_data_row
            counts["selected"] += int(is_selected.sum())
            counts.update(self._entity_index.count_unmatched_rows(entity_indices[is_selected]))
            if has_unlinked_rows:
                rows = is_selected.nonzero()[0]
                ids = take_cells(batch[table.key_column], rows)
                record_unmatched_rows(
                    ids, entity_indices[rows], self._entity_index, self._plan, self._counts
                )
            rows = (is_selected & (entity_indices > NO_ID)).nonzero()[0]
            return {name: take_cells(cells, rows) for name, cells in batch.items()}, entity_indices[
                rows
            ]
        counts["selected"] += row_count
        return batch, entity_indices

    def _read_times(
        self, batch: CellBatch, column: TimeColumn | None, row_count: int = 0
    ) -> ParsedTimes:
        """Parse the times in `column`, counting the rows without one if `row_count` is nonzero."""
        if column is None:
            return ParsedTimes(TimeIntervals(*np.zeros((3, row_count))), np.zeros(row_count))
        times, status_codes = self._time_reader.read_times(batch, column, self._plan.time_unit)
        name, counts = column.column_names[-1], self._counts
        unknown_count = int(np.count_nonzero(status_codes > status.TWO_DIGIT_YEAR))
        if unknown_count:
            counts.row_counts["untimed_rows"] += unknown_count * bool(row_count)
            indices, cells = factorize_cells(
                batch[name].take((status_codes >= status.TIME_OF_DAY).nonzero()[0])
            )
            for cell, count in zip(cells, np.bincount(indices).tolist(), strict=True):
                counts.unreadable_time_counts[describe_layout(cell)] += count
        return ParsedTimes(times, status_codes)

    def _apply_end_times(
        self, events: EventBatch, end_times: TimeIntervals, row_indices: np.ndarray
    ) -> EventBatch:
        """Attach end times, and timestamp a value that is not forward-filled at its end."""
        earliest, latest = end_times.earliest[row_indices], end_times.latest[row_indices]
        uses_end_time = ~self._plan.is_forward_filled[events.binding_index] & (
            earliest >= events.time
        )
        return events._replace(
            time=np.where(uses_end_time, earliest, events.time),
            span=np.where(uses_end_time, latest - earliest, events.span),
            end=np.where(earliest < events.time, latest, earliest),
        )
