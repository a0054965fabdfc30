"""Recognition of an OMOP CDM directory, and generation of its commented mapping."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.schema.codes import infer_code_system, normalize_code
from periop.schema.mapping import SiteMapping
from periop.schema.mapping_files import FORMAT_VERSION
from periop.schema.sections import TableSection
from periop.sources.drafting.long_tables import quote_yaml
from periop.sources.files import get_table_name, locate_files, open_table
from periop.sources.omop.lookups import ConceptCounter
from periop.sources.omop.reader import CdmReader

_PROCEDURES, _CONDITIONS = "procedure_occurrence", "condition_occurrence"
_ABSENT_TABLE_NOTES = {
    "visit_occurrence": "TODO: export VISIT_OCCURRENCE, which gives each hospital stay.",
    "death": "TODO: export DEATH, even if it is empty. Only scoring works without it.",
    "observation_period": "Without OBSERVATION_PERIOD, follow-up ends at discharge.",
    "measurement": "Without MEASUREMENT, there are no laboratory results or vital signs.",
    _CONDITIONS: "Without CONDITION_OCCURRENCE, there is no medical history.",
    "concept": "Without CONCEPT, the concepts below have no names.",
}
_MAX_CONCEPT_COUNT = 100
_SAMPLE_BATCH_COUNT = 5  # of CONDITION_OCCURRENCE
_MIN_ICD_FRACTION = 0.5


def is_omop_layout(paths: Collection[Path]) -> bool:
    """Return whether the table files `paths` include the CDM's PERSON and PROCEDURE_OCCURRENCE."""
    paths_by_name = {(get_table_name(path) or "").lower(): path for path in paths}
    if not paths_by_name.keys() >= {"person", _PROCEDURES}:
        return False
    column = "procedure_concept_id"
    return open_table(paths_by_name[_PROCEDURES], [column]).has_column(column)


def draft_omop_mapping(directory: Path) -> str:
    """Return a commented mapping of the CDM in `directory`, with its commonest procedures."""
    sections = {
        name: TableSection(file=name)
        for name in (_PROCEDURES, *_ABSENT_TABLE_NOTES, "concept_ancestor")
    }
    mapping = SiteMapping.model_validate({"name": directory.name, "cases": {"file": _PROCEDURES}})
    reader = CdmReader(locate_files(mapping, directory.parent, list(sections.values())), sections)
    counts, source_counts, has_end_times = _count_procedures(reader)
    names = _read_concept_names(reader, [*counts, *source_counts])

    def format_concepts(row_counts: dict[int, int]) -> list[str]:
        return [
            f"    # - {concept_id}  # {count:,} rows{names.get(concept_id, '')}"
            for concept_id, count in row_counts.items()
        ]

    has_hierarchy = next(reader.read_batches("concept_ancestor"), None) is not None
    lines = [
        "# A draft for the OMOP CDM. Resolve each TODO. docs/omop.md describes the keys.",
        *(f"# {note}" for name, note in _ABSENT_TABLE_NOTES.items() if not reader.has_table(name)),
        f"format_version: {FORMAT_VERSION}",
        f"title: {quote_yaml(directory.name)}",
        f"folder: {quote_yaml(directory.name)}",
        "format: omop",
        "# time: {zone: Europe/London}  # the hospital's; by default, times are read as written",
        "\nomop:",
        "  # TODO: enable the procedures that are operations, or list your own. These are the",
        f"  # commonest that at least {MIN_PATIENT_COUNT} patients had.",
        "  procedures:",
        *format_concepts(counts),
        *["  source_concepts:  # of procedures that have no standard concept"]
        * bool(source_counts),
        *format_concepts(source_counts),
        "  # descendants_of: []  # concepts to include with all their descendants"
        + "; needs CONCEPT_ANCESTOR" * (not has_hierarchy),
        "  # source_prefixes: [0D, 0F]  # prefixes of procedure_source_value",
        "  # theatre_concepts: []  # of VISIT_DETAIL; preoperative values then end at entry",
        "  # intraoperative: true  # read vital signs during surgery as time series"
        + "; no procedure has an end time" * (not has_end_times),
        "  diagnosis_codes: icd  # confirm that condition_source_value holds ICD-9 or ICD-10 codes"
        if _has_icd_source_values(reader)
        else "  # diagnosis_codes: icd  # if condition_source_value holds ICD-9 or ICD-10 codes",
        "\n# outcome: {kind: 30_day}  # the default is in_hospital",
        "# eligibility: {min_age: 18}",
    ]
    return "\n".join(lines) + "\n"


def _count_procedures(reader: CdmReader) -> tuple[dict[int, int], dict[int, int], bool]:
    """Return the row counts of common standard and source concepts, and whether any has an end."""
    counters, has_end_times = (ConceptCounter(), ConceptCounter()), False
    for batch in reader.read_batches(_PROCEDURES):
        ids = batch.read_ids("procedure_concept_id", "procedure_source_concept_id", "person_id")
        concept, source_concept, person = ids.fill_null(0)
        is_mapped = concept != 0
        counters[0].add_rows(concept.filter(is_mapped), person.filter(is_mapped))
        has_source = ~is_mapped & (source_concept != 0)
        counters[1].add_rows(source_concept.filter(has_source), person.filter(has_source))
        starts, ends = map(batch.read_texts, ("procedure_datetime", "procedure_end_datetime"))
        has_end_times |= (starts != ends).any()
    counts, source_counts = (item.list_common_concepts(_MAX_CONCEPT_COUNT) for item in counters)
    return counts, source_counts, has_end_times


def _read_concept_names(reader: CdmReader, concept_ids: list[int]) -> dict[int, str]:
    """Return ": <name>" for each of `concept_ids` that CONCEPT has, as one printable line."""
    names = {}
    for batch in reader.read_batches("concept"):
        ids = batch.read_ids("concept_id").to_series()
        batch = batch.filter_rows(is_listed := ids.is_in(concept_ids))
        texts = batch.read_texts("concept_name").fill_null("")
        for concept_id, name in zip(ids.filter(is_listed), texts, strict=True):
            names[concept_id] = ": " + "".join(filter(str.isprintable, " ".join(name.split())))
    return names


def _has_icd_source_values(reader: CdmReader) -> bool:
    batches = islice(reader.read_batches(_CONDITIONS), _SAMPLE_BATCH_COUNT)
    codes = {
        code for batch in batches for code in batch.read_texts("condition_source_value") if code
    }
    icd_count = sum(infer_code_system(normalize_code(code)) != "other" for code in codes)
    return icd_count > _MIN_ICD_FRACTION * len(codes)
