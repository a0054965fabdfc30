"""Variation between folds in metrics, overfitting and variable importance."""

import numpy as np
import polars as pl
from scipy.stats import rankdata

from periop.core.discrimination import compute_auroc
from periop.core.parameters import ExplanationSettings, ThresholdSettings
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.decision_analysis import compute_operating_point
from periop.evaluation.diagnostics import FoldDiagnostics
from periop.evaluation.metrics import METRIC_FUNCTIONS
from periop.explanation.attribution import compute_attribution
from periop.features.extraction import Features
from periop.models.base import compute_log_loss
from periop.models.calibration import compute_clipped_log_odds
from periop.training.asa_baseline import find_scorable_cases
from periop.training.cross_validation import FittedFold, FittedFolds

_TOP_VARIABLE_COUNT = 5
_THRESHOLD_METRICS = ("sensitivity", "specificity", "ppv", "accuracy", "f1", "mcc", "hamming_loss")


def compute_fold_diagnostics(
    fitted_folds: FittedFolds,
    features: Features,
    outcome: np.ndarray,
    labels: dict[str, str],
    threshold_settings: ThresholdSettings,
    settings: ExplanationSettings,
) -> FoldDiagnostics:
    """Summarize each model's metrics across folds, and the stability of one model's importances.

    Args:
        fitted_folds: The trained models of every fold.
        features: The features of all study cases.
        outcome: The outcome of each of those cases.
        labels: Display labels by variable name.
        threshold_settings: Gives the alert rule of the threshold metrics.
        settings: Gives the sample size and the tolerance of the attributions.
    """
    test_folds = [
        fitted_fold
        for fitted_fold in fitted_folds.folds
        if len(fitted_fold.prepared_fold.fold.test_indices)
    ]
    recommended, metric_rows, alerts = fitted_folds.final_fold.recommended_model, [], []
    for fitted_fold in test_folds:
        fold = fitted_fold.prepared_fold.fold
        for name, fit in fitted_fold.fit_results.items():
            model = fitted_fold.build_risk_model(name)
            is_scorable = find_scorable_cases(name, model.preprocessor, features)
            train_rows, test_rows = (
                rows[is_scorable[rows]] for rows in (fold.train_indices, fold.test_indices)
            )
            if not len(test_rows):
                continue
            train_features, test_features = (
                features.take_rows(train_rows),
                features.take_rows(test_rows),
            )
            risk = model.predict_risk(test_features)
            thresholds = {t.rule: t.threshold for t in fit.select_thresholds(threshold_settings)}
            alert_mask = risk >= thresholds[threshold_settings.alert_rule]
            values = _compute_fold_metrics(outcome[test_rows], risk, alert_mask)
            values["training_auroc"] = compute_auroc(
                outcome[train_rows], model.predict_risk(train_features)
            )
            values["auroc_gap"] = values["training_auroc"] - values["auroc"]
            metric_rows += [(name, metric, float(value)) for metric, value in values.items()]
            if name == recommended and fold.repeat == 1:
                alerts.append(
                    test_features.string_columns.select(
                        "case_id", outcome=outcome[test_rows], alert=alert_mask
                    )
                )
    value = pl.col("value").drop_nans()
    summary = (
        pl.DataFrame(metric_rows, schema=["model", "metric", "value"], orient="row")
        .group_by("model", "metric", maintain_order=True)
        .agg(mean=value.mean(), sd=value.std(), count=value.len())
    )
    explained_model = "xgboost" if "xgboost" in fitted_folds.final_fold.fit_results else recommended
    first_repeat_folds = [
        fitted_fold
        for fitted_fold in test_folds
        if fitted_fold.prepared_fold.fold.is_first_repeat_test_fold
    ]
    importance_by_fold = [
        _compute_fold_importance(fitted_fold, explained_model, features, settings)
        for fitted_fold in first_repeat_folds
        if len(first_repeat_folds) > 1
    ]
    return FoldDiagnostics(
        summary,
        pl.concat(alerts),
        explained_model,
        *compute_importance_stability(importance_by_fold, labels),
    )


def _compute_fold_metrics(
    y_true: np.ndarray, risk: np.ndarray, alert_mask: np.ndarray
) -> dict[str, float]:
    operating_point = compute_operating_point(
        BootstrapSample.from_outcomes(y_true, np.arange(len(y_true)), 2, 0), alert_mask
    )
    return {
        **{metric: function(y_true, risk) for metric, function in METRIC_FUNCTIONS.items()},
        "log_loss": compute_log_loss(y_true, compute_clipped_log_odds(risk)),
        **{metric: operating_point[metric].value for metric in _THRESHOLD_METRICS},
    }


def _compute_fold_importance(
    fitted_fold: FittedFold, model_name: str, features: Features, settings: ExplanationSettings
) -> dict[str, float]:
    train_indices = fitted_fold.prepared_fold.fold.train_indices
    rows = np.random.default_rng(0).permutation(train_indices)[: settings.cases]
    fit = fitted_fold.fit_results[model_name]
    inputs = fitted_fold.build_risk_model(model_name).transform_features(features.take_rows(rows))
    attribution = compute_attribution(fit.model, inputs, settings.tolerance).apply_calibration(
        fit.calibration
    )
    variables, values = attribution.aggregate_by_variable(inputs)
    return dict(zip(variables, np.abs(values).mean(axis=0), strict=True))


def compute_importance_stability(
    importance_by_fold: list[dict[str, float]], labels: dict[str, str]
) -> tuple[pl.DataFrame, dict[str, float]]:
    """Summarize the variable importances across folds.

    Args:
        importance_by_fold: Importances by variable name. An absent variable counts as zero.
        labels: Display labels by variable name.

    Returns:
        The `importance` and `importance_correlation` of `FoldDiagnostics`.
    """
    if not importance_by_fold:
        return pl.DataFrame(), {}
    names = list(dict.fromkeys(name for fold in importance_by_fold for name in fold))
    values = np.array(
        [[fold.get(name, 0) for name in names] for fold in importance_by_fold], np.float64
    )
    order = np.argsort(-values.mean(axis=0), kind="stable")
    table = {
        "label": [labels[name] for name in names],
        "mean": values.mean(axis=0),
        "sd": values.std(axis=0, ddof=1),
        "top_share": (rankdata(-values, "max", axis=1) <= _TOP_VARIABLE_COUNT).mean(axis=0),
    }
    comparisons = {
        "all": rankdata(values, axis=1),
        "top_five": values[:, order[:_TOP_VARIABLE_COUNT]],
    }
    non_constant = {key: rows[np.ptp(rows, axis=1) > 0] for key, rows in comparisons.items()}
    correlations = {
        key: float(np.corrcoef(rows)[np.triu_indices(len(rows), 1)].mean())
        for key, rows in non_constant.items()
        if len(rows) > 1
    }
    return pl.DataFrame(table)[order], correlations
