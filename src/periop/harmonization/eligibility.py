"""Eligibility rules, applied to the values that are available at the prediction time."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.parameters import EligibilityCriteria, PredictionTime
from periop.harmonization.columns import compute_missing_mask, count_rows, make_missing_column
from periop.harmonization.plan import DURATION_COLUMN
from periop.harmonization.records import HarmonizedRecords
from periop.schema.variables import Variable

ExclusionMasks = dict[str, np.ndarray]  # a boolean mask of cases by reason, in order of precedence
ELIGIBILITY_RULE_INPUTS = {
    "min_age": ("age",),
    "valid_times": (DURATION_COLUMN,),
    "anaesthesia": ("anaesthesia",),
    "min_duration_minutes": (DURATION_COLUMN,),
    "max_asa": ("asa",),
    "needs_text": ("diagnosis_text", "procedure_text"),
    "needs_series": (),
}


def find_inapplicable_rules(
    rules: EligibilityCriteria,
    variables: Mapping[str, Variable],
    available_variables: Collection[str],
    prediction_time: PredictionTime,
) -> tuple[list[str], list[str]]:
    """Return the names of the enabled `rules` that cannot be applied, in two lists.

    The first has those with an input that, by its definition in `variables`, is unknown at
    `prediction_time`. The second has those with an input that is not in `available_variables`.
    """
    known_stages = ("before", "during") if prediction_time == "end_of_surgery" else ("before",)
    premature_rules, unavailable_rules = [], []
    for rule, input_names in ELIGIBILITY_RULE_INPUTS.items():
        if getattr(rules, rule) is None or getattr(rules, rule) is False:
            continue
        stages = [variables[name].known if name in variables else "before" for name in input_names]
        stages += ["during"] * (DURATION_COLUMN in input_names)
        # Landmarks need valid times, which say nothing of the final duration.
        if (rule, prediction_time) == ("valid_times", "during_surgery"):
            stages = []
        if not set(stages) <= set(known_stages):
            premature_rules.append(rule)
        elif not all(name in available_variables for name in input_names) or (
            rule == "needs_series" and not any(variable.series for variable in variables.values())
        ):
            unavailable_rules.append(rule)
    return premature_rules, unavailable_rules


def remove_eligibility_rules(
    rules: EligibilityCriteria, rule_names: Collection[str]
) -> EligibilityCriteria:
    """Return `rules` with each of `rule_names` reset to its default, which disables it."""
    defaults = {name: EligibilityCriteria.model_fields[name].default for name in rule_names}
    return rules.model_copy(update=defaults) if rule_names else rules


def find_unusable_cases(
    records: HarmonizedRecords, prediction_time: PredictionTime
) -> ExclusionMasks:
    """Return the exclusions of `records` that hold at `prediction_time` under any rules."""
    cases, table = records.cases, records.plan.cases.table
    exclusions = {
        f"Not selected by {' and '.join(table.where)}": ~cases["@selected"],
        "Rows with this id disagree": cases["@conflict"],
    }
    if prediction_time == "before_surgery":
        return exclusions
    exclusions[f"Longer than {records.plan.max_duration_minutes / 60:g} hours"] = (
        records.exceeds_max_duration
    )
    if "@recorded" in cases:
        # Such a case would pass for one in which nothing was measured and no drug was given.
        exclusions["No recording"] = ~cases["@recorded"]
    return exclusions


def apply_eligibility_rules(
    records: HarmonizedRecords, rules: EligibilityCriteria, is_in_progress: np.ndarray
) -> ExclusionMasks:
    """Return a mask of the cases of `records` that each of `rules` excludes.

    A case marked in `is_in_progress` has no end time yet, which does not violate `valid_times`.
    """
    cases, exclusions = records.cases, {}
    if rules.min_age is not None:
        exclusions[f"Age under {rules.min_age:g} or unknown"] = ~(cases["age"] >= rules.min_age)
    if rules.valid_times:
        exclusions["Invalid start or end time"] = np.isnan(cases[DURATION_COLUMN]) & ~is_in_progress
    if allowed_kinds := rules.anaesthesia:
        categories = records.plan.variables["anaesthesia"].categories
        if unknown_kinds := [kind for kind in allowed_kinds if kind not in categories]:
            hint = format_suggestion(unknown_kinds[0], categories)
            raise PeriopError(f"eligibility: no anaesthesia '{unknown_kinds[0]}'. {hint}")
        is_other = np.array([kind not in allowed_kinds for kind in cases["anaesthesia"].tolist()])
        exclusions[f"Not {' or '.join(allowed_kinds)} anaesthesia"] = is_other
    if (min_minutes := rules.min_duration_minutes) is not None:
        exclusions[f"Shorter than {min_minutes:g} minutes"] = cases[DURATION_COLUMN] < min_minutes
    if rules.max_asa is not None:
        exclusions[f"ASA class above {rules.max_asa}"] = cases["asa"] > rules.max_asa
    if rules.needs_text:
        lacks_diagnosis, lacks_procedure = (
            compute_missing_mask(cases[name]) for name in ELIGIBILITY_RULE_INPUTS["needs_text"]
        )
        exclusions["No diagnosis or procedure text"] = lacks_diagnosis | lacks_procedure
    if rules.needs_series:
        exclusions["No intraoperative series"] = ~records.flag_cases_with_series()
    return exclusions


def find_first_exclusion_reasons(
    records: HarmonizedRecords, exclusions: ExclusionMasks
) -> np.ndarray:
    """Return the first reason in `exclusions` for each case of `records`; None if eligible."""
    reasons = make_missing_column(count_rows(records.cases), is_numeric=False)
    for reason, is_excluded in reversed(exclusions.items()):
        reasons[is_excluded] = reason
    return reasons


def build_cohort_flow(
    cases: pl.DataFrame, reasons: list[str], required_reasons: Collection[str]
) -> pl.DataFrame:
    """Build `Cohort.flow` from the `exclusion` and `outcome` columns of `cases`.

    Each of `reasons` gets a step if it excludes a case or is in `required_reasons`.
    """
    counts = dict(cases["exclusion"].value_counts().rows())
    steps = {"All operations": 0}
    steps |= {
        reason: counts.get(reason, 0)
        for reason in reasons
        if reason in {*counts, *required_reasons}
    }
    if unknown_count := cases.filter(pl.col("exclusion").is_null())["outcome"].null_count():
        steps["Outcome unknown"] = unknown_count
    flow = pl.DataFrame({"step": list(steps), "excluded": list(steps.values())})
    return flow.with_columns(remaining=cases.height - pl.col("excluded").cum_sum())
