"""The loader and the network for fine-tuning a text encoder together with its head."""

import numpy as np
import torch
from torch import Tensor, nn

from periop.features.text.embeddings import EmbeddingScaler
from periop.features.text.encoder import TextEncoder, compute_pooled_output
from periop.models.neural.batching import BatchLoader
from periop.preprocessing.preprocessor import ModelInputs


class TokenBatchLoader(BatchLoader):
    """A loader of the static columns and the tokenized texts."""

    def __init__(self, inputs: ModelInputs, device: str) -> None:
        super().__init__(inputs, len(inputs.feature_schema.static_variables), False, device)
        assert inputs.case_texts is not None
        texts = inputs.case_texts.texts.to_list()
        self.token_ids, self.token_counts, self.text_indices = (
            inputs.case_texts.encoder.tokenize_texts(texts)
        )
        self.lengths = self.token_counts[self.text_indices]  # so that batches need little padding

    def get_batch(self, case_indices: np.ndarray) -> tuple[Tensor, ...]:
        """Return the `FineTuningNetwork.forward` arguments for the cases at `case_indices`."""
        unique_rows, text_indices = np.unique(self.text_indices[case_indices], return_inverse=True)
        token_counts = self.token_counts[unique_rows]
        attention_mask = (np.arange(token_counts.max()) < token_counts[:, None]).astype(np.int64)
        arrays = self.token_ids[unique_rows, : token_counts.max()], attention_mask, text_indices
        return *super().get_batch(case_indices), *map(self._to_device_tensor, arrays)


class FineTuningNetwork(nn.Module):
    """A trainable text encoder followed by a head, each with its own learning rate."""

    mean: Tensor

    def __init__(
        self,
        encoder: TextEncoder,
        embedding_scaler: EmbeddingScaler,
        head: nn.Module,
        learning_rate: float,
    ) -> None:
        super().__init__()
        self.encoder, self.head = encoder.build_network(), head
        self.encoder.learning_rate = learning_rate  # the head's rate would undo the pretraining
        self.pooling, self.scale = encoder.settings.pooling, embedding_scaler.scale
        self.register_buffer("mean", torch.from_numpy(embedding_scaler.mean))

    def forward(
        self, tabular: Tensor, token_ids: Tensor, attention_mask: Tensor, text_indices: Tensor
    ) -> Tensor:
        """Return the log odds of each case, encoding each distinct text once.

        Args:
            tabular: Cases × static columns.
            token_ids: Distinct texts × tokens.
            attention_mask: Distinct texts × tokens; 0 for padding.
            text_indices: The row of each case's text in `token_ids`.
        """
        pooled = compute_pooled_output(self.encoder, token_ids, attention_mask, self.pooling)
        scaled = (pooled - self.mean) * self.scale
        return self.head(torch.cat([tabular, scaled.index_select(0, text_indices)], 1))
