"""Validation, recalibration and monitoring of a bundle whose outcome is not death."""

from dataclasses import replace

import pytest

import periop
from tests.deployment.test_external_site import make_shifted_site, run_command
from tests.inference.scoring_fixtures import get_bundle_path, get_mapping_path
from tests.outcome_wording import (
    capture_figure_texts,
    find_death_words,
    read_report_text,
    save_icu_bundle,
)

ICU_SITE_MAPPING = """
format_version: 1
cases:
  {file: cases, case_id: case, patient_id: patient, start: start, end: end, date: day,
   columns: {age: age, sex: sex, asa: asa, diagnosis_text: diagnosis}}
outcomes:
  icu_stay: {label: ICU stay, column: icu}
events:
  chart:
    {file: chart, case_id: case, time: time, item: item, value: value, same_names: [hr, nepi, eph]}
  labs:
    {file: labs, patient_id: patient, time: time, item: item, value: value,
     same_names: preop_albumin}
"""


@pytest.fixture(scope="module")
def icu_site_paths(scoring_site, tmp_path_factory):
    directory, site_data = tmp_path_factory.mktemp("icu"), make_shifted_site(300)
    site_data = replace(site_data, cases=site_data.cases.rename({"died": "icu"}))
    run = site_data.write_files(directory, "south", ICU_SITE_MAPPING)
    bundle_path = save_icu_bundle(get_bundle_path(scoring_site, "logistic"), directory / "bundle")
    return bundle_path, get_mapping_path(run), run.data_root


@pytest.mark.parametrize("command_name", ["validate", "monitor"])
def test_report_has_no_word_of_death(icu_site_paths, tmp_path, monkeypatch, command_name):
    figure_texts = capture_figure_texts(monkeypatch)
    output = run_command(command_name, icu_site_paths, "--out", tmp_path)
    text = read_report_text(tmp_path)
    assert "Missed events" in text
    assert "ICU stay" in text
    assert find_death_words("\n".join([output, text, *figure_texts])) == []


def test_recalibrated_bundle_has_no_word_of_death(icu_site_paths, tmp_path):
    bundle_path = tmp_path / "local"
    output = run_command("recalibrate", icu_site_paths, "--out", bundle_path)
    model_card = (bundle_path / "model_card.txt").read_text("utf-8")
    model_warnings = periop.score(bundle_path, *icu_site_paths[1:])["model_warnings"][0]
    assert "patients who had the outcome" in output
    assert "- ICU stay" in model_card
    assert "Recalibrated on few events" in model_warnings
    assert find_death_words(output + model_card + model_warnings) == []
    with pytest.raises(periop.PeriopError, match="Too few events or non-events"):
        periop.recalibrate(*icu_site_paths, tmp_path / "slope", method="slope")
