"""CSV and other delimited text. Every line is read, or the file is rejected with a line number."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from periop.core.errors import PeriopError
from periop.core.parallel_execution import prefetch_items
from periop.sources.base import (
    HEADER_SEARCH_ROWS,
    ReadOptions,
    SourceTable,
    make_unreadable_file_error,
    score_header,
)
from periop.sources.parsing.cells import ARROW_TEXT_TYPE, Cells, TextCells

BLOCK_BYTES = 2**22
_HEADER_SEARCH_CHARACTERS = 120_000
_DELIMITERS = ",;\t|"


class _QuotingError(PeriopError):
    """A quotation mark encloses lines that may be separate rows."""


class DelimitedTable(SourceTable):
    """A delimited text file, optionally gzipped, with a detected delimiter and header row.

    As in a spreadsheet, a quotation mark encloses a cell only if it is the cell's first character.
    """

    def __init__(self, path: Path, expected_names: Collection[str], options: ReadOptions) -> None:
        self.name, self._path, self._options = path.name, path, options
        self._is_compressed = path.suffix.lower() == ".gz"
        with self._translate_errors(), self._open_text() as file:
            leading_text = file.read(_HEADER_SEARCH_CHARACTERS).removeprefix("\ufeff")
        if not leading_text.strip():
            raise PeriopError(f"{self.name} is empty.")
        lines = io.StringIO(leading_text, newline="").readlines()
        if "\x00" in lines[0] or leading_text.startswith("\ufffd"):
            raise self._make_encoding_error(1)
        candidates: list[tuple[list[str], int, str]] = []
        for line_index in range(min(len(lines), HEADER_SEARCH_ROWS)):
            for delimiter in _DELIMITERS:
                reader = self._create_csv_reader(
                    lines[line_index:], delimiter, skipinitialspace=True
                )
                candidates.append((next(reader, []), line_index + reader.line_num, delimiter))
        header, self._skipped_line_count, self._delimiter = max(
            candidates, key=lambda candidate: score_header(candidate[0], expected_names)
        )
        if "\ufffd" in "".join(header):
            raise self._make_encoding_error(self._skipped_line_count)
        self.header = tuple(name.strip() for name in header)
        self.assumes_decimal_point = self._delimiter != ";"
        self._has_rows = len(lines) > self._skipped_line_count
        header_line = lines[self._skipped_line_count - 1]
        self._has_space_after_delimiter = f"{self._delimiter} " in header_line
        self._may_be_unquoted = (
            options.quoted is None and self._delimiter in "\t|" and '"' not in header_line
        )

    def read_arrays(self, indices: Sequence[int]) -> Iterator[list[Cells]]:
        """Yield the columns at `indices` as text, one batch per `BLOCK_BYTES` of the file."""
        row_count = 0
        try:
            for batch in self._read_record_batches(0):
                row_count += batch.num_rows
                yield [TextCells.from_arrow(batch.column(index)) for index in indices]
        except _QuotingError as error:
            if not self._may_be_unquoted:
                raise
            # Databases export tab- and pipe-delimited files unquoted, so retry without quoting.
            self._options, self._may_be_unquoted = replace(self._options, quoted=False), False
            try:
                for batch in self._read_record_batches(row_count):
                    yield [TextCells.from_arrow(batch.column(index)) for index in indices]
            except PeriopError:
                raise error from None

    def describe_row(self, index: int) -> str:
        """Return the line number of the zero-based row `index`, by rereading the file."""
        line_number, _ = next(islice(self._iterate_records(), index, None))
        return f"line {line_number}"

    def _read_record_batches(self, first_row: int) -> Iterator[pa.RecordBatch]:
        row_count, compression = 0, "gzip" if self._is_compressed else None
        with self._translate_errors(), pa.input_stream(self._path, compression) as stream:
            for batch in prefetch_items(self._open_arrow_reader(stream)) if self._has_rows else ():
                if self._options.quoted is None:
                    self._reject_stray_quotes(batch, row_count)
                remaining = batch.slice(min(max(first_row - row_count, 0), batch.num_rows))
                row_count += batch.num_rows
                if remaining.num_rows:
                    yield remaining

    def _open_arrow_reader(self, stream: pa.NativeFile) -> pyarrow.csv.CSVStreamingReader:
        names = [str(index) for index in range(len(self.header))]
        padding = f' \t"\x1a{self._delimiter}'
        return pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=self._skipped_line_count,
                column_names=names,
                encoding=self._options.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char=self._options.quoted is not False and '"',
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(padding) else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, ARROW_TEXT_TYPE)),
        )

    def _reject_stray_quotes(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Reject a multiline cell whose lines have as many delimiters as complete rows."""
        # In prose, a space follows a comma or a semicolon.
        is_prose = self._delimiter in ",;" and not self._has_space_after_delimiter
        delimiter_pattern = re.compile(re.escape(self._delimiter) + "(?! )" * is_prose)
        last_index = len(self.header) - 1
        for column_index, cells in enumerate(batch.columns):
            if TextCells.from_arrow(cells).data.min(initial=255) > ord("\r"):
                continue
            is_multiline = pc.match_substring_regex(cells, "[\r\n]")
            for row_index in pc.indices_nonzero(is_multiline).to_pylist():
                first_line, *other_lines = re.split(r"\r\n?|\n", cells[row_index].as_py())
                delimiter_counts = [
                    len(delimiter_pattern.findall(line)) for line in other_lines if line.strip()
                ]
                ends_row = len(delimiter_pattern.findall(first_line)) >= last_index - column_index
                has_complete_row = any(count >= last_index for count in delimiter_counts)
                if has_complete_row or (ends_row and [0, *delimiter_counts][-1] >= column_index):
                    raise _QuotingError(
                        f"{self.name}, {self.describe_row(first_row + row_index)}: a quotation "
                        f"mark opens a cell of {self.describe_column(column_index)} that encloses "
                        f"the next {len(other_lines):,} line(s), which look like rows. If "
                        "quotation marks are ordinary text in this file, give its table "
                        "quoted: false in the site mapping, or remove them. If the lines are one "
                        "cell, give quoted: true."
                    )

    def _iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each row. Slow; used only for errors."""
        with self._open_text() as file:
            reader = self._create_csv_reader(
                islice(file, self._skipped_line_count, None), self._delimiter
            )
            line_number = self._skipped_line_count + 1
            try:
                for cells in reader:
                    if len(cells) == len(self.header) or "".join(cells).strip(" \t\x1a"):
                        yield line_number, cells
                    line_number = self._skipped_line_count + reader.line_num + 1
            except csv.Error:  # an unclosed quotation mark exceeds the field size limit
                yield line_number, []

    def _diagnose_parse_error(self) -> PeriopError | None:
        for line_number, cells in self._iterate_records():
            if "\ufffd" in "".join(cells):
                return self._make_encoding_error(line_number)
            if len(cells) == len(self.header):
                continue
            if not cells or any("\n" in cell or "\r" in cell for cell in cells):
                return _QuotingError(
                    f"{self.name}, line {line_number} cannot be read. A quotation mark opens a "
                    "cell that does not close on that line. Remove it, or give the table "
                    "quoted: false in the site mapping."
                )
            if len(cells) > len(self.header):
                remedy = "It has more fields than the header. Quote cells containing the delimiter."
            else:
                remedy = (
                    "It has fewer fields than the header, so it is truncated, split over two "
                    "lines, or not a row. Complete it or remove it."
                )
            return PeriopError(f"{self.name}, line {line_number} cannot be read. {remedy}")
        return None

    def _create_csv_reader(self, lines: Any, delimiter: str, **options: Any) -> Any:
        options["quoting"] = csv.QUOTE_NONE if self._options.quoted is False else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, **options)

    def _open_text(self) -> IO[str]:
        options: Any = {"encoding": self._options.encoding, "errors": "replace", "newline": ""}
        if self._is_compressed:
            return gzip.open(self._path, "rt", **options)
        return self._path.open(**options)

    def _make_encoding_error(self, line_number: int) -> PeriopError:
        return PeriopError(
            f"{self.name}, line {line_number} is not {self._options.encoding.upper()} text. Save "
            "the file as 'CSV UTF-8', or state its `encoding` in the site mapping: Excel's 'CSV' "
            "is often cp1252, and its 'Unicode text' is utf-16."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except (pa.ArrowInvalid, UnicodeDecodeError) as error:
                # Arrow's message quotes the row, which may identify a patient.
                raise self._diagnose_parse_error() or OSError(type(error).__name__) from None
        except UnicodeError:
            raise self._make_encoding_error(1) from None
        except (OSError, EOFError, zlib.error, csv.Error) as error:
            raise make_unreadable_file_error(self.name, error) from None
