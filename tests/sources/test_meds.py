"""Conversion of MEDS datasets to the operations and events tables."""

import json
from datetime import datetime, timedelta

import meds
import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.sources.meds import read_meds_dataset
from tests.site_files import load_site_cohort, write_site

MEDS_SCHEMA = pl.Schema(meds.DataSchema.schema())


def to_timestamp(hours):
    return None if hours is None else datetime(2020, 1, 1) + timedelta(hours=hours)


def write_meds_dataset(directory, rows, transform=lambda table: table):
    """Write `rows` of (subject, hour, code[, number[, text]]) as a MEDS dataset."""
    padded_rows = [(row[0], to_timestamp(row[1]), *row[2:], None, None)[:5] for row in rows]
    (directory / "data/train").mkdir(parents=True)
    transform(pl.DataFrame(padded_rows, MEDS_SCHEMA, orient="row")).write_parquet(
        directory / "data/train/0.parquet"
    )
    return directory


def load_operations(directory, rows):
    return read_meds_dataset(write_meds_dataset(directory, rows))["operations"].collect()


TWO_ADMISSION_ROWS = [
    (7, None, "SEX//F"),
    (7, -24 * 365.25 * 60, "MEDS_BIRTH"),
    (7, 0, "HOSPITAL_ADMISSION//ELECTIVE"),
    (7, 5, "LAB//wbc///nL", 6.5),
    (7, 10, "OPERATION_START"),
    (7, 10, "ASA", 2),
    (7, 10, "PROCEDURE//0DB64"),
    (7, 10, "LAB//wbc///nL", 7.5),
    (7, 12, "OPERATION_END"),
    (7, 50, "HOSPITAL_DISCHARGE//HOME"),
    (7, 900, "HOSPITAL_ADMISSION"),
    (7, 910, "OPERATION_START"),
    (7, 910, "ASA", 4),
    (7, 910, "NOTE", None, "frail"),
    (7, 913, "OPERATION_END"),
    (7, 950, "MEDS_DEATH"),
    (7, 951, "HOSPITAL_DISCHARGE//DIED"),
]


def test_operations_are_joined_to_their_stay_and_attributes(tmp_path):
    table = load_operations(tmp_path, TWO_ADMISSION_ROWS[::-1])
    assert table.drop("operation_key", "age_years").to_dict(as_series=False) == {
        "subject_id": [7, 7],
        "start_time": [to_timestamp(10), to_timestamp(910)],
        "end_time": [to_timestamp(12), to_timestamp(913)],
        "admission_time": [to_timestamp(0), to_timestamp(900)],
        "discharge_time": [to_timestamp(50), to_timestamp(951)],
        "discharge_code": ["HOME", "DIED"],
        "death_time": [to_timestamp(950), to_timestamp(950)],
        "ASA": ["2.0", "4.0"],
        "NOTE": [None, "frail"],
        "PROCEDURE": ["0DB64", None],
        "SEX": ["F", "F"],
    }
    assert table["age_years"].to_list() == pytest.approx([60, 60.1], abs=0.01)
    assert table["operation_key"].is_unique().all()


def test_code_detail_preserves_unit_with_leading_slash(tmp_path):
    events = read_meds_dataset(write_meds_dataset(tmp_path, TWO_ADMISSION_ROWS))["events"].collect()
    labs = events.filter(family="LAB").select("time", "detail", "numeric_value")
    assert labs.rows() == [(to_timestamp(5), "wbc///nL", 6.5), (to_timestamp(10), "wbc///nL", 7.5)]


@pytest.mark.parametrize(
    ("starts", "ends", "expected"),
    [
        ([1, 10], [12], [None, 12]),  # the first end is missing
        ([1, 2], [3, 4], [None, None]),  # overlapping
        ([1, 3], [3, 4], [3, 4]),  # back to back
    ],
)
def test_ambiguous_operation_end_is_null(tmp_path, starts, ends, expected):
    rows = [(1, hour, "OPERATION_START") for hour in starts] + [
        (1, hour, "OPERATION_END") for hour in ends
    ]
    assert load_operations(tmp_path, rows)["end_time"].to_list() == [
        to_timestamp(hour) for hour in expected
    ]


def test_times_of_other_stays_are_not_used(tmp_path):
    table = load_operations(tmp_path, [row for row in TWO_ADMISSION_ROWS if row[1] != 50])
    assert table["discharge_time"].to_list() == [None, to_timestamp(951)]
    table = load_operations(tmp_path / "b", [row for row in TWO_ADMISSION_ROWS if row[1] != 900])
    assert table["admission_time"].to_list() == [to_timestamp(0), None]


def test_conflicting_static_values_are_concatenated(tmp_path):
    assert load_operations(tmp_path, [*TWO_ADMISSION_ROWS, (7, None, "SEX//M")])["SEX"][0] == "F|M"


def test_missing_optional_and_extra_columns_are_accepted(tmp_path):
    write_meds_dataset(
        tmp_path,
        TWO_ADMISSION_ROWS,
        lambda table: table.drop("text_value").with_columns(ward=pl.lit("A")),
    )
    assert read_meds_dataset(tmp_path)["operations"].collect()["ASA"].to_list() == ["2.0", "4.0"]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda table: table.drop("code"), "0.parquet does not follow.*code"),
        (lambda table: table.cast({"time": pl.Int64}), "0.parquet does not follow.*time"),
        (
            lambda table: table.cast({"subject_id": pl.String}),
            "0.parquet does not follow.*subject_id",
        ),
        (
            lambda table: table.with_columns(pl.col("code").replace("ASA", None)),
            "'code' is empty in 2",
        ),
        (lambda table: table.filter(pl.col("code") != "OPERATION_START"), "no timed event coded"),
    ],
)
def test_invalid_dataset_is_rejected(tmp_path, transform, message):
    with pytest.raises(PeriopError, match=message):
        read_meds_dataset(write_meds_dataset(tmp_path, TWO_ADMISSION_ROWS, transform))


def test_error_names_missing_damaged_or_invalid_file(tmp_path):
    with pytest.raises(PeriopError, match="not a MEDS dataset"):
        read_meds_dataset(tmp_path)
    (write_meds_dataset(tmp_path, TWO_ADMISSION_ROWS) / "metadata").mkdir()
    (tmp_path / "metadata/dataset.json").write_text(json.dumps({"dataset_name": 3}))
    with pytest.raises(PeriopError, match=r"dataset\.json"):
        read_meds_dataset(tmp_path)
    shard = tmp_path / "data/train/0.parquet"
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(PeriopError, match=r"0\.parquet"):
        read_meds_dataset(tmp_path)


MAPPING_TEMPLATE = """
format: meds
time: {unit: calendar, zone: UTC}
cases:
  file: operations
  case_id: operation_key
  patient_id: subject_id
  admission: admission_time
  start: start_time
  end: end_time
  discharge: discharge_time
  columns: {%s}
outcome: {death_time: death_time}
"""


def load_meds_cases(data_root, rows, columns="", sections=""):
    site = write_site(data_root, MAPPING_TEMPLATE % columns + sections)
    write_meds_dataset(data_root / "here", rows)
    return load_site_cohort(site, data_root).cases


def test_attributes_timestamped_on_surgery_day_or_at_admission_are_joined(tmp_path):
    rows = [(1, -48, "DIAGNOSIS//ICD//10//I10"), (1, 0, "HOSPITAL_ADMISSION"), (1, 0, "WEIGHT", 61)]
    for day, asa in ((1, "2"), (3, "4"), (5, None)):
        rows += [(1, 24 * day + 9, "OPERATION_START"), (1, 24 * day + 11, "OPERATION_END")]
        rows += [(1, 24 * day, f"ASA//{asa}")] if asa else []
    columns = "patient_id: subject_id, time: time, code: detail"
    history = f"history: {{dx: {{file: events, where: {{family: DIAGNOSIS}}, {columns}}}}}"
    cases = load_meds_cases(tmp_path, rows, "asa: ASA, weight: WEIGHT", history)
    assert cases.select("asa", "weight", "hypertension").rows() == [
        (2, 61, 1),
        (4, 61, 1),
        (None, 61, 1),
    ]


@pytest.mark.parametrize(
    ("stay", "expected"),
    [
        ([(50, "HOSPITAL_DISCHARGE//EXPIRED")], 1),
        ([(50, "HOSPITAL_DISCHARGE//SNF")], 0),
        ([(40, "MEDS_DEATH"), (50, "HOSPITAL_DISCHARGE")], 1),
        ([(24, "HOSPITAL_DISCHARGE//HOME")], 0),  # a date: the day of surgery
        ([(24, "MEDS_DEATH"), (24, "HOSPITAL_DISCHARGE")], 1),
        # The discharge on that date ended an earlier stay.
        (
            [
                (24, "HOSPITAL_DISCHARGE"),
                (30, "HOSPITAL_ADMISSION"),
                (90, "MEDS_DEATH"),
                (90, "HOSPITAL_DISCHARGE"),
            ],
            1,
        ),
    ],
)
def test_outcome_uses_discharge_code_and_time_precision(tmp_path, stay, expected):
    rows = [(1, "HOSPITAL_ADMISSION"), (33, "OPERATION_START"), (35, "OPERATION_END"), *stay]
    assert load_meds_cases(tmp_path, [(1, *row) for row in rows])["outcome"].item() == expected
