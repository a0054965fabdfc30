"""Computation of the series in `derived_variables` from the resampled recorded series."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from periop.core.jit import njit
from periop.features.constants import FeatureConstants
from periop.features.derived_variables import (
    DERIVED_SERIES_DEFINITIONS,
    DIASTOLIC_PRESSURE_VARIABLES,
    MEAN_PRESSURE_VARIABLES,
    SYSTOLIC_PRESSURE_VARIABLES,
)
from periop.features.sequences import RaggedSequences

# The inputs of `_compute_derived_series`, in order. The vasoactive drugs follow them.
_SOURCE_VARIABLES = (
    *MEAN_PRESSURE_VARIABLES,
    *SYSTOLIC_PRESSURE_VARIABLES,
    *DIASTOLIC_PRESSURE_VARIABLES,
    *("hr", "pao2", "fio2", "bun", "creatinine", "platelet", "total_bilirubin", "gcs"),
)
_MEAN_PRESSURE_INDEX, _SYSTOLIC_INDEX, _DIASTOLIC_INDEX = 0, 2, 4  # line; its cuff is at index + 1
(
    _HR_INDEX,
    _PAO2_INDEX,
    _FIO2_INDEX,
    _BUN_INDEX,
    _CREATININE_INDEX,
    _PLATELET_INDEX,
    _BILIRUBIN_INDEX,
    _GCS_INDEX,
    _FIRST_DRUG_INDEX,
) = range(6, 15)
# The output columns of `_compute_derived_series`, which must list its results in this order.
_OUTPUT_VARIABLES = tuple(DERIVED_SERIES_DEFINITIONS)


def append_derived_series(
    sequences: RaggedSequences,
    recorded_names: Sequence[str],
    derived_names: Sequence[str],
    step_minutes: float,
    constants: FeatureConstants,
) -> RaggedSequences:
    """Return `sequences` with one more column for each derived series.

    Args:
        sequences: The resampled recorded series.
        recorded_names: The variable of each column of `sequences`.
        derived_names: Keys of `DERIVED_SERIES_DEFINITIONS`, in the order of the new columns.
        step_minutes: The bin width, which scales the hypotension time and area.
        constants: The hypotension threshold, drug weights and organ-failure cutoffs.
    """
    if not derived_names:
        return sequences
    source_columns, output_columns = _find_column_indices(
        tuple(recorded_names), tuple(constants.vasoactive_weights), tuple(derived_names)
    )
    values, observed = _compute_derived_series(
        sequences.values,
        sequences.observed,
        sequences.offsets,
        source_columns,
        float(step_minutes),
        constants.hypotension_mmhg,
        tuple(constants.vasoactive_weights.values()),
        (
            constants.oxygenation_cutoffs,
            constants.platelet_cutoffs,
            constants.gcs_cutoffs,
            constants.bilirubin_cutoffs,
            constants.creatinine_cutoffs,
            constants.cutoff_tolerance,
            constants.vasoactive_cutoffs,
            constants.mean_pressure_cutoff_mmhg,
        ),
    )
    return RaggedSequences(
        np.concatenate([sequences.values, values.take(output_columns, axis=1)], axis=1),
        np.concatenate([sequences.observed, observed.take(output_columns, axis=1)], axis=1),
        sequences.minutes,
        sequences.offsets,
    )


@lru_cache(maxsize=32)
def _find_column_indices(
    recorded_names: tuple[str, ...], drug_names: tuple[str, ...], derived_names: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the column of each kernel input (-1 if absent) and of each of `derived_names`."""
    column_by_name = {name: column for column, name in enumerate(recorded_names)}
    source_columns = np.array(
        [column_by_name.get(name, -1) for name in (*_SOURCE_VARIABLES, *drug_names)]
    )
    return source_columns, np.array([_OUTPUT_VARIABLES.index(name) for name in derived_names])


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_derived_series(
    values: np.ndarray,
    observed: np.ndarray,
    offsets: np.ndarray,
    source_columns: np.ndarray,
    step_minutes: float,
    hypotension_mmhg: float,
    drug_weights: tuple[float, ...],
    organ_cutoffs: tuple,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the observed mask, each bins × `_OUTPUT_VARIABLES`."""
    derived = np.empty((len(values), len(_OUTPUT_VARIABLES)), np.float32)
    derived_observed = np.empty(derived.shape, np.bool_)
    inputs = np.full(len(source_columns), np.nan)
    is_observed = np.zeros(len(source_columns), np.bool_)
    for case in range(len(offsets) - 1):
        uses_line = np.zeros(_HR_INDEX, np.bool_)
        for row in range(offsets[case], offsets[case + 1]):
            for source, column in enumerate(source_columns):
                if column >= 0:
                    inputs[source], is_observed[source] = values[row, column], observed[row, column]
                else:
                    inputs[source], is_observed[source] = np.nan, False
            # Use the most recently observed of the arterial line and the cuff, so that the last
            # value of a removed line is not carried forward.
            for line in (_MEAN_PRESSURE_INDEX, _SYSTOLIC_INDEX, _DIASTOLIC_INDEX):
                uses_line[line] = is_observed[line] or (
                    uses_line[line] and not is_observed[line + 1]
                )
                if not uses_line[line] and not np.isnan(inputs[line + 1]):
                    inputs[line], is_observed[line] = inputs[line + 1], is_observed[line + 1]
            pressure_deficit = np.maximum(hypotension_mmhg - inputs[_MEAN_PRESSURE_INDEX], 0)
            oxygenation = 100 * inputs[_PAO2_INDEX] / inputs[_FIO2_INDEX]
            vasoactive = 0.0
            for drug, weight in enumerate(drug_weights):
                if inputs[_FIRST_DRUG_INDEX + drug] > 0:
                    vasoactive += weight * inputs[_FIRST_DRUG_INDEX + drug]
            mean_pressure, systolic = inputs[_MEAN_PRESSURE_INDEX], inputs[_SYSTOLIC_INDEX]
            organ_failure = _compute_organ_failure_score(
                inputs, oxygenation, vasoactive, organ_cutoffs
            )
            results = (
                (mean_pressure, is_observed[_MEAN_PRESSURE_INDEX]),
                (systolic, is_observed[_SYSTOLIC_INDEX]),
                (systolic - inputs[_DIASTOLIC_INDEX], is_observed[_SYSTOLIC_INDEX]),
                (step_minutes * np.sign(pressure_deficit), is_observed[_MEAN_PRESSURE_INDEX]),
                (step_minutes * pressure_deficit, is_observed[_MEAN_PRESSURE_INDEX]),
                (inputs[_HR_INDEX] / systolic, is_observed[_HR_INDEX]),
                (oxygenation, is_observed[_PAO2_INDEX]),
                (inputs[_BUN_INDEX] / inputs[_CREATININE_INDEX], is_observed[_BUN_INDEX]),
                (vasoactive, is_observed[_FIRST_DRUG_INDEX:].any()),
                (organ_failure, is_observed[_PAO2_INDEX:].any()),
            )
            for column, (value, has_reading) in enumerate(results):
                derived[row, column] = value
                derived_observed[row, column] = has_reading and not np.isnan(value)
    return derived, derived_observed


@njit(cache=True, inline="always")
def _compute_organ_failure_score(
    source_values: np.ndarray, oxygenation: float, vasoactive_score: float, cutoffs: tuple
) -> float:
    """Return the points for the SOFA cutoffs (Vincent et al. 1996). A missing value scores 0.

    This is not SOFA: ventilation and urine output are ignored, and drugs use the vasoactive score.
    """
    respiratory, platelet, gcs, bilirubin, creatinine, tolerance, drug, mean_pressure = cutoffs
    points = 0.0
    for cutoff in respiratory:
        points += oxygenation < cutoff
    for cutoff in platelet:
        points += source_values[_PLATELET_INDEX] < cutoff
    for cutoff in gcs:
        points += source_values[_GCS_INDEX] < cutoff
    for cutoff in bilirubin:
        points += source_values[_BILIRUBIN_INDEX] >= cutoff - tolerance
    for cutoff in creatinine:
        points += source_values[_CREATININE_INDEX] >= cutoff - tolerance
    for cutoff in drug:
        points += vasoactive_score > cutoff
    return points + (vasoactive_score <= 0 and source_values[_MEAN_PRESSURE_INDEX] < mean_pressure)
