"""HTML and Markdown builders, which escape all text that comes from a bundle or an upload."""

import re
from collections.abc import Iterable, Sequence
from html import escape

import streamlit as st

# Characters and sequences that Streamlit's Markdown may interpret within a line.
_MARKDOWN_PATTERN = re.compile(r"[\\`*_\[\]<>~$&@|]|:\S|--|www\.|^\s*(\W|\d+[.)] )", re.IGNORECASE)


def protect_label(text: str) -> str:
    """Return a widget label that shows `text` literally, although Streamlit parses Markdown.

    A label's source is also its accessible name, so a code span is used instead of backslashes.
    """
    text = " ".join(text.split()).replace("`", "'")
    return f"`{text}`" if _MARKDOWN_PATTERN.search(text) else text


def format_paragraphs(texts: Iterable[str], css_class: str = "") -> str:
    """Return `texts` as paragraphs in a block of `css_class`, or "" if there are none."""
    body = "".join(f"<p>{escape(text)}</p>" for text in texts)
    return f'<div class="{css_class}">{body}</div>' if body else ""


def format_table_row(cells: Sequence[str], css_class: str = "") -> str:
    """Return a table row whose first of `cells` is its header."""
    data = "".join(f"<td>{escape(cell)}</td>" for cell in cells[1:])
    return f'<tr class="{css_class}"><th scope="row">{escape(cells[0])}</th>{data}</tr>'


def format_table(
    caption: str, header: Sequence[str], row_markups: Iterable[str], css_class: str = ""
) -> str:
    """Return a table with `caption` and `header`. Each of `row_markups` is the HTML of a row."""
    names = "".join(f'<th scope="col">{escape(name)}</th>' for name in header)
    return (
        f'<table class="data {css_class}"><caption>{escape(caption)}</caption>'
        f"<thead><tr>{names}</tr></thead><tbody>{''.join(row_markups)}</tbody></table>"
    )


def render_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Render all `rows` of text as a table with `caption` and `header`."""
    st.html(format_table(caption, header, map(format_table_row, rows)))


def render_heading(text: str) -> None:
    """Render `text` as the heading of a section."""
    st.html(f'<h2 class="section">{escape(text)}</h2>')


def render_paragraphs(texts: Iterable[str], css_class: str = "prose") -> None:
    """Render `texts`, if there are any, as paragraphs in a block of `css_class`."""
    if markup := format_paragraphs(texts, css_class):
        st.html(markup)


def render_note(*texts: str) -> None:
    """Render `texts` as small, muted paragraphs."""
    render_paragraphs(texts, "note")


def render_warning(*texts: str) -> None:
    """Render `texts` in a highlighted box."""
    render_paragraphs(texts, "caution")


def render_error(*texts: str) -> None:
    """Render `texts` as the error of the preceding field, which screen readers announce."""
    if markup := format_paragraphs(texts):
        st.html(f'<div class="field-error" role="alert">{markup}</div>')
