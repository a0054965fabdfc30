"""The location in a request of each reason why a case has no risk."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from periop.harmonization.plan import DURATION_COLUMN
from periop.inference.calculator import RiskCalculator
from periop.inference.column_matching import ColumnMatcher
from periop.inference.ingestion_plans import CASE_ID_COLUMN, get_model_variables
from periop.inference.refusals import RECORD_INPUT, Refusal
from periop.inference.score_tables import SKIPPED_ROW_REASON
from periop.inference.scoring import FeatureSnapshot
from periop.service.errors import Location, build_detail
from periop.service.request_parser import Rows

_MAX_DETAILS_PER_CASE = 20


class RefusalLocator:
    """Builder of the `detail` items that name the fields of the cases that `calculator` refuses."""

    def __init__(self, calculator: RiskCalculator) -> None:
        variables = get_model_variables(calculator.manifest)
        static_variables = {name: item for name, item in variables.items() if not item.series}
        self._matcher = None if calculator.mapping else ColumnMatcher(static_variables)
        self._case_keys = {name: name for name in static_variables} | {"@case_id": CASE_ID_COLUMN}
        self._event_locations: dict[str, Location] = {
            name: ["body", "events"]
            for name in (RECORD_INPUT, *calculator.manifest.predictors.series)
        }
        if calculator.mapping:
            plan = calculator.reader.site_plan
            self._case_keys = {
                f"@{role}": column.column_names[-1]
                for role, column in plan.cases.time_columns.items()
            }
            if "@end" in self._case_keys:
                self._case_keys[DURATION_COLUMN] = self._case_keys["@end"]
            self._case_keys["@case_id"] = str(plan.cases.table.case_id)
            for binding in reversed(plan.cases.binding_table.bindings):
                self._case_keys[binding.target] = binding.source
            for table_name, table_plan in plan.tables.items():
                for name in table_plan.binding_table.targets:
                    self._event_locations[name] = ["body", "events", table_name]

    def list_details(
        self, cases: Rows, source_rows: np.ndarray, snapshot: FeatureSnapshot
    ) -> list[dict[str, Any]]:
        """Return an item for each field that keeps one of `cases` from being scored.

        `snapshot` has a case for each of the indices `source_rows`.
        """
        refusals_by_row = dict(zip(source_rows.tolist(), snapshot.refusals, strict=True))
        skipped = [Refusal(SKIPPED_ROW_REASON, SKIPPED_ROW_REASON)]
        details = []
        for index, case in enumerate(cases):
            details += [
                build_detail("refused_case", location, refusal.message)
                | {"case": index, "variable": name}
                for refusal in dict.fromkeys(refusals_by_row.get(index, skipped))
                for name, location in self._locate_refusal(refusal, index, case, snapshot)
            ][:_MAX_DETAILS_PER_CASE]
        return details

    def _locate_refusal(
        self, refusal: Refusal, index: int, case: dict[str, Any], snapshot: FeatureSnapshot
    ) -> Iterator[tuple[str | None, Location]]:
        """Yield the name of each variable that `refusal` concerns, if any, and its location."""
        case_location: Location = ["body", "cases", index]
        names = refusal.input_names or snapshot.exclusion_inputs.get(refusal.message, ())
        if (key := refusal.unknown_name) is not None:
            yield None, [*case_location, key] if key in case else ["body", "events"]
        elif not names:
            yield None, case_location
        for name in names:
            key = self._find_case_key(name, case)
            location = [*case_location, key] if key else self._event_locations.get(name)
            yield None if name.startswith("@") else name, location or case_location

    def _find_case_key(self, name: str, case: dict[str, Any]) -> str | None:
        """Return the key of the input `name`, as `case` spells it if it has that input."""
        if self._matcher and name not in case:
            for variable_name, column in filter(None, map(self._matcher.match_header, case)):
                if variable_name == name:
                    return column.header
        return self._case_keys.get(name)
