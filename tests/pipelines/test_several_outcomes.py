"""A run whose `cohort.outcome` is a list."""

from dataclasses import replace

import polars as pl
import pytest
import yaml
from kedro.io import DatasetError
from polars.testing import assert_frame_equal

import periop
from periop.core.parameters import load_parameters
from periop.pipeline_registry import register_pipelines
from periop.pipelines.stages import create_graph, create_reciprocal_validation, expand_outcomes
from tests.flat_site import FLAT_SITE_MAPPING, create_run, generate_flat_site
from tests.pipeline_runs import run_kedro
from tests.pipelines.catalogs import get_last_version, open_catalog

MAPPING = FLAT_SITE_MAPPING + "outcomes: {icu: {label: Intensive care, column: icu, unknown: ['']}}"
TWO_OUTCOMES = {"cohort.outcome": "in_hospital+icu", "models": "logistic+multitask"}
TWO_OUTCOMES["tabular.monotone"] = False  # or sign priors supply all that intensive care would
WITHOUT_REPORTS = ["--to-outputs", "bundles,outcome_2.bundles,overview"]


def generate_site():
    """Intensive care is commoner than death, and unknown for a quarter of the cases."""
    site = generate_flat_site()
    icu = (pl.col("age") + 10 * pl.col("asa") > 85).cast(pl.Int8)
    is_known = pl.int_range(pl.len()) % 4 > 0
    return replace(site, cases=site.cases.with_columns(icu=pl.when(is_known).then(icu)))


def run_outcomes(run, *options, pipeline="full", overrides=TWO_OUTCOMES):
    run_kedro([*run.build_arguments(pipeline, overrides), *options])
    return run


@pytest.fixture(scope="session")
def outcomes_run(cached_directory):
    def populate_directory(directory):
        run_outcomes(generate_site().write_files(directory, mapping=MAPPING), *WITHOUT_REPORTS)

    return create_run(cached_directory("outcomes_run", populate_directory))


def test_each_outcome_has_its_own_rows_results_and_bundle(outcomes_run):
    site, catalog = generate_site(), open_catalog(outcomes_run)
    assert (outcomes_run.latest_directory / "overview.html").exists()
    for prefix, namespace, labels in (
        ("", "", site.cases.select("case", pl.col("died") == "yes")),
        ("outcomes/icu/", "outcome_2.", site.cases.select("case", "icu").drop_nulls()),
    ):
        cases = outcomes_run.read_table(f"{prefix}cases")
        assert cases.select("case_id", "outcome").rows() == labels.rows()
        features = catalog.load(f"{namespace}features")
        assert features.string_columns["case_id"].equals(cases["case_id"])
        predictions = outcomes_run.read_table(f"{prefix}predictions")
        assert catalog.load(f"{namespace}predictions")["risk"].tolist() == list(predictions["risk"])
        assert ("multitask" in predictions["model"]) == (not prefix)
        bundle = periop.load_bundle(outcomes_run.latest_directory / prefix / "bundle")
        assert bundle.manifest.site.outcome == ("icu" if prefix else "in_hospital")
    assert_frame_equal(catalog.load("outcome_2.cohort").events, catalog.load("cohort").events)
    with pytest.raises(DatasetError, match=r"did not produce 'outcome_3\.cases'"):
        catalog.load("outcome_3.cases")


def test_no_label_of_a_test_row_changes_a_model_or_a_risk(outcomes_run, tmp_path):
    site, is_test = generate_site(), pl.col("part") == "test"
    cases = site.cases.with_columns(
        died=pl.when(is_test).then(pl.col("died").shift(3, fill_value="yes")).otherwise("died"),
        icu=pl.when(is_test).then(1 - pl.col("icu")).otherwise("icu"),
    )
    run = replace(site, cases=cases).write_files(tmp_path, mapping=MAPPING)
    run_outcomes(run, "--to-outputs", "predictions")
    bundle = open_catalog(outcomes_run).load("bundles")["north/multitask"]()
    assert bundle.risk_model.model.auxiliary_outcome_names == ("icu",)
    expected, actual = outcomes_run.read_table("predictions"), run.read_table("predictions")
    assert not expected["outcome"].equals(actual["outcome"])
    assert_frame_equal(actual.drop("outcome"), expected.drop("outcome"), check_exact=True)


def test_shared_stages_run_once_and_a_later_single_outcome_leaves_nothing_stale(
    tmp_path, computed_outputs
):
    run = generate_site().write_files(tmp_path, mapping=MAPPING)
    entry = {"type": "pandas.CSVDataset", "filepath": f"{tmp_path}/exports/parts.csv"}
    (run.conf_directory / "local" / "catalog.yml").write_text(yaml.safe_dump({"splits": entry}))
    overrides = TWO_OUTCOMES | {"models": "auto", "auxiliary_targets": False}
    for _ in range(2):
        run_outcomes(run, pipeline="prepare", overrides=overrides)
    assert len(computed_outputs) == len(set(computed_outputs))
    assert [name for name in computed_outputs if name.endswith(("raw_tables", "embeddings"))] == [
        "raw_tables",
        "all_outcomes.embeddings",
    ]
    exported = pl.read_csv(tmp_path / "exports" / "outcome_2.parts.csv")
    assert_frame_equal(exported, run.read_table("outcomes/icu/splits"))
    catalog = open_catalog(run)
    assert "multitask" not in catalog.load("model_choice").names
    assert not catalog.load("prepared_folds").folds[0].auxiliary_outcomes

    version = get_last_version(run, "outcome_2.folds")
    with pytest.raises(SystemExit, match=r"Give that run's cohort.outcome=in_hospital\+icu"):
        run_outcomes(run, "--load-versions", f"outcome_2.folds:{version}", overrides={})
    run.run_in_process("cohort")
    assert not (run.latest_directory / "outcomes").exists()


def test_graph_that_would_ignore_an_outcome_is_refused():
    pipeline, settings = register_pipelines()["full"], load_parameters(cohort={"outcome": "a+b"})
    with pytest.raises(periop.PeriopError, match="needs `kedro run`"):
        create_graph(pipeline, settings)
    with pytest.raises(periop.PeriopError, match="whole, unaltered stages"):
        expand_outcomes(pipeline.to_outputs("folds"), 2)
    assert create_reciprocal_validation(1, 2).all_outputs() >= {
        "outcome_2.metrics",
        "site_external_1.outcome_2.fitted_models",
        "overview",
    }
