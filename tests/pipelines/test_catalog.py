"""The catalog outside a run, and users' entries for periop's datasets."""

from dataclasses import replace

import pandas as pd
import polars as pl
import pytest
import yaml
from kedro.framework.project import pipelines
from kedro.io import DatasetError
from kedro.pipeline import Node, Pipeline
from polars.testing import assert_frame_equal

from periop import PeriopError
from tests.flat_site import generate_flat_site
from tests.pipeline_runs import FAST_OVERRIDES, PIPELINES_WITHOUT_REPORT, run_kedro
from tests.pipelines.catalogs import create_session, get_last_version, open_catalog

CROSS_VALIDATION = {"split.design": "cross_validation", "split.folds": 2, "split.repeats": 1}


def write_catalog(run, **entries):
    (run.conf_directory / "local" / "catalog.yml").write_text(yaml.safe_dump(entries))


def assert_tables_match_latest(run, names):
    catalog = open_catalog(run)
    for name in names:
        table = catalog.load(name)
        assert isinstance(table, pd.DataFrame)
        expected = run.read_table(name)
        assert_frame_equal(pl.from_pandas(table).cast(expected.schema), expected, check_exact=True)


def test_tables_of_last_run_load_with_output_dir_alone(flat_site_run):
    assert_tables_match_latest(flat_site_run, ["cases", "splits", "predictions", "metrics"])


def test_events_are_lazy_and_identify_their_cases(flat_site_run):
    catalog = open_catalog(flat_site_run)
    events = catalog.load("events")
    assert isinstance(events, pl.LazyFrame)
    actual = events.filter(pl.col("variable") == "hr").group_by("case_id").agg(pl.max("value"))
    chart = generate_flat_site().chart.filter(item="hr")
    expected = chart.group_by(case_id="case").agg(pl.max("value").cast(pl.Float32))
    assert_frame_equal(actual.collect(), expected, check_row_order=False)
    assert_frame_equal(catalog.load("cohort").events, events.drop("case_id"))


def test_reciprocal_validation_tables_cover_all_sites(run, tmp_path):
    generate_flat_site(1).write_files(tmp_path, "south")
    overrides = {"external_site": "south", "models": "logistic"}
    stages = ["--tags", PIPELINES_WITHOUT_REPORT]
    run_kedro([*run.build_arguments("reciprocal_validation", overrides), *stages])
    assert_tables_match_latest(run, ["cases", "splits", "predictions", "metrics"])
    catalog = open_catalog(run)
    assert set(catalog.load("events").collect()["site"]) == {"north", "south"}
    assert set(catalog.load("site_external_1.cases")["site"]) == {"south"}


def test_catalog_never_mixes_runs(run):
    overrides = CROSS_VALIDATION | {"models": "logistic"}
    first_splits = run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides).read_table("splits")
    first_version = get_last_version(run, "splits")
    run.run_in_process("cohort")  # which leaves every later dataset valid
    assert open_catalog(run).exists("predictions")

    run.run_in_process("prepare", overrides | {"seed": 2})
    catalog = open_catalog(run)
    assert not pl.from_pandas(catalog.load("splits")).equals(first_splits)
    assert pl.from_pandas(catalog.load("splits", first_version)).equals(first_splits)
    with pytest.raises(DatasetError, match="did not produce 'predictions'"):
        catalog.load("predictions")
    with pytest.raises(DatasetError):
        catalog["predictions"].load()

    first_run = (
        FAST_OVERRIDES | overrides | {"site": "north", "data_root": run.data_root, "seed": 1}
    )
    assert pl.from_pandas(open_catalog(run, first_run).load("splits")).equals(first_splits)


def test_failed_run_does_not_change_what_catalog_loads(run):
    expected = run.run_in_process("prepare", CROSS_VALIDATION).read_table("splits")
    with pytest.raises(SystemExit):
        run.run_in_process("full", CROSS_VALIDATION | {"seed": 2, "evaluation.subgroups": "absent"})
    assert pl.from_pandas(open_catalog(run).load("splits")).equals(expected)


def test_site_factories_do_not_match_a_users_namespace(run):
    assert "mine.features" not in open_catalog(run)


def test_only_its_node_saves_an_indexed_dataset(flat_site_run):
    with pytest.raises(DatasetError, match="Only its node"):
        open_catalog(flat_site_run).save("metrics", pd.DataFrame({"value": [1.0]}))


def test_plain_kedro_session_runs_and_publishes(run):
    session = create_session(run, {"site": "north", "data_root": run.data_root})
    session.run(pipeline_names=["cohort"])
    assert_tables_match_latest(run, ["cases"])


def test_no_entry_offers_a_preview_unless_asked(run):
    entry = {"type": "pandas.CSVDataset", "filepath": "table.csv"}
    write_catalog(run, cases=entry, public=entry | {"metadata": {"kedro-viz": {"preview": True}}})
    catalog = open_catalog(run)
    names = [name for name in (*catalog, "site_home.cases") if not name.startswith("param")]
    assert [name for name in names if catalog[name].metadata["kedro-viz"]["preview"]] == ["public"]


def test_unversioned_entry_is_replaced_only_while_unchanged(run, tmp_path):
    path = tmp_path / "exports" / "cases.csv"
    write_catalog(run, cases={"type": "pandas.CSVDataset", "filepath": str(path)})
    for overrides in ({}, {"cohort.eligibility.max_asa": 2}, {}):
        run.run_in_process("cohort", overrides)
        assert pl.read_csv(path)["case_id"].equals(run.read_table("cases")["case_id"])
    path.write_text("my edits")
    with pytest.raises(SystemExit, match="has changed since"):
        run.run_in_process("cohort")
    assert path.read_text() == "my edits"


def test_metrics_are_computed_from_the_users_predictions_entry(run, tmp_path):
    overrides = {"models": "logistic"}
    expected = run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides).read_table("metrics")
    entry = {"type": "pandas.CSVDataset", "filepath": str(tmp_path / "p.csv"), "versioned": True}
    write_catalog(run, predictions=entry | {"load_args": {"float_precision": "round_trip"}})
    run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides)
    assert_frame_equal(run.read_table("metrics"), expected, check_exact=True)
    write_catalog(run, predictions=entry | {"load_args": {"usecols": ["risk"]}})
    with pytest.raises(SystemExit, match="'predictions' lacks the columns"):
        run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides)


@pytest.mark.parametrize("id_format", ["{}", "{:04}"])
def test_numeric_ids_survive_a_csv_entry_or_are_refused(tmp_path, id_format):
    site = generate_flat_site()
    ids = {case: id_format.format(index) for index, case in enumerate(site.cases["case"])}
    cases, chart = (t.with_columns(pl.col("case").replace(ids)) for t in (site.cases, site.chart))
    run = replace(site, cases=cases, chart=chart).write_files(tmp_path)
    write_catalog(run, predictions={"type": "pandas.CSVDataset", "filepath": f"{tmp_path}/p.csv"})
    if id_format == "{}":
        run.run_in_process(PIPELINES_WITHOUT_REPORT, {"models": "logistic"})
        expected = run.read_table("splits").filter(part="test")["case_id"]
        assert sorted(run.read_table("predictions")["case_id"]) == sorted(expected)
    else:
        with pytest.raises(SystemExit, match="as the text that was saved"):
            run.run_in_process(PIPELINES_WITHOUT_REPORT, {"models": "logistic"})


def test_memory_entry_is_recomputed_and_not_written(run, computed_outputs):
    write_catalog(run, features={"type": "MemoryDataset", "copy_mode": "assign"})
    for _ in range(2):
        run.run_in_process("prepare")
    assert computed_outputs.count("features") == 2
    assert not (run.output_dir / "04_resample" / "features").exists()


def test_users_pipeline_reads_last_run_unless_parameters_contradict_it(run, caplog):
    def run_case_count(overrides):
        session = create_session(run, overrides)
        pipelines.set_requested(["mine"])
        pipelines["mine"] = Pipeline([Node(lambda cases: len(cases), "cases", "case_count")])
        return session.run(pipeline_names=["mine"])["case_count"].load()

    run.run_in_process("cohort", {"cohort.eligibility.max_asa": 2})
    overrides = {"site": "north", "data_root": run.data_root}
    assert run_case_count(overrides) == len(run.read_table("cases")) < 300
    assert "comes from the last successful run" in caplog.text
    with pytest.raises(PeriopError, match="'harmonize' has not been run"):
        run_case_count(overrides | {"cohort.eligibility.max_asa": 3})
