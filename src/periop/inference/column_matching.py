"""Matching of column headers to model inputs, for tables in the bundle's own layout."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import NamedTuple

from periop.core.errors import PeriopError
from periop.schema.dictionary import load_dictionary
from periop.schema.spellings import normalize_variable_name
from periop.schema.units import find_unit_conversion
from periop.schema.variables import Variable

# Matches "Creatinine (umol/L)", "Creatinine [umol/L]" and "Creatinine, umol/L".
_HEADER_WITH_UNIT_PATTERN = re.compile(r"(.+?)\s*(?:\((.+)\)|\[(.+)\]|,\s*(.+))\s*")
_QUALIFIER_PATTERN = re.compile(r"^(preop|ward|total)_| before surgery$| on the ward$|, total$")
_MIN_SIMILARITY = 0.7
_FULL_NAME_PENALTY = 0.15
_MAX_CACHED_HEADERS = 1024


class InputColumn(NamedTuple):
    """The column that holds one input."""

    header: str
    unit: str | None = None  # None unless the header states a unit


def build_aliases(variables: Mapping[str, Variable]) -> dict[str, str]:
    """Map each normalized name and unambiguous label of `variables` to the variable's name."""
    alias_name_pairs = {("gender", "sex")} if "sex" in variables else set()
    for name, variable in variables.items():
        labels = [variable.label, f"{variable.label} {variable.unit}"]
        if name.startswith("preop_"):  # in a case table, an unqualified result is preoperative
            labels += [_QUALIFIER_PATTERN.sub("", text) for text in (name, variable.label)]
        alias_name_pairs |= {(normalize_variable_name(label), name) for label in labels}
    alias_counts = Counter(alias for alias, _ in alias_name_pairs)
    aliases = {alias: name for alias, name in alias_name_pairs if alias_counts[alias] == 1}
    return aliases | {normalize_variable_name(name): name for name in variables}


@cache
def build_dictionary_aliases(*, is_series: bool) -> dict[str, str]:
    """Apply `build_aliases` to the dictionary's series if `is_series`, else to the rest."""
    entries = load_dictionary().items()
    return build_aliases({name: entry for name, entry in entries if entry.series == is_series})


class ColumnMatcher:
    """Matcher of column headers to `variables`, by name or label and with an optional unit."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self.variables, self._aliases = variables, build_aliases(variables)
        self.match_header = lru_cache(_MAX_CACHED_HEADERS)(self._match_header)

    def _match_header(self, header: str) -> tuple[str, InputColumn] | None:
        """Return the name of the variable that `header` denotes and its column, or None."""
        name, unit = self._aliases.get(normalize_variable_name(header)), None
        if (match := _HEADER_WITH_UNIT_PATTERN.fullmatch(header)) and (
            base_name := self._aliases.get(normalize_variable_name(match[1]))
        ):
            header_unit = match[2] or match[3] or match[4]
            if find_unit_conversion(header_unit, self.variables[base_name]):
                name, unit = base_name, header_unit
        return (name, InputColumn(header, unit)) if name else None

    def match_columns(self, header: Iterable[str], table_name: str) -> dict[str, InputColumn]:
        """Find the column of `header` that holds each variable.

        Returns:
            The matched columns by variable name.

        Raises:
            PeriopError: If two columns match one variable. The message names `table_name`.
        """
        columns: dict[str, InputColumn] = {}
        for name, column in filter(None, map(self.match_header, header)):
            if name in columns:
                raise PeriopError(
                    f"{table_name} has two columns for {self.variables[name].label}: "
                    f"'{columns[name].header:.40}' and '{column.header:.40}'. Keep one."
                )
            columns[name] = column
        return columns


def find_similar_inputs(text: str, variables: Mapping[str, Variable]) -> list[str]:
    """Return the names in `variables` that `text` may misspell, the most likely first."""
    text_stem = normalize_variable_name(_QUALIFIER_PATTERN.sub("", text.strip().lower()))
    normalized_text = normalize_variable_name(text)
    words = set(re.findall(r"[^\W_]+", text.casefold()))

    def compute_similarity(name: str) -> float:
        stems = {
            normalize_variable_name(_QUALIFIER_PATTERN.sub("", spelling))
            for spelling in (name, variables[name].label)
        }
        if stems & words or any(sorted(stem) == sorted(text_stem) for stem in stems):
            return 1
        # A typo in the qualifier leaves only the full name to compare, which needs a closer match.
        matcher = SequenceMatcher(None, normalized_text, normalize_variable_name(name))
        stem_similarities = (SequenceMatcher(None, text_stem, stem).ratio() for stem in stems)
        return max(matcher.ratio() - _FULL_NAME_PENALTY, *stem_similarities)

    similarities = {name: compute_similarity(name) for name in variables}
    names = [name for name in variables if similarities[name] >= _MIN_SIMILARITY]
    return sorted(names, key=lambda name: -similarities[name])
