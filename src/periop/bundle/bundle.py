"""Saves and loads a bundle: a model as a directory or zip archive that another site can use."""

import json
import shutil
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from periop.bundle.equation_file import EQUATION_FILENAME, format_equation_file
from periop.bundle.manifest import FORMAT_VERSION, Manifest
from periop.bundle.model_card import format_model_card
from periop.bundle.record_codec import RecordReader, encode_manifest, write_record
from periop.core.checksums import compute_checksum, compute_checksums, list_files, write_checksums
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.paths import find_visible_paths, parse_path
from periop.core.scratch import copy_files, open_new_path, require_writable_directory
from periop.models.base import forbid_pickled_models
from periop.models.equation.model import EquationModel
from periop.models.equation.terms import Equation
from periop.models.risk_model import RiskModel

MANIFEST_FILENAME = "manifest.json"
CHECKSUMS_FILENAME = "checksums.json"
MODEL_CARD_FILENAME = "model_card.txt"
MAX_UNZIPPED_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Bundle:
    """A risk model with its manifest."""

    manifest: Manifest
    risk_model: RiskModel
    fingerprint: str = ""  # the SHA-256 of its checksums, once it has been loaded from files

    @property
    def equation(self) -> Equation | None:
        """The equation of the calibrated log odds, or None if the model is not an equation."""
        model, calibration = self.risk_model.model, self.risk_model.calibration
        return model.calibrate_equation(calibration) if isinstance(model, EquationModel) else None

    def save(self, path: Path) -> None:
        """Write a new directory or, where `path` ends in .zip, an archive."""
        require_unused_path(path)
        with forbid_pickled_models(), open_new_path(parse_path(path).resolve()) as new_path:
            if path.suffix.lower() != ".zip":
                self._write_files(new_path)
                return
            directory = new_path.with_name(f"{new_path.name}.content")
            self._write_files(directory)
            Path(shutil.make_archive(str(directory), "zip", directory)).rename(new_path)

    @classmethod
    def load(cls, path: Path) -> "Bundle":
        """Read the directory or zip archive at `path`, verifying its checksums.

        Only listed files are read, and nothing is unpickled.
        """
        path = parse_path(path)
        with forbid_pickled_models(), translate_disk_errors(), ExitStack() as stack:
            if not path.exists():
                raise PeriopError(
                    f"There is no bundle at {path}. A run leaves one in latest/bundle."
                )
            try:
                return cls._read_files(path, stack)
            except FileNotFoundError as error:
                name = Path(error.filename or str(error)).name
                raise _build_corruption_error(
                    path, f"it needs {name}, which {CHECKSUMS_FILENAME} does not list"
                ) from None
            except (
                *(EOFError, zipfile.BadZipFile, zlib.error, SafetensorError),
                *(ValueError, LookupError, TypeError, AttributeError),
            ) as error:
                raise _build_corruption_error(path, str(error).partition("\n")[0]) from None

    def _write_files(self, directory: Path) -> None:
        write_record(self.risk_model, directory)
        (directory / MANIFEST_FILENAME).write_bytes(encode_manifest(self.manifest))
        equation = self.equation
        model_card = format_model_card(self.manifest, equation)
        (directory / MODEL_CARD_FILENAME).write_text(model_card, "utf-8")
        if equation:
            text = format_equation_file(self.manifest, equation)
            (directory / EQUATION_FILENAME).write_text(text, "utf-8")
        write_checksums(directory / CHECKSUMS_FILENAME, compute_checksums(directory))

    @classmethod
    def _read_files(cls, bundle_path: Path, stack: ExitStack) -> "Bundle":
        directory = (
            bundle_path
            if bundle_path.is_dir()
            else _extract_archive(bundle_path, _make_temporary_directory(stack))
        )
        if not (directory / MANIFEST_FILENAME).is_file():
            raise PeriopError(
                f"{bundle_path} is not a bundle: it has no {MANIFEST_FILENAME}. Name a "
                "directory such as latest/bundle or latest/bundles/<site>/<model>, or a zip of one."
            )
        values = json.loads((directory / MANIFEST_FILENAME).read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise PeriopError(
                f"{bundle_path} has bundle format version {values['format_version']}, which is "
                f"newer than the version {FORMAT_VERSION} that this periop reads. Upgrade periop."
            )
        files = list_files(directory)
        listed_names = _verify_checksums(files, bundle_path)
        if files.keys() - {CHECKSUMS_FILENAME, *listed_names}:
            # A plugin's model may read any file that it finds, so it gets a copy without these.
            directory = copy_files(directory, listed_names, _make_temporary_directory(stack))
        reader = RecordReader(directory, values["format_version"])
        manifest = reader.decode_record(Manifest, values)
        return cls(
            manifest, reader.read_record(RiskModel), compute_checksum(files[CHECKSUMS_FILENAME])
        )


def require_unused_path(path: Path) -> None:
    """Raise `PeriopError` unless a new bundle can be written at `path`."""
    path = parse_path(path)
    with translate_disk_errors(path):
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise PeriopError(f"{path} already exists, and is never overwritten. Name a new path.")
        require_writable_directory(path.parent)


def _verify_checksums(files: dict[str, Path], bundle_path: Path) -> list[str]:
    """Return the names that the checksums list, each of which is in `files` and unchanged."""
    if CHECKSUMS_FILENAME not in files:
        raise _build_corruption_error(bundle_path, f"{CHECKSUMS_FILENAME} is missing")
    checksums = json.loads(files[CHECKSUMS_FILENAME].read_bytes())
    if MANIFEST_FILENAME not in checksums:
        raise _build_corruption_error(
            bundle_path, f"{CHECKSUMS_FILENAME} does not list {MANIFEST_FILENAME}"
        )
    for name, checksum in checksums.items():
        if name not in files:
            raise _build_corruption_error(bundle_path, f"{name} is missing")
        if compute_checksum(files[name]) != checksum:
            raise _build_corruption_error(bundle_path, f"{name} does not match its checksum")
    return list(checksums)


def _make_temporary_directory(stack: ExitStack) -> Path:
    return Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))


def _extract_archive(archive_path: Path, scratch_directory: Path) -> Path:
    """Extract a zip archive, and return the bundle's directory: the root or one level below it."""
    with zipfile.ZipFile(archive_path) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_UNZIPPED_BYTES:
            raise PeriopError(
                f"{archive_path} unpacks to over 4 GB. If you trust it, unzip it yourself."
            )
        for entry in entries:
            entry.filename = entry.filename.replace("\\", "/")  # as Windows PowerShell writes them
        try:
            with translate_disk_errors(scratch_directory.parent):
                archive.extractall(scratch_directory, entries)
        except RuntimeError:  # zipfile's type for both causes
            raise PeriopError(
                f"{archive_path} is encrypted, or compressed by a method such as Deflate64 that "
                "Python cannot read. Unzip it yourself, and name the directory."
            ) from None
    nested_manifests = find_visible_paths(scratch_directory, f"*/{MANIFEST_FILENAME}")
    return (
        nested_manifests[0].parent
        if len(nested_manifests) == 1 and not (scratch_directory / MANIFEST_FILENAME).exists()
        else scratch_directory
    )


def _build_corruption_error(bundle_path: Path, cause: str) -> PeriopError:
    return PeriopError(
        f"The bundle {bundle_path} is damaged: {cause}. Copy it again from its source."
    )
