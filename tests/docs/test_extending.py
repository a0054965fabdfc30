"""Executes the examples of docs/plugins.md."""

import inspect
import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import periop
from periop.evaluation.clinical_scores.registry import compute_site_scores
from tests.docs.markdown_pages import extract_code_blocks, parse_commands
from tests.flat_site import generate_flat_site
from tests.models import test_model_interface
from tests.models.cohort_factories import build_cohort_and_features
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT
from tests.plugin_registries import plugin_importer, restore_registries  # noqa: F401

PAGE = "docs/plugins.md"
CLASSIFIER_SOURCE, MODEL_SOURCE, NETWORK_SOURCE, SCORE_SOURCE = extract_code_blocks(PAGE, "python")


def run_study(directory, models):
    run = generate_flat_site().write_files(directory)
    return run.run_in_process(PIPELINES_WITHOUT_REPORT, {"models": models})


def read_auroc(run, model_name):
    return run.read_table("metrics").filter(model=model_name, metric="auroc")["value"].item()


def install_entry_point(directory):
    """Write the metadata that pip would write for the page's pyproject.toml."""
    [source] = extract_code_blocks(PAGE, "toml")
    [group] = tomllib.loads(source)["project"]["entry-points"]
    metadata = directory / "study_plugin-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: study-plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\nmodels = study_plugin\n")


def load_label_in_subprocess(bundle_path, package_directory):
    code = "import sys, periop; print(periop.load_bundle(sys.argv[1]).manifest.label)"
    paths = filter(None, [str(package_directory), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-c", code, bundle_path]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_classifier_example_is_trained_and_bundled(import_plugin, tmp_path):
    import_plugin(CLASSIFIER_SOURCE)
    [command] = parse_commands(extract_code_blocks(PAGE, "sh"))
    run = run_study(tmp_path, command[-1].removeprefix("models="))
    assert read_auroc(run, "extra_trees") > 0.7
    bundle = periop.load_bundle(run.latest_directory / "bundles/north/extra_trees")
    assert bundle.manifest.label == "Extra trees"


@pytest.mark.parametrize(
    ("name", "source"),
    [("centroids", MODEL_SOURCE), ("shallow", NETWORK_SOURCE)],
    ids=["tabular", "network"],
)
def test_model_example_passes_the_interface_tests(name, source, import_plugin, tmp_path):
    import_plugin(source)
    checks = [check for key, check in vars(test_model_interface).items() if key.startswith("test_")]
    assert checks
    for check in checks:
        check(*[name, tmp_path / "saved"][: len(inspect.signature(check).parameters)])


def test_model_example_is_bundled_and_loads_through_an_entry_point(import_plugin, tmp_path):
    import_plugin(MODEL_SOURCE + NETWORK_SOURCE)
    run = run_study(tmp_path, "centroids+shallow")
    assert read_auroc(run, "centroids") > 0.7
    bundles = run.latest_directory / "bundles/north"
    assert periop.load_bundle(bundles / "shallow").manifest.label == "Shallow network"

    result = load_label_in_subprocess(bundles / "centroids", tmp_path / "packages")
    assert "PeriopError: The model 'centroids' is neither built in nor" in result.stderr
    install_entry_point(tmp_path / "packages")
    result = load_label_in_subprocess(bundles / "centroids", tmp_path / "packages")
    assert result.stdout.strip() == "Shrunken centroids", result.stderr


def test_score_example_is_computed_for_a_site(import_plugin):
    import_plugin(SCORE_SOURCE)
    cohort = build_cohort_and_features()[0]
    scores = {score.name: score for score in compute_site_scores(cohort, "before_surgery")[0]}
    age, asa, albumin = cohort.cases["age", "asa", "preop_albumin"].to_numpy().T
    points = asa + (age >= 65) + (age >= 80) + (albumin < 3.5)
    expected = np.where(np.isnan(albumin), np.nan, points)
    np.testing.assert_array_equal(scores["reserve"].values, expected)
