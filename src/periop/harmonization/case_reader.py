"""Reading of the case table, which has one row per operation."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.case_times import read_case_times
from periop.harmonization.columns import (
    ColumnArrays,
    compute_missing_mask,
    concatenate_rows,
    count_rows,
    take_rows,
)
from periop.harmonization.duplicates import (
    check_duplicate_rows,
    check_patient_ids,
    mark_duplicate_ids,
    merge_duplicate_ids,
)
from periop.harmonization.findings import FindingLog, select_severity
from periop.harmonization.joins import apply_joins
from periop.harmonization.outcome_columns import is_outcome_column
from periop.harmonization.plan import HarmonizationPlan
from periop.harmonization.rejections import (
    CellAnnotations,
    RejectionCause,
    annotate_cases,
    concatenate_annotations,
)
from periop.harmonization.row_keys import compute_where_mask, read_ids
from periop.harmonization.time_reader import TimeColumnReader
from periop.harmonization.unit_conversion import UnitCounts, convert_to_canonical_units
from periop.harmonization.values import ValueCounts, ValueDecoder, apply_annotations
from periop.schema.codes import normalize_code
from periop.sources.base import SourceTable, TableSource
from periop.sources.parsing.cells import Cells, factorize_cells, format_cell, take_cells

_TOTALS_ROW_PATTERN = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


def read_cases(plan: HarmonizationPlan, source: TableSource, findings: FindingLog) -> ColumnArrays:
    """Read the case table of `source` as `plan` describes it, and add any issues to `findings`.

    Returns:
        One row per operation, in source order. Besides the variables and times, the columns are
        `case_id`, `patient_id`, `@source_row` (the index of the case's first row), `@selected`
        (by `where`) and `@conflict` (its rows disagree). With `rejects_invalid_rows`, rows that
        repeat an id are retained, and `@repeat` marks all but the first.
    """
    table, value_counts, unit_counts = plan.cases.table, ValueCounts(), UnitCounts()
    case_tables = list(source.open_tables(table, plan.cases.columns))
    source_tables = apply_joins(plan, source, case_tables, findings) if case_tables else []
    chunks = [
        _read_case_file(plan, source_table, value_counts, unit_counts, findings)
        for source_table in source_tables
    ]
    if not any(chunks):
        raise PeriopError(f"The table '{table.source_name}' has no rows.")
    cases = concatenate_rows([chunk for chunk in chunks if chunk])
    if "case_id" in cases:
        resolve_duplicates = (
            mark_duplicate_ids if plan.conventions.rejects_invalid_rows else merge_duplicate_ids
        )
        cases = resolve_duplicates(cases, table.source_name, findings)
    else:
        cases["case_id"] = np.arange(1, count_rows(cases) + 1).astype(str).astype(object)
        cases["@conflict"] = np.zeros(count_rows(cases), bool)
        check_duplicate_rows(case_tables, table.source_name, findings)
    _report_unknown_outcome_codes(plan, value_counts, findings)
    _report_absent_outcome_columns(plan, source_tables, findings)
    for name in list(filter(is_outcome_column, value_counts.censored_counts)):
        del value_counts.censored_counts[name]
    for name in {name for name, _ in value_counts.rejected_values} & cases.keys():
        value_counts.parsed_counts[name] = int(np.count_nonzero(~compute_missing_mask(cases[name])))
    value_counts.report_findings(table.source_name, plan.cases.binding_table, findings)
    unit_counts.report_findings(plan.cases.binding_table, findings)
    _assign_patient_ids(cases, table.source_name, findings)
    return cases


def _read_case_file(
    plan: HarmonizationPlan,
    source_table: SourceTable,
    value_counts: ValueCounts,
    unit_counts: UnitCounts,
    findings: FindingLog,
) -> ColumnArrays:
    table = plan.cases.table
    column_names = plan.cases.select_columns(source_table)
    sources = plan.cases.binding_table.sources
    unit_columns = plan.cases.binding_table.find_unit_columns(source_table)
    unit_columns = {
        index: name
        for index, name in unit_columns.items()
        if sources[index] in column_names
        and not is_outcome_column(plan.cases.binding_table.targets[index])
    }
    column_names += set(unit_columns.values()).difference(column_names)
    arrays, source_rows = source_table.read_columns(
        [
            source_table.find_column(column_name)
            for column_name in column_names or plan.cases.columns
        ]
    )
    if not len(source_rows):
        return {}
    batch = dict(zip(column_names, arrays, strict=True))
    cases = {"@selected": compute_where_mask(batch, table.where), "@source_row": source_rows}
    for role, name, placeholder_ids in (
        ("case_id", table.case_id, frozenset()),
        ("patient_id", table.patient_id, plan.conventions.placeholder_ids),
    ):
        if name in batch:
            cases[role] = read_ids(
                batch[name], placeholder_ids, f"{source_table.name}, column '{name}'"
            )
    if "case_id" in cases and not cases["@selected"].all():
        # Drop rows that are not operations: REDCap, for example, repeats an id for each form.
        selected_or_null_ids = {None, *cases["case_id"][cases["@selected"]]}
        is_operation = np.array(
            [case_id not in selected_or_null_ids for case_id in cases["case_id"]]
        )
        rows = (cases["@selected"] | is_operation).nonzero()[0]
        message = "`where` left out rows that have no id, or that of a selected row."
        findings.add_finding(
            "note", "unselected_rows", table.source_name, len(source_rows) - len(rows), message
        )
        if not len(rows):
            return {}
        cases = take_rows(cases, rows)
        batch = {name: take_cells(cells, rows) for name, cells in batch.items()}

    def describe_row(index: int) -> str:
        return f"{source_table.name}, {source_table.describe_row(int(cases['@source_row'][index]))}"

    if "case_id" in cases and plan.conventions.rejects_invalid_rows:
        _reject_invalid_case_ids(cases)
    elif "case_id" in cases:
        _require_case_ids(cases["case_id"], str(table.case_id), describe_row)
    time_reader = TimeColumnReader(source_table, plan.conventions)
    decoder = ValueDecoder(plan.cases.binding_table, time_reader.number_parser, value_counts)
    values, annotations = _read_variable_columns(plan, batch, unit_columns, decoder, unit_counts)
    cases |= values
    for name, cell_annotations in annotations.items():
        if is_outcome_column(name):  # labelling reports these
            continue
        annotate_cases(
            cases, name, cell_annotations.index, cell_annotations.cause, cell_annotations.text
        )
        # Without a patient id, rows may all be one patient's, unless the site has no such ids.
        patient_ids = cases.get("patient_id", cases.get("case_id", source_rows))[
            cell_annotations.index
        ]
        value_counts.add_rejected_cells(
            [name] * len(cell_annotations.index), cell_annotations, patient_ids
        )
    read_case_times(plan, batch, time_reader, cases, describe_row, findings)
    return cases


def _reject_invalid_case_ids(cases: ColumnArrays) -> None:
    case_ids = cases["case_id"]
    rows = [
        row
        for row, case_id in enumerate(case_ids.tolist())
        if not case_id or _TOTALS_ROW_PATTERN.fullmatch(case_id)
    ]
    if rows:
        annotate_cases(cases, "@case_id", np.array(rows), RejectionCause.UNREADABLE, case_ids[rows])
        case_ids[compute_missing_mask(case_ids)] = ""


def _require_case_ids(
    case_ids: np.ndarray, column_name: str, describe_row: Callable[[int], str]
) -> None:
    if len(rows := compute_missing_mask(case_ids).nonzero()[0]):
        raise PeriopError(
            f"{describe_row(rows[0])}, column '{column_name}': {len(rows):,} row(s) have no id, "
            "or a placeholder such as UNKNOWN. Fill them in or remove those rows."
        )
    for row, case_id in enumerate(case_ids.tolist()):
        if _TOTALS_ROW_PATTERN.fullmatch(case_id):
            raise PeriopError(f"{describe_row(row)} holds totals. Remove it.")


def _read_variable_columns(
    plan: HarmonizationPlan,
    batch: Mapping[str, Cells],
    unit_columns: Mapping[int, str],
    decoder: ValueDecoder,
    unit_counts: UnitCounts,
) -> tuple[ColumnArrays, dict[str, CellAnnotations]]:
    """Return the variables' columns, and their cell annotations by variable name.

    Numbers are in canonical units once multiplied by the patient's weight to the power
    `@weight_power_<name>`. For a study, `@written:<name>` has the source codes of a recoded
    category.
    """
    binding_table = plan.cases.binding_table
    binding_indices = [
        index for index, binding in enumerate(binding_table.bindings) if binding.source in batch
    ]
    numeric_columns = {
        index: batch[binding_table.bindings[index].source]
        for index in binding_indices
        if binding_table.bindings[index].is_numeric
    }
    decoded_columns = _decode_numeric_columns(numeric_columns, decoder) if numeric_columns else {}
    columns: ColumnArrays = {}
    annotations: dict[str, CellAnnotations] = {}
    for index in binding_indices:
        binding = binding_table.bindings[index]
        name, cells = binding.target, batch[binding.source]
        values, cell_annotations = decoded_columns.get(index) or decoder.decode_labels(
            cells, binding
        )
        if binding.is_numeric and (
            cell_annotations or index in unit_columns or not binding_table.is_canonical[index]
        ):
            unit_cells = batch[unit_columns[index]] if index in unit_columns else None
            weight_powers, unit_annotations = convert_to_canonical_units(
                values,
                np.full(len(values), index),
                unit_cells,
                binding_table,
                binding_table.conversions,
                plan.conventions.unit_spellings,
                unit_counts,
                is_column_declared=True,
            )
            cell_annotations = concatenate_annotations(cell_annotations, unit_annotations)
            apply_annotations(values, weight_powers, cell_annotations)
            if weight_powers.any():
                columns[f"@weight_power_{name}"] = weight_powers.astype(np.float64)
        if not binding.is_override:
            columns[name] = values
            if cell_annotations:
                annotations[name] = cell_annotations
            if binding.coding.codes and not (
                binding.is_numeric
                or is_outcome_column(name)
                or plan.conventions.rejects_invalid_rows
            ):
                indices, distinct_cells = factorize_cells(cells)
                codes = [normalize_code(format_cell(cell)) for cell in distinct_cells]
                columns[f"@written:{name}"] = np.array(codes, object)[indices]
        elif name in columns:
            is_unchanged = compute_missing_mask(values)
            columns[name] = np.where(is_unchanged, columns[name], values)
            if name in annotations:
                annotations[name] = annotations[name].take_rows(
                    is_unchanged[annotations[name].index]
                )
    return columns, annotations


def _decode_numeric_columns(
    columns: Mapping[int, Cells], decoder: ValueDecoder
) -> dict[int, tuple[np.ndarray, CellAnnotations | None]]:
    matrix, annotations = decoder.decode_columns(columns)
    by_position: dict[int, CellAnnotations] = {}
    if annotations:
        positions, rows = np.divmod(annotations.index, matrix.shape[1])
        annotations = annotations._replace(index=rows)
        by_position = {
            position: annotations.take_rows(positions == position)
            for position in np.unique(positions).tolist()
        }
    return {
        index: (matrix[position], by_position.get(position))
        for position, index in enumerate(columns)
    }


def _report_unknown_outcome_codes(
    plan: HarmonizationPlan, value_counts: ValueCounts, findings: FindingLog
) -> None:
    rejected_values = value_counts.rejected_values
    for binding in plan.cases.binding_table.bindings if rejected_values else ():
        key = binding.target, RejectionCause.UNREADABLE
        if binding.target.startswith("@died") and (counter := rejected_values.pop(key, None)):
            findings.add_finding(
                "error",
                "unknown_outcome_code",
                binding.source,
                counter.count_rows(),
                f"'{plan.cases.table.source_name}' has outcome codes that the mapping does not list"
                f"{counter.format_examples()}. Put each under died, survived or unknown.",
            )


def _report_absent_outcome_columns(
    plan: HarmonizationPlan, source_tables: Sequence[SourceTable], findings: FindingLog
) -> None:
    for outcome_name, column_names in plan.cases.outcome_columns.items():
        for source_table, name in product(source_tables, column_names):
            if not source_table.has_column(name):
                message = source_table.describe_missing_column(name)
                findings.add_finding("note", "absent_outcome_column", outcome_name, 1, message)


def _assign_patient_ids(cases: ColumnArrays, file_name: str, findings: FindingLog) -> None:
    if "patient_id" not in cases:
        cases["patient_id"] = cases["case_id"]
        return
    check_patient_ids(cases, file_name, findings)
    is_unknown = compute_missing_mask(cases["patient_id"])
    if unknown_count := is_unknown.sum():
        cases["patient_id"] = np.where(is_unknown, "case " + cases["case_id"], cases["patient_id"])
        findings.add_finding(
            select_severity(unknown_count > len(is_unknown) / 10),
            "no_patient_id",
            file_name,
            unknown_count,
            "Operations with no patient id, or a placeholder such as UNKNOWN, are each taken to "
            "be of a different patient.",
        )
