"""The effects section: effect plots, and the checks of each predictor's direction of risk."""

from functools import partial

import polars as pl

from periop.evaluation.study_outputs import ModelEffects
from periop.reporting import direction_findings, effect_plots
from periop.reporting.blocks import Block, Chart, Heading, Paragraph, Section, Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.direction_findings import get_variable
from periop.reporting.formatting import (
    MISSING_CELL,
    format_estimate,
    format_number,
    format_percent,
    join_with_and,
)


def build_section(context: ReportContext) -> Section:
    """Build the effect plots and the direction checks of each training site in `context`."""
    blocks: list[Block] = []
    for pair in context.reportable_pairs:
        explanations = context.explanations.get(pair.train_site)
        if pair.is_external or not (explanations and (effects := explanations.effects)):
            continue
        site_blocks = [
            *_build_effect_blocks(pair, effects),
            *_build_direction_blocks(pair, effects),
        ]
        if site_blocks and len(context.cohorts) > 1:
            blocks.append(Heading(f"Trained at {context.get_site_title(pair.train_site)}"))
        blocks += site_blocks
    introduction = (
        "How each model’s calibrated risk changes when one baseline predictor changes and the "
        "others do not. A grade or score that is derived from the predictor changes with it. These "
        "are properties of the models, not causal effects."
    )
    return Section("effects", "Predictor effects", introduction, blocks)


def _select_shown_curves(pair: SitePairResults, effects: ModelEffects) -> pl.DataFrame:
    """Drop the values with a suppressed count, and the grades that their source's curve shows."""
    swept_names = set(effects.curves["variable"])
    rules = {name: get_variable(pair.context, name).derived for name in swept_names}
    grade_names = [name for name, rule in rules.items() if rule and rule.grade_of in swept_names]
    return effects.curves.filter(
        pl.col("model").is_in(list(pair.model_labels)),
        ~pl.col("variable").is_in(grade_names),
        pl.col("patient_count") >= pair.context.suppression.min_count,
    ).filter(pl.col("is_reference").any().over("variable"), pl.len().over("model", "variable") > 1)


def _build_effect_blocks(pair: SitePairResults, effects: ModelEffects) -> list[Block]:
    if effects.curves.is_empty():
        return []
    context, curves = pair.context, _select_shown_curves(pair, effects)
    if not (names := effect_plots.select_plotted_variables(curves, pair.primary_model)):
        return []
    variables = {name: get_variable(context, name) for name in names}
    development = context.developments[pair.train_site]
    duplicates = [model.name for model in development.models if model.sole_member]
    lines = {
        model: (label, pair.get_line_style(model))
        for model, label in pair.model_labels.items()
        if model not in duplicates
    }
    note = (
        f"Odds ratio of {pair.terms.outcome.inline_label} against the median, the commonest "
        "category or “No”, on a logarithmic scale that each row shares: the partial dependence of "
        f"the calibrated log odds in sampled {pair.terms.case_plural}. Curves span about the "
        "1st to the 99th percentile, and the rarest levels are omitted. The bold line is "
        f"{pair.primary_model_label}; another model is not drawn where it is flat."
    )
    chart = Chart(
        context.add_site_suffix("effect_plots", pair.train_site),
        "Effects of the most important baseline predictors",
        effect_plots.compute_effect_plot_height(len(names), len(lines)),
        partial(effect_plots.draw_effect_plots, curves, variables, lines),
        note,
    )
    wide = curves.pivot("model", index=["variable", "value", "level"], values="log_odds_ratio")
    rows = []
    for name, value, level, *odds_ratios in wide.select(
        "variable", "value", "level", *(pl.col(model).exp() for model in lines)
    ).rows():
        variable = get_variable(context, name)
        rows.append(
            [
                variable.label + f" ({variable.unit})" * bool(variable.unit),
                effect_plots.format_grid_value(variable, value, level),
                *(format_number(odds_ratio, 3) for odds_ratio in odds_ratios),
            ]
        )
    table = Table(
        context.add_site_suffix("effect_curves", pair.train_site),
        "Odds ratios of every baseline predictor, as in the effect plots",
        ["Predictor", "Value", *(label for label, _ in lines.values())],
        rows,
        is_grouped=True,
        is_collapsed=True,
    )
    return [chart, table]


def _build_direction_blocks(pair: SitePairResults, effects: ModelEffects) -> list[Block]:
    if effects.direction_checks.is_empty():
        return []
    context, checks = pair.context, effects.direction_checks
    text = (
        "The variable dictionary and the site mapping state which extreme of some predictors is "
        "worse. "
    )
    if context.parameters.tabular.monotone:
        exception = "" if context.parameters.tabular.xgboost.monotone else ", except XGBoost,"
        text += (
            f"The built-in regressions and tree models{exception} are constrained so that risk "
            "cannot fall as such a predictor worsens. Other models, such as neural networks, are "
            "only checked."
        )
    else:
        text += "This study removed the monotone constraints of the tabular models."
    if context.parameters.preprocessing.imputation == "matching":
        text += " Any model’s risk can fall when a change alters the values imputed by matching."
    if effects.ineligible_models:
        labels = join_with_and(map(context.get_model_label, effects.ineligible_models))
        text += f" {labels} failed this check on training rows, and so could not be recommended."
    is_total = pl.col("variable").is_null()
    note = (
        "Each predictor with a direction was varied over its training range in each sampled "
        f"{pair.terms.case_noun}. A fall of under 0.01% of the odds is rounding error."
    )
    totals = _build_check_table(pair, checks.filter(is_total), "direction_checks", note)
    violations = checks.filter(~is_total, pl.col("affected_cases") > 0)
    blocks: list[Block] = [
        Paragraph(text, "Directions of risk"),
        totals,
        _build_check_table(pair, violations, "direction_violations", ""),
    ]
    if effects.adjusted_effects.is_empty():
        return blocks
    if result := direction_findings.assess_direction_conflicts(pair):
        blocks.append(Paragraph(f"{result[0].statement} {result[0].evidence}", is_warning=True))
    else:
        blocks.append(Paragraph("The training data do not clearly contradict any direction."))
    return [*blocks, _build_adjusted_effect_table(pair, effects)]


def _build_check_table(pair: SitePairResults, checks: pl.DataFrame, name: str, note: str) -> Table:
    context, is_by_variable = pair.context, not checks["variable"].has_nulls()
    rows = []
    for model, label in pair.model_labels.items():
        for check in (
            checks.filter(model=model).sort("max_log_odds_fall", descending=True).to_dicts()
        ):
            falls = [
                format_percent(direction_findings.compute_odds_fall(check)),
                direction_findings.format_risk_fall(check),
            ]
            rows.append(
                [
                    label,
                    get_variable(context, check["variable"]).label
                    if is_by_variable
                    else context.suppression.format_count(check["cases"]),
                    context.suppression.format_count_with_percent(
                        check["affected_cases"], check["cases"]
                    ),
                    *(falls if check["affected_cases"] else [MISSING_CELL] * 2),
                ]
            )
    header = [
        "Model",
        "Predictor" if is_by_variable else f"{pair.terms.case_count_header} checked",
        "With a fall in risk",
        "Largest fall in odds",
        "Largest fall in risk (percentage points)",
    ]
    return Table(
        context.add_site_suffix(name, pair.train_site),
        "Falls in risk as a baseline predictor worsens" + ", by predictor" * is_by_variable,
        header,
        rows,
        note,
        is_grouped=is_by_variable,
        is_collapsed=is_by_variable,
        highlighted_label=pair.primary_model_label,
    )


def _build_adjusted_effect_table(pair: SitePairResults, effects: ModelEffects) -> Table:
    context, conflicts = pair.context, direction_findings.find_conflicts(effects)
    rows = []
    for effect in effects.adjusted_effects.to_dicts():
        variable = get_variable(context, effect["variable"])
        rows.append(
            [
                variable.label,
                direction_findings.describe_contrast(variable, effect),
                format_estimate("odds_ratio", effect),
                "Yes" if effect in conflicts else "No",
            ]
        )
    note = (
        "From a weakly penalized logistic regression on the baseline predictors in the training "
        "data, with a linear spline at each median. The values are about the 5th, 50th and 95th "
        "percentiles. A predictor is not adjusted for a grade or score derived from it, nor the "
        f"reverse. In parentheses, simultaneous 95% CIs (Bonferroni, {len(rows)} comparisons), "
        "from the larger of the model-based and the robust standard error, clustered by "
        f"{pair.terms.sampling_units.removesuffix('s')}."
    )
    return Table(
        context.add_site_suffix("adjusted_effects", pair.train_site),
        "Unconstrained odds ratios of the predictors with a direction of risk",
        ["Predictor", "Worse versus better value", "Odds ratio", "Contradicts the direction"],
        rows,
        note,
        is_collapsed=True,
    )
