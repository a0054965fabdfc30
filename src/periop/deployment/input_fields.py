"""The values that a user supplies for a case, which the form and the list's template share."""

from dataclasses import dataclass
from functools import cache

from periop.bundle.manifest import Manifest
from periop.harmonization.plan import DURATION_COLUMN
from periop.inference.calculator import RiskCalculator
from periop.inference.ingestion_plans import get_model_variables
from periop.inference.refusals import get_accepted_value_labels
from periop.inference.unit_mismatch import list_alternative_units
from periop.reporting.formatting import capitalize_first_letter
from periop.schema.dictionary import load_dictionary
from periop.schema.variables import Variable

OTHER_CATEGORY = "another"  # represents any level that training did not see
_ASA_DEFINITIONS = {
    1: ("I", "healthy"),
    2: ("II", "mild systemic disease"),
    3: ("III", "severe systemic disease"),
    4: ("IV", "constant threat to life"),
    5: ("V", "moribund"),
    6: ("VI", "brain-dead organ donor"),
}
# Units that the validator converts, but does not list as likely mistakes.
_EXTRA_UNITS_BY_NAME = {"preop_hba1c": ("mmol/mol",)}
_EXTRA_UNITS_BY_UNIT = {"°C": ("°F",), "/nL": ("10⁹/L",)}
_UNOFFERED_UNITS = ("fraction", "s", "m", "L")
# Of mmol/L and µmol/L, laboratories use the one that puts a low typical value in this range.
_MOLAR_VALUE_RANGE = (0.1, 100)


@dataclass(frozen=True)
class InputField:
    """One value of a case that the user types or selects."""

    name: str
    variable: Variable
    is_required: bool
    choices: dict[float | str, str]  # the label of each accepted value; empty if it is typed
    units: tuple[str, ...]  # the model's unit, then the alternatives
    training_range: tuple[float, float] | None  # in the model's unit
    derived_names: tuple[str, ...]  # the inputs that are computed from this one
    definition: str  # of a score that the user must add up; otherwise empty


@cache
def list_input_fields(calculator: RiskCalculator) -> tuple[InputField, ...]:
    """List the static inputs of `calculator` that are not derived, in dictionary order.

    The duration of surgery is included if the model needs it to tell that surgery has ended.
    """
    manifest, inputs = calculator.manifest, calculator.inputs
    sources_by_name = dict(zip(inputs["variable"], inputs["derived_from"], strict=True))
    static_names = set(inputs["variable"][~inputs["series"]])
    names = [
        name
        for name in load_dictionary() | manifest.predictors.variables
        if name in static_names and not sources_by_name[name]
    ]
    required_names = {
        source for name in manifest.required for source in sources_by_name[name] or (name,)
    }
    if manifest.has_intraoperative_inputs:
        names.append(DURATION_COLUMN)
    variables, fields = get_model_variables(manifest), []
    for name in dict.fromkeys(names):
        profile = manifest.inputs.get(name)
        low, high = (profile.low, profile.high) if profile else (None, None)
        fields.append(
            InputField(
                name,
                variables[name],
                name in required_names,
                _build_choices(name, manifest) if profile else {},
                _list_units(name, variables[name]),
                None if low is None or high is None else (low, high),
                tuple(other for other, sources in sources_by_name.items() if name in sources),
                _describe_score(variables[name], variables),
            )
        )
    return tuple(fields)


def _build_choices(name: str, manifest: Manifest) -> dict[float | str, str]:
    variables, labels = get_model_variables(manifest), get_accepted_value_labels(name, manifest)
    variable = variables[name]
    if name in manifest.effective_input_rules.open_categories and not variable.categories:
        labels[OTHER_CATEGORY] = OTHER_CATEGORY
    if variable.kind != "ordinal":
        return {value: capitalize_first_letter(label) for value, label in labels.items()}
    if name == "asa":
        return {value: _describe_asa_class(int(value), label) for value, label in labels.items()}
    return {
        value: capitalize_first_letter(label) + _describe_grade(int(value), variable, variables)
        for value, label in labels.items()
    }


def _describe_asa_class(asa_class: int, label: str) -> str:
    """Add the definition of `asa_class` to `label`, unless the site's label is another scale's."""
    numeral, definition = _ASA_DEFINITIONS.get(asa_class, (label, ""))
    if definition and label in (str(asa_class), numeral):
        return f"{numeral}: {definition}"
    return f"{label}: {definition}, or worse" if label.startswith(f"{numeral}-") else label


def _describe_grade(grade: int, variable: Variable, variables: dict[str, Variable]) -> str:
    """Return the measured range of `grade`, or the direction at an end of an unlabelled scale."""
    rule, index = variable.derived, grade - variable.grades.start
    if rule and rule.grade_of in variables and len(rule.below) == rule.cutoff_count:
        cutoffs = sorted(rule.below, reverse=True)
        bounds = [f"from {cutoff:g}" for cutoff in cutoffs[index : index + 1]]
        bounds += [f"under {cutoff:g}" for cutoff in cutoffs[:index][-1:]]
        source_label = variables[str(rule.grade_of)].label.removesuffix(" before surgery")
        return f": {source_label} {', '.join(bounds)}"
    if rule or variable.labels or variable.worse not in ("high", "low"):
        return ""
    best, worst = (0, -1) if variable.worse == "high" else (-1, 0)
    return {variable.grades[best]: " (best)", variable.grades[worst]: " (worst)"}.get(grade, "")


def _describe_score(variable: Variable, variables: dict[str, Variable]) -> str:
    if not (rule := variable.derived) or not rule.sum_of:
        return ""
    labels = [variables[name].label if name in variables else name for name in rule.sum_of]
    other_points = f", and up to {rule.other_points} more" * bool(rule.other_points)
    return f"Points for {'; '.join(labels)}{other_points}."


def _list_units(name: str, variable: Variable) -> tuple[str, ...]:
    if variable.kind != "measurement" or (variable.unit == "mmHg" and variable.group != "lab"):
        return (variable.unit,)
    low, high = _MOLAR_VALUE_RANGE
    units = [
        unit
        for unit, conversion in list_alternative_units(variable).items()
        if unit not in _UNOFFERED_UNITS
        if not (unit.endswith("mol/L") and variable.typical)
        or low <= variable.typical[0] / conversion.scale <= high
    ]
    extra_units = _EXTRA_UNITS_BY_NAME.get(name, ()) + _EXTRA_UNITS_BY_UNIT.get(variable.unit, ())
    return (variable.unit, *units, *extra_units)


def append_unit(text: str, unit: str) -> str:
    """Return `text` followed by any `unit` in parentheses, as in a column's header."""
    return f"{text} ({unit})" if unit else text
