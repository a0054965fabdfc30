"""The manuscript's content, built from a report's sections without rendering any figure."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from periop.reporting.blocks import Chart, Paragraph, Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_variable_label
from periop.reporting.manuscript.document import AuthorPrompt, Exhibit
from periop.reporting.manuscript.draft import build_manuscript
from periop.reporting.manuscript.further_results import find_useful_thresholds
from periop.reporting.section_order import build_sections
from tests.outcome_wording import find_death_words
from tests.reporting.factories import build_evaluated_study, make_report_arguments
from tests.reporting.test_landmark_section import evaluate_simulated_tables
from tests.reporting.word_files import read_paragraphs, read_tables

VARIANTS = {
    "internal": {},
    "two_sites": {"sites": ("A", "B")},
    "validation": {"sites": ("B",)},
    "other_outcome": {"is_death": False},
    "small_cells": {"suppress_below": 25},
    "no_results": {"suppress_below": 400},
}


@cache
def build_report(variant):
    context = ReportContext(**make_report_arguments(**VARIANTS[variant]))
    return context, build_sections(context)


def draft_manuscript(context, sections):
    charts = [b for section in sections for b in section.blocks if isinstance(b, Chart)]
    return build_manuscript(context, "Title", sections, {c.name: Path(c.name) for c in charts})


def list_spans(manuscript, *headings):
    return [
        span
        for heading in headings or manuscript.parts
        for subsection in manuscript.parts[heading]
        for passage in subsection.visible_passages
        for span in (*passage.spans, "\n")
    ]


def get_prose(manuscript, *headings):
    return "".join(
        span.label if isinstance(span, Exhibit) else span
        for span in list_spans(manuscript, *headings)
        if not isinstance(span, AuthorPrompt)
    )


def list_tables(blocks):
    return [block for block in blocks if isinstance(block, Table)]


def get_checklist(manuscript):
    return {row[1]: row[3:] for row in manuscript.checklist.rows}


@pytest.mark.parametrize("variant", VARIANTS)
def test_exhibits_are_numbered_in_order_of_citation(variant):
    manuscript = draft_manuscript(*build_report(variant))
    cited = [span for span in list_spans(manuscript) if isinstance(span, Exhibit)]
    for exhibits in manuscript.group_exhibits().values():
        labels = [exhibit.label for exhibit in exhibits]
        assert [exhibit.number for exhibit in exhibits] == list(range(1, len(exhibits) + 1))
        assert list(dict.fromkeys(e.label for e in cited if e.label in labels)) == labels
    assert not any(getattr(exhibit.block, "is_single_case", False) for exhibit in cited)
    assert not re.search(r"\bNone\b|\bnan\b|\(\)|\.\.| [.,]|\bhidden\b(?!”)", get_prose(manuscript))


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_estimate_in_the_prose_and_tables_is_in_the_report(variant):
    context, sections = build_report(variant)
    manuscript = draft_manuscript(context, sections)
    report_tables = list_tables(block for section in sections for block in section.blocks)
    cells = {cell for table in report_tables for row in table.rows for cell in row}
    prose = get_prose(manuscript, "Abstract", "Results")
    estimates = re.findall(r"(\S+) \(95% CI (\S+ to [^\s;)]+)", prose)
    assert bool(estimates) == (variant != "no_results")
    assert {f"{value} ({interval})" for value, interval in estimates} <= cells
    tables = list_tables(exhibit.block for exhibit in manuscript.exhibits)
    assert {cell for table in tables for row in table.rows for cell in row} <= cells


def test_results_match_the_cases():
    study, _ = build_evaluated_study(True)
    rows = study.predictions.held_out.filter(test_site="A", model="prime_moe", repeat=1)
    cases = study.cohorts["A"].cases
    prose = get_prose(draft_manuscript(*build_report("internal")), "Results")
    for expected in (
        f"Of 1,700 operations assessed for eligibility, 1,500 were included, from "
        f"{cases['patient_id'].n_unique()} patients",
        f"occurred in {rows['outcome'].sum()} ({rows['outcome'].mean():.1%})",
        f"The median age was {cases['age'].median():g} (",
        f"was {roc_auc_score(rows['outcome'], rows['risk']):.3f} (95% CI",
        f"In cross-validation (1,500 operations, {rows['outcome'].sum()} deaths)",
        "SORT is approximated",
    ):
        assert expected in prose


def test_first_table_has_standardized_differences():
    for variant, columns in (("internal", ["Survived", "Died"]), ("two_sites", ["Hospital B"])):
        table = draft_manuscript(*build_report(variant)).group_exhibits()["Tables"][0].block
        assert table.header[3:] == [*columns, "SMD"]


def test_validation_claims_no_development():
    context, sections = build_report("validation")
    context = replace(context, existing_model_labels={"prime_moe": "Steiner 2000"})
    manuscript = draft_manuscript(context, sections)
    prose = get_prose(manuscript)
    assert "the AUROC of the Steiner 2000 model" in prose
    assert "In external validation at Hospital B" in prose
    assert "so the predicted risks were too high on average" in prose
    assert "we developed" not in prose
    assert get_checklist(manuscript)["12a"] == ["–", "Author only"]


def test_overlapping_site_is_not_called_external_validation():
    context, sections = build_report("two_sites")
    cohort = context.cohorts["B"]
    overlapping = replace(cohort, site=cohort.site.model_copy(update={"overlaps": ("A",)}))
    context = replace(context, cohorts=context.cohorts | {"B": overlapping})
    prose = get_prose(draft_manuscript(context, sections))
    assert "in-sample data of Hospital B" in prose
    assert "external validation" not in prose.lower()


def test_other_outcome_has_no_word_of_death():
    manuscript = draft_manuscript(*build_report("other_outcome"))
    prompts = [span.text for span in list_spans(manuscript) if isinstance(span, AuthorPrompt)]
    tables = list_tables(exhibit.block for exhibit in manuscript.exhibits)
    texts = [text for t in tables for text in (t.title, t.note, *t.header)]
    assert find_death_words("\n".join([get_prose(manuscript), *prompts, *texts])) == []


def test_small_event_count_is_not_disclosed():
    context, sections = build_report("no_results")
    prose = get_prose(draft_manuscript(context, sections))
    assert "so no results are reported" in prose
    assert not re.search(rf"\b{context.cohorts['A'].cases['outcome'].sum():.0f}\b|AUROC of", prose)


def test_landmarks_are_reported_during_surgery():
    context, sections = build_report("internal")
    predictors = context.predictors.model_copy(update={"prediction_time": "during_surgery"})
    landmarks = evaluate_simulated_tables()
    context = replace(context, predictors=predictors, landmarks=landmarks)
    auroc = landmarks.metrics.filter(test_site="A", model="prime_moe", metric="auroc", minute=90)
    prose = get_prose(draft_manuscript(context, sections), "Abstract", "Results")
    assert re.search(rf"{auroc['value'].item():.3f} \(95% CI [^)]+\) at 90 min", prose)
    assert prose.count("at the end of surgery") >= 2


@pytest.mark.parametrize(("row_count", "is_printed"), [(3, True), (400, False)])
def test_checklist_claims_the_specification_only_if_printed(row_count, is_printed):
    context, (*sections, checklist) = build_report("internal")
    (table,) = checklist.blocks
    rows = [[*row[:4], "Answered"] if row[1] == "22" else row for row in table.rows]
    blocks = [
        Paragraph("Add the terms.", "Risk"),
        Table("model_transformations", "Inputs", ["Column"], [["z"]] * row_count),
    ]
    sections += [
        Section("specification", "Specification", "", blocks),
        replace(checklist, blocks=[replace(table, rows=rows)]),
    ]
    manuscript = draft_manuscript(context, sections)
    assert ("Add the terms." in get_prose(manuscript)) == is_printed
    assert (get_checklist(manuscript)["22"][1] == "Answered") == is_printed


def test_checklist_locates_each_item_that_it_does_not_leave_to_the_author():
    checklist = get_checklist(draft_manuscript(*build_report("two_sites")))
    assert len(checklist) == 52
    assert checklist["20a"] == ["Results: Participants", "Answered"]
    assert checklist["17"] == ["Methods: Ethics and patient involvement", "Author only"]
    assert [item for item, (where, _) in checklist.items() if where == "–"] == []


def test_study_manuscript_presents_the_compact_model_and_effects(demo_run):
    path = demo_run.latest_directory / "manuscript/manuscript.docx"
    captions = "\n".join(read_paragraphs(path, "Caption"))
    for title in ("Equation of", "Odds ratios of", "Points table", "Nomogram", "Effects of"):
        assert f". {title}" in captions
    points = pl.read_csv(
        demo_run.latest_directory / "tables/compact_points.csv", infer_schema=False
    )
    (table,) = (rows for rows in read_tables(path) if rows[0] == ["Value", "Points"])
    assert [row[1] for row in table[1:] if len(row) > 1] == points["Points"].to_list()
    assert f"Manuscript: {path.parent}" in demo_run.log_text


@pytest.mark.parametrize(
    "expected", ["anaemia grade", "ASA class", "Parsonnet score", "Revised Cardiac Risk Index"]
)
def test_variable_labels_keep_only_necessary_capitals(expected):
    assert format_variable_label(expected[0].upper() + expected[1:]) == expected


def test_useful_thresholds_are_the_longest_run_above_both_defaults():
    curve = pl.DataFrame(
        {
            "threshold": [1, 2, 3, 4, 5, 6],
            "net_benefit": [0.9, 0.5, 0.4, 0.1, 0.0, -0.1],
            "treat_all": [0.8, 0.5, 0.2, -0.1, -0.4, -0.7],
        }
    )
    assert find_useful_thresholds(curve.to_dicts()) == [3, 4]
    assert find_useful_thresholds(curve.tail(2).to_dicts()) == []
