"""The definition of a variable: one entry of the variable dictionary."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from periop.core.configuration import CoercedTuple, FrozenModel
from periop.schema.column_sections import OneOrMany

VariableKind = Literal[
    "measurement", "setting", "rate", "amount", "flag", "ordinal", "category", "text"
]
AvailabilityPhase = Literal["before", "during", "after"]
RiskDirection = Literal["high", "low", "both"]
VariableGroup = Literal["patient", "surgery", "history", "lab", "ward", "theatre", "other"]

SIGN_BY_RISK_DIRECTION: dict[str | None, int] = {"high": 1, "low": -1}
_MAX_DISCRETE_GRADES = 8


def format_value_key(value: float | str) -> str:
    """Return the string key of `value` in labels, spellings and input rules."""
    return value if isinstance(value, str) else f"{value:g}"


class DerivationRule(FrozenModel):
    """The rule that derives a variable from other variables, as a grade, a sum or a formula.

    A grade of `grade_of` starts at the variable's `low` and rises by one for each cutoff that the
    value passes. A score is the `sum_of` its components, plus up to `other_points` that no
    variable records. The `formula` of Cockcroft and Gault gives the creatinine clearance in mL/min.
    """

    grade_of: str | None = None
    below: CoercedTuple[float] = ()
    at_least: CoercedTuple[float] = ()
    above: CoercedTuple[float] = ()
    sum_of: CoercedTuple[str] = ()
    other_points: int = Field(0, ge=0)
    formula: Literal["cockcroft_gault"] | None = None

    @property
    def source_variables(self) -> tuple[str, ...]:
        """The names of the variables that the rule reads."""
        if self.formula:
            return ("age", "sex", "weight", "preop_creatinine")
        return (self.grade_of,) if self.grade_of else self.sum_of

    @property
    def cutoff_count(self) -> int:
        """The total number of cutoffs in `below`, `at_least` and `above`."""
        return len(self.below) + len(self.at_least) + len(self.above)

    def count_passed_cutoffs(self, source_values: np.ndarray) -> np.ndarray:
        """Return the number of cutoffs that each of `source_values` passes; 0 for NaN."""
        values = source_values[..., None]
        passed = values < self.below, values > self.above, values >= self.at_least
        return np.concatenate(passed, axis=-1).sum(axis=-1)

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        is_grade = self.grade_of and self.cutoff_count and not (self.sum_of or self.other_points)
        is_sum = self.sum_of and not (self.grade_of or self.cutoff_count)
        has_only_formula = self.model_dump(exclude_defaults=True).keys() == {"formula"}
        if not (has_only_formula if self.formula else is_grade or is_sum):
            raise ValueError(
                "give either grade_of with below, at_least or above; sum_of; or formula"
            )
        return self


class Variable(FrozenModel):
    """A variable's meaning, plausible range and availability phase.

    A `setting` keeps its value until it is changed, a `rate` is zero until it starts and then keeps
    its value, and an `amount` (a bolus, a fluid, a loss) is summed. A `flag` is 0 or 1.
    """

    label: str
    kind: VariableKind
    known: AvailabilityPhase
    group: VariableGroup = "other"
    series: bool = False  # rows of the events table rather than a column of the cases table
    unit: str = ""
    low: float | None = None
    high: float | None = None
    categories: tuple[str, ...] = ()  # if empty, a category accepts any value
    labels: dict[str, str] = Field(default_factory=dict)  # by value, such as {"4": "G3b"}
    # By value, the accepted spellings other than its label.
    spellings: dict[str, OneOrMany[str]] = Field(default_factory=dict)
    derived: DerivationRule | None = None
    worse: RiskDirection | None = None  # which extreme is known to be harmful
    on_request: bool = False  # a predictor only if the user selects it, such as ethnicity
    typical: tuple[float, float] | None = None  # a median outside it suggests a wrong unit
    grams_per_mole: float | None = None  # converts between mass and molar units
    valence: int = 1  # converts milliequivalents
    # For this long after a reading outside `low` to `high`, a series' readings are artefacts too.
    recovery_seconds: float = Field(0, ge=0, le=3600)
    icd10: tuple[str, ...] = ()  # prefixes or ranges of the diagnoses that set this flag
    icd9: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _validate_recovery(self) -> Self:
        has_range = self.low is not None or self.high is not None
        if self.recovery_seconds and not (self.series and self.kind == "measurement" and has_range):
            raise ValueError("recovery_seconds needs a series of kind measurement with low or high")
        return self

    @property
    def is_numeric(self) -> bool:
        """Whether values are numbers, as for every kind except category and text."""
        return self.kind not in ("category", "text")

    @property
    def grades(self) -> range:
        """The possible values of an ordinal; empty if it is unbounded or of another kind."""
        if self.kind != "ordinal" or self.low is None or self.high is None:
            return range(0)
        return range(int(self.low), int(self.high) + 1)

    @property
    def discrete_grades(self) -> range:
        """The `grades` of a short scale; empty for a longer one, which counts as a measurement."""
        return self.grades if len(self.grades) <= _MAX_DISCRETE_GRADES else range(0)

    def format_value(self, value: float | str) -> str:
        """Return the label of an ordinal or categorical `value`, or else `value` as text."""
        key = format_value_key(value)
        return self.labels.get(key, key.replace("_", " "))
