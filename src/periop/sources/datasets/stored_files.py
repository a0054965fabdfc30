"""Kedro's CSV, Parquet and Excel datasets, on any fsspec file system, read without type inference.

Their own `load` drops the leading zeros of codes and ids, and reads "None" as a missing value.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from kedro.io.core import get_filepath_str

from periop.core.errors import PeriopError
from periop.sources.base import ReadOptions, SourceTable
from periop.sources.datasets.loaded_frames import open_loaded_tables
from periop.sources.delimited import DelimitedTable
from periop.sources.frames import LazyFrameTable
from periop.sources.workbook import WorkbookTable

# None stands for the entry's `file_format`.
_FORMATS_BY_TYPE = {
    "pandas.CSVDataset": "csv",
    "pandas.ExcelDataset": "excel",
    "pandas.ParquetDataset": "parquet",
    "pandas.GenericDataset": None,
    "polars.CSVDataset": "csv",
    "polars.EagerPolarsDataset": None,
    "polars.LazyPolarsDataset": None,
}
# By format, the load_args that periop's own reader applies.
_NATIVE_LOAD_ARGS = {
    "csv": {"sep", "delimiter", "separator", "encoding", "chunksize", "low_memory", "rechunk"},
    "excel": {"sheet_name", "engine"},
    "parquet": {"engine"},
}
# A library ignores these once it reads every cell as text.
_INFERENCE_LOAD_ARGS = {
    *("decimal", "thousands", "true_values", "false_values", "decimal_comma", "try_parse_dates")
}
_LIBRARY_COMPRESSION_SUFFIXES = (".zip", ".bz2", ".xz", ".zst", ".tar", ".tar.gz")
_CHUNK_ROWS = 100_000


class _DelimitedFile(DelimitedTable):
    @property
    def delimiter(self) -> str:
        """The detected delimiter."""
        return self._delimiter


def get_type_name(dataset: Any) -> str:
    """Return the catalog's `type` for a class of kedro_datasets, and "" for any other class."""
    package, *modules = type(dataset).__module__.split(".")
    return f"{modules[0]}.{type(dataset).__name__}" if package == "kedro_datasets" else ""


def get_file_format(dataset: Any) -> str | None:
    """Return "csv", "excel" or "parquet" if `dataset` is a standard dataset of that format."""
    if (type_name := get_type_name(dataset)) not in _FORMATS_BY_TYPE:
        return None
    file_format = _FORMATS_BY_TYPE[type_name] or dataset._file_format
    return file_format if file_format in _NATIVE_LOAD_ARGS else None


def open_stored_tables(
    name: str, dataset: Any, expected_names: Collection[str], options: ReadOptions
) -> Iterator[SourceTable]:
    """Yield the tables of `dataset`, for which `get_file_format` gives a format.

    Args:
        name: The dataset in messages.
        dataset: Its load_args take precedence over `options`.
        expected_names: The column names that identify the header row.
        options: The read options of the mapping.
    """
    file_format, load_args = str(get_file_format(dataset)), dataset._load_args
    path = get_filepath_str(dataset._get_load_path(), dataset._protocol)
    delimiter = load_args.get("sep") or load_args.get("delimiter") or load_args.get("separator")
    if (
        load_args.keys() <= _NATIVE_LOAD_ARGS[file_format]
        and isinstance(load_args.get("sheet_name", ""), str)
        and load_args.get("encoding") != "utf8-lossy"
        and not path.lower().endswith(_LIBRARY_COMPRESSION_SUFFIXES)
        and not dataset._fs.isdir(path)
    ):
        file_options = replace(
            options,
            sheet=load_args.get("sheet_name", options.sheet),
            encoding=load_args.get("encoding", options.encoding),
        )
        with _download_file(dataset, path) as local_path:
            table = _open_file(local_path, file_format, expected_names, file_options)
            if not isinstance(table, _DelimitedFile) or delimiter in (None, table.delimiter):
                table.name = name
                yield table
                return
    reject_file_options(name, options)
    data = _copy_without_inference(name, dataset, file_format, options).load()
    for table in open_loaded_tables(name, data, options.decimal):
        table.assumes_decimal_point, table.is_workbook = delimiter != ";", file_format == "excel"
        yield table


def reject_file_options(name: str, options: ReadOptions) -> None:
    """Raise `PeriopError` if `options` has a setting that only periop's file readers apply."""
    if options.sheet is not None or options.quoted is not None:
        raise PeriopError(
            f"{name}: `sheet` and `quoted` in the site mapping do not apply to this dataset. "
            "Remove them, or state them in its load_args."
        )


def _open_file(
    path: Path, file_format: str, expected_names: Collection[str], options: ReadOptions
) -> SourceTable:
    if file_format == "parquet":
        return LazyFrameTable(path.name, pl.scan_parquet(path, glob=False))
    table_class = WorkbookTable if file_format == "excel" else _DelimitedFile
    return table_class(path, expected_names, options)


@contextmanager
def _download_file(dataset: Any, path: str) -> Iterator[Path]:
    """Yield the local file `path`, or a private temporary copy of a remote one."""
    if dataset._protocol == "file":
        yield Path(path)
        return
    with TemporaryDirectory() as directory:
        # The query of a signed URL is a credential.
        local_path = Path(directory, PurePosixPath(path.partition("?")[0]).name)
        dataset._fs.get_file(path, str(local_path))
        yield local_path


def _copy_without_inference(name: str, dataset: Any, file_format: str, options: ReadOptions) -> Any:
    """Return a copy of `dataset` whose load_args, unless they state a type, retain each cell."""
    load_args, type_name = dict(dataset._load_args), get_type_name(dataset)
    is_pandas = type_name.startswith("pandas.")
    unsupported = load_args.keys() & _INFERENCE_LOAD_ARGS
    defaults: dict[str, Any] = {}
    if file_format == "parquet":
        defaults = {"dtype_backend": "pyarrow"} if is_pandas else {}
    elif not is_pandas:
        defaults = {"infer_schema_length": 0}
        if type_name == "polars.LazyPolarsDataset" and dataset._protocol != "file":
            unsupported |= load_args.keys()  # Kedro passes them to PyArrow, which infers types
    elif file_format == "excel":
        defaults = {"dtype": object, "keep_default_na": False}
        load_args["engine"] = "calamine"  # Kedro's default needs another package
    else:
        defaults = {"dtype": str, "keep_default_na": False, "encoding": options.encoding}
        defaults["index_col"] = False  # or a row with an extra field shifts every column
        markers = load_args.get("na_values", [])
        if not isinstance(markers, dict):  # a column with a numeric dtype needs ""
            load_args["na_values"] = ["", *(markers if isinstance(markers, list) else [markers])]
        if isinstance(load_args.get("dtype"), dict):
            load_args["dtype"] = defaultdict(lambda: str, load_args["dtype"])
        if type_name == "pandas.CSVDataset" and not load_args.get("skipfooter"):
            defaults["chunksize"] = _CHUNK_ROWS
    if unsupported:
        raise PeriopError(
            f"{name} has load_args that periop cannot apply: {', '.join(sorted(unsupported))}. "
            "Remove them. The site mapping has `decimal`, `codes` and `time.format`."
        )
    dataset = copy(dataset)
    dataset._load_args = defaults | load_args
    return dataset
