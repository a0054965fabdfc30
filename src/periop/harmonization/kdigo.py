"""Labels of acute kidney injury by the creatinine criteria of KDIGO (2012).

A result that has only a date counts in calendar days, and is not used on the day of surgery.
"""

from typing import NamedTuple

import numpy as np

from periop.core.time_units import MINUTES_PER_DAY
from periop.harmonization import kernels
from periop.harmonization.array_tuples import concatenate_fields
from periop.harmonization.column_outcomes import report_unknown_labels
from periop.harmonization.columns import count_rows, get_numeric_column, get_times
from periop.harmonization.event_ingestion import iterate_event_batches
from periop.harmonization.findings import FindingLog
from periop.harmonization.labels import get_surgery_times
from periop.harmonization.plan import LongTablePlan
from periop.harmonization.records import HarmonizedRecords
from periop.harmonization.rejections import RejectionCause
from periop.harmonization.time_windows import DEFAULT_LOOKBACK_DAYS, TimestampedRows
from periop.harmonization.values import ValueCleaner
from periop.schema.outcomes import CREATININE_ITEMS, KDIGO_DAYS
from periop.schema.sections import EventsTable
from periop.schema.units import find_unit_conversion
from periop.schema.variables import Variable
from periop.sources.parsing.times import MIN_DATE_SPAN_MINUTES, TimeIntervals

# Less a relative tolerance for values that were stored as float32 or converted between units.
_MIN_RATIO = 1.5 * (1 - 1e-6)
# KDIGO equates 0.3 mg/dL with 26.5 µmol/L, which converts to 0.29977.
_MIN_RISE_MG_DL = 0.2997
_RISE_WINDOW_DAYS = 2
_TIME_TOLERANCE_MINUTES = 10.0**-kernels.MINUTE_DECIMALS
_ANNOTATION_CAUSES = (RejectionCause.EXPLICIT_UNIT,)


class _Results(NamedTuple):
    """Creatinine results, each paired with a case. Times are on the clock of the cases table."""

    case: np.ndarray
    earliest: np.ndarray
    latest: np.ndarray
    value: np.ndarray  # NaN if it is unreadable or impossible

    def take_rows(self, row_indices: np.ndarray) -> "_Results":
        return _Results(*(array[row_indices] for array in self))


def compute_kdigo_labels(
    records: HarmonizedRecords, name: str, is_eligible: np.ndarray, findings: FindingLog
) -> np.ndarray:
    """Return 1, 0 or NaN for each case of `records`.

    Args:
        records: The harmonized cases and their events.
        name: The outcome's name, for findings.
        is_eligible: A mask of the cases to count in findings.
        findings: Receives the causes of unknown labels.
    """
    case_count = count_rows(records.cases)
    start, end = get_surgery_times(records)
    results = _collect_results(records, start, end, findings)
    results = results.take_rows(np.lexsort((results.value, results.earliest, results.case)))
    is_valid = ~np.isnan(results.value)
    is_before = results.latest < start.earliest[results.case]
    baselines = _find_baselines(records, results.take_rows(is_before & is_valid))
    later = results.take_rows(~is_before & is_valid)

    def flag_cases(case_indices: np.ndarray) -> np.ndarray:
        return np.bincount(case_indices, minlength=case_count) > 0

    is_early = _is_within_days(
        later, end.earliest[later.case], end.latest[later.case], _RISE_WINDOW_DAYS
    )
    meets_rule = later.value >= _MIN_RATIO * baselines[later.case]
    meets_rule |= is_early & (later.value - baselines[later.case] >= _MIN_RISE_MG_DL)
    meets_rule |= _flag_rises_between_results(later)
    is_positive = flag_cases(later.case[meets_rule])
    causes = {
        "no_baseline": (np.isnan(baselines), "Operations have no creatinine before surgery"),
        "unusable_result": (
            flag_cases(results.case[~is_before & ~is_valid]) & ~is_positive,
            "A creatinine after surgery is unreadable or impossible, and no other meets a rule",
        ),
        "no_later_result": (
            ~flag_cases(later.case),
            f"Operations have no creatinine in the {KDIGO_DAYS} days after surgery",
        ),
    }
    is_unknown = np.zeros(case_count, bool)
    for check, (applies, cause) in causes.items():
        report_unknown_labels(findings, check, name, applies & is_eligible & ~is_unknown, cause)
        is_unknown |= applies
    return np.where(is_unknown, np.nan, is_positive)


def _find_baselines(records: HarmonizedRecords, results: _Results) -> np.ndarray:
    """Return each case's last of the sorted `results`, or else its column of the cases table."""
    baselines = get_numeric_column(records.cases, "preop_creatinine").copy()
    if variable := records.plan.variables.get("preop_creatinine"):
        baselines *= _get_scale_to_mg_dl(variable)
    # Simultaneous results give their lower median, as they do for a predictor.
    last_times = np.full(len(baselines), -np.inf)
    np.maximum.at(last_times, results.case, results.earliest)
    results = results.take_rows(results.earliest == last_times[results.case])
    case_indices, first_rows, counts = np.unique(results.case, True, return_counts=True)
    baselines[case_indices] = results.value[first_rows + (counts - 1) // 2]
    return baselines


def _flag_rises_between_results(results: _Results) -> np.ndarray:
    """Flag each of the sorted `results` that is 0.3 mg/dL above one of the previous 48 hours."""
    has_risen = np.zeros(len(results.case), bool)
    rows, lag = np.arange(1, len(results.case)), 1
    while len(rows := rows[results.case[rows] == results.case[rows - lag]]):
        later, earlier = results.take_rows(rows), results.take_rows(rows - lag)
        has_risen[rows] |= (
            (later.earliest > earlier.latest)
            & _is_within_days(later, earlier.earliest, earlier.latest, _RISE_WINDOW_DAYS)
            & (later.value - earlier.value >= _MIN_RISE_MG_DL)
        )
        lag += 1
        rows = rows[rows >= lag]
    return has_risen


def _is_within_days(
    results: _Results, origin_earliest: np.ndarray, origin_latest: np.ndarray, day_count: int
) -> np.ndarray:
    """Test whether `results` are at most `day_count` days after their origins."""
    are_dates = np.minimum(results.latest - results.earliest, origin_latest - origin_earliest)
    # Between two dates, noon is the origin, so that a change of daylight saving time has no effect.
    origins = origin_latest - (are_dates > MIN_DATE_SPAN_MINUTES) * MINUTES_PER_DAY / 2
    return results.earliest <= origins + day_count * MINUTES_PER_DAY + _TIME_TOLERANCE_MINUTES


def _collect_results(
    records: HarmonizedRecords, start: TimeIntervals, end: TimeIntervals, findings: FindingLog
) -> _Results:
    """Return the results in each case's lookback window, and in the 7 days after its surgery."""
    chunks = [_Results(np.empty(0, np.int64), *np.empty((3, 0)))]
    weights_kg = get_numeric_column(records.cases, "weight")
    for table_name, event_rows in records.events.rows.items():
        table_plan = records.plan.tables[table_name]
        if not {*CREATININE_ITEMS} & {*table_plan.binding_table.targets}:
            continue
        cleaner = ValueCleaner(table_plan.binding_table, [])
        bindings = table_plan.binding_table.bindings
        scales = np.array([_get_scale_to_mg_dl(binding.variable) for binding in bindings])
        for batch in iterate_event_batches(event_rows):
            rows, results = _pair_rows_with_cases(records, table_plan, batch, start, end)
            values, binding_indices = batch.value[rows], batch.binding_index[rows]
            cleaner.clean_values(
                values, batch.weight_power[rows], binding_indices, results.case, weights_kg
            )
            chunks.append(results._replace(value=values * scales[binding_indices]))
        if rejected := records.events.rejected.get(table_name):
            rows, results = _pair_rows_with_cases(records, table_plan, rejected, start, end)
            chunks.append(results.take_rows(~np.isin(rejected.cause[rows], _ANNOTATION_CAUSES)))
        range_findings = FindingLog()
        cleaner.report_findings(range_findings)
        for finding in range_findings.to_list():
            findings.add_finding(*finding._replace(check=f"creatinine_{finding.check}"))
    return concatenate_fields(chunks)


def _pair_rows_with_cases(
    records: HarmonizedRecords,
    table_plan: LongTablePlan,
    batch: TimestampedRows,
    start: TimeIntervals,
    end: TimeIntervals,
) -> tuple[np.ndarray, _Results]:
    """Return the creatinine rows of `batch` that are in a case's windows, with NaN values."""
    table = table_plan.table
    assert isinstance(table, EventsTable)
    is_creatinine = np.isin(table_plan.binding_table.targets, CREATININE_ITEMS)
    rows = is_creatinine[batch.binding_index].nonzero()[0]
    entity_index = records.entity_indexes.get_entity_index(table_plan)
    pair_rows, case_indices = kernels.expand_rows(
        batch.entity_index[rows].astype(np.int64), entity_index.offsets, entity_index.case_indices
    )
    rows = rows[pair_rows]
    earliest, latest = batch.time[rows], batch.time[rows] + batch.span[rows]
    if table.from_start:
        origins = get_times(records.cases, "start")
        earliest = earliest + origins.earliest[case_indices]
        latest = latest + origins.latest[case_indices]
    results = _Results(case_indices, earliest, latest, np.full(len(rows), np.nan))
    lookback_minutes = MINUTES_PER_DAY * (table.lookback_days or DEFAULT_LOOKBACK_DAYS)
    start_times = start.earliest[case_indices]
    is_before = (latest < start_times) & (latest >= start_times - lookback_minutes)
    is_after = earliest > np.fmax(end.latest, start.latest)[case_indices] + _TIME_TOLERANCE_MINUTES
    is_after &= _is_within_days(
        results, end.earliest[case_indices], end.latest[case_indices], KDIGO_DAYS
    )
    return rows[is_before | is_after], results.take_rows(is_before | is_after)


def _get_scale_to_mg_dl(variable: Variable) -> float:
    """Return the factor from the unit of `variable`, which a site may redefine, to mg/dL."""
    conversion = find_unit_conversion("mg/dL", variable)
    return 1 / conversion.scale if conversion else np.nan
