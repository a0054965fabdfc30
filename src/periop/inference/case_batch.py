"""The cases to be scored, as arrays, and their construction from a table source."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.core.parameters import EligibilityCriteria
from periop.features.predictors import Predictors
from periop.features.resampling import Readings
from periop.harmonization.case_reader import read_cases
from periop.harmonization.columns import (
    ColumnArrays,
    count_rows,
    get_numeric_column,
    get_times,
    make_missing_column,
    to_series,
)
from periop.harmonization.eligibility import (
    ELIGIBILITY_RULE_INPUTS,
    apply_eligibility_rules,
    find_first_exclusion_reasons,
    find_inapplicable_rules,
    find_unusable_cases,
    remove_eligibility_rules,
)
from periop.harmonization.event_ingestion import (
    EntityIndexes,
    flag_cases_with_recordings,
    read_events,
)
from periop.harmonization.findings import Finding, FindingLog
from periop.harmonization.plan import DURATION_COLUMN, HarmonizationPlan
from periop.harmonization.records import HarmonizedRecords
from periop.harmonization.rejections import RejectionCause, Rejections, concatenate_rejections
from periop.harmonization.values import MIN_VALUE_COUNT_FOR_UNIT_CHECK
from periop.inference.ingestion_plans import get_scoring_eligibility
from periop.inference.site_checks import (
    reject_missing_doses,
    reject_mixed_units,
    require_unit_lists,
)
from periop.schema.mapping import SiteMapping
from periop.sources.base import TableSource
from periop.sources.parsing.times import TimeIntervals

# Checks whose errors, if they affect many values, indicate that a whole column is misread.
_COLUMN_LEVEL_CHECKS = ("wrong_unit", "unreadable", "time_order", "unknown_unit")
# A rejection cause is ignored if the mapping acknowledges one of its checks.
_ACKNOWLEDGEABLE_CHECKS_BY_CAUSE = {
    RejectionCause.AMBIGUOUS_CODE: ("ambiguous_codes",),
    RejectionCause.UNMATCHED_ID: ("mismatched_ids", "rows_without_id", "orphan_rows"),
    RejectionCause.AMBIGUOUS_PATIENT_ID: ("mismatched_ids", "placeholder_ids"),
}
# These checks matter only for training. In scoring, a case that lacks an input gets a warning.
_TRAINING_ONLY_CHECKS = ("no_patient_id", "unmatched_items", "unmatched_codes", "empty_table")


@dataclass(frozen=True)
class CaseBatch:
    """The harmonized inputs of the cases to be scored, before feature extraction."""

    numeric_values: np.ndarray  # as in `Features`
    string_columns: pl.DataFrame  # as in `Features`
    readings: Readings | None
    start_times: TimeIntervals  # on the site's clock
    duration_minutes: np.ndarray  # NaN where unknown
    is_in_progress: np.ndarray
    exclusion_reasons: list[str | None]
    rejections: Rejections
    is_duplicate: np.ndarray  # an earlier row has the same id
    unmapped_inputs: Collection[str]  # the inputs that the site mapping does not supply
    confirmed_units: Collection[str] = ()  # inputs whose atypical values the mapping acknowledges
    findings: list[Finding] = field(default_factory=list)  # what was dropped, altered or flagged
    column_errors: list[str] = field(default_factory=list)  # error findings that affect many rows
    max_duration_minutes: float = np.inf  # later readings were not read
    # By exclusion reason, the inputs that its eligibility rule reads.
    exclusion_inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numeric_values)

    def format_findings(self) -> list[str]:
        """Format each of `findings` as "subject (count): message"."""
        return [f"{item.subject} ({item.count:,}): {item.message}" for item in self.findings]

    def select_case(self, index: int) -> "CaseBatch":
        """Return a batch of only the case at `index`, without the findings of this batch."""
        rows, readings = [index], self.readings
        if readings is not None:
            is_selected = readings.case_indices == index
            readings = Readings(*(array[is_selected] for array in vars(readings).values()))
            readings.case_indices[:] = 0
        rejections = self.rejections.take_rows(self.rejections.case == index)
        return replace(
            self,
            numeric_values=self.numeric_values[rows],
            string_columns=self.string_columns[rows],
            readings=readings,
            start_times=TimeIntervals(*(array[rows] for array in self.start_times)),
            duration_minutes=self.duration_minutes[rows],
            is_in_progress=self.is_in_progress[rows],
            exclusion_reasons=[self.exclusion_reasons[index]],
            rejections=rejections._replace(case=np.zeros_like(rejections.case)),
            is_duplicate=np.zeros(1, bool),
            findings=[],
        )


def read_records(
    plan: HarmonizationPlan, source: TableSource, case_id: str | None = None
) -> HarmonizedRecords:
    """Read all cases and events of `source` according to `plan`, in source order.

    `case_id` is assigned to a single case whose table has no id column, so that its events can
    be joined to it.
    """
    findings = FindingLog()
    cases = read_cases(plan, source, findings)
    if case_id is not None:
        if count_rows(cases) > 1:
            raise PeriopError(
                "There are several operations, and only their events have a column case_id. Keep "
                "one operation, or give both tables that column."
            )
        cases["case_id"][:] = case_id
    entity_indexes = EntityIndexes.from_cases(plan, cases)
    events = read_events(plan, source, entity_indexes, findings)
    if not source.is_in_memory:
        cases |= flag_cases_with_recordings(plan, events.rows, count_rows(cases))
    return HarmonizedRecords(plan, cases, events, entity_indexes, findings)


def build_case_batch(
    records: HarmonizedRecords,
    manifest: Manifest,
    mapping: SiteMapping | None,
    omitted_inputs: Mapping[str, np.ndarray] | None = None,
) -> CaseBatch:
    """Select the inputs of `manifest` from `records`, and apply the eligibility rules.

    An operation without an end time is treated as in progress. `mapping` is None for tables in
    the bundle's own layout. A rule is not applied if its input has no column, nor to the cases
    that `omitted_inputs` marks under the name of that input.
    """
    predictors, cases, plan = manifest.predictors, records.cases, records.plan
    rules, prediction_time = get_scoring_eligibility(mapping, manifest), predictors.prediction_time
    premature_rules, unsupplied_rules = find_inapplicable_rules(
        rules, plan.variables, records.available_variables, prediction_time
    )
    exclusions = find_unusable_cases(records, prediction_time)
    rules = remove_eligibility_rules(rules, premature_rules + unsupplied_rules)
    exclusions |= apply_eligibility_rules(records, rules, records.is_in_progress)
    if omitted_inputs:
        for reason, names in _find_exclusion_inputs(records, rules).items():
            exclusions[reason] &= ~np.any([omitted_inputs[name] for name in names], axis=0)
    exclusion_reasons = find_first_exclusion_reasons(records, exclusions).tolist()
    cutoff_minutes = np.where(
        records.is_in_progress, plan.max_duration_minutes, cases[DURATION_COLUMN]
    )
    readings = _collect_readings(records, predictors, cutoff_minutes)
    acknowledged_checks = mapping.acknowledge if mapping else ()
    findings = records.findings.to_list(acknowledged_checks)
    if mapping:
        require_unit_lists(findings, mapping, manifest)
        records.rejections += reject_mixed_units(records, findings, readings, predictors)
        records.rejections += reject_missing_doses(records, findings, mapping, manifest)
    else:  # a value without a unit is in the bundle's unit
        findings = [finding for finding in findings if finding.check != "mixed_units"]
    numeric_columns = [get_numeric_column(cases, name) for name in predictors.numeric_variables]
    numeric_values = np.array(numeric_columns, np.float32).reshape(-1, count_rows(cases)).T.copy()
    string_column_names = ("case_id", *predictors.categorical_variables, *predictors.text_variables)
    confirmed_units = [
        name
        for name in (manifest.inputs if acknowledged_checks else ())
        if "wrong_unit" in acknowledged_checks or f"wrong_unit:{name}" in acknowledged_checks
    ]
    return CaseBatch(
        numeric_values=numeric_values,
        string_columns=pl.DataFrame(
            [to_series(name, _get_string_column(cases, name)) for name in string_column_names]
        ),
        readings=readings,
        start_times=get_times(cases, "start"),
        duration_minutes=cases[DURATION_COLUMN],
        is_in_progress=records.is_in_progress,
        exclusion_reasons=exclusion_reasons,
        exclusion_inputs=_find_exclusion_inputs(records, rules) if any(exclusion_reasons) else {},
        rejections=_collect_rejections(records, acknowledged_checks),
        is_duplicate=cases.get("@repeat", np.zeros(count_rows(cases), bool)),
        unmapped_inputs=manifest.inputs.keys() - plan.variables.keys(),
        confirmed_units=confirmed_units,
        max_duration_minutes=plan.max_duration_minutes,
        findings=[finding for finding in findings if finding.check not in _TRAINING_ONLY_CHECKS],
        column_errors=[
            finding.format_message()
            for finding in findings
            if finding.severity == "error" and finding.check in _COLUMN_LEVEL_CHECKS
            if finding.count >= MIN_VALUE_COUNT_FOR_UNIT_CHECK
        ],
    )


def _find_exclusion_inputs(
    records: HarmonizedRecords, rules: EligibilityCriteria
) -> dict[str, tuple[str, ...]]:
    """Map the exclusion reason of each of `rules` to the inputs that the rule reads."""
    return {
        reason: input_names
        for rule, input_names in ELIGIBILITY_RULE_INPUTS.items()
        for reason in apply_eligibility_rules(
            records,
            remove_eligibility_rules(rules, ELIGIBILITY_RULE_INPUTS.keys() - {rule}),
            records.is_in_progress,
        )
    }


def _get_string_column(cases: ColumnArrays, name: str) -> np.ndarray:
    if name in cases:
        return cases[name]
    return make_missing_column(count_rows(cases), is_numeric=False)


def _collect_readings(
    records: HarmonizedRecords, predictors: Predictors, cutoff_minutes: np.ndarray
) -> Readings | None:
    """Concatenate the readings up to `cutoff_minutes`. Return None for a model without series."""
    series_indices = {name: index for index, name in enumerate(predictors.series)}
    if not series_indices:
        return None
    variable_indices = np.array([series_indices[name] for name in records.plan.series], np.int16)
    dtypes = np.int32, np.float32, np.int16, np.float32
    chunks_by_field = [[np.empty(0, dtype)] for dtype in dtypes]
    for case_indices, minutes, plan_indices, values in records.iterate_series(cutoff_minutes):
        arrays = case_indices, minutes, variable_indices[plan_indices], values
        for chunks, array, dtype in zip(chunks_by_field, arrays, dtypes, strict=True):
            chunks.append(array.astype(dtype))
    return Readings(*(np.concatenate(chunks_by_field.pop(0)) for _ in dtypes))


def _collect_rejections(
    records: HarmonizedRecords, acknowledged_checks: Collection[str]
) -> Rejections:
    """Concatenate the rejections, dropping the causes that are acknowledged or do not apply."""
    rejections = concatenate_rejections(records.rejections)
    if not len(rejections.case):
        return rejections
    checks = {name.partition(":")[0] for name in acknowledged_checks}
    ignored_causes = [
        cause
        for cause, cause_checks in _ACKNOWLEDGEABLE_CHECKS_BY_CAUSE.items()
        if checks.intersection(cause_checks)
    ]
    if not any(table.table.patient_id for table in records.plan.tables.values()):
        ignored_causes.append(RejectionCause.AMBIGUOUS_PATIENT_ID)
    return rejections.take_rows(~np.isin(rejections.cause, ignored_causes))
