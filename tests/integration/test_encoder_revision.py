"""A Hugging Face encoder's revision determines whether cached embeddings are reused."""

import shutil
from dataclasses import replace

import polars as pl
import pytest

from periop.features.text.encoder import TextEncoder
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site


def test_embeddings_are_reused_until_revision_changes(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, revisions = tmp_path / "models--hospital--encoder", ["a" * 40]
    (repository / "refs").mkdir(parents=True)
    load_encoder = TextEncoder.from_pretrained

    def download_newest_revision(settings):
        snapshot = repository / "snapshots" / revisions[-1]
        shutil.copytree(tiny_encoder, snapshot, dirs_exist_ok=True)
        (repository / "refs" / "main").write_text(revisions[-1])
        return load_encoder(settings.model_copy(update={"encoder": str(snapshot)}))

    monkeypatch.setattr(TextEncoder, "from_pretrained", download_newest_revision)
    flat_site = generate_flat_site()
    cases = flat_site.cases.with_columns(note=pl.Series(["sepsis", "hernia repair"] * 150))
    mapping = FLAT_SITE_MAPPING.replace("{age:", "{diagnosis_text: note, age:")
    run = replace(flat_site, cases=cases).write_files(tmp_path, mapping=mapping)
    overrides = {"preprocessing.text": "embeddings", "text.encoder": "hospital/encoder"}

    def count_embeddings(max_tokens):
        run.run_in_process("ingest,harmonize,resample", overrides | {"text.max_tokens": max_tokens})
        return len(list(run.output_dir.glob("*/embeddings/*")))

    assert [count_embeddings(16), count_embeddings(16)] == [1, 1]
    revisions.append("b" * 40)
    with pytest.raises(SystemExit, match="new revision"):
        count_embeddings(32)
    assert count_embeddings(16) == 2
