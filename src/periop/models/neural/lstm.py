"""The PRIME-MoE paper's baseline: one LSTM, concatenated with the static variables."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from periop.core.parameters import NetworkSettings
from periop.models.neural.base import MlpBlock, NetworkConfig, NetworkModel, SequenceEncoder
from periop.models.neural.dropout import SeededDropout
from periop.preprocessing.preprocessor import FeatureSchema

_HEAD_SIZE = 200


class LstmNetwork(nn.Module):
    """An LSTM encoder and a static encoder, followed by a perceptron head."""

    def __init__(
        self,
        table_width: int,
        step_width: int,
        hidden_size: int,
        dropout: float = 0,
        head_size: int = _HEAD_SIZE,
    ) -> None:
        super().__init__()
        self.sequence = SequenceEncoder(step_width, hidden_size, step_width)
        self.static = MlpBlock(table_width, hidden_size, table_width, dropout)
        self.dropout = SeededDropout(dropout)
        self.head = MlpBlock(step_width + table_width, head_size, 1, dropout)

    def forward(
        self, tabular: Tensor, sequences: Tensor, lengths: Tensor, row_cases: Tensor | None = None
    ) -> Tensor:
        """Return the log odds for a batch's `tabular`, `sequences`, `lengths` and `row_cases`."""
        encoded = self.sequence(sequences, lengths, row_cases)
        concatenated = torch.cat([encoded, self.static(tabular)], 1)
        return self.head(self.dropout(concatenated))[:, 0]


@dataclass(frozen=True)
class LstmModel(NetworkModel):
    """An LSTM on the series, concatenated with the static and text columns."""

    @staticmethod
    def build_config(feature_schema: FeatureSchema, settings: NetworkSettings) -> NetworkConfig:
        """Return the arguments of `LstmNetwork` for `feature_schema` and `settings`."""
        return {
            "table_width": len(feature_schema.static_variables + feature_schema.text_variables),
            "step_width": len(feature_schema.sequence_variables),
            "hidden_size": settings.lstm.hidden_size,
            "dropout": settings.dropout,
            "head_size": _HEAD_SIZE,
        }

    @staticmethod
    def build_network(config: NetworkConfig) -> nn.Module:
        """Build an untrained `LstmNetwork` from `config`."""
        return LstmNetwork(**config)

    @property
    def architecture_description(self) -> str:
        """A description of the layers, for the report's Methods section."""
        return (
            "An LSTM with {hidden_size} hidden units takes {step_width} inputs per time step. Its "
            "output is concatenated with an encoding of {table_width} baseline predictor columns."
        ).format(**self.config)
