"""Truncated copies of a case, for the trajectory of a model of finished operations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from periop.core.progress import track_progress
from periop.features.resampling import Readings
from periop.features.sequences import compute_offsets
from periop.inference.case_batch import CaseBatch

# A later reading changes how earlier gaps are filled, so each point is scored from the start. With
# a bounded number of points, the time grows linearly with the length of the operation.
_MAX_TRAJECTORY_POINTS = 120
_TRAJECTORY_READINGS_PER_CHUNK = 5_000_000  # bounds memory, since each point copies its readings


def iterate_truncated_copies(
    case_batch: CaseBatch, case_indices: np.ndarray, cutoff_minutes: np.ndarray, step_minutes: float
) -> Iterator[tuple[int, np.ndarray, CaseBatch]]:
    """Yield a case index, a chunk of its time points, and a copy of the case per point.

    Args:
        case_batch: The harmonized inputs.
        case_indices: The cases to copy.
        cutoff_minutes: The last point of each case in `case_batch`.
        step_minutes: The smallest interval between points.
    """
    readings = case_batch.readings
    assert readings is not None
    order = np.argsort(readings.case_indices, kind="stable")
    offsets = compute_offsets(np.bincount(readings.case_indices, minlength=len(case_batch)))
    scored_rows = case_indices.tolist()
    shows_progress = len(scored_rows) > 1
    for row in track_progress(scored_rows, "Trajectories") if shows_progress else scored_rows:
        reading_indices = order[offsets[row] : offsets[row + 1]]
        cutoff = cutoff_minutes[row]
        steps_per_point = max(np.ceil(cutoff / step_minutes / _MAX_TRAJECTORY_POINTS), 1)
        interval = step_minutes * steps_per_point
        all_minutes = np.append(np.arange(interval, cutoff, interval), cutoff)
        copied_count = len(all_minutes) * len(reading_indices)
        chunk_count = min(len(all_minutes), 1 + copied_count // _TRAJECTORY_READINGS_PER_CHUNK)
        for point_minutes in np.array_split(all_minutes, chunk_count):
            limits = point_minutes.astype(np.float32)[:, None]
            point_indices, selected = (readings.minutes[reading_indices] <= limits).nonzero()
            fields = readings.minutes, readings.variable_indices, readings.values
            arrays = (array[reading_indices[selected]] for array in fields)
            rows = np.full(len(point_minutes), row)
            point_batch = replace(
                case_batch,
                numeric_values=case_batch.numeric_values[rows],
                string_columns=case_batch.string_columns[rows],
                duration_minutes=case_batch.duration_minutes[rows],
                readings=Readings(point_indices.astype(np.int32), *arrays),
            )
            yield row, point_minutes, point_batch
