"""Measure the time and memory of the evaluation. Run: python -m benchmarks.bootstrap_speed"""

import resource
from functools import partial

import numpy as np
import polars as pl

from benchmarks.timing import time_call
from periop.core.parameters import load_parameters
from periop.evaluation.bootstrap import BootstrapSample, compute_percentile_interval
from periop.evaluation.evaluator import evaluate_predictions
from periop.evaluation.rank_statistics import RankStatistics
from tests.evaluation.factories import MODEL_NAMES, SyntheticStudy, simulate_predictions

RESAMPLE_COUNT = 1000
MEAN_LOG_ODDS = {"rare": -6.1, "common": -2.4}  # event rates of about 0.6% and 14%


def compute_periop_intervals(y_true, risk):
    """Return the confidence limits of the AUROC and average precision of `risk` for `y_true`."""
    sample = BootstrapSample.from_outcomes(y_true, np.arange(len(y_true)), RESAMPLE_COUNT, seed=1)
    replicates = RankStatistics(sample, risk).compute_replicates()
    return [compute_percentile_interval(values)[1:] for values in replicates.values()]


def compute_sklearn_intervals(y_true, risk):
    """Return the same limits for `y_true` and `risk`, calling scikit-learn on each resample."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    rng, replicates = np.random.default_rng(1), []
    for _ in range(RESAMPLE_COUNT):
        indices = rng.integers(0, len(y_true), len(y_true))
        resample = y_true[indices], risk[indices]
        replicates.append((roc_auc_score(*resample), average_precision_score(*resample)))
    return np.quantile(replicates, [0.025, 0.975], axis=0).T


def measure_million_patients(mean_log_odds):
    """Print the cost of evaluating a million predictions centred on `mean_log_odds`."""
    y_true, risk, _ = simulate_predictions(1_000_000, mean_log_odds=mean_log_odds)
    ids = pl.int_range(len(risk), eager=True).cast(pl.String)
    table = pl.DataFrame({"case_id": ids, "patient_id": ids, "outcome": y_true, "risk": risk})
    defaults = load_parameters()
    _, wall_seconds, cpu_seconds = time_call(
        partial(evaluate_predictions, table, defaults.thresholds, defaults.evaluation, seed=1)
    )
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    print(
        f"A million patients, {y_true.mean():.1%} die: {cpu_seconds:.1f} s CPU, "
        f"{wall_seconds:.1f} s wall, peak of the process so far {peak_gb:.2f} GB"
    )


def compare_with_sklearn(mean_log_odds):
    """Print the time of both implementations, on predictions centred on `mean_log_odds`."""
    y_true, risk, _ = simulate_predictions(20_000, mean_log_odds=mean_log_odds)
    result = time_call(compute_periop_intervals, y_true, risk)
    reference = time_call(compute_sklearn_intervals, y_true, risk)
    max_difference = np.abs(np.array(result.value) - reference.value).max()
    print(
        f"20,000 cases, {y_true.mean():.1%} die: "
        f"{result.cpu_seconds:.3f} s against {reference.cpu_seconds:.1f} s CPU: "
        f"1/{reference.cpu_seconds / result.cpu_seconds:.0f} of the CPU time, "
        f"1/{reference.wall_seconds / result.wall_seconds:.0f} of the wall time. "
        f"The confidence limits differ by at most {max_difference:.4f}"
    )


def measure_study():
    """Print the time that the evaluation of a large study takes."""
    study = SyntheticStudy(90_000, MODEL_NAMES, MEAN_LOG_ODDS["rare"])
    _, wall_seconds, cpu_seconds = time_call(study.run_evaluation)
    print(
        "Two site pairs of 90,000 cases, seven models: "
        f"{cpu_seconds:.1f} s CPU, {wall_seconds:.1f} s wall"
    )


def main():
    # Compile the kernels, or load them from the cache, before anything is timed.
    SyntheticStudy(500, resamples=20).run_evaluation()
    for benchmark in (measure_million_patients, compare_with_sklearn):
        for mean_log_odds in MEAN_LOG_ODDS.values():
            benchmark(mean_log_odds)
    measure_study()


if __name__ == "__main__":
    main()
