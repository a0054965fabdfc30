"""Selects the inputs that a case must have to be scored."""

import numpy as np
import polars as pl

from periop.core.parameters import EligibilityCriteria

_TARGET_REQUIRED_COUNT = 5
_TOP_RANKED_COUNT = 10
_MAX_REJECTED_FRACTION = 0.055  # of the training cases, for lack of any required input
_NEGLIGIBLE_MISSING_FRACTION = 0.005


def select_required_inputs(
    ranked_names: list[str], cases: pl.DataFrame, eligibility: EligibilityCriteria
) -> tuple[str, ...]:
    """Select required inputs from `ranked_names`, the static inputs by decreasing importance.

    These are the inputs of the `eligibility` criteria; the ASA class; the most important inputs,
    until there are five; and any other of the first ten that the training `cases` nearly always
    have. An input is skipped if requiring it would refuse too many of `cases`.
    """
    criteria = {
        "age": eligibility.min_age,
        "anaesthesia": eligibility.anaesthesia,
        "asa": eligibility.max_asa,
    }
    required = {name for name in ranked_names if criteria.get(name)}
    is_refused, selected_count = np.zeros(len(cases), bool), 0
    for name in sorted(ranked_names, key=lambda name: name != "asa"):
        is_missing = cases[name].is_null().to_numpy()
        is_routine = (
            name in ranked_names[:_TOP_RANKED_COUNT]
            and is_missing.mean() < _NEGLIGIBLE_MISSING_FRACTION
        )
        is_within_limit = (is_refused | is_missing).mean() <= _MAX_REJECTED_FRACTION
        if is_within_limit and (selected_count < _TARGET_REQUIRED_COUNT or is_routine):
            required.add(name)
            is_refused |= is_missing
            selected_count += 1
    return tuple(name for name in ranked_names if name in required) or tuple(ranked_names[:1])
