"""Calibration and net benefit of the clinical scores that give a probability, beside a model's."""

from collections.abc import Sequence

import numpy as np

from periop.evaluation.bootstrap import compute_difference_interval
from periop.evaluation.clinical_scores.registry import ComputedScore
from periop.evaluation.decision_analysis import record_decision_curve
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.performance import record_calibration_plot
from periop.evaluation.recorder import EvaluationRecorder


def record_score_probabilities(
    recorder: EvaluationRecorder,
    model_metrics: BootstrapMetrics,
    scores: Sequence[ComputedScore],
    case_indices: np.ndarray,
    min_class_size: int,
    tier_boundaries: Sequence[float],
) -> None:
    """Evaluate a model and each score that is a probability, on the cases that both score.

    Args:
        recorder: Has the site and model keys bound.
        model_metrics: The model's risks and outcomes.
        scores: Each has a value for every case of the cohort, NaN where it does not apply.
        case_indices: The row in the cohort of each case of `model_metrics`.
        min_class_size: Minimum number of patients in each class for a comparison.
        tier_boundaries: Threshold probabilities that the decision curves must include.
    """
    for score in (score for score in scores if score.is_probability):
        risk = score.values[case_indices]
        has_score = ~np.isnan(risk)
        sample = model_metrics.sample.select_cases(has_score)
        if not sample.has_min_class_size(min_class_size):
            continue
        metrics_by_source = {
            "model": model_metrics.select_cases(sample, has_score),
            "score": BootstrapMetrics(sample, risk[has_score]),
        }
        details = {"label": score.label, "caveat": score.calibration_caveat, **sample.count_columns}
        for source, metrics in metrics_by_source.items():
            source_recorder = recorder.bind_keys(score=score.name, source=source)
            replicates = {
                "observed_expected": metrics.observed_expected_ratio,
                "calibration_slope": metrics.calibration.compute_slope_and_intercept()[
                    "calibration_slope"
                ],
                "brier": metrics.brier,
            }
            source_recorder.add_metrics("score_calibration", replicates, **details)
            record_calibration_plot(source_recorder, metrics, table_prefix="score_")
            record_decision_curve(source_recorder, metrics, tier_boundaries, table_prefix="score_")
        brier_difference = metrics_by_source["model"].brier - metrics_by_source["score"].brier
        recorder.bind_keys(score=score.name, source="difference").add_row(
            "score_calibration",
            compute_difference_interval(brier_difference),
            metric="brier",
            **details,
        )
