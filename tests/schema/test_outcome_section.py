"""Validation, defaults and inheritance of a mapping's `outcomes`."""

import pytest

from periop.core.errors import PeriopError
from periop.harmonization.outcomes import describe_outcome
from periop.schema.mapping import SiteMapping, load_mapping
from periop.schema.outcomes import NamedOutcome
from tests.pipeline_runs import REPOSITORY_ROOT
from tests.site_files import write_site


def load_outcomes(data_root, entries, prefix="cases: {file: cases}"):
    return load_mapping(str(write_site(data_root, f"{prefix}\noutcomes: {{{entries}}}")))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("../icu: a", "not a valid name"),
        ("icu admission: a", "not a valid name"),
        ("30: a", "not a valid name"),
        ("site: a", "reserved"),
        ("in_hospital: a", "reserved"),
        ("NUL: a", "reserved"),
        ("aki: a, AKI: b", "only in letter case"),
        ("x: {label: X}", "give column; time"),
        ("x: {colum: a}", "Did you mean 'column'"),
        ("x: {kind: kidgo}", "'kdigo'"),
        ("x: {kind: length_of_stay}", "needs above_days"),
        ("x: {time: t, status: s}", "needs within_days"),
        ("x: {column: a, within_days: 30}", "within_days does not apply"),
        ("x: {column: a, above: 0, below: 5}", "exactly one of"),
        ("x: {column: a, above: nan}", "finite"),
        ("x: {column: a, positive: y, negative: Y}", "listed under two"),
        ("x: {column: a, positive: []}", "at least one code"),
        ("death: {column: a, early_death: positive}", "does not apply to death"),
    ],
)
def test_invalid_entries_are_rejected(tmp_path, entries, message):
    with pytest.raises(PeriopError, match=message):
        load_outcomes(tmp_path, entries)


@pytest.mark.parametrize(
    ("entry", "is_death", "uses_sign_priors"),
    [
        ("x: {column: a, label: Death within 90 days}", True, True),
        ("x: {column: a, label: 1-year all-cause mortality}", True, True),
        ("died_90d: a", True, True),
        ("x: {column: a, label: Death or ICU}", False, False),
        ("x: {column: a, label: Death/stroke}", False, False),
        ("x: {column: a, label: Brain death}", False, False),
        ("death: {column: a, label: Readmission}", False, False),
        ("x: {column: a, label: Tod, is_death: true}", True, True),
        ("x: {column: a, uses_sign_priors: true}", False, True),
    ],
)
def test_death_is_inferred_conservatively(tmp_path, entry, is_death, uses_sign_priors):
    mapping = load_outcomes(tmp_path, entry)
    fields = describe_outcome(mapping, mapping.site_outcome, "before_surgery")
    assert (fields["outcome_is_death"], fields["uses_sign_priors"]) == (is_death, uses_sign_priors)


def test_extending_merges_an_entry_unless_its_kind_changes(tmp_path):
    entries = "long_stay: {above_days: 7}, icu_admission: {column: icu}"
    mapping = load_outcomes(tmp_path, entries, "extends: vitaldb")
    assert mapping.outcomes["long_stay"].get_label("") == "Postoperative stay over 7 days"
    assert mapping.outcomes["icu_admission"] == NamedOutcome.model_validate("icu")
    assert mapping.site_outcome == "in_hospital"
    assert SiteMapping.model_validate_json(mapping.model_dump_json()).outcomes == mapping.outcomes
    assert load_outcomes(tmp_path, "x: a", "extends: vitaldb\noutcome: null").site_outcome == "x"


def test_reference_page_documents_every_key():
    page = (REPOSITORY_ROOT / "docs/outcomes.md").read_text(encoding="utf-8")
    assert [key for key in NamedOutcome.model_fields if f"`{key}`" not in page] == []
