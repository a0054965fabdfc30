import pytest

from periop.reporting.blocks import Chart
from periop.reporting.context import ReportContext
from periop.reporting.sections import calibration, clinical_scores
from tests.outcome_wording import draw_chart
from tests.reporting.factories import get_tables_by_name, make_report_arguments


def build_charts(module, **report_settings):
    context = ReportContext(**make_report_arguments(**report_settings))
    section = module.build_section(context)
    charts = {block.name: block for block in section.blocks if isinstance(block, Chart)}
    return context.site_pairs[0], section, charts


def read_histogram_counts(**report_settings):
    """Return the totals of events and non-events, and the counts that their bars imply."""
    pair, _, charts = build_charts(calibration, **report_settings)
    counts = pair.sample_counts
    totals = [counts["deaths"], counts["cases"] - counts["deaths"]]
    containers = draw_chart(charts["model_calibration"]).axes[-1].containers
    return totals, [
        [round(abs(bar.get_height()) * total) for bar in bars]
        for bars, total in zip(containers, totals, strict=True)
    ]


def test_histogram_shows_every_case_unless_counts_are_suppressed():
    totals, bar_counts = read_histogram_counts()
    assert list(map(sum, bar_counts)) == totals
    assert any(0 < count < 8 for count in bar_counts[0])
    _, (event_counts, non_event_counts) = read_histogram_counts(suppress_below=8)
    assert event_counts
    assert not any(0 < count < 8 for count in event_counts + non_event_counts)


def test_score_is_shown_beside_the_model_with_its_caveat():
    pair, section, charts = build_charts(clinical_scores)
    table, chart = (
        get_tables_by_name(section)["score_calibration"],
        charts["score_calibration_sort"],
    )
    model_row, score_row, _ = table.rows
    assert score_row[:3] == ["SORT", *model_row[1:3]]
    assert f"On the {score_row[1]} operations that both score" in chart.note
    assert all("published for death within 30 days" in block.note for block in (table, chart))
    for line, source in zip(draw_chart(chart).axes[1].lines, ("model", "score"), strict=False):
        curve = pair.get_table("score_decision_curves", source=source)
        assert line.get_ydata() == pytest.approx(1000 * curve["net_benefit"].to_numpy())


def test_score_with_small_event_count_is_not_shown():
    event_count = build_charts(clinical_scores)[0].get_table("score_calibration")["deaths"][0]
    pair, section, charts = build_charts(clinical_scores, suppress_below=event_count + 1)
    assert not pair.is_suppressed
    assert not charts
    assert "score_calibration" not in get_tables_by_name(section)
