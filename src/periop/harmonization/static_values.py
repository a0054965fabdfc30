"""Computation of static variables from case columns, long tables and derivation rules."""

import numpy as np

from periop.harmonization import kernels
from periop.harmonization.columns import ColumnArrays, compute_missing_mask, get_numeric_column
from periop.harmonization.derivations import add_derived_values, restore_shifted_ages
from periop.harmonization.event_ingestion import (
    EntityIndexes,
    EventRows,
    EventTables,
    iterate_event_batches,
)
from periop.harmonization.findings import FindingLog
from periop.harmonization.plan import HISTORY_WINDOW, HarmonizationPlan
from periop.harmonization.rejected_rows import join_rejected_rows_to_cases
from periop.harmonization.rejections import (
    RejectionCause,
    Rejections,
    collect_case_rejections,
    concatenate_rejections,
    make_rejections,
)
from periop.harmonization.time_windows import TimeWindowBuilder, TimeWindows
from periop.harmonization.values import ValueCleaner


def compute_static_values(
    plan: HarmonizationPlan,
    cases: ColumnArrays,
    events: EventTables,
    entity_indexes: EntityIndexes,
    window_builder: TimeWindowBuilder,
    findings: FindingLog,
    rejections: list[Rejections],
) -> ColumnArrays:
    """Return a copy of `cases` with the plausible values of each available static variable.

    Args:
        plan: Gives each table's bindings, and the derivation rules.
        cases: From `read_cases`. Its values take precedence over those in `events`, except that
            either source can set a diagnosis flag.
        events: From `read_events`.
        entity_indexes: The indexes that linked `events` to `cases`.
        window_builder: Built from the times of `cases`.
        findings: Extended with counts of the values that could not be used.
        rejections: Extended with those values.
    """
    cases = dict(cases)
    rejections += collect_case_rejections(cases)
    if "age" in cases:
        cases["age"] = restore_shifted_ages(plan, cases["age"], findings)
    _clean_case_columns(plan, cases, findings, rejections)
    latest_values = _find_latest_values(
        plan, cases, events, entity_indexes, window_builder, findings, rejections
    )
    for name, values in latest_values.items():
        if name not in cases:
            cases[name] = values
        elif name in plan.diagnosis_targets:
            cases[name] = np.fmax(cases[name], values)
        else:
            cases[name] = np.where(compute_missing_mask(cases[name]), values, cases[name])
    add_derived_values(plan, cases, findings, rejections)
    return cases


def _clean_case_columns(
    plan: HarmonizationPlan, cases: ColumnArrays, findings: FindingLog, rejections: list[Rejections]
) -> None:
    cleaner = ValueCleaner(plan.cases.binding_table, rejections)
    indices_by_name = plan.cases.numeric_indices
    names = [name for name in indices_by_name if name in cases]
    # A dose per kilogram needs the cleaned weight, so it comes second.
    per_weight_names = [name for name in names if f"@weight_power_{name}" in cases]
    for group in filter(
        None, ([name for name in names if name not in per_weight_names], per_weight_names)
    ):
        matrix = np.array([cases[name] for name in group])
        weight_powers = np.zeros(matrix.shape, np.int8)
        if group is per_weight_names:
            weight_powers[:] = np.nan_to_num([cases[f"@weight_power_{name}"] for name in group])
        binding_indices = [indices_by_name[name] for name in group]
        cleaner.clean_columns(
            matrix, weight_powers, binding_indices, get_numeric_column(cases, "weight")
        )
        cases.update(zip(group, matrix, strict=True))
    cleaner.report_findings(findings)


def _find_latest_values(
    plan: HarmonizationPlan,
    cases: ColumnArrays,
    events: EventTables,
    entity_indexes: EntityIndexes,
    window_builder: TimeWindowBuilder,
    findings: FindingLog,
    rejections: list[Rejections],
) -> ColumnArrays:
    """Return the last plausible preoperative value of each variable, across all long tables."""
    table_names = [name for name in events.rows if plan.tables[name].has_static]
    if not table_names:
        return {}
    weights_kg = get_numeric_column(cases, "weight")
    latest_readings = np.full((2, len(plan.timestamped_targets), len(weights_kg)), np.nan)
    ties: list[np.ndarray] = []
    candidate_rejections: list[Rejections] = []
    diagnosis_columns: ColumnArrays = {}
    for name in table_names:
        table_plan = plan.tables[name]
        windows = window_builder.build_windows(
            table_plan, entity_indexes.get_entity_index(table_plan)
        )
        if name in events.rejected:
            candidate_rejections.append(
                join_rejected_rows_to_cases(events.rejected[name], table_plan, windows)
            )
        if table_plan.diagnosis_matcher:
            flags = _compute_diagnosis_flags(
                windows, events.rows[name], len(table_plan.binding_table)
            )
            for flag, values in zip(table_plan.binding_table.targets, flags, strict=True):
                diagnosis_columns[flag] = (
                    np.fmax(diagnosis_columns[flag], values)
                    if flag in diagnosis_columns
                    else values
                )
            continue
        cleaner = ValueCleaner(table_plan.binding_table, candidate_rejections)
        for batch in iterate_event_batches(events.rows[name]):
            rows, case_indices, minutes, _ = windows.select_rows(batch)
            binding_indices, values = batch.binding_index[rows], batch.value[rows]
            cleaner.clean_values(
                values, batch.weight_power[rows], binding_indices, case_indices, weights_kg, minutes
            )
            readings = plan.target_indices[name][binding_indices], case_indices, minutes, values
            if len(tied_rows := kernels.update_latest_values(*readings, latest_readings)):
                ties.append(np.column_stack([array[tied_rows] for array in readings]))
        cleaner.report_findings(findings)
    if ties:
        targets, conflicting_cases = _resolve_ties(
            np.concatenate(ties), latest_readings, plan.requires_unique_value
        )
        variables = np.array(plan.timestamped_targets, object)[targets]
        candidate_rejections.append(
            make_rejections(conflicting_cases, RejectionCause.CONFLICT, variables)
        )
    if candidate_rejections:
        minutes_by_name = dict(zip(plan.timestamped_targets, latest_readings[0], strict=True))
        combined = concatenate_rejections(candidate_rejections)
        rejections.append(
            _drop_superseded_rejections(combined, cases, minutes_by_name, diagnosis_columns)
        )
    available_targets = set().union(*(plan.static_targets_by_table[name] for name in table_names))
    columns = {
        target: column
        for target, column in zip(plan.timestamped_targets, latest_readings[1].copy(), strict=True)
        if target in available_targets
    }
    for name in available_targets.intersection(plan.timestamped_categorical_targets):
        labels = np.array([*plan.variables[name].categories, None], object)
        columns[name] = labels[np.nan_to_num(columns[name], nan=-1).astype(int)]
    for name in columns.keys() & diagnosis_columns.keys():
        diagnosis_columns[name] = np.fmax(diagnosis_columns[name], columns[name])
    return columns | diagnosis_columns


def _drop_superseded_rejections(
    rejections: Rejections,
    cases: ColumnArrays,
    latest_minutes: ColumnArrays,
    diagnosis_columns: ColumnArrays,
) -> Rejections:
    """Drop the rejections of rows that would not have been used even if they had been valid."""
    is_retained = np.ones(len(rejections.case), bool)
    for name in set(rejections.variable.tolist()):
        rows = (rejections.variable == name).nonzero()[0]
        case_indices = rejections.case[rows]
        if name in latest_minutes:
            is_retained[rows] = ~(rejections.minute[rows] < latest_minutes[name][case_indices])
        if name in diagnosis_columns:
            is_retained[rows] &= diagnosis_columns[name][case_indices] != 1
        elif name in cases:
            is_retained[rows] &= compute_missing_mask(cases[name][case_indices])
    return rejections.take_rows(is_retained)


def _compute_diagnosis_flags(
    windows: TimeWindows, event_rows: EventRows, flag_count: int
) -> np.ndarray:
    """Return a flags × cases matrix, with NaN for a case that has no time of admission."""
    flags = np.where(np.isnan(windows.bounds[HISTORY_WINDOW, 2:]), np.nan, 0).repeat(
        flag_count, axis=0
    )
    for batch in iterate_event_batches(event_rows):
        selection = windows.select_rows(batch)
        flags[batch.binding_index[selection.row_indices], selection.case_indices] = 1
    return flags


def _resolve_ties(
    ties: np.ndarray, latest_readings: np.ndarray, requires_unique_value: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Resolve simultaneous values to their lower median, so that a category code stays valid.

    Args:
        ties: Rows of (target, case, minute, value) that `update_latest_values` did not apply.
        latest_readings: That kernel's array, modified in place.
        requires_unique_value: For each target, whether differing values make it NaN instead.

    Returns:
        The target and the case of each value that became NaN.
    """
    minutes, values = latest_readings[0].ravel(), latest_readings[1].ravel()
    flat_indices = (ties[:, 0] * latest_readings.shape[2] + ties[:, 1]).astype(np.int64)
    is_current = ties[:, 2] == minutes[flat_indices]
    distinct_indices, counts = np.unique(flat_indices[is_current], return_counts=True)
    tied_values = np.concatenate([ties[is_current, 3], values[distinct_indices]])
    tied_values = tied_values[
        np.lexsort((tied_values, np.concatenate([flat_indices[is_current], distinct_indices])))
    ]
    last = (counts + 1).cumsum() - 1
    first = last - counts
    is_unknown = requires_unique_value[distinct_indices // latest_readings.shape[2]] & (
        tied_values[first] != tied_values[last]
    )
    values[distinct_indices] = np.where(is_unknown, np.nan, tied_values[(first + last) // 2])
    return np.divmod(distinct_indices[is_unknown], latest_readings.shape[2])
