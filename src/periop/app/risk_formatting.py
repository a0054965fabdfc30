"""Risks as text, rounded so that no figure contradicts its tier or alert."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike

from periop.reporting.formatting import format_percent

_THRESHOLD_DIGITS = 3  # significant, as in the model card
_MAX_DIGITS = 17  # of a float


def round_threshold(threshold: float, risks: ArrayLike) -> float:
    """Round `threshold` to the fewest digits that leave each of `risks` on the same side of it."""
    for digit_count in range(_THRESHOLD_DIGITS, _MAX_DIGITS):
        rounded = float(f"{threshold:.{digit_count}g}")
        if np.array_equal(np.greater_equal(risks, rounded), np.greater_equal(risks, threshold)):
            return rounded
    return threshold


def format_cutoff(cutoff: float) -> str:
    """Format `cutoff`, a tier boundary or a rounded threshold, as an exact percentage."""
    return f"{_convert_to_percent(cutoff).normalize():f}%"


def format_risk(risk: float, cutoffs: Sequence[float]) -> str:
    """Format `risk` as a percentage, with enough decimals to stay on its side of all `cutoffs`."""
    text, percent = format_percent(risk), _convert_to_percent(risk)
    limits = [_convert_to_percent(cutoff) for cutoff in cutoffs]
    rounded = Decimal(text.strip("<>%"))
    if text[0] in "<>" and not any(
        min(percent, rounded) <= limit <= max(percent, rounded) for limit in limits
    ):
        return text
    decimal_count = len(str(rounded).partition(".")[2])
    while any((rounded >= limit) != (percent >= limit) for limit in limits) or (
        rounded in (0, 100) and rounded != percent
    ):
        decimal_count += 1
        rounded = round(percent, decimal_count)
    return f"{rounded:f}%"


def format_risk_per_thousand(risk: float) -> str:
    """Format `risk` as a frequency with two significant digits, such as "about 16 in 1,000"."""
    if risk < 0.0005:
        return "fewer than 1 in 1,000"
    if risk > 0.9995:
        return "more than 999 in 1,000"
    # Above 50%, the significant digits are those of the complement.
    count = float(f"{max(round(1000 * min(risk, 1 - risk)), 1):.2g}")
    return f"about {count if risk <= 0.5 else 1000 - count:g} in 1,000"


def _convert_to_percent(fraction: float) -> Decimal:
    return Decimal(repr(float(fraction))).scaleb(2)
