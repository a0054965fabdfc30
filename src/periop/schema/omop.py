"""The `omop` section of a site mapping, and the names of the tables derived from the CDM."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from periop.core.configuration import format_suggestion
from periop.schema.column_sections import MappingSection, OneOrMany
from periop.schema.omop_concepts import get_concept_sets
from periop.schema.sections import CasesTable, EventsTable, HistoryTable

OPERATIONS_TABLE, CONDITIONS_TABLE = "operations", "conditions"
# By derived table of events, the CDM table that it reads.
EVENT_TABLES = {
    "measurements": "measurement",
    "observations": "observation",
    "drugs": "drug_exposure",
}
CONCEPT_COLUMN, CONCEPT_LIST_COLUMN = "concept", "concept_ids"
DEFAULT_ZONE = "Etc/UTC"  # equals UTC, and shows that the mapping states no zone

# Concept 0 means "no matching concept", so it selects nothing specific.
ConceptIds = OneOrMany[Annotated[int, Field(gt=0, lt=2**63)]]


class OmopSection(MappingSection):
    """The `omop` section: which procedures are operations, and where the CDM's tables are."""

    procedures: ConceptIds = ()  # values of procedure_concept_id
    descendants_of: ConceptIds = ()  # the same, with their descendants in CONCEPT_ANCESTOR
    source_concepts: ConceptIds = ()  # values of procedure_source_concept_id
    source_prefixes: OneOrMany[Annotated[str, Field(min_length=1)]] = ()
    exclude: ConceptIds = ()  # standard or source concepts that are never operations
    theatre_concepts: ConceptIds = ()  # values of visit_detail_concept_id
    intraoperative: bool = False  # adds the built-in series
    diagnosis_codes: Literal["icd", "icd9", "icd10"] | None = None  # of condition_source_value
    dataset: str | None = None  # a catalog name in which {table} stands for each CDM table

    @model_validator(mode="after")
    def _validate_section(self) -> Self:
        if not (
            self.procedures or self.descendants_of or self.source_concepts or self.source_prefixes
        ):
            raise ValueError(
                "list the procedures that are operations, under procedures, descendants_of, "
                "source_concepts or source_prefixes"
            )
        if self.dataset is not None and "{table}" not in self.dataset:
            raise ValueError('dataset must contain {table}, as in "omop.{table}"')
        return self


def validate_omop_tables(
    cases: CasesTable, long_tables: Mapping[str, EventsTable | HistoryTable]
) -> None:
    """Raise a `ValueError` if `cases` or `long_tables` misuse a table derived from the CDM."""
    if cases.file != OPERATIONS_TABLE:
        raise ValueError(
            f"cases.file: format: omop reads cases from '{OPERATIONS_TABLE}'. "
            "Add the columns of another table with cases.joins"
        )
    for name, table in long_tables.items():
        if isinstance(table, HistoryTable):
            _validate_history_table(f"history.{name}", table)
        else:
            _validate_events_table(f"events.{name}", table)


def _validate_history_table(key_path: str, table: HistoryTable) -> None:
    if table.file in EVENT_TABLES:
        raise ValueError(f"{key_path}: diagnoses are in '{CONDITIONS_TABLE}'")
    if table.file == CONDITIONS_TABLE and table.code == CONCEPT_LIST_COLUMN:
        codes = [code.rstrip("$") for codes in table.flags.values() for code in codes]
        if not (codes and all(map(_is_concept_id, codes))):
            raise ValueError(f"{key_path}: list each flag's positive concept ids under flags")


def _validate_events_table(key_path: str, table: EventsTable) -> None:
    if table.file == CONDITIONS_TABLE:
        raise ValueError(f"{key_path}: '{CONDITIONS_TABLE}' belongs under history")
    if table.file not in EVENT_TABLES or table.item != CONCEPT_COLUMN:
        return
    for variable, item in table.variable_item_pairs:
        if not (_is_concept_id(item.name) or item.name in get_concept_sets()):
            raise ValueError(
                f"{key_path}.{variable}: '{item.name}' is neither a positive concept id nor a "
                f"built-in concept set. {format_suggestion(item.name, get_concept_sets())}"
            )


def _is_concept_id(text: str) -> bool:
    return re.fullmatch(r"[1-9][0-9]{0,17}", text) is not None
