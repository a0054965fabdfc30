"""Compilation of a site mapping into a `HarmonizationPlan`."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from periop.harmonization.bindings import VariableBinding
from periop.harmonization.diagnoses import DiagnosisMatcher
from periop.harmonization.outcome_columns import OUTCOME_ROLE_PREFIX, list_outcome_columns
from periop.harmonization.plan import (
    CaseTablePlan,
    HarmonizationPlan,
    LongTablePlan,
    ParsingOptions,
)
from periop.schema.codes import normalize_code
from periop.schema.column_sections import ColumnMapping, ValueCoding
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import CASE_TIME_KEYS, SiteMapping
from periop.schema.outcomes import CREATININE_ITEMS, POSTOPERATIVE_CREATININE
from periop.schema.sections import HistoryTable, OutcomeSection, VitalStatusColumn
from periop.schema.variables import Variable

_NUMERIC_VARIABLE_TEMPLATE = Variable(label="", kind="measurement", known="after")
_CATEGORICAL_VARIABLE_TEMPLATE = Variable(label="", kind="category", known="after")
_MEDS_DISCHARGE_CODES = ColumnMapping(
    column="discharge_code",
    contains={"died": ("died", "dead", "death", "deceased", "expired"), "survived": ("home",)},
    otherwise="unknown",
    optional=True,
)


class TrainedInputs(NamedTuple):
    """The variable definitions and category levels that a model was trained with."""

    variables: Mapping[str, Variable]  # diagnoses set flags by the code lists in these
    levels: Mapping[str, Collection[str]]  # of each category


def inherit_derivation_rules(mapping: SiteMapping, trained_inputs: TrainedInputs) -> SiteMapping:
    """Return `mapping` with the derivation rules of `trained_inputs` that it does not define.

    A rule is inherited only if all of its source variables are in the mapping's dictionary.
    """
    dictionary = mapping.dictionary
    inherited = {
        name: dictionary.get(name, variable).model_dump() | {"derived": rule.model_dump()}
        for name, variable in trained_inputs.variables.items()
        if (rule := variable.derived)
        and not dictionary.get(name, _NUMERIC_VARIABLE_TEMPLATE).derived
        and set(rule.source_variables) <= dictionary.keys()
    }
    if not inherited:
        return mapping
    config = mapping.model_dump()
    config["variables"] |= inherited
    return SiteMapping.parse_config(config, f"the mapping of {mapping.name}")


def compile_plan(
    mapping: SiteMapping,
    absent_tables: Collection[str] = (),
    trained_inputs: TrainedInputs | None = None,
    selected_variables: Collection[str] | None = None,
    reads_outcome: bool = True,
) -> HarmonizationPlan:
    """Compile a site mapping into a plan for reading its tables.

    Args:
        mapping: The validated site mapping.
        absent_tables: The names of long tables to omit.
        trained_inputs: The inputs of the model that the records are for, if it is already trained.
        selected_variables: The only variables to read. A record may then lack their columns.
        reads_outcome: Whether to read the columns that only labelling needs. If False, an
            invalid row is rejected instead of raising an error.
    """
    missing_markers = frozenset(map(normalize_code, mapping.missing))
    text_markers = {marker for marker in missing_markers if any(map(str.isalpha, marker))}
    unit_spellings = {
        normalize_code(spelling): unit
        for unit, spellings in mapping.unit_spellings.items()
        for spelling in spellings
    }
    conventions = ParsingOptions(
        mapping.time,
        mapping.decimal,
        missing_markers,
        frozenset(text_markers | set(map(str.lower, mapping.cases.placeholder_ids))),
        unit_spellings,
        has_shifted_ages=True,
        rejects_invalid_rows=not reads_outcome,
    )

    model_inputs = trained_inputs or TrainedInputs({}, {})
    rules = [variable.derived for variable in mapping.variables.values() if variable.derived]
    derivation_inputs = {input_name for rule in rules for input_name in rule.source_variables}

    named_outcomes = mapping.outcomes if reads_outcome else {}
    reads_creatinine = any(outcome.kind == "kdigo" for outcome in named_outcomes.values())

    def is_needed(name: str) -> bool:
        if name == POSTOPERATIVE_CREATININE or (name == "preop_creatinine" and reads_creatinine):
            return reads_creatinine
        return selected_variables is None or name in selected_variables or name in derivation_inputs

    def make_binding(target: str, variable: Variable, source: str, coding: Any) -> VariableBinding:
        return VariableBinding(
            target, variable, source, coding, missing_markers, model_inputs.levels.get(target, ())
        )

    table, outcome = mapping.cases, mapping.outcome if reads_outcome else OutcomeSection()
    columns = {
        name: (column, mapping.dictionary[name])
        for name, column in table.columns.items()
        if is_needed(name)
    }
    columns |= _list_status_columns(outcome, mapping.format == "meds")
    for name, named_outcome in named_outcomes.items():
        columns |= list_outcome_columns(name, named_outcome)
    if selected_variables is None:
        columns |= {
            f"comparator_{name}": (column, _NUMERIC_VARIABLE_TEMPLATE)
            for name, column in table.comparators.items()
        }
        if split := table.split:
            codes = {"train": split.train, "test": split.test}
            columns["assigned_split"] = _pair_with_categorical_variable(
                ColumnMapping(column=split.column, codes=codes)
            )
    bindings = [
        make_binding(target, variable, coding.column, coding)
        for target, (column, variable) in columns.items()
        for coding in (column, *reversed(column.overrides))
    ]
    time_columns = {role: getattr(table, role) for role in (*CASE_TIME_KEYS, "date")}
    time_columns |= outcome.time_columns
    time_columns = {
        role: time
        for role, time in time_columns.items()
        if time and (reads_outcome or role != "discharge")
    }
    optional_columns = {column.column for column, _ in columns.values() if column.optional}
    optional_columns -= {column.column for column, _ in columns.values() if not column.optional}
    optional_columns |= set(
        time_columns["check_death"].column_names if "check_death" in time_columns else ()
    )

    # An outcome's columns are required only when it is labelled.
    required_columns = {table.case_id, table.patient_id, *table.where}
    required_columns |= {name for time in time_columns.values() for name in time.column_names}
    required_columns |= {column.column for column, _ in columns.values() if not column.optional}
    outcome_columns = {name: entry.column_names for name, entry in named_outcomes.items()}
    for name, named_outcome in named_outcomes.items():
        optional_columns -= required_columns.intersection(outcome_columns[name])
        optional_columns |= {*outcome_columns[name]} - required_columns
        if named_outcome.time_column:
            time_columns[OUTCOME_ROLE_PREFIX + name] = named_outcome.time_column

    if selected_variables is not None:
        optional_columns |= {binding.source for binding in bindings}
        optional_columns |= {name for time in time_columns.values() for name in time.column_names}
        optional_columns -= {table.case_id, table.patient_id, *table.where}
        optional_columns -= set(table.start.column_names if table.start and mapping.events else ())

    tables = {}
    for name, long_table in mapping.long_tables.items():
        matcher = None
        if isinstance(long_table, HistoryTable):
            flags = [flag for flag in mapping.list_flag_variables(long_table) if is_needed(flag)]
            items = [(flag, flag, flag, ValueCoding()) for flag in flags]
            definitions = [
                _get_flag_definition(mapping, flag, model_inputs.variables) for flag in flags
            ]
            matcher = DiagnosisMatcher(long_table, dict(zip(flags, definitions, strict=True)))
        else:
            items = [
                (target if is_needed(target) else POSTOPERATIVE_CREATININE, target, item.name, item)
                for target, item in long_table.variable_item_pairs
                if is_needed(target) or (reads_creatinine and target in CREATININE_ITEMS)
            ]
        if items and name not in absent_tables:
            table_bindings = [
                make_binding(target, mapping.get_item_variable(item_name), source, coding)
                for target, item_name, source, coding in items
            ]
            time_unit = long_table.time_unit or mapping.time.unit
            optional_sources = [
                binding.source for binding in table_bindings if selected_variables is not None
            ]
            tables[name] = LongTablePlan(
                long_table, time_unit, table_bindings, matcher, optional_sources
            )
    cases = CaseTablePlan(
        table, time_columns, bindings, optional_columns, outcome_columns=outcome_columns
    )
    return HarmonizationPlan(
        mapping.dictionary, conventions, cases, tables, mapping.max_operation_hours
    )


def _list_status_columns(
    outcome: OutcomeSection, is_meds: bool
) -> dict[str, tuple[ColumnMapping, Variable]]:
    statuses: dict[str, VitalStatusColumn | None] = {
        "@died_in_hospital": outcome.died_in_hospital,
        "@died_in_30_days": outcome.died_in_30_days,
    }
    columns = {
        name: _pair_with_categorical_variable(
            ColumnMapping(column=status.column, codes=status.codes)
        )
        for name, status in statuses.items()
        if status
    }
    if is_meds and outcome.death_time and not outcome.died_in_hospital:
        columns["@died_in_hospital"] = _MEDS_DISCHARGE_CODES, _CATEGORICAL_VARIABLE_TEMPLATE
    return columns


def _pair_with_categorical_variable(column: ColumnMapping) -> tuple[ColumnMapping, Variable]:
    """Return `column` and a variable whose categories are the keys of `column.codes`."""
    return column, _CATEGORICAL_VARIABLE_TEMPLATE.model_copy(
        update={"categories": tuple(column.codes)}
    )


def _get_flag_definition(
    mapping: SiteMapping, name: str, model_variables: Mapping[str, Variable]
) -> Variable:
    """Return the flag with the mapping's code lists, or else the model's, or else the defaults."""
    site_variable, builtin_variable = mapping.dictionary[name], load_dictionary().get(name)
    trained_variable = model_variables.get(name, site_variable)
    if builtin_variable is None or (site_variable.icd10, site_variable.icd9) != (
        builtin_variable.icd10,
        builtin_variable.icd9,
    ):
        return site_variable
    code_lists = {
        "icd10": trained_variable.icd10 or site_variable.icd10,
        "icd9": trained_variable.icd9 or site_variable.icd9,
    }
    return site_variable.model_copy(update=code_lists)
