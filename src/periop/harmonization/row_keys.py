"""Row filtering by `where`, and normalization of case and patient ids."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from periop.core.errors import PeriopError
from periop.schema.codes import normalize_code
from periop.sources.parsing.cells import MISSING_MARKERS, Cells, factorize_cells, format_cell

_PLACEHOLDER_ID_PATTERN = re.compile(
    r"(unk|unknown|unidentified|anon|anonymous|none|nil|missing|pending|tbd|tba|<na>|\?+|-+|x{3,}"
    r"|(not|no)[ _-]?(id|mrn|known|recorded|available|applicable|given|specified)"
    r"|#(ref!|value!|name\?|div/0!))([ _-]?(patient|male|female))?"
)
_INTEGER_AS_FLOAT_PATTERN = re.compile(r"(-?\d+)[.,]0+")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


def compute_where_mask(
    batch: Mapping[str, Cells], where: Mapping[str, Collection[str]]
) -> np.ndarray:
    """Return a mask of the rows of `batch` with a listed value in every column of `where`.

    The value "" matches an empty cell or a standard missing-value marker.
    """
    is_selected = np.ones(len(next(iter(batch.values()))), bool)
    for name, expected in where.items():
        indices, values = factorize_cells(batch[name])
        codes = set(map(normalize_code, expected))
        codes |= MISSING_MARKERS if "" in codes else set()
        is_selected &= np.array([normalize_code(format_cell(value)) in codes for value in values])[
            indices
        ]
    return is_selected


def normalize_id(cell: Any, placeholder_ids: Collection[str], location: str) -> str | None:
    """Return the id in `cell`, reading 5501.0 as 5501; None if it is empty or a placeholder.

    Args:
        cell: Text or a number.
        placeholder_ids: Site-specific placeholders, in lowercase.
        location: The file and column, for error messages.

    Raises:
        PeriopError: If a spreadsheet has rounded the id to scientific notation.
    """
    text = format_cell(cell)
    if not text.isalnum():
        if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(text):
            raise PeriopError(
                f"{location}: a spreadsheet has rounded ids to the form 1.23E+11. Export the "
                "table again with this column as text."
            )
        if integer := _INTEGER_AS_FLOAT_PATTERN.fullmatch(text):
            text = integer[1]
    code = text.lower()
    is_placeholder = code in placeholder_ids or code in MISSING_MARKERS
    return None if is_placeholder or _PLACEHOLDER_ID_PATTERN.fullmatch(code) else text


def read_ids(cells: Cells, placeholder_ids: Collection[str], location: str) -> np.ndarray:
    """Return an object array of `normalize_id(cell, placeholder_ids, location)` for `cells`."""
    indices, values = factorize_cells(cells)
    return np.array([normalize_id(value, placeholder_ids, location) for value in values], object)[
        indices
    ]


def compute_id_match_key(identifier: str) -> str:
    """Return `identifier` without letter case or leading zeros, which exports often alter."""
    return identifier.casefold().lstrip("0")
