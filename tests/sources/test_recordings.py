"""Reading of `.vital` recordings."""

import gzip
import sys

import numpy as np
import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.schema.mapping import load_mapping
from periop.sources.recordings import read_recordings
from tests.site_files import get_event_values, load_site_cohort

vitaldb = pytest.importorskip("vitaldb")
START_EPOCH_SECONDS = 4102444800.0


def write_recording(path, tracks, packed=True):
    """Write a recording in which `tracks` maps each track name to (seconds, value) pairs."""
    recording = vitaldb.VitalFile()
    recording.dtstart, recording.dtend = START_EPOCH_SECONDS, START_EPOCH_SECONDS + 20000
    for name, samples in tracks.items():
        recording.add_track(
            name,
            [{"dt": START_EPOCH_SECONDS + seconds, "val": value} for seconds, value in samples],
        )
    recording.to_vital(str(path), packed=packed)
    return path


@pytest.mark.parametrize("packed", [True, False])
def test_samples_round_trip(tmp_path, packed):
    paths = [
        write_recording(
            tmp_path / "0010.vital",
            {"Solar8000/HR": [(2, 60), (4.5, 62)], "Solar8000/PLETH_HR": [(2, 99)]},
            packed,
        ),
        write_recording(tmp_path / "theatre-3.vital", {"BIS/BIS": [(600, 41.5)]}, packed),
        write_recording(tmp_path / "0011.vital", {"Primus/TV": [(1, 400)]}, packed),
    ]
    assert read_recordings(paths, {"Solar8000/HR", "BIS/BIS", "HR"}).collect().rows() == [
        ("10", 2, "Solar8000/HR", 60),
        ("10", 4.5, "Solar8000/HR", 62),
        ("theatre-3", 600, "BIS/BIS", 41.5),
    ]


def test_oversized_packet_is_rejected(tmp_path):
    path = write_recording(tmp_path / "1.vital", {"BIS/BIS": [(1, 40), (2, 41)]}, packed=False)
    oversized_packet = b"\x63" + (2**20).to_bytes(4, "little") + bytes(2**20)
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()) + oversized_packet))
    with pytest.raises(PeriopError, match="damaged"):
        read_recordings([path], ["BIS/BIS"])


def test_empty_path_list_returns_empty_frame():
    assert read_recordings([], ["BIS/BIS"]).collect().shape == (0, 4)


def test_real_recordings_match_vitaldb_package(open_data_root):
    paths = sorted((open_data_root / "vital-files").glob("*.vital"))
    assert len(paths) == 3
    samples = read_recordings(paths, ["Intellivue/ABP_MEAN"]).collect()
    for path in paths:
        # vitaldb's resampling of all tracks, which keeps the last sample of each second.
        expected = vitaldb.VitalFile(str(path)).to_numpy(["Intellivue/ABP_MEAN"], 1)[:, 0]
        case_samples = samples.filter(case_id=path.stem)
        actual = np.full(len(expected), np.nan)
        indices = np.minimum(case_samples["seconds"].to_numpy().astype(int), len(actual) - 1)
        actual[indices] = case_samples["value"]
        assert np.isfinite(actual).sum() > 20
        np.testing.assert_allclose(actual, expected)
    with pytest.raises(PeriopError, match="waveform"):
        read_recordings(paths, ["Intellivue/ECG_II"])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:99] + bytes(20) + content[119:],
        lambda content: gzip.compress(gzip.decompress(content)[:-7]),
        lambda content: b"",
        lambda content: b"<html>Not found</html>",
        lambda content: gzip.compress(b"caseid,hr\n1,60\n"),
    ],
)
def test_error_names_damaged_file(tmp_path, corrupt):
    path = write_recording(
        tmp_path / "0001.vital", {"BIS/BIS": [(second, second % 50) for second in range(900)]}
    )
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(PeriopError, match=r"0001\.vital is damaged"):
        read_recordings([path], ["BIS/BIS"])


def test_duplicate_recordings_are_rejected(tmp_path):
    with pytest.raises(PeriopError, match="one case"):
        read_recordings([tmp_path / "1.vital", tmp_path / "0001.vital"], ["BIS/BIS"])


def test_missing_package_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vitaldb", None)
    with pytest.raises(PeriopError, match=r"pip install .\.\[vitaldb\]"):
        read_recordings([tmp_path / "1.vital"], ["BIS/BIS"])


def test_vitaldb_mapping_loads_recordings(tmp_path):
    mapping = load_mapping("vitaldb")
    row = dict.fromkeys(column.column for column in mapping.cases.columns.values())
    row |= {"casestart": 0, "opstart": 600, "opend": 4200, "adm": -90000, "death_inhosp": 0}
    row |= {"age": 60, "weight": 50, "ane_type": "General"}
    (tmp_path / "vitaldb/vital_files").mkdir(parents=True)
    cases = [row | {"caseid": case, "subjectid": case} for case in (1, 2, 12)]
    pl.DataFrame(cases).write_csv(tmp_path / "vitaldb/clinical_data.csv")
    write_recording(
        tmp_path / "vitaldb/vital_files/0001.vital",
        {
            "Solar8000/HR": [(30, 99), (660, 70), (4300, 99)],
            "BIS/BIS": [(720, 0), (780, 45)],
            "Primus/FLOW_O2": [(540, 2000)],
        },
    )
    write_recording(
        tmp_path / "vitaldb/vital_files/0012.vital",
        {"Orchestra/NEPI_RATE": [(900, 15)], "Primus/PIP_MBAR": [(1200, 20)]},
    )
    cohort = load_site_cohort("vitaldb", tmp_path)
    assert get_event_values(cohort) == pytest.approx(
        {
            ("1", "o2", -1): 2,
            ("1", "hr", 1): 70,
            ("1", "bis", 3): 45,
            ("12", "nepi", 5): 15 * 20 / 60 / 50,
            ("12", "pip", 10): 20.394,
        },
        rel=1e-4,
    )
    assert cohort.cases.filter(case_id="2")["exclusion"].item() == "No recording"
