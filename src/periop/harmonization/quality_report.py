"""The data-quality report that `periop check` prints."""

from collections.abc import Sequence

import polars as pl
from rich.console import Console
from rich.table import Table
from rich.text import Text

from periop.harmonization.findings import Finding
from periop.harmonization.missingness import count_missing_cases
from periop.schema.cohort import Cohort
from periop.schema.outcome_terms import get_outcome_terms

_COLOR_BY_SEVERITY = {"error": "red", "warning": "yellow", "note": "dim"}


def compute_missingness(cohort: Cohort) -> pl.DataFrame:
    """Return the fraction of eligible cases of `cohort` that are `missing` each `variable`."""
    eligible = cohort.cases.filter(pl.col("exclusion").is_null())
    counts = count_missing_cases(eligible, cohort.events, cohort.variables)
    observed_counts = eligible.height - pl.Series(list(counts.values()), dtype=pl.Float64)
    missing_fractions = 1 - observed_counts / max(eligible.height, 1)
    return pl.DataFrame({"variable": list(counts), "missing": missing_fractions})


def print_quality_report(cohorts: Sequence[Cohort], console: Console) -> None:
    """Print a site's variables to `console`, then the flow and findings of each of its `cohorts`.

    A finding that several outcomes share is printed once.
    """
    cohort, site = cohorts[0], cohorts[0].site
    console.print(Text(site.title + (" (SIMULATED DATA)" if site.simulated else ""), "bold"))
    for line in site.notes:
        console.print(Text(line))
    variable_rows = []
    for name, missing_fraction in compute_missingness(cohort).rows():
        variable = cohort.variables[name]
        stage = "series" if variable.series else variable.known
        variable_rows.append(
            (name, variable.label, variable.unit, stage, f"{missing_fraction:.1%}")
        )
    header = ("Variable", "Meaning", "Unit", "Known", "Missing")
    console.print(_build_console_table(header, variable_rows, 1))
    printed_findings: set[Finding] = set()
    for cohort in cohorts:
        findings = [Finding(*row) for row in cohort.findings.rows()]
        new_findings = [finding for finding in findings if finding not in printed_findings]
        _print_outcome_summary(cohort, new_findings, console)
        printed_findings.update(findings)


def _print_outcome_summary(cohort: Cohort, findings: list[Finding], console: Console) -> None:
    site, study_cases = cohort.site, cohort.study_cases
    console.print(Text.assemble((f"\nOutcome {site.outcome}: ", "bold"), site.outcome_definition))
    flow_rows = [
        (step, f"{excluded:,}", f"{remaining:,}")
        for step, excluded, remaining in cohort.flow.rows()
    ]
    console.print(_build_console_table(("Cohort flow", "Excluded", "Remaining"), flow_rows, 2))
    console.print()
    # Print the most severe findings last, so that they stay visible in the terminal.
    for finding in reversed(findings):
        label = finding.severity, _COLOR_BY_SEVERITY[finding.severity]
        console.print(Text.assemble(label, f" {finding.format_message()}"), soft_wrap=True)
    patient_count = study_cases["patient_id"].n_unique()
    console.print(
        f"\n{study_cases.height:,} eligible operations of {patient_count:,} patients, "
        f"{study_cases['outcome'].sum():,} of them {get_outcome_terms(site).with_event}.",
        highlight=False,
    )


def _build_console_table(
    header: tuple[str, ...], rows: Sequence[Sequence[str]], numeric_column_count: int
) -> Table:
    table = Table(box=None, pad_edge=False, title=" ")
    for position, name in enumerate(header):
        is_number = position >= len(header) - numeric_column_count
        table.add_column(name, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table
