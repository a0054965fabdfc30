"""The case table as a dict of arrays, which is fast for both one case and a whole site.

Numbers are float64, with NaN if missing. Text is an object array, with None. Variables have their
canonical names, and the names of columns internal to harmonization begin with "@".
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from periop.sources.parsing.times import TimeIntervals

ColumnArrays = dict[str, np.ndarray]


def count_rows(columns: ColumnArrays) -> int:
    """Return the row count of `columns`, which must include `@selected`."""
    return len(columns["@selected"])


def make_missing_column(row_count: int, is_numeric: bool = True) -> np.ndarray:
    """Return `row_count` missing values: NaN if `is_numeric`, and otherwise None."""
    return np.full(row_count, np.nan) if is_numeric else np.full(row_count, None, object)


def compute_missing_mask(values: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the `values` that are NaN or None."""
    return np.equal(values, None) if values.dtype == object else np.isnan(values)  # type: ignore[call-overload]


def get_numeric_column(columns: ColumnArrays, name: str) -> np.ndarray:
    """Return the column `name` of `columns`, or all NaN if it is absent."""
    return columns[name] if name in columns else make_missing_column(count_rows(columns))


def get_times(columns: ColumnArrays, role: str) -> TimeIntervals:
    """Return the times of `role` (such as "start") in `columns`, or all NaN if it is absent."""
    if f"@{role}" not in columns:
        return TimeIntervals(*[make_missing_column(count_rows(columns))] * 3)
    return TimeIntervals(columns[f"@{role}"], columns[f"@{role}_latest"], columns[f"@{role}_day"])


def set_times(columns: ColumnArrays, role: str, times: TimeIntervals) -> None:
    """Store `times` in `columns` as `@<role>`, `@<role>_latest` and `@<role>_day`."""
    columns[f"@{role}"], columns[f"@{role}_latest"], columns[f"@{role}_day"] = times


def coalesce_times(columns: ColumnArrays, *roles: str) -> TimeIntervals:
    """Return, for each case in `columns`, the first non-missing time among `roles`."""
    first_role, *fallback_roles = [role for role in roles if f"@{role}" in columns] or roles[:1]
    times = get_times(columns, first_role)
    for role in fallback_roles:
        if (is_unknown := np.isnan(times.earliest)).any():
            times = TimeIntervals(*np.where(is_unknown, get_times(columns, role), times))
    return times


def take_rows(columns: ColumnArrays, row_indices: np.ndarray) -> ColumnArrays:
    """Return the rows of `columns` at `row_indices`."""
    return {name: values[row_indices] for name, values in columns.items()}


def concatenate_rows(chunks: Sequence[ColumnArrays]) -> ColumnArrays:
    """Concatenate the rows of `chunks`, with missing values where a chunk lacks a column."""
    if len(chunks) == 1:
        return chunks[0]
    dtypes = {name: values.dtype for chunk in chunks for name, values in chunk.items()}
    return {
        name: np.concatenate(
            [
                chunk[name]
                if name in chunk
                else make_missing_column(count_rows(chunk), dtype != "O").astype(dtype)
                for chunk in chunks
            ]
        )
        for name, dtype in dtypes.items()
    }


def to_series(name: str, values: np.ndarray) -> pl.Series:
    """Convert `values` to a Polars series called `name`, with NaN and None as null."""
    if values.dtype == object:
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, values, nan_to_null=True)


def to_frame(columns: ColumnArrays) -> pl.DataFrame:
    """Convert `columns` to a Polars frame, with NaN and None as null."""
    return pl.DataFrame([to_series(name, values) for name, values in columns.items()])


def from_frame(frame: pl.DataFrame) -> ColumnArrays:
    """Convert `frame` to writable arrays by column name."""
    return {column.name: column.to_numpy(writable=True) for column in frame}
