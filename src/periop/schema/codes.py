"""Comparison of coded values: normalization, prefixes, delimited lists and ICD revisions."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

CodeSystem = Literal["icd9", "icd10", "other"]

_ICD9_PATTERN = r"\d{3,5}|\d{1,3}\.\d{1,2}|e\d{3}\.\d|e0[0-2]\d\d"
# Valid both as an ICD-9 status code and as an ICD-10 transport accident.
_AMBIGUOUS_ICD_PATTERN = r"v\d\d(\.?\d{1,2})?"
_ICD10_PATTERN = r"[a-z]\d[\da-z](\.?[\da-z-]{0,4})?"
_ICD_CODE_PATTERN = re.compile(f"{_ICD9_PATTERN}|{_ICD10_PATTERN}")
_SYSTEM_PREFIX_PATTERN = re.compile(r"icd[\W_]*(9|10)[\W_]*(?:cm[\W_]*|(?<=[\W_]))(?=[\da-z])")


@lru_cache(2**16)
def normalize_code(text: str) -> str:
    """Lowercase `text`, collapse its whitespace, and drop a final period or the ".0" of "2.0"."""
    code = " ".join(unicodedata.normalize("NFKC", text).lower().replace("\x00", " ").split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|([^\W\d_])\.$", r"\1\2", code)


def split_code_list(text: str) -> list[str]:
    """Split `text`, a cell such as "I10; E11.9", into normalized codes."""
    return [code for part in re.split(r"[,;|\n]", text) if (code := normalize_code(part))]


def matches_any_prefix(code: str, prefixes: Iterable[str]) -> bool:
    """Return whether the normalized `code` starts with one of `prefixes`, ignoring dots.

    A prefix may be a range such as I20-I25. A prefix that ends in $ must match the entire code.
    """
    code = code.replace(".", "")
    for prefix in prefixes:
        range_start, _, range_end = prefix.lower().replace(".", "").replace(" ", "").partition("-")
        if f"{code}$".startswith(range_start) or (
            range_end and code >= range_start and code[: len(range_end)] <= range_end
        ):
            return True
    return False


def split_diagnoses(text: str) -> list[tuple[str, CodeSystem | None]]:
    """Split the cell `text` into pairs of a diagnosis code and its declared code system.

    The system comes from a prefix such as "ICD9:", and is None without one. A description that
    follows a code, as in "I10 Hypertension", is dropped.
    """
    diagnoses: list[tuple[str, CodeSystem | None]] = []
    for element in re.split(r"[,;|\n]", unicodedata.normalize("NFKC", text).lower()):
        element, system = element.strip(" \t\r[]()'\""), None
        if prefix := _SYSTEM_PREFIX_PATTERN.match(element):
            element, system = element[prefix.end() :], parse_code_system(prefix[1])
        tokens = re.split(r"[\s/+*†!]+", element)
        if not _ICD_CODE_PATTERN.fullmatch(tokens[0]):
            diagnoses += [(element, system)] if element else []
            continue
        for token in tokens:
            if not _ICD_CODE_PATTERN.fullmatch(token):
                break
            # A numeric cell loses the leading zeros of an ICD-9 code such as 070.32.
            category, dot, subcategory = token.partition(".")
            diagnoses.append((category.zfill(3) + dot + subcategory, system))
    return diagnoses


def parse_code_system(text: str) -> CodeSystem | None:
    """Return the code system that `text` names, as "9" or "ICD-10-CM" do; None if it is empty."""
    revision = re.fullmatch(
        r"(?:icd)?0?(9|10)(?:cm|gm|am|ca|who)?", re.sub(r"[\W_]", "", normalize_code(text))
    )
    if revision:
        return "icd9" if revision[1] == "9" else "icd10"
    return "other" if text.strip() else None


def infer_code_system(code: str, declared_system: CodeSystem | None = None) -> CodeSystem | None:
    """Infer the code system of the lowercase `code`.

    `declared_system` decides for codes that begin with E or V, and a declared "other" always
    applies. Return None if the code is valid in both revisions and no system is declared.
    """
    if declared_system == "other" or not _ICD_CODE_PATTERN.fullmatch(code):
        return "other"
    if declared_system and code[0] in "ev":
        return declared_system
    if re.fullmatch(_ICD9_PATTERN, code):
        return "icd9"
    return None if re.fullmatch(_AMBIGUOUS_ICD_PATTERN, code) else "icd10"
