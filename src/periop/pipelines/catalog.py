"""Kedro's catalog, with load versions from the cache index and atomic, verified files."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from kedro.framework.context import CatalogCommandsMixin
from kedro.io import AbstractDataset, AbstractVersionedDataset, DataCatalog, DatasetError, Version

from periop.core.checksums import compute_checksum, compute_digest, list_files
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.parameters import Parameters
from periop.core.scratch import open_replacement_path
from periop.pipelines.cache_index import CacheIndex, IndexEntry
from periop.pipelines.namespaces import remove_outcome_namespace

if TYPE_CHECKING:
    from periop.pipelines.version_resolver import VersionResolver

# In place of Kedro's default, the highest timestamp, which may be another run's.
_NO_VERSION = "not-in-this-run"
_KEYS_WITHOUT_EFFECT = ("filepath", "versioned", "credentials", "metadata")


class IndexedCatalog(DataCatalog, CatalogCommandsMixin):
    """A catalog that loads the outputs of periop's nodes from one run only.

    All other datasets behave as in `DataCatalog`. The project's context sets the attributes.

    Attributes:
        settings: The validated parameters.
        conf_directory: The local directory that has `sites/`.
        index: The cache index of `output_dir`.
        indexed_names: The outputs of periop's nodes, without an outcome's namespace.
        entries: For each of those that is resolved, the index entry of its version.
        resolver: Finds the entry of a dataset that is not in `entries` yet, if that is allowed.
        is_running: Whether a pipeline is running with this catalog.
    """

    settings: Parameters
    conf_directory: Path
    index: CacheIndex
    indexed_names: frozenset[str] = frozenset()
    resolver: "VersionResolver | None" = None
    is_running = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.entries: dict[str, IndexEntry] = {}
        self._checksums: dict[tuple[Path | int, ...], str] = {}
        self._fitted_models: dict[tuple[str, str], Any] = {}  # by dataset name and version
        super().__init__(*arguments, **options)

    def is_indexed(self, name: str) -> bool:
        """Return whether the dataset `name` is an output of periop's nodes, for any outcome."""
        return remove_outcome_namespace(name) in self.indexed_names

    def get(
        self, key: str, fallback_to_runtime_pattern: bool = False, version: Version | None = None
    ) -> AbstractDataset | None:
        """Return the dataset `key`, set to load `version` or else the version in `entries`.

        `fallback_to_runtime_pattern` gives a `MemoryDataset` for an unknown `key`.
        """
        from periop.pipelines.input_datasets import InputDataset  # imports Polars

        dataset = super().get(key, fallback_to_runtime_pattern, version)
        if isinstance(dataset, InputDataset):
            dataset.catalog = self
        elif self.is_indexed(key) and not version and getattr(dataset, "_version", None):
            assert isinstance(dataset, AbstractVersionedDataset)
            unresolved = self._save_version if self.is_running else _NO_VERSION
            load_version = self.entries[key].version if key in self.entries else unresolved
            dataset._version = Version(load_version, self._save_version)
        return dataset

    def load(self, ds_name: str, version: str | None = None) -> Any:
        """Load the dataset `ds_name`, at `version` if given, after verifying an indexed one."""
        if self.is_indexed(ds_name):
            entry = (
                self.index.find_version(ds_name, version)
                if version
                else self._resolve_entry(ds_name)
            )
            if entry is None and version:
                raise DatasetError(f"No finished node saved version '{version}' of '{ds_name}'.")
            if entry is None:
                raise DatasetError(
                    f"The last successful run into {self.settings.output_dir} did not produce "
                    f"'{ds_name}'. Run a pipeline that does, or pass that run's output_dir or "
                    "run_name."
                )
            if entry.outputs[ds_name].checksums is not None and not self.is_intact(entry, ds_name):
                raise DatasetError(
                    f"Version {entry.version} of '{ds_name}' is absent or damaged. Run the "
                    "pipeline again to recompute it."
                )
            # Each evaluation node would otherwise read every fold and rebuild its models.
            if self.is_running and ds_name.split(".")[-1] == "fitted_models":
                if (key := (ds_name, entry.version)) not in self._fitted_models:
                    self._fitted_models[key] = super().load(ds_name, version)
                return self._fitted_models[key]
        data = super().load(ds_name, version)
        if self.is_indexed(ds_name) and ds_name.split(".")[-1] == "cohort":
            from periop.pipelines.tables import attach_events  # imports Polars

            # A node declares `events` as an input instead, so that its fingerprint covers them.
            if not self.is_running:
                events_name = remove_outcome_namespace(ds_name).replace("cohort", "events")
                return attach_events(data, self.load(events_name, version))
        return data

    def finish_run(self) -> None:
        """Record that no pipeline is running, and release the models that its nodes shared."""
        self.is_running = False
        self._fitted_models.clear()

    def exists(self, ds_name: str) -> bool:
        """Return whether the dataset `ds_name` can be loaded. No file is changed."""
        if not self.is_indexed(ds_name):
            return super().exists(ds_name)
        try:
            entry = self._resolve_entry(ds_name)
        except PeriopError:
            return False
        if entry and entry.outputs[ds_name].checksums is None:
            return super().exists(ds_name)
        return entry is not None and self.is_intact(entry, ds_name)

    def save(self, ds_name: str, data: Any) -> None:
        """Save `data` as the dataset `ds_name`. An indexed one appears complete or not at all."""
        if self.is_indexed(ds_name) and not self.is_running:
            raise DatasetError(
                f"Only its node can save '{ds_name}'. Give your data a catalog entry of its own."
            )
        path = self.get_local_path(ds_name, self._save_version or "")
        if not self.is_indexed(ds_name) or path is None:
            return super().save(ds_name, data)
        dataset = self[ds_name]
        assert isinstance(dataset, AbstractVersionedDataset)
        parent = Path(dataset._filepath).parent
        is_default_location = parent.parent == self.settings.output_dir.absolute()
        with (
            translate_disk_errors(self.settings.output_dir if is_default_location else parent),
            open_replacement_path(path, parent) as scratch_path,
        ):
            filepath = PurePosixPath(scratch_path.as_posix())
            self._datasets[ds_name] = dataset._copy(_filepath=filepath, _version=None)
            try:
                super().save(ds_name, data)
            finally:
                self._datasets[ds_name] = dataset
            self.check_replaceable(ds_name)
        return None

    def get_local_path(self, name: str, version: str) -> Path | None:
        """Return the file or directory of `version` of the dataset `name`; None unless local."""
        dataset = self.get(name)
        if not isinstance(dataset, AbstractVersionedDataset):
            return None
        if getattr(dataset, "_protocol", "file") != "file":
            return None
        return Path(dataset._get_versioned_path(version) if dataset._version else dataset._filepath)

    def is_intact(self, entry: IndexEntry, name: str) -> bool:
        """Return whether each file that `entry` lists for the dataset `name` is unchanged."""
        path, checksums = self.get_local_path(name, entry.version), entry.outputs[name].checksums
        if path is None or checksums is None or not path.exists():
            return False
        return all(
            (path / file).is_file() and self._compute_checksum(path / file) == checksum
            for file, checksum in checksums.items()
        )

    def check_replaceable(self, name: str) -> None:
        """Raise `PeriopError` if saving the dataset `name` would replace a file of the user's."""
        path = self.get_local_path(name, self._save_version or "")
        if path is None or not path.exists() or not (checksums := self.compute_checksums(path)):
            return
        records = (entry.outputs.get(name) for entry in self.index.find_entries())
        if not any(record and record.checksums == checksums for record in records):
            raise PeriopError(
                f"The catalog entry '{name}' is an output, and {path} was not written by a run or "
                "has changed since. Move it, change the entry's filepath, or add `versioned: true`."
            )

    def compute_checksums(self, path: Path) -> dict[str, str]:
        """Return the checksum of each file in the directory `path`, or of the file under ""."""
        files = list_files(path) if path.is_dir() else {"": path}
        return {name: self._compute_checksum(file) for name, file in files.items()}

    def compute_config_digest(self, name: str) -> str:
        """Hash the type and the load and save arguments of the catalog entry `name`."""
        config = self.config_resolver.resolve_pattern(name)
        arguments = {key: value for key, value in config.items() if key not in _KEYS_WITHOUT_EFFECT}
        return compute_digest([type(self.get(name)).__name__, arguments])

    def _resolve_entry(self, name: str) -> IndexEntry | None:
        return self.resolver.resolve_dataset(name) if self.resolver else self.entries.get(name)

    def _compute_checksum(self, path: Path) -> str:
        """Read each unmodified file only once."""
        stat = path.stat()
        key = (path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if key not in self._checksums:
            self._checksums[key] = compute_checksum(path)
        return self._checksums[key]
