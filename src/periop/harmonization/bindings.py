"""Bindings, each of which maps a source column or item to a variable and decodes its cells."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from periop.harmonization.kernels import ANY_INTEGER, ANY_NUMBER, NO_NUMBER
from periop.harmonization.rejections import RejectionCause
from periop.schema.codes import matches_any_prefix, normalize_code, split_code_list
from periop.schema.column_sections import NO_COLUMN, ColumnOverride, ValueCoding
from periop.schema.spellings import STANDARD_SPELLINGS, normalize_header, parse_asa_class
from periop.schema.units import UnitConversion, find_unit_conversion
from periop.schema.variables import Variable
from periop.sources.base import SourceTable
from periop.sources.parsing.cells import MISSING_MARKERS, format_cell
from periop.sources.parsing.numbers import NumberParser

_BOOLEAN_LITERALS = dict.fromkeys(("yes", "y", "true", "t"), 1.0)
_BOOLEAN_LITERALS |= dict.fromkeys(("no", "n", "false", "f"), 0.0)
_CENSORED_VALUE_PATTERN = re.compile(r"^([<>]=?|[≤≥])\s*|(?<=\d)\+$")
_STRICT_INEQUALITY_PATTERN = re.compile(r"[<>](?!=)")
_COMPOSITE_VALUE_PATTERN = re.compile(r"([^/()]+)/([^/()]+)(?:[/(]([^/()]+)\)?)?\s*")  # 120/80 (93)
# A number followed by its unit, such as 106 umol/L.
_VALUE_WITH_UNIT_PATTERN = re.compile(r"([+\-−]?[\d.,]*\d)\s*([^\d\s.,:+\-].*|(?<=\s)10\D.*)")
_PRESSURE_COMPONENT_BY_SUFFIX = {"_sbp": 1, "_dbp": 2, "_mbp": 3}


class DecodedCell(NamedTuple):
    """The result of decoding one cell."""

    value: float | str | None  # None if it is missing or rejected
    cause: RejectionCause | None = None  # if set, a number is already in the canonical unit
    is_censored: bool = False  # written like <5, and read as 5
    weight_power: int = 0


class VariableBinding:
    """Decodes the cells of `source` into values of the variable `target`.

    Args:
        target: The variable's name.
        variable: Its definition.
        source: The name of a column, or of an item of a long table.
        coding: The mapping's rules for it. A `ColumnOverride` gives a value only where it matches.
        missing_markers: The site's normalized missing-value markers.
        known_levels: The levels of an open category that a trained model was fitted on.
    """

    def __init__(
        self,
        target: str,
        variable: Variable,
        source: str,
        coding: ValueCoding | ColumnOverride,
        missing_markers: Collection[str] = (),
        known_levels: Collection[str] = (),
    ) -> None:
        self.is_override = isinstance(coding, ColumnOverride)
        if isinstance(coding, ColumnOverride):
            coding = ValueCoding(
                codes=coding.codes, prefixes=coding.prefixes, contains=coding.contains
            )
        self.target, self.variable, self.source, self.coding = target, variable, source, coding
        self.is_numeric = variable.is_numeric
        self.missing_markers = {
            *MISSING_MARKERS,
            *missing_markers,
            *map(normalize_code, coding.missing),
        }
        self.component_number = coding.part or _PRESSURE_COMPONENT_BY_SUFFIX.get(target[-4:])
        self.is_composite_cell = False  # whether another binding reads another component
        self.has_coding_rules = any(
            (coding.codes, coding.prefixes, coding.contains, coding.otherwise)
        )
        self._is_integer = variable.kind in ("flag", "ordinal")
        self._known_levels = known_levels
        self._values_by_code = {
            normalize_code(spelling): value
            for value, spellings in reversed(coding.codes.items())
            for spelling in spellings
        }
        # Where G4 is stored as 5, a bare 4 may be either grade.
        self._ambiguous_numbers = {
            digits
            for code, value in self._values_by_code.items()
            for digits in re.findall(r"\d+", code)
            if variable.kind == "ordinal" and digits != value
        }
        self._categories_by_code = {
            normalize_code(spelling): category
            for category in variable.categories
            for spelling in (category, category.replace("_", " "))
        }
        # The mapping's codes replace the standard spellings, since M may stand for mujer.
        standard_spellings = {} if self.has_coding_rules else STANDARD_SPELLINGS.get(target, {})
        self._values_by_spelling = {
            code: value
            for code, value in standard_spellings.items()
            if variable.is_numeric or value in variable.categories
        } | {
            normalize_code(spelling): value
            for value in variable.labels | variable.spellings
            for spelling in (*variable.spellings.get(value, ()), variable.format_value(value))
        }

    @property
    def numeric_rule(self) -> int:
        """The `kernels` constant that selects which plain numbers need no further decoding."""
        needs_component = self.is_composite_cell and self.component_number != 1
        if not self.is_numeric or self.has_coding_rules or needs_component:
            return NO_NUMBER
        return ANY_INTEGER if self._is_integer else ANY_NUMBER

    def get_unit_conversion(self, unit: str | None) -> UnitConversion | None:
        """Return the conversion from `unit`, scaled by `coding.factor`; None if incompatible."""
        conversion = find_unit_conversion(unit, self.variable) if unit else UnitConversion()
        return conversion and conversion._replace(scale=conversion.scale * self.coding.factor)

    def decode_cell(self, cell: Any, number_parser: NumberParser) -> DecodedCell:
        """Decode `cell` to a category, text or, with `number_parser`, a number in source units."""
        text = format_cell(cell)
        code = normalize_code(text)
        value = self._values_by_code.get(code)
        if value is None and code in self.missing_markers:
            return DecodedCell(None)
        if self.variable.kind == "text" and not self.has_coding_rules:
            return DecodedCell(text)
        if value is None and self.has_coding_rules:
            value = self._match_coding_rules(text, code) or self.coding.otherwise
        if value is None and not self.is_override:
            value = self._values_by_spelling.get(code)
        if value is not None:
            return DecodedCell(self._convert_mapped_value(value, code))
        if self.is_override:
            return DecodedCell(None)
        if code in self._ambiguous_numbers:
            return DecodedCell(None, RejectionCause.UNREADABLE)
        if self.target == "asa" and (asa := parse_asa_class(code)):
            return DecodedCell(
                float(asa[0]), RejectionCause.ASA_EMERGENCY_SUFFIX if asa[1] else None
            )
        if self.is_numeric:
            return self._decode_number(cell, text, number_parser)
        if not self._categories_by_code:
            return DecodedCell(text if self.variable.kind == "text" else code)
        category = self._categories_by_code.get(code)
        return DecodedCell(category, None if category else RejectionCause.UNREADABLE)

    def _match_coding_rules(self, text: str, code: str) -> str | None:
        """Match a list of codes: any match sets a flag, and the first match gives a category."""
        is_flag = self.variable.kind == "flag"
        matches = []
        for element in split_code_list(text):
            if is_flag and element in self._values_by_code:
                matches.append(self._values_by_code[element])
            words = element.split() if is_flag else ()
            for value, prefixes in self.coding.prefixes.items():
                if any(matches_any_prefix(candidate, prefixes) for candidate in (element, *words)):
                    matches.append(value)
                    break
        for value, substrings in self.coding.contains.items() if not matches else ():
            if any(normalize_code(substring) in code for substring in substrings):
                return value
        return max(matches, key=float, default=None) if is_flag else next(iter(matches), None)

    def _convert_mapped_value(self, value: str, code: str) -> float | str:
        if self.is_numeric:
            return float(value)
        if self._categories_by_code or self.variable.kind == "text":
            return value
        level = normalize_code(value)
        # A model trained before the mapping recoded this level expects the source's code.
        is_recoded = level not in self._known_levels and code in self._known_levels
        return code if is_recoded else level

    def _decode_number(self, cell: Any, text: str, number_parser: NumberParser) -> DecodedCell:
        is_censored, value = False, None
        if self.component_number and (composite := _COMPOSITE_VALUE_PATTERN.fullmatch(text)):
            cell = text = composite[self.component_number] or ""
            if normalize_code(text) in self.missing_markers and (text or self.is_composite_cell):
                return DecodedCell(None)
        elif self.is_composite_cell and self.component_number != 1:
            return DecodedCell(None)  # a single number is the first component
        if isinstance(cell, int | float):
            value = float(cell) if np.isfinite(cell) else None
        elif (
            self.variable.kind != "flag"
            or (value := _BOOLEAN_LITERALS.get(normalize_code(text))) is None
        ):
            # An ordinal value written as >2 is not 2.
            if self._is_integer and _STRICT_INEQUALITY_PATTERN.match(text):
                return DecodedCell(None, RejectionCause.UNREADABLE)
            if _CENSORED_VALUE_PATTERN.search(text):
                text, is_censored = _CENSORED_VALUE_PATTERN.sub("", text), True
            value = number_parser.parse_cell(text)
            if (
                value is None
                and self.variable.unit
                and (match := _VALUE_WITH_UNIT_PATTERN.fullmatch(text))
            ):
                return self._convert_inline_unit(
                    number_parser.parse_cell(match[1]), match[2], is_censored
                )
        if value is None or (self._is_integer and not value.is_integer()):
            return DecodedCell(None, RejectionCause.UNREADABLE)
        return DecodedCell(value, None, is_censored)

    def _convert_inline_unit(
        self, value: float | None, unit: str, is_censored: bool
    ) -> DecodedCell:
        conversion = find_unit_conversion(unit, self.variable)
        if value is None or conversion is None or self.coding.factor != 1:
            return DecodedCell(None, RejectionCause.UNREADABLE)
        converted = value * conversion.scale + conversion.offset
        return DecodedCell(
            converted, RejectionCause.EXPLICIT_UNIT, is_censored, conversion.weight_power
        )


class BindingTable:
    """A table's bindings by index, with their rules as arrays for the kernels."""

    def __init__(self, bindings: Sequence[VariableBinding]) -> None:
        components_by_source: dict[str, set[int | None]] = {}
        for binding in bindings:
            components_by_source.setdefault(normalize_code(binding.source), set()).add(
                binding.component_number
            )
        for binding in bindings:
            components = components_by_source[normalize_code(binding.source)]
            binding.is_composite_cell = (
                binding.component_number is not None and len(components - {None}) > 1
            )
        self.bindings = list(bindings)
        self.targets = [binding.target for binding in bindings]
        self.sources = [binding.source for binding in bindings]
        self._unit_columns = {
            index: name
            for index, binding in enumerate(bindings)
            if (name := binding.coding.unit_column) and name != NO_COLUMN
        }
        self.numeric_rules = np.array([binding.numeric_rule for binding in bindings], np.int8)
        # Each row holds the scale, the offset and the power of the patient's weight.
        self.conversions = np.array(
            [binding.get_unit_conversion(binding.coding.unit) for binding in bindings], np.float64
        ).reshape(-1, 3)
        self.is_canonical = (self.conversions == UnitConversion()).all(axis=1).tolist()
        self.limits = np.array(
            [_get_range_limits(binding.variable) for binding in bindings], np.float64
        ).reshape(-1, 4)
        markers = [find_numeric_markers(binding.missing_markers) for binding in bindings]
        self.numeric_missing_markers = np.full(
            (len(bindings), max(map(len, markers), default=0)), np.nan
        )
        for row, numbers in zip(self.numeric_missing_markers, markers, strict=True):
            row[: len(numbers)] = numbers

    def find_unit_columns(self, source_table: SourceTable) -> dict[int, str]:
        """Return, by binding index, the name of the column of `source_table` with its units."""
        detected_columns = source_table.find_unit_columns()
        if not detected_columns:
            return self._unit_columns
        return {
            index: detected_columns[key]
            for index, binding in enumerate(self.bindings)
            if binding.is_numeric and not (binding.is_override or binding.coding.unit_column)
            if (key := normalize_header(binding.source)) in detected_columns
        } | self._unit_columns

    def __len__(self) -> int:
        return len(self.bindings)


def _get_range_limits(variable: Variable) -> tuple[float, ...]:
    """Return the plausible low and high of `variable`, then its typical low and high."""
    low = -np.inf if variable.low is None else variable.low
    high = np.inf if variable.high is None else variable.high
    if variable.kind == "flag":  # a site's own flag seldom states its range
        low, high = 0, 1
    return low, high, *(variable.typical or (low, high))


def find_numeric_markers(markers: Collection[str]) -> list[float]:
    """Return the missing-value `markers` that are numbers, as floats."""
    return [
        float(marker.replace(",", "."))
        for marker in markers
        if re.fullmatch(r"-?\d+([.,]\d+)?", marker)
    ]
