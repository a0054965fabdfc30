"""The index from a node's fingerprint to the dataset versions that it saved.

An entry is written after all outputs of its node, so a version without one is unfinished.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import Any

from kedro.io.core import generate_timestamp
from pydantic_core import to_json

from periop.core.configuration import FrozenModel
from periop.core.parameters import Parameters
from periop.core.scratch import open_replacement_path


class OutputRecord(FrozenModel):
    """One output of a node."""

    digest: str  # of its content; an input to the fingerprints of the nodes that read it
    checksums: dict[str, str] | None  # by relative path ("" for a single file); None if not local


class IndexEntry(FrozenModel):
    """One execution of a node."""

    node: str
    fingerprint: str  # of the node's code and the digests of its inputs
    version: str  # of all its outputs
    inputs: dict[str, str | None]  # with the digest of each that a node produced
    outputs: dict[str, OutputRecord]
    parameters: dict[str, Any]  # those that the node read, by dotted key
    lineage: tuple[str, ...]  # the `key` of every entry upstream
    seconds: float
    peak_bytes: int

    @property
    def key(self) -> str:
        """The entry's path in the index, without the extension."""
        return f"{self.version}/{self.fingerprint}"


class CacheIndex:
    """Reads and writes the entries in `<output_dir>/index/`. A damaged entry counts as absent.

    Args:
        output_dir: The run's output directory.
    """

    def __init__(self, output_dir: Path) -> None:
        self.directory = output_dir / "index"

    def reserve_version(self) -> str:
        """Return a timestamp that no other run into this directory has."""
        self.directory.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (self.directory / (version := generate_timestamp())).mkdir()
                return version

    def find_entries(self, *, version: str = "", fingerprint: str = "") -> Iterator[IndexEntry]:
        """Yield the entries with that `version` and `fingerprint`, newest first; "" matches all."""
        pattern = f"{escape(version) or '[0-9]*'}/{fingerprint or '*'}.json"
        for path in sorted(self.directory.glob(pattern), reverse=True):
            yield from self.read_entries([f"{path.parent.name}/{path.stem}"])

    def find_version(self, dataset_name: str, version: str) -> IndexEntry | None:
        """Return the entry that saved `version` of the dataset `dataset_name`, if there is one."""
        entries = self.find_entries(version=version) if Path(version).name == version else ()
        return next((entry for entry in entries if dataset_name in entry.outputs), None)

    def read_entries(self, keys: Iterable[str]) -> list[IndexEntry]:
        """Return the readable entries among `keys`."""
        entries = []
        for key in keys:
            with suppress(OSError, ValueError):
                entry = IndexEntry.model_validate_json(
                    (self.directory / f"{key}.json").read_bytes()
                )
                entries += [entry] if entry.key == key else []
        return entries

    def write_entry(self, entry: IndexEntry) -> None:
        """Add `entry` atomically."""
        self._write_json(f"{entry.key}.json", entry)

    def read_last_run(self, run_name: str | None = None) -> tuple[dict[str, Any], list[IndexEntry]]:
        """Return the parameters and entries of the last successful run, of `run_name` if given.

        Both are empty if there is no such run.
        """
        try:
            content = json.loads((self.directory / _get_last_run_filename(run_name)).read_bytes())
            return dict(content["parameters"]), self.read_entries(content["entries"])
        except (OSError, ValueError, LookupError, TypeError):
            return {}, []

    def write_last_run(self, parameters: Parameters, entries: Iterable[IndexEntry]) -> None:
        """Record a successful run's `parameters`, and the `entries` that a catalog should load."""
        keys = list(dict.fromkeys(entry.key for entry in entries))
        for filename in map(_get_last_run_filename, {None, parameters.run_name}):
            self._write_json(filename, {"parameters": parameters, "entries": keys})

    def _write_json(self, name: str, content: Any) -> None:
        with open_replacement_path(self.directory / name, self.directory) as path:
            path.write_bytes(to_json(content, indent=1))


def _get_last_run_filename(run_name: str | None) -> str:
    return f"last_run.{run_name}.json" if run_name else "last_run.json"
