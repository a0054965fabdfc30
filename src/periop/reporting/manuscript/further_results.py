"""The subsections of Results on clinical utility, landmarks, subgroups and sensitivity analyses."""

from dataclasses import replace
from itertools import groupby

from periop.reporting.context import ReportContext, ResultRow, SitePairResults
from periop.reporting.findings import get_row_with_interval
from periop.reporting.formatting import (
    format_inline_label,
    format_metric_value,
    format_percent,
    format_variable_label,
    join_with_and,
)
from periop.reporting.landmark_results import TimeUnit, get_pair_table, suppress_small_cells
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
    is_lead_pair,
    label_interval,
    list_main_pairs,
    name_primary_model,
    state_estimate,
)
from periop.reporting.result_tables import get_metric_headers
from periop.reporting.sections.subgroups import iter_subgroup_results
from periop.reporting.sections.thresholds import has_small_cell


def build_clinical_utility(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe the net benefit, alerts and risk tiers in `context`, citing from `registry`."""
    passages = [
        Passage.from_sentences(
            describe(pair, registry)
            for describe in (_describe_net_benefit, _describe_alerts, _describe_risk_tiers)
        )
        for pair in list_main_pairs(context)
    ]
    return Subsection("Clinical utility", passages)


def find_useful_thresholds(curve: list[ResultRow]) -> list[float]:
    """Return the longest run of thresholds at which `curve` is above treat all and treat none."""

    def is_useful(row: ResultRow) -> bool:
        # The tolerance absorbs rounding where the model treats all.
        return (row["net_benefit"] or 0) > max(row["treat_all"], 0) + 1e-12

    runs = [[row["threshold"] for row in rows] for key, rows in groupby(curve, is_useful) if key]
    return max(runs, key=len, default=[])


def _describe_net_benefit(pair: SitePairResults, registry: ExhibitRegistry) -> Sentence:
    if not (curve := pair.get_rows("decision_curves", model=pair.primary_model)):
        return ""
    examined = " to ".join(format_percent(curve[index]["threshold"]) for index in (0, -1))
    useful = find_useful_thresholds(curve)
    extent = f"at none of the threshold probabilities examined, from {examined}"
    if len(useful) == len(curve):
        extent = f"at every threshold probability examined, from {examined}"
    elif useful:
        extent = (
            f"at threshold probabilities from {format_percent(useful[0])} to "
            f"{format_percent(useful[-1])}, within an examined range of {examined}"
        )
    clause = (
        f"{describe_setting(pair)}, the estimated net benefit of {name_primary_model(pair)} "
        f"exceeded that of both treating all and treating none {extent}"
    )
    name = pair.add_pair_suffix("decision_curves")
    return cite_exhibits(clause, registry.add_figure(name, is_main=is_lead_pair(pair)))


def _describe_alerts(pair: SitePairResults, registry: ExhibitRegistry) -> Sentence:
    table = registry.add_table(pair.add_pair_suffix("thresholds"), is_main=is_lead_pair(pair))
    rule = pair.context.parameters.thresholds.alert_rule
    results = pair.get_rows_by_metric("operating_points", model=pair.primary_model, rule=rule)
    if not results or has_small_cell(pair, results):
        return refer_to_exhibit(table, "gives the classification at each threshold")
    row = results["sensitivity"]
    details = " (the median over folds)" * pair.is_cross_validated
    details += f", selected from few {pair.terms.outcome.events} or alerts" * (not row["supported"])
    clause = (
        f"At the main threshold, a risk of {format_percent(row['threshold'])}{details}, "
        f"sensitivity was {state_estimate(results, 'sensitivity')}, specificity "
        f"{state_estimate(results, 'specificity')} and positive predictive value "
        f"{state_estimate(results, 'ppv')}"
    )
    return cite_exhibits(clause, table)


def _describe_risk_tiers(pair: SitePairResults, registry: ExhibitRegistry) -> Sentence:
    rates = []
    for label, *_, rate in registry.get_pair_rows("risk_tiers", pair):
        tier, risk_range = label.removeprefix(f"{pair.primary_model_label}: ").split(", ")
        if rate[0].isdigit():
            rates.append(f"{label_interval(rate)} at {tier} risk ({risk_range})")
    if not rates:
        return ""
    observed_rate = pair.terms.outcome.observed_rate
    clause = f"By tier of predicted risk, {observed_rate} was {join_with_and(rates)}"
    return cite_exhibits(clause, registry.add_table("risk_tiers"))


def build_landmark_results(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe the performance by elapsed time in `context`, citing from `registry`."""
    passages, terms = [], context.terms
    landmarks = suppress_small_cells(context, context.landmarks)
    for pair in list_main_pairs(context) if context.predicts_during_surgery else ():
        rows = get_pair_table(pair, landmarks.metrics, model=pair.primary_model, metric="auroc")
        aurocs = {row["minute"]: row for row in rows.to_dicts() if get_row_with_interval(row)}
        estimates = "not estimable at any landmark"
        if aurocs:
            unit = TimeUnit.from_minutes(landmarks.sizes["minute"])
            estimates = join_with_and(
                f"{state_estimate({'auroc': aurocs[minute]}, 'auroc')} at "
                + unit.format_with_symbol(minute)
                for minute in sorted({min(aurocs), max(aurocs)})
            )
        name = pair.add_pair_suffix("performance_by_elapsed_time")
        sentences = [
            cite_exhibits(
                f"{describe_setting(pair)}, among the {terms.case_plural} still under way, the "
                f"AUROC of {name_primary_model(pair)} was {estimates}",
                registry.add_figure(name, is_main=is_lead_pair(pair)),
                registry.add_table(name),
            ),
            refer_to_exhibit(
                registry.add_table("alerts_per_case"), "counts the alerts raised at any time"
            ),
        ]
        passages.append(Passage.from_sentences(sentences))
    return Subsection(f"Risk during {terms.period_name}", passages)


def build_subgroup_results(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe the subgroups and the sensitivity analyses in `context`, citing from `registry`."""
    passages = [
        Passage.from_sentences(
            [*_describe_subgroups(pair, registry), _describe_sensitivity_analyses(pair, registry)]
        )
        for pair in list_main_pairs(context)
    ]
    if context.reportable_pairs and context.evaluation.subgroups.height:
        passages.append(Passage([AuthorPrompt("state why these subgroups were examined")]))
    return Subsection("Subgroup and sensitivity analyses", passages, "14 23a 27a")


def _describe_subgroups(pair: SitePairResults, registry: ExhibitRegistry) -> list[Sentence]:
    name, outcome = pair.add_pair_suffix("subgroups"), pair.terms.outcome
    if not (table := registry.get_table(name)):
        return []
    subgroups = list(iter_subgroup_results(pair, pair.primary_model))
    aurocs = [results["auroc"] for _, results in subgroups if results]
    aurocs = sorted((row for row in aurocs if row["value"] is not None), key=lambda r: r["value"])
    if not aurocs:
        return [f"{describe_setting(pair)}, no subgroup was large enough to report its AUROC."]
    clause = (
        f"{describe_setting(pair)}, the AUROC could be reported in {len(aurocs)} of "
        f"{len(subgroups)} exploratory subgroups"
    )
    if len(aurocs) > 1:
        lowest, highest = (
            f"{format_metric_value('auroc', row['value'])} "
            f"({format_variable_label(row['variable'])} “{row['level']}”)"
            for row in (aurocs[0], aurocs[-1])
        )
        clause += f", where it ranged from {lowest} to {highest}"
    table = drop_columns(table, get_metric_headers(["auprc", "missed_deaths"], outcome))
    table = replace(table, note=table.note.replace(f" and missed {outcome.events} are", " is"))
    return [cite_exhibits(clause, registry.add_figure(name), registry.add_table(table))]


def _describe_sensitivity_analyses(pair: SitePairResults, registry: ExhibitRegistry) -> Sentence:
    _, *rows = registry.get_pair_rows("robustness", pair) or [()]  # the first has all cases
    prefix = f"{pair.primary_model_label}: "
    estimates = [
        f"{format_inline_label(label.removeprefix(prefix))}, {label_interval(auroc)}"
        for label, _, _, auroc, *_ in rows
        if auroc[0].isdigit()
    ]
    if not estimates:
        return ""
    clause = f"Sensitivity analyses without refitting gave these AUROCs: {'; '.join(estimates)}"
    return cite_exhibits(clause, registry.add_table("robustness"))
