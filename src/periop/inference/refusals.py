"""The reasons why a case gets no risk, worded for clinicians."""

from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from periop.bundle.manifest import Manifest
from periop.harmonization.rejections import RejectionCause
from periop.inference.column_matching import find_similar_inputs
from periop.schema.variables import Variable
from periop.sources.parsing.numbers import NumberParser

UNIT_MISMATCH_SUFFIX = "may be in another unit"  # of the summary of a unit mismatch
RECORD_INPUT = "@record"  # in `Refusal.input_names`: the intraoperative record as a whole
FLAG_LABELS: Mapping[float | str, str] = {0: "no", 1: "yes"}
_MAX_LISTED_ITEMS = 12
_MAX_MESSAGES_PER_CASE = 4
_MAX_NAME_LENGTH = 200  # bounds the time to find a similar input
_TIME_LABELS = {
    "@start": "The start of surgery",
    "@end": "The end of surgery",
    "@entry": "The entry to theatre",
    "@admission": "The admission",
    "@birth": "The date of birth",
    "@date": "The date of surgery",
}
# By cause: a summary, and a message template about the input `label` with the rejected `value`.
_INPUT_LEVEL_TEMPLATES = {
    RejectionCause.UNREADABLE: (
        "is not understood",
        "{label} is {value}, which is not understood. {accepted}",
    ),
    RejectionCause.UNKNOWN_UNIT: (
        "has an unknown unit",
        "{label} is {value}, whose unit cannot be converted. {accepted}",
    ),
    RejectionCause.OUT_OF_RANGE: (
        "is impossible",
        "{label} is {value}, which is impossible. {accepted}",
    ),
    RejectionCause.MISSING_WEIGHT: (
        "needs the weight",
        "{label} is in a unit whose conversion needs the patient's weight. Give the weight",
    ),
    RejectionCause.MISSING_TIME: (
        "has no valid time",
        "{label} has an entry whose time is blank or not understood. Give each entry its time",
    ),
    RejectionCause.END_BEFORE_START: (
        "ends before it starts",
        "{label} has an entry that ends before it starts. Correct its times",
    ),
    RejectionCause.CONFLICT: (
        "has conflicting values",
        "{label} has different values at one time. Keep the right one",
    ),
    RejectionCause.INCOMPLETE: (
        "is blank, although it scores points",
        "{label} is blank, although {text}. Give it",
    ),
    RejectionCause.CONTRADICTION: (
        "disagrees with another input",
        "{label} is {number}, but {text}. Correct whichever is wrong",
    ),
}
_CASE_LEVEL_TEMPLATES = {
    RejectionCause.UNKNOWN_ITEM: (
        "A name is not one of the model's inputs",
        "A value is given for {value}, which is not one of the model's inputs. {accepted}",
    ),
    RejectionCause.AMBIGUOUS_CODE: (
        "A diagnosis code is ambiguous",
        "The diagnosis {value} has different meanings in ICD-9 and ICD-10. State its code system",
    ),
    RejectionCause.UNMATCHED_ID: (
        "Rows of the record have a wrong id",
        "Rows that seem to belong to this case have the id {value}, which no case has. Correct or "
        "remove them",
    ),
    RejectionCause.TIME_UNIT_MISMATCH: (
        "The record's times are in another unit",
        "The record runs to minute {number}, about 60 times the duration of surgery, so it covers "
        "about 2% of what it should. Give both in minutes",
    ),
    RejectionCause.MIXED_UNITS: (
        "An item is recorded in several units",
        "The site records {value} in several units, and some rows state none that is known. Give "
        "each row its unit, or state the item's unit in the site mapping",
    ),
    RejectionCause.MISSING_DOSE_TABLE: (
        "The records lack the doses that the model reads",
        "The records do not supply {text}, which would be read as not given. Supply their table, "
        "without rows if nothing was given",
    ),
    RejectionCause.AMBIGUOUS_PATIENT_ID: (
        "The patient id is doubtful",
        "The patient id seems to stand for several people, or is written in several ways, so the "
        "results that are linked to it may be another's. Correct the id",
    ),
}


class Refusal(NamedTuple):
    """One reason why a case gets no risk."""

    summary: str  # contains no patient data, so it is safe to count in logs and reports
    message: str
    input_names: tuple[str, ...] = ()  # the inputs to correct or supply, if they are known
    unknown_name: str | None = None  # the column or item name that is no input's


def join_refusals(refusals: list[Refusal]) -> str:
    """Join the distinct messages of `refusals`, replacing those beyond a limit by their count."""
    messages = list(dict.fromkeys(refusal.message for refusal in refusals))
    if len(messages) > _MAX_MESSAGES_PER_CASE:
        messages[_MAX_MESSAGES_PER_CASE:] = [
            f"There are {len(messages) - _MAX_MESSAGES_PER_CASE} more faults"
        ]
    return ". ".join(messages)


def format_list(items: Collection[str], max_count: int | None = _MAX_LISTED_ITEMS) -> str:
    """Join up to `max_count` of `items` (all if None) with commas, and count the remainder."""
    leading_items = list(items)[:max_count]
    return ", ".join(leading_items) + f" and {len(items) - len(leading_items)} more" * (
        len(items) > len(leading_items)
    )


def get_accepted_value_labels(name: str, manifest: Manifest) -> dict[float | str, str]:
    """Map each value of the input `name` that `manifest` accepts to its label.

    The result is empty unless the input is a category, a flag or a short ordinal scale.
    """
    variable, profile = manifest.predictors.variables[name], manifest.inputs.get(name)
    unseen_values = manifest.effective_input_rules.unseen_values.get(name, ())
    return _build_value_labels(variable, profile.levels if profile else (), unseen_values)


def _build_value_labels(
    variable: Variable, levels: Collection[str], unseen_values: Collection[str]
) -> dict[float | str, str]:
    if variable.kind == "flag":
        return dict(FLAG_LABELS)
    values: list[float | str] = [*(variable.categories or levels), *variable.discrete_grades]
    return {
        value: variable.format_value(value) for value in values if str(value) not in unseen_values
    }


def _describe_ambiguous_number(text: str) -> str | None:
    """Return how to rewrite `text` if it has a different value under each decimal mark."""
    with_comma, with_point = (NumberParser("", mark).parse_cell(text) for mark in ",.")
    if with_comma is None or with_point is None or with_comma == with_point:
        return None
    return f"It may mean {with_comma:.10g} or {with_point:.10g}: write one of these"


class RefusalFormatter:
    """Builder of refusals for the inputs of `manifest` and the auxiliary `variables`."""

    def __init__(self, manifest: Manifest, variables: Mapping[str, Variable]) -> None:
        self._manifest, self._variables = manifest, variables
        self.describe_accepted_values = cache(self._describe_accepted_values)
        self._suggest_input = lru_cache(self._find_suggestion)

    def _describe_accepted_values(self, name: str) -> str:
        variable = self._variables[name]
        if name in self._manifest.predictors.variables:
            value_labels = get_accepted_value_labels(name, self._manifest)
        else:
            value_labels = _build_value_labels(variable, (), ())
        if value_labels:
            return f"Accepted: {format_list(value_labels.values())}"
        bounds = ("from", variable.low), ("to", variable.high)
        range_text = "".join(f" {word} {bound:g}" for word, bound in bounds if bound is not None)
        return f"Accepted: a number{range_text} {variable.unit}".strip()

    def format_value(self, name: str, value: float) -> str:
        """Format `value` of the variable `name` with its label or unit. NaN is "blank"."""
        variable = self._variables[name]
        if np.isnan(value):
            return "blank"
        if variable.kind == "flag" and value in FLAG_LABELS:
            return FLAG_LABELS[value]
        return f"{variable.format_value(value)} {variable.unit}".strip()

    def describe_rejection(
        self, cause: RejectionCause, name: str, text: str | None, value: float
    ) -> Refusal:
        """Build the refusal for one row of `Rejections`.

        Args:
            cause: Selects the message template.
            name: The variable, or an internal column such as "@start".
            text: The original cell, or a detail for the template.
            value: The parsed number, or NaN.
        """
        quoted_text = f"'{text:.60}'" if text else "(blank)"
        if cause in _CASE_LEVEL_TEMPLATES:
            summary, template = _CASE_LEVEL_TEMPLATES[cause]
            unknown_name = (text or "") if cause == RejectionCause.UNKNOWN_ITEM else None
            hint = (
                "" if unknown_name is None else self._suggest_input(unknown_name[:_MAX_NAME_LENGTH])
            )
            message = template.format(
                value=quoted_text, text=text, number=f"{value:g}", accepted=hint
            )
            return Refusal(summary, message, unknown_name=unknown_name)
        if name == "@case_id":
            message = (
                f"The case id is {quoted_text}, which identifies no case. Give the row its own id"
            )
            return Refusal("The row has no case id", message)
        if name in _TIME_LABELS:
            label, number = _TIME_LABELS[name], ""
            hint = "Accepted: a time as the site mapping describes, with its date in full"
        else:
            label, number = self._variables[name].label, self.format_value(name, value)
            hint = _describe_ambiguous_number(text or "") or self.describe_accepted_values(name)
        summary, template = _INPUT_LEVEL_TEMPLATES[cause]
        fields = {"value": quoted_text if text else number, "number": number, "text": text}
        message = template.format(label=label, accepted=hint, **fields)
        return Refusal(f"{label} {summary}", message)

    def describe_unseen_value(self, name: str, value: float | str) -> Refusal:
        """Build the refusal for a `value` of the input `name` that training lacked."""
        variable = self._variables[name]
        return Refusal(
            f"{variable.label} has a value that the model did not learn",
            f"{variable.label} is '{variable.format_value(value):.60}', which too few training "
            f"cases had for the model to learn it. {self.describe_accepted_values(name)}",
            (name,),
        )

    def describe_unit_mismatch(self, name: str, value: float, alternative_unit: str) -> Refusal:
        """Build the refusal for a `value` of the input `name` that may be in another unit.

        `alternative_unit` is the suspected unit, or "" if no known unit makes the value typical.
        """
        variable, profile = self._variables[name], self._manifest.inputs[name]
        label, unit, value = variable.label, variable.unit, float(f"{value:.4g}")
        message = f"{label} is {'mostly about ' * variable.series}{value:g}"
        if profile.low is not None and not profile.low <= value <= (profile.high or 0):
            message += f", where nearly all training cases had {profile.low:g} to "
            message += f"{profile.high:g} {unit}".rstrip()
        if alternative_unit:
            message += (
                ", so its unit is in doubt. Write it with its unit: "
                f"'{value:g} {alternative_unit}' or '{value:g} {unit}'"
            )
        elif unit:
            message += f". Check it, and if it is right, write it as '{value:g} {unit}'"
        else:
            message += ". Check it"
        return Refusal(f"{label} {UNIT_MISMATCH_SUFFIX}", message)

    def _find_suggestion(self, text: str) -> str:
        inputs = {name: self._variables[name] for name in self._manifest.inputs}
        if similar_names := find_similar_inputs(text, inputs):
            label = inputs[similar_names[0]].label
            return f"If it is {label}, write that or '{similar_names[0]}'; if not, remove it"
        return "Use a name that the model card lists, or remove it"
