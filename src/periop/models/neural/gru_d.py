"""GRU-D (Che et al., Sci Rep 2018;8:6085): a GRU with learned input and hidden-state decay."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from periop.core.parameters import NetworkSettings
from periop.models.neural.base import MlpBlock, NetworkConfig, NetworkModel, pool_hidden_states
from periop.models.neural.batching import BatchLoader
from periop.models.neural.trainer import AuxiliaryLossModule
from periop.preprocessing.preprocessor import FeatureSchema

_HEAD_SIZE = 64
_BINS_PER_UNIT = 12  # scales the time since the last observation to about 1


class GruDNetwork(AuxiliaryLossModule):
    """GRU-D on `TimeStepEncoder` columns: the values, a mask per series, then the elapsed time."""

    mask_mean: Tensor

    def __init__(
        self,
        table_width: int,
        step_width: int,
        value_series_indices: list[int],
        hidden_size: int,
        dropout: float = 0,
        head_size: int = _HEAD_SIZE,
        bins_per_unit: float = _BINS_PER_UNIT,
    ) -> None:
        super().__init__()
        self.value_series_indices, self.bins_per_unit = value_series_indices, bins_per_unit
        value_count = len(value_series_indices)
        series_count = step_width - value_count - 1
        self.split_sizes = [value_count, series_count, 1]
        self.register_buffer("mask_mean", torch.zeros(series_count))
        self.value_decay = nn.Parameter(torch.zeros(value_count))
        self.state_decay = nn.Linear(series_count, hidden_size)
        self.input_gates = nn.Linear(value_count + series_count, 3 * hidden_size)
        self.state_gates = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.head = MlpBlock(hidden_size + table_width, head_size, 1, dropout)
        nn.init.constant_(self.state_decay.bias, -2)

    def initialize_from_data(
        self, loader: BatchLoader, row_indices: np.ndarray, outcome: np.ndarray
    ) -> None:
        """Recover the mask means from `loader`. `row_indices` and `outcome` are not used."""
        assert loader.sequences is not None
        # The masks are centred, so the value of an observed bin is minus the mean.
        mask_minimum = loader.sequences.split(self.split_sizes, 1)[1].amin(0)
        self.mask_mean.copy_(torch.where(mask_minimum < 0, -mask_minimum, 0))

    def forward(
        self, tabular: Tensor, sequences: Tensor, lengths: Tensor, row_cases: Tensor | None = None
    ) -> Tensor:
        """Return the log odds for a batch's `tabular`, `sequences`, `lengths` and `row_cases`."""
        values, masks, _ = sequences.split(self.split_sizes, 2)
        missing = masks + self.mask_mean
        value_missing = missing[:, :, self.value_series_indices]
        elapsed = _compute_linear_recurrence(
            torch.full_like(missing, 1 / self.bins_per_unit), missing.roll(1, 0)
        )
        last_observed = _compute_linear_recurrence(values * (1 - value_missing), value_missing)
        # Softplus instead of the paper's ReLU lets integrated gradients converge.
        decay_rate = nn.functional.softplus(self.value_decay)
        value_elapsed = elapsed[:, :, self.value_series_indices]
        value_decay = 1 - value_missing + value_missing * torch.exp(-decay_rate * value_elapsed)
        input_projection = self.input_gates(torch.cat([last_observed * value_decay, masks], 2))
        decays = torch.sigmoid(-self.state_decay(elapsed))  # which is exp(-softplus(...))

        hidden_size = decays.shape[2]
        split_sizes = [2 * hidden_size, hidden_size]
        gates, candidates = input_projection.split(split_sizes, 2)
        state, states = torch.zeros_like(decays[0]), []
        for gate, candidate, decay in zip(gates, candidates, decays, strict=True):
            state = state * decay
            state_gate, state_candidate = self.state_gates(state).split(split_sizes, 1)
            reset, update = torch.sigmoid(gate + state_gate).chunk(2, 1)
            state = state.lerp(candidate.addcmul(reset, state_candidate).tanh(), update)
            states.append(state)
        last_state = pool_hidden_states(torch.stack(states), lengths, False, row_cases)[:, 0]
        return self.head(torch.cat([last_state, tabular], 1))[:, 0]


def _compute_linear_recurrence(increments: Tensor, carry_weights: Tensor) -> Tensor:
    """Compute `total[t] = increments[t] + carry_weights[t] * total[t - 1]` along the first axis."""
    first, *remaining = increments
    totals = [first]
    for increment, carry_weight in zip(remaining, carry_weights[1:], strict=True):
        totals.append(increment.addcmul(carry_weight, totals[-1]))
    return torch.stack(totals)


@dataclass(frozen=True)
class GruDModel(NetworkModel):
    """GRU-D on the series, concatenated with the static and text columns."""

    @staticmethod
    def build_config(feature_schema: FeatureSchema, settings: NetworkSettings) -> NetworkConfig:
        """Return the arguments of `GruDNetwork` for `feature_schema` and `settings`."""
        names = feature_schema.sequence_variables
        series_count = len(set(names)) - 1  # without the elapsed time
        value_names, series_names = names[: -series_count - 1], names[-series_count - 1 : -1]
        return {
            "table_width": len(feature_schema.static_variables + feature_schema.text_variables),
            "step_width": len(feature_schema.sequence_variables),
            "value_series_indices": [series_names.index(name) for name in value_names],
            "hidden_size": settings.gru_d.hidden_size,
            "dropout": settings.dropout,
            "head_size": _HEAD_SIZE,
            "bins_per_unit": _BINS_PER_UNIT,
        }

    @staticmethod
    def build_network(config: NetworkConfig) -> nn.Module:
        """Build an untrained `GruDNetwork` from `config`."""
        return GruDNetwork(**config)

    @property
    def architecture_description(self) -> str:
        """A description of the layers, for the report's Methods section."""
        return (
            "A GRU-D with {hidden_size} hidden units takes {step_width} inputs per time step. Its "
            "final hidden state is concatenated with {table_width} baseline predictor columns."
        ).format(**self.config)
