import re
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.metrics import roc_auc_score

from periop.core.parameters import load_parameters
from periop.evaluation.landmarks import LandmarkEvaluation, evaluate_landmarks
from periop.reporting.blocks import Chart, Paragraph
from periop.reporting.context import ReportContext
from periop.reporting.html_writer import SIMULATED_DATA_NOTICE, HtmlReportWriter
from periop.reporting.sections.landmarks import build_section
from tests.evaluation.landmark_factories import simulate_landmark_tables
from tests.reporting.factories import get_tables_by_name, make_report_arguments

SETTINGS = load_parameters(evaluation={"resamples": 40}).evaluation
ICU_STAYS = {"outcome_label": "Intensive care", "outcome_is_death": False, "case_noun": "stay"}


@cache
def simulate_tables(step_minutes=5.0):
    return simulate_landmark_tables(
        1000, test_sites=("A", "B"), landmark_steps=(0, 18, 58), step_minutes=step_minutes
    )


@cache
def evaluate_simulated_tables(step_minutes=5.0):
    return evaluate_landmarks(*simulate_tables(step_minutes), SETTINGS, 1)


def build_landmark_section(context, landmarks):
    return build_section(replace(context, landmarks=landmarks))


def make_context(sites=("A",), site_changes=None, **options):
    arguments = make_report_arguments(sites, **options)
    cohorts = {
        name: replace(cohort, site=cohort.site.model_copy(update=site_changes))
        for name, cohort in arguments["cohorts"].items()
    }
    return ReportContext(**arguments | {"cohorts": cohorts})


def draw_charts(section):
    figures = {}
    for chart in (block for block in section.blocks if isinstance(block, Chart)):
        chart.draw(figures.setdefault(chart.name, Figure()))
    return figures


def test_section_is_empty_for_other_prediction_times():
    assert build_landmark_section(make_context(suppress_below=5), LandmarkEvaluation()).blocks == []


def test_tables_and_charts_show_each_pairs_own_results():
    section = build_landmark_section(make_context(("A", "B")), evaluate_simulated_tables())
    tables, figures = get_tables_by_name(section), draw_charts(section)
    for site in "AB":
        predictions, alerts = (
            table.filter(test_site=site, model="prime_moe") for table in simulate_tables()
        )
        rows = predictions.filter(minute=90)
        auroc = roc_auc_score(rows["outcome"], rows["risk"])
        _, middle, last = tables[f"performance_by_elapsed_time_A_at_{site}"].rows
        assert middle[:3] == ["90 min", str(len(rows)), str(rows["outcome"].sum())]
        assert middle[3].startswith(f"{auroc:.3f} (")
        assert last[3:] == ["not estimable"] * 5
        line = figures[f"performance_by_elapsed_time_A_at_{site}"].axes[0].lines[0]
        assert line.get_xydata()[-1] == pytest.approx([90, auroc])

        first_minutes = alerts.filter(outcome=1)["first_alert_minute"]
        timing = tables[f"alert_timing_A_at_{site}"].rows[0]
        assert timing[:2] == ["Died", str(first_minutes.count())]
        assert timing[2].startswith(f"{first_minutes.median():g} (")
        line = figures[f"cumulative_alerts_A_at_{site}"].axes[0].lines[0]
        assert line.get_ydata()[-1] == pytest.approx(first_minutes.is_not_null().mean())
        false_alert_count = alerts.filter(outcome=0)["alert_count"].sum()
        row = tables["alerts_per_case"].rows[2 * (site == "B")]
        assert row[-1].startswith(f"{false_alert_count / 10:.1f} (")


def test_other_outcome_in_long_stays_uses_its_own_words_and_hours(tmp_path):
    context = make_context(site_changes=ICU_STAYS, simulated=True)
    section = build_landmark_section(context, evaluate_simulated_tables(60.0))
    HtmlReportWriter(tmp_path, context.is_simulated, False).write_report("", "", [section])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "id=marked>" not in page
    files = [*tmp_path.glob("figures/*.svg"), *tmp_path.glob("tables/*.csv")]
    texts = [path.read_text("utf-8") for path in files]
    assert len(texts) == 10
    assert all(SIMULATED_DATA_NOTICE in text for text in texts)
    text = re.sub(r"base64,[\w+/=]+", "", " ".join([page, *texts]))
    pattern = r"\b(?:death|died?\b|mortality|surviv|fatal|operation|surgery|minutes)"
    assert re.findall(pattern, text, re.IGNORECASE) == []
    for expected in ("At 18 h", "Elapsed time, hours", "stays still under way"):
        assert expected in text


def test_requested_landmark_without_cases_is_reported():
    parameters = load_parameters(
        prediction_time="during_surgery", evaluation={"landmark_minutes": [90, 2000]}
    )
    context = replace(make_context(), parameters=parameters)
    blocks = build_landmark_section(context, evaluate_simulated_tables()).blocks
    warnings = [block.text for block in blocks if isinstance(block, Paragraph) and block.is_warning]
    assert warnings == ["No operation was still under way at 2,000 minutes."]


def evaluate_small_counts(missed_event_count):
    """Of 100 events, 3 end by minute 10 and 20 by minute 20; 2 are first alerted at minute 30."""
    index, is_event = pl.int_range(400, eager=True), np.arange(400) < 100
    cases = simulate_tables()[0].head(400).with_columns(outcome=is_event.astype(int))
    cases = cases.with_columns(
        patient_id="case_id",
        duration_minutes=np.select([index < 3, index < 20], [10.0, 20.0], 60.0),
        alert=index.is_between(0, 99 - missed_event_count) | (index >= 350),
    )
    predictions = pl.concat(
        cases.with_columns(minute=minute).filter(pl.col("duration_minutes") > minute)
        for minute in (0.0, 10.0, 20.0)
    )
    first_minutes = np.select([index.is_in([50, 51]), index.is_between(60, 69)], [30.0, 40.0], 0.0)
    alerts = cases.with_columns(
        alert_count=pl.col("alert").cast(int),
        first_alert_minute=pl.when("alert").then(pl.Series(first_minutes)),
        alert_minutes=5.0,
    )
    return evaluate_landmarks(predictions, alerts, SETTINGS, 1)


@pytest.mark.parametrize(
    ("suppress_below", "expected_event_counts", "expected_alerted_counts"),
    [(0, ["100", "97", "80"], {68, 70, 80}), (5, ["100", "hidden", "80"], {68, 80})],
)
def test_small_changes_over_time_are_suppressed(
    suppress_below, expected_event_counts, expected_alerted_counts
):
    context = make_context(suppress_below=suppress_below)
    section = build_landmark_section(context, evaluate_small_counts(missed_event_count=20))
    rows = get_tables_by_name(section)["performance_by_elapsed_time"].rows
    assert [row[2] for row in rows] == expected_event_counts
    assert (set(rows[1][1:]) == {"hidden"}) == bool(suppress_below)
    figures = draw_charts(section)
    titles = {text.get_text() for text in figures["calibration_by_elapsed_time"].findobj(Text)}
    assert ("At 10 min" in titles) != bool(suppress_below)
    drawn_minutes = figures["performance_by_elapsed_time"].axes[0].lines[0].get_xdata()
    assert (10 in drawn_minutes) != bool(suppress_below)
    proportions = figures["cumulative_alerts"].axes[0].lines[0].get_ydata()
    assert set(np.round(100 * proportions)) == expected_alerted_counts


def test_few_missed_events_suppress_every_alert_result():
    context = make_context(suppress_below=5)
    section = build_landmark_section(context, evaluate_small_counts(missed_event_count=2))
    tables = get_tables_by_name(section)
    assert tables["alerts_by_elapsed_time"].rows[0] == ["0 min", "400", "100", *["hidden"] * 3]
    for name in ("alerts_per_case", "alert_timing"):
        assert set(tables[name].rows[0][1:]) == {"hidden"}
    assert "hidden" not in tables["performance_by_elapsed_time"].rows[0]
    assert "cumulative_alerts" not in draw_charts(section)
