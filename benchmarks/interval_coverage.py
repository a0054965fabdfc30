"""Measure the coverage of 95% confidence intervals. Run: python -m benchmarks.interval_coverage

Patients have one to five operations. These share one outcome, as they share in-hospital death
within an admission, and have similar risks, so they are strongly correlated.
"""

import numpy as np
from scipy.special import expit

from periop.core.discrimination import compute_auroc
from periop.evaluation.bootstrap import BootstrapSample, compute_percentile_interval
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.rank_statistics import run_delong_test

PATIENT_COUNT = 3000
POPULATION_PATIENT_COUNT = 3_000_000
SIMULATION_COUNT = 1000
RESAMPLE_COUNT = 1000


def simulate_hospital(patient_count, rng):
    """Return each operation's outcome and patient index, a model's risk and a noisier model's."""
    true_logits = rng.normal(-3.6, 1.3, patient_count)
    is_event = rng.random(patient_count) < expit(true_logits)
    patient_indices = np.repeat(np.arange(patient_count), rng.integers(1, 6, patient_count))
    logits = true_logits[patient_indices] + rng.normal(0, 0.4, len(patient_indices))
    noisy_logits = logits + rng.normal(0, 0.7, patient_count)[patient_indices]
    return is_event[patient_indices], patient_indices, expit(logits), expit(noisy_logits)


def compute_intervals(sample, risk, noisy_risk):
    """Return the estimates for `risk` in `sample`, and for its gain over `noisy_risk`."""
    metrics = BootstrapMetrics(sample, risk)
    differences = metrics.placements - BootstrapMetrics(sample, noisy_risk).placements
    return {
        "AUROC": compute_percentile_interval(metrics.discrimination["auroc"]),
        "Brier score": compute_percentile_interval(metrics.brier),
        "AUROC difference (DeLong)": run_delong_test(sample, differences).estimate,
    }


def main():
    rng = np.random.default_rng(2024)
    y_true, _, risk, noisy_risk = simulate_hospital(POPULATION_PATIENT_COUNT, rng)
    auroc, brier = compute_auroc(y_true, risk), np.mean((risk - y_true) ** 2)
    true_values = np.array([auroc, brier, auroc - compute_auroc(y_true, noisy_risk)])
    is_covered, event_counts = {"by patient": [], "by operation": []}, []
    for seed in range(SIMULATION_COUNT):
        y_true, patient_indices, risk, noisy_risk = simulate_hospital(PATIENT_COUNT, rng)
        event_counts.append(len(np.unique(patient_indices[y_true])))
        for unit, keys in zip(is_covered, (patient_indices, np.arange(len(y_true))), strict=True):
            sample = BootstrapSample.from_outcomes(y_true, keys, RESAMPLE_COUNT, seed)
            intervals = compute_intervals(sample, risk, noisy_risk)
            _, low, high = np.array(list(intervals.values())).T
            is_covered[unit].append((low <= true_values) & (true_values <= high))
    print(
        f"{SIMULATION_COUNT} hospitals; "
        f"{min(event_counts)} to {max(event_counts)} of {PATIENT_COUNT} patients die"
    )
    for unit, indicators in is_covered.items():
        for name, coverage in zip(intervals, np.mean(indicators, axis=0), strict=True):
            print(f"{name}, {unit}: {coverage:.1%}")


if __name__ == "__main__":
    main()
