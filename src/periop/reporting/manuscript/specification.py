"""The parts of the manuscript that present the models themselves."""

from functools import partial

import polars as pl

from periop.reporting.blocks import Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import (
    format_difference,
    format_metric_value,
    format_variable_label,
    join_with_and,
)
from periop.reporting.manuscript.document import (
    AuthorPrompt,
    Passage,
    Sentence,
    Subsection,
    cite_exhibits,
    refer_to_exhibit,
)
from periop.reporting.manuscript.exhibits import ExhibitRegistry, drop_columns
from periop.reporting.manuscript.phrases import (
    describe_setting,
    label_interval,
    state_auroc_difference,
    state_estimate,
)

MAX_LISTED_PREDICTORS = 5
MAX_PRINTED_COLUMNS = 150  # a longer specification stays in the report's CSV files


def _get_development_pair(context: ReportContext) -> SitePairResults | None:
    """Return the internal validation of the first training site that has reportable results."""
    return next((pair for pair in context.reportable_pairs if not pair.is_external), None)


def _get_origin(context: ReportContext) -> str:
    """Return a run-in heading that names the training site, if `context` has several."""
    pair = _get_development_pair(context)
    if not pair or len(context.developments) == 1:
        return ""
    return f"Developed at {context.get_site_title(pair.train_site)}"


def build_compact_model(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Present the compact model of `context`, if it has one, citing from `registry`."""
    pair = _get_development_pair(context)
    if not (pair and context.predictors) or not (
        summary := context.developments[pair.train_site].compact
    ):
        return Subsection("", [])
    add_suffix = partial(context.add_site_suffix, site=pair.train_site)
    labels = [
        format_variable_label(context.predictors.labels[name])
        for name in summary.equation.input_names
    ]
    inputs = cite_exhibits(
        f"The {'final ' * pair.is_cross_validated}compact model used "
        + join_with_and(labels or ["no predictor"]),
        registry.add_table(add_suffix("compact_odds_ratios"), is_main=True),
    )
    equation = registry.add_table(add_suffix("compact_equation"))
    nomogram = registry.add_figure(add_suffix("compact_nomogram"), is_main=True)
    results = {row["name"]: row for row in summary.points_results.to_dicts()}
    difference = label_interval(format_difference("auroc", results["difference"]))
    points = cite_exhibits(
        f"The integer points table had an AUROC of "
        f"{format_metric_value('auroc', results['points']['value'])}, which differed from that of "
        f"the equation by {difference}",
        registry.add_table(add_suffix("compact_points")),
        registry.add_table(add_suffix("compact_points_risk")),
    )
    sentences: list[Sentence] = [
        inputs,
        cite_exhibits("Its risk can be computed by hand", equation, nomogram),
        _describe_compact_performance(pair),
        points,
    ]
    return Subsection(
        "Compact model", [Passage.from_sentences(sentences, _get_origin(context))], "22"
    )


def _describe_compact_performance(pair: SitePairResults) -> str:
    auroc = state_estimate(pair.get_rows_by_metric("metrics", model="compact"), "auroc")
    text = f"{describe_setting(pair)}, its AUROC was {auroc}"
    if pair.is_cross_validated:
        text += ", with the predictors selected again in each fold"
    keys = {"model": "compact", "reference": pair.primary_model, "method": "delong"}
    for row in pair.get_rows("differences", **keys):
        text += (
            f"; the difference from {pair.context.name_model(pair.primary_model)} was "
            + state_auroc_difference(row)
        )
    return f"{text}."


def build_predictor_effects(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe how the models of `context` use their predictors, citing from `registry`."""
    sentences: list[Sentence] = []
    if pair := _get_development_pair(context):
        add_suffix = partial(context.add_site_suffix, site=pair.train_site)
        sentences += [
            _describe_importance(pair, registry),
            refer_to_exhibit(
                registry.add_figure(add_suffix("effect_plots"), is_main=True),
                "shows how the predicted odds change with each of the main baseline predictors",
            ),
            refer_to_exhibit(
                registry.add_figure(add_suffix("shap_beeswarm")),
                "shows the distribution of the attributions",
            ),
        ]
        sentences += ["These describe the models, and are not causal effects."] * any(sentences)
        sentences += [
            refer_to_exhibit(
                registry.add_table(add_suffix("direction_checks")),
                "reports any fall in risk as a predictor worsened",
            ),
            _describe_direction_conflicts(registry, add_suffix("adjusted_effects")),
        ]
    return Subsection(
        "Predictor effects", [Passage.from_sentences(sentences, _get_origin(context))]
    )


def _describe_direction_conflicts(registry: ExhibitRegistry, table_name: str) -> Sentence:
    if not (table := registry.get_table(table_name)):
        return ""
    conflicts = [
        f"{format_variable_label(label)} (adjusted odds ratio for {comparison}, "
        + odds_ratio.replace(" (", "; simultaneous 95% CI ")
        for label, comparison, odds_ratio, is_conflict in table.rows
        if is_conflict == "Yes"
    ]
    clause = "The training data did not clearly contradict any assumed direction of risk"
    if conflicts:
        clause = "The training data contradicted the assumed direction of risk for "
        clause += join_with_and(conflicts)
    return cite_exhibits(clause, registry.add_table(table))


def _describe_importance(pair: SitePairResults, registry: ExhibitRegistry) -> Sentence:
    context = pair.context
    explanations = context.explanations.get(pair.train_site)
    if not explanations or explanations.importance.is_empty():
        return ""
    importance = explanations.importance.filter(pl.col("importance") > 0)
    if not (models := importance["model"].to_list()):
        return ""
    model = pair.primary_model if pair.primary_model in models else models[0]
    ranked = importance.filter(model=model).sort("importance", descending=True, maintain_order=True)
    labels = ranked["label"].unique(maintain_order=True).head(MAX_LISTED_PREDICTORS)
    clause = (
        f"The largest mean absolute attributions in {context.name_model(model)} were those of "
        + join_with_and(map(format_variable_label, labels))
    )
    name = context.add_site_suffix(f"importance_{model}", pair.train_site)
    return cite_exhibits(clause, registry.add_figure(name))


def build_specification(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Give the formulas and tables of the regressions of `context`, if they are short enough.

    The tables are numbered in `registry`.
    """
    if not (pair := _get_development_pair(context)):
        return Subsection("", [])
    add_suffix = partial(context.add_site_suffix, site=pair.train_site)
    transformations = registry.get_table(add_suffix("model_transformations"))
    if not transformations or len(transformations.rows) > MAX_PRINTED_COLUMNS:
        request = "supply the model’s bundle"
        request += " and the report’s tables/model_*.csv" * bool(transformations)
        passage = Passage([AuthorPrompt(f"{request} as supplementary files")])
        return Subsection("", [passage], "12b 22", "Author adds the supplementary files")
    tables: list[Table | str] = [
        drop_columns(transformations, ["Variable"]),
        *(add_suffix(f"model_coefficients_{model}") for model in pair.model_labels),
        add_suffix("model_constants"),
    ]
    clause = (
        "The supplement gives the transformation of each input, and each regression’s constants"
    )
    citation = Passage(
        cite_exhibits(clause, *map(registry.add_table, tables)), _get_origin(context)
    )
    formulas = [Passage([p.text], p.label) for p in registry.get_paragraphs("specification")]
    return Subsection("", [citation, *formulas], "12b 22")
