"""The compiled form of a site mapping: the columns, bindings and time windows of each table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from periop.harmonization.bindings import BindingTable, VariableBinding, find_numeric_markers
from periop.harmonization.diagnoses import DiagnosisMatcher
from periop.schema.codes import normalize_code
from periop.schema.column_sections import TimeColumn, TimeSettings, TimeUnit, ValueCoding
from periop.schema.outcomes import POSTOPERATIVE_CREATININE
from periop.schema.sections import CasesTable, EventsTable, HistoryTable, UnitListTable
from periop.schema.spellings import normalize_variable_name
from periop.schema.variables import Variable
from periop.sources.base import SourceTable
from periop.sources.parsing.calendar import build_zone_table

DURATION_COLUMN = "duration_minutes"
# Variables that are derived from times and other variables if no column supplies them.
BUILTIN_DERIVATION_INPUTS = {
    "age": {"birth", "start"},
    "bmi": {"weight", "height"},
    "days_in_hospital": {"admission", "start"},
    DURATION_COLUMN: {"start", "end"},
}
# The time windows that select a table's rows. `time_windows.py` computes their bounds.
(
    PREOPERATIVE_WINDOW,
    CASE_ATTRIBUTE_WINDOW,
    HISTORY_WINDOW,
    LAB_WINDOW,
    CHART_WINDOW,
    FORWARD_FILL_WINDOW,
) = range(6)


@dataclass(frozen=True)
class ParsingOptions:
    """A site's options for parsing times, numbers, ids and units."""

    time: TimeSettings = field(default_factory=TimeSettings)
    decimal: str | None = None
    missing_markers: frozenset[str] = frozenset()  # normalized
    placeholder_ids: frozenset[str] = frozenset()  # lowercase
    unit_spellings: Mapping[str, str] = field(default_factory=dict)  # normalized spelling: unit
    has_shifted_ages: bool = False  # whether an age of about 300 stands for one over 89
    # For scoring: retain every case row, and reject an invalid one where a study would raise.
    rejects_invalid_rows: bool = False
    rejects_unknown_items: bool = False  # where no mapping selects among the items

    @cached_property
    def numeric_missing_markers(self) -> list[float]:
        """The `missing_markers` that are numbers, as floats."""
        return find_numeric_markers(self.missing_markers)

    @property
    def zone_table(self) -> np.ndarray:
        """The UTC offset table of the site's time zone, for `localize_times`."""
        return build_zone_table(self.time.zone or "UTC")


class CaseTablePlan:
    """The columns and bindings to read from the case table.

    Args:
        table: Its file, keys and `where`.
        time_columns: Its time columns by role.
        bindings: Its value columns. An override follows the binding that it overrides.
        optional_columns: The columns that a file may lack.
        has_relative_times: Whether times are relative to each start of surgery, which then has
            no column.
        outcome_columns: By the name of each entry of `outcomes`, the columns that it needs.
    """

    def __init__(
        self,
        table: CasesTable,
        time_columns: dict[str, TimeColumn],
        bindings: list[VariableBinding],
        optional_columns: Collection[str] = (),
        has_relative_times: bool = False,
        outcome_columns: Mapping[str, list[str]] | None = None,
    ) -> None:
        self.table = table
        self.time_columns = time_columns
        self.has_relative_times = has_relative_times
        self.binding_table, self._optional_columns = BindingTable(bindings), set(optional_columns)
        self.columns = _deduplicate_names(
            *(table.case_id, table.patient_id, *table.where),
            *(name for time in time_columns.values() for name in time.column_names),
            *self.binding_table.sources,
        )
        self.numeric_indices = {
            binding.target: index
            for index, binding in enumerate(bindings)
            if binding.is_numeric and not binding.is_override
        }
        # In each pair, the first column gives a wrong value if it is read without the second.
        self._dependent_column_pairs = [
            [column.time, column.date]
            for column in time_columns.values()
            if column.date and column.time
        ]
        self.outcome_columns = outcome_columns or {}
        sources = {
            binding.target: binding.source for binding in bindings if not binding.is_override
        }
        self._dependent_column_pairs += [
            [sources[binding.target], binding.source] for binding in bindings if binding.is_override
        ]

    @property
    def unit_columns(self) -> list[str]:
        """The columns that the mapping names as the units of value columns."""
        bindings = self.binding_table.bindings
        return _deduplicate_names(*(getattr(item.coding, "unit_column", None) for item in bindings))

    @property
    def label_columns(self) -> list[str]:
        """The columns that define death or another outcome."""
        death_times = [self.time_columns["death"]] if "death" in self.time_columns else []
        bindings = self.binding_table.bindings
        return [
            *(name for time in death_times for name in time.column_names),
            *(binding.source for binding in bindings if binding.target.startswith("@died")),
            *(name for names in self.outcome_columns.values() for name in names),
        ]

    def copy_with_optional_id(self, column_name: str) -> "CaseTablePlan":
        """Return a copy that reads the case id from `column_name`, if a file has that column."""
        table = self.table.model_copy(update={"case_id": column_name})
        optional_columns = [*self._optional_columns, column_name]
        return CaseTablePlan(
            table, self.time_columns, self.binding_table.bindings, optional_columns
        )

    def select_columns(self, source_table: SourceTable) -> list[str]:
        """Return the required columns, and the optional ones that `source_table` has."""
        names = source_table.select_columns(self.columns, self._optional_columns)
        for column_name, dependency in self._dependent_column_pairs:
            if column_name in names and dependency not in names:
                names.append(dependency)
        return names


class LongTablePlan:
    """The columns, bindings and time windows of a table of events or diagnoses.

    Args:
        table: Its file, key, columns and `where`.
        time_unit: The unit of its times.
        bindings: Its items, or the flags that its diagnoses set.
        diagnosis_matcher: Given only for a table of diagnoses.
        optional_columns: The columns that a file may lack.
        aliases: Item names by `normalize_variable_name` of an alias. An item need not be bound.
    """

    def __init__(
        self,
        table: EventsTable | HistoryTable,
        time_unit: TimeUnit,
        bindings: list[VariableBinding],
        diagnosis_matcher: DiagnosisMatcher | None = None,
        optional_columns: Collection[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.aliases = aliases or {}
        self.table, self.time_unit, self.diagnosis_matcher = table, time_unit, diagnosis_matcher
        self.binding_table = BindingTable(bindings)
        windows = [
            HISTORY_WINDOW if diagnosis_matcher else _select_time_window(binding)
            for binding in bindings
        ]
        self.static_windows = np.array(
            [window if window < LAB_WINDOW else -1 for window in windows], np.int64
        )
        self.series_windows = np.array(
            [window if window >= LAB_WINDOW else -1 for window in windows], np.int64
        )
        self.has_static = bool((self.static_windows >= 0).any())
        self.has_series = bool((self.series_windows >= 0).any())
        self.is_forward_filled = self.series_windows == FORWARD_FILL_WINDOW
        self.is_amount = np.array([binding.variable.kind == "amount" for binding in bindings], bool)
        self.unit_list: UnitListTable | None = None
        self.binding_indices_by_item: dict[str, list[int]] = {}  # of a long table
        self.item_column = table.item if isinstance(table, EventsTable) else None
        self.item_columns: list[str] = []  # of a wide table
        time_columns: list[TimeColumn | None] = [table.time]
        if isinstance(table, HistoryTable):
            value_columns, self.qualifier_column = [table.code], table.code_system_column
        else:
            time_columns.append(table.end)
            value_columns = _deduplicate_names(table.item, table.value, table.text_value)
            unit_list = table.unit_list
            has_inline_units = (
                unit_list and table.item and unit_list.source_name == table.source_name
            )
            self.unit_list = None if has_inline_units else unit_list
            self.qualifier_column = table.unit_column or (
                unit_list.unit if unit_list and has_inline_units else None
            )
            self.binding_indices_by_item = {
                normalize_code(item.name): [] for _, item in table.variable_item_pairs
            }
            for index, binding in enumerate(bindings):
                self.binding_indices_by_item[normalize_code(binding.source)].append(index)
            self.item_columns = (
                [] if table.item else _deduplicate_names(*(binding.source for binding in bindings))
            )
        names = [
            *table.where,
            *(name for time in time_columns if time for name in time.column_names),
            *value_columns,
        ]
        self._optional_columns = set(optional_columns) - set(names)
        self.columns = _deduplicate_names(table.key_column, *names, *self.item_columns)

    def match_item(self, item_name: str) -> list[int] | None:
        """Return the indices of the bindings that read `item_name`; None if it is not mapped."""
        binding_indices = self.binding_indices_by_item.get(normalize_code(item_name))
        if (
            binding_indices is None
            and self.aliases
            and (item := self.aliases.get(normalize_variable_name(item_name)))
        ):
            return self.binding_indices_by_item.get(normalize_code(item))
        return binding_indices

    def select_columns(self, source_table: SourceTable) -> list[str]:
        """Return the required columns, and the optional ones that `source_table` has."""
        return source_table.select_columns(self.columns, self._optional_columns)


class HarmonizationPlan:
    """The table plans and variables that convert a site's records to canonical cases and events.

    Args:
        dictionary: The definition of every variable that a binding may target.
        conventions: The site's parsing options.
        cases: The plan for the case table.
        tables: The plan for each long table, by name.
        max_operation_hours: The longest plausible operation.
    """

    def __init__(
        self,
        dictionary: Mapping[str, Variable],
        conventions: ParsingOptions,
        cases: CaseTablePlan,
        tables: dict[str, LongTablePlan],
        max_operation_hours: float,
    ) -> None:
        self.conventions, self.cases, self.tables = conventions, cases, tables
        self.max_duration_minutes = 60 * max_operation_hours
        bound_names = {
            *cases.binding_table.targets,
            *(target for table in tables.values() for target in table.binding_table.targets),
        } - {POSTOPERATIVE_CREATININE}
        available = bound_names | set(cases.time_columns)
        available |= {"start"} if cases.has_relative_times else set()
        is_dated = "date" in cases.time_columns and conventions.time.unit == "calendar"
        self.derivation_inputs = BUILTIN_DERIVATION_INPUTS | {
            name: set(variable.derived.source_variables)
            for name, variable in dictionary.items()
            if variable.derived
        }
        derived_names: list[str] = []
        for name, input_names in self.derivation_inputs.items():
            rule = dictionary[name].derived
            # The date of surgery substitutes for its start, except in a duration.
            substitutes = {"start"} if is_dated and name != DURATION_COLUMN else set()
            has_inputs = input_names <= available | {*derived_names} | substitutes
            # A recorded value is checked against whichever of its inputs are available.
            if (rule and name in bound_names) or (has_inputs and not (rule and rule.other_points)):
                derived_names.append(name)
        self.derived_bindings = BindingTable(
            [VariableBinding(name, dictionary[name], name, ValueCoding()) for name in derived_names]
        )
        self.variables = {
            name: variable
            for name, variable in dictionary.items()
            if name in bound_names or name in derived_names
        }
        self.static_variables = {
            name: variable for name, variable in self.variables.items() if not variable.series
        }
        self.series = [name for name, variable in self.variables.items() if variable.series]
        # The static variables that event tables supply. `target_indices` maps bindings to them.
        self.timestamped_targets = _deduplicate_names(
            *(
                target
                for table in tables.values()
                if not table.diagnosis_matcher
                for target in table.binding_table.targets
                if target in self.static_variables
            )
        )
        self.timestamped_categorical_targets = [
            name for name in self.timestamped_targets if not dictionary[name].is_numeric
        ]
        self.diagnosis_targets = {
            target
            for table in tables.values()
            if table.diagnosis_matcher
            for target in table.binding_table.targets
        }
        self.static_targets_by_table = {
            name: set()
            if plan.diagnosis_matcher
            else self.static_variables.keys() & plan.binding_table.targets
            for name, plan in tables.items()
        }
        self.target_indices = {
            name: _index_targets(plan.binding_table.targets, self.timestamped_targets)
            for name, plan in tables.items()
        }
        self.series_indices = {
            name: _index_targets(plan.binding_table.targets, self.series)
            for name, plan in tables.items()
        }
        self.requires_unique_value = np.array(
            [is_case_attribute(name, dictionary[name]) for name in self.timestamped_targets], bool
        )


def is_case_attribute(name: str, variable: Variable) -> bool:
    """Return whether `variable`, called `name`, is specific to one operation of a patient."""
    return not variable.series and (variable.group == "surgery" or name == "asa")


def _select_time_window(binding: VariableBinding) -> int:
    variable = binding.variable
    if binding.target == POSTOPERATIVE_CREATININE:
        return -1  # no window selects it for features
    if not variable.series:
        return (
            CASE_ATTRIBUTE_WINDOW
            if is_case_attribute(binding.target, variable)
            else PREOPERATIVE_WINDOW
        )
    if variable.kind in ("rate", "setting"):
        return FORWARD_FILL_WINDOW
    return LAB_WINDOW if variable.group == "lab" else CHART_WINDOW


def _index_targets(targets: list[str], names: list[str]) -> np.ndarray:
    positions = {name: index for index, name in enumerate(names)}
    return np.array([positions.get(target, -1) for target in targets], np.int64)


def _deduplicate_names(*names: str | None) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]
