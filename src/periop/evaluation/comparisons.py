"""Paired comparisons of models and clinical scores, on the cases that both sides score."""

from collections.abc import Iterable, Sequence

import numpy as np

from periop.evaluation.bootstrap import Estimate, compute_difference_interval, compute_p_value
from periop.evaluation.clinical_scores.registry import ComputedScore
from periop.evaluation.metrics import DISCRIMINATION_FUNCTIONS, METRIC_FUNCTIONS, BootstrapMetrics
from periop.evaluation.rank_statistics import run_delong_test
from periop.evaluation.recorder import EvaluationRecorder


def record_model_differences(
    recorder: EvaluationRecorder, model_pairs: Iterable[dict[str, BootstrapMetrics]]
) -> None:
    """Add each of `model_pairs`, two models on the same cases, to `recorder` in both orders."""
    for pair in model_pairs:
        for (name, metrics), (reference_name, reference) in (pair.items(), reversed(pair.items())):
            pair_recorder = recorder.bind_keys(
                model=name, reference=reference_name, **metrics.sample.count_columns
            )
            for metric in METRIC_FUNCTIONS:
                difference = metrics.primary_metrics[metric] - reference.primary_metrics[metric]
                columns = {
                    "metric": metric,
                    "method": "bootstrap",
                    "p_value": compute_p_value(difference),
                }
                pair_recorder.add_row(
                    "differences", compute_difference_interval(difference), **columns
                )
            test = run_delong_test(metrics.sample, metrics.placements - reference.placements)
            pair_recorder.add_row(
                "differences", test.estimate, metric="auroc", method="delong", p_value=test.p_value
            )


def record_clinical_scores(
    recorder: EvaluationRecorder,
    metrics_by_model: dict[str, BootstrapMetrics],
    scores: Sequence[ComputedScore],
    case_indices: np.ndarray,
    min_class_size: int,
    *,
    include_score_metrics: bool,
) -> None:
    """Compare models with clinical scores by discrimination, which needs no probability.

    Args:
        recorder: Has the site keys bound.
        metrics_by_model: Models that scored the same cases.
        scores: Each has a value for every case of the cohort, NaN where it does not apply.
        case_indices: The row in the cohort of each evaluated case.
        min_class_size: Minimum number of patients in each class for a comparison.
        include_score_metrics: Whether to record each score's own discrimination as well.
    """
    full_sample = next(iter(metrics_by_model.values())).sample
    for score in scores:
        values = score.values[case_indices]
        has_score = ~np.isnan(values)
        sample = full_sample.select_cases(has_score)
        score_recorder = recorder.bind_keys(
            score=score.name, label=score.label, **sample.count_columns
        )
        score_metrics = (
            BootstrapMetrics(sample, values[has_score])
            if sample.has_min_class_size(min_class_size)
            else None
        )
        if include_score_metrics:
            detail_recorder = score_recorder.bind_keys(
                note=score.note, approximated=score.is_approximated
            )
            if score_metrics:
                detail_recorder.add_metrics("scores", score_metrics.discrimination)
            else:
                for metric in DISCRIMINATION_FUNCTIONS:
                    detail_recorder.add_row("scores", Estimate(), metric=metric)
        if score_metrics:
            for name, full_metrics in metrics_by_model.items():
                metrics = (
                    full_metrics
                    if has_score.all()
                    else full_metrics.select_cases(sample, has_score)
                )
                _record_score_difference(
                    score_recorder.bind_keys(model=name), metrics, score_metrics
                )


def _record_score_difference(
    recorder: EvaluationRecorder, model_metrics: BootstrapMetrics, score_metrics: BootstrapMetrics
) -> None:
    auprc_difference = model_metrics.discrimination["auprc"] - score_metrics.discrimination["auprc"]
    tests = {
        "auroc": run_delong_test(
            model_metrics.sample, model_metrics.placements - score_metrics.placements
        ),
        "auprc": (compute_difference_interval(auprc_difference), compute_p_value(auprc_difference)),
    }
    for metric, (difference, p_value) in tests.items():
        model_value = model_metrics.discrimination[metric][0]
        recorder.add_row(
            "score_differences",
            difference,
            metric=metric,
            model_value=model_value,
            p_value=p_value,
        )
