"""Conversion of score columns to a data frame or to rows of plain values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

if TYPE_CHECKING:
    import pandas as pd

SKIPPED_ROW_REASON = "The row is empty, repeats the header, or is left out by the site mapping"
# A column is a list of strings and None, or floats with NaN for a missing value. `alert` is 0 or 1.
ScoreColumns = dict[str, list[str | None] | np.ndarray]


def insert_skipped_rows(
    columns: ScoreColumns, source_rows: np.ndarray, row_count: int
) -> ScoreColumns:
    """Return `row_count` rows: `columns` at `source_rows`, and only a `reason` in the others."""
    if len(source_rows) == row_count:
        return columns
    expanded: ScoreColumns = {}
    for name, values in columns.items():
        is_text = isinstance(values, list)
        default = SKIPPED_ROW_REASON if name == "reason" else None
        array = np.full(row_count, default if is_text else np.nan, object if is_text else float)
        array[source_rows] = values
        expanded[name] = array.tolist() if is_text else array
    return expanded


def build_score_frame(columns: ScoreColumns) -> "pd.DataFrame":
    """Return `columns` as a data frame with nullable string and boolean columns."""
    import pandas as pd  # which `periop score` does not need

    # pandas' `str` dtype, with the storage that is fastest to construct.
    string_dtype = pd.StringDtype("python", np.nan)
    arrays: dict[str, Any] = {}
    for name, values in columns.items():
        if isinstance(values, list):
            arrays[name] = pd.array(values, string_dtype)
        elif name == "alert":
            arrays[name] = pd.arrays.BooleanArray(values == 1, np.isnan(values))
        else:
            arrays[name] = values
    return pd.DataFrame(arrays, copy=False)


def build_score_table(columns: ScoreColumns) -> pl.DataFrame:
    """Return `columns` as a Polars frame, with null for a missing value."""
    return pl.DataFrame(
        pl.Series(name, values, pl.String)
        if isinstance(values, list)
        else pl.Series(name, values, nan_to_null=True)
        for name, values in columns.items()
    ).cast({"alert": pl.Boolean})


def build_score_rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return `columns` of lists or arrays as dictionaries, with None for a missing value."""
    lists = []
    for name, values in columns.items():
        if not isinstance(values, list):
            values = [value if value == value else None for value in values.tolist()]
        if name == "alert":
            values = [None if value is None else bool(value) for value in values]
        lists.append(values)
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
