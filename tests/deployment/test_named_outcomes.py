"""Scoring, validation and monitoring of a bundle whose outcome is not death."""

from dataclasses import replace

import polars as pl
import pytest

import periop
from periop.bundle.bundle import Bundle
from periop.core.errors import PeriopError
from periop.deployment.monitoring_data import read_monitored_cases
from periop.deployment.site_dataset import SiteDataset
from periop.inference.batch import locate_site_files
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    get_bundle_path,
    get_mapping_path,
    make_site_with_text,
)

KIDNEY_MAPPING = TEXT_SITE_MAPPING.replace("preop_albumin}", "[preop_albumin, creatinine]}")
KIDNEY_MAPPING += "outcomes: {kidney_injury: {kind: kdigo}, icu: icu}\n"


@pytest.fixture(scope="module")
def kidney_bundle_path(scoring_site, tmp_path_factory):
    """Return a bundle of the scoring site, with its outcome renamed to kidney injury."""
    bundle = Bundle.load(get_bundle_path(scoring_site, "logistic"))
    fields = {"outcome": "kidney_injury", "outcome_label": "AKI", "outcome_is_death": False}
    site = bundle.manifest.site.model_copy(update=fields)
    path = tmp_path_factory.mktemp("kidney") / "bundle"
    replace(bundle, manifest=bundle.manifest.model_copy(update={"site": site})).save(path)
    return path


def write_kidney_site(directory, mapping=KIDNEY_MAPPING):
    """Write a site where every third patient has an injury. Return it with the expected labels."""
    site_data = make_site_with_text(seed=2, case_count=60)
    cases = site_data.cases.head(50)  # one operation for each patient
    labels = [int(index % 3 == 0) for index in range(50)]
    results = [
        cases.select("patient", time=time, item=pl.lit("creatinine"), value=value)
        for time, value in ((900, 1.0), (2000, pl.Series(labels) + 1.0))
    ]
    labs = pl.concat([site_data.labs, *results], how="vertical_relaxed")
    run = replace(site_data, cases=cases, labs=labs).write_files(directory, "south", mapping)
    return get_mapping_path(run), run.data_root, labels


def test_validation_and_monitoring_label_the_outcome_of_the_bundle(kidney_bundle_path, tmp_path):
    site, data_root, expected = write_kidney_site(tmp_path)
    dataset = SiteDataset.from_files(kidney_bundle_path, site, data_root)
    assert dataset.cohort.cases["outcome"].to_list() == expected
    assert any("definition of the outcome differs" in message for message in dataset.warnings)
    source = locate_site_files(site, data_root)
    _, metadata, cases, _ = read_monitored_cases(source, dataset.bundle.manifest)
    assert (metadata.outcome, cases["outcome"].to_list()) == ("kidney_injury", expected)


def test_death_never_substitutes_for_another_outcome(kidney_bundle_path, tmp_path):
    site, data_root, _ = write_kidney_site(tmp_path, TEXT_SITE_MAPPING)
    message = "The bundle predicts 'AKI'.*add outcomes.kidney_injury"
    with pytest.raises(PeriopError, match=message):
        SiteDataset.from_files(kidney_bundle_path, site, data_root)
    with pytest.raises(PeriopError, match=message):
        read_monitored_cases(
            locate_site_files(site, data_root), Bundle.load(kidney_bundle_path).manifest
        )


def test_scoring_reads_no_outcome_column_or_postoperative_table(kidney_bundle_path, tmp_path):
    table = "  peak: {file: absent, case_id: case, time: t, items: {postop_creatinine: v}}\n"
    risks = []
    for mapping in (TEXT_SITE_MAPPING, KIDNEY_MAPPING.replace("events:\n", f"events:\n{table}")):
        site, data_root, _ = write_kidney_site(tmp_path, mapping)
        risks.append(periop.score(kidney_bundle_path, site=site, data_root=data_root)["risk"])
    assert risks[0].notna().any()
    assert risks[0].equals(risks[1])
