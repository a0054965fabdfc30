"""The first subsection of Results, whose numbers are the cells of the report's cohort tables."""

from collections.abc import Sequence
from dataclasses import replace

from periop.reporting.blocks import Table
from periop.reporting.characteristics import (
    describe_cells,
    describe_differences,
    format_label_with_unit,
)
from periop.reporting.context import ReportContext
from periop.reporting.formatting import (
    MISSING_CELL,
    capitalize_first_letter,
    format_variable_label,
    join_with_and,
)
from periop.reporting.manuscript.document import (
    Passage,
    Sentence,
    Subsection,
    cite_exhibits,
    refer_to_exhibit,
)
from periop.reporting.manuscript.exhibits import ExhibitRegistry, drop_columns
from periop.reporting.sections.cohort import (
    OUTCOME_DIFFERENCE_HEADER,
    SPLIT_DIFFERENCE_HEADER,
    SPLIT_NAMES,
    format_flow_counts,
    get_outcome_headers,
)
from periop.reporting.suppression import SUPPRESSED_CELL

MIN_NOTABLE_DIFFERENCE = 0.1
MAX_LISTED_DIFFERENCES = 3
_ABSENT_CELLS = ("", MISSING_CELL, SUPPRESSED_CELL)
_SPLIT_HEADERS = [name.capitalize() for name in SPLIT_NAMES]


def build_participants(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe each cohort of `context`, numbering its exhibits in `registry`."""
    passages = []
    if table := registry.get_table("characteristics_by_site"):
        exhibit = registry.add_table(table, is_main=True)
        passages.append(Passage(refer_to_exhibit(exhibit, "compares the cohorts")))
    for index, site in enumerate(context.cohorts):
        label = context.get_site_title(site) * (len(context.cohorts) > 1)
        flow = registry.add_figure(context.add_site_suffix("flow", site), is_main=index == 0)
        sentences: list[Sentence] = [cite_exhibits(_describe_inclusion(context, site), flow)]
        if table := registry.get_table(context.add_site_suffix("characteristics", site)):
            sentences += _describe_characteristics(context, registry, site, table)
        sentences += _describe_missing_values(context, registry, site)
        passages.append(Passage.from_sentences(sentences, label))
    return Subsection("Participants", passages, "20a 20b 20c")


def describe_event_count(context: ReportContext, site: str) -> str:
    """Return a sentence on the events at `site` of `context`, unless their count is suppressed."""
    cases, outcome = context.cohorts[site].study_cases, context.get_terminology(site).outcome
    cell = context.suppression.format_count_with_percent(int(cases["outcome"].sum()), len(cases))
    if cell == SUPPRESSED_CELL:
        return ""
    return f"{capitalize_first_letter(outcome.inline_label)} occurred in {cell}."


def _describe_inclusion(context: ReportContext, site: str) -> str:
    cases, terms = context.cohorts[site].study_cases, context.get_terminology(site)
    assessed, _ = format_flow_counts(context, site)
    included = context.suppression.format_count(len(cases))
    patients = context.suppression.format_count(cases["patient_id"].n_unique())
    if included == SUPPRESSED_CELL:
        return f"Fewer than {context.suppression.min_count} {terms.case_plural} were included"
    of_patients = f", from {patients} patients" * (
        terms.has_patient_ids and patients != SUPPRESSED_CELL
    )
    if assessed == SUPPRESSED_CELL:
        return f"The study included {included} {terms.case_plural}{of_patients}"
    if assessed == included:
        return f"All {included} {terms.case_plural} in the source data were included{of_patients}"
    return (
        f"Of {assessed} {terms.case_plural} assessed for eligibility, {included} were "
        f"included{of_patients}"
    )


def _describe_characteristics(
    context: ReportContext, registry: ExhibitRegistry, site: str, table: Table
) -> list[Sentence]:
    by_outcome = _select_outcome_columns(context, site, table)
    sentences: list[Sentence] = [describe_event_count(context, site)]
    exhibit = registry.add_table(by_outcome, is_main=len(context.cohorts) == 1)
    if demographics := _describe_demographics(context, site, table):
        sentences.append(cite_exhibits(demographics, exhibit))
    else:
        sentences.append(refer_to_exhibit(exhibit, "gives the baseline characteristics"))
    sentences.append(_describe_largest_differences(context, site, table))
    if others := registry.get_table(context.add_site_suffix("other_characteristics", site)):
        exhibit = registry.add_table(_select_outcome_columns(context, site, others))
        sentences.append(refer_to_exhibit(exhibit, "describes the other baseline predictors"))
    if SPLIT_DIFFERENCE_HEADER in table.header:
        exhibit = registry.add_table(_select_split_columns(context, site, table))
        sentences.append(cite_exhibits(_describe_splits(context, site, table), exhibit))
    return sentences


def _select_outcome_columns(context: ReportContext, site: str, table: Table) -> Table:
    terms = context.get_terminology(site)
    table = drop_columns(table, [*_SPLIT_HEADERS, SPLIT_DIFFERENCE_HEADER])
    count_row, _event_row, *rows = table.rows
    direction = " minus ".join(reversed(get_outcome_headers(terms))).lower()
    return replace(
        table,
        title=table.title.removesuffix(" and split"),
        header=[*table.header[:-1], "SMD"],
        rows=[count_row, *rows],
        note=f"{describe_cells(terms)} {describe_differences(direction)}",
    )


def _select_split_columns(context: ReportContext, site: str, table: Table) -> Table:
    terms = context.get_terminology(site)
    table = drop_columns(table, ["All", *get_outcome_headers(terms), OUTCOME_DIFFERENCE_HEADER])
    return replace(
        table,
        name=f"{table.name} by split",
        title=f"Baseline characteristics at {context.get_site_title(site)}, by split",
        header=[*table.header[:-1], "SMD"],
        note=f"{describe_cells(terms)} {describe_differences('test minus training')}",
    )


def _describe_demographics(context: ReportContext, site: str, table: Table) -> str:
    variables, terms = context.cohorts[site].variables, context.get_terminology(site)
    cells = {(row[0], row[1]): row[2] for row in table.rows if row[2] not in _ABSENT_CELLS}
    clauses = []
    if (age := variables.get("age")) and (cell := cells.get(("", format_label_with_unit(age)))):
        unit = f" {age.unit}" * bool(age.unit)
        clauses.append(f"the median age was {cell.replace(' (', f'{unit} (interquartile range ')}")
    if (sex := variables.get("sex")) and (cell := cells.get((sex.label, "Female"))):
        clauses.append(f"{cell} of the {terms.case_plural} were in female patients")
    if len(clauses) == 1 and not clauses[0].startswith("the"):
        return f"In all, {clauses[0]}"
    return capitalize_first_letter(", and ".join(clauses))


def _describe_largest_differences(context: ReportContext, site: str, table: Table) -> str:
    column = table.header.index(OUTCOME_DIFFERENCE_HEADER)

    def get_magnitude(row: Sequence[str]) -> float:
        return 0 if row[column] in _ABSENT_CELLS else float(row[column].strip("−").replace(",", ""))

    largest_by_variable: dict[str, str] = {}
    for row in sorted(table.rows[2:], key=get_magnitude, reverse=True):
        if get_magnitude(row) >= MIN_NOTABLE_DIFFERENCE:
            variable = row[0] or row[1].partition(", ")[0]
            level = f" “{row[1]}”" * bool(row[0])
            text = f"{format_variable_label(variable)}{level} ({row[column]})"
            largest_by_variable.setdefault(variable, text)
    if not largest_by_variable:
        return ""
    outcome = context.get_terminology(site).outcome
    subject, verb = (
        ("differences", "were") if len(largest_by_variable) > 1 else ("difference", "was")
    )
    return (
        f"Among these characteristics, the largest standardised {subject} between those who "
        f"{outcome.had_event} and those who {outcome.had_no_event} {verb} in "
        f"{join_with_and(list(largest_by_variable.values())[:MAX_LISTED_DIFFERENCES])}."
    )


def _describe_splits(context: ReportContext, site: str, table: Table) -> str:
    terms = context.get_terminology(site)
    case_counts, event_counts = (
        dict(zip(table.header, row, strict=True)) for row in table.rows[:2]
    )
    splits = [header for header in _SPLIT_HEADERS if header in case_counts]
    if any(
        counts[split] in _ABSENT_CELLS for counts in (case_counts, event_counts) for split in splits
    ):
        return f"The cohort was split into {join_with_and(splits).lower()} sets"
    return "The cohort was split into " + join_with_and(
        f"a {split.lower()} set of {case_counts[split]} {terms.case_plural} with "
        + terms.outcome.format_event_count(int(event_counts[split].split()[0].replace(",", "")))
        for split in splits
    )


def _describe_missing_values(
    context: ReportContext, registry: ExhibitRegistry, site: str
) -> list[Sentence]:
    if not (table := registry.get_table(context.add_site_suffix("missingness", site))):
        return []
    if not (rows := [row for row in table.rows if not row[1].startswith("0")]):
        return ["No predictor had a missing value."]
    terms = context.get_terminology(site)
    note = f"Predictors that are not listed were never missing. {table.note}".rstrip()
    clause = f"Of the {len(table.rows)} predictors assessed, {len(rows)} had missing values"
    if (cell := rows[0][1]) != SUPPRESSED_CELL:
        label = format_variable_label(rows[0][0])
        clause += f", most often {label}" if len(rows) > 1 else f": {label}"
        clause += f", in {cell} of the {terms.case_plural}"
    return [cite_exhibits(clause, registry.add_table(replace(table, rows=rows, note=note)))]
