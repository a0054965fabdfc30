"""The form for one patient."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from periop.app.markup import protect_label, render_note
from periop.deployment.input_fields import InputField, append_unit
from periop.harmonization.plan import DURATION_COLUMN
from periop.reporting.formatting import format_measurement
from periop.schema.units import UnitConversion, find_unit_conversion
from periop.sources.parsing.numbers import NumberParser

_MAX_UNGROUPED_FIELD_COUNT = 20  # a longer form has its optional fields in collapsed groups
_MAX_BUTTON_CHARACTERS = 30  # of all the choices of a field; longer ones are in a drop-down list
_MIN_SHORTCUT_FLAG_COUNT = 5
_MIN_COLUMN_PIXELS = 240
_TYPING_PAUSE = "500ms"
_GROUP_LABELS = {
    "patient": "Patient",
    "surgery": "Surgery",
    "history": "Medical history",
    "lab": "Laboratory results",
    "ward": "Observations on the ward",
    "theatre": "In theatre",
    "other": "Other inputs",
}


@dataclass(frozen=True)
class FormState:
    """The part of a session's state that is not in its widgets."""

    form_id: int = 0  # in the key of each field, so that a new one gives an empty form
    units_id: int = 0  # the same for the choices of unit, which outlast a patient
    is_example: bool = False

    def get_key(self, field: InputField) -> str:
        """Return the key of the widget of `field`, which every model with that field shares."""
        return f"{field.name}-{self.form_id}"


@dataclass(frozen=True)
class FieldEntry:
    """What the user entered in `field`. Its messages go in `container`."""

    field: InputField
    value: float | str | None  # the selected choice or the typed text
    unit: str
    container: DeltaGenerator

    @property
    def header(self) -> str:
        """The header of this value's column, from which the reader takes its unit."""
        return append_unit(self.field.name, self.unit * (self.unit != self.field.variable.unit))

    def parse_cell(self) -> float | str | None:
        """Return the value as a number if it is unambiguously one, and otherwise unchanged.

        In one table, the decimal mark of another field would decide how 1,234 is read.
        """
        if not (isinstance(self.value, str) and self.field.variable.is_numeric):
            return self.value
        number = NumberParser("", None, is_lenient=True).parse_cell(self.value)
        return self.value if number is None else number

    def format_value(self) -> str:
        """Return the value as the form shows it, with its unit."""
        if self.value is None:
            return "not entered"
        if self.field.choices:
            return self.field.choices[self.value]
        is_number = isinstance(self.parse_cell(), float)
        return f"{self.value} {self.unit * is_number}".strip()

    def describe_conversion(self) -> list[str]:
        """Return a sentence that gives a number in another unit in the model's unit, or none."""
        number, variable = self.parse_cell(), self.field.variable
        if self.unit == variable.unit or not isinstance(number, float):
            return []
        scale, offset, _ = _get_conversion(self.field, self.unit)
        return [f"{self.format_value()} is {number * scale + offset:.3g} {variable.unit}."]


def render_case_form(
    fields: tuple[InputField, ...], state: FormState, defaults: Mapping[str, float | str]
) -> list[FieldEntry]:
    """Render `fields`, the required ones first, and return their entries in that order.

    Args:
        fields: In the order that they keep within each group.
        state: Gives the widgets' keys.
        defaults: By field name, the initial value in the model's unit.
    """
    groups = list(_GROUP_LABELS)
    is_short = len(fields) <= _MAX_UNGROUPED_FIELD_COUNT

    def get_section_index(field: InputField) -> int:
        is_visible = is_short or field.is_required or field.name == DURATION_COLUMN
        return -1 if is_visible else groups.index(field.variable.group)

    entries, form = [], st.container(gap="xsmall")
    by_group = sorted(fields, key=lambda field: groups.index(field.variable.group))
    for index, members in groupby(sorted(by_group, key=get_section_index), get_section_index):
        section_fields = list(members)
        if index < 0:
            section = form.container()
        else:
            label = f"{_GROUP_LABELS[groups[index]]} ({len(section_fields)})"
            section = form.expander(label, key=f"group-{groups[index]}")
            _render_flag_shortcut(section, section_fields, state)
        grid = section.grid(2, min_column_width=_MIN_COLUMN_PIXELS, gap="small")
        for field in section_fields:
            container = grid.container(key=f"field-{field.name}", gap="xxsmall")
            entries.append(_render_field(field, container, state, defaults.get(field.name)))
            with container:
                render_note(*[field.definition] * bool(field.definition))
    return entries


def _render_flag_shortcut(
    section: DeltaGenerator, fields: list[InputField], state: FormState
) -> None:
    """If `fields` are several yes-or-no questions, offer to answer the blank ones with no."""
    keys = [state.get_key(field) for field in fields if field.variable.kind == "flag"]

    def fill_blank_flags() -> None:
        st.session_state.update({key: 0 for key in keys if st.session_state.get(key) is None})

    if len(keys) >= _MIN_SHORTCUT_FLAG_COUNT:
        section.button("Answer No to the rest", key=f"fill-{keys[0]}", on_click=fill_blank_flags)


def _render_field(
    field: InputField, container: DeltaGenerator, state: FormState, default: float | str | None
) -> FieldEntry:
    variable, key, unit = field.variable, state.get_key(field), field.variable.unit
    has_unit_choice = len(field.units) > 1
    label = protect_label(append_unit(variable.label, unit * (not has_unit_choice)))
    label += "\N{NO-BREAK SPACE}*" * field.is_required
    if field.choices:
        value = _render_choices(field, container, label, key, default)
        return FieldEntry(field, value, unit, container)
    # page.js gives a field with this key a numeric keypad.
    is_unsigned = variable.is_numeric and variable.low is not None and variable.low >= 0
    row = container.container(
        key=f"number-{field.name}" if is_unsigned else None,
        horizontal=True,
        wrap=False,
        vertical_alignment="bottom",
        gap="xsmall",
    )
    unit_key = f"unit-{field.name}-{state.units_id}"
    unit = st.session_state.get(unit_key, unit)
    # A text field, since a number field drops a decimal comma, and hides an invalid value.
    text = row.text_input(
        label,
        f"{default:g}" if isinstance(default, int | float) else default or "",
        key=key,
        placeholder=_format_training_range(field, unit),
        autocomplete="off",
        live=_TYPING_PAUSE,
        persist_state="session",
    )
    if has_unit_choice:
        unit = row.selectbox(
            protect_label(f"Unit of {variable.label}"),
            field.units,
            key=unit_key,
            label_visibility="collapsed",
            filter_mode=None,
            width=54 + 8 * max(map(len, field.units)),
            persist_state="session",
        )
    return FieldEntry(field, text.strip() or None, unit, container)


def _render_choices(
    field: InputField, container: DeltaGenerator, label: str, key: str, default: float | str | None
) -> float | str | None:
    options = list(field.choices)
    index = options.index(default) if default in options else None
    if sum(len(text) + 2 for text in field.choices.values()) <= _MAX_BUTTON_CHARACTERS:
        return container.segmented_control(
            label,
            options,
            default=None if index is None else options[index],
            format_func=lambda choice: protect_label(field.choices[choice]),
            key=key,
            width="stretch",
            persist_state="session",
        )
    return container.selectbox(
        label,
        options,
        index=index,
        format_func=field.choices.__getitem__,
        key=key,
        placeholder="Select",
        persist_state="session",
    )


def _get_conversion(field: InputField, unit: str) -> UnitConversion:
    conversion = find_unit_conversion(unit, field.variable)
    assert conversion is not None
    return conversion


def _format_training_range(field: InputField, unit: str) -> str:
    if field.training_range is None:
        return ""
    scale, offset, _ = _get_conversion(field, unit)
    limits = ((limit - offset) / scale for limit in field.training_range)
    return " to ".join(format_measurement(limit).replace(",", "") for limit in limits)
