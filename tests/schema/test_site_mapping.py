"""Site mappings: format compatibility, validation errors, units and the reference page."""

import re
from datetime import date
from pathlib import Path

import pytest

from periop.core.errors import PeriopError
from periop.core.parameters import EligibilityCriteria
from periop.schema import column_sections, sections
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import SiteMapping, load_mapping
from periop.schema.units import find_unit_conversion
from periop.schema.variables import Variable
from tests.pipeline_runs import REPOSITORY_ROOT
from tests.site_files import get_event_values, load_site_cohort, write_site

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "site_mapping_1"
CASES_SECTION = "cases: {file: c, case_id: id, start: s, end: e}\n"


def test_format_1_mapping_is_backward_compatible():
    cohort = load_site_cohort(FIXTURE_DIRECTORY / "north.yml", FIXTURE_DIRECTORY)
    expected = {
        "case_id": ["001", "002", "003", "004"],
        "outcome": [0, 1, None, 0],
        "exclusion": [None, None, None, "Not selected by Site"],
        "duration_minutes": [60, 120, 60, 60],  # daylight saving time began during the first
        "assigned_split": ["train", "test", "test", "test"],
        "sex": ["female", "male", "male", "male"],
        "frailty": [3, None, 5, 5],
        "department": ["gs", "urologie", "gs", "gs"],
        "surgical_site": ["digestive", "other", "digestive", "digestive"],
        "diabetes": [1, 0, 0, 0],
        "comparator_local": [1.5, 7, 2, 2],
    }
    assert cohort.cases.select(*expected).to_dict(as_series=False) == expected
    measurements = cohort.cases.select("age", "weight", "preop_creatinine").rows()
    assert measurements[0] == pytest.approx((60, 50, 1), rel=1e-3)
    assert measurements[1] == (pytest.approx(80, rel=1e-3), None, None)
    assert measurements[2][2] == 0.7  # a result with only a date may have followed the operation
    assert cohort.cases["operation_date"][0] == date(2023, 3, 26)
    assert get_event_values(cohort) == pytest.approx(
        {
            ("001", "hr", 0): 70,
            ("001", "rhythm", 0): 0,
            ("001", "rhythm", 10): 1,
            ("001", "nepi", 10): 15 * 20 / 60 / 50,
            ("001", "creatinine", 30): 1.4,
            ("002", "hr", 1.5): 88,
            ("003", "hr", 1): 64,
        },
        rel=1e-4,
    )
    assert cohort.findings.filter(severity="error").is_empty()


@pytest.mark.parametrize(
    "path", sorted((REPOSITORY_ROOT / "conf/sites").glob("*.yml")), ids=lambda path: path.stem
)
def test_builtin_mapping_supports_its_default_outcome(path):
    mapping = load_mapping(path.stem)
    assert mapping.site_outcome in mapping.available_outcomes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("format_version: 2\n" + CASES_SECTION, "Upgrade periop"),
        (CASES_SECTION + "titel: x", "Did you mean 'title'?"),
        (CASES_SECTION + CASES_SECTION, "'cases' is repeated on line 2"),
        (CASES_SECTION + "time: {unit: calendar}", "need a zone"),
        (CASES_SECTION + "time: {unit: calendar, zone: TODO}", "unknown zone"),
        (CASES_SECTION + "variables: {x: {label: X, kind: flag}}", "variables.x.known"),
        (
            CASES_SECTION + "variables: {outcome: {label: X, kind: flag, known: before}}",
            "another name",
        ),
        (CASES_SECTION + "outcome: {extracted_on: 2024-01-01}", "needs calendar times"),
        (CASES_SECTION + "history: {d: {file: d, case_id: id, code: c}}", "before the admission"),
        (
            CASES_SECTION + "events: {v: {file: v, time: t, same_names: hr}}",
            "either case_id or patient",
        ),
        (CASES_SECTION + "extends: here", "extends itself"),
        ("cases: {file: c, columns: {agee: a}}", "Did you mean 'age'?"),
        ("cases: {file: c, columns: {hr: a}}", "belongs under events"),
        ("cases: {file: c, columns: {age: {column: a, unit: kg}}}", "cannot convert 'kg'"),
        ("cases: {file: c, columns: {sex: {column: a, codes: {femal: F}}}}", "mean 'female'?"),
    ],
)
def test_invalid_mapping_error_names_cause(tmp_path, text, expected):
    with pytest.raises(PeriopError, match=re.escape(expected)):
        load_mapping(str(write_site(tmp_path, text)))


def test_too_many_items_are_rejected(tmp_path):
    items = ", ".join(f"i{index}" for index in range(1001))
    text = (
        CASES_SECTION
        + f"events: {{v: {{file: v, case_id: id, time: t, items: {{hr: [{items}]}}}}}}"
    )
    with pytest.raises(PeriopError, match="at most 1000 items"):
        load_mapping(str(write_site(tmp_path, text)))


def test_extends_merges_keys_and_null_removes_key(tmp_path):
    text = "extends: cares\ncases: {columns: {age: null, weight: kg}}"
    mapping = load_mapping(str(write_site(tmp_path, text)))
    assert mapping.folder == "cares"
    assert {"age", "weight", "asa"} & mapping.cases.columns.keys() == {"weight", "asa"}


@pytest.mark.parametrize(
    ("name", "unit", "source_value", "expected"),
    [
        ("creatinine", "µmol/L", 88.4, 1),
        ("glucose", "mmol/L", 5.55, 100),
        ("total_bilirubin", "umol/l", 17.1, 1),
        ("bun", "mmol/L", 3.57, 10),
        ("calcium", "mEq/L", 5, 10.02),
        ("hb", "g/L", 130, 13),
        ("hba1c", "mmol/mol", 48, 6.543),
        ("platelet", "x10^9/L", 250, 250),
        ("wbc", "/µL", 7000, 7),
        ("bt", "°F", 98.6, 37),
        ("paco2", "kPa", 5.333, 40),
        ("fio2", "fraction", 0.4, 40),
        ("height", "in", 70, 177.8),
        ("age", "months", 18, 1.5),
        ("age", "yr", 70, 70),
        ("height", "inches", 70, 177.8),
        ("height", "[in_i]", 70, 177.8),
        ("weight", "[lb_av]", 110.23, 50),
        ("art_mbp", "mm[Hg]", 70, 70),
        ("bt", "Cel", 37, 37),
        ("bt", "[degF]", 98.6, 37),
        ("hr", "{beats}/min", 70, 70),
        ("platelet", "10*3/uL", 250, 250),
        ("egfr", "mL/min/{1.73_m2}", 60, 60),
        ("alt", "[IU]/L", 30, 30),
        ("peep", "cm[H2O]", 5, 5),
        ("nepi", "mg/kg/h", 0.006, 0.1),
    ],
)
def test_unit_conversion_matches_reference_value(name, unit, source_value, expected):
    conversion = find_unit_conversion(unit, load_dictionary()[name])
    assert source_value * conversion.scale + conversion.offset == pytest.approx(expected, rel=1e-3)


def test_reference_page_documents_every_key():
    page = (REPOSITORY_ROOT / "docs/site-mapping.md").read_text(encoding="utf-8")
    members = (vars(column_sections) | vars(sections)).values()
    models = [member for member in members if hasattr(member, "model_fields")]
    keys = {
        field_name
        for model in (*models, SiteMapping, Variable, EligibilityCriteria)
        for field_name in model.model_fields
    }
    assert [key for key in sorted(keys) if f"`{key}`" not in page] == []
