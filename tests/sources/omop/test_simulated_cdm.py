"""The simulated hospital in the OMOP CDM, compared with the same hospital in INSPIRE's layout."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from kedro.io import DataCatalog
from polars.testing import assert_frame_equal

from periop.core.parameters import load_parameters
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.inference.batch import score
from periop.schema.mapping import load_mapping
from periop.simulation.hospitals import write_hospital
from periop.sources.datasets.lookup import use_catalog
from periop.sources.drafting.mapping_draft import draft_mapping
from periop.sources.site_source import open_site_source
from tests.omop_site import load_omop_site
from tests.site_files import load_site_cohort

PARAMETERS = load_parameters()
CASE_COUNT = 60


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("omop")
    write_hospital("inspire", root / "demo", CASE_COUNT, 0)
    write_hospital("demo_omop", root / "demo_omop", CASE_COUNT, 0)
    return root


@pytest.fixture(scope="module")
def tables(data_root):
    paths = (data_root / "demo_omop").glob("*.csv*")
    return {path.name.split(".")[0]: pl.read_csv(path, infer_schema_length=None) for path in paths}


def assert_equal_features(actual_cohort, data_root, prediction_time):
    expected_cohort = load_site_cohort("demo", data_root, prediction_time=prediction_time)
    predictors = resolve_predictors([expected_cohort], prediction_time, PARAMETERS.predictors)
    assert actual_cohort.variables.keys() - expected_cohort.variables.keys() == {
        *("emergency_admission", "ethnicity"),
    }
    assert actual_cohort.findings.filter(severity="error").is_empty()
    keys = ["case_id", "patient_id", "outcome", "exclusion"]
    assert_frame_equal(actual_cohort.cases[keys], expected_cohort.cases[keys])
    assert expected_cohort.cases["outcome"].sum() > 0
    expected, actual = (
        extract_features(cohort.study_cases, cohort.events, predictors, PARAMETERS.features)
        for cohort in (expected_cohort, actual_cohort)
    )
    np.testing.assert_allclose(actual.numeric_values, expected.numeric_values, rtol=1e-6)
    assert actual.string_columns.equals(expected.string_columns)
    if prediction_time != "before_surgery":
        assert expected.sequences.observed.sum() > 200 * CASE_COUNT
        np.testing.assert_array_equal(actual.sequences.observed, expected.sequences.observed)
        np.testing.assert_allclose(actual.sequences.values, expected.sequences.values, rtol=1e-6)
        np.testing.assert_allclose(actual.summaries, expected.summaries, rtol=1e-5, atol=1e-5)


def test_files_give_features_of_inspire_layout(data_root):
    assert_equal_features(load_omop_site("demo_omop", data_root)[0], data_root, "end_of_surgery")


def test_scores_equal_those_of_inspire_layout(data_root, demo_run):
    bundle = demo_run.latest_directory / "bundle"
    expected, actual = (
        score(bundle, site, data_root).set_index("case_id").sort_index()
        for site in ("demo", "demo_omop")
    )
    assert expected["risk"].count() > CASE_COUNT / 2
    np.testing.assert_allclose(actual["risk"], expected["risk"], atol=1e-6)


def test_version_5_3_in_uppercase_tsv_gives_preoperative_features(data_root, tables, tmp_path):
    (tmp_path / "demo_omop").mkdir()
    for name, table in tables.items():
        table = table.drop("procedure_end_date", "procedure_end_datetime", strict=False)
        table = table.rename({"discharged_to_concept_id": "discharge_to_concept_id"}, strict=False)
        path = tmp_path / "demo_omop" / f"{name.upper()}.tsv"
        table.rename(str.upper).write_csv(path, separator="\t", null_value="\\N")
    cohort, _ = load_omop_site("demo_omop", tmp_path, prediction_time="before_surgery")
    assert cohort.cases["duration_minutes"].count() == 0
    assert_equal_features(cohort, data_root, "before_surgery")


def test_sqlite_gives_features_of_inspire_layout_and_change_is_noticed(data_root, tables, tmp_path):
    path, site = tmp_path / "cdm.db", tmp_path / "database.yml"
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, table in tables.items():
            connection.execute(f"CREATE TABLE {name} ({', '.join(table.columns)})")
            placeholders = ", ".join("?" * table.width)
            connection.executemany(f"INSERT INTO {name} VALUES ({placeholders})", table.rows())
    site.write_text(
        'extends: demo_omop\nomop: {dataset: "omop.{table}"}\n'
        "cases: {joins: {provider: {dataset: omop.provider}}}"
    )
    entry = {"type": "pandas.SQLTableDataset", "table_name": "{table}", "credentials": "cdm"}
    catalog = DataCatalog.from_config(
        {"omop.{table}": entry}, {"cdm": {"con": f"sqlite:///{path}"}}
    )

    def compute_fingerprint():
        return open_site_source(load_mapping(str(site)), tmp_path).compute_fingerprint()

    with use_catalog(catalog):
        assert_equal_features(load_omop_site(site, tmp_path)[0], data_root, "end_of_surgery")
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("DROP TABLE measurement")
            fingerprint = compute_fingerprint()
            assert compute_fingerprint() == fingerprint
            connection.execute("UPDATE death SET death_date = '2030-01-01'")
        assert compute_fingerprint() != fingerprint


def test_draft_lists_shared_procedures_and_loads_once_enabled(data_root, tables, tmp_path):
    text = draft_mapping(data_root / "demo_omop")
    names = dict(tables["concept"].select("concept_id", "concept_name").rows())
    counts = (
        tables["procedure_occurrence"]
        .group_by("procedure_concept_id")
        .agg(pl.len(), pl.col("person_id").n_unique())
    )
    assert counts["person_id"].min() < 5
    for concept_id, row_count, patient_count in counts.rows():
        line = f"# - {concept_id}  # {row_count} rows"
        line += f": {names[concept_id]}" if concept_id in names else ""
        assert (line in text, str(concept_id) in text) == (patient_count >= 5,) * 2
    site = tmp_path / "drafted.yml"
    site.write_text(text.replace("# - 2000", "- 2000"))
    cohort, _ = load_omop_site(site, data_root)
    assert 0.6 * CASE_COUNT < cohort.cases.height < CASE_COUNT
    assert cohort.cases["cancer"].sum() > 0  # from the ICD codes that the draft recognized
