"""The long-table sections of a draft mapping, and YAML quoting of user-supplied text."""

import json
import re
from collections.abc import Iterator

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.schema.dictionary import load_dictionary
from periop.schema.variables import Variable
from periop.sources.drafting.schema_inference import TableSample, find_series_variable
from periop.sources.files import get_table_name

_MAX_ITEMS = 2000


def _format_table_keys(
    table: TableSample, key_columns: dict[str, str]
) -> tuple[list[str], set[str]]:
    """Return the lines for a long table's file, key and time, and the columns that they use."""
    join_columns = {
        role: name for role, key in key_columns.items() if (name := table.find_matching_column(key))
    }
    date_columns = [name for name in table.rows.columns if table.infer_type(name) == "dates"]
    # A header such as Result suggests both a time and a value.
    name_matches = [
        name for name in table.find_columns("time") if name != table.find_column("value")
    ]
    time = next(
        iter(
            [name for name in name_matches if name in date_columns] or name_matches or date_columns
        ),
        None,
    )
    if not join_columns or time is None:
        return [], set()
    role = "case_id" if "case_id" in join_columns else "patient_id"
    time_of_day_columns = [name for name in table.rows.columns if table.infer_type(name) == "times"]
    time_columns = (
        [date_columns[0], time_of_day_columns[0]]
        if date_columns and time_of_day_columns
        else [time]
    )
    lines = [
        f"  {to_identifier(table.sheet or get_table_name(table.path) or '')}:",
        *format_file_keys(table, "    "),
        f"    {role}: {quote_yaml(join_columns[role])}",
        f"    time: {format_time_column(table, *time_columns)}",
    ]
    return lines, {*join_columns.values(), *time_columns}


def _format_unused_table_comment(table: TableSample) -> str:
    name = quote_yaml(table.sheet or table.path.name)
    return f"  # {name} is unused: it lacks a time column or a key of cases."


def format_events_table(table: TableSample, key_columns: dict[str, str]) -> list[str]:
    """Return the YAML lines that map `table` under `events`.

    `key_columns` has the id columns of the cases table, by role. The lines are commented out if
    the table has no key or time column, or none of its items is recognized.
    """
    lines, used_columns = _format_table_keys(table, key_columns)
    if not lines:
        return [_format_unused_table_comment(table)]
    end_column = table.find_column("infusion_end")
    if (
        end_column
        and end_column not in used_columns
        and table.infer_type(end_column) in ("dates", "numbers")
    ):
        lines.append(
            f"    end: {format_time_column(table, end_column)}  # when each infusion stopped"
        )
        used_columns.add(end_column)
    item_column, value_column = table.find_column("item"), table.find_column("value")
    item_names = [name for name in table.rows.columns if name not in used_columns]
    units: dict[str, list[str]] = {}
    if item_column and value_column:
        lines += [f"    item: {quote_yaml(item_column)}", f"    value: {quote_yaml(value_column)}"]
        item_names, units = table.list_codes(item_column, _MAX_ITEMS), table.list_units(item_column)
        if hidden_count := table.rows[item_column].drop_nulls().n_unique() - len(item_names):
            lines.append(
                f"    # {hidden_count:,} items are not listed. An item is listed only if "
                f"{MIN_PATIENT_COUNT} patients in the first rows have it."
            )
        if unit_column := table.find_column("unit"):
            lines.append(f"    unit_column: {quote_yaml(unit_column)}")
    dictionary = load_dictionary()
    labels = {name: variable.label for name, variable in dictionary.items() if variable.series}
    prefix = "ward_" if "ward" in (table.sheet or table.path.name).lower() else "preop_"
    mapped_lines: dict[str, str] = {}
    unmapped_lines = []
    for name in item_names:
        target = find_series_variable(name, labels)
        # The time of each row decides which values count as preoperative.
        target = prefix + target if target and prefix + target in dictionary else target
        if target is None or target in mapped_lines:
            unmapped_lines.append(f"      # variable: {quote_yaml(name)}")
            continue
        mapped_lines[target] = f"      {target}: {quote_yaml(name)}"
        if dictionary[target].unit:
            unit = extract_unit_from_name(name, dictionary[target])
            if item_units := units.get(name):
                mapped_lines[target] += f"  # its rows are in {format_yaml_values(item_units)}"
            else:
                mapped_lines[target] = f"      {target}: {{name: {quote_yaml(name)}, unit: {unit}}}"
    lines += [
        "    items:  # confirm each unit: unless the file gives one, it is the dictionary's",
        "      # preop_ and ward_ take the last value before theatre. For the series during",
        "      # surgery, omit the prefix, or list the item under both names.",
        *mapped_lines.values(),
        *unmapped_lines,
    ]
    if mapped_lines:
        return lines
    return ["  # TODO: name this table's items to use it.", *(f"  # {line[2:]}" for line in lines)]


def format_history_table(table: TableSample, key_columns: dict[str, str]) -> list[str]:
    """Return the YAML lines that map `table` under `history`, or a comment if it is unusable.

    `key_columns` has the id columns of the cases table, by role.
    """
    if "proc" in (name := table.sheet or table.path.name).lower():
        return [f"  # {quote_yaml(name)} is unused: procedure codes resemble diagnosis codes."]
    lines, _ = _format_table_keys(table, key_columns)
    code_line = (
        f"    code: {quote_yaml(table.find_column('code') or '')}  # confirm: ICD-9 or ICD-10"
    )
    system_column = table.find_column("code_system")
    system_lines = [f"    code_system_column: {quote_yaml(system_column)}"] if system_column else []
    return [*lines, code_line, *system_lines] if lines else [_format_unused_table_comment(table)]


def format_file_keys(table: TableSample, indent: str) -> Iterator[str]:
    """Yield the `file`, `sheet` and `encoding` lines of `table`, each prefixed with `indent`."""
    yield f"{indent}file: {quote_yaml(table.path.name)}"
    if table.sheet:
        yield f"{indent}sheet: {quote_yaml(table.sheet)}"
    if table.encoding:
        advice = "a guess: confirm the accents. Excel in Western Europe and America writes cp1252"
        yield f"{indent}encoding: {table.encoding}  # {advice}"


def format_time_column(table: TableSample, column: str, time_of_day: str | None = None) -> str:
    """Return the YAML value of a time key such as `start`, for `column` of `table`.

    If `time_of_day` names a separate column of times, `column` supplies the date.
    """
    keys = {"date": column, "time": time_of_day} if time_of_day else {"column": column}
    if time_format := table.find_time_format(column):
        keys["format"] = time_format
    if list(keys) == ["column"]:
        return quote_yaml(column)
    return "{" + ", ".join(f"{key}: {quote_yaml(value)}" for key, value in keys.items()) + "}"


def extract_unit_from_name(name: str, variable: Variable) -> str:
    """Return as YAML the bracketed unit in `name`, as in "Weight (lb)", or that of `variable`."""
    match = re.search(r"[(\[](.+)[)\]]$", name)
    return quote_yaml(match[1] if match else variable.unit)


def format_yaml_values(values: list[str]) -> str:
    """Return `values` as comma-separated YAML scalars."""
    return ", ".join(map(quote_yaml, values))


def quote_yaml(text: str) -> str:
    """Return `text` as a single-line YAML scalar, quoted and escaped if necessary."""
    is_plain = re.fullmatch(r"\w[\w./-]*( [\w./-]+)*", text) and text != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def to_identifier(name: str) -> str:
    """Convert `name` to a lowercase identifier, prefixed with "column_" if otherwise invalid."""
    identifier = re.sub(r"\W+", "_", name.lower()).strip("_")
    return identifier if identifier.isidentifier() else f"column_{identifier}"
