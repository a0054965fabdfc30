import numpy as np
import pytest

from periop.evaluation.robustness import RECALIBRATION_FOLD_COUNT, recalibrate_out_of_fold
from periop.models.calibration import compute_clipped_log_odds, fit_calibration
from tests.evaluation.factories import simulate_predictions


@pytest.mark.parametrize("event_patient_count", range(RECALIBRATION_FOLD_COUNT, 27))
def test_recalibration_folds_are_stratified_by_patient(event_patient_count):
    patient_keys = np.arange(300) // 3
    outcome = (patient_keys < event_patient_count) & (np.arange(300) % 3 == 2)
    risk = np.linspace(0.3, 0.01, 300)
    fold_ids = recalibrate_out_of_fold(outcome, patient_keys, risk, seed=1).fold_ids
    event_counts = np.bincount(fold_ids, outcome, RECALIBRATION_FOLD_COUNT)
    assert event_counts.min() >= 1
    assert np.ptp(event_counts) <= 1
    assert not np.ptp(fold_ids.reshape(-1, 3), axis=1).any()


@pytest.mark.parametrize("fit_slope", [False, True])
def test_recalibration_is_fitted_without_test_fold(fit_slope):
    outcome, risk, patient_keys = simulate_predictions(600)
    log_odds = compute_clipped_log_odds(risk)
    result = recalibrate_out_of_fold(outcome, patient_keys, risk, seed=1, fit_slope=fit_slope)
    assert len(result.calibrations) == RECALIBRATION_FOLD_COUNT
    for fold_id, calibration in enumerate(result.calibrations):
        is_test = result.fold_ids == fold_id
        expected = fit_calibration(outcome[~is_test], log_odds[~is_test], fit_slope=fit_slope)
        assert calibration == expected
        assert (result.risk[is_test] == expected.compute_risk(log_odds[is_test])).all()
