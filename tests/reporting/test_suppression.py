import re

import numpy as np
import polars as pl
import pytest

from periop.reporting.blocks import Chart, Paragraph
from periop.reporting.characteristics import build_characteristics_rows
from periop.reporting.context import ReportContext
from periop.reporting.section_order import SECTION_MODULES
from periop.reporting.sections import cohort, data_quality, summary, thresholds
from periop.reporting.suppression import SUPPRESSED_CELL, SmallCellSuppression
from periop.reporting.terminology import Terminology
from periop.schema.variables import Variable
from tests.evaluation.factories import simulate_predictions
from tests.reporting.factories import (
    get_tables_by_name,
    make_predictions_context,
    make_report_arguments,
)

COUNT_COLUMNS = (
    "Operations",
    "Deaths",
    "Missed deaths",
    "Count",
    "All",
    "Survived",
    "Died",
    "Patients",
)


def collect_displayed_counts(suppress_below):
    context = ReportContext(
        **make_report_arguments(sites=("A", "B"), suppress_below=suppress_below)
    )
    return [
        int(match[1].replace(",", ""))
        for module in SECTION_MODULES
        for table in get_tables_by_name(module.build_section(context)).values()
        for row in table.rows
        for heading, cell in zip(table.header, row, strict=True)
        if heading in COUNT_COLUMNS and (match := re.fullmatch(r"([\d,]+)( \(.*\))?", cell))
    ]


def test_tables_suppress_small_counts():
    assert any(0 < count < 11 for count in collect_displayed_counts(0))
    assert not any(0 < count < 11 for count in collect_displayed_counts(11))


@pytest.mark.parametrize("seed", range(20))
def test_characteristics_apply_complementary_suppression(seed):
    rng = np.random.default_rng(seed)
    kind = rng.choice(list("abcd"), 300, p=[0.6, 0.3, 0.08, 0.02])
    cases = pl.DataFrame({"outcome": (rng.random(300) < 0.2).astype(int), "kind": kind})
    cases = cases.with_row_index("patient_id")
    columns = {"All": cases, "Survived": cases.filter(outcome=0), "Died": cases.filter(outcome=1)}
    variable = Variable(label="Kind", kind="category", known="before", categories=tuple("abcd"))
    rows = build_characteristics_rows(
        columns, [list(columns)], {"kind": variable}, SmallCellSuppression(8), Terminology()
    )
    is_suppressed = np.array([row[2:] for row in rows if row[0] == "Kind"]) == SUPPRESSED_CELL
    assert is_suppressed.any()
    assert 1 not in is_suppressed.sum(axis=0)
    assert 1 not in is_suppressed.sum(axis=1)


def test_flow_diagram_applies_complementary_suppression():
    section = cohort.build_section(ReportContext(**make_report_arguments(suppress_below=5)))
    flow = next(block for block in section.blocks if isinstance(block, Chart))
    boxes = str(flow.draw.args)
    assert all(f"{step}: {SUPPRESSED_CELL}" in boxes for step in ("Under 18", "Too short"))
    assert "Not general anaesthesia: 157" in boxes
    assert "about under 5 deaths" not in flow.note
    assert "4 deaths" not in flow.note


def test_finding_message_redacts_small_count():
    section = data_quality.build_section(ReportContext(**make_report_arguments(suppress_below=5)))
    assert get_tables_by_name(section)["data_findings"].rows[0][2:] == [
        SUPPRESSED_CELL,
        "Hidden ages were over 120.",
    ]


def test_sensitivity_is_suppressed_with_missed_deaths():
    outcome, risk, _ = simulate_predictions(600)
    context = make_predictions_context(outcome, {"Mine": risk}, suppress_below=11)
    rows = {
        row[0]: row
        for row in get_tables_by_name(thresholds.build_section(context))["thresholds"].rows
    }
    assert set(rows["Sensitivity of 95%"][2:]) == {SUPPRESSED_CELL}


def test_suppression_keeps_score_comparison_in_summary():
    arguments = make_report_arguments(suppress_below=60)  # exceeds the deaths without the score
    findings = summary.build_summary(ReportContext(**arguments).reportable_pairs[0]).findings
    assert any("Our own score" in finding.statement for finding in findings)


def test_small_event_count_suppresses_all_results():
    outcome, risk, _ = simulate_predictions(40)
    context = make_predictions_context(outcome, {"Mine": risk}, suppress_below=20)
    assert all(isinstance(block, Paragraph) for block in summary.build_section(context).blocks)
    table_names = {
        name
        for module in SECTION_MODULES
        for name in get_tables_by_name(module.build_section(context))
    }
    assert table_names == {"parameters"}
