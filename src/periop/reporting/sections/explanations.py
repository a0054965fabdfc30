"""The explanations section: global feature importance, and attributions for one case."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.study_outputs import StudyExplanations
from periop.reporting import beeswarm, style
from periop.reporting.blocks import Block, Chart, Paragraph, Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import capitalize_first_letter, format_number, format_percent

INPUT_GROUP_LABELS = {"static": "Baseline predictors", "series": "Time series"}
CAUSALITY_WARNING = (
    "Attributions show what a model uses, not what causes {outcome.noun}. A drug given to the "
    "sickest patients will appear harmful (confounding by indication), and attribution is "
    "divided arbitrarily among correlated variables. Changing a variable need not change the risk, "
    "so do not choose a treatment from these figures."
)


def build_section(context: ReportContext) -> Section:
    """Build the importance charts and tables, and the single-case chart, from `context`."""
    blocks: list[Block] = []
    for site, explanations in context.explanations.items():
        title_suffix = (
            f", trained at {context.get_site_title(site)}" if len(context.cohorts) > 1 else ""
        )
        ranked = explanations.importance
        if ranked.is_empty():
            continue
        ranked = ranked.sort("importance", descending=True, maintain_order=True)
        blocks += _build_beeswarm_charts(context, explanations, title_suffix)
        rows = []
        for model in explanations.importance["model"].unique(maintain_order=True):
            model_importance, label = ranked.filter(model=model), context.get_model_label(model)
            method = model_importance["method"][0]
            nonzero = model_importance.filter(pl.col("importance") > 0)
            importance_by_group = {
                title: nonzero.filter(part=group).head(style.MAX_BAR_COUNT)
                for group, title in INPUT_GROUP_LABELS.items()
            }
            importance_by_group = {
                title: group for title, group in importance_by_group.items() if len(group)
            }
            if not importance_by_group:  # the model's predictions are constant
                continue
            blocks.append(
                Chart(
                    context.add_site_suffix(f"importance_{model}", site),
                    f"The most important predictors in {label}{title_suffix}",
                    style.compute_chart_height(max(map(len, importance_by_group.values()))) + 0.15,
                    partial(_draw_importance, importance_by_group, context.line_styles[model][0]),
                    f"Mean absolute attribution by {method}, in calibrated log odds.",
                )
            )
            rows += [
                [
                    label,
                    row["label"],
                    INPUT_GROUP_LABELS[row["part"]],
                    format_number(row["importance"], 4),
                ]
                for row in model_importance.to_dicts()
            ]
        header = ["Model", "Variable", "Kind", "Mean absolute attribution"]
        name = context.add_site_suffix("importance", site)
        title = f"Importance of each predictor{title_suffix}"
        blocks.append(Table(name, title, header, rows, is_grouped=True, is_collapsed=True))
        blocks.append(_build_completeness_table(context, explanations, title_suffix))
        if explanations.case_attributions.height:
            blocks.append(_build_single_case_chart(context, explanations, title_suffix))
    if blocks:
        blocks.insert(
            0,
            Paragraph(
                CAUSALITY_WARNING.format(outcome=context.terms.outcome),
                "Explanations are not causal",
                is_warning=True,
            ),
        )
    return Section("explanations", "Explanations", "", blocks)


def _build_beeswarm_charts(
    context: ReportContext, explanations: StudyExplanations, title_suffix: str
) -> list[Chart]:
    """Return the recommended model's beeswarm, or nothing if too few patients were explained."""
    if explanations.sample_attributions.is_empty() or context.predictors is None:
        return []
    group_size = max(MIN_PATIENT_COUNT, context.suppression.min_count)
    dots = beeswarm.aggregate_attributions(explanations.sample_attributions, group_size)
    if not (labels := beeswarm.select_beeswarm_variables(dots)):
        return []
    terms, method = context.get_terminology(explanations.site), dots["method"][0]
    quantity = "Attribution" if "gradients" in method else "SHAP value"
    note = (
        f"Attributions by {method}, relative to their mean in the sampled {terms.sampling_units}. "
        f"Each is a dot, jittered around the mean of at least {group_size} with a similar value "
        "and attribution, so none shows an individual. Colour gives the level or quintile of the "
        f"value{', or of a time series’ mean or total' * bool(context.predictors.series)}. Grey "
        "marks values that are missing, rare or unordered."
    )
    model_label = context.get_model_label(context.developments[explanations.site].recommended_model)
    axis_label = f"{quantity} (log odds of {style.truncate_label(terms.outcome.inline_label, 50)})"
    return [
        Chart(
            context.add_site_suffix("shap_beeswarm", explanations.site),
            f"{quantity}s of the most important predictors in {model_label}{title_suffix}",
            max(1.8, 0.7 + 0.26 * len(labels)),
            partial(beeswarm.draw_beeswarm, dots, labels, axis_label),
            note,
        )
    ]


def _build_completeness_table(
    context: ReportContext, explanations: StudyExplanations, title_suffix: str
) -> Table:
    rows = [
        [
            context.get_model_label(row["model"]),
            capitalize_first_letter(row["method"]),
            context.suppression.format_count(row["cases"]),
            *(format_number(row[error], 4) for error in ("mean_error", "max_error")),
        ]
        for row in explanations.completeness.to_dicts()
    ]
    return Table(
        context.add_site_suffix("completeness", explanations.site),
        f"Completeness: error between the sum of the attributions and the prediction{title_suffix}",
        [
            "Model",
            "Method",
            context.get_terminology(explanations.site).case_count_header,
            "Mean error",
            "Largest error",
        ],
        rows,
        "Errors are in log odds.",
        is_collapsed=True,
    )


def _draw_importance(
    importance_by_group: dict[str, pl.DataFrame], color: str, figure: Figure
) -> None:
    panels = figure.subplots(1, len(importance_by_group), squeeze=False, sharex=True)[0]
    for axes, (title, importance) in zip(panels, importance_by_group.items(), strict=True):
        max_label_length = 56 if len(importance_by_group) == 1 else 42
        labels = importance["label"].to_list()
        style.draw_horizontal_bars(
            axes, labels, importance["importance"], max_label_length, color=color
        )
        axes.set(
            title=title if len(importance_by_group) > 1 else "", xlabel="Attribution (log odds)"
        )
        axes.set_ylim(max(map(len, importance_by_group.values())) - 0.4, -0.6)
        style.set_sparse_ticks(axes.xaxis)


def _build_single_case_chart(
    context: ReportContext, explanations: StudyExplanations, title_suffix: str
) -> Chart:
    expert_weights = explanations.case_expert_weights
    risk_note = (
        f" The predicted risk was {format_percent(expert_weights['risk'][0])}."
        if expert_weights.height
        else ""
    )
    return Chart(
        context.add_site_suffix("explained_case", explanations.site),
        f"One {context.get_terminology(explanations.site).case_noun} explained{title_suffix}",
        5.6 if explanations.case_attributions["minute"].count() else 2.6,
        partial(_draw_case_explanation, explanations),
        "Positive attributions (red) raised the predicted risk and negative ones (blue) lowered "
        f"it, in log odds.{risk_note}",
        is_single_case=True,
    )


def _select_top_attributions(attributions: pl.DataFrame, max_count: int) -> pl.DataFrame:
    value = pl.col("attribution")
    totals = attributions.group_by("label", maintain_order=True).agg(
        value.sum(), size=value.abs().sum()
    )
    return totals.sort("size", descending=True, maintain_order=True).head(max_count)


def _draw_case_explanation(explanations: StudyExplanations, figure: Figure) -> None:
    series = explanations.case_attributions.filter(pl.col("minute").is_not_null())
    static = _select_top_attributions(
        explanations.case_attributions.filter(pl.col("minute").is_null()), 10
    )
    expert_weights = explanations.case_expert_weights
    bottom_row = ["static"] * 2 * (static.height > 0) + ["experts"] * (expert_weights.height > 0)
    mosaic = [
        row
        for row in (["series"] * max(len(bottom_row), 1) * (series.height > 0), bottom_row)
        if row
    ]
    panels = figure.subplot_mosaic(mosaic, height_ratios=[3, 2][: len(mosaic)])  # type: ignore[arg-type]
    if series.height:
        _draw_attribution_heatmap(panels["series"], series)
    if static.height:
        values, axes = static["attribution"].to_numpy(), panels["static"]
        colors = np.where(values > 0, "#b2182b", "#2166ac")
        style.draw_horizontal_bars(axes, static["label"].to_list(), values, color=colors)
        axes.set(title="Baseline and summary predictors", xlabel="Attribution (log odds)")
    if expert_weights.height:
        axes = panels["experts"]
        axes.bar(expert_weights["expert"], expert_weights["weight"], color=style.MUTED_COLOR)
        axes.set(
            title="Routing weights", xlabel="Expert", xticks=expert_weights["expert"], ylim=(0, 1)
        )
        style.set_percent_formatter(axes.yaxis)


def _draw_attribution_heatmap(axes: Axes, series_attributions: pl.DataFrame) -> None:
    labels = _select_top_attributions(series_attributions, style.MAX_BAR_COUNT)["label"].to_list()
    minutes = series_attributions["minute"].unique().sort().to_numpy()
    step = np.diff(minutes).min() if len(minutes) > 1 else 1
    grid = np.zeros((len(labels), round((minutes[-1] - minutes[0]) / step) + 1))
    for label, minute, value in series_attributions.select("label", "minute", "attribution").rows():
        if label in labels:
            grid[labels.index(label), round((minute - minutes[0]) / step)] += value
    color_limit = np.abs(grid).max() or 1
    extent = (minutes[0], minutes[-1] + step, len(labels) - 0.5, -0.5)
    image = axes.imshow(
        grid,
        cmap="RdBu_r",
        vmin=-color_limit,
        vmax=color_limit,
        aspect="auto",
        extent=extent,
        interpolation="none",
    )
    style.set_row_labels(axes, labels)
    axes.grid(visible=False)
    axes.set(title=INPUT_GROUP_LABELS["series"], xlabel="Minutes from the start")
    axes.figure.colorbar(image, ax=axes, label="Attribution (log odds)", aspect=30, pad=0.02)
