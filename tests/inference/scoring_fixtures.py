"""A small site with a text column, and a bundle of every available model trained on it."""

import json
from dataclasses import replace
from importlib.util import find_spec

import pandas as pd
import polars as pl
import pytest

from periop.models.registry import MODELS
from tests.flat_site import FLAT_SITE_MAPPING, create_run, generate_flat_site
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, wait_for_exit_code

AVAILABLE_MODELS = [
    name
    for name, entry in MODELS.items()
    if find_spec(entry.optional_dependency or "periop") and name != "multitask"  # one outcome here
]
TEXT_SITE_MAPPING = FLAT_SITE_MAPPING.replace("asa: asa}", "asa: asa, diagnosis_text: diagnosis}")


def make_site_with_text(seed=0, case_count=300):
    site_data = generate_flat_site(seed, case_count)
    diagnosis = pl.when(pl.col("asa") > 2).then(pl.lit("colon cancer")).otherwise(pl.lit("hernia"))
    return replace(site_data, cases=site_data.cases.with_columns(diagnosis=diagnosis))


@pytest.fixture(scope="session")
def scoring_site(cached_directory, request):
    overrides = {"models": "+".join(AVAILABLE_MODELS), "bundle.include_training_cases": True}
    if "bert_dnn" in AVAILABLE_MODELS:
        overrides["text.encoder"] = request.getfixturevalue("tiny_encoder")

    def train_models(directory):
        run = make_site_with_text().write_files(directory, mapping=TEXT_SITE_MAPPING)
        process = run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides)
        assert wait_for_exit_code(process) == 0, run.log_text

    return create_run(cached_directory("scoring_site", train_models))


def get_bundle_path(run, model_name):
    return run.latest_directory / "bundles" / run.site / model_name


def read_manifest_json(bundle_path):
    return json.loads((bundle_path / "manifest.json").read_bytes())


def get_mapping_path(run):
    return run.conf_directory / "sites" / f"{run.site}.yml"


def read_held_out_risks(run, model_name):
    return (
        run.read_table("predictions")
        .filter(model=model_name)
        .to_pandas()
        .set_index("case_id")["risk"]
    )


def to_site_frames(site_data):
    """Return the cases, and the other tables by name, in the site's own layout."""
    tables = {name: getattr(site_data, name).to_pandas() for name in ("chart", "labs")}
    return site_data.cases.to_pandas(), tables


def to_bundle_frames(site_data):
    """Return the cases and events in a bundle's own layout, computed independently of periop."""
    cases, tables = to_site_frames(site_data)
    labs = cases.merge(tables["labs"], on="patient").query("time < start").sort_values("time")
    chart = tables["chart"].merge(cases, on="case")
    return pd.DataFrame(
        {
            "case_id": cases["case"],
            **cases[["age", "sex", "asa"]],
            **({"diagnosis_text": cases["diagnosis"]} if "diagnosis" in cases else {}),
            "duration_minutes": cases["end"] - cases["start"],
            "preop_albumin": cases["case"].map(labs.groupby("case")["value"].last()),
        }
    ), pd.DataFrame(
        {
            "case_id": chart["case"],
            "minute": (chart["time"] - chart["start"]).round(1),
            "variable": chart["item"],
            "value": chart["value"],
        }
    )


def select_case_frames(site_data, case_id):
    cases, events = to_bundle_frames(site_data)
    return cases[cases["case_id"] == case_id], events[events["case_id"] == case_id]
