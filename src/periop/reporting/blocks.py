"""The content blocks of a report section. All text is plain; the template escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

FindingRating = Literal["good", "caution", "poor", "plain"]


@dataclass(frozen=True)
class Heading:
    """A subheading within a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Body text with an optional bold `label`, rendered as a callout if `is_warning`."""

    text: str
    label: str = ""
    is_warning: bool = False


@dataclass(frozen=True)
class Link:
    """A link with the label `text` to the file at the relative `path`."""

    text: str
    path: str


@dataclass(frozen=True)
class Table:
    """A table that is rendered and saved as `name`.csv, or omitted if it has no rows.

    Attributes:
        is_grouped: The first cell of each row is a group heading that adjacent rows share.
        is_collapsed: The table is closed on screen until the reader expands it.
        highlighted_label: Rows with this label are set in bold.
    """

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    is_grouped: bool = False
    is_collapsed: bool = False
    highlighted_label: str = ""


@dataclass(frozen=True)
class Chart:
    """A figure that is rendered and saved as `name`.svg and `name`.png.

    Attributes:
        draw: Draws into an empty figure.
        is_single_case: The figure shows one patient's data, and is saved in single_cases/.
    """

    name: str
    title: str
    height_inches: float
    draw: Callable[[Figure], None]
    note: str = ""
    is_single_case: bool = False


@dataclass(frozen=True)
class SummaryFinding:
    """One rated statement of the summary, with its supporting evidence."""

    rating: FindingRating
    statement: str
    evidence: str


@dataclass(frozen=True)
class SummaryBlock:
    """A headline, its key metrics as (label, value, detail), and the supporting findings.

    `key_findings` are those of `findings` that the page shows without being expanded.
    """

    headline: str
    key_metrics: Sequence[tuple[str, str, str]]
    findings: Sequence[SummaryFinding]
    key_findings: Sequence[SummaryFinding]


Block = Heading | Paragraph | Link | Table | Chart | SummaryBlock


@dataclass(frozen=True)
class Section:
    """A report section. It is omitted, with its introduction, if it has no visible blocks."""

    anchor: str
    title: str
    introduction: str
    blocks: Sequence[Block]

    @property
    def visible_blocks(self) -> list[Block]:
        """The blocks without the empty tables."""
        return [block for block in self.blocks if not isinstance(block, Table) or block.rows]
