"""Rendering of sections to report.html, with a file for each table and figure."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from periop.core.spreadsheet import write_csv
from periop.reporting.blocks import Block, Chart, Link, Section, Table
from periop.reporting.chart_rendering import ChartImages, render_charts
from periop.reporting.formatting import MISSING_CELL, NOT_ESTIMABLE
from periop.reporting.suppression import SUPPRESSED_CELL

SIMULATED_DATA_NOTICE = "Simulated data: not evidence about patients"
MAX_TABLE_WIDTH_CHARACTERS = 115  # wider tables put each interval on a second line
PLACEHOLDER_CELLS = ("", MISSING_CELL, SUPPRESSED_CELL, NOT_ESTIMABLE)
NUMERIC_CELL_PATTERN = re.compile(r"[<>−]?\d[\d.,/%†‡]*( \(.*| ± .*)?|Yes|No")
TEMPLATES = Environment(
    loader=PackageLoader("periop.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass
class HtmlReportWriter:
    """Writes one report, and numbers its tables and figures in order.

    Attributes:
        is_simulated: Mark the page and every table and figure as simulated.
        show_single_cases: Embed single-case figures in the page. They are saved regardless.
        figure_stems: The path without a suffix of each figure saved in figures/, by chart name.
    """

    output_directory: Path
    is_simulated: bool
    show_single_cases: bool
    filename: str = "report.html"
    figure_stems: dict[str, Path] = field(default_factory=dict)
    _counters: Counter[str] = field(default_factory=Counter)

    def write_report(
        self, title: str, subtitle: str, sections: Sequence[Section], links: Sequence[Link] = ()
    ) -> None:
        """Write the page `filename`: `title`, `subtitle`, `links` and the non-empty `sections`."""
        self.output_directory.mkdir(parents=True, exist_ok=True)
        blocks = [block for section in sections for block in section.visible_blocks]
        charts = [block for block in blocks if isinstance(block, Chart)]
        images = iter(render_charts(charts, SIMULATED_DATA_NOTICE * self.is_simulated))
        rendered = [(section, self._render_blocks(section, images)) for section in sections]
        html = TEMPLATES.get_template("report.html.j2").render(
            title=title,
            subtitle=subtitle,
            links=links,
            simulated_notice=SIMULATED_DATA_NOTICE if self.is_simulated else "",
            sections=[(section, items) for section, items in rendered if items],
            placeholder_cells=PLACEHOLDER_CELLS,
        )
        (self.output_directory / self.filename).write_text(html, encoding="utf-8")

    def _render_blocks(
        self, section: Section, images: Iterator[ChartImages]
    ) -> list[dict[str, Any]]:
        items = (self._render_block(block, images) for block in section.visible_blocks)
        return [item for item in items if item]

    def _render_block(self, block: Block, images: Iterator[ChartImages]) -> dict[str, Any] | None:
        """Save the files of `block` and return its template context, or None to omit it.

        A chart takes the next of `images`.
        """
        item: dict[str, Any] = {"kind": type(block).__name__, "block": block}
        if isinstance(block, Table):
            item |= {"file": self._save_table(block), "numeric": detect_numeric_columns(block)}
            column_widths = [max(map(len, column)) for column in zip(*block.rows, strict=True)]
            item["wide"] = (
                sum(max(width, 10) for width in column_widths[block.is_grouped :])
                > MAX_TABLE_WIDTH_CHARACTERS
            )
        elif isinstance(block, Chart):
            file = self._save_chart(block, chart_images := next(images))
            if block.is_single_case and not self.show_single_cases:
                return None
            item |= {"file": file, "image": b64encode(chart_images.svg).decode()}
        return item | {"number": self._increment_counter(item["kind"])}

    def _increment_counter(self, counter_name: str) -> int:
        self._counters[counter_name] += 1
        return self._counters[counter_name]

    def _allocate_file_stem(self, subdirectory: str, name: str) -> str:
        """Return a unique relative path in `subdirectory`, with `name` sanitized."""
        (self.output_directory / subdirectory).mkdir(exist_ok=True)
        stem = f"{subdirectory}/{re.sub(r'[^a-z0-9]+', '_', name.lower())[:120].strip('_')}"
        occurrence = self._increment_counter(stem)
        return stem if occurrence == 1 else f"{stem}-{occurrence}"

    def _save_table(self, table: Table) -> str:
        file = f"{self._allocate_file_stem('tables', table.name)}.csv"
        frame = pl.DataFrame(list(table.rows), schema=list(table.header), orient="row")
        if self.is_simulated:
            frame = frame.with_columns(pl.lit(SIMULATED_DATA_NOTICE).alias("Source of data"))
        write_csv(frame, self.output_directory / file)
        return file

    def _save_chart(self, chart: Chart, images: ChartImages) -> str:
        stem = self._allocate_file_stem(
            "single_cases" if chart.is_single_case else "figures", chart.name
        )
        for suffix, content in ((".png", images.png), (".svg", images.svg)):
            (self.output_directory / f"{stem}{suffix}").write_bytes(content)
        if not chart.is_single_case:
            self.figure_stems[chart.name] = self.output_directory / stem
        return f"{stem}.svg"


def detect_numeric_columns(table: Table) -> list[bool]:
    """Return whether each column is right-aligned as numeric. Row labels never are."""
    label_column_count = 2 if table.is_grouped else 1
    return [
        index >= label_column_count
        and all(
            cell in PLACEHOLDER_CELLS or NUMERIC_CELL_PATTERN.fullmatch(cell) for cell in column
        )
        for index, column in enumerate(zip(*table.rows, strict=True))
    ]
