"""Writes the tables of a manuscript as LaTeX, with booktabs and longtable."""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from periop.reporting.blocks import Table
from periop.reporting.manuscript import table_layout
from periop.reporting.manuscript.document import Manuscript, replace_control_characters

_MATH_SYMBOLS = dict(
    zip(
        "−≥≤≈→×±αβγδκμχΔ",
        [
            "-",
            "\\geq",
            "\\leq",
            "\\approx",
            "\\rightarrow",
            "\\times",
            "\\pm",
            "\\alpha",
            "\\beta",
            "\\gamma",
            "\\delta",
            "\\kappa",
            "\\mu",
            "\\chi",
            "\\Delta",
        ],
        strict=True,
    )
)
_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After the end of a row, these would start an argument of `\\`.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {symbol: f"\\ensuremath{{{command}}}" for symbol, command in _MATH_SYMBOLS.items()}
    | {chr(0x2080 + digit): f"\\textsubscript{{{digit}}}" for digit in range(10)}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\mbox{\textless}",  # two in a row would form a ligature
        ">": r"\mbox{\textgreater}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
    }
)
_LIGATURE_PATTERN = re.compile(r"([-,])(?=\1)")
_LINE_BREAK_PATTERN = re.compile(r"(\S{18})(?=\S{3})")  # in a word too long for its column
_BREAK_MARK = "\n"  # `replace_control_characters` leaves none in the text


def escape_latex(text: object) -> str:
    """Return LaTeX that prints `text` literally, or `text` itself if it is marked as safe."""
    if isinstance(text, Markup):
        return str(text)
    marked = _LINE_BREAK_PATTERN.sub(rf"\1{_BREAK_MARK}", replace_control_characters(str(text)))
    escaped = _LIGATURE_PATTERN.sub(r"\1\\kern0pt ", marked.translate(_REPLACEMENTS))
    return escaped.replace(_BREAK_MARK, r"\allowbreak{}")


# Braces and percent signs are LaTeX's own, so the delimiters differ from Jinja's defaults.
_TEMPLATES = Environment(
    loader=PackageLoader("periop.reporting"),
    variable_start_string="<<",
    variable_end_string=">>",
    block_start_string="<@",
    block_end_string="@>",
    comment_start_string="<#",
    comment_end_string="#>",
    finalize=escape_latex,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def write_latex_tables(manuscript: Manuscript, directory: Path) -> None:
    """Write each table of `manuscript` to `directory`/tables/, and tables.tex, which has all."""
    exhibits = sorted(manuscript.exhibits, key=lambda exhibit: exhibit.is_supplementary)
    tables = {e.key: (e.label, e.block) for e in exhibits if isinstance(e.block, Table)}
    tables["checklist"] = ("", manuscript.checklist)
    (directory / "tables").mkdir(exist_ok=True)
    characters: set[str] = set()
    for key, (label, table) in tables.items():
        source = _TEMPLATES.get_template("latex_table.tex.j2").render(
            key=key,
            label=label,
            table=table,
            layout=table_layout.TableLayout.from_table(table),
            notice=manuscript.simulated_notice,
            page=table_layout,
        )
        (directory / "tables" / f"{key}.tex").write_text(source, encoding="utf-8")
        characters.update(source)
    source = _TEMPLATES.get_template("latex_document.tex.j2").render(
        labels={key: label for key, (label, _) in tables.items()},
        notice=manuscript.simulated_notice,
        page=table_layout,
        code_points={c: f"{ord(c):04X}" for c in sorted(characters) if not c.isascii()},
    )
    (directory / "tables.tex").write_text(source, encoding="utf-8")
