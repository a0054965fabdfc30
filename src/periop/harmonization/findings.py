"""Data-quality findings: a log of the values that were dropped, altered or flagged."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT

Severity = Literal["error", "warning", "note"]
SEVERITIES = ("error", "warning", "note")
_FINDINGS_SCHEMA = pl.Schema(
    {"severity": str, "check": str, "subject": str, "count": int, "message": str}
)


class Finding(NamedTuple):
    """The result of one data-quality check on one subject."""

    severity: Severity
    check: str
    subject: str  # a table, column or variable
    count: int  # type: ignore[assignment]
    message: str

    def format_message(self) -> str:
        """Format the finding as "check:subject (count). message"."""
        return f"{self.check}:{self.subject} ({self.count:,}). {self.message}"


class FindingLog:
    """Accumulates findings, optionally starting from a frame that `to_frame` returned."""

    def __init__(self, initial_findings: pl.DataFrame | None = None) -> None:
        self._findings = (
            [] if initial_findings is None else [Finding(*row) for row in initial_findings.rows()]
        )

    def add_finding(
        self, severity: Severity, check: str, subject: str, count: int | np.integer, message: str
    ) -> None:
        """Record a finding, unless `count` is zero.

        Args:
            severity: An "error" prevents training unless the mapping acknowledges it.
            check: The name of the check, as written under `acknowledge`.
            subject: The table, column or variable that was checked.
            count: The number of affected rows, values or cases.
            message: The explanation and remedy, which must not identify a patient.
        """
        if count:
            self._findings.append(Finding(severity, check, subject, int(count), message))

    def to_list(self, acknowledged: Collection[str] = ()) -> list[Finding]:
        """Return the findings, most severe first.

        An error listed in `acknowledged`, as "check" or "check:subject", becomes a warning.
        """
        findings = [
            finding._replace(
                severity="warning", message=f"{finding.message} The mapping acknowledges this."
            )
            if finding.severity == "error"
            and (
                finding.check in acknowledged
                or f"{finding.check}:{finding.subject}" in acknowledged
            )
            else finding
            for finding in self._findings
        ]
        return sorted(
            findings, key=lambda finding: (SEVERITIES.index(finding.severity), *finding[1:3])
        )

    def to_frame(self, acknowledged: Collection[str] = ()) -> pl.DataFrame:
        """Return `to_list(acknowledged)` as a frame with the columns of `Cohort.findings`."""
        return pl.DataFrame(
            list(map(tuple, self.to_list(acknowledged))), _FINDINGS_SCHEMA, orient="row"
        )


def select_severity(is_error: bool | np.bool_) -> Severity:
    """Return "error" if `is_error`, and otherwise "warning"."""
    return "error" if is_error else "warning"


class DistinctValueCounter:
    """Counts the rows of each value, and its patients up to the disclosure threshold."""

    def __init__(self) -> None:
        self.row_counts: Counter[str] = Counter()
        self._patient_ids_by_value: dict[str, set[Hashable]] = {}

    def add_value(self, value: str, patient_ids: Iterable[Hashable], row_count: int = 1) -> None:
        """Record that `value` occurs in `row_count` rows, which belong to `patient_ids`."""
        self.row_counts[value] += row_count
        seen_ids = self._patient_ids_by_value.setdefault(value, set())
        for patient_id in patient_ids:
            if len(seen_ids) >= MIN_PATIENT_COUNT:
                break
            seen_ids.add(patient_id)

    def merge_counts(self, other: "DistinctValueCounter") -> None:
        """Add the counts of `other` to this counter."""
        for value, row_count in other.row_counts.items():
            self.add_value(value, other._patient_ids_by_value[value], row_count)

    def is_disclosable(self, value: str) -> bool:
        """Return whether at least `MIN_PATIENT_COUNT` patients have `value`."""
        return len(self._patient_ids_by_value.get(value, ())) >= MIN_PATIENT_COUNT

    def count_rows(self) -> int:
        """Return the row count over all values."""
        return self.row_counts.total()

    def format_examples(self, max_example_count: int = 5) -> str:
        """Format the `max_example_count` most frequent disclosable values as ", such as ..."."""
        values = sorted(filter(self.is_disclosable, self.row_counts))
        return format_examples(
            sorted(values, key=lambda value: -self.row_counts[value])[:max_example_count]
        )


def format_examples(values: Iterable[str]) -> str:
    """Format `values`, which must not identify a patient, as ", such as 'a', 'b'"; "" if empty."""
    quoted = ", ".join(f"'{value:.40}'" for value in values)
    return f", such as {quoted}" if quoted else ""
