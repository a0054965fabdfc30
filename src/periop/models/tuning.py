"""Hyperparameter search with Optuna, on the inner folds of the training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from periop.core.parallel_execution import stream_tasks
from periop.core.parameters import TabularSettings
from periop.models.base import FitResult, TrainingData, compute_calibrated_log_loss
from periop.models.tabular.base import compute_objective

# Trials are proposed this many at a time, with or without a cluster, so that results are equal.
TRIAL_BATCH_SIZE = 4

_NETWORK_SEARCH_SPACE = {
    "learning_rate": (3e-4, 1e-2),
    "weight_decay": (1e-3, 0.5),
    "dropout": (0.02, 0.5),
    "variable_dropout": (0.02, 0.5),
}
# The bounds of each range, which is searched on a log scale. Integer bounds give integer values.
SEARCH_SPACES: dict[str, dict[str, tuple[float, float]]] = {
    "prime_moe": _NETWORK_SEARCH_SPACE
    | {"prime_moe.experts": (1, 6), "prime_moe.expert_size": (8, 64)},
    "lstm": _NETWORK_SEARCH_SPACE | {"lstm.hidden_size": (16, 256)},
    "gru_d": _NETWORK_SEARCH_SPACE | {"gru_d.hidden_size": (16, 128)},
    "dnn": _NETWORK_SEARCH_SPACE | {"dnn.hidden_size": (16, 256)},
    "bert_dnn": _NETWORK_SEARCH_SPACE | {"dnn.hidden_size": (16, 256)},
    "xgboost": {
        "xgboost.max_depth": (1, 8),
        "xgboost.min_child_weight": (0.3, 30.0),
        "xgboost.subsample": (0.3, 1.0),
        "xgboost.colsample_bytree": (0.05, 1.0),
        "xgboost.colsample_bynode": (0.1, 1.0),
        "xgboost.reg_lambda": (0.5, 200.0),
    },
    "random_forest": {"random_forest.min_leaf_cases": (1, 100)},
}


def tune_hyperparameters(
    model_name: str,
    training_data: TrainingData[Any],
    fit_model: Callable[[TrainingData[Any]], FitResult],
) -> FitResult:
    """Return the best fit among the configured settings and `settings.trials` proposals.

    Args:
        model_name: A model without an entry in `SEARCH_SPACES` is fitted once.
        training_data: The training rows and the configured settings.
        fit_model: Fits and calibrates the model. It may be sent to a worker process.

    Returns:
        The fit with the lowest validation loss. Its `duration_seconds` covers all trials.
    """
    best_fit = fit_model(training_data)
    if model_name not in SEARCH_SPACES or not (trial_count := training_data.settings.trials):
        return best_fit
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=training_data.seed))
    best_loss = _compute_trial_loss(training_data, best_fit)
    duration_seconds, best_description = best_fit.duration_seconds, "the configured settings"
    for start in range(0, trial_count, TRIAL_BATCH_SIZE):
        trials = [study.ask() for _ in range(min(TRIAL_BATCH_SIZE, trial_count - start))]
        proposals = [_suggest_hyperparameters(trial, SEARCH_SPACES[model_name]) for trial in trials]
        fits = stream_tasks(
            partial(_run_trial, fit_model, training_data), proposals, f"Tuning {model_name}"
        )
        for trial, proposal, trial_fit in zip(trials, proposals, fits, strict=True):
            study.tell(trial, loss := _compute_trial_loss(training_data, trial_fit))
            duration_seconds += trial_fit.duration_seconds
            if loss < best_loss:
                best_fit, best_loss = trial_fit, loss
                best_description = ", ".join(
                    f"{key} {value:.3g}" for key, value in proposal.items()
                )
    description = (
        f" A hyperparameter search of {trial_count} trials on the inner folds (Optuna's TPE "
        f"sampler) selected {best_description}."
    )
    return replace(best_fit, duration_seconds=duration_seconds, tuning_description=description)


def _suggest_hyperparameters(
    trial: Any, search_space: dict[str, tuple[float, float]]
) -> dict[str, float]:
    hyperparameters = {}
    for key, (low, high) in search_space.items():
        suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        hyperparameters[key] = suggest(key, low, high, log=True)
    return hyperparameters


def _run_trial(
    fit_model: Callable[[TrainingData[Any]], FitResult],
    training_data: TrainingData[Any],
    hyperparameters: dict[str, float],
) -> FitResult:
    settings = training_data.settings.copy_with_overrides(hyperparameters)
    return fit_model(replace(training_data, settings=settings))


def _compute_trial_loss(training_data: TrainingData[Any], fit_result: FitResult) -> float:
    settings = training_data.settings
    if isinstance(settings, TabularSettings) and settings.objective != "log_loss":
        return compute_objective(training_data, fit_result.oof_logits)
    return compute_calibrated_log_loss(
        training_data.validation_outcome, fit_result.oof_logits, fit_result.calibration
    )
