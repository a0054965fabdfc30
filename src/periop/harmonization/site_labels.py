"""Site-specific spellings of ordinal values and categories, for use in its tables and bundles."""

import re
from collections.abc import Collection, Mapping

from periop.core.privacy import find_shared_levels
from periop.harmonization.columns import ColumnArrays, to_series
from periop.schema.codes import normalize_code
from periop.schema.column_sections import ColumnMapping
from periop.schema.mapping import SiteMapping
from periop.schema.variables import Variable
from periop.sources.parsing.cells import MISSING_MARKERS

_NUMBER_PATTERN = re.compile(r"-?\d+([.,]\d+)?")


def add_site_labels(
    variables: Mapping[str, Variable], mapping: SiteMapping, cases: ColumnArrays
) -> dict[str, Variable]:
    """Return `variables` with the spellings that `codes` lists for their columns in `mapping`.

    An ordinal value's first spelling is its label, unless the variable defines `labels`. A category
    retains only the spellings that enough patients in `cases` (from `read_cases`) share.
    """
    labelled_variables = dict(variables)
    for name, column in mapping.cases.columns.items():
        variable = variables.get(name)
        # With overrides, a cell of the main column does not determine the value.
        if variable is None or not column.codes or column.overrides:
            continue
        if variable.kind in ("ordinal", "flag"):
            spellings = _list_spellings(column)
        elif variable.kind == "category" and f"@written:{name}" in cases:
            source_codes, patient_ids = cases[f"@written:{name}"], cases["patient_id"]
            shared_codes = find_shared_levels(
                to_series("", source_codes), to_series("", patient_ids)
            )
            spellings = _list_spellings(column, set(shared_codes))
        else:
            continue
        labels = {
            level: texts[0] for level, texts in spellings.items() if variable.kind == "ordinal"
        }
        for value, texts in variable.spellings.items():
            spellings[value] = (*spellings.get(value, ()), *texts)
        update = {"labels": labels | variable.labels, "spellings": spellings}
        labelled_variables[name] = variable.model_copy(update=update)
    return labelled_variables


def _list_spellings(
    column: ColumnMapping, allowed_codes: Collection[str] | None = None
) -> dict[str, tuple[str, ...]]:
    """Return the spellings by value, except bare numbers, whose meaning differs between sites."""

    def is_allowed(code: str) -> bool:
        is_word = not (_NUMBER_PATTERN.fullmatch(code) or code in MISSING_MARKERS)
        return is_word and (allowed_codes is None or code in allowed_codes)

    spellings = {
        value: tuple(text for text in texts if is_allowed(normalize_code(text)))
        for value, texts in column.codes.items()
    }
    return {value: texts for value, texts in spellings.items() if texts}
