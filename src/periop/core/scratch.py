"""Atomic writes: files are completed in a scratch directory, then renamed.

`outputs` and `owned_files` build on this module to replace existing files.
"""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from periop.core.disk_errors import translate_disk_errors

_SCRATCH_PREFIX = ".unfinished-"
_CONTENT_DIRECTORY_NAME = "new"
_STALE_AGE_SECONDS = 24 * 3600


@contextmanager
def open_scratch_directory(base_directory: Path) -> Iterator[Path]:
    """Yield an empty directory in `base_directory`, or in its nearest ancestor that exists.

    It may be renamed, and is otherwise deleted. Unlike a directory from `tempfile`, it inherits
    its parent's access rights on Windows, which its files keep when they are moved.
    """
    parent = next(filter(os.path.lexists, (base_directory, *base_directory.absolute().parents)))
    remove_stale_scratch_directories(parent)
    scratch = parent / f"{_SCRATCH_PREFIX}{token_hex(4)}"
    scratch.mkdir()
    try:
        (scratch / _CONTENT_DIRECTORY_NAME).mkdir()
        yield scratch / _CONTENT_DIRECTORY_NAME
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def open_new_path(path: Path) -> Iterator[Path]:
    """Yield a path for a file or directory, which is renamed to `path` if the block succeeds.

    `path` must be absent, or an empty directory.
    """
    with translate_disk_errors(path), open_scratch_directory(path.parent) as scratch:
        yield scratch / path.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            path.rmdir()  # Windows cannot rename onto an empty directory
        if os.path.lexists(path):
            raise FileExistsError("it already exists")
        (scratch / path.name).rename(path)


@contextmanager
def open_replacement_path(path: Path, scratch_parent: Path) -> Iterator[Path]:
    """Yield a path under `scratch_parent`, which replaces `path` if the block succeeds.

    The caller must have established that any existing `path` is periop's own.
    """
    scratch_parent.mkdir(parents=True, exist_ok=True)
    with open_scratch_directory(scratch_parent) as scratch:
        yield scratch / path.name
        if path.is_dir():
            shutil.rmtree(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        (scratch / path.name).replace(path)


def copy_files(
    source_directory: Path, relative_paths: Iterable[str], destination_directory: Path
) -> Path:
    """Copy `relative_paths` from `source_directory`, and return `destination_directory`.

    File modes are not copied.
    """
    for name in relative_paths:
        (destination_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_directory / name, destination_directory / name)
    return destination_directory


def require_writable_directory(directory: Path) -> None:
    """Raise `OSError` unless a file can be written in `directory`, which need not exist yet."""
    with open_scratch_directory(directory) as scratch:
        (scratch / "probe").write_bytes(b"\0")


def remove_stale_scratch_directories(parent_directory: Path) -> None:
    """Delete the scratch directories that killed processes left in `parent_directory`.

    Those under a day old are kept, since another run may be using them.
    """
    for scratch in parent_directory.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            is_stale = time.time() - scratch.stat().st_mtime > _STALE_AGE_SECONDS
            if is_stale and [path.name for path in scratch.iterdir()] == [_CONTENT_DIRECTORY_NAME]:
                shutil.rmtree(scratch)
