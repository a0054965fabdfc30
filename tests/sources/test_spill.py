"""Spill files, and partitioned reading of long tables on a Dask cluster."""

import pickle
import tempfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from periop.core.parallel_execution import apply_compute_settings
from periop.core.parameters import ComputeSettings
from periop.sources.spill import SpillFile
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site
from tests.site_files import get_event_values, write_and_load_site

SAMPLE_TABLE = pl.DataFrame(
    {"item": pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "c", "a"])), "x": 1.5}
)


def test_spill_file_is_anonymous_and_scan_outlives_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frames = [SAMPLE_TABLE[:1], SAMPLE_TABLE[1:]]
    pickled = pickle.dumps(SpillFile.from_frames(frames, SAMPLE_TABLE.schema))
    table = pickle.loads(pickled).to_lazy_frame()
    assert not list(tmp_path.iterdir())
    assert_frame_equal(table.collect(), SAMPLE_TABLE)


def test_unusable_temporary_directory_error_names_tmpdir(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(PeriopError, match="TMPDIR"):
        SpillFile.from_frames([SAMPLE_TABLE], SAMPLE_TABLE.schema)


def test_partitioned_cluster_read_matches_local_read(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    flat_site = generate_flat_site(case_count=60)
    expected = write_and_load_site(tmp_path / "single_file", FLAT_SITE_MAPPING, **vars(flat_site))
    chart_files = {
        f"chart{index:02}": rows for index, rows in enumerate(flat_site.chart.iter_slices(250))
    }
    monkeypatch.setattr("periop.sources.files.MAX_PARTITIONS", 2)  # several files per partition
    mapping = FLAT_SITE_MAPPING.replace("file: chart", "file: chart*")
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        apply_compute_settings(
            ComputeSettings(threads="auto", scheduler=cluster.scheduler_address)
        ),
    ):
        actual = write_and_load_site(
            tmp_path, mapping, cases=flat_site.cases, labs=flat_site.labs, **chart_files
        )
    assert_frame_equal(actual.cases, expected.cases)
    assert_frame_equal(actual.findings, expected.findings)
    assert get_event_values(actual) == get_event_values(expected)
