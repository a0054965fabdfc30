from periop.core.parallel_execution import apply_compute_settings
from periop.core.parameters import ComputeSettings
from periop.reporting import style
from periop.reporting.blocks import Chart
from periop.reporting.chart_rendering import render_charts


def draw_bars(figure):
    axes = figure.subplots()
    style.draw_horizontal_bars(axes, ["First", "Second"], [0.1, 0.3])
    style.set_percent_formatter(axes.xaxis)


def test_worker_processes_render_identical_files():
    charts = [Chart("bars", "Bars", height_inches, draw_bars) for height_inches in (1, 1.5)]
    expected = render_charts(charts, "Notice")
    with apply_compute_settings(ComputeSettings(threads=2, scheduler=None)):
        assert render_charts(charts, "Notice") == expected
    assert b"Notice" in expected[0].svg
    assert expected[0] != expected[1]
