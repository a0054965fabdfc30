"""Conversion from the units that a source states, in a unit column or in a list of items."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization import kernels
from periop.harmonization.bindings import BindingTable, VariableBinding
from periop.harmonization.findings import FindingLog, format_examples
from periop.harmonization.rejections import CellAnnotations, RejectionCause
from periop.harmonization.row_keys import compute_where_mask
from periop.schema.codes import normalize_code
from periop.schema.sections import UnitListTable
from periop.schema.units import UnitConversion, is_known_unit
from periop.sources.base import TableSource
from periop.sources.parsing.cells import MISSING_MARKERS, Cells, factorize_pairs, format_cell

_INVALID_CONVERSION = UnitConversion(np.nan)

# How a row's unit was treated. `assumed` and `blank` both use the binding's default conversion.
UnitResolution = Literal["same", "converted", "assumed", "blank", "unusable"]


@dataclass
class UnitCounts:
    """The number of values by binding index, spelling of the unit, and resolution."""

    value_counts: Counter[tuple[int, str, UnitResolution]] = field(default_factory=Counter)

    def report_findings(self, binding_table: BindingTable, findings: FindingLog) -> None:
        """Add to `findings` the converted and mixed units of each binding in `binding_table`."""
        counts_by_binding: dict[int, dict[UnitResolution, Counter[str]]] = {}
        for (index, spelling, resolution), count in self.value_counts.items():
            counts_by_binding.setdefault(index, {}).setdefault(resolution, Counter())[spelling] += (
                count
            )
        for index, counts_by_resolution in counts_by_binding.items():
            binding = binding_table.bindings[index]
            same, converted, assumed, blank = (
                counts_by_resolution.get(resolution, Counter())
                for resolution in ("same", "converted", "assumed", "blank")
            )
            examples = format_examples(sorted(converted))  # all are recognized units
            message = f"Values were converted from the unit in their row{examples}."
            severity: Literal["note", "warning"] = "warning" if binding.coding.unit else "note"
            findings.add_finding(severity, "row_unit", binding.target, converted.total(), message)
            unit_like = [unit for unit in assumed if _is_unit_like(unit)]
            is_mixed = len(unit_like) > 1 or bool(converted or (same and unit_like))
            ambiguous_count = assumed.total() * is_mixed
            ambiguous_count += blank.total() * bool(converted and not binding.coding.unit)
            findings.add_finding(
                "error",
                "mixed_units",
                binding.target,
                ambiguous_count,
                f"The rows of '{binding.source}' are in several units, and some give none that is "
                "known. List each spelling under unit_spellings. For rows with an empty unit, "
                "state the item's `unit`.",
            )


def convert_to_canonical_units(
    values: np.ndarray,
    binding_indices: np.ndarray,
    unit_cells: Cells | None,
    binding_table: BindingTable,
    conversions: np.ndarray,
    unit_spellings: Mapping[str, str],
    unit_counts: UnitCounts,
    *,
    is_column_declared: bool,
) -> tuple[np.ndarray, CellAnnotations | None]:
    """Convert `values` in place, each from the unit in its row or else its binding's default.

    Args:
        values: Numbers in the source's units.
        binding_indices: The index in `binding_table` of each value's binding.
        unit_cells: The unit of each value, or None if the table has no unit column.
        binding_table: Gives each variable's canonical unit and typical range.
        conversions: By binding, the conversion for a row that states no usable unit.
        unit_spellings: The mapping's units, by normalized spelling.
        unit_counts: Updated with how each of `unit_cells` was resolved.
        is_column_declared: Whether the mapping names the unit column. If not, it was detected
            by its header.

    Returns:
        The weight powers, as from `kernels.convert_units`, and annotations of the values that
        have an unusable unit, or that are atypical despite a usable one.
    """
    if unit_cells is None or not len(values):
        return kernels.convert_units(values, binding_indices, conversions), None
    pair_indices, pairs = factorize_pairs(binding_indices, unit_cells)
    value_counts = np.bincount(pair_indices[~np.isnan(values)], minlength=len(pairs)).tolist()
    pair_conversions, resolutions = [], []
    for (index, cell), count in zip(pairs, value_counts, strict=True):
        spelling = format_cell(cell)
        unit = unit_spellings.get(normalize_code(spelling), spelling)
        default_conversion = conversions[index].tolist()
        conversion, resolution = _resolve_unit(
            binding_table.bindings[index], unit, is_column_declared
        )
        if conversion is None or list(conversion) == default_conversion:
            resolution = "same" if conversion else resolution
        pair_conversions.append(conversion or default_conversion)
        resolutions.append(resolution)
        if count:
            unit_counts.value_counts[index, normalize_code(unit), resolution] += count
    source_values = values.copy()
    weight_powers = kernels.convert_units(values, pair_indices, np.array(pair_conversions, float))
    limits = binding_table.limits
    is_atypical = (values < limits[binding_indices, 2]) | (values > limits[binding_indices, 3])
    is_annotated = (
        is_atypical
        & np.array([resolution in ("same", "converted") for resolution in resolutions])[
            pair_indices
        ]
    )
    if "unusable" in resolutions:
        is_annotated |= np.isnan(values) & ~np.isnan(source_values)
    if not len(rows := is_annotated.nonzero()[0]):
        return weight_powers, None
    texts = [f"{source_values[row]:g} {format_cell(pairs[pair_indices[row]][1])}" for row in rows]
    causes = np.where(
        is_atypical[rows], RejectionCause.EXPLICIT_UNIT, RejectionCause.UNKNOWN_UNIT
    ).astype(np.int8)
    return weight_powers, CellAnnotations(
        rows, causes, np.array(texts, object), values[rows], weight_powers[rows]
    )


@lru_cache(4096)
def _resolve_unit(
    binding: VariableBinding, unit: str, is_column_declared: bool
) -> tuple[UnitConversion | None, UnitResolution]:
    """Return the conversion from `unit` (None for the binding's default), and its resolution."""
    if normalize_code(unit) in MISSING_MARKERS or not binding.variable.unit:
        return None, "blank"
    if binding.coding.factor != 1:  # the row has the unit before the factor, such as a pump's mL/h
        return None, "assumed"
    if conversion := binding.get_unit_conversion(unit):
        return conversion, "converted"
    if is_known_unit(unit) or (
        not binding.coding.unit and (is_column_declared or _is_unit_like(unit))
    ):
        return _INVALID_CONVERSION, "unusable"
    return None, "assumed"


def _is_unit_like(text: str) -> bool:
    """Return False for text such as a ward's name, which a column called Unit may hold."""
    return "/" in text or "%" in text or is_known_unit(text)


def read_unit_list(
    source: TableSource, unit_list: UnitListTable, unit_spellings: Mapping[str, str]
) -> dict[str, set[str]]:
    """Read `unit_list` from `source`, and return the units by normalized item name.

    A spelling that is in `unit_spellings` is replaced by its unit.
    """
    units_by_item: dict[str, set[str]] = {}
    names = list(dict.fromkeys([unit_list.item, unit_list.unit, *unit_list.where]))
    for table in source.open_tables(unit_list, names):
        for batch in table.read_batches(names):
            rows = compute_where_mask(batch, unit_list.where).nonzero()[0]
            columns = (batch[name].take(rows).tolist() for name in (unit_list.item, unit_list.unit))
            for item, cell in set(zip(*columns, strict=True)):
                unit = format_cell(cell)
                item_units = units_by_item.setdefault(normalize_code(format_cell(item)), set())
                if normalize_code(unit) not in MISSING_MARKERS:
                    item_units.add(unit_spellings.get(normalize_code(unit), unit))
    return units_by_item


def apply_unit_list(
    binding_table: BindingTable,
    units_by_item: dict[str, set[str]],
    file_name: str,
    findings: FindingLog,
) -> np.ndarray:
    """Return the conversions of `binding_table`, with `units_by_item` where no unit is mapped.

    A non-canonical unit adds a warning to `findings`, which names the list as `file_name`.

    Raises:
        PeriopError: If an item is listed with units that need different conversions.
    """
    conversions = binding_table.conversions.copy()
    for index, binding in enumerate(binding_table.bindings):
        item_units = sorted(units_by_item.get(normalize_code(binding.source), ()))
        canonical_unit = binding.variable.unit
        if not (item_units and canonical_unit) or binding.coding.unit or binding.coding.factor != 1:
            continue
        conversion, *other_conversions = {binding.get_unit_conversion(unit) for unit in item_units}
        if other_conversions:
            raise PeriopError(
                f"'{file_name}' lists several units for '{binding.source}': "
                f"{', '.join(item_units)}. Keep one, or name the column that holds each row's "
                "unit as `unit_column`."
            )
        if conversion != UnitConversion():
            conversions[index] = conversion or UnitConversion()
            action = "converted" if conversion else "left as they are, since no conversion is known"
            message = f"'{file_name}' gives {item_units[0]}, not {canonical_unit}. "
            message += f"The values were {action}."
            findings.add_finding("warning", "listed_unit", binding.target, 1, message)
    return conversions
