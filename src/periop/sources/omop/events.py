"""The mapped rows of MEASUREMENT, OBSERVATION and DRUG_EXPOSURE, in one long layout."""

from collections.abc import Iterator, Sequence

import polars as pl

from periop.schema.codes import normalize_code
from periop.schema.column_sections import NO_COLUMN
from periop.schema.omop import CONCEPT_COLUMN, CONCEPT_LIST_COLUMN
from periop.schema.omop_concepts import get_concept_sets, get_keys_by_concept, load_concept_map
from periop.schema.sections import EventsTable, LongTable
from periop.sources.omop.batches import TIME_TYPE, CdmBatch
from periop.sources.omop.lookups import ConceptCounter, IdIndex
from periop.sources.omop.reader import CdmReader
from periop.sources.spill import SpillFile

_EVENT_SCHEMA = {
    "person_id": pl.Int64,
    "concept_id": pl.Int64,
    "time": TIME_TYPE,
    "end_time": TIME_TYPE,
    "value": pl.String,
    "value_concept": pl.Int64,
    "unit": pl.String,
}
_DERIVED_COLUMNS = (*_EVENT_SCHEMA, CONCEPT_COLUMN, "icd_codes", CONCEPT_LIST_COLUMN, NO_COLUMN)
_MAX_EXAMPLE_COUNT = 10
_MISSING_UNIT = "(no unit)"  # unconvertible, unlike an empty cell, which has the default unit


def list_extra_columns(sections: Sequence[LongTable]) -> list[str]:
    """Return the columns of the CDM table itself that `sections` name."""
    names = [name for section in sections for name in section.column_names]
    return [name for name in dict.fromkeys(names) if name not in _DERIVED_COLUMNS]


def spill_events(
    reader: CdmReader, table_name: str, sections: Sequence[EventsTable], person_ids: IdIndex
) -> SpillFile:
    """Copy the rows of `table_name` that any of `sections` maps, for `person_ids`, to a spill file.

    `reader` reads the table once, and receives the findings.
    """
    extra_columns = list_extra_columns(sections)
    schema = _EVENT_SCHEMA | dict.fromkeys(extra_columns, pl.String)
    unmapped_concepts, is_listed = ConceptCounter(), pl.any_horizontal(map(_match_items, sections))

    def iterate_frames() -> Iterator[pl.DataFrame]:
        for batch in reader.read_batches(table_name, person_ids, extra_columns):
            rows = _read_keys(batch, table_name, is_listed, extra_columns)
            is_mapped = rows.select(is_listed).to_series()
            if len(other_rows := rows.filter(~is_mapped)):
                unmapped_concepts.add_rows(other_rows["concept_id"], other_rows["person_id"])
            if len(batch := batch.filter_rows(is_mapped)):
                yield _read_values(reader, batch, table_name, rows.filter(is_mapped))

    spill = SpillFile.from_frames(iterate_frames(), schema)
    examples = ", ".join(map(str, unmapped_concepts.list_common_concepts(_MAX_EXAMPLE_COUNT)))
    message = "Rows of concepts that the mapping does not name were left out"
    message += f". The commonest are {examples}." if examples else "."
    reader.add_finding("note", "unmapped_rows", table_name, unmapped_concepts.count_rows(), message)
    return spill


def select_events(rows: pl.LazyFrame, section: EventsTable) -> pl.LazyFrame:
    """Return the `rows` of `spill_events` that `section` maps, with its values and units."""
    items = section.variable_item_pairs
    coded_names = [item.name for _, item in items if item.codes]
    uses_concept = pl.col("value").is_null() & _match_names(section, coded_names)
    has_default_unit = _match_names(section, [item.name for _, item in items if item.unit])
    concept_items = _list_concept_items(section)
    return rows.filter(_match_items(section)).with_columns(
        pl.col("concept_id")
        .replace_strict(concept_items, default=None, return_dtype=pl.String)
        .alias(CONCEPT_COLUMN),
        value=pl.when(uses_concept)
        .then(pl.col("value_concept").cast(pl.String))
        .otherwise("value"),
        unit=pl.coalesce("unit", pl.when(~has_default_unit).then(pl.lit(_MISSING_UNIT))),
    )


def _list_concept_items(section: EventsTable) -> dict[int, str]:
    """Return the item name of each concept id. A listed id is removed from its built-in set."""
    if section.item != CONCEPT_COLUMN:
        return {}
    names = [item.name for _, item in section.variable_item_pairs]
    set_names = {key: name for name in names for key in get_concept_sets().get(name, ())}
    return set_names | {int(name): name for name in names if name.isdecimal()}


def _match_items(section: EventsTable) -> pl.Expr:
    return _match_names(section, [item.name for _, item in section.variable_item_pairs])


def _match_names(section: EventsTable, names: Sequence[str]) -> pl.Expr:
    if section.item == CONCEPT_COLUMN:
        ids = [key for key, name in _list_concept_items(section).items() if name in names]
        return pl.col("concept_id").is_in(ids).fill_null(False)
    spellings = [spelling for name in names for spelling in (name.lower(), normalize_code(name))]
    items = pl.col(str(section.item)).cast(pl.String).str.to_lowercase()
    return items.str.replace_all(r"\s+", " ").is_in(spellings).fill_null(False)


def _read_keys(
    batch: CdmBatch, table_name: str, is_listed: pl.Expr, extra_columns: Sequence[str]
) -> pl.DataFrame:
    """Return the columns of `is_listed`. In an unlisted row, an ASA class becomes the concept."""
    concept_name = f"{table_name.removesuffix('_exposure')}_concept_id"
    rows = (
        batch.read_ids("person_id", concept_name, "value_as_concept_id")
        .select("person_id", concept_id=concept_name, value_concept="value_as_concept_id")
        .with_columns(map(batch.read_texts, extra_columns))
    )
    value_concept = pl.col("value_concept").replace(0, None)
    is_unlisted_asa = value_concept.is_in(list(get_keys_by_concept("asa_classes")))
    is_unlisted_asa &= ~is_listed
    return rows.with_columns(
        value_concept,
        concept_id=pl.when(is_unlisted_asa).then(value_concept).otherwise("concept_id"),
    )


def _read_values(
    reader: CdmReader, batch: CdmBatch, table_name: str, rows: pl.DataFrame
) -> pl.DataFrame:
    """Add the times, the value and the unit of `batch` to its key columns, `rows`."""

    def look_up(ids: pl.Expr | pl.Series, section: str) -> pl.Expr | pl.Series:
        keys = get_keys_by_concept(section)
        return ids.replace_strict(keys, default=None, return_dtype=pl.String)

    is_drug = table_name == "drug_exposure"
    operators, unit_ids = batch.read_ids("operator_concept_id", "unit_concept_id")
    numbers = batch.read_texts("quantity" if is_drug else "value_as_number")
    concept = pl.col("concept_id")
    rows = rows.with_columns(
        time=reader.read_times(batch, table_name + "_start" * is_drug, is_strict=False),
        end_time=reader.read_times(batch, "drug_exposure_end", is_strict=False),
        value=pl.coalesce(
            look_up(concept, "asa_classes"),
            look_up(operators, "operators").fill_null("") + numbers,
            look_up(pl.col("value_concept"), "asa_classes"),
            batch.read_texts("value_as_string"),
        ),
        unit=pl.coalesce(
            look_up(unit_ids, "units"),
            batch.read_texts("dose_unit_source_value" if is_drug else "unit_source_value"),
            "concept " + unit_ids.replace(0, None).cast(pl.String),
        ),
    )
    for variable, aliases in load_concept_map()["unit_aliases"].items():
        is_aliased = concept.is_in(get_concept_sets()[variable])
        rows = rows.with_columns(
            pl.when(is_aliased).then(pl.col("unit").replace(aliases)).otherwise("unit")
        )
    message = "Rows of mapped concepts have no number. Only an item with `codes` reads a concept."
    reader.add_finding("note", "no_value", table_name, rows["value"].null_count(), message)
    return rows
