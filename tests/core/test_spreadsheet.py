"""Formula escaping and encoding of CSV files."""

import csv

import polars as pl
import pytest

from periop.core.spreadsheet import write_csv


def write_and_read_csv(table, directory):
    write_csv(table, directory / "table.csv")
    with (directory / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t1", "\r1", "-1+2"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formula_is_escaped_in_cell_and_header(tmp_path, text, dtype):
    table = pl.DataFrame({text: pl.Series([text], dtype=dtype)})
    assert write_and_read_csv(table, tmp_path) == [[f"'{text}"], [f"'{text}"]]


def test_numbers_and_ordinary_text_are_unchanged(tmp_path):
    table = pl.DataFrame({"^id.*$": ["-12", "a=b", None], "risk": [-0.5, 1.0, None]})
    assert write_and_read_csv(table, tmp_path) == [
        ["^id.*$", "risk"],
        ["-12", "-0.5"],
        ["a=b", "1.0"],
        ["", ""],
    ]
    assert (tmp_path / "table.csv").read_bytes().startswith(b"^id")


def test_non_ascii_file_has_byte_order_mark(tmp_path):
    write_and_read_csv(pl.DataFrame({"unit": ["µg"]}), tmp_path)
    assert (tmp_path / "table.csv").read_bytes().startswith(b"\xef\xbb\xbf")
