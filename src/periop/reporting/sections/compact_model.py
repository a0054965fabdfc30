"""The compact model in print: its equation, odds ratios, points table and nomogram."""

from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from periop.evaluation.compact_summary import CompactSummary
from periop.models.equation import notation
from periop.models.equation.points import (
    OTHER_LEVEL,
    format_grade_range,
    list_input_values,
)
from periop.models.equation.terms import Term
from periop.reporting.blocks import Block, Chart, Heading, Paragraph, Section, Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import (
    NOT_ESTIMABLE,
    format_difference,
    format_estimate,
    format_number,
    format_percent,
)
from periop.reporting.nomogram import build_nomogram_rows, compute_nomogram_height, draw_nomogram
from periop.schema.variables import Variable

_MIN_PRINTED_RISK = 0.0001


def build_section(context: ReportContext) -> Section:
    """Build the section from the compact model of each training site in `context`."""
    blocks: list[Block] = []
    for pair in context.reportable_pairs:
        development = context.developments.get(pair.train_site)
        if pair.is_external or not (development and development.compact):
            continue
        if len(context.developments) > 1:
            blocks.append(Heading(context.get_site_title(pair.train_site)))
        blocks += _build_site_blocks(pair, development.compact)
    introduction = (
        "A model of a few inputs that are known before surgery, which can be checked by hand. Its "
        "calibration is included in every number here. Odds ratios describe the model, and are "
        "not effects of treatment."
    )
    return Section("compact_model", "The compact model", introduction, blocks)


def _build_site_blocks(pair: SitePairResults, summary: CompactSummary) -> list[Block]:
    context = pair.context
    assert context.predictors is not None
    variables, equation = context.predictors.variables, summary.equation
    add_suffix = partial(context.add_site_suffix, site=pair.train_site)
    risk_title = f"Risk of {pair.terms.outcome.inline_label}"
    nomogram_rows = build_nomogram_rows(summary, variables, risk_title)
    equation_rows = [
        [
            notation.format_input_heading(variables[t.variable]),
            notation.format_term(t, variables),
            notation.format_coefficient(t.coefficient),
        ]
        for t in equation.terms
        if t.coefficient
    ]
    return [
        Paragraph(_describe_performance(pair, summary)),
        Table(
            add_suffix("compact_equation"),
            "Equation of the compact model",
            ["Input", "Term", "Coefficient"],
            [["Intercept", "1", notation.format_coefficient(equation.intercept)], *equation_rows],
            f"Log odds = the sum of each coefficient × its term. {notation.NOTATION_NOTE}",
            is_grouped=True,
        ),
        Table(
            add_suffix("compact_odds_ratios"),
            "Odds ratios of the compact model",
            ["Input", "Comparison", "Odds ratio (95% CI)", "Without penalty (95% CI)"],
            [
                _format_odds_ratio_row(row, summary, variables)
                for row in summary.odds_ratios.to_dicts()
            ],
            "Each odds ratio is adjusted for the other inputs. The model’s estimates and intervals "
            "include its penalty and sign priors; the last column refits the same terms by maximum "
            "likelihood alone. The Wald confidence intervals (CI) are "
            f"{'clustered by patient, but ' * pair.terms.has_patient_ids}too narrow, since they do "
            "not allow for the selection of the inputs.",
            is_grouped=True,
        ),
        Table(
            add_suffix("compact_points"),
            "Points table of the compact model",
            ["Input", "Value", "Points"],
            [
                [
                    notation.format_input_heading(variable),
                    _describe_points_row(row, variable),
                    f"{row.coefficient:.0f}",
                ]
                for row in summary.points.rows
                for variable in [variables[row.variable]]
                if not (
                    (row.missing or row.other_than)
                    and summary.is_rare(row.variable, is_missing=row.missing)
                )
            ],
            "Add one row for each input, and look up the total. A case without a matching row has "
            f"no total. {summary.points.points_per_doubling} points double the odds.",
            is_grouped=True,
        ),
        _build_risk_table(add_suffix("compact_points_risk"), risk_title, summary),
        Chart(
            add_suffix("compact_nomogram"),
            "Nomogram of the compact model",
            compute_nomogram_height(nomogram_rows),
            partial(draw_nomogram, nomogram_rows),
            "Read each input’s points on the top scale, add them, and read the risk below the "
            "total. These points are not rounded, so do not use them in the points table.",
        ),
    ]


def _describe_performance(pair: SitePairResults, summary: CompactSummary) -> str:
    auroc = pair.get_rows_by_metric("metrics", model="compact").get("auroc")
    text = (
        f"With {len(summary.equation.input_names)} of the predictors, the compact model’s held-out "
        f"AUROC is {format_estimate('auroc', auroc)}."
    )
    keys = {
        "model": "compact",
        "reference": pair.primary_model,
        "metric": "auroc",
        "method": "delong",
    }
    for row in pair.get_rows("differences", **keys):
        text += (
            f" Its difference from {pair.primary_model_label} is {format_difference('auroc', row)}."
        )
    results = {row["name"]: row for row in summary.points_results.to_dicts()}
    return (
        f"{text} The points table has an AUROC of {format_number(results['points']['value'], 3)}, "
        f"a difference from the equation of {format_difference('auroc', results['difference'])}."
    ) + pair.is_cross_validated * (
        " Each fold selected its own inputs; the model below was refitted on all rows."
    )


def _format_odds_ratio_row(
    row: dict[str, Any], summary: CompactSummary, variables: dict[str, Variable]
) -> list[str]:
    variable = variables[row["variable"]]
    values = list_input_values(summary.equation, row["variable"], variable)
    labels = [
        "any other" if value == OTHER_LEVEL else notation.format_input_value(value, variable)
        for value in values
    ]
    cells = [
        notation.format_input_heading(variable),
        f"{[*labels, 'missing'][row['index']]} vs {labels[row['reference_index']]}",
    ]
    for name in ("model", "unpenalized"):
        estimates = [row[name + suffix] for suffix in ("", "_low", "_high")]
        cells.append(
            NOT_ESTIMABLE
            if row[name] is None
            else "{} ({} to {})".format(*(format_number(x, 2 if x < 10 else 1) for x in estimates))
        )
    return cells


def _describe_points_row(row: Term, variable: Variable) -> str:
    if row.missing or row.other_than:
        return "missing" if row.missing else "any other"
    if not row.is_indicator:
        return "any value"
    if row.level:
        return variable.format_value(row.level[0])
    if grades := (0, 1) if variable.kind == "flag" else variable.discrete_grades:
        is_member = row.evaluate(np.array(grades, float))
        return format_grade_range(list(compress(grades, is_member)), variable)
    if row.at_least is None:
        return f"under {row.below:g}"
    return (
        f"{row.at_least:g} or more"
        if row.below is None
        else f"{row.at_least:g} to under {row.below:g}"
    )


def _build_risk_table(name: str, risk_title: str, summary: CompactSummary) -> Table:
    totals = np.arange(min(summary.total_range), max(summary.total_range) + 1)
    risks = summary.points.look_up_risk(totals)
    first_index = min(int(np.searchsorted(risks, _MIN_PRINTED_RISK)), len(totals) - 1)
    rows = [[str(t), format_percent(r)] for t, r in zip(totals, risks, strict=True)][first_index:]
    if totals[first_index] > 0:
        rows.insert(0, [f"under {rows[0][0]}", f"under {rows[0][1]}"])
    rows.append([f"over {rows[-1][0]}", f"over {rows[-1][1]}"])
    note = "The table ends at the highest total that five training patients reached."
    return Table(name, "Risk for each total of points", ["Total points", risk_title], rows, note)
