"""Entry points of the evaluation, for a study's predictions or for user-supplied ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from periop.core.errors import PeriopError
from periop.core.parameters import EvaluationSettings, ThresholdSettings
from periop.evaluation import performance, robustness
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.case_mix import record_case_mix
from periop.evaluation.clinical_scores.registry import compute_site_scores
from periop.evaluation.comparisons import record_clinical_scores, record_model_differences
from periop.evaluation.decision_analysis import (
    RuleAlerts,
    compute_in_sample_alerts,
    record_decision_analysis,
)
from periop.evaluation.expert_routing import record_expert_routing
from periop.evaluation.group_results import record_held_out_groups
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.prediction_validation import validate_predictions
from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.results import Evaluation
from periop.evaluation.score_probabilities import record_score_probabilities
from periop.evaluation.study_outputs import (
    DevelopmentSummary,
    StudyPredictions,
    drop_imputed_asa,
    join_case_columns,
)
from periop.evaluation.subgroup_levels import (
    STANDARD_SUBGROUPS,
    assign_subgroup_levels,
    infer_levels,
    validate_subgroups,
)
from periop.evaluation.subgroups import record_subgroups
from periop.features.predictors import Predictors
from periop.models.folds import FINAL_FOLD
from periop.models.thresholds import resolve_risk_tiers
from periop.schema.cohort import Cohort

# The matrices here are small, so a second BLAS thread would only busy-wait.
_limit_blas_threads = threadpool_limits.wrap(limits=1, user_api="blas")


@dataclass(frozen=True)
class _ModelGroup:
    """Models that scored the same cases, with their predictions in the same row order."""

    train_site: str
    test_site: str
    predictions_by_model: dict[str, pl.DataFrame]
    metrics_by_model: dict[str, BootstrapMetrics]

    @property
    def site_keys(self) -> dict[str, str]:
        return {"train_site": self.train_site, "test_site": self.test_site}

    @property
    def cases(self) -> pl.DataFrame:
        return next(iter(self.predictions_by_model.values()))


@_limit_blas_threads
def evaluate_study(
    predictions: StudyPredictions,
    cohorts: dict[str, Cohort],
    predictors: Predictors,
    routing_weights: dict[str, pl.DataFrame],
    threshold_settings: ThresholdSettings,
    settings: EvaluationSettings,
    seed: int,
    developments: Sequence[DevelopmentSummary] = (),
) -> Evaluation:
    """Compute every result table for each pair of sites in `predictions`.

    Args:
        predictions: Held-out risks, scenario risks and frozen thresholds.
        cohorts: By site name. Every test site must be present.
        predictors: Gives the prediction time, and the variables of the case-mix comparison.
        routing_weights: By site name, as in `StudyExplanations.routing_weights`.
        threshold_settings: Gives the alert rule, target sensitivities and tier boundaries.
        settings: Gives the resample count, the subgroups and the minimum number of events.
        seed: Seed of the bootstrap and of all other sampling.
        developments: Give each training site's recommended model, and the rows from which
            `tiers="auto"` is resolved. They are required only for an outcome other than death.
    """
    validate_subgroups(cohorts, settings.subgroups)
    held_out, scenarios = map(drop_imputed_asa, (predictions.held_out, predictions.scenarios))
    predictions = replace(predictions, held_out=held_out, scenarios=scenarios)
    recorder = EvaluationRecorder()
    recommended_models = {summary.site: summary.recommended_model for summary in developments}
    scores = {}
    for site in held_out["test_site"].unique(maintain_order=True):
        scores[site], skip_reasons = compute_site_scores(cohorts[site], predictors.prediction_time)
        for label, reason in skip_reasons.items():
            recorder.add_row("scores_left_out", test_site=site, label=label, reason=reason)

    for groups in _group_models_by_cases(held_out.filter(repeat=1), settings.resamples, seed):
        train_site, test_site = groups[0].site_keys.values()
        site_recorder, cohort = recorder.bind_keys(**groups[0].site_keys), cohorts[test_site]
        subgroup_names = [*STANDARD_SUBGROUPS, *cohort.site.subgroups, *settings.subgroups]
        site_thresholds = _resolve_site_tiers(threshold_settings, train_site, cohorts, developments)
        largest_group, comparison_groups = max(groups, key=lambda group: len(group.cases)), []
        for group in groups:
            cases = join_case_columns(group.cases, cohort)
            alerts = {
                name: _apply_fold_thresholds(group, name, predictions)
                for name in group.metrics_by_model
            }
            levels = assign_subgroup_levels(cohort, cases, subgroup_names)
            alert_rule = threshold_settings.alert_rule
            _record_common_tables(
                site_recorder, group, alerts, alert_rule, levels, site_thresholds, settings
            )
            robustness.record_subset_analyses(site_recorder, group.metrics_by_model, cases, seed)
            comparison_groups.append(_rank_asa_by_class(group, cases))
            record_clinical_scores(
                site_recorder,
                comparison_groups[-1].metrics_by_model,
                scores[test_site],
                cases["case_index"].to_numpy(),
                settings.min_deaths,
                include_score_metrics=group is largest_group,
            )
            for name, metrics in group.metrics_by_model.items():
                _record_study_tables(site_recorder, group, name, cases, predictions, settings, seed)
                if recommended_models.get(train_site, name) == name:
                    record_score_probabilities(
                        site_recorder.bind_keys(model=name),
                        metrics,
                        scores[test_site],
                        cases["case_index"].to_numpy(),
                        settings.min_deaths,
                        site_thresholds.tier_boundaries,
                    )
        record_model_differences(site_recorder, _iterate_model_pairs(comparison_groups))
        if train_site != test_site and train_site in cohorts:
            record_case_mix(site_recorder, cohorts[train_site], cohort, predictors)

    for site, weights in routing_weights.items():
        if not weights.is_empty():
            site_recorder = recorder.bind_keys(train_site=site, test_site=site)
            record_expert_routing(site_recorder, weights, cohorts[site], seed)
    return recorder.build_evaluation()


def _resolve_site_tiers(
    settings: ThresholdSettings,
    train_site: str,
    cohorts: dict[str, Cohort],
    developments: Sequence[DevelopmentSummary],
) -> ThresholdSettings:
    if settings.tiers != "auto":
        return settings
    cohort = cohorts[train_site]
    if cohort.site.outcome_is_death:
        return resolve_risk_tiers(settings, np.empty(0), is_death=True)
    development = {summary.site: summary for summary in developments}[train_site]
    y_train = development.select_development_cases(cohort)["outcome"].to_numpy()
    return resolve_risk_tiers(settings, y_train, is_death=False)


@_limit_blas_threads
def evaluate_predictions(
    predictions: pl.DataFrame,
    threshold_settings: ThresholdSettings,
    settings: EvaluationSettings,
    seed: int,
    given_thresholds: Sequence[float] = (),
    *,
    is_death: bool = True,
) -> Evaluation:
    """Compute the result tables that need only `outcome` and `risk`, without recalibrating.

    Args:
        predictions: Has `outcome` and `risk`. Optional columns are `case_id` (which pairs models),
            `patient_id`, `model`, `train_site`, `test_site` and `asa_imputed`.
        threshold_settings: Rules whose thresholds are selected on these data.
        settings: `settings.subgroups` names further columns of `predictions`.
        seed: Seed of the bootstrap and of all other sampling.
        given_thresholds: Additional thresholds, from 0 to 1. Subgroups are evaluated at the first
            of them or, if there is none, at the alert rule.
        is_death: Whether the outcome is death. If not, `tiers="auto"` is resolved from the event
            rate of `predictions`, since the training rows are unknown.

    Raises:
        PeriopError: If `predictions` or a threshold is invalid.
    """
    for threshold in given_thresholds:
        if not 0 <= threshold <= 1:
            raise PeriopError(
                f"The threshold {threshold:g} is not a risk. Give a value from 0 to 1."
            )
    given_rules = {f"given_{float(threshold)}": float(threshold) for threshold in given_thresholds}
    alert_rule = next(iter(given_rules), threshold_settings.alert_rule)
    recorder = EvaluationRecorder()
    validated = validate_predictions(predictions, settings.subgroups)
    threshold_settings = resolve_risk_tiers(
        threshold_settings, validated["outcome"].to_numpy(), is_death=is_death
    )
    for groups in _group_models_by_cases(validated, settings.resamples, seed):
        site_recorder = recorder.bind_keys(**groups[0].site_keys)
        for group in groups:
            alerts = {
                name: [
                    RuleAlerts(rule, "given", threshold, True, metrics.risk >= threshold)
                    for rule, threshold in given_rules.items()
                ]
                + compute_in_sample_alerts(metrics, threshold_settings)
                for name, metrics in group.metrics_by_model.items()
            }
            levels = {
                name: infer_levels(group.cases[f"subgroup:{name}"], group.cases["patient_id"])
                for name in settings.subgroups
            }
            _record_common_tables(
                site_recorder, group, alerts, alert_rule, levels, threshold_settings, settings
            )
            robustness.record_subset_analyses(
                site_recorder, group.metrics_by_model, group.cases, seed
            )
        record_model_differences(site_recorder, _iterate_model_pairs(groups))
    return recorder.build_evaluation()


def _group_models_by_cases(
    predictions: pl.DataFrame, resample_count: int, seed: int
) -> Iterator[list[_ModelGroup]]:
    """Yield, for each pair of sites, its groups of models that have the same cases."""
    by_sites = predictions.partition_by("train_site", "test_site", as_dict=True)
    for (train_site, test_site), site_rows in by_sites.items():
        # Sorting makes the results independent of row order, and weight access sequential.
        ungrouped = {
            name: rows.sort("patient_id", "case_id")
            for (name,), rows in site_rows.partition_by("model", as_dict=True).items()
        }
        groups = []
        while ungrouped:
            reference = next(iter(ungrouped.values()))
            names = [
                name
                for name, rows in ungrouped.items()
                if rows["case_id"].equals(reference["case_id"])
            ]
            tables = {name: ungrouped.pop(name) for name in names}
            patient_keys = reference["patient_id"].rle_id().to_numpy()
            sample = BootstrapSample.from_outcomes(
                reference["outcome"].to_numpy(), patient_keys, resample_count, seed
            )
            models = {
                name: BootstrapMetrics(sample, table["risk"].to_numpy())
                for name, table in tables.items()
            }
            groups.append(_ModelGroup(train_site, test_site, tables, models))
        yield groups


def _rank_asa_by_class(model_group: _ModelGroup, cases: pl.DataFrame) -> _ModelGroup:
    """Return `model_group` with the ASA baseline ranked by the class itself, for comparisons.

    Pooled folds break the ties within a class against the outcome, since the fold that tests more
    of a class's events was trained on fewer. That would inflate every model's gain over ASA.
    """
    if (
        "asa" not in model_group.metrics_by_model
        or model_group.predictions_by_model["asa"]["fold"].n_unique() == 1
    ):
        return model_group
    asa = model_group.metrics_by_model["asa"]
    by_class = BootstrapMetrics(asa.sample, asa.risk, cases["asa"].to_numpy())
    return replace(model_group, metrics_by_model=model_group.metrics_by_model | {"asa": by_class})


def _iterate_model_pairs(groups: Sequence[_ModelGroup]) -> Iterator[dict[str, BootstrapMetrics]]:
    """Yield each pair of models that share cases, restricted to those cases."""
    for group in groups:
        yield from map(dict, combinations(group.metrics_by_model.items(), 2))
    for first, second in combinations(groups, 2):
        first_ids, second_ids = first.cases["case_id"], second.cases["case_id"]
        in_second = first_ids.is_in(second_ids.implode()).to_numpy()
        in_first = second_ids.is_in(first_ids.implode()).to_numpy()
        if in_second.any():
            sample = next(iter(first.metrics_by_model.values())).sample.select_cases(in_second)
            restricted = (
                [
                    (name, metrics.select_cases(sample, mask))
                    for name, metrics in group.metrics_by_model.items()
                ]
                for group, mask in ((first, in_second), (second, in_first))
            )
            yield from map(dict, product(*restricted))


def _record_common_tables(
    recorder: EvaluationRecorder,
    model_group: _ModelGroup,
    alerts_by_model: dict[str, list[RuleAlerts]],
    alert_rule: str,
    subgroup_levels: dict[str, pl.Series],
    threshold_settings: ThresholdSettings,
    settings: EvaluationSettings,
) -> None:
    """Record the tables that both a study and supplied predictions have."""
    for name, metrics in model_group.metrics_by_model.items():
        performance.record_performance(recorder.bind_keys(model=name), metrics)
        record_decision_analysis(
            recorder.bind_keys(model=name), metrics, alerts_by_model[name], threshold_settings
        )
    alert_masks = {
        name: alerts.alert_mask
        for name, rule_alerts in alerts_by_model.items()
        for alerts in rule_alerts
        if alerts.rule == alert_rule
    }
    record_subgroups(
        recorder, model_group.metrics_by_model, alert_masks, subgroup_levels, settings.min_deaths
    )


def _record_study_tables(
    site_pair_recorder: EvaluationRecorder,
    model_group: _ModelGroup,
    model_name: str,
    cases: pl.DataFrame,
    predictions: StudyPredictions,
    settings: EvaluationSettings,
    seed: int,
) -> None:
    """Record the tables that need a study's raw scores, folds, scenarios or dates."""
    recorder = site_pair_recorder.bind_keys(model=model_name)
    metrics = model_group.metrics_by_model[model_name]
    raw_score = model_group.predictions_by_model[model_name]["raw_score"]
    raw_metrics = BootstrapMetrics(metrics.sample, raw_score.cast(pl.Float64).to_numpy())
    recorder.add_metrics("raw_metrics", raw_metrics.all_metrics)
    performance.record_calibration_plot(recorder.bind_keys(scale="raw_score"), raw_metrics)
    performance.record_fold_variability(
        recorder, predictions.held_out.filter(**recorder.key_columns)
    )
    record_held_out_groups(recorder, model_group.predictions_by_model[model_name])
    if not predictions.scenarios.is_empty():
        robustness.record_scenario_analyses(
            recorder, metrics, cases, predictions.scenarios.filter(**recorder.key_columns)
        )
    robustness.record_yearly_calibration(
        recorder, metrics, cases["operation_date"], settings.min_deaths
    )
    if model_group.train_site != model_group.test_site:
        robustness.record_recalibration(recorder, metrics, settings.min_deaths, seed)


def _apply_fold_thresholds(
    model_group: _ModelGroup, model_name: str, predictions: StudyPredictions
) -> list[RuleAlerts]:
    """Apply to each case the thresholds of the fold that scored it, if the model has any."""
    if predictions.thresholds.is_empty():
        return []
    rows = model_group.predictions_by_model[model_name]
    is_internal = model_group.train_site == model_group.test_site
    fold_ids = rows["fold"] if is_internal else pl.repeat(FINAL_FOLD, len(rows), eager=True)
    thresholds = predictions.thresholds.filter(
        pl.col("fold").is_in(fold_ids.unique().to_list()),
        train_site=model_group.train_site,
        model=model_name,
    )
    return [
        RuleAlerts(
            rule,
            "frozen",
            float(np.median(by_fold["threshold"].to_numpy())),
            by_fold["supported"].all(),
            (
                rows["risk"] >= fold_ids.replace_strict(by_fold["fold"], by_fold["threshold"])
            ).to_numpy(),
        )
        for (rule,), by_fold in thresholds.partition_by("rule", as_dict=True).items()
    ]
