"""Writes the files of a manuscript package."""

from pathlib import Path
from shutil import copyfile

from periop.reporting.blocks import Link
from periop.reporting.manuscript.document import Manuscript
from periop.reporting.manuscript.latex_writer import write_latex_tables
from periop.reporting.manuscript.word_writer import write_word_file
from periop.reporting.overview_layout import MANUSCRIPT_DIRECTORY

WORD_FILENAME = "manuscript.docx"
MANUSCRIPT_LINKS = (
    Link("Draft manuscript (Word)", f"{MANUSCRIPT_DIRECTORY}/{WORD_FILENAME}"),
    Link("Its tables (LaTeX)", f"{MANUSCRIPT_DIRECTORY}/tables.tex"),
)


def write_manuscript_package(manuscript: Manuscript, report_directory: Path) -> None:
    """Write `manuscript` to manuscript/ in `report_directory`, with a copy of each figure."""
    directory = report_directory / MANUSCRIPT_DIRECTORY
    (directory / "figures").mkdir(parents=True, exist_ok=True)
    write_word_file(manuscript, directory / WORD_FILENAME)
    write_latex_tables(manuscript, directory)
    for exhibit in manuscript.exhibits:
        for suffix in (".png", ".svg") if exhibit.figure_stem else ():
            copyfile(
                f"{exhibit.figure_stem}{suffix}", directory / "figures" / (exhibit.key + suffix)
            )
