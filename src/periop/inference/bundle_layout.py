"""Reading of tables whose columns are the bundle's input names or labels, without a mapping."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.harmonization.findings import Finding
from periop.harmonization.plan import HarmonizationPlan
from periop.harmonization.records import HarmonizedRecords
from periop.harmonization.rejections import RejectionCause, make_rejections
from periop.harmonization.row_keys import read_ids
from periop.inference.case_batch import read_records
from periop.inference.column_matching import (
    ColumnMatcher,
    InputColumn,
    build_dictionary_aliases,
    find_similar_inputs,
)
from periop.inference.ingestion_plans import (
    CASE_ID_COLUMN,
    CASES_TABLE,
    EVENTS_TABLE,
    LONG_FORMAT_COLUMNS,
    compile_bundle_plan,
    get_model_variables,
    get_validated_variables,
)
from periop.inference.refusals import format_list
from periop.inference.row_layout import (
    decide_decimal_mark_per_cell,
    flag_omitted_inputs,
    require_long_format_keys,
    unify_input_keys,
)
from periop.schema.spellings import normalize_header, normalize_variable_name
from periop.sources.base import UNIT_HEADER_PATTERN, ReadOptions, SourceTable
from periop.sources.dictionaries import RowTable, TableArgument, open_table_argument
from periop.sources.memory import MemorySource, get_table_key
from periop.sources.parsing.cells import match_cells

# Headers of the columns of a wide event table that hold no readings.
_METADATA_HEADER_PATTERN = (
    r"unnamed\d*|index|row|.*id|mrn|.*name|.*(date|time|timestamp)|notes?|comments?"
)
_MAX_CACHED_LAYOUTS = 32
_MAX_CACHED_HEADERS = 1024


class _ResolvedLayout(NamedTuple):
    """The plan and the findings for one combination of case and event headers."""

    plan: HarmonizationPlan
    findings: list[Finding]
    case_headers: dict[str, str]  # by variable name
    similar_inputs: dict[str, list[str]]  # by unknown header of the cases
    unknown_event_columns: list[str]  # of a wide table
    unused_event_columns: list[str]  # of a long table


class LayoutRecords(NamedTuple):
    """The records of tables in the bundle's own layout."""

    records: HarmonizedRecords
    findings: list[Finding]  # on unused columns
    omitted_inputs: dict[str, np.ndarray]  # from `flag_omitted_inputs`


class BundleLayoutReader:
    """Reader of tables in the bundle's own layout, which caches a plan per set of headers."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, series_variables = manifest, manifest.predictors.series
        static_variables = {
            name: variable
            for name, variable in get_model_variables(manifest).items()
            if not variable.series
        }
        self._case_matcher = ColumnMatcher(static_variables)
        self._series_matcher = ColumnMatcher(series_variables)
        self._validated_variables = {
            name: variable
            for name, variable in get_validated_variables(manifest).items()
            if not variable.series
        }
        self._case_column_names = [
            CASE_ID_COLUMN,
            *static_variables,
            *(variable.label for variable in static_variables.values()),
        ]
        self._event_column_names = [CASE_ID_COLUMN, *LONG_FORMAT_COLUMNS, *series_variables]
        self._event_column_names += [variable.label for variable in series_variables.values()]
        self._layout_cache: dict[tuple[tuple[str, ...], ...], _ResolvedLayout] = {}
        self._get_plan = lru_cache(_MAX_CACHED_LAYOUTS)(self._compile_plan)
        self._get_similar_inputs = lru_cache(_MAX_CACHED_HEADERS)(self._find_similar_inputs)

    def read_tables(self, cases: TableArgument, events: TableArgument | None) -> LayoutRecords:
        """Read `cases` and `events`.

        A case gets a rejection if it has a value in a column that looks like a misspelt input,
        or in an unknown column of a wide event table.
        """
        case_table = _open_table(CASES_TABLE, cases, self._case_column_names, self._case_matcher)
        event_table = case_id = None
        if events is not None:
            event_table = _open_table(
                EVENTS_TABLE, events, self._event_column_names, self._series_matcher
            )
            if isinstance(event_table, RowTable) and not event_table.header:
                event_table = None
        cache_key = case_table.header, event_table.header if event_table else ()
        if (layout := self._layout_cache.get(cache_key)) is None:
            layout = self._resolve_layout(case_table, event_table)
            recent_layouts = list(self._layout_cache.items())[:_MAX_CACHED_LAYOUTS]
            self._layout_cache = dict([(cache_key, layout), *recent_layouts])
        plan = layout.plan
        if isinstance(case_table, RowTable) or isinstance(event_table, RowTable):
            plan = decide_decimal_mark_per_cell(plan)
        if isinstance(event_table, RowTable):
            require_long_format_keys(event_table, layout.unused_event_columns)
        tables = {get_table_key(plan.cases.table): case_table}
        if event_table:
            tables[get_table_key(plan.tables[EVENTS_TABLE].table)] = event_table
            if event_table.has_column(CASE_ID_COLUMN) and not case_table.has_column(CASE_ID_COLUMN):
                case_id = _read_single_case_id(event_table)
        records = read_records(plan, MemorySource(tables), case_id)
        source_rows = records.cases["@source_row"]
        for header, rows in _find_misspelt_cells(case_table, layout):
            case_indices = np.isin(source_rows, rows).nonzero()[0]
            records.rejections.append(
                make_rejections(case_indices, RejectionCause.UNKNOWN_ITEM, "", header)
            )
        for header in layout.unknown_event_columns if event_table else ():
            assert event_table is not None
            case_indices = _find_cases_with_values(records, event_table, header)
            records.rejections.append(
                make_rejections(case_indices, RejectionCause.UNKNOWN_ITEM, "", header)
            )
        return LayoutRecords(records, layout.findings, flag_omitted_inputs(case_table, records))

    def _resolve_layout(self, cases: SourceTable, events: SourceTable | None) -> _ResolvedLayout:
        columns = self._case_matcher.match_columns(cases.header, cases.name)
        if not columns and not (isinstance(cases, RowTable) and cases.has_column(CASE_ID_COLUMN)):
            keys = format_list(cases.header) if isinstance(cases, RowTable) else ""
            raise PeriopError(
                f"{cases.name} has none of the model's inputs, such as "
                f"{', '.join(list(self._manifest.inputs)[:3])}. Name its columns as the model card "
                "does, or read it through a site mapping." + f" Its keys are: {keys}." * bool(keys)
            )
        case_headers = {name: column.header for name, column in columns.items()}
        unused_headers = _list_unused_columns(cases, [CASE_ID_COLUMN, *case_headers.values()])
        similar_inputs = {header: self._get_similar_inputs(header) for header in unused_headers}
        findings = _describe_unused_columns(cases, unused_headers)
        unused_headers, is_wide, unit_column = [], False, None
        if events:
            used_headers = [CASE_ID_COLUMN, *LONG_FORMAT_COLUMNS]
            unit_headers = [
                header
                for header in events.header
                if re.fullmatch(UNIT_HEADER_PATTERN, normalize_header(header))
            ]
            is_wide = not any(map(events.has_column, LONG_FORMAT_COLUMNS[1:]))
            if is_wide:
                series_columns = self._series_matcher.match_columns(events.header, events.name)
                used_headers += [column.header for column in series_columns.values()]
                columns |= series_columns
            elif len(unit_headers) == 1:
                unit_column = unit_headers[0]
            unused_headers = [
                header
                for header in _list_unused_columns(events, used_headers)
                if header not in unit_headers
            ]
            findings += _describe_unused_columns(events, unused_headers)
        # A plan finds a column under its variable's name, so one plan serves any subset of those.
        renamed_columns = frozenset(
            (name, column) for name, column in columns.items() if column != InputColumn(name)
        )
        return _ResolvedLayout(
            self._get_plan(renamed_columns, is_wide, unit_column),
            findings,
            case_headers,
            similar_inputs,
            _find_unknown_series_columns(unused_headers) if is_wide else [],
            [] if is_wide else unused_headers,
        )

    def _compile_plan(
        self, columns: frozenset[tuple[str, InputColumn]], is_wide: bool, unit_column: str | None
    ) -> HarmonizationPlan:
        return compile_bundle_plan(self._manifest, dict(columns), is_wide, unit_column)

    def _find_similar_inputs(self, header: str) -> list[str]:
        """Return the inputs that `header` resembles, unless it names a known variable."""
        if normalize_variable_name(header) in build_dictionary_aliases(is_series=False):
            return []
        return find_similar_inputs(header, self._validated_variables)


def _open_table(
    name: str, table: TableArgument, expected_names: list[str], matcher: ColumnMatcher
) -> SourceTable:
    source_table = open_table_argument(name, table, expected_names, ReadOptions())
    if isinstance(source_table, RowTable) and not source_table.has_uniform_keys:
        source_table = unify_input_keys(source_table, matcher)
        source_table.require_one_spelling()
    return source_table


def _find_misspelt_cells(
    table: SourceTable, layout: _ResolvedLayout
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each unknown header, and the rows that have a value there but lack a similar input."""
    for header, names in layout.similar_inputs.items():
        similar_headers = [layout.case_headers.get(name) for name in names]
        if None in similar_headers:
            yield header, _find_non_empty_rows(table, header)
        elif names and isinstance(table, RowTable):
            has_inputs = np.all(list(map(table.flag_rows_with_key, similar_headers)), axis=0)
            rows = _find_non_empty_rows(table, header)
            yield header, rows[~has_inputs[rows]]


def _find_unknown_series_columns(unused_headers: list[str]) -> list[str]:
    """Return the headers that name neither a known series nor metadata."""
    aliases = build_dictionary_aliases(is_series=True)
    return [
        header
        for header in unused_headers
        if (name := normalize_variable_name(header)) not in aliases
        and not re.fullmatch(_METADATA_HEADER_PATTERN, name)
    ]


def _read_single_case_id(events: SourceTable) -> str | None:
    """Return the only case id in `events`, or None. Raise `PeriopError` if there are several."""
    (cells,), _ = events.read_columns([events.find_column(CASE_ID_COLUMN)])
    case_ids = set(read_ids(cells, (), events.name).tolist()) - {None} if len(cells) else set()
    if len(case_ids) > 1:
        raise PeriopError(
            f"{events.name} holds several operations, and the cases have no column case_id. Keep "
            "one operation, or give both tables that column."
        )
    return next(iter(case_ids), None)


def _list_unused_columns(table: SourceTable, used_headers: list[str]) -> list[str]:
    """Return the headers that are neither in `used_headers` nor the unit column of one."""
    used_keys = {"", *map(normalize_header, used_headers)}
    used_keys |= {
        normalize_header(unit_header)
        for key, unit_header in table.find_unit_columns().items()
        if key in used_keys
    }
    return [header for header in table.header if normalize_header(header) not in used_keys]


def _describe_unused_columns(table: SourceTable, headers: list[str]) -> list[Finding]:
    names = ", ".join(header[:40] for header in headers[:20])
    message = f"The model does not read {names if table.has_reliable_header else 'these columns'}."
    return [Finding("note", "unused_columns", "columns", len(headers), message)] if headers else []


def _find_non_empty_rows(table: SourceTable, header: str) -> np.ndarray:
    (cells,), source_rows = table.read_columns([table.header.index(header)])
    return source_rows[~match_cells(cells, "")]


def _find_cases_with_values(
    records: HarmonizedRecords, events: SourceTable, header: str
) -> np.ndarray:
    """Return the indices of the cases that have a value in the column `header` of `events`."""
    case_ids = records.cases["case_id"]
    if not events.has_column(CASE_ID_COLUMN):
        return np.arange(len(case_ids) * bool(len(_find_non_empty_rows(events, header))))
    (id_cells, cells), _ = events.read_columns(
        [events.find_column(CASE_ID_COLUMN), events.header.index(header)]
    )
    ids_with_values = set(read_ids(id_cells, (), events.name)[~match_cells(cells, "")])
    return np.flatnonzero([case_id in ids_with_values for case_id in case_ids])
