"""Maintains latest/, a copy of one run's results, without touching the user's files in it."""

from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from periop.core.checksums import list_files
from periop.core.errors import PeriopError
from periop.core.outputs import commit_output, load_owned_files
from periop.core.paths import find_visible_paths
from periop.core.run_names import LATEST
from periop.core.scratch import copy_files, open_scratch_directory, require_writable_directory
from periop.runs.results import USED_PARAMETERS


def check_output_dir(output_dir: Path) -> None:
    """Raise `PeriopError`, before any work, unless a run can write to `output_dir`."""
    latest = output_dir / LATEST
    try:
        (output_dir / "runs").mkdir(parents=True, exist_ok=True)
        for directory in (output_dir, latest):
            require_writable_directory(directory)
        with _create_lock(output_dir):
            is_own = load_owned_files(output_dir, LATEST).checksums or _has_results(latest)
            is_foreign = not is_own and find_visible_paths(latest, "*")
    except OSError as error:
        raise PeriopError(
            f"Cannot write into {output_dir}: {error.strerror}. Check the free space and the "
            "permissions there, or change output_dir."
        ) from None
    if is_foreign:
        raise PeriopError(
            f"{latest} holds files that no run wrote. Move them, or change output_dir."
        )


def update_latest(
    output_dir: Path, run_directory: Path, has_bundles: bool
) -> tuple[Path, list[str]]:
    """Copy the results in `run_directory` to `<output_dir>/latest/`.

    If `has_bundles` is false, a `latest/` that has bundles stays as it is.

    Returns:
        The directory in which to find the results, and messages for the user.
    """
    latest, backup_directory = (
        output_dir / LATEST,
        run_directory.with_name(f"{run_directory.name}-previous-latest"),
    )
    with _create_lock(output_dir), open_scratch_directory(output_dir) as scratch:
        if not has_bundles and any(latest.glob("bundles/*/*/manifest.json")):
            return run_directory, [
                f"This run made no bundle, so {latest} still shows the last that did."
            ]
        owned = load_owned_files(output_dir, LATEST)
        if not owned.checksums and _has_results(latest):
            # Release 0.1.0 kept no index. No file matches an empty checksum, so all are moved.
            owned = replace(
                owned, checksums={f"{LATEST}/{name}": "" for name in list_files(latest)}
            )
        copy_files(run_directory, list_files(run_directory), scratch / LATEST)
        if commit_output(scratch, owned, backup_directory):
            return latest, [
                f"Changed or unrecorded files of {latest} are now in {backup_directory}"
            ]
    return latest, []


def _has_results(directory: Path) -> bool:
    return (directory / USED_PARAMETERS).exists()


def _create_lock(output_dir: Path) -> FileLock:
    return FileLock(output_dir / "runs" / ".lock")
