import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from typer.testing import CliRunner

import periop
from periop.cli.main import app
from periop.evaluation.clinical_scores.registry import compute_site_scores
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site
from tests.site_files import load_site_cohort

STEINER_EQUATION = """
label: Steiner 2000
outcome: {label: Death within 30 days}
variables: {parsonnet: {label: Parsonnet score, kind: measurement, known: before}}
intercept: -3.68
terms:
  - {variable: parsonnet, coefficient: 0.077}
"""
SORT_CASE = {
    "age": 70,
    "asa": "III",
    "emergency": "yes",
    "surgery_risk": 3,
    "cancer": 1,
    "surgical_site": "digestive",
}


def import_text(text, directory):
    (directory / "equation.yml").write_text(text, "utf-8")
    periop.import_model(directory / "equation.yml", directory / "bundle")
    return directory / "bundle"


def import_terms(terms, directory, extra=""):
    text = f"label: Test\noutcome: {{label: In-hospital death}}\nintercept: -3\nterms: [{terms}]\n"
    return import_text(text + extra, directory)


@pytest.mark.parametrize(
    ("factor", "values", "expected"),
    [
        ("variable: age, centre: 60, scale: 10, power: 2", [40, 75], [4, 2.25]),
        ("variable: age, min: 50, centre: 50, scale: 20, power: 3", [40, 70], [0, 1]),
        ("variable: age, floor: true, max: 3", [2.9, 50], [2, 3]),
        ("variable: preop_creatinine, log: true", [2], [math.log(2)]),
        ("variable: preop_creatinine, at_most: 1.2", [1.2, 1.21], [1, 0]),
        ("variable: preop_creatinine, above: 177, unit: µmol/L", [2, 2.01], [0, 1]),
        ("variable: preop_creatinine, centre: 100, scale: 50, unit: umol/l", ["150 µmol/L"], [1]),
        ("variable: preop_hb, log: true, unit: g/L", [12], [math.log(120)]),
        ("variable: sex, level: Male", ["male", "female"], [1, 0]),
        ("variable: asa, level: [3, 4]", [2, 3, "IV"], [0, 1, 1]),
        ("variable: anaesthesia, other_than: general", ["general", "sedation"], [0, 1]),
    ],
)
def test_factor_matches_hand_worked_values(factor, values, expected, tmp_path):
    calculator = periop.load_bundle(import_terms(f"{{{factor}, coefficient: 0.5}}", tmp_path))
    scores = calculator.predict(pd.DataFrame({calculator.inputs["variable"][0]: values}))
    assert (logit(scores["risk"]) + 3).tolist() == pytest.approx(0.5 * np.array(expected), abs=1e-5)


@pytest.mark.parametrize(
    ("terms", "extra", "expected_message"),
    [
        ("{variable: agee, coefficient: 1}", "", "terms.0: unknown variable 'agee'. Did you mean"),
        ("{variable: age, coeficient: 1}", "", "Did you mean 'coefficient'"),
        ("{variable: age, coefficient: '0,07'}", "", "terms.0.coefficient"),
        ("{variable: age, coefficient: 0,077}", "", "unknown key '077'"),
        ("{variable: age, coefficient: nan}", "", "finite"),
        ("{variable: sex, coefficient: 1}", "", "give its `level`"),
        ("{variable: sex, level: mael, coefficient: 1}", "", "Did you mean 'male'"),
        ("{variable: age, level: 70, coefficient: 1}", "", "has no levels"),
        ("{variable: creatinine, coefficient: 1}", "", "known before surgery"),
        ("{variable: age, log: true, coefficient: 1}", "", "Give the term a `min`"),
        ("{variable: age, centre: 50, power: -1, coefficient: 1}", "", "undefined"),
        ("{variable: preop_creatinine, above: 177, coefficient: 1}", "", "its `unit`"),
        ("{variable: age, unit: kg, coefficient: 1}", "", "cannot convert 'kg'"),
        ("{variable: age, above: 60, log: true, coefficient: 1}", "", "cannot be combined"),
        ("{variable: age, above: 60, below: 50, coefficient: 1}", "", "must be below"),
        ("{variable: age, coefficient: 1}, {variable: age, coefficient: 2}", "", "repeats terms.0"),
        ("", "", "terms is empty"),
        ("{variable: age, coefficient: 1}", "intercept: 2", "'intercept' is repeated"),
        ("{variable: age, coefficient: 1}", "format_version: 2", "Upgrade periop"),
        ("{variable: age, coefficient: 1}", "excluded: [{variable: age}]", "give a level"),
        ("{variable: age, coefficient: 1}", "site_optional: [sex]", "no term has"),
        (
            "{variable: preop_hb, coefficient: 1}",
            "variables: {preop_hb: {unit: g/L}}",
            "in the term",
        ),
    ],
)
def test_invalid_equation_names_the_file_and_the_cause(terms, extra, expected_message, tmp_path):
    with pytest.raises(periop.PeriopError, match=expected_message) as error:
        import_terms(terms, tmp_path, extra)
    assert "equation.yml" in str(error.value)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("source", "expected_message"), [("rcri", "not a built-in equation"), ("sorts", "no file")]
)
def test_unknown_or_unsuitable_score_is_refused(source, expected_message, tmp_path):
    with pytest.raises(periop.PeriopError, match=expected_message):
        periop.import_model(source, tmp_path / "bundle")


def test_value_that_no_range_excludes_can_still_be_refused(tmp_path):
    text = STEINER_EQUATION.replace("-3.68", "−3.68").replace(
        "}}", "}, frail: {label: Frail, kind: flag, known: before}}"
    )
    calculator = periop.load_bundle(
        import_text(text + "  - {variable: frail, coefficient: 1}", tmp_path)
    )
    scores = calculator.predict(pd.DataFrame({"parsonnet": [10, 999, 10], "frail": [1, 1, 2]}))
    assert scores["risk"][0] == pytest.approx(expit(-3.68 + 0.77 + 1))
    assert "almost exactly 0% or 100%" in scores["reason"][1]
    assert "Frail is 2, which is impossible" in scores["reason"][2]


def test_imported_sort_matches_worked_example_and_refuses_other_cases(tmp_path):
    result = CliRunner().invoke(app, ["import-model", "SORT", "--out", str(tmp_path / "sort.zip")])
    assert "+ 1.657 × emergency" in result.output
    changes = [{}, {"vascular_surgery": 1}, {"surgical_site": "other", "vascular_surgery": 1}]
    changes += [{"cancer": None}, {"age": 8}, {"asa": 6}, {"surgical_site": "cardiovascular"}]
    calculator = periop.load_bundle(tmp_path / "sort.zip")
    cases = pd.DataFrame([SORT_CASE | change for change in changes])
    scores = calculator.predict(cases)
    assert scores["risk"][:3].tolist() == pytest.approx([0.1467] * 3, abs=5e-5)
    assert scores["risk"][3:].isna().all()
    assert scores["reason"][3:5].tolist() == [
        "Required inputs are unknown: Cancer",
        "The equation does not apply: Age < 18",
    ]
    attributions = calculator.explain(cases[:1]).attributions.set_index("variable")["attribution"]
    assert attributions[["baseline", "asa"]].tolist() == pytest.approx([-7.366, 1.411])


def test_imported_euroscore_equals_the_study_score(tmp_path):
    from periop.simulation.hospitals import write_hospital

    write_hospital("demo_cardiac", tmp_path / "demo_cardiac", 325, 0)
    periop.import_model("euroscore_2", tmp_path / "bundle")
    cohort = load_site_cohort("demo_cardiac", tmp_path)
    scores = {s.name: s.values for s in compute_site_scores(cohort, "before_surgery")[0]}
    actual = periop.score(tmp_path / "bundle", "demo_cardiac", tmp_path).set_index("case_id")
    assert actual["risk"].count() > 250
    np.testing.assert_allclose(
        actual["risk"][cohort.cases["case_id"]], scores["euroscore_2"], rtol=1e-6
    )


def test_validation_leaves_out_and_counts_undefined_cases(tmp_path):
    site = generate_flat_site()
    run = site.write_files(tmp_path)
    mapping = run.conf_directory / "sites" / "north.yml"
    terms = "{variable: age, coefficient: 0.05}, {variable: preop_albumin, coefficient: -0.5}"
    bundle = import_terms(terms, tmp_path, "excluded: [{variable: asa, at_least: 4}]")
    metrics = periop.validate(bundle, mapping, run.data_root).set_index("metric")
    scores = periop.score(bundle, mapping, run.data_root).dropna(subset="risk")
    died = site.cases.filter(pl.col("case").is_in(scores["case_id"].tolist()))["died"] == "yes"
    assert metrics["value"]["observed_expected"] == pytest.approx(died.sum() / scores["risk"].sum())
    assert f"undefined for {300 - len(scores)} of the 300" in " ".join(metrics.attrs["cautions"])

    monitoring = periop.monitor(bundle, mapping, run.data_root)
    assert monitoring.periods["alerts"].item() == (scores["risk"] >= 0.05).sum()
    assert monitoring.drift["stability_index"].max() == pytest.approx(0)

    mapping.write_text(FLAT_SITE_MAPPING.replace("age: age, ", "").replace("eligibility", "#"))
    with pytest.raises(periop.PeriopError, match="does not record: age"):
        periop.validate(bundle, mapping, run.data_root)


def test_unrecorded_optional_input_is_scored_only_after_recalibration(tmp_path):
    run = generate_flat_site().write_files(tmp_path)
    mapping = run.conf_directory / "sites" / "north.yml"
    terms = ", ".join(
        f"{{variable: {name}, coefficient: 0.03}}" for name in ("age", "asa", "cancer")
    )
    bundle = import_terms(terms, tmp_path, "site_optional: [cancer]")
    assert periop.score(bundle, mapping, run.data_root)["risk"].isna().all()
    cautions = periop.recalibrate(bundle, mapping, run.data_root, tmp_path / "local").attrs[
        "cautions"
    ]
    assert any("approximated" in caution for caution in cautions)
    assert periop.score(tmp_path / "local", mapping, run.data_root)["risk"].notna().all()


def test_outcome_is_matched_by_its_label(open_data_root, tmp_path):
    bundle = import_text(STEINER_EQUATION.replace("30 days", "90 days"), tmp_path)
    monitoring = periop.monitor(bundle, "cardiacsurgery", open_data_root)
    assert monitoring.periods["deaths"].item() == 416
    assert not any("outcome" in caution for caution in monitoring.cautions)


def test_steiner_validation_and_recalibration_match_statsmodels(open_data_root, tmp_path):
    table = pd.read_csv(next((open_data_root / "cardiacsurgery").glob("*.csv")))
    died, log_odds = (
        (table["status"] == 1) & (table["time"] <= 30),
        -3.68 + 0.077 * table["Parsonnet"],
    )
    fit = sm.Logit(died * 1, sm.add_constant(log_odds)).fit(disp=0)
    bundle = import_text(STEINER_EQUATION, tmp_path)
    metrics = periop.validate(bundle, "cardiacsurgery", open_data_root).set_index("metric")["value"]
    assert metrics["calibration_slope"] == pytest.approx(fit.params.iloc[1], abs=1e-5)
    assert metrics["observed_expected"] == pytest.approx(
        died.sum() / expit(log_odds).sum(), abs=1e-6
    )

    periop.recalibrate(bundle, "cardiacsurgery", open_data_root, tmp_path / "local")
    periop.import_model(tmp_path / "local" / "equation.yml", tmp_path / "again")
    cases = table.rename(columns={"Parsonnet": "parsonnet"})[["parsonnet"]]
    for name in ("local", "again"):
        scores = periop.load_bundle(tmp_path / name).predict(cases)
        np.testing.assert_allclose(
            scores["risk"], fit.predict(), atol=2e-4
        )  # the slope has a prior
        assert scores["model_warnings"].isna().all() == (name == "local")
