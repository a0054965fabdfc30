"""Sweeps of the baseline predictors, the check of their directions, and the recommendation."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from periop.explanation.adjusted_effects import estimate_adjusted_effects, fit_clustered_regression
from periop.explanation.input_grids import build_input_grids
from periop.explanation.sweeps import predict_sweeps
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.ensemble import StackingEnsemble
from periop.preprocessing.static_encoder import StaticEncoder
from periop.schema.variables import DerivationRule, Variable
from periop.training.model_effects import compute_model_effects
from tests.models.cohort_factories import FAST_PARAMETERS
from tests.reversed_study import REVERSED_VARIABLES, fit_reversed_study

CONSTRAINED_MODELS = (
    *("xgboost", "additive", "logistic", "multitask"),
    *("random_forest", "catboost", "asa", "compact", "ensemble"),
)
UNCONSTRAINED = (("tabular.monotone", False),)


def compute_effects(study):
    prepared = study.fold.prepared_fold
    return compute_model_effects(
        study.risk_models, prepared, study.features, prepared.fold.test_indices, study.predictors
    )


def encode_one_predictor(values, patient_keys=None):
    """Return the encoder, features and grids of a predictor whose high values are worse."""
    variables = {"x": Variable(label="X", kind="measurement", known="before", worse="high")}
    predictors = Predictors(
        prediction_time="before_surgery", step_minutes=5, variables=variables, left_out={}
    )
    rows = np.arange(len(values))
    features = Features(
        np.float32(values)[:, None],
        pl.DataFrame({"case_id": rows}),
        None,
        np.empty((len(rows), 0, 0)),
        patient_keys=rows if patient_keys is None else patient_keys,
    )
    encoder = StaticEncoder.fit(features, predictors, FAST_PARAMETERS.preprocessing)
    return encoder, features, build_input_grids(encoder, features, rows, 17)


def test_constrained_models_never_fall_on_reversed_data():
    study = fit_reversed_study(CONSTRAINED_MODELS)
    assert study.risk_models["multitask"].model.auxiliary_weights
    checks = compute_effects(study).direction_checks
    assert set(checks["model"]) == set(CONSTRAINED_MODELS)
    assert set(checks["variable"]) > REVERSED_VARIABLES | {"asa", "age", "preop_albumin"}
    assert checks["affected_cases"].sum() == 0
    assert study.fold.ineligible_models == ()


def test_fall_of_an_unconstrained_regression_equals_its_coefficients():
    study = fit_reversed_study(("logistic",), overrides=UNCONSTRAINED)
    risk_model, effects = study.risk_models["logistic"], compute_effects(study)
    encoder = risk_model.preprocessor.static_encoder
    columns = [encoder.column_variables.index(name) for name in ("heart_failure", "points")]
    log_odds_ratio = risk_model.calibration.slope * (
        risk_model.model.coefficients[columns] @ encoder.scaler.weight[columns]
    )
    check = effects.direction_checks.filter(variable="heart_failure").row(0, named=True)
    assert (check["cases"], check["affected_cases"]) == (100, 100)
    assert check["max_log_odds_fall"] == pytest.approx(-log_odds_ratio, abs=1e-5)
    curve = effects.curves.filter(variable="heart_failure")["log_odds_ratio"]
    assert_allclose(curve, [0, log_odds_ratio], atol=1e-5)
    assert effects.direction_checks.filter(variable="age")["affected_cases"].item() == 0


def test_sweeps_equal_separate_predictions_of_edited_cases():
    study = fit_reversed_study(("prime_moe", "lstm", "additive"), "end_of_surgery")
    risk_models, variables = study.risk_models, study.predictors.numeric_variables
    weights = {"prime_moe": 0.7, "additive": 0.4}
    ensemble = StackingEnsemble({name: risk_models[name].model for name in weights}, weights)
    risk_models["ensemble"] = replace(risk_models["additive"], model=ensemble)
    encoder = risk_models["lstm"].preprocessor.static_encoder
    grids = build_input_grids(encoder, study.features, np.arange(500), 4)
    grids = [g for g in grids if g.name in ("preop_egfr", "heart_failure", "department")]
    sample = study.features.take_rows(np.array([3, 202, 550]))
    sweeps = predict_sweeps(risk_models, sample, grids, variables)
    assert len(grids) == 3
    for grid in grids:
        for index, value in enumerate(grid.values):
            table = pl.DataFrame(sample.numeric_values, list(variables), orient="row")
            strings = sample.string_columns
            if grid.levels:
                strings = strings.with_columns(department=pl.lit(grid.levels[index]))
            else:
                table = table.with_columns(pl.lit(value).alias(grid.name))
            egfr = pl.col("preop_egfr")
            table = table.with_columns(
                kidney_grade=1 + (egfr < 90).cast(int) + (egfr < 60).cast(int),
                points=pl.col("heart_failure") + pl.col("diabetes"),
            )
            values = table.to_numpy().astype(np.float32)
            edited = replace(sample, numeric_values=values, string_columns=strings)
            for name, risk_model in risk_models.items():
                expected = logit(risk_model.predict_risk(edited))
                assert_allclose(sweeps[name][grid.name][:, index], expected, atol=2e-5)


def test_clearance_follows_its_formula_when_a_source_changes():
    study = fit_reversed_study(("logistic",), overrides=UNCONSTRAINED)
    risk_model, sample = study.risk_models["logistic"], study.features.take_rows(np.arange(4))
    encoder = risk_model.preprocessor.static_encoder
    # Three columns are renamed to stand in for the formula's variables.
    renamed = {"preop_albumin": "preop_creatinine", "preop_crp": "weight"}
    names = tuple(renamed.get(name, name) for name in encoder.numeric_names)
    preprocessor = replace(
        risk_model.preprocessor, static_encoder=replace(encoder, numeric_names=names)
    )
    risk_model = replace(risk_model, preprocessor=preprocessor)
    sample.numeric_values[:, [names.index("preop_creatinine"), names.index("weight")]] = 1, 72
    rule = DerivationRule(formula="cockcroft_gault")
    clearance = Variable(label="Clearance", kind="measurement", known="before", derived=rule)
    grids = [
        g for g in build_input_grids(encoder, study.features, np.arange(500), 3) if g.name == "sex"
    ]
    sweep = predict_sweeps({"logistic": risk_model}, sample, grids, {"preop_egfr": clearance})
    sample.numeric_values[:, names.index("preop_egfr")] = 0.85 * (
        140 - sample.numeric_values[:, names.index("age")]
    )
    edited = replace(
        sample, string_columns=sample.string_columns.with_columns(sex=pl.lit("female"))
    )
    actual = sweep["logistic"]["sex"][:, grids[0].levels.index("female")]
    assert_allclose(actual, logit(risk_model.predict_risk(edited)), atol=1e-5)


@pytest.mark.parametrize(
    ("model_names", "overrides", "expected_model", "expected_ineligible"),
    [
        (("logistic", "mlp"), (), "logistic", ("mlp",)),
        (("logistic", "mlp"), (("preprocessing.imputation", "matching"),), "logistic", ("mlp",)),
        (("mlp", "asa"), UNCONSTRAINED, "mlp", ()),
        (("mlp", "compact"), (), "compact", ("mlp",)),
        (("knn", "mlp"), (), "mlp", ()),
    ],
)
def test_violating_model_is_recommended_only_without_a_monotone_alternative(
    model_names, overrides, expected_model, expected_ineligible
):
    fold = fit_reversed_study(model_names, overrides=overrides).fold
    assert (fold.recommended_model, fold.ineligible_models) == (expected_model, expected_ineligible)
    assert replace(fold, ineligible_models=()).recommended_model == "mlp"


def test_clustered_regression_matches_statsmodels():
    rng = np.random.default_rng(0)
    patient_keys = np.arange(6000) // 4
    design = rng.normal(size=(1500, 3))[patient_keys]
    outcome = (rng.random(1500)[patient_keys] < expit(design @ [0.5, 0, -0.3] - 1)).astype(np.int8)
    coefficients, covariance, sandwich = fit_clustered_regression(design, outcome, patient_keys)
    model = sm.Logit(outcome, sm.add_constant(design))
    clustered = model.fit(disp=False, cov_type="cluster", cov_kwds={"groups": patient_keys})
    assert_allclose(coefficients, clustered.params[1:], atol=2e-3)
    assert_allclose(np.diag(covariance) ** 0.5, model.fit(disp=False).bse[1:], rtol=0.005)
    assert_allclose(np.diag(sandwich) ** 0.5, clustered.bse[1:], rtol=0.005)


def test_only_reversed_predictors_conflict_with_their_directions():
    effects = compute_effects(fit_reversed_study(("logistic",), overrides=UNCONSTRAINED))
    conflicts = effects.adjusted_effects.filter(pl.col("high") < 1)
    assert set(conflicts["variable"]) == REVERSED_VARIABLES


def test_reversal_in_half_of_the_range_is_found():
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000)
    outcome = (rng.random(3000) < expit(np.abs(values) - 2)).astype(np.int8)
    encoder, features, grids = encode_one_predictor(values)
    table = estimate_adjusted_effects(encoder, features, outcome, grids, {})
    expected = np.exp(table["worse_value"].abs() - table["better_value"].abs())
    assert ((table["low"] < expected) & (expected < table["high"])).all()
    assert (table["high"] < 1).to_list() == [False, True, False]


def test_conflicts_are_rare_under_the_null_with_repeated_operations():
    conflict_count, patient_keys = 0, np.arange(800) // 8
    for seed in range(40):
        rng = np.random.default_rng(seed)
        outcome = (rng.random(100) < 0.3).astype(np.int8)[patient_keys]
        encoder, features, grids = encode_one_predictor(
            rng.normal(size=100)[patient_keys], patient_keys
        )
        table = estimate_adjusted_effects(encoder, features, outcome, grids, {})
        conflict_count += (table["high"] < 1).any()
    assert conflict_count <= 3  # at most 1 is expected


def test_grid_checks_the_extremes_but_does_not_share_them():
    values = np.r_[np.full(30, 4173.0), np.random.default_rng(0).normal(50, 10, 270)]
    _, _, [grid] = encode_one_predictor(values, np.r_[np.zeros(30, int), 1:271])
    assert grid.values[[0, -1]].tolist() == np.float32([values.min(), 4173]).tolist()
    assert grid.values[grid.is_shareable].max() < 1000
    assert grid.values[grid.reference_index] == pytest.approx(np.median(values), abs=5)


def test_grid_covers_the_doses_of_a_rare_treatment():
    _, _, [grid] = encode_one_predictor(np.r_[np.zeros(5000), 1:41])
    assert grid.values[grid.reference_index] == 0
    assert grid.values[grid.is_shareable].max() == 38  # the mean of the five largest
    assert encode_one_predictor(np.r_[np.zeros(500), 1:5])[2] == []
