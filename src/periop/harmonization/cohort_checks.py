"""Cohort-level validation before training, including the target-leakage check."""

import numpy as np
import polars as pl

from periop.core.discrimination import compute_auroc
from periop.core.errors import PeriopError
from periop.harmonization.findings import Finding, FindingLog
from periop.harmonization.records import HarmonizedRecords
from periop.schema.cohort import Cohort
from periop.schema.mapping import SiteMapping
from periop.schema.outcomes import MORTALITY_LABELS
from periop.schema.variables import Variable

# No single predictor approaches this AUROC without leakage; for death, ASA class has 0.7 to 0.9.
_LEAKAGE_AUROC_THRESHOLD = 0.95
_LEAKAGE_MIN_CLASS_COUNT = 10


def require_trainable_cohort(cohort: Cohort) -> None:
    """Raise one `PeriopError` if `cohort` has error findings, no study cases or only one class."""
    name, study_cases = cohort.site.name, cohort.study_cases
    problems = [
        Finding(*row).format_message() for row in cohort.findings.filter(severity="error").rows()
    ]
    if problems:
        problems.append(
            "If a finding is as it should be, list its name under `acknowledge` in the mapping."
        )
    if study_cases.is_empty():
        steps = [f"{step}: {count:,}" for step, count, _ in cohort.flow.rows() if count]
        problems.insert(
            0,
            f"It has no eligible cases with a known outcome ({'; '.join(steps)}). "
            "Check the eligibility rules and the columns that they read.",
        )
    elif study_cases["outcome"].n_unique() == 1:
        site, has_events = cohort.site, study_cases["outcome"][0]
        absent_class = "survivors" if has_events else "deaths"
        if not site.outcome_is_death:
            absent_class = f"case {'without' if has_events else 'with'} the outcome"
        key = "outcome" if site.outcome in MORTALITY_LABELS else f"outcomes.{site.outcome}"
        problems.insert(
            0,
            f"It has no {absent_class} among its {study_cases.height:,} eligible cases. "
            f"Check `{key}` in the site mapping.",
        )
    if problems:
        is_mortality = cohort.site.outcome in MORTALITY_LABELS
        purpose = "training" if is_mortality else f"training on {cohort.site.outcome}"
        raise PeriopError(
            "\n  ".join([f"The site '{name}' cannot be used for {purpose}.", *problems])
        )


def select_cohort_variables(
    records: HarmonizedRecords, mapping: SiteMapping
) -> dict[str, Variable]:
    """Return the variables that `records` supplies.

    One that is read or derived from a column that defines any outcome of `mapping` is marked as
    known after surgery, with a finding, so that it cannot be a predictor.
    """
    plan, source_columns = records.plan, mapping.find_outcome_variables()
    for name in plan.derived_bindings.targets:
        for input_name in plan.derivation_inputs[name] & source_columns.keys():
            source_columns.setdefault(name, source_columns[input_name])
    variables = {
        name: variable
        for name, variable in plan.variables.items()
        if variable.series or name in records.available_variables
    }
    for name, column_name in source_columns.items():
        if name in variables and variables[name].known != "after":
            variables[name] = variables[name].model_copy(update={"known": "after"})
            message = f"It is not a predictor, since its column '{column_name}' defines an outcome."
            records.findings.add_finding("warning", "defines_outcome", name, 1, message)
    return variables


def check_target_leakage(
    cases: pl.DataFrame, variables: dict[str, Variable], findings: FindingLog
) -> None:
    """Add to `findings` the `variables` whose value or missingness in `cases` leaks the outcome.

    Only eligible, labelled cases are used. A variable that none of them has gets a note.
    """
    study_cases = cases.filter(pl.col("exclusion").is_null(), pl.col("outcome").is_not_null())
    is_event = study_cases["outcome"].to_numpy() == 1
    for name, variable in variables.items():
        values = study_cases[name]
        if variable.known == "after" or study_cases.is_empty():
            continue
        message = "No eligible case has a value."
        findings.add_finding(
            "note", "always_missing", name, len(values) * (values.count() == 0), message
        )
        if min(is_event.sum(), (~is_event).sum()) < _LEAKAGE_MIN_CLASS_COUNT:
            continue
        auroc = _compute_max_univariate_auroc(values, is_event)
        findings.add_finding(
            "error",
            "gives_outcome_away",
            name,
            len(values) * (auroc >= _LEAKAGE_AUROC_THRESHOLD),
            f"Alone, it predicts the outcome with an AUROC of {auroc:.3f}, so it is "
            "probably recorded after the event. Remove it, or give it `known: after`.",
        )


def _compute_max_univariate_auroc(values: pl.Series, is_event: np.ndarray) -> float:
    if not values.dtype.is_numeric():
        return compute_auroc(is_event, _compute_out_of_fold_event_rates(values, is_event))
    is_missing = values.is_null().to_numpy()
    missing_rate_difference = is_missing[is_event].mean() - is_missing[~is_event].mean()
    missing_lowest_auroc = compute_auroc(is_event, values.fill_null(-np.inf).to_numpy())
    # The AUROC with missing values ranked lowest, ranked highest, and of the missingness indicator.
    aurocs = (
        missing_lowest_auroc,
        missing_lowest_auroc + missing_rate_difference,
        (1 + missing_rate_difference) / 2,
    )
    return float(max(max(auroc, 1 - auroc) for auroc in aurocs))


def _compute_out_of_fold_event_rates(levels: pl.Series, is_event: np.ndarray) -> np.ndarray:
    """Target-encode `levels` with two-fold cross-fitting, so that rare levels cannot overfit."""
    fold = np.where(is_event, is_event.cumsum(), (~is_event).cumsum()) % 2
    group = 2 * levels.rank("dense").fill_null(0).to_numpy().astype(np.int64) + fold
    group_count = int(group.max()) + 2
    event_counts = np.bincount(group, is_event, group_count)
    row_counts = np.bincount(group, minlength=group_count)
    return (event_counts[group ^ 1] + is_event.mean()) / (row_counts[group ^ 1] + 1)
