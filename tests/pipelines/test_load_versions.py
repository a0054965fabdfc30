"""`--load-versions` loads a version with its lineage, or refuses."""

import shutil

import pytest
import yaml

from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, run_kedro
from tests.pipelines.catalogs import get_last_version

OVERRIDES = {
    "split.design": "cross_validation",
    "split.folds": 2,
    "split.repeats": 1,
    "models": "logistic",
}


def run_with_versions(run, pipeline, versions, overrides=None):
    arguments = run.build_arguments(pipeline, OVERRIDES | (overrides or {}))
    run_kedro([*arguments, "--load-versions", versions])


def test_pinned_weights_bring_their_folds_and_parameters(run, computed_outputs, caplog):
    expected = run.run_in_process(PIPELINES_WITHOUT_REPORT, OVERRIDES).read_table("predictions")
    version = get_last_version(run, "tabular_fits")
    run.run_in_process(PIPELINES_WITHOUT_REPORT, OVERRIDES | {"seed": 2})
    assert not run.read_table("predictions").equals(expected)
    (run.data_root / "north" / "cases.csv").unlink()

    computed_outputs.clear()
    run_with_versions(run, PIPELINES_WITHOUT_REPORT, f"tabular_fits:{version}", {"seed": 2})
    assert computed_outputs == []
    assert run.read_table("predictions").equals(expected)
    assert yaml.safe_load((run.latest_directory / "parameters.yml").read_bytes())["seed"] == 1
    assert "seed=1, which replaces 2" in caplog.text


def test_versions_from_different_inputs_are_refused(run):
    first = get_last_version(run.run_in_process("prepare", OVERRIDES), "splits")
    second = get_last_version(run.run_in_process("prepare", OVERRIDES | {"seed": 2}), "splits")
    with pytest.raises(SystemExit, match="cannot be mixed"):
        run_with_versions(run, "prepare", f"splits:{first},prepared_folds:{second}")


@pytest.mark.parametrize(
    ("pipeline", "versions", "expected"),
    [
        ("prepare", "splits:2020-01-01T00.00.00.000Z", "no finished version"),
        ("prepare", "splits:*", "no finished version"),
        ("prepare", "splitz:{version}", "splitz"),
        ("prepare", "site_files:{version}", "versioned: true"),
        ("prepare", "features:{version}", "absent or damaged"),
        ("cohort", "splits:{version}", "does not use 'splits'"),
    ],
)
def test_unusable_version_is_refused(run, pipeline, versions, expected):
    version = get_last_version(run.run_in_process("prepare", OVERRIDES), "splits")
    shutil.rmtree(run.output_dir / "04_resample" / "features")
    with pytest.raises(SystemExit, match=expected):
        run_with_versions(run, pipeline, versions.format(version=version))
