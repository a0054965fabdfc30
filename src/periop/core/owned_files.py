"""Replacing the files that periop wrote in a directory, while preserving the user's."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from periop.core.checksums import Checksums, find_unchanged_files, list_files
from periop.core.errors import PeriopError
from periop.core.scratch import open_scratch_directory


@dataclass(frozen=True)
class OwnedFiles:
    """The files that periop last wrote in `directory`.

    Attributes:
        directory: The base of the relative paths.
        index_name: The file that records `checksums`. Each new set of files includes one.
        checksums: The checksums of the other files when they were written.
    """

    directory: Path
    index_name: str
    checksums: Checksums

    def require_replaceable(self, new_names: Iterable[str] = ()) -> None:
        """Raise `PeriopError` if a file was modified, or an unowned one is among `new_names`."""
        self._reject_conflicts(self._find_conflicts(self._find_unchanged_names(), new_names))

    def replace_files(
        self, source_directory: Path, backup_directory: Path | None = None
    ) -> list[str]:
        """Delete the unchanged files and move in the new ones. An error rolls back both steps.

        Args:
            source_directory: Holds the new files and their index, on the same file system.
            backup_directory: Receives modified files, and unowned files that have a new file's
                name. Without it, they raise `PeriopError`.

        Returns:
            The names that were moved to `backup_directory`.
        """
        new_names = sorted(list_files(source_directory), key=lambda name: name != self.index_name)
        unchanged_names = self._find_unchanged_names()
        conflicts = self._find_conflicts(unchanged_names, set(new_names) - {self.index_name})
        if backup_directory is None:
            self._reject_conflicts(conflicts)
        # All old files are removed before any new one is added; the index is removed last and added
        # first. A killed process then leaves no mixture, and no file that the index does not list.
        with open_scratch_directory(self.directory) as trash, ExitStack() as rollback:
            for name in unchanged_names:
                _move_file(name, self.directory, trash, rollback)
            for name in conflicts:
                _move_file(name, self.directory, backup_directory or trash, rollback)
            if os.path.lexists(self.directory / self.index_name):
                _move_file(self.index_name, self.directory, trash, rollback)
            for name in new_names:
                _move_file(name, source_directory, self.directory, rollback)
            rollback.pop_all()
        stale_directories = _find_parent_directories(self.checksums)
        for path in sorted(stale_directories, reverse=True):
            with suppress(OSError):  # it is not empty
                (self.directory / path).rmdir()
        return conflicts

    def _find_unchanged_names(self) -> set[str]:
        names = find_unchanged_files(self.directory, self.checksums)
        return {name for name in names if not (self.directory / name).is_symlink()}

    def _find_conflicts(self, unchanged_names: set[str], new_names: Iterable[str]) -> list[str]:
        names = {*self.checksums, *new_names}
        parents = {parent.as_posix() for parent in _find_parent_directories(names)}
        names |= {name for name in parents if not (self.directory / name).is_dir()}
        return sorted(
            name for name in names - unchanged_names if os.path.lexists(self.directory / name)
        )

    def _reject_conflicts(self, conflicts: list[str]) -> None:
        if conflicts:
            raise PeriopError(
                f"Cannot write into {self.directory}: it holds {conflicts[0]}, which periop has "
                "no record of writing or which has changed since. It was left as it is. Move it, "
                "or name another output."
            )


def _find_parent_directories(names: Iterable[str]) -> set[Path]:
    return {parent for name in names for parent in Path(name).parents[:-1]}


def _move_file(
    name: str, source_directory: Path, destination_directory: Path, rollback: ExitStack
) -> None:
    (destination_directory / name).parent.mkdir(parents=True, exist_ok=True)
    (source_directory / name).rename(destination_directory / name)
    rollback.callback((destination_directory / name).rename, source_directory / name)
