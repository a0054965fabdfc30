"""One entry of the catalog as a table of a site."""

import logging
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset, DataCatalog
from kedro.io.core import get_filepath_str

from periop.core.checksums import compute_digest
from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.schema.sections import CasesTable
from periop.sources.base import ReadOptions, SourceTable
from periop.sources.datasets.columns import find_needed_columns
from periop.sources.datasets.errors import translate_dataset_errors
from periop.sources.datasets.loaded_frames import open_loaded_tables
from periop.sources.datasets.snapshot import Snapshot
from periop.sources.datasets.stored_files import (
    get_file_format,
    get_type_name,
    open_stored_tables,
    reject_file_options,
)

logger = logging.getLogger(__name__)

_SQL_TYPES = ("pandas.SQLTableDataset", "pandas.SQLQueryDataset")


class DatasetReader:
    """Reads a dataset at most once. It is pickled as its snapshot, without any credentials.

    Args:
        catalog: The catalog that should have the dataset.
        name: The name of the dataset.
        options: The read options of the mapping.
        column_names: The columns to fetch if they exist; None for all.
        cases: The `cases` section, if the dataset is that table.
    """

    def __init__(
        self,
        catalog: DataCatalog,
        name: str,
        options: ReadOptions,
        column_names: Collection[str] | None,
        cases: CasesTable | None = None,
    ) -> None:
        self._catalog, self._name, self._options = catalog, name, options
        self._column_names, self._is_cases = column_names, cases is not None
        # Without case_id, rows are numbered, and duplicates are found by comparing whole rows.
        self._is_ordered = cases is not None and not cases.case_id
        self._label, self._query = f"The dataset '{name}'", ""
        if name in getattr(catalog, "indexed_names", ()):
            raise PeriopError(
                f"'{name}' is the name of a dataset that periop writes. Rename it in the catalog "
                f"and in the site mapping, for example to raw_{name}."
            )

    @cached_property
    def exists(self) -> bool:
        """Whether the catalog has the dataset, and its table or file exists."""
        if self._name not in self._catalog:
            return False
        with translate_dataset_errors(self._name):
            dataset = self._catalog[self._name]
            if get_type_name(dataset) in _SQL_TYPES:
                from periop.sources.datasets.sql import has_sql_table

                return has_sql_table(self._label, dataset)
            # The base class reports that a dataset is absent if it cannot tell.
            if type(dataset)._exists is AbstractDataset._exists or dataset.exists():
                return True
            _check_access(dataset)
            return False

    @cached_property
    def local_paths(self) -> list[Path]:
        """The local files that hold the dataset."""
        if not self.exists:
            return []
        dataset = self._catalog[self._name]
        if get_type_name(dataset) in _SQL_TYPES:
            from periop.sources.datasets.sql import get_sqlite_path

            with translate_dataset_errors(self._name):
                return [path] if (path := get_sqlite_path(dataset)) else []
        location = getattr(dataset, "_filepath", None) or getattr(dataset, "_path", None)
        if not location or getattr(dataset, "_protocol", "file") != "file":
            return []
        return [path for path in (Path(location), *Path(location).rglob("*")) if path.is_file()]

    @cached_property
    def snapshot(self) -> Snapshot:
        """The needed columns of the dataset, which are fetched on first use."""
        if not self.exists:
            return Snapshot([], None)
        logger.info("Fetching the dataset '%s'", self._name)
        with translate_dataset_errors(self._name), closing(self._open_tables()) as tables:
            return Snapshot(map(self._select_columns, tables), self._options.decimal)

    def compute_digest(self) -> str:
        """Hash the fetched rows, and the text of the query that gave them."""
        return compute_digest([self.snapshot.compute_digest(self._is_ordered), self._query])

    def describe_absence(self) -> str:
        """Return the error message for a required dataset that does not exist."""
        if self._name in self._catalog:
            return (
                f"{self._label} names a table or a file that does not exist. Check table_name and "
                "load_args.schema, or filepath, in its catalog entry."
            )
        hint = format_suggestion(self._name, self._catalog.keys())
        return f"The catalog has no dataset '{self._name}'. " + (
            hint if hint.startswith("Did") else "Add it to conf/catalog.yml."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"exists": self.exists, "snapshot": self.snapshot, "local_paths": []}

    def _select_columns(self, table: SourceTable) -> tuple[SourceTable, list[int]]:
        table.expected_names = self._column_names or ()
        # In an exported cases table, only all columns together show that a row is blank.
        may_have_blank_rows = self._is_cases and not table.is_database_table
        if self._column_names is None or self._is_ordered or may_have_blank_rows:
            return table, list(range(len(table.header)))
        return table, find_needed_columns(table, self._column_names)

    def _open_tables(self) -> Generator[SourceTable]:
        if self._name in self._catalog.validator_specs:  # which applies to the loaded value
            reject_file_options(self._label, self._options)
            data = self._catalog.load(self._name)
            yield from open_loaded_tables(self._label, data, self._options.decimal)
        else:
            yield from self._open_dataset(self._label, self._catalog[self._name])

    def _open_dataset(self, label: str, dataset: Any) -> Iterator[SourceTable]:
        options, type_name = self._options, get_type_name(dataset)
        if get_file_format(dataset):
            yield from open_stored_tables(label, dataset, self._column_names or (), options)
        elif type_name == "partitions.PartitionedDataset":
            for partition_id, load_partition in sorted(dataset.load().items()):
                partition_label = f"{label}, partition '{partition_id}'"
                yield from self._open_dataset(partition_label, load_partition.__self__)
        elif type_name in _SQL_TYPES:
            from periop.sources.datasets.sql import open_sql_tables, read_query

            reject_file_options(label, options)
            self._query = read_query(dataset)
            yield from open_sql_tables(label, dataset, options.decimal)
        else:
            reject_file_options(label, options)
            yield from open_loaded_tables(label, dataset.load(), options.decimal)


def _check_access(dataset: Any) -> None:
    """Raise the error, other than absence, for which fsspec's `exists` also returns False."""
    if get_file_format(dataset) and not dataset._version:
        try:
            dataset._fs.info(get_filepath_str(dataset._filepath, dataset._protocol))
        except FileNotFoundError:
            return
