"""Harrell's bootstrap estimate of the optimistic bias of performance on the training rows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from periop.core.parallel_execution import run_tasks
from periop.core.parameters import DeviceName, PreprocessingSettings, TabularSettings
from periop.core.stratification import stratify_patients
from periop.evaluation.diagnostics import OptimismEstimates
from periop.evaluation.metrics import DISCRIMINATION_FUNCTIONS
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.folds import TRAIN_ONLY
from periop.models.registration import bind_registered_models
from periop.models.registry import MODELS, get_model_class
from periop.models.tabular.base import Hyperparameters
from periop.training.asa_baseline import find_scorable_cases
from periop.training.cross_validation import FittedFold
from periop.training.fold_preparation import build_fold_training_data, prepare_fold
from periop.training.worker_limit import compute_worker_limit


def estimate_optimism(
    final_fold: FittedFold,
    features: Features,
    cases: pl.DataFrame,
    predictors: Predictors,
    preprocessing_settings: PreprocessingSettings,
    tabular_settings: TabularSettings,
    refit_count: int,
    seed: int,
    device: DeviceName,
) -> OptimismEstimates | None:
    """Estimate the optimism in the discrimination of each tabular model.

    Each refit repeats preprocessing and feature selection, and keeps the tuned hyperparameters.

    Args:
        final_fold: The fold whose training patients are resampled.
        features: The features of `cases`.
        cases: The study cases, with `patient_id` and `outcome`.
        predictors: The candidate variables of each refit.
        preprocessing_settings: As used to prepare `final_fold`.
        tabular_settings: As used to train its models.
        refit_count: Number of bootstrap refits.
        seed: Seed of the resamples and of the fits.
        device: The device to train on.

    Returns:
        None if `refit_count` is 0 or there is no tabular model.
    """
    names = [name for name in final_fold.fit_results if MODELS[name].family == "tabular"]
    names = [name for name in names if name != "multitask"]  # a refit has no inner folds to weight
    if not (names and refit_count):
        return None
    training_data = build_fold_training_data(
        final_fold.prepared_fold, features, tabular_settings, seed, device
    )
    hyperparameters = {
        name: get_model_class(name).select_hyperparameters(training_data)[0] for name in names
    }
    outcome = cases["outcome"].to_numpy()
    if features.progress is None:  # only landmarks are computed from the sequences
        features = replace(features, sequences=None)
    refitter = _BootstrapRefitter(
        final_fold,
        features,
        outcome,
        predictors,
        preprocessing_settings,
        tabular_settings,
        hyperparameters,
        seed,
        device,
    )
    rows, rng = final_fold.prepared_fold.fold.train_indices, np.random.default_rng(seed)
    samples = [rows[resample_patients(cases[rows], rng)] for _ in range(refit_count)]
    (apparent, _), *refit_results = run_tasks(
        bind_registered_models(refitter.evaluate_refit, final_fold.fit_results),
        [rows, *samples],
        "Bootstrap refits",
        compute_worker_limit(names, features, device),
    )
    optimism = np.mean(
        [on_sample - on_original for on_sample, on_original in refit_results], axis=0
    )
    estimates = {
        "model": np.repeat(names, len(DISCRIMINATION_FUNCTIONS)),
        "metric": list(DISCRIMINATION_FUNCTIONS) * len(names),
        "apparent": apparent,
        "optimism": optimism,
    }
    return OptimismEstimates(refit_count, pl.DataFrame(estimates))


def resample_patients(cases: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Return row indices of `cases` for patients drawn with replacement by `rng`.

    The draw is stratified by outcome, so that both classes remain.
    """
    patient_keys = cases["patient_id"].rank("dense").to_numpy()
    patient_indices, has_event = stratify_patients(patient_keys, cases["outcome"].to_numpy())
    draws = [
        rng.choice(np.flatnonzero(stratum), stratum.sum()) for stratum in (has_event, ~has_event)
    ]
    draw_counts = np.bincount(np.concatenate(draws), minlength=len(has_event))
    return np.repeat(np.arange(len(cases)), draw_counts[patient_indices])


@dataclass(frozen=True)
class _BootstrapRefitter:
    final_fold: FittedFold
    features: Features
    outcome: np.ndarray
    predictors: Predictors
    preprocessing_settings: PreprocessingSettings
    tabular_settings: TabularSettings
    hyperparameters_by_model: dict[str, Hyperparameters]
    seed: int
    device: DeviceName

    def evaluate_refit(self, row_indices: np.ndarray) -> np.ndarray:
        """Refit on `row_indices`, and return the metrics on them and on the original rows."""
        original = self.final_fold.prepared_fold.fold
        fold = replace(
            original,
            train_indices=row_indices,
            inner_fold_ids=np.full(len(row_indices), TRAIN_ONLY),
        )
        prepared = prepare_fold(
            self.features, self.outcome, fold, self.predictors, self.preprocessing_settings
        )
        training_data = build_fold_training_data(
            prepared, self.features, self.tabular_settings, self.seed, self.device
        )
        inputs = prepared.preprocessor.transform(self.features.take_rows(original.train_indices))
        outcome = self.outcome[original.train_indices]
        on_sample: list[float] = []
        on_original: list[float] = []
        for name, hyperparameters in self.hyperparameters_by_model.items():
            is_scorable = find_scorable_cases(name, prepared.preprocessor, self.features)
            fit_indices = np.flatnonzero(prepared.repeat_by_landmark(is_scorable[row_indices]))
            model = get_model_class(name).refit_candidate(
                training_data, fit_indices, hyperparameters
            )
            scores = model.predict(inputs)
            for results, rows in (
                (on_sample, row_indices),
                (on_original, original.train_indices),
            ):
                indices = np.searchsorted(original.train_indices, rows[is_scorable[rows]])
                results += [
                    metric(outcome[indices], scores[indices])
                    for metric in DISCRIMINATION_FUNCTIONS.values()
                ]
        return np.array([on_sample, on_original])
