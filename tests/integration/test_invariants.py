"""The eight invariants of a study, tested on complete runs. Test names begin with their number.

The fifth is tested for killed and concurrent runs in pipelines/test_interruptions.py.
"""

import json
import re
from base64 import b64encode
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

from periop.bundle.bundle import Bundle
from periop.features.extraction import extract_features
from tests.flat_site import generate_flat_site, load_run_cohort
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, read_directory_files

FLAT_SITE = generate_flat_site()
CROSS_VALIDATION_OVERRIDES = {
    "split.design": "cross_validation",
    "split.folds": 3,
    "split.repeats": 1,
    "models": "ensemble",
}
SIMULATED_LABEL_PATTERN = re.compile(rb"SIMULATED|Simulated data")
IDENTIFIER_PATTERN = re.compile(rb"(CASE|PATIENT)\d")


@pytest.fixture(scope="module")
def cohort(flat_site_run):
    return load_run_cohort(flat_site_run)


@pytest.fixture(scope="module")
def bundles(flat_site_run):
    bundles_by_name = {
        path.name: Bundle.load(path)
        for path in flat_site_run.latest_directory.glob("bundles/north/*")
    }
    assert {"ensemble", "prime_moe", "lstm", "xgboost", "logistic"} <= set(bundles_by_name)
    return bundles_by_name


def predict_risks(bundle, cases, events, cutoff_minutes=None):
    manifest = bundle.manifest
    features = extract_features(
        cases, events, manifest.predictors, manifest.features, cutoff_minutes
    )
    return bundle.risk_model.predict_risk(features)


def run_pipelines(flat_site, directory, overrides=None):
    """Write `flat_site` under `directory`, and run every stage except the report."""
    return flat_site.write_files(directory).run_in_process(PIPELINES_WITHOUT_REPORT, overrides)


def build_conditional_columns(condition, **values):
    return [
        pl.when(condition).then(value).otherwise(name).alias(name) for name, value in values.items()
    ]


def perturb_cases(flat_site, cases):
    """Return `flat_site` with other predictors for `cases`, and no labs for their patients."""
    is_selected_case, is_selected_patient = (
        pl.col(key).is_in(cases[key].implode()) for key in ("case", "patient")
    )
    new_values = {"age": pl.col("age") + 17, "asa": 6 - pl.col("asa"), "sex": pl.lit("female")}
    return replace(
        flat_site,
        cases=flat_site.cases.with_columns(
            build_conditional_columns(is_selected_case, **new_values)
        ),
        chart=flat_site.chart.with_columns(
            build_conditional_columns(is_selected_case, value=1.4 * pl.col("value"))
        ),
        labs=flat_site.labs.filter(~is_selected_patient),
    )


def test_1_predictions_ignore_postoperative_records(tmp_path, flat_site_run):
    late_chart = pl.concat(
        FLAT_SITE.cases.select("case", time=pl.col("end") + delay, item=pl.lit(item), value=value)
        for delay in (0.1, 3.0, 60.0)
        for item, value in (("hr", 170.0), ("nepi", 0.9), ("eph", 20.0))
    )
    # Preoperative labs count only until the start of the patient's last operation.
    labs = FLAT_SITE.cases.group_by("patient").agg(time=pl.col("start").max() + 1)
    labs = labs.with_columns(item=pl.lit("albumin"), value=1.5)
    changed = replace(
        FLAT_SITE,
        chart=pl.concat([late_chart, FLAT_SITE.chart]),
        labs=pl.concat([FLAT_SITE.labs, labs]),
    )
    run = run_pipelines(changed, tmp_path)
    assert_frame_equal(
        run.read_table("predictions"), flat_site_run.read_table("predictions"), check_exact=True
    )


def test_1_preoperative_predictions_ignore_intraoperative_records(tmp_path):
    longer_cases = FLAT_SITE.cases.with_columns(end=pl.col("end") + 30 * (pl.col("died") == "yes"))
    changed = replace(
        FLAT_SITE, cases=longer_cases, chart=FLAT_SITE.chart.with_columns(pl.col("value") * 1.3)
    )
    overrides = {"prediction_time": "before_surgery", "models": "logistic"}
    before, after = (
        run_pipelines(site, tmp_path, overrides).read_table("predictions")
        for site in (FLAT_SITE, changed)
    )
    assert_frame_equal(before, after, check_exact=True)


def test_1_cutoff_is_applied_before_filling(cohort, bundles):
    cases, cutoff_minutes = cohort.study_cases, np.full(len(cohort.study_cases), 12.0)
    truncated_events = cohort.events.filter(pl.col("minute") <= 12)
    for name, bundle in bundles.items():
        risk = predict_risks(bundle, cases, cohort.events, cutoff_minutes)
        assert (risk == predict_risks(bundle, cases, truncated_events, cutoff_minutes)).all(), name
        is_changed = (risk != predict_risks(bundle, cases, cohort.events)).any()
        assert is_changed == (name not in ("asa", "compact")), name


def test_2_bundles_are_independent_of_test_rows(tmp_path, flat_site_run):
    changed = perturb_cases(FLAT_SITE, FLAT_SITE.cases.filter(part="test"))
    inverted_outcome = pl.col("died").replace({"yes": "no", "no": "yes"})
    cases = changed.cases.with_columns(
        build_conditional_columns(pl.col("part") == "test", died=inverted_outcome)
    )
    run = run_pipelines(replace(changed, cases=cases), tmp_path)
    before, after = (study.read_table("predictions") for study in (flat_site_run, run))
    assert (before["outcome"] != after["outcome"]).all()
    assert (before["risk"] != after["risk"]).mean() > 0.8

    def read_fitted_files(latest):
        files = {
            path: content
            for path, content in read_directory_files(latest).items()
            if path.parts[0].startswith("bundle")
        }
        # Only the bundle's reported performance may depend on the test rows.
        for path in [path for path in files if path.name == "manifest.json"]:
            files[path] = json.loads(files[path]) | {"performance": None, "warnings": None}
        for path in [path for path in files if path.name == "equation.yml"]:
            files[path] = yaml.safe_load(files[path])
            del files[path]["development"]["warnings"]
        report_names = ("checksums.json", "model_card.txt")
        return {path: content for path, content in files.items() if path.name not in report_names}

    actual, expected = (
        read_fitted_files(run.latest_directory),
        read_fitted_files(flat_site_run.latest_directory),
    )
    assert len(actual) > 30
    assert actual.keys() == expected.keys()
    assert [str(path) for path in actual if actual[path] != expected[path]] == []


def test_2_each_fold_is_fitted_without_its_test_patients(tmp_path):
    run = run_pipelines(FLAT_SITE, tmp_path, CROSS_VALIDATION_OVERRIDES)
    before = run.read_table("predictions")
    assert (before.group_by("patient_id").agg(pl.col("fold").n_unique())["fold"] == 1).all()

    patient_ids = before.filter(fold=1)["patient_id"].unique().sort()[::2].implode()
    changed = perturb_cases(FLAT_SITE, FLAT_SITE.cases.filter(pl.col("patient").is_in(patient_ids)))
    after = run_pipelines(changed, tmp_path, CROSS_VALIDATION_OVERRIDES).read_table("predictions")
    is_unaffected = (before["fold"] == 1) & ~before["patient_id"].is_in(patient_ids)
    assert_frame_equal(before.filter(is_unaffected), after.filter(is_unaffected), check_exact=True)
    assert (before["risk"] != after["risk"]).filter(~is_unaffected).mean() > 0.9


def test_3_reloaded_bundle_risk_is_independent_of_batch_and_order(flat_site_run, cohort, bundles):
    for name, bundle in bundles.items():
        predictions = flat_site_run.read_table("predictions").filter(model=name)
        cases = predictions.select("case_id").join(
            cohort.cases, on="case_id", maintain_order="left"
        )
        expected = predictions["risk"].to_numpy()
        shuffled = np.random.default_rng(0).permutation(len(cases))
        for indices in (np.arange(len(cases)), shuffled, shuffled[:7], *shuffled[:3, None]):
            actual = predict_risks(bundle, cases[indices], cohort.events)
            assert actual == pytest.approx(expected[indices], abs=1e-6), name


def test_4_risk_is_calibrated_despite_class_weights(tmp_path):
    overrides = {"networks.class_weights": True, "models": "prime_moe"}
    run = run_pipelines(FLAT_SITE, tmp_path, overrides)
    death_rate = pytest.approx((FLAT_SITE.cases["died"] == "yes").mean(), abs=0.04)
    predictions = run.read_table("predictions")
    assert predictions["raw_score"].mean() > 0.35
    assert predictions["risk"].mean() == death_rate
    bundle, cohort = Bundle.load(run.latest_directory / "bundle"), load_run_cohort(run)
    assert predict_risks(bundle, cohort.study_cases, cohort.events).mean() == death_rate


def test_5_results_depend_on_seed_but_not_row_order(tmp_path, flat_site_run):
    shuffled = {
        name: table.sample(fraction=1, shuffle=True, seed=1)
        for name, table in vars(FLAT_SITE).items()
    }
    run = run_pipelines(replace(FLAT_SITE, **shuffled), tmp_path)
    for table in ("cases", "splits", "predictions", "metrics"):
        assert_frame_equal(run.read_table(table), flat_site_run.read_table(table), check_exact=True)
    original = run.read_table("predictions").filter(model="lstm")
    run.run_in_process(PIPELINES_WITHOUT_REPORT, {"seed": 2, "models": "lstm"})
    reseeded = run.read_table("predictions")
    assert (reseeded["risk"] != original["risk"]).all()


def test_6_exclusions_are_counted_and_unknown_outcome_is_null(tmp_path):
    row_index = pl.int_range(pl.len())
    cases = FLAT_SITE.cases.with_columns(
        *build_conditional_columns(row_index < 7, age=12),
        *build_conditional_columns(row_index.is_between(10, 22), died=pl.lit("still in")),
    )
    is_included = pl.col("case") > cases["case"][22]
    readings = FLAT_SITE.chart.filter(is_included, item="hr").with_columns(pl.col("time") + 0.01)
    readings = readings.join(cases, on="case").filter(pl.col("time") < pl.col("end"))[
        FLAT_SITE.chart.columns
    ]
    chart = [
        FLAT_SITE.chart,
        readings[:17].with_columns(value=9000.0),
        readings[17:36].with_columns(item=pl.lit("mystery")),
    ]
    run = replace(FLAT_SITE, cases=cases, chart=pl.concat(chart)).write_files(tmp_path)
    run.run_in_process("full", {"models": "asa"})

    excluded_ids = {*cases["case"][:7], *cases["case"][10:23]}
    assert set(run.read_table("cases")["case_id"]) == set(cases["case"]) - excluded_ids
    assert not excluded_ids & {
        *run.read_table("splits")["case_id"],
        *run.read_table("predictions")["case_id"],
    }
    assert load_run_cohort(run).cases["outcome"][10:23].is_null().all()
    report = (run.latest_directory / "report.html").read_text(encoding="utf-8")
    table_rows = [
        re.sub("<[^>]*>", " ", row_text) for row_text in re.findall(r"(?s)<tr.*?</tr>", report)
    ]
    for subject, count in (("Heart rate", 17), ("mystery", 19)):
        assert any(
            subject in row_text and str(count) in row_text.split() for row_text in table_rows
        ), subject
    flow = (run.latest_directory / "figures" / "flow.svg").read_text(encoding="utf-8")
    assert "Age under 18 or unknown: 7<" in flow
    assert "Outcome unknown: 13<" in flow


def test_7_run_uses_no_network(demo_run, flat_site_run):
    assert demo_run.audit_record["network"] == flat_site_run.audit_record["network"] == []


def test_7_log_report_and_bundles_have_no_patient_data(flat_site_run):
    assert "[interpret]" in flat_site_run.log_text
    assert not IDENTIFIER_PATTERN.search(flat_site_run.log_text.encode())
    latest = flat_site_run.latest_directory
    files = [path for path in latest.rglob("*") if path.is_file()]
    row_level_files = [
        path for path in files if path.parent == latest and path.suffix == ".parquet"
    ]
    assert IDENTIFIER_PATTERN.search(flat_site_run.read_table("cases").write_csv().encode())
    for path in set(files) - set(row_level_files):
        is_table = path.suffix == ".parquet"
        content = pl.read_parquet(path).write_json().encode() if is_table else path.read_bytes()
        assert not IDENTIFIER_PATTERN.search(content), path

    report = (latest / "report.html").read_bytes()
    for directory, is_embedded in (("figures", True), ("single_cases", False)):
        figures = latest.glob(f"{directory}/*.svg")
        assert {b64encode(figure.read_bytes()) in report for figure in figures} == {is_embedded}

    training_case_count = len(FLAT_SITE.cases.filter(part="train"))
    albumin = FLAT_SITE.labs["value"].cast(pl.Float32).to_numpy()
    for path in latest.glob("bundle*/**/*.safetensors"):
        for name, array in load_file(path).items():
            assert training_case_count not in array.shape, (path, name)
            assert np.isin(albumin, array).sum() < 20, (path, name)


def test_7_bundle_has_no_executable_format(flat_site_run):
    suffixes = {
        path.suffix
        for path in flat_site_run.latest_directory.glob("bundle*/**/*")
        if path.is_file()
    }
    assert ".safetensors" in suffixes
    assert suffixes <= {".json", ".txt", ".yml", ".safetensors"}


def test_7_bundle_with_imputation_donors_is_not_saved_by_default(tmp_path):
    overrides = {"preprocessing.imputation": "matching", "models": "logistic"}
    run = run_pipelines(FLAT_SITE, tmp_path, overrides)
    assert len(run.read_table("predictions"))
    assert not list(run.latest_directory.glob("bundle*/**/*.*"))


def test_8_only_simulated_outputs_are_labelled_simulated(demo_run, flat_site_run):
    patterns = ["report.html", "*/*.svg", "*/*.csv", "**/manifest.json", "**/model_card.txt"]
    for run, is_simulated in ((demo_run, True), (flat_site_run, False)):
        assert ("SIMULATED" in run.log_text) == is_simulated
        assert (run.latest_directory / "SIMULATED.txt").exists() == is_simulated
        for pattern in patterns:
            has_label = {
                bool(SIMULATED_LABEL_PATTERN.search(path.read_bytes()))
                for path in run.latest_directory.glob(pattern)
            }
            assert has_label == {is_simulated}, pattern
