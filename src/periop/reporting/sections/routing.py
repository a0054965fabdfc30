"""The expert routing section: PRIME-MoE's expert weights by patient group."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section, Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import format_number, format_p_value, format_percent
from periop.reporting.result_tables import build_site_pair_table
from periop.reporting.suppression import SUPPRESSED_CELL

# These differ in lightness, and none is a model's color.
EXPERT_COLORS = ("#253494", "#41b6c4", "#ddcc77", "#8c6d31", "#a1dab4", "#2c7fb8", "#bbbbbb")


def build_section(context: ReportContext) -> Section:
    """Build the routing section, which is empty if `context` has no routing results."""
    blocks: list[Block] = []
    terms = context.terms
    for pair in context.reportable_pairs:
        levels = pair.get_table("routing").sort("expert", maintain_order=True)
        groups = [
            group
            for group in levels.partition_by("variable", "level")
            if not context.suppression.has_small_count(group["cases"][0])
        ]
        if groups and len(groups[0]) > 1:
            blocks += [
                _build_expert_weight_chart(pair, groups),
                _build_expert_weight_table(pair, groups),
            ]
    blocks.append(
        build_site_pair_table(
            context,
            "routing_tests",
            "Association between the dominant expert and patient characteristics",
            [
                "Variable",
                terms.sampling_units.capitalize(),
                "χ²",
                "Degrees of freedom",
                "P",
                "Cramér’s V",
            ],
            _build_independence_test_rows,
            note=f"One {terms.case_noun} per patient. " * terms.has_patient_ids
            + "† Expected counts are too small for a reliable P value.",
        )
    )
    introduction = (
        "PRIME-MoE’s router assigns each case a weight for each expert. The numbering of the "
        "experts is arbitrary, and a difference in weights does not show that an expert has learnt "
        "a specialty."
    )
    return Section("routing", "Expert routing", introduction, blocks)


def _build_independence_test_rows(pair: SitePairResults) -> list[list[str]]:
    return [
        [
            test["variable"],
            pair.context.suppression.format_count(test["cases"]),
            format_number(test["chi_squared"], 1),
            format_number(test["degrees_of_freedom"]),
            format_p_value(test["p_value"]) + "†" * bool(test["sparse"]),
            format_number(test["cramers_v"], 2),
        ]
        for test in pair.get_rows("routing_tests")
    ]


def _build_expert_weight_table(pair: SitePairResults, groups: list[pl.DataFrame]) -> Table:
    rows = []
    for group in groups:
        first_row = group.row(0, named=True)
        dominant = group.sort("dominant_share", descending=True, maintain_order=True).row(
            0, named=True
        )
        dominant_count = round(dominant["dominant_share"] * dominant["cases"])
        is_suppressed = pair.context.suppression.has_small_partition(
            dominant_count, dominant["cases"]
        )
        rows.append(
            [
                "" if first_row["variable"] == "All" else first_row["variable"],
                first_row["level"],
                format_number(first_row["cases"]),
                *map(format_percent, group["mean_weight"]),
                SUPPRESSED_CELL
                if is_suppressed
                else f"{dominant['expert']} ({format_percent(dominant['dominant_share'])})",
            ]
        )
    experts = [f"Expert {expert}" for expert in groups[0]["expert"]]
    return Table(
        pair.add_pair_suffix("routing"),
        pair.add_pair_title("Mean weight of each expert"),
        ["Variable", "Group", pair.terms.case_count_header, *experts, "Dominant expert"],
        rows,
        f"In parentheses, the percentage of {pair.terms.case_plural} in which that expert has the "
        "largest weight.",
        is_grouped=True,
        is_collapsed=True,
    )


def _build_expert_weight_chart(pair: SitePairResults, groups: list[pl.DataFrame]) -> Chart:
    title = pair.add_pair_title("Mean weight of each expert in each patient group")
    height = style.compute_chart_height(len(groups)) + 0.2 * ((len(groups[0]) + 3) // 4)
    return Chart(
        pair.add_pair_suffix("routing"),
        title,
        height,
        partial(_draw_expert_weights, groups, pair.terms.case_plural),
    )


def _draw_expert_weights(groups: list[pl.DataFrame], case_plural: str, figure: Figure) -> None:
    axes = figure.subplots()
    weights = np.array([group["mean_weight"] for group in groups]).T
    offsets = weights.cumsum(axis=0) - weights
    entries = []
    for index, expert in enumerate(groups[0]["expert"]):
        color = EXPERT_COLORS[index % len(EXPERT_COLORS)]
        bars = axes.barh(range(len(groups)), weights[index], 0.75, offsets[index], color=color)
        entries.append((bars, f"Expert {expert}"))
    names = [(group["variable"][0], group["level"][0]) for group in groups]
    labels = [f"All {case_plural}" if name == ("All", "All") else ": ".join(name) for name in names]
    style.set_row_labels(axes, labels, 56)
    axes.set(xlim=(0, 1), xlabel="Mean weight")
    style.set_percent_formatter(axes.xaxis)
    style.add_bottom_legend(figure, entries)
