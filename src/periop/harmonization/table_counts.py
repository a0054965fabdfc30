"""Counts of a long table's used and dropped rows, and the findings derived from them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from periop.harmonization.findings import (
    DistinctValueCounter,
    FindingLog,
    format_examples,
    select_severity,
)
from periop.harmonization.plan import LongTablePlan
from periop.harmonization.rejected_rows import RejectedRows, make_rejected_rows
from periop.harmonization.unit_conversion import UnitCounts
from periop.harmonization.values import ValueCounts
from periop.sources.parsing.times import TimeIntervals

# By check: (fraction of rows, row count, message). A count above both thresholds is an error.
_ROW_CHECKS = {
    "untimed_rows": (0.5, 0, "Rows without a time were left out."),
    "reversed_rows": (0.1, 0, "Rows that end before they start were left out."),
    "orphan_rows": (0.5, 0, "Rows whose '{key}' is not in the table of cases were left out."),
    "rows_without_id": (
        *(0.1, 5),
        "Rows with no '{key}' were left out. If cells were merged, repeat the id in each row.",
    ),
    "mismatched_ids": (
        *(0, 0),
        "Rows were left out whose '{key}' differs from one in the cases only in leading zeros or "
        "letter case. Export both tables with ids as text, written alike.",
    ),
    "ambiguous_codes": (
        *(0, 0),
        "Codes are valid in both ICD-9 and ICD-10, and set a flag in only one. Give code_system "
        "or code_system_column.",
    ),
}


@dataclass
class TableCounts:
    """The counts and rejected rows accumulated while reading one long table."""

    value_counts_by_binding: np.ndarray
    row_counts_by_entity: np.ndarray
    row_counts: Counter[str] = field(default_factory=Counter)  # by check name, and "selected"
    orphan_counts: Counter[str] = field(default_factory=Counter)  # rows by an id that no case has
    unknown_items: DistinctValueCounter = field(default_factory=DistinctValueCounter)
    unreadable_time_counts: Counter[str] = field(default_factory=Counter)  # by masked format
    value_counts: ValueCounts = field(default_factory=ValueCounts)
    unit_counts: UnitCounts = field(default_factory=UnitCounts)
    rejected_rows: list[RejectedRows] = field(default_factory=list)

    def reject_rows(
        self,
        row_indices: np.ndarray,
        entity_indices: np.ndarray,
        times: TimeIntervals,
        cause: ArrayLike,
        binding_indices: ArrayLike = 0,
        texts: ArrayLike | None = None,
    ) -> None:
        """Record the rows at `row_indices` of a batch that has `entity_indices` and `times`.

        `cause`, `binding_indices` and `texts` are each a scalar or one value per rejected row.
        """
        if len(row_indices):
            earliest = times.earliest[row_indices]
            fields = earliest, times.latest[row_indices] - earliest, binding_indices, cause, texts
            self.rejected_rows.append(make_rejected_rows(entity_indices[row_indices], *fields))

    def merge_counts(self, other: "TableCounts") -> None:
        """Add the counts of `other`, which come from another partition of the same table."""
        self.row_counts.update(other.row_counts)
        self.orphan_counts.update(other.orphan_counts)
        self.unknown_items.merge_counts(other.unknown_items)
        self.unreadable_time_counts.update(other.unreadable_time_counts)
        self.value_counts_by_binding += other.value_counts_by_binding
        self.row_counts_by_entity += other.row_counts_by_entity
        self.value_counts.merge_counts(other.value_counts)
        self.unit_counts.value_counts.update(other.unit_counts.value_counts)
        self.rejected_rows += other.rejected_rows


def report_table_findings(
    table_name: str, plan: LongTablePlan, counts: TableCounts, findings: FindingLog
) -> None:
    """Add to `findings` the issues in `counts`, for the table `table_name` that `plan` reads."""
    row_counts, key, total = counts.row_counts, plan.table.key_column, counts.row_counts["selected"]
    findings.add_finding(
        "note",
        "unselected_rows",
        table_name,
        row_counts["unselected_rows"],
        "`where` left out rows.",
    )
    findings.add_finding("error", "empty_table", table_name, not total, "The table has no rows.")
    for check in row_counts.keys() & _ROW_CHECKS.keys():
        max_fraction, max_count, message = _ROW_CHECKS[check]
        severity = select_severity(row_counts[check] > max(max_fraction * total, max_count))
        findings.add_finding(
            severity, check, table_name, row_counts[check], message.format(key=key)
        )
    if time_counts := counts.unreadable_time_counts:
        examples = format_examples(
            sorted(time_counts, key=lambda pattern: (-time_counts[pattern], pattern))[:5]
        )
        findings.add_finding(
            select_severity(time_counts.total() > total / 10),
            "unreadable",
            table_name,
            time_counts.total(),
            f"Times were not understood{examples}. Correct time.unit or time.format. "
            "A time of day needs its date, as in time: {date: Day, time: Hour}.",
        )
    value_counts = counts.value_counts_by_binding.tolist()
    if counts.value_counts.rejected_values:
        for index, count in enumerate(value_counts):
            counts.value_counts.parsed_counts[plan.binding_table.targets[index]] += count
    counts.value_counts.report_findings(plan.table.source_name, plan.binding_table, findings)
    counts.unit_counts.report_findings(plan.binding_table, findings)
    if plan.diagnosis_matcher:
        message = "No code sets any flag. Give `flags` if the codes are not ICD-9 or ICD-10."
        findings.add_finding(
            "error", "unmatched_codes", table_name, total * (not any(value_counts)), message
        )
        return
    if unknown_counts := counts.unknown_items.row_counts:
        message = (
            f"Rows of {len(unknown_counts)} items that the mapping does not name were left out"
        )
        message += f"{counts.unknown_items.format_examples(20)}."
        findings.add_finding(
            "warning", "unknown_items", table_name, unknown_counts.total(), message
        )
    unmatched_items = [
        source
        for source, count in zip(plan.binding_table.sources, value_counts, strict=True)
        if not count
    ]
    message = f"Mapped items have no value: {', '.join(unmatched_items)}."
    severity = select_severity(not any(value_counts))
    findings.add_finding(severity, "unmatched_items", table_name, len(unmatched_items), message)
