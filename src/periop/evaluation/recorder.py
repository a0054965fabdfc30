"""Accumulation of rows into the tables of an Evaluation."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from periop.evaluation.bootstrap import Estimate, compute_percentile_interval
from periop.evaluation.results import Evaluation


def get_table_schemas(tables: object) -> dict[str, pl.Schema]:
    """Return the schema of each field of `tables`, a dataclass of data frames."""
    return {name: table.schema for name, table in vars(tables).items()}


@dataclass(frozen=True)
class EvaluationRecorder:
    """Collects result rows, adding `key_columns` such as the sites and the model to each."""

    key_columns: dict[str, Any] = field(default_factory=dict)
    rows_by_table: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    schemas: dict[str, pl.Schema] = field(default_factory=lambda: get_table_schemas(Evaluation()))

    def bind_keys(self, **keys: Any) -> "EvaluationRecorder":
        """Return a recorder for the same tables that also adds `keys` to each row."""
        return replace(self, key_columns=self.key_columns | keys)

    def add_row(self, table_name: str, value: Estimate | None = None, /, **columns: Any) -> None:
        """Append a row of the bound keys and `columns` to `table_name`.

        `value` fills the columns `value`, `low` and `high`. Non-finite numbers become null.

        Raises:
            KeyError: If the row does not have exactly the columns of the table.
        """
        row = self.key_columns | columns | (value._asdict() if value else {})
        if row.keys() != set(self.schemas[table_name]):
            raise KeyError(
                f"missing or unexpected columns in a row of {table_name}: "
                f"{row.keys() ^ set(self.schemas[table_name])}"
            )
        self.rows_by_table.setdefault(table_name, []).append(
            {name: _to_python_scalar(cell) for name, cell in row.items()}
        )

    def add_metrics(
        self, table_name: str, replicates: dict[str, np.ndarray], **columns: Any
    ) -> None:
        """Append a row of `columns` and an interval to `table_name` for each of `replicates`."""
        for metric, values in replicates.items():
            self.add_row(table_name, compute_percentile_interval(values), metric=metric, **columns)

    def build_tables(self) -> dict[str, pl.DataFrame]:
        """Build the non-empty tables from the rows of all recorders that share them."""
        return {
            table: pl.DataFrame(rows, schema=self.schemas[table])
            for table, rows in self.rows_by_table.items()
        }

    def build_evaluation(self) -> Evaluation:
        """Build the tables of the default `schemas` into an Evaluation."""
        return Evaluation(**self.build_tables())


def _to_python_scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value
