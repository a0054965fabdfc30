"""Extraction of date and time fields from text.

Cells that differ only in their digits share a layout. A regular expression locates the fields once
for each layout, and a compiled kernel then reads them from every cell.
"""

import re
from functools import cache, lru_cache

import numpy as np

from periop.core.jit import njit
from periop.sources.parsing.cells import TextCells

# The columns of the matrix that `extract_fields` returns.
YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, FRACTION, OFFSET_HOURS, OFFSET_MINUTES = range(9)
LAYOUT_KIND, YEAR_DIGITS, FRACTION_DIGITS, MERIDIEM, OFFSET_SIGN = range(9, 14)
# The values of LAYOUT_KIND. AMBIGUOUS_ORDER is a date like 01/02/2024, stored as day, month, year.
INVALID, YEAR_FIRST, KNOWN_ORDER, AMBIGUOUS_ORDER, TIME_OF_DAY = range(5)
AM, PM = 1, 2

_REGEX_GROUP_NAMES = ("year", "month", "day", "hour", "minute", "second", "fraction", "zh", "zm")
_CONSTANT_SPAN_LENGTH = -1  # marks a span whose start is the value itself
_MAX_LAYOUT_BYTES = 80
_DIGITS_TO_NINE = np.frombuffer(bytearray(bytes.maketrans(b"0123456789", b"9" * 10)), np.uint8)
_MONTH_ABBREVIATIONS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()

_MONTH_NAME_PATTERN = rf"(?P<name>(?:{b'|'.join(_MONTH_ABBREVIATIONS).decode()})[a-z]{{0,6}})\.?"
_WEEKDAY_PATTERN = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_DAY_PATTERN = r"(?P<day>99?)(?:st|nd|rd|th)?"
_YEAR_PATTERN = r"(?P<year>9999|99)"
_MERIDIEM_PATTERN = r"(?P<meridiem>[ap])\.?m\.?"
_OFFSET_PATTERN = r"(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<zh>99):?(?P<zm>99)?)?"
_DATE_PATTERNS = (
    (YEAR_FIRST, r"(?P<year>9999)[-/. ]+(?P<month>99?)[-/. ]+(?P<day>99?)\.?"),
    (YEAR_FIRST, r"(?P<year>9999)(?P<month>99)(?P<day>99)"),
    (KNOWN_ORDER, rf"(?P<year>9999)[-/. ]+{_MONTH_NAME_PATTERN}[-/ ]*{_DAY_PATTERN}"),
    (KNOWN_ORDER, rf"{_DAY_PATTERN}[-/. ]*{_MONTH_NAME_PATTERN}[-/, ]*{_YEAR_PATTERN}"),
    (KNOWN_ORDER, rf"{_MONTH_NAME_PATTERN}[-/ ]*{_DAY_PATTERN}[-/., ]+{_YEAR_PATTERN}"),
    (AMBIGUOUS_ORDER, rf"(?P<day>99?)[-/. ]+(?P<month>99?)[-/. ]+{_YEAR_PATTERN}\.?"),
)
_FRACTION_PATTERN = r"(?:[.,:](?P<fraction>9{1,9}))?"
_TIME_PATTERN = rf"(?P<hour>99?)[:.h](?P<minute>99)(?:[:.](?P<second>99){_FRACTION_PATTERN})?"
_COMPACT_TIME_PATTERN = rf"(?P<hour>99?)(?P<minute>99)(?:(?P<second>99){_FRACTION_PATTERN})?"
_SUFFIX_PATTERN = rf" *(?:{_MERIDIEM_PATTERN})? *{_OFFSET_PATTERN}"
_DIRECTIVE_PATTERNS = {
    **{"Y": "(?P<year>9999)", "y": "(?P<year>99)", "m": "(?P<month>99?)", "d": "(?P<day>99?)"},
    **{
        "b": _MONTH_NAME_PATTERN,
        "B": _MONTH_NAME_PATTERN,
        "a": _WEEKDAY_PATTERN,
        "A": _WEEKDAY_PATTERN,
        "p": _MERIDIEM_PATTERN,
    },
    **{"H": "(?P<hour>99?)", "I": "(?P<hour>99?)", "M": "(?P<minute>99)", "S": "(?P<second>99)"},
    **{"f": "(?P<fraction>9{1,9})", "z": _OFFSET_PATTERN, "%": "%"},
}


def extract_fields(cells: TextCells, formats: tuple[str, ...]) -> np.ndarray:
    """Return a matrix with one row of integer fields per cell, indexed by `YEAR`, `MONTH` etc.

    Args:
        cells: Dates, times of day, or both.
        formats: strptime formats, which are tried before the built-in layouts.
    """
    layout_indices, layouts = cells.encode_dictionary(_DIGITS_TO_NINE)
    spans = np.array([_locate_fields(layout, formats) for layout in layouts.tolist()], np.int64)
    return _read_integers(cells.data, cells.offsets, layout_indices, spans)


@cache
def _compile_patterns(formats: tuple[str, ...]) -> list[tuple[int, re.Pattern[bytes]]]:
    patterns = []
    for time_format in formats:
        pattern = "".join(
            _DIRECTIVE_PATTERNS[token[1]]
            if len(token) == 2
            else re.escape(re.sub(r"\d", "9", token))
            for token in re.findall("%.|.", time_format)
        )
        patterns.append((KNOWN_ORDER if "%d" in time_format else TIME_OF_DAY, pattern))
    for kind, date_pattern in _DATE_PATTERNS:
        date_pattern = f"(?:{_WEEKDAY_PATTERN},? )?{date_pattern}"
        patterns += [
            (kind, date_pattern),
            (kind, f"{date_pattern}(?:[t,:_ ]+| - ){_TIME_PATTERN}{_SUFFIX_PATTERN}"),
        ]
        patterns.append((kind, f"{date_pattern}[t_ ]+{_COMPACT_TIME_PATTERN}{_SUFFIX_PATTERN}"))
    compact_pattern = (
        _DATE_PATTERNS[1][1] + _COMPACT_TIME_PATTERN.replace("99?", "99") + _SUFFIX_PATTERN
    )
    patterns.append((YEAR_FIRST, compact_pattern))
    # Alone, 0.35 and 45306 are a spreadsheet's unformatted times, not 00:35 and 04:53:06.
    for time_pattern in (
        f"(?!9+[.]99 *$){_TIME_PATTERN}",
        f"(?!99999(?:[^9]|$)){_COMPACT_TIME_PATTERN}",
    ):
        patterns.append((TIME_OF_DAY, time_pattern + _SUFFIX_PATTERN))
    return [(kind, re.compile(rf"\s*{text}\s*".encode(), re.I)) for kind, text in patterns]


@lru_cache(4096)
def _locate_fields(layout: str, formats: tuple[str, ...]) -> np.ndarray:
    """Return the start and length, in bytes, of each field of `layout`."""
    spans = np.zeros((OFFSET_SIGN + 1, 2), np.int64)
    spans[:, 1] = _CONSTANT_SPAN_LENGTH
    # A no-break space becomes as many spaces as it has bytes, which preserves the offsets.
    text = layout.replace("\u00a0", "  ").replace("\u202f", "   ").encode().lower()
    for kind, pattern in _compile_patterns(formats) if len(text) <= _MAX_LAYOUT_BYTES else ():
        if not (match := pattern.fullmatch(text)):
            continue
        groups = {name: value for name, value in match.groupdict().items() if value}
        for field, name in enumerate(_REGEX_GROUP_NAMES):
            if name in groups:
                spans[field] = match.start(name), len(groups[name])
        if "name" in groups:
            spans[MONTH, 0] = _MONTH_ABBREVIATIONS.index(groups["name"][:3]) + 1
        spans[LAYOUT_KIND:, 0] = (
            kind,
            len(groups.get("year", b"")),
            len(groups.get("fraction", b"")),
            {b"a": AM, b"p": PM}.get(groups.get("meridiem", b""), 0),
            -1 if groups.get("sign") == b"-" else "sign" in groups or "utc" in groups,
        )
        break
    return spans


@njit(cache=True, nogil=True)
def _read_integers(
    data: np.ndarray, offsets: np.ndarray, layout_indices: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    fields = np.empty((len(layout_indices), spans.shape[1]), np.int32)
    for row, layout in enumerate(layout_indices):
        for field in range(spans.shape[1]):
            start, length = spans[layout, field, 0], spans[layout, field, 1]
            value = start if length == _CONSTANT_SPAN_LENGTH else 0
            for position in range(offsets[row] + start, offsets[row] + start + length):
                value = 10 * value + np.int64(data[position]) - 48
            fields[row, field] = value
    return fields
