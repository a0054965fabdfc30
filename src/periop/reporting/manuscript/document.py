"""The content of a manuscript. All text is plain; each writer escapes it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from periop.reporting.blocks import Chart, Table

# Control characters, line separators, and the code points that XML forbids.
_CONTROL_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_FINAL_INTERVAL_PATTERN = re.compile(r"\(95% CI [^()]*\)$")


@dataclass(frozen=True)
class AuthorPrompt:
    """A request for what only the author can supply."""

    text: str


@dataclass(frozen=True)
class Exhibit:
    """A numbered table or figure. A figure's files are `figure_stem` with .png and .svg."""

    block: Table | Chart
    number: int
    is_supplementary: bool
    figure_stem: Path | None = None

    @property
    def kind(self) -> str:
        """Either "Table" or "Figure"."""
        return "Table" if isinstance(self.block, Table) else "Figure"

    @property
    def number_prefix(self) -> str:
        """The letter before a supplementary number."""
        return "S" * self.is_supplementary

    @property
    def label(self) -> str:
        """The name in a citation, such as "Table S2"."""
        return f"{self.kind} {self.number_prefix}{self.number}"

    @property
    def key(self) -> str:
        """The name of its files and its bookmark, such as "table_s2"."""
        return self.label.lower().replace(" ", "_")


Span = str | AuthorPrompt | Exhibit  # an exhibit stands for its citation
Sentence = str | AuthorPrompt | list[Span]


@dataclass(frozen=True)
class Passage:
    """A paragraph of `spans`, with an optional run-in heading `label`."""

    spans: Sequence[Span]
    label: str = ""

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sentence], label: str = "") -> Self:
        """Join the non-empty `sentences` with spaces, under `label`."""
        spans: list[Span] = []
        for sentence in filter(None, sentences):
            spans += [" ", *sentence] if isinstance(sentence, list) else [" ", sentence]
        return cls(spans[1:], label)


@dataclass(frozen=True)
class Subsection:
    """Paragraphs under `title`, which may be empty. `checklist_items` are of TRIPOD+AI."""

    title: str
    passages: Sequence[Passage]
    checklist_items: str = ""  # separated by spaces
    checklist_status: str = ""  # for those items, if it differs from their status in the report

    @classmethod
    def from_prompt(cls, request: str, checklist_items: str, title: str = "") -> Self:
        """Return a subsection `title` that has only `request`, a prompt for `checklist_items`."""
        return cls(title, [Passage([AuthorPrompt(request)])], checklist_items)

    @property
    def visible_passages(self) -> list[Passage]:
        """The passages that have text."""
        return [passage for passage in self.passages if passage.spans]


@dataclass(frozen=True)
class Manuscript:
    """A draft paper. `parts` maps each main heading, such as "Methods", to its subsections."""

    title: str
    front_matter: Sequence[Passage]
    parts: dict[str, list[Subsection]]
    exhibits: Sequence[Exhibit]  # in order of first citation
    checklist: Table
    simulated_notice: str

    def group_exhibits(self) -> dict[str, list[Exhibit]]:
        """Return the exhibits under their headings, in the order of printing."""
        groups: dict[str, list[Exhibit]] = {}
        for exhibit in sorted(self.exhibits, key=lambda e: (e.is_supplementary, e.kind != "Table")):
            heading = f"{'supplementary ' * exhibit.is_supplementary}{exhibit.kind}s".capitalize()
            groups.setdefault(heading, []).append(exhibit)
        return groups


def cite_exhibits(clause: str, *exhibits: Exhibit | None) -> list[Span]:
    """End `clause` with a citation of those `exhibits` that exist, and a period."""
    citations = [span for exhibit in exhibits if exhibit for span in (", ", exhibit)]
    if not citations:
        return [clause, "."]
    if _FINAL_INTERVAL_PATTERN.search(clause):
        return [clause[:-1], "; ", *citations[1:], ")."]
    return [clause, " (", *citations[1:], ")."]


def refer_to_exhibit(exhibit: Exhibit | None, predicate: str) -> list[Span]:
    """Return the sentence "`exhibit` `predicate`.", or nothing if `exhibit` does not exist."""
    return [exhibit, f" {predicate}."] if exhibit else []


def replace_control_characters(text: str) -> str:
    """Replace each character of `text` that Word or LaTeX cannot hold as text with a space."""
    return _CONTROL_PATTERN.sub(" ", text)
