"""The `outcomes` section of a site mapping. docs/outcomes.md describes every key."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, FiniteFloat, model_validator

from periop.schema.column_sections import MappingSection, OneOrMany, TimeColumn
from periop.schema.sections import OutcomeKind, resolve_status_codes

NamedOutcomeKind = Literal[
    "coded", "threshold", "time_to_event", "event_time", "length_of_stay", "kdigo"
]
PositiveDays = Annotated[FiniteFloat, Field(gt=0)]

MORTALITY_LABELS = {"in_hospital": "In-hospital death", "30_day": "Death within 30 days"}
# An item of an events table that is read for labelling only, and is not a variable.
POSTOPERATIVE_CREATININE = "postop_creatinine"
CREATININE_ITEMS = ("preop_creatinine", "creatinine", POSTOPERATIVE_CREATININE)
KDIGO_DAYS = 7

_COMPARISON_KEYS = ("above", "at_least", "below", "at_most")
_CODE_KEYS = ("positive", "negative", "unknown")
_COMMON_KEYS = (
    *("kind", "label", "definition", "is_death", "uses_sign_priors"),
    *("early_death", "early_death_days"),
)
# By kind: its required keys, and its optional ones.
_KEYS_BY_KIND: dict[NamedOutcomeKind, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "coded": (("column",), _CODE_KEYS),
    "threshold": (("column",), (*_COMPARISON_KEYS, *_CODE_KEYS)),
    "time_to_event": (("time", "status", "within_days"), ("time_unit", *_CODE_KEYS)),
    "event_time": (("event_time", "within_days"), ()),
    "length_of_stay": (("above_days",), ("discharge",)),
    "kdigo": ((), ()),
}
_NAME_PATTERN = re.compile(r"(?=.*[a-z])[a-z0-9][a-z0-9_]{0,39}", re.IGNORECASE | re.ASCII)
# Names that `cohort.outcome` gives another meaning, or that Windows forbids for a directory.
_RESERVED_NAME_PATTERN = re.compile(
    "|".join(("site", *get_args(OutcomeKind), "con|prn|aux|nul|com[0-9]|lpt[0-9]")), re.IGNORECASE
)
_DEATH_WORDS = {"death", "deaths", "died", "dead", "mortality"}
# A label with any other word, such as "or" or "graft", is not inferred to be death.
_DEATH_QUALIFIER_PATTERN = re.compile(
    r"\d+[dhy]?|(hour|day|week|month|year)s?|one|thirty|ninety|with(in)?|in|at|by|of|after|before"
    r"|from|the|all|any|cause|hospital|inhosp|inpatient|discharge|surgery|operation|patient"
    r"|(post|peri)?(op|operative)?"
)


def is_death_label(text: str) -> bool:
    """Return whether `text`, an outcome's label or name, denotes death and nothing else."""
    words = set(re.findall(r"\d+[dhy]?\b|[^\W\d_]+|\d+", text.lower().replace("_", " ")))
    return bool(words & _DEATH_WORDS) and all(
        _DEATH_QUALIFIER_PATTERN.fullmatch(word) for word in words - _DEATH_WORDS
    )


def validate_outcome_names(names: Iterable[str]) -> None:
    """Raise `ValueError` unless each of `names` is valid as a parameter and a directory name."""
    lowercase_names = set()
    for name in names:
        if not _NAME_PATTERN.fullmatch(name):
            raise ValueError(
                f"outcomes: '{name}' is not a valid name. Use at most 40 ASCII letters, digits and "
                "_, as in icu_admission, and put other text in `label`"
            )
        if _RESERVED_NAME_PATTERN.fullmatch(name):
            raise ValueError(f"outcomes: the name '{name}' is reserved. Choose another")
        if name.lower() in lowercase_names:
            raise ValueError(f"outcomes: '{name}' differs from another name only in letter case")
        lowercase_names.add(name.lower())


def infer_outcome_kind(values: dict[str, Any]) -> str | None:
    """Return the kind that the keys in `values`, an entry of `outcomes`, state or imply."""
    keys = {key for key, value in values.items() if value is not None}
    if "kind" in keys:
        return str(values["kind"])
    if keys & {"time", "status"}:
        return "time_to_event"
    if "event_time" in keys:
        return "event_time"
    if "column" in keys:
        return "threshold" if keys & {*_COMPARISON_KEYS} else "coded"
    return None


class NamedOutcome(MappingSection):
    """An entry of `outcomes`. A string is shorthand for `{column: <string>}`."""

    kind: NamedOutcomeKind
    label: Annotated[str, Field(pattern=r"^\S[^\r\n]{0,99}$")] | None = None
    definition: str | None = None  # replaces the generated sentence
    is_death: bool | None = None  # by default, inferred from the label
    uses_sign_priors: bool | None = None  # by default, only for death
    column: str | None = None
    positive: OneOrMany[str] | None = None  # by default, the spellings of yes
    negative: OneOrMany[str] | None = None
    unknown: OneOrMany[str] | None = None
    above: FiniteFloat | None = None
    at_least: FiniteFloat | None = None
    below: FiniteFloat | None = None
    at_most: FiniteFloat | None = None
    time: str | None = None  # from surgery to the event or to censoring
    time_unit: Literal["minutes", "hours", "days"] | None = None  # by default, days
    status: str | None = None  # whether `time` ended with the event
    event_time: TimeColumn | None = None  # on the site's clock; empty if there was no event
    within_days: PositiveDays | None = None
    above_days: Annotated[FiniteFloat, Field(ge=0)] | None = None
    discharge: TimeColumn | None = None  # by default, cases.discharge
    early_death: Literal["unknown", "positive", "negative"] | None = None
    early_death_days: PositiveDays | None = None

    @property
    def codes(self) -> dict[str, tuple[str, ...]]:
        """The source codes of `column` or `status` that are positive, negative and unknown."""
        codes = {key: getattr(self, key) for key in _CODE_KEYS}
        if self.kind == "threshold":  # 1 and 0 are numbers there
            codes = {key: listed_codes or () for key, listed_codes in codes.items()}
        return resolve_status_codes(codes)

    @property
    def comparison(self) -> tuple[str, float]:
        """The key and the value of a threshold, such as ("above", 0)."""
        return next(
            (key, value) for key in _COMPARISON_KEYS if (value := getattr(self, key)) is not None
        )

    @property
    def period_days(self) -> float | None:
        """The days after surgery that decide the outcome; None if the site's record does."""
        return KDIGO_DAYS if self.kind == "kdigo" else self.within_days or self.above_days

    @property
    def time_column(self) -> TimeColumn | None:
        """The column of times on the site's clock that only this outcome reads."""
        return self.event_time or self.discharge

    @property
    def column_names(self) -> list[str]:
        """The columns of the cases table that this entry names."""
        names = [name for name in (self.column, self.time, self.status) if name]
        return names + (self.time_column.column_names if self.time_column else [])

    def get_label(self, name: str) -> str:
        """Return `label`, or a default for the kind or for the outcome's `name`."""
        label = self.label or name.replace("_", " ")
        if self.label is None and self.kind == "kdigo":
            label = "Acute kidney injury"
        if self.label is None and self.above_days is not None:
            label = f"Postoperative stay over {format_days(self.above_days)}"
        # A word such as eGFR retains its case.
        return label[0].upper() + label[1:] if label.split()[0].islower() else label

    def denotes_death(self, name: str) -> bool:
        """Return `is_death`, or infer it from the label of the outcome `name`."""
        if self.is_death is not None:
            return self.is_death
        return self.kind not in ("length_of_stay", "kdigo") and is_death_label(self.get_label(name))

    @model_validator(mode="before")
    @classmethod
    def _infer_kind(cls, values: Any) -> Any:
        values = {"column": values} if isinstance(values, str) else values
        if not isinstance(values, dict) or not values.keys() <= cls.model_fields.keys():
            return values
        if (kind := infer_outcome_kind(values)) is None:
            raise ValueError(
                "give column; time, status and within_days; event_time and within_days; "
                "kind: length_of_stay; or kind: kdigo"
            )
        return values | {"kind": kind}

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        required_keys, optional_keys = _KEYS_BY_KIND[self.kind]
        keys = [key for key, value in self if value is not None]
        if missing_keys := [key for key in required_keys if key not in keys]:
            raise ValueError(f"an outcome of kind {self.kind} needs {' and '.join(missing_keys)}")
        for key in keys:
            if key not in (*_COMMON_KEYS, *required_keys, *optional_keys):
                raise ValueError(f"{key} does not apply to an outcome of kind {self.kind}")
        if self.kind == "threshold" and len({*keys} & {*_COMPARISON_KEYS}) != 1:
            raise ValueError(f"give exactly one of {', '.join(_COMPARISON_KEYS)}")
        if not (self.codes["positive"] or self.kind == "threshold"):
            raise ValueError("list at least one code under positive")
        return self


def format_days(day_count: float) -> str:
    """Format `day_count` as "1 day" or "14 days"."""
    return f"{day_count:g} day{'s' * (day_count != 1)}"
