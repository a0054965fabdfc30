"""Histogram calibration with an equal number of events in each bin."""

import numpy as np
from scipy.optimize import isotonic_regression

from periop.models.calibration import Calibration, compute_clipped_log_odds, fit_calibration

MIN_EVENTS_PER_BIN = 10


def fit_histogram_calibration(
    y_true: np.ndarray, log_odds: np.ndarray, max_bin_count: int
) -> Calibration:
    """Map each bin's mean risk to its event rate, and interpolate linearly in log odds.

    The ranking is preserved: a step function would create ties, so bins are interpolated, and bins
    with non-monotone rates are pooled. Outside the outer bins, the logistic slope applies.

    Args:
        y_true: 0 or 1 for each case.
        log_odds: The raw score of each case.
        max_bin_count: Fewer bins are used if needed to give each `MIN_EVENTS_PER_BIN` events.
            With fewer than two, the result is that of `fit_calibration`.
    """
    logistic = fit_calibration(y_true, log_odds)
    event_scores = np.sort(log_odds[y_true == 1])
    bin_count = min(max_bin_count, len(event_scores) // MIN_EVENTS_PER_BIN)
    first_indices = np.arange(1, bin_count) * len(event_scores) // max(bin_count, 1)
    edges = (event_scores[first_indices - 1] + event_scores[first_indices]) / 2
    _, bin_indices = np.unique(np.searchsorted(edges, log_odds), return_inverse=True)
    case_counts = np.bincount(bin_indices)
    bin_rates = np.bincount(bin_indices, y_true) / case_counts
    block_starts = isotonic_regression(bin_rates, weights=case_counts).blocks[:-1]
    if len(block_starts) < 2:
        return logistic
    case_counts, event_counts, risk_sums = (
        np.add.reduceat(np.bincount(bin_indices, values), block_starts)
        for values in (None, y_true, logistic.compute_risk(log_odds))
    )
    # Keep the top bin's rate below 1, by half a case or half its distance from the previous bin.
    event_rates = event_counts / case_counts
    max_rate = max(1 - 0.5 / case_counts[-1], (1 + event_rates[-2]) / 2)
    event_rates[-1] = min(event_rates[-1], max_rate)
    bin_log_odds = compute_clipped_log_odds(risk_sums / case_counts)
    return Calibration(
        intercept=logistic.intercept,
        slope=logistic.slope,
        knots=tuple((bin_log_odds - logistic.intercept) / logistic.slope),
        shifts=tuple((compute_clipped_log_odds(event_rates) - bin_log_odds) / logistic.slope),
    )
