"""Saving and loading dataclasses."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from periop.core import serialization
from periop.models.calibration import Calibration


@dataclass(frozen=True)
class InnerRecord:
    weights: np.ndarray
    scale: float | None = None


@dataclass(frozen=True)
class OuterRecord:
    name: str
    table: pl.DataFrame
    events: pl.LazyFrame
    trees: bytes
    calibration: Calibration
    records_by_name: dict[str, InnerRecord]
    ordered_records: tuple[InnerRecord, ...]
    optional_record: InnerRecord | None


MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)
ARRAYS = [
    MATRIX,
    MATRIX.T,
    MATRIX[:, ::2],
    MATRIX > 4,
    np.empty((0, 3), np.int16),
    np.array([np.nan]),
]
TABLE = pl.DataFrame({"id": ["007", None], "risk": [0.1, None]})
OUTER_RECORD = OuterRecord(
    "서울 <b>",
    TABLE,
    TABLE.lazy(),
    b'{"trees": []}',
    Calibration(intercept=0.1 + 0.2, slope=1 / 3),
    {
        "../up": InnerRecord(MATRIX, float("inf")),
        "A": InnerRecord(MATRIX + 1),
        "a": InnerRecord(MATRIX + 2),
    },
    tuple(map(InnerRecord, ARRAYS)),
    None,
)


@pytest.mark.parametrize("memory_map", [False, True])
def test_round_trip_is_exact(tmp_path, monkeypatch, memory_map):
    monkeypatch.setattr(serialization, "_MIN_MEMORY_MAP_BYTES", 0)
    directory = tmp_path / "run [1]*"
    serialization.save_record(OUTER_RECORD, directory)
    loaded = serialization.load_record(OuterRecord, directory, memory_map=memory_map)
    for name in ("name", "trees", "calibration", "optional_record"):
        assert getattr(loaded, name) == getattr(OUTER_RECORD, name)
    assert loaded.table.equals(TABLE)
    assert loaded.events.collect().equals(TABLE)
    records = loaded.records_by_name.items()
    actual = [(name, record.weights[0, 0], record.scale) for name, record in records]
    assert actual == [("../up", 0, np.inf), ("A", 1, None), ("a", 2, None)]
    for record, array in zip(loaded.ordered_records, ARRAYS, strict=True):
        assert_array_equal(record.weights, array, strict=True)
    assert list(tmp_path.iterdir()) == [directory]


def test_field_absent_from_file_takes_default(tmp_path):
    @dataclass
    class LegacyRecord:
        weights: np.ndarray

    serialization.save_record(LegacyRecord(MATRIX), tmp_path)
    assert serialization.load_record(InnerRecord, tmp_path).scale is None


def test_all_files_have_default_mode(tmp_path):
    serialization.save_record(OUTER_RECORD, tmp_path)
    (tmp_path / "reference").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("mode", ["r", "c"])
def test_memory_mapped_array_is_saved_and_left_unchanged(tmp_path, monkeypatch, mode):
    @dataclass
    class MappedRecord:
        values: np.ndarray

    monkeypatch.setattr(serialization, "_MIN_MEMORY_MAP_BYTES", 0)
    expected = np.arange(5_000_000, dtype=np.float32)  # over one chunk of NumPy's writer
    expected.tofile(tmp_path / "raw")
    mapped = np.memmap(tmp_path / "raw", np.float32, mode)
    if mode == "c":
        mapped[-1] = expected[-1] = -1  # a change that only this process's pages hold
    serialization.save_record(MappedRecord(mapped), tmp_path / "record")
    assert_array_equal(
        serialization.load_record(MappedRecord, tmp_path / "record").values, expected
    )
    assert_array_equal(mapped, expected)
