"""Tests of labelled ordinals, derived inputs and unit mismatches, at a site like CARES."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import periop
from periop import PeriopError
from periop.bundle.migrations import migrate_record
from periop.schema.mapping import load_mapping
from tests.flat_site import create_run, generate_flat_site
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, PipelineRun, wait_for_exit_code
from tests.site_files import load_site_cohort

MAPPING = """
variables:
  kidney_grade:
    {label: Kidney grade, kind: ordinal, known: before, low: 1, high: 6, worse: high,
     derived: {grade_of: preop_egfr, below: [90, 60, 45, 30, 15]}}
  index: {label: Cardiac index score, kind: ordinal, known: before, low: 0, high: 3,
          derived: {sum_of: [heart_failure, stroke], other_points: 1}}
  illnesses: {label: Number of illnesses, kind: ordinal, known: before, low: 0, high: 2,
              derived: {sum_of: [heart_failure, stroke]}}
cases:
  file: cases
  case_id: case
  columns:
    age: age
    sex: {column: sex, codes: {female: [M, Doña Inés], male: H}}
    asa: {column: asa, codes: {1: I, 2: II, 3: III, 4: [IV-VI, IV, V]}}
    anaesthesia: {column: anaesthesia, codes: {general: GA, regional: RA}}
    kidney_grade: {column: grade, codes: {1: G1, 2: G2, 3: G3a, 4: G3b, 5: G4, 6: G5}}
    emergency: emergency
    department: department
    preop_egfr: egfr
    preop_creatinine: creatinine
    preop_glucose: glucose
    heart_failure: heart_failure
    stroke: stroke
    index: index
    height: height
    weight: weight
outcome: {died_in_hospital: died}
"""
KIDNEY_GRADE_LABELS = ["G1", "G2", "G3a", "G3b", "G4", "G5"]
VALID_CASE = {"age": 70, "sex": "male", "asa": 4, "anaesthesia": "general", "emergency": 1}
VALID_CASE |= {"department": "urology", "preop_egfr": 20, "kidney_grade": 5}
VALID_CASE |= {"preop_creatinine": 1.2, "preop_glucose": 108}
VALID_CASE |= {"heart_failure": 1, "stroke": 1, "index": 2}
VALID_CASE |= {"height": 180, "weight": 81, "bmi": 25, "illnesses": 2}


def simulate_cases(case_count=900):
    rng = np.random.default_rng(0)
    egfr, asa = rng.uniform(5, 130, case_count).round(1), rng.integers(4, size=case_count)
    flags = rng.integers(2, size=(4, case_count))
    y_true = rng.random(case_count) < expit(asa - egfr / 50 + flags[0] + flags[1] - 3)
    grades = np.array(KIDNEY_GRADE_LABELS, object)[5 - np.digitize(egfr, [15, 30, 45, 60, 90])]
    is_measured = rng.random(case_count) > 0.12
    return pd.DataFrame(
        {
            "case": np.arange(case_count),
            "age": rng.integers(18, 90, case_count),
            "sex": ["Doña Inés", *rng.choice(["M", "H"], case_count - 1)],
            "asa": np.where(
                rng.random(case_count) < 0.045, None, np.array(["I", "II", "III", "IV-VI"])[asa]
            ),
            "anaesthesia": rng.choice(["GA", "RA"], case_count),
            "department": rng.choice(["Urology", "Orthopaedics"], case_count),
            "egfr": np.where(is_measured, egfr, np.nan),
            "grade": np.where(is_measured, grades, None),
            "creatinine": rng.uniform(0.5, 4, case_count).round(1),
            "glucose": rng.integers(70, 250, case_count),
            **dict(zip(["heart_failure", "stroke", "emergency"], flags, strict=False)),
            "index": flags[0] + flags[1] + flags[3],
            "height": rng.integers(150, 190, case_count),
            "weight": rng.integers(50, 100, case_count),
            "died": y_true.astype(int),
        }
    )


def write_site(directory, cases, mapping=MAPPING):
    run = generate_flat_site().write_files(directory, mapping=mapping)
    cases.to_csv(run.data_root / "north" / "cases.csv", index=False)
    return run


@pytest.fixture(scope="module")
def run(cached_directory):
    def train_model(directory):
        run = write_site(directory, simulate_cases())
        overrides = {"models": "logistic", "split.design": "holdout"}
        process = run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides)
        assert wait_for_exit_code(process) == 0, run.log_text

    return create_run(cached_directory("graded_site", train_model))


@pytest.fixture(scope="module")
def calculator(run):
    return periop.load_bundle(run.latest_directory / "bundle")


def predict_case(calculator, **changes):
    return calculator.predict(pd.DataFrame([VALID_CASE | changes])).iloc[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"kidney_grade": "G4"},
        {"kidney_grade": None},
        {"bmi": None, "illnesses": None},
        {"asa": "IV-VI"},
        {"asa": "V"},
        {"asa": "4E", "emergency": None},
        {"sex": "H"},
        {"anaesthesia": "GA"},
        {"preop_creatinine": "106.08 umol/L"},
        {"preop_glucose": "5.9947 mmol/L"},
    ],
)
def test_alternative_spellings_and_derived_values_give_same_risk(calculator, changes):
    expected = predict_case(calculator)["risk"]
    assert predict_case(calculator, **changes)["risk"] == pytest.approx(expected, rel=1e-4)


def test_site_codes_override_default_spellings(calculator):
    female_risk = predict_case(calculator, sex="female")["risk"]
    assert (
        predict_case(calculator, sex="M")["risk"] == female_risk != predict_case(calculator)["risk"]
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"preop_egfr": 100, "kidney_grade": "G5"}, "Kidney grade is G5, but its parts give G1"),
        ({"kidney_grade": 4}, "Kidney grade is G3b, but its parts give G4"),
        ({"kidney_grade": "G7"}, "Kidney grade is 'G7'.* Accepted: G1, G2, G3a, G3b, G4, G5$"),
        ({"preop_egfr": None}, "eGFR before surgery is blank, although Kidney grade is given"),
        ({"preop_egfr": 2200}, "eGFR before surgery is 2200 mL/min/1.73m², which is impossible"),
        ({"index": 1}, "Cardiac index score is 1, but its parts give 2 to 3"),
        ({"index": None}, "Cardiac index score is blank, although its parts give 2 to 3"),
        ({"bmi": 35}, "Body mass index is 35 kg/m², but its parts give 25"),
        ({"asa": "4E", "emergency": 0}, "Emergency surgery is no, but the ASA class is '4E'"),
        ({"asa": 5}, "ASA class is '5', which too few .* Accepted: I, II, III, IV-VI$"),
        ({"asa": None}, "Required inputs are unknown: ASA class$"),
        ({"age": 8}, "Age is 8 years, and the model learnt from patients of 1"),
        ({"anaesthesia": "neuraxial"}, "Type .* 'neuraxial'.* Accepted: general, regional$"),
        ({"department": "Urolgy"}, "Department is 'urolgy'.* Accepted: orthopaedics, urology$"),
        ({"preop_creatinine": 28}, "Creatinine .* unit is in doubt.* '28 µmol/L' or '28 mg/dL'$"),
        ({"preop_glucose": 6}, "Glucose .* unit is in doubt.* '6 mmol/L' or '6 mg/dL'$"),
    ],
)
def test_inconsistent_or_unseen_input_is_refused(calculator, changes, expected):
    row = predict_case(calculator, **changes)
    assert pd.isna(row["risk"])
    assert re.match(expected, row["reason"])


def test_extreme_value_with_explicit_unit_is_scored_with_warning(calculator):
    row = predict_case(calculator, preop_creatinine="28 mg/dL")
    assert row["risk"] > 0
    assert row["warnings"] == "Outside the training range: preop_creatinine."


def test_missing_required_inputs_are_refused(calculator):
    for names in (["sex"], calculator.manifest.required[:-1]):
        scores = calculator.predict(pd.DataFrame([{name: VALID_CASE[name] for name in names}]))
        assert scores["reason"].item().startswith("Required inputs are unknown")


def test_column_unit_mismatch_also_refuses_typical_values(calculator):
    cases = pd.DataFrame([VALID_CASE] * 30).assign(
        preop_glucose=[*[7] * 27, 60, "108 mg/dL", "6 mmol/L"]
    )
    scores = calculator.predict(cases)
    assert "in a column whose values are mostly outside" in scores["reason"][27]
    assert scores["risk"].notna().tolist() == [False] * 28 + [True] * 2


def test_bundle_stores_labels_and_derivations_but_no_rare_spelling(run, calculator):
    inputs = calculator.inputs.set_index("variable")
    assert inputs["categories"]["kidney_grade"] == tuple(KIDNEY_GRADE_LABELS)
    assert inputs["derived_from"][inputs["derived_from"].astype(bool)].to_dict() == {
        "kidney_grade": ("preop_egfr",),
        "bmi": ("height", "weight"),
        "illnesses": ("heart_failure", "stroke"),
    }
    assert "Inés" not in (run.latest_directory / "bundle" / "manifest.json").read_text("utf-8")


def test_cohort_derives_missing_values_and_counts_contradictions(tmp_path):
    cases = simulate_cases(60)
    cases.loc[:6, "egfr"] = [90, 89.9, 60, 45, 30, 15, 14.9]
    cases.loc[:6, "grade"] = None
    cases.loc[7, ["egfr", "grade"]] = 100, "G5"
    run = write_site(tmp_path, cases)
    cohort = load_site_cohort(run.site, run.data_root, conf_directory=run.conf_directory)
    grades = cohort.cases.to_pandas().set_index("case_id")["kidney_grade"]
    assert grades[list("01234567")].tolist() == [1, 2, 2, 3, 4, 5, 6, 6]
    assert cohort.findings.filter(check="contradiction").select("subject", "count").rows() == [
        ("kidney_grade", 1)
    ]


def test_number_that_conflicts_with_site_labels_is_refused(run):
    calculator = periop.load_bundle(
        run.latest_directory / "bundle", run.conf_directory / "sites" / "north.yml"
    )
    cases = simulate_cases()[1:3].assign(asa="II", egfr=[35, 70], grade=["4", "2"])
    reasons = calculator.predict(cases)["reason"]
    assert reasons[1].startswith("Kidney grade is '4', which is not understood")
    assert pd.isna(reasons[2])


def test_external_site_inherits_derivation_rules(run, tmp_path):
    cases = simulate_cases(60)
    mapping_without_derivations = "cases:" + re.sub(
        r".*kidney_grade.*\n|.*index: index\n", "", MAPPING.split("cases:")[1]
    )
    external_run = write_site(tmp_path, cases.drop(columns="grade"), mapping_without_derivations)
    bundle = run.latest_directory / "bundle"
    calculator = periop.load_bundle(bundle, external_run.conf_directory / "sites" / "north.yml")
    case_batch, _ = calculator.read_cases(cases, None)
    column = list(calculator.manifest.predictors.numeric_variables).index("kidney_grade")
    expected = cases["grade"].map(
        {label: grade for grade, label in enumerate(KIDNEY_GRADE_LABELS, 1)}
    )
    np.testing.assert_array_equal(case_batch.numeric_values[:, column], expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("45, 30, 15]", "45]", "3 cutoff.* give 4 grades"),
        ("grade_of: preop_egfr", "grade_of: preop_egf", "Did you mean 'preop_egfr'"),
        ("grade_of: preop_egfr", "grade_of: total_ebl", "known later"),
        ("grade_of: preop_egfr", "grade_of: sex", "must be a recorded number"),
        ("grade_of: preop_egfr", "sum_of: preop_egfr", "give either grade_of"),
        ("high: 6, worse: high", "high: 6, labels: {one: G1}", "'one' must be a number"),
    ],
)
def test_invalid_derivation_rule_raises(tmp_path, old, new, message):
    (tmp_path / "site.yml").write_text(MAPPING.replace(old, new), "utf-8")
    with pytest.raises(PeriopError, match=message):
        load_mapping(str(tmp_path / "site.yml"))


def test_cares_format_1_migration_adds_derivations_and_requires_asa():
    mapping = load_mapping("cares")
    names = ["asa", "kidney_disease_grade", "rcri_points"]
    stored = {
        "site": {"title": mapping.title},
        "required": ["age", "anaemia_grade"],
        "inputs": {
            name: {"missing_share": fraction}
            for name, fraction in {"age": 0, "asa": 0.053, "anaemia_grade": 0.044}.items()
        },
        "predictors": {"variables": {name: {} for name in names}},
    }
    migrated = migrate_record("manifest", stored, 1)
    assert migrated["required"] == ["age", "asa"]
    for name in names[1:]:
        expected = json.loads(mapping.dictionary[name].derived.model_dump_json())
        rule = migrated["predictors"]["variables"][name]["derived"]
        assert migrate_record("derivation", rule, 1) == expected


@pytest.mark.parametrize("site", ["cares", "vitaldb"])
def test_refusal_rate_is_low_on_real_data(open_data_root, tmp_path, site):
    run = PipelineRun(open_data_root, tmp_path, site)
    overrides = {"models": "logistic", "split.design": "holdout", "split.inner_folds": 1}
    process = run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides)
    assert wait_for_exit_code(process) == 0, run.log_text
    scores = periop.score(run.latest_directory / "bundle", site, open_data_root)
    eligible = scores[
        ~scores["reason"].isin(["Not general anaesthesia", "Age under 18 or unknown"])
    ]
    assert eligible["risk"].notna().mean() >= 0.93
    with_required_inputs = eligible[~eligible["reason"].str.contains("Required inputs", na=False)]
    assert with_required_inputs["risk"].notna().mean() >= 0.98
