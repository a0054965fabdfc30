"""The built-in mappings on the open datasets. The expected values are the published ones."""

import shutil

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from periop.core.parameters import load_parameters
from periop.evaluation.clinical_scores.registry import compute_site_scores
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort_checks import require_trainable_cohort
from periop.schema.mapping import load_mapping
from periop.schema.units import UnitConversion, find_unit_conversion
from tests.site_files import get_column_by_case, get_findings, load_site_cohort, write_site


@pytest.fixture(scope="module")
def vitaldb_cohort(open_data_root):
    return load_site_cohort("vitaldb", open_data_root)


def test_vitaldb_preoperative_cohort_includes_short_operations(vitaldb_cohort):
    study_cases = vitaldb_cohort.study_cases
    assert (study_cases.height, study_cases["outcome"].sum()) == (5989, 51)


def test_vitaldb_categories_match_procedure_names(vitaldb_cohort):
    def get_sites(condition):
        return set(vitaldb_cohort.cases.filter(condition)["surgical_site"])

    name, department = pl.col("procedure_text").str.to_lowercase(), pl.col("department")
    is_pelvic = department.is_in(["urology", "gynaecology and obstetrics"])
    is_resection = pl.col("operation_type").str.ends_with("resection")
    assert get_sites(is_pelvic & is_resection) == {"urinary_and_reproductive"}
    assert get_sites(
        name.str.contains("prostat|nephrect|kidney transplantation$")
        & ~name.str.contains("pancreas")
    ) == {"urinary_and_reproductive"}
    assert get_sites(name.str.contains("^lung|pneumon")) == {"respiratory"}
    assert get_sites(name.str.contains("liver|hepat|esoph|gastr|colect|pancreat")) == {"digestive"}
    assert get_sites(name.str.contains("thyroid")) == {"other"}  # as 0G is at INSPIRE
    assert vitaldb_cohort.cases["asa"].max() == 4
    inspire_levels = load_mapping("inspire").cases.columns["department"].codes
    assert set(vitaldb_cohort.cases["department"]) <= set(inspire_levels)


def test_vitaldb_sort_score_includes_vascular_term(vitaldb_cohort):
    cases = vitaldb_cohort.cases.with_columns(
        sort=compute_site_scores(vitaldb_cohort, "before_surgery")[0][0].values
    )
    is_baseline = (
        (pl.col("asa") < 3) & (pl.col("age").is_between(18, 64)) & (pl.col("emergency") == 0)
    )
    risks = cases.filter(is_baseline, operation_type="vascular")["sort"].to_numpy()
    assert len(risks) > 50
    np.testing.assert_allclose(logit(risks), -7.366 + 0.712)


def test_vitaldb_matches_published_cohort(open_data_root):
    cohort = load_site_cohort("vitaldb", open_data_root, prediction_time="end_of_surgery")
    require_trainable_cohort(cohort)
    study_cases = cohort.study_cases
    assert (cohort.cases.height, study_cases.height, study_cases["outcome"].sum()) == (
        6388,
        5968,
        51,
    )
    assert study_cases.filter(outcome=1)["patient_id"].n_unique() == 45
    assert cohort.cases.filter(age=90).height == 8  # written >89


def test_vitaldb_preoperative_predictors_exclude_intraoperative_variables(vitaldb_cohort):
    variables = resolve_predictors(
        [vitaldb_cohort], "before_surgery", load_parameters().predictors
    ).variables
    assert "preop_albumin" in variables
    assert not [name for name in variables if name.startswith(("total_", "duration"))]


def test_vitaldb_and_inspire_declare_patient_overlap(vitaldb_cohort):
    assert "share patients" in vitaldb_cohort.site.notes[0]
    assert vitaldb_cohort.site.overlaps == ("inspire",)
    assert load_mapping("inspire").overlaps == ("vitaldb",)


def test_vitaldb_preoperative_labs_fill_missing_values(open_data_root, vitaldb_cohort, tmp_path):
    (tmp_path / "vitaldb").mkdir()
    shutil.copy(open_data_root / "vitaldb/clinical_data.csv", tmp_path / "vitaldb")
    case_id = vitaldb_cohort.cases.filter(pl.col("preop_hb").is_null())["case_id"][0]
    rows = [
        f"{case_id},-9000,hb,9.1",
        f"{case_id},-600,hb,9.5",
        f"{case_id},60,hb,7",
        "1,-600,hb,5",
    ]
    rows += ["1,-600,lac,2.2", "2,5000,lac,8"]
    (tmp_path / "vitaldb/lab_data.csv").write_text("\n".join(["caseid,dt,name,result", *rows]))
    cohort = load_site_cohort("vitaldb", tmp_path)
    expected = get_column_by_case(vitaldb_cohort, "preop_hb") | {case_id: 9.5}
    assert get_column_by_case(cohort, "preop_hb") == expected
    assert [get_column_by_case(cohort, "preop_lactate")[case] for case in "12"] == [2.2, None]


def test_vitaldb_items_match_published_parameter_lists(open_data_root):
    mapping = load_mapping("vitaldb")
    for table, file_stem in (("labs", "lab_parameters"), ("recordings", "track_names")):
        parameters = pl.read_csv(open_data_root / f"vitaldb/{file_stem}.csv", infer_schema=False)
        units = dict(parameters.select("Parameter", "Unit").rows())
        assert {item.name for _, item in mapping.events[table].variable_item_pairs} <= units.keys()
        for name, item in mapping.events[table].variable_item_pairs:
            if table == "labs" and (unit := units[item.name]):
                conversion = find_unit_conversion(unit, mapping.dictionary[name])
                assert conversion == UnitConversion(), name


def test_cares_predictors_exclude_leaking_columns(open_data_root):
    cohort = load_site_cohort("cares", open_data_root)
    require_trainable_cohort(cohort)
    assert (cohort.study_cases.height, cohort.study_cases["outcome"].sum()) == (90_785, 539)
    assert cohort.cases["anaemia_grade"].min() == 0  # None is a grade, not a missing value
    variables = resolve_predictors(
        [cohort], "before_surgery", load_parameters().predictors
    ).variables
    columns = load_mapping("cares").cases.columns
    source_names = " ".join(columns[name].column.lower() for name in variables if name in columns)
    for word in ("mortality", "death", "icu", "postop", "intraop", "indexno"):
        assert word not in source_names


def test_cares_target_leakage_is_detected(open_data_root, tmp_path):
    mapping = """
        folder: cares
        variables:
          died_ever: {label: Died, kind: category, known: before}
          days: {label: Days, kind: measurement, known: before}
        cases:
          file: cares
          columns: {age: AGE, died_ever: Mortality, days: DaysbetweenDeathandoperation}
        outcome: {kind: 30_day, died_in_30_days: thirtydaymortality}
    """
    findings = get_findings(load_site_cohort(write_site(tmp_path, mapping), open_data_root))
    assert findings.keys() == {"gives_outcome_away:died_ever", "gives_outcome_away:days"}


def test_physionet_2012_matches_published_cohort(open_data_root):
    cohort = load_site_cohort("physionet2012", open_data_root)
    require_trainable_cohort(cohort)
    assert (cohort.study_cases.height, cohort.study_cases["outcome"].sum()) == (8000, 1122)
    assert cohort.cases["assigned_split"].value_counts()["count"].to_list() == [4000, 4000]
    assert get_findings(cohort)["no_events:cases"] == ("warning", 10)
    assert cohort.cases["comparator_sofa"].min() == 0  # -1 is missing
    fio2 = cohort.events.filter(variable="fio2").select(pl.col("value").median()).collect()
    assert fio2.item() == 50
