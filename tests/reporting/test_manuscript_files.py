"""The Word and LaTeX writers, on a manuscript whose text is full of markup."""

import re
import shutil
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from periop.core.errors import PeriopError
from periop.core.outputs import check_output, open_output_directory
from periop.pipelines.latest import update_latest
from periop.reporting.blocks import Chart, Table
from periop.reporting.html_writer import SIMULATED_DATA_NOTICE
from periop.reporting.manuscript.document import (
    AuthorPrompt,
    Exhibit,
    Manuscript,
    Passage,
    Subsection,
)
from periop.reporting.manuscript.latex_writer import escape_latex
from periop.reporting.manuscript.package import write_manuscript_package
from periop.reporting.manuscript.table_layout import TableLayout, get_text_width_points
from tests.reporting.word_files import (
    find_all,
    get_attribute,
    get_text,
    read_paragraphs,
    read_part,
    read_tables,
)

MARKUP_TEXTS = [
    r"\input{x}",
    "50% & a_b #1 $x^2$",
    "[1cm]",
    "*star ~ {a}",
    "</w:t></w:r><w:p>",
    "a--b <<c>> &amp;",
    "{{ 7 * 7 }}",
    "≥ 5 β",
    "병원 Ж",
]
ESTIMATE = "0.912 (0.887 to 0.935)"
WORD_PATH = "manuscript/manuscript.docx"


def make_manuscript(directory):
    Image.new("RGB", (200, 400), "white").save(directory / "tall.png", dpi=(300, 300))
    (directory / "tall.svg").write_text("<svg/>")
    text = " ".join(MARKUP_TEXTS)
    rows = [[label, label, ESTIMATE] for label in [*MARKUP_TEXTS, "a\x00b\x0b\nc\ufffe"]]
    tables = [
        Table("markup", text, ["Group", "[Label]", text], rows, text, is_grouped=True),
        Table("long", "Long", ["Repeated header", "N"], [["W" * 90, str(i)] for i in range(70)]),
        Table("wide", "Wide", list("ABCDEFGHI"), [["Model", *[ESTIMATE] * 8]]),
    ]
    exhibits = [Exhibit(table, max(i, 1), i > 0) for i, table in enumerate(tables)]
    exhibits.append(Exhibit(Chart("tall", text, 1, print, text), 1, False, directory / "tall"))
    passage = Passage([text, *exhibits, AuthorPrompt("add the funding")], text)
    checklist = Table("checklist", "Checklist", ["Item"], [["1"]])
    parts = {"Results": [Subsection(text, [passage])]}
    return Manuscript(f"{text}\x07" * 3, [], parts, exhibits, checklist, SIMULATED_DATA_NOTICE)


@pytest.fixture(scope="module")
def manuscript(tmp_path_factory):
    return make_manuscript(tmp_path_factory.mktemp("figures"))


@pytest.fixture(scope="module")
def package_directory(manuscript, tmp_path_factory):
    directory = tmp_path_factory.mktemp("package")
    write_manuscript_package(manuscript, directory)
    return directory / "manuscript"


def test_markup_stays_text_in_word(package_directory):
    path = package_directory / "manuscript.docx"
    labels = [row[0] for row in read_tables(path)[0] if len(row) > 1]
    assert labels == ["[Label]", *MARKUP_TEXTS, "a b  c "]
    assert read_paragraphs(path, "Heading2") == [" ".join(MARKUP_TEXTS)]
    assert read_paragraphs(path, "BodyText")[0].endswith("Figure 1[Author: add the funding.]")


def test_word_styles_and_references_resolve(package_directory):
    path = package_directory / "manuscript.docx"
    document = read_part(path)
    defined = {get_attribute(s, "styleId") for s in find_all(read_part(path, "styles"), "w:style")}
    for tag in ("pStyle", "rStyle", "tblStyle"):
        assert {get_attribute(e, "val") for e in find_all(document, f".//w:{tag}")} <= defined
    captions = {
        get_attribute(bookmark, "name"): get_text(paragraph).partition(".")[0]
        for paragraph in find_all(document, ".//w:p")
        for bookmark in find_all(paragraph, "w:bookmarkStart")
    }
    fields = [(get_attribute(f, "instr").split(), f) for f in find_all(document, ".//w:fldSimple")]
    assert {code[1]: get_text(field) for code, field in fields if code[0] == "REF"} == captions
    assert list(captions.values()) == ["Table 1", "Figure 1", "Table S1", "Table S2"]
    for table in find_all(document, ".//w:tbl"):
        assert len(find_all(table, "w:tr[1]/w:trPr/w:tblHeader")) == 1
    sections = find_all(document, ".//w:sectPr")
    assert all(find_all(section, "w:headerReference") for section in sections)
    assert "landscape" in [get_attribute(find_all(s, "w:pgSz")[0], "orient") for s in sections]


def test_notice_appears_only_for_simulated_data(manuscript, package_directory, tmp_path):
    write_manuscript_package(replace(manuscript, simulated_notice=""), tmp_path)
    for directory, expected in ((package_directory, True), (tmp_path / "manuscript", False)):
        texts = [path.read_text("utf-8") for path in directory.rglob("*.tex")]
        texts.append(get_text(read_part(directory / "manuscript.docx", "header1")))
        assert [SIMULATED_DATA_NOTICE in text for text in texts] == [expected] * 6


def test_package_does_not_depend_on_the_time(manuscript, package_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 2e9)
    write_manuscript_package(manuscript, tmp_path)
    paths = list((tmp_path / "manuscript").rglob("*.*"))
    assert len(paths) == 8
    for path in paths:
        original = package_directory / path.relative_to(tmp_path / "manuscript")
        assert path.read_bytes() == original.read_bytes()


def test_edited_word_file_survives_next_run(package_directory, tmp_path):
    runs = [tmp_path / "runs" / name for name in ("first", "second")]
    for run in runs:
        shutil.copytree(package_directory, run / "manuscript")
    update_latest(tmp_path, runs[0], has_bundles=True)
    (tmp_path / "latest" / WORD_PATH).write_bytes(b"edited")
    _, (message,) = update_latest(tmp_path, runs[1], has_bundles=True)
    assert "second-previous-latest" in message
    assert (tmp_path / "runs/second-previous-latest/latest" / WORD_PATH).read_bytes() == b"edited"


def test_edited_word_file_stops_next_validation(package_directory, tmp_path):
    with open_output_directory(tmp_path) as directory:
        shutil.copytree(package_directory, directory / "manuscript")
    (tmp_path / WORD_PATH).write_bytes(b"edited")
    with pytest.raises(PeriopError, match=r"manuscript\.docx"):
        check_output(tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_escaped_latex_has_only_known_commands(seed):
    text = "".join(np.random.default_rng(seed).choice(list("\\{}$&#^_%~[]*<>|`'\"-,\n\ta−"), 300))
    known = (
        r"\\[#$%&_{}]|\{[\[\]*]\}|\\ensuremath\{-\}|\\kern0pt |\\(?:allowbreak|text(?:backslash|"
        r"ascii(?:tilde|circum|grave)|bar|quotedbl|quotesingle))\{\}|\\mbox\{\\text(?:less|greater)\}"
    )
    assert set(re.sub(known, "", escape_latex(text))) <= set("a-, ")


@pytest.mark.parametrize("seed", range(20))
def test_layout_fits_the_page_and_keeps_every_cell(seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice([ESTIMATE, "12", "", "word " * 30, "W" * 200], rng.integers(1, 12)).tolist()
    layout = TableLayout.from_table(Table("name", "Title", ["Header"] * len(cells), [cells] * 2))
    assert sum(layout.widths_points) < get_text_width_points(layout.is_landscape) + 0.01
    assert min(layout.widths_points) > 15
    assert [" ".join(lines) for lines in layout.rows[1].cells] == cells


def convert_to_pages(command, directory, pdf_name):
    """Run `command` in `directory`, and return the text of each page of the PDF that it writes."""
    if not (shutil.which(command[0]) and shutil.which("pdftotext")):
        pytest.skip(f"{command[0]} or pdftotext is not installed")
    subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=120)
    text = subprocess.check_output(["pdftotext", "-layout", pdf_name, "-"], cwd=directory)
    return text.decode().split("\f")[:-1]


def assert_pages_are_complete(pages, expected_texts):
    assert all(SIMULATED_DATA_NOTICE in page for page in pages)
    assert sum("Repeated header" in page for page in pages) >= 2
    assert pages[-1].split()[-1] == str(len(pages))
    text = "".join("".join(pages).split())
    assert [t for t in expected_texts if t.replace(" ", "") not in text] == []


def test_libreoffice_prints_word_file(package_directory, tmp_path):
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    path = package_directory / "manuscript.docx"
    command = ["soffice", profile, "--headless", "--convert-to", "pdf", path]
    pages = convert_to_pages(command, tmp_path, "manuscript.pdf")
    assert_pages_are_complete(pages, [*MARKUP_TEXTS[:-1], "Table S2. Wide"])


def test_pdflatex_prints_tables(package_directory, tmp_path):
    shutil.copytree(package_directory, tmp_path, dirs_exist_ok=True)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    pages = convert_to_pages(command, tmp_path, "tables.pdf")
    assert_pages_are_complete(pages, [*MARKUP_TEXTS[:-2], "[U+BCD1]", "Table S2: Wide"])
    assert "Overfull" not in (tmp_path / "tables.log").read_text("latin-1")
