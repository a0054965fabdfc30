"""Conversion of a Medical Event Data Standard (MEDS) dataset to operations and events tables."""

import json
from pathlib import Path
from typing import Any

import meds
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from flexible_schema import SchemaValidationError, TableValidationError

from periop.core.errors import PeriopError
from periop.core.paths import find_visible_paths
from periop.sources.base import make_unreadable_file_error
from periop.sources.parsing.calendar import compute_ages

OPERATION_START_CODE, OPERATION_END_CODE = "OPERATION_START", "OPERATION_END"
ADMISSION_CODE, DISCHARGE_CODE = "HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE"
TIMELINE_CODES = (
    OPERATION_START_CODE,
    OPERATION_END_CODE,
    ADMISSION_CODE,
    DISCHARGE_CODE,
    meds.birth_code,
    meds.death_code,
)
MAX_STATIC_CODES = 2000

# A code is FAMILY or FAMILY//detail, and the detail may itself begin with a slash.
_CODE_PARTS = pl.col("code").str.splitn("//", 2)
CODE_FAMILY, CODE_DETAIL = _CODE_PARTS.struct.field("field_0"), _CODE_PARTS.struct.field("field_1")


def read_meds_dataset(directory: Path) -> dict[str, pl.LazyFrame]:
    """Validate the MEDS dataset in `directory`, and return the tables "operations" and "events".

    operations: one row per OPERATION_START. `operation_key` (subject and time, which identify an
        operation in MEDS), `subject_id`, `start_time`, `end_time` (OPERATION_END),
        `admission_time` and `discharge_time` (HOSPITAL_ADMISSION and HOSPITAL_DISCHARGE of the
        same stay), `discharge_code` (the text after HOSPITAL_DISCHARGE//), `death_time`
        (MEDS_DEATH, in or out of hospital) and `age_years` (from MEDS_BIRTH). Missing or ambiguous
        values are null. Then one text column per code family that is static, or mostly
        timestamped at the start of an operation, at midnight of its day or at its admission.
        `SEX//F` puts "F" in the column `SEX`, and a code that has a value puts it in a column
        named after the full code.
    events: every row that has a time. `subject_id`, `time`, `code`, `family` and `detail` (the
        code before and after its first //), `numeric_value`, `text_value` and any `unit`.

    Times are Datetime without a time zone, as in MEDS.
    """
    rows = _scan_shards(directory).with_columns(family=CODE_FAMILY, detail=CODE_DETAIL)
    try:
        _reject_null_keys(rows, directory)
        is_timeline_event = pl.col("family").is_in(TIMELINE_CODES)
        timeline_events = rows.filter(is_timeline_event).collect(engine="streaming")
        operations = _build_operations_table(
            timeline_events.drop_nulls("time").sort("time", "code"), directory
        )
        operations = _join_static_columns(operations, rows, directory)
    except (pl.exceptions.ComputeError, OSError) as error:
        raise make_unreadable_file_error(f"A data file in {directory}", error) from None
    return {"operations": operations.lazy(), "events": rows.drop_nulls("time")}


def _scan_shards(directory: Path) -> pl.LazyFrame:
    shards = find_visible_paths(directory / meds.data_subdirectory, "**/*.parquet")
    if not shards:
        raise PeriopError(
            f"{directory} is not a MEDS dataset: it has no {meds.data_subdirectory}/**/*.parquet. "
            "Give the directory that contains data/ and metadata/."
        )
    for shard in shards:
        _validate_file_schema(shard, meds.DataSchema)
    for name, metadata_schema in {
        meds.code_metadata_filepath: meds.CodeMetadataSchema,
        meds.dataset_metadata_filepath: meds.DatasetMetadataSchema,
    }.items():
        if (directory / name).exists():
            _validate_file_schema(directory / name, metadata_schema)
    schema = pl.Schema(meds.DataSchema.schema())
    if any(pl.read_parquet_schema(shard).get("unit") == pl.String for shard in shards):
        schema["unit"] = pl.String
    return pl.scan_parquet(
        shards,
        schema=schema,
        missing_columns="insert",
        extra_columns="ignore",
        glob=False,
    )


def _validate_file_schema(path: Path, schema: Any) -> None:
    try:
        if path.suffix == ".json":
            schema.validate(json.loads(path.read_bytes()))
        else:
            schema.validate(_read_compatible_schema(path, schema.schema()))
    except (SchemaValidationError, TableValidationError, ValueError, OSError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise PeriopError(
            f"{path} does not follow the MEDS standard: {cause}. Export it again."
        ) from None


def _read_compatible_schema(path: Path, expected_schema: pa.Schema) -> pa.Schema:
    """Read the schema of `path`, using the types of `expected_schema` where they are equivalent.

    Parquet stores Arrow's regular and large strings and lists identically, so both are accepted.
    """
    file_schema = pq.read_schema(path)
    actual_types, expected_types = pl.Schema(file_schema), pl.Schema(expected_schema)
    return pa.schema(
        expected_schema.field(field.name)
        if actual_types[field.name] == expected_types.get(field.name)
        else field
        for field in file_schema
    )


def _reject_null_keys(rows: pl.LazyFrame, directory: Path) -> None:
    null_counts = rows.select(pl.col("subject_id", "code").null_count()).collect(engine="streaming")
    for column, count in null_counts.row(0, named=True).items():
        if count:
            raise PeriopError(
                f"{directory}: '{column}' is empty in {count:,} rows, which MEDS does not allow. "
                "Export the dataset again."
            )


def _build_operations_table(timeline_events: pl.DataFrame, directory: Path) -> pl.DataFrame:
    def select_times(family: str, name: str, **extra_columns: str) -> pl.DataFrame:
        events = timeline_events.filter(family=family).select(
            "subject_id", **{name: "time"}, **extra_columns
        )
        return events.unique(["subject_id", name], keep="first", maintain_order=True)

    def join_nearest(
        left: pl.DataFrame, right: pl.DataFrame, *, is_forward: bool, key: str = "start_time"
    ) -> pl.DataFrame:
        return left.sort(key).join_asof(
            right.sort(right.columns[1]),
            left_on=key,
            right_on=right.columns[1],
            by="subject_id",
            strategy="forward" if is_forward else "backward",
            allow_exact_matches=not is_forward,
            check_sortedness=False,
        )

    def get_next_value(name: str) -> pl.Expr:
        return pl.col(name).shift(-1).over("subject_id")

    def is_not_after(column: str, bound: str | pl.Expr) -> pl.Expr:
        bound_expression = pl.col(bound) if isinstance(bound, str) else bound
        return (pl.col(column) <= bound_expression).fill_null(False)

    operations = select_times(OPERATION_START_CODE, "start_time")
    if operations.is_empty():
        raise PeriopError(
            f"{directory} has no timed event coded {OPERATION_START_CODE}. Give each operation "
            f"an {OPERATION_START_CODE} and an {OPERATION_END_CODE} event."
        )
    ends = select_times(OPERATION_END_CODE, "end_time")
    ends = ends.with_columns(second_end=get_next_value("end_time"))
    discharges = _order_discharges(timeline_events)
    operations = operations.with_columns(latest_start=_get_latest_time(pl.col("start_time")))
    for table in (ends, discharges):
        operations = join_nearest(operations, table, is_forward=True)
    previous_discharges = discharges.select(
        "subject_id", "discharge_order", last_discharge="discharge_time"
    )
    operations = join_nearest(
        operations, previous_discharges.rename({"discharge_order": "key"}), is_forward=False
    )
    for name, is_forward in (("next_admission", True), ("admission_time", False)):
        admissions = select_times(ADMISSION_CODE, name)
        operations = join_nearest(operations, admissions, is_forward=is_forward, key="latest_start")
    operations = operations.sort("start_time")
    for family, name in ((meds.birth_code, "birth_time"), (meds.death_code, "death_time")):
        earliest = select_times(family, name).unique("subject_id", keep="first")
        operations = operations.join(earliest, on="subject_id", how="left", maintain_order="left")
    next_start = get_next_value("start_time")
    # Unless exactly one end falls between two starts, the ends cannot be assigned to operations.
    has_unique_end = next_start.is_null() | is_not_after("end_time", next_start)
    has_unique_end &= pl.col("second_end").is_null() | (pl.col("second_end") > next_start)
    is_same_stay = pl.col("next_admission").is_null()
    is_same_stay |= is_not_after("discharge_time", "next_admission")
    has_current_admission = pl.col("last_discharge").is_null()
    has_current_admission |= is_not_after("last_discharge", "admission_time")
    days = (
        operations[name].dt.date().cast(pl.Int32).cast(pl.Float64)
        for name in ("birth_time", "start_time")
    )
    ages = compute_ages(*(day.to_numpy(writable=True) for day in days))
    start_text = pl.col("start_time").dt.to_string("iso:strict")
    return operations.select(
        pl.format("{}@{}", "subject_id", start_text).alias("operation_key"),
        "subject_id",
        "start_time",
        pl.when(has_unique_end).then("end_time"),
        pl.when(has_current_admission).then("admission_time"),
        pl.when(is_same_stay).then(pl.col("discharge_time", "discharge_code")),
        "death_time",
        age_years=pl.Series(ages, nan_to_null=True).round(4),
    ).sort("subject_id", "start_time")


def _get_latest_time(time: pl.Expr) -> pl.Expr:
    """Return `time`, or the end of its day if it is midnight, which represents a date."""
    return (
        pl.when(time == time.dt.truncate("1d"))
        .then(time + pl.duration(seconds=86_399))
        .otherwise(time)
    )


def _order_discharges(timeline_events: pl.DataFrame) -> pl.DataFrame:
    """Return each discharge with `discharge_order`, the time that matches it to operations.

    A date-only discharge follows that day's operations, unless the patient was readmitted on that
    day, which appears as a second discharge with no admission in between.
    """
    is_discharge = pl.col("family") == DISCHARGE_CODE
    stays = timeline_events.filter(pl.col("family").is_in([ADMISSION_CODE, DISCHARGE_CODE]))
    stays = stays.unique(["subject_id", "family", "time"], keep="first", maintain_order=True)
    latest_time = pl.when(is_discharge).then(_get_latest_time(pl.col("time"))).otherwise("time")
    stays = stays.with_columns(latest=latest_time).sort("latest", "family")
    previous_time = pl.col("time").shift(1)
    follows_same_day_admission = ~is_discharge.shift(1) & (previous_time >= pl.col("time"))
    is_readmitted = (is_discharge.shift(-1) & follows_same_day_admission).over("subject_id")
    sort_time = pl.when(is_readmitted).then("time").otherwise("latest")
    return (
        stays.with_columns(discharge_order=sort_time)
        .filter(is_discharge)
        .select("subject_id", "discharge_order", discharge_time="time", discharge_code="detail")
    )


def _join_static_columns(
    operations: pl.DataFrame, rows: pl.LazyFrame, directory: Path
) -> pl.DataFrame:
    """Add a column to `operations` for each static or per-operation code in `rows`."""
    start, keys = pl.col("start_time"), ["subject_id", "time"]
    anchors = pl.concat(
        operations.lazy().select("operation_key", "subject_id", time=time, rank=rank)
        for rank, time in enumerate([start, start.dt.truncate("1d"), pl.col("admission_time")])
    ).drop_nulls("time")
    anchor_times = anchors.select(keys).unique().with_columns(is_anchored=True)
    timed_rows = (
        rows.drop_nulls("time").select(*keys, "family").join(anchor_times, on=keys, how="left")
    )
    anchored_fractions = timed_rows.group_by("family").agg(
        fraction=pl.col("is_anchored").count() / pl.len()
    )
    event_families = anchored_fractions.filter(pl.col("fraction") <= 0.5)
    event_family_names = event_families.collect(engine="streaming")["family"]
    attributes = rows.filter(~pl.col("family").is_in([*event_family_names, *TIMELINE_CODES]))
    operation_keys = operations.lazy().select("operation_key", "subject_id", rank=3)
    static_rows = attributes.filter(pl.col("time").is_null()).join(operation_keys, on="subject_id")
    value = pl.coalesce(pl.col("numeric_value").cast(pl.String), "text_value")
    attribute_values = (
        pl.concat([static_rows, attributes.join(anchors, on=keys)], how="diagonal")
        .select(
            "operation_key",
            "rank",
            name=pl.when(value.is_null()).then("family").otherwise("code"),
            value=pl.coalesce(value, "detail", pl.lit("1")),
        )
        .filter(~pl.col("name").is_in(operations.columns))
        .filter(pl.col("rank") == pl.col("rank").min().over("operation_key", "name"))
        .group_by("operation_key", "name")
        # Conflicting values are concatenated, so that they are not mistaken for one valid value.
        .agg(pl.col("value").unique().sort().str.join("|"))
        .collect(engine="streaming")
    )
    if attribute_values["name"].n_unique() > MAX_STATIC_CODES:
        raise PeriopError(
            f"{directory} has over {MAX_STATIC_CODES:,} different static codes. "
            "Export only those you need."
        )
    columns = attribute_values.sort("name").pivot("name", index="operation_key", values="value")
    return operations.join(columns, on="operation_key", how="left", maintain_order="left")
