"""TF-IDF encoding of short clinical text, which needs no pretrained model."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import polars as pl

from periop.features.text.embeddings import TEXT_VECTOR_NORM
from periop.preprocessing.patient_statistics import has_min_patients

_MAX_VOCABULARY_SIZE = 300
# Runs of letters in any script. Digits are left out, since they may be identifiers.
_WORD_PATTERN = r"[^\W\d_]{2,}"


@dataclass(frozen=True)
class TfidfEncoder:
    """Converts a text field to centred TF-IDF weights, with binary term frequencies."""

    vocabulary: tuple[str, ...]
    idf: np.ndarray
    mean: np.ndarray
    vector_norm: float
    word_pattern: str

    @classmethod
    def fit(cls, texts: pl.Series, patient_keys: np.ndarray) -> "TfidfEncoder":
        """Fit on the most frequent words in `texts` that enough distinct `patient_keys` share."""
        rows_by_word = defaultdict(list)
        for row, text in enumerate(texts.to_list()):
            for word in _extract_words(text, _WORD_PATTERN):
                rows_by_word[word].append(row)
        ranked_words = sorted(rows_by_word, key=lambda word: (-len(rows_by_word[word]), word))
        shared_words = (
            word for word in ranked_words if has_min_patients(patient_keys[rows_by_word[word]])
        )
        vocabulary = tuple(islice(shared_words, _MAX_VOCABULARY_SIZE))
        document_counts = np.array([len(rows_by_word[word]) for word in vocabulary], np.float32)
        idf = 1 + np.log(len(texts) / document_counts)
        uncentred = cls(vocabulary, idf, np.zeros_like(idf), TEXT_VECTOR_NORM, _WORD_PATTERN)
        return replace(uncentred, mean=uncentred.transform(texts).mean(axis=0))

    def transform(self, texts: pl.Series) -> np.ndarray:
        """Return the weights of `texts`, as texts × `vocabulary`. A null is an empty text."""
        column_by_word = {word: i for i, word in enumerate(self.vocabulary)}
        row_by_text: dict[str | None, int] = {}
        rows = [row_by_text.setdefault(text, len(row_by_text)) for text in texts.to_list()]
        weights = np.zeros((len(row_by_text), len(column_by_word)), np.float32)
        for text, row in row_by_text.items():
            words = _extract_words(text, self.word_pattern)
            weights[row, [column_by_word[word] for word in words if word in column_by_word]] = 1
        weights *= self.idf
        weights *= self.vector_norm / np.linalg.norm(weights, axis=1, keepdims=True).clip(min=1)
        return (weights - self.mean)[rows]


def _extract_words(text: str | None, pattern: str) -> set[str]:
    return set(re.findall(pattern, (text or "").casefold()))
