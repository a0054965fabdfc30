"""Headerless files, operating system metadata files and non-scalar cells."""

import cProfile
import pickle
import pstats
import shutil
from dataclasses import replace
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.schema.mapping import load_mapping
from periop.simulation.hospitals import write_hospital
from periop.sources import spill
from periop.sources.base import ReadOptions
from periop.sources.files import locate_files, open_table
from periop.sources.meds import read_meds_dataset
from periop.sources.memory import open_table_input
from periop.sources.typed_columns import read_typed_columns
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site, load_run_cohort

EXPECTED_COLUMNS = ["case", "name", "age", "died", "emergency"]
PATIENT_ROWS = [["MARKER1", "Namey Marker", "71.5", "died", "emergency"]] * 2


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "frame"])
@pytest.mark.parametrize("column_count", [2, 5])
def test_missing_header_error_quotes_no_cell(tmp_path, suffix, column_count):
    first_row, *other_rows = (row[:column_count] for row in PATIENT_ROWS)
    frame, path = pd.DataFrame(other_rows, columns=first_row), tmp_path / f"cases.{suffix}"
    if suffix != "frame":
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    table = open_table_input(
        "cases", frame if suffix == "frame" else path, EXPECTED_COLUMNS, ReadOptions()
    )
    with pytest.raises(PeriopError, match="Check that it has a header row") as error:
        table.find_column("name")
    assert "marker" not in str(error.value).lower()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('MARKER,a\n"b,c\nd,e\nf",g\n', "cell of column 1"),
        ("case,age\na,MARKER\n", "line 2, column 'age': the cell is not a number"),
        ('case,age\na,"7,777"\n', "decimal mark"),
    ],
)
def test_unreadable_cell_is_located_and_not_quoted(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    table = open_table(tmp_path / "cases.csv", EXPECTED_COLUMNS)
    with pytest.raises(PeriopError, match=message) as error:
        read_typed_columns(table, [table.header[0]], [table.header[1]])
    assert "MARKER" not in str(error.value)
    assert "777" not in str(error.value)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ([1, 2], "1;2"),
        (pd.Series([1.0, 2.5]), "1;2.5"),
        (np.array(3), "3"),
        (["a", pd.NA], "a;"),
        (b"caf\xe9", "caf\ufffd"),
    ],
)
def test_cell_with_container_or_bytes_is_read_as_text(cell, expected):
    cells = np.array([None, "text"], object)
    cells[0:1] = np.fromiter([cell], object)
    table = open_table_input("cases", pd.DataFrame({"age": cells}), EXPECTED_COLUMNS, ReadOptions())
    assert read_typed_columns(table, ["age"])["age"].to_list() == [expected, "text"]


def test_binary_parquet_column_is_read_as_text(tmp_path):
    pl.DataFrame({"name": [b"caf\xe9"]}).write_parquet(tmp_path / "cases.parquet")
    table = read_typed_columns(open_table(tmp_path / "cases.parquet"), ["name"])
    assert table.item() == "caf\ufffd"


def add_macos_metadata(directory):
    for path in [path for path in directory.rglob("*") if path.is_file()]:
        path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07")
        path.with_name(".DS_Store").write_bytes(b"\x00")
        (path.parent / "__MACOSX").mkdir(exist_ok=True)
        shutil.copy(path, path.parent / "__MACOSX")


def test_macos_metadata_in_meds_dataset_is_ignored(tmp_path):
    mapping = load_mapping("demo_meds")
    directory = tmp_path / mapping.folder
    write_hospital("demo_meds", directory, 10, 0)
    expected = read_meds_dataset(directory)["events"].collect()
    files = locate_files(mapping, tmp_path).files
    add_macos_metadata(directory)
    assert read_meds_dataset(directory)["events"].collect().equals(expected)
    assert locate_files(mapping, tmp_path).files == files


def test_macos_metadata_among_tables_and_recordings_is_ignored(tmp_path):
    mapping = load_mapping("vitaldb")
    names = ("clinical_data.csv", "vital_files/0001.vital")
    paths = {tmp_path / mapping.folder / name for name in names}
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    add_macos_metadata(tmp_path)
    files = locate_files(mapping, tmp_path).files
    assert {path for table_paths in files.values() for path in table_paths} == paths


def test_windows_scan_reads_spill_by_row_group(monkeypatch):
    monkeypatch.setattr(spill, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(pl, "scan_parquet")  # which would read the whole file there
    expected = pl.DataFrame(
        {"case": range(9), "item": ["hr", "map", "hr"] * 3},
        schema_overrides={"item": pl.Enum(["map", "spo2", "hr"])},
    )
    rows = spill.SpillFile.from_frames(expected.iter_slices(2), expected.schema).to_lazy_frame()
    for query in (
        lambda frame: frame,
        lambda frame: frame.select("item", "case"),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.head(5).filter(item="hr").select("case"),
        lambda frame: frame.join(frame, on="item").sort(pl.all()),
    ):
        assert query(rows).collect().equals(query(expected))
    assert pl.concat(rows.collect_batches(chunk_size=4)).equals(expected)
    assert pickle.loads(cloudpickle.dumps(rows)).collect().equals(expected)


def test_function_calls_grow_linearly_with_mapped_columns(tmp_path):
    def count_calls(column_count):
        names = [f"x{index}" for index in range(column_count)]
        flat_site, rng = generate_flat_site(case_count=60), np.random.default_rng(0)
        cases = flat_site.cases.with_columns(**{name: rng.normal(size=60) for name in names})
        mapping = FLAT_SITE_MAPPING.replace(
            "{age:", "{" + "".join(f"{name}: {name}, " for name in names) + "age:"
        )
        mapping += "variables:\n"
        mapping += "".join(
            f"  {name}: {{label: {name}, kind: measurement, known: before}}\n" for name in names
        )
        run = replace(flat_site, cases=cases).write_files(tmp_path, mapping=mapping)
        with cProfile.Profile() as profile:
            assert set(names) <= set(load_run_cohort(run).cases.columns)
        return pstats.Stats(profile).total_calls

    count_calls(1)  # the first call imports and compiles
    assert count_calls(500) < 11 * count_calls(50)
