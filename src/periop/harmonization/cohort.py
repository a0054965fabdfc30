"""Conversion of a site's files to a study cohort, in two cacheable stages: ingest and harmonize."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from periop.core.configuration import FrozenModel
from periop.core.errors import PeriopError
from periop.core.parameters import CohortSettings, EligibilityCriteria, PredictionTime
from periop.harmonization.case_reader import read_cases
from periop.harmonization.cohort_checks import check_target_leakage, select_cohort_variables
from periop.harmonization.cohort_tables import build_case_table, build_site_metadata
from periop.harmonization.columns import (
    count_rows,
    from_frame,
    take_rows,
    to_frame,
)
from periop.harmonization.eligibility import (
    ELIGIBILITY_RULE_INPUTS,
    apply_eligibility_rules,
    build_cohort_flow,
    find_first_exclusion_reasons,
    find_inapplicable_rules,
    find_unusable_cases,
    remove_eligibility_rules,
)
from periop.harmonization.event_ingestion import (
    EntityIndexes,
    EventTables,
    flag_cases_with_recordings,
    read_events,
)
from periop.harmonization.findings import FindingLog, select_severity
from periop.harmonization.outcomes import (
    OutcomeLabeler,
    ResolvedOutcome,
    describe_outcome,
    require_matching_outcomes,
    resolve_outcomes,
)
from periop.harmonization.plan import DURATION_COLUMN, HarmonizationPlan
from periop.harmonization.plan_compiler import TrainedInputs, compile_plan, inherit_derivation_rules
from periop.harmonization.records import HarmonizedRecords
from periop.harmonization.rejected_rows import RejectedRows
from periop.harmonization.rejections import concatenate_rejections
from periop.harmonization.site_labels import add_site_labels
from periop.schema.cohort import Cohort
from periop.schema.mapping import SiteMapping
from periop.sources.base import SiteSource
from periop.sources.spill import SpillFile

logger = logging.getLogger(__name__)

_PRIOR_DEATH_EXCLUSION_REASONS = {
    "before_surgery": "Died before surgery",
    "during_surgery": "Died before surgery",
    "end_of_surgery": "Died before the end of surgery",
}


@dataclass(frozen=True)
class RawTables:
    """A site's typed tables, before time-window selection and range checks.

    Attributes:
        cases: The columns from `read_cases`, sorted by `case_id`.
        events: By name, each long table that was found, with the columns of an `EventBatch`.
        rejected: By name, the `RejectedRows` of each long table that has any.
    """

    mapping: SiteMapping
    simulated: bool
    cases: pl.DataFrame
    events: dict[str, tuple[SpillFile, ...]]
    rejected: dict[str, pl.DataFrame]
    findings: pl.DataFrame

    def compile_plan(self) -> HarmonizationPlan:
        """Compile `mapping` without the long tables that were absent at ingestion."""
        return compile_plan(self.mapping, self.mapping.long_tables.keys() - self.events.keys())


class CohortDefinition(FrozenModel):
    """The cohort settings and resolved prediction time that all sites of a study share."""

    prediction_time: PredictionTime
    settings: CohortSettings


def ingest_source(source: SiteSource, trained_inputs: TrainedInputs | None = None) -> RawTables:
    """Read every file of `source` once.

    Each table and column of its mapping must exist, unless optional. Pass `trained_inputs` when
    the records are for a trained model, to apply its derivation rules, code lists and levels.
    """
    mapping = (
        inherit_derivation_rules(source.mapping, trained_inputs)
        if trained_inputs
        else source.mapping
    )
    findings = FindingLog()
    for join in mapping.cases.joins.values():
        source.require_table(join)
    absent_tables = [
        name for name, table in mapping.long_tables.items() if not source.partition_table(table)
    ]
    for name in absent_tables:
        if not (table := mapping.long_tables[name]).optional:
            source.require_table(table)
        message = (
            f"There is no '{table.source_name}', so the variables that it supplies are absent."
        )
        findings.add_finding("note", "absent_table", name, 1, message)
    plan = compile_plan(mapping, absent_tables, trained_inputs)
    cases = read_cases(plan, source, findings)
    cases = take_rows(cases, cases["case_id"].argsort())
    if plan.tables:
        logger.info("Reading %s", ", ".join(plan.tables))
    events = read_events(plan, source, EntityIndexes.from_cases(plan, cases), findings)
    cases |= flag_cases_with_recordings(plan, events.rows, count_rows(cases))
    spills = {name: rows for name, rows in events.rows.items() if isinstance(rows, tuple)}
    rejected = {name: to_frame(rows._asdict()) for name, rows in events.rejected.items()}
    return RawTables(
        mapping, source.is_simulated, to_frame(cases), spills, rejected, findings.to_frame()
    )


def define_cohort(
    sites: Sequence[RawTables],
    prediction_time: Literal["auto", PredictionTime],
    settings: CohortSettings,
) -> CohortDefinition:
    """Combine `settings` with `prediction_time`, resolving "auto".

    "auto" is "end_of_surgery" if all `sites` have series, and otherwise "before_surgery".

    Raises:
        PeriopError: If an outcome is unavailable, or is not the same one at every site.
    """
    require_matching_outcomes([raw_tables.mapping for raw_tables in sites], settings.outcome)
    if prediction_time == "auto":
        all_have_series = all(raw_tables.compile_plan().series for raw_tables in sites)
        prediction_time = "end_of_surgery" if all_have_series else "before_surgery"
    return CohortDefinition(prediction_time=prediction_time, settings=settings)


def harmonize_outcomes(raw_tables: RawTables, definition: CohortDefinition) -> tuple[Cohort, ...]:
    """Return a cohort of `raw_tables` for each outcome of `definition`, in order.

    The cohorts have the same rows, exclusions, variables and events. They differ in `site`, `flow`,
    `findings` and the column `outcome`.
    """
    outcomes = resolve_outcomes(raw_tables.mapping, definition.settings.outcome)
    return build_cohorts(raw_tables, definition, outcomes)


def harmonize_tables(raw_tables: RawTables, definition: CohortDefinition) -> Cohort:
    """Return the cohort of `raw_tables` for the first outcome of `definition`."""
    outcomes = resolve_outcomes(raw_tables.mapping, definition.settings.outcome)
    return build_cohorts(raw_tables, definition, outcomes[:1])[0]


def build_cohorts(
    raw_tables: RawTables, definition: CohortDefinition, outcomes: Sequence[ResolvedOutcome]
) -> tuple[Cohort, ...]:
    """Harmonize `raw_tables` once under `definition`, and label them for each of `outcomes`."""
    mapping, prediction_time = raw_tables.mapping, definition.prediction_time
    plan, columns = raw_tables.compile_plan(), from_frame(raw_tables.cases)
    rejected = {
        name: RejectedRows(**from_frame(rows)) for name, rows in raw_tables.rejected.items()
    }
    records = HarmonizedRecords(
        plan,
        columns,
        EventTables(raw_tables.events, rejected),
        EntityIndexes.from_cases(plan, columns),
        FindingLog(raw_tables.findings),
    )
    variables = add_site_labels(select_cohort_variables(records, mapping), mapping, columns)
    static_variables = {name: value for name, value in variables.items() if not value.series}
    column_names = [
        *static_variables,
        *(f"comparator_{name}" for name in mapping.cases.comparators),
    ]

    rules = _select_eligibility_rules(records, mapping, definition)
    rule_exclusions = apply_eligibility_rules(
        records, rules, is_in_progress=np.zeros(len(raw_tables.cases), bool)
    )
    exclusions = find_unusable_cases(records, prediction_time) | rule_exclusions
    is_eligible = ~np.any(list(exclusions.values()), axis=0)
    labeler = OutcomeLabeler(records, mapping, prediction_time)
    exclusions[_PRIOR_DEATH_EXCLUSION_REASONS[prediction_time]] = labeler.died_before_prediction
    exclusion_reasons = find_first_exclusion_reasons(records, exclusions)
    _report_long_operations(records, prediction_time)
    events = _spill_series_events(
        records, is_eligible & ~labeler.died_before_prediction, prediction_time
    )
    rejections = to_frame(concatenate_rejections(records.rejections)._asdict())
    listed_units = tuple(
        finding.subject for finding in records.findings.to_list() if finding.check == "listed_unit"
    )
    cohorts = []
    for outcome in outcomes:
        labels, findings = labeler.label_cases(outcome, is_eligible)
        cases = build_case_table(records, mapping.name, column_names, labels, exclusion_reasons)
        check_target_leakage(cases, static_variables, findings)
        outcome_fields = describe_outcome(mapping, outcome.name, prediction_time)
        site = build_site_metadata(mapping, raw_tables.simulated, outcome_fields, rules, variables)
        site = site.model_copy(update={"listed_units": listed_units})
        flow = build_cohort_flow(cases, list(exclusions), rule_exclusions)
        findings_frame = findings.to_frame(mapping.acknowledge)
        cohorts.append(Cohort(site, variables, cases, events, flow, findings_frame, rejections))
    return tuple(cohorts)


def read_cohort(
    source: SiteSource, prediction_time: Literal["auto", PredictionTime], settings: CohortSettings
) -> Cohort:
    """Ingest and harmonize `source` as a single-site study.

    `prediction_time` and `settings` are passed to `define_cohort`.
    """
    raw_tables = ingest_source(source)
    return harmonize_tables(raw_tables, define_cohort([raw_tables], prediction_time, settings))


def _select_eligibility_rules(
    records: HarmonizedRecords, mapping: SiteMapping, definition: CohortDefinition
) -> EligibilityCriteria:
    """Return the applicable rules; raise if one that the parameters require is inapplicable."""
    settings, findings = definition.settings, records.findings
    rules = mapping.eligibility if settings.eligibility == "site" else settings.eligibility
    premature_rules, unavailable_rules = find_inapplicable_rules(
        rules, records.plan.variables, records.available_variables, definition.prediction_time
    )
    for rule in (*premature_rules, *unavailable_rules):
        inputs = " and ".join(ELIGIBILITY_RULE_INPUTS[rule]) or "series"
        cause = f"the site '{mapping.name}' does not supply {inputs}"
        if rule in premature_rules:
            cause = f"{inputs} is not known at prediction_time={definition.prediction_time}"
        is_optional = rule in settings.optional_rules
        if settings.eligibility != "site" and not is_optional:
            raise PeriopError(
                f"cohort.eligibility.{rule} cannot be applied, since {cause}. Remove the rule, or "
                "list it under cohort.optional_rules."
            )
        # A mapping's rules are shared by all prediction times, so a premature one is only a note.
        severity = "note" if rule in premature_rules else select_severity(not is_optional)
        findings.add_finding(
            severity, "rule_skipped", rule, 1, f"The rule was not applied, since {cause}."
        )
    return remove_eligibility_rules(rules, [*premature_rules, *unavailable_rules])


def _report_long_operations(records: HarmonizedRecords, prediction_time: PredictionTime) -> None:
    is_excluded = prediction_time != "before_surgery"
    count = np.count_nonzero(records.exceeds_max_duration & records.cases["@selected"])
    records.findings.add_finding(
        select_severity(is_excluded or count > len(records.exceeds_max_duration) / 2),
        "too_long",
        DURATION_COLUMN,
        count,
        f"Operations last over the limit of {records.plan.max_duration_minutes / 60:g} hours, and "
        f"{'were excluded' if is_excluded else 'their duration is unknown'}. Correct their times, "
        "`time.unit` or `max_operation_hours`.",
    )


def _spill_series_events(
    records: HarmonizedRecords, is_eligible: np.ndarray, prediction_time: PredictionTime
) -> pl.LazyFrame:
    """Write `Cohort.events` to a temporary file, and return a lazy scan of it."""
    series = pl.Series(records.plan.series, dtype=pl.Enum(records.plan.series))
    schema = {"case_index": pl.UInt32, "minute": pl.Float32, "variable": series.dtype}
    schema["value"] = pl.Float32
    has_events = np.zeros(len(is_eligible), bool)

    def iterate_frames() -> Iterator[pl.DataFrame]:
        for case, minute, variable, value in records.iterate_series(records.cases[DURATION_COLUMN]):
            has_events[case] = True
            yield pl.DataFrame(
                dict(zip(schema, (case, minute, series.gather(variable), value), strict=True))
            )

    events = SpillFile.from_frames(iterate_frames(), schema).to_lazy_frame()
    if len(series) and prediction_time != "before_surgery":
        count = np.count_nonzero(is_eligible & ~has_events)
        records.findings.add_finding(
            select_severity(count > is_eligible.sum() / 2),
            "no_events",
            "cases",
            count,
            "Eligible operations have no events between their start and end. "
            "If there are many, check that all tables share ids, clock and time unit.",
        )
    return events
