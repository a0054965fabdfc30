"""Vital Recorder `.vital` files, read with the official `vitaldb` package."""

import gzip
import io
import struct
import zlib
from collections.abc import Collection, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import polars as pl

from periop.core.errors import PeriopError
from periop.sources.spill import SpillFile

RECORDING_SCHEMA = pl.Schema(
    {"case_id": pl.String, "seconds": pl.Float64, "track": pl.String, "value": pl.Float64}
)
NUMERIC_TRACK_TYPE = 2  # the format's other types are waveform and text
_MAX_PACKET_BYTES = 1_000_000  # as in vitaldb 1.7.2


def read_recordings(paths: Iterable[Path], track_names: Collection[str]) -> pl.LazyFrame:
    """Read every sample of the given numeric tracks.

    Each file is parsed once, eagerly, and only one recording is in memory at a time.

    Args:
        paths: The recordings, one per case.
        track_names: Full track names, such as "Solar8000/HR". A track that a file lacks gives
            no rows.

    Returns:
        The columns `case_id` (see `index_recordings`), `seconds` (from the start of the
        recording), `track` and `value`.
    """
    samples = (
        _read_track_samples(path, case_id, track_names)
        for case_id, path in index_recordings(paths).items()
    )
    return SpillFile.from_frames(samples, RECORDING_SCHEMA).to_lazy_frame()


def index_recordings(paths: Iterable[Path]) -> dict[str, Path]:
    """Return `paths` by case id, rejecting two recordings of one case.

    The case id is the file stem. A numeric stem loses its leading zeros, since VitalDB stores
    case 1 in 0001.vital.
    """
    recordings: dict[str, Path] = {}
    for path in sorted(paths):
        case_id = str(int(path.stem)) if path.stem.isdecimal() else path.stem
        if case_id in recordings:
            raise PeriopError(
                f"{recordings[case_id]} and {path} are recordings of one case. Keep one of them."
            )
        recordings[case_id] = path
    return recordings


def _read_track_samples(path: Path, case_id: str, track_names: Collection[str]) -> pl.DataFrame:
    recording = _load_recording(path)
    frames = [pl.DataFrame(schema=RECORDING_SCHEMA)]
    for name, track in recording.trks.items():
        if name not in track_names:
            continue
        if track.type != NUMERIC_TRACK_TYPE:
            raise PeriopError(
                f"{path}: the track '{name}' holds a waveform or text. Map numeric tracks only."
            )
        samples = pl.DataFrame(track.recs, schema={"dt": pl.Float64, "val": pl.Float64})
        frames.append(
            samples.select(
                case_id=pl.lit(case_id),
                seconds=pl.col("dt") - recording.dtstart,
                track=pl.lit(name),
                value="val",
            )
        )
    return pl.concat(frames)


def _validate_packets(path: Path) -> None:
    """Scan the packets of `path`, since `load_vital` reports success when it stops early.

    Raises:
        EOFError: If the file ends inside a packet, or has one at which `load_vital` would stop.
    """
    with gzip.open(path) as compressed, io.BufferedReader(compressed, 2**20) as stream:
        (header_length,) = struct.unpack("<8xH", stream.read(10))
        header = stream.read(header_length)
        is_packed = header[26:27] == b"\x01"
        while prefix := stream.read(5):
            (length,) = struct.unpack("<xI", prefix)
            if length > _MAX_PACKET_BYTES and not is_packed:
                raise EOFError
            # `load_vital` also stops at an empty packet, which is harmless only at the end.
            if len(stream.read(length)) < length or (not length and stream.peek(1)):
                raise EOFError


def _load_recording(path: Path) -> Any:
    try:
        from vitaldb import VitalFile
    except ImportError:
        raise PeriopError(
            'Reading .vital recordings needs the vitaldb package: pip install ".[vitaldb]"'
        ) from None
    damaged_message = f"{path} is damaged or is not a .vital recording. Copy or download it again."
    try:
        _validate_packets(path)
    except (EOFError, zlib.error, gzip.BadGzipFile, struct.error):
        raise PeriopError(damaged_message) from None
    except OSError as error:
        raise PeriopError(f"Cannot read {path}: {error.strerror}.") from None
    recording = VitalFile()
    recording.dtstart = 0  # unknown; the default is the current time
    # `load_vital` downloads a case number or a URL; an absolute path is neither. No track list is
    # passed, because it would compute the start time of an older file from those tracks alone.
    with redirect_stdout(io.StringIO()):
        is_loaded = recording.load_vital(str(path.absolute()))
    if not is_loaded:
        raise PeriopError(damaged_message)
    return recording
