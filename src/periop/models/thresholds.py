"""Selection of alert thresholds, and assignment of risk tiers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from periop.core.configuration import FrozenModel
from periop.core.discrimination import compute_cumulative_counts
from periop.core.errors import PeriopError
from periop.core.parameters import ThresholdSettings

RISK_TIERS = ("low", "intermediate", "high")
DEATH_TIER_BOUNDARIES = (0.01, 0.05)
TIER_ODDS_RATIO = 2  # between the event rate and each cutoff, for an outcome other than death
MIN_SUPPORT_COUNT = 10  # events for Youden's index and best F1; alerts for the alert budget


class Threshold(FrozenModel):
    """An alert rule, `risk >= threshold`. `supported` is false if too few cases determined it."""

    rule: str
    threshold: float
    supported: bool


def get_threshold(thresholds: Sequence[Threshold], rule: str) -> Threshold:
    """Return the one of `thresholds` that belongs to `rule`."""
    return next(threshold for threshold in thresholds if threshold.rule == rule)


def compute_recall_precision_objective(recall: Any, average_precision: Any) -> Any:
    """Return the cardiac paper's objective, a weighted sum of `recall` and `average_precision`."""
    return 0.6 * recall + 0.4 * average_precision


def select_thresholds(
    y_true: np.ndarray, risk: np.ndarray, settings: ThresholdSettings
) -> tuple[Threshold, ...]:
    """Select a threshold for every rule in `settings` from the cases' `y_true` and `risk`.

    Each threshold lies midway between two adjacent risks, so that rounding in a later prediction
    cannot move a block of tied cases across it.

    Raises:
        PeriopError: If `y_true` has only one class.
    """
    risks, event_counts, non_event_counts = compute_cumulative_counts(y_true, risk)
    if not (event_counts.any() and non_event_counts.any()):
        raise PeriopError(
            "Thresholds need both events and non-events among the cases that choose them. "
            "Supply more cases, or use split.design=cross_validation."
        )
    # Candidate k alerts on the k highest distinct risks, from no case to all cases.
    upper, lower = np.r_[1.0, risks[:-1]], risks
    candidates = np.r_[np.maximum((upper + lower) / 2, np.nextafter(lower, np.inf)), 0.0]
    true_positives, false_positives = np.r_[0, event_counts], np.r_[0, non_event_counts]
    alert_counts, event_count = true_positives + false_positives, int(event_counts[-1])

    # In integers, so that ties are exact.
    youden = true_positives * non_event_counts[-1] - false_positives * event_count
    is_supported = event_count >= MIN_SUPPORT_COUNT and len(risks) > 1
    budget_index = np.flatnonzero(
        1000 * alert_counts <= settings.alerts_per_1000 * alert_counts[-1]
    )[-1]
    selections = {
        "youden": (youden.argmax(), is_supported),
        "best_f1": ((true_positives / (alert_counts + event_count)).argmax(), is_supported),
        "alert_budget": (budget_index, alert_counts[budget_index] >= MIN_SUPPORT_COUNT),
    }
    if settings.alert_rule == "recall_precision":
        # The average precision of a binary prediction has two steps: the alerts, then the rest.
        recall, precision = (
            true_positives / event_count,
            true_positives / np.maximum(alert_counts, 1),
        )
        average_precision = recall * precision + (1 - recall) * event_count / alert_counts[-1]
        objective = compute_recall_precision_objective(recall, average_precision)
        selections["recall_precision"] = (objective.argmax(), is_supported)
    for rule, target in settings.sensitivity_rules.items():
        # Supported if detecting every event would show, at 95% confidence, that the target is met.
        meets_target = true_positives / event_count >= target
        selections[rule] = (meets_target.argmax(), target**event_count <= 0.05)
    thresholds = [
        Threshold(rule=rule, threshold=float(candidates[index]), supported=bool(supported))
        for rule, (index, supported) in selections.items()
    ]
    if (given_risk := settings.given_threshold) is not None:
        thresholds.append(Threshold(rule=settings.alert_rule, threshold=given_risk, supported=True))
    return tuple(thresholds)


def resolve_risk_tiers(
    settings: ThresholdSettings, y_train: np.ndarray, *, is_death: bool
) -> ThresholdSettings:
    """Return `settings` with explicit cutoffs in place of `tiers="auto"`.

    Args:
        settings: Returned unchanged if its `tiers` are explicit.
        y_train: The outcomes of the training rows, of both classes. The cutoffs are the risks at
            half and twice their odds, rounded to one significant digit.
        is_death: Use `DEATH_TIER_BOUNDARIES` instead, whatever `y_train` is.
    """
    if settings.tiers != "auto":
        return settings
    if is_death:
        return settings.copy_with_overrides({"tiers": DEATH_TIER_BOUNDARIES})
    event_rate = float(y_train.mean())
    odds = event_rate / (1 - event_rate)
    tiers = [_round_risk(x / (1 + x)) for x in (odds / TIER_ODDS_RATIO, odds * TIER_ODDS_RATIO)]
    return settings.copy_with_overrides({"tiers": tiers})


def _round_risk(risk: float) -> float:
    """Round `risk`, or its complement if that is smaller, to one significant digit."""
    return float(f"{risk:.1g}") if risk <= 0.5 else round(1 - _round_risk(1 - risk), 12)


def compute_tier_indices(risk: np.ndarray, tier_boundaries: Sequence[float]) -> np.ndarray:
    """Return the index in `RISK_TIERS` of each `risk`, given ascending `tier_boundaries`.

    A risk on a boundary belongs to the higher tier.
    """
    if np.isnan(risk).any():
        raise ValueError("risk contains NaN, which has no tier.")
    return np.searchsorted(tier_boundaries, risk, side="right")


def assign_risk_tiers(risk: np.ndarray, tier_boundaries: Sequence[float]) -> np.ndarray:
    """Return the name in `RISK_TIERS` of each `risk`, given ascending `tier_boundaries`."""
    return np.array(RISK_TIERS)[compute_tier_indices(risk, tier_boundaries)]
