"""Small-cell suppression of counts that could identify a patient."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from periop.reporting.formatting import format_number, format_percent

SUPPRESSED_CELL = "hidden"
COUNT_PATTERN = re.compile(
    r"(?:about )?(?<![\d.,])(\d+)(?= (?:death|event|case|operation|patient|stay))"
)


@dataclass(frozen=True)
class SmallCellSuppression:
    """Suppresses non-zero counts below `min_count`. A `min_count` of 0 disables it."""

    min_count: int

    def has_small_count(self, *counts: float) -> bool:
        """Test whether any of `counts` is above zero and below `min_count`."""
        return any(0 < count < self.min_count for count in counts)

    def has_small_partition(self, subset_count: float, total_count: float) -> bool:
        """Test whether `subset_count` or its complement in `total_count` is small."""
        return self.has_small_count(subset_count, total_count - subset_count)

    def format_count(self, count: int) -> str:
        """Format `count`, or suppress it if it is small."""
        return SUPPRESSED_CELL if self.has_small_count(count) else format_number(count)

    def format_count_with_percent(self, subset_count: int, total_count: int) -> str:
        """Format `subset_count` and its percentage of `total_count`, or suppress both."""
        if self.has_small_partition(subset_count, total_count):
            return SUPPRESSED_CELL
        return (
            f"{format_number(subset_count)} ({format_percent(subset_count / total_count)})"
            if total_count
            else "0"
        )

    def redact_counts(self, text: str) -> str:
        """Replace the small counts of events, cases or patients in `text` with an upper bound."""
        return COUNT_PATTERN.sub(
            lambda match: (
                f"under {self.min_count}" if self.has_small_count(int(match[1])) else match[0]
            ),
            text,
        )

    def find_suppressed_cells(
        self,
        counts: Sequence[int],
        sum_constraints: Iterable[Sequence[int]],
        required_indices: Iterable[int] = (),
    ) -> set[int]:
        """Return the indices to suppress, after primary and complementary suppression.

        Args:
            counts: The cells of a table, flattened.
            sum_constraints: Groups of indices whose total is known or is one of the cells. A
                single suppressed cell in a group could be recovered by subtraction, so the next
                smallest is suppressed too, with non-zero cells preferred.
            required_indices: Cells to suppress even if they are not small.
        """
        suppressed = {index for index, count in enumerate(counts) if self.has_small_count(count)}
        suppressed.update(required_indices)
        constraints = list(sum_constraints)
        while True:
            previous_count = len(suppressed)
            for constraint in constraints:
                visible = [index for index in constraint if index not in suppressed]
                if visible and len(constraint) - len(visible) == 1:
                    suppressed.add(min(visible, key=lambda i: (counts[i] == 0, counts[i])))
            if len(suppressed) == previous_count:
                return suppressed

    def find_suppressed_groups(
        self, case_counts: Sequence[int], event_counts: Sequence[int]
    ) -> set[int]:
        """Return the indices of the groups to suppress in a partition of a cohort.

        `case_counts` and `event_counts` have one entry per group; their totals are assumed known.
        """
        small_indices = [
            index
            for index, count in enumerate(event_counts)
            if self.has_small_partition(count, case_counts[index])
        ]
        return self.find_suppressed_cells(
            event_counts, [range(len(event_counts))], required_indices=small_indices
        )
