"""The BERT-DNN paper's baseline: four layers over the static variables, without text."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from torch import nn

from periop.core.parameters import NetworkSettings
from periop.models.base import TrainingData
from periop.models.neural.base import NetworkConfig, NetworkModel
from periop.models.neural.dropout import SeededDropout
from periop.preprocessing.preprocessor import FeatureSchema


def build_hidden_layers(layer_sizes: list[int], dropout: float) -> list[nn.Module]:
    """Return a linear layer, ReLU and `dropout` for each adjacent pair of `layer_sizes`."""
    return [
        layer
        for input_size, output_size in pairwise(layer_sizes)
        for layer in (nn.Linear(input_size, output_size), nn.ReLU(), SeededDropout(dropout))
    ]


def build_classifier(
    input_size: int, hidden_size: int, layer_count: int, dropout: float
) -> nn.Sequential:
    """Build a ReLU network with one logit per case, equivalent to a two-class softmax.

    Args:
        input_size: The number of input columns.
        hidden_size: The width of every hidden layer.
        layer_count: The number of linear layers, including the output layer.
        dropout: The dropout probability after each hidden layer.
    """
    hidden_layers = build_hidden_layers([input_size, *[hidden_size] * (layer_count - 1)], dropout)
    return nn.Sequential(*hidden_layers, nn.Linear(hidden_size, 1), nn.Flatten(0))


@dataclass(frozen=True)
class DnnModel(NetworkModel):
    """A four-layer fully connected network on the static variables."""

    @staticmethod
    def build_config(feature_schema: FeatureSchema, settings: NetworkSettings) -> NetworkConfig:
        """Return the layer sizes and dropout for `feature_schema` and `settings`."""
        return {
            "table_width": len(feature_schema.static_variables),
            "hidden_size": settings.dnn.hidden_size,
            "dropout": settings.dropout,
        }

    @staticmethod
    def build_network(config: NetworkConfig) -> nn.Module:
        """Build the untrained classifier from `config`."""
        return build_classifier(config["table_width"], config["hidden_size"], 4, config["dropout"])

    @classmethod
    def fit(cls, training_data: TrainingData[NetworkSettings]) -> tuple[Self, np.ndarray]:
        """Train on `training_data`, with `dnn.batch_size` overriding `batch_size` if it is set."""
        batch_size = training_data.settings.dnn.batch_size or training_data.settings.batch_size
        settings = training_data.settings.model_copy(update={"batch_size": batch_size})
        return super().fit(replace(training_data, settings=settings))

    @property
    def architecture_description(self) -> str:
        """A description of the layers, for the report's Methods section."""
        return (
            "A network of four fully connected layers (hidden width {hidden_size}) on "
            "{table_width} baseline predictor columns, without text."
        ).format(**self.config)
