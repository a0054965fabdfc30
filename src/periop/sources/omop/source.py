"""The site source of `format: omop`, which derives periop's tables from the CDM's."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from periop.core.errors import PeriopError
from periop.schema.mapping import SiteMapping
from periop.schema.omop import CONDITIONS_TABLE, EVENT_TABLES, OPERATIONS_TABLE
from periop.schema.sections import EventsTable, HistoryTable, LongTable, TableSection
from periop.sources.base import SourceTable, TableSource
from periop.sources.files import list_tables, locate_files
from periop.sources.frames import LazyFrameTable
from periop.sources.omop.conditions import list_condition_concepts, spill_conditions
from periop.sources.omop.events import list_extra_columns, select_events, spill_events
from periop.sources.omop.lookups import IdIndex
from periop.sources.omop.people import join_deaths, join_demographics
from periop.sources.omop.procedures import read_operations
from periop.sources.omop.reader import CdmReader, SourceFinding, list_cdm_columns
from periop.sources.omop.visits import join_stays, join_theatre_times, read_visits
from periop.sources.spill import SpillFile

_CDM_TABLES = EVENT_TABLES | {CONDITIONS_TABLE: "condition_occurrence"}  # by derived long table
_OPERATION_TABLES = (
    *("procedure_occurrence", "person", "visit_occurrence", "death", "observation_period"),
)
_DEATH_COLUMNS = ("death_time", "status_30_days", "follow_up_days", "died")


class _OperationsTable(LazyFrameTable):
    """The derived table of operations."""

    def describe_missing_column(self, name: str) -> str:
        if name not in _DEATH_COLUMNS:
            return super().describe_missing_column(name)
        return "The OMOP table DEATH is absent, so survival is unknown. Export it, even if empty."


@dataclass(frozen=True)
class _DerivedRows:
    """A `TableSource` for one derived long table, which a cluster worker can receive."""

    spill: SpillFile
    assumes_decimal_point: bool
    is_in_memory = False

    def partition_table(self, table: TableSection) -> list["_DerivedRows"]:
        return [self]

    def open_tables(
        self, table: TableSection, expected_names: Collection[str]
    ) -> list[SourceTable]:
        source_table = LazyFrameTable(f"The OMOP table '{table.file}'", self.scan_rows(table))
        source_table.assumes_decimal_point = self.assumes_decimal_point
        return [source_table]

    def scan_rows(self, table: TableSection) -> pl.LazyFrame:
        rows = self.spill.to_lazy_frame()
        return select_events(rows, table) if isinstance(table, EventsTable) else rows


class OmopSource:
    """A `SiteSource` for the CDM of `mapping`, under `data_root` or in the catalog.

    Each CDM table is read once, when first needed. Any other table that the mapping names is read
    as in a site of plain tables.
    """

    is_in_memory = False

    def __init__(self, mapping: SiteMapping, data_root: Path) -> None:
        assert mapping.omop is not None
        self.mapping, self._settings = mapping, mapping.omop
        derived_names = [name for name in _CDM_TABLES if self._list_sections(name)]
        has_conditions = CONDITIONS_TABLE in derived_names
        cdm_names = [
            *_OPERATION_TABLES,
            *(_CDM_TABLES[name] for name in derived_names),
            *["visit_detail"] * bool(self._settings.theatre_concepts),
            *["concept"] * has_conditions,
            *["concept_ancestor"] * bool(has_conditions or self._settings.descendants_of),
        ]
        pattern = self._settings.dataset
        sections = {
            name: TableSection(dataset=pattern.replace("{table}", name))
            if pattern
            else TableSection(file=name)
            for name in cdm_names
        }
        columns = {sections[name].source_name: list_cdm_columns(name) for name in cdm_names}
        for name in derived_names:
            extra_columns = list_extra_columns(self._list_sections(name))
            columns[sections[_CDM_TABLES[name]].source_name] += extra_columns
        own_tables = [table for table in list_tables(mapping) if not self._is_derived(table)]
        self._raw_source = locate_files(
            mapping, data_root, [*sections.values(), *own_tables], columns
        )
        self._reader = CdmReader(self._raw_source, sections)
        self._derived_rows: dict[str, _DerivedRows] = {}

    @property
    def is_simulated(self) -> bool:
        """Whether the records are simulated."""
        return self._raw_source.is_simulated

    @property
    def local_paths(self) -> list[Path]:
        """The local files that hold the tables."""
        return self._raw_source.local_paths

    @property
    def findings(self) -> list[SourceFinding]:
        """The findings about the CDM tables that have been read."""
        return list(self._reader.findings.values())

    def compute_fingerprint(self) -> str:
        """Hash the mapping and the content of every table that is read."""
        return self._raw_source.compute_fingerprint()

    def partition_table(self, table: TableSection) -> Sequence[TableSource]:
        """Return sources that partition `table`; empty if it is absent.

        An optional table of events is absent if the CDM has none of its items.
        """
        if not self._is_derived(table):
            return self._raw_source.partition_table(table)
        if table.file == OPERATIONS_TABLE:
            return [self]
        if not self._reader.has_table(_CDM_TABLES[table.source_name]):
            return []
        rows = self._read_derived_rows(table.source_name)
        is_optional = isinstance(table, EventsTable) and table.optional
        if is_optional and rows.scan_rows(table).head(1).collect(engine="streaming").is_empty():
            return []
        return [rows]

    def open_tables(
        self, table: TableSection, expected_names: Collection[str]
    ) -> Iterable[SourceTable]:
        """Open each part of `table`. A file's header is the row with the most `expected_names`."""
        if not self._is_derived(table):
            return self._raw_source.open_tables(table, expected_names)
        if table.file != OPERATIONS_TABLE:
            return self._read_derived_rows(table.source_name).open_tables(table, expected_names)
        operations = self._operations.lazy()
        source_table = _OperationsTable(f"The OMOP table '{OPERATIONS_TABLE}'", operations)
        source_table.expected_names = source_table.header
        return [source_table]

    def require_table(self, table: TableSection) -> None:
        """Raise a `PeriopError` if `table` is absent."""
        if not self._is_derived(table):
            self._raw_source.require_table(table)
        elif table.file != OPERATIONS_TABLE:
            purpose = f"the mapping reads as '{table.file}'"
            self._reader.require_table(_CDM_TABLES[table.source_name], purpose)

    def _is_derived(self, table: TableSection) -> bool:
        if isinstance(table, LongTable):
            return table.file in _CDM_TABLES
        return table.file == OPERATIONS_TABLE and isinstance(table, type(self.mapping.cases))

    def _list_sections(self, derived_name: str) -> list[EventsTable | HistoryTable]:
        return [table for table in self.mapping.long_tables.values() if table.file == derived_name]

    @cached_property
    def _history_sections(self) -> list[HistoryTable]:
        return [table for table in self.mapping.history.values() if table.file == CONDITIONS_TABLE]

    @cached_property
    def _descendants(self) -> pl.DataFrame:
        listed_ids = self._settings.descendants_of
        if listed_ids and next(self._reader.read_batches("concept_ancestor"), None) is None:
            raise PeriopError(
                "omop.descendants_of needs the table CONCEPT_ANCESTOR, which is absent or empty. "
                "Supply it, or list each concept under omop.procedures."
            )
        return self._reader.read_descendants(
            {*listed_ids, *list_condition_concepts(self._history_sections)}
        )

    @cached_property
    def _procedures(self) -> pl.DataFrame:
        descendants = self._descendants if self._settings.descendants_of else None
        return read_operations(self._reader, self._settings, descendants)

    @cached_property
    def _person_ids(self) -> IdIndex:
        return IdIndex(self._procedures["person_id"])

    @cached_property
    def _visits(self) -> pl.DataFrame:
        return read_visits(self._reader, self._person_ids)

    @cached_property
    def _operations(self) -> pl.DataFrame:
        reader, person_ids = self._reader, self._person_ids
        theatre_ids = self._settings.theatre_concepts
        operations = join_stays(reader, self._procedures, self._visits)
        operations = join_theatre_times(reader, operations, person_ids, theatre_ids)
        operations = join_demographics(reader, operations, person_ids)
        if reader.has_table("death"):
            return join_deaths(reader, operations, self._visits, person_ids)
        return operations

    def _read_derived_rows(self, name: str) -> _DerivedRows:
        if name not in self._derived_rows:
            reader, cdm_name, person_ids = self._reader, _CDM_TABLES[name], self._person_ids
            if name == CONDITIONS_TABLE:
                spill = spill_conditions(
                    reader, self._history_sections, person_ids, self._visits, self._descendants
                )
            else:
                sections = [table for table in self.mapping.events.values() if table.file == name]
                spill = spill_events(reader, cdm_name, sections, person_ids)
            self._derived_rows[name] = _DerivedRows(spill, cdm_name not in reader.comma_tables)
        return self._derived_rows[name]
