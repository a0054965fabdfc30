import string

import pytest


@pytest.fixture(scope="session")
def tiny_encoder(cached_directory):
    """Return the directory of a tiny BERT with random weights and mostly single-letter tokens."""
    transformers = pytest.importorskip("transformers")

    def write_encoder(directory):
        import torch

        letters = string.ascii_lowercase + string.digits
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ";", *letters]
        tokens += [f"##{letter}" for letter in letters] + ["sepsis", "hernia", "repair"]
        vocabulary = {token: index for index, token in enumerate(tokens)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=len(tokens),
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=8,
            max_position_embeddings=128,
            initializer_range=0.5,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
        )
        transformers.BertModel(config).save_pretrained(directory)

    return cached_directory("tiny_encoder", write_encoder)
