"""Compares registered classifiers with scikit-learn's own results."""

import json
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, SplineTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from xgboost import XGBClassifier

import periop
from periop import PeriopError
from periop.bundle.bundle import Bundle
from periop.core.checksums import compute_checksums, write_checksums
from periop.core.parameters import load_parameters
from periop.explanation.attribution import compute_attribution
from periop.models.base import Model, forbid_pickled_models
from periop.models.registry import MODELS
from periop.models.tabular.sklearn_conversion import convert_estimator
from periop.models.tabular.sklearn_models import LinearClassifier, PickledClassifier, TreeClassifier
from periop.training import export
from periop.training.cross_validation import FittedFold, fit_model
from periop.training.fold_preparation import PreparedFold
from tests.bundle.format_1_fixtures import load_fixture_bundle
from tests.flat_site import generate_flat_site
from tests.pipeline_runs import skip_figure_rendering
from tests.plugin_registries import restore_registries  # noqa: F401
from tests.tabular_factories import build_tabular_inputs, generate_training_data

TRAINING_DATA = generate_training_data(load_parameters().tabular)
MATRIX, OUTCOME = TRAINING_DATA.inputs.tabular.astype(np.float64), TRAINING_DATA.outcome
# Wider than the training rows, where an inexact conversion would show.
TEST_INPUTS = build_tabular_inputs(np.random.default_rng(5).normal(0, 2, (200, 4)))
TEST_MATRIX = TEST_INPUTS.tabular.astype(np.float64)


class ClippedLogisticRegression(LogisticRegression):
    """Equals its base class on the training rows only."""

    def decision_function(self, matrix):
        return super().decision_function(matrix.clip(-4.5, 4.5))


def fit_classifier(estimator, param_grid=None, **overrides):
    periop.register_classifier("custom", estimator, param_grid=param_grid)
    settings = TRAINING_DATA.settings.copy_with_overrides(overrides)
    return fit_model("custom", replace(TRAINING_DATA, settings=settings))


def assert_matches_estimator(model, estimator):
    actual = model.predict(TEST_INPUTS)
    assert np.isfinite(actual).all()
    if not hasattr(estimator, "predict_proba"):
        np.testing.assert_allclose(actual, estimator.decision_function(TEST_MATRIX), atol=1e-9)
        return
    bound = getattr(model, "min_probability", 0)
    assert bound <= 1e-3
    expected = estimator.predict_proba(TEST_MATRIX)[:, 1].clip(bound, 1 - bound)
    np.testing.assert_allclose(expit(actual), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "expected_class"),
    [
        (LogisticRegression(), LinearClassifier),
        (LinearSVC(random_state=0), LinearClassifier),
        (RidgeClassifier(), LinearClassifier),
        (LinearDiscriminantAnalysis(), LinearClassifier),
        (SVC(kernel="linear"), LinearClassifier),
        (GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2), LinearClassifier),
        (make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()), LinearClassifier),
        (make_pipeline(SelectKBest(k=3), "passthrough", PCA(2), LinearSVC()), LinearClassifier),
        (DecisionTreeClassifier(random_state=0), TreeClassifier),
        (RandomForestClassifier(10, class_weight="balanced", random_state=0), TreeClassifier),
        (make_pipeline(ExtraTreesClassifier(10, random_state=0)), TreeClassifier),
        (HistGradientBoostingClassifier(max_iter=10), PickledClassifier),
        (XGBClassifier(n_estimators=5), PickledClassifier),
        (GaussianNB(), PickledClassifier),
        (KNeighborsClassifier(), PickledClassifier),
        (SVC(), PickledClassifier),
        (SGDClassifier(loss="modified_huber", random_state=0), PickledClassifier),
        (ClippedLogisticRegression(), PickledClassifier),
        (make_pipeline(MinMaxScaler(clip=True), LogisticRegression()), PickledClassifier),
        (make_pipeline(SplineTransformer(), LogisticRegression()), PickledClassifier),
        (make_pipeline(PCA(), DecisionTreeClassifier(random_state=0)), PickledClassifier),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_predictions_match_sklearn_after_reloading(estimator, expected_class, tmp_path):
    fit_classifier(estimator).model.save(tmp_path)
    del MODELS["custom"]
    model = Model.load(tmp_path)
    assert type(model) is expected_class
    assert_matches_estimator(model, clone(estimator).fit(MATRIX, OUTCOME))
    assert model.parameter_count > 0
    assert " at 0x" not in model.method_description


@pytest.mark.parametrize("estimator", [RidgeClassifier(), ExtraTreesClassifier(5), GaussianNB()])
def test_attributions_sum_to_the_prediction(estimator):
    model, inputs = fit_classifier(estimator).model, TEST_INPUTS.take_rows(np.arange(3))
    attribution = compute_attribution(model, inputs, tolerance=0.002)
    total = attribution.baseline + attribution.tabular.sum(axis=1)
    np.testing.assert_allclose(total, model.predict(inputs), atol=1e-6)


def test_grid_is_searched_on_the_inner_folds():
    result = fit_classifier(LogisticRegression(), {"C": [1e-6, 1.0, 1e-5]})
    assert_matches_estimator(result.model, LogisticRegression().fit(MATRIX, OUTCOME))
    splitter = PredefinedSplit(TRAINING_DATA.inner_fold_ids)
    expected = cross_val_predict(
        LogisticRegression(), MATRIX, OUTCOME, cv=splitter, method="decision_function"
    )
    np.testing.assert_allclose(result.oof_logits, expected[TRAINING_DATA.validation_indices])


def test_grid_can_replace_a_step_and_set_its_parameters():
    grid = {"gaussiannb": [forest := RandomForestClassifier(3)], "gaussiannb__max_depth": [2]}
    model = fit_classifier(make_pipeline(GaussianNB()), grid).model
    expected = RandomForestClassifier(3, max_depth=2, random_state=TRAINING_DATA.seed)
    assert_matches_estimator(model, expected.fit(MATRIX, OUTCOME))
    assert forest.get_params() == RandomForestClassifier(3).get_params()


def test_unset_random_state_gets_the_fold_seed():
    estimator = make_pipeline(RandomForestClassifier(5))
    expected = RandomForestClassifier(5, random_state=TRAINING_DATA.seed).fit(MATRIX, OUTCOME)
    assert_matches_estimator(fit_classifier(estimator).model, expected)
    assert estimator[-1].random_state is None
    assert not hasattr(estimator[-1], "estimators_")


def test_class_weights_reach_the_last_pipeline_step():
    estimator = make_pipeline(StandardScaler(), LogisticRegression())
    model = fit_classifier(estimator, imbalance="class_weights").model
    weights = compute_sample_weight("balanced", OUTCOME)
    estimator.fit(MATRIX, OUTCOME, logisticregression__sample_weight=weights)
    assert_matches_estimator(model, estimator)


def test_class_weights_are_refused_without_sample_weight():
    with pytest.raises(PeriopError, match=r"'custom': KNeighborsClassifier\.fit has no sample_w"):
        fit_classifier(KNeighborsClassifier(), imbalance="class_weights")


def test_smote_balances_the_training_rows():
    pytest.importorskip("imblearn")
    model = fit_classifier(GaussianNB(), imbalance="smote").model
    assert model.estimator.class_prior_.tolist() == [0.5, 0.5]


def test_fit_error_names_the_classifier():
    with pytest.raises(PeriopError, match=r"Cannot fit the classifier 'custom': The 'C' parameter"):
        fit_classifier(LogisticRegression(C=-1))


def test_pickled_classifier_is_recommended_only_without_alternative():
    pickled = fit_classifier(GaussianNB())
    noise = np.random.default_rng(0).normal(size=len(OUTCOME))
    weak = replace(fit_model("knn", TRAINING_DATA), oof_logits=noise)
    prepared_fold = PreparedFold(TRAINING_DATA, None, OUTCOME)  # only `inner_fold_ids` is read
    assert FittedFold(prepared_fold, {"custom": pickled, "knn": weak}).recommended_model == "knn"
    assert FittedFold(prepared_fold, {"custom": pickled}).recommended_model == "custom"


def test_bundle_neither_saves_nor_loads_a_pickle(tmp_path, monkeypatch):
    model, bundle = fit_classifier(GaussianNB()).model, load_fixture_bundle("logistic")
    with pytest.raises(PeriopError, match="cannot hold a pickled classifier"):
        replace(bundle, risk_model=replace(bundle.risk_model, model=model)).save(tmp_path / "new")
    assert list(tmp_path.iterdir()) == []

    bundle.save(directory := tmp_path / "edited")
    model.save(directory / "model")
    (directory / "checksums.json").unlink()
    write_checksums(directory / "checksums.json", compute_checksums(directory))
    monkeypatch.setattr(pickle, "loads", lambda *_: pytest.fail("unpickled"))
    with pytest.raises(PeriopError, match="cannot hold a pickled classifier"):
        Bundle.load(directory)


@dataclass(frozen=True)
class WrapperModel(periop.TabularModel):
    inner: Model

    list_candidates = fit_candidate = predict = parameter_count = method_description = None


def test_pickle_nested_in_a_registered_model_is_refused(tmp_path):
    periop.register_model("wrapper", WrapperModel)
    WrapperModel(fit_classifier(GaussianNB()).model).save(tmp_path)
    with forbid_pickled_models(), pytest.raises(PeriopError, match="pickled classifier"):
        Model.load(tmp_path)


SCORING_CODE = """
import json, sys, periop
cases, chart, labs, mapping, *paths = sys.argv[1:]
results = {}
for path in paths:
    calculator = periop.load_bundle(path, mapping)
    scores = calculator.predict(cases, {"chart": chart, "labs": labs}).dropna(subset="risk")
    results[calculator.manifest.model] = dict(zip(scores["case_id"], scores["risk"]))
assert "sklearn" not in sys.modules
print(json.dumps(results))
"""


@skip_figure_rendering()
def test_study_reports_all_classifiers_and_bundles_the_convertible(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "logger", logger := Mock())
    label = "<b>Linear</b> {C} $x$"
    periop.register_classifier(
        "linear", LogisticRegression(), label=label, param_grid={"C": [0.01, 1]}
    )
    periop.register_classifier("forest", RandomForestClassifier(10, min_samples_leaf=5))
    periop.register_classifier("boosting", HistGradientBoostingClassifier(max_iter=10))
    run = generate_flat_site().write_files(tmp_path)
    overrides = {"models": "linear+forest+boosting", "diagnostics.bootstrap_refits": 2}
    run.run_in_process("full", overrides)

    auroc = run.read_table("metrics").filter(metric="auroc")
    assert auroc["model"].to_list() == ["linear", "forest", "boosting"]
    assert auroc["value"].min() > 0.65
    [(template, *arguments)] = [call.args for call in logger.warning.call_args_list]
    assert "boosting is evaluated but not bundled: HistGradient" in template % tuple(arguments)
    report = (run.latest_directory / "report.html").read_text("utf-8")
    assert "&lt;b&gt;Linear&lt;/b&gt; {C} $x$" in report
    assert "<b>Linear" not in report
    assert "HistGradientBoostingClassifier(max_iter=10" in report
    assert periop.load_bundle(run.latest_directory / "bundle").manifest.model != "boosting"
    bundles = sorted((run.latest_directory / "bundles/north").iterdir())
    assert [path.name for path in bundles] == ["forest", "linear"]
    assert periop.load_bundle(bundles[1]).manifest.label == label

    tables = [run.data_root / "north" / f"{name}.csv" for name in ("cases", "chart", "labs")]
    mapping = run.conf_directory / "sites/north.yml"
    output = subprocess.check_output(
        [sys.executable, "-c", SCORING_CODE, *tables, mapping, *bundles]
    )
    for name, risks in json.loads(output).items():
        expected = dict(run.read_table("predictions").filter(model=name)["case_id", "risk"].rows())
        case_ids = sorted(expected.keys() & risks.keys())
        assert len(case_ids) > 50
        assert [risks[i] for i in case_ids] == pytest.approx(
            [expected[i] for i in case_ids], abs=1e-6
        )


@skip_figure_rendering()
def test_study_of_only_a_pickled_classifier_has_a_report_and_no_bundle(tmp_path):
    periop.register_classifier("bayes", GaussianNB())
    run = generate_flat_site().write_files(tmp_path).run_in_process("full", {"models": "bayes"})
    assert "GaussianNB" in (run.latest_directory / "report.html").read_text("utf-8")
    assert not list(run.latest_directory.rglob("manifest.json"))


@pytest.mark.parametrize(("min_samples_leaf", "expected"), [(1, True), (5, False)])
def test_trees_with_small_leaves_count_as_holding_training_cases(min_samples_leaf, expected):
    forest = RandomForestClassifier(3, min_samples_leaf=min_samples_leaf, random_state=0)
    model = convert_estimator(forest.fit(MATRIX, OUTCOME), TRAINING_DATA.inputs)
    assert model.stores_training_cases == expected
