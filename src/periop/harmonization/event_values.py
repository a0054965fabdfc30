"""Decoding of the values in a table of events (long or wide format) or of diagnoses."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization import kernels
from periop.harmonization.entity_index import EntityIndex
from periop.harmonization.plan import LongTablePlan, ParsingOptions
from periop.harmonization.rejections import CellAnnotations, RejectionCause, concatenate_annotations
from periop.harmonization.table_counts import TableCounts
from periop.harmonization.unit_conversion import convert_to_canonical_units
from periop.harmonization.values import ValueDecoder, apply_annotations, drop_typical_annotations
from periop.schema.column_sections import NO_COLUMN
from periop.schema.sections import EventsTable, HistoryTable
from periop.schema.spellings import normalize_header, normalize_variable_name
from periop.sources.base import (
    CODE_SYSTEM_HEADER_PATTERN,
    UNIT_HEADER_PATTERN,
    SourceTable,
)
from periop.sources.parsing.cells import (
    Cells,
    factorize_cells,
    factorize_pairs,
    format_cell,
    match_cells,
    take_cells,
)
from periop.sources.parsing.numbers import NumberParser
from periop.sources.parsing.times import TimeIntervals

MAX_DISTINCT_ITEMS = 50_000
CellBatch = Mapping[str, Cells]


class EventValues(NamedTuple):
    """The decoded values of a batch. A source row may have any number of them."""

    row_indices: np.ndarray
    binding_indices: np.ndarray
    value: np.ndarray
    weight_power: np.ndarray
    annotations: CellAnnotations | None = None


class EventValueReader:
    """Decodes one file's values. Takes the arguments of `EventReader`, and a `number_parser`.

    Attributes:
        column_names: The columns of `source_table` to read, including units and code systems.
    """

    def __init__(
        self,
        plan: LongTablePlan,
        conventions: ParsingOptions,
        source_table: SourceTable,
        entity_index: EntityIndex,
        conversions: np.ndarray,
        counts: TableCounts,
        number_parser: NumberParser,
    ) -> None:
        self._plan, self._conventions, self._source_table = plan, conventions, source_table
        self._entity_index, self._conversions, self._counts = entity_index, conversions, counts
        self._decoder = ValueDecoder(plan.binding_table, number_parser, counts.value_counts)
        self.column_names = plan.select_columns(source_table)
        # The column that says how to read each row's value: its unit, or its code system.
        self._qualifier_column, table = plan.qualifier_column, plan.table
        if self._qualifier_column is None and len(plan.item_columns) <= 1:
            pattern = (
                CODE_SYSTEM_HEADER_PATTERN
                if isinstance(table, HistoryTable)
                else UNIT_HEADER_PATTERN
            )
            self._qualifier_column = self._detect_qualifier_column(pattern)
        if self._qualifier_column == NO_COLUMN:
            self._qualifier_column = None
        self._unit_columns: dict[int, str] = {}  # by binding index, in a wide table
        if plan.item_columns:
            bindings = plan.binding_table.bindings if self._qualifier_column else ()
            unit_columns = {
                index: str(self._qualifier_column)
                for index, binding in enumerate(bindings)
                if not binding.coding.unit_column
            }
            unit_columns |= plan.binding_table.find_unit_columns(source_table)
            self._unit_columns = {
                index: name
                for index, name in unit_columns.items()
                if plan.binding_table.sources[index] in self.column_names
            }
        qualifier_columns = {self._qualifier_column or "", *self._unit_columns.values()}
        self.column_names += qualifier_columns - {"", *self.column_names}

    def read_values(
        self, batch: CellBatch, entity_indices: np.ndarray, times: TimeIntervals
    ) -> EventValues:
        """Decode the values of `batch`, whose rows have `entity_indices` and `times`."""
        table = self._plan.table
        if isinstance(table, HistoryTable):
            values = self._match_diagnoses(batch, table, entity_indices, times)
        elif table.item:
            values = self._read_long_format(batch, table, entity_indices, times)
        else:
            values = self._read_wide_format(batch)
        self._record_rejected_values(values, entity_indices, times)
        return values

    def _record_rejected_values(
        self, values: EventValues, entity_indices: np.ndarray, times: TimeIntervals
    ) -> None:
        """Record the annotated values, and those that have no time."""
        if annotations := values.annotations:
            # An event cannot store the ASA suffix E, so reject the value rather than drop it.
            has_suffix = annotations.cause == RejectionCause.ASA_EMERGENCY_SUFFIX
            annotations.cause[has_suffix] = RejectionCause.UNREADABLE
            annotations.value[has_suffix] = np.nan
            apply_annotations(values.value, values.weight_power, annotations)
            annotations = drop_typical_annotations(
                annotations,
                self._plan.binding_table.limits[values.binding_indices[annotations.index]],
            )
            rows = values.row_indices[annotations.index]
            binding_indices = values.binding_indices[annotations.index]
            targets = [
                self._plan.binding_table.targets[index] for index in binding_indices.tolist()
            ]
            patient_ids = self._entity_index.get_patient_ids(entity_indices[rows])
            self._counts.value_counts.add_rejected_cells(targets, annotations, patient_ids)
            self._counts.reject_rows(
                rows, entity_indices, times, annotations.cause, binding_indices, annotations.text
            )
        if self._counts.row_counts["untimed_rows"]:
            is_untimed = np.isnan(times.earliest)[values.row_indices] & ~np.isnan(values.value)
            rows = values.row_indices[is_untimed]
            binding_indices = values.binding_indices[is_untimed]
            self._counts.reject_rows(
                rows, entity_indices, times, RejectionCause.MISSING_TIME, binding_indices
            )

    def _detect_qualifier_column(self, pattern: str) -> str | None:
        mapped_keys = set(map(normalize_header, self.column_names))
        keys = {name: normalize_header(name) for name in self._source_table.header}
        matches = [
            header
            for header, key in keys.items()
            if key not in mapped_keys and re.fullmatch(pattern, key)
        ]
        if len(matches) > 1:
            raise PeriopError(
                f"{self._source_table.name} has the columns '{matches[0]}' and '{matches[1]}'. "
                "Name the one that describes its values as unit_column or code_system_column in "
                f"the site mapping, or write {NO_COLUMN} there."
            )
        return next(iter(matches), None)

    def _match_diagnoses(
        self,
        batch: CellBatch,
        table: HistoryTable,
        entity_indices: np.ndarray,
        times: TimeIntervals,
    ) -> EventValues:
        assert self._plan.diagnosis_matcher is not None
        if self._qualifier_column:
            system_indices, systems = factorize_cells(batch[self._qualifier_column])
            indices, distinct_pairs = factorize_pairs(system_indices, batch[table.code])
            pairs = [(cell, systems[index]) for index, cell in distinct_pairs]
        else:
            indices, cells = factorize_cells(batch[table.code])
            pairs = [(cell, "") for cell in cells]
        matches = [
            self._plan.diagnosis_matcher.match_codes(*map(format_cell, pair)) for pair in pairs
        ]
        if any(is_ambiguous := [match[1] for match in matches]):
            rows = np.array(is_ambiguous)[indices].nonzero()[0]
            self._counts.row_counts["ambiguous_codes"] += len(rows)
            codes = np.array([format_cell(code) for code, _ in pairs], object)[indices[rows]]
            self._counts.reject_rows(
                rows, entity_indices, times, RejectionCause.AMBIGUOUS_CODE, texts=codes
            )
        rows, binding_indices = _pair_rows_with_bindings(indices, [match[0] for match in matches])
        return EventValues(rows, binding_indices, np.ones(len(rows)), np.zeros(len(rows), np.int8))

    def _read_long_format(
        self, batch: CellBatch, table: EventsTable, entity_indices: np.ndarray, times: TimeIntervals
    ) -> EventValues:
        indices, items = factorize_cells(batch[str(table.item)])
        names = [format_cell(item) for item in items]
        matches = [self._plan.match_item(name) for name in names]
        if None in matches:
            rows = np.array([match is None for match in matches])[indices].nonzero()[0]
            self._count_unknown_items(names, indices[rows], entity_indices[rows])
            if self._conventions.rejects_unknown_items:
                is_unknown = np.array(
                    [normalize_variable_name(name) not in self._plan.aliases for name in names]
                )
                has_value = ~match_cells(batch[str(table.value)], "")
                rows = rows[is_unknown[indices[rows]] & has_value[rows]]
                texts = np.array(names, object)[indices[rows]]
                self._counts.reject_rows(
                    rows, entity_indices, times, RejectionCause.UNKNOWN_ITEM, texts=texts
                )
        rows, binding_indices = _pair_rows_with_bindings(
            indices, [match or () for match in matches]
        )
        is_identity = all(match and len(match) == 1 for match in matches)

        def take_column(name: str) -> Cells:
            return batch[name] if is_identity else batch[name].take(rows)

        cells, text_annotations = take_column(str(table.value)), None
        values, annotations = self._decoder.decode_numbers(cells, binding_indices)
        if table.text_value and len(blank_rows := match_cells(cells, "").nonzero()[0]):
            text_cells = take_cells(take_column(table.text_value), blank_rows)
            values[blank_rows], text_annotations = self._decoder.decode_numbers(
                text_cells, binding_indices[blank_rows]
            )
            text_annotations = text_annotations and text_annotations._replace(
                index=blank_rows[text_annotations.index]
            )
        unit_cells = take_column(self._qualifier_column) if self._qualifier_column else None
        is_declared = self._plan.qualifier_column is not None
        weight_powers, unit_annotations = self._convert_units(
            values, binding_indices, unit_cells, is_declared
        )
        annotations = concatenate_annotations(annotations, text_annotations, unit_annotations)
        return EventValues(rows, binding_indices, values, weight_powers, annotations)

    def _count_unknown_items(
        self, item_names: list[str], item_indices: np.ndarray, entity_indices: np.ndarray
    ) -> None:
        """Count rows and patients by item. `item_indices` indexes `item_names` for each row."""
        counter, row_counts = self._counts.unknown_items, np.bincount(item_indices)
        is_rare = np.array([not counter.is_disclosable(name) for name in item_names])[item_indices]
        pairs = np.unique(
            item_indices[is_rare] * np.int64(len(self._entity_index)) + entity_indices[is_rare]
        )
        pair_items, pair_entities = np.divmod(pairs, len(self._entity_index))
        starts = pair_items.searchsorted(np.arange(len(item_names) + 1))
        patient_ids = self._entity_index.get_patient_ids(pair_entities)
        for item in row_counts.nonzero()[0].tolist():
            item_patient_ids = patient_ids[starts[item] : starts[item + 1]]
            counter.add_value(item_names[item], item_patient_ids, int(row_counts[item]))
        if len(counter.row_counts) > MAX_DISTINCT_ITEMS:
            table = self._plan.table
            raise PeriopError(
                f"'{table.source_name}', column '{self._plan.item_column}' has over "
                f"{MAX_DISTINCT_ITEMS:,} different items. Check `item` in the site mapping, or "
                "export fewer items."
            )

    def _read_wide_format(self, batch: CellBatch) -> EventValues:
        sources = enumerate(self._plan.binding_table.sources)
        columns = {index: batch[source] for index, source in sources if source in batch}
        matrix, annotations = (
            self._decoder.decode_columns(columns) if columns else (np.empty((0, 0)), None)
        )
        is_present = matrix == matrix
        if annotations:
            is_present.flat[annotations.index] = True
            annotations = annotations._replace(
                index=np.flatnonzero(is_present).searchsorted(annotations.index)
            )
        positions, rows = map(np.ascontiguousarray, is_present.nonzero())
        binding_indices = np.array(list(columns), np.int16)[positions]
        values = matrix[positions, rows]
        weight_powers, _ = self._convert_units(values, binding_indices)
        for index, unit_column in self._unit_columns.items():
            position = list(columns).index(index)
            segment = slice(*np.searchsorted(positions, [position, position + 1]))
            values[segment] = matrix[position, rows[segment]]
            units = batch[unit_column].take(rows[segment])
            is_declared = unit_column != self._qualifier_column
            weight_powers[segment], unit_annotations = self._convert_units(
                values[segment], binding_indices[segment], units, is_declared
            )
            annotations = concatenate_annotations(
                annotations,
                unit_annotations
                and unit_annotations._replace(index=unit_annotations.index + segment.start),
            )
        return EventValues(rows, binding_indices, values, weight_powers, annotations)

    def _convert_units(
        self,
        values: np.ndarray,
        binding_indices: np.ndarray,
        unit_cells: Cells | None = None,
        is_column_declared: bool = False,
    ) -> tuple[np.ndarray, CellAnnotations | None]:
        return convert_to_canonical_units(
            values,
            binding_indices,
            unit_cells,
            self._plan.binding_table,
            self._conversions,
            self._conventions.unit_spellings,
            self._counts.unit_counts,
            is_column_declared=is_column_declared,
        )


def _pair_rows_with_bindings(
    indices: np.ndarray, matches: list[tuple[int, ...]] | list[list[int] | tuple[()]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return (row, binding) index pairs, where row `i` has the bindings `matches[indices[i]]`."""
    offsets = np.array([0, *map(len, matches)]).cumsum()
    binding_indices = np.array([index for match in matches for index in match], np.int16)
    return kernels.expand_rows(indices, offsets, binding_indices)
