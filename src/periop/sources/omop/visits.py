"""The hospital stay and the theatre entry of each operation."""

import polars as pl

from periop.schema.omop_concepts import get_concept_ids
from periop.sources.omop.batches import TIME_TYPE, get_day, get_latest_time, has_time_of_day
from periop.sources.omop.lookups import IdIndex
from periop.sources.omop.reader import CdmReader

_TABLE = "visit_occurrence"
_START, _ADMISSION, _DISCHARGE = map(pl.col, ("start_time", "admission_time", "discharge_time"))
_ONE_DAY = pl.duration(days=1, time_unit="ms")
_NAMES_IN_VERSION_5_3 = {
    "admitted_from_concept_id": "admitting_source_concept_id",
    "discharged_to_concept_id": "discharge_to_concept_id",
}
_ID_COLUMNS = ("person_id", "visit_occurrence_id", "visit_concept_id", "care_site_id")
_VISIT_SCHEMA = pl.Schema(
    dict.fromkeys((*_ID_COLUMNS, *_NAMES_IN_VERSION_5_3), pl.Int64)
    | {"admission_time": TIME_TYPE, "discharge_time": TIME_TYPE}
)


def read_visits(reader: CdmReader, person_ids: IdIndex) -> pl.DataFrame:
    """Return the visits of `person_ids` from `reader`, with the column names of version 5.4.

    A visit that has not ended has no `discharge_time`.
    """
    reader.require_table(_TABLE, "gives each operation's hospital stay")
    is_ongoing = _has_concept("visit_type_concept_id", "ongoing")
    renamed_columns = [name for pair in _NAMES_IN_VERSION_5_3.items() for name in pair]
    frames = [
        batch.read_ids(*_ID_COLUMNS, "visit_type_concept_id", *renamed_columns).select(
            *_ID_COLUMNS,
            *(pl.coalesce(pair) for pair in _NAMES_IN_VERSION_5_3.items()),
            admission_time=reader.read_times(batch, "visit_start", prefers_later=False),
            discharge_time=pl.when(~is_ongoing).then(reader.read_times(batch, "visit_end")),
        )
        for batch in reader.read_batches(_TABLE, person_ids)
    ]
    return pl.concat([pl.DataFrame(schema=_VISIT_SCHEMA), *frames])


def join_stays(reader: CdmReader, operations: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """Add to `operations` the one of `visits` that is its stay, and `emergency_admission`.

    `reader` receives the findings. An inpatient visit is preferred, since a procedure may be
    linked to a theatre encounter within the stay.
    """
    operations = operations.with_row_index("operation").rename({"visit_occurrence_id": "linked_id"})
    pairs = (
        operations.lazy()
        .select("operation", "person_id", "linked_id", _START)
        .join(visits.lazy(), on="person_id")
    )
    is_linked = (pl.col("visit_occurrence_id") == pl.col("linked_id")).fill_null(False)
    is_inpatient = _has_concept("visit_concept_id", "inpatient")
    # A procedure in the emergency department may precede the day of its own admission.
    is_in_linked_visit = is_linked & (get_day(_ADMISSION) <= _START + _ONE_DAY)
    is_in_linked_visit &= (get_day(_DISCHARGE) >= get_day(_START)).fill_null(True)
    is_in_visit = get_day(_ADMISSION) <= _START
    is_in_visit &= (get_latest_time(_DISCHARGE) >= _START).fill_null(is_inpatient)
    stays = (
        pairs.filter(is_in_linked_visit | is_in_visit)
        .sort(
            *(~is_inpatient, ~is_linked, -_DISCHARGE.to_physical(), _ADMISSION),
            "visit_occurrence_id",
            nulls_last=True,
        )
        .unique("operation", keep="first")
        .drop("person_id", "linked_id", "start_time")
        .collect(engine="streaming")
    )
    operations = operations.join(stays, on="operation", how="left", maintain_order="left")
    operations = _correct_stay_times(reader, operations)
    is_emergency_visit = _has_concept("visit_concept_id", "emergency")
    is_emergency = (
        is_emergency_visit
        | _has_concept("admitted_from_concept_id", "emergency")
        | pl.col("operation").is_in(
            _find_emergency_transfers(operations, visits.filter(is_emergency_visit)).implode()
        )
    )
    is_known = is_emergency | (pl.col("visit_concept_id") != 0)
    return operations.with_columns(
        emergency_admission=pl.when(is_known).then(is_emergency.cast(pl.Int64))
    ).drop("operation", "linked_id")


def join_theatre_times(
    reader: CdmReader, operations: pl.DataFrame, person_ids: IdIndex, concept_ids: tuple[int, ...]
) -> pl.DataFrame:
    """Add `entry_time` and `exit_time` to `operations`, which belong to `person_ids`.

    They are those of the row of VISIT_DETAIL, read by `reader`, that has one of `concept_ids` and
    contains the start of surgery.
    """
    frames = [
        pl.DataFrame(
            schema={"person_id": pl.Int64, "entry_time": TIME_TYPE, "exit_time": TIME_TYPE}
        )
    ]
    if concept_ids:
        reader.require_table("visit_detail", "omop.theatre_concepts needs")
    for batch in reader.read_batches("visit_detail", person_ids) if concept_ids else ():
        is_theatre = batch.read_ids("visit_detail_concept_id").to_series().is_in(concept_ids)
        batch = batch.filter_rows(is_theatre)
        frames.append(
            batch.read_ids("person_id").with_columns(
                entry_time=reader.read_times(batch, "visit_detail_start"),
                exit_time=reader.read_times(batch, "visit_detail_end"),
            )
        )
    entry, exit_time = pl.col("entry_time"), pl.col("exit_time")
    matches = (
        operations.select("person_id", _START)
        .join(pl.concat(frames), on="person_id")
        .filter(entry <= _START, exit_time.fill_null(entry + _ONE_DAY) >= _START)
        .sort(entry, exit_time)
        .unique(["person_id", "start_time"], keep="last")
    )
    operations = operations.join(
        matches, on=["person_id", "start_time"], how="left", maintain_order="left"
    )
    message = "Operations are in no theatre visit, so values up to their start are preoperative."
    unmatched_count = operations["entry_time"].null_count() * bool(concept_ids)
    reader.add_finding("warning", "no_theatre_visit", "visit_detail", unmatched_count, message)
    return operations


def _has_concept(column: str, group: str) -> pl.Expr:
    return pl.col(column).is_in(get_concept_ids("visits")[group]).fill_null(False)


def _correct_stay_times(reader: CdmReader, operations: pl.DataFrame) -> pl.DataFrame:
    """Count the irregular stays, and make their times safe to cut the records at."""
    is_dated_at_discharge = (_START == _DISCHARGE) & (_ADMISSION < _START)
    is_dated_at_discharge &= has_time_of_day(_START) | has_time_of_day(_ADMISSION)
    starts_before_admission = get_latest_time(_START) < _ADMISSION
    for check, condition, message in (
        (
            "no_visit",
            _ADMISSION.is_null(),
            "Operations are in no visit, so their in-hospital outcome and history are unknown.",
        ),
        (
            "dated_at_discharge",
            is_dated_at_discharge,
            "Operations are timed at the moment of discharge, as billing codes often are. They "
            "were dated on the day of admission, so that nothing of the stay is preoperative.",
        ),
        (
            "before_admission",
            starts_before_admission,
            "Operations precede the start of their visit, so the stay starts with the operation.",
        ),
    ):
        count = operations.select(condition.sum()).item()
        reader.add_finding("warning", check, _TABLE, count, message)
    longer_stays = operations.filter(~is_dated_at_discharge, _DISCHARGE > _ADMISSION + _ONE_DAY)
    count = len(longer_stays.filter(get_day(_START) == get_day(_DISCHARGE)))
    message = (
        "Most operations in longer stays are on the day of discharge. If that is the date of "
        "billing and not of surgery, postoperative results would be read as preoperative. Correct "
        "the dates or, if they are right, list omop_on_discharge_day under acknowledge."
    )
    is_majority = count > len(longer_stays) / 2
    reader.add_finding("error", "on_discharge_day", _TABLE, count * is_majority, message)
    return operations.with_columns(
        start_time=pl.when(is_dated_at_discharge).then(get_day(_ADMISSION)).otherwise(_START),
        end_time=pl.when(is_dated_at_discharge).then(None).otherwise("end_time"),
        admission_time=pl.when(starts_before_admission).then(_START).otherwise(_ADMISSION),
    )


def _find_emergency_transfers(
    operations: pl.DataFrame, emergency_visits: pl.DataFrame
) -> pl.Series:
    """Return the `operation` of each stay that directly follows one of `emergency_visits`."""
    arrival, departure = pl.col("arrival"), pl.col("departure")
    return (
        operations.select("operation", "person_id", _START, _ADMISSION)
        .join(
            emergency_visits.select("person_id", arrival=_ADMISSION, departure=_DISCHARGE),
            on="person_id",
        )
        .filter(
            get_latest_time(arrival) < _START,
            get_day(arrival) <= _ADMISSION,
            get_day(departure) >= get_day(_ADMISSION),
        )["operation"]
    )
