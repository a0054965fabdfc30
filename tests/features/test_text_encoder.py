"""Tests of the text encoder, with direct use of `transformers` as the reference."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from periop.core import serialization
from periop.core.errors import PeriopError
from periop.core.parameters import EncoderSettings, load_parameters
from periop.features.text.cleaning import DEFAULT_CLEANING_RULES, clean_text
from periop.features.text.embeddings import EmbeddingCache
from periop.features.text.encoder import TextEncoder

TEXTS = ["Hernia; repair", "sepsis", "", "Hernia; repair", "a much longer text 12", "Sepsis  "]


def load_test_encoder(directory, **overrides):
    defaults = {"encoder": str(directory), "pooling": "mean", "cleaning": "keep", "max_tokens": 64}
    return TextEncoder.from_pretrained(EncoderSettings(**defaults | overrides))


def embed_with_transformers(model_path, pooling):
    from transformers import AutoModel, AutoTokenizer

    batch = AutoTokenizer.from_pretrained(model_path)(TEXTS, padding=True, return_tensors="pt")
    output = AutoModel.from_pretrained(model_path).requires_grad_(False)(**batch)
    if pooling == "pooler":
        return output.pooler_output.numpy()
    states = zip(output.last_hidden_state, batch["attention_mask"].sum(1), strict=True)
    return np.array([state[:length].mean(0).numpy() for state, length in states])


@pytest.mark.parametrize("pooling", ["mean", "pooler"])
def test_reloaded_encoder_matches_transformers(tiny_encoder, tmp_path, pooling):
    serialization.save_record(load_test_encoder(tiny_encoder, pooling=pooling), tmp_path)
    encoder = serialization.load_record(TextEncoder, tmp_path)
    expected = embed_with_transformers(tiny_encoder, pooling)
    np.testing.assert_allclose(encoder.embed_texts(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(encoder.embed_texts(TEXTS[1:2]), expected[1:2], atol=1e-5)
    assert not any(str(tiny_encoder).encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_cached_default_encoder_matches_transformers(tiny_encoder):
    from huggingface_hub import try_to_load_from_cache

    name = load_parameters().text.encoder
    if not isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded")
    directory = weights.removesuffix("model.safetensors")
    np.testing.assert_allclose(
        load_test_encoder(directory).embed_texts(TEXTS),
        embed_with_transformers(directory, "mean"),
        atol=1e-5,
    )


def test_each_distinct_text_is_encoded_once(tiny_encoder):
    encoder, batch_sizes = load_test_encoder(tiny_encoder), []
    encoder._frozen_network.register_forward_hook(
        lambda _, __, output: batch_sizes.append(len(output[0]))
    )
    embeddings = EmbeddingCache.from_texts(encoder, ["hernia", "sepsis"] * 50, "cpu")
    assert sum(batch_sizes) == 3  # with the empty text, which represents a missing value
    vectors = embeddings.embed_texts(["sepsis", "new", "hernia", "new"])
    assert sum(batch_sizes) == 4
    np.testing.assert_allclose(
        vectors, encoder.embed_texts(["sepsis", "new", "hernia", "new"]), atol=1e-6
    )


def test_only_paper_cleaning_removes_non_latin_text():
    text = "Fracture of the  femur, 左側 (L4/5)"
    assert clean_text(text, "keep", DEFAULT_CLEANING_RULES) == "Fracture of the femur, 左側 (L4/5)"
    assert clean_text(text, "paper", DEFAULT_CLEANING_RULES) == "Fracture femur L4 5"
    assert clean_text("Mass on the back", "paper", DEFAULT_CLEANING_RULES) == "Mass back"


def test_tokenization_warnings_report_lost_text(tiny_encoder):
    assert load_test_encoder(tiny_encoder).build_tokenization_warnings(["hernia"]) == []
    encoder = load_test_encoder(tiny_encoder, max_tokens=5)
    truncated, unknown = encoder.build_tokenization_warnings(["abcdefgh", "hernia", "左側"])
    assert truncated.startswith("1 distinct texts were cut")
    assert "multilingual" in unknown
    encoder = load_test_encoder(tiny_encoder, cleaning="paper")
    assert "emptied 1 " in encoder.build_tokenization_warnings(["左側", ""])[0]


def test_unusable_encoder_raises_with_a_remedy(tiny_encoder, tmp_path):
    from transformers import BertModel

    with pytest.raises(PeriopError, match=r"text\.encoder: cannot load"):
        load_test_encoder(tmp_path)
    with pytest.raises(PeriopError, match="reads at most 128"):
        load_test_encoder(tiny_encoder, max_tokens=129)
    directory = shutil.copytree(tiny_encoder, tmp_path / "no_pooler")
    BertModel.from_pretrained(tiny_encoder, add_pooling_layer=False).save_pretrained(directory)
    with pytest.raises(PeriopError, match=r"text\.pooling=mean"):
        load_test_encoder(directory, pooling="pooler")


def test_stored_config_ignores_unknown_keys(tiny_encoder):
    encoder = load_test_encoder(tiny_encoder)
    extra = {"auto_map": {"AutoModel": "other.Model"}, "attn_implementation": "other"}
    modified = replace(
        encoder, config_json=json.dumps(json.loads(encoder.config_json) | extra).encode()
    )
    assert not hasattr(modified.build_network().config, "auto_map")
    np.testing.assert_array_equal(modified.embed_texts(TEXTS), encoder.embed_texts(TEXTS))


def test_missing_transformers_error_gives_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(PeriopError, match=r'pip install "\.\[text\]"'):
        load_test_encoder(tmp_path)
