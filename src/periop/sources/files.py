"""Discovery of a site's files and datasets, and selection of the reader for each."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from periop.core.checksums import compute_checksum
from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.paths import find_visible_paths, parse_path
from periop.schema.mapping import SiteMapping
from periop.schema.sections import CasesTable, EventsTable, JoinTable, TableSection
from periop.sources.base import ReadOptions, SourceTable
from periop.sources.datasets.columns import list_mapped_columns
from periop.sources.datasets.lookup import load_catalog
from periop.sources.delimited import DelimitedTable
from periop.sources.frames import LazyFrameTable
from periop.sources.recordings import index_recordings, read_recordings
from periop.sources.workbook import WorkbookTable

if TYPE_CHECKING:
    from periop.sources.datasets.reader import DatasetReader

_DatasetKey = tuple[str | None, str | None, bool | None]
SIMULATED_MARKER_FILE = "SIMULATED.txt"
TEXT_EXTENSIONS = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".txt.gz")
EXCEL_EXTENSIONS = (".xlsx", ".xlsm", ".xls")
TABLE_EXTENSIONS = (*TEXT_EXTENSIONS, ".parquet", *EXCEL_EXTENSIONS)
_GZIP_TRAILER_BYTES = 8
MAX_PARTITIONS = 64  # per table; each keeps a temporary file open


def open_table(
    path: Path, expected_names: Collection[str] = (), options: ReadOptions | None = None
) -> SourceTable:
    """Open the CSV, Parquet or Excel file at `path`.

    Args:
        path: The file, whose extension selects the reader.
        expected_names: Column names. The row with the most of them is the header.
        options: The sheet, encoding, quoting and decimal mark. Ignored for Parquet.
    """
    path = parse_path(path)
    if not path.is_file():
        raise PeriopError(f"There is no file {path}.")
    table: SourceTable
    if path.suffix.lower() == ".zip":
        raise PeriopError(f"{path.name} is a zip archive. Unzip it, and name the table inside.")
    if path.suffix.lower() == ".parquet":
        table = LazyFrameTable(path.name, pl.scan_parquet(path, glob=False))
    else:
        table_class = WorkbookTable if path.suffix.lower() in EXCEL_EXTENSIONS else DelimitedTable
        table = table_class(path, expected_names, options or ReadOptions())
    table.expected_names = expected_names
    return table


def get_read_options(mapping: SiteMapping, table: TableSection) -> ReadOptions:
    """Return the read options of `table`, with site-wide defaults from `mapping`."""
    encoding = table.encoding or mapping.encoding
    return ReadOptions(table.sheet, encoding, table.quoted, mapping.decimal)


@dataclass(frozen=True)
class FileSource:
    """A `SiteSource` for the files in a site's directory and its datasets in the catalog."""

    mapping: SiteMapping
    directory: Path
    files: dict[str, tuple[Path, ...]]  # by `file` value of the mapping; empty if none matches
    datasets: dict[_DatasetKey, "DatasetReader"] = field(default_factory=dict)

    @property
    def is_in_memory(self) -> bool:
        """Always false."""
        return False

    @property
    def is_simulated(self) -> bool:
        """Whether the directory contains the marker file of simulated data."""
        return (self.directory / SIMULATED_MARKER_FILE).is_file()

    @property
    def local_paths(self) -> list[Path]:
        """The files of all tables, sorted."""
        dataset_paths = [reader.local_paths for reader in self.datasets.values()]
        return sorted({path for paths in (*self.files.values(), *dataset_paths) for path in paths})

    def compute_fingerprint(self) -> str:
        """Hash the mapping, each file's name, modification time and content, and each dataset."""
        metadata = [
            (path.name, path.stat().st_mtime_ns, _compute_file_digest(path))
            for path in sorted({path for paths in self.files.values() for path in paths})
        ]
        digests = [reader.compute_digest() for reader in self.datasets.values()]
        content = [self.mapping.model_dump_json(), self.is_simulated, metadata, digests]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def partition_table(self, table: TableSection) -> list["FileSource"]:
        """Split the files of `table` into at most `MAX_PARTITIONS` sources; none if absent."""
        if table.dataset:
            reader = self.datasets[key := _get_dataset_key(table)]
            return [replace(self, files={}, datasets={key: reader})] if reader.exists else []
        if _is_meds_table(self.mapping, table):
            return [replace(self, datasets={}) if self.datasets else self]
        paths = self.files[table.source_name]
        if _is_recording_table(table):
            paths = tuple(index_recordings(paths).values())
        partition_size = max(-(-len(paths) // MAX_PARTITIONS), 1)
        return [
            replace(
                self, files={table.source_name: paths[start : start + partition_size]}, datasets={}
            )
            for start in range(0, len(paths), partition_size)
        ]

    def open_tables(
        self, table: TableSection, expected_names: Collection[str]
    ) -> Iterator[SourceTable]:
        """Open each file of `table`. The header is the row with the most `expected_names`.

        All recordings are returned as one table, as are the shards of a MEDS dataset.
        """
        if table.dataset:
            yield from self.datasets[_get_dataset_key(table)].snapshot.tables
        elif _is_meds_table(self.mapping, table):
            if table.source_name not in self._meds_tables:
                hint = format_suggestion(table.source_name, self._meds_tables)
                raise PeriopError(f"A MEDS dataset has no table '{table.source_name}'. {hint}")
            yield LazyFrameTable(
                f"The MEDS table '{table.source_name}'", self._meds_tables[table.source_name]
            )
        elif isinstance(table, EventsTable) and _is_recording_table(table):
            tracks = {item.name for _, item in table.variable_item_pairs}
            yield LazyFrameTable(
                table.source_name, read_recordings(self.files[table.source_name], tracks)
            )
        else:
            for path in self.files[table.source_name]:
                yield open_table(path, expected_names, get_read_options(self.mapping, table))

    def require_table(self, table: TableSection) -> None:
        """Raise a `PeriopError` if `table` is absent."""
        if self.partition_table(table):
            return
        if table.dataset:
            raise PeriopError(self.datasets[_get_dataset_key(table)].describe_absence())
        raise PeriopError(
            f"There is no table '{table.source_name}' (.csv, .csv.gz, .parquet or .xlsx) in "
            f"{self.directory}. Put it there, or correct `file` in the site mapping."
        )

    @cached_property
    def _meds_tables(self) -> dict[str, pl.LazyFrame]:
        # Deferred, since the import is slow and most sites do not need it.
        from periop.sources.meds import read_meds_dataset

        return read_meds_dataset(self.directory)


def list_tables(mapping: SiteMapping) -> list[TableSection]:
    """Return every table section of `mapping`, beginning with `cases`."""
    tables = [mapping.cases, *mapping.long_tables.values()]
    unit_lists = [table.unit_list for table in mapping.events.values() if table.unit_list]
    return [*tables, *(join for table in tables for join in table.joins.values()), *unit_lists]


def locate_files(
    mapping: SiteMapping,
    data_root: Path,
    tables: Sequence[TableSection] = (),
    columns: Mapping[str, Collection[str]] | None = None,
) -> FileSource:
    """Find the directory of `mapping` under `data_root`, and the files and datasets of `tables`.

    Args:
        mapping: The site's mapping.
        data_root: The parent of the site's directory, which a site of datasets does not need.
        tables: By default, those that `mapping` names. Only the first must exist.
        columns: By dataset name, the columns to fetch for a plain `TableSection`; by default, all.
    """
    tables, data_root = tables or list_tables(mapping), parse_path(data_root)
    file_tables = [table for table in tables if not table.dataset]
    directory = data_root / parse_path(mapping.folder)
    if file_tables:
        directory = _find_site_directory(mapping, data_root, file_tables[0])
    if not tables[0].dataset and not directory.is_dir():
        raise PeriopError(
            f"There is no directory {directory} for the site '{mapping.name}'. "
            "Put its files there, or give another data root."
        )
    files = {
        table.source_name: tuple(find_visible_paths(directory / table.source_name, "*.vital"))
        if _is_recording_table(table)
        else _find_table_files(directory, table.source_name)
        for table in file_tables
        if not _is_meds_table(mapping, table)
    }
    if mapping.format == "meds":
        paths = [
            path
            for pattern in ("data/**/*.parquet", "metadata/*")
            for path in find_visible_paths(directory, pattern)
            if path.is_file()
        ]
        files["meds"] = tuple(sorted(paths))
    source = FileSource(mapping, directory, files, _open_datasets(mapping, tables, columns or {}))
    source.require_table(tables[0])
    return source


def get_table_name(path: Path) -> str | None:
    """Return the file name of `path` without its extension; None if it is not a table file."""
    extension = next(
        (suffix for suffix in TABLE_EXTENSIONS if path.name.lower().endswith(suffix)), None
    )
    return None if extension is None or path.name[0] in ".~" else path.name[: -len(extension)]


def _compute_file_digest(path: Path) -> str:
    """Return a file's checksum, or a recording's size and gzip trailer.

    The trailer includes the CRC-32 of the content, and avoids reading VitalDB's 95 GB.
    """
    if path.suffix != ".vital":
        return compute_checksum(path)
    with path.open("rb") as file:
        size = path.stat().st_size
        file.seek(max(size - _GZIP_TRAILER_BYTES, 0))
        return f"{size} {file.read().hex()}"


def _get_dataset_key(table: TableSection) -> _DatasetKey:
    return table.dataset, table.sheet, table.quoted


def _open_datasets(
    mapping: SiteMapping, tables: Sequence[TableSection], columns: Mapping[str, Collection[str]]
) -> dict[_DatasetKey, "DatasetReader"]:
    """Create one reader for each dataset of `tables`, with the columns of all its sections."""
    if not (tables := [table for table in tables if table.dataset]):
        return {}
    from periop.sources.datasets.reader import DatasetReader  # imports Kedro

    catalog, readers = load_catalog(), {}
    for key, table in {_get_dataset_key(table): table for table in tables}.items():
        name = table.source_name
        sections = [section for section in tables if _get_dataset_key(section) == key]
        names = {column for section in sections for column in list_mapped_columns(mapping, section)}
        cases = next((section for section in sections if isinstance(section, CasesTable)), None)
        needs_all = TableSection in map(type, sections) and name not in columns
        column_names = None if needs_all else names.union(columns.get(name, ()))
        options = get_read_options(mapping, table)
        readers[key] = DatasetReader(catalog, name, options, column_names, cases)
    return readers


def _is_meds_table(mapping: SiteMapping, table: TableSection) -> bool:
    return mapping.format == "meds" and not isinstance(table, JoinTable)


def _is_recording_table(table: TableSection) -> bool:
    return isinstance(table, EventsTable) and table.format == "vital"


def _find_site_directory(mapping: SiteMapping, data_root: Path, first_table: TableSection) -> Path:
    """Return the `folder` directory, or a match of `other_folders` in it or in `data_root`."""
    directory = data_root / parse_path(mapping.folder)
    while not (directory.is_dir() and _find_table_files(directory, first_table.source_name)):
        parent = directory if directory.is_dir() else data_root
        candidates = [
            path
            for pattern in mapping.other_folders
            for path in find_visible_paths(parent, pattern)
            if path.is_dir()
        ]
        if len(candidates) > 1:
            names = " and ".join(sorted(path.name for path in candidates))
            raise PeriopError(f"{parent} holds both {names}. Name one as `folder`, or move one.")
        if not candidates:
            break
        directory = candidates[0]
    return directory


def _find_table_files(directory: Path, file_pattern: str) -> tuple[Path, ...]:
    literal_path = directory / parse_path(file_pattern)
    if literal_path.is_file():
        return (literal_path,)
    pattern = (get_table_name(literal_path) or literal_path.name).lower().replace("[", "[[]")
    matches: dict[str, Path] = {}
    for path in sorted(literal_path.parent.glob("*")):
        name = (get_table_name(path) or "").lower()
        if not name or not fnmatchcase(name, pattern):
            continue
        if name in matches:
            raise PeriopError(
                f"{directory} holds both {matches[name].name} and {path.name}. "
                "Move one elsewhere, or give the full file name as `file` in the site mapping."
            )
        # Some unzip tools leave operations.csv/operations.csv.
        matches[name] = path / path.name if path.is_dir() else path
    return tuple(path for path in matches.values() if path.is_file())
