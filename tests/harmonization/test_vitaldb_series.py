"""The built-in site `vitaldb_series`, against its source files."""

import numpy as np
import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from tests.site_files import load_site_cohort

SERIES_FILES = ("tracks.parquet", "emergency_heart_rate.parquet")
MAX_CASE_ID = 300  # a twentieth of the operations


@pytest.fixture
def data_root(open_data_root, tmp_path):
    """A data root with the first operations of each file."""
    if not (open_data_root / "vitaldb-series").is_dir():
        pytest.skip(f"There is no vitaldb-series in {open_data_root}.")
    is_selected = pl.col("caseid").cast(pl.Int64) <= MAX_CASE_ID
    for directory in ("vitaldb", "vitaldb-series"):
        (tmp_path / directory).mkdir()
    for name in ("vitaldb/clinical_data.csv", "vitaldb-series/creatinine.csv"):
        table = pl.read_csv(open_data_root / name, infer_schema=False)
        table.filter(is_selected).write_csv(tmp_path / name)
    for name in SERIES_FILES:
        table = pl.scan_parquet(open_data_root / "vitaldb-series" / name)
        table.filter(is_selected).sink_parquet(tmp_path / "vitaldb-series" / name)
    return tmp_path


def read_eligible_operations(data_root):
    return pl.read_csv(data_root / "vitaldb/clinical_data.csv", infer_schema_length=None).filter(
        pl.col("age").cast(pl.String).str.strip_prefix(">").cast(pl.Float64) >= 18,
        pl.col("opend") - pl.col("opstart") >= 900,
        ane_type="General",
    )


@pytest.mark.parametrize("absent_file", [None, *SERIES_FILES])
def test_study_has_intensive_care_for_the_operations_with_series(data_root, absent_file):
    if absent_file:
        (data_root / "vitaldb-series" / absent_file).unlink()
    paths = (data_root / "vitaldb-series").glob("*.parquet")
    case_ids = {case_id for path in paths for case_id in pl.read_parquet(path)["caseid"].unique()}
    operations = read_eligible_operations(data_root).filter(pl.col("caseid").is_in(case_ids))
    cohort = load_site_cohort("vitaldb_series", data_root)
    assert cohort.site.outcome == "icu_admission"
    assert dict(cohort.study_cases.select(pl.col("case_id").cast(int), "outcome").rows()) == dict(
        operations.select("caseid", pl.col("icu_days") > 0).rows()
    )


def test_resampled_pump_rate_conserves_the_dose(data_root):
    cohort, parameters = load_site_cohort("vitaldb_series", data_root), load_parameters()
    predictors = resolve_predictors([cohort], "end_of_surgery", parameters.predictors)
    doses = (
        pl.read_parquet(data_root / "vitaldb-series/tracks.parquet")
        .join(read_eligible_operations(data_root), on="caseid")
        .filter(pl.col("Time").is_between("opstart", "opend"))
        .group_by(case_id=pl.col("caseid").cast(pl.String))
        .agg(
            mg=pl.col("Orchestra/PPF20_RATE").sum() * 10 / 3600 * 20,
            is_complete=pl.col("Orchestra/PPF20_RATE").count() * 10
            > 0.99 * (pl.col("opend") - pl.col("opstart")).first(),
        )
    )
    cases = cohort.study_cases.join(doses.filter("is_complete"), on="case_id")
    sequences = extract_features(cases, cohort.events, predictors, parameters.features).sequences
    rates = sequences.values[:, list(predictors.series).index("propofol_rate")]
    actual_mg = np.add.reduceat(rates, sequences.offsets[:-1]) * 5 * cases["weight"] / 1000
    assert len(cases) > 20
    np.testing.assert_allclose(actual_mg, cases["mg"], rtol=0.04)


def test_creatinine_file_labels_kidney_injury_and_changes_no_predictor(data_root):
    cohort = load_site_cohort("vitaldb_series", data_root, outcome="kidney_injury")
    labels = pl.read_csv(data_root / "vitaldb-series/creatinine.csv").with_columns(
        case_id=pl.col("caseid").cast(pl.String)
    )
    labelled = cohort.study_cases.join(labels, on="case_id", how="left")
    assert labelled["aki"].null_count() == 0
    assert set(labelled.filter(aki=1)["outcome"]) == {1}
    (data_root / "vitaldb-series/creatinine.csv").unlink()
    unlabelled = load_site_cohort("vitaldb_series", data_root, outcome="in_hospital")
    assert cohort.cases["preop_creatinine"].equals(unlabelled.cases["preop_creatinine"])


def test_default_outcome_must_be_an_outcome_of_the_site(tmp_path):
    path = tmp_path / "local.yml"
    path.write_text("extends: vitaldb_series\ndefault_outcome: icu_admision\n")
    with pytest.raises(PeriopError, match=r"default_outcome: .* Did you mean 'icu_admission'"):
        load_site_cohort(path, tmp_path)
