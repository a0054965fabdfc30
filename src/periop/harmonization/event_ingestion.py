"""Single-pass ingestion of long tables into typed rows, restricted to the planned variables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from periop.core.parallel_execution import stream_tasks
from periop.harmonization.array_tuples import concatenate_fields
from periop.harmonization.columns import ColumnArrays
from periop.harmonization.entity_index import EntityIndex
from periop.harmonization.event_reader import EventBatch, EventReader
from periop.harmonization.findings import FindingLog
from periop.harmonization.long_table_joins import Lookup, LookupJoinedTable, load_lookups
from periop.harmonization.plan import HarmonizationPlan, LongTablePlan
from periop.harmonization.rejected_rows import RejectedRows, make_rejected_rows
from periop.harmonization.rejections import RejectionCause
from periop.harmonization.table_counts import TableCounts, report_table_findings
from periop.harmonization.unit_conversion import apply_unit_list, read_unit_list
from periop.harmonization.unmatched_ids import find_mistyped_ids
from periop.schema.sections import EventsTable
from periop.sources.base import TableSource
from periop.sources.omop.source import OmopSource
from periop.sources.spill import SpillFile

# The rows of a long table: on disk if they came from files, and otherwise in memory.
EventRows = tuple[SpillFile, ...] | list[EventBatch]
_EVENT_BATCH_SCHEMA = {
    "entity_index": pl.Int32,
    "time": pl.Float64,
    "span": pl.Float64,
    "binding_index": pl.Int16,
    "value": pl.Float64,
    "weight_power": pl.Int8,
}


class EventTables(NamedTuple):
    """By name, each long table's usable rows, and its rejected rows where it has any."""

    rows: Mapping[str, EventRows]
    rejected: Mapping[str, RejectedRows]


@dataclass(frozen=True)
class EntityIndexes:
    """The case and patient id indexes that link long tables to a case table."""

    cases: EntityIndex
    patients: EntityIndex

    @classmethod
    def from_cases(cls, plan: HarmonizationPlan, cases: ColumnArrays) -> "EntityIndexes":
        """Index the ids of `cases`, with the placeholder patient ids that `plan` lists."""
        patient_ids = cases["patient_id"]
        patients = EntityIndex(patient_ids, patient_ids, plan.conventions.placeholder_ids)
        return cls(EntityIndex(cases["case_id"], patient_ids), patients)

    def get_entity_index(self, table_plan: LongTablePlan) -> EntityIndex:
        """Return the index for the key column of `table_plan`: case id or patient id."""
        return self.cases if table_plan.table.case_id else self.patients


def read_events(
    plan: HarmonizationPlan,
    source: TableSource,
    entity_indexes: EntityIndexes,
    findings: FindingLog,
) -> EventTables:
    """Read each long table of `plan` that `source` has, in parallel if it is on disk.

    Rows are linked to cases or patients through `entity_indexes`. Absent tables and dropped rows
    are added to `findings`.
    """
    tasks = []
    for name, table_plan in plan.tables.items():
        if partitions := source.partition_table(table_plan.table):
            conversions = _resolve_unit_conversions(plan, name, source, findings)
            lookups = load_lookups(name, table_plan.table, source, plan.conventions)
            tasks += [(name, partition, conversions, lookups) for partition in partitions]
        elif not table_plan.table.optional:
            file_name = table_plan.table.source_name
            message = f"There is no '{file_name}', so the variables that it supplies are missing."
            findings.add_finding("warning", "absent_table", name, 1, message)
    if source.is_in_memory:
        results = [_read_partition(plan, entity_indexes, task) for task in tasks]
    else:
        read_partition = partial(_read_partition, plan, entity_indexes)
        results = list(stream_tasks(read_partition, tasks, "Reading tables"))
    tables: dict[str, EventRows] = {}
    rejected = {}
    for name in dict.fromkeys(task[0] for task in tasks):
        table_results = [
            result for task, result in zip(tasks, results, strict=True) if task[0] == name
        ]
        rows, counts = table_results[0]
        for _, other_counts in table_results[1:]:
            counts.merge_counts(other_counts)
        report_table_findings(name, plan.tables[name], counts, findings)
        if counts.orphan_counts:
            counts.rejected_rows += _reject_mistyped_ids(counts, entity_indexes.cases)
        if counts.rejected_rows:
            rejected[name] = concatenate_fields(counts.rejected_rows)
        spills = [spill for spill, _ in table_results if isinstance(spill, SpillFile)]
        tables[name] = rows if isinstance(rows, list) else tuple(spills)
    if isinstance(source, OmopSource):  # by now it has read every table that `plan` needs
        for finding in source.findings:
            findings.add_finding(*finding)
    return EventTables(tables, rejected)


def _reject_mistyped_ids(counts: TableCounts, case_id_index: EntityIndex) -> list[RejectedRows]:
    return [
        make_rejected_rows(
            np.array([case_index]), np.nan, 0, 0, RejectionCause.UNMATCHED_ID, mistyped_id
        )
        for case_index, mistyped_id in find_mistyped_ids(
            counts.orphan_counts, case_id_index.ids, counts.row_counts_by_entity
        )
    ]


def flag_cases_with_recordings(
    plan: HarmonizationPlan, events: Mapping[str, EventRows], case_count: int
) -> ColumnArrays:
    """Return `@recorded`, which marks which of `case_count` cases have a recording in `events`.

    The result is empty unless one of those tables has the format "vital" in `plan`.
    """
    columns = {}
    for name, rows in events.items():
        table = plan.tables[name].table
        if isinstance(table, EventsTable) and table.format == "vital":
            columns["@recorded"] = np.zeros(case_count, bool)
            for batch in iterate_event_batches(rows):
                columns["@recorded"][batch.entity_index] = True
    return columns


def iterate_event_batches(event_rows: EventRows) -> Iterator[EventBatch]:
    """Iterate over the batches of `event_rows`, whether in memory or spilled to disk."""
    if isinstance(event_rows, list):
        return iter(event_rows)
    return (  # Arrow's `to_numpy` would import pandas
        EventBatch(*(np.from_dlpack(column).copy() for column in batch.columns))
        for spill in event_rows
        for batch in spill.iterate_batches()
    )


def _read_partition(
    plan: HarmonizationPlan,
    entity_indexes: EntityIndexes,
    task: tuple[str, TableSource, np.ndarray, list[Lookup]],
) -> tuple[SpillFile | list[EventBatch], TableCounts]:
    """Read one partition of a table. This may run on a cluster worker."""
    name, source, conversions, lookups = task
    table_plan = plan.tables[name]
    entity_index = entity_indexes.get_entity_index(table_plan)
    counts = TableCounts(
        np.zeros(len(table_plan.binding_table), np.int64), np.zeros(len(entity_index), np.int64)
    )
    source_tables = (
        LookupJoinedTable(table, table_plan.table, lookups) if lookups else table
        for table in source.open_tables(table_plan.table, table_plan.columns)
    )
    batches = (
        batch
        for source_table in source_tables
        for batch in EventReader(
            table_plan, plan.conventions, source_table, entity_index, conversions, counts
        ).read_batches()
    )
    if source.is_in_memory:
        return list(batches), counts
    has_end = isinstance(table_plan.table, EventsTable) and table_plan.table.end is not None
    schema = _EVENT_BATCH_SCHEMA | ({"end": pl.Float64} if has_end else {})
    frames = (pl.DataFrame({key: getattr(batch, key) for key in schema}) for batch in batches)
    return SpillFile.from_frames(frames, schema), counts


def _resolve_unit_conversions(
    plan: HarmonizationPlan, table_name: str, source: TableSource, findings: FindingLog
) -> np.ndarray:
    table_plan = plan.tables[table_name]
    if table_plan.unit_list is None:
        return table_plan.binding_table.conversions
    file_name = table_plan.unit_list.source_name
    if units := read_unit_list(source, table_plan.unit_list, plan.conventions.unit_spellings):
        return apply_unit_list(table_plan.binding_table, units, file_name, findings)
    message = f"Units could not be checked, since '{file_name}' is absent or lists no item."
    findings.add_finding("warning", "unchecked_units", table_name, 1, message)
    return table_plan.binding_table.conversions
