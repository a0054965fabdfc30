"""The layers and the base class that the neural models share."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from periop.core.parameters import NetworkSettings
from periop.models.base import Model, TrainingData
from periop.models.devices import resolve_device, use_deterministic_cudnn
from periop.models.neural.batching import BatchLoader
from periop.models.neural.dropout import SeededDropout
from periop.models.neural.trainer import predict_logits, train_networks
from periop.models.registry import MODELS, get_model_name
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs

# The constructor arguments of a network, which uses the first `table_width` tabular columns.
NetworkConfig = dict[str, Any]
PEAK_SHARPNESS = 12


class MlpBlock(nn.Sequential):
    """A perceptron with one tanh hidden layer and Xavier initialization."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int, dropout: float) -> None:
        layers = nn.Linear(input_size, hidden_size), nn.Linear(hidden_size, output_size)
        super().__init__(layers[0], nn.Tanh(), SeededDropout(dropout), layers[1])
        for layer in layers:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)


class SequenceEncoder(nn.Module):
    """A one-layer LSTM and a linear projection of the result of `pool_hidden_states`."""

    def __init__(
        self, input_size: int, hidden_size: int, output_size: int, pooling: bool = False
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.lstm = nn.LSTM(input_size, hidden_size)
        self.projection = nn.Linear(hidden_size * (3 if pooling else 1), output_size)
        for weights in self.parameters():
            (nn.init.xavier_normal_ if weights.dim() > 1 else nn.init.zeros_)(weights)

    def forward(
        self, sequences: Tensor, lengths: Tensor, row_cases: Tensor | None = None
    ) -> Tensor:
        """Encode padded `sequences` for the `lengths` and `row_cases` of `pool_hidden_states`."""
        pooled = pool_hidden_states(self.lstm(sequences)[0], lengths, self.pooling, row_cases)
        return self.projection(pooled.flatten(1))


def pool_hidden_states(
    states: Tensor,
    lengths: Tensor,
    pooling: bool,
    row_cases: Tensor | None = None,
    peak_sharpness: float = PEAK_SHARPNESS,
) -> Tensor:
    """Pool recurrent states over time, ignoring padding.

    Args:
        states: Bins × cases × units.
        lengths: The number of bins that each row reads.
        pooling: Whether to add the mean and the soft maximum after the last state.
        row_cases: The case of each row, if a case has several rows.
        peak_sharpness: The inverse temperature of the soft maximum.

    Returns:
        Rows × 3 × units with `pooling`, otherwise rows × 1 × units.
    """
    cases = torch.arange(len(lengths), device=lengths.device) if row_cases is None else row_cases
    last = states[lengths - 1, cases]
    if not pooling:
        return last[:, None]
    # Log-mean-exp, since integrated gradients converge slowly for a non-smooth maximum.
    terms = states, (peak_sharpness * states).exp()
    if row_cases is None:
        bin_weights = (build_valid_bin_mask(len(states), lengths) / lengths)[:, :, None]
        mean, mean_exponential = ((term * bin_weights).sum(0) for term in terms)
    else:  # running sums serve all prefixes in linear time
        mean, mean_exponential = (
            term.float().cumsum(0)[lengths - 1, cases] / lengths[:, None] for term in terms
        )
    return torch.stack([last, mean, mean_exponential.log() / peak_sharpness], 1)


def build_valid_bin_mask(padded_length: int, lengths: Tensor) -> Tensor:
    """Return a `padded_length` × cases mask that is false beyond each case's `lengths`."""
    return torch.arange(padded_length, device=lengths.device)[:, None] < lengths


class FoldEnsemble(nn.Module):
    """Averages the log odds of the inner folds' networks."""

    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *batch: Tensor) -> Tensor:
        """Return the mean of the members' log odds for `batch`."""
        return torch.stack([member(*batch) for member in self.members]).mean(0)


@dataclass(frozen=True)
class NetworkModel(Model):
    """A neural model, stored as the configuration and weights of its `FoldEnsemble`."""

    config: NetworkConfig
    member_count: int
    weights: dict[str, np.ndarray]
    best_epoch: int

    @staticmethod
    @abstractmethod
    def build_config(feature_schema: FeatureSchema, settings: NetworkSettings) -> NetworkConfig:
        """Return the `build_network` configuration for `feature_schema` and `settings`."""

    @staticmethod
    @abstractmethod
    def build_network(config: NetworkConfig) -> nn.Module:
        """Build an untrained network from `config`. Its last parameter must be its output bias."""

    @property
    @abstractmethod
    def architecture_description(self) -> str:
        """A description of the layers, for the report's Methods section."""

    @classmethod
    def fit(cls, training_data: TrainingData[NetworkSettings]) -> tuple[Self, np.ndarray]:
        """Train a network per inner fold of `training_data`, as specified by `Model.fit`."""
        config = cls.build_config(training_data.inputs.feature_schema, training_data.settings)
        loader = cls.create_loader(
            training_data.inputs, config, resolve_device(training_data.device)
        )
        spec = MODELS[get_model_name(cls)]
        with use_deterministic_cudnn():
            networks, oof_logits, best_epoch = train_networks(
                lambda: cls.build_network(config),
                loader,
                training_data,
                spec.label,
                is_concurrent=loader.device == "cpu" and not spec.plugin,
            )
        return cls.from_networks(networks, config, best_epoch), oof_logits

    @classmethod
    def from_networks(
        cls, networks: list[nn.Module], config: NetworkConfig, best_epoch: int
    ) -> Self:
        """Store the weights of `networks`, built from `config` and trained until `best_epoch`."""
        weights = {k: v.cpu().numpy() for k, v in FoldEnsemble(networks).state_dict().items()}
        return cls(config, len(networks), weights, best_epoch)

    @staticmethod
    def create_loader(
        inputs: ModelInputs, config: NetworkConfig, device: str = "cpu"
    ) -> BatchLoader:
        """Return a loader on `device` for the parts of `inputs` that `config` uses."""
        return BatchLoader(inputs, config["table_width"], "step_width" in config, device)

    @cached_property
    def network(self) -> FoldEnsemble:
        """The trained networks on the CPU, in evaluation mode and without gradients."""
        ensemble = FoldEnsemble([self.build_network(self.config) for _ in range(self.member_count)])
        ensemble.load_state_dict({k: torch.from_numpy(v) for k, v in self.weights.items()})
        return ensemble.eval().requires_grad_(False)

    @cached_property
    def prediction_network(self) -> nn.Module:
        """A module with the outputs of `network`, which need not support gradients."""
        return self.network

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the uncalibrated log odds of `inputs`, computed on the CPU."""
        loader = self.create_loader(inputs, self.config)
        return predict_logits(self.prediction_network, loader, np.arange(len(loader.lengths)))

    @property
    def uses_sequences(self) -> bool:
        """Whether the network takes `ModelInputs.sequences`."""
        return "step_width" in self.config

    @property
    def parameter_count(self) -> int:
        """The number of parameters of all members together."""
        return sum(weights.numel() for weights in self.network.parameters())

    @property
    def method_description(self) -> str:
        """The architecture, early stopping and averaging, for the report's Methods section."""
        description = (
            f"{self.architecture_description} Early stopping on the validation data selected "
            f"epoch {self.best_epoch}."
        )
        if self.member_count > 1:
            description += (
                f" The log odds of {self.member_count} such networks, one per inner fold and each "
                f"with {self.parameter_count // self.member_count:,} parameters, are averaged."
            )
        return description
