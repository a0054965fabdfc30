"""SHA-256 checksums, by which periop recognises the files that it wrote."""

import hashlib
import json
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic_core import to_json

# The checksum of each file by its relative path, with forward slashes.
Checksums = Mapping[str, str]


def compute_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(content: Any) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of `content` as JSON."""
    return hashlib.sha256(to_json(content, fallback=repr)).hexdigest()[:16]


def list_files(directory: Path) -> dict[str, Path]:
    """Return every file under `directory` by its relative path, in a platform-independent order."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path.as_posix(): directory / path for path in sorted(paths, key=attrgetter("parts"))}


def compute_checksums(directory: Path) -> dict[str, str]:
    """Return the checksum of every file under `directory` by its relative path."""
    return {name: compute_checksum(path) for name, path in list_files(directory).items()}


def find_unchanged_files(directory: Path, checksums: Checksums) -> set[str]:
    """Return the names in `checksums` whose files in `directory` still have that checksum."""
    return {
        name
        for name, checksum in checksums.items()
        if (directory / name).is_file() and compute_checksum(directory / name) == checksum
    }


def write_checksums(path: Path, checksums: Checksums) -> None:
    """Write `checksums` to `path` as JSON."""
    path.write_bytes(json.dumps(checksums, indent=1).encode())


def read_checksums(path: Path) -> dict[str, str]:
    """Read the checksums in `path`. Return an empty dict if the file is absent or invalid."""
    try:
        checksums = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    is_valid = isinstance(checksums, dict) and all(map(is_inside_directory, checksums))
    return checksums if is_valid else {}


def is_inside_directory(name: str) -> bool:
    """Test whether the path `name` is relative and has no `..` component."""
    path = PureWindowsPath(name)  # accepts both separators
    return not path.anchor and ".." not in path.parts
