"""The report's tables and figures, numbered in the order in which the manuscript cites them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from periop.reporting.blocks import Block, Chart, Heading, Paragraph, Section, Table
from periop.reporting.context import SitePairResults
from periop.reporting.manuscript.document import Exhibit


class ExhibitRegistry:
    """Looks up the blocks of a report by name, and numbers those that are cited."""

    def __init__(self, sections: Sequence[Section], figure_stems: Mapping[str, Path]) -> None:
        """Index `sections`. Only the charts in `figure_stems`, which has no single case, count."""
        self._blocks_by_anchor = {section.anchor: section.visible_blocks for section in sections}
        blocks = [block for section in sections for block in section.visible_blocks]
        self._tables = {block.name: block for block in blocks if isinstance(block, Table)}
        self._charts = {block.name: block for block in blocks if isinstance(block, Chart)}
        self._figure_stems = figure_stems
        self._exhibits: dict[tuple[type, str], Exhibit] = {}

    @property
    def exhibits(self) -> list[Exhibit]:
        """The exhibits in order of first citation."""
        return list(self._exhibits.values())

    def get_blocks(self, anchor: str) -> list[Block]:
        """Return the visible blocks of the report's section `anchor`."""
        return self._blocks_by_anchor.get(anchor, [])

    def get_paragraphs(self, anchor: str) -> list[Paragraph]:
        """Return the paragraphs of the section `anchor`, up to the heading of a second site."""
        blocks = self.get_blocks(anchor)
        first_site = [*blocks[:1], *takewhile(lambda b: not isinstance(b, Heading), blocks[1:])]
        return [block for block in first_site if isinstance(block, Paragraph)]

    def get_table(self, name: str) -> Table | None:
        """Return the report's table `name`, unless it is absent or empty."""
        return self._tables.get(name)

    def get_pair_rows(self, name: str, pair: SitePairResults) -> list[Sequence[str]]:
        """Return the rows for `pair`, as displayed, of `name` from `build_site_pair_table`."""
        if not (table := self.get_table(name)):
            return []
        if not table.is_grouped:
            return list(table.rows)
        return [row[1:] for row in table.rows if row[0] == pair.title]

    def add_table(self, table: Table | str | None, *, is_main: bool = False) -> Exhibit | None:
        """Number `table`, or the report's table of that name, if it exists.

        It is supplementary unless `is_main`. A table that is cited again keeps its number.
        """
        block = self.get_table(table) if isinstance(table, str) else table
        return self._add_exhibit(block, is_main) if block else None

    def add_figure(self, name: str, *, is_main: bool = False) -> Exhibit | None:
        """Number the report's chart `name` if it exists, as `add_table` does with `is_main`."""
        stem = self._figure_stems.get(name)
        return self._add_exhibit(self._charts[name], is_main, stem) if stem else None

    def _add_exhibit(
        self, block: Table | Chart, is_main: bool, figure_stem: Path | None = None
    ) -> Exhibit:
        number = 1 + sum(
            type(other.block) is type(block) and other.is_supplementary != is_main
            for other in self.exhibits
        )
        exhibit = Exhibit(block, number, not is_main, figure_stem)
        return self._exhibits.setdefault((type(block), block.name), exhibit)


def drop_columns(table: Table, headers: Sequence[str]) -> Table:
    """Return `table` without the columns that have one of `headers`."""
    indices = [index for index, header in enumerate(table.header) if header not in headers]
    header, *rows = ([row[index] for index in indices] for row in (table.header, *table.rows))
    return replace(table, header=header, rows=rows)
