import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.reporting.supplied import evaluate
from tests.evaluation.factories import simulate_predictions


@pytest.fixture
def predictions_frame():
    outcome, risk, patient = simulate_predictions(500)
    age = np.random.default_rng(0).integers(18, 90, 500)
    return pd.DataFrame({"patient_id": patient, "outcome": outcome, "risk": risk, "age": age})


def test_cli_output_matches_python_api(predictions_frame, tmp_path):
    predictions_frame.to_csv(tmp_path / "mine.csv", index=False)
    output_directory = tmp_path / "new" / "out"
    options = ["--threshold", "0.1", "--subgroup", "age", "--seed", "7", "--resamples", "50"]
    result = CliRunner().invoke(
        app, ["evaluate", str(tmp_path / "mine.csv"), "--out", str(output_directory), *options]
    )
    assert result.exit_code == 0, result.output
    metrics = pd.read_parquet(output_directory / "metrics.parquet")
    pd.testing.assert_frame_equal(metrics, evaluate(predictions_frame, seed=7, resamples=50))
    values = metrics.set_index("metric")["value"]
    assert values["auroc"] == pytest.approx(
        roc_auc_score(predictions_frame.outcome, predictions_frame.risk)
    )
    assert values["brier"] == pytest.approx(
        brier_score_loss(predictions_frame.outcome, predictions_frame.risk)
    )
    assert f"{values['auroc']:.3f}" in result.output
    html = (output_directory / "report.html").read_text("utf-8")
    assert all(
        text in html for text in ("Risk of 10% or more", "Chosen on these same", " and over")
    )


def test_new_report_replaces_only_previous_report_files(predictions_frame, tmp_path):
    evaluate(predictions_frame, tmp_path, resamples=20)
    assert (tmp_path / "figures/calibration.png").exists()
    (tmp_path / "figures/mine.png").touch()
    evaluate(predictions_frame, tmp_path, resamples=20, suppress_below=100)
    remaining_names = {path.name for path in tmp_path.glob("*/*")}
    assert remaining_names == {
        "mine.png",
        "parameters.csv",
        "provenance.csv",
        "tripod_ai_checklist.csv",
    }


def test_csv_dialect_does_not_change_metrics(predictions_frame, tmp_path):
    renamed = predictions_frame.rename(columns={"patient_id": "Patient-ID", "risk": "RISK"})
    text = renamed.astype({"outcome": float}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "mine.csv").write_text(f"My model\n\n{text}\n\n")
    expected = evaluate(predictions_frame, resamples=20)
    pd.testing.assert_frame_equal(evaluate(tmp_path / "mine.csv", resamples=20), expected)


def test_patient_id_index_and_mixed_type_columns_are_accepted(predictions_frame):
    indexed_frame = predictions_frame.assign(notes=[{"a": 1}, 2] * 250).set_index("patient_id")
    pd.testing.assert_frame_equal(
        evaluate(indexed_frame, resamples=20), evaluate(predictions_frame, resamples=20)
    )


@pytest.mark.parametrize(("risk", "message"), [(np.nan, "missing"), (12, "outside 0 to 1")])
def test_invalid_risk_raises_without_writing_output(predictions_frame, tmp_path, risk, message):
    predictions_frame.loc[3, "risk"] = risk
    predictions_frame.to_csv(tmp_path / "mine.csv", index=False)
    for predictions in (predictions_frame, tmp_path / "mine.csv"):
        with pytest.raises(PeriopError, match=f"'risk' is {message}.* row 4"):
            evaluate(predictions, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_misspelled_subgroup_error_suggests_column(predictions_frame):
    with pytest.raises(PeriopError, match="Did you mean 'age'"):
        evaluate(predictions_frame, subgroups=["agee"])


def test_unwritable_output_directory_raises(predictions_frame, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PeriopError, match="Cannot write into"):
        evaluate(predictions_frame, tmp_path / "file", resamples=20)


def test_minimal_predictions_produce_report(tmp_path):
    risks = {"constant": [0.5] * 4, "perfect": [0, 0, 0, 1], "zero": [0] * 4}
    frames = [
        pd.DataFrame({"outcome": [0, 0, 0, 1], "risk": risk, "model": model})
        for model, risk in risks.items()
    ]
    evaluate(pd.concat(frames), tmp_path, resamples=20)
    assert "only 1 death" in (tmp_path / "report.html").read_text("utf-8")
