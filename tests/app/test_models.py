"""The models that the app offers, their fields and examples, and the page about each."""

import shutil
import sys

import pandas as pd
import pytest

import periop
from periop.app.model_selection import load_calculators
from periop.app.server import serve_app
from periop.bundle.bundle import Bundle
from periop.bundle.manifest import MetricEstimate, RecalibrationRecord, SubgroupPerformance
from periop.deployment.example_case import build_example_case
from periop.deployment.input_fields import list_input_fields
from tests.app.app_driver import (
    click_button,
    fill_form,
    get_displayed_risks,
    get_page_text,
    open_app,
    upload_list,
)
from tests.inference.scoring_fixtures import get_bundle_path
from tests.pipeline_runs import REPOSITORY_ROOT

KIDNEY_EQUATION = """
label: Kidney score
outcome: {label: Death within 30 days}
variables:
  kidney_grade:
    {label: Kidney grade, kind: ordinal, known: before, low: 1, high: 3,
     labels: {1: G2, 2: G3b, 3: G4}, derived: {grade_of: preop_egfr, below: [45, 30]}}
intercept: -5
terms:
  - {variable: kidney_grade, coefficient: 0.5}
  - {variable: age, coefficient: 0.01}
excluded:
  - {variable: age, at_least: 65}
"""


@pytest.fixture
def results_directory(demo_run, tmp_path):
    """A copy of the demonstration's compact model and its logistic one, which it recommends."""
    for name in ("compact", "logistic"):
        shutil.copytree(get_bundle_path(demo_run, name), tmp_path / "bundles" / "inspire" / name)
    shutil.copytree(get_bundle_path(demo_run, "logistic"), tmp_path / "bundle")
    return tmp_path


def replace_manifest_fields(path, **changes):
    bundle = Bundle.load(path)
    shutil.rmtree(path)
    Bundle(bundle.manifest.model_copy(update=changes), bundle.risk_model).save(path)


def test_run_offers_compact_then_recommended_model(results_directory):
    for path in (results_directory, results_directory / "bundle"):
        assert list(load_calculators(path)) == ["compact", "logistic"]


def test_named_bundle_opens_alone(results_directory):
    Bundle.load(results_directory / "bundle").save(results_directory / "bundle.zip")
    shutil.copytree(results_directory / "bundle", results_directory / "copy")
    for name in ("bundles/inspire/logistic", "bundle.zip", "copy"):
        assert list(load_calculators(results_directory / name)) == ["logistic"]


@pytest.mark.parametrize("changed_name", ["bundle", "bundles/inspire/compact"])
@pytest.mark.parametrize("is_recalibrated", [False, True])
def test_bundle_of_other_origin_has_no_sibling(results_directory, changed_name, is_recalibrated):
    site = Bundle.load(results_directory / "bundle").manifest.site
    record = RecalibrationRecord(
        parent="0", site=site, cases=900, deaths=90, intercept=1, slope=1, row_sketch=None
    )
    changes = {"recalibrations": (record,)} if is_recalibrated else {"cases": 12345}
    replace_manifest_fields(results_directory / changed_name, **changes)
    (calculator,) = load_calculators(results_directory).values()
    assert calculator.bundle.fingerprint == Bundle.load(results_directory / "bundle").fingerprint


def test_each_model_has_its_own_warnings_and_keeps_shared_values(results_directory):
    warnings = {"asa": "A warning of compact alone."}
    replace_manifest_fields(results_directory / "bundles/inspire/compact", warnings=warnings)
    page = click_button(open_app(results_directory), "Load an example")
    assert len(get_displayed_risks(page)) == 1
    assert "Intraoperative" not in "".join(field.label for field in page.file_uploader)
    assert "A warning of compact alone." in get_page_text(page)
    field = page.text_input[0]
    edited_text = f"{float(field.value):.2f}"
    field.set_value(edited_text).run()

    text = get_page_text(page.pills(key="model").set_value("logistic").run())
    assert page.text_input(key=field.key).value == edited_text
    assert len(get_displayed_risks(page)) == 1
    assert "compact alone" not in text
    for phrase in ("SIMULATED", "sample-size check", "better than the ASA", "not a medical device"):
        assert phrase in text

    page.segmented_control(key="reflux-1").set_value(1).run()
    risks = get_displayed_risks(page)
    page.pills(key="model").set_value("compact").run()
    assert "reflux-1" not in [field.key for field in page.segmented_control]
    assert get_displayed_risks(page.pills(key="model").set_value("logistic").run()) == risks


def test_list_for_compact_model_says_that_record_is_unused(demo_run):
    path = get_bundle_path(demo_run, "compact")
    case = pd.DataFrame([build_example_case(periop.load_bundle(path)).values])
    text = get_page_text(upload_list(path, {"a.csv": case, "b.csv": b"minute,hr\n0,80\n"}))
    assert "1 of 1 rows have a risk" in text
    assert "b.csv was not read: this model needs no record." in text


def test_example_of_every_bundle_has_a_risk_and_no_warning(demo_run, tmp_path):
    for name in ("sort", "euroscore_2"):
        periop.import_model(name, tmp_path / name)
    fixtures = REPOSITORY_ROOT / "tests" / "fixtures"
    for path in (
        *(demo_run.latest_directory / "bundles" / demo_run.site).iterdir(),
        *tmp_path.iterdir(),
        *fixtures.glob("format_*/*.zip"),
    ):
        calculator = periop.load_bundle(path)
        example = build_example_case(calculator)
        scores = calculator.predict(pd.DataFrame([example.values]), example.record)
        assert scores[["reason", "warnings"]].dropna(how="all").empty, path
        assert 0 < scores["risk"][0] < 1


def test_fields_have_labelled_grades_and_laboratory_units(demo_run):
    calculator = periop.load_bundle(get_bundle_path(demo_run, "logistic"))
    fields = {field.name: field for field in list_input_fields(calculator)}
    assert fields["asa"].choices[3] == "III: severe systemic disease"
    assert fields["preop_creatinine"].units == ("mg/dL", "µmol/L")
    assert fields["preop_glucose"].units == ("mg/dL", "mmol/L")
    assert fields["preop_hba1c"].units == ("%", "mmol/mol")
    assert fields["ward_spo2"].units == ("%",)
    assert "bmi" not in fields


def test_imported_equation_has_grade_ranges_exclusions_and_no_performance(tmp_path):
    (tmp_path / "equation.yml").write_text(KIDNEY_EQUATION)
    periop.import_model(tmp_path / "equation.yml", path := tmp_path / "imported")
    page = open_app(path)
    grade_labels = ["G2: eGFR from 45", "G3b: eGFR from 30, under 45", "G4: eGFR under 30"]
    assert page.selectbox(key="kidney_grade-0").options == grade_labels
    fill_form(page, pd.DataFrame({"kidney_grade": [3], "age": [70]}), None)
    assert "Correct: Age." in get_page_text(page)
    assert "The equation does not apply" in get_page_text(page)
    fill_form(page, pd.DataFrame({"kidney_grade": [3], "age": [50]}), None)
    assert get_displayed_risks(page) == pytest.approx([0.047426], abs=1e-6)
    assert "There is no interval" in get_page_text(page)
    assert get_displayed_risks(click_button(page, "Load an example"))
    text = get_page_text(open_app(path, "About the model"))
    for phrase in ("It does not apply if Age", "has not been measured yet", "log odds = −5"):
        assert phrase in text


def test_about_says_whom_model_is_for_and_where_it_fails(results_directory):
    def build_subgroup(level, missed_count, ratio, auroc):
        estimates = {
            "missed_deaths": (missed_count, None, None),
            "observed_expected": (ratio, ratio - 0.3, ratio + 0.3),
            "auroc": (auroc, auroc - 0.1, auroc + 0.1),
        }
        metrics = {
            name: MetricEstimate(value=value, low=low, high=high)
            for name, (value, low, high) in estimates.items()
        }
        return SubgroupPerformance(
            variable="ASA", level=level, cases=90, deaths=18, metrics=metrics
        )

    path = results_directory / "bundles/inspire/logistic"
    subgroups = build_subgroup("1 to 2", 12, 1.9, 0.55), build_subgroup("3 to 5", 1, 1.1, 0.8)
    performance = Bundle.load(path).manifest.performance.model_copy(update={"subgroups": subgroups})
    replace_manifest_fields(path, performance=performance)
    text = get_page_text(open_app(path, "About the model"))
    population, _, failures = text.partition("What it predicts")[0].partition("Where it fails")
    assert "Not general anaesthesia" in population
    assert "ASA: 1 to 2. The alert missed 12 of 18 deaths." in failures
    assert "ASA: 1 to 2. Its risks were too low: there were 1.90 times as many" in failures
    assert "better than chance in ASA: 1 to 2." in failures
    assert "3 to 5" not in failures
    assert "ASA: 3 to 5" in text


def test_missing_streamlit_error_names_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "streamlit", None)
    with pytest.raises(periop.PeriopError, match=r"pip install .*\[app\]"):
        serve_app(tmp_path, 8501)
