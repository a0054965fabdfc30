"""Whether a run needs the text encoder, and which files that encoder consists of."""

from pathlib import Path

from periop.core.checksums import compute_checksum
from periop.core.configuration import FrozenModel
from periop.core.parameters import DeviceName, EncoderSettings, Parameters
from periop.core.paths import find_visible_paths
from periop.models.registry import requires_text_encoder


class EncoderRequest(FrozenModel):
    """All that the embeddings depend on, so that no other change recomputes them."""

    settings: EncoderSettings | None = None  # None if nothing reads embeddings
    device: DeviceName = "cpu"
    embed_each_field: bool = False
    embed_joined_fields: bool = False
    revision: str | None = None  # the commit of an encoder from Hugging Face
    files: tuple[tuple[str, int, str], ...] = ()  # each one's name, modification time and checksum


def build_encoder_request(parameters: Parameters) -> EncoderRequest:
    """Return what `parameters` need of the encoder. `files` is empty until it is downloaded."""
    embed_each_field = parameters.preprocessing.text == "embeddings"
    embed_joined_fields = requires_text_encoder(parameters.models)
    if not (embed_each_field or embed_joined_fields):
        return EncoderRequest()
    settings = parameters.text.model_dump(include=set(EncoderSettings.model_fields))
    directory = _locate_encoder(parameters.text.encoder)
    return EncoderRequest(
        settings=EncoderSettings(**settings),
        device=parameters.device,
        embed_each_field=embed_each_field,
        embed_joined_fields=embed_joined_fields,
        revision=get_encoder_revision(parameters.text.encoder),
        files=tuple(
            (path.name, path.stat().st_mtime_ns, compute_checksum(path))
            for path in (find_visible_paths(directory, "*") if directory else ())
            if path.is_file()
        ),
    )


def get_encoder_revision(name: str) -> str | None:
    """Return the cached commit of the Hugging Face model `name`; None for a local directory."""
    snapshot = None if Path(name).is_dir() else _locate_encoder(name)
    return snapshot.name if snapshot else None


def _locate_encoder(name: str) -> Path | None:
    """Return the directory `name`, or that model's snapshot in Hugging Face's local cache."""
    if Path(name).is_dir():
        return Path(name)
    try:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(name, "config.json")
    except (ImportError, ValueError):  # the download reports both
        return None
    return Path(config).parent if isinstance(config, str) else None
