import logging

import pandas as pd

from periop.core.parameters import PreprocessingSettings, SplitSettings, load_parameters
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.registry import ResolvedModels, resolve_models
from periop.pipelines.tables import build_splits_table
from periop.schema.cohort import Cohort
from periop.schema.outcome_pooling import align_outcomes, count_events, pool_cohorts
from periop.training.fold_preparation import PreparedFolds, prepare_folds
from periop.training.patient_pool import PatientPool
from periop.training.splits import Splits, make_splits

logger = logging.getLogger(__name__)


def select_models(names: tuple[str, ...], predictors: Predictors) -> ResolvedModels:
    """Expand the model `names`, and skip optional ones whose inputs are not among `predictors`."""
    return resolve_models(names, predictors)


def select_outcome_models(
    names: tuple[str, ...],
    predictors: Predictors,
    cohorts: list[Cohort],
    other_cohorts: list[Cohort],
    uses_auxiliary_targets: bool,
) -> ResolvedModels:
    """Select the models for one of several outcomes.

    Args:
        names: The `models` parameter. `multitask` is optional, since one outcome is the commonest.
        predictors: The study's variables.
        cohorts: Each site's cohort for this outcome.
        other_cohorts: Each site's cohort for each other outcome.
        uses_auxiliary_targets: Whether a commoner outcome may serve this one.
    """
    event_counts = {cohort.site.name: count_events(cohort) for cohort in cohorts}
    has_commoner = any(count_events(c) > event_counts[c.site.name] for c in other_cohorts)
    if uses_auxiliary_targets:
        names = tuple("multitask?" if name == "multitask" else name for name in names)
    return resolve_models(
        names, predictors, has_auxiliary_outcomes=uses_auxiliary_targets and has_commoner
    )


def split_patients(
    cohort: Cohort,
    other_cohorts: list[Cohort],
    predictors: Predictors,
    settings: SplitSettings,
    seed: int,
) -> tuple[Splits, pd.DataFrame]:
    """Assign the patients of `cohort` to folds.

    Args:
        cohort: The site's cohort.
        other_cohorts: Its cohorts for the run's other outcomes, which get the same assignment.
        predictors: The study's variables. With series, `auto` chooses fewer folds and repeats.
        settings: The validation design.
        seed: The seed of the assignment.

    Returns:
        The row indices of each fold, and a table of each case's part.
    """
    if settings.group_by:
        _warn_of_unused_sizes(settings)
    pooled, has_series = pool_cohorts([cohort, *other_cohorts]), bool(predictors.series)
    pool = PatientPool(pooled.study_cases, pooled.site.outcome)
    folds = make_splits(
        cohort.study_cases, cohort.site, settings, seed, has_series=has_series, pool=pool
    )
    return folds, build_splits_table(cohort, folds.assignment).to_pandas()


def _warn_of_unused_sizes(settings: SplitSettings) -> None:
    """Name the changed `settings` that only other designs use, as an environment may have them."""
    defaults = load_parameters().split
    keys = ["folds", *(["test_share", "validation_share"] if settings.inner_folds != 1 else [])]
    for key in keys:
        if (value := getattr(settings, key)) != getattr(defaults, key):
            logger.warning(
                "split.%s=%s does not apply: leave_one_group_out has one fold for each group.",
                *(key, value),
            )


def concatenate_splits(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the sites' `tables` of parts."""
    return pd.concat(tables, ignore_index=True)


def fit_preprocessing(
    cohort: Cohort,
    other_cohorts: list[Cohort],
    features: Features,
    folds: Splits,
    predictors: Predictors,
    settings: PreprocessingSettings,
    uses_auxiliary_targets: bool,
) -> PreparedFolds:
    """Fit a preprocessor on the training rows of each fold.

    Args:
        cohort: The site's cohort, for the outcome.
        other_cohorts: Its cohorts for the run's other outcomes.
        features: The features of its eligible cases.
        folds: The row indices of each fold.
        predictors: The variables in `features`.
        settings: Imputation, scaling, text encoding and feature selection.
        uses_auxiliary_targets: Whether to add the commoner outcomes of the training rows.
    """
    outcome = cohort.study_cases["outcome"].to_numpy()
    prepared = prepare_folds(features, outcome, folds, predictors, settings)
    others = align_outcomes(cohort, other_cohorts) if uses_auxiliary_targets else {}
    return PreparedFolds(tuple(fold.attach_auxiliary_outcomes(others) for fold in prepared.folds))
