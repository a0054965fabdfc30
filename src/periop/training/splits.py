"""Assignment of patients to training, validation and test sets."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.core.parameters import SplitSettings, ValidationDesign
from periop.models.folds import FINAL_FOLD, MIN_TEST_DEATHS, TRAIN_ONLY
from periop.schema.cohort import SiteMetadata
from periop.schema.outcome_pooling import find_study_rows
from periop.schema.outcome_terms import OutcomeTerms, get_outcome_terms
from periop.training.group_folds import build_group_folds
from periop.training.patient_pool import PatientPool

logger = logging.getLogger(__name__)

MIN_VALIDATION_EVENTS = 50
MIN_PATIENTS_PER_CLASS = 8  # in any training set; each inner fold then has events in both parts
LARGE_COHORT_CASE_COUNT = 20_000
_SHARED_DESIGN_NOTE = (
    "All outcomes of the run share one assignment of patients. The rarest outcome, which is not "
    "this one, determines its design and stratification, as follows."
)


@dataclass(frozen=True)
class Fold:
    """Row indices into the study cases. Cross-validation folds are numbered from 1."""

    repeat: int
    number: int
    train_indices: np.ndarray
    test_indices: np.ndarray
    # For each training row, the inner fold that holds it out, or TRAIN_ONLY.
    inner_fold_ids: np.ndarray
    group: str | None = None  # the held-out group, under leave-one-group-out

    @property
    def is_first_repeat_test_fold(self) -> bool:
        """Whether the fold has test rows and belongs to the first repeat."""
        return self.repeat == 1 and len(self.test_indices) > 0


@dataclass(frozen=True)
class Splits:
    """The split design of one site, and its folds."""

    design: ValidationDesign
    design_reason: str
    assignment: pl.DataFrame  # `case_id` and `part`, for the first repeat
    folds: tuple[Fold, ...]  # the final fold first
    group_by: str | None = None


def make_splits(
    cases: pl.DataFrame,
    site: SiteMetadata,
    settings: SplitSettings,
    seed: int,
    *,
    has_series: bool,
    pool: PatientPool | None = None,
) -> Splits:
    """Split the study cases by patient, so that no patient is in two sets of any fold.

    Args:
        cases: `case_id`, `patient_id`, `outcome`, `operation_date` and `assigned_split`.
        site: Gives the name and the outcome for messages, and the design if the site fixes one.
        settings: The `split` parameters.
        seed: Seed of the assignment, which does not depend on the row order.
        has_series: Whether there are time series. If so, "auto" cross-validation uses fewer
            repeats and inner folds.
        pool: The cases of all the run's outcomes, if it has several. They are split instead, so
            that a patient has the same part for each, and the rows of `cases` are returned.

    Raises:
        PeriopError: If a set has too few events or non-events, a temporal split has no dates, or
            `settings.group_by` does not define valid groups.
    """
    pool = pool or PatientPool.from_cases(cases, site.outcome)
    rows, terms = find_study_rows(cases, pool.cases), get_outcome_terms(site)
    is_rarest = pool.rarest_outcome == site.outcome
    design_terms = terms if is_rarest else OutcomeTerms()
    design, reason = _choose_design(pool.rarest_cases, site, settings, design_terms)
    is_expensive = len(cases) > LARGE_COHORT_CASE_COUNT or (
        has_series and design in ("cross_validation", "leave_one_group_out")
    )
    inner_fold_count = settings.inner_folds
    if inner_fold_count == "auto":
        inner_fold_count = 3 if is_expensive else 5

    def make_fold(
        repeat: int, number: int, train: np.ndarray, test: np.ndarray, group: str | None = None
    ) -> Fold:
        training_cases = cases.select("patient_id", "outcome").filter(train[rows])
        _validate_class_counts(training_cases, site, group)
        quantiles = pool.draw_quantiles([seed, repeat, number, 1], train)
        is_validation = quantiles < settings.validation_share / (1 - settings.test_share)
        training_rows = rows[train[rows]]
        if inner_fold_count == 1 and pool.count_events(is_validation) >= MIN_VALIDATION_EVENTS:
            inner_fold_ids = np.where(is_validation[training_rows], 0, TRAIN_ONLY)
        else:
            inner_fold_ids = (
                quantiles[training_rows] * (3 if inner_fold_count == 1 else inner_fold_count)
            ).astype(int)
        train_indices, test_indices = np.flatnonzero(train[rows]), np.flatnonzero(test[rows])
        return Fold(repeat, number, train_indices, test_indices, inner_fold_ids, group)

    all_rows, repeats, notes = np.ones(len(pool.cases), bool), settings.repeats, list[str]()
    if settings.group_by:
        group_folds, notes = build_group_folds(pool.cases, rows, settings.group_by, site.name)
        folds = [make_fold(1, FINAL_FOLD, all_rows, ~all_rows)]
        folds += [make_fold(1, f.number, f.train_mask, f.test_mask, f.group) for f in group_folds]
    elif design == "cross_validation":
        if repeats == "auto":
            repeats = 1 if is_expensive else 5
            if repeats > 1 and not is_rarest and _supports_holdout(cases, settings):
                repeats = 1
                notes.append(f"This outcome has enough {terms.events} for a single repeat.")
        folds = [make_fold(1, FINAL_FOLD, all_rows, ~all_rows)]
        for repeat in range(1, repeats + 1):
            quantiles = pool.draw_quantiles([seed, repeat], all_rows)
            number = 1 + (quantiles * settings.folds).astype(int)
            folds += [
                make_fold(repeat, fold_number, number != fold_number, number == fold_number)
                for fold_number in range(1, settings.folds + 1)
            ]
    else:
        train, is_test = pool.separate_patients(_build_test_mask(pool, design, settings, seed))
        if excluded_count := int((~train & ~is_test)[rows].sum()):
            other_set = "training set" if is_rarest else "other set"
            notes.append(
                f"{excluded_count:,} operations are excluded from all sets, as they have no "
                f"date or assigned split, or their patient is in the {other_set}."
            )
        if cases["outcome"].filter(is_test[rows]).n_unique() < 2:
            raise PeriopError(
                f"The test set of {site.name} needs both {terms.events} and {terms.non_events} "
                f"for the outcome {site.outcome}. Use split.design=cross_validation, or a larger "
                "test set."
            )
        folds = [make_fold(1, FINAL_FOLD, train, is_test)]

    if design != "holdout" and cases["assigned_split"].is_not_null().any():
        notes.append("That design replaces the site's own split.")
    if settings.inner_folds == 1 and folds[0].inner_fold_ids.max() > 0:
        notes.append(
            f"A validation set would hold under {MIN_VALIDATION_EVENTS} {design_terms.events}, so "
            "three inner folds of the training rows take its place."
        )
    is_own_design = is_rarest or settings.group_by
    reason = " ".join([*([] if is_own_design else [_SHARED_DESIGN_NOTE]), reason, *notes])
    logger.info("%s: %s", site.name, reason)
    assignment = _build_assignment_table(cases, folds)
    return Splits(design, reason, assignment, tuple(folds), settings.group_by)


def _choose_design(
    cases: pl.DataFrame, site: SiteMetadata, settings: SplitSettings, terms: OutcomeTerms
) -> tuple[ValidationDesign, str]:
    """Return the design, and the reason for it as the report states it."""
    requested, prefix = settings.design, ""
    has_dates = cases["operation_date"].is_not_null().any()
    if settings.group_by:
        requested = "leave_one_group_out"
    elif settings.test_from or (requested == "temporal?" and has_dates):
        requested = "temporal"
    elif requested == "temporal?":
        requested, prefix = "auto", "The site has no dates, so a temporal split is not possible. "
    if (site.design if requested == "auto" else requested) == "temporal" and not has_dates:
        raise PeriopError(
            f"A temporal split needs dates, and the site '{site.name}' has none. Map cases.date "
            "or calendar times, or set another split.design and no split.test_from."
        )
    if requested != "auto":
        return requested, f"The parameters ask for a {_format_design(requested)} design."
    if site.design:
        return site.design, f"{prefix}The site fixes a {_format_design(site.design)} design."
    if cases["assigned_split"].is_not_null().any():
        return "holdout", f"{prefix}The site assigns its own training and test sets."
    event_count = int(cases["outcome"].sum())
    design: ValidationDesign = "cross_validation"
    if _supports_holdout(cases, settings):
        design = "holdout"
    return design, (
        f"{prefix}A test set would hold about {event_count * settings.test_share:.0f} "
        f"{terms.events} and a validation set {event_count * settings.validation_share:.0f}. A "
        f"holdout needs {MIN_TEST_DEATHS} and {MIN_VALIDATION_EVENTS}, so the design is "
        f"{_format_design(design)}."
    )


def _supports_holdout(cases: pl.DataFrame, settings: SplitSettings) -> bool:
    event_count = int(cases["outcome"].sum())
    return (
        event_count * settings.test_share >= MIN_TEST_DEATHS
        and event_count * settings.validation_share >= MIN_VALIDATION_EVENTS
    )


def _format_design(design: str) -> str:
    return design.replace("_", "-")


def _build_test_mask(
    pool: PatientPool, design: ValidationDesign, settings: SplitSettings, seed: int
) -> pl.Series:
    """Return true for the test set, false for the training set and null for neither."""
    if design == "temporal":
        sorted_dates = pool.rarest_cases["operation_date"].drop_nulls().sort()
        return pool.cases["operation_date"] >= (
            settings.test_from or sorted_dates[int(len(sorted_dates) * (1 - settings.test_share))]
        )
    if pool.cases["assigned_split"].is_not_null().any():
        return pool.cases["assigned_split"] == "test"
    quantiles = pool.draw_quantiles([seed], np.ones(len(pool.cases), bool))
    return pl.Series(quantiles < settings.test_share)


def _validate_class_counts(
    training_cases: pl.DataFrame, site: SiteMetadata, held_out_group: str | None
) -> None:
    terms, subject, remedy = get_outcome_terms(site), "A training set", "Supply more cases"
    if held_out_group is not None:
        subject = f"Without the group '{held_out_group}', the training set"
        remedy += ", or use another split.group_by or split.design"
    for value, description in ((1, terms.had_event), (0, terms.had_no_event)):
        count = training_cases.filter(outcome=value)["patient_id"].n_unique()
        if count < MIN_PATIENTS_PER_CLASS:
            raise PeriopError(
                f"{subject} of {site.name} holds {count} patients who {description}; no "
                f"model of {site.outcome} can be fitted and calibrated on fewer than "
                f"{MIN_PATIENTS_PER_CLASS}. {remedy}."
            )


def _build_assignment_table(cases: pl.DataFrame, folds: list[Fold]) -> pl.DataFrame:
    part = np.full(len(cases), "", dtype=object)
    final_fold, *other_folds = folds
    part[final_fold.train_indices] = "training"
    if (final_fold.inner_fold_ids == TRAIN_ONLY).any():
        part[final_fold.train_indices[final_fold.inner_fold_ids == 0]] = "validation"
    part[final_fold.test_indices] = "test"
    for fold in other_folds:
        if fold.repeat == 1:
            part[fold.test_indices] = f"fold {fold.number}"
    return cases.select("case_id", part=pl.Series(part.tolist())).filter(pl.col("part") != "")
