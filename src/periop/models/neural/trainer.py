"""The training loop of all neural models, which trains one network per inner fold in lockstep.

Early stopping uses the pooled validation rows of all folds. With one fold's few events, it would
select an epoch that is best by chance, and that optimistic bias would affect the calibration.
"""

import logging
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from periop.core.discrimination import compute_auroc
from periop.core.errors import PeriopError
from periop.core.parallel_execution import exhaust_in_threads, map_in_threads
from periop.core.parameters import NetworkSettings
from periop.core.progress import track_progress
from periop.features.sequences import compute_offsets, select_bin_indices
from periop.models.base import TrainingData, compute_case_log_losses
from periop.models.devices import configure_malloc_thresholds, require_bfloat16
from periop.models.neural.batching import (
    BatchLoader,
    build_inference_batches,
    build_training_batches,
)
from periop.models.neural.dropout import SeededDropout

logger = logging.getLogger(__name__)


def predict_logits(network: nn.Module, loader: BatchLoader, case_indices: np.ndarray) -> np.ndarray:
    """Apply `network`, in evaluation mode, to each row of the `case_indices` of `loader`."""
    row_offsets = compute_offsets(np.diff(loader.row_offsets)[case_indices])
    log_odds = np.empty(row_offsets[-1])
    with torch.inference_mode():
        for batch in build_inference_batches(loader.lengths[case_indices]):
            rows, _ = select_bin_indices(row_offsets, batch)
            log_odds[rows] = network(*loader.get_batch(case_indices[batch])).cpu().numpy()
    return log_odds


class AuxiliaryLossModule(nn.Module):
    """A network with data-dependent initialization, several output branches or auxiliary losses."""

    def initialize_from_data(
        self, loader: BatchLoader, row_indices: np.ndarray, outcome: np.ndarray
    ) -> None:
        """Initialize from the training data before the first epoch. The default does nothing.

        Args:
            loader: The inputs of all rows.
            row_indices: One epoch's sample of this network's training rows.
            outcome: The outcome of every row in `loader`.
        """

    def apply_constraints(self) -> None:
        """Restore any constraint on the weights after a step. The default does nothing."""

    def training_step(
        self, masked_batch: tuple[Tensor, ...], batch: tuple[Tensor, ...], case_count: int
    ) -> tuple[Tensor, Tensor | float]:
        """Run the forward pass for one training batch.

        Args:
            masked_batch: The batch after variable dropout.
            batch: The batch before variable dropout.
            case_count: The number of cases in an epoch.

        Returns:
            Branches × rows of log odds, with a separate cross-entropy loss applied to each branch,
            and an auxiliary loss to add.
        """
        return self(*masked_batch), 0


class Trainer:
    """Trains one network on the training rows of one inner fold."""

    def __init__(
        self,
        network: nn.Module,
        loader: BatchLoader,
        outcome: np.ndarray,
        case_indices: np.ndarray,
        settings: NetworkSettings,
        rng: np.random.Generator,
    ) -> None:
        configure_malloc_thresholds()
        self.network, self.loader, self.settings, self.rng = network, loader, settings, rng
        case_outcome = outcome[loader.row_offsets[:-1]]
        self.event_indices, self.non_event_indices = _split_by_outcome(case_indices, case_outcome)
        self.rows_per_case = float(np.diff(loader.row_offsets)[case_indices].mean())
        event_count, non_event_count = len(self.event_indices), len(self.non_event_indices)
        self.non_event_sample_size = _compute_non_event_sample_size(
            event_count, non_event_count, settings
        )
        self.outcome = torch.tensor(outcome, dtype=torch.float32, device=loader.device)
        odds = event_count / self.non_event_sample_size
        # Undersampling non-events raises the odds by a known factor, which this offset corrects.
        self.logit_offset = (
            0.0 if settings.class_weights else np.log(non_event_count / self.non_event_sample_size)
        )
        self.positive_class_weight = torch.tensor(1 / odds if settings.class_weights else 1.0)
        if not settings.class_weights:
            *_, output_bias = network.parameters()
            nn.init.constant_(output_bias, np.log(odds) - self.logit_offset)

        self.mixed_precision = settings.precision == "bfloat16"
        if self.mixed_precision:
            require_bfloat16(loader.device)
        network.to(loader.device)
        if isinstance(network, AuxiliaryLossModule):
            sampled_rows = loader.get_row_indices(self._sample_epoch_indices())
            network.initialize_from_data(loader, sampled_rows, outcome)
        optimiser_class = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
        self.optimiser = optimiser_class(
            _build_parameter_groups(network, settings.learning_rate),
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.averaged_model = None
        if settings.weight_averaging:  # over about two epochs
            steps_per_epoch = max(
                1, (event_count + self.non_event_sample_size) / settings.batch_size
            )
            update_average = get_ema_multi_avg_fn(1 - 1 / (2 * steps_per_epoch))
            # Even on the same device, `to` flattens the copied LSTM weights as cuDNN requires.
            self.averaged_model = AveragedModel(network, multi_avg_fn=update_average).to(
                loader.device
            )
        self.generator = torch.Generator(loader.device).manual_seed(int(rng.integers(2**63)))
        for module in network.modules():
            if isinstance(module, SeededDropout):
                module.generator = self.generator

    def iterate_steps(self) -> Iterator[None]:
        """Train for one epoch on all events and a new sample of non-events, a step at a time."""
        settings, epoch_indices = self.settings, self._sample_epoch_indices()
        self.network.train()
        for batch_indices in build_training_batches(
            epoch_indices, self.loader.lengths, settings.batch_size, self.rng
        ):
            batch = self.loader.get_batch(batch_indices)
            masked_batch = self.loader.apply_variable_dropout(
                batch, settings.variable_dropout, self.generator
            )
            with torch.autocast(self.loader.device, torch.bfloat16, enabled=self.mixed_precision):
                if isinstance(self.network, AuxiliaryLossModule):
                    log_odds, auxiliary_loss = self.network.training_step(
                        masked_batch, batch, len(epoch_indices)
                    )
                else:
                    log_odds, auxiliary_loss = self.network(*masked_batch), 0
            loss_sum = binary_cross_entropy_with_logits(
                log_odds.float() + self.logit_offset,
                self.outcome[self.loader.get_row_indices(batch_indices)].expand_as(log_odds),
                pos_weight=self.positive_class_weight,
                reduction="sum",
            )
            loss = loss_sum / (len(batch_indices) * self.rows_per_case) + auxiliary_loss
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            if isinstance(self.network, AuxiliaryLossModule):
                self.network.apply_constraints()
            if self.averaged_model:
                self.averaged_model.update_parameters(self.network)
            yield

    def _sample_epoch_indices(self) -> np.ndarray:
        sample = self.rng.choice(self.non_event_indices, self.non_event_sample_size, replace=False)
        return np.r_[self.event_indices, sample]

    def get_evaluation_network(self) -> nn.Module:
        """Return the network in evaluation mode, with averaged weights if they are enabled."""
        return (self.averaged_model.module if self.averaged_model else self.network).eval()


def train_networks(
    build_network: Callable[[], nn.Module],
    loader: BatchLoader,
    training_data: TrainingData[NetworkSettings],
    model_label: str,
    *,
    is_concurrent: bool = False,
) -> tuple[list[nn.Module], np.ndarray, int]:
    """Train one network per inner fold, with early stopping on their pooled validation rows.

    Args:
        build_network: Returns a new untrained network.
        loader: The inputs of all rows of `training_data`.
        training_data: The outcomes, inner folds, settings and seed.
        model_label: The model's name in progress and error messages.
        is_concurrent: Whether the networks train in threads. That is reproducible only if their
            only random layers are `SeededDropout`.

    Returns:
        The networks at the best epoch, their out-of-fold log odds for
        `training_data.validation_indices`, and the best epoch, counted from 1.

    Raises:
        PeriopError: If the outputs become non-finite.
    """
    settings = training_data.settings
    rng = np.random.default_rng(training_data.seed)
    torch.manual_seed(training_data.seed)
    first_rows = loader.row_offsets[:-1]
    case_data = replace(
        training_data,
        outcome=training_data.outcome[first_rows],
        inner_fold_ids=training_data.inner_fold_ids[first_rows],
    )
    train_indices, validation_indices = zip(*case_data.inner_splits, strict=True)
    trainers = [
        Trainer(build_network(), loader, training_data.outcome, rows, settings, fold_rng)
        for rows, fold_rng in zip(train_indices, rng.spawn(len(train_indices)), strict=True)
    ]
    samples = [sample_validation_indices(case_data, rows, rng) for rows in validation_indices]
    monitored_indices, weights = zip(*samples, strict=True)
    monitored_cases = np.concatenate(monitored_indices)
    outcome = training_data.outcome[loader.get_row_indices(monitored_cases)]
    sample_weight = np.concatenate(weights).repeat(np.diff(loader.row_offsets)[monitored_cases])

    best_networks: list[nn.Module] = []
    best_epoch, best_loss = 0, np.inf
    for epoch in track_progress(range(1, settings.max_epochs + 1), f"Training {model_label}"):
        epochs = [trainer.iterate_steps() for trainer in trainers]
        exhaust_in_threads(epochs if is_concurrent else [chain(*epochs)])
        networks = [trainer.get_evaluation_network() for trainer in trainers]
        log_odds = _predict_fold_logits(networks, loader, monitored_indices)
        if not np.isfinite(log_odds).all():
            raise PeriopError(
                f"{model_label} diverged in epoch {epoch}: its outputs are not finite. Lower "
                f"networks.learning_rate from {settings.learning_rate:g}."
            )
        if settings.stop_on == "auroc":
            loss = -compute_auroc(outcome, log_odds)
        else:
            case_losses = compute_case_log_losses(outcome, log_odds)
            loss = float(np.average(case_losses, weights=sample_weight))
        logger.debug("%s, epoch %d: %s %.4f", model_label, epoch, settings.stop_on, abs(loss))
        if loss < best_loss:
            best_networks = [deepcopy(network).to(loader.device) for network in networks]
            best_epoch, best_loss = epoch, loss
        elif epoch - best_epoch >= settings.patience:
            break
    oof_logits = _predict_fold_logits(best_networks, loader, validation_indices)
    return best_networks, oof_logits, best_epoch


def _build_parameter_groups(network: nn.Module, default_learning_rate: float) -> list[dict]:
    """Group the parameters by their top-level submodule's `learning_rate` attribute, if any."""
    groups: dict[float, list[nn.Parameter]] = {}
    for name, weights in network.named_parameters():
        if weights.requires_grad:
            submodule = getattr(network, name.partition(".")[0])
            learning_rate = getattr(submodule, "learning_rate", default_learning_rate)
            groups.setdefault(learning_rate, []).append(weights)
    return [{"params": weights, "lr": rate} for rate, weights in groups.items()]


def _predict_fold_logits(
    networks: list[nn.Module], loader: BatchLoader, case_indices: tuple[np.ndarray, ...]
) -> np.ndarray:
    pairs = list(zip(networks, case_indices, strict=True))
    return np.concatenate(
        map_in_threads(lambda pair: predict_logits(pair[0], loader, pair[1]), pairs)
    )


def _split_by_outcome(
    row_indices: np.ndarray, outcome: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the events and the non-events among `row_indices`."""
    return row_indices[outcome[row_indices] == 1], row_indices[outcome[row_indices] == 0]


def _compute_non_event_sample_size(
    event_count: int, non_event_count: int, settings: NetworkSettings
) -> int:
    if settings.survivors_per_death is None:
        return non_event_count
    return min(non_event_count, int(np.ceil(event_count * settings.survivors_per_death)))


def sample_validation_indices(
    training_data: TrainingData[NetworkSettings],
    validation_indices: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the rows that early stopping scores after each epoch.

    Args:
        training_data: The outcomes and the sampling settings.
        validation_indices: The validation rows of one inner fold.
        rng: Samples the non-events.

    Returns:
        All events and a sample of non-events, and weights that correct for the sampling.
    """
    outcome, settings = training_data.outcome, training_data.settings
    event_indices, non_event_indices = _split_by_outcome(validation_indices, outcome)
    event_count, non_event_count = len(event_indices), len(non_event_indices)
    sample_size = _compute_non_event_sample_size(3 * max(event_count, 1), non_event_count, settings)
    event_weight = 1 / outcome.mean() - 1 if settings.class_weights else 1
    non_event_weight = non_event_count / max(sample_size, 1)
    weights = np.repeat([event_weight, non_event_weight], [event_count, sample_size])
    return np.r_[event_indices, rng.choice(non_event_indices, sample_size, replace=False)], weights
