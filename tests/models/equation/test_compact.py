import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from periop.evaluation.compact_summary import compute_odds_ratios
from periop.models.equation.points import build_points_table, list_input_values
from periop.models.equation.terms import select_frame_columns
from tests.models.equation.factories import (
    INFORMATIVE_NAMES,
    REVERSED_NAMES,
    VARIABLES,
    fit_compact_model,
    generate_cases,
    get_cases_and_model,
)


@pytest.mark.parametrize("seed", range(3))
def test_selects_the_informative_preoperative_inputs(seed):
    assert {*get_cases_and_model(seed)[1].equation.input_names} == INFORMATIVE_NAMES


def test_spline_recovers_a_u_shape_and_the_event_rate():
    cases = generate_cases(0, 20_000)
    model = fit_compact_model(cases, max_inputs=4)
    low, normal, high = model.equation.compute_effect("preop_sodium", np.array([129.0, 139, 149]))
    assert (low - normal, high - normal) == pytest.approx((1.6, 1.6), abs=0.4)
    log_odds = model.equation.compute_log_odds(select_frame_columns(cases, INFORMATIVE_NAMES))
    assert expit(log_odds).mean() == pytest.approx(cases["outcome"].mean(), abs=1e-5)
    assert model.intercept == pytest.approx(log_odds.mean())


@pytest.mark.parametrize("seed", range(3))
def test_risk_never_falls_as_a_directed_input_worsens(seed):
    cases = generate_cases(seed, 1500)
    # Informative missingness keeps the reversed inputs in the model.
    is_blank = (pl.col("outcome") == 1) & (pl.int_range(pl.len()) % 3 == 0)
    cases = cases.with_columns(pl.when(~is_blank).then(name).alias(name) for name in REVERSED_NAMES)
    equation = fit_compact_model(cases).equation
    assert {*REVERSED_NAMES} <= {*equation.input_names}
    for name in (*REVERSED_NAMES, "age", "asa"):
        grid = np.linspace(VARIABLES[name].low, VARIABLES[name].high, 2000)
        assert np.diff(equation.compute_effect(name, grid)).min() >= 0


def test_no_term_reveals_a_rare_level_or_an_extreme_value():
    cases = generate_cases(0, 300)
    is_outlier = pl.int_range(pl.len()) < 4
    cases = cases.with_columns(
        department=pl.when(is_outlier).then(pl.lit("rare")).otherwise("department"),
        age=pl.when(is_outlier).then(119).otherwise("age"),
        outcome=pl.when(is_outlier).then(1).otherwise("outcome"),
    )
    equation = fit_compact_model(cases).equation
    assert "department" in equation.input_names
    assert "rare" not in equation.model_dump_json()
    assert list_input_values(equation, "age", VARIABLES["age"]).max() <= 96


def test_constant_inputs_give_the_event_rate():
    cases = generate_cases(0, 200)
    cases = cases.with_columns(pl.col(name).first() for name in VARIABLES)
    equation = fit_compact_model(cases).equation
    assert equation.terms == ()
    assert expit(equation.intercept) == pytest.approx(cases["outcome"].mean())


def fit_reference_regression(cases, equation):
    """Fit the same knots in another parameterization: hinges, and treatment-coded dummies."""
    columns = {"intercept": np.ones(len(cases))}
    for name in ("age", "preop_sodium"):
        knots = list_input_values(equation, name, VARIABLES[name])
        clipped = cases[name].clip(knots[0], knots[-1]).fill_null(knots[0]).to_numpy()
        for index, knot in enumerate(knots):
            if index != 1:  # tent functions, so each coefficient is a contrast with knot 1
                columns[name, index] = (
                    np.interp(clipped, knots, knots == knot) * cases[name].is_not_null().to_numpy()
                )
    columns["preop_sodium", -1] = cases["preop_sodium"].is_null().to_numpy()
    columns |= {("asa", grade - 1): (cases["asa"] == grade).to_numpy() for grade in (1, 3, 4)}
    levels = list_input_values(equation, "department", VARIABLES["department"])
    columns |= {("department", i): (cases["department"] == levels[i]).to_numpy() for i in (1, 2)}
    design = np.column_stack(list(columns.values())).astype(float)
    return list(columns), sm.Logit(cases["outcome"].to_numpy(), design).fit(disp=0)


def test_unpenalized_odds_ratios_match_statsmodels():
    cases, model = get_cases_and_model()
    table = compute_odds_ratios(
        model.equation,
        model.covariance,
        VARIABLES,
        select_frame_columns(cases, INFORMATIVE_NAMES),
        cases["outcome"].to_numpy(),
        np.arange(len(cases)),
    )
    keys, fit = fit_reference_regression(cases, model.equation)
    assert len(table) == len(keys) - 1
    for row in table.to_dicts():
        contrast = np.array([key == (row["variable"], row["index"]) for key in keys], float)
        contrast -= [key == (row["variable"], row["reference_index"]) for key in keys]
        test = fit.t_test(contrast)
        expected = np.exp([test.effect.item(), *test.conf_int()[0]])
        actual = [row[f"unpenalized{suffix}"] for suffix in ("", "_low", "_high")]
        assert actual == pytest.approx(expected, rel=1e-4)
        # With this many events, the penalty changes little.
        assert np.log(row["model"]) == pytest.approx(test.effect.item(), abs=1.5 * test.sd.item())
        assert np.log(row["model_high"] / row["model"]) / 1.96 == pytest.approx(
            test.sd.item(), rel=0.35
        )


def test_separated_odds_ratio_is_not_estimable():
    cases, model = get_cases_and_model()
    outcome = (cases["outcome"] * (cases["asa"] > 1)).to_numpy()
    columns = select_frame_columns(cases, INFORMATIVE_NAMES)
    table = compute_odds_ratios(
        model.equation, model.covariance, VARIABLES, columns, outcome, np.arange(len(cases)) // 2
    )
    assert table.filter(pl.col("unpenalized").is_null()).select("variable", "index").rows() == [
        ("asa", 0)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_points_table_has_one_row_for_any_value_and_tracks_the_equation(seed):
    cases, model = get_cases_and_model(seed)
    equation, new_cases = model.equation, generate_cases(seed + 10)
    table = build_points_table(equation, VARIABLES, select_frame_columns(cases, INFORMATIVE_NAMES))
    columns = select_frame_columns(new_cases, INFORMATIVE_NAMES)
    for name in INFORMATIVE_NAMES:
        rows = [row for row in table.rows if row.variable == name]
        assert (sum(row.evaluate(columns[name]) for row in rows) == 1).all()
        assert min(row.coefficient for row in rows) == 0
        assert all(row.coefficient.is_integer() for row in rows)
    risk, log_odds = (
        table.look_up_risk(table.compute_totals(columns)),
        equation.compute_log_odds(columns),
    )
    assert np.abs(np.log(risk / (1 - risk)) - log_odds).max() < 3 * table.point_size
    assert risk.mean() == pytest.approx(expit(log_odds).mean(), rel=0.02)
    outcome = new_cases["outcome"]
    assert roc_auc_score(outcome, risk) > roc_auc_score(outcome, log_odds) - 0.01
