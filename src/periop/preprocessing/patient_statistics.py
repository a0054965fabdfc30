"""The disclosure rule of `core.privacy` for NumPy columns, given a patient key for each row."""

import numpy as np

from periop.core.privacy import MIN_PATIENT_COUNT

_PROBE_ROW_COUNT = 64  # usually finds `MIN_PATIENT_COUNT` patients without a full sort


def has_min_patients(patient_keys: np.ndarray) -> bool:
    """Return whether `patient_keys` contains at least `MIN_PATIENT_COUNT` distinct keys."""
    probe = patient_keys[:: len(patient_keys) // _PROBE_ROW_COUNT + 1]
    return (
        len(set(probe.tolist())) >= MIN_PATIENT_COUNT
        or len(np.unique(patient_keys)) >= MIN_PATIENT_COUNT
    )


def average_nearest_patients(target: float, values: np.ndarray, patient_keys: np.ndarray) -> float:
    """Return the mean of the `values` nearest to `target` of `MIN_PATIENT_COUNT` patients.

    A quantile is often one patient's exact value. This replaces it with a statistic of several,
    and leaves a `target` that enough patients share unchanged. `patient_keys` has a key per value.
    """
    distances = np.abs(values - target)
    if has_min_patients(patient_keys[distances == 0]):
        return float(target)
    rank = min(_PROBE_ROW_COUNT, len(values) - 1)
    rows = np.flatnonzero(distances <= np.partition(distances, rank)[rank])
    if not has_min_patients(patient_keys[rows]):
        rows = np.arange(len(values))
    rows = rows[np.lexsort((values[rows], distances[rows]))]
    _, first_indices = np.unique(patient_keys[rows], return_index=True)
    return float(values[rows[np.sort(first_indices)[:MIN_PATIENT_COUNT]]].mean())
