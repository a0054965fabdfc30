"""End-to-end tests on a site with missing ASA classes and one patient with sentinel values."""

import re
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import periop
from periop.bundle.bundle import Bundle
from periop.core.errors import PeriopError
from periop.evaluation.subgroup_levels import validate_subgroups
from periop.features.extraction import extract_features
from periop.training.held_out_prediction import FoldPredictor, predict_site
from tests.flat_site import FLAT_SITE_MAPPING, create_run, generate_flat_site, load_run_cohort
from tests.reporting.word_files import read_word_text

SENTINEL_VARIABLES_YAML = """
subgroups: [ward, marker, grade]
variables:
  ward: {label: Ward, kind: category, known: before, group: patient}
  marker: {label: Marker, kind: measurement, known: before, group: patient}
  grade: {label: Grade, kind: ordinal, known: before, group: patient}
  mrn: {label: Record number, kind: category, known: before, group: patient}
"""
SENTINEL_MAPPING = SENTINEL_VARIABLES_YAML + FLAT_SITE_MAPPING.replace(
    "asa: asa}", "asa: asa, ward: ward, marker: marker, grade: grade, mrn: mrn}\n  date: day"
)
SENTINEL_PATTERN = re.compile(r"(?i)zebedee|41\.4 \(|\b7777\b|MRN\d|1987\b")


def generate_sentinel_site():
    """Give the first eight cases to one patient, and remove ASA from half of the other deaths."""
    site, row = generate_flat_site(), pl.int_range(pl.len())

    def set_sentinel(value, otherwise):
        return pl.when(row < 8).then(pl.lit(value)).otherwise(otherwise)

    is_unclassified = (row >= 8) & (pl.col("died") == "yes") & (row % 2 == 0)
    cases = site.cases.with_columns(
        patient=set_sentinel("PATIENT", "patient"),
        start=set_sentinel(1000, "start") + 10_000 * row * (row < 8),
        end=set_sentinel(1060, "end") + 10_000 * row * (row < 8),
        part=set_sentinel("test", "part"),
        died=set_sentinel("yes", "died"),
        asa=pl.when(~is_unclassified).then("asa"),
        ward=set_sentinel("Zebedee", pl.format("ward {}", row % 2)),
        marker=set_sentinel(41.4, None),
        grade=set_sentinel(7777, row // 3 % 3),
        day=set_sentinel(date(1987, 1, 1), pl.lit(date(2024, 2, 20))),
        mrn=pl.format("MRN{}", row),
    )
    shift = cases.select("case", shift=10_000 * row * (row < 8))
    chart = site.chart.join(shift, on="case").with_columns(pl.col("time") + pl.col("shift"))
    return replace(site, cases=cases, chart=chart.drop("shift"))


@pytest.fixture(scope="module")
def sentinel_run(cached_directory):
    def run_pipeline(directory):
        settings = {"models": "logistic+asa", "predictors.exclude": "mrn+ward+marker+grade"}
        generate_sentinel_site().write_files(directory, mapping=SENTINEL_MAPPING).run_in_process(
            "full", settings
        )

    return create_run(cached_directory("marked_run", run_pipeline))


def get_scoring_arguments(run):
    return (
        run.latest_directory / "bundles/north/logistic",
        run.conf_directory / "sites/north.yml",
        run.data_root,
    )


def read_report_table(run, name):
    return pd.read_csv(run.latest_directory / "tables" / f"{name}.csv", dtype=str)


def find_sentinel_values(directory):
    paths = [directory / "report.html", *directory.glob("*.csv"), *directory.glob("tables/*")]
    texts = [re.sub(r"base64,[^\"]*", "", path.read_text("utf-8")) for path in paths]
    texts += map(read_word_text, directory.glob("manuscript/*.docx"))
    for path in directory.glob("figures/*.svg"):
        texts += re.findall(r">([^<]+)</text>", path.read_text("utf-8"))
    return [match for text in texts for match in SENTINEL_PATTERN.findall(text)]


def test_report_contains_no_sentinel_values(sentinel_run):
    assert sentinel_run.read_table("cases")["ward"].str.contains("(?i)zebedee").sum() == 8
    assert find_sentinel_values(sentinel_run.latest_directory) == []
    table = read_report_table(sentinel_run, "characteristics")
    rare_rows = table[table["Characteristic"].isin(["Marker", "All others"])].fillna("")
    cells = dict(zip(rare_rows["Variable"], rare_rows["All"], strict=True))
    assert [cells[name] for name in ("", "Ward", "Grade")] == ["hidden"] * 3
    assert cells["Record number"] == "300 (100.0%)"
    assert list(table.query("Variable == 'Ward'")["Characteristic"]) == [
        *("Ward 0", "Ward 1", "All others")
    ]
    subgroups = read_report_table(sentinel_run, "subgroups")
    assert list(subgroups.query("Variable == 'Grade'")["Subgroup"]) == [*"012"]


def test_monitoring_pools_single_patient_period(sentinel_run, tmp_path):
    result = periop.monitor(*get_scoring_arguments(sentinel_run), tmp_path)
    assert find_sentinel_values(tmp_path) == []
    periods = result.periods.set_index("period")
    assert periods["cases"].to_dict() == {"2024 Q1": 292, "Other periods": 8}
    results = periods[["mean_risk", "alerts", "deaths", "expected_deaths", "observed_expected"]]
    assert results.notna().all(axis=1).tolist() == results.notna().any(axis=1).tolist() == [1, 0]
    assert set(result.drift["period"]) == {"2024 Q1"}


def test_id_like_subgroup_is_rejected(sentinel_run):
    cohort = load_run_cohort(sentinel_run)
    declaring_cohort = replace(cohort, site=cohort.site.model_copy(update={"subgroups": ("mrn",)}))
    for candidate, names, source in (
        (cohort, ["mrn"], "evaluation"),
        (declaring_cohort, [], "the mapping"),
    ):
        with pytest.raises(PeriopError, match=f"'mrn' cannot be a subgroup.*{source}") as error:
            validate_subgroups({"north": candidate}, names)
        assert not SENTINEL_PATTERN.search(str(error.value))


def test_asa_evaluation_uses_recorded_classes_only(sentinel_run):
    predictions = (
        sentinel_run.read_table("predictions").filter(model="logistic").select("case_id", "risk")
    )
    cases = predictions.join(sentinel_run.read_table("cases"), on="case_id").drop_nulls("asa")
    assert len(cases) < len(predictions)
    model_auroc, asa_auroc = (
        roc_auc_score(cases["outcome"], cases[name]) for name in ("risk", "asa")
    )
    metrics = sentinel_run.read_table("metrics")
    assert metrics.filter(model="asa", metric="auroc")["value"].item() == pytest.approx(asa_auroc)
    (row,) = read_report_table(sentinel_run, "differences").to_dict("records")
    assert abs(float(row["AUROC"].split()[0].replace("−", "-"))) == round(
        abs(model_auroc - asa_auroc), 3
    )
    assert row["Operations"] == str(len(cases))
    page = (sentinel_run.latest_directory / "report.html").read_text("utf-8")
    assert f"only on the {len(cases)} of the {len(predictions)} operations" in page
    supplied_metrics = periop.evaluate(
        sentinel_run.latest_directory / "predictions.parquet", resamples=20
    )
    assert supplied_metrics.query("model == 'asa' and metric == 'auroc'")[
        "value"
    ].item() == pytest.approx(asa_auroc)


def test_asa_calibration_uses_recorded_classes_only(sentinel_run):
    cohort = load_run_cohort(sentinel_run)
    bundle = Bundle.load(sentinel_run.latest_directory / "bundles/north/asa")
    training = cohort.study_cases.filter(assigned_split="train")
    cases, manifest = training.drop_nulls("asa"), bundle.manifest
    features = extract_features(cases, cohort.events, manifest.predictors, manifest.features)
    assert training["outcome"].mean() > 1.5 * cases["outcome"].mean()
    assert bundle.risk_model.predict_risk(features).mean() == pytest.approx(
        cases["outcome"].mean(), 0.1
    )


def test_lead_time_risks_match_scoring_at_minute(sentinel_run):
    cohort = load_run_cohort(sentinel_run)
    bundle = Bundle.load(get_scoring_arguments(sentinel_run)[0])
    cases, manifest = cohort.study_cases, bundle.manifest
    assert "duration_minutes" in manifest.inputs
    features = extract_features(cases, cohort.events, manifest.predictors, manifest.features)
    fold_predictor = FoldPredictor("north", {"logistic": bundle.risk_model}, np.arange(len(cases)))
    lead_minutes = (10.0, 15.0, 20.0, 25.0)
    _, scenarios = predict_site(
        [fold_predictor], cohort, features, manifest.predictors, manifest.features, lead_minutes
    )
    early_risks = scenarios.join(cases.select("case_id", "duration_minutes"), on="case_id")
    early_risks = early_risks.filter(pl.col("duration_minutes") - pl.col("lead_minutes") == 40)
    scores = periop.score(*get_scoring_arguments(sentinel_run), at_minute=40).set_index("case_id")
    joined = early_risks.to_pandas().join(scores["score_if_ended_now"].dropna(), "case_id", "inner")
    assert len(joined) >= 15
    np.testing.assert_allclose(joined["risk"], joined["score_if_ended_now"], atol=1e-6)
