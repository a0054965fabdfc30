"""The terms of a logistic equation, and their evaluation. docs/equations.md has the format."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, FiniteFloat, model_validator

from periop.core.configuration import FrozenModel
from periop.schema.column_sections import OneOrMany

# By variable: floats with NaN where a value is missing, or objects with None.
Columns = Mapping[str, np.ndarray]

# A number that is copied from a paper often has a typographic minus sign.
Number = Annotated[
    FiniteFloat,
    BeforeValidator(lambda value: re.sub("^[−–]", "-", value) if isinstance(value, str) else value),
]

_COMPARISONS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_KEY_GROUPS = (
    ("level",),
    ("other_than",),
    ("missing",),
    tuple(_COMPARISONS),
    ("floor", "min", "max", "log", "centre", "scale", "power"),
)


def find_missing_values(values: np.ndarray) -> np.ndarray:
    """Return a mask of the missing entries of `values`, a column of `Columns`."""
    return np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)


def select_frame_columns(cases: pl.DataFrame, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the columns `names` of `cases`, a table as in `Cohort.cases`, as `Columns`."""
    return {name: cases[name].to_numpy() for name in names}


class Factor(FrozenModel):
    """A function of one variable: an indicator, or its value after the given transformations.

    The transformations apply in the order of their fields. Except for the indicator `missing`, a
    factor is 0 where its variable is missing.
    """

    variable: str
    level: OneOrMany[str] = ()
    other_than: OneOrMany[str] = ()
    missing: bool = False
    above: Number | None = None
    at_least: Number | None = None
    below: Number | None = None
    at_most: Number | None = None
    floor: bool = False
    min: Number | None = None
    max: Number | None = None
    log: bool = False
    centre: Number = 0
    scale: Number = 1
    power: Number = 1
    unit: str | None = None  # of the numbers above, until `convert_unit` is applied

    @property
    def comparisons(self) -> dict[str, float]:
        """The bounds of a band, by key."""
        return {key: bound for key in _COMPARISONS if (bound := getattr(self, key)) is not None}

    @property
    def is_indicator(self) -> bool:
        """Whether its only values are 0 and 1."""
        return bool(self.level or self.other_than or self.missing or self.comparisons)

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        """Return the factor for `values`, the column of its variable."""
        is_missing = find_missing_values(values)
        if self.missing:
            return is_missing.astype(np.float64)
        if levels := self.level or self.other_than:
            keys = levels if values.dtype == object else np.array(levels, np.float32)
            is_listed = np.any([values == key for key in keys], axis=0)
            return ((is_listed == bool(self.level)) & ~is_missing).astype(np.float64)
        if comparisons := self.comparisons:
            # Features are float32, in which 1.2 exceeds the float64 bound 1.2.
            values = values.astype(np.float32)
            masks = [_COMPARISONS[k](values, np.float32(bound)) for k, bound in comparisons.items()]
            return np.all(masks, axis=0).astype(np.float64)
        values = (np.floor(values) if self.floor else values).astype(np.float64)
        values = np.clip(values, self.min, self.max)
        values = ((np.log(values) if self.log else values) - self.centre) / self.scale
        return np.where(is_missing, 0, values**self.power)

    def convert_unit(self, unit_size: float) -> Self:
        """Return the same function of the variable's own unit, of which `unit` is `unit_size`."""
        bounds = self.comparisons | {"min": self.min, "max": self.max}
        changes = {
            key: None if bound is None else bound * unit_size for key, bound in bounds.items()
        }
        if self.log:
            changes["centre"] = self.centre + math.log(unit_size)
        elif not self.is_indicator:
            changes |= {"centre": self.centre * unit_size, "scale": self.scale * unit_size}
        return self.model_copy(update=changes | {"unit": None})

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        keys = self.model_dump(exclude_defaults=True).keys()
        first_keys = [min(keys & {*group}) for group in _KEY_GROUPS if keys & {*group}]
        if len(first_keys) > 1:
            raise ValueError(
                f"{first_keys[0]} and {first_keys[1]} cannot be combined. Put one under `times`"
            )
        if self.unit and (self.level or self.other_than or self.missing):
            raise ValueError("unit applies to bounds and transformations only")
        if self.scale == 0:
            raise ValueError("scale must not be 0")
        lower = {key: getattr(self, key) for key in ("min", "above", "at_least") if key in keys}
        upper = {key: getattr(self, key) for key in ("max", "below", "at_most") if key in keys}
        for lower_key, low in lower.items():
            for upper_key, high in upper.items():
                if low > high or (
                    low == high and (lower_key, upper_key) != ("at_least", "at_most")
                ):
                    raise ValueError(f"{lower_key}={low:g} must be below {upper_key}={high:g}")
        return self


class Term(Factor):
    """`coefficient` times a factor, times the further factors of an interaction."""

    times: tuple[Factor, ...] = ()
    coefficient: Number

    @property
    def factors(self) -> tuple[Factor, ...]:
        """Its own factor, and then those of `times`."""
        return (self, *self.times)

    def multiply_factors(self, columns: Columns) -> np.ndarray:
        """Return the product of its factors for `columns`, without the coefficient."""
        return np.prod([f.evaluate(columns[f.variable]) for f in self.factors], axis=0)


class Equation(FrozenModel):
    """The log odds `intercept` plus the sum of `terms`.

    Attributes:
        excluded: Indicators of the cases to which the equation does not apply.
        site_optional: The inputs that score nothing at a site that does not record them.
    """

    intercept: Number
    terms: tuple[Term, ...]
    excluded: tuple[Factor, ...] = ()
    site_optional: tuple[str, ...] = ()

    @property
    def factors(self) -> list[Factor]:
        """The factors of all terms, and then the exclusions."""
        return [*(factor for term in self.terms for factor in term.factors), *self.excluded]

    @property
    def input_names(self) -> list[str]:
        """The variables of its factors, in order of appearance."""
        return list(dict.fromkeys(factor.variable for factor in self.factors))

    @property
    def optional_names(self) -> set[str]:
        """The variables that have a term for a missing value."""
        return {term.variable for term in self.terms if term.missing}

    @property
    def coefficients(self) -> np.ndarray:
        """The coefficient of each term."""
        return np.array([term.coefficient for term in self.terms])

    def tolerates_unrecorded_inputs(self, names: Collection[str]) -> bool:
        """Return whether `names` are `site_optional`, and at most a third of the needed inputs."""
        needed_count = len(self.input_names) - len(self.optional_names)
        return {*names} <= {*self.site_optional} and len(names) <= needed_count // 3

    def build_design_matrix(self, columns: Columns) -> np.ndarray:
        """Return the value of each term for `columns`, without coefficients: cases × terms."""
        return np.array([term.multiply_factors(columns) for term in self.terms]).T

    def compute_log_odds(self, columns: Columns) -> np.ndarray:
        """Return the log odds of each case in `columns`."""
        products = (term.coefficient * term.multiply_factors(columns) for term in self.terms)
        return sum(products, np.array(self.intercept))

    def compute_effect(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return the sum of the terms of the variable `name` at `values`. None may interact."""
        terms = tuple(term for term in self.terms if term.variable == name)
        return Equation(intercept=0, terms=terms).compute_log_odds({name: values})

    def apply_calibration(self, intercept: float, slope: float) -> Self:
        """Return the equation whose log odds are `intercept` plus `slope` times these."""
        terms = [t.model_copy(update={"coefficient": slope * t.coefficient}) for t in self.terms]
        changes = {"intercept": intercept + slope * self.intercept, "terms": tuple(terms)}
        return self.model_copy(update=changes)
