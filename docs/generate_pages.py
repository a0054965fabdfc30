"""Generate the reference parts of parameters.md, variables.md and api-reference.md."""

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import get_args

import periop
from periop.core.parameters import Parameters, get_default_conf_directory
from periop.features.derived_variables import DERIVED_SERIES_DEFINITIONS
from periop.schema.dictionary import load_dictionary
from periop.schema.variables import VariableGroup

GENERATED_SECTION_MARKER = "<!-- docs/generate_pages.py writes the rest of this page. -->\n"
KEY_LINE_PATTERN = re.compile(r"( *)(\w+):(.*?)(?:\s+# (.*))?")
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPE_LABELS = {
    "string": "text",
    "boolean": "`true`, `false`",
    "null": "`null`",
    "object": "mapping",
}
PUBLIC_MEMBERS = {"RiskCalculator": ("predict", "explain", "trajectory", "inputs", "manifest")}
PARAMETERS_JSON_SCHEMA = Parameters.model_json_schema()


def format_section(title, header, rows, note=""):
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in row)} |" for row in lines)
    return "".join(f"\n{part}\n" for part in (f"## {title}", note, table) if part)


def resolve_reference(schema):
    return (
        PARAMETERS_JSON_SCHEMA["$defs"][schema["$ref"].split("/")[-1]]
        if "$ref" in schema
        else schema
    )


def describe_allowed_values(schema):
    """A field's JSON schema in words."""
    schema = resolve_reference(schema)
    if "anyOf" in schema:
        return " or ".join(map(describe_allowed_values, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{word}`" for word in schema.get("enum") or [schema["const"]])
    if schema["type"] == "array":
        return f"list of {describe_allowed_values(schema['items'])}"
    kind = schema.get("format") or TYPE_LABELS.get(schema["type"], schema["type"])
    bounds = [f"{sign} {schema[key]:g}" for key, sign in BOUND_SYMBOLS.items() if key in schema]
    return f"{kind} {' and '.join(bounds)}".strip()


def build_parameter_tables():
    """The file is read line by line, since a YAML parser drops the comments that explain it."""
    rows, notes, path = defaultdict(list), {}, []
    for line in (get_default_conf_directory() / "parameters.yml").read_text("utf-8").splitlines():
        if not (match := KEY_LINE_PATTERN.fullmatch(line)):
            continue
        indent, key, default, comment = match.groups(default="")
        path = [*path[: len(indent) // 2], key]
        name, meaning = ".".join(path), comment.replace("<", "&lt;")
        if not default:
            notes[name] = meaning and f"{meaning[0].upper()}{meaning[1:]}."
            continue
        field = PARAMETERS_JSON_SCHEMA
        for part in path:
            field = resolve_reference(field)["properties"][part]
        row = [f"`{name}`", f"`{default.strip()}`", describe_allowed_values(field), meaning]
        rows[path[0] if indent else ""].append(row)
    header = ["Key", "Default", "Allowed", "Meaning"]
    return "".join(
        format_section(f"`{name}`" if name else "General", header, rows[name], notes.get(name))
        for name in rows
    )


def build_variable_row(name, variable):
    bounds = (("from", variable.low), ("to", variable.high))
    values = " ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
    if variable.kind == "flag":
        values = "0 or 1" + f"; set by ICD-10 {', '.join(variable.icd10)}" * bool(variable.icd10)
    return [
        f"`{name}`",
        variable.label + " (opt-in predictor)" * variable.on_request,
        variable.kind + " series" * variable.series,
        variable.known,
        variable.unit,
        values or ", ".join(f"`{category}`" for category in variable.categories),
        variable.worse or "",
    ]


def build_variable_tables():
    header = ["Name", "Label", "Kind", "Known", "Unit", "Values", "Worse"]
    rows = {group: [] for group in get_args(VariableGroup)}
    for name, variable in load_dictionary().items():
        rows[variable.group].append(build_variable_row(name, variable))
    tables = [
        format_section(group.capitalize(), header, rows[group]) for group in rows if rows[group]
    ]
    derived = [
        [f"`{name}`", variable.label, "; ".join(" or ".join(map("`{}`".format, g)) for g in needs)]
        for name, (variable, needs) in DERIVED_SERIES_DEFINITIONS.items()
    ]
    note = "With `predictors.clinical_series`, these are computed where a site has their sources."
    return "".join(tables) + format_section(
        "Derived series", ["Name", "Label", "Needs"], derived, note
    )


def format_docstring(member):
    """Convert the Google-style docstring of `member` to Markdown."""
    text = inspect.getdoc(member)
    assert text, f"{member} has no docstring"
    text, *sections = re.split(r"(?m)^(Args|Attributes|Returns|Raises|Yields):\n", text)
    for title, section in zip(sections[::2], sections[1::2], strict=True):
        body = re.sub(r"\n {4,}", " ", inspect.cleandoc("\n" + section))
        if title not in ("Returns", "Yields"):
            body = re.sub(r"(?m)^([\w*]+):", r"- `\1`:", body)
        text = f"{text.rstrip()}\n\n**{title}**\n\n{body}"
    return text.rstrip()


def format_member(name, member, heading):
    title = f"\n{heading} `{name}`\n"
    if inspect.isfunction(member):
        parameters = inspect.signature(member).parameters.values()
        untyped = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        title += f"\n```text\n{name}{inspect.Signature(untyped)}\n```\n"
    return f"{title}\n{format_docstring(member)}\n"


def build_api_reference():
    parts = []
    for name in sorted(periop.__all__, key=str.lower):
        parts.append(format_member(name, member := getattr(periop, name), "##"))
        parts += [
            format_member(f"{name}.{key}", getattr(member, key), "###")
            for key in PUBLIC_MEMBERS.get(name, ())
        ]
    return "".join(parts)


def render_pages():
    """Return each page by its path: its own introduction, then the generated part."""
    generated = {
        "parameters.md": build_parameter_tables(),
        "variables.md": build_variable_tables(),
        "api-reference.md": build_api_reference(),
    }
    pages = {}
    for name, text in generated.items():
        path = Path(__file__).with_name(name)
        introduction = path.read_text("utf-8").partition(GENERATED_SECTION_MARKER)[0]
        pages[path] = introduction + GENERATED_SECTION_MARKER + text
    return pages


if __name__ == "__main__":
    for page, text in render_pages().items():
        page.write_text(text, encoding="utf-8")
