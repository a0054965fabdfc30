"""Labels of the outcomes that a column of codes or numbers defines."""

import operator
import re

import numpy as np

from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization.columns import ColumnArrays, compute_missing_mask
from periop.harmonization.findings import DistinctValueCounter, FindingLog, select_severity
from periop.harmonization.labels import is_frequently_blank
from periop.harmonization.outcome_columns import LISTED_CODE_PREFIX, get_outcome_column_name
from periop.schema.outcomes import NamedOutcome

_COMPARISONS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_UNITS_PER_DAY = {"minutes": MINUTES_PER_DAY, "hours": 24, "days": 1}
_BOUND_PATTERN = re.compile(r"\s*([<>]=?|[≤≥])|.*\d(\+)\s*$")


class ColumnOutcomeReader:
    """Labels cases for an outcome of kind coded, threshold or time_to_event.

    Args:
        cases: The harmonized cases.
        name: The outcome's name.
        outcome: Its definition.
        is_eligible: A mask of the cases to count in findings.
        findings: Receives the cells that leave an outcome unknown.
    """

    def __init__(
        self,
        cases: ColumnArrays,
        name: str,
        outcome: NamedOutcome,
        is_eligible: np.ndarray,
        findings: FindingLog,
    ) -> None:
        self._cases, self._name, self._outcome = cases, name, outcome
        self._is_eligible, self._findings = is_eligible, findings
        self._codes = self._get_column("code")
        self._listed_values = np.select(
            [self._has_status("positive"), self._has_status("negative")], [1.0, 0.0], np.nan
        )
        self._is_listed = ~np.isnan(self._listed_values) | self._has_status("unknown")

    def compute_labels(self) -> np.ndarray:
        """Return 1, 0 or NaN for each case."""
        outcome = self._outcome
        column_name = str(outcome.column or outcome.status)
        is_blank = compute_missing_mask(self._codes)
        blank_count = int(np.count_nonzero(is_blank & self._is_eligible))
        self._findings.add_finding(
            select_severity(is_frequently_blank(blank_count, self._is_eligible)),
            "blank_outcome",
            column_name,
            blank_count,
            "Operations have an empty cell, so their outcome is unknown. Say what it means: under "
            f'outcomes.{self._name}, list "" under negative or under unknown.',
        )
        if outcome.kind == "threshold":
            return self._compute_threshold_labels()
        self._report_unreadable_cells(
            column_name,
            self._codes,
            ~(self._is_listed | is_blank),
            "are codes that the mapping does not list",
            f"Put each under positive, negative or unknown in outcomes.{self._name}.",
        )
        return self._listed_values if outcome.kind == "coded" else self._compute_horizon_labels()

    def compute_event_days(self) -> np.ndarray:
        """Return the days from surgery to each event: NaN if there was none, -inf if untimed."""
        days = np.full(len(self._codes), -np.inf)
        if self._outcome.kind == "time_to_event":
            days = self._get_column("number") / _UNITS_PER_DAY[self._outcome.time_unit or "days"]
        return np.where(self._listed_values == 1, np.where(np.isnan(days), -np.inf, days), np.nan)

    def _compute_threshold_labels(self) -> np.ndarray:
        key, threshold = self._outcome.comparison
        low, high = self._read_intervals(str(self._outcome.column), ~self._is_listed)
        low_result, high_result = (_COMPARISONS[key](bound, threshold) for bound in (low, high))
        is_ambiguous = (low_result != high_result) & ~self._is_listed
        self._report_unknown_labels(
            "ambiguous_outcome",
            is_ambiguous,
            f"Values written like <5 or >90 may be on either side of {threshold:g}",
        )
        values = np.where(np.isnan(low) | is_ambiguous, np.nan, low_result)
        return np.where(self._is_listed, self._listed_values, values)

    def _compute_horizon_labels(self) -> np.ndarray:
        outcome, status = self._outcome, self._listed_values
        horizon = (outcome.within_days or 0) * _UNITS_PER_DAY[outcome.time_unit or "days"]
        low, high = self._read_intervals(str(outcome.time), np.ones(len(status), bool))
        is_invalid = np.isnan(low) | (high < 0)
        is_positive = (status == 1) & (high <= horizon) & ~is_invalid
        is_negative = ((status == 1) & (low > horizon)) | ((status == 0) & (low >= horizon))
        values = np.select([is_positive, is_negative], [1.0, 0.0], np.nan)
        is_unknown = np.isnan(values) & ~np.isnan(status)
        self._report_unknown_labels(
            "untimed_outcome",
            is_unknown & (is_invalid | (status == 1)),
            f"Operations have an empty, negative or inexact time in '{outcome.time}'",
        )
        self._report_unknown_labels(
            "censored_outcome",
            is_unknown & ~is_invalid & (status == 0),
            f"Follow-up ended before day {outcome.within_days:g}",
        )
        return values

    def _read_intervals(
        self, column_name: str, is_expected: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest value of each cell. They differ for one like <5."""
        numbers, texts = self._get_column("number"), self._get_column("number_text")
        self._report_unreadable_cells(
            column_name,
            texts,
            is_expected & np.isnan(numbers) & ~compute_missing_mask(texts),
            "are not numbers",
            "Correct them, or list them under missing.",
        )
        matches = {text: text and _BOUND_PATTERN.match(text) for text in set(texts.tolist())}
        low, high = numbers.copy(), numbers.copy()
        for text, match in matches.items():
            if match:
                rows, sign = (texts == text) & ~np.isnan(numbers), match[1] or match[2]
                direction = -np.inf if sign[0] in "<≤" else np.inf
                closed, unbounded = (high, low) if direction < 0 else (low, high)
                unbounded[rows] = direction
                if sign in ("<", ">"):
                    closed[rows] = np.nextafter(closed[rows], direction)
        return low, high

    def _report_unreadable_cells(
        self,
        column_name: str,
        texts: np.ndarray,
        is_unreadable: np.ndarray,
        problem: str,
        remedy: str,
    ) -> None:
        counter = DistinctValueCounter()
        for row in np.flatnonzero(is_unreadable & self._cases["@selected"]):
            counter.add_value(texts[row], [self._cases["patient_id"][row]])
        message = f"Cells {problem}{counter.format_examples()}, so their outcome is unknown."
        self._findings.add_finding(
            "error",
            "unknown_outcome_code",
            column_name,
            counter.count_rows(),
            f"{message} {remedy}",
        )

    def _report_unknown_labels(self, check: str, is_unknown: np.ndarray, cause: str) -> None:
        report_unknown_labels(
            self._findings, check, self._name, is_unknown & self._is_eligible, cause
        )

    def _get_column(self, field: str) -> np.ndarray:
        return self._cases[get_outcome_column_name(self._name, field)]

    def _has_status(self, status: str) -> np.ndarray:
        return np.array([code == LISTED_CODE_PREFIX + status for code in self._codes], bool)


def report_unknown_labels(
    findings: FindingLog, check: str, outcome_name: str, is_unknown: np.ndarray, cause: str
) -> None:
    """Warn in `findings`, under `check`, that `cause` leaves `outcome_name` unknown.

    `is_unknown` is a mask of the affected cases.
    """
    message = f"{cause}, so the outcome is unknown."
    findings.add_finding("warning", check, outcome_name, np.count_nonzero(is_unknown), message)
