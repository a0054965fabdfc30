"""Comparison of results directories that are written by hand."""

import json

import numpy as np
import polars as pl
import pytest
import yaml
from scipy.special import expit
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from periop.core.errors import PeriopError
from periop.runs.comparison import compare
from periop.runs.listing import list_runs
from periop.runs.record import RunRecord, SiteRecord, summarize_readings
from periop.runs.results import resolve_run
from tests.pipeline_runs import skip_figure_rendering


def generate_predictions(noise_sd, noise_seed, case_count=400):
    """Cases are the same for any `noise_seed`. Each patient has two identical ones."""
    rng, count = np.random.default_rng(0), case_count // 2
    logits = rng.normal(-1.5, 1.5, count)
    noise = np.random.default_rng(noise_seed).normal(0, noise_sd, count)
    patients = pl.DataFrame(
        {
            "patient_id": [f"PATIENT{index}" for index in range(count)],
            "outcome": (rng.random(count) < expit(logits)).astype(np.int8),
            "risk": expit(logits + noise),
        }
    )
    return pl.concat([patients] * 2).with_columns(
        case_id=pl.format("CASE{}", pl.int_range(pl.len())), model=pl.lit("logistic")
    )


def write_run(directory, predictions, parameters=(), site="north", **site_fields):
    directory.mkdir(parents=True)
    sites = {"train_site": pl.lit(site), "test_site": pl.lit(site)}
    predictions.with_columns(**sites).write_parquet(directory / "predictions.parquet")
    cases = predictions.unique("case_id").drop("risk", "model").with_columns(site=pl.lit(site))
    cases.write_parquet(directory / "cases.parquet")
    (directory / "parameters.yml").write_text(yaml.safe_dump({"seed": 1} | dict(parameters)))
    fields = {"simulated": False, "outcome": "in_hospital", "outcome_definition": "Death."}
    site_record = SiteRecord(name=site, **fields | {"mapping": {}} | site_fields)
    record = RunRecord(sites=[site_record], recommended_model=predictions["model"][0])
    (directory / "run.json").write_text(record.model_dump_json())
    return directory


@pytest.fixture
def compare_tables(tmp_path):
    def compare_written_runs(predictions_a, predictions_b, out=None, **options_b):
        run_a = write_run(tmp_path / "a", predictions_a)
        return compare(run_a, write_run(tmp_path / "b", predictions_b, **options_b), out)

    return compare_written_runs


def test_differences_match_a_plain_bootstrap_of_patients(compare_tables):
    a, b = generate_predictions(2, 1), generate_predictions(0.5, 2)
    result = compare_tables(a, b.sample(fraction=1, shuffle=True, seed=0))
    rows = result.differences.set_index("metric")
    y_true, risk_a, risk_b = (values.to_numpy() for values in (a["outcome"], a["risk"], b["risk"]))
    functions = {"auroc": roc_auc_score, "auprc": average_precision_score}
    for metric, function in (functions | {"brier": brier_score_loss}).items():
        expected = function(y_true, risk_b) - function(y_true, risk_a)
        assert rows.loc[metric, "difference"] == pytest.approx(expected)
    assert rows.loc["observed_expected", "value_b"] == pytest.approx(y_true.sum() / risk_b.sum())
    # The first 200 rows are one case of each patient. Resampling cases would narrow it by 29%.
    indices = np.random.default_rng(0).integers(0, 200, (4000, 200))
    losses = (risk_b - y_true) ** 2 - (risk_a - y_true) ** 2
    low, high = np.quantile(losses[indices].mean(1), [0.025, 0.975])
    limits = rows.loc["brier", ["low", "high"]].tolist()
    assert limits == pytest.approx([low, high], abs=0.07 * (high - low))
    assert (result.cautions, len(result.changes)) == ([], 0)


def test_only_shared_cases_are_compared(compare_tables):
    a, b = generate_predictions(2, 1), generate_predictions(0.5, 2)
    result = compare_tables(a[:300], b[50:], site="north_revised")
    auroc = result.differences.set_index("metric").loc["auroc"]
    assert auroc["cases"] == 250
    assert auroc["value_a"] == pytest.approx(roc_auc_score(a["outcome"][50:300], a["risk"][50:300]))
    assert result.changes.iloc[0].tolist()[1:] == ["Cases in this run only", "50", "100"]
    assert "A held out 300 cases and B 350" in result.cautions[0]


def test_recommended_models_are_paired_whatever_their_names(compare_tables):
    a, b = generate_predictions(2, 1), generate_predictions(0.5, 2)
    result = compare_tables(a, pl.concat([b.with_columns(model=pl.lit("xgboost")), a]))
    aurocs = result.differences.query("metric == 'auroc'")
    assert aurocs[["model_b", "recommended"]].values.tolist() == [
        ["xgboost", True],
        ["logistic", False],
    ]
    assert aurocs["difference"].iloc[0] > 0
    assert aurocs[["difference", "p_value"]].iloc[1].tolist() == [0, 1]


def test_renumbered_cases_are_not_paired(compare_tables):
    a = generate_predictions(1, 1)
    result = compare_tables(a, a[1:].with_columns(a["case_id"][:-1]))
    assert result.differences.empty
    assert "renumbered" in result.cautions[0]


def test_a_corrected_label_is_left_out_and_counted(compare_tables):
    a = generate_predictions(1, 1)
    result = compare_tables(a, a.with_columns(a["outcome"].clone().scatter(0, 1 - a["outcome"][0])))
    assert set(result.differences["cases"]) == {399}
    assert "outcome of 1 of the shared cases" in result.cautions[0]


def test_different_outcomes_are_not_paired(compare_tables):
    a = generate_predictions(1, 1)
    result = compare_tables(a, a, outcome="30_day", outcome_definition="Death in 30 days.")
    assert result.differences.empty
    assert "Only A has the outcome in_hospital" in result.cautions[0]
    assert result.changes["b"].tolist() == ["Death in 30 days."]


def test_fewer_than_five_patients_with_the_outcome_give_no_differences(compare_tables):
    a = generate_predictions(1, 1)
    patients = a.filter(outcome=1)["patient_id"][:4].implode()
    result = compare_tables(a, a.filter((a["outcome"] == 0) | a["patient_id"].is_in(patients)))
    assert result.differences.empty
    assert "too few" in result.cautions[-1]


def test_report_escapes_text_and_omits_ids_paths_and_small_counts(compare_tables, tmp_path):
    a = generate_predictions(1, 1).with_columns(age=60.0)
    b = a.with_columns(a["age"].clone().scatter(0, 103.25))
    parameters = {"data_root": "/home/someone", "note": "=<b>", "report": {"suppress_below": 5}}
    mapping = {"cases": {"where": {"mrn": ["PATIENT7"]}}, "step_minutes": 10}
    with skip_figure_rendering():
        compare_tables(
            a, b, tmp_path / "out", parameters=parameters, mapping=mapping, simulated=True
        )
    page = (tmp_path / "out" / "report.html").read_text()
    for expected in ("=&lt;b&gt;", "cases.where.mrn", "step_minutes", "in hidden of", "Simulated"):
        assert expected in page
    for private_text in ("PATIENT", "CASE", "someone", "103.25"):
        assert private_text not in page
    assert "'=<b>" in (tmp_path / "out" / "tables" / "changes.csv").read_text()
    assert len(pl.read_parquet(tmp_path / "out" / "differences.parquet")) == 5


def test_one_changed_reading_is_found_but_not_another_row_order(tmp_path):
    rng, predictions = np.random.default_rng(0), generate_predictions(1, 1)
    values = rng.normal(80, 10, (2, 100_000)).astype(np.float32)
    events = pl.DataFrame({"value": values[0], "minute": values[1], "variable": "hr"})
    variants = [
        events,
        events.reverse(),
        events.with_columns(events["value"].clone().scatter(0, 1)),
    ]
    original, reordered, changed = (
        write_run(tmp_path / str(index), predictions, readings=summarize_readings(table.lazy()))
        for index, table in enumerate(variants)
    )
    assert compare(original, reordered).changes.empty
    assert compare(original, changed).changes["b"].tolist() == ["changed readings"]


def test_results_of_release_0_1_0_are_listed_and_compared(tmp_path):
    a = generate_predictions(1, 1)
    old_run = write_run(tmp_path / "runs" / "2027-01-07T07.00.00.000Z-f0a14a", a)
    site = json.loads((old_run / "run.json").read_text())["sites"][0]
    del site["mapping"], site["readings"]
    (old_run / "run.json").unlink()
    (old_run / "bundle").mkdir()
    manifest = {"periop_version": "0.1.0", "model": "logistic", "site": site}
    (old_run / "bundle" / "manifest.json").write_text(json.dumps(manifest))
    assert list_runs(tmp_path)[["outcome", "model"]].values.tolist() == [
        ["in_hospital", "logistic"]
    ]
    result = compare(old_run, write_run(tmp_path / "new", generate_predictions(1, 2)))
    assert result.differences["recommended"].tolist() == [True] * 5
    assert "A did not record" in result.cautions[0]


@pytest.fixture
def output_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day, name in enumerate(["baseline", "baseline", "other"], 1):
        directory = tmp_path / "data" / "runs" / f"2027-01-0{day}T00.00.00.000Z-abcdef"
        write_run(directory, generate_predictions(1, day), {"run_name": name})
    return tmp_path / "data"


def test_a_name_denotes_its_newest_run(output_dir, caplog):
    assert resolve_run("baseline", output_dir).directory.name.startswith("2027-01-02")
    assert "2 runs are named 'baseline'" in caplog.text


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("baselin", "Did you mean 'baseline'"),
        ("data/runs", "not a run's results directory"),
        ("other", "denotes both"),
    ],
)
def test_unknown_or_ambiguous_references_are_refused(output_dir, reference, message):
    write_run(output_dir.parent / "other", generate_predictions(1, 0))
    with pytest.raises(PeriopError, match=message):
        resolve_run(reference, output_dir)


@pytest.mark.parametrize("filename", ["run.json", "cases.parquet", "parameters.yml"])
def test_a_damaged_run_is_listed_but_not_compared(output_dir, filename):
    damaged_run = sorted((output_dir / "runs").iterdir())[0]
    (damaged_run / filename).write_text("damaged")
    assert list_runs(output_dir)["name"].fillna("").tolist() == ["", "baseline", "other"]
    with pytest.raises(PeriopError, match=f"{filename} is absent, damaged"):
        compare(damaged_run, "other")
