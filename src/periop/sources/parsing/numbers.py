"""Parsing of numbers with either decimal mark and any thousands separator."""

import math
import re
from functools import lru_cache

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.schema.codes import normalize_code
from periop.sources.parsing.cells import (
    MISSING_MARKERS,
    Cells,
    TextCells,
    TimestampCells,
    factorize_cells,
    format_cell,
)
from periop.sources.parsing.text_kernels import parse_decimals

_ASCII_TRANSLATION = str.maketrans(
    {"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"}
    | {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
)
DECIMAL_MARK_PER_CELL = "per cell"  # 0,4 and 1.234 are fractions, and 1,234 is unreadable
_MAX_SCALAR_PARSE_CELLS = 100
_MAX_VOTING_CELLS = 2000
_AMBIGUOUS_VOTE_WEIGHT = 0.2  # of a cell such as 1.234, whose point may separate thousands
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{separator} ']\d{{3}})+)([{mark}]\d*)?"
        r"([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, separator in (".,", ",.")
}


class NumberParser:
    """A parser for the numbers of one file, which infers the decimal mark from unambiguous cells.

    Args:
        file_name: The name of the file in error messages.
        decimal: The configured decimal mark, `DECIMAL_MARK_PER_CELL`, or None to infer it.
        assumes_decimal_point: Whether 1.234 is read as a fraction if no cell determines the mark.
        is_lenient: Whether a file may mix marks, so that one mistyped cell does not block the
            others. An ambiguous cell then follows the majority mark, or else is unreadable.
    """

    def __init__(
        self,
        file_name: str,
        decimal: str | None,
        assumes_decimal_point: bool = True,
        is_lenient: bool = False,
    ) -> None:
        self._file_name, self._assumes_decimal_point = file_name, assumes_decimal_point
        self._is_per_cell = decimal == DECIMAL_MARK_PER_CELL
        self._is_lenient = is_lenient or self._is_per_cell
        self._decimal_mark = "." if self._is_per_cell else decimal
        self._is_mark_configured = decimal is not None and not self._is_per_cell

    def parse_array(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Parse the `cells` that contain only digits, a sign, an exponent and the decimal mark.

        Returns:
            Float64 values, and the indices of the other non-empty cells, whose values are NaN.
        """
        if isinstance(cells, np.ndarray):
            values = cells.astype(np.float64)
            unparsed = np.isinf(values).nonzero()[0]
            values[unparsed] = np.nan
            return values, unparsed
        if isinstance(cells, TimestampCells):
            raise PeriopError(
                f"{self._file_name} holds dates or times where numbers are expected. For "
                "calendar times, write time: {unit: calendar, zone: ...} in the site mapping."
            )
        values, unparsed = parse_decimals(cells.offsets, cells.data, ord(self._decimal_mark or "0"))
        if len(unparsed) and self._decimal_mark is None:
            if self._is_lenient:
                self._infer_decimal_mark_by_majority(cells.take(unparsed))
            else:
                self._infer_decimal_mark(cells.take(unparsed))
            if self._decimal_mark:
                return self.parse_array(cells)
        if len(unparsed) > _MAX_SCALAR_PARSE_CELLS:  # such as floats with 17 digits
            text = pl.Series(cells.take(unparsed).to_arrow())
            if self._decimal_mark == ",":
                text = text.str.replace_many([",", "."], [".", ","])
            parsed = text.cast(pl.Float64, strict=False).to_numpy()
            is_finite = np.isfinite(parsed)
            values[unparsed[is_finite]], unparsed = parsed[is_finite], unparsed[~is_finite]
        return values, unparsed

    def parse_column(
        self, cells: Cells, missing_markers: frozenset[str] = frozenset()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Parse `cells` in any notation. The normalized `missing_markers` extend the default ones.

        Returns:
            Float64 values, and the indices of the cells that are neither numbers nor markers.
        """
        values, unparsed = self.parse_array(cells)
        if not len(unparsed):
            return values, unparsed
        indices, distinct = factorize_cells(cells.take(unparsed))
        texts = [format_cell(cell) for cell in distinct]
        values[unparsed] = np.array([self.parse_cell(text) for text in texts], float)[indices]
        markers = MISSING_MARKERS | missing_markers
        is_marker = np.array([normalize_code(text) in markers for text in texts])[indices]
        return values, unparsed[np.isnan(values[unparsed]) & ~is_marker]

    def parse_cell(self, text: str) -> float | None:
        """Parse `text` in any notation; return None if it is not a finite number."""
        with_point, with_comma = _parse_with_each_mark(text)
        if with_point == with_comma:
            return with_point
        if self._is_lenient and not self._is_mark_configured:
            if None in (with_point, with_comma):
                return with_comma if with_point is None else with_point
            if self._decimal_mark is None or self._is_per_cell:
                return with_point if self._assumes_decimal_point and "," not in text else None
        elif not self._is_mark_configured and None in (with_point, with_comma):
            self._set_decimal_mark("," if with_point is None else ".")
        if self._decimal_mark is None:
            if "," in text or not self._assumes_decimal_point:
                example = "1,234" if "," in text else "1.234"  # `text` is a patient's value
                raise PeriopError(
                    f"{self._file_name}: a number like '{example}' may have a decimal mark or a "
                    "thousands separator. Save the file with decimal points and no separators, or "
                    'state decimal: "," or decimal: "." in the site mapping.'
                )
            self._set_decimal_mark(".")  # so that a decimal comma later in the file is an error
        return with_point if self._decimal_mark == "." else with_comma

    def _infer_decimal_mark(self, cells: TextCells) -> None:
        ambiguous_text = None
        for text in factorize_cells(cells)[1]:
            with_point, with_comma = _parse_with_each_mark(text)
            if with_point != with_comma:
                if None in (with_point, with_comma):
                    self.parse_cell(text)
                    return
                ambiguous_text = text
        if ambiguous_text:
            self.parse_cell(ambiguous_text)

    def _infer_decimal_mark_by_majority(self, cells: TextCells) -> None:
        indices, texts = factorize_cells(cells[0 : min(len(cells), _MAX_VOTING_CELLS)])
        # A tie selects the comma, under which a misparsed value is conspicuously wrong.
        votes = {",": 0.0, ".": 0.0}
        for text, count in zip(texts, np.bincount(indices).tolist(), strict=True):
            with_point, with_comma = _parse_with_each_mark(text)
            if with_point != with_comma and None in (with_point, with_comma):
                votes["," if with_point is None else "."] += count
            elif with_point != with_comma and self._assumes_decimal_point and "," not in text:
                votes["."] += _AMBIGUOUS_VOTE_WEIGHT * count
        if any(votes.values()):
            self._decimal_mark = max(votes, key=votes.__getitem__)

    def _set_decimal_mark(self, mark: str) -> None:
        if self._decimal_mark not in (None, mark):
            raise PeriopError(
                f"{self._file_name} mixes decimal points and decimal commas. Save it with one of "
                "them, or state `decimal` in the site mapping."
            )
        self._decimal_mark = mark


@lru_cache(2**14)
def _parse_with_each_mark(text: str) -> tuple[float | None, float | None]:
    """Return the value of `text` with a decimal point, and with a decimal comma."""
    text = text.translate(_ASCII_TRANSLATION).strip()

    def parse_with_mark(mark: str, separator: str) -> float | None:
        if not _NUMBER_PATTERNS[mark].fullmatch(text):
            return None
        value = float(re.sub(f"[{separator} ']", "", text).replace(",", "."))
        return value if math.isfinite(value) else None

    return parse_with_mark(".", ","), parse_with_mark(",", ".")
