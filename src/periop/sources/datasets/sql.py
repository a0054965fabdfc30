"""Streaming, read-only access to Kedro's `SQLTableDataset` and `SQLQueryDataset`.

Their own `load` holds a whole table in memory, and turns an integer column with a NULL to float.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from operator import itemgetter
from pathlib import Path
from types import NoneType
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from periop.core.errors import PeriopError
from periop.sources.base import SourceTable
from periop.sources.parsing.cells import (
    ARROW_TEXT_TYPE,
    MAX_EXACT_INTEGER,
    Cells,
    convert_arrow_array,
    convert_objects,
)

BATCH_CELLS = 100_000  # as Python objects, of about 100 bytes each
# The last four choose only pandas' representation of the same values.
_COMMON_LOAD_ARGS = {"chunksize", "index_col", "coerce_float", "dtype_backend", "parse_dates"}


class _SqlTable(SourceTable):
    """The rows of a statement, fetched through a server-side cursor if the driver has one."""

    has_reliable_header = True
    is_database_table = True

    def __init__(
        self, name: str, result: sa.CursorResult, batch_rows: int | None, decimal: str | None
    ) -> None:
        self.name, self.header = name, tuple(result.keys())
        self._result, self._batch_rows, self._decimal = result, batch_rows, decimal

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices`. The result can be read only once."""
        result = self._result
        batch_rows = self._batch_rows or max(BATCH_CELLS // len(result.keys()), 1)
        # `result.fetchmany` wraps each of the driver's tuples in a `Row`, which doubles the time.
        while rows := result.cursor_strategy.fetchmany(result, result.cursor, batch_rows):
            yield [
                convert_sql_values(list(map(itemgetter(index), rows)), self._decimal)
                for index in indices
            ]


class _ProjectedSqlTable(_SqlTable):
    """A table or view, from which only the requested columns are selected."""

    def __init__(
        self, name: str, connection: sa.Connection, load_args: dict[str, Any], decimal: str | None
    ) -> None:
        self._connection = connection
        self._table = sa.table(load_args["table_name"], schema=load_args.get("schema"))
        statement = sa.select(sa.text("*")).select_from(self._table).where(sa.false())
        with connection.execute(statement) as result:
            super().__init__(name, result, load_args.get("chunksize"), decimal)
        if columns := load_args.get("columns"):
            index_columns = load_args.get("index_col") or []
            names = [index_columns] if isinstance(index_columns, str) else index_columns
            indices = dict.fromkeys(map(self.find_column, [*names, *columns]))
            self.header = tuple(self.header[index] for index in indices)
            self.__dict__.pop("_exact_indices")  # cached for the previous header

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Select and yield the columns at `indices`."""
        columns: list[sa.ColumnClause] = [sa.column(self.header[index]) for index in indices]
        statement = sa.select(*columns).select_from(self._table)
        with self._connection.execute(statement) as self._result:
            yield from super().read_arrays(range(len(indices)))


def open_sql_tables(name: str, dataset: Any, decimal: str | None) -> Iterator[SourceTable]:
    """Yield the one table of `dataset`, called `name` in messages, while it is connected."""
    load_args, is_table = dataset._load_args, "table_name" in dataset._load_args
    supported = {"table_name", "schema", "columns"} if is_table else {"sql", "params"}
    unsupported = load_args.keys() - supported - _COMMON_LOAD_ARGS
    if isinstance(load_args.get("parse_dates"), dict):
        unsupported.add("parse_dates")
    if unsupported:
        raise PeriopError(
            f"{name} has load_args that periop cannot apply: {', '.join(sorted(unsupported))}. "
            "Remove them. State time formats in the site mapping, and cast types in a query."
        )
    with _connect_read_only(name, dataset) as connection:
        connection.execution_options(stream_results=True)
        if is_table:
            yield _ProjectedSqlTable(name, connection, load_args, decimal)
            return
        parameters = load_args.get("params") or None
        options = {"no_parameters": parameters is None} | dataset._execution_options
        parameters = tuple(parameters) if isinstance(parameters, list) else parameters
        connection.execution_options(**options)
        with connection.exec_driver_sql(read_query(dataset), parameters) as result:
            yield _SqlTable(name, result, load_args.get("chunksize"), decimal)


def has_sql_table(name: str, dataset: Any) -> bool:
    """Return whether the table or view of `dataset` exists. A query always does."""
    if "table_name" not in dataset._load_args:
        return True
    with _connect_read_only(name, dataset) as connection:
        table_name, schema = dataset._load_args["table_name"], dataset._load_args.get("schema")
        return sa.inspect(connection).has_table(table_name, schema)


def read_query(dataset: Any) -> str:
    """Return the SQL text of `dataset`, from its entry or its file; "" for a table."""
    if not getattr(dataset, "_filepath", None):
        return dataset._load_args.get("sql", "")
    with dataset._fs.open(dataset._filepath, "r", encoding=dataset.encoding or "utf-8") as file:
        return file.read().removeprefix("\ufeff")


def get_sqlite_path(dataset: Any) -> Path | None:
    """Return the database file of `dataset`; None unless it is an SQLite database."""
    url = sa.make_url(dataset._connection_str)
    if url.get_backend_name() != "sqlite":
        return None
    database = url.database or ""
    return Path(unquote(urlsplit(database).path) if "uri" in url.query else database)


def convert_sql_values(values: list[Any], decimal: str | None = None) -> Cells:
    """Convert one column of a driver's `values`, in which None is NULL, without losing a digit.

    `decimal` is the site's decimal mark, for numbers in a column that also holds text.
    """
    types = set(map(type, values))
    if types == {int}:
        with suppress(OverflowError):
            return np.array(values, np.int64)
    types.discard(NoneType)
    if types <= {str}:
        return convert_arrow_array(pa.array(values, ARROW_TEXT_TYPE))
    if types <= {int, float, Decimal}:
        numbers = np.array(values, np.float64)
        if types == {float} or not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return numbers
        values = [f"{value:f}" if isinstance(value, Decimal) else value for value in values]
    elif types == {datetime}:
        return convert_arrow_array(pa.array(values))
    elif memoryview in types:
        values = [bytes(value) if isinstance(value, memoryview) else value for value in values]
    return convert_objects(values, decimal)


@contextmanager
def _connect_read_only(name: str, dataset: Any) -> Iterator[sa.Connection]:
    """Connect to the database of `dataset`, in a transaction that is never committed."""
    if (path := get_sqlite_path(dataset)) and not path.is_file():  # connecting would create it
        raise PeriopError(
            f"{name} cannot be read: the SQLite file that `con` names in credentials.yml does not "
            "exist. An absolute path has four slashes, as in sqlite:////srv/records.db."
        )
    with dataset.engine.connect() as connection:
        if connection.dialect.name == "postgresql":
            connection.execution_options(postgresql_readonly=True)
        # Other users of the engine must not inherit the connection's settings from its pool.
        connection.detach()
        if connection.dialect.name == "sqlite":
            connection.connection.cursor().execute("PRAGMA query_only = ON")
        yield connection
