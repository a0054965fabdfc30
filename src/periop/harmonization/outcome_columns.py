"""The bindings that read the columns of a mapping's `outcomes` from its cases table.

Cells are stored as they are and judged during labelling, so that a defect in one outcome's column
does not affect the study of another outcome.
"""

from periop.schema.column_sections import ColumnMapping
from periop.schema.outcomes import NamedOutcome
from periop.schema.variables import Variable

OUTCOME_ROLE_PREFIX = "outcome:"  # of a time role; an internal column's name has "@" before it
LISTED_CODE_PREFIX = "\x00"  # precedes positive, negative or unknown in place of a listed code
_TEXT_VARIABLE = Variable(label="", kind="text", known="after")
_NUMBER_VARIABLE = Variable(label="", kind="measurement", known="after")


def get_outcome_column_name(outcome_name: str, field: str = "") -> str:
    """Return the internal column of `field` for the outcome `outcome_name`.

    `field` is "code" for the text of `column` or `status`, "number" for the value of `column` or
    `time`, "number_text" for that value as written, or empty for a time on the site's clock.
    "unreadable" and "placeholder" flag the cells of such a time.
    """
    return f"@{OUTCOME_ROLE_PREFIX}{outcome_name}{field and ':'}{field}"


def is_outcome_column(column_name: str) -> bool:
    """Return whether `column_name` came from `get_outcome_column_name`."""
    return column_name.startswith(f"@{OUTCOME_ROLE_PREFIX}")


def list_outcome_columns(
    outcome_name: str, outcome: NamedOutcome
) -> dict[str, tuple[ColumnMapping, Variable]]:
    """Return the source and type of each internal column of `outcome`, called `outcome_name`."""
    codes = {LISTED_CODE_PREFIX + status: codes for status, codes in outcome.codes.items()}
    columns = {}
    if source := outcome.column or outcome.status:
        columns["code"] = ColumnMapping(column=source, codes=codes, optional=True), _TEXT_VARIABLE
    if source := outcome.column if outcome.kind == "threshold" else outcome.time:
        column = ColumnMapping(column=source, optional=True)
        columns |= {"number": (column, _NUMBER_VARIABLE), "number_text": (column, _TEXT_VARIABLE)}
    return {
        get_outcome_column_name(outcome_name, field): column for field, column in columns.items()
    }
