"""Decoding and range checks of cell values, with counts of those that could not be used."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from periop.harmonization import kernels
from periop.harmonization.bindings import BindingTable, DecodedCell, VariableBinding
from periop.harmonization.findings import DistinctValueCounter, FindingLog, select_severity
from periop.harmonization.rejections import (
    CellAnnotations,
    RejectionCause,
    Rejections,
    concatenate_annotations,
    make_rejections,
)
from periop.sources.parsing.cells import (
    Cells,
    TextCells,
    convert_to_text,
    factorize_cells,
    factorize_pairs,
    format_cell,
    take_cells,
)
from periop.sources.parsing.numbers import NumberParser

_MAX_UNREADABLE_FRACTION = 0.1
MIN_VALUE_COUNT_FOR_UNIT_CHECK = 20


@dataclass
class ValueCounts:
    """The counts of a table's parsed, censored and rejected cells, by variable."""

    parsed_counts: Counter[str] = field(default_factory=Counter)
    censored_counts: Counter[str] = field(default_factory=Counter)
    # By variable name and `RejectionCause`.
    rejected_values: defaultdict[tuple[str, int], DistinctValueCounter] = field(
        default_factory=lambda: defaultdict(DistinctValueCounter)
    )

    def add_rejected_cells(
        self, targets: Sequence[str], annotations: CellAnnotations, patient_ids: np.ndarray
    ) -> None:
        """Count the rejected cells in `annotations`, given their `targets` and `patient_ids`."""
        rows = zip(targets, annotations.cause.tolist(), annotations.text, patient_ids, strict=True)
        for (target, cause, text, patient_id), row_count in Counter(rows).items():
            if cause == RejectionCause.UNKNOWN_UNIT:  # the text is a number and its unit
                self.rejected_values[target, cause].add_value(
                    text.partition(" ")[2], [patient_id], row_count
                )
            elif cause == RejectionCause.UNREADABLE:
                self.rejected_values[target, cause].add_value(text, [patient_id], row_count)

    def merge_counts(self, other: "ValueCounts") -> None:
        """Add the counts of `other` to these."""
        self.parsed_counts.update(other.parsed_counts)
        self.censored_counts.update(other.censored_counts)
        for key, counter in other.rejected_values.items():
            self.rejected_values[key].merge_counts(counter)

    def report_findings(
        self, file_name: str, binding_table: BindingTable, findings: FindingLog
    ) -> None:
        """Add the rejected and censored values of the file `file_name` to `findings`.

        `binding_table` gives the canonical units for the messages.
        """
        for (target, cause), counter in self.rejected_values.items():
            count, examples = counter.count_rows(), counter.format_examples()
            if cause == RejectionCause.UNKNOWN_UNIT:
                unit = binding_table.bindings[binding_table.targets.index(target)].variable.unit
                message = (
                    f"Values became missing, since their row's unit{examples} cannot be converted "
                    f"to {unit}. List the spelling under unit_spellings, leave those rows out with "
                    "`where`, or correct `unit_column`."
                )
                findings.add_finding("error", "unknown_unit", target, count, message)
                continue
            findings.add_finding(
                select_severity(
                    count > _MAX_UNREADABLE_FRACTION * (count + self.parsed_counts[target])
                ),
                "unreadable",
                target,
                count,
                f"Values in '{file_name}' that were not understood became missing{examples}. "
                "List them under codes or missing.",
            )
        for target, count in self.censored_counts.items():
            message = f"Values in '{file_name}' written like <5 or >90 were read as the bound."
            findings.add_finding("note", "bound", target, count, message)


class ValueDecoder:
    """Decodes the cells of one file. Each distinct cell that is not a number is decoded once."""

    def __init__(
        self, binding_table: BindingTable, number_parser: NumberParser, counts: ValueCounts
    ) -> None:
        self._binding_table = binding_table
        self._number_parser = number_parser
        self._counts = counts

    def decode_numbers(
        self, cells: Cells, binding_indices: np.ndarray
    ) -> tuple[np.ndarray, CellAnnotations | None]:
        """Decode `cells` to float64 in the source's units, with a category as its index.

        Args:
            cells: Cells of any of the table's bindings.
            binding_indices: The binding of each cell.

        Returns:
            The values and any annotations. An annotated cell's value is NaN, so that no unit
            conversion applies to it.
        """
        rules = self._binding_table.numeric_rules
        if isinstance(cells, np.ndarray):
            values = cells.astype(np.float64)
        else:
            # A code such as 1,2 is not evidence of the decimal mark, so it is not parsed here.
            rows = (rules[binding_indices] != kernels.NO_NUMBER).nonzero()[0]
            values = np.full(len(cells), np.nan)
            if len(rows):
                values[rows], unparsed_rows = self._number_parser.parse_array(
                    take_cells(cells, rows)
                )
                values[rows[unparsed_rows]] = np.inf  # which the next step rejects
        undecoded_rows = kernels.screen_numeric_values(
            values, binding_indices, rules, self._binding_table.numeric_missing_markers
        )
        if not len(undecoded_rows):
            return values, None
        indices, pairs = factorize_pairs(
            binding_indices[undecoded_rows], take_cells(cells, undecoded_rows)
        )
        bindings = [self._binding_table.bindings[index] for index, _ in pairs]
        decoded, annotations = self._decode_distinct_cells(
            bindings, [cell for _, cell in pairs], indices
        )
        numbers = [
            binding.variable.categories.index(value) if isinstance(value, str) else value
            for binding, value in zip(bindings, decoded, strict=True)
        ]
        values[undecoded_rows] = np.array(numbers, np.float64)[indices]
        return values, annotations and annotations._replace(index=undecoded_rows[annotations.index])

    def decode_columns(
        self, columns: Mapping[int, Cells]
    ) -> tuple[np.ndarray, CellAnnotations | None]:
        """Decode equal-length `columns`, keyed by binding index, to a matrix with a row for each.

        Values are as in `decode_numbers`. An annotation's index refers to the flattened matrix.
        """
        numeric_columns = {
            index: cells for index, cells in columns.items() if isinstance(cells, np.ndarray)
        }
        text_columns = {
            index: convert_to_text(cells)
            for index, cells in columns.items()
            if index not in numeric_columns
        }
        chunks = []
        if numeric_columns:
            stacked = np.array(list(numeric_columns.values()), np.float64).ravel()
            chunks.append(self._decode_stacked_columns(stacked, numeric_columns))
        if text_columns:
            chunks.append(
                self._decode_stacked_columns(
                    TextCells.from_chunks(list(text_columns.values())), text_columns
                )
            )
        if len(chunks) == 1:
            return chunks[0]
        is_text = np.array([index in text_columns for index in columns])
        matrix, annotations = np.empty((len(columns), chunks[0][0].shape[1])), []
        for (values, chunk_annotations), is_in_chunk in zip(
            chunks, (~is_text, is_text), strict=True
        ):
            matrix[is_in_chunk] = values
            if chunk_annotations:
                positions, rows = np.divmod(chunk_annotations.index, matrix.shape[1])
                flat_indices = is_in_chunk.nonzero()[0][positions] * matrix.shape[1] + rows
                annotations.append(chunk_annotations._replace(index=flat_indices))
        return matrix, concatenate_annotations(*annotations)

    def decode_labels(
        self, cells: Cells, binding: VariableBinding
    ) -> tuple[np.ndarray, CellAnnotations | None]:
        """Decode `cells` with `binding` to an object array of categories, text or None."""
        indices, distinct_cells = factorize_cells(cells)
        labels, annotations = self._decode_distinct_cells(
            [binding] * len(distinct_cells), distinct_cells, indices
        )
        return np.array(labels, object)[indices], annotations

    def _decode_stacked_columns(
        self, cells: Cells, binding_indices: Collection[int]
    ) -> tuple[np.ndarray, CellAnnotations | None]:
        repeated_indices = np.array(list(binding_indices), np.int16).repeat(
            len(cells) // len(binding_indices)
        )
        values, annotations = self.decode_numbers(cells, repeated_indices)
        return values.reshape(len(binding_indices), -1), annotations

    def _decode_distinct_cells(
        self, bindings: list[VariableBinding], cells: list[object], inverse_indices: np.ndarray
    ) -> tuple[list[float | str | None], CellAnnotations | None]:
        """Return each distinct cell's value, and annotations for the `inverse_indices` rows."""
        results: list[DecodedCell] = [
            binding.decode_cell(cell, self._number_parser)
            for binding, cell in zip(bindings, cells, strict=True)
        ]
        values, causes, censored_flags, weight_powers = zip(*results, strict=True)
        if any(censored_flags):
            for binding, is_censored, count in zip(
                bindings, censored_flags, np.bincount(inverse_indices), strict=True
            ):
                self._counts.censored_counts[binding.target] += int(is_censored * count)
        if not any(causes):
            return list(values), None
        annotations = CellAnnotations(
            np.arange(len(cells)),
            np.array([cause or 0 for cause in causes], np.int8),
            np.array([format_cell(cell) for cell in cells], object),
            np.array([result.value if result.cause else None for result in results], np.float64),
            np.array(weight_powers, np.int8),
        )
        rows = annotations.cause[inverse_indices].nonzero()[0]
        unannotated_values = [None if result.cause else result.value for result in results]
        return unannotated_values, annotations.take_rows(inverse_indices[rows])._replace(index=rows)


def apply_annotations(
    values: np.ndarray, weight_powers: np.ndarray, annotations: CellAnnotations | None
) -> None:
    """Overwrite the converted `values` and `weight_powers` with those in `annotations`.

    This restores the cells that had an inline unit or a suffix, and leaves rejected ones NaN.
    """
    if annotations:
        values[annotations.index] = annotations.value
        weight_powers[annotations.index] = annotations.weight_power


def drop_typical_annotations(annotations: CellAnnotations, limits: np.ndarray) -> CellAnnotations:
    """Drop the `annotations` of values with an explicit unit that are in their typical range.

    `limits` has the row of `BindingTable.limits` for each annotation.
    """
    is_typical = (annotations.value >= limits[..., 2]) & (annotations.value <= limits[..., 3])
    is_typical &= annotations.cause == RejectionCause.EXPLICIT_UNIT
    is_typical &= annotations.weight_power == 0
    has_typical_range = (limits[..., :2] != limits[..., 2:]).any(axis=-1)
    return annotations.take_rows(~(is_typical & has_typical_range))


class ValueCleaner:
    """Applies the patient's weight and the plausible ranges of `binding_table` to values.

    Each value that it removes is appended to `rejections`.
    """

    def __init__(self, binding_table: BindingTable, rejections: list[Rejections]) -> None:
        self._binding_table, self._rejections = binding_table, rejections
        self._counters = np.zeros((kernels.NO_WEIGHT + 1, len(binding_table)), np.int64)

    def clean_values(
        self,
        values: np.ndarray,
        weight_powers: np.ndarray,
        binding_indices: np.ndarray,
        case_indices: np.ndarray,
        weights_kg: np.ndarray,
        minutes: np.ndarray | None = None,
    ) -> None:
        """Apply the weights to `values` and set the implausible ones to NaN, in place.

        `weights_kg` has one element per case. `weight_powers`, `binding_indices`, `case_indices`
        and `minutes` (recorded in the rejections) have one per value.
        """
        rows, rejected_values = kernels.clean_values(
            values,
            weight_powers,
            binding_indices,
            case_indices,
            weights_kg,
            self._binding_table.limits,
            self._counters,
        )
        if len(rows):
            causes = np.where(
                np.isnan(rejected_values),
                RejectionCause.MISSING_WEIGHT,
                RejectionCause.OUT_OF_RANGE,
            )
            targets = np.array(self._binding_table.targets, object)[binding_indices[rows]]
            times = np.nan if minutes is None else minutes[rows]
            self._rejections.append(
                make_rejections(case_indices[rows], causes, targets, None, rejected_values, times)
            )

    def clean_columns(
        self,
        matrix: np.ndarray,
        weight_powers: np.ndarray,
        binding_indices: Sequence[int],
        weights_kg: np.ndarray,
    ) -> None:
        """Apply `clean_values` to a contiguous `matrix` of `binding_indices` × cases.

        `weight_powers` has the shape of `matrix`, and `weights_kg` has one element per case.
        """
        case_indices = np.arange(matrix.size) % len(weights_kg)
        repeated_indices = np.array(binding_indices, np.int16).repeat(len(weights_kg))
        self.clean_values(
            matrix.ravel(), weight_powers.ravel(), repeated_indices, case_indices, weights_kg
        )

    def report_findings(self, findings: FindingLog) -> None:
        """Add out-of-range values, missing weights and probable unit errors to `findings`."""
        if not np.count_nonzero(self._counters[1:]):
            return
        for index in np.flatnonzero(self._counters[1:].sum(axis=0)).tolist():
            total, implausible, below, above, no_weight = self._counters[:, index].tolist()
            low, high, typical_low, typical_high = self._binding_table.limits[index]
            name = self._binding_table.targets[index]
            unit = self._binding_table.bindings[index].variable.unit
            message = f"Values outside {f'{low:g} to {high:g} {unit}'.strip()} became missing."
            is_frequent = implausible > total / 20
            findings.add_finding(
                "warning" if is_frequent else "note", "out_of_range", name, implausible, message
            )
            message = "Values became missing, since converting them needs the patient's weight."
            findings.add_finding("warning", "no_weight", name, no_weight, message)
            if max(below, above) > total / 2:
                side = f"below {typical_low:g}" if below > above else f"above {typical_high:g}"
                findings.add_finding(
                    select_severity(total >= MIN_VALUE_COUNT_FOR_UNIT_CHECK),
                    "wrong_unit",
                    name,
                    max(below, above),
                    f"Most values are {f'{side} {unit}'.strip()}, so the unit or coding is "
                    "probably another. State it with `unit` or `codes`.",
                )
