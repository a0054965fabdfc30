"""Text embeddings from a frozen encoder. They do not depend on outcomes or splits."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from periop.features.text.encoder import TextEncoder

logger = logging.getLogger(__name__)

# The L2 norm of a text field's TF-IDF or embedding columns. Under a common penalty, it gives one
# field about the weight of a few standardized columns.
TEXT_VECTOR_NORM = 3.0
TEXT_SEPARATOR = "; "


@dataclass(frozen=True)
class EmbeddingCache:
    """An encoder and the embeddings of known texts. A bundle stores only the encoder."""

    encoder: TextEncoder | None = None  # None in a run that needs none
    cached_texts: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema={"text": pl.String})
    )
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_texts(cls, encoder: TextEncoder, texts: Iterable[str], device: str) -> Self:
        """Embed the distinct `texts` and the empty text with `encoder` on `device`."""
        unique_texts = sorted({"", *texts})
        logger.info("Embedding %d distinct texts on %s.", len(unique_texts), device)
        warnings = tuple(encoder.build_tokenization_warnings(unique_texts))
        for warning in warnings:
            logger.warning(warning)
        vectors = encoder.embed_texts(unique_texts, device)
        return cls(encoder, pl.DataFrame({"text": unique_texts}), vectors, warnings)

    @cached_property
    def _index_by_text(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self.cached_texts["text"].to_list())}

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return one embedding for each of `texts`, computing those that are not cached."""
        assert self.encoder is not None
        cache_rows = np.array([self._index_by_text.get(text, -1) for text in texts], np.int64)
        vectors = np.empty((len(cache_rows), self.encoder.embedding_size), np.float32)
        if (cache_rows >= 0).any():
            vectors[cache_rows >= 0] = self.vectors[cache_rows[cache_rows >= 0]]
        if len(uncached_rows := np.flatnonzero(cache_rows < 0)):
            vectors[uncached_rows] = self.encoder.embed_texts(
                [texts[row] for row in uncached_rows.tolist()]
            )
        return vectors


EMPTY_EMBEDDING_CACHE = EmbeddingCache()


@dataclass(frozen=True)
class CaseTexts:
    """Each case's text fields joined into one string, for a model that encodes text itself."""

    texts: pl.Series
    embeddings: EmbeddingCache

    def take_rows(self, row_indices: np.ndarray) -> "CaseTexts":
        """Return the texts of the cases at `row_indices`."""
        return CaseTexts(self.texts.gather(row_indices), self.embeddings)

    @property
    def encoder(self) -> TextEncoder:
        """The pretrained encoder, which must be set."""
        assert self.embeddings.encoder is not None
        return self.embeddings.encoder

    def embed_texts(self) -> np.ndarray:
        """Return the frozen encoder's embedding of each case's text."""
        return self.embeddings.embed_texts(self.texts.to_list())


@dataclass(frozen=True)
class EmbeddingScaler:
    """Centres the embeddings of one text field and scales all their columns by one factor."""

    mean: np.ndarray
    scale: float

    @classmethod
    def fit(cls, vectors: np.ndarray, vector_norm: float = TEXT_VECTOR_NORM) -> Self:
        """Fit so that the centred `vectors` have a root-mean-square norm of `vector_norm`.

        The scale is 0 if `vectors` is constant.
        """
        rms_norm = float(np.sqrt(vectors.var(axis=0, dtype=np.float64).sum()))
        mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        return cls(mean, vector_norm / rms_norm if rms_norm > 1e-4 else 0.0)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        """Centre and scale `vectors`."""
        return (vectors - self.mean) * self.scale


def join_text_fields(
    string_columns: pl.DataFrame, field_names: Iterable[str], separator: str = TEXT_SEPARATOR
) -> pl.Series:
    """Join the columns `field_names` of `string_columns` with `separator`, skipping nulls.

    The fields are sorted by name, so the diagnosis precedes the procedure.
    """
    text = pl.concat_str(sorted(set(field_names)), separator=separator, ignore_nulls=True)
    return string_columns.select(text=text).to_series()
