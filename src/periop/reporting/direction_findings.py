"""The statements on risk directions, which the summary and the effects section share."""

import math

import polars as pl

from periop.evaluation.study_outputs import ModelEffects
from periop.reporting.blocks import SummaryFinding
from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.effect_plots import format_grid_value
from periop.reporting.formatting import format_estimate, format_percent, join_with_and
from periop.reporting.suppression import SUPPRESSED_CELL
from periop.schema.variables import Variable

# A larger relative fall in the odds is rated poor, and is named in the headline.
MATERIAL_ODDS_FALL = 0.05
_MAX_NAMED_PREDICTOR_COUNT = 3


def get_variable(context: ReportContext, name: str) -> Variable:
    """Return the definition of the predictor `name` in the study of `context`."""
    assert context.predictors is not None
    return context.predictors.variables[name]


def compute_odds_fall(check: ResultRow) -> float:
    """Return the largest relative fall in odds in `check`, a row of `direction_checks`."""
    return -math.expm1(-check["max_log_odds_fall"])


def format_risk_fall(check: ResultRow) -> str:
    """Format the largest fall in risk in `check`, in percentage points."""
    return format_percent(check["max_risk_fall"]).removesuffix("%")


def find_conflicts(effects: ModelEffects) -> list[ResultRow]:
    """Return the adjusted `effects` whose whole CI is on the wrong side of 1."""
    return [row for row in effects.adjusted_effects.to_dicts() if row["high"] < 1]


def describe_contrast(variable: Variable, effect: ResultRow) -> str:
    """Return the worse and the better value of `variable` that the adjusted `effect` compares."""
    worse, better = (format_grid_value(variable, effect[f"{v}_value"]) for v in ("worse", "better"))
    text = f"{worse} versus {better}"
    return text.lower() if variable.kind == "flag" else f"{text} {variable.unit}".strip()


def assess_monotonicity(pair: SitePairResults) -> tuple[SummaryFinding, str] | None:
    """Return the summary's finding on whether the primary model of `pair` keeps each direction."""
    effects = _get_effects(pair)
    if effects is None or effects.direction_checks.is_empty():
        return None
    checks = effects.direction_checks.filter(model=pair.primary_model)
    by_variable = checks.drop_nulls("variable").sort("max_log_odds_fall", descending=True)
    total = checks.filter(pl.col("variable").is_null()).row(0, named=True)
    terms, suppression = pair.context.get_terminology(pair.train_site), pair.context.suppression
    size = "the" if suppression.has_small_count(total["cases"]) else f"{total['cases']:,}"
    sample = f"{size} sampled {terms.case_plural}"
    if not total["affected_cases"]:
        statement = "Its risk did not fall when a baseline predictor worsened."
        evidence = (
            f"Each predictor with a known direction of risk ({len(by_variable)} in all) was varied "
            f"over its range in {sample}, with the others unchanged."
        )
        return SummaryFinding("good", statement, evidence), ""
    names = by_variable.filter(pl.col("affected_cases") > 0)["variable"]
    labels = [get_variable(pair.context, n).label for n in names[:_MAX_NAMED_PREDICTOR_COUNT]]
    affected = suppression.format_count_with_percent(total["affected_cases"], total["cases"])
    evidence = (
        f"It fell in {'some' if affected == SUPPRESSED_CELL else affected} of {sample}, for "
        f"{len(names)} of {len(by_variable)} predictors with a known direction of risk, and most "
        f"for {join_with_and(labels)}. The largest falls were "
        f"{format_percent(compute_odds_fall(total))} of the odds and {format_risk_fall(total)} "
        "percentage points of risk."
    )
    if compute_odds_fall(total) <= MATERIAL_ODDS_FALL:
        statement = "Its risk can fall slightly when a baseline predictor worsens."
        return SummaryFinding("caution", statement, evidence), ""
    limitation = "risk can fall when a baseline predictor worsens"
    return SummaryFinding("poor", f"Its {limitation}.", evidence), f"its {limitation}"


def assess_direction_conflicts(pair: SitePairResults) -> tuple[SummaryFinding, str] | None:
    """Return the summary's finding if the training data of `pair` contradict a direction."""
    effects = _get_effects(pair)
    if effects is None or not (conflicts := find_conflicts(effects)):
        return None
    descriptions = []
    clearest = {row["variable"]: row for row in sorted(conflicts, key=lambda row: -row["high"])}
    for effect in reversed(clearest.values()):
        variable = get_variable(pair.context, effect["variable"])
        descriptions.append(
            f"{variable.label}, {describe_contrast(variable, effect)}: "
            f"{format_estimate('odds_ratio', effect)}"
        )
    statement = "The training data contradict an assumed direction of risk."
    evidence = (
        f"The adjusted odds ratio of the worse value is below 1 for {'; '.join(descriptions)}. "
        "A constrained model cannot learn this. Check the coding, and look for confounding, before "
        "changing the variable’s direction (“worse”) in the site mapping."
    )
    return SummaryFinding("caution", statement, evidence), ""


def _get_effects(pair: SitePairResults) -> ModelEffects | None:
    explanations = pair.context.explanations.get(pair.train_site)
    return explanations.effects if explanations else None
