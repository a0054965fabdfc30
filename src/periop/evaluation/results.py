"""The result tables of an evaluation, and display labels for their values."""

# ruff: noqa: RUF009 (`define_table` returns a dataclass field)

from dataclasses import dataclass, field
from typing import Any

import polars as pl

# The `train_site` and `test_site` of predictions from a user's file.
SUPPLIED_SITE = "supplied"
# From this event rate, risks are plotted on linear rather than logarithmic axes.
COMMON_EVENT_RATE = 0.1

METRIC_LABELS = {
    "auroc": "AUROC",
    "auprc": "Average precision",
    "brier": "Brier score",
    "brier_reference": "Brier score of predicting the prevalence",
    "scaled_brier": "Scaled Brier score",
    "log_loss": "Log loss",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept (fitted with the slope)",
    "calibration_in_the_large": "Calibration-in-the-large (slope fixed at 1)",
    "observed_expected": "Observed/expected ratio",
    "ici": "Integrated calibration index",
    "ece": "Expected calibration error",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "f1": "F1 score",
    "mcc": "Matthews correlation",
    "hamming_loss": "Hamming loss",
    "alerts_per_1000": "Alerts per 1,000",
    "false_alerts_per_1000": "False alerts per 1,000",
    "missed_deaths": "Missed events",
}

ANALYSIS_LABELS = {
    "all_cases": "All {case}s",
    "one_per_patient": "One {case} per patient",
    "without_asa_6": "Without ASA 6",
    "without_labs": "Laboratory results absent",
    "without_series": "Time series absent",
}


def _build_schema(dtype: type[pl.DataType], column_names: str) -> dict[str, type[pl.DataType]]:
    return dict.fromkeys(column_names.split(), dtype)


def define_table(
    string_columns: str,
    integer_columns: str = "",
    float_columns: str = "",
    boolean_columns: str = "",
    has_site_columns: bool = True,
) -> Any:
    """Define a dataclass field that defaults to an empty table.

    `string_columns`, `integer_columns`, `float_columns` and `boolean_columns` are space-separated
    names. `has_site_columns` puts `train_site` and `test_site` first.
    """
    schema = (
        _build_schema(
            pl.String,
            f"train_site test_site {string_columns}" if has_site_columns else string_columns,
        )
        | _build_schema(pl.Int64, integer_columns)
        | _build_schema(pl.Float64, float_columns)
        | _build_schema(pl.Boolean, boolean_columns)
    )
    return field(default_factory=lambda: pl.DataFrame(schema=schema))


@dataclass(frozen=True)
class Evaluation:
    """All results, as long-format tables. A table without results is empty but has its columns.

    Tables begin with `train_site` and `test_site`. `low` and `high` bound a 95% confidence interval
    from resampling patients. A number that cannot be estimated is null, never NaN. `cases` and
    `deaths` count operations; a column that is named for death counts the events of any outcome.
    Fractions and risks range from 0 to 1. All tables but `spread` use the first repeat. A level or
    year of fewer than MIN_PATIENT_COUNT patients has no row, and a mean of so few is null.

    sizes: each model's `cases`, `patients`, `deaths` and `patients_died`.
    metrics: metrics.parquet. `metric` runs from "auroc" to "ece" of METRIC_LABELS.
    raw_metrics: the same for `raw_score`, the probability before calibration.
    spread: `mean` and `sd` of "auroc", "auprc" and "brier" `over` "folds" (each within its fold)
        or "repeats" (each pooled); `count` is the number of values.
    differences: `model` minus `reference`, in both orders, on the `cases` that both score. `method`
        is "bootstrap" ("auroc", "auprc", "brier") or "delong" ("auroc"; clustered by patient).
    roc, precision_recall: a few hundred points for each model, in drawing order. Precision holds
        from the previous recall up to its own (`steps-pre`).
    calibration_curve: the smooth curve of `observed` against `predicted`, with its band, for each
        `scale` ("risk" or "raw_score"). All three are above 0, so log axes suit them.
    calibration_groups: mean `predicted` and `observed` risk in up to ten groups, which are narrower
        where the events are. `observed` and `low` may be 0.
    risk_histogram: the `cases` with a risk from `risk_from` up to `risk_to`, in bins that are even
        in the risk for a common outcome and in its logarithm otherwise. The outer bins include
        all more extreme risks, and bins are merged until each has MIN_PATIENT_COUNT patients.
    operating_points: "accuracy" to "missed_deaths" of METRIC_LABELS for each `rule` ("youden",
        "best_f1", "alert_budget", "sensitivity_NN" or "given_<threshold>"). `origin` is "frozen",
        "given" or "these_data". Under cross-validation each case uses its own fold's threshold,
        and `threshold` is their median. `supported` is false where too few events (or, for the
        budget, alerts) were available to select it.
    matched_sensitivity: the same, with thresholds set on the held-out cases to reach each target.
    decision_curves: `net_benefit` at each `threshold` probability, and that of `treat_all`.
    tiers: `tier` ("low", "intermediate", "high"), from `risk_from` up to `risk_to`, with its
        `share` of the cases, mean `predicted` risk and `observed` event rate.
    subgroups: by `variable` and `level` (both are labels, in display order): "auroc", "auprc",
        "brier", "observed_expected", "calibration_slope", and "sensitivity" and "missed_deaths" at
        the alert rule. Unless `estimable`, every value but the count of missed events is null.
    subgroup_differences: exploratory and unadjusted; AUROC of `model` ("prime_moe") minus that of
        `reference` ("lstm"), by DeLong's test.
    robustness: "auroc", "auprc", "brier" and "observed_expected" for each `analysis` of
        ANALYSIS_LABELS that applies.
    lead_times: those metrics `lead_minutes` before the end, their paired `change` from the end of
        surgery, and `short_share`, the fraction of operations no longer than the lead time.
    by_year: `expected` events, with observed/expected as `value`.
    recalibration: at other sites, the metrics of `stage` "before" and "after" a local logistic
        recalibration that is cross-validated by patient. No other table uses recalibrated risks.
    routing: the router's `mean_weight` for each `expert`, and the `dominant_share` of cases in
        which its weight is largest, by `variable` and `level`; both are "All" for all cases.
    routing_tests: chi-squared test of dominant expert against `variable`, on one operation per
        patient. `sparse` marks expected counts too small to trust the P value.
    scores: "auroc" and "auprc" of each clinical score or comparator, on the cases that have it.
        `note` says how it was approximated, and any other caution.
    score_differences: `model` minus `score` on those same cases, with the model's own
        `model_value` there. Tests are DeLong's for "auroc" and the bootstrap's for "auprc".
    score_calibration: for each `score` that is a probability, on the `cases` that it and `model`
        both score: "observed_expected", "calibration_slope" and "brier" of each `source` ("model"
        or "score"), and the paired "brier" of the `source` "difference", model minus score.
        `model` is the recommended one, or each if there is none. `caveat` says why the score may
        appear miscalibrated here.
    score_calibration_curve, score_calibration_groups, score_decision_curves: the tables without
        the prefix, for each `source` on those same cases.
    scores_left_out: `test_site` alone; the `label` of each score not computed, and the `reason`.
    cohort_differences: the study cases of two sites on each predictor (`label`, and `level` for a
        category or ordinal): each site's mean or proportion among the recorded values, fraction
        missing, and the standardised difference.
    group_metrics: under leave-one-group-out, each metric of POOLING_SCALES in each `group`, and
        its random-effects mean in the group "pooled". `standard_error` is on the pooling scale,
        and gives the interval. `exclusion` says why an estimate has no `weight`.
    group_heterogeneity: for each such mean, the number of `groups` with an estimate, `tau_squared`
        on the pooling `scale`, `i_squared`, Cochran's `q` with its `p_value`, and the limits of
        the 95% prediction interval.
    """

    sizes: pl.DataFrame = define_table("model", "cases patients deaths patients_died")
    metrics: pl.DataFrame = define_table("model metric", float_columns="value low high")
    raw_metrics: pl.DataFrame = define_table("model metric", float_columns="value low high")
    spread: pl.DataFrame = define_table("model metric over", "count", "mean sd")
    differences: pl.DataFrame = define_table(
        "model reference metric method", "cases deaths", "value low high p_value"
    )
    roc: pl.DataFrame = define_table("model", float_columns="false_positive_rate sensitivity")
    precision_recall: pl.DataFrame = define_table("model", float_columns="recall precision")
    calibration_curve: pl.DataFrame = define_table(
        "model scale", float_columns="predicted observed low high"
    )
    calibration_groups: pl.DataFrame = define_table(
        "model scale", "cases deaths", "predicted observed low high"
    )
    risk_histogram: pl.DataFrame = define_table("model", "cases deaths", "risk_from risk_to")
    operating_points: pl.DataFrame = define_table(
        "model rule origin metric",
        float_columns="threshold value low high",
        boolean_columns="supported",
    )
    matched_sensitivity: pl.DataFrame = define_table(
        "model rule origin metric",
        float_columns="threshold value low high",
        boolean_columns="supported",
    )
    decision_curves: pl.DataFrame = define_table(
        "model", float_columns="threshold net_benefit low high treat_all"
    )
    tiers: pl.DataFrame = define_table(
        "model tier", "cases deaths", "risk_from risk_to share predicted observed low high"
    )
    subgroups: pl.DataFrame = define_table(
        "model variable level metric", "cases deaths", "value low high", "estimable"
    )
    subgroup_differences: pl.DataFrame = define_table(
        "model reference variable level", "cases deaths", "value low high p_value", "estimable"
    )
    robustness: pl.DataFrame = define_table(
        "model analysis metric", "cases deaths", "value low high"
    )
    lead_times: pl.DataFrame = define_table(
        "model metric",
        float_columns="lead_minutes short_share value low high change change_low change_high",
    )
    by_year: pl.DataFrame = define_table(
        "model", "year cases deaths", "expected value low high", "estimable"
    )
    recalibration: pl.DataFrame = define_table("model stage metric", float_columns="value low high")
    routing: pl.DataFrame = define_table(
        "variable level", "expert cases", "mean_weight dominant_share"
    )
    routing_tests: pl.DataFrame = define_table(
        "variable", "cases degrees_of_freedom", "chi_squared p_value cramers_v", "sparse"
    )
    scores: pl.DataFrame = define_table(
        "score label note metric", "cases deaths", "value low high", "approximated"
    )
    score_differences: pl.DataFrame = define_table(
        "model score label metric", "cases deaths", "model_value value low high p_value"
    )
    score_calibration: pl.DataFrame = define_table(
        "model score label caveat source metric", "cases deaths", "value low high"
    )
    score_calibration_curve: pl.DataFrame = define_table(
        "model score source", float_columns="predicted observed low high"
    )
    score_calibration_groups: pl.DataFrame = define_table(
        "model score source", "cases deaths", "predicted observed low high"
    )
    score_decision_curves: pl.DataFrame = define_table(
        "model score source", float_columns="threshold net_benefit low high treat_all"
    )
    scores_left_out: pl.DataFrame = define_table("test_site label reason", has_site_columns=False)
    cohort_differences: pl.DataFrame = define_table(
        "label level",
        float_columns="train_mean test_mean train_missing test_missing standardised_difference",
    )
    group_metrics: pl.DataFrame = define_table(
        "model group metric exclusion",
        "cases deaths",
        "expected value low high standard_error weight",
    )
    group_heterogeneity: pl.DataFrame = define_table(
        "model metric scale",
        "groups",
        "tau_squared i_squared q p_value prediction_low prediction_high",
    )


def format_rule_label(rule: str) -> str:
    """Return the display label of the threshold rule named `rule`."""
    kind, _, number = rule.partition("_")
    if kind == "sensitivity":
        return f"Sensitivity of {number}%"
    if kind == "given":
        return f"Risk of {100 * float(number):g}% or more"
    if rule == "recall_precision":
        return "0.6 recall + 0.4 average precision"
    return {"youden": "Youden’s index", "best_f1": "Best F1", "alert_budget": "Alert budget"}[rule]
