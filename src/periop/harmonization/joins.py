"""`cases.joins`: many-to-one joins that neither multiply nor lose operations."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.findings import FindingLog
from periop.harmonization.join_rows import (
    JoinKey,
    JoinRows,
    combine_keys,
    make_absent_table_error,
    normalize_keys,
)
from periop.harmonization.joined_table import JoinedColumn, JoinedTable, select_joined_columns
from periop.harmonization.plan import HarmonizationPlan
from periop.harmonization.row_keys import compute_where_mask
from periop.schema.sections import JoinTable
from periop.schema.spellings import normalize_header
from periop.sources.base import SourceTable, TableSource


def apply_joins(
    plan: HarmonizationPlan,
    source: TableSource,
    case_tables: Sequence[SourceTable],
    findings: FindingLog,
) -> Sequence[SourceTable]:
    """Return `case_tables`, the files of the cases table, with the columns of the joins of `plan`.

    For scoring, a join is omitted if no needed column depends on it. Tables that the caller
    supplies in memory may already be joined.

    Raises:
        PeriopError: If a table is absent, or a join multiplies or loses operations.
    """
    joins = plan.cases.table.joins
    if not joins:
        return case_tables
    key_names = [key for join in joins.values() for key in join.on]
    names = [*plan.cases.columns, *plan.cases.unit_columns, *key_names]
    tables = [JoinedTable(table, names) for table in case_tables]
    opened = {
        name: list(source.open_tables(join, [*join.column_names, *names]))
        for name, join in joins.items()
    }
    is_scoring = plan.conventions.rejects_invalid_rows
    for name in _list_needed_joins(plan, opened) if is_scoring else joins:
        _Join(name, joins[name], plan, findings).add_columns(tables, opened[name], names)
    for table in tables:
        table.resolve_header()
    absent_joins = [name for name in joins if not opened[name]]
    missing_columns = [name for name in plan.cases.columns if not tables[0].has_column(name)]
    if absent_joins and missing_columns and not source.is_in_memory:
        raise make_absent_table_error(f"cases.joins.{absent_joins[0]}", joins[absent_joins[0]])
    return tables


def _list_needed_joins(
    plan: HarmonizationPlan, opened: Mapping[str, Sequence[SourceTable]]
) -> list[str]:
    """Return, in order, the joins among `opened` that supply a column or a later join's key."""
    names, needed_joins = list(plan.cases.columns), list[str]()
    for name, join in reversed(plan.cases.table.joins.items()):
        shared_keys = {normalize_header(key) for key in join.on if join.on[key] == key}
        other_names = [item for item in names if normalize_header(item) not in shared_keys]
        if any(select_joined_columns(table, name, other_names) for table in opened[name]):
            needed_joins.insert(0, name)
            names += join.on
    return needed_joins


class _Join:
    """The entry `name` of `cases.joins`, whose section is `section`."""

    def __init__(
        self, name: str, section: JoinTable, plan: HarmonizationPlan, findings: FindingLog
    ) -> None:
        self._name, self._section, self._plan, self._findings = name, section, plan, findings
        self._key_path = f"cases.joins.{name}"

    def add_columns(
        self, tables: list[JoinedTable], sources: Sequence[SourceTable], names: Sequence[str]
    ) -> None:
        """Add to each of `tables` the columns among `names` that the files `sources` have."""
        if not sources:
            raise make_absent_table_error(self._key_path, self._section)
        keys = [self._read_case_keys(table) for table in tables]
        selections = [self._select_operations(table) for table in tables]
        operation_keys = Counter(
            key
            for table_keys, is_selected in zip(keys, selections, strict=True)
            for key, is_operation in zip(table_keys, is_selected.tolist(), strict=True)
            if is_operation
        )
        header = sources[0].header
        headers = [header[index] for index in select_joined_columns(sources[0], self._name, names)]
        decimal = self._plan.conventions.decimal
        # A row that `where` excludes is joined too, since it may record the patient's death.
        rows = JoinRows(self._section, sources, headers, decimal, set().union(*keys))
        self._check_cardinality(operation_keys, rows)
        shared_keys = {
            normalize_header(key)
            for case_key, key in self._section.on.items()
            if normalize_header(case_key.rpartition(".")[2]) == normalize_header(key)
        }
        for table, table_keys in zip(tables, keys, strict=True):
            indices = rows.find_row_indices(table_keys)
            is_matched = indices < rows.row_count
            table.add_columns(
                [
                    JoinedColumn(
                        *(self._name, header, cells.take(indices), is_matched),
                        is_key=normalize_header(header) in shared_keys,
                    )
                    for header, cells in rows.columns.items()
                ],
                sources,
            )
        self._check_absent_keys(operation_keys[None], sources[0])

    def _read_case_keys(self, table: JoinedTable) -> list[JoinKey | None]:
        columns = []
        for name in self._section.on:
            if (column := table.resolve_column(name)) is None:
                raise PeriopError(f"{self._key_path}: {table.describe_missing_column(name)}")
            is_patient_id = name == self._plan.cases.table.patient_id
            placeholder_ids = self._plan.conventions.placeholder_ids if is_patient_id else ()
            location = f"{table.name}, column '{name}'"
            columns.append(normalize_keys(column.cells, location, placeholder_ids))
        return combine_keys(columns)

    def _select_operations(self, table: JoinedTable) -> np.ndarray:
        """Return a mask of the rows that `cases.where` selects, by the columns joined so far."""
        where = self._plan.cases.table.where
        batch = {name: column.cells for name in where if (column := table.resolve_column(name))}
        if not (batch and table.row_count):
            return np.ones(table.row_count, bool)
        return compute_where_mask(batch, {name: where[name] for name in batch})

    def _check_cardinality(self, operation_keys: Counter[JoinKey | None], rows: JoinRows) -> None:
        """Raise unless each of `operation_keys` has one of `rows`, or none if that is allowed."""
        section, row_counts = self._section, rows.row_counts
        source_name, key_names = section.source_name, ", ".join(section.on.values())
        total = operation_keys.total()
        if count := sum(operation_keys[key] for key in row_counts if row_counts[key] > 1):
            raise PeriopError(
                f"{self._key_path}: {count:,} of {total:,} operations match several rows of "
                f"'{source_name}' on {key_names}, so the join would multiply them. Add a column "
                "to `on`, keep one row with `where`, or map the table under events or history."
            )
        if count := rows.count_near_matches(operation_keys):
            raise PeriopError(
                f"{self._key_path}: {count:,} key(s) match a row of '{source_name}' "
                f"only if leading zeros or letter case are ignored. Write {key_names} in one way "
                "in both tables."
            )
        unmatched_count = total - sum(operation_keys[key] for key in row_counts)
        if unmatched_count and section.unmatched == "error":
            raise PeriopError(
                f"{self._key_path}: {unmatched_count:,} of {total:,} operations have no row in "
                f"'{source_name}' on {key_names}, so the join would lose them. Check `on` and "
                "`where`, or complete the table. If it lists only some operations by design, as a "
                "table of deaths does, give unmatched: keep."
            )
        message = f"No operation has a row in '{source_name}' on {key_names}."
        if self._plan.conventions.rejects_invalid_rows:
            # A case must score alone as it does in a batch, so this cannot be an error.
            count = total if unmatched_count == total > 1 else 0
            self._findings.add_finding("warning", "unmatched_join", self._name, count, message)
        elif unmatched_count == total > 0:
            raise PeriopError(f"{self._key_path}: {message} Check `on` and `where`.")
        else:
            message = f"Operations have no row in '{source_name}', and were kept."
            self._findings.add_finding(
                "note", "unmatched_join", self._name, unmatched_count, message
            )
        self._findings.add_finding(
            "warning" if unmatched_count else "note",
            "rows_without_id",
            self._name,
            rows.keyless_count,
            f"Rows of '{source_name}' have no {key_names}, so they match no operation.",
        )

    def _check_absent_keys(self, keyless_count: int, source: SourceTable) -> None:
        """Raise if operations have no key, and `source` has a column that defines an outcome."""
        key_names = set(map(normalize_header, self._section.on.values()))
        names = [n for n in self._plan.cases.label_columns if normalize_header(n) not in key_names]
        if keyless_count and select_joined_columns(source, self._name, names):
            raise PeriopError(
                f"{self._key_path}: {keyless_count:,} operation(s) have no "
                f"{', '.join(self._section.on)}, so their outcome cannot be looked up in "
                f"'{self._section.source_name}'. Fill in the key, or remove those rows."
            )
