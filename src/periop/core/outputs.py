"""Writing the files and directories that a user names as outputs.

A hidden index records each output's checksums: beside a file, or inside a directory. Only what
matches its index is ever replaced or deleted.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from periop.core.checksums import compute_checksums, read_checksums, write_checksums
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.owned_files import OwnedFiles
from periop.core.paths import find_visible_paths, parse_path
from periop.core.scratch import open_scratch_directory, require_writable_directory

_INDEX_SUFFIX = ".periop.json"
# The names that `check_output` checks in a directory. Other collisions are detected on writing.
_RESULT_FILENAMES = ("report.html", "metrics.parquet")
_OPTIONAL_RESULT_FILENAMES = ("predictions.parquet", "periods.csv", "drift.csv")
_RESULT_PATTERNS = ("tables/*.csv", "figures/*.svg", "figures/*.png", "single_cases/*")


def check_output(path: Path | str, input_paths: Iterable[Path] = ()) -> None:
    """Raise `PeriopError`, before any long computation, if `path` cannot be an output.

    Args:
        path: A file or a directory, which need not exist.
        input_paths: The files that the computation reads, which must not be replaced.
    """
    path = parse_path(path).resolve()
    with translate_disk_errors(path):
        existing_inputs = list(filter(Path.exists, map(parse_path, input_paths)))

        def is_input(file: Path) -> bool:
            return file.exists() and any(map(file.samefile, existing_inputs))

        if path.is_dir():
            owned_files = load_owned_files(path)
            names = [
                *_RESULT_FILENAMES,
                *(name for name in _OPTIONAL_RESULT_FILENAMES if not is_input(path / name)),
            ]
            if not owned_files.checksums:
                names += [
                    file.relative_to(path).as_posix()
                    for pattern in _RESULT_PATTERNS
                    for file in find_visible_paths(path, pattern)
                    if not is_input(file)
                ]
        else:
            owned_files, names = load_owned_files(path.parent, path.name), [path.name]
        for name in (*names, *owned_files.checksums):
            if is_input(file := owned_files.directory / name):
                raise PeriopError(f"{file} is an input. Name another output.")
        owned_files.require_replaceable(names)
        require_writable_directory(owned_files.directory)


@contextmanager
def open_output_file(path: Path | str) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` only if the block succeeds."""
    path = parse_path(path)
    target = path.resolve()
    with translate_disk_errors(path), open_scratch_directory(target.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).rename(scratch / target.name)  # they differ if `path` is a link
        commit_output(scratch, load_owned_files(target.parent, target.name))


@contextmanager
def open_output_directory(path: Path | str) -> Iterator[Path]:
    """Yield an empty directory, whose files replace periop's in `path` if the block succeeds."""
    path = parse_path(path)
    with translate_disk_errors(path), open_scratch_directory(path) as scratch:
        yield scratch
        commit_output(scratch, load_owned_files(path))


def load_owned_files(directory: Path, entry_name: str | None = None) -> OwnedFiles:
    """Read the index of the output `directory`, or of its entry `entry_name`."""
    index_name = f".{entry_name}{_INDEX_SUFFIX}" if entry_name else _INDEX_SUFFIX
    return OwnedFiles(directory, index_name, read_checksums(directory / index_name))


def commit_output(
    scratch_directory: Path, owned_files: OwnedFiles, backup_directory: Path | None = None
) -> list[str]:
    """Write the index of a finished output, and move its files to their destination.

    Args:
        scratch_directory: Holds the new files, on the destination's file system.
        owned_files: The previous output, which they replace.
        backup_directory: Receives conflicting files. Without it, they raise `PeriopError`.

    Returns:
        The relative paths of the files that were moved to `backup_directory`.
    """
    checksums = compute_checksums(scratch_directory)
    write_checksums(scratch_directory / owned_files.index_name, checksums)
    return owned_files.replace_files(scratch_directory, backup_directory)
