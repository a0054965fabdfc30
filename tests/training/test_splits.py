from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from periop.core.errors import PeriopError
from periop.core.parameters import load_parameters
from periop.models.folds import TRAIN_ONLY, get_validation_indices
from periop.schema.cohort import SiteMetadata
from periop.training.splits import make_splits

START_DATE = date(2020, 1, 1)


def generate_cases(patient_count=1000, death_count=100, max_operations=3, seed=0):
    """Generate cases in which `death_count` patients die after their last operation."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(
        np.arange(patient_count), rng.integers(1, max_operations + 1, patient_count)
    )
    is_last_case = np.r_[np.diff(patient) > 0, True]
    days = rng.integers(1000, size=len(patient)).tolist()
    return pl.DataFrame(
        {
            "case_id": [f"c{n}" for n in range(len(patient))],
            "patient_id": [f"p{n}" for n in patient],
            "outcome": (is_last_case & (patient < death_count)).astype(np.int8),
            "operation_date": [START_DATE + timedelta(day) for day in days],
        }
    ).with_columns(assigned_split=pl.lit(None, pl.String))


def split_cases(cases, seed=1, site_design=None, has_series=False, **settings):
    site = SiteMetadata(
        name="here", title="", outcome="30_day", outcome_definition="", design=site_design
    )
    settings = load_parameters(split=settings).split
    return make_splits(cases, site, settings, seed, has_series=has_series)


@pytest.mark.parametrize("design", ["holdout", "cross_validation", "temporal"])
@pytest.mark.parametrize("seed", range(3))
def test_folds_are_disjoint_by_patient(design, seed):
    cases = generate_cases(seed=seed)
    patient, outcome = cases["patient_id"].to_numpy(), cases["outcome"].to_numpy()
    for fold in split_cases(cases, seed, design=design, repeats=2).folds:
        assert not set(patient[fold.train_indices]) & set(patient[fold.test_indices])
        assert len(set(zip(patient[fold.train_indices], fold.inner_fold_ids, strict=True))) == len(
            set(patient[fold.train_indices])
        )
        assert np.ptp(np.bincount(fold.inner_fold_ids, outcome[fold.train_indices])) <= 1


def test_holdout_is_stratified_7_2_1():
    cases = generate_cases(10_000, 600, max_operations=1)
    assignment = split_cases(cases, design="holdout", inner_folds=1).assignment.join(
        cases, on="case_id"
    )
    sizes = assignment.group_by("part").agg(pl.len(), pl.col("outcome").sum()).sort("part").rows()
    assert sizes == [("test", 2000, 120), ("training", 7000, 420), ("validation", 1000, 60)]


def test_small_validation_set_falls_back_to_inner_folds():
    splits = split_cases(generate_cases(), design="holdout", inner_folds=1)
    assert set(splits.folds[0].inner_fold_ids) == {0, 1, 2}
    assert "under 50 deaths" in splits.design_reason


def test_repeats_partition_cases_and_final_fold_trains_on_all():
    cases = generate_cases()
    final_fold, *folds = split_cases(cases, design="cross_validation", folds=4, repeats=2).folds
    assert (len(final_fold.train_indices), len(final_fold.test_indices)) == (len(cases), 0)
    for repeat in (1, 2):
        test_sets = [fold.test_indices for fold in folds if fold.repeat == repeat]
        assert sorted(np.concatenate(test_sets)) == list(range(len(cases)))
        assert [cases["outcome"][rows].sum() for rows in test_sets] == [25] * 4
    assert set(folds[0].test_indices) != set(folds[4].test_indices)


@pytest.mark.parametrize(
    ("death_count", "options", "design"),
    [
        (499, {}, "cross_validation"),
        (500, {}, "holdout"),
        (500, {"validation_share": 0.09}, "cross_validation"),
        (600, {"test_share": 0.15}, "cross_validation"),
        (100, {"site_design": "holdout"}, "holdout"),
        (100, {"site_design": "holdout", "design": "cross_validation"}, "cross_validation"),
    ],
)
def test_design_precedence_is_parameters_site_death_count(death_count, options, design):
    assert split_cases(generate_cases(2000, death_count), repeats=1, **options).design == design


def test_temporal_split_tests_later_cases_and_counts_exclusions():
    cases, cutoff_date = generate_cases(), date(2022, 1, 1)
    splits = split_cases(cases, design="temporal", test_from=cutoff_date)
    (fold,) = splits.folds
    assert (
        cases["operation_date"][fold.train_indices].max()
        < cutoff_date
        <= cases["operation_date"][fold.test_indices].min()
    )
    assert f"{len(cases) - len(splits.assignment)} operations are excluded" in splits.design_reason
    assert len(splits.assignment) == len(fold.train_indices) + len(fold.test_indices) < len(cases)


def test_temporal_split_requires_dates_unless_optional():
    undated = generate_cases().with_columns(operation_date=pl.lit(None, pl.Date))
    with pytest.raises(PeriopError, match="temporal split needs dates"):
        split_cases(undated, design="temporal")
    assert split_cases(generate_cases(), design="temporal?").design == "temporal"
    splits = split_cases(undated, design="temporal?", repeats=1)
    assert splits.design == "cross_validation"
    assert "no dates" in splits.design_reason


def test_test_from_requires_temporal_or_auto_design():
    with pytest.raises(PeriopError, match="test_from needs design"):
        split_cases(generate_cases(), design="holdout", test_from=date(2022, 1, 1))
    assert (
        split_cases(generate_cases(), design="auto", test_from=date(2022, 1, 1)).design
        == "temporal"
    )


def test_auto_design_uses_assigned_split():
    is_test = pl.col("patient_id").rank("dense") % 3 == 0
    cases = generate_cases().with_columns(
        assigned_split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    )
    splits = split_cases(cases, design="auto")
    assert splits.design == "holdout"
    assert (
        splits.folds[0].test_indices.tolist()
        == (cases["assigned_split"] == "test").arg_true().to_list()
    )


def test_assigned_split_excludes_training_patients_from_test_set():
    cases = generate_cases().with_columns(
        assigned_split=pl.when(pl.int_range(pl.len()) % 2 == 0)
        .then(pl.lit("test"))
        .otherwise(pl.lit("train"))
    )
    (fold,) = split_cases(cases, design="holdout").folds
    assert fold.train_indices.tolist() == list(range(1, len(cases), 2))
    train_patients = cases["patient_id"][fold.train_indices].implode()
    assert cases[fold.test_indices].equals(
        cases.filter(~pl.col("patient_id").is_in(train_patients))
    )


def test_assignment_depends_on_seed_and_not_on_row_order():
    def get_assignment(cases, seed):
        return dict(split_cases(cases, seed, design="holdout").assignment.rows())

    assert (
        get_assignment(generate_cases(), 1)
        == get_assignment(generate_cases().reverse(), 1)
        != get_assignment(generate_cases(), 2)
    )


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        (generate_cases(death_count=8), {"design": "holdout"}, "holds 6 patients who died"),
        (
            generate_cases(),
            {"design": "temporal", "test_from": date(2030, 1, 1)},
            "test set of here needs",
        ),
        (
            generate_cases(),
            {"design": "temporal", "test_from": date(2010, 1, 1)},
            "holds 0 patients",
        ),
    ],
)
def test_set_with_too_few_deaths_is_rejected(cases, options, message):
    with pytest.raises(PeriopError, match=message):
        split_cases(cases, **options)


def test_validation_indices_are_ordered_by_fold():
    assert get_validation_indices(np.array([1, TRAIN_ONLY, 0, 1, 0])).tolist() == [2, 4, 0, 3]
