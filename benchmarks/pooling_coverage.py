"""Measure the coverage of a meta-analysis's intervals. Run: python -m benchmarks.pooling_coverage

Each study validates one model at several hospitals, whose true calibration intercepts and slopes
vary. A patient has one to three operations, which share their risk and outcome.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from periop.evaluation.group_results import record_meta_analysis
from periop.evaluation.group_statistics import POOLING_SCALES, compute_group_statistics
from periop.evaluation.recorder import EvaluationRecorder

STUDY_COUNT = 1000
HOSPITAL_COUNTS = (4, 10)
MEAN_LOGIT, LOGIT_SD = -3.2, 1.2
INTERCEPT_SD, SLOPE_SD = 0.3, 0.15
GRID = np.linspace(-6, 6, 601)  # of the standardized logit, for the true values


def compute_true_values(intercept, slope):
    """Return each metric on its pooling scale, for infinitely many patients of one hospital."""
    density, risk = np.exp(-(GRID**2) / 2), expit(MEAN_LOGIT + LOGIT_SD * GRID)
    events = density * expit(MEAN_LOGIT + intercept + slope * LOGIT_SD * GRID)
    non_events = density - events
    auroc = events @ (non_events.cumsum() - non_events / 2) / events.sum() / non_events.sum()
    values = auroc, slope, events.sum() / (density @ risk)
    return np.array([s.transform(v) for s, v in zip(POOLING_SCALES.values(), values, strict=True)])


def draw_hospital(rng):
    """Return a hospital's true calibration intercept and slope."""
    return rng.normal(0, INTERCEPT_SD), rng.normal(1, SLOPE_SD)


def draw_predictions(intercept, slope, rng):
    """Return the predictions for a sample of the hospital with `intercept` and `slope`."""
    count = rng.integers(400, 2001)
    deviations = rng.normal(0, LOGIT_SD, count)
    is_event = rng.random(count) < expit(MEAN_LOGIT + intercept + slope * deviations)
    patients = np.repeat(np.arange(count), rng.integers(1, 4, count))
    risk = expit(MEAN_LOGIT + deviations[patients])
    return pl.DataFrame({"patient_id": patients, "outcome": is_event[patients] * 1, "risk": risk})


def check_coverage(limits, true_values):
    """Return whether the low and high `limits` of each metric contain its `true_values`."""
    return [
        scale.transform(low) <= value <= scale.transform(high)
        for scale, (low, high), value in zip(
            POOLING_SCALES.values(), limits.to_numpy(), true_values, strict=True
        )
    ]


def simulate_study(hospital_count, true_means, rng):
    """Return whether each interval of a study of `hospital_count` hospitals covers its target."""
    hospitals = [draw_hospital(rng) for _ in range(hospital_count)]
    recorder = EvaluationRecorder().bind_keys(train_site="", test_site="", model="")
    statistics = (compute_group_statistics(draw_predictions(*h, rng)) for h in hospitals)
    record_meta_analysis(recorder, {str(index): s for index, s in enumerate(statistics)})
    metrics, heterogeneity = recorder.build_tables().values()
    return {
        "one hospital's CI": check_coverage(
            metrics.filter(group="0")["low", "high"], compute_true_values(*hospitals[0])
        ),
        "pooled CI": check_coverage(metrics.filter(group="pooled")["low", "high"], true_means),
        "prediction interval": check_coverage(
            heterogeneity["prediction_low", "prediction_high"],
            compute_true_values(*draw_hospital(rng)),
        ),
    }


def main():
    rng = np.random.default_rng(2024)
    true_means = np.mean([compute_true_values(*draw_hospital(rng)) for _ in range(50_000)], axis=0)
    print(f"Coverage in {STUDY_COUNT} studies of {', '.join(POOLING_SCALES)}")
    for count in HOSPITAL_COUNTS:
        studies = [simulate_study(count, true_means, rng) for _ in range(STUDY_COUNT)]
        for interval in studies[0]:
            coverage = np.mean([study[interval] for study in studies], axis=0)
            print(f"{count} hospitals, {interval}: {', '.join(f'{c:.1%}' for c in coverage)}")


if __name__ == "__main__":
    main()
