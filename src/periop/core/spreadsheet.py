"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

FORMULA_PREFIX_PATTERN = r"^(\s*[=+\-@]|[\t\r])"
NUMBER_PATTERN = r"^[+\-]?\d+(\.\d+)?$"


def _escape_formulas(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = cells.cast(pl.String)
    is_formula = text.str.contains(FORMULA_PREFIX_PATTERN) & ~text.str.contains(NUMBER_PATTERN)
    return ("'" + text).zip_with(is_formula, text)


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Write `table` to `path`, with an apostrophe before any cell or header that is a formula."""
    headers = _escape_formulas(pl.Series(table.columns))
    columns = [_escape_formulas(column.alias("")) for column in table]
    texts = [headers, *(column for column in columns if column.dtype == pl.String)]
    # Without the byte-order mark, Excel misreads every character outside ASCII.
    has_non_ascii = any(text.str.contains(r"[^\x00-\x7f]").any() for text in texts)
    escaped_table = pl.DataFrame(dict(zip(headers, columns, strict=True)))
    escaped_table.write_csv(path, include_bom=has_non_ascii)
