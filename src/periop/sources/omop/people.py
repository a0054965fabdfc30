"""The demographics, death and follow-up of each operation's patient."""

import polars as pl

from periop.core.errors import PeriopError
from periop.schema.omop_concepts import get_concept_ids
from periop.sources.omop.batches import TIME_TYPE, get_day, has_time_of_day
from periop.sources.omop.lookups import IdIndex
from periop.sources.omop.reader import CdmReader, list_cdm_columns
from periop.sources.parsing.calendar import compute_ages

_FOLLOW_UP = pl.duration(days=30, time_unit="ms")
_MAX_LOST_FRACTION = 0.1
_MIDDLE_DAY_OF_MONTH = 15
_START, _DEATH = pl.col("start_time"), pl.col("death_time")


def join_demographics(
    reader: CdmReader, operations: pl.DataFrame, person_ids: IdIndex
) -> pl.DataFrame:
    """Add the columns of PERSON, and `age`, to `operations`, which belong to `person_ids`.

    `reader` reads the table and receives the findings.
    """
    reader.require_table("person", "gives each patient's age and sex")
    names = list_cdm_columns("person")
    frames = [batch.read_ids(*names) for batch in reader.read_batches("person", person_ids)]
    rows = pl.concat([pl.DataFrame(schema=dict.fromkeys(names, pl.Int64)), *frames])
    people = rows.group_by("person_id").agg(
        pl.when(pl.col(name).drop_nulls().n_unique() == 1).then(pl.col(name).max())
        for name in names[1:]
    )
    message = "People have several rows. A column on which their rows disagree is missing."
    reader.add_finding("warning", "repeated_rows", "person", len(rows) - len(people), message)
    message = "Patients have no row, so their age and sex are unknown."
    reader.add_finding("warning", "no_person", "person", len(person_ids.ids) - len(people), message)
    operations = operations.join(people, on="person_id", how="left", maintain_order="left")
    year, month, day = (pl.col(f"{part}_of_birth") for part in ("year", "month", "day"))
    has_day = day.fill_null(0) > 0
    birth = pl.format(
        "{}-{}-{}", year, month, pl.when(has_day).then(day).otherwise(_MIDDLE_DAY_OF_MONTH)
    ).str.to_date("%Y-%m-%d", strict=False)
    days = operations.select(birth=birth, start=_START.dt.date()).cast(pl.Int32).cast(pl.Float64)
    ages = pl.Series(compute_ages(*(day.to_numpy(writable=True) for day in days)), nan_to_null=True)
    message = "Patients have only a year of birth, so their age is a difference of years."
    year_count = (ages.is_null() & operations["year_of_birth"].is_not_null()).sum()
    reader.add_finding("note", "year_of_birth", "person", year_count, message)
    is_month_of_birth = ~has_day & (_START.dt.year() == year) & (_START.dt.month() == month)
    age = pl.when(is_month_of_birth).then(ages.clip(0)).otherwise(ages)
    return operations.with_columns(age=age.fill_null(_START.dt.year() - year).round(4))


def join_deaths(
    reader: CdmReader, operations: pl.DataFrame, visits: pl.DataFrame, person_ids: IdIndex
) -> pl.DataFrame:
    """Add `death_time` and the follow-up columns to `operations`, which belong to `person_ids`.

    A death is the earliest in DEATH, which `reader` reads, or at the end of one of `visits`.
    """
    fatal_visits = visits.filter(
        pl.col("discharged_to_concept_id").is_in(get_concept_ids("visits")["died"])
    ).select("person_id", death_time=pl.coalesce("discharge_time", "admission_time"))
    deaths = (
        pl.concat([_read_deaths(reader, person_ids), fatal_visits])
        .group_by("person_id")
        .agg(_DEATH.min(), spread=get_day(_DEATH.max()) - get_day(_DEATH.min()))
    )
    message = (
        "Patients have deaths, in DEATH or as a discharge disposition, that are over a day apart. "
        "The earliest was used."
    )
    conflict_count = deaths.select((pl.col("spread") > pl.duration(days=1)).sum()).item()
    reader.add_finding("warning", "conflicting_deaths", "death", conflict_count, message)
    for table in (deaths.drop("spread"), _read_observation_ends(reader, person_ids)):
        operations = operations.join(table, on="person_id", how="left", maintain_order="left")
    end = pl.coalesce("end_time", _START)
    last_day = get_day(pl.coalesce(_DEATH, pl.max_horizontal("observation_end", "discharge_time")))
    died_within_follow_up = (
        pl.when(has_time_of_day(_DEATH) & has_time_of_day(end))
        .then(end + _FOLLOW_UP >= _DEATH)
        .otherwise(get_day(_DEATH) <= get_day(end) + _FOLLOW_UP)
    )
    operations = operations.with_columns(
        status_30_days=pl.when(died_within_follow_up)
        .then(pl.lit("died"))
        .when(last_day >= get_day(end) + _FOLLOW_UP)
        .then(pl.lit("survived"))
        .otherwise(pl.lit("unknown")),
        follow_up_days=(last_day - get_day(end)).dt.total_days(),
        died=_DEATH.is_not_null().cast(pl.Int64),
    )
    if (status := reader.mapping.outcome.died_in_30_days) and status.column == "status_30_days":
        lost_count = (operations["status_30_days"] == "unknown").sum()
        reader.add_finding(
            "warning" if lost_count > _MAX_LOST_FRACTION * len(operations) else "note",
            "lost_follow_up",
            "observation_period",
            lost_count,
            "Operations are observed for under 30 days, so their 30-day outcome is unknown. "
            "Leaving them out raises the 30-day death rate. In-hospital death is unaffected.",
        )
    return operations


def _read_deaths(reader: CdmReader, person_ids: IdIndex) -> pl.DataFrame:
    frames = [pl.DataFrame(schema={"person_id": pl.Int64, "death_time": TIME_TYPE})]
    for batch in reader.read_batches("death", person_ids):
        times = reader.read_times(batch, "death")
        if times.has_nulls():
            location = batch.describe_cell(times.is_null().arg_true()[0], "death_date")
            raise PeriopError(
                f"{location} is empty or a placeholder, so the death would count as a survival. "
                "Fill it in."
            )
        frames.append(batch.read_ids("person_id").with_columns(death_time=times))
    return pl.concat(frames)


def _read_observation_ends(reader: CdmReader, person_ids: IdIndex) -> pl.DataFrame:
    frames = [
        batch.read_ids("person_id").with_columns(
            observation_end=reader.read_times(batch, "observation_period_end")
        )
        for batch in reader.read_batches("observation_period", person_ids)
    ]
    frames.append(pl.DataFrame(schema={"person_id": pl.Int64, "observation_end": TIME_TYPE}))
    return pl.concat(frames).group_by("person_id").max()
