"""The rows of CONDITION_OCCURRENCE, with the ICD codes that the dictionary's code lists read."""

from collections.abc import Iterator, Sequence

import polars as pl

from periop.schema.codes import infer_code_system, normalize_code, parse_code_system
from periop.schema.omop import CONCEPT_LIST_COLUMN, OmopSection
from periop.schema.omop_concepts import get_keys_by_concept
from periop.schema.sections import HistoryTable
from periop.sources.omop.batches import TIME_TYPE, CdmBatch
from periop.sources.omop.events import list_extra_columns
from periop.sources.omop.lookups import IdIndex, IdLookup
from periop.sources.omop.reader import CdmReader
from periop.sources.spill import SpillFile

_TABLE = "condition_occurrence"
_SYSTEMS_BY_VOCABULARY = {"ICD9CM": "icd9:"} | dict.fromkeys(
    ("ICD10", "ICD10CM", "ICD10GM"), "icd10:"
)


def list_condition_concepts(sections: Sequence[HistoryTable]) -> list[int]:
    """Return the built-in condition concepts, and those that the flags of `sections` list."""
    listed_ids = [
        int(code.rstrip("$"))
        for section in sections
        if section.code == CONCEPT_LIST_COLUMN
        for codes in section.flags.values()
        for code in codes
    ]
    return [*get_keys_by_concept("conditions"), *listed_ids]


def spill_conditions(
    reader: CdmReader,
    sections: Sequence[HistoryTable],
    person_ids: IdIndex,
    visits: pl.DataFrame,
    descendants: pl.DataFrame,
) -> SpillFile:
    """Copy the conditions of `person_ids` to a spill file.

    Args:
        reader: Reads the CDM, and receives the findings.
        sections: The history tables that read the conditions.
        person_ids: The patients.
        visits: Their visits. A condition is no earlier than the visit that recorded it.
        descendants: From `CdmReader.read_descendants`, for `list_condition_concepts`.
    """
    settings, extra_columns = reader.mapping.omop, list_extra_columns(sections)
    assert settings is not None
    ancestor = pl.col("ancestor_concept_id")
    icd_code = "icd10:" + ancestor.replace_strict(get_keys_by_concept("conditions"), default=None)
    concepts = descendants.group_by("descendant_concept_id").agg(
        codes=icd_code.unique().str.join(";"), ids=ancestor.cast(pl.String).str.join(";")
    )
    codes_by_concept, ancestors_by_concept = (
        IdLookup(concepts["descendant_concept_id"], concepts[name]) for name in ("codes", "ids")
    )
    codes_by_source_concept = _read_icd_concepts(reader)
    admissions = IdLookup(visits["visit_occurrence_id"], visits["admission_time"])
    has_hierarchy = (
        descendants["ancestor_concept_id"] != descendants["descendant_concept_id"]
    ).any()

    def iterate_frames() -> Iterator[pl.DataFrame]:
        required_columns = [*extra_columns, *["condition_source_value"] * has_source_codes]
        for batch in reader.read_batches(_TABLE, person_ids, required_columns):
            person, concept, source_concept, visit = batch.read_ids(
                *("person_id", "condition_concept_id"),
                *("condition_source_concept_id", "visit_occurrence_id"),
            )
            onset = reader.read_times(batch, "condition_start", is_strict=False)
            rows = pl.select(
                *(person, *map(batch.read_texts, extra_columns)),
                time=pl.max_horizontal(onset, admissions.find_values(visit)),
                icd_codes=pl.coalesce(
                    codes_by_source_concept.find_values(source_concept),
                    _read_source_codes(batch, settings),
                    codes_by_concept.find_values(concept),
                ),
                concept_ids=ancestors_by_concept.find_values(concept),
            )
            is_unclassified = rows["icd_codes"].is_null()
            if has_hierarchy:
                is_unclassified &= concept.fill_null(0) == 0
            message = "Conditions have no ICD code, and " + (
                "no standard concept" if has_hierarchy else "CONCEPT_ANCESTOR is absent or empty"
            )
            message += (
                ", so they set no flag. If condition_source_value holds ICD codes, give "
                "omop.diagnosis_codes."
            )
            reader.add_finding("warning", "unmapped_rows", _TABLE, is_unclassified.sum(), message)
            yield rows

    has_source_codes = settings.diagnosis_codes is not None
    text_columns = dict.fromkeys(("icd_codes", CONCEPT_LIST_COLUMN, *extra_columns), pl.String)
    schema = {"person_id": pl.Int64, "time": TIME_TYPE, **text_columns}
    return SpillFile.from_frames(iterate_frames(), schema)


def _read_icd_concepts(reader: CdmReader) -> IdLookup:
    """Return the code of each ICD concept in CONCEPT, prefixed with its revision."""
    frames = [pl.DataFrame(schema={"concept_id": pl.Int64, "code": pl.String})]
    for batch in reader.read_batches("concept"):
        systems = batch.read_texts("vocabulary_id").replace_strict(
            _SYSTEMS_BY_VOCABULARY, default=None, return_dtype=pl.String
        )
        if len(batch := batch.filter_rows(systems.is_not_null())):
            codes = systems.drop_nulls() + batch.read_texts("concept_code")
            frames.append(batch.read_ids("concept_id").with_columns(code=codes))
    return IdLookup(*pl.concat(frames))


def _read_source_codes(batch: CdmBatch, settings: OmopSection) -> pl.Series:
    """Return each source value that is an unambiguous ICD code, prefixed with its revision."""
    values, codes = batch.read_texts("condition_source_value"), {}
    declared_name = settings.diagnosis_codes
    declared_system = None if declared_name == "icd" else parse_code_system(declared_name or "")
    for value in values.drop_nulls().unique() if declared_name else ():
        system = infer_code_system(code := normalize_code(value), declared_system)
        if system in ("icd9", "icd10") and declared_system in (None, system):
            codes[value] = f"{system}:{code}"
    return values.replace_strict(codes, default=None, return_dtype=pl.String)
