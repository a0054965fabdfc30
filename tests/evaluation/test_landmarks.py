import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import logit
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from periop.core.parameters import load_parameters
from periop.core.serialization import load_record, save_record
from periop.evaluation.landmarks import LandmarkEvaluation, evaluate_landmarks
from tests.evaluation.landmark_factories import simulate_landmark_tables

NO_ROWS = pl.DataFrame()


def run_evaluation(predictions=NO_ROWS, alerts=NO_ROWS, resamples=40, **overrides):
    settings = load_parameters(evaluation={"resamples": resamples, **overrides}).evaluation
    return evaluate_landmarks(predictions, alerts, settings, seed=1)


def get_values(table, **filters):
    return dict(table.filter(**filters).select("metric", "value").rows())


def assert_results_equal(actual, expected):
    for name, table in vars(expected).items():
        assert_frame_equal(getattr(actual, name), table, check_row_order=False)


@pytest.fixture(scope="module")
def tables():
    return simulate_landmark_tables(800, test_sites=("A", "B"), landmark_steps=(0, 18))


@pytest.fixture(scope="module")
def results(tables):
    return run_evaluation(*tables)


@pytest.fixture
def twenty_operations():
    """Six events, of which five are alerted; fourteen non-events, of which three are."""
    return pl.DataFrame(
        {
            "outcome": [1] * 6 + [0] * 14,
            "alert_count": [1, 1, 2, 3, 1, 0, 1, 4, 2] + [0] * 11,
            "first_alert_minute": [5.0, 10, 20, 41, 100, None, 0, 30, 35] + [None] * 11,
            "alert_minutes": [100.0, 90, 30, 15, 0, 0, 5, 20, 10] + [0] * 11,
        }
    ).with_columns(
        pl.int_range(20).cast(pl.String).alias("case_id"),
        pl.int_range(20).cast(pl.String).alias("patient_id"),
        *(pl.lit("A").alias(name) for name in ("train_site", "test_site", "model")),
        duration_minutes=120.0,
    )


def test_landmark_metrics_match_scikit_learn(tables, results):
    partitions = tables[0].partition_by("test_site", "model", "minute", as_dict=True)
    assert len(partitions) == len(results.sizes) == 8
    for (site, model, minute), rows in partitions.items():
        keys = {"test_site": site, "model": model, "minute": minute}
        y_true, risk, alert = (rows[name].to_numpy() for name in ("outcome", "risk", "alert"))
        regression = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(risk)[:, None], y_true)
        expected = {
            "auroc": reference.roc_auc_score(y_true, risk),
            "auprc": reference.average_precision_score(y_true, risk),
            "brier": reference.brier_score_loss(y_true, risk),
            "calibration_slope": regression.coef_.item(),
            "observed_expected": y_true.sum() / risk.sum(),
            "sensitivity": reference.recall_score(y_true, alert),
            "ppv": reference.precision_score(y_true, alert),
            "alert_rate": alert.mean(),
        }
        assert get_values(results.metrics, **keys) == pytest.approx(expected, rel=1e-5)
        counts = results.sizes.filter(**keys).select("cases", "deaths", "alerted", "alerted_deaths")
        assert counts.row(0) == (len(rows), y_true.sum(), alert.sum(), y_true[alert].sum())
        groups = results.calibration_groups.filter(**keys)
        assert groups["cases"].dot(groups["predicted"]) == pytest.approx(risk.sum())
        assert groups["cases"].dot(groups["observed"]) == pytest.approx(y_true.sum())


def test_alert_metrics_match_hand_computed_values(twenty_operations):
    results = run_evaluation(alerts=twenty_operations, min_deaths=5)
    assert get_values(results.alert_metrics, model="A") == pytest.approx(
        {
            "alert_rate": 8 / 20,
            "alerts_per_case": 15 / 20,
            "sensitivity": 5 / 6,
            "ppv": 5 / 8,
            "false_alerted_per_100": 15,
            "false_alerts_per_100": 35,
        }
    )
    timing = results.alert_timing.drop("train_site", "test_site", "model")
    assert timing.filter(outcome=1).drop("outcome").rows() == [
        ("first_alert_minute", 5, 20, 10, 41),
        ("lead_minutes", 5, 100, 79, 110),
        # Four patients have a non-zero time in alert.
        ("alert_minutes", 5, None, None, None),
    ]
    assert timing.filter(outcome=0).select("cases", "median").rows() == [(3, None)] * 3


def test_cumulative_alerts_include_the_minute_itself(twenty_operations):
    curves = run_evaluation(alerts=twenty_operations, min_deaths=5).cumulative_alerts
    values = {(row["outcome"], row["minute"]): row["value"] for row in curves.to_dicts()}
    minutes = (0, 5, 10, 30, 40, 45, 95, 100)
    assert [6 * values[1, minute] for minute in minutes] == pytest.approx([0, 1, 2, 3, 3, 4, 4, 5])
    assert [14 * values[0, minute] for minute in minutes] == pytest.approx([1, 1, 1, 2, 3, 3, 3, 3])


def test_cumulative_alerts_keep_finished_operations_in_the_denominator(tables, results):
    for point in results.cumulative_alerts.filter(test_site="B", model="lstm").to_dicts():
        rows = tables[1].filter(test_site="B", model="lstm", outcome=point["outcome"])
        count = (rows["first_alert_minute"] <= point["minute"]).sum()
        assert (point["cases"], point["alerted"]) == (len(rows), count)
        assert point["value"] == pytest.approx(count / len(rows))
    assert results.cumulative_alerts["minute"].max() >= tables[1]["duration_minutes"].quantile(0.98)


def test_repeating_a_patients_operations_does_not_narrow_intervals(tables, results):
    repeated = run_evaluation(
        *(
            pl.concat(table.with_columns(pl.col("case_id") + suffix) for suffix in "abc")
            for table in tables
        )
    )
    for name in ("metrics", "alert_metrics"):
        assert getattr(results, name)["low"].null_count() == 0
        assert_frame_equal(getattr(repeated, name), getattr(results, name), rel_tol=0.02)


def test_false_alert_interval_matches_normal_approximation(tables):
    alerts = tables[1].filter(test_site="A", model="lstm").with_columns(patient_id="case_id")
    results = run_evaluation(alerts=alerts, resamples=2000)
    row = results.alert_metrics.filter(metric="false_alerts_per_100").row(0, named=True)
    values = 100 * alerts["alert_count"] * (1 - alerts["outcome"])
    expected_width = 2 * 1.96 * values.std() / np.sqrt(len(values))
    assert row["high"] - row["low"] == pytest.approx(expected_width, rel=0.08)


def test_too_few_patients_with_events_are_not_estimable(tables):
    predictions, alerts = (
        table.filter(test_site="A", model="lstm").with_columns(
            patient_id=pl.when(outcome=1)
            .then(pl.col("case_id").cast(int) % 9)
            .otherwise(pl.col("case_id").cast(int) + 9)
        )
        for table in tables
    )
    results = run_evaluation(predictions, alerts)
    assert results.sizes["deaths"].min() > 10
    assert not results.sizes["estimable"].any()
    assert set(results.metrics.drop_nulls("value")["metric"]) == {"alert_rate"}
    assert results.calibration_curve.is_empty()
    assert results.calibration_groups.is_empty()
    null_metrics = results.alert_metrics.filter(pl.col("value").is_null())["metric"]
    assert set(null_metrics) == {"sensitivity", "ppv"}
    assert set(results.cumulative_alerts["outcome"]) == {0}


def test_fewer_than_five_patients_give_counts_only(tables):
    results = run_evaluation(
        *(table.with_columns(pl.col("patient_id").cast(int) % 4) for table in tables), min_deaths=1
    )
    assert len(results.sizes) == 8
    assert results.cumulative_alerts.is_empty()
    for values in (results.metrics["value"], results.alert_metrics["value"]):
        assert values.is_null().all()
    assert results.alert_timing["median"].is_null().all()


def test_no_alert_gives_zero_rates_and_no_ppv(twenty_operations):
    alerts = twenty_operations.with_columns(
        alert_count=0, first_alert_minute=None, alert_minutes=0.0
    )
    values = get_values(run_evaluation(alerts=alerts, min_deaths=5).alert_metrics, model="A")
    assert values.pop("ppv") is None
    assert set(values.values()) == {0}


def test_imputed_asa_rows_are_dropped_and_row_order_is_ignored(tables):
    is_imputed = (pl.col("model") == "lstm") & pl.col("case_id").str.ends_with("7")
    shuffled = (table.sample(fraction=1, shuffle=True, seed=0) for table in tables)
    assert_results_equal(
        run_evaluation(*(table.with_columns(asa_imputed=is_imputed) for table in shuffled)),
        run_evaluation(*(table.filter(~is_imputed) for table in tables)),
    )


def test_results_and_empty_results_round_trip_as_records(results, tmp_path):
    assert_results_equal(run_evaluation(), LandmarkEvaluation())
    for name, record in {"full": results, "empty": LandmarkEvaluation()}.items():
        save_record(record, tmp_path / name)
        assert_results_equal(load_record(LandmarkEvaluation, tmp_path / name), record)
