import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from periop.core.parameters import load_parameters
from periop.features.extraction import Progress
from periop.models.calibration import fit_calibration
from periop.models.landmark_calibration import (
    AlertRule,
    LandmarkThresholds,
    fit_landmark_calibration,
    refit_landmark_calibration,
)
from periop.models.thresholds import Threshold


def draw_rows(seed, row_count=60_000, shift=0.0):
    """Draw scores whose true slope and intercept both rise with the elapsed time."""
    rng = np.random.default_rng(seed)
    minutes, scores = rng.uniform(0, 240, row_count), rng.normal(size=row_count)
    log_odds = shift - 2.5 + minutes / 200 + (0.5 + minutes / 240) * scores
    return (rng.random(row_count) < expit(log_odds)).astype(int), scores, minutes


def assert_calibrated_by_time(calibration, outcome, scores, minutes):
    log_odds = calibration.compute_log_odds(scores, minutes)
    for start in (30, 90, 150):
        rows = (minutes >= start) & (minutes < start + 60)
        slope = sm.Logit(outcome[rows], sm.add_constant(log_odds[rows])).fit(disp=0).params[1]
        assert slope == pytest.approx(1, abs=0.1)
        assert outcome[rows].mean() / expit(log_odds[rows]).mean() == pytest.approx(1, abs=0.08)


def test_calibration_and_thresholds_hold_at_each_time_on_new_rows():
    fit = fit_landmark_calibration(*draw_rows(0), fit_calibration)
    outcome, scores, minutes = draw_rows(1)
    assert_calibrated_by_time(fit.calibration, outcome, scores, minutes)
    by_minute = fit.select_thresholds(load_parameters().thresholds)
    rule = AlertRule("sensitivity_80", by_minute[0].thresholds, by_minute)
    risk = expit(fit.calibration.compute_log_odds(scores, minutes))
    alerts = rule.flag_alerts(risk, Progress(minutes, np.zeros(len(risk), bool)))
    for start in (30, 90, 150):
        is_event = (minutes >= start) & (minutes < start + 60) & (outcome == 1)
        assert alerts[is_event].mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("fit_slope", [True, False])
def test_refit_corrects_another_event_rate(fit_slope):
    parent = fit_landmark_calibration(*draw_rows(0), fit_calibration).calibration
    adjusted, _ = refit_landmark_calibration(parent, *draw_rows(2, shift=1), fit_slope=fit_slope)
    assert_calibrated_by_time(adjusted, *draw_rows(3, shift=1))
    slopes = [[c.slope for c in each.calibrations] for each in (parent, adjusted)]
    assert (slopes[0] != slopes[1]) == fit_slope


def test_few_events_or_one_minute_give_one_stratum():
    outcome, scores, minutes = draw_rows(0, 200)
    assert (
        len(fit_landmark_calibration(outcome, scores, minutes, fit_calibration).calibration.minutes)
        == 1
    )
    outcome, scores, minutes = draw_rows(0, 5000)
    fit = fit_landmark_calibration(outcome, scores, 0 * minutes, fit_calibration)
    assert_allclose(fit.risk, fit_calibration(outcome, scores).compute_risk(scores))


def test_thresholds_are_interpolated_until_the_end():
    def build_thresholds(value):
        return (Threshold(rule="youden", threshold=value, supported=True),)

    by_minute = tuple(
        LandmarkThresholds(minute=minute, thresholds=build_thresholds(value))
        for minute, value in ((30, 0.1), (90, 0.3))
    )
    rule = AlertRule("youden", build_thresholds(0.5), by_minute)
    progress = Progress(np.array([0, 60, 500, 60]), np.array([False, False, False, True]))
    expected = np.array([0.1, 0.2, 0.3, 0.5])
    assert rule.flag_alerts(expected + 1e-6, progress).all()
    assert not rule.flag_alerts(expected - 1e-6, progress).any()
