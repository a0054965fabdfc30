"""The JSON Schema of a request, generated from a bundle's inputs or a site mapping's columns."""

from collections.abc import Sequence
from typing import Any

from periop.bundle.manifest import Manifest
from periop.deployment.example_case import build_example_case
from periop.deployment.input_fields import append_unit, list_input_fields
from periop.harmonization.plan import DURATION_COLUMN, CaseTablePlan, LongTablePlan
from periop.inference.calculator import RiskCalculator
from periop.inference.ingestion_plans import CASE_ID_COLUMN, get_validated_variables
from periop.inference.refusals import get_accepted_value_labels
from periop.schema.variables import Variable
from periop.service.limits import Limits

Schema = dict[str, Any]
_EXAMPLE_CASE_ID = "example"
_CELL_SCHEMA = {"type": ["number", "string", "boolean", "null"]}
_CASE_ID_SCHEMA = {
    "type": ["string", "integer"],
    "description": "Links events to their case. Optional for one case, or without events.",
}


def refer_to_schema(name: str) -> Schema:
    """Return a reference to the schema `name` of the OpenAPI document."""
    return {"$ref": f"#/components/schemas/{name}"}


def build_array_schema(item_name: str, **keywords: Any) -> Schema:
    """Return the schema of an array of the schema `item_name`, with any other `keywords`."""
    return {"type": "array", "items": refer_to_schema(item_name), **keywords}


def build_example_request(calculator: RiskCalculator) -> dict[str, Any]:
    """Return a made-up request in the own layout of the bundle of `calculator`."""
    example, case_id = build_example_case(calculator), {CASE_ID_COLUMN: _EXAMPLE_CASE_ID}
    request: dict[str, Any] = {"cases": [case_id | example.values]}
    if example.record is not None:
        request["events"] = example.record.assign(**case_id).to_dict("records")
    return request


def build_request_schemas(calculator: RiskCalculator, limits: Limits) -> dict[str, Schema]:
    """Return by name the schemas of rows, and of requests to `calculator` within `limits`."""
    manifest, options = calculator.manifest, dict[str, Schema]()
    if calculator.mapping:
        schemas, options = _build_site_schemas(calculator, limits)
    else:
        schemas = {"Case": _build_case_schema(calculator)}
        if manifest.predictors.series:
            schemas["Event"] = _build_event_schema(manifest)
            options["events"] = build_array_schema("Event", maxItems=limits.events)
    options["at_minute"] = {
        "type": ["number", "null"],
        "minimum": 0,
        "description": "Use only the data recorded up to this minute from the start of surgery.",
    }
    for name, case_count in (("Request", limits.cases), ("DetailRequest", limits.detailed_cases)):
        cases = build_array_schema("Case", minItems=1, maxItems=case_count)
        schemas[name] = {
            "type": "object",
            "properties": {"cases": cases, **options},
            "required": ["cases"],
            "additionalProperties": False,
        }
    return schemas


def _build_case_schema(calculator: RiskCalculator) -> Schema:
    manifest = calculator.manifest
    required_names = [field.name for field in list_input_fields(calculator) if field.is_required]
    variables = get_validated_variables(manifest)
    properties = {CASE_ID_COLUMN: _CASE_ID_SCHEMA} | {
        name: _build_input_schema(name, variables[name], manifest, name in required_names)
        for name in dict.fromkeys([*manifest.inputs, *variables])
        if not variables[name].series
    }
    if manifest.has_intraoperative_inputs:  # an operation in progress has no duration
        required_names = [name for name in required_names if name != DURATION_COLUMN]
    return {
        "type": "object",
        "description": (
            "One operation. Omit an unknown value, or send null. A number may also be a string "
            "with its unit, such as '106 umol/L', and a key may be the input's title."
        ),
        "properties": properties,
        "required": required_names,
        "additionalProperties": _CELL_SCHEMA,
    }


def _build_input_schema(
    name: str, variable: Variable, manifest: Manifest, is_required: bool
) -> Schema:
    is_integer = variable.kind in ("flag", "ordinal")
    json_type = "integer" if is_integer else "number" if variable.is_numeric else "string"
    schema: Schema = {"title": variable.label, "type": json_type}
    sentences = [append_unit(variable.label, variable.unit)]
    bounds = {"minimum": variable.low, "maximum": variable.high, "x-unit": variable.unit or None}
    schema |= {keyword: value for keyword, value in bounds.items() if value is not None}
    labels: dict[Any, str] = {level: level for level in variable.categories}
    if name in manifest.predictors.variables:
        labels = get_accepted_value_labels(name, manifest)
    is_open = name in manifest.effective_input_rules.open_categories and not variable.categories
    profile = manifest.inputs.get(name)
    if labels:
        schema["examples" if is_open else "enum"] = list(labels)
        if variable.is_numeric and (variable.labels or variable.kind == "flag"):
            sentences.append(", ".join(f"{value:g} = {label}" for value, label in labels.items()))
    elif profile and profile.low is not None:
        schema["x-training-range"] = [profile.low, profile.high]
        sentences.append(f"Nearly all training cases had {profile.low:g} to {profile.high:g}")
    if name == DURATION_COLUMN and manifest.has_intraoperative_inputs:
        sentences.append("Omit it while the operation is in progress")
    if not is_required:
        schema["type"] = [json_type, "null"]
        schema.get("enum", []).append(None)
    return schema | {"description": ". ".join(sentences) + "."}


def _build_event_schema(manifest: Manifest) -> Schema:
    series = manifest.predictors.series
    variable_lines = [
        f"- `{name}`: {append_unit(variable.label, variable.unit)}"
        + ", the amount added at that minute" * (variable.kind == "amount")
        for name, variable in series.items()
    ]
    return {
        "type": "object",
        "description": (
            "One reading or dose. In wide format, every row has a key for each variable instead."
        ),
        "properties": {
            CASE_ID_COLUMN: _CASE_ID_SCHEMA,
            "minute": {"type": "number", "description": "Minutes from the start of surgery."},
            "variable": {
                "type": "string",
                "enum": list(series),
                "description": "\n".join(variable_lines),
            },
            "value": {"type": ["number", "string", "null"]},
            "unit": {"type": ["string", "null"], "description": "If it is not the variable's."},
        },
        "required": ["minute", "variable", "value"],
        "additionalProperties": _CELL_SCHEMA,
    }


def _build_site_schemas(
    calculator: RiskCalculator, limits: Limits
) -> tuple[dict[str, Schema], dict[str, Schema]]:
    """Return the schemas of the site's rows by name, and of the request's optional properties."""
    reader = calculator.reader
    schemas, tables = {"Case": _build_site_row_schema([reader.site_plan.cases])}, {}
    for index, name in enumerate(reader.list_table_names()):
        schema_name = f"Table{index + 1}Row"
        schemas[schema_name] = _build_site_row_schema(reader.list_table_plans(name))
        schemas[schema_name]["title"] = f"Row of {name}"
        tables[name] = build_array_schema(schema_name, maxItems=limits.events)
    options: dict[str, Schema] = {
        "as_of": {
            "type": ["string", "number", "null"],
            "description": "Use only the data recorded up to this time on the site's clock.",
        }
    }
    if tables:
        options["events"] = {"type": "object", "properties": tables, "additionalProperties": False}
    return schemas, options


def _build_site_row_schema(plans: Sequence[CaseTablePlan | LongTablePlan]) -> Schema:
    properties: dict[str, Schema] = {}
    for plan in plans:
        properties |= {name: dict(_CELL_SCHEMA) for name in plan.columns if name not in properties}
        items = []
        for binding in plan.binding_table.bindings:
            label = append_unit(
                binding.variable.label, binding.coding.unit or binding.variable.unit
            )
            if isinstance(plan, LongTablePlan) and plan.item_column:
                items.append(f"- `{binding.source}`: {label}")
            elif binding.source in properties:
                properties[binding.source].setdefault("description", label)
        if isinstance(plan, LongTablePlan) and plan.item_column and items:
            properties[plan.item_column]["description"] = "\n".join(items)
    return {
        "type": "object",
        "description": "A row as the site exports it. A key that it lacks is read as blank.",
        "properties": properties,
        "additionalProperties": _CELL_SCHEMA,
    }
