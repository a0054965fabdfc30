"""The cohort section: the flow diagram and the baseline characteristics."""

from functools import partial

import polars as pl

from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section, Table
from periop.reporting.characteristics import (
    build_characteristics_rows,
    describe_cells,
    describe_differences,
)
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.flow_diagram import compute_diagram_height_inches, draw_flow_diagram
from periop.reporting.formatting import (
    MISSING_CELL,
    capitalize_first_letter,
    format_number,
    format_percent,
)
from periop.reporting.result_tables import build_site_pair_table
from periop.reporting.suppression import SUPPRESSED_CELL
from periop.reporting.terminology import Terminology
from periop.schema.variables import Variable

SPLIT_NAMES = ("training", "validation", "test")
OUTCOME_DIFFERENCE_HEADER, SPLIT_DIFFERENCE_HEADER = "SMD by outcome", "SMD by split"


def build_section(context: ReportContext) -> Section:
    """Build the flow diagram and the descriptive tables of each site in `context`."""
    blocks: list[Block] = []
    if len(context.cohorts) > 1:
        blocks.append(_build_site_comparison_table(context))
    for site in context.cohorts:
        blocks += [
            _build_flow_diagram(context, site),
            *_build_characteristics_tables(context, site),
        ]
    terms = context.terms
    columns = {"cases": terms.case_count_header, "patients": "Patients"}
    with_event = "ending in death" if terms.outcome.is_death else terms.outcome.with_event
    columns |= {
        "deaths": f"{terms.case_count_header} {with_event}",
        "patients_died": f"Patients who {terms.outcome.had_event}",
    }
    introduction = f"The {terms.case_noun} is the unit of analysis, and a patient may have several."
    if not any(pair.terms.has_patient_ids for pair in context.site_pairs):
        del columns["patients"], columns["patients_died"]
        introduction += " The data have no patient identifier, so patients cannot be counted."
    header = ["Model", *columns.values()]
    build_rows = partial(_build_sample_size_rows, list(columns))
    title = f"The {terms.case_plural} on which each model was evaluated"
    is_collapsed = bool(context.cohorts)
    blocks.append(
        build_site_pair_table(
            context, "evaluated", title, header, build_rows, is_collapsed=is_collapsed
        )
    )
    return Section("cohort", "Cohort", introduction, blocks)


def get_outcome_headers(terms: Terminology) -> tuple[str, str]:
    """Return the headers of the columns of non-events and of events, in the words of `terms`."""
    return ("Survived", "Died") if terms.outcome.is_death else ("Without outcome", "With outcome")


def _build_sample_size_rows(columns: list[str], pair: SitePairResults) -> list[list[str]]:
    def format_cell(counts: ResultRow, column: str) -> str:
        if column.startswith("patients") and not pair.terms.has_patient_ids:
            return MISSING_CELL
        return (
            SUPPRESSED_CELL
            if pair.is_small_subset(counts)
            else pair.context.suppression.format_count(counts[column])
        )

    return [
        [pair.model_labels[counts["model"]], *(format_cell(counts, column) for column in columns)]
        for counts in pair.get_rows("sizes")
        if counts["model"] in pair.model_labels
    ]


def _get_cases_by_split(context: ReportContext, site: str) -> dict[str, pl.DataFrame]:
    """Return the study cases by split; empty for cross-validation, which has no fixed split."""
    development = context.developments.get(site)
    if development is None or development.is_cross_validated:
        return {}
    cases = context.cohorts[site].study_cases.join(development.split_assignment, on="case_id")
    splits = {capitalize_first_letter(part): cases.filter(part=part) for part in SPLIT_NAMES}
    return {part: rows for part, rows in splits.items() if len(rows)}


def _select_table_variables(context: ReportContext, site: str) -> dict[str, Variable]:
    predictor_variables = context.predictors.variables if context.predictors else {}
    return {
        name: variable
        for name, variable in context.cohorts[site].variables.items()
        if not variable.series
        and variable.kind != "text"
        and (name in predictor_variables or variable.group == "patient")
    }


def _is_main_characteristic(variable: Variable) -> bool:
    has_undeclared_levels = variable.kind == "category" and not variable.categories
    return variable.group == "patient" or (
        variable.group == "surgery" and not has_undeclared_levels
    )


def _build_site_comparison_table(context: ReportContext) -> Table:
    variables_by_site = [_select_table_variables(context, site) for site in context.cohorts]
    shared_variables = {
        name: variable
        for name, variable in variables_by_site[0].items()
        if all(name in variables for variables in variables_by_site)
    }
    columns = {
        context.get_site_title(site): cohort.study_cases for site, cohort in context.cohorts.items()
    }
    first_site, *other_sites = columns
    comparisons = {
        f"SMD, {site}" if len(other_sites) > 1 else "SMD": (first_site, site)
        for site in other_sites
    }
    rows = build_characteristics_rows(
        columns, [], shared_variables, context.suppression, context.terms, [*comparisons.values()]
    )
    header = ["Variable", "Characteristic", *columns, *comparisons]
    direction = f"{'each site' if len(other_sites) > 1 else other_sites[0]} minus {first_site}"
    note = f"{describe_cells(context.terms)} {describe_differences(direction)}"
    title = "Baseline characteristics by site"
    return Table("characteristics_by_site", title, header, rows, note, is_grouped=True)


def _build_characteristics_tables(context: ReportContext, site: str) -> list[Table]:
    cases, splits = context.cohorts[site].study_cases, _get_cases_by_split(context, site)
    variables, terms = _select_table_variables(context, site), context.get_terminology(site)
    headers = get_outcome_headers(terms)
    columns = {"All": cases} | {
        header: cases.filter(outcome=y_true) for y_true, header in enumerate(headers)
    }
    sum_constraints = [list(columns), *([["All", *splits]] if splits else [])]
    comparisons = {OUTCOME_DIFFERENCE_HEADER: headers}
    if splits.keys() >= {"Training", "Test"}:
        comparisons[SPLIT_DIFFERENCE_HEADER] = ("Training", "Test")
    direction = ", and ".join(f"{b} minus {a}".lower() for a, b in comparisons.values())
    tables = []
    for name, title, is_main in (
        ("characteristics", "Baseline characteristics", True),
        ("other_characteristics", "Other predictors", False),
    ):
        selected = {
            key: variable
            for key, variable in variables.items()
            if _is_main_characteristic(variable) == is_main
        }
        if selected:
            tables.append(
                Table(
                    context.add_site_suffix(name, site),
                    f"{title} at {context.get_site_title(site)}, by outcome"
                    + (" and split" if splits else ""),
                    ["Variable", "Characteristic", *columns, *splits, *comparisons],
                    build_characteristics_rows(
                        columns | splits,
                        sum_constraints,
                        selected,
                        context.suppression,
                        terms,
                        [*comparisons.values()],
                    ),
                    f"{describe_cells(terms)} {describe_differences(direction)}",
                    is_grouped=True,
                    is_collapsed=not is_main or len(context.cohorts) > 1,
                )
            )
    return tables


def format_flow_counts(context: ReportContext, site: str) -> tuple[str, dict[str, str]]:
    """Format the count of cases assessed at `site` of `context`, and the exclusions by reason."""
    cohort = context.cohorts[site]
    steps = dict(cohort.flow.select("step", "excluded").rows()[1:])
    total = cohort.flow["remaining"][0]
    if unknown_count := total - sum(steps.values()) - len(cohort.study_cases):
        steps["Outcome unknown"] = unknown_count
    counts = [*steps.values(), total]
    suppressed = context.suppression.find_suppressed_cells(counts, [range(len(counts))])
    *excluded, total_cell = (
        SUPPRESSED_CELL if index in suppressed else format_number(value)
        for index, value in enumerate(counts)
    )
    return total_cell, dict(zip(steps, excluded, strict=True))


def _build_flow_diagram(context: ReportContext, site: str) -> Chart:
    cases, terms = context.cohorts[site].study_cases, context.get_terminology(site)
    suppression = context.suppression
    total_cell, exclusions = format_flow_counts(context, site)
    reasons = [
        f"{style.truncate_label(capitalize_first_letter(step), 42, max_lines=2)}: {count}"
        for step, count in exclusions.items()
    ]

    def format_events(rows: pl.DataFrame, is_suppressed: bool) -> str:
        if is_suppressed:
            return f"{terms.event_count_header}: {SUPPRESSED_CELL}"
        event_count = int(rows["outcome"].sum())
        percentage = format_percent(event_count / len(rows))
        return f"{terms.event_count_header}: {format_number(event_count)} ({percentage})"

    splits = _get_cases_by_split(context, site)
    suppressed_splits = suppression.find_suppressed_groups(
        [len(rows) for rows in splits.values()],
        [int(rows["outcome"].sum()) for rows in splits.values()],
    )
    split_boxes = [
        f"{split}\n{terms.case_count_header}: {suppression.format_count(len(rows))}\n"
        + format_events(rows, index in suppressed_splits)
        for index, (split, rows) in enumerate(splits.items())
    ]
    development = context.developments.get(site)
    if development and not splits:
        fold_count = development.split_assignment["part"].n_unique()
        repeats = (
            f", repeated {development.repeat_count} times" if development.repeat_count > 1 else ""
        )
        split_boxes = [
            f"Cross-validation\n{fold_count} folds{' by patient' * terms.has_patient_ids}{repeats}"
        ]
        if development.group_by:
            split_boxes = [
                f"Leave-one-group-out validation\n{fold_count} groups, each held out once"
            ]
    is_total_small = suppression.has_small_partition(int(cases["outcome"].sum()), len(cases))
    patient_line = f"Patients: {suppression.format_count(cases['patient_id'].n_unique())}\n"
    levels = [
        [f"Assessed for eligibility\n{terms.case_count_header}: {total_cell}"],
        ["\n".join(["Excluded", *(reasons or ["None"])])],
        [
            f"Study cohort\n{terms.case_count_header}: {suppression.format_count(len(cases))}\n"
            f"{patient_line * terms.has_patient_ids}{format_events(cases, is_total_small)}"
        ],
        *([split_boxes] if split_boxes else []),
    ]
    note = (
        f"Each excluded {terms.case_noun} is counted under the first exclusion criterion that it "
        "meets."
    )
    if development:
        note += f" {terms.replace_case_noun(suppression.redact_counts(development.design_reason))}"
    title = f"Flow of {terms.case_plural} at {context.get_site_title(site)}"
    name, height = context.add_site_suffix("flow", site), compute_diagram_height_inches(levels)
    return Chart(name, title, height, partial(draw_flow_diagram, levels), note)
