"""Reading of the data frames, dictionaries and single files that the Python API takes."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from periop.bundle.manifest import Manifest
from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.harmonization.findings import Finding
from periop.harmonization.plan import HarmonizationPlan, LongTablePlan
from periop.harmonization.records import HarmonizedRecords
from periop.inference.bundle_layout import BundleLayoutReader
from periop.inference.case_batch import CaseBatch, build_case_batch, read_records
from periop.inference.ingestion_plans import (
    CASE_ID_COLUMN,
    CASES_TABLE,
    EVENTS_TABLE,
    compile_site_plan,
)
from periop.inference.row_layout import (
    check_site_rows,
    decide_decimal_mark_per_cell,
    flag_omitted_inputs,
)
from periop.schema.mapping import SiteMapping
from periop.schema.sections import TableSection
from periop.sources.dictionaries import RowTable, TableArgument, is_column, open_table_argument
from periop.sources.files import get_read_options
from periop.sources.memory import MemorySource, TableKey, get_table_key

EventTablesInput = TableArgument | Mapping[str, TableArgument] | None


class InputReader:
    """Reader of tables in a site's layout or, without a `mapping`, in the bundle's own."""

    def __init__(self, manifest: Manifest, mapping: SiteMapping | None) -> None:
        self._manifest, self._mapping = manifest, mapping
        # Keyed by every name under which a table may be passed.
        self.table_configs: dict[str, TableSection] = {}
        if mapping:
            unit_lists = [table.unit_list for table in mapping.events.values() if table.unit_list]
            self.table_configs = {
                section.source_name: section
                for section in (*unit_lists, *mapping.long_tables.values())
            }
            self.table_configs |= mapping.long_tables
        elif manifest.predictors.series:
            self.table_configs = {EVENTS_TABLE: TableSection(file=EVENTS_TABLE)}
        # The compact model takes the same arguments as the other models of its study.
        self._ignores_tables = manifest.is_equation and not self.table_configs

    def read_cases(
        self, cases: TableArgument, tables: EventTablesInput
    ) -> tuple[CaseBatch, np.ndarray]:
        """Read `cases` and `tables`. Return the batch and each case's row index in `cases`."""
        findings = list[Finding]()
        inputs = self.index_tables_by_name(tables)
        if self._ignores_tables and not (tables is None or _is_empty(tables)):
            message = "The model reads only the table of cases."
            findings.append(Finding("note", "unused_table", EVENTS_TABLE, 1, message))
        if self._mapping:
            records, omitted_inputs = self._read_site_layout(self._mapping, cases, inputs)
        else:
            records, column_findings, omitted_inputs = self._bundle_layout_reader.read_tables(
                cases, inputs.get(EVENTS_TABLE)
            )
            findings += column_findings
        case_batch = build_case_batch(records, self._manifest, self._mapping, omitted_inputs)
        case_batch.findings.extend(findings)
        return case_batch, records.cases["@source_row"]

    @cached_property
    def _bundle_layout_reader(self) -> BundleLayoutReader:
        return BundleLayoutReader(self._manifest)

    @cached_property
    def site_plan(self) -> HarmonizationPlan:
        """The compiled site mapping, which must have been given."""
        mapping = self._mapping
        assert mapping is not None
        return compile_site_plan(mapping, self._manifest, optional_id_column=CASE_ID_COLUMN)

    def list_table_names(self) -> list[str]:
        """Return one key of `table_configs` for each table."""
        configs = self.table_configs.items()
        return list({get_table_key(section): name for name, section in configs}.values())

    def list_table_plans(self, name: str) -> list[LongTablePlan]:
        """Return the parts of `site_plan` that read the table `name`, a key of `table_configs`."""
        source_name = self.table_configs[name].source_name
        plans = self.site_plan.tables.values()
        return [plan for plan in plans if plan.table.source_name == source_name]

    def _read_site_layout(
        self,
        mapping: SiteMapping,
        cases: TableArgument,
        inputs: Mapping[str, TableArgument],
    ) -> tuple[HarmonizedRecords, dict[str, np.ndarray]]:
        plan, options = self.site_plan, get_read_options(mapping, mapping.cases)
        case_table = open_table_argument(CASES_TABLE, cases, plan.cases.columns, options)
        case_table = check_site_rows(case_table, [plan.cases])
        open_tables = {get_table_key(mapping.cases): case_table}
        names_by_key: dict[TableKey, str] = {}
        for name, table in inputs.items():
            section = self.table_configs[name]
            key, options = get_table_key(section), get_read_options(mapping, section)
            if key in open_tables and inputs[names_by_key[key]] is not table:
                raise PeriopError(
                    f"'{names_by_key[key]}' and '{name}' are both the table "
                    f"'{section.source_name}' of the site mapping. Pass it once, with the rows of "
                    "both."
                )
            table_plans = self.list_table_plans(name)
            expected_columns = [column for item in table_plans for column in item.columns]
            source_table = open_table_argument(name, table, expected_columns, options)
            open_tables[key] = check_site_rows(source_table, table_plans)
            names_by_key[key] = name
        if any(isinstance(table, RowTable) for table in open_tables.values()):
            plan = decide_decimal_mark_per_cell(plan)
        records = read_records(plan, MemorySource(open_tables))
        return records, flag_omitted_inputs(case_table, records)

    def index_tables_by_name(self, tables: EventTablesInput) -> Mapping[str, TableArgument]:
        """Return `tables` by their keys in `table_configs`, or raise `PeriopError`."""
        if tables is None or self._ignores_tables or _is_empty(tables):
            return {}
        if not self.table_configs:
            raise PeriopError("This model reads only the table of cases. Leave out the others.")
        if not isinstance(tables, Mapping) or self._is_one_table(tables):
            if len(files := {table.source_name for table in self.table_configs.values()}) > 1:
                names = ", ".join(sorted(files))
                raise PeriopError(f"Give the tables as a dict, by name: {names}.")
            return {files.pop(): tables}
        for name in tables:
            if name not in self.table_configs:
                raise PeriopError(
                    f"There is no table '{name}'. {format_suggestion(name, self.table_configs)}"
                )
        return tables

    def _is_one_table(self, tables: Mapping[str, Any]) -> bool:
        """Return whether `tables` holds the cells or columns of one table, and not named tables."""
        if not self.table_configs.keys().isdisjoint(tables):
            return False
        return any(
            isinstance(value, Real)
            or (is_column(value) and any(not isinstance(cell, Mapping) for cell in value))
            for value in tables.values()
        )


def _is_empty(tables: EventTablesInput) -> bool:
    return isinstance(tables, Mapping | list | tuple) and not tables
