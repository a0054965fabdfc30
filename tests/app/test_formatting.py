"""The rounding of risks, and the labels of fields."""

import numpy as np
import pytest

from periop.app.risk_formatting import (
    format_cutoff,
    format_risk,
    format_risk_per_thousand,
    round_threshold,
)
from periop.bundle.manifest import CalibrationBand


@pytest.mark.parametrize(
    ("risk", "expected"),
    [
        (0.0129, "1.3%"),
        (0.01346, "1.35%"),  # 1.3% would be below the threshold
        (0.00998, "0.998%"),
        (0.0497, "4.97%"),
        (0.05, "5.0%"),
        (0.00001, "<0.01%"),
    ],
)
def test_risk_has_extra_decimals_only_beside_a_cutoff(risk, expected):
    assert format_risk(risk, (0.01, 0.05, 0.0131)) == expected


def test_displayed_figures_compare_as_exact_ones_do():
    rng = np.random.default_rng(0)
    for threshold in [0.01, 0.05, 0.00002, 0.99999, *rng.beta(0.5, 5, 200)]:
        for offset in (0, *(sign * 10.0**-power for sign in (1, -1) for power in range(6, 16))):
            risk = threshold * (1 + offset * rng.integers(1, 1000))
            rounded = round_threshold(threshold, min(risk, 1))
            texts = format_risk(min(risk, 1), [rounded]), format_cutoff(rounded)
            shown_risk, shown_threshold = (float(text.strip("<>%")) for text in texts)
            assert (shown_risk >= shown_threshold) == (risk >= threshold), texts


def test_format_risk_per_thousand():
    expected_texts = {
        0.0004: "fewer than 1",
        0.0005: "about 1",
        0.0162: "about 16",
        0.347: "about 350",
    }
    for risk, text in (expected_texts | {0.998: "about 998", 0.9999: "more than 999"}).items():
        assert format_risk_per_thousand(risk) == f"{text} in 1,000"


def test_calibration_band_is_interpolated_but_not_extrapolated():
    pytest.importorskip("streamlit", reason="the app extra is not installed")
    from periop.app.result_view import interpolate_calibration_band

    band = CalibrationBand(
        predicted=(0.2, 0.8), observed=(0.2, 0.8), low=(0.1, 0.5), high=(0.5, 0.9)
    )
    assert interpolate_calibration_band(0.5, band) == pytest.approx((0.25, 0.75))
    assert interpolate_calibration_band(0.1, band) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Creatinine (mg/dL)", "Creatinine (mg/dL)"),
        ("![x](y) *z*", "`![x](y) *z*`"),
        ("a `b` :red[c]\n\n# d", "`a 'b' :red[c] # d`"),
    ],
)
def test_label_is_literal_without_backslashes(text, expected):
    pytest.importorskip("streamlit", reason="the app extra is not installed")
    from periop.app.markup import protect_label

    assert protect_label(text) == expected
