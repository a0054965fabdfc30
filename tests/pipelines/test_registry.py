"""The graph and the catalog, without running anything."""

import inspect
import re
import subprocess
import sys
from typing import Any

import pytest
import yaml

from periop.pipeline_registry import register_pipelines
from periop.pipelines.stages import ALL_STAGES, create_reciprocal_validation, create_stages
from tests.pipeline_runs import REPOSITORY_ROOT, STAGES
from tests.pipelines.catalogs import open_catalog

ENTRIES = yaml.safe_load((REPOSITORY_ROOT / "conf" / "catalog.yml").read_text())


def list_stages(pipeline):
    return {node.namespace.split(".")[0] for node in pipeline.nodes}


def test_pipelines_have_expected_stages():
    pipelines = register_pipelines()
    expected = {"cohort": STAGES[:2], "prepare": STAGES[:4]} | {s: [s] for s in STAGES}
    expected |= dict.fromkeys(["full", "__default__", "reciprocal_validation"], STAGES)
    for name, stages in expected.items():
        assert list_stages(pipelines[name]) == set(stages), name


def list_pipelines():
    several_outcomes = [
        create_stages(ALL_STAGES, outcome_count=2),
        create_reciprocal_validation(1, 2),
    ]
    return [*register_pipelines().values(), create_reciprocal_validation(2), *several_outcomes]


def test_every_output_is_versioned_and_every_entry_is_used(run):
    catalog, used_entries = open_catalog(run), set()
    for pipeline in list_pipelines():
        for name in pipeline.all_outputs():
            assert catalog.config_resolver.resolve_pattern(name)["versioned"], name
        used_entries |= {
            name
            if name in catalog.config_resolver.config
            else catalog.config_resolver.match_dataset_pattern(name)
            for name in pipeline.datasets()
            if not name.startswith("param")
        }
    derived_entries = {name for name in used_entries if name.startswith(("outcome_", "all_"))}
    assert used_entries - derived_entries == set(ENTRIES)


def test_nodes_have_named_typed_arguments():
    for node in (node for pipeline in list_pipelines() for node in pipeline.nodes):
        for parameter in inspect.signature(node.func).parameters.values():
            assert parameter.kind == parameter.POSITIONAL_OR_KEYWORD, node.name
            assert parameter.annotation not in (parameter.empty, Any), node.name


def list_leaf_paths(values, path=()):
    if not isinstance(values, dict):
        return [path]
    return [leaf for key, value in values.items() for leaf in list_leaf_paths(value, (*path, key))]


def find_referenced_names(files):
    """Every word that follows a dot, is a key in brackets, or names a node's input."""
    source = " ".join(file.read_text("utf-8") for file in files)
    return set(re.findall(r'(?:\.|\["|params:)(\w+)', source))


def test_every_parameter_is_read():
    package = REPOSITORY_ROOT / "src" / "periop"
    reporting = set((package / "reporting").rglob("*.py"))  # describing one is not using it
    referenced = find_referenced_names(set(package.rglob("*.py")) - reporting)
    paths = list_leaf_paths(
        yaml.safe_load((REPOSITORY_ROOT / "conf" / "parameters.yml").read_text("utf-8"))
    )
    unread = {path for path in paths if path[-1] not in referenced}
    unread -= {("report", name) for name in find_referenced_names(reporting)}
    # Each of these sections goes whole to a model, as its grid of options.
    assert [path for path in unread if path[0] != "tabular" or path[1] not in referenced] == []


@pytest.mark.parametrize(
    "command",
    [
        ["-m", "kedro", "registry", "list"],
        ["-c", "from periop.cli.main import main; main()", "--help"],
    ],
)
def test_listing_and_help_import_no_heavy_library(command):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *command],
        cwd=REPOSITORY_ROOT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-2000:]
    imported = {line.split("|")[-1].strip().split(".")[0] for line in process.stderr.splitlines()}
    assert "periop" in imported
    assert not imported & {"torch", "shap", "transformers", "captum", "xgboost"}
