"""The minimum sample size for developing a model of a binary outcome.

Riley et al., Statistics in Medicine 2019;38:1276, and BMJ 2020;368:m441.
"""

from math import ceil, exp, log

TARGET_SHRINKAGE = 0.9
MAX_OPTIMISM = 0.05  # of Nagelkerke's R squared
RISK_MARGIN_OF_ERROR = 0.05  # around the overall risk
# Riley's recommendation when no previous model gives an estimate of the explained variation.
ASSUMED_NAGELKERKE_R2 = 0.15


def compute_riley_criteria(
    parameter_count: int, event_rate: float, cox_snell_r2: float | None = None
) -> dict[str, int]:
    """Compute the number of cases that each of Riley's three criteria requires.

    Args:
        parameter_count: Number of candidate predictor parameters.
        event_rate: Proportion of events, strictly between 0 and 1.
        cox_snell_r2: Expected Cox-Snell R squared. None assumes ASSUMED_NAGELKERKE_R2.
    """
    if not 0 < event_rate < 1:
        raise ValueError(f"event_rate must be between 0 and 1, not {event_rate}")
    null_log_likelihood = event_rate * log(event_rate) + (1 - event_rate) * log(1 - event_rate)
    max_r2 = 1 - exp(2 * null_log_likelihood)
    expected_r2 = ASSUMED_NAGELKERKE_R2 * max_r2 if cox_snell_r2 is None else cox_snell_r2

    def compute_case_count(shrinkage: float) -> int:
        return ceil(parameter_count / ((shrinkage - 1) * log(1 - expected_r2 / shrinkage)))

    return {
        "shrinkage": compute_case_count(TARGET_SHRINKAGE),
        "optimism": compute_case_count(expected_r2 / (expected_r2 + MAX_OPTIMISM * max_r2)),
        "overall_risk": ceil((1.96 / RISK_MARGIN_OF_ERROR) ** 2 * event_rate * (1 - event_rate)),
    }


def compute_min_sample_size(parameter_count: int, event_rate: float) -> int:
    """Compute the case count that meets all criteria for `parameter_count` and `event_rate`."""
    return max(compute_riley_criteria(parameter_count, event_rate).values())
