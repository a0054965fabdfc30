"""The subsections of Results on discrimination, calibration and the comparators."""

from dataclasses import replace

from periop.reporting.blocks import Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.findings import get_row_with_interval, is_miscalibrated
from periop.reporting.formatting import format_metric_value, join_with_and
from periop.reporting.manuscript.document import (
    Passage,
    Sentence,
    Subsection,
    cite_exhibits,
    refer_to_exhibit,
)
from periop.reporting.manuscript.exhibits import ExhibitRegistry, drop_columns
from periop.reporting.manuscript.phrases import (
    describe_paired_cases,
    describe_sample,
    describe_setting,
    describe_timing,
    is_lead_pair,
    list_main_pairs,
    name_primary_model,
    state_auroc_difference,
    state_estimate,
)
from periop.reporting.model_calibration import get_model_calibration_name
from periop.reporting.result_tables import get_metric_headers
from periop.reporting.score_calibration import iter_score_comparisons
from periop.reporting.sections.clinical_scores import has_small_outcome_count

# What a value below and above 1 says about the predicted risks.
MISCALIBRATION_DIRECTIONS = {
    "observed_expected": ("too high on average", "too low on average"),
    "calibration_slope": ("too extreme", "too moderate"),
}


def build_performance(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe the performance of each pair of sites in `context`, citing from `registry`."""
    passages = [Passage.from_sentences([describe_timing(context)])]
    for pair in context.site_pairs:
        if pair.is_suppressed:
            outcome = pair.terms.outcome
            text = (
                f"{describe_setting(pair)}, there were fewer than {context.suppression.min_count} "
                f"{outcome.events} or {outcome.non_events}, so no results are reported."
            )
            passages.append(Passage([text]))
        else:
            passages.append(Passage.from_sentences(_describe_pair(pair, registry)))
    if context.reportable_pairs:
        calibration = _select_calibration_columns(context, registry)
        tables = (calibration, "overall_accuracy", "folds_and_repeats", "evaluated")
        clause = "The supplement gives further measures, and the numbers in each analysis"
        passages.append(Passage(cite_exhibits(clause, *map(registry.add_table, tables))))
    return Subsection("Model performance", passages, "21 23a")


def _select_calibration_columns(context: ReportContext, registry: ExhibitRegistry) -> Table | None:
    if not (table := registry.get_table("calibration")):
        return None
    note = (
        "Calibration-in-the-large is the intercept with the slope fixed at 1. ICI, integrated "
        f"calibration index. {context.confidence_interval_note}{context.coverage_note}"
    )
    table = drop_columns(table, get_metric_headers(["calibration_intercept", "ece"]))
    return replace(table, note=note)


def describe_discrimination(pair: SitePairResults) -> str:
    """Return a clause with the setting of `pair` and the AUROC of its primary model."""
    results = pair.get_rows_by_metric("metrics", model=pair.primary_model)
    return (
        f"{describe_setting(pair)} ({describe_sample(pair)}), the AUROC of "
        f"{name_primary_model(pair)} was {state_estimate(results, 'auroc')}"
    )


def describe_calibration(pair: SitePairResults) -> str:
    """Return a clause with the O/E ratio and the slope of the primary model of `pair`."""
    results = pair.get_rows_by_metric("metrics", model=pair.primary_model)
    clause = (
        f"The ratio of observed to expected {pair.terms.outcome.events} was "
        f"{state_estimate(results, 'observed_expected')} and the calibration slope was "
        f"{state_estimate(results, 'calibration_slope')}"
    )
    errors = [
        directions[row["value"] > 1]
        for metric, directions in MISCALIBRATION_DIRECTIONS.items()
        if (row := get_row_with_interval(results.get(metric))) and is_miscalibrated(row)
    ]
    return f"{clause}, so the predicted risks were {join_with_and(errors)}" if errors else clause


def _describe_pair(pair: SitePairResults, registry: ExhibitRegistry) -> list[Sentence]:
    results = pair.get_rows_by_metric("metrics", model=pair.primary_model)
    has_figures = pair.train_site == pair.context.reportable_pairs[0].train_site
    roc_name = pair.add_pair_suffix("roc_and_precision_recall")
    return [
        cite_exhibits(
            f"{describe_discrimination(pair)}. Its average precision was "
            f"{state_estimate(results, 'auprc')} and its Brier score "
            f"{state_estimate(results, 'brier')}",
            registry.add_table("performance", is_main=True),
            registry.add_figure(roc_name, is_main=is_lead_pair(pair)) if has_figures else None,
        ),
        cite_exhibits(
            describe_calibration(pair),
            registry.add_figure(get_model_calibration_name(pair), is_main=has_figures),
        ),
        *_compare_models(pair, registry),
    ]


def _compare_models(pair: SitePairResults, registry: ExhibitRegistry) -> list[Sentence]:
    aurocs = {
        row["model"]: row["value"]
        for row in pair.get_rows("metrics", metric="auroc")
        if row["model"] in pair.model_labels.keys() - {pair.primary_model, "asa"}
        and row["value"] is not None
    }
    clauses = []
    if aurocs:
        lowest, highest = (
            f"{format_metric_value('auroc', aurocs[model])} for {pair.context.name_model(model)}"
            for model in (min(aurocs, key=aurocs.__getitem__), max(aurocs, key=aurocs.__getitem__))
        )
        clauses.append(
            f"By comparison, the AUROC was {lowest}"
            if lowest == highest
            else f"The AUROCs of the other models ranged from {lowest} to {highest}"
        )
    for row in pair.get_rows(
        "differences", model=pair.primary_model, reference="asa", method="delong"
    ):
        clauses.append(
            f"In {describe_paired_cases(pair, row)} with a recorded ASA class, the AUROC of "
            f"{pair.context.name_model(pair.primary_model)} minus that of the class alone was "
            f"{state_auroc_difference(row)}"
        )
    return [cite_exhibits(". ".join(clauses), registry.add_table("differences"))] if clauses else []


def build_score_comparison(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Compare the primary model of `context` with clinical scores, citing from `registry`."""
    passages = []
    for pair in list_main_pairs(context):
        passages += [
            Passage.from_sentences(_compare_score_discrimination(pair, registry)),
            Passage.from_sentences(_compare_score_calibration(pair, registry)),
        ]
    if any(passage.spans for passage in passages):
        exhibit = registry.add_table("score_notes")
        predicate = "states how scores were approximated, and why any were not computed"
        passages.append(Passage(refer_to_exhibit(exhibit, predicate)))
    return Subsection("Comparison with clinical scores", passages)


def _compare_score_discrimination(
    pair: SitePairResults, registry: ExhibitRegistry
) -> list[Sentence]:
    approximated = set(pair.get_table("scores", approximated=True)["score"])
    differences = [
        f"{state_auroc_difference(row)} for {row['label']}"
        + " (approximated)" * (row["score"] in approximated)
        + f" in {pair.format_case_count(row)} {pair.terms.case_plural}"
        * (not pair.is_small_subset(row))
        for row in pair.get_rows("score_differences", model=pair.primary_model, metric="auroc")
        if row["value"] is not None and not has_small_outcome_count(pair, row)
    ]
    if not differences:
        return []
    clause = (
        f"{describe_setting(pair)}, {name_primary_model(pair)} was compared with each score on the "
        f"{pair.terms.case_plural} that both could score"
    )
    exhibits = (
        registry.add_table("score_differences", is_main=True),
        registry.add_table("clinical_scores"),
    )
    return [
        cite_exhibits(clause, *exhibits),
        f"The difference in AUROC, model minus score, was {'; '.join(differences)}.",
    ]


def _compare_score_calibration(pair: SitePairResults, registry: ExhibitRegistry) -> list[Sentence]:
    sentences: list[Sentence] = []
    for comparison in iter_score_comparisons(pair):
        label = comparison.row["label"]
        score, model = map(comparison.get_results, ("score", "model"))
        clause = (
            f"In {describe_paired_cases(pair, comparison.row)} with a {label} risk, the ratio of "
            f"observed to expected {pair.terms.outcome.events} was "
            f"{state_estimate(score, 'observed_expected')} for {label} and "
            f"{state_estimate(model, 'observed_expected')} for the model; the calibration slopes "
            f"were {state_estimate(score, 'calibration_slope')} and "
            f"{state_estimate(model, 'calibration_slope')}"
        )
        exhibits = (
            registry.add_table("score_calibration"),
            registry.add_figure(comparison.chart_name),
        )
        sentences += [cite_exhibits(clause, *exhibits), comparison.row["caveat"]]
    return sentences


def build_site_comparison(context: ReportContext, registry: ExhibitRegistry) -> Subsection:
    """Describe the differences between the sites of `context`, citing from `registry`."""
    sentences: list[Sentence] = [
        refer_to_exhibit(
            registry.add_figure("site_matrix", is_main=True),
            "compares discrimination and calibration between the sites",
        )
    ]
    for pair in context.reportable_pairs:
        sites = join_with_and(map(context.get_site_title, (pair.train_site, pair.test_site)))
        figure = registry.add_figure(pair.add_pair_suffix("cohort_differences"))
        predicate = f"shows the largest differences in case mix between {sites}"
        sentences.append(refer_to_exhibit(figure, predicate))
    for pair in list_main_pairs(context):
        before, after = (
            pair.get_rows_by_metric("recalibration", model=pair.primary_model, stage=stage)
            for stage in ("before", "after")
        )
        if after and after["observed_expected"]["value"] is not None:
            clause = (
                f"At {context.get_site_title(pair.test_site)}, cross-validated logistic "
                f"recalibration changed the ratio of observed to expected "
                f"{pair.terms.outcome.events} from {state_estimate(before, 'observed_expected')} "
                f"to {state_estimate(after, 'observed_expected')}, and the calibration slope from "
                f"{state_estimate(before, 'calibration_slope')} to "
                f"{state_estimate(after, 'calibration_slope')}"
            )
            sentences.append(cite_exhibits(clause, registry.add_table("recalibration")))
    passages = [Passage.from_sentences(sentences)]
    return Subsection("Transportability and recalibration", passages, "16 23b 24")
