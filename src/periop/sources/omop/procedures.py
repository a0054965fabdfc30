"""Selection of the rows of PROCEDURE_OCCURRENCE that are surgery, and merging into operations."""

import polars as pl

from periop.core.errors import PeriopError
from periop.schema.codes import matches_any_prefix, normalize_code
from periop.schema.omop import OmopSection
from periop.sources.omop.batches import get_day, get_latest_time, has_time_of_day
from periop.sources.omop.reader import CdmReader, list_cdm_columns

_TABLE = "procedure_occurrence"
_CONCEPT, _SOURCE_CONCEPT = "procedure_concept_id", "procedure_source_concept_id"
_SOURCE_VALUE = "procedure_source_value"
_ID_COLUMNS = (
    *("procedure_occurrence_id", "person_id", _CONCEPT, _SOURCE_CONCEPT),
    *("procedure_type_concept_id", "modifier_concept_id", "provider_id", "visit_occurrence_id"),
)


def read_operations(
    reader: CdmReader, settings: OmopSection, descendants: pl.DataFrame | None
) -> pl.DataFrame:
    """Return one row per operation that `settings` selects, with `start_time` and `end_time`.

    Args:
        reader: Reads the CDM, and receives the findings.
        settings: The mapping's `omop` section.
        descendants: From `CdmReader.read_descendants`, if `settings` has `descendants_of`.

    Raises:
        PeriopError: If no procedure is selected, or a selected one has no `person_id`.
    """
    if descendants is None:
        descendants = pl.DataFrame(schema=dict.fromkeys(list_cdm_columns("concept_ancestor"), int))
    descendants = descendants.filter(pl.col("ancestor_concept_id").is_in(settings.descendants_of))
    procedures = _select_procedures(reader, settings, descendants["descendant_concept_id"])
    _report_unmatched_selectors(reader, settings, procedures, descendants)
    start, end = pl.col("start_time"), pl.col("end_time")
    is_reversed = get_latest_time(end) < start
    message = "Procedures end before they start, so their end is unknown."
    reversed_count = procedures.select(is_reversed.sum()).item()
    reader.add_finding("warning", "reversed_times", _TABLE, reversed_count, message)
    # An ETL copies the start into the end if it has no end.
    procedures = procedures.with_columns(pl.when(end > start).then(end))
    operations = merge_procedures(procedures, reader.mapping.max_operation_hours)
    message = (
        "Procedures were merged into the operation that they overlap. "
        "One without an end time overlaps the rest of its day."
    )
    reader.add_finding("note", "merged_rows", _TABLE, len(procedures) - len(operations), message)
    return operations


def merge_procedures(procedures: pl.DataFrame, max_operation_hours: float) -> pl.DataFrame:
    """Merge each person's overlapping `procedures` into a row with the columns of the earliest.

    A procedure without an end lasts for the rest of its day, unless it starts during one that has
    an end. So does one that lasts over `max_operation_hours`. A procedure with only a date belongs
    to the first timed procedure of that day, if any.
    """
    start, end, time = pl.col("start_time"), pl.col("end_time"), pl.col("sort_time")
    is_timed = has_time_of_day(start)
    first_timed_start = start.filter(is_timed).min().over("person_id", get_day(start))
    has_end = (end <= start + pl.duration(minutes=60 * max_operation_hours)).fill_null(False)
    is_enclosed = time <= _find_running_maximum(pl.when(has_end).then(end))
    last_time = (
        pl.when(has_end)
        .then(end)
        .when("is_enclosed")
        .then(time)
        .otherwise(get_latest_time(get_day(time)))
    )
    is_first = time > _find_running_maximum(last_time).shift().over("person_id")
    is_end_known = (end.is_not_null() | pl.col("is_enclosed")).all()
    return (
        procedures.with_columns(
            sort_time=pl.when(is_timed).then(start).otherwise(first_timed_start).fill_null(start)
        )
        .with_columns(pl.when(time == start).then(end))
        .sort("person_id", time, ~is_timed, ~has_end, "procedure_occurrence_id", _CONCEPT)
        .with_columns(is_enclosed=is_enclosed.fill_null(False))
        .group_by(is_first.fill_null(True).cum_sum().alias("operation"), maintain_order=True)
        .agg(
            pl.col(procedures.columns).exclude("end_time", "visit_occurrence_id").first(),
            pl.col("visit_occurrence_id").drop_nulls().first(),
            pl.when(is_end_known).then(end.max()),
        )
        .drop("operation")
    )


def _find_running_maximum(time: pl.Expr) -> pl.Expr:
    return time.cum_max().forward_fill().over("person_id")


def _select_procedures(
    reader: CdmReader, settings: OmopSection, descendant_ids: pl.Series
) -> pl.DataFrame:
    concept_ids = pl.Series([*settings.procedures, *descendant_ids], dtype=pl.Int64).implode()
    is_listed = pl.col(_CONCEPT).is_in(concept_ids)
    is_listed |= pl.col(_SOURCE_CONCEPT).is_in(settings.source_concepts)
    is_excluded = pl.any_horizontal(pl.col(_CONCEPT, _SOURCE_CONCEPT).is_in(settings.exclude))
    required_columns = [_SOURCE_CONCEPT] * bool(settings.source_concepts)
    required_columns += [_SOURCE_VALUE] * bool(settings.source_prefixes)
    frames = []
    for batch in reader.read_batches(_TABLE, extra_columns=required_columns):
        concepts = batch.read_ids(_CONCEPT, _SOURCE_CONCEPT)
        is_selected = concepts.select(is_listed.fill_null(False)).to_series()
        if settings.source_prefixes:
            is_selected |= _match_prefixes(
                batch.read_texts(_SOURCE_VALUE), settings.source_prefixes
            )
        is_selected &= ~concepts.select(is_excluded.fill_null(False)).to_series()
        message = "Procedures are not operations under the mapping's `omop` section."
        reader.add_finding("note", "unselected_rows", _TABLE, (~is_selected).sum(), message)
        message = (
            "Unselected procedures have no standard concept. If some are operations, select them "
            "with omop.source_concepts or omop.source_prefixes."
        )
        is_unmapped = ~is_selected & (concepts[_CONCEPT].fill_null(0) == 0)
        reader.add_finding("warning", "unmapped_rows", _TABLE, is_unmapped.sum(), message)
        if not len(batch := batch.filter_rows(is_selected)):
            continue
        ids = batch.read_ids(*_ID_COLUMNS)
        for name in ("procedure_occurrence_id", "person_id"):
            if ids[name].has_nulls():
                location = batch.describe_cell(ids[name].is_null().arg_true()[0], name)
                raise PeriopError(f"{location} is empty. Fill it in, or remove the row.")
        frames.append(
            ids.with_columns(
                batch.read_texts(_SOURCE_VALUE),
                start_time=reader.read_times(batch, "procedure", prefers_later=False),
                end_time=reader.read_times(batch, "procedure_end"),
            )
        )
    if not frames:
        raise PeriopError(
            f"No row of PROCEDURE_OCCURRENCE matches the section omop of the site "
            f"'{reader.mapping.name}'. `periop draft` lists the commonest procedure concepts."
        )
    return pl.concat(frames)


def _match_prefixes(codes: pl.Series, prefixes: tuple[str, ...]) -> pl.Series:
    matches = [
        code
        for code in codes.drop_nulls().unique()
        if matches_any_prefix(normalize_code(code), prefixes)
    ]
    return codes.is_in(pl.Series(matches, dtype=pl.String).implode()).fill_null(False)


def _report_unmatched_selectors(
    reader: CdmReader, settings: OmopSection, procedures: pl.DataFrame, descendants: pl.DataFrame
) -> None:
    concept_ids, source_values = procedures[_CONCEPT].unique(), procedures[_SOURCE_VALUE].unique()
    matched_pairs = descendants.filter(pl.col("descendant_concept_id").is_in(concept_ids.implode()))
    matched_values = {
        "procedures": set(concept_ids),
        "descendants_of": set(matched_pairs["ancestor_concept_id"]),
        "source_concepts": set(procedures[_SOURCE_CONCEPT].unique()),
        "source_prefixes": {
            prefix
            for prefix in settings.source_prefixes
            if _match_prefixes(source_values, (prefix,)).any()
        },
    }
    for key, matches in matched_values.items():
        unmatched = [str(value) for value in getattr(settings, key) if value not in matches]
        message = f"These select no procedure: {', '.join(unmatched)}."
        reader.add_finding("warning", "unmatched_concepts", f"omop.{key}", len(unmatched), message)
