"""One assignment of patients for several outcomes, whose labels are known for different cases."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest

from periop.core.parameters import load_parameters
from periop.schema.cohort import Cohort, SiteMetadata
from periop.schema.outcome_pooling import align_outcomes, pool_cohorts
from periop.training.patient_pool import PatientPool
from periop.training.splits import make_splits
from tests.training.test_splits import generate_cases

EVENT_RATES = {"rare": 0.12, "common": 0.5, "intermediate": 0.3}


def generate_cohorts(seed, patient_count=1000, event_rates=EVENT_RATES):
    """Each outcome is unknown for a random third of the cases."""
    rng = np.random.default_rng(seed)
    cases = generate_cases(patient_count, seed=seed).with_row_index("case_index")
    is_excluded = pl.Series(rng.random(len(cases)) < 0.02)
    cases, cohorts = cases.with_columns(exclusion=pl.when(is_excluded).then(pl.lit("Age"))), []
    for name, rate in event_rates.items():
        is_event, is_known = (pl.Series(rng.random(len(cases)) < p) for p in (rate, 0.67))
        labelled = cases.with_columns(outcome=pl.when(is_known).then(is_event.cast(pl.Int8)))
        site = SiteMetadata(
            name="here", title="", outcome=name, outcome_definition="", outcome_is_death=False
        )
        cohorts.append(Cohort(site, {}, labelled, pl.LazyFrame(), pl.DataFrame(), pl.DataFrame()))
    return cohorts


def split_cohort(cohort, run_cohorts=(), **settings):
    pool = None
    if run_cohorts:
        pooled = pool_cohorts(run_cohorts)
        pool = PatientPool(pooled.study_cases, pooled.site.outcome)
    settings = load_parameters(split=settings).split
    return make_splits(cohort.study_cases, cohort.site, settings, 1, has_series=False, pool=pool)


def list_fold_contents(splits):
    return [[np.asarray(value).tolist() for value in vars(fold).values()] for fold in splits.folds]


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {"design": "cross_validation", "repeats": 2, "folds": 3}),
        (1, {"design": "holdout", "inner_folds": 1, "validation_share": 0.4}),
        (2, {"design": "temporal"}),
    ],
)
def test_patient_has_one_part_and_rarest_outcome_keeps_its_own_splits(seed, settings):
    cohorts = generate_cohorts(seed)
    splits = [split_cohort(cohort, cohorts, **settings) for cohort in cohorts]
    assert list_fold_contents(splits[0]) == list_fold_contents(split_cohort(cohorts[0], **settings))

    parts = pl.concat(s.assignment for s in splits).join(cohorts[0].cases, on="case_id")
    assert parts.select("patient_id", "part").n_unique() == parts["patient_id"].n_unique()
    assert parts["part"].n_unique() == (2 if settings["design"] == "temporal" else 3)
    for folds in zip(*(s.folds for s in splits), strict=True):
        patients = [(c.study_cases["patient_id"], f) for c, f in zip(cohorts, folds, strict=True)]
        training = {patient for ids, fold in patients for patient in ids[fold.train_indices]}
        assert not any(training & set(ids[fold.test_indices]) for ids, fold in patients)
    if settings["design"] != "temporal":
        assert [len(s.assignment) for s in splits] == [len(c.study_cases) for c in cohorts]

    for order in list(permutations(cohorts))[1::2]:
        reordered = split_cohort(cohorts[1], order, **settings)
        assert list_fold_contents(reordered) == list_fold_contents(splits[1])


def test_rarest_outcome_decides_design_and_common_one_needs_a_single_repeat():
    cohorts = generate_cohorts(0)
    assert split_cohort(cohorts[1]).design == "holdout"
    splits = [split_cohort(cohort, cohorts) for cohort in cohorts]
    assert {s.design for s in splits} == {"cross_validation"}
    assert [s.folds[-1].repeat for s in splits] == [5, 1, 5]
    assert "rarest outcome" in splits[1].design_reason
    assert "death" not in splits[1].design_reason
    assert split_cohort(cohorts[1], cohorts, repeats=2).folds[-1].repeat == 2


def test_aligned_outcome_is_nan_where_unknown():
    first, second, _ = generate_cohorts(0, patient_count=100)
    labels = dict(second.study_cases.select("case_id", "outcome").rows())
    expected = [labels.get(case_id, np.nan) for case_id in first.study_cases["case_id"]]
    np.testing.assert_array_equal(align_outcomes(first, [second])["common"], expected)
