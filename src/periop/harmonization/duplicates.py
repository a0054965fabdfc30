"""Detection of duplicate operations, and of patient ids that do not identify one patient."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from periop.harmonization.columns import ColumnArrays, count_rows, take_rows, to_frame
from periop.harmonization.findings import FindingLog, select_severity
from periop.harmonization.rejections import RejectionCause, annotate_cases
from periop.harmonization.row_keys import compute_id_match_key
from periop.sources.base import SourceTable
from periop.sources.parsing.cells import convert_to_text

# Ids that are often placeholders, but that a real patient may have.
_SENTINEL_ID_PATTERN = r"^[A-Za-z]?(0+|9{2,}|1{5,}|8{5,}|-\d+|123456\d*)$"
# The header of a column of row numbers, with the suffix that `check_duplicate_rows` adds.
_ROW_NUMBER_HEADER_PATTERN = re.compile(r"(|unnamed: 0|row[ _]?(number|num)?) \d+$", re.IGNORECASE)
_MIN_SHARED_ID_ROW_COUNT = 5
_MIN_UNIQUE_KEY_ROW_COUNT = 20


def merge_duplicate_ids(cases: ColumnArrays, file_name: str, findings: FindingLog) -> ColumnArrays:
    """Return `cases` with one row per case id, and `@conflict` set where an id's rows disagree.

    Duplicates and conflicts are added to `findings` with the subject `file_name`.
    """
    row_count = count_rows(cases)
    if len(set(cases["case_id"].tolist())) == row_count:
        return cases | {"@conflict": np.zeros(row_count, bool)}
    frame = to_frame(cases).select(pl.exclude("@source_row", "^@written:.*$"))
    column_names = frame.columns
    frame = frame.with_row_index("@row").with_columns(
        first_row=pl.col("@row").min().over("case_id")
    )
    frame = frame.filter(pl.col("@selected") | ~pl.col("@selected").any().over("case_id"))
    distinct_rows = frame.unique(column_names, maintain_order=True)
    message = "Rows that repeat another in every mapped column were dropped."
    findings.add_finding(
        "warning", "repeated_rows", file_name, len(frame) - len(distinct_rows), message
    )
    has_conflict = pl.col("case_id").is_duplicated() & pl.col("@selected")
    # Sorting on every column makes the retained row independent of the file's row order.
    retained = distinct_rows.with_columns(has_conflict=has_conflict).sort(column_names)
    retained = retained.unique("case_id", keep="first", maintain_order=True).sort("first_row")
    findings.add_finding(
        "error",
        "conflicting_ids",
        file_name,
        int(retained["has_conflict"].sum()),
        "Operation ids have several rows that disagree, and were excluded. "
        "Keep one row for each, or check case_id in the mapping.",
    )
    return take_rows(cases, retained["@row"].to_numpy()) | {
        "@conflict": retained["has_conflict"].to_numpy(),
        "@source_row": cases["@source_row"][retained["first_row"].to_numpy()],
    }


def mark_duplicate_ids(cases: ColumnArrays, file_name: str, findings: FindingLog) -> ColumnArrays:
    """Return every row of `cases`, with `@repeat` set on all but the first row of each id.

    `@conflict`, `file_name` and `findings` are as in `merge_duplicate_ids`.
    """
    merged = merge_duplicate_ids(cases, file_name, findings)
    if count_rows(merged) == count_rows(cases):
        return merged
    indices_by_id = {case_id: index for index, case_id in enumerate(merged["case_id"].tolist())}
    merged_indices = np.array([indices_by_id[case_id] for case_id in cases["case_id"].tolist()])
    is_repeat = np.ones(len(merged_indices), bool)
    is_repeat[np.unique(merged_indices, return_index=True)[1]] = False
    return cases | {"@conflict": merged["@conflict"][merged_indices], "@repeat": is_repeat}


def check_duplicate_rows(
    source_tables: Sequence[SourceTable], file_name: str, findings: FindingLog
) -> None:
    """Report fully duplicated rows of `source_tables`, as an error if chance cannot explain them.

    Different patients may agree in a few low-cardinality columns. They then also often agree in
    all but the highest-cardinality column, and that rate predicts how often they agree in it too.
    The result is added to `findings` with the subject `file_name`.
    """
    frames = []
    for source_table in source_tables:
        arrays, _ = source_table.read_columns(range(len(source_table.header)))
        if len(source_tables) == 1 and len(arrays[0]) < 2:
            return
        labels = [
            f"{label} {source_table.header[:index].count(label)}"
            for index, label in enumerate(source_table.header)
        ]
        frames.append(
            pl.DataFrame(
                {
                    name: convert_to_text(cells).to_arrow()
                    for name, cells in zip(labels, arrays, strict=True)
                }
            )
        )
    rows = pl.concat(frames, how="diagonal")
    rows = rows.select(
        [name for name in rows.columns if not _ROW_NUMBER_HEADER_PATTERN.match(name)]
        or rows.columns
    )
    distinct_rows = rows.unique()
    if not (repeat_count := len(rows) - len(distinct_rows)):
        return
    max_cardinality_column = max(rows.columns, key=lambda column: distinct_rows[column].n_unique())
    has_key = (
        distinct_rows[max_cardinality_column].n_unique()
        == len(distinct_rows)
        >= _MIN_UNIQUE_KEY_ROW_COUNT
    )
    identical_pairs = _count_identical_row_pairs(rows)
    near_pairs = (
        _count_identical_row_pairs(rows.with_columns(pl.lit(0).alias(max_cardinality_column)))
        - identical_pairs
    )
    match_probability = min(
        _count_identical_row_pairs(rows.select(max_cardinality_column)) / len(rows) ** 2 * 2, 0.9
    )
    expected_pairs = near_pairs * match_probability / (1 - match_probability)
    is_excessive = identical_pairs > expected_pairs * 3 + 4
    # A table that was appended to itself has no row that occurs an odd number of times.
    copy_counts = rows.group_by(rows.columns).len("@count")["@count"].to_numpy()
    is_copied = len(distinct_rows) >= _MIN_UNIQUE_KEY_ROW_COUNT and np.gcd.reduce(copy_counts) > 1
    if (has_key and rows.width > 1) or is_excessive or is_copied:
        message = (
            "Rows repeat another in every column, more often than chance explains, so one "
            "operation would be both trained and tested on. Remove the copies, or give case_id."
        )
        findings.add_finding("error", "repeated_rows", file_name, repeat_count, message)
    else:
        message = "Rows repeat another in every column, as they may by chance, and were kept."
        findings.add_finding("note", "repeated_rows", file_name, repeat_count, message)


def check_patient_ids(cases: ColumnArrays, file_name: str, findings: FindingLog) -> None:
    """Check `cases` for shared patient ids, patients with two ids, and duplicate operations.

    Results are added to `findings` with the subject `file_name`. Rows with an ambiguous patient id
    are annotated in place.
    """
    if count_rows(cases) < 2:
        return
    names = ("patient_id", "sex", "age", "@birth", "@start", "@start_latest")
    rows = to_frame({name: cases[name][cases["@selected"]] for name in names if name in cases})
    rows = rows.drop_nulls("patient_id")
    patient_ids = rows["patient_id"].unique().to_list()
    spelling_counts = Counter(map(compute_id_match_key, patient_ids))
    if len(spelling_counts) < len(patient_ids):
        _annotate_ambiguous_patient_ids(
            cases,
            {
                patient_id
                for patient_id in patient_ids
                if spelling_counts[compute_id_match_key(patient_id)] > 1
            },
        )
    findings.add_finding(
        "error",
        "mismatched_ids",
        file_name,
        len(patient_ids) - len(spelling_counts),
        "Patient ids differ from another only in leading zeros or letter case, so one patient "
        "may count as two. Write each patient's id in one way.",
    )
    rows = rows.filter(pl.col("patient_id").is_duplicated())
    if rows.is_empty():
        return
    inconsistencies = [
        pl.col(column_name).drop_nulls().n_unique() > 1
        for column_name in ("sex", "@birth")
        if column_name in rows.columns
    ]
    if "age" in rows.columns:
        age = pl.when(pl.col("age") <= 120).then("age")
        inconsistencies.append(age.max() - age.min() > 30)
    patients = rows.group_by("patient_id").agg(
        row_count=pl.len(), is_mixed=pl.any_horizontal(*inconsistencies, False)
    )
    is_sentinel = pl.col("patient_id").str.contains(_SENTINEL_ID_PATTERN)
    # A high row count or inconsistent demographics counts only if it is unusual at this site.
    typical_row_count = np.quantile(
        [*patients["row_count"], *[1] * (len(patient_ids) - len(patients) + 20)], 0.95
    )
    is_frequent = pl.col("row_count") >= max(_MIN_SHARED_ID_ROW_COUNT, 3 * typical_row_count)
    is_mixed = pl.col("is_mixed") & (pl.col("is_mixed").sum() <= max(3, len(patients) / 10))
    shared_ids = patients.filter(pl.sum_horizontal(is_sentinel, is_frequent, is_mixed) >= 2)
    if len(shared_ids):
        _annotate_ambiguous_patient_ids(cases, set(shared_ids["patient_id"]))
    findings.add_finding(
        "error",
        "placeholder_ids",
        file_name,
        int(shared_ids["row_count"].sum()),
        f"Operations have one of {len(shared_ids):,} patient id(s) that seem to stand for several "
        "people: such as 0 or 999999, or with different sexes, births or ages. List such ids under "
        "cases.placeholder_ids.",
    )
    if "@start" in rows.columns and "@end" in cases:
        timed_rows = rows.filter(pl.col("@start") == pl.col("@start_latest"), pl.col("@start") != 0)
        repeat_count = (
            len(timed_rows) - timed_rows.n_unique(["patient_id", "@start"])
            if len(timed_rows)
            else 0
        )
        findings.add_finding(
            select_severity(repeat_count > max(count_rows(cases) / 10, _MIN_SHARED_ID_ROW_COUNT)),
            "repeated_operations",
            file_name,
            repeat_count,
            "Operations have the patient and the start time of another, under another id. If the "
            "table has a row for each procedure, keep one for each operation with `where`.",
        )


def _annotate_ambiguous_patient_ids(cases: ColumnArrays, patient_ids: set[str]) -> None:
    rows = np.flatnonzero(
        [patient_id in patient_ids for patient_id in cases["patient_id"].tolist()]
    )
    annotate_cases(cases, "@patient_id", rows, RejectionCause.AMBIGUOUS_PATIENT_ID)


def _count_identical_row_pairs(rows: pl.DataFrame) -> float:
    counts = rows.group_by(rows.columns).len("@count")["@count"].to_numpy().astype(np.float64)
    return float((counts * (counts - 1) / 2).sum())
