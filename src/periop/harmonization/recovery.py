"""Rejection of the readings that closely follow an impossible one, while a sensor recovers."""

from collections.abc import Mapping

import numpy as np

from periop.harmonization.findings import FindingLog
from periop.harmonization.kernels import MINUTE_DECIMALS
from periop.harmonization.rejections import (
    RejectionCause,
    Rejections,
    concatenate_rejections,
    make_rejections,
)
from periop.schema.variables import Variable

_TICKS_PER_MINUTE = 10**MINUTE_DECIMALS
_TICK_BITS = 30  # over five times the longest operation, so no recovery time spans two series


class RecoveryFilter:
    """Applies `Variable.recovery_seconds`. Only an earlier reading can cause a rejection.

    Args:
        series: The series variables, in the order of their indices.
        range_rejections: All rejections of the readings, of which those out of range are used.
        rejections: Extended with each reading that the filter rejects.
    """

    def __init__(
        self,
        series: Mapping[str, Variable],
        range_rejections: list[Rejections],
        rejections: list[Rejections],
    ) -> None:
        self._series, self._rejections = series, rejections
        self._names = np.array(list(series), object)
        seconds = np.array([variable.recovery_seconds for variable in series.values()])
        self._recovery_ticks = np.ceil(seconds / 60 * _TICKS_PER_MINUTE)
        self._rejected_counts = np.zeros(len(series), np.int64)
        artefacts = concatenate_rejections(range_rejections)
        keys = [np.array([-(1 << _TICK_BITS)])]  # a sentinel, so every reading has a predecessor
        for index in seconds.nonzero()[0].tolist():
            rows = artefacts.variable == self._names[index]
            rows &= artefacts.cause == RejectionCause.OUT_OF_RANGE
            keys.append(self._compute_keys(artefacts.case[rows], artefacts.minute[rows], index))
        self._artefact_keys = np.sort(np.concatenate(keys))

    def reject_readings(
        self,
        case_indices: np.ndarray,
        minutes: np.ndarray,
        variable_indices: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        """Record the readings that are within a recovery time, and return their mask.

        `case_indices`, `minutes`, `variable_indices` and `values` have one element per reading.
        """
        is_rejected = self._recovery_ticks[variable_indices] > 0
        indices = variable_indices[is_rejected]
        keys = self._compute_keys(case_indices[is_rejected], minutes[is_rejected], indices)
        previous_keys = self._artefact_keys[self._artefact_keys.searchsorted(keys) - 1]
        is_rejected[is_rejected.nonzero()] = keys - previous_keys <= self._recovery_ticks[indices]
        if len(rows := is_rejected.nonzero()[0]):
            np.add.at(self._rejected_counts, variable_indices[rows], 1)
            # A refusal quotes the earliest rejection, which is the reading that is out of range.
            cause, names = RejectionCause.OUT_OF_RANGE, self._names[variable_indices[rows]]
            self._rejections.append(
                make_rejections(case_indices[rows], cause, names, None, values[rows], minutes[rows])
            )
        return is_rejected

    def report_findings(self, findings: FindingLog) -> None:
        """Add the number of rejected readings of each series to `findings`."""
        counts = self._rejected_counts.tolist()
        for (name, variable), count in zip(self._series.items(), counts, strict=True):
            message = (
                f"Readings up to {variable.recovery_seconds:g} seconds after an impossible one "
                "became missing."
            )
            findings.add_finding("note", "sensor_recovery", name, count, message)

    def _compute_keys(
        self, case_indices: np.ndarray, minutes: np.ndarray, variable_indices: np.ndarray | int
    ) -> np.ndarray:
        """Return integers that sort by case, variable and time."""
        series_keys = case_indices.astype(np.int64) * len(self._series) + variable_indices
        return (series_keys << _TICK_BITS) + np.rint(minutes * _TICKS_PER_MINUTE).astype(np.int64)
