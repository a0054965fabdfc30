"""The keys that `format: omop` gives a site mapping, which the mapping's own keys override."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from periop.schema.omop import (
    CONCEPT_COLUMN,
    CONCEPT_LIST_COLUMN,
    CONDITIONS_TABLE,
    DEFAULT_ZONE,
    EVENT_TABLES,
    OPERATIONS_TABLE,
)
from periop.schema.omop_concepts import get_concept_ids, load_concept_map

SERIES_TABLE = "vitals"
_WARD_LOOKBACK_DAYS = 2


def build_omop_defaults() -> dict[str, Any]:
    """Return the default keys of an OMOP mapping, without the intraoperative series."""
    asa_items = {"asa": "asa"}
    statuses = {status: status for status in ("died", "survived", "unknown")}
    return {
        "time": {"unit": "calendar", "zone": DEFAULT_ZONE},
        "variables": {
            "emergency_admission": {
                "label": "Emergency admission",
                **{"kind": "flag", "known": "before", "group": "surgery", "worse": "high"},
            }
        },
        "cases": {
            "file": OPERATIONS_TABLE,
            "case_id": "procedure_occurrence_id",
            "patient_id": "person_id",
            **{key: f"{key}_time" for key in ("admission", "entry", "start", "end", "discharge")},
            "columns": {
                "age": "age",
                "sex": _build_concept_coding("gender_concept_id", "sex"),
                "ethnicity": _build_concept_coding("race_concept_id", "race"),
                "emergency_admission": "emergency_admission",
            },
        },
        "outcome": {
            "death_time": "death_time",
            "died_in_30_days": {"column": "status_30_days", **statuses},
        },
        "history": {"diagnoses": {"file": CONDITIONS_TABLE, "optional": True}},
        "events": {
            "labs": _build_events_table(_build_items("preop_", "labs")),
            "ward_vitals": _build_events_table(_build_items("ward_", "vitals", "ward_scores"))
            | {"lookback_days": _WARD_LOOKBACK_DAYS},
            "assessments": _build_events_table(_build_items("", "body_size") | asa_items),
            "observations": _build_events_table(asa_items) | {"file": "observations"},
        },
    }


def build_series_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that `omop.intraoperative` adds or removes, if `values` sets it."""
    try:
        is_enabled = TypeAdapter(bool).validate_python(values["omop"]["intraoperative"])
    except (KeyError, TypeError, ValidationError):  # validation reports an invalid value later
        return {}
    table = _build_events_table(_build_items("", "vitals", "theatre_signals"))
    return {"events": {SERIES_TABLE: table if is_enabled else None}}


def complete_omop_tables(values: dict[str, Any]) -> dict[str, Any]:
    """Return the merged mapping `values`, with default columns for each derived table it reads."""
    keys = {"patient_id": "person_id", "time": "time"}
    event_keys = keys | {"item": CONCEPT_COLUMN, "value": "value", "unit_column": "unit"}

    def complete_table(section: str, table: Any) -> Any:
        file_name = table.get("file") if isinstance(table, dict) else None
        if section == "events" and file_name in list(EVENT_TABLES):
            return event_keys | table
        if section != "history" or file_name != CONDITIONS_TABLE:
            return table
        table = keys | {"code": "icd_codes"} | table
        if table["code"] == CONCEPT_LIST_COLUMN and isinstance(table.get("flags"), dict):
            # A flag lists prefixes, and $ makes each an exact match.
            table["flags"] = {
                name: [f"{code}$" for code in (codes if isinstance(codes, list) else [codes])]
                for name, codes in table["flags"].items()
            }
        return table

    return (
        {"omop": {}}
        | values
        | {
            section: {
                name: complete_table(section, table) for name, table in values[section].items()
            }
            for section in ("events", "history")
            if isinstance(values.get(section), dict)
        }
    )


def _build_concept_coding(column: str, section: str) -> dict[str, Any]:
    return {"column": column, "codes": get_concept_ids(section), "missing": "0"}


def _build_events_table(items: dict[str, Any]) -> dict[str, Any]:
    return {"file": "measurements", "optional": True, "items": items}


def _build_items(prefix: str, *sections: str) -> dict[str, Any]:
    concept_map = load_concept_map()
    return {
        prefix + name: [{"name": name, "unit": concept_map["default_units"].get(name)}]
        for section in sections
        for name in concept_map[section]
    }
