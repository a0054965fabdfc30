from dataclasses import fields

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.evaluation.evaluator import evaluate_predictions
from periop.evaluation.subgroup_levels import infer_levels
from tests.evaluation.factories import simulate_predictions

pytestmark = pytest.mark.filterwarnings("error")
OUTCOME, RISK, PATIENT = simulate_predictions(600)
PREDICTIONS = pl.DataFrame(
    {"case_id": range(600), "patient_id": PATIENT, "outcome": OUTCOME, "risk": RISK}
)


def evaluate_table(table, given_thresholds=(), subgroups=()):
    settings = load_parameters(evaluation={"resamples": 50, "subgroups": subgroups})
    return evaluate_predictions(
        table, settings.thresholds, settings.evaluation, 1, given_thresholds
    )


def concatenate_model_tables(**tables):
    return pl.concat(table.with_columns(model=pl.lit(name)) for name, table in tables.items())


def test_risks_are_unmodified_and_thresholds_have_origin():
    results = evaluate_table(
        pl.DataFrame({"outcome": OUTCOME, "risk": RISK**0.3}), given_thresholds=[0.5]
    )
    brier = results.metrics.filter(metric="brier")["value"].item()
    assert brier == pytest.approx(sk.brier_score_loss(OUTCOME, RISK**0.3))
    points = results.operating_points.filter(metric="sensitivity")
    assert points["origin"].to_list() == ["given"] + ["these_data"] * 6
    assert points["value"][0] == pytest.approx(sk.recall_score(OUTCOME, RISK**0.3 >= 0.5))
    assert results.recalibration.is_empty()


def test_metrics_ignore_row_order_and_column_spelling():
    reformatted = PREDICTIONS.sample(fraction=1, shuffle=True, seed=1).select(
        pl.col("case_id").alias("Case ID"),
        pl.col("patient_id").alias(" PatientId"),
        pl.col("outcome").cast(bool).cast(str).str.to_uppercase().alias("OUTCOME"),
        pl.format(" {} ", "risk").alias("Risk"),
    )
    assert_frame_equal(
        evaluate_table(reformatted).metrics, evaluate_table(PREDICTIONS).metrics, check_exact=True
    )


def test_models_are_paired_on_shared_cases():
    halved = PREDICTIONS.reverse().with_columns(pl.col("risk") / 2)
    noisy = PREDICTIONS.with_columns(risk=np.random.default_rng(0).random(600) * RISK)
    table = concatenate_model_tables(a=PREDICTIONS[50:], b=halved[:550], fewer=noisy[:500])
    differences = evaluate_table(table).differences.filter(metric="auroc")
    assert set(differences.filter(model="a", reference="b").select("cases", "value").rows()) == {
        (550, 0)
    }
    first, second = (
        sk.roc_auc_score(OUTCOME[50:500], t["risk"][50:500]) for t in (PREDICTIONS, noisy)
    )
    partial = differences.filter(model="fewer", reference="a")
    assert partial["value"].to_list() == pytest.approx([second - first] * 2)
    assert set(partial.select("cases", "deaths").rows()) == {(450, OUTCOME[50:500].sum())}
    assert evaluate_table(table.drop("case_id")).differences.is_empty()


def test_model_names_are_unicode_normalized():
    table = concatenate_model_tables(
        **{"caf\u00e9": PREDICTIONS[:300], "cafe\u0301": PREDICTIONS[300:]}
    )
    assert evaluate_table(table).sizes["cases"].to_list() == [600]


def test_predictions_are_grouped_by_site():
    sites = [PREDICTIONS.with_columns(train_site=pl.lit(s), test_site=pl.lit("A")) for s in "AB"]
    assert evaluate_table(pl.concat(sites)).sizes["train_site"].to_list() == ["A", "B"]


def test_subgroup_column_is_evaluated_by_level():
    table = PREDICTIONS.with_columns(ward=pl.Series(["east", "west", None] * 200))
    subgroups = evaluate_table(table, subgroups=["ward"]).subgroups.filter(metric="auroc")
    assert subgroups["level"].to_list() == ["east", "west", "Not recorded"]
    assert subgroups["value"][1] == pytest.approx(sk.roc_auc_score(OUTCOME[1::3], RISK[1::3]))


def list_levels(values, patient_ids=None):
    patient_ids = pl.Series(range(len(values)) if patient_ids is None else patient_ids)
    return infer_levels(pl.Series(values), patient_ids).unique().sort().to_list()


def test_infer_levels_bins_numbers_and_pools_categories():
    assert list_levels([10, 2, None] * 5) == ["2", "10", "Not recorded"]
    quartiles = infer_levels(pl.Series(range(101)), pl.Series(range(101)))
    assert quartiles.gather([24, 25, 75]).to_list() == ["Under 25", "25 to under 50", "75 and over"]
    assert list_levels([str(level) for level in range(99)] * 5)[20:] == ["All others"]
    assert list_levels(pl.Series([None], dtype=pl.Float64)) == ["Not recorded"]


def test_single_patient_value_is_not_a_level_or_bin_edge():
    patient_ids = [*range(10), *[10] * 10]
    assert list_levels(["common"] * 10 + ["rare"] * 10, patient_ids) == ["common", "All others"]
    assert list_levels([1.0] * 10 + [41.4] * 10, patient_ids) == ["1", "All others"]
    assert list_levels([*np.arange(10.0), *[41.4] * 10], patient_ids) == ["All others"]


@pytest.mark.parametrize(
    "values", [[f"MRN77{patient}" for patient in PATIENT], 77_000 + PATIENT, 77_000.0 + PATIENT]
)
def test_id_like_subgroup_is_rejected_without_quoting_values(values):
    with pytest.raises(PeriopError, match="'mrn' cannot be a subgroup") as error:
        evaluate_table(PREDICTIONS.with_columns(mrn=pl.Series(values)), subgroups=["mrn"])
    assert "77" not in str(error.value)


def test_errors_omit_rare_values():
    ward = pl.Series(["east"] * 598 + ["Dr Jones", "dr jones"])
    with pytest.raises(PeriopError, match="in data rows 599 and 600") as spelling_error:
        evaluate_table(PREDICTIONS.with_columns(ward=ward), subgroups=["ward"])
    with pytest.raises(PeriopError, match="fewer than 5 patients") as model_error:
        evaluate_table(concatenate_model_tables(mine=PREDICTIONS, Jones=PREDICTIONS[:1]))
    assert "jones" not in f"{spelling_error.value} {model_error.value}".lower()


def replace_third_value(column, value):
    return PREDICTIONS.with_columns(PREDICTIONS[column].cast(str).scatter(2, value))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PREDICTIONS.rename({"risk": "risks"}), "no column 'risk'. Did you mean 'risks'"),
        (PREDICTIONS.with_columns(Risk="risk"), "could both be 'risk'"),
        (PREDICTIONS.clear(), "no rows"),
        (
            replace_third_value("risk", None),
            "missing or not a number in 1 of 600 rows, first in data row 3",
        ),
        (replace_third_value("risk", "nan"), "'risk' is missing"),
        (replace_third_value("risk", "12%"), "'risk' is missing or not a number"),
        (replace_third_value("risk", "1.01"), "'risk' is outside 0 to 1"),
        (replace_third_value("risk", "-inf"), "'risk' is outside 0 to 1"),
        (replace_third_value("outcome", "2"), "'outcome' is not 0 or 1"),
        (replace_third_value("outcome", "0.5"), "'outcome' is not 0 or 1"),
        (replace_third_value("outcome", None), "'outcome' is not 0 or 1"),
        (replace_third_value("case_id", "1"), "repeats a case"),
        (replace_third_value("patient_id", " "), "'patient_id' is empty"),
        (
            concatenate_model_tables(a=PREDICTIONS, b=PREDICTIONS.filter(outcome=0)),
            "is 0 in every row of model 'b'",
        ),
        (
            concatenate_model_tables(
                a=PREDICTIONS, b=PREDICTIONS.with_columns(outcome=1 - pl.col("outcome"))
            ),
            "differs between",
        ),
        (
            concatenate_model_tables(mine=PREDICTIONS[:300], Mine=PREDICTIONS[300:]),
            "both 'mine' and 'Mine'",
        ),
        (PREDICTIONS.with_columns(model="case_id"), "the limit is 50"),
    ],
)
def test_invalid_predictions_are_rejected(table, message):
    with pytest.raises(PeriopError, match=message):
        evaluate_table(table)


def test_threshold_outside_unit_interval_is_rejected():
    with pytest.raises(PeriopError, match="threshold 5 is not a risk"):
        evaluate_table(PREDICTIONS, given_thresholds=[5])


@pytest.mark.parametrize("seed", range(24))
def test_degenerate_predictions_give_nulls_and_no_warning(seed):
    rng = np.random.default_rng(seed)
    case_count = rng.choice([2, 3, 10, 200])
    outcome = np.arange(case_count) < rng.choice([1, case_count // 2, case_count - 1])
    choices = [[0.0], [1.0], [0.3], [0.0, 1.0], [0, 5e-324, 1e-9], [0.2, 0.2 + 1e-9, 0.9]][seed % 6]
    table = pl.DataFrame({"outcome": outcome, "risk": rng.choice(choices, case_count)})
    table = table.with_columns(
        case_id=np.arange(case_count), patient_id=rng.integers(0, case_count, case_count)
    )
    results = evaluate_table(
        concatenate_model_tables(odd=table, perfect=table.with_columns(risk=outcome * 1.0))
    )
    auroc = results.metrics.filter(model="odd", metric="auroc")["value"].item()
    assert auroc == pytest.approx(sk.roc_auc_score(outcome, table["risk"]))
    assert results.metrics.filter(model="perfect", metric="calibration_slope")["value"][0] is None
    for field in fields(results):
        is_finite = getattr(results, field.name).select(pl.selectors.float().is_finite().all())
        assert is_finite.to_numpy().all(), field.name


def test_tiers_and_calibration_plot_suppress_single_patient_risks():
    outlier = pl.DataFrame({"outcome": [0, 1] * 5, "risk": 0.987, "patient_id": -1})
    others = PREDICTIONS.select("outcome", pl.col("risk") / 25, "patient_id")
    results = evaluate_table(pl.concat([others, outlier], how="vertical_relaxed"))
    high = results.tiers.filter(tier="high").select("cases", "predicted", "observed")
    assert high.row(0) == (10, None, None)
    assert results.calibration_curve["predicted"].max() < 0.04
    assert results.calibration_groups["predicted"].max() < 0.9
