"""A pretrained text encoder, represented as JSON and arrays so that a bundle can store it."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from periop.core.errors import PeriopError
from periop.core.optional_dependencies import require_optional_dependency
from periop.core.parameters import EncoderSettings
from periop.core.progress import track_progress
from periop.features.text.cleaning import DEFAULT_CLEANING_RULES, CleaningRules, clean_text

if TYPE_CHECKING:
    from torch import Tensor, nn

logger = logging.getLogger(__name__)

_BATCH_TOKEN_COUNT = 2048
_MAX_UNKNOWN_TOKEN_FRACTION = 0.02  # more than this suggests an unsupported script


@dataclass(frozen=True)
class TextEncoder:
    """The configuration, tokenizer and weights of a BERT-like encoder."""

    settings: EncoderSettings
    config_json: bytes  # the model configuration, in the format of `transformers`
    tokenizer_json: bytes  # in the format of `tokenizers`
    unknown_token_id: int | None
    weights: dict[str, np.ndarray]
    cleaning_rules: CleaningRules = field(default_factory=lambda: DEFAULT_CLEANING_RULES)

    @classmethod
    def from_pretrained(cls, settings: EncoderSettings) -> Self:
        """Load `settings.encoder` from a directory or Hugging Face, without running remote code.

        Raises:
            PeriopError: If the model cannot be loaded, is not a BERT-like encoder, or does not
                support `settings.pooling` or `settings.max_tokens`.
        """
        require_optional_dependency("transformers", "A text encoder")
        from transformers import AutoModel, AutoTokenizer

        name = settings.encoder
        if not Path(name).is_dir():
            logger.warning(
                "The text encoder %s is downloaded from Hugging Face, unless it is in the local "
                "cache. No patient data is sent.",
                name,
            )
        try:
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            network, loading_info = AutoModel.from_pretrained(
                name, trust_remote_code=False, dtype="float32", output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise PeriopError(
                f"text.encoder: cannot load '{name}'. Give the name of a model on Hugging Face "
                f"or, without a network, a directory that contains one. "
                f"{str(error).splitlines()[0]}"
            ) from None
        if (
            network.config.is_encoder_decoder
            or not tokenizer.is_fast
            or not tokenizer("").input_ids
        ):
            raise PeriopError(f"text.encoder: '{name}' is not an encoder like BERT. Choose one.")
        pooler_keys = {key for key in network.state_dict() if key.startswith("pooler.")}
        if settings.pooling == "pooler" and (
            not pooler_keys or pooler_keys & set(loading_info["missing_keys"])
        ):
            raise PeriopError(f"'{name}' has no trained pooler. Set text.pooling=mean.")
        position_count = getattr(network.config, "max_position_embeddings", settings.max_tokens)
        if settings.max_tokens > (token_limit := min(tokenizer.model_max_length, position_count)):
            raise PeriopError(f"text.max_tokens: '{name}' reads at most {token_limit}. Lower it.")
        backend_tokenizer = tokenizer.backend_tokenizer
        backend_tokenizer.no_padding()
        backend_tokenizer.enable_truncation(settings.max_tokens)
        config_json = json.dumps(_drop_private_keys(network.config.to_dict())).encode()
        if Path(name).is_dir():  # a bundle must not contain a local path
            settings = settings.model_copy(update={"encoder": Path(name).resolve().name})
        encoder = cls(
            settings, config_json, backend_tokenizer.to_str().encode(), tokenizer.unk_token_id, {}
        )
        return encoder.replace_weights(network)

    def replace_weights(self, network: "nn.Module") -> Self:
        """Return a copy of this encoder with the weights of `network`."""
        return replace(self, weights={k: v.cpu().numpy() for k, v in network.state_dict().items()})

    def build_network(self) -> Any:
        """Build a PyTorch network in evaluation mode with a copy of the weights."""
        require_optional_dependency("transformers", "A text encoder")
        import torch
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        stored_config = _drop_private_keys(json.loads(self.config_json))
        # A bundle's configuration is untrusted: use only the keys of a built-in architecture.
        default_config = AutoConfig.for_model(stored_config["model_type"]).to_dict()
        allowed_keys = stored_config.keys() & default_config.keys()
        config = AutoConfig.for_model(**{key: stored_config[key] for key in allowed_keys})
        with no_init_weights():
            network = AutoModel.from_config(config, trust_remote_code=False)
        network.load_state_dict({k: torch.from_numpy(v) for k, v in self.weights.items()})
        return network.eval()

    @cached_property
    def _frozen_network(self) -> Any:
        return self.build_network()

    @cached_property
    def _tokenizer(self) -> Any:
        require_optional_dependency("transformers", "A text encoder")
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.tokenizer_json.decode())

    @property
    def embedding_size(self) -> int:
        """The number of dimensions of an embedding."""
        config = json.loads(self.config_json)
        return int(config.get("hidden_size") or config["dim"])

    @property
    def parameter_count(self) -> int:
        """The number of stored weights."""
        return sum(weights.size for weights in self.weights.values())

    def _clean_text(self, text: str) -> str:
        return clean_text(text, self.settings.cleaning, self.cleaning_rules)

    def tokenize_texts(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Clean, deduplicate and tokenize `texts`.

        Returns:
            The zero-padded token IDs of each distinct text, their lengths, and the row of each of
            `texts` in those two arrays.
        """
        row_by_text: dict[str, int] = {}
        cleaned = {text: self._clean_text(text) for text in dict.fromkeys(texts)}
        text_indices = np.array(
            [row_by_text.setdefault(cleaned[text], len(row_by_text)) for text in texts], np.int64
        )
        encodings = self._tokenizer.encode_batch(list(row_by_text))
        lengths = np.array([len(encoding) for encoding in encodings], np.int64)
        token_ids = np.zeros((len(row_by_text), lengths.max(initial=0)), np.int64)
        for row, encoding in zip(token_ids, encodings, strict=True):
            row[: len(encoding)] = encoding.ids
        return token_ids, lengths, text_indices

    def embed_texts(self, texts: Sequence[str], device: str = "cpu") -> np.ndarray:
        """Return one embedding for each of `texts`, computed on `device`.

        Each distinct text is encoded once, in a batch of equal lengths that needs no padding.
        """
        import torch

        token_ids, lengths, text_indices = self.tokenize_texts(texts)
        batches = []
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            batch_count = min(len(rows), -(-len(rows) * length // _BATCH_TOKEN_COUNT))
            batches += np.array_split(rows, batch_count)
        network = self._frozen_network.to(device)
        vectors = np.empty((len(token_ids), self.embedding_size), np.float32)
        with torch.inference_mode():
            for rows in (
                track_progress(batches, "Embedding texts") if len(token_ids) > 500 else batches
            ):
                batch = torch.from_numpy(token_ids[rows, : lengths[rows[0]]]).to(device)
                pooled = compute_pooled_output(
                    network, batch, torch.ones_like(batch), self.settings.pooling
                )
                vectors[rows] = pooled.cpu().numpy()
        return vectors[text_indices]

    def build_tokenization_warnings(self, texts: Sequence[str]) -> list[str]:
        """Return warnings about truncated, emptied and out-of-vocabulary distinct `texts`."""
        cleaned = [self._clean_text(text) for text in texts]
        encodings = self._tokenizer.encode_batch(cleaned)
        token_ids = [token for encoding in encodings for token in encoding.ids]
        warnings = []
        if truncated_count := sum(bool(encoding.overflowing) for encoding in encodings):
            limit = self.settings.max_tokens
            warnings.append(
                f"{truncated_count:,} distinct texts were cut at text.max_tokens, {limit} tokens."
            )
        pairs = zip(texts, cleaned, strict=True)
        if emptied_count := sum(bool(before.strip()) and not after for before, after in pairs):
            warnings.append(f"text.cleaning=paper emptied {emptied_count:,} distinct texts.")
        unknown_fraction = token_ids.count(self.unknown_token_id) / max(len(token_ids), 1)
        if unknown_fraction > _MAX_UNKNOWN_TOKEN_FRACTION:
            warnings.append(
                f"The encoder does not know {unknown_fraction:.0%} of the tokens. "
                "For other scripts, set "
                "text.encoder=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
            )
        return warnings


def compute_pooled_output(
    network: Any, token_ids: "Tensor", attention_mask: "Tensor", pooling: str
) -> "Tensor":
    """Return one embedding for each text of a batch.

    Args:
        network: A `transformers` encoder.
        token_ids: Texts × tokens.
        attention_mask: Texts × tokens; 0 for padding.
        pooling: "pooler" for the network's pooler output; otherwise the mean over tokens.
    """
    output = network(input_ids=token_ids, attention_mask=attention_mask, return_dict=True)
    if pooling == "pooler":
        return output.pooler_output
    state_sums = (output.last_hidden_state * attention_mask[:, :, None]).sum(1)
    return state_sums / attention_mask.sum(1, keepdim=True)


def _drop_private_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the private keys, which contain a local path and may refer to remote code."""
    return {key: value for key, value in config.items() if not key.startswith("_")}
