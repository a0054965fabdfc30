"""The drawing of a cohort's flow diagram."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from periop.reporting import style

LINE_HEIGHT_INCHES, BOX_PADDING_INCHES, BOX_GAP_INCHES = 0.16, 0.18, 0.24


def _compute_box_height_inches(texts: list[str]) -> float:
    return BOX_PADDING_INCHES + LINE_HEIGHT_INCHES * (texts[0].count("\n") + 1)


def compute_diagram_height_inches(levels: list[list[str]]) -> float:
    """Return the height of a diagram with the box texts of `levels`."""
    return sum(map(_compute_box_height_inches, levels)) + BOX_GAP_INCHES * len(levels)


def draw_flow_diagram(levels: list[list[str]], figure: Figure) -> None:
    """Draw the box texts of `levels` from the top down. Level 1 is the side box of exclusions."""
    width, height = style.FIGURE_WIDTH_INCHES, compute_diagram_height_inches(levels)
    axes = figure.subplots()
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    center_x, top, last_bottom = 3.2, BOX_GAP_INCHES / 2, 0.0
    for level, texts in enumerate(levels):
        box_height = _compute_box_height_inches(texts)
        if level == 1:
            _draw_box(
                axes, texts[0], (center_x + 0.4, top, width - center_x - 0.45, box_height), "white"
            )
            _draw_arrow(
                axes, (center_x, top + box_height / 2), (center_x + 0.4, top + box_height / 2)
            )
        else:
            box_width = 2.6 if len(texts) == 1 else 1.95
            for index, text in enumerate(texts):
                box_x = center_x + (index - (len(texts) - 1) / 2) * (box_width + 0.15)
                _draw_box(
                    axes, text, (box_x - box_width / 2, top, box_width, box_height), "#eaf3f9"
                )
                if level:
                    _draw_arrow(axes, (center_x, last_bottom), (box_x, top))
            last_bottom = top + box_height
        top += box_height + BOX_GAP_INCHES


def _draw_box(
    axes: Axes, text: str, bounds: tuple[float, float, float, float], fill_color: str
) -> None:
    left, top, width, height = bounds
    axes.add_patch(
        Rectangle((left, top), width, height, fc=fill_color, ec=style.MUTED_COLOR, lw=0.7)
    )
    for index, line in enumerate(text.split("\n")):
        line_y = top + BOX_PADDING_INCHES / 2 + LINE_HEIGHT_INCHES * (index + 0.5)
        axes.text(left + 0.12, line_y, line, va="center", weight="normal" if index else "bold")


def _draw_arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    arrow_style = {
        "arrowstyle": "-|>",
        "color": style.MUTED_COLOR,
        "lw": 0.7,
        "shrinkA": 0,
        "shrinkB": 0,
    }
    if start[0] != end[0] and start[1] != end[1]:
        branch_y = start[1] + BOX_GAP_INCHES / 3
        axes.plot(
            [start[0], start[0], end[0]],
            [start[1], branch_y, branch_y],
            color=style.MUTED_COLOR,
            lw=0.7,
        )
        start = (end[0], branch_y)
    axes.annotate("", end, start, arrowprops=arrow_style)
