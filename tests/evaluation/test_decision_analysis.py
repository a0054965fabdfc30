import numpy as np
import pytest
from sklearn import metrics as sk

from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.decision_analysis import compute_net_benefit, compute_operating_point
from periop.evaluation.metrics import BootstrapMetrics
from periop.models.thresholds import assign_risk_tiers, select_thresholds
from tests.evaluation.factories import make_reference_predictions, simulate_predictions

THRESHOLD_SETTINGS = load_parameters().thresholds


def select_thresholds_by_rule(outcome, risk):
    return {
        threshold.rule: threshold
        for threshold in select_thresholds(outcome, risk, THRESHOLD_SETTINGS)
    }


@pytest.mark.parametrize(("seed", "digits"), [(0, 9), (1, 2), (2, 1)])
def test_thresholds_match_exhaustive_search(seed, digits):
    outcome, risk, _ = simulate_predictions(600, seed)
    risk, is_event = risk.round(digits), outcome == 1
    candidates = risk >= np.r_[np.unique(risk), 2][:, None]
    sensitivities, alert_counts = candidates[:, is_event].mean(1), candidates.sum(1)
    alert_masks = {
        rule: risk >= t.threshold for rule, t in select_thresholds_by_rule(outcome, risk).items()
    }
    youden = alert_masks["youden"][is_event].mean() - alert_masks["youden"][~is_event].mean()
    assert youden == pytest.approx((sensitivities - candidates[:, ~is_event].mean(1)).max())
    best_f1 = (2 * candidates[:, is_event].sum(1) / (alert_counts + is_event.sum())).max()
    assert sk.f1_score(outcome, alert_masks["best_f1"]) == pytest.approx(best_f1)
    assert alert_masks["alert_budget"].sum() == alert_counts[alert_counts <= 30].max()
    for rule, target in THRESHOLD_SETTINGS.sensitivity_rules.items():
        assert alert_masks[rule].sum() == alert_counts[sensitivities >= target].min()


@pytest.mark.parametrize(
    ("event_count", "supported"), [(13, []), (14, [80]), (29, [80, 90]), (59, [80, 90, 95])]
)
def test_sensitivity_target_requires_enough_events(event_count, supported):
    thresholds = select_thresholds_by_rule(np.arange(500) < event_count, np.linspace(0.9, 0.1, 500))
    assert [t for t in (80, 90, 95) if thresholds[f"sensitivity_{t}"].supported] == supported


@pytest.mark.parametrize("risk", [0.0, 0.2, 1.0])
def test_constant_risk_does_not_exceed_alert_budget(risk):
    thresholds = select_thresholds_by_rule(np.arange(500) < 50, np.full(500, risk))
    assert thresholds["alert_budget"].threshold > risk >= thresholds["sensitivity_80"].threshold
    assert not thresholds["alert_budget"].supported
    assert not thresholds["youden"].supported


def test_threshold_selection_requires_events():
    with pytest.raises(PeriopError, match="both events and non-events"):
        select_thresholds_by_rule(np.zeros(9), np.full(9, 0.1))


def test_tier_includes_lower_boundary():
    tiers = assign_risk_tiers(np.array([0, 0.0099, 0.01, 0.05, 1]), (0.01, 0.05))
    assert tiers.tolist() == ["low", "low", "intermediate", "high", "high"]


def test_operating_point_matches_scikit_learn():
    outcome, risk, patient_keys = simulate_predictions(1000)
    alert_mask = risk >= 0.2
    point = compute_operating_point(
        BootstrapSample.from_outcomes(outcome, patient_keys, 100, seed=1), alert_mask
    )
    _, false_positives, false_negatives, _ = sk.confusion_matrix(outcome, alert_mask).ravel()
    assert {name: estimate.value for name, estimate in point.items()} == pytest.approx(
        {
            "accuracy": sk.accuracy_score(outcome, alert_mask),
            "sensitivity": sk.recall_score(outcome, alert_mask),
            "specificity": sk.recall_score(outcome, alert_mask, pos_label=0),
            "ppv": sk.precision_score(outcome, alert_mask),
            "npv": sk.precision_score(outcome, alert_mask, pos_label=0),
            "f1": sk.f1_score(outcome, alert_mask),
            "mcc": sk.matthews_corrcoef(outcome, alert_mask),
            "hamming_loss": sk.hamming_loss(outcome, alert_mask),
            "alerts_per_1000": alert_mask.sum(),
            "false_alerts_per_1000": false_positives,
            "missed_deaths": false_negatives,
        }
    )
    assert all(low < value < high for value, low, high in point.values())


def test_perfect_sensitivity_has_nonzero_interval_width():
    sample = BootstrapSample.from_outcomes(np.arange(100) < 10, np.arange(100), 100, seed=1)
    point = compute_operating_point(sample, np.arange(100) < 30)
    assert point["sensitivity"] == pytest.approx((1, 0.6915, 1), abs=1e-4)
    assert point["missed_deaths"] == pytest.approx((0, 0, 3.085), abs=1e-3)


def test_net_benefit_matches_dcurves():
    outcome, risk, _ = make_reference_predictions()
    metrics = BootstrapMetrics(
        BootstrapSample.from_outcomes(outcome, np.arange(400), 20, seed=1), risk
    )
    assert compute_net_benefit(metrics, np.array([0.01, 0.05, 0.2, 0.5]))[:, 0] == pytest.approx(
        [0.3427272727272727, 0.3319736842105263, 0.3025, 0.1175]  # dcurves 1.1.7
    )
