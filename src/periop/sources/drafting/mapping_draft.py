"""Generation of a commented draft mapping. A column's availability phase is never inferred."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from periop.core.errors import PeriopError
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import CASE_TIME_KEYS
from periop.schema.mapping_files import FORMAT_VERSION
from periop.schema.spellings import ASA_NUMERALS, STANDARD_SPELLINGS
from periop.sources.drafting.long_tables import (
    extract_unit_from_name,
    format_events_table,
    format_file_keys,
    format_history_table,
    format_time_column,
    format_yaml_values,
    quote_yaml,
    to_identifier,
)
from periop.sources.drafting.omop_draft import draft_omop_mapping, is_omop_layout
from periop.sources.drafting.outcome_draft import BOOLEAN_CODES, format_outcomes_section
from periop.sources.drafting.schema_inference import (
    TableSample,
    attach_patient_ids,
    find_join_column,
    read_sample,
)
from periop.sources.files import EXCEL_EXTENSIONS, SIMULATED_MARKER_FILE, get_table_name
from periop.sources.workbook import list_sheets

# These are inherently preoperative. For any other column, the user must state the phase.
_PREOPERATIVE_VARIABLES = (
    "age",
    "sex",
    "height",
    "weight",
    "bmi",
    "asa",
    "emergency",
    "anaesthesia",
    "department",
)
# The spellings for which a draft writes explicit `codes`, which the user then confirms.
_COMMON_CODES = {
    "sex": {"f": "female", "m": "male"},
    "asa": {numeral: str(asa_class) for asa_class, numeral in enumerate(ASA_NUMERALS, start=1)},
    "emergency": STANDARD_SPELLINGS["emergency"] | {"planned": "0"},
}


def draft_mapping(directory: Path) -> str:
    """Return a commented YAML site mapping for the tables in `directory`.

    Whatever the headers and first rows do not determine is marked TODO.

    Raises:
        PeriopError: If `directory` contains no readable table.
    """
    paths = [
        path for path in sorted(directory.glob("*")) if path.is_file() and get_table_name(path)
    ]
    paths = [path for path in paths if path.name != SIMULATED_MARKER_FILE]
    if not paths:
        raise PeriopError(f"There are no CSV, Parquet or Excel files in {directory}.")
    if is_omop_layout(paths):
        return draft_omop_mapping(directory)
    samples, read_errors = _read_samples(paths)
    if not samples:
        raise PeriopError(read_errors[0])
    roles = (*_PREOPERATIVE_VARIABLES, *CASE_TIME_KEYS, "died_in_hospital", "died_in_30_days")
    cases = max(
        samples,
        key=lambda sample: (
            sum(sample.find_column(key) is not None for key in roles),
            sample.rows.width,
        ),
    )
    time_columns = _find_time_columns(cases)
    key_columns = {
        role: name for role in ("case_id", "patient_id") if (name := cases.find_column(role))
    }
    long_tables = [table for table in samples if table is not cases]
    if "case_id" not in key_columns and (name := find_join_column(cases, long_tables)):
        key_columns = {"case_id": name} | key_columns
    cases, *long_tables = (
        attach_patient_ids(table, cases, key_columns) for table in (cases, *long_tables)
    )
    outcome_columns = _find_outcome_columns(cases)
    builtin_columns = {
        role: name for role in _PREOPERATIVE_VARIABLES if (name := cases.find_column(role))
    }
    used_columns = {
        *chain(*time_columns.values()),
        *key_columns.values(),
        *outcome_columns.values(),
        *builtin_columns.values(),
    }
    unused_columns = [name for name in cases.rows.columns if name not in used_columns]
    history_tables = [
        table
        for table in long_tables
        if table.find_column("code") and not table.find_column("value")
    ]
    event_lines = [
        line
        for table in long_tables
        if table not in history_tables
        for line in format_events_table(table, key_columns)
    ]
    has_creatinine = any(line.lstrip().startswith("preop_creatinine:") for line in event_lines)
    lines = [
        "# A draft, made from headers and first rows. Resolve each TODO and confirm the rest.",
        "# docs/site-mapping.md describes the keys.",
        *(f"# TODO: {' '.join(message.split())}" for message in read_errors),
        f"format_version: {FORMAT_VERSION}",
        f"title: {quote_yaml(directory.name)}",
        f"folder: {quote_yaml(directory.name)}",
        "# missing: [-1, unknown]  # markers beyond empty cells, NA and NULL",
        *_format_time_section(cases, time_columns),
        "\ncases:",
        *format_file_keys(cases, "  "),
        *_format_case_keys(cases, key_columns, time_columns),
        "  columns:",
        *(_format_builtin_column(cases, role, name) for role, name in builtin_columns.items()),
        "    # Each column below is unused. Enable one only if you know when it is recorded,",
        "    # by a dictionary name (preop_creatinine ...) or one defined under variables.",
        *(
            f"    # {to_identifier(name)}: {quote_yaml(name)}{_describe_values(cases, name)}"
            for name in unused_columns
        ),
        "\nvariables:  # known is before, during or after surgery",
        *(
            _format_custom_variable(cases, name)
            for name in unused_columns
            if cases.infer_type(name) != "dates"
        ),
        *_format_outcome_section(cases, outcome_columns),
        *format_outcomes_section(
            cases, unused_columns, "discharge" in time_columns, has_creatinine
        ),
        "\n# eligibility: {min_age: 18, anaesthesia: general, min_duration_minutes: 15}",
        "\nevents:",
        *event_lines,
        "\nhistory:",
        *(line for table in history_tables for line in format_history_table(table, key_columns)),
    ]
    return "\n".join(lines) + "\n"


def _read_samples(paths: list[Path]) -> tuple[list[TableSample], list[str]]:
    """Return a sample of each readable file or sheet, and an error message for each other one."""
    samples, read_errors = [], []
    for path in paths:
        try:
            sheet_names = list_sheets(path) if path.suffix.lower() in EXCEL_EXTENSIONS else []
        except PeriopError as error:
            read_errors.append(str(error))
            continue
        for sheet_name in sheet_names if len(sheet_names) > 1 else [None]:
            try:
                samples.append(read_sample(path, sheet_name))
            except PeriopError as error:
                read_errors.append(f"Sheet '{sheet_name}': {error}" if sheet_name else str(error))
    return samples, read_errors


def _find_time_columns(cases: TableSample) -> dict[str, list[str]]:
    """Return, by role, its timestamp column, or its date and time-of-day columns."""
    time_columns = {}
    for role in (*CASE_TIME_KEYS, "date"):
        names = cases.find_columns(role)
        columns_by_type = {cases.infer_type(name): name for name in reversed(names)}
        date_column = columns_by_type.get("dates")
        if role in ("entry", "start", "end") and not date_column:
            date_column = next(
                (
                    column
                    for column in cases.find_columns("date")
                    if cases.infer_type(column) == "dates"
                ),
                None,
            )
        if "times" in columns_by_type and date_column:
            time_columns[role] = [date_column, columns_by_type["times"]]
        elif name := columns_by_type.get("dates") or (
            role != "date" and columns_by_type.get("numbers")
        ):
            time_columns[role] = [name]
    return time_columns


def _format_time_section(cases: TableSample, time_columns: dict[str, list[str]]) -> Iterator[str]:
    column_types = {
        cases.infer_type(names[0]) for role, names in time_columns.items() if role != "date"
    }
    yield "\ntime:"
    if "dates" in column_types:
        yield "  unit: calendar"
        yield "  zone: TODO  # such as Europe/London"
    elif column_types:
        yield "  unit: TODO  # seconds, minutes, hours or days"
    yield "  # date_order: dmy  # dmy, mdy or ymd, for dates like 01/02/2024"


def _format_case_keys(
    cases: TableSample, key_columns: dict[str, str], time_columns: dict[str, list[str]]
) -> Iterator[str]:
    hints = {
        "case_id": "without it, rows are numbered",
        "patient_id": "keeps a patient's operations in one split",
        "start": "of surgery; needed with events",
        "end": "of surgery; needed with series",
        "entry": "into theatre; without it, values up to the start count as preoperative",
    }
    values = {role: quote_yaml(name) for role, name in key_columns.items()}
    values |= {role: format_time_column(cases, *names) for role, names in time_columns.items()}
    yield from (f"  {role}: {value}" for role, value in values.items())
    yield from (f"  # {role}: TODO  # {hint}" for role, hint in hints.items() if role not in values)


def _format_builtin_column(cases: TableSample, role: str, column_name: str) -> str:
    variable, source_codes = load_dictionary()[role], cases.list_codes(column_name)
    lowercase_codes = {code.lower() for code in source_codes}
    line = f"    {role}: {{column: {quote_yaml(column_name)}"
    if variable.unit:
        unit = extract_unit_from_name(column_name, variable)
        return f"{line}, unit: {unit}}}  # confirm the unit"
    if role == "asa" and (todo := _format_ambiguous_asa_todo(cases, column_name)):
        return f"{line}, {todo}"
    recognized_codes = {*variable.categories, *BOOLEAN_CODES}
    common_codes = _COMMON_CODES.get(role, {})
    if lowercase_codes and lowercase_codes <= common_codes.keys():
        codes = ", ".join(
            f"{common_codes[code.lower()]}: {quote_yaml(code)}" for code in source_codes
        )
        if len(source_codes) == len({common_codes[code] for code in lowercase_codes}):
            return f"{line}, codes: {{{codes}}}}}"
    if variable.kind == "category" and not variable.categories:
        return f"{line}}}"
    if (variable.is_numeric and cases.infer_type(column_name) == "numbers") or (
        lowercase_codes <= (recognized_codes if variable.is_numeric else set(variable.categories))
    ):
        return f"{line}}}"
    canonical_values = variable.categories or range(
        int(variable.low or 0), int(variable.high or 0) + 1
    )
    codes = ", ".join(f"{value}: []" for value in canonical_values)
    return (
        f"{line}, codes: {{{codes}}}}}  # TODO: assign each of {format_yaml_values(source_codes)}"
    )


def _format_ambiguous_asa_todo(cases: TableSample, column_name: str) -> str | None:
    """Return a TODO if the numbers may be ASA groups, such as 1 to 3 for I-II, III and IV-VI."""
    if cases.infer_type(column_name) != "numbers":
        return None
    values = set(cases.rows[column_name].drop_nulls().str.replace(r"[.,]0+$", ""))
    if values & {"4", "5"} and "0" not in values:
        return None
    return (
        "codes: {TODO: []}}  # TODO: these numbers may be groups of ASA classes. "
        "Give each its class, as in codes: {2: 1, 3: 2, 4: 3}, or remove codes if they are classes"
    )


def _format_custom_variable(cases: TableSample, column_name: str) -> str:
    codes = {code.lower() for code in cases.list_codes(column_name)}
    kind = "category" if codes else "text"
    if codes in ({"0", "1"}, {"no", "yes"}, {"n", "y"}, {"false", "true"}):
        kind = "flag"
    elif cases.infer_type(column_name) == "numbers":
        kind = "measurement"
    name, label = to_identifier(column_name), quote_yaml(column_name)
    return f"  # {name}: {{label: {label}, kind: {kind}, known: TODO}}"


def _find_outcome_columns(cases: TableSample) -> dict[str, str]:
    outcome_columns = {}
    for role in ("died_in_hospital", "died_in_30_days", "death_time"):
        name = cases.find_column(role)
        if name and (role == "death_time") != bool(cases.list_codes(name, 30)):
            outcome_columns[role] = name
    return outcome_columns


def _format_outcome_section(cases: TableSample, outcome_columns: dict[str, str]) -> Iterator[str]:
    yield "\noutcome:"
    yield f"  kind: {'30_day' if list(outcome_columns) == ['died_in_30_days'] else 'in_hospital'}"
    for role, name in outcome_columns.items():
        codes = cases.list_codes(name, 30)
        if role == "death_time":
            yield f"  {role}: {format_time_column(cases, name)}"
            continue
        if {code.lower() for code in codes} <= BOOLEAN_CODES:
            yield f"  {role}: {quote_yaml(name)}"
            continue
        yield f"  {role}:  # TODO: assign each of {format_yaml_values(codes)}"
        yield f"    column: {quote_yaml(name)}"
        yield from (f"    {status}: []" for status in ("died", "survived", "unknown"))
    if not outcome_columns:
        yield "  # died_in_hospital: TODO  # or died_in_30_days, death_time, or outcomes below"
    yield "  # extracted_on: 2025-12-31  # the day of the export; a 30-day outcome needs it"


def _describe_values(table: TableSample, column_name: str) -> str:
    codes = table.list_codes(column_name)
    return f"  # {format_yaml_values(codes) if codes else table.infer_type(column_name)}"
