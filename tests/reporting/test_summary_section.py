import numpy as np
import pytest
from scipy.special import expit, logit

from periop.reporting.sections.summary import build_summary
from tests.evaluation.factories import simulate_predictions
from tests.reporting.factories import make_predictions_context

Y_TRUE, TRUE_RISK, _ = simulate_predictions(12_000, seed=3)


def build_headline(outcome, **risks):
    return build_summary(make_predictions_context(outcome, risks).reportable_pairs[0]).headline


def test_true_risks_are_reported_as_calibrated():
    assert build_headline(Y_TRUE, Truth=TRUE_RISK).endswith(
        "its predicted risks agree with observed mortality."
    )


@pytest.mark.parametrize(
    ("slope", "shift", "direction"),
    [(1, 1, "too high"), (1, -1, "too low"), (2, 1.5, "too extreme"), (0.5, -0.8, "too moderate")],
)
def test_miscalibration_direction_is_reported(slope, shift, direction):
    risk = expit(slope * logit(TRUE_RISK) + shift)
    summary = build_summary(make_predictions_context(Y_TRUE, {"Mine": risk}).reportable_pairs[0])
    assert "poorly calibrated" in summary.headline
    assert any(
        direction in finding.statement and finding.rating == "poor" for finding in summary.findings
    )


def test_permuted_risks_are_reported_as_chance():
    noise = np.random.default_rng(0).permutation(TRUE_RISK)
    assert "not shown to discriminate better than chance" in build_headline(Y_TRUE, Noise=noise)


def test_superiority_to_asa_requires_ci_above_zero():
    assert "ASA" not in build_headline(Y_TRUE, Mine=TRUE_RISK, asa=(TRUE_RISK > 0.1) * 0.2 + 0.04)
    assert "not shown to discriminate better than the ASA" in build_headline(
        Y_TRUE, Mine=TRUE_RISK, asa=TRUE_RISK
    )


def test_key_findings_are_the_limitations_that_need_more_than_the_headline():
    def build_key_statements(risk, case_count):
        context = make_predictions_context(Y_TRUE[:case_count], {"Mine": risk[:case_count]})
        return [f.statement for f in build_summary(context.reportable_pairs[0]).key_findings]

    assert "poorly calibrated" in build_key_statements(TRUE_RISK / 3, 2000)[0]
    assert build_key_statements(Y_TRUE * 0.98 + 0.01, 200)[-1] == "It has perfect discrimination."
    assert not any("too few" in text for text in build_key_statements(TRUE_RISK, 200))


def test_headline_reports_low_event_count():
    headline = build_headline(Y_TRUE[:200], Mine=TRUE_RISK[:200])
    assert f"only {Y_TRUE[:200].sum()} deaths" in headline
    assert "agree" not in headline
