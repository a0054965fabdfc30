"""An equation in print. The notation is that of a spreadsheet, where a true condition is 1."""

from collections.abc import Mapping

from periop.models.equation.terms import Equation, Factor, Term
from periop.schema.variables import Variable

# With these digits, a risk from the printed equation is within about 1e-6 of the model's.
_SIGNIFICANT_DIGITS = 7
_COMPARISON_SYMBOLS = {"above": ">", "at_least": "≥", "below": "<", "at_most": "≤"}
EXCLUSION_PREFIX = "The equation does not apply: "
NOTATION_NOTE = (
    "A condition in square brackets is 1 if it is true, and otherwise 0. If an input is missing, "
    "its “missing” term applies and its other terms are 0. Risk = 1 / (1 + exp(−log odds))."
)


def format_coefficient(value: float) -> str:
    """Format `value` with enough digits to reproduce a risk."""
    return f"{value:.{_SIGNIFICANT_DIGITS}g}".replace("-", "−")


def format_factor(factor: Factor, variable: Variable) -> str:
    """Format `factor` of `variable`, with the name and the codes that a table of cases has."""
    text = factor.variable
    if factor.is_indicator:
        return f"[{describe_condition(factor, variable, use_labels=False)}]"
    text = f"floor({text})" if factor.floor else text
    for function, bound in (("max", factor.min), ("min", factor.max)):
        text = text if bound is None else f"{function}({text}, {format_coefficient(bound)})"
    text = f"ln({text})" if factor.log else text
    if factor.centre:
        text = (
            f"({text} {'−' if factor.centre > 0 else '+'} {format_coefficient(abs(factor.centre))})"
        )
    if factor.scale != 1:
        text = f"({text} / {format_coefficient(factor.scale)})"
    return text if factor.power == 1 else f"{text}^{format_coefficient(factor.power)}"


def describe_condition(factor: Factor, variable: Variable, *, use_labels: bool = True) -> str:
    """Return the condition of the indicator `factor` of `variable`.

    Without `use_labels` it has the variable's name, and a code followed by its label if any.
    """

    def format_value(value: float | str) -> str:
        code = value if isinstance(value, str) else format_coefficient(value)
        label = format_input_value(value, variable)
        if use_labels:
            return label
        return f"{code} ({label})" if code in variable.labels or variable.kind == "flag" else code

    name = variable.label if use_labels else factor.variable
    if factor.missing:
        return f"{name} missing"
    if factor.level:
        return f"{name} = {' or '.join(map(format_value, factor.level))}"
    if factor.other_than:
        return f"{name} ≠ {', '.join(map(format_value, factor.other_than))}"
    if variable.kind == "flag" and factor.comparisons == {"at_least": 1}:
        return f"{name} = {format_value(1)}"
    return " and ".join(
        f"{name} {_COMPARISON_SYMBOLS[key]} {format_value(bound)}"
        for key, bound in factor.comparisons.items()
    )


def describe_exclusion(factor: Factor, variables: Mapping[str, Variable]) -> str:
    """Return the reason for a case that meets `factor`, whose variable is in `variables`."""
    return EXCLUSION_PREFIX + describe_condition(factor, variables[factor.variable])


def format_term(term: Term, variables: Mapping[str, Variable]) -> str:
    """Format the factors of `term`, whose definitions are in `variables`."""
    return " × ".join(format_factor(f, variables[f.variable]) for f in term.factors)


def format_equation(equation: Equation, variables: Mapping[str, Variable]) -> list[str]:
    """Return a line for the intercept of `equation`, and for each non-zero term of `variables`."""
    return [
        f"log odds = {format_coefficient(equation.intercept)}",
        *(
            f"{'+' if term.coefficient > 0 else '−'} {format_coefficient(abs(term.coefficient))} "
            f"× {format_term(term, variables)}"
            for term in equation.terms
            if term.coefficient
        ),
    ]


def format_input_heading(variable: Variable) -> str:
    """Return the label of `variable`, followed by its unit if it has one."""
    return ", ".join(filter(None, [variable.label, variable.unit]))


def format_input_value(value: float | str, variable: Variable) -> str:
    """Return the label of `value` of `variable`, which is yes or no for a flag."""
    return (
        ("no", "yes")[bool(float(value))]
        if variable.kind == "flag"
        else variable.format_value(value)
    )
