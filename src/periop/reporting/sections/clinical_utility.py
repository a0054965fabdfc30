"""The clinical utility section: decision curve analysis and risk tiers."""

from functools import partial

from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.reporting import style
from periop.reporting.blocks import Block, Chart, Section
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.decision_plot import DecisionCurve, draw_decision_curves
from periop.reporting.formatting import MISSING_CELL, format_estimate, format_percent
from periop.reporting.result_tables import build_site_pair_table
from periop.reporting.suppression import SUPPRESSED_CELL


def build_section(context: ReportContext) -> Section:
    """Build the decision curves and the risk tier tables from `context`."""
    blocks: list[Block] = [
        Chart(
            pair.add_pair_suffix("decision_curves"),
            pair.add_pair_title("Decision curves"),
            3.0 + 0.18 * ((len(pair.model_labels) + 5) // 4),
            partial(_draw_decision_curves, pair),
            f"Net benefit is true positives per 1,000 {pair.terms.case_plural}, minus false "
            "positives weighted by the odds of the threshold probability. A model is useful where "
            "its curve lies above both “treat all” and “treat none”. The band is the 95% CI for "
            f"{pair.primary_model_label}." + pair.describe_coverage(),
        )
        for pair in context.reportable_pairs
        if pair.get_table("decision_curves", model=pair.primary_model).height
    ]
    terms = context.terms
    header = ["Model and tier", terms.case_count_header, terms.event_count_header]
    header += ["Mean predicted risk", f"Observed {terms.outcome.rate}"]
    blocks += [
        build_site_pair_table(
            context,
            name,
            title,
            header,
            partial(_build_risk_tier_rows, is_primary),
            note=(
                f"{_describe_tier_boundaries(context)}A tier of fewer than {MIN_PATIENT_COUNT} "
                f"{terms.sampling_units} is hidden. "
                f"{context.confidence_interval_note}{context.coverage_note * (not is_primary)}"
            ),
            is_collapsed=not is_primary,
        )
        for name, title, is_primary in (
            ("risk_tiers", f"{terms.outcome.rate.capitalize()} in each risk tier", True),
            ("risk_tiers_other_models", "Risk tiers of the other models", False),
        )
    ]
    is_common = any(pair.is_outcome_common for pair in context.reportable_pairs)
    percentage = 20 if is_common else 2
    introduction = (
        "Decision curve analysis compares net benefit across threshold probabilities. A threshold "
        f"probability of {percentage}% implies accepting {100 // percentage - 1} false positives "
        "for each true positive."
    )
    return Section("decisions", "Clinical utility", introduction, blocks)


def _describe_tier_boundaries(context: ReportContext) -> str:
    """Return a sentence, with a trailing space, if the cutoffs were derived from the event rate."""
    if context.parameters.thresholds.tiers != "auto" or context.terms.outcome.is_death:
        return ""
    rows = "the training data" if context.developments else "these data"
    return f"The cutoffs are at half and twice the odds of the outcome in {rows}, rounded. "


def _build_risk_tier_rows(for_primary_model: bool, pair: SitePairResults) -> list[list[str]]:
    rows, suppression = [], pair.context.suppression
    for model, label in pair.model_labels.items():
        if (model == pair.primary_model) != for_primary_model:
            continue
        tiers = pair.get_rows("tiers", model=model)
        suppressed = suppression.find_suppressed_groups(
            [tier["cases"] for tier in tiers], [tier["deaths"] for tier in tiers]
        )
        for index, tier in enumerate(tiers):
            start, end = (f"{100 * tier[column]:g}%" for column in ("risk_from", "risk_to"))
            risk_range = {"low": f"under {end}", "high": f"{start} or more"}.get(
                tier["tier"], f"{start} to {end}"
            )
            cells = [
                f"{tier['cases']:,} ({format_percent(tier['share'])})",
                f"{tier['deaths']:,}",
                format_percent(tier["predicted"]),
                format_estimate("ppv", tier | {"value": tier["observed"]})
                if tier["cases"]
                else MISSING_CELL,
            ]
            name = f"{label}: {tier['tier']}, {risk_range}"
            is_suppressed = index in suppressed or (tier["cases"] and tier["predicted"] is None)
            rows.append([name, *([SUPPRESSED_CELL] * 4 if is_suppressed else cells)])
    return rows


def _draw_decision_curves(pair: SitePairResults, figure: Figure) -> None:
    curves = [
        DecisionCurve(
            label, pair.get_table("decision_curves", model=model), pair.get_line_style(model)
        )
        for model, label in pair.model_labels.items()
    ]
    entries = draw_decision_curves(figure.subplots(), pair, curves, max_ticks=11)
    style.add_bottom_legend(figure, entries)
