"""Rendering of charts to PNG and SVG, in the worker processes of a run."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import NamedTuple, cast

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from periop.core.parallel_execution import run_tasks
from periop.reporting import style
from periop.reporting.blocks import Chart

DOTS_PER_INCH = 300
NOTICE_HEIGHT_INCHES = 0.18


class ChartImages(NamedTuple):
    """The content of a chart's two files."""

    png: bytes
    svg: bytes


def render_charts(charts: Sequence[Chart], notice: str) -> list[ChartImages]:
    """Render each of `charts`, with `notice` above it unless that is empty."""
    # Workers receive figures, since a chart refers to whole cohorts and to the plugin registries.
    figures = [_draw_chart(chart, notice) for chart in charts]
    return run_tasks(render_figure, figures, "Rendering figures")


@contextmanager
def _apply_report_style() -> Iterator[None]:
    with matplotlib.style.context(["default", style.RC_PARAMS]), warnings.catch_warnings():
        # SVG text is drawn with the reader's fonts, so missing glyphs affect only the PNG.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@_apply_report_style()
def _draw_chart(chart: Chart, notice: str) -> Figure:
    height = chart.height_inches + NOTICE_HEIGHT_INCHES * bool(notice)
    figure = Figure((style.FIGURE_WIDTH_INCHES, height), dpi=DOTS_PER_INCH)
    FigureCanvasAgg(figure)  # a chart may measure its text
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, 0, 1, chart.height_inches / height)))
    chart.draw(figure)
    if notice:
        top = 1 - 0.04 / height
        figure.text(0.995, top, notice, ha="right", va="top", color=style.WARNING_COLOR)
    return figure


@_apply_report_style()
def render_figure(figure: Figure) -> ChartImages:
    """Apply the layout of `figure`, and return it as PNG and as SVG."""
    canvas, png, svg = FigureCanvasAgg(figure), BytesIO(), BytesIO()
    _fix_label_positions(figure, only_empty=True)
    # Run the layout once: an attached engine would run again for each file format.
    cast(ConstrainedLayoutEngine, figure.get_layout_engine()).execute(figure)
    figure.set_layout_engine(None)
    canvas.draw()
    _fix_label_positions(figure, only_empty=False)
    image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    image.convert("RGB").save(png, "png", dpi=(DOTS_PER_INCH,) * 2, compress_level=2)
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    FigureCanvasAgg(figure)  # an empty one, since the caller still holds every figure
    return ChartImages(png.getvalue(), svg.getvalue())


def _fix_label_positions(figure: Figure, *, only_empty: bool) -> None:
    """Keep the axis labels where they are, since each draw measures every tick to place them."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if not (only_empty and axis.get_label_text()):
                to_axes = axis.label.get_transform() - axes.transAxes
                x, y = to_axes.transform(axis.label.get_position())
                axis.set_label_coords(*((0.5, 0.5) if only_empty else (x, y)))
