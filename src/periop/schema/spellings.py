"""Standard spellings of built-in values, and normalization of headers and variable names."""

import re
from functools import lru_cache

ASA_NUMERALS = ("i", "ii", "iii", "iv", "v", "vi")
_ASA_CLASS_PATTERN = re.compile(r"(?:asa)?[ -]?(?:ps|class)? ?([1-6]|vi?|iv|i{1,3})[ -]?(e)?")
# By variable, the stored value of each normalized spelling.
STANDARD_SPELLINGS: dict[str, dict[str, str]] = {
    "sex": {"f": "female", "woman": "female", "m": "male", "man": "male"},
    "emergency": {"elective": "0", "emergency": "1"},
    "anaesthesia": {"ga": "general", "spinal": "neuraxial", "epidural": "neuraxial"},
}


def parse_asa_class(code: str) -> tuple[int, bool] | None:
    """Parse a normalized `code` such as "asa iv" or "3e".

    Returns:
        The ASA class and whether it has the emergency suffix E; None if `code` is not a class.
    """
    if not (match := _ASA_CLASS_PATTERN.fullmatch(code)):
        return None
    asa_class = int(match[1]) if match[1].isdigit() else ASA_NUMERALS.index(match[1]) + 1
    return asa_class, bool(match[2])


@lru_cache(2**14)
def normalize_header(name: str) -> str:
    """Casefold the header `name`, and remove whitespace, underscores and byte-order marks.

    Punctuation is kept, because a mapping must be able to distinguish columns such as "Lymph %"
    and "Lymph #".
    """
    return re.sub(r"[\s_\ufeff]+", "", name).casefold()


def normalize_variable_name(name: str) -> str:
    """Normalize `name` as a header, and also remove its punctuation.

    This looser form is for matching without a mapping, where "D-dimer" must match `d_dimer`.
    """
    return normalize_header(remove_punctuation(name))


def remove_punctuation(name: str) -> str:
    """Return only the letters and digits of `name`."""
    return re.sub(r"[\W_]+", "", name)
