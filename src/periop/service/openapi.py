"""The OpenAPI document of a service. It describes requests, and the input validator judges them."""

from typing import Any, get_args

import periop
from periop.bundle.model_card import RESEARCH_USE_DISCLAIMER
from periop.inference.scoring import INTERIM_SCORE_COLUMN, NO_TRAJECTORY_MESSAGE
from periop.service.guard import HEALTH_PATH
from periop.service.operations import Operation, ScoringService, list_operations
from periop.service.request_schema import (
    Schema,
    build_array_schema,
    build_example_request,
    build_request_schemas,
    refer_to_schema,
)

_SUMMARIES: dict[Operation, str] = {
    "predict": "Predict each case's calibrated risk",
    "explain": "Attribute each case's calibrated log odds to its inputs",
    "trajectory": "Score each case at successive minutes",
}
_ERROR_DESCRIPTIONS = {
    "400": "The body is not valid JSON.",
    "408": "The body did not arrive in time.",
    "413": "The request exceeds one of the limits that /v1/model lists.",
    "415": "The body is not uncompressed application/json.",
    "422": "The request is malformed, or none of its cases can be scored.",
    "429": "Too many requests are waiting.",
}


def build_openapi_schema(service: ScoringService, *, requires_token: bool) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document of `service`, with bearer security if `requires_token`."""
    calculator, manifest = service.calculator, service.calculator.manifest
    access_errors = (
        {"401": _build_response("The token is missing or wrong.", "Error")}
        if requires_token
        else {"403": _build_response("The Host or Origin header is not local.", "Error")}
    )
    paths = {
        HEALTH_PATH: _build_get_path("get_health", "Check that the service is ready", "Health", {}),
        "/v1/model": _build_get_path("get_model", "Describe the model", "Model", access_errors),
    }
    paths[HEALTH_PATH]["get"]["security"] = []
    components: dict[str, Any] = {
        "schemas": build_request_schemas(calculator, service.limits) | _build_response_schemas()
    }
    example = {}
    if not calculator.mapping:
        summary = "A made-up case, which is no patient's"
        components["examples"] = {
            "example": {"summary": summary, "value": build_example_request(calculator)}
        }
        example = {"examples": {"example": {"$ref": "#/components/examples/example"}}}
    errors = {
        status: _build_response(text, "Error") for status, text in _ERROR_DESCRIPTIONS.items()
    }
    for operation in get_args(Operation):
        request_schema = refer_to_schema("Request" if operation == "predict" else "DetailRequest")
        success = _build_response("At least one case was scored.", f"{operation.title()}Response")
        is_supported = operation in list_operations(manifest)
        paths[f"/v1/{operation}"] = {
            "post": {
                "operationId": operation,
                "summary": _SUMMARIES[operation] if is_supported else NO_TRAJECTORY_MESSAGE,
                "requestBody": {
                    "required": True,
                    "content": {"application/json": {"schema": request_schema, **example}},
                },
                "responses": ({"200": success} if is_supported else {}) | errors | access_errors,
            }
        }
    if requires_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    paragraphs = [manifest.calibration_site.outcome_definition, RESEARCH_USE_DISCLAIMER]
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"periop: {manifest.label}",
            "version": periop.__version__,
            "description": "\n\n".join([*paragraphs, *manifest.warnings.values()]),
        },
        "paths": paths,
        "components": components,
        "security": [{"token": []}] if requires_token else [],
    }


def _build_get_path(
    operation_id: str, summary: str, schema_name: str, errors: dict[str, Schema]
) -> dict[str, Any]:
    responses = {"200": _build_response("Success.", schema_name), **errors}
    return {"get": {"operationId": operation_id, "summary": summary, "responses": responses}}


def _build_response(description: str, schema_name: str) -> Schema:
    content = {"application/json": {"schema": refer_to_schema(schema_name)}}
    return {"description": description, "content": content}


def _build_object(properties: dict[str, Schema], required: list[str] | None = None) -> Schema:
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def _build_nullable(json_type: str, description: str, **keywords: Any) -> Schema:
    return {"type": [json_type, "null"], "description": description, **keywords}


def _build_response_schemas() -> dict[str, Schema]:
    text, number = {"type": "string"}, {"type": "number"}
    texts = {"type": "array", "items": text}
    simulated = {"type": "boolean", "description": "Whether the model learnt from simulated data."}
    prediction = {
        "case_id": _build_nullable("string", "As sent, or else the case's number from 1."),
        "risk": _build_nullable("number", "The calibrated probability.", minimum=0, maximum=1),
        "tier": _build_nullable("string", "Of risk.", enum=["low", "intermediate", "high", None]),
        "alert": _build_nullable("boolean", "Whether the risk reaches the alert threshold."),
        "reason": _build_nullable("string", "Why there is no risk."),
        "warnings": _build_nullable("string", "About this case's inputs."),
        "minute": _build_nullable("number", "The elapsed time of an operation in progress."),
        INTERIM_SCORE_COLUMN: _build_nullable("number", "Not a calibrated risk."),
        "model_warnings": _build_nullable("string", "About the model."),
    }
    result = {
        "predictions": build_array_schema("Prediction", description="One for each case, in order."),
        "detail": build_array_schema("Detail", description="The fields of the refused cases."),
        "findings": texts | {"description": "What was dropped or altered in reading."},
        "simulated": simulated,
    }
    attribution = {"case_id": text, "variable": text, "label": text, "attribution": number}
    detail: dict[str, Schema] = {
        "type": text,
        "loc": {"type": "array", "items": {"type": ["string", "integer"]}},
        "msg": text,
        "case": {"type": "integer", "description": "The index of the refused case."},
        "variable": _build_nullable("string", "The model's input that is at fault."),
    }
    model: dict[str, Schema] = {
        **dict.fromkeys(("model", "label", "fingerprint", "intended_use", "prediction_time"), text),
        **dict.fromkeys(("warnings", "operations"), texts),
        **{name: {"type": "object"} for name in ("outcome", "model_card", "limits")},
        "simulated": simulated,
        "alert_threshold": number,
        "performance": _build_nullable("object", "Null for an equation that was only imported."),
        "inputs": {"type": "array", "items": {"type": "object"}},
    }
    point = {name: schema for name, schema in prediction.items() if name != "warnings"}
    explanation = {
        "method": text,
        "attributions": build_array_schema("Attribution"),
        "by_minute": build_array_schema("MinuteAttribution"),
        "experts": build_array_schema("ExpertWeight"),
    }
    return {
        "Health": _build_object({"status": text}),
        "Model": _build_object(model),
        "Prediction": _build_object(prediction),
        "Attribution": _build_object(attribution),
        "MinuteAttribution": _build_object(attribution | {"minute": number}),
        "ExpertWeight": _build_object(
            {"case_id": text, "expert": {"type": "integer"}, "weight": number}
        ),
        "Point": _build_object(point | {"minute": number}, ["case_id", "minute"]),
        "Detail": _build_object(detail, ["type", "loc", "msg"]),
        "PredictResponse": _build_object(result),
        "ExplainResponse": _build_object(result | explanation),
        "TrajectoryResponse": _build_object(result | {"trajectory": build_array_schema("Point")}),
        "Error": _build_object(result, ["detail"]),
    }
