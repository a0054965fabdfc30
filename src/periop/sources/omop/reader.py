"""Streaming of a site's CDM tables, with the findings about the rows that were read."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, SupportsInt

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.schema.codes import normalize_code
from periop.schema.mapping import SiteMapping
from periop.schema.sections import TableSection
from periop.sources.base import SiteSource, find_filler_rows
from periop.sources.omop.batches import CdmBatch
from periop.sources.omop.lookups import IdIndex
from periop.sources.parsing.cells import Cells, TextCells
from periop.sources.parsing.times import TimeParser

_REQUIRED_AND_OPTIONAL_COLUMNS = {
    "procedure_occurrence": (
        "person_id procedure_occurrence_id procedure_concept_id procedure_date",
        "procedure_datetime procedure_end_datetime procedure_type_concept_id modifier_concept_id "
        "provider_id visit_occurrence_id procedure_source_value procedure_source_concept_id",
    ),
    "person": (
        "person_id gender_concept_id year_of_birth",
        "month_of_birth day_of_birth race_concept_id",
    ),
    "visit_occurrence": (
        "person_id visit_occurrence_id visit_concept_id visit_start_date visit_end_date",
        "visit_start_datetime visit_end_datetime visit_type_concept_id care_site_id "
        # The names of version 5.4, and then of version 5.3.
        "admitted_from_concept_id discharged_to_concept_id "
        "admitting_source_concept_id discharge_to_concept_id",
    ),
    "visit_detail": (
        "person_id visit_detail_concept_id visit_detail_start_datetime visit_detail_end_datetime",
        "",
    ),
    "death": ("person_id death_date", "death_datetime"),
    "observation_period": ("person_id observation_period_end_date", ""),
    "measurement": (
        "person_id measurement_concept_id measurement_date value_as_number",
        "measurement_datetime measurement_time operator_concept_id value_as_concept_id "
        "unit_concept_id unit_source_value",
    ),
    "observation": (
        "person_id observation_concept_id observation_date",
        "observation_datetime value_as_number value_as_string value_as_concept_id "
        "unit_concept_id unit_source_value",
    ),
    "drug_exposure": (
        "person_id drug_concept_id drug_exposure_start_date quantity",
        "drug_exposure_start_datetime drug_exposure_end_date drug_exposure_end_datetime "
        "dose_unit_source_value",
    ),
    "condition_occurrence": (
        "person_id condition_concept_id condition_start_date",
        "condition_start_datetime visit_occurrence_id condition_source_value "
        "condition_source_concept_id",
    ),
    "concept": ("concept_id concept_name vocabulary_id concept_code", ""),
    "concept_ancestor": ("ancestor_concept_id descendant_concept_id", ""),
}


class SourceFinding(NamedTuple):
    """A data-quality finding of the source, with the arguments of `FindingLog.add_finding`."""

    severity: Literal["error", "warning", "note"]
    check: str
    subject: str
    row_count: int
    message: str


def list_cdm_columns(table_name: str) -> list[str]:
    """Return the columns of the CDM table `table_name` that are read if they exist."""
    return " ".join(_REQUIRED_AND_OPTIONAL_COLUMNS[table_name]).split()


class CdmReader:
    """Reads the CDM tables of `source`, each through its entry of `sections`."""

    def __init__(self, source: SiteSource, sections: Mapping[str, TableSection]) -> None:
        self._source, self._sections = source, sections
        self.mapping: SiteMapping = source.mapping
        self.findings: dict[tuple[str, str], SourceFinding] = {}
        self.comma_tables: set[str] = set()  # those in which a comma may be the decimal mark

    def has_table(self, table_name: str) -> bool:
        """Return whether the CDM table `table_name` exists."""
        return bool(self._source.partition_table(self._sections[table_name]))

    def require_table(self, table_name: str, purpose: str) -> None:
        """Raise a `PeriopError` that states `purpose` if the table `table_name` is absent."""
        section = self._sections[table_name]
        if section.file and not self.has_table(table_name):
            raise PeriopError(
                f"The directory of the site '{self.mapping.name}' has no table "
                f"{table_name.upper()} (.csv, .csv.gz, .tsv or .parquet), which {purpose}."
            )
        self._source.require_table(section)

    def read_batches(
        self,
        table_name: str,
        person_ids: IdIndex | None = None,
        extra_columns: Sequence[str] = (),
    ) -> Iterator[CdmBatch]:
        """Yield non-empty batches of the table `table_name`; none if it is absent.

        Args:
            table_name: The CDM's name of the table, in lowercase.
            person_ids: If given, only the rows of these people are returned.
            extra_columns: Columns that must exist, besides those that the CDM requires.
        """
        required, optional = map(str.split, _REQUIRED_AND_OPTIONAL_COLUMNS[table_name])
        names = list(dict.fromkeys([*required, *extra_columns, *optional]))
        section, markers = self._sections[table_name], map(normalize_code, self.mapping.missing)
        missing_markers = frozenset(markers)
        for partition in self._source.partition_table(section):
            for table in partition.open_tables(section, names):
                parser = TimeParser(
                    table.name, self.mapping.time, missing_markers, table.is_workbook
                )
                present_names = table.select_columns(names, set(optional) - set(extra_columns))
                header = [table.header[table.find_column(name)] for name in present_names]
                if not table.assumes_decimal_point:
                    self.comma_tables.add(table_name)
                row_count = 0
                for cells in table.read_batches(present_names):
                    is_selected = _find_data_rows(list(cells.values()), header)
                    rows = np.arange(row_count, row_count := row_count + len(is_selected))
                    batch = CdmBatch(self.mapping, table, parser, cells, rows)
                    batch = batch.filter_rows(is_selected)
                    if person_ids is not None:
                        ids = batch.read_ids("person_id").to_series()
                        batch = batch.filter_rows(person_ids.find_rows(ids).is_not_null())
                    if len(batch):
                        yield batch

    def read_times(
        self, batch: CdmBatch, prefix: str, *, prefers_later: bool = True, is_strict: bool = True
    ) -> pl.Series:
        """Return `batch.read_times(prefix, prefers_later)`, and count its irregular rows.

        Raises:
            PeriopError: If `is_strict` and a time is unreadable. Otherwise, that time is null.
        """
        times, is_unreadable, is_conflicting = batch.read_times(prefix, prefers_later)
        subject = f"{prefix}_datetime"
        if is_unreadable.any():
            if is_strict or ("omop_unreadable_time", subject) not in self.findings:
                message = batch.describe_unreadable_time(prefix, int(is_unreadable.argmax()))
            else:
                message = self.findings["omop_unreadable_time", subject].message
            if is_strict:
                raise PeriopError(message)
            self.add_finding("warning", "unreadable_time", subject, is_unreadable.sum(), message)
        message = (
            f"Times are not on their {prefix}_date, so the "
            f"{'later' if prefers_later else 'earlier'} of the two was used. Check time.zone."
        )
        self.add_finding("warning", "conflicting_time", subject, is_conflicting.sum(), message)
        return times

    def add_finding(
        self,
        severity: Literal["error", "warning", "note"],
        check: str,
        subject: str,
        row_count: SupportsInt,
        message: str,
    ) -> None:
        """Add `row_count` to the finding omop_`check` of `subject`, `severity` and `message`."""
        key = f"omop_{check}", subject
        if row_count:
            total = int(row_count) + (self.findings[key].row_count if key in self.findings else 0)
            self.findings[key] = SourceFinding(severity, *key, total, message)

    def read_descendants(self, ancestor_ids: Collection[int]) -> pl.DataFrame:
        """Return the pairs of CONCEPT_ANCESTOR for `ancestor_ids`, each paired with itself too."""
        names = list_cdm_columns("concept_ancestor")
        own_ids = pl.Series(list(ancestor_ids), dtype=pl.Int64)
        frames = [pl.DataFrame(dict.fromkeys(names, own_ids))]
        for batch in self.read_batches("concept_ancestor"):
            is_listed = batch.read_ids(names[0]).to_series().is_in(own_ids.implode())
            frames.append(batch.filter_rows(is_listed).read_ids(*names))
        return pl.concat(frames).drop_nulls().unique().sort(names)


def _find_data_rows(arrays: list[Cells], header: list[str]) -> np.ndarray:
    """Return a mask of the rows that are neither empty nor `header`. `arrays[0]` holds ids."""
    ids = arrays[0]
    if not isinstance(ids, TextCells) or not len(ids.data):
        return ~find_filler_rows(arrays, header)
    # Comparing each distinct id with the header would take longer than parsing the file.
    last_bytes = ids.data[ids.offsets[1:] - 1]
    is_data = (np.diff(ids.offsets) > 0) & (last_bytes >= ord("0")) & (last_bytes <= ord("9"))
    if len(rows := np.flatnonzero(~is_data)):
        is_data[rows] = ~find_filler_rows([cells.take(rows) for cells in arrays], header)
    return is_data
