"""Writing the simulated hospitals' files."""

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.simulation import hospitals, records
from periop.simulation.hospitals import HOSPITAL_WRITERS, SIMULATION_MARKER_FILENAME, write_hospital
from periop.simulation.layouts.assessments import EXTRACTION_DATE
from tests.pipeline_runs import read_directory_files


@pytest.mark.parametrize("hospital", HOSPITAL_WRITERS)
def test_files_are_deterministic_given_seed(tmp_path, monkeypatch, hospital):
    monkeypatch.setattr(records, "BATCH_CASE_COUNT", 30)  # the last batch then has one case
    for name, seed in {"first": 1, "again": 1, "other": 2}.items():
        write_hospital(hospital, tmp_path / name, 31, seed)
    first_files = read_directory_files(tmp_path / "first")
    assert first_files == read_directory_files(tmp_path / "again")
    assert first_files != read_directory_files(tmp_path / "other")
    assert "simulated" in (tmp_path / "first" / SIMULATION_MARKER_FILENAME).read_text()


def test_simulate_command_writes_inspire_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BATCH_CASE_COUNT", 400)
    result = CliRunner().invoke(app, ["simulate", "--cases", "1000", "--out", str(tmp_path)])
    assert result.exit_code == 0
    directory = tmp_path / "inspire"
    operations = pl.read_csv(directory / "operations.csv.gz", infer_schema_length=None)
    assert operations.shape == (1000, 29)
    assert operations["op_id"].is_unique().all()
    assert operations["subject_id"].n_unique() < operations["hadm_id"].n_unique() < 1000
    assert operations["icd10_pcs"].str.starts_with("00").any()
    survived_stay = pl.col("inhosp_death_time") > pl.col("discharge_time")
    assert operations.select(survived_stay.any() & (~survived_stay).any()).item()
    parameters = pl.read_csv(directory / "parameters.csv")
    for table, item_count in {"vitals": 74, "labs": 38}.items():
        declared_items = set(parameters.filter(Table=table)["Label"])
        assert len(declared_items) == item_count
        assert set(pl.read_csv(directory / f"{table}.csv.gz")["item_name"]) <= declared_items
    assert "lacate" in declared_items


def test_meds_layout_passes_schema_validation(tmp_path):
    write_hospital("demo_meds", tmp_path / "m", 20, 0)
    events = pq.read_table(tmp_path / "m/data/0.parquet")
    meds.DataSchema.validate(events)
    meds.CodeMetadataSchema.validate(pq.read_table(tmp_path / "m" / meds.code_metadata_filepath))
    keys = pl.DataFrame(events).select("subject_id", "time")
    assert keys.equals(keys.sort("subject_id", "time"))


def test_earlier_simulation_is_replaced_unless_identical(tmp_path):
    directory = tmp_path / "site"
    write_hospital("inspire", directory, 5, 0)
    write_hospital("demo_cardiac", directory, 5, 0)
    assert {path.name for path in directory.iterdir()} == {
        SIMULATION_MARKER_FILENAME,
        "registry.csv",
    }
    status = (directory / "registry.csv").stat()
    write_hospital("demo_cardiac", directory, 5, 0)
    assert (directory / "registry.csv").stat().st_ino == status.st_ino


def test_files_added_to_simulation_are_kept(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/.DS_Store").write_text("user")
    write_hospital("inspire", tmp_path / "site", 5, 0)
    (tmp_path / "site/notes.txt").write_text("user")
    write_hospital("demo_cardiac", tmp_path / "site", 5, 0)
    names = {path.name for path in tmp_path.glob("site/*")}
    assert names == {SIMULATION_MARKER_FILENAME, "registry.csv", ".DS_Store", "notes.txt"}


@pytest.mark.parametrize(
    ("name", "simulated_first"),
    [
        ("registry.csv", True),
        ("registry.csv", False),
        ("notes.txt", False),
        (SIMULATION_MARKER_FILENAME, True),
        (SIMULATION_MARKER_FILENAME, False),
    ],
)
def test_user_files_are_never_overwritten(tmp_path, name, simulated_first):
    directory = tmp_path / "site"
    directory.mkdir()
    if simulated_first:
        write_hospital("demo_cardiac", directory, 5, 0)
    (directory / name).write_text("real records")
    before = read_directory_files(directory)
    with pytest.raises(PeriopError, match=f"holds {name}"):
        write_hospital("demo_cardiac", directory, 5, 1)
    assert read_directory_files(directory) == before


def test_interruption_preserves_earlier_files(tmp_path, monkeypatch):
    def write_and_interrupt(output_directory, case_count, seed):
        (output_directory / "registry.csv").write_text("half")
        raise KeyboardInterrupt

    write_hospital("demo_cardiac", tmp_path / "site", 5, 0)
    before = read_directory_files(tmp_path)
    monkeypatch.setitem(hospitals.HOSPITAL_WRITERS, "demo_cardiac", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_hospital("demo_cardiac", tmp_path / "site", 5, 1)
    assert read_directory_files(tmp_path) == before


@pytest.mark.parametrize(
    ("hospital", "cases", "seed", "message"),
    [
        ("inspier", 5, 0, "Did you mean 'inspire'"),
        ("inspire", 0, 0, "from 1 to"),
        ("inspire", 10**9, 0, "from 1 to"),
        ("inspire", 5, -1, "seed"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, hospital, cases, seed, message):
    with pytest.raises(PeriopError, match=message):
        write_hospital(hospital, tmp_path / "site", cases, seed)


def test_text_hospital_supports_temporal_study(tmp_path):
    write_hospital("demo_text", tmp_path / "text", 2000, 0)
    table = pl.read_csv(tmp_path / "text/assessments.csv", try_parse_dates=True)
    year = pl.col("surgery_start").dt.year()
    year_counts = table.group_by(year).len()
    full_years = year_counts.filter(pl.col("len") > 300)["surgery_start"]
    assert full_years.sort().to_list() == [*range(2016, 2021)]
    assert table.select((year.n_unique().over("patient_id") > 1).mean()).item() > 0.1
    is_before_extraction = pl.col("surgery_end", "discharged").max() < EXTRACTION_DATE
    assert table.select(is_before_extraction).row(0) == (True, True)
    assert table["discharge_route"].has_nulls()
    assert 0 < table["diagnosis"].str.contains(r"\p{Han}").mean() < 0.05
    assert 0.1 < table["smoking"].mean() < 0.4
    has_severity_suffix = pl.col("diagnosis").str.contains(
        "sep|failure|unstable|deteriorating|bedridden"
    )
    mortality = dict(
        table.group_by(has_severity_suffix).agg((pl.col("discharge_route") != "Home").mean()).rows()
    )
    assert mortality[True] > 3 * mortality[False]
