"""The parts of a site mapping that describe one column or item, and how its cells are read."""

import codecs
import re
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from periop.core.configuration import FrozenModel

T = TypeVar("T")
TimeUnit = Literal["seconds", "minutes", "hours", "days", "calendar"]

# Unlike `CoercedTuple`, this never splits at "+", which is common in column names.
OneOrMany = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]
NO_COLUMN = "none"  # as `unit_column` or `code_system_column`, disables detection by header


def _validate_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"unknown encoding '{encoding}'. Use one like cp1252 or utf-16") from None
    return codecs.lookup(encoding).name


def _validate_time_format(time_format: str) -> str:
    directives = re.findall("%(.)", time_format)
    if unsupported := set(directives) - set("YymdbBaAHIMSfpz%"):
        raise ValueError(f"%{min(unsupported)} in '{time_format}' is not supported")
    date_part_counts = {sum(map(directives.count, part)) for part in ("Yy", "mbB", "d")}
    hour_count = directives.count("H") + directives.count("I")
    if date_part_counts != {1} and (date_part_counts != {0} or not hour_count):
        raise ValueError(f"'{time_format}' needs one year, month and day, as in %d%m%Y %H%M")
    if hour_count > 1 or any(directives.count(part) > 1 for part in "MSfpz"):
        raise ValueError(f"'{time_format}' repeats a directive. Minutes are %M, months %m")
    if ("I" in directives) != ("p" in directives):
        raise ValueError(f"'{time_format}' needs %I and %p together, or %H")
    return time_format


def drop_unset_names(*names: str | None) -> list[str]:
    return [name for name in names if name]


Encoding = Annotated[str, AfterValidator(_validate_encoding)]
TimeFormats = OneOrMany[Annotated[str, AfterValidator(_validate_time_format)]]


class MappingSection(FrozenModel):
    """The base class of mapping sections, whose string fields also accept numbers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class _ColumnShorthandSection(MappingSection):
    """A section for which a string is shorthand for `{column: <string>}`."""

    @model_validator(mode="before")
    @classmethod
    def _parse_column_shorthand(cls, values: Any) -> Any:
        return {"column": values} if isinstance(values, str) else values


class ColumnSection(_ColumnShorthandSection):
    """A section that refers to exactly one column."""

    column: str


class ValueCoding(MappingSection):
    """The rules that convert source values to the values of a variable."""

    unit: str | None = None  # the source unit; by default, the variable's unit
    unit_column: str | None = None  # the column with the unit of each row
    factor: float = 1  # applied before unit conversion, such as a pump's concentration
    # By canonical value: its source codes, code prefixes (such as 0D or I20-I25) and substrings.
    codes: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    prefixes: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    contains: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    otherwise: str | None = None  # the canonical value of any other code
    missing: OneOrMany[str] = ()
    part: Annotated[int, Field(ge=1, le=3)] | None = None  # which number of "120/80 (93)"


class ColumnOverride(ColumnSection):
    """Coding rules on a second column. A match replaces the value from the main column."""

    codes: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    prefixes: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    contains: dict[str, OneOrMany[str]] = Field(default_factory=dict)


class ColumnMapping(ColumnSection, ValueCoding):
    """The column of the cases table that supplies a variable, and its coding."""

    overrides: OneOrMany[ColumnOverride] = ()  # the first match wins
    optional: bool = False  # the column may be absent


class ComparatorColumn(ColumnMapping):
    """A column with an existing risk score that the models are compared with."""

    label: str


class ItemMapping(ValueCoding):
    """An item of a long table, a column of a wide one, or a track of a recording."""

    name: str

    @model_validator(mode="before")
    @classmethod
    def _parse_name_shorthand(cls, values: Any) -> Any:
        return {"name": values} if isinstance(values, str | int) else values


class TimeSettings(MappingSection):
    """The `time` section: the unit, time zone and formats of a site's times."""

    unit: TimeUnit = "minutes"
    zone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    format: TimeFormats = ()  # strptime formats, tried before the built-in layouts

    @model_validator(mode="after")
    def _validate_zone(self) -> Self:
        if self.unit == "calendar" and self.zone is None:
            raise ValueError("calendar times need a zone, such as Europe/London or UTC")
        if self.zone is not None and self.zone not in available_timezones():
            raise ValueError(f"unknown zone '{self.zone}'. Write it like Europe/London or UTC")
        return self


class TimeColumn(_ColumnShorthandSection):
    """A column of times, or a column of dates with a column of times of day."""

    column: str | None = None
    date: str | None = None
    time: str | None = None
    format: TimeFormats = ()

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if len(self.column_names) != (1 if self.column else 2):
            raise ValueError("give either column, or both date and time")
        return self

    @property
    def column_names(self) -> list[str]:
        """The configured column names: `column`, or `date` and `time`."""
        return [name for name in (self.column, self.date, self.time) if name]
