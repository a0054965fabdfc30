"""Value decoding: latest-value selection, per-row units, composite cells, codes and infusions."""

import numpy as np
import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.harmonization.cohort import define_cohort, harmonize_tables, ingest_source
from periop.harmonization.plan_compiler import TrainedInputs
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import load_mapping
from periop.sources.files import locate_files
from tests.harmonization.two_case_site import (
    CASES_CSV,
    SITE_MAPPING,
    format_events_section,
    load_cohort_with_labs,
    load_two_case_cohort,
)
from tests.site_files import (
    get_column_by_case,
    get_event_values,
    get_findings,
    write_and_load_site,
    write_site,
)

UNIT_HEADER = "pt,time,item,value,Units"
HISTORY_SECTION_TEMPLATE = (
    "history: {dx: {file: dx, patient_id: pt, code: icd, all_before_surgery: true%s}}"
)
INFUSION_MAPPING = """
cases: {file: cases, case_id: op, start: start, end: end, columns: {weight: kg}}
outcome: {died_in_hospital: died}
events:
  pumps:
    {file: pumps, case_id: op, time: from, end: to, item: item, value: value,
     same_names: [nepi, ns]}
"""


@pytest.mark.parametrize("names", [("lab", "gas"), ("gas", "lab")])
def test_latest_value_is_selected_across_tables(tmp_path, names):
    mapping = (
        SITE_MAPPING
        + "events:\n"
        + "".join(format_events_section("preop_hb: Hb", name) for name in names)
    )
    lab = "pt,time,item,value\np1,2021-01-05 07:00,Hb,14\np2,2021-07-02 08:00,Hb,10\n"
    gas = "pt,time,item,value\np1,2021-04-06 08:00,Hb,7\np2,2021-07-01 08:00,Hb,12\n"
    cohort = load_two_case_cohort(tmp_path, mapping, lab=lab, gas=gas)
    assert get_column_by_case(cohort, "preop_hb") == {"a": 7, "b": 10}


@pytest.mark.parametrize(
    "keys", ["", "unit_column: Units,", "unit_list: {file: labs, item: item, unit: Units},"]
)
def test_units_are_converted_per_row(tmp_path, keys):
    rows = ["p1,2021-04-05 09:00,Cr,88.4,µmol/L", "p2,2021-07-01 09:00,Cr,2,mg/dL"]
    cohort = load_cohort_with_labs(tmp_path, "preop_creatinine: Cr", rows, keys, UNIT_HEADER)
    assert get_column_by_case(cohort, "preop_creatinine") == pytest.approx(
        {"a": 1, "b": 2}, rel=1e-3
    )


@pytest.mark.parametrize("unit", ["mmHg", "mikromol/l"])
def test_unconvertible_unit_gives_missing_value(tmp_path, unit):
    rows = [f"p1,2021-04-05 09:00,Cr,8.84,{unit}", "p2,2021-07-01 09:00,Cr,2,mg/dL"]
    cohort = load_cohort_with_labs(tmp_path, "preop_creatinine: Cr", rows, header=UNIT_HEADER)
    assert get_column_by_case(cohort, "preop_creatinine")["a"] is None
    assert get_findings(cohort)["unknown_unit:preop_creatinine"] == ("error", 1)
    spelling = f"unit_spellings: {{umol/L: {unit}}}"
    cohort = load_cohort_with_labs(
        tmp_path, "preop_creatinine: Cr", rows, header=UNIT_HEADER, extra_mapping=spelling
    )
    assert get_column_by_case(cohort, "preop_creatinine")["a"] == pytest.approx(0.1, rel=1e-3)


def test_blank_unit_among_converted_units_requires_default(tmp_path):
    rows = ["p1,2021-04-05 09:00,CRP,20,", "p2,2021-07-01 09:00,CRP,20,mg/L"]
    cohort = load_cohort_with_labs(tmp_path, "preop_crp: CRP", rows, header=UNIT_HEADER)
    assert get_findings(cohort)["mixed_units:preop_crp"] == ("error", 1)
    cohort = load_cohort_with_labs(
        tmp_path, "preop_crp: {name: CRP, unit: mg/L}", rows, header=UNIT_HEADER
    )
    assert get_column_by_case(cohort, "preop_crp") == {"a": 2, "b": 2}
    assert cohort.findings.filter(severity="error").is_empty()


def test_ward_names_in_unit_column_are_ignored(tmp_path):
    rows = ["p1,2021-04-05 09:00,Hb,9,ICU", "p2,2021-07-01 09:00,Hb,12,Ward 5"]
    cohort = load_cohort_with_labs(tmp_path, "preop_hb: Hb", rows, header=UNIT_HEADER)
    assert get_column_by_case(cohort, "preop_hb") == {"a": 9, "b": 12}
    assert cohort.findings.filter(severity="error").is_empty()


def test_conflicting_unit_list_raises(tmp_path):
    keys = "unit_list: {file: units, item: item, unit: unit},"
    units = "item,unit\nCRP,mg/L\nCRP,mg/dL\n"
    with pytest.raises(PeriopError, match="several units for 'CRP'"):
        load_cohort_with_labs(
            tmp_path, "preop_crp: CRP", ["p1,2021-04-05 09:00,CRP,20"], keys, units=units
        )


def test_unit_column_applies_to_case_and_wide_tables(tmp_path):
    mapping = SITE_MAPPING.replace("age: age", "weight: {column: age, unit_column: scale}")
    items = "ward_hr: HR, ward_bt: {name: T, unit_column: U}"
    mapping += f"events: {{v: {{file: v, patient_id: pt, time: time, items: {{{items}}}}}}}"
    cases = pl.read_csv(CASES_CSV.encode()).with_columns(scale=pl.Series(["kg", "[lb_av]"]))
    ward = "pt,time,HR,T,U\np1,2021-04-05 09:00,70,98.6,[degF]\np2,2021-07-01 09:00,80,38,Cel\n"
    cohort = load_two_case_cohort(tmp_path, mapping, cases=cases, v=ward)
    assert get_column_by_case(cohort, "weight") == pytest.approx({"a": 50, "b": 36.287}, rel=1e-4)
    assert get_column_by_case(cohort, "ward_bt") == pytest.approx({"a": 37, "b": 38})


def test_unit_column_is_detected_by_header(tmp_path):
    mapping = SITE_MAPPING.replace("age: age", "weight: age")
    mapping += "events: {v: {file: v, patient_id: pt, time: time, items: {preop_crp: CRP}}}"
    cases = pl.read_csv(CASES_CSV.encode()).with_columns(age_unit=pl.Series(["kg", "lb"]))
    results = "pt,time,CRP,Unit\np1,2021-04-05 09:00,20,mg/L\np2,2021-07-01 09:00,2,mg/dL\n"
    cohort = load_two_case_cohort(tmp_path, mapping, cases=cases, v=results)
    assert get_column_by_case(cohort, "weight") == pytest.approx({"a": 50, "b": 36.287}, rel=1e-4)
    assert get_column_by_case(cohort, "preop_crp") == {"a": 2, "b": 2}
    mapping_without_units = mapping.replace(
        "weight: age", "weight: {column: age, unit_column: none}"
    )
    cohort = load_two_case_cohort(tmp_path, mapping_without_units, cases=cases)
    assert get_column_by_case(cohort, "weight")["b"] == 80


def test_blood_pressure_cell_is_split_into_components(tmp_path):
    cells = {5: "92/48", 10: "120 / 80 (93)", 15: "110", 20: "100/-"}
    rows = [f"p1,2021-04-06 09:{minute:02},BP,{cell}" for minute, cell in cells.items()]
    readings = get_event_values(
        load_cohort_with_labs(tmp_path, "nibp_sbp: BP, nibp_dbp: BP, nibp_mbp: BP", rows)
    )
    assert {(name[5:], minute): value for (_, name, minute), value in readings.items()} == {
        **{("sbp", 5): 92, ("sbp", 10): 120, ("sbp", 15): 110, ("sbp", 20): 100},
        **{("dbp", 5): 48, ("dbp", 10): 80, ("mbp", 10): 93},
    }


def read_diagnosis_flags(data_root, cell, extra_keys="", header="pt,icd"):
    cohort = load_two_case_cohort(
        data_root, SITE_MAPPING + HISTORY_SECTION_TEMPLATE % extra_keys, dx=f"{header}\np1,{cell}\n"
    )
    row = cohort.cases.row(0, named=True)
    return {
        name for name, variable in cohort.variables.items() if variable.kind == "flag" and row[name]
    }, cohort


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("I10;E11.9", {"hypertension", "diabetes"}),
        ('"Z00.0, J44.1 | N18.3"', {"copd", "chronic_kidney_disease"}),
        ("I48.0 I63.9", {"atrial_fibrillation", "stroke", "cerebrovascular_disease"}),
        ("E03.9 Hypothyroidism on 250 mcg", {"thyroid_disease"}),
        ("ICD//10//I10", {"hypertension"}),
        ("ICD9CM:428.0", {"heart_failure"}),
        ("I11.0", {"hypertension", "heart_failure"}),
        ("I13.2", {"hypertension", "heart_failure"}),
        ("I15.0;E09.9", {"hypertension", "diabetes"}),
        ("I42", {"heart_failure"}),
        ("I43", {"heart_failure"}),
        ("I42.1", set()),  # Quan's list omits hypertrophic cardiomyopathy
        ("25000;4019", {"diabetes", "hypertension"}),
        ("70.54", {"chronic_hepatitis", "liver_disease"}),
        ("E0060;E001.1;E8788", set()),  # ICD-9's external causes
        ("E030", {"thyroid_disease"}),
        ("250000008", set()),
    ],
)
def test_each_code_in_a_cell_sets_its_flags(tmp_path, cell, expected):
    assert read_diagnosis_flags(tmp_path, cell)[0] == expected


def test_ambiguous_icd_code_requires_code_system(tmp_path):
    flags, cohort = read_diagnosis_flags(tmp_path, "V56.0")
    assert (flags, get_findings(cohort)["ambiguous_codes:dx"]) == (set(), ("error", 1))
    expected = {"chronic_kidney_disease"}
    assert read_diagnosis_flags(tmp_path, "V56.0", ", code_system: icd9")[0] == expected
    assert read_diagnosis_flags(tmp_path, "V56.0,9", header="pt,icd,icd_version")[0] == expected
    assert (
        read_diagnosis_flags(tmp_path, "V56.0,ICD-10", ", code_system_column: x", "pt,icd,x")[0]
        == set()
    )
    assert read_diagnosis_flags(tmp_path, "25000,CPT", header="pt,icd,code system")[0] == set()


def test_custom_prefixes_match_codes_of_same_icd_revision(tmp_path):
    keys = ", flags: {thyroid_disease: E00-E07, asthma: H33, diabetes: 250}"
    assert read_diagnosis_flags(tmp_path, "E0060;H33z.;250.01", keys)[0] == {"asthma", "diabetes"}


def test_code_list_in_case_column_sets_flag(tmp_path):
    mapping = """
    cases:
      file: cases
      columns:
        diabetes: {column: dx, prefixes: {1: E10-E14}, otherwise: 0}
        heart_failure: {column: dx, codes: {1: CHF, 0: ""}, otherwise: 0}
    outcome: {died_in_hospital: died}
    """
    cases = write_and_load_site(
        tmp_path, mapping, cases="dx,died\nI10;E11.9,0\nHTN; CHF,1\n,0\n"
    ).cases
    assert cases.select("diabetes", "heart_failure").rows() == [(1, 0), (0, 1), (None, 0)]


def test_asa_class_is_not_carried_between_operations(tmp_path):
    cases = CASES_CSV.replace("p2", "p1") + "c,p1,80,2021-07-01 08:00,2021-07-03 09:00,,,\n"
    rows = ["p1,2021-04-06,ASA,2", "p1,2021-07-02,ASA,4"]
    cohort = load_cohort_with_labs(tmp_path, "asa: ASA", rows, cases=cases)
    assert get_column_by_case(cohort, "asa") == {"a": 2, "b": 4, "c": None}


def read_infusions(data_root, rows):
    pumps = pl.DataFrame(rows, ["from", "to", "item", "value"], orient="row").with_columns(
        op=pl.lit("a")
    )
    cohort = write_and_load_site(
        data_root, INFUSION_MAPPING, cases="op,start,end,kg,died\na,0,100,70,0\n", pumps=pumps
    )
    return {(name, minute): value for (_, name, minute), value in get_event_values(cohort).items()}


def test_end_time_stops_rates_and_timestamps_amounts(tmp_path):
    rows = [(10, 30, "nepi", 0.25), (30, 50, "nepi", 0.5), (90, None, "nepi", 1.0)]
    rows += [(0, 40, "ns", 500.0), (80, 160, "ns", 1000.0)]
    assert read_infusions(tmp_path, rows) == {
        **{("nepi", 10): 0.25, ("nepi", 30): 0.5, ("nepi", 50): 0, ("nepi", 90): 1},
        ("ns", 40): 500,
    }


@pytest.mark.parametrize("seed", range(5))
def test_infusion_steps_match_per_minute_sum(tmp_path, seed):
    rng = np.random.default_rng(seed)
    starts, rates = rng.integers(-50, 120, 12), rng.integers(1, 9, 12) / 16
    ends = starts + rng.integers(1, 60, 12)
    steps = sorted(
        read_infusions(tmp_path, list(zip(starts, ends, ["nepi"] * 12, rates, strict=True))).items()
    )
    for minute in range(101):
        level = [0, *(value for (_, step_minute), value in steps if step_minute <= minute)][-1]
        assert level == rates[(starts <= minute) & (minute < ends)].sum()


def test_trained_inputs_override_code_lists_and_levels(tmp_path):
    department = "department: {column: op, codes: {cardiothoracic: a, urology: b}}"
    mapping = SITE_MAPPING.replace("age: age", department) + HISTORY_SECTION_TEMPLATE % ""
    site = write_site(tmp_path, mapping, cases=CASES_CSV, dx="pt,icd\np1,I11.9\np2,401.9\n")
    trained_variable = load_dictionary()["hypertension"].model_copy(
        update={"icd10": ("I10",), "icd9": ()}
    )
    trained_inputs = TrainedInputs(
        {"hypertension": trained_variable}, {"department": ["a", "urology"]}
    )
    raw_tables = ingest_source(locate_files(load_mapping(str(site)), tmp_path), trained_inputs)
    cases = harmonize_tables(
        raw_tables, define_cohort([raw_tables], "auto", load_parameters().cohort)
    ).cases
    assert cases.select("hypertension", "department").rows() == [(0, "a"), (1, "urology")]


@pytest.mark.parametrize("spelling", ["2+", "[2+]"])
def test_spelling_with_plus_sign_is_not_split(tmp_path, spelling):
    mapping = f"""
    variables:
      proteinuria: {{label: Proteinuria, kind: ordinal, known: before, low: 0, high: 4,
                    spellings: {{3: {spelling}}}}}
    cases: {{file: cases, case_id: op, columns: {{proteinuria: protein}}}}
    outcome: {{died_in_hospital: died}}
    """
    cohort = write_and_load_site(tmp_path, mapping, cases="op,protein,died\na,2+,0\nb,0,1\n")
    assert get_column_by_case(cohort, "proteinuria") == {"a": 3, "b": 0}
