"""The statistical properties and consistency of simulated records."""

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from periop.simulation import records
from periop.simulation.cardiac import draw_cardiac_registry
from periop.simulation.intraoperative import IntraoperativeState
from periop.simulation.procedures import GENERAL_HOSPITAL_CASE_MIX, REFERRAL_CENTRE_CASE_MIX
from periop.simulation.records import draw_records
from periop.simulation.risk import CONDITION_LOG_ODDS, compute_true_risk


@pytest.fixture(scope="module")
def record_batches():
    return list(draw_records(GENERAL_HOSPITAL_CASE_MIX, 6000, seed=3))


@pytest.fixture(scope="module")
def operations(record_batches):
    return pl.concat(batch.operations for batch in record_batches)


def test_hospital_matches_published_inspire_statistics(record_batches, operations):
    assert 0.007 < operations["risk"].mean() < 0.013
    assert 450 < sum(len(batch.intraoperative_events) for batch in record_batches) / 6000 < 550
    assert operations["patient_id"].n_unique() / 6000 == pytest.approx(99886 / 130960, abs=0.03)
    bins = operations.filter(anaesthesia="General")["surgery_bins"]
    assert bins.median() == pytest.approx(21, abs=1)
    assert bins.log().std() == pytest.approx(0.72, abs=0.05)
    assert (bins < 3).any()


def test_death_counts_match_true_risk(operations):
    single_operation_stays = operations.filter(pl.col("stay_id").is_unique())
    for _, group in single_operation_stays.group_by(pl.col("risk") > 0.03):
        expected = group["risk"].sum()
        assert abs(group["fatal"].sum() - expected) < 3 * np.sqrt(expected)


def test_patient_times_are_ordered_and_end_at_death(operations):
    def get_previous(name):
        return pl.col(name).shift().over("patient_id")

    is_new_stay = pl.col("stay_id") != get_previous("stay_id")
    checks = operations.select(
        starts_at_zero=pl.col("admission").min().over("patient_id") == 0,
        within_stay=(pl.col("admission") <= pl.col("entry"))
        & (pl.col("end") < pl.col("discharge")),
        no_overlap=pl.col("entry") > get_previous("end"),
        stays_in_order=~is_new_stay | (pl.col("admission") > get_previous("discharge")),
        death_in_stay=pl.col("death").is_between("end", "discharge", closed="none"),
        death_iff_fatal=pl.col("death").is_not_null() == pl.col("fatal"),
        no_stay_after_death=~(is_new_stay & get_previous("fatal")),
    )
    assert [name for name in checks.columns if not checks[name].all()] == []


def test_postoperative_creatinine_changes_no_preoperative_result(monkeypatch):
    def draw_results():
        batch = next(draw_records(GENERAL_HOSPITAL_CASE_MIX, 300, seed=3))
        results = batch.labs.filter(item="creatinine").rename({"minute": "entry"})
        join_options = {"on": "entry", "by": "patient_id", "check_sortedness": False}
        return len(results), batch.operations.join_asof(results, **join_options)

    result_count, operations = draw_results()
    monkeypatch.setattr(records, "add_postoperative_creatinine", lambda labs, *_: labs)
    original_count, original_operations = draw_results()
    assert result_count > original_count + 300
    assert operations.equals(original_operations)


def test_vasopressor_use_is_associated_with_risk(record_batches, operations):
    events = pl.concat(batch.intraoperative_events for batch in record_batches)
    pressor_cases = events.filter(item="nepi").select("case_id")
    treated = operations.join(pressor_cases, on="case_id", how="semi")
    assert treated["risk"].median() > 5 * operations["risk"].median()


def test_hospitals_with_same_seed_differ_in_case_mix(operations):
    referral = next(draw_records(REFERRAL_CENTRE_CASE_MIX, 2000, seed=3)).operations
    assert referral["age"].mean() > operations["age"].mean() + 3
    cardiac_fraction = pl.col("site").eq("cardiovascular").mean()
    assert referral.select(cardiac_fraction).item() > operations.select(cardiac_fraction).item()


@pytest.mark.parametrize(("site", "weight"), [("other", 1), ("central_nervous_system", 1.5)])
def test_true_risk_matches_documented_formula(site, weight):
    case = {"age": 76, "female": False, "illness": 1.0, "acuity": 0.5, "severity": 0.5}
    case |= {"emergency": True, "surgery_bins": 21, "site": site}
    case |= {code: code == "I50" for code in CONDITION_LOG_ODDS}
    bins = np.arange(-2, 22)
    zeros = np.zeros(len(bins))
    # Four bins of shock end at closure; the fifth is after surgery and does not count.
    shock = (bins >= 17).astype(float)
    is_during_surgery = (bins >= 0) & (bins < 21)
    state = IntraoperativeState(
        zeros.astype(int), bins, is_during_surgery, shock, zeros, zeros, zeros
    )
    expected = -6.75 + 0.4 + 0.2 + 0.6 + 0.45 + 0.5 + 0.4 + 0.4 + 0.6 * weight * np.log(2) + 0.8
    assert logit(compute_true_risk(pl.DataFrame([case]), state)) == pytest.approx([expected])


def test_cardiac_registry_mortality_is_about_8_percent():
    registry = draw_cardiac_registry(20000, seed=1)
    assert registry["died_30_days"].mean() == pytest.approx(0.08, abs=0.01)
    assert registry.filter(mace=1)["any_complication"].min() == 1
