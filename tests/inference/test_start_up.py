"""`periop score` on a few cases imports no slow library, and interprets the kernels instead."""

import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import periop
from periop.core.parameters import load_parameters
from periop.features.extraction import extract_features
from tests.harmonization.test_simulated_sites import select_default_predictors, simulate_cohort
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
)
from tests.kernel_modes import compare_kernel_modes
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, wait_for_exit_code

SLOW_LIBRARIES = {"kedro", "matplotlib", "numba", "pandas", "scipy", "sklearn", "torch", "xgboost"}


@pytest.fixture(scope="module")
def tabular_run(tmp_path_factory):
    run = make_site_with_text().write_files(
        tmp_path_factory.mktemp("tabular"), mapping=TEXT_SITE_MAPPING
    )
    overrides = {"models": "ensemble+logistic", "prediction_time": "before_surgery"}
    process = run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides)
    assert wait_for_exit_code(process) == 0, run.log_text
    return run


@pytest.mark.parametrize("model", ["ensemble", "additive", "logistic", "xgboost"])
def test_one_case_is_scored_without_slow_libraries(tabular_run, tmp_path, model):
    bundle, site_data = get_bundle_path(tabular_run, model), make_site_with_text()
    run = replace(site_data, cases=site_data.cases[:1]).write_files(
        tmp_path, mapping=TEXT_SITE_MAPPING
    )
    site, output_path = get_mapping_path(run), tmp_path / "scores.parquet"
    options = ["--site", site, "--data-root", run.data_root, "--out", output_path]
    code = "import sys, periop.cli.main as cli; cli.app(standalone_mode=False); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, "score", bundle, *options])
    imported_modules = set(output.decode().splitlines()[-1].split())
    assert "polars" in imported_modules
    assert not SLOW_LIBRARIES & imported_modules

    expected = pl.from_pandas(periop.score(bundle, site, run.data_root))
    assert expected["risk"].count() == 1
    assert_frame_equal(pl.read_parquet(output_path), expected, check_exact=True)


@pytest.mark.parametrize("site", ["demo", "demo_wide"])
def test_interpreted_kernels_match_compiled_kernels(site, tmp_path):
    with compare_kernel_modes() as kernel_names:
        cohort = simulate_cohort(site, tmp_path, 60)
        predictors = select_default_predictors(cohort)
        for overrides in ({}, {"filling": "paper", "summaries": "paper"}):
            settings = load_parameters().features.copy_with_overrides(overrides)
            extract_features(cohort.study_cases[:5], cohort.events, predictors, settings)
    assert {"factorize_text", "clean_values", "_resample_cases"} <= kernel_names
