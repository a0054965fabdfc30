"""Threshold-free metrics of one set of risks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from periop.core.discrimination import compute_auroc, compute_average_precision
from periop.evaluation.bootstrap import BootstrapSample, divide_or_nan
from periop.evaluation.calibration_metrics import CalibrationMetrics
from periop.evaluation.rank_statistics import RankStatistics
from periop.models.calibration import RISK_EPSILON

MetricFunction = Callable[[np.ndarray, np.ndarray], float]


def compute_brier_score(y_true: np.ndarray, risk: np.ndarray) -> float:
    """Compute the mean squared error of `risk` against the binary outcomes `y_true`."""
    return float(np.mean(_compute_squared_errors(y_true, risk)))


def _compute_squared_errors(y_true: np.ndarray, risk: np.ndarray) -> np.ndarray:
    return (risk - y_true) ** 2


# Point estimates from (y_true, risk), by metric name. Models are compared on these metrics.
DISCRIMINATION_FUNCTIONS: dict[str, MetricFunction] = {
    "auroc": compute_auroc,
    "auprc": compute_average_precision,
}
METRIC_FUNCTIONS = DISCRIMINATION_FUNCTIONS | {"brier": compute_brier_score}


class BootstrapMetrics:
    """Lazily computed bootstrap replicates of the metrics of one set of risks.

    Discrimination is computed from `ranking_score`, which defaults to `risk`.
    """

    def __init__(
        self, sample: BootstrapSample, risk: np.ndarray, ranking_score: np.ndarray | None = None
    ) -> None:
        self.sample, self.risk = sample, risk
        self.ranking_score = risk if ranking_score is None else ranking_score

    def select_cases(self, sample: BootstrapSample, mask: np.ndarray) -> "BootstrapMetrics":
        """Restrict to the cases that `mask` marks; `sample` must hold exactly those cases."""
        return BootstrapMetrics(sample, self.risk[mask], self.ranking_score[mask])

    @cached_property
    def rank_statistics(self) -> RankStatistics:
        """The rank statistics of `ranking_score`."""
        return RankStatistics(self.sample, self.ranking_score)

    @cached_property
    def placements(self) -> np.ndarray:
        """DeLong's placement value of each case."""
        return self.rank_statistics.compute_placements()

    @cached_property
    def calibration(self) -> CalibrationMetrics:
        """The calibration statistics of `risk`."""
        return CalibrationMetrics(self.sample, self.risk)

    @cached_property
    def discrimination(self) -> dict[str, np.ndarray]:
        """Replicates of "auroc" and "auprc"."""
        return self.rank_statistics.compute_replicates()

    @cached_property
    def brier(self) -> np.ndarray:
        """Replicates of the Brier score."""
        return self._bootstrap_mean(_compute_squared_errors(self.sample.is_event, self.risk))

    @cached_property
    def observed_expected_ratio(self) -> np.ndarray:
        """Replicates of the number of events divided by the sum of the risks."""
        return divide_or_nan(self.sample.event_counts, self.sample.bootstrap_sum(self.risk))

    @property
    def primary_metrics(self) -> dict[str, np.ndarray]:
        """Replicates of "auroc", "auprc", "brier" and "observed_expected"."""
        return self.discrimination | {
            "brier": self.brier,
            "observed_expected": self.observed_expected_ratio,
        }

    @cached_property
    def all_metrics(self) -> dict[str, np.ndarray]:
        """Replicates of every threshold-free metric, by name."""
        prevalence = divide_or_nan(self.sample.event_counts, self.sample.case_counts)
        reference_brier = prevalence * (1 - prevalence)
        clipped = np.clip(self.risk, RISK_EPSILON, 1 - RISK_EPSILON)
        return self.discrimination | {
            "brier": self.brier,
            "brier_reference": reference_brier,
            "scaled_brier": 1 - divide_or_nan(self.brier, reference_brier),
            "log_loss": self._bootstrap_mean(
                -np.log(np.where(self.sample.is_event, clipped, 1 - clipped))
            ),
            **self.calibration.compute_slope_and_intercept(),
            "calibration_in_the_large": self.calibration.compute_calibration_in_the_large(),
            "observed_expected": self.observed_expected_ratio,
            "ici": self.calibration.compute_ici(),
            "ece": self.calibration.compute_ece(),
        }

    def _bootstrap_mean(self, values: np.ndarray) -> np.ndarray:
        return divide_or_nan(self.sample.bootstrap_sum(values), self.sample.case_counts)
