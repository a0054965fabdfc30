"""The metrics and Markdown tables of `benchmarks.accuracy`."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.peers import PEERS
from periop.evaluation.bootstrap import (
    BootstrapSample,
    compute_difference_interval,
    compute_percentile_interval,
)
from periop.evaluation.metrics import BootstrapMetrics

RESAMPLE_COUNT = 1000
ENSEMBLE = "ensemble"
PEER_LABELS = tuple(peer.label for peer in PEERS.values())
ABSENT, NOT_APPLICABLE = "absent", "n/a"


class SeedResult(NamedTuple):
    """One model's result at one seed. Each array holds bootstrap replicates."""

    case_count: int
    event_count: int
    auroc: np.ndarray
    average_precision: np.ndarray
    ensemble_gain: np.ndarray | None  # the ensemble's AUROC minus `auroc`, on the same cases
    calibration_slope: np.ndarray | None
    cpu_seconds: float | None


class TaskResults:
    """The results of the task `name` at `seeds`, for cases with `outcome` and `patient_keys`."""

    def __init__(self, name, seeds, outcome, patient_keys):
        self.name, self.seeds = name, list(seeds)
        self.by_model = {}  # the `SeedResult`s by seed; empty for a model that has not been fitted
        self._sample = BootstrapSample.from_outcomes(outcome, patient_keys, RESAMPLE_COUNT, seed=0)

    def add_seed(self, seed, scores, cpu_seconds, calibrated_names=()):
        """Evaluate the models of one `seed`.

        Args:
            seed: One of `seeds`.
            scores: Each model's score for each case, with NaN where it has none. None marks an
                applicable model that has not been fitted.
            cpu_seconds: The fitting times, by model.
            calibrated_names: The models whose calibration slope is computed.
        """
        for name, values in scores.items():
            results = self.by_model.setdefault(name, {})
            if values is None:
                continue
            is_scored, gain, slope = ~np.isnan(values), None, None
            sample = self._sample.select_cases(is_scored)
            metrics = BootstrapMetrics(sample, values[is_scored])
            auroc, average_precision = (metrics.discrimination[key] for key in ("auroc", "auprc"))
            if name != ENSEMBLE and scores[ENSEMBLE] is not None:
                ensemble = BootstrapMetrics(sample, scores[ENSEMBLE][is_scored])
                gain = ensemble.discrimination["auroc"] - auroc
            if name in calibrated_names:
                slope = metrics.calibration.compute_slope_and_intercept()["calibration_slope"]
            counts = len(sample), int(sample.is_event.sum())
            results[seed] = SeedResult(
                *counts, auroc, average_precision, gain, slope, cpu_seconds.get(name)
            )

    def collect_field(self, name, field):
        """Return the values of the `SeedResult` `field` that the model `name` has, by seed."""
        values = {seed: getattr(r, field) for seed, r in self.by_model.get(name, {}).items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def compute_mean(self, name, field):
        """Return the mean over seeds of the point estimates of `field` for the model `name`."""
        return np.mean([np.ravel(value)[0] for value in self.collect_field(name, field).values()])

    def format_cell(self, name, field, format_values):
        """Apply `format_values` to the values of `field` for `name`, and note missing seeds."""
        if not (values := self.collect_field(name, field)):
            return ABSENT if name in self.by_model else NOT_APPLICABLE
        text = format_values(list(values.values()))
        if list(values) == self.seeds:
            return text
        return f"{text} [seed{'s' * (len(values) > 1)} {', '.join(map(str, values))}]"


def format_estimate(replicates, digits=3, compute_interval=compute_percentile_interval):
    """Format the mean over seeds of `replicates` with its interval, to `digits` decimals."""
    if not replicates:
        return ""
    estimate = compute_interval(np.mean(replicates, 0))
    return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*estimate, n=digits)


def format_difference(replicates, digits=4):
    """Apply `format_estimate` with `digits` to the `replicates` of a paired difference."""
    return format_estimate(replicates, digits, compute_difference_interval)


def format_table(header, rows):
    """Format the cells in `header` and `rows` as a Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_accuracy_table(task_results):
    """Tabulate AUROC / average precision for `task_results`, and the gain over the best peer.

    The best peer is the one over which the ensemble's paired gain is smallest. The last row has
    each peer's mean paired gain over the tasks for which it has a result.
    """
    rows, gains_by_peer = [], defaultdict(list)
    for task in task_results:
        gains = {
            label: task.compute_mean(label, "ensemble_gain")
            for label in PEER_LABELS
            if task.collect_field(label, "ensemble_gain")
        }
        for label, gain in gains.items():
            gains_by_peer[label].append(gain)
        comparison = [ABSENT, ABSENT]
        if best_peer := min(gains, key=gains.get, default=None):
            comparison = [
                best_peer,
                task.format_cell(best_peer, "ensemble_gain", format_difference),
            ]
        cells = [_format_discrimination(task, name) for name in (ENSEMBLE, *PEER_LABELS)]
        rows.append([task.name, *cells, *comparison])
    mean_gains = [
        f"{np.mean(gains):+.4f} ({len(gains)} of {len(rows)} tasks)" if gains else ABSENT
        for gains in (gains_by_peer[label] for label in PEER_LABELS)
    ]
    rows.append(["Ensemble's mean gain in AUROC", "", *mean_gains, "", ""])
    header = ["Task", f"`{ENSEMBLE}`", *PEER_LABELS, "Best peer", "Ensemble's gain in AUROC"]
    return format_table(header, rows)


def format_time_table(task_results, periop_label):
    """Tabulate the mean CPU seconds of `task_results`, with periop's under `periop_label`."""
    rows = [
        [
            task.name,
            *(
                task.format_cell(name, "cpu_seconds", lambda values: f"{np.mean(values):.1f}")
                for name in (ENSEMBLE, *PEER_LABELS)
            ),
        ]
        for task in task_results
    ]
    return format_table(["Task", periop_label, *PEER_LABELS], rows)


def format_detail_table(task):
    """Tabulate every model and clinical score in the `TaskResults` `task`, with intervals."""
    formatters = {
        "case_count": lambda counts: f"{np.mean(counts):,.0f}",
        "event_count": lambda counts: f"{np.mean(counts):,.0f}",
        "auroc": format_estimate,
        "average_precision": format_estimate,
        "calibration_slope": lambda replicates: format_estimate(replicates, digits=2),
        "ensemble_gain": lambda replicates: format_difference(replicates, digits=3),
    }
    rows = [
        [
            name,
            *(
                task.format_cell(name, field, formatter)
                if task.collect_field(name, field) or not results
                else ""
                for field, formatter in formatters.items()
            ),
        ]
        for name, results in task.by_model.items()
    ]
    header = "Model", "Cases", "Events", "AUROC", "Average precision", "Calibration slope"
    return format_table([*header, "Ensemble's gain in AUROC"], rows)


def _format_discrimination(task, name):
    def format_means(_):
        means = (task.compute_mean(name, field) for field in ("auroc", "average_precision"))
        return "{:.3f} / {:.3f}".format(*means)

    return task.format_cell(name, "auroc", format_means)
