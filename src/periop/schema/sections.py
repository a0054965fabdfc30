"""The tables and other sections of a site mapping. docs/site-mapping.md describes every key."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    field_validator,
    model_validator,
)

from periop.schema.codes import normalize_code
from periop.schema.column_sections import (
    ColumnMapping,
    ColumnSection,
    ComparatorColumn,
    Encoding,
    ItemMapping,
    MappingSection,
    OneOrMany,
    TimeColumn,
    TimeUnit,
    drop_unset_names,
)

OutcomeKind = Literal["in_hospital", "30_day"]
# The spellings of yes, of no and of unknown.
_DEFAULT_STATUS_CODES = (("1", "yes", "y", "true", "t"), ("0", "no", "n", "false", "f"), ())


class TableSection(MappingSection):
    """The file or the catalog dataset of a table, its read options and its row filter."""

    file: str | None = None  # the extension is optional, and * matches several files
    dataset: str | None = None  # an entry of the Kedro catalog
    sheet: str | None = None
    encoding: Encoding | None = None  # overrides the site's setting
    quoted: bool | None = None  # whether " encloses cells; None rejects an ambiguous file
    where: dict[str, OneOrMany[str]] = Field(default_factory=dict)  # by column, values to keep

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.file and self.dataset:
            raise ValueError("give either file or dataset, not both")
        if not (self.file or self.dataset):
            raise ValueError("give either file or dataset, the name of a catalog entry")
        if self.dataset and self.encoding:
            raise ValueError("give the encoding of a dataset in the load_args of its catalog entry")
        return self

    @property
    def source_name(self) -> str:
        """The name of the table in its source, which messages quote."""
        return self.file or self.dataset or ""

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names."""
        return list(self.where)


class JoinTable(TableSection):
    """An entry of `joins`: a table with at most one row for each row of the table that lists it."""

    on: dict[str, str]  # by key column of that table, the key column of this one
    unmatched: Literal["error", "keep"] = "error"  # for a row without a match
    fill: dict[str, str] = Field(default_factory=dict)  # by column, the value for such a row

    @field_validator("on", mode="before")
    @classmethod
    def _parse_shared_key_names(cls, keys: Any) -> Any:
        keys = [keys] if isinstance(keys, str) else keys
        is_name_list = isinstance(keys, list | tuple) and all(isinstance(k, str) for k in keys)
        return {key: key for key in keys} if is_name_list else keys

    @model_validator(mode="after")
    def _validate_join(self) -> Self:
        if not self.on:
            raise ValueError("give the key column as `on`")
        if self.fill and self.unmatched != "keep":
            raise ValueError("fill needs unmatched: keep")
        return self

    @property
    def column_names(self) -> list[str]:
        """The columns of the joined table that this section names."""
        return [*self.where, *self.on.values(), *self.fill]


class JoinableTable(TableSection):
    """A table to which `joins` can add the columns of other tables."""

    joins: dict[str, JoinTable] = Field(default_factory=dict)  # applied in order

    @field_validator("joins")
    @classmethod
    def _validate_join_names(cls, joins: dict[str, JoinTable]) -> dict[str, JoinTable]:
        for name in joins:
            if name == "cases" or not name.isidentifier():
                raise ValueError(f"choose another name than '{name}', of letters and _")
        return joins

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names."""
        return [*self.where, *(key for join in self.joins.values() for key in join.on)]

    def list_joined_columns(self, join_name: str) -> list[str]:
        """Return the columns that this section names as `<join_name>.<column>`."""
        parts = [name.partition(".") for name in dict.fromkeys(self.column_names)]
        return [column for qualifier, _, column in parts if column and qualifier == join_name]


class SplitColumn(ColumnSection):
    """The column that assigns cases to the training or test set, and its values for each."""

    train: OneOrMany[str] = ("train",)
    test: OneOrMany[str] = ("test",)


class CasesTable(JoinableTable):
    """The `cases` section: the table with one row per operation."""

    case_id: str | None = None  # if omitted, rows are numbered
    patient_id: str | None = None
    placeholder_ids: OneOrMany[str] = ()  # patient ids that stand for an unknown patient
    start: TimeColumn | None = None
    end: TimeColumn | None = None
    entry: TimeColumn | None = None  # theatre entry: the preoperative cutoff, by default `start`
    admission: TimeColumn | None = None
    discharge: TimeColumn | None = None
    birth: TimeColumn | None = None
    date: TimeColumn | None = None  # of the operation, where `start` is not a calendar time
    split: SplitColumn | None = None
    columns: dict[str, ColumnMapping] = Field(default_factory=dict)
    comparators: dict[str, ComparatorColumn] = Field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names, which its joins may supply."""
        times = (self.start, self.end, self.entry, self.admission, self.discharge, self.birth)
        columns = [*self.columns.values(), *self.comparators.values()]
        return super().column_names + drop_unset_names(
            *(self.case_id, self.patient_id, self.split.column if self.split else None),
            *(name for time in (*times, self.date) if time for name in time.column_names),
            *(name for column in columns for name in (column.column, column.unit_column)),
            *(override.column for column in columns for override in column.overrides),
        )


class LongTable(JoinableTable):
    """A table with any number of rows for each operation or patient."""

    case_id: str | None = None
    patient_id: str | None = None
    time: TimeColumn | None = None
    time_unit: TimeUnit | None = None  # overrides the site's setting
    optional: bool = False

    @model_validator(mode="after")
    def _validate_key_column(self) -> Self:
        if (self.case_id is None) == (self.patient_id is None):
            raise ValueError("give either case_id or patient_id: the column that links to cases")
        return self

    @property
    def key_column(self) -> str:
        """The name of the column that joins the table to cases."""
        return self.case_id or self.patient_id or ""

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names."""
        time_names = self.time.column_names if self.time else []
        return [*super().column_names, self.key_column, *time_names]


class UnitListTable(TableSection):
    """A table that states each item's unit, like INSPIRE's parameters.csv."""

    item: str
    unit: str

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names."""
        return [*self.where, self.item, self.unit]


class EventsTable(LongTable):
    """Timestamped values: all during surgery for a series, otherwise the last before surgery."""

    format: Literal["table", "vital"] = "table"
    time: TimeColumn
    end: TimeColumn | None = None  # when an infusion stopped
    from_start: bool = False  # times are relative to the start of surgery
    item: str | None = None  # with `value`, for a long table; a wide one has neither
    value: str | None = None
    text_value: str | None = None  # a separate column for coded values, as in MEDS
    unit_column: str | None = None  # of a long table; by default, detected by its header
    # Variables whose item name is the variable name without its preop_ or ward_ prefix.
    same_names: OneOrMany[str] = ()
    items: dict[str, OneOrMany[ItemMapping]] = Field(default_factory=dict)
    lookback_days: PositiveFloat | None = None  # the default depends on the variable
    unit_list: UnitListTable | None = None

    @model_validator(mode="before")
    @classmethod
    def _set_recording_columns(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("format") == "vital":
            columns = {"case_id": "case_id", "time": "seconds", "item": "track", "value": "value"}
            return values | columns | {"time_unit": "seconds"}
        return values

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if (self.item is None) != (self.value is None):
            raise ValueError("a long table needs both item and value; a wide table has neither")
        if self.item is None and (self.unit_column or self.text_value):
            raise ValueError(
                "unit_column and text_value need item and value. In a wide table, give "
                "unit_column beside each item's name"
            )
        if self.format == "vital" and self.dataset:
            raise ValueError("format: vital needs file, the directory of the recordings")
        if self.from_start and self.case_id is None:
            raise ValueError("from_start needs a table that is keyed by case_id")
        if not self.variable_item_pairs:
            raise ValueError("list at least one variable under items or same_names")
        return self

    @property
    def variable_item_pairs(self) -> list[tuple[str, ItemMapping]]:
        """Each pair of a variable name and an item that supplies it."""
        implicit_items = {
            name: (ItemMapping(name=name.removeprefix("preop_").removeprefix("ward_")),)
            for name in self.same_names
        }
        return [
            (name, item) for name, items in (implicit_items | self.items).items() for item in items
        ]

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names."""
        wide_items = [] if self.item else [item for _, item in self.variable_item_pairs]
        return super().column_names + drop_unset_names(
            *(self.item, self.value, self.text_value, self.unit_column),
            *(self.end.column_names if self.end else ()),
            *(name for item in wide_items for name in (item.name, item.unit_column)),
        )


class HistoryTable(LongTable):
    """Diagnosis codes, which set flags when they were recorded before the admission."""

    code: str
    code_system: Literal["icd9", "icd10"] | None = None  # resolves codes that are valid in both
    code_system_column: str | None = None  # by default, detected by its header
    flags: dict[str, OneOrMany[str]] = Field(default_factory=dict)  # by default, the dictionary's
    all_before_surgery: bool = False  # asserted by the user for a table without times

    @property
    def column_names(self) -> list[str]:
        """The columns that this section names."""
        return super().column_names + drop_unset_names(self.code, self.code_system_column)


def resolve_status_codes(
    codes_by_status: dict[str, tuple[str, ...] | None],
) -> dict[str, tuple[str, ...]]:
    """Replace each None in `codes_by_status`, the codes for yes, no and unknown, by its default.

    An explicitly listed code loses its default meaning.

    Raises:
        ValueError: If a code is listed under two statuses.
    """
    listed_codes = [
        code for codes in codes_by_status.values() for code in {*map(normalize_code, codes or ())}
    ]
    if duplicates := [code for code in listed_codes if listed_codes.count(code) > 1]:
        statuses = "{}, {} and {}".format(*codes_by_status)
        raise ValueError(f"'{duplicates[0]}' is listed under two of {statuses}")
    return {
        status: tuple(code for code in defaults if code not in listed_codes)
        if codes is None
        else codes
        for (status, codes), defaults in zip(
            codes_by_status.items(), _DEFAULT_STATUS_CODES, strict=True
        )
    }


class VitalStatusColumn(ColumnSection):
    """A column that codes each case as died, survived or unknown."""

    died: OneOrMany[str] | None = None  # by default, the spellings of yes
    survived: OneOrMany[str] | None = None
    unknown: OneOrMany[str] = ()

    @property
    def codes(self) -> dict[str, tuple[str, ...]]:
        """The source codes by status."""
        return resolve_status_codes(
            {"died": self.died, "survived": self.survived, "unknown": self.unknown}
        )

    @model_validator(mode="after")
    def _validate_disjoint_codes(self) -> Self:
        _ = self.codes  # which raises for a code with two meanings
        return self


class OutcomeSection(MappingSection):
    """The `outcome` section: the default outcome kind and the columns that record death."""

    kind: OutcomeKind = "in_hospital"
    died_in_hospital: VitalStatusColumn | None = None  # a flag or a discharge code
    died_in_30_days: VitalStatusColumn | None = None
    death_time: TimeColumn | None = None
    check_death_time: TimeColumn | None = None  # a second source, used only as a cross-check
    deaths_after_discharge: bool = False  # whether death_time also covers deaths elsewhere
    discharge_grace_hours: Annotated[float, Field(ge=0, le=48)] = 0
    extracted_on: date | None = None

    @property
    def column_names(self) -> list[str]:
        """The columns of the cases table that record death."""
        statuses, times = (self.died_in_hospital, self.died_in_30_days), self.time_columns.values()
        return [status.column for status in statuses if status] + [
            name for time in times if time for name in time.column_names
        ]

    @property
    def time_columns(self) -> dict[str, TimeColumn | None]:
        """The columns with times of death, by role."""
        return {"death": self.death_time, "check_death": self.check_death_time}


class DemonstrationSection(MappingSection):
    """The `demonstration` section: the simulated hospital, its case count and its seed."""

    hospital: str
    cases: int
    seed: int
