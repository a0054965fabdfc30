"""The Medical Event Data Standard (MEDS): coded events, in one Parquet file per batch."""

import json
from collections.abc import Iterable
from pathlib import Path

import meds
import polars as pl
import pyarrow.parquet as pq

from periop.simulation.layouts.csv_output import select_label
from periop.simulation.records import SimulatedRecords
from periop.simulation.timeline import shift_midnight_timestamps, to_calendar_time


def write_meds_dataset(batches: Iterable[SimulatedRecords], output_directory: Path) -> None:
    """Write `batches` into `output_directory` as a MEDS dataset, with its metadata."""
    data_directory = output_directory / meds.data_subdirectory
    data_directory.mkdir()
    codes: set[str] = set()
    for index, records in enumerate(batches):
        events = _build_events_table(records)
        codes.update(events["code"].unique())
        pq.write_table(
            meds.DataSchema.align(events.to_arrow()), data_directory / f"{index}.parquet"
        )
    code_metadata_path = output_directory / meds.code_metadata_filepath
    code_metadata_path.parent.mkdir()
    code_metadata = pl.DataFrame({"code": sorted(codes)}).with_columns(
        description=pl.lit(None, pl.String), parent_codes=pl.lit(None, pl.List(pl.String))
    )
    pq.write_table(meds.CodeMetadataSchema.align(code_metadata.to_arrow()), code_metadata_path)
    metadata = {"dataset_name": "Simulated hospital", "meds_version": "0.4"}
    (output_directory / meds.dataset_metadata_filepath).write_text(json.dumps(metadata), "utf-8")


def _build_events_table(records: SimulatedRecords) -> pl.DataFrame:
    operations = records.operations

    def format_code(prefix: str, detail: str | pl.Expr) -> pl.Expr:
        return pl.format(prefix + "//{}", detail)

    def build_numeric_events(
        rows: pl.DataFrame, minute_column: str, code: pl.Expr, value_column: str
    ) -> pl.DataFrame:
        numeric_value = pl.col(value_column).cast(pl.Float32)
        return _build_event_rows(
            rows.drop_nulls(value_column), minute_column, code, numeric_value=numeric_value
        )

    numeric_columns = ("age", "height", "weight", "asa", "emergency")
    columns_by_prefix = {
        "DEPARTMENT": "department",
        "ANAESTHESIA": "anaesthesia",
        "ICD10PCS": "code",
    }
    tables_by_prefix = {
        "VITAL": records.intraoperative_events,
        "LAB": records.labs,
        "WARD": records.ward_vitals,
    }
    discharge = format_code("HOSPITAL_DISCHARGE", select_label("fatal", "DIED", "HOME"))
    parts = [
        _build_event_rows(operations, None, format_code("SEX", select_label("female", "F", "M"))),
        _build_event_rows(operations, "admission", pl.lit("HOSPITAL_ADMISSION")),
        _build_event_rows(operations, "start", pl.lit("OPERATION_START")),
        _build_event_rows(
            operations, "start", pl.lit("CASE"), text_value=pl.col("case_id").cast(pl.String)
        ),
        _build_event_rows(operations, "end", pl.lit("OPERATION_END")),
        _build_event_rows(operations.filter("fatal"), "death", pl.lit(meds.death_code)),
        _build_event_rows(operations, "discharge", discharge),
        _build_event_rows(records.diagnoses, "minute", format_code("DIAGNOSIS", "code")),
        *(
            build_numeric_events(operations, "start", pl.lit(name.upper()), name)
            for name in numeric_columns
        ),
        *(
            _build_event_rows(operations, "start", format_code(prefix, name))
            for prefix, name in columns_by_prefix.items()
        ),
        *(
            build_numeric_events(rows, "minute", format_code(name, "item"), "value")
            for name, rows in tables_by_prefix.items()
        ),
    ]
    events = pl.concat(parts, how="diagonal").drop_nulls("code")
    is_result = pl.col("code").str.contains("^(LAB|WARD)//")
    events = events.with_columns(
        pl.when(is_result).then(shift_midnight_timestamps(pl.col("time"))).otherwise("time")
    )
    key = ["subject_id", "time", "code"]
    return events.unique(key, keep="first").sort(key)


def _build_event_rows(
    table: pl.DataFrame, minute_column: str | None, code: pl.Expr, **value: pl.Expr
) -> pl.DataFrame:
    null_time = pl.lit(None, pl.Datetime("us"))
    time = to_calendar_time(pl.col(minute_column)) if minute_column else null_time
    return table.select(subject_id="patient_id", time=time, code=code, **value)
