"""The rules that derive the summary's findings from the results; see docs/report.md.

Each rule returns a finding and a limitation, or None if it does not apply. The limitation is a
clause for the headline, and is empty if the headline need not mention the finding.
"""

from periop.evaluation.results import format_rule_label
from periop.evaluation.sample_size import compute_min_sample_size
from periop.models.folds import MIN_TEST_DEATHS
from periop.reporting.blocks import FindingRating, SummaryFinding
from periop.reporting.context import ResultRow, SitePairResults
from periop.reporting.direction_findings import assess_direction_conflicts, assess_monotonicity
from periop.reporting.formatting import (
    format_difference,
    format_estimate,
    format_number,
    format_percent,
    get_interval_sign,
    join_with_and,
)
from periop.reporting.sections.clinical_scores import has_small_outcome_count
from periop.reporting.sections.groups import assess_group_heterogeneity
from periop.reporting.sections.sample_size import count_development_sample
from periop.reporting.sections.subgroups import iter_subgroup_results
from periop.reporting.sections.thresholds import has_small_cell

RuleResult = tuple[SummaryFinding, str] | None

AUROC_GRADES = ((0.9, "very good"), (0.8, "good"), (0.7, "moderate"), (0.0, "poor"))
CALIBRATION_TOLERANCE_FACTOR = 1.25  # acceptable deviation of the O/E ratio and slope from 1
MAX_INTERVAL_FACTOR = 1.5  # a CI that extends beyond this factor of 1 is inconclusive


def get_row_with_interval(row: ResultRow | None) -> ResultRow | None:
    """Return `row` if it has a value and both confidence limits, otherwise None."""
    return row if row and None not in (row["value"], row["low"], row["high"]) else None


def _get_primary_metric(pair: SitePairResults, metric: str) -> ResultRow | None:
    return get_row_with_interval(
        pair.get_rows_by_metric("metrics", model=pair.primary_model).get(metric)
    )


def _has_perfect_separation(pair: SitePairResults) -> bool:
    """Test whether the AUROC is 1, which has no CI because all resamples agree."""
    return pair.get_rows_by_metric("metrics", model=pair.primary_model)["auroc"]["value"] == 1


def describe_discrimination(pair: SitePairResults) -> str:
    """Return a verb phrase that grades the discrimination of the primary model of `pair`."""
    if _has_perfect_separation(pair):
        return "has perfect discrimination"
    auroc = _get_primary_metric(pair, "auroc")
    if auroc is None or auroc["low"] <= 0.5:
        return "is not shown to discriminate better than chance"
    grade = next(label for min_auroc, label in AUROC_GRADES if auroc["value"] >= min_auroc)
    return f"has {grade} discrimination"


def _assess_discrimination(pair: SitePairResults) -> RuleResult:
    auroc = _get_primary_metric(pair, "auroc")
    statement = f"It {describe_discrimination(pair)}."
    if _has_perfect_separation(pair):
        evidence = (
            "Its AUROC is 1.000, which suggests data leakage. Check that no predictor encodes the "
            f"outcome, and that the model was not fitted on these {pair.terms.sampling_units}."
        )
        return SummaryFinding("caution", statement, evidence), ""
    if auroc is None:
        evidence = "No CI can be estimated for its AUROC on these data."
        return SummaryFinding("poor", statement, evidence), ""
    rating: FindingRating = "good" if auroc["value"] >= 0.8 else "caution"
    if auroc["low"] <= 0.5 or auroc["value"] < 0.7:
        rating = "poor"
    outcome = pair.terms.outcome
    evidence = (
        f"Its AUROC is {format_estimate('auroc', auroc)}: given one patient who "
        f"{outcome.had_event} and one who {outcome.had_no_event}, it assigns the higher risk to "
        f"the first {format_number(100 * auroc['value'])}% of the time."
    )
    return SummaryFinding(rating, statement, evidence), ""


def _get_auroc_differences(pair: SitePairResults) -> dict[str, ResultRow]:
    """Return the primary model's AUROC minus that of each other model, by model name."""
    rows = pair.get_rows("differences", model=pair.primary_model, metric="auroc", method="delong")
    differences = {row["reference"]: row for row in rows if row["value"] is not None}
    return {
        model: difference for model, difference in differences.items() if model in pair.model_labels
    }


def _assess_difference(
    pair: SitePairResults, comparator_label: str, difference: ResultRow
) -> tuple[SummaryFinding, str]:
    count = "" if pair.is_small_subset(difference) else f"{format_number(difference['cases'])} "
    evidence = (
        f"On the {count}{pair.terms.case_plural} that both score, the difference in AUROC is "
        f"{format_difference('auroc', difference)}."
    )
    if get_interval_sign(difference) > 0:
        finding = SummaryFinding(
            "good", f"It discriminates better than {comparator_label}.", evidence
        )
        return finding, ""
    if get_interval_sign(difference) < 0:
        limitation = f"discriminates worse than {comparator_label}"
        return SummaryFinding("poor", f"It {limitation}.", evidence), f"it {limitation}"
    limitation = f"is not shown to discriminate better than {comparator_label}"
    return SummaryFinding("caution", f"It {limitation}.", evidence), f"it {limitation}"


def _compare_with_asa(pair: SitePairResults) -> RuleResult:
    if (
        pair.primary_model == "asa"
        and pair.train_site in pair.context.developments
        and len(pair.model_labels) > 1
    ):
        evidence = "The ASA class alone was the model recommended from the training data."
        limitation = "no model with more predictors was preferred to it"
        finding = SummaryFinding("poor", "No model was preferred to the ASA class.", evidence)
        return finding, limitation
    difference = _get_auroc_differences(pair).get("asa")
    return _assess_difference(pair, "the ASA class alone", difference) if difference else None


def _compare_with_clinical_scores(pair: SitePairResults) -> RuleResult:
    rows = pair.get_rows("score_differences", model=pair.primary_model, metric="auroc")
    differences = [
        row for row in rows if row["value"] is not None and not has_small_outcome_count(pair, row)
    ]
    if not differences:
        return None
    least_favorable = min(differences, key=lambda row: (get_interval_sign(row), row["value"]))
    finding, limitation = _assess_difference(
        pair, f"the clinical score {least_favorable['label']}", least_favorable
    )
    if (
        get_interval_sign(least_favorable) == 0
        and (asa_result := _compare_with_asa(pair))
        and asa_result[1]
    ):
        limitation = ""  # the headline already has a limitation for ASA, a simpler comparator
    selection_note = (
        f" That is its least favourable result against {len(differences)} scores."
        if len(differences) > 1
        else ""
    )
    finding = SummaryFinding(finding.rating, finding.statement, finding.evidence + selection_note)
    return finding, limitation


def _assess_calibration(pair: SitePairResults) -> RuleResult:
    ratio = _get_primary_metric(pair, "observed_expected")
    slope = _get_primary_metric(pair, "calibration_slope")
    evidence = (
        f"The observed/expected (O/E) ratio is {format_estimate('observed_expected', ratio)} and "
        f"the calibration slope is {format_estimate('calibration_slope', slope)}; the ideal value "
        "of both is 1."
    )
    errors = [
        directions[row["value"] > 1]
        for row, directions in (
            (ratio, ("too high", "too low")),
            (slope, ("too extreme", "too moderate")),
        )
        if row and is_miscalibrated(row)
    ]
    if errors:
        statement = f"It is poorly calibrated: its predicted risks are {join_with_and(errors)}."
        recommendation = " Recalibrate it before communicating any predicted risk."
        finding = SummaryFinding("poor", statement, evidence + recommendation)
        return finding, "it is poorly calibrated"
    if pair.sample_counts["deaths"] < MIN_TEST_DEATHS or not all(
        row
        and _is_within_factor(CALIBRATION_TOLERANCE_FACTOR, row["value"])
        and _is_within_factor(MAX_INTERVAL_FACTOR, row["low"], row["high"])
        for row in (ratio, slope)
    ):
        statement = "These data cannot confirm that it is well calibrated."
        return SummaryFinding("caution", statement, evidence), "its calibration is uncertain"
    intervals_include_one = all(row and row["low"] <= 1 <= row["high"] for row in (ratio, slope))
    statement = f"Its predicted risks agree with {pair.terms.outcome.observed_rate}"
    statement += "." if intervals_include_one else ", though not exactly."
    return SummaryFinding("good", statement, evidence), ""


def is_miscalibrated(row: ResultRow) -> bool:
    """Test whether `row`, an O/E ratio or a slope, is far from 1 with a CI that excludes 1."""
    is_near_one = _is_within_factor(CALIBRATION_TOLERANCE_FACTOR, row["value"])
    return not (is_near_one or row["low"] <= 1 <= row["high"])


def _is_within_factor(factor: float, *values: float) -> bool:
    return all(1 / factor <= value <= factor for value in values)


def _assess_event_count(pair: SitePairResults) -> RuleResult:
    event_count = pair.sample_counts["deaths"]
    if event_count >= MIN_TEST_DEATHS:
        return None
    evidence = (
        f"The evaluation includes {format_number(event_count)}, and {MIN_TEST_DEATHS} is the usual "
        "minimum. Rely on the CIs rather than the point estimates."
    )
    outcome = pair.terms.outcome
    statement = f"There are too few {outcome.events} for firm conclusions."
    limitation = f"the evaluation includes only {outcome.format_event_count(event_count)}"
    return SummaryFinding("caution", statement, evidence), limitation


def _assess_development_size(pair: SitePairResults) -> RuleResult:
    context = pair.context
    if pair.is_external or pair.train_site not in context.developments:
        return None
    parameter_count = context.developments[pair.train_site].candidate_parameter_count
    case_count, event_count = count_development_sample(context, pair.train_site)
    required_count = compute_min_sample_size(parameter_count, event_count / case_count)
    if case_count >= required_count:
        return None
    evidence = (
        f"Riley’s criteria require {format_number(required_count)} {pair.terms.case_plural} to fit "
        f"{format_number(parameter_count)} parameters, and there were {format_number(case_count)}. "
        "The model may be unstable: another sample could give a different one."
    )
    return SummaryFinding("caution", "The development sample is small.", evidence), ""


def _summarize_alerts(pair: SitePairResults) -> RuleResult:
    rules = list(pair.iter_groups("operating_points", "rule", model=pair.primary_model))
    alert_rule = pair.context.parameters.thresholds.alert_rule
    rules.sort(key=lambda rule: (rule[0]["origin"] != "given", rule[0]["rule"] != alert_rule))
    if not rules or has_small_cell(pair, rules[0][1]):
        return None
    first_row, results = rules[0]
    values = {metric: row["value"] for metric, row in results.items()}
    if values["ppv"] is None or values["sensitivity"] is None:
        return None
    events = pair.terms.outcome.events
    statement = (
        f"An alert would detect {format_number(100 * values['sensitivity'])}% of {events}, at "
        f"{format_number(values['false_alerts_per_1000'])} false alerts per 1,000 "
        f"{pair.terms.case_plural}."
    )
    origin = {
        "frozen": f"was fixed without these {pair.terms.sampling_units}",
        "given": "was specified by the user",
        "these_data": "was chosen on these same data, so the result has an optimistic bias",
    }[first_row["origin"]]
    if pair.is_in_sample:
        origin = f"was fixed on training data that overlap these {pair.terms.sampling_units}"
    elif pair.is_cross_validated:
        origin = (
            f"is the median over folds, each fixed without its test {pair.terms.sampling_units}"
        )
    evidence = (
        f"The positive predictive value is {format_percent(values['ppv'])}. The threshold, a risk "
        f"of {format_percent(first_row['threshold'])}, {origin}"
    )
    if first_row["origin"] != "given":
        evidence += f" (rule: {format_rule_label(first_row['rule'])})"
    evidence += "." + f" Too few {events} or alerts support that choice." * (
        not first_row["supported"]
    )
    return SummaryFinding("plain", statement, evidence), ""


def _assess_subgroups(pair: SitePairResults) -> RuleResult:
    overall_auroc = _get_primary_metric(pair, "auroc")
    if overall_auroc is None or overall_auroc["low"] <= 0.5:
        return None
    inconclusive_subgroups = [
        f"{first_row['level']} ({first_row['variable']}; AUROC {format_number(auroc['value'], 2)})"
        for first_row, results in iter_subgroup_results(pair, pair.primary_model)
        if results and (auroc := get_row_with_interval(results["auroc"])) and auroc["low"] <= 0.5
    ]
    if not inconclusive_subgroups:
        return None
    statement = "In some subgroups it is not shown to discriminate better than chance."
    evidence = f"They are {join_with_and(inconclusive_subgroups)}. This analysis is exploratory."
    return SummaryFinding("caution", statement, evidence), ""


def _assess_model_selection(pair: SitePairResults) -> RuleResult:
    development = pair.context.developments.get(pair.train_site)
    units = pair.terms.sampling_units
    duplicates = (
        [model.name for model in development.models if model.sole_member] if development else []
    )
    model_count = len([model for model in pair.model_labels if model not in duplicates])
    if model_count == 1:
        return None
    statement = f"It was chosen from {model_count} models"
    if development is None or development.recommended_model != pair.primary_model:
        statement = (
            f"It has the highest AUROC of {model_count} models here, so that AUROC has an "
            "optimistic bias."
        )
    elif pair.is_cross_validated:
        statement += f" using all {units}, so its results may have an optimistic bias."
    elif pair.is_in_sample:
        statement += f" on training data that overlap these {units}."
    else:
        statement += f" without these {units}."
    differences = _get_auroc_differences(pair)
    signs = [
        (pair.model_labels[model], get_interval_sign(row)) for model, row in differences.items()
    ]
    superior_labels = [label for label, sign in signs if sign < 0]
    similar_labels = [label for label, sign in signs if sign == 0]
    evidence = []
    if superior_labels:
        evidence.append(f"{join_with_and(superior_labels)} discriminated better in these {units}.")
    if similar_labels:
        evidence.append(f"Its AUROC is not clearly different from {join_with_and(similar_labels)}.")
    if differences and not evidence:
        evidence = ["Its AUROC is clearly above that of each model compared with it."]
    finding = SummaryFinding(
        "caution" if superior_labels else "plain", statement, " ".join(evidence)
    )
    return finding, ""


def _assess_external_validity(pair: SitePairResults) -> RuleResult:
    if pair.has_supplied_predictions:
        evidence = (
            f"If the model was fitted on these {pair.terms.sampling_units}, every result has an "
            "optimistic bias."
        )
        finding = SummaryFinding("plain", "The origin of the predicted risks is unknown.", evidence)
        return finding, ""
    if any(other.is_external and not other.is_in_sample for other in pair.context.site_pairs):
        return None
    statement = "It has been evaluated at one site only."
    if pair.grouping_variable:
        statement = "It has been evaluated only in held-out groups of its development data."
    if any(other.is_in_sample for other in pair.context.site_pairs):
        statement = "This report has no validation at an independent site."
    evidence = "Validate it externally and prospectively before any clinical use."
    return SummaryFinding("caution", statement, evidence), ""


def _assess_training_overlap(pair: SitePairResults) -> RuleResult:
    if not pair.is_in_sample:
        return None
    statement = "This is apparent or partly in-sample performance."
    evidence = (
        f"These {pair.terms.sampling_units} overlap the training data, so the results have an "
        "optimistic bias."
    )
    finding = SummaryFinding("poor", statement, evidence)
    return finding, "these results are wholly or partly in-sample"


SUMMARY_RULES = (
    _assess_discrimination,
    _assess_training_overlap,
    _compare_with_asa,
    _compare_with_clinical_scores,
    _assess_calibration,
    assess_group_heterogeneity,
    assess_monotonicity,
    assess_direction_conflicts,
    _assess_event_count,
    _assess_development_size,
    _assess_subgroups,
    _summarize_alerts,
    _assess_model_selection,
    _assess_external_validity,
)
