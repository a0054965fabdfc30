"""The refusals and warnings of input validation, by case index."""

from collections import defaultdict
from collections.abc import Mapping

from periop.inference.ingestion_plans import ELIGIBILITY_VARIABLES
from periop.inference.refusals import Refusal, format_list


class ValidationResult:
    """Accumulated refusals and warnings. A case that is not in `refusals` may be scored."""

    def __init__(self) -> None:
        self.refusals: defaultdict[int, list[Refusal]] = defaultdict(list)
        self.rejected_inputs: set[tuple[int, str]] = set()  # (case index, input name) pairs
        # By case index and warning type, the count for each input name.
        self._warnings: defaultdict[int, dict[str, dict[str, int]]] = defaultdict(dict)

    def add_refusal(self, row_index: int, refusal: Refusal, input_name: str | None = None) -> None:
        """Record `refusal` for the case `row_index`, and mark any `input_name` as rejected."""
        if input_name:
            refusal = refusal._replace(input_names=(input_name,))
            self.rejected_inputs.add((int(row_index), input_name))
        self.refusals[int(row_index)].append(refusal)

    def add_warning(
        self, row_index: int, warning_type: str, input_name: str | None = None, count: int = 0
    ) -> None:
        """Record a warning of `warning_type` for the case `row_index`.

        Any `input_name` is listed in the warning, followed by `count` unless that is 0.
        """
        input_counts = self._warnings[int(row_index)].setdefault(warning_type, {})
        if input_name:
            input_counts[input_name] = count

    def list_refusals(self, exclusion_reasons: list[str | None]) -> list[list[Refusal]]:
        """Return each case's refusals, merged with its entry in `exclusion_reasons`.

        An exclusion replaces the other refusals, unless it may result from a rejected value.
        """
        misread_rows = {
            row
            for row, name in self.rejected_inputs
            if name in ELIGIBILITY_VARIABLES or name.startswith("@")
        }
        refusals_by_row = [self.refusals.get(row, []) for row in range(len(exclusion_reasons))]
        for row, exclusion in enumerate(exclusion_reasons):
            if exclusion and row not in misread_rows:
                refusals_by_row[row] = [Refusal(exclusion, exclusion)]
        return refusals_by_row

    def format_warnings(
        self, row_count: int, labels: Mapping[str, str], max_names: int | None
    ) -> list[str | None]:
        """Return the warning text of each of `row_count` cases, or None for a case without any.

        Each warning lists at most `max_names` inputs (all if None), by their `labels` if given.
        """

        def format_warning(warning_type: str, input_counts: dict[str, int]) -> str:
            names = [
                labels.get(name, name) + f" ({count})" * bool(count)
                for name, count in input_counts.items()
            ]
            return (
                f"{warning_type}: {format_list(names, max_names)}." if names else f"{warning_type}."
            )

        texts: list[str | None] = [None] * row_count
        for row, warnings in self._warnings.items():
            texts[row] = " ".join(format_warning(*warning) for warning in warnings.items())
        return texts
