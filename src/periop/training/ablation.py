"""Ablation of PRIME-MoE: retraining with one component changed at a time."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.core.parallel_execution import run_tasks
from periop.core.parameters import AblationSettings, DeviceName, NetworkSettings
from periop.evaluation.bootstrap import (
    BootstrapSample,
    compute_difference_interval,
    compute_percentile_interval,
)
from periop.evaluation.metrics import METRIC_FUNCTIONS, BootstrapMetrics
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.models.base import TrainingData
from periop.models.calibration import fit_calibration
from periop.models.devices import translate_gpu_memory_errors
from periop.models.folds import TRAIN_ONLY
from periop.models.registry import get_model_class
from periop.preprocessing.preprocessor import ModelInputs
from periop.schema.cohort import Cohort
from periop.training.fold_preparation import PreparedFold, PreparedFolds, build_fold_training_data
from periop.training.worker_limit import compute_worker_limit

LEARNING_CURVE_GROUP = "Fraction of the training rows"


@dataclass(frozen=True)
class AblationArm:
    """One variant of the reference network, its inputs or its training set."""

    group: str
    label: str
    model_name: str = "prime_moe"
    overrides: dict[str, Any] = field(default_factory=dict)  # of the `networks` parameters
    masked_inputs: Literal["series", "static"] | None = None
    train_fraction: float = 1


@dataclass(frozen=True)
class AblationResults:
    """The metrics and predictions of every ablation arm.

    Attributes:
        results: `question`, `arm`, `share`, `parameters`, `metric`, the mean over seeds as
            `value`, `low`, `high`, `seed_sd`, and `difference`, `difference_low` and
            `difference_high` from the first arm.
        predictions: `arm`, `seed`, `case_id`, `outcome`, `risk`.
    """

    results: pl.DataFrame
    predictions: pl.DataFrame
    seed_count: int


def list_ablation_arms(
    network_settings: NetworkSettings, settings: AblationSettings
) -> list[AblationArm]:
    """List the arms that `settings` selects, as variants of PRIME-MoE in `network_settings`.

    The reference comes first. It has no additive branch, which would mask the effect of the LSTMs.
    """
    moe_settings = network_settings.prime_moe
    arms = [AblationArm("Reference", f"PRIME-MoE with {moe_settings.experts} experts")]
    arms += [
        AblationArm("Number of experts", f"K = {count}", overrides={"prime_moe.experts": count})
        for count in settings.experts
        if count != moe_settings.experts
    ]
    arms += [
        AblationArm(
            "Gating", "Experts joined without a router", overrides={"prime_moe.gating": False}
        ),
        AblationArm("Inputs", "Baseline predictors only", masked_inputs="series"),
        AblationArm("Inputs", "Time series only", masked_inputs="static"),
        AblationArm("Other networks", "GRU-D", "gru_d"),
    ]
    if moe_settings.curve_penalty:
        overrides = {"prime_moe.curve_penalty": moe_settings.curve_penalty}
        arms.append(AblationArm("Other networks", "With the additive branch", overrides=overrides))
    return arms + [
        AblationArm(
            LEARNING_CURVE_GROUP, f"{100 * fraction:g}% of the rows", train_fraction=fraction
        )
        for fraction in settings.shares
    ]


def run_ablation(
    cohort: Cohort,
    predictors: Predictors,
    features: Features,
    prepared_folds: PreparedFolds,
    network_settings: NetworkSettings,
    settings: AblationSettings,
    resample_count: int,
    seed: int,
    device: DeviceName,
) -> AblationResults:
    """Train every arm with each seed on the folds of the first repeat, and compare the arms.

    Args:
        cohort: The training site.
        predictors: Must include time series.
        features: The features of the study cases of `cohort`.
        prepared_folds: The folds with their fitted preprocessing.
        network_settings: The settings that each arm overrides.
        settings: Selects the arms and the number of seeds.
        resample_count: Number of bootstrap resamples.
        seed: The first of the consecutive training seeds, and the seed of the bootstrap.
        device: The device to train on.

    Raises:
        PeriopError: If `predictors` has no time series, or is for `during_surgery`.
    """
    if not predictors.series or predictors.prediction_time == "during_surgery":
        raise PeriopError(
            "The ablation is of PRIME-MoE, which needs intraoperative series of finished "
            "operations. Use a site that has them, with prediction_time=end_of_surgery."
        )
    folds = [
        prepared for prepared in prepared_folds.folds if prepared.fold.is_first_repeat_test_fold
    ]
    arms, seeds = list_ablation_arms(network_settings, settings), range(seed, seed + settings.seeds)
    jobs = [(arm, arm_seed) for arm in arms for arm_seed in seeds]
    train_arm = partial(_train_arm, features, folds, network_settings, device)
    worker_limit = compute_worker_limit(["prime_moe"], features, device)
    risks, parameter_counts = zip(
        *run_tasks(train_arm, jobs, "Ablation", worker_limit), strict=True
    )

    cases = cohort.study_cases[np.concatenate([prepared.fold.test_indices for prepared in folds])]
    predictions = pl.concat(
        cases.select(pl.lit(arm.label).alias("arm"), "case_id", "outcome", seed=arm_seed, risk=risk)
        for (arm, arm_seed), risk in zip(jobs, risks, strict=True)
    )
    patient_keys = cases["patient_id"].rank("dense").to_numpy()
    sample = BootstrapSample.from_outcomes(
        cases["outcome"].to_numpy(), patient_keys, resample_count, seed
    )
    risks_by_arm = np.reshape(risks, (len(arms), len(seeds), -1))
    return AblationResults(
        _compare_arms(arms, parameter_counts[:: len(seeds)], risks_by_arm, sample),
        predictions,
        len(seeds),
    )


def _train_arm(
    features: Features,
    folds: list[PreparedFold],
    network_settings: NetworkSettings,
    device: DeviceName,
    job: tuple[AblationArm, int],
) -> tuple[np.ndarray, int]:
    """Return the concatenated test risks of `folds`, and the parameter count of the network."""
    arm, seed = job
    settings = network_settings.copy_with_overrides(
        {"prime_moe.curve_penalty": None} | arm.overrides
    )
    risks = []
    for prepared in folds:
        training_data = _build_arm_training_data(
            build_fold_training_data(
                prepared, features, settings, seed, device, with_sequences=True
            ),
            arm,
        )
        with translate_gpu_memory_errors(f"Training {arm.model_name}"):
            model, validation_logits = get_model_class(arm.model_name).fit(training_data)
        test_inputs = prepared.preprocessor.transform_rows(
            features, prepared.fold.test_indices, include_sequences=True
        )
        calibration = fit_calibration(training_data.validation_outcome, validation_logits)
        risks.append(calibration.compute_risk(model.predict(_mask_inputs(test_inputs, arm))))
    return np.concatenate(risks), model.parameter_count


def _build_arm_training_data(
    training_data: TrainingData[NetworkSettings], arm: AblationArm
) -> TrainingData[NetworkSettings]:
    """Use only the first inner fold for early stopping and calibration, to train one network."""
    is_validation = training_data.inner_fold_ids == 0
    rng = np.random.default_rng(training_data.seed)
    selected_rows = [np.flatnonzero(is_validation)]
    for outcome in (0, 1):
        rows = rng.permutation(np.flatnonzero(~is_validation & (training_data.outcome == outcome)))
        selected_rows.append(rows[: int(np.ceil(arm.train_fraction * len(rows)))])
    rows = np.sort(np.concatenate(selected_rows))
    inputs = (
        training_data.inputs if arm.train_fraction == 1 else training_data.inputs.take_rows(rows)
    )
    inner_fold_ids = np.where(is_validation[rows], 0, TRAIN_ONLY)
    return replace(
        training_data,
        inputs=_mask_inputs(inputs, arm),
        outcome=training_data.outcome[rows],
        inner_fold_ids=inner_fold_ids,
    )


def _mask_inputs(inputs: ModelInputs, arm: AblationArm) -> ModelInputs:
    if arm.masked_inputs == "static":
        return replace(inputs, tabular=np.zeros_like(inputs.tabular))
    if arm.masked_inputs == "series":  # one zero bin, since the bin count is itself predictive
        sequences = np.zeros(
            (len(inputs), len(inputs.feature_schema.sequence_variables)), np.float32
        )
        return replace(inputs, sequences=sequences, offsets=np.arange(len(inputs) + 1))
    return inputs


def _compare_arms(
    arms: list[AblationArm],
    parameter_counts: tuple[int, ...],
    risks: np.ndarray,
    sample: BootstrapSample,
) -> pl.DataFrame:
    """Average the metrics over seeds within each resample. Risks are never averaged."""
    rows = []
    reference: dict[str, np.ndarray] = {}
    for arm, parameter_count, risks_by_seed in zip(arms, parameter_counts, risks, strict=True):
        metrics_by_seed = [BootstrapMetrics(sample, risk).primary_metrics for risk in risks_by_seed]
        for metric in METRIC_FUNCTIONS:
            replicates = np.array([metrics[metric] for metrics in metrics_by_seed])
            mean = replicates.mean(axis=0)
            difference = compute_difference_interval(mean - reference.setdefault(metric, mean))
            rows.append(
                {"question": arm.group, "arm": arm.label, "share": float(arm.train_fraction)}
                | {
                    "parameters": parameter_count,
                    "metric": metric,
                    **compute_percentile_interval(mean)._asdict(),
                }
                | {"seed_sd": pl.Series(replicates[:, 0]).std()}
                | dict(
                    zip(
                        ("difference", "difference_low", "difference_high"), difference, strict=True
                    )
                )
            )
    return pl.DataFrame(rows).fill_nan(None)
