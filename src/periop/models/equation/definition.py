"""The content of an equation file: an equation with its outcome and variables."""

from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from periop.core.configuration import FrozenModel, format_suggestion
from periop.core.errors import PeriopError
from periop.core.parameters import OpenUnitInterval
from periop.models.equation.terms import Equation, Factor
from periop.schema.codes import normalize_code
from periop.schema.column_sections import OneOrMany
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import SiteMapping
from periop.schema.mapping_files import read_yaml_file
from periop.schema.units import find_unit_conversion
from periop.schema.variables import Variable

EQUATION_FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20

Label = Annotated[str, Field(pattern=r"^\S[^\r\n]{0,99}$")]


class EquationOutcome(FrozenModel):
    """The outcome of an equation. The fields other than `label` are inferred from it by default."""

    label: Label
    name: str | None = None  # as in `cohort.outcome`
    is_death: bool | None = None
    definition: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_label(cls, values: Any) -> Any:
        return {"label": values} if isinstance(values, str) else values


class EquationDefinition(Equation):
    """An equation file. docs/equations.md describes each key."""

    format_version: int = EQUATION_FORMAT_VERSION
    label: Label
    source: str = ""
    notes: OneOrMany[str] = ()
    outcome: EquationOutcome
    variables: dict[str, Variable] = Field(default_factory=dict)
    tiers: tuple[OpenUnitInterval, OpenUnitInterval] | None = None
    alert_threshold: Annotated[float, Field(ge=0, le=1)] | None = None

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read and validate the file at `path`, and convert its terms to canonical values.

        Raises:
            PeriopError: If the file is too large, is not YAML, or has an invalid key.
        """
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PeriopError(f"{path} is over 1 MB, so it is not an equation file.")
        values = read_yaml_file(path)
        if not isinstance(values, dict):
            raise PeriopError(
                f"{path} is not an equation file, which has the keys label, outcome, intercept "
                "and terms."
            )
        if (version := str(values.get("format_version", 1))) != str(EQUATION_FORMAT_VERSION):
            raise PeriopError(
                f"{path} has format_version {version}, and this periop reads version "
                f"{EQUATION_FORMAT_VERSION}. Upgrade periop."
            )
        # `variables` has the syntax and the checks of a site mapping's.
        config: dict[str, Any] = dict.fromkeys(("name", "title", "folder"), "equation")
        config |= {"cases": {"file": "cases"}, "variables": values.get("variables") or {}}
        variables = SiteMapping.parse_config(config, str(path)).variables
        definition = cls.parse_config(values | {"variables": variables}, str(path))
        try:
            if "development" not in values:  # whose variables are those of a site
                _check_built_in_units(variables)
            return definition._resolve_factors()
        except ValueError as error:
            raise PeriopError(f"Please correct {path}:\n  {error}") from None

    @property
    def dictionary(self) -> dict[str, Variable]:
        """The built-in variables by name, extended and overridden by `variables`."""
        return load_dictionary() | self.variables

    @property
    def equation(self) -> Equation:
        """The equation alone."""
        return Equation(**{name: getattr(self, name) for name in Equation.model_fields})

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        if not self.terms:
            raise ValueError("terms is empty. Give at least one variable with its coefficient")
        if self.tiers and self.tiers[0] >= self.tiers[1]:
            raise ValueError("tiers must be in increasing order")
        for name in self.site_optional:
            if name not in self.input_names:
                suggestion = format_suggestion(name, self.input_names)
                raise ValueError(f"site_optional: no term has the variable '{name}'. {suggestion}")
        return self

    def _resolve_factors(self) -> Self:
        dictionary, terms, first_indices = self.dictionary, [], dict[str, int]()
        for index, term in enumerate(self.terms):
            key_path = f"terms.{index}"
            times = tuple(_resolve_factor(f, dictionary, f"{key_path}.times") for f in term.times)
            own_factor = _resolve_factor(term, dictionary, key_path)
            terms.append(own_factor.model_copy(update={"times": times}))
            key = terms[-1].model_dump_json(exclude={"coefficient"})
            if first_indices.setdefault(key, index) != index:
                raise ValueError(f"{key_path}: it repeats terms.{first_indices[key]}. Remove one")
        excluded = []
        for index, factor in enumerate(self.excluded):
            if not factor.is_indicator:
                raise ValueError(f"excluded.{index}: give a level or a bound, such as below: 18")
            excluded.append(_resolve_factor(factor, dictionary, f"excluded.{index}"))
        return self.model_copy(update={"terms": tuple(terms), "excluded": tuple(excluded)})


def _check_built_in_units(variables: dict[str, Variable]) -> None:
    for name, built_in in load_dictionary().items():
        if variables.get(name, built_in).unit != built_in.unit:
            raise ValueError(
                f"variables.{name}: its unit is '{built_in.unit}'. For a coefficient in another "
                "unit, give `unit` in the term"
            )


def _resolve_factor(factor: Factor, dictionary: dict[str, Variable], key_path: str) -> Factor:
    """Check `factor` against its variable, and return it with canonical levels and unit."""
    if (variable := dictionary.get(factor.variable)) is None:
        hint = format_suggestion(factor.variable, dictionary)
        hint = f"{hint} Or define" if hint.startswith("Did") else "Define"
        raise ValueError(
            f"{key_path}: unknown variable '{factor.variable}'. {hint} it under variables"
        )
    if variable.series or variable.kind == "text" or variable.known != "before":
        raise ValueError(
            f"{key_path}: '{factor.variable}' must be a number or a category that is known before "
            "surgery, such as preop_creatinine"
        )
    if factor.level or factor.other_than:
        key = "level" if factor.level else "other_than"
        levels = tuple(_resolve_level(text, variable, key_path) for text in getattr(factor, key))
        return factor.model_copy(update={key: levels})
    if factor.missing:
        return factor
    if not variable.is_numeric:
        raise ValueError(f"{key_path}: '{factor.variable}' is a category, so give its `level`")
    if factor.unit is not None:
        conversion = find_unit_conversion(factor.unit, variable)
        if conversion is None or conversion.offset or conversion.weight_power or factor.floor:
            raise ValueError(
                f"{key_path}: cannot convert '{factor.unit}' to '{variable.unit}'. Write the term "
                "in that unit"
            )
        factor = factor.convert_unit(conversion.scale)
    _check_domain(factor, variable, key_path)
    return factor


def _resolve_level(text: str, variable: Variable, key_path: str) -> str:
    if not (variable.is_numeric or variable.categories):
        return normalize_code(text)
    grades = (0, 1) if variable.kind == "flag" else variable.grades
    if not (levels := [*variable.categories, *map(str, grades)]):
        raise ValueError(f"{key_path}: a {variable.kind} has no levels. Use at_least or below")
    for level in levels:
        if normalize_code(text) in map(normalize_code, (level, variable.format_value(level))):
            return level
    raise ValueError(f"{key_path}: there is no level '{text}'. {format_suggestion(text, levels)}")


def _check_domain(factor: Factor, variable: Variable, key_path: str) -> None:
    """Raise `ValueError` if `factor` is undefined, or always 0, in the range of `variable`."""
    low = -1e9 if variable.low is None else variable.low
    high = 1e9 if variable.high is None else variable.high
    with np.errstate(all="ignore"):
        pole = np.exp(factor.centre) if factor.log else factor.centre
        values = np.clip([low, high, pole, *factor.comparisons.values()], low, high)
        values = np.r_[values, np.convolve(np.sort(values), [0.5, 0.5], "valid")]
        results = factor.evaluate(values)
    if not np.isfinite(results).all():
        raise ValueError(
            f"{key_path}: its logarithm or power is undefined for some possible values of "
            f"'{factor.variable}'. Give the term a `min`, or the variable a `low`"
        )
    if not results.any():
        raise ValueError(
            f"{key_path}: it is 0 for every possible value of '{factor.variable}', which is from "
            f"{low:g} to {high:g} {variable.unit}. Check its bounds and its `unit`"
        )
