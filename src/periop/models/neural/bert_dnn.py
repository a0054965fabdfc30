"""BERT-DNN: a text encoder's pooled output, concatenated with the static variables."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from periop.core import serialization
from periop.core.parameters import NetworkSettings, TextNetworkSettings
from periop.features.text.embeddings import EmbeddingScaler
from periop.features.text.encoder import TextEncoder
from periop.models.base import Model, TrainingData
from periop.models.devices import resolve_device
from periop.models.neural.base import NetworkConfig, NetworkModel
from periop.models.neural.dnn import build_classifier, build_hidden_layers
from periop.models.neural.fine_tuning import FineTuningNetwork, TokenBatchLoader
from periop.models.neural.trainer import train_networks
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs

logger = logging.getLogger(__name__)

_MODEL_LABEL = "BERT-DNN"


class BertDnnHeadNetwork(nn.Module):
    """Two layers on the text embedding, then a three-layer classifier with the static columns."""

    def __init__(
        self, table_width: int, text_width: int, hidden_size: int, dropout: float = 0
    ) -> None:
        super().__init__()
        self.split_sizes = [table_width - text_width, text_width]
        self.text_layers = nn.Sequential(
            *build_hidden_layers([text_width, hidden_size, hidden_size], dropout)
        )
        self.classifier = build_classifier(
            self.split_sizes[0] + hidden_size, hidden_size, 3, dropout
        )

    def forward(self, tabular: Tensor) -> Tensor:
        """Return the log odds for `tabular`: the static columns, then the pooled embedding."""
        static, pooled = tabular.split(self.split_sizes, 1)
        return self.classifier(torch.cat([static, self.text_layers(pooled)], 1))


@dataclass(frozen=True)
class BertDnnHead(NetworkModel):
    """BERT-DNN without its encoder. Its input is the static columns, then the pooled embedding."""

    @staticmethod
    def build_config(feature_schema: FeatureSchema, settings: NetworkSettings) -> NetworkConfig:
        """Return the arguments of `BertDnnHeadNetwork` for `feature_schema` and `settings`."""
        return {
            "table_width": len(feature_schema.tabular_variables),
            "text_width": len(feature_schema.text_variables),
            "hidden_size": settings.dnn.hidden_size,
            "dropout": settings.dropout,
        }

    @staticmethod
    def build_network(config: NetworkConfig) -> nn.Module:
        """Build an untrained `BertDnnHeadNetwork` from `config`."""
        return BertDnnHeadNetwork(**config)

    def save(self, directory: Path) -> None:
        """Write to `directory` without a model name, since a head is not in the registry."""
        serialization.save_record(self, directory)

    @staticmethod
    def load(directory: Path) -> "BertDnnHead":
        """Read the head that `save` wrote to `directory`."""
        return serialization.load_record(BertDnnHead, directory)

    @property
    def architecture_description(self) -> str:
        """A description of the layers, which follows the sentence about the encoder."""
        return (
            "Its {text_width} outputs pass through two fully connected layers of width "
            "{hidden_size}, are concatenated with the baseline predictors, and pass through "
            "three more."
        ).format(**self.config)


@dataclass(frozen=True)
class BertDnnModel(Model):
    """A frozen or fine-tuned text encoder with `BertDnnHead` classifiers."""

    heads: tuple[BertDnnHead, ...]  # one per fine-tuned encoder, or one for all the inner folds
    fine_tuned_encoders: tuple[TextEncoder, ...]  # empty if frozen: the inputs supply the encoder
    embedding_scaler: EmbeddingScaler
    encoder_name: str

    @classmethod
    def fit(cls, training_data: TrainingData[TextNetworkSettings]) -> tuple[Self, np.ndarray]:
        """Train on `training_data`, and fine-tune the encoder if `text.fine_tune` is set."""
        settings, case_texts = training_data.settings, training_data.inputs.case_texts
        device = resolve_device(training_data.device)
        assert case_texts is not None
        encoder, embeddings = case_texts.encoder, case_texts.embed_texts()
        encoder_name = encoder.settings.encoder
        scaler = EmbeddingScaler.fit(embeddings, vector_norm=np.sqrt(encoder.embedding_size))
        inputs = _build_head_inputs(training_data.inputs, scaler.transform(embeddings))
        config = BertDnnHead.build_config(inputs.feature_schema, settings)
        if not settings.text.fine_tune:
            loader = BertDnnHead.create_loader(inputs, config, device)
            networks, oof_logits, best_epoch = train_networks(
                lambda: BertDnnHead.build_network(config), loader, training_data, _MODEL_LABEL
            )
            head = BertDnnHead.from_networks(networks, config, best_epoch)
            return cls((head,), (), scaler, encoder_name), oof_logits

        if device == "cpu":
            logger.warning(
                "Fine-tuning %s on a CPU for up to %d epochs may take hours. For minutes, set "
                "text.fine_tune=false.",
                encoder_name,
                settings.max_epochs,
            )
        networks, oof_logits, best_epoch = train_networks(
            lambda: FineTuningNetwork(
                encoder, scaler, BertDnnHead.build_network(config), settings.text.learning_rate
            ),
            TokenBatchLoader(training_data.inputs, device),
            training_data,
            _MODEL_LABEL,
        )
        heads = tuple(
            BertDnnHead.from_networks([network.get_submodule("head")], config, best_epoch)
            for network in networks
        )
        encoders = tuple(encoder.replace_weights(n.get_submodule("encoder")) for n in networks)
        return cls(heads, encoders, scaler, encoder_name), oof_logits

    def iterate_head_inputs(self, inputs: ModelInputs) -> Iterator[tuple[BertDnnHead, ModelInputs]]:
        """Yield each head with the static columns of `inputs` and its encoder's embeddings."""
        case_texts = inputs.case_texts
        assert case_texts is not None
        for index, head in enumerate(self.heads):
            pooled = (
                self.fine_tuned_encoders[index].embed_texts(case_texts.texts.to_list())
                if self.fine_tuned_encoders
                else case_texts.embed_texts()
            )
            yield head, _build_head_inputs(inputs, self.embedding_scaler.transform(pooled))

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the mean of the heads' uncalibrated log odds for `inputs`."""
        logits = [
            head.predict(head_inputs) for head, head_inputs in self.iterate_head_inputs(inputs)
        ]
        return np.mean(logits, axis=0)

    @property
    def uses_embeddings(self) -> bool:
        """Whether the model needs the frozen encoder."""
        return not self.fine_tuned_encoders

    @property
    def parameter_count(self) -> int:
        """The number of trained parameters, which excludes a frozen encoder."""
        head_parameter_count = sum(head.parameter_count for head in self.heads)
        return head_parameter_count + sum(e.parameter_count for e in self.fine_tuned_encoders)

    @property
    def method_description(self) -> str:
        """The encoder and the head, for the report's Methods section."""
        state = "fine-tuned with the other layers" if self.fine_tuned_encoders else "frozen"
        description = (
            f"Text is embedded by the pretrained encoder {self.encoder_name} ({state}). "
            f"{self.heads[0].method_description}"
        )
        if len(self.heads) > 1:
            description += f" The log odds of {len(self.heads)} such networks are averaged."
        return description


def _build_head_inputs(inputs: ModelInputs, pooled_embeddings: np.ndarray) -> ModelInputs:
    static_variables = inputs.feature_schema.static_variables
    static_columns = inputs.tabular[:, : len(static_variables)]
    tabular = np.hstack([static_columns, pooled_embeddings], dtype=np.float32)
    schema = FeatureSchema(static_variables, ("text",) * pooled_embeddings.shape[1], (), ())
    return ModelInputs(schema, tabular, np.zeros(tabular.shape, bool), None, None)
