"""Site mappings: YAML files that map a hospital's tables to the canonical tables."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from periop.core.configuration import format_suggestion
from periop.core.parameters import EligibilityCriteria, SplitDesign, get_default_conf_directory
from periop.schema.column_sections import (
    ColumnOverride,
    Encoding,
    MappingSection,
    OneOrMany,
    TimeSettings,
    ValueCoding,
)
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping_files import FORMAT_VERSION, find_mapping_file, read_mapping_file
from periop.schema.omop import OmopSection, validate_omop_tables
from periop.schema.omop_defaults import complete_omop_tables
from periop.schema.outcomes import (
    POSTOPERATIVE_CREATININE,
    NamedOutcome,
    validate_outcome_names,
)
from periop.schema.sections import (
    CasesTable,
    DemonstrationSection,
    EventsTable,
    HistoryTable,
    OutcomeKind,
    OutcomeSection,
)
from periop.schema.spellings import normalize_header
from periop.schema.units import find_unit_conversion
from periop.schema.variables import AvailabilityPhase, Variable

MAX_ITEMS = 1000
DEFAULT_MAX_OPERATION_HOURS = 48
CASE_TIME_KEYS = ("start", "end", "entry", "admission", "discharge", "birth")
_RESERVED_COLUMN_NAMES = {
    *("case_index", "site", "case_id", "patient_id", "outcome", "exclusion"),
    *("operation_date", "assigned_split", POSTOPERATIVE_CREATININE),
}


class SiteMapping(MappingSection):
    """A validated site mapping. docs/site-mapping.md describes every key."""

    format_version: int = FORMAT_VERSION
    name: str  # the file stem, set by `load_mapping`
    title: str
    credit: str = ""
    case_noun: Literal["operation", "stay", "admission", "procedure", "case"] = "operation"
    folder: str
    other_folders: OneOrMany[str] = ()  # patterns tried when `folder` is absent
    format: Literal["tables", "meds", "omop"] = "tables"
    omop: OmopSection | None = None
    encoding: Encoding = "utf-8"
    missing: OneOrMany[str] = ()
    # By recognized unit, its spellings in the source.
    unit_spellings: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    time: TimeSettings = TimeSettings()
    step_minutes: Annotated[float, Field(ge=1)] = 5
    max_operation_hours: Annotated[float, Field(gt=0, le=336)] = DEFAULT_MAX_OPERATION_HOURS
    variables: dict[str, Variable] = Field(default_factory=dict)
    cases: CasesTable
    events: dict[str, EventsTable] = Field(default_factory=dict)
    history: dict[str, HistoryTable] = Field(default_factory=dict)
    outcome: OutcomeSection = OutcomeSection()
    outcomes: dict[str, NamedOutcome] = Field(default_factory=dict)
    default_outcome: str | None = None  # one of `available_outcomes`
    eligibility: EligibilityCriteria = EligibilityCriteria()
    design: SplitDesign | None = None
    subgroups: OneOrMany[str] = ()
    overlaps: OneOrMany[str] = ()
    notes: OneOrMany[str] = ()
    acknowledge: OneOrMany[str] = ()
    demonstration: DemonstrationSection | None = None

    @cached_property
    def dictionary(self) -> dict[str, Variable]:
        """The built-in variables by name, extended and overridden by the site's `variables`."""
        return load_dictionary() | self.variables

    @property
    def long_tables(self) -> dict[str, EventsTable | HistoryTable]:
        """The events tables and the history tables, by name."""
        return {**self.events, **self.history}

    @property
    def available_outcomes(self) -> list[str]:
        """The names that `cohort.outcome` accepts for this site."""
        return [*self.mortality_kinds, *self.outcomes]

    @property
    def site_outcome(self) -> str:
        """The name in `default_outcome`, or else that of `outcome` or the first of `outcomes`."""
        if self.default_outcome is not None:
            return self.default_outcome
        if self.outcomes and not self.outcome.column_names:
            return next(iter(self.outcomes))
        return self.outcome.kind

    @property
    def mortality_kinds(self) -> list[OutcomeKind]:
        """The definitions of death that can be computed from the columns of `outcome`."""
        outcome, cases = self.outcome, self.cases
        has_death_time = outcome.death_time or (outcome.died_in_hospital and cases.discharge)
        is_calendar = self.time.unit == "calendar"
        availability: dict[OutcomeKind, Any] = {
            "in_hospital": outcome.died_in_hospital or (outcome.death_time and cases.discharge),
            "30_day": outcome.died_in_30_days
            or (has_death_time and (cases.end or cases.start or (is_calendar and cases.date))),
        }
        return [kind for kind, is_available in availability.items() if is_available]

    def get_item_variable(self, name: str) -> Variable:
        """Return the definition of `name`, a variable or an item that only labelling reads."""
        return self.dictionary["preop_creatinine" if name == POSTOPERATIVE_CREATININE else name]

    def is_death_outcome(self, name: str) -> bool:
        """Return whether `name`, one of `available_outcomes`, is a definition of death."""
        return name not in self.outcomes or self.outcomes[name].denotes_death(name)

    def find_outcome_variables(self) -> dict[str, str]:
        """Return, by variable, the column that both supplies it and defines any outcome."""
        headers = [name for outcome in self.outcomes.values() for name in outcome.column_names]
        headers += self.outcome.column_names
        if self.cases.discharge and any(
            outcome.kind == "length_of_stay" for outcome in self.outcomes.values()
        ):
            headers += self.cases.discharge.column_names
        # A date column may be shared with the start of surgery.
        shared_times = (self.cases.start, self.cases.end, self.cases.date)
        shared_headers = {name for time in shared_times if time for name in time.column_names}
        outcome_headers = set(map(normalize_header, {*headers} - shared_headers))
        return {
            name: source.column
            for name, column in self.cases.columns.items()
            for source in (column, *column.overrides)
            if normalize_header(source.column) in outcome_headers
        }

    def list_flag_variables(self, table: HistoryTable) -> list[str]:
        """Return the names of the variables that the diagnosis codes in `table` set."""
        return list(table.flags) or [
            name for name, variable in self.dictionary.items() if variable.icd10 or variable.icd9
        ]

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, values: Any) -> Any:
        """Default `title` and `folder` to the name, and complete overridden built-in variables."""
        if not isinstance(values, dict) or not isinstance(values.get("variables", {}), dict):
            return values
        builtin_variables = load_dictionary()
        variables = {
            name: builtin_variables[name].model_dump() | fields
            if name in builtin_variables and isinstance(fields, dict)
            else fields
            for name, fields in values.get("variables", {}).items()
        }
        defaults = dict.fromkeys(("title", "folder"), values.get("name"))
        return defaults | values | {"variables": variables}

    @model_validator(mode="after")
    def _validate_mapping(self) -> Self:
        if self.omop:
            if self.format != "omop":
                raise ValueError("the section omop needs format: omop")
            validate_omop_tables(self.cases, self.long_tables)
        for name, variable in self.variables.items():
            if (
                name in _RESERVED_COLUMN_NAMES
                or name.startswith("comparator_")
                or not name.isidentifier()
            ):
                raise ValueError(f"variables.{name}: choose another name, of letters and _")
            if variable.series and variable.known == "before":
                raise ValueError(f"variables.{name}: a series is known during surgery")
            self._validate_labels(name, variable)
            self._validate_derivation(name, variable)
        for name, column in self.cases.columns.items():
            for override in column.overrides:
                self._validate_coded_values(f"cases.columns.{name}.overrides", name, override)
            if self._resolve_variable(name, "cases.columns", column).series:
                raise ValueError(
                    f"cases.columns.{name}: this is a series, so it belongs under events. "
                    "A single value has a name that begins with preop_, ward_ or total_"
                )
        if (default := self.default_outcome) not in (None, *self.available_outcomes):
            hint = format_suggestion(str(default), self.available_outcomes)
            raise ValueError(f"default_outcome: the site has no outcome '{default}'. {hint}")
        for name in self.subgroups:
            self._resolve_variable(name, "subgroups")
        for name, events in self.events.items():
            self._validate_events_table(f"events.{name}", events)
        for name, history in self.history.items():
            self._validate_history_table(f"history.{name}", history)
        self._validate_join_keys_and_times()
        validate_outcome_names(self.outcomes)
        for name, outcome in self.outcomes.items():
            if outcome.denotes_death(name) and (outcome.early_death or outcome.early_death_days):
                raise ValueError(f"outcomes.{name}: early_death does not apply to death itself")
        return self

    def _resolve_variable(
        self, name: str, key_path: str, coding: ValueCoding | None = None
    ) -> Variable:
        """Return the variable `name` after validating any `coding`. Errors cite `key_path`."""
        if name not in self.dictionary:
            hint = format_suggestion(name, self.dictionary)
            hint = hint + " Otherwise, define" if hint.startswith("Did") else "Define"
            raise ValueError(f"{key_path}: unknown variable '{name}'. {hint} it under variables")
        variable = self.dictionary[name]
        if coding is None:
            return variable
        if coding.unit is not None and find_unit_conversion(coding.unit, variable) is None:
            raise ValueError(
                f"{key_path}.{name}: cannot convert '{coding.unit}' to '{variable.unit}'. "
                "Correct the unit, or give a factor instead"
            )
        if (coding.unit_column or coding.part) and not variable.is_numeric:
            raise ValueError(f"{key_path}.{name}: unit_column and part apply only to numbers")
        self._validate_coded_values(f"{key_path}.{name}", name, coding)
        return variable

    def _validate_labels(self, name: str, variable: Variable) -> None:
        for key in ("labels", "spellings"):
            if getattr(variable, key) and variable.kind not in ("ordinal", "flag", "category"):
                raise ValueError(f"variables.{name}.{key}: these need an ordinal, flag or category")
            codes = dict.fromkeys(getattr(variable, key), ())
            self._validate_coded_values(f"variables.{name}.{key}", name, ValueCoding(codes=codes))

    def _validate_derivation(self, name: str, variable: Variable) -> None:
        if (rule := variable.derived) is None:
            return
        key_path, phases = f"variables.{name}.derived", get_args(AvailabilityPhase)
        for source_name in (name, *rule.source_variables):
            source = self._resolve_variable(source_name, key_path)
            is_number = source.is_numeric or (rule.formula and source_name == "sex")
            if source.series or not is_number or (source.derived and source_name != name):
                raise ValueError(f"{key_path}: '{source_name}' must be a recorded number of a case")
            if phases.index(source.known) > phases.index(variable.known):
                raise ValueError(f"{key_path}: '{source_name}' is known later, so correct `known`")
        if name in rule.source_variables:
            raise ValueError(f"{key_path}: a variable cannot be derived from itself")
        grade_count = 2 if variable.kind == "flag" else len(variable.grades)
        if rule.grade_of and grade_count != rule.cutoff_count + 1:
            raise ValueError(
                f"{key_path}: {rule.cutoff_count} cutoff(s) give {rule.cutoff_count + 1} grades. "
                "Make it a flag, or an ordinal whose low and high span as many"
            )

    def _validate_coded_values(
        self, key_path: str, name: str, coding: ValueCoding | ColumnOverride
    ) -> None:
        """Check that each value that `coding` assigns is valid for the variable `name`."""
        variable = self.dictionary.get(name) or self._resolve_variable(name, "cases.columns")
        otherwise = coding.otherwise if isinstance(coding, ValueCoding) else None
        for value in filter(None, [*coding.codes, *coding.prefixes, *coding.contains, otherwise]):
            if variable.is_numeric and not re.fullmatch(r"-?\d+(\.\d+)?", value):
                raise ValueError(f"{key_path}: '{value}' must be a number, as in 1: [Yes]")
            if variable.categories and value not in variable.categories:
                hint = format_suggestion(value, variable.categories)
                raise ValueError(f"{key_path}: no category '{value}'. {hint}")

    def _validate_events_table(self, key_path: str, table: EventsTable) -> None:
        if len(table.variable_item_pairs) > MAX_ITEMS:
            raise ValueError(f"{key_path}: at most {MAX_ITEMS} items can be mapped")
        if self.cases.start is None:
            raise ValueError(f"{key_path}: events need cases.start, the time that surgery began")
        for name, item in table.variable_item_pairs:
            variable_name = "preop_creatinine" if name == POSTOPERATIVE_CREATININE else name
            variable = self._resolve_variable(variable_name, key_path, item)
            if variable.series and self.cases.end is None:
                raise ValueError(f"{key_path}.{name}: a series needs cases.end")
            if not variable.series and variable.known != "before":
                raise ValueError(
                    f"{key_path}.{name}: events give only series and preoperative values"
                )
            if item.unit_column and table.item:
                raise ValueError(f"{key_path}.{name}: a long table gives unit_column beside value")
            if not (variable.is_numeric or variable.categories):
                raise ValueError(f"{key_path}.{name}: list its categories under variables")

    def _validate_history_table(self, key_path: str, table: HistoryTable) -> None:
        for name in table.flags:
            variable = self._resolve_variable(name, key_path)
            if variable.kind != "flag" or variable.series:
                raise ValueError(f"{key_path}.flags.{name}: this variable is not a flag of a case")
        if not (table.all_before_surgery or (table.time and self.cases.admission)):
            raise ValueError(
                f"{key_path}: diagnoses count only from before the admission, so give time here "
                "and cases.admission; or, if it is true of every row, all_before_surgery: true"
            )

    def _validate_join_keys_and_times(self) -> None:
        is_calendar = self.time.unit == "calendar"
        if (
            duplicate_names := self.events.keys() & self.history.keys()
            or {"cases"} & self.long_tables.keys()
        ):
            raise ValueError(f"two tables are named '{duplicate_names.pop()}'. Rename one")
        for name, table in self.long_tables.items():
            key = "case_id" if table.case_id else "patient_id"
            if getattr(self.cases, key) is None:
                raise ValueError(f"the table '{name}' is linked by {key}, so give cases.{key}")
            is_relative = isinstance(table, EventsTable) and table.from_start
            is_table_calendar = (table.time_unit or self.time.unit) == "calendar"
            if is_table_calendar != (is_calendar and not is_relative):
                raise ValueError(
                    f"the table '{name}' has a different time base from cases. Times relative to "
                    "the start of surgery need from_start: true and a time_unit such as minutes"
                )
        if self.time.format and not (is_calendar or self.cases.date):
            raise ValueError("time.format needs calendar times or cases.date")
        if not is_calendar:
            times = [getattr(self.cases, role) for role in CASE_TIME_KEYS]
            times += self.outcome.time_columns.values()
            times += [outcome.time_column for outcome in self.outcomes.values()]
            times += [table.time for table in self.long_tables.values()]
            times += [table.end for table in self.events.values()]
            if any(time and (time.date or time.format) for time in times):
                raise ValueError("a time with date or format needs time: {unit: calendar}")
        if self.outcome.extracted_on and not (is_calendar or self.cases.date):
            raise ValueError("outcome.extracted_on needs calendar times or cases.date")


def load_mapping(name: str, conf_directory: Path | None = None) -> SiteMapping:
    """Load and validate a site mapping.

    Args:
        name: The path of a YAML file, or a site name. A name is looked up in
            `conf_directory`/sites and then among the built-in mappings.
        conf_directory: The project's configuration directory; ./conf by default.

    Raises:
        PeriopError: If the mapping is not found or is invalid.
    """
    search_directories = [
        (conf_directory or Path("conf")) / "sites",
        get_default_conf_directory() / "sites",
    ]
    path = find_mapping_file(name, search_directories)
    values = read_mapping_file(path, search_directories, ())
    if values.get("format") == "omop":
        values = complete_omop_tables(values)
    return SiteMapping.parse_config(values | {"name": path.stem}, str(path))
