"""PRIME-MoE: LSTM experts over the series, weighted by a router on the static context.

With its optional parts disabled, the network has exactly the published layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from periop.core.parameters import NetworkSettings
from periop.models.basis_expansion import DEFAULT_BASIS, TanhBasis
from periop.models.neural.additive_branch import AdditiveBranch
from periop.models.neural.base import (
    PEAK_SHARPNESS,
    MlpBlock,
    NetworkConfig,
    NetworkModel,
    SequenceEncoder,
    build_valid_bin_mask,
    pool_hidden_states,
)
from periop.models.neural.batching import BatchLoader
from periop.models.neural.dropout import SeededDropout
from periop.models.neural.stacked_prime_moe import (
    MAX_STACKED_EXPERT_SIZE,
    StackedPrimeMoe,
    find_last_rows,
)
from periop.models.neural.trainer import AuxiliaryLossModule
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs

_STATIC_SIZE = 64
_ROUTER_SIZE = 32
_HEAD_SIZE = 128
_FORECAST_HORIZON_BINS = 6
# Multipliers of the parameters of `AdditiveBranch`. Adam's step size is the same for every
# parameter, and these need larger steps than the rest of the network.
LEARNING_RATE_MULTIPLIER = 3
SHARED_LEARNING_RATE_MULTIPLIER = 6


class PrimeMoeNetwork(AuxiliaryLossModule):
    """A mixture of LSTM experts, with an optional additive branch and auxiliary losses."""

    def __init__(
        self,
        table_width: int,
        step_width: int,
        experts: int,
        expert_size: int,
        dropout: float = 0,
        context_width: int | None = None,
        gating: bool = True,
        embedding_size: int | None = None,
        pooling: bool = False,
        forecast_weight: float = 0,
        curve_penalty: float | None = None,
        balance_weight: float = 0,
        static_size: int = _STATIC_SIZE,
        router_size: int = _ROUTER_SIZE,
        head_size: int = _HEAD_SIZE,
        peak_sharpness: float = PEAK_SHARPNESS,
        basis_centres_sd: Sequence[float] = DEFAULT_BASIS.centres_sd,
        basis_width_sd: float = DEFAULT_BASIS.width_sd,
        basis_height: float = DEFAULT_BASIS.height,
        additive_column_scale: float = LEARNING_RATE_MULTIPLIER,
        additive_shared_scale: float = SHARED_LEARNING_RATE_MULTIPLIER,
        elapsed_time_column: int | None = None,
    ) -> None:
        super().__init__()
        self.context_width = context = table_width if context_width is None else context_width
        self.pooling, self.peak_sharpness = pooling, peak_sharpness
        self.forecast_weight, self.balance_weight = forecast_weight, balance_weight
        self.bin_embedding = self.context_embedding = None
        if embedding_size:
            self.bin_embedding = nn.Linear(step_width, embedding_size)
            self.context_embedding = nn.Linear(context, embedding_size, bias=False)
        self.experts: Any = nn.ModuleList(  # ModuleList has no element type
            SequenceEncoder(embedding_size or step_width, expert_size, expert_size, pooling)
            for _ in range(experts)
        )
        self.forecaster = nn.Linear(experts * expert_size, step_width) if forecast_weight else None
        self.router = MlpBlock(context, router_size, experts, dropout) if gating else None
        self.static = MlpBlock(context, static_size, static_size, dropout)
        self.additive_branch = None
        if curve_penalty:
            basis = TanhBasis(tuple(basis_centres_sd), basis_width_sd, basis_height)
            self.additive_branch = AdditiveBranch(
                table_width,
                curve_penalty,
                basis,
                additive_column_scale,
                additive_shared_scale,
                elapsed_time_column,
            )
        self.dropout = SeededDropout(dropout)
        self.head = MlpBlock(expert_size + static_size, head_size, 1, dropout)

    def compute_routing_weights(self, tabular: Tensor) -> Tensor:
        """Return the expert weights for `tabular`, as cases × experts.

        Without gating they are uniform, which equals one linear layer on the concatenated experts.
        """
        if self.router is None:
            return tabular.new_full((len(tabular), len(self.experts)), 1 / len(self.experts))
        return self.router(tabular[:, : self.context_width]).softmax(1)

    def forward(
        self, tabular: Tensor, sequences: Tensor, lengths: Tensor, row_cases: Tensor | None = None
    ) -> Tensor:
        """Average the branches for a batch's `tabular`, `sequences`, `lengths` and `row_cases`."""
        states = self._compute_expert_states(_select_last_rows(tabular, row_cases), sequences)
        return self._compute_branch_logits(tabular, tabular, states, lengths, row_cases).mean(0)

    def initialize_from_data(
        self, loader: BatchLoader, row_indices: np.ndarray, outcome: np.ndarray
    ) -> None:
        """Set the additive branch's prior from the `row_indices` of `loader` and `outcome`."""
        if self.additive_branch:
            self.additive_branch.set_prior(
                loader.feature_schema, loader.tabular[row_indices], outcome[row_indices]
            )

    def apply_constraints(self) -> None:
        """Keep the additive branch monotone in each baseline predictor with a risk direction."""
        if self.additive_branch:
            self.additive_branch.clamp_coefficients()

    def training_step(
        self, masked_batch: tuple[Tensor, ...], batch: tuple[Tensor, ...], case_count: int
    ) -> tuple[Tensor, Tensor | float]:
        """Return each branch's log odds, and the sum of the ridge, forecast and balance losses.

        The additive branch and the forecast targets use `batch`; all else uses `masked_batch`. The
        ridge penalty is divided by `case_count`.
        """
        tabular, sequences, lengths, *others = masked_batch
        row_cases = others[0] if others else None
        states = self._compute_expert_states(_select_last_rows(tabular, row_cases), sequences)
        auxiliary_loss: Tensor | float = 0.0
        if self.additive_branch:
            auxiliary_loss = self.additive_branch.compute_ridge_penalty() / case_count
        if self.forecaster and len(states) > _FORECAST_HORIZON_BINS:
            forecast = self.forecaster(states[:-_FORECAST_HORIZON_BINS])
            error = forecast - batch[1][_FORECAST_HORIZON_BINS:]
            case_lengths = _select_last_rows(lengths, row_cases)
            is_valid = build_valid_bin_mask(len(states), case_lengths)[_FORECAST_HORIZON_BINS:]
            auxiliary_loss += self.forecast_weight * (error.square().mean(2) * is_valid).mean()
        if self.balance_weight:  # minimal when the mean routing weights are equal
            mean_weights = self.compute_routing_weights(tabular).mean(0)
            auxiliary_loss += self.balance_weight * len(mean_weights) * mean_weights.square().sum()
        log_odds = self._compute_branch_logits(tabular, batch[0], states, lengths, row_cases)
        return log_odds, auxiliary_loss

    def _compute_expert_states(self, tabular: Tensor, sequences: Tensor) -> Tensor:
        """Return the hidden states, as bins × cases × the units of all experts."""
        if self.bin_embedding and self.context_embedding:
            context = self.context_embedding(tabular[:, : self.context_width])
            sequences = gelu(self.bin_embedding(sequences) + context)
        return torch.cat([expert.lstm(sequences)[0] for expert in self.experts], 2)

    def _compute_branch_logits(
        self,
        tabular: Tensor,
        unmasked_tabular: Tensor,
        states: Tensor,
        lengths: Tensor,
        row_cases: Tensor | None,
    ) -> Tensor:
        """Return branches × rows of log odds: the mixture, then the additive branch if any."""
        pooled = self.dropout(
            pool_hidden_states(states, lengths, self.pooling, row_cases, self.peak_sharpness)
        )
        pairs = zip(self.experts, pooled.chunk(len(self.experts), 2), strict=True)
        expert_outputs = torch.stack(
            [expert.projection(chunk.flatten(1)) for expert, chunk in pairs], 1
        )
        mixture = (self.compute_routing_weights(tabular)[:, :, None] * expert_outputs).sum(1)
        concatenated = torch.cat([mixture, self.static(tabular[:, : self.context_width])], 1)
        branch_logits = [self.head(self.dropout(concatenated))[:, 0]]
        if self.additive_branch:
            # The head's bias is initialized to the base rate, which this branch also needs.
            branch_logits.append(self.additive_branch(unmasked_tabular) + self.head[-1].bias)
        return torch.stack(branch_logits)


def _select_last_rows(values: Tensor, row_cases: Tensor | None) -> Tensor:
    """Return each case's last row of `values`, which is that of its whole sequence."""
    return values if row_cases is None else values[find_last_rows(row_cases)]


@dataclass(frozen=True)
class PrimeMoeModel(NetworkModel):
    """PRIME-MoE on the series, the static and text columns and, optionally, the summaries."""

    @staticmethod
    def build_config(feature_schema: FeatureSchema, settings: NetworkSettings) -> NetworkConfig:
        """Return the arguments of `PrimeMoeNetwork` for `feature_schema` and `settings`."""
        context_width = len(feature_schema.static_variables + feature_schema.text_variables)
        column_count = len(feature_schema.tabular_variables)
        return settings.prime_moe.model_dump() | {
            "table_width": column_count if settings.prime_moe.curve_penalty else context_width,
            "context_width": context_width,
            "step_width": len(feature_schema.sequence_variables),
            "dropout": settings.dropout,
            "static_size": _STATIC_SIZE,
            "router_size": _ROUTER_SIZE,
            "head_size": _HEAD_SIZE,
            "peak_sharpness": PEAK_SHARPNESS,
            "basis_centres_sd": list(DEFAULT_BASIS.centres_sd),
            "basis_width_sd": DEFAULT_BASIS.width_sd,
            "basis_height": DEFAULT_BASIS.height,
            "additive_column_scale": LEARNING_RATE_MULTIPLIER,
            "additive_shared_scale": SHARED_LEARNING_RATE_MULTIPLIER,
            "elapsed_time_column": feature_schema.elapsed_time_column,
        }

    @staticmethod
    def build_network(config: NetworkConfig) -> nn.Module:
        """Build an untrained `PrimeMoeNetwork` from `config`."""
        return PrimeMoeNetwork(**config)

    @cached_property
    def prediction_network(self) -> nn.Module:
        """The members of `network`, stacked into one forward pass if that is faster."""
        is_small = self.config["expert_size"] <= MAX_STACKED_EXPERT_SIZE
        return StackedPrimeMoe(self.network) if is_small else self.network

    def compute_routing_weights(self, inputs: ModelInputs) -> np.ndarray:
        """Return the first member's expert weights for `inputs`, as cases × experts.

        The members are not averaged, since their experts do not correspond to each other.
        """
        network = self.network.members[0]
        assert isinstance(network, PrimeMoeNetwork)
        return network.compute_routing_weights(torch.from_numpy(inputs.tabular)).numpy()

    @property
    def architecture_description(self) -> str:
        """A description of the enabled components, for the report's Methods section."""
        config = self.config
        template = (
            "{experts} LSTM experts with {expert_size} hidden units each take {step_width} inputs "
            "per time step"
        )
        if config["embedding_size"]:
            template += " through a shared embedding of width {embedding_size}"
        if config["gating"]:
            template += (
                ", and a softmax router weights them as a function of {context_width} baseline "
                "predictor columns"
            )
        template += "."
        if config["pooling"]:
            template += " Hidden states are pooled over time (last, mean and soft maximum)."
        if config["forecast_weight"]:
            template += (
                f" Forecasting the series {_FORECAST_HORIZON_BINS} time steps ahead is an "
                "auxiliary task."
            )
        if config["gating"] and config.get("balance_weight"):
            template += " A load-balancing loss encourages equal use of the experts."
        if config["curve_penalty"]:
            template += (
                " The log odds are averaged with those of an additive branch: a penalized "
                "generalized additive model of the baseline predictors and series summaries, "
                "with a hyperbolic tangent (tanh) basis."
            )
        return template.format(**config)
