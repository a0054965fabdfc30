"""Matching of diagnosis codes to binary variables (flags)."""

from collections.abc import Mapping
from functools import lru_cache

from periop.schema.codes import (
    CodeSystem,
    infer_code_system,
    matches_any_prefix,
    parse_code_system,
    split_diagnoses,
)
from periop.schema.sections import HistoryTable
from periop.schema.variables import Variable


class DiagnosisMatcher:
    """Matches codes to flags, by the prefixes in `table.flags` or else each flag's ICD lists."""

    def __init__(self, table: HistoryTable, flags: Mapping[str, Variable]) -> None:
        self.default_system = table.code_system
        # For each flag, the prefixes that apply to a code of each system.
        self.prefixes_by_flag: list[dict[CodeSystem, tuple[str, ...]]] = [
            _group_prefixes_by_code_system(table.flags[name])
            if name in table.flags
            else {"icd9": variable.icd9, "icd10": variable.icd10, "other": ()}
            for name, variable in flags.items()
        ]

    def match_codes(self, cell: str, system_cell: str) -> tuple[tuple[int, ...], bool]:
        """Return the indices of the flags that `cell` sets, and whether a code is ambiguous.

        `system_cell` names the row's code system, and may be empty. An ambiguous code matches a
        flag in only one of ICD-9 and ICD-10, and does not set it.
        """
        return _match_cell(self, cell, system_cell)


@lru_cache(2**16)
def _match_cell(
    matcher: DiagnosisMatcher, cell: str, system_cell: str
) -> tuple[tuple[int, ...], bool]:
    flag_indices: set[int] = set()
    is_ambiguous = False
    row_system = parse_code_system(system_cell) or matcher.default_system
    for code, code_system in split_diagnoses(cell):
        system = infer_code_system(code, code_system or row_system)
        candidate_systems: tuple[CodeSystem, ...] = (system,) if system else ("icd9", "icd10")
        for index, prefixes in enumerate(matcher.prefixes_by_flag):
            matches = [
                matches_any_prefix(code, prefixes[candidate]) for candidate in candidate_systems
            ]
            if all(matches):
                flag_indices.add(index)
            is_ambiguous |= any(matches) and not all(matches)
    return tuple(sorted(flag_indices)), is_ambiguous


def _group_prefixes_by_code_system(prefixes: tuple[str, ...]) -> dict[CodeSystem, tuple[str, ...]]:
    """Assign each prefix to every code system, except the ICD revision that it cannot belong to."""
    systems = [infer_code_system(prefix.lower().partition("-")[0].strip()) for prefix in prefixes]
    return {
        "icd9": tuple(
            prefix for prefix, system in zip(prefixes, systems, strict=True) if system != "icd10"
        ),
        "icd10": tuple(
            prefix for prefix, system in zip(prefixes, systems, strict=True) if system != "icd9"
        ),
        "other": prefixes,
    }
