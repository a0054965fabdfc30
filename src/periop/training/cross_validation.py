"""Fits and calibrates the models in every fold."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from periop.core.optional_dependencies import require_optional_dependency
from periop.core.parallel_execution import is_cluster_active, release_unused_memory, run_tasks
from periop.core.parameters import CalibrationSettings, DeviceName, TabularSettings
from periop.core.progress import track_progress
from periop.features.extraction import Features
from periop.models.base import FitResult, TrainingData
from periop.models.calibration import Calibration, fit_calibration
from periop.models.devices import translate_gpu_memory_errors
from periop.models.ensemble import recommend_model
from periop.models.histogram_calibration import fit_histogram_calibration
from periop.models.landmark_calibration import fit_landmark_calibration
from periop.models.registration import bind_registered_models
from periop.models.registry import MODELS, get_model_class
from periop.models.risk_model import RiskModel
from periop.models.tuning import tune_hyperparameters
from periop.preprocessing.preprocessor import EMPTY_MODEL_INPUTS
from periop.training.asa_baseline import find_scorable_cases, fit_scorable_cases
from periop.training.fold_preparation import PreparedFold, PreparedFolds, build_fold_training_data
from periop.training.model_effects import find_non_monotone_models
from periop.training.worker_limit import compute_worker_limit


@dataclass(frozen=True)
class FoldFitResults:
    """The fitted models of one family, by fold and name."""

    by_fold: tuple[dict[str, FitResult], ...]  # in the order of `PreparedFolds.folds`
    non_monotone_models: tuple[str, ...] = ()  # tabular models of the final fold, if checked


@dataclass(frozen=True)
class FittedFold:
    """A prepared fold with all of its fitted models."""

    prepared_fold: PreparedFold
    fit_results: dict[str, FitResult]
    # Tabular models that violate a risk direction which another keeps. Only set in the final fold.
    ineligible_models: tuple[str, ...] = ()

    def build_risk_model(self, model_name: str) -> RiskModel:
        """Combine the fold's preprocessor with the model and calibration of `model_name`."""
        fit = self.fit_results[model_name]
        return RiskModel(
            self.prepared_fold.preprocessor,
            fit.model,
            fit.calibration,
            landmark_calibration=fit.landmark_fit.calibration if fit.landmark_fit else None,
        )

    @property
    def recommended_model(self) -> str:
        """The best model, preferring one that is exportable, then monotone, then shareable."""
        fits = self.fit_results
        fits = {n: fit for n, fit in fits.items() if not fit.model.requires_pickle} or fits
        fits = {n: fit for n, fit in fits.items() if n not in self.ineligible_models} or fits
        fits = {n: fit for n, fit in fits.items() if not fit.model.stores_training_cases} or fits
        outcome = self.prepared_fold.build_training_data(
            EMPTY_MODEL_INPUTS, None, 0
        ).validation_outcome
        return recommend_model(fits, outcome)


@dataclass(frozen=True)
class FittedFolds:
    """Every fitted fold of a site."""

    folds: tuple[FittedFold, ...]

    @property
    def final_fold(self) -> FittedFold:
        """The fold whose models are bundled."""
        return self.folds[0]


def train_models(
    model_names: tuple[str, ...],
    features: Features,
    prepared_folds: PreparedFolds,
    settings: Any,
    seed: int,
    device: DeviceName,
    calibration_settings: CalibrationSettings | None = None,
) -> FoldFitResults:
    """Fit and calibrate models in every fold, on all local cores or on the Dask cluster.

    Args:
        model_names: Models of one family.
        features: The features of all eligible cases.
        prepared_folds: Each fold's rows and fitted preprocessor.
        settings: That family's section of the parameters.
        seed: The seed from which each fold's seed is derived.
        device: Where to train.
        calibration_settings: The calibration method, which is logistic by default.
    """
    if not model_names:
        return FoldFitResults(tuple({} for _ in prepared_folds.folds))
    arguments = model_names, features, settings, calibration_settings, seed, device
    train_fold = bind_registered_models(partial(_train_fold, *arguments), model_names)
    if settings.trials:
        require_optional_dependency("optuna", "Tuning")
    if settings.trials and is_cluster_active():  # which runs the trials: they outnumber the folds
        by_fold = tuple(map(train_fold, track_progress(prepared_folds.folds, "Folds")))
    else:
        worker_limit = compute_worker_limit(model_names, features, device)
        by_fold = tuple(run_tasks(train_fold, prepared_folds.folds, "Folds", worker_limit))
    if not (isinstance(settings, TabularSettings) and settings.monotone):
        return FoldFitResults(by_fold)
    final_fold = FittedFold(prepared_folds.folds[0], by_fold[0])
    risk_models = {name: final_fold.build_risk_model(name) for name in model_names}
    train_indices = final_fold.prepared_fold.fold.train_indices
    return FoldFitResults(
        by_fold, find_non_monotone_models(risk_models, features, train_indices, seed)
    )


def combine_models(
    ensemble_names: tuple[str, ...],
    prepared_folds: PreparedFolds,
    calibration_settings: CalibrationSettings | None,
    *parts: FoldFitResults,
) -> FittedFolds:
    """Merge the models in `parts` for each of `prepared_folds`, in the order of the registry.

    Then fit each of `ensemble_names` to their out-of-fold logits, and calibrate it as
    `calibration_settings` specify.
    """
    folds = []
    for fold_index, fold in enumerate(prepared_folds.folds):
        fits = {name: fit for part in parts for name, fit in part.by_fold[fold_index].items()}
        training_data = replace(
            fold.build_training_data(EMPTY_MODEL_INPUTS, None, seed=0), base_model_fits=dict(fits)
        )
        fits |= {
            name: fit_model(name, training_data, calibration_settings) for name in ensemble_names
        }
        fits = {name: fits[name] for name in MODELS if name in fits}
        folds.append(FittedFold(fold, fits))
    violators = tuple(name for part in parts for name in part.non_monotone_models)
    alternatives = set(folds[0].fit_results) - set(violators)
    if any(MODELS[name].family in ("tabular", "compact") for name in alternatives):
        folds[0] = replace(folds[0], ineligible_models=violators)
    return FittedFolds(tuple(folds))


def fit_model(
    model_name: str,
    training_data: TrainingData[Any],
    settings: CalibrationSettings | None = None,
) -> FitResult:
    """Fit `model_name` to `training_data`, and calibrate it out of fold as `settings` specify."""
    model_class = get_model_class(model_name)
    start_time = time.perf_counter()
    with translate_gpu_memory_errors(f"Training {model_name}"):
        model, oof_logits = model_class.fit(training_data)
    release_unused_memory()
    calibrate = partial(_fit_configured_calibration, settings=settings)
    outcome, logits, landmark_fit = training_data.validation_outcome, oof_logits, None
    if training_data.progress:
        progress = training_data.progress.take_rows(training_data.validation_indices)
        is_under_way = ~progress.is_finished
        landmark_fit = fit_landmark_calibration(
            outcome[is_under_way], logits[is_under_way], progress.minutes[is_under_way], calibrate
        )
        outcome, logits = outcome[progress.is_finished], logits[progress.is_finished]
    calibration = calibrate(outcome, logits)
    risk, seconds = calibration.compute_risk(logits), time.perf_counter() - start_time
    return FitResult(
        model, calibration, oof_logits, seconds, outcome, risk, landmark_fit=landmark_fit
    )


def _fit_configured_calibration(
    outcome: np.ndarray, logits: np.ndarray, settings: CalibrationSettings | None
) -> Calibration:
    if settings and settings.method == "histogram":
        return fit_histogram_calibration(outcome, logits, settings.bins)
    return fit_calibration(outcome, logits)


def _train_fold(
    model_names: tuple[str, ...],
    features: Features,
    settings: Any,
    calibration_settings: CalibrationSettings | None,
    seed: int,
    device: DeviceName,
    prepared_fold: PreparedFold,
) -> dict[str, FitResult]:
    with_sequences = any(MODELS[name].required_input == "series" for name in model_names)
    training_data = build_fold_training_data(
        prepared_fold, features, settings, seed, device, with_sequences=with_sequences
    )
    fit_and_calibrate = partial(fit_model, settings=calibration_settings)
    fits: dict[str, FitResult] = {}
    for name in model_names:
        is_scorable = find_scorable_cases(name, prepared_fold.preprocessor, features)
        tune_model = partial(tune_hyperparameters, name, fit_model=partial(fit_and_calibrate, name))
        fits[name] = fit_scorable_cases(
            tune_model,
            replace(training_data, base_model_fits=dict(fits)),
            prepared_fold.repeat_by_landmark(is_scorable[prepared_fold.fold.train_indices]),
        )
    return fits
