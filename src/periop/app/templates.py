"""The templates of a list and of its records, and the key to their columns."""

import pandas as pd

from periop.deployment.example_case import build_example_case
from periop.deployment.input_fields import InputField, append_unit, list_input_fields
from periop.harmonization.plan import DURATION_COLUMN
from periop.inference.calculator import RiskCalculator
from periop.inference.column_matching import ColumnMatcher
from periop.inference.ingestion_plans import CASE_ID_COLUMN, CASES_TABLE
from periop.inference.refusals import FLAG_LABELS
from periop.schema.variables import Variable

EXAMPLE_CASE_ID = "EXAMPLE"
KEY_COLUMNS = ("Name in files", "Meaning", "Required", "What to write")


def build_case_template(calculator: RiskCalculator) -> pd.DataFrame:
    """Return a list for `calculator` with a column for each field and one example row."""
    values = build_example_case(calculator).values
    row = {
        header: _format_cell(values[field.name], field.variable) if field.name in values else ""
        for header, field in _map_headers_to_fields(calculator).items()
    }
    return pd.DataFrame([{CASE_ID_COLUMN: EXAMPLE_CASE_ID} | row])


def build_record_template(calculator: RiskCalculator) -> pd.DataFrame:
    """Return the record of the example row. The model of `calculator` must read series."""
    record = build_example_case(calculator).record
    assert record is not None
    table = record.astype({"value": str})
    table.insert(0, CASE_ID_COLUMN, EXAMPLE_CASE_ID)
    return table


def build_template_key(calculator: RiskCalculator) -> pd.DataFrame:
    """Return the `KEY_COLUMNS` of each column of the list, then of each series of the records."""
    manifest = calculator.manifest
    rows = [(CASE_ID_COLUMN, "Your id of the case", "Yes", "Any text, different in each row")]
    for header, field in _map_headers_to_fields(calculator).items():
        required = "Once surgery has ended" if field.name == DURATION_COLUMN else "No"
        required = "Yes" if field.is_required else required
        rows.append((header, field.variable.label, required, _describe_field_values(field)))
    if manifest.reads_series:
        rows.append(("minute", "In records: the time", "Yes", "Minutes from the start of surgery"))
    rows += [
        (name, f"In records, under variable: {variable.label}", "", _describe_values(variable))
        for name, variable in manifest.predictors.series.items()
        if name in manifest.inputs
    ]
    return pd.DataFrame(rows, columns=list(KEY_COLUMNS))


def _map_headers_to_fields(calculator: RiskCalculator) -> dict[str, InputField]:
    """Head each field's column with its label and unit or, if that is ambiguous, its name."""
    variables, fields_by_header = calculator.manifest.predictors.variables, {}
    static_variables = {name: item for name, item in variables.items() if not item.series}
    for field in sorted(list_input_fields(calculator), key=lambda field: not field.is_required):
        header = append_unit(field.variable.label, field.variable.unit)
        matcher = ColumnMatcher(static_variables | {field.name: field.variable})
        is_read = header[:1].isalnum() and field.name in matcher.match_columns(
            [header], CASES_TABLE
        )
        fields_by_header[header if is_read else field.name] = field
    return fields_by_header


def _format_cell(value: float | str, variable: Variable) -> str:
    if isinstance(value, str):
        return value
    return FLAG_LABELS[value] if variable.kind == "flag" else variable.format_value(value)


def _describe_field_values(field: InputField) -> str:
    if field.choices:
        cells = {_format_cell(value, field.variable): text for value, text in field.choices.items()}
        return "; ".join(
            cell
            if cell.replace("_", " ").lower() == text.lower()
            else f"{cell} ({text.removeprefix(cell).strip(': ()')})"
            for cell, text in cells.items()
        )
    other_units = " or ".join(field.units[1:])
    hint = f". For {other_units}, change the unit in the header" * bool(other_units)
    return _describe_values(field.variable) + hint


def _describe_values(variable: Variable) -> str:
    if not variable.is_numeric:
        return "; ".join(variable.categories) or "Text"
    if variable.kind == "flag":
        return "; ".join(FLAG_LABELS.values())
    text = "A number" + f", in {variable.unit}" * bool(variable.unit)
    is_dose = variable.series and variable.kind == "amount"
    return text + ": the amount added at that minute" * is_dose
