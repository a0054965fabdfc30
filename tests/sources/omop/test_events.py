"""Measurements and conditions, on CDM tables whose results are worked by hand."""

import pickle
import re

import pytest

from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import load_mapping
from periop.schema.omop_concepts import get_concept_sets, get_keys_by_concept
from periop.schema.units import is_known_unit
from periop.sources.site_source import open_site_source
from tests.omop_site import HEADERS, MAPPING, write_and_load_omop_site, write_omop_site
from tests.pipeline_runs import REPOSITORY_ROOT
from tests.site_files import get_event_values, get_findings

HB, CREATININE, HEART_RATE, SYSTOLIC = 3000963, 3016723, 3027018, 3004249


def test_concept_map_is_consistent():
    ids = [concept_id for ids in get_concept_sets().values() for concept_id in ids]
    assert len(ids) == len(set(ids))
    assert get_concept_sets().keys() <= load_dictionary().keys()
    assert all(map(is_known_unit, get_keys_by_concept("units").values()))


def test_results_of_unknown_order_on_day_of_surgery_are_not_preoperative(tmp_path):
    rows = [
        "2024-03-10,",
        "2024-03-10,2024-03-10 00:00:00",
        "2024-03-10,2024-03-10 09:00:00",
        "2024-03-11,2024-03-09 12:00:00",  # the columns disagree
        "2024-03-09,09/99",
        "2024-03-10,2024-03-10 08:59:00",
    ]
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        patient_count=6,
        measurement=[f"{n},{HB},2024-03-08,,13,8713" for n in range(1, 7)]
        + [f"{n},{HB},{row},8,8713" for n, row in enumerate(rows, start=1)],
    )
    assert cohort.cases["preop_hb"].to_list() == [13, 13, 13, 13, 13, 8]
    assert findings["omop_conflicting_time:measurement_datetime"] == 1
    assert findings["omop_unreadable_time:measurement_datetime"] == 1


def test_operation_with_only_date_or_discharge_time_has_no_later_result(tmp_path):
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        patient_count=2,
        procedure_occurrence=[
            "1,1,100,2024-03-10,2024-03-10 00:00:00,,1",
            "2,2,100,2024-03-15,2024-03-15 14:00:00,,2",
        ],
        visit_occurrence=[
            f"{n},{n},9201,2024-03-08,,2024-03-15,2024-03-15 14:00:00" for n in (1, 2)
        ],
        measurement=[
            f"{n},{HB},2024-03-{day},2024-03-{day} 06:00:00,{day},8713"
            for n in (1, 2)
            for day in ("07", "09", "10", "14")
        ],
    )
    assert cohort.cases["preop_hb"].to_list() == [9, 7]
    assert findings["omop_dated_at_discharge:visit_occurrence"] == 1


def test_utc_offsets_and_measurement_time_give_local_times(tmp_path):
    cohort, _ = write_and_load_omop_site(
        tmp_path,
        MAPPING + "time: {zone: Asia/Seoul}",
        patient_count=4,
        measurement=f"""
            person_id,measurement_concept_id,measurement_date,measurement_datetime,\
measurement_time,value_as_number,unit_concept_id
            1,{HB},2024-03-10,2024-03-09T15:00:00Z,,8,8713
            2,{HB},2024-03-10,2024-03-09T23:00:00Z,,8,8713
            3,{HB},2024-03-10,,08:00,8,8713
            4,{HB},2024-03-10,,10:00,8,8713
        """,
    )
    assert cohort.cases["preop_hb"].to_list() == [None, 8, 8, None]


def test_units_operators_and_value_concepts(tmp_path):
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        patient_count=3,
        measurement=[
            f"1,{CREATININE},2024-03-09,,88.4,8749,mg/dL",  # the concept takes precedence
            f"2,{CREATININE},2024-03-09,,176.8,0,umol/L",
            f"3,{CREATININE},2024-03-09,,0.2,8840,,4171756",
            f"1,{HB},2024-03-09,,12",
            f"2,{HB},2024-03-09,,12,12345",
            f"3,{HB},2024-03-09,,,8713,,,4124457",  # a concept, such as "normal", is no number
            f"1,{HEART_RATE},2024-03-09,,70",
            "1,3030354,2024-03-09,,55,8795",
            "1,4186043,2024-03-10",
            "2,555,2024-03-10,,,,,,4211334",
            "3,0,2024-03-09,,5",
            f"99,{HB},2024-03-09,,12",  # no patient of the cohort
        ],
    )
    cases, cohort_findings = cohort.cases, get_findings(cohort)
    assert cases["preop_creatinine"].to_list() == pytest.approx([1, 2, 0.2], rel=1e-3)
    assert cases["preop_hb"].to_list() == [None, None, None]
    assert cases["asa"].to_list() == [3, 4, None]
    assert cases.select("ward_hr", "preop_egfr").row(0) == (70, 55)
    assert cohort_findings["unknown_unit:preop_hb"] == ("error", 2)
    assert cohort_findings["bound:preop_creatinine"] == ("note", 1)
    assert findings["omop_no_value:measurement"] == findings["omop_unmapped_rows:measurement"] == 1


def test_mapping_extends_and_overrides_builtin_items(tmp_path):
    mapping = f"""
        format: omop
        omop: {{procedures: 100, intraoperative: true}}
        unit_spellings: {{g/L: concept 12345}}
        events:
          labs:
            items: {{preop_hb: [hb, {{name: 777, unit: g/dL}}], preop_creatinine: null}}
          vitals:
            items: {{art_sbp: {SYSTOLIC}}}
          support: {{file: measurements, items: {{ward_vent: {{name: 888, codes: {{1: 9}}}}}}}}
          monitor: {{file: monitor, patient_id: person_id, time: at, same_names: bis}}
    """
    cohort, _ = write_and_load_omop_site(
        tmp_path,
        mapping,
        patient_count=2,
        measurement=[
            *(f"1,{HB},2024-03-09,,110,12345", "2,777,2024-03-09,,12", "1,888,2024-03-09,,,,,,9"),
            f"1,{SYSTOLIC},2024-03-10,2024-03-10 09:30:00,120,8876",
        ],
        monitor="person_id,at,bis\n2,2024-03-10 09:05:00,45\n",
    )
    assert cohort.cases.select("preop_hb", "ward_vent").rows() == [(11, 1), (12, None)]
    assert "preop_creatinine" not in cohort.variables
    assert get_event_values(cohort) == {("1", "art_sbp", 30): 120, ("2", "bis", 5): 45}


def test_extending_mapping_keeps_removed_defaults_removed(tmp_path):
    mapping = "format: omop\nomop: {procedures: 1, intraoperative: true}\nevents: {labs: null}"
    write_omop_site(tmp_path, mapping)
    (tmp_path / "child.yml").write_text("extends: here\nformat: omop\nomop: {intraoperative: no}")
    events = load_mapping(str(tmp_path / "child.yml")).events
    assert events.keys() == {"ward_vitals", "assessments", "observations"}


@pytest.mark.parametrize(("setting", "expected"), [("", 0), (", diagnosis_codes: icd", 1)])
def test_conditions_by_ancestor_and_icd_code_before_admission(tmp_path, setting, expected):
    mapping = f"""
        format: omop
        omop: {{procedures: 100{setting}}}
        variables: {{frailty: {{label: Frailty, kind: flag, known: before}}}}
        history:
          local: {{file: conditions, code: concept_ids, flags: {{frailty: 20182}}}}
    """
    cohort, findings = write_and_load_omop_site(
        tmp_path,
        mapping,
        patient_count=7,
        condition_occurrence=[
            "1,900,2023-01-01",  # a descendant of diabetes mellitus
            "2,0,2023-01-01,,x,901",
            "3,0,2023-01-01,,25000",
            "4,201820,2024-03-08",  # on the day of admission
            "5,201820,2020-01-01,5",  # an old onset, recorded in the stay of the operation
            "6,902,2023-01-01",
            "7,0,2023-01-01,,local code",
        ],
        concept_ancestor=["201820,900", "20182,902"],
        concept=["901,Type 2 diabetes,ICD10CM,E11.9"],
    )
    assert cohort.cases["diabetes"].to_list() == [1, 1, expected, 0, 0, 0, 0]
    assert cohort.cases["frailty"].to_list() == [0, 0, 0, 0, 0, 1, 0]
    assert findings["omop_unmapped_rows:condition_occurrence"] == 2 - expected


def test_partition_without_filler_rows_reaches_cluster_worker(tmp_path):
    rows = [f"1,{HB},2024-03-09,,12.5,8713", "", HEADERS["measurement"], f"1,{HB},2024-03-08,,9"]
    mapping = load_mapping(str(write_omop_site(tmp_path, measurement=rows)))
    labs = mapping.events["labs"]
    [partition] = pickle.loads(
        pickle.dumps(open_site_source(mapping, tmp_path).partition_table(labs))
    )
    [table] = partition.open_tables(labs, ())
    assert next(table.read_batches(["value"]))["value"].tolist() == ["12.5", "9"]


def test_documented_mappings_load_and_page_lists_every_key(tmp_path):
    page = (REPOSITORY_ROOT / "docs/omop.md").read_text("utf-8")
    examples = [text for text in re.findall(r"```yaml\n(.*?)```", page, re.S) if "format:" in text]
    assert len(examples) == 3
    for text in examples:
        (tmp_path / "site.yml").write_text(text, "utf-8")
        settings = load_mapping(str(tmp_path / "site.yml")).omop
    assert [key for key in settings.model_dump() if f"| `{key}` |" not in page] == []
