"""Random sampling by patient, stratified by whether the patient has an event."""

import numpy as np


def stratify_patients(
    patient_keys: np.ndarray, y_true: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Index the patients in key order, and mark those with at least one event.

    Args:
        patient_keys: A sortable key for the patient of each case.
        y_true: Outcome of each case, 1 for an event.

    Returns:
        The patient index of each case, and a Boolean mask over the patients.
    """
    _, patient_indices = np.unique(patient_keys, return_inverse=True)
    return patient_indices, np.bincount(patient_indices, y_true) > 0


def draw_stratified_quantiles(
    patient_keys: np.ndarray, y_true: np.ndarray, seed: int | list[int]
) -> np.ndarray:
    """Draw a random quantile for each patient, evenly spaced within each outcome stratum.

    Cutting the quantiles into k equal intervals gives k folds that share no patient. Their numbers
    of patients with an event differ by at most one.

    Args:
        patient_keys: A sortable key for the patient of each case.
        y_true: Outcome of each case, 1 for an event.
        seed: Seed of the random generator. The result does not depend on the row order.

    Returns:
        For each case, the quantile of its patient, strictly between 0 and 1.
    """
    patient_indices, has_event = stratify_patients(patient_keys, y_true)
    rng = np.random.default_rng(seed)
    quantiles = np.empty(len(has_event))
    for stratum in (has_event, ~has_event):
        patient_count = stratum.sum()
        quantiles[stratum] = (rng.permutation(patient_count) + 0.5) / patient_count
    return quantiles[patient_indices]
