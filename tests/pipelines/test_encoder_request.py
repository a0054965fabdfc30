"""The embeddings depend on the encoder's files and revision."""

import os

import pytest

from periop.core.parameters import load_parameters
from periop.pipelines.encoder_request import build_encoder_request


def load_encoder_request(encoder):
    return build_encoder_request(load_parameters(models="bert_dnn", text={"encoder": encoder}))


def test_encoder_request_covers_content_and_modification_time(tmp_path):
    weights, requests = tmp_path / "model.safetensors", []
    for content, seconds in (("a", 1), ("b", 1), ("b", 2)):
        weights.write_text(content)
        os.utime(weights, (seconds, seconds))
        requests.append(load_encoder_request(str(tmp_path)))
    assert len(set(requests)) == 3
    (tmp_path / ".DS_Store").touch()
    assert load_encoder_request(str(tmp_path)) == requests[-1]


def test_encoder_request_covers_cached_revision(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--hospital--encoder"
    (repository / "refs").mkdir(parents=True)
    for revision in ("a" * 40, "b" * 40):
        (repository / "snapshots" / revision).mkdir(parents=True)
        (repository / "snapshots" / revision / "config.json").write_text("{}")
        (repository / "refs" / "main").write_text(revision)
        assert load_encoder_request("hospital/encoder").revision == revision
