"""Tests that the report's text matches the run that it describes."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from periop.core.parameters import EligibilityCriteria
from periop.evaluation.subgroup_levels import assign_subgroup_levels
from periop.reporting.blocks import Chart
from periop.reporting.characteristics import build_characteristics_rows
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_difference, format_p_value
from periop.reporting.report import write_study_report
from periop.reporting.section_order import SECTION_MODULES
from periop.reporting.sections import checklist, discrimination, methods, subgroups, summary
from periop.reporting.suppression import SmallCellSuppression
from periop.reporting.terminology import Terminology
from periop.schema.variables import Variable
from tests.evaluation.factories import make_cohort, simulate_predictions
from tests.pipeline_runs import skip_figure_rendering
from tests.reporting.factories import (
    get_tables_by_name,
    make_predictions_context,
    make_report_arguments,
)

ASA_LABELS = {"1": "I", "2": "II", "3": "III", "4": "IV-VI"}


def update_site(arguments, name, **changes):
    cohort = arguments["cohorts"][name]
    arguments["cohorts"][name] = replace(cohort, site=cohort.site.model_copy(update=changes))
    return arguments


def update_development(arguments, **changes):
    arguments["developments"]["A"] = replace(arguments["developments"]["A"], **changes)
    return arguments


def extract_report_text(arguments, modules=SECTION_MODULES):
    """Return the text of all sections, including flow diagrams but excluding file names."""
    context, parts = ReportContext(**arguments), []
    for section in (module.build_section(context) for module in modules):
        parts += [section.title, section.introduction] * bool(section.visible_blocks)
        for block in section.visible_blocks:
            if isinstance(block, Chart):
                parts += [block.title, block.note, str(block.draw.args) * ("flow" in block.name)]
            else:
                parts.append(
                    str({key: value for key, value in vars(block).items() if key != "name"})
                )
    return "\n".join(parts)


def get_checklist_statuses(arguments):
    context = ReportContext(**arguments)
    sections = [module.build_section(context) for module in SECTION_MODULES]
    return {row[1]: row[4] for row in checklist.build_section(context, sections).blocks[0].rows}


def summarize_column(values, variable):
    cases = pl.DataFrame({"value": values, "outcome": 0}).with_row_index("patient_id")
    rows = build_characteristics_rows(
        {"All": cases}, [], {"value": variable}, SmallCellSuppression(0), Terminology()
    )
    return {label: cell for _, label, cell in rows[2:]}


def test_percentages_exclude_missing_values():
    binary = Variable(label="Angina", kind="flag", known="before")
    values = [1.0] * 10 + [0.0] * 30 + [None] * 60
    assert summarize_column(values, binary) == {"Angina": "10/40 (25.0%)"}
    assert summarize_column(values[:40], binary) == {"Angina": "10 (25.0%)"}
    grade = Variable(label="Grade", kind="ordinal", known="before")
    expected = {"0": "30 (75.0%)", "1": "10 (25.0%)", "Not recorded": "60 (60.0%)"}
    assert summarize_column(values, grade) == expected


def test_numeric_identifier_median_is_suppressed():
    variable = Variable(label="Number", kind="measurement", known="before")
    assert summarize_column(7000.0 + np.arange(101), variable) == {"Number": "hidden"}
    assert summarize_column(np.arange(101) // 2, variable) == {"Number": "25 (12 to 37)"}


def test_ordinal_levels_are_labelled_in_order():
    labels = {"3": "G3a", "4": "G3b", "5": "eGFR under 30"}
    grade = Variable(label="Grade", kind="ordinal", known="before", labels=labels)
    values = [5.0, 4.0, 3.0] * 5
    assert list(summarize_column(values, grade)) == list(labels.values())

    cohort = make_cohort({"patient_id": list("abcdefghijklmno"), "grade": values, "asa": values})
    asa = Variable(label="ASA", kind="ordinal", known="before", labels=ASA_LABELS)
    cohort = replace(cohort, variables={"grade": grade, "asa": asa})
    cases = cohort.cases.with_columns(pl.col("asa") - 1)
    levels = assign_subgroup_levels(cohort, cases, ["grade", "asa"])
    assert levels["Grade"][:3].to_list() == ["eGFR under 30", "G3b", "G3a"]
    assert levels["ASA"][:3].to_list() == ["ASA III or higher"] * 2 + ["ASA I or II"]


@pytest.mark.parametrize(
    ("sites", "site", "other"), [("B", "B", "A"), ("AB", "B", "A"), ("AB", "A", "B")]
)
@skip_figure_rendering()
def test_overlapping_sites_are_reported_as_in_sample(sites, site, other, tmp_path, monkeypatch):
    arguments = make_report_arguments(sites=tuple(sites))
    independent_text = extract_report_text(arguments)
    assert get_checklist_statuses(arguments)["12f"] == "Answered"
    text = extract_report_text(update_site(arguments, site, overlaps=(other,)))
    assert "in-sample" not in independent_text
    assert "these results are wholly or partly in-sample" in text
    assert "no validation at an independent site" in text
    assert "External validation" in independent_text
    assert "External validation" not in text
    claim = "without these patients"
    assert claim in independent_text
    assert claim not in text
    assert {get_checklist_statuses(arguments)[item] for item in ("12d", "12f", "16", "23b")} == {
        "Author only"
    }
    monkeypatch.setattr("periop.reporting.section_order.SECTION_MODULES", [methods])
    write_study_report(tmp_path, **arguments)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "External validation" not in page
    assert "in-sample" in re.search(r"(?s)<header>.*</header>", page)[0]


def test_perfect_discrimination_is_not_reported_as_chance():
    outcome, _, _ = simulate_predictions(2000)
    block = summary.build_summary(
        make_predictions_context(outcome, {"Mine": 0.1 + 0.8 * outcome}).reportable_pairs[0]
    )
    assert block.headline.startswith("The model has perfect discrimination")
    assert "chance" not in str(block)
    assert ("AUROC", "1.000", "no CI") in block.key_metrics


def test_comparison_statement_ci_and_p_value_agree():
    outcome, true_risk, _ = simulate_predictions(800)
    noise, claims = np.random.default_rng(0).normal(size=800), []
    for scale in np.linspace(0.2, 0.8, 13):
        comparator_risk = np.clip(true_risk * np.exp(scale * noise) / 20, 0, 1)
        context = make_predictions_context(outcome, {"Mine": true_risk, "asa": comparator_risk})
        claims.append(
            "It discriminates better than the ASA"
            in str(summary.build_summary(context.reportable_pairs[0]))
        )
        tables = get_tables_by_name(discrimination.build_section(context))
        name, auroc, *_, p_value, count = tables["differences"].rows[0]
        low = float(re.search(r"\((\S+) to", auroc)[1].replace("−", "-"))
        assert (name, count) == ("Mine − asa", "800")
        assert (low > 0) == (p_value.startswith("<") or float(p_value) < 0.05) == claims[-1]
    assert set(claims) == {True, False}


def test_rounding_preserves_statistical_significance():
    row = {"value": 0.006, "low": 0.0002, "high": 0.012}
    assert format_difference("auroc", row) == "0.0060 (0.0002 to 0.0120)"
    assert format_difference("auroc", row | {"low": -0.0002}) == "0.006 (0.000 to 0.012)"
    assert [format_p_value(0.0498), format_p_value(0.0502)] == ["<0.05", "0.050"]


def test_checklist_statuses_match_report_content():
    arguments = make_report_arguments()
    statuses = get_checklist_statuses(arguments)
    answered = {item for item, status in statuses.items() if status == "Answered"}
    assert answered == {"11", "12a", "12e", "13", "20a", "23a"}
    assert {statuses[item] for item in ("6b", "20c", "22")} == {"Author only"}
    assert statuses["5b"].startswith("Author adds")
    assert "from 2020 to 2021" in extract_report_text(arguments, [methods])

    update_site(arguments, "A", eligibility=EligibilityCriteria(min_age=18))
    cohort = arguments["cohorts"]["A"]
    undated = cohort.cases.with_columns(operation_date=pl.lit(None, pl.Date))
    arguments["cohorts"]["A"] = replace(cohort, cases=undated)
    statuses = get_checklist_statuses(arguments)
    assert statuses["5b"] == "Author only"
    assert statuses["6b"].startswith("Author adds")


def test_methods_omit_excluded_models():
    arguments = update_development(
        make_report_arguments(), excluded_models={"gru_d": "it reads series"}
    )
    assert "GRU-D" not in extract_report_text(arguments, [methods])
    assert "GRU-D: it reads series" in extract_report_text(arguments)


@pytest.mark.parametrize("is_member_in_all_folds", [True, False])
def test_single_member_ensemble_is_not_counted(is_member_in_all_folds):
    arguments = make_report_arguments()
    assert "chosen from 2 models" in extract_report_text(arguments, [summary])
    member, other = arguments["developments"]["A"].models
    changes = {"sole_member": member.name, "is_member_in_all_folds": is_member_in_all_folds}
    ensemble = other.model_copy(update=changes | {"label": "Ensemble"})
    modules = [
        module for module in SECTION_MODULES if module is not subgroups
    ]  # its results name the LSTM
    text = extract_report_text(update_development(arguments, models=(member, ensemble)), modules)
    assert "chosen from" not in text
    assert ("Ensemble" not in text) == is_member_in_all_folds


def test_site_without_patient_ids_omits_patient_counts():
    pattern = r"Patients[:']|Patients who died|(resampling|resamples of|these) patients|by patient"
    assert re.search(pattern, extract_report_text(make_report_arguments()))
    arguments = update_site(make_report_arguments(), "A", has_patient_ids=False)
    assert re.findall(pattern, extract_report_text(arguments)) == []


def test_case_noun_replaces_operation():
    text = extract_report_text(update_site(make_report_arguments(), "A", case_noun="stay"))
    assert "false alerts per 1,000 stays" in text
    message = "An operation of 'operations' in operations.csv. Operations end, as do operations."
    expected = "A stay of 'operations' in operations.csv. Stays end, as do stays."
    assert Terminology("stay").replace_case_noun(message) == expected
    assert re.findall(r"(?i).{20}(?:operations?\b|(?:of|before) surgery)", text) == []
