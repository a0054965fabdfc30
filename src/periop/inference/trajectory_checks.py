"""The limit on rejected readings, applied at every point of a trajectory in one pass."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from periop.harmonization.rejections import RejectionCause
from periop.inference.case_batch import CaseBatch
from periop.inference.value_checks import is_artefact_count
from periop.schema.variables import Variable


def find_rejection_reasons(
    series: Mapping[str, Variable],
    case_batch: CaseBatch,
    case_indices: np.ndarray,
    minutes: np.ndarray,
) -> dict[int, str]:
    """Return a reason for each point by whose minute too many readings had been rejected.

    This scans every reading of `case_batch`, so pass all its points in one call.

    Args:
        series: The series that the model reads, in the order of their indices.
        case_batch: The harmonized inputs and their rejections.
        case_indices: The case of each point.
        minutes: The minute of each point.
    """
    readings, rejections = case_batch.readings, case_batch.rejections
    assert readings is not None
    is_error = rejections.cause < RejectionCause.EXPLICIT_UNIT
    indices_by_key = defaultdict(list)
    for index in np.flatnonzero(is_error & np.isin(rejections.case, case_indices)):
        if (name := rejections.variable[index]) in series:
            indices_by_key[rejections.case[index], name].append(index)
    if not indices_by_key:
        return {}
    order = np.flatnonzero(np.isin(readings.case_indices, [case for case, _ in indices_by_key]))
    order = order[np.argsort(readings.case_indices[order], kind="stable")]
    sorted_cases = readings.case_indices[order]
    point_order = np.argsort(case_indices, kind="stable")
    sorted_point_cases, reasons = case_indices[point_order], dict[int, str]()
    for (case, name), indices in indices_by_key.items():
        points = point_order[slice(*np.searchsorted(sorted_point_cases, [case, case + 1]))]
        rows = order[slice(*np.searchsorted(sorted_cases, [case, case + 1]))]
        rows = rows[readings.variable_indices[rows] == list(series).index(name)]
        rejected_minutes = np.nan_to_num(rejections.minute[indices], nan=-np.inf)
        zero_minutes = rejected_minutes[rejections.value[indices] == 0]
        counts = (
            np.searchsorted(np.sort(times), minutes[points], "right").tolist()
            for times in (rejected_minutes, zero_minutes, readings.minutes[rows])
        )
        summary = f"{series[name].label} has too many unusable readings so far"
        for point, rejected, zeros, valid in zip(points.tolist(), *counts, strict=True):
            if not is_artefact_count(series[name], rejected, zeros, rejected + valid):
                reasons.setdefault(point, summary)
    return reasons
